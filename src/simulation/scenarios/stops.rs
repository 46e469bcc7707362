//! A release that was stopped stays stopped, and no step is skipped.

//! The configuration that a container started with is part of its version.

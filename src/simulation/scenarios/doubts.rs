//! A pod is kept only where dry runs and reads have shown what a new one would be.

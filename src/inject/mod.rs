//! Fits an injected container into a pod's spec. Admission, `validate` and the dry runs all use it.

mod definition;
mod host;
mod sharing;

pub use definition::{Definitions, digests};
pub use host::{Addition, Host, is_restricted};

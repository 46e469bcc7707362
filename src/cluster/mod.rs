//! From watches and live reads to a snapshot.
//!
//! Namespaces, nodes, policies and ledgers are watched everywhere. Workloads and pods are watched only in the
//! namespaces that have a policy in force, a SidecarUpgrade, or a ledger that is yet to be let go.

mod cache;
mod client;
mod clock;
mod custom;
mod error;
mod follow;
mod live;
mod raw;
mod reading;
mod shared_read;
#[cfg(test)]
mod tests;
mod watch;

pub use cache::Cache;
pub use client::connect;
pub use clock::{follow_clock, now, set_clock};
pub use error::{
    ErrorKind, creation, first_line, is_impossible, is_over_quota, lacks_service_account,
};
pub use follow::follow;
pub use live::{Extent, LiveReader, Reader, describe_server, get, list};
pub use raw::{Raw, api, api_at};
pub use reading::{Reach, Reading};
pub use shared_read::SharedRead;
pub use watch::events;

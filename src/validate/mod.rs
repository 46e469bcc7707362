//! The checks on policies and workloads that the validating webhook and the command line share.

mod caveats;
mod claims;
mod findings;
mod holds;
mod injections;
mod kruise;
mod policy;
mod releases;
mod rules;
mod sidecar;
mod workload;

pub use caveats::caveats;
pub use claims::check_claims;
pub use findings::Findings;
pub use holds::{check_policy_edit, check_sidecar_edit};
pub use injections::{Injection, injections};
pub use kruise::check_strategy;
pub use policy::{check_cluster_policy, check_policy};
pub use releases::{check_failed_release, check_sidecar_release};
pub use rules::check_new_values;
pub use sidecar::check_sidecar;
pub use workload::{check_template_change, check_workload};

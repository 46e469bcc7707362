//! What a review reads from the API server, since a cache may be any time late. That is never all of a workload's
//! pods.

use crate::view::WorkloadKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Freshness {
    Cached,
    /// What can be read by name was just read: a workload with its ledger and policy, or a ReplicaSet with its ledger.
    Confirmed,
    /// So were the workload's revisions and the namespace's policies and budgets, or there is nothing fresher to read.
    Live,
}

#[derive(Debug)]
pub enum LiveRead {
    /// Those of the request's namespace, or else the SidecarUpgrades.
    Policies,
    /// By name.
    ReplicaSet(String),
    Workload(WorkloadKey, Freshness),
}

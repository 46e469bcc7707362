//! From a snapshot of the cluster to a plan: whose turn it is, and the writes that come next.
//!
//! A plan is made afresh from what is stored, so a driver can stop anywhere and another can go on. Its writes
//! do not depend on each other, and each carries its own precondition. A turn takes these steps:
//!
//! 1. The grant enters the workload's ledger, by compare-and-swap.
//! 2. It is copied to the pod, in the status write that closes the gate.
//! 3. The pod is changed, and once its old containers are gone it is handed to its new revision.
//! 4. The turn ends on the pod, and only then in the ledger.

mod board;
mod caveats;
mod checks;
mod clock;
mod coverage;
pub mod custom;
mod deployment;
mod disruption;
pub mod fleet;
mod grants;
mod health;
pub mod hooks;
mod images;
mod ledger;
mod method;
mod object;
mod outage;
mod plan;
mod pull;
mod queue;
mod report;
mod shares;
mod snapshot;
mod status;
mod steps;
mod subject;
mod survey;
mod topology;
mod turn;
pub mod upgrade;
mod write;

pub use board::{PodStep, Row, board};
pub use caveats::caveats;
pub use checks::{
    Findings, check_policy, check_sidecar, check_template_change, check_workload, not_enabled,
};
pub use method::{Cause, Method};
pub use object::{Object, Resource};
pub use plan::{Place, Plan, WATCH_LAG, plan};
pub use pull::{Images, PULLER_CONTAINER};
pub use shares::Share;
pub use snapshot::{Server, Snapshot};
pub use status::{Plans, policy_status};
pub use subject::{Refusal, Rollout, Subject};
pub use write::{Nudge, PodEdit, PodWrite, ResourceEdit, SettingEdit, Write};

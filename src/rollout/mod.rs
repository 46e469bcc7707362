//! From a snapshot of the cluster to a plan: whose turn it is, and the writes that come next.
//!
//! One [`engine`] decides for every rollout. A [`workload`] and a [`sidecar`] fleet each give it their pods, what
//! those lack, their budgets and their stored grants. OpenKruise's kinds are changed by their own controllers, so
//! [`kruise`] only holds them.
//!
//! A plan is made afresh from what is stored, so a driver can stop anywhere and another can go on. Its writes
//! do not depend on each other, and each carries its own precondition.

pub mod copies;
pub mod engine;
pub mod kruise;
pub mod sidecar;
pub mod workload;
mod write;

pub use engine::{PULLER_CONTAINER, Place, QueueReport, Report};
pub use workload::{Admission, Plan, Plans};
pub use write::{
    Ask, Content, CopyWrite, Nudge, PartitionEdit, PodEdit, PodWrite, Question, ResourceEdit,
    SetGate, SettingEdit, Write,
};

use crate::snapshot::Rollout;

pub fn plan(rollout: &Rollout, now: jiff::Timestamp) -> Plan {
    match &rollout.context.workload.custom {
        Some(custom) => kruise::plan(rollout, custom),
        None => workload::plan(rollout, now),
    }
}

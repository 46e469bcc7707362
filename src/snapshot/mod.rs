//! What is known of the cluster, and the part of it that one plan is made from: a [`Rollout`] for a workload, or a
//! [`Fleet`] for a SidecarUpgrade.

mod balancers;
mod budget;
mod config_maps;
mod context;
mod coverage;
mod digest;
mod fleet;
mod holds;
mod object;
mod order;
mod orphans;
mod rollout;
mod store;
mod weight;

pub use balancers::Balancers;
pub use config_maps::{ConfigMaps, is_empty};
pub use context::WorkloadContext;
pub use digest::with_restart_mark;
pub use fleet::{Covered, Fleet, Group, TrialOutcome, Trials, Tried};
pub use object::{Object, Resource};
pub use order::Neighbour;
pub use rollout::{
    Answer, Answered, Answers, Finding, Purpose, Refusal, RefusalKind, Refusals, Replies, Reply,
    Rollout,
};
pub use store::{Nodes, Read, Server, Snapshot};
pub use weight::{HEAVIEST, HEAVIEST_WRITTEN, is_too_heavy, rough_weight, text_weight};

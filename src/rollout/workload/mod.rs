//! The rollout of a Deployment, a StatefulSet or a DaemonSet. Its grants are stored in its ledger.

mod config;
pub mod config_limits;
mod deployment;
mod fallback;
mod input;
mod ledger;
mod missing;
mod order;
mod outage;
mod plan;
mod planner;
mod prepare;
mod preview;
mod recreate;
mod report;
mod shares;
mod source;
mod stand_in_list;
mod stand_ins;

pub use ledger::current as current_ledger;
pub use plan::{Admission, Plan, Plans, plan};
pub use planner::{FROM_BOTTOM, owes_after_ready};
pub use prepare::{NewPod, patch_back, prepare};
pub use report::not_enabled;

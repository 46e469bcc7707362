//! The rollout of a Deployment, a StatefulSet or a DaemonSet. Its grants are stored in its ledger.

mod deployment;
mod fallback;
mod input;
mod ledger;
mod missing;
mod order;
mod outage;
mod plan;
mod pods;
mod prepare;
mod preview;
mod recreate;
mod roster;
mod shares;
mod source;
mod stand_ins;
mod words;

pub use ledger::current as current_ledger;
pub use plan::{Admission, Plan, Plans, plan};
pub use pods::{FROM_BOTTOM, has_departed, owes_after_ready};
pub use prepare::{patch_back, prepare};
pub use shares::Share;
pub use words::not_enabled;

//! A SidecarUpgrade: one container, across many workloads.
//!
//! A pod's grant is stored twice. It goes into the upgrade's own status, for the fleet's budget, and then into its
//! workload's ledger, for the budget that it shares with every other rollout. From there the turn goes as any other.

mod coverage;
mod new_pod;
mod plan;
mod planner;
mod source;
mod trial;

pub use new_pod::{for_new_pod, inject};
pub use plan::{FleetPlan, plan};
pub use trial::{Trial, TrialPod};

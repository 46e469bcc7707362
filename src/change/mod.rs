//! Says how a running pod gets to what it should become: by which actions in place, or why only by being replaced.
//!
//! [`classify`] compares two templates. It works on raw JSON, so that a field from a newer Kubernetes is a difference
//! like any other. Each of its steps takes the parts that it can account for out of both templates, and whatever still
//! differs forces a recreate. A SidecarUpgrade's two templates are the pod as it is and as it should be. [`Judge`]
//! then holds that change against the one pod, with its injected containers and its past.

mod actions;
pub mod back_off;
mod bounds;
pub mod claims;
mod classify;
mod comparison;
mod configuration;
mod created;
mod defaults;
mod difference;
mod fixed;
mod goal;
mod judge;
mod metadata;
mod method;
mod new_pod;
mod on_pod;
pub mod preview;
mod rerun;
mod resources;
mod restart;
mod restore;
mod rules;
pub mod runs;
mod secrets;
mod selection;
pub mod spelling;
#[cfg(test)]
mod tests;
mod timing;
mod values;
mod versions;

pub use actions::{Action, Change, ChangeMode, Entries, NewValue};
pub use bounds::is_too_large;
pub use classify::{classify, classify_beside};
pub use configuration::readers_left_running;
pub use created::Created;
pub use difference::{Difference, changed_paths};
pub use goal::{Direction, Goal, Images};
pub use judge::unprepared;
pub use judge::{Judge, images_to_pull, strict_budget, unfit};
pub use method::{Cause, Method, NO_GATE, drain_is_off, forbidden};
pub use restore::restored;
pub use rules::{ReloadTarget, reload_target};
pub use timing::{Estimate, start_times};
pub use values::values_to_prepare;
pub use versions::Versions;

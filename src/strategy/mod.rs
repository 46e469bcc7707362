//! The order of an upgrade and its arithmetic, with OpenKruise's meanings. Nothing here knows what a pod is
//! beyond [`Ranked`].

mod budget;
mod order;
mod priority;
mod ranked;
mod scatter;
mod stage;
mod steps;
#[cfg(test)]
mod tests;
mod validate;

pub use budget::{Cost, partition, take};
pub use order::{BaseOrder, order};
pub use priority::{explainer, lacks_ordered_keys, rank};
pub use ranked::{PodPhase, Ranked, Vitals};
pub use scatter::Wildcards;
pub use stage::{Applied, aborted, earlier_failure, failed_releases, is_about};
pub use steps::{stage_under, step_size};
pub use validate::{
    LONGEST_LIST, TOO_LONG, check_label_key, check_label_value, check_length, validate,
    validate_selector,
};

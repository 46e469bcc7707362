//! Plans and changes, put together for people: a policy's status, a row for each pod, and what a policy would gain.

mod assessment;
mod forecast;
mod notice;
mod pod_rows;
mod policy_status;
mod suggestion;

pub use assessment::{Assessment, Choice, assess};
pub use forecast::{Forecast, forecast};
pub use notice::{Addressed, slack_message};
pub use pod_rows::{PodStep, Row, pod_rows};
pub use policy_status::{policy_status, unlisted};

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Steered, is_default};

pub const BY_HAND: &str = "it was aborted by hand";

/// What became of one release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Release {
    /// The rollout's name, as in the status.
    pub revision: String,
    /// The ID of the workload's revision.
    #[serde(skip_serializing_if = "is_default")]
    pub target: String,
    /// What `kubectl rollout undo --to-revision` takes for it now. Absent once Kubernetes has pruned it.
    #[serde(skip_serializing_if = "is_default")]
    pub number: Option<i64>,
    /// The first ten paths at which its template differs from the one before.
    #[serde(skip_serializing_if = "is_default")]
    pub changed: Vec<String>,
    /// Why the first pod that was replaced had to be.
    #[serde(skip_serializing_if = "is_default")]
    pub replaced_because: Option<String>,
    /// Some pod was changed in place.
    #[serde(skip_serializing_if = "is_default")]
    pub has_kept_pods: bool,
    /// Who has promoted, paused, resumed, aborted or retried it.
    #[serde(skip_serializing_if = "is_default")]
    pub steered: Vec<Steered>,
    /// By container.
    pub images: BTreeMap<String, String>,
    /// InPlace, Replaced or Mixed. Absent if there was no pod to change.
    pub method: Option<ReleaseMethod>,
    /// When Pitstop first saw it.
    #[schemars(with = "String")]
    pub started: Timestamp,
    /// When it came to its outcome.
    #[schemars(with = "Option<String>")]
    pub ended: Option<Timestamp>,
    /// Underway, Complete, Superseded, Aborted or RolledBack.
    pub outcome: Outcome,
    /// Why it was given up.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// The longest that a pod took from the start of its turn in place until it was Ready again.
    pub longest_down_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ReleaseMethod {
    InPlace,
    Replaced,
    Mixed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    #[default]
    Underway,
    Complete,
    Superseded,
    Aborted,
    RolledBack,
    // Never stored, since an earlier release could not read it.
    #[schemars(skip)]
    Failed,
}

impl Release {
    /// Only a person aborts a release.
    pub fn into_shown(self) -> Self {
        let has_failed = self.outcome == Outcome::Aborted && self.message != BY_HAND;
        Self { outcome: if has_failed { Outcome::Failed } else { self.outcome }, ..self }
    }
}

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What dry runs showed of the pods that the API server would create from an old revision and from the target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Preview {
    /// The revision that was the target.
    pub target: String,
    /// When the dry runs were made.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// How the old revision's dry run ended.
    pub old: Creation,
    /// How the target's dry run ended.
    pub new: Creation,
    /// Why the target's pod was not accepted.
    pub message: String,
    /// How the two pods differ beyond what goes in place, as by an injector's doing.
    pub differences: Vec<String>,
    /// The pull secrets of the target's pod.
    pub pull_secrets: Vec<String>,
    /// The QoS class of the target's pod.
    // Kubernetes refuses a null for an enum, even a nullable one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qos_class: Option<QosClass>,
    /// A quota refused a dry run, but both pods were compared all the same, and it allows one in the other's place.
    pub past_quota: bool,
    /// Those that the target's containers read.
    pub config_maps: Vec<SeenConfigMap>,
}

/// What Pitstop keeps of a ConfigMap. That is none of its content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SeenConfigMap {
    /// Its name.
    pub name: String,
    /// Missing also if it lacks a key that a pod needs to start.
    pub state: ConfigMapState,
    /// When it was created.
    #[schemars(with = "Option<String>")]
    pub created: Option<Timestamp>,
    /// When it was last written.
    #[schemars(with = "Option<String>")]
    pub written: Option<Timestamp>,
    /// The containers that see no edit of it once they have started.
    #[serde(default, rename = "readOnceBy")]
    pub read_once_by: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ConfigMapState {
    Mutable,
    Immutable,
    Missing,
    // It does not exist, and pods start without it.
    Absent,
    Unread,
}

/// How the dry run of a pod's creation ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Creation {
    Accepted,
    Refused,
    Unavailable,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum QosClass {
    BestEffort,
    Burstable,
    Guaranteed,
}

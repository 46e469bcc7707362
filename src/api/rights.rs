use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The rights that Pitstop has only if the chart's values grant them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rights {
    /// The chart's value rights.createReplicaSets.
    pub create_replica_sets: bool,
    /// The chart's value rights.rerunInitContainers.
    pub rerun_init_containers: bool,
    /// The chart's value rights.podConfigMaps.
    pub pod_config_maps: bool,
    /// The chart's value rights.exec.
    #[serde(skip_serializing_if = "super::is_default")]
    pub exec: bool,
}

impl Rights {
    pub const ALL: Self = Self {
        create_replica_sets: true,
        rerun_init_containers: true,
        pod_config_maps: true,
        exec: true,
    };
}

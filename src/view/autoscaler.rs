use serde::Deserialize;

use super::meta::{Meta, Owner, WireMeta};

/// A HorizontalPodAutoscaler. Only the command line reads them.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct Autoscaler {
    pub meta: Meta,
    pub target: Owner,
    /// Of pods.
    pub least: u32,
    pub most: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: WireMeta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    scale_target_ref: Owner,
    min_replicas: u32,
    max_replicas: Option<u32>,
}

impl From<Wire> for Autoscaler {
    fn from(wire: Wire) -> Self {
        let Spec { scale_target_ref: target, min_replicas: least, max_replicas: most } = wire.spec;
        Self { meta: wire.metadata.into(), target, least, most }
    }
}

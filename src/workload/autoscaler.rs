use serde::Deserialize;

use super::meta::{Meta, Owner, WireMeta};

/// A HorizontalPodAutoscaler. Only the command line reads them.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct Autoscaler {
    pub meta: Meta,
    pub target: Owner,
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
}

impl From<Wire> for Autoscaler {
    fn from(wire: Wire) -> Self {
        Self { meta: wire.metadata.into(), target: wire.spec.scale_target_ref }
    }
}

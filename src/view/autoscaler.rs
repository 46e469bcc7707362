use serde::Deserialize;
use serde_json::Value;

use super::{
    kind::WorkloadKey,
    meta::{Meta, Owner, WireMeta},
};

/// A HorizontalPodAutoscaler.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct Autoscaler {
    pub meta: Meta,
    pub target: Owner,
    /// The bounds of the number of pods.
    pub least: u32,
    pub most: Option<u32>,
    /// The resources whose use it measures against the requests of all of a pod's containers.
    pub utilizations: Vec<String>,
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
    metrics: Vec<Value>,
}

impl From<Wire> for Autoscaler {
    fn from(wire: Wire) -> Self {
        let Spec { scale_target_ref: target, min_replicas: least, max_replicas: most, metrics } =
            wire.spec;
        let resources = metrics
            .iter()
            .map(|it| &it["resource"])
            .filter(|it| it["target"]["type"] == "Utilization");
        let names = resources.filter_map(|it| it["name"].as_str());
        let utilizations =
            names.chain(metrics.is_empty().then_some("cpu")).map(Into::into).collect();
        Self { meta: wire.metadata.into(), target, least, most, utilizations }
    }
}

impl Autoscaler {
    pub fn workload(&self) -> Option<WorkloadKey> {
        WorkloadKey::new(&self.meta.namespace, &self.target.kind, &self.target.name)
    }
}

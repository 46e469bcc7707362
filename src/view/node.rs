use jiff::Timestamp;
use serde::Deserialize;

use super::meta::{Meta, WireCondition, WireMeta};
use crate::api::marks;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "WireNode")]
pub struct Node {
    pub meta: Meta,
    pub ready: bool,
    pub ready_since: Option<Timestamp>,
    pub taints: Vec<Taint>,
    pub kubelet_minor: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Node {
    /// Nodes report in all the time, and that changes no decision.
    pub fn decides_like(&self, other: &Self) -> bool {
        (self.ready, &self.taints, &self.meta.labels, self.kubelet_minor)
            == (other.ready, &other.taints, &other.meta.labels, other.kubelet_minor)
    }
}

/// The 34 of `v1.34.3-eks`.
pub fn minor_version(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireNode {
    metadata: WireMeta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    conditions: Vec<WireCondition>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NodeInfo {
    kubelet_version: String,
}

impl From<WireNode> for Node {
    fn from(WireNode { metadata, spec, status }: WireNode) -> Self {
        Self {
            meta: metadata.into(),
            ready: status.conditions.iter().all(|it| it.kind != "Ready" || it.holds()),
            ready_since: status
                .conditions
                .iter()
                .find(|it| it.kind == "Ready")
                .and_then(|it| it.last_transition_time),
            taints: spec.taints,
            kubelet_minor: minor_version(&status.node_info.kubelet_version),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WireNamespace")]
pub struct Namespace {
    pub meta: Meta,
}

impl Namespace {
    pub fn is_enabled(&self) -> bool {
        self.meta.labels.get(marks::ENABLED).is_some_and(|value| value == "true")
            && !self.meta.terminating
    }
}

#[derive(Deserialize)]
struct WireNamespace {
    metadata: WireMeta,
}

impl From<WireNamespace> for Namespace {
    fn from(wire: WireNamespace) -> Self {
        Self { meta: wire.metadata.into() }
    }
}

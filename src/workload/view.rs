use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::meta::{Meta, WireCondition, WireMeta};
use crate::{
    api::{Amount, Labels, Selector, marks},
    change::Template,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Deployment,
    StatefulSet,
    DaemonSet,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet];

    pub fn name(self) -> &'static str {
        match self {
            Self::Deployment => "Deployment",
            Self::StatefulSet => "StatefulSet",
            Self::DaemonSet => "DaemonSet",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadKey {
    pub namespace: String,
    pub kind: Kind,
    pub name: String,
}

impl WorkloadKey {
    pub fn new(namespace: &str, kind: &str, name: &str) -> Option<Self> {
        Some(Self { namespace: namespace.into(), kind: Kind::named(kind)?, name: name.into() })
    }
}

impl fmt::Display for WorkloadKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind.name(), self.name)
    }
}

/// One view over Deployments, StatefulSets and DaemonSets.
#[derive(Clone, Debug)]
pub struct Workload {
    pub meta: Meta,
    pub kind: Kind,
    pub replicas: usize,
    pub first_ordinal: u32,
    pub selector: Selector,
    pub template: Template,
    /// The template's.
    pub pod_labels: Labels,
    pub strategy: OwnStrategy,
    pub min_ready: SignedDuration,
    /// A Deployment's `spec.paused`.
    pub paused: bool,
    /// The fingerprint of the one template that may recreate pods under `InPlaceOnly`.
    pub allowed_recreate: Option<String>,
    /// A SidecarUpgrade may touch it, though another controller owns it.
    pub is_allowed: bool,
    pub observed_generation: i64,
    pub current_revision: Option<String>,
    pub update_revision: Option<String>,
    /// A StatefulSet with a `type` but no `rollingUpdate`. Its controller takes the pods on `current_revision` to
    /// be the lowest ordinals, and creates those from that revision.
    pub counts_from_bottom: bool,
    pub progress_deadline: SignedDuration,
    /// When a Deployment's controller last saw progress, while its deadline runs.
    pub last_progress: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnStrategy {
    Rolling { max_unavailable: Amount, max_surge: Amount, partition: u32 },
    OnDelete,
    Recreate,
}

impl Workload {
    pub fn key(&self) -> WorkloadKey {
        let Meta { namespace, name, .. } = &self.meta;
        WorkloadKey { namespace: namespace.clone(), kind: self.kind, name: name.clone() }
    }

    /// As the workload's own controller resolves it, so it may be 0.
    pub fn max_unavailable(&self) -> usize {
        match (self.strategy, self.kind) {
            (OwnStrategy::Rolling { max_unavailable, .. }, Kind::DaemonSet) => {
                max_unavailable.rounded_up(self.replicas)
            }
            (OwnStrategy::Rolling { max_unavailable, .. }, _) => {
                max_unavailable.rounded_down(self.replicas)
            }
            (OwnStrategy::OnDelete | OwnStrategy::Recreate, _) => 1,
        }
    }

    pub fn max_surge(&self) -> usize {
        match self.strategy {
            OwnStrategy::Rolling { max_surge, .. } => max_surge.rounded_up(self.replicas.max(1)),
            OwnStrategy::OnDelete | OwnStrategy::Recreate => 0,
        }
    }

    /// A DaemonSet that starts a node's new pod before it stops the old one.
    pub fn surges_per_node(&self) -> bool {
        self.kind == Kind::DaemonSet && self.max_surge() > 0
    }

    /// A StatefulSet's own partition: how many of the lowest ordinals stay as they are.
    pub fn partition(&self) -> u32 {
        match self.strategy {
            OwnStrategy::Rolling { partition, .. } => partition,
            OwnStrategy::OnDelete | OwnStrategy::Recreate => 0,
        }
    }

    /// The place of an ordinal in the StatefulSet's range, if it has one.
    pub fn index_of(&self, ordinal: u32) -> Option<u32> {
        ordinal.checked_sub(self.first_ordinal).filter(|index| (*index as usize) < self.replicas)
    }

    pub fn strategy_path(&self) -> &'static str {
        match self.kind {
            Kind::Deployment => "spec.strategy",
            Kind::StatefulSet | Kind::DaemonSet => "spec.updateStrategy",
        }
    }

    pub fn opts_out(&self) -> bool {
        self.template.label(marks::IGNORE) == Some("true")
    }
}

#[derive(Deserialize)]
struct Wire {
    #[serde(default)]
    metadata: WireMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    replicas: Option<u32>,
    ordinals: Ordinals,
    selector: Selector,
    template: Value,
    #[serde(alias = "updateStrategy")]
    strategy: Strategy,
    min_ready_seconds: u32,
    paused: bool,
    progress_deadline_seconds: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Strategy {
    #[serde(rename = "type")]
    kind: Option<StrategyKind>,
    rolling_update: Option<Rolling>,
}

#[derive(Default, Deserialize)]
enum StrategyKind {
    #[default]
    RollingUpdate,
    OnDelete,
    Recreate,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Rolling {
    max_unavailable: Option<Amount>,
    max_surge: Option<Amount>,
    partition: u32,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    observed_generation: i64,
    desired_number_scheduled: u32,
    current_revision: Option<String>,
    update_revision: Option<String>,
    conditions: Vec<WireCondition>,
}

impl Workload {
    /// The kind is given, because the items of a list do not state theirs.
    pub fn read<'de, D: Deserializer<'de>>(kind: Kind, json: D) -> Result<Self, D::Error> {
        let Wire { mut metadata, spec, status } = Wire::deserialize(json)?;
        let (unavailable, surge) = match kind {
            Kind::Deployment => (Amount::Percent(25), Amount::Percent(25)),
            Kind::StatefulSet | Kind::DaemonSet => (Amount::Count(1), Amount::Count(0)),
        };
        let is_bare = matches!(
            (&spec.strategy.kind, &spec.strategy.rolling_update),
            (Some(StrategyKind::RollingUpdate), None)
        );
        let rolling = spec.strategy.rolling_update.unwrap_or_default();
        let progressing = status.conditions.iter().find(|it| it.kind == "Progressing");
        let seconds = |seconds: u32| SignedDuration::from_secs(seconds.into());
        Ok(Self {
            allowed_recreate: metadata.annotations.remove(marks::ALLOW_RECREATE),
            is_allowed: metadata.is_allowed(),
            meta: metadata.into(),
            kind,
            replicas: match kind {
                Kind::DaemonSet => status.desired_number_scheduled,
                Kind::Deployment | Kind::StatefulSet => spec.replicas.unwrap_or(1),
            } as usize,
            first_ordinal: spec.ordinals.start,
            selector: spec.selector,
            pod_labels: Labels::deserialize(&spec.template["metadata"]["labels"])
                .unwrap_or_default(),
            template: Template::new(spec.template),
            strategy: match spec.strategy.kind.unwrap_or_default() {
                StrategyKind::RollingUpdate => OwnStrategy::Rolling {
                    max_unavailable: rolling.max_unavailable.unwrap_or(unavailable),
                    max_surge: rolling.max_surge.unwrap_or(surge),
                    partition: rolling.partition,
                },
                StrategyKind::OnDelete => OwnStrategy::OnDelete,
                StrategyKind::Recreate => OwnStrategy::Recreate,
            },
            min_ready: seconds(spec.min_ready_seconds),
            paused: spec.paused,
            observed_generation: status.observed_generation,
            progress_deadline: seconds(spec.progress_deadline_seconds.unwrap_or(600)),
            last_progress: progressing
                .filter(|it| {
                    it.reason != "NewReplicaSetAvailable" && it.reason != "DeploymentPaused"
                })
                .and_then(|it| it.last_update_time),
            current_revision: status.current_revision,
            update_revision: status.update_revision,
            counts_from_bottom: kind == Kind::StatefulSet && is_bare,
        })
    }
}

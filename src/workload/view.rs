use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{
    Custom, Kind, Shape, WorkloadKey, custom,
    meta::{Meta, WireCondition, WireMeta},
};
use crate::{
    api::{Amount, Labels, Selector, marks},
    change::Template,
    strategy,
};

/// One view over every kind of workload.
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
    /// By a field of its own.
    pub paused: bool,
    /// The fingerprint of the one template that may recreate pods under `InPlaceOnly`.
    pub allowed_recreate: Option<String>,
    /// A SidecarUpgrade may touch it, though another controller owns it.
    pub is_allowed: bool,
    /// It has the mark that keeps a hold through an outage.
    pub is_held: bool,
    pub observed_generation: i64,
    pub counts: Counts,
    pub current_revision: Option<String>,
    pub update_revision: Option<String>,
    /// A StatefulSet with a `type` but no `rollingUpdate`. Its controller takes the pods on `current_revision` to
    /// be the lowest ordinals, and creates those from that revision.
    pub counts_from_bottom: bool,
    pub progress_deadline: SignedDuration,
    /// When a Deployment's controller last saw progress, while its deadline runs.
    pub last_progress: Option<Timestamp>,
    /// By its `Progressing` condition, a Deployment's last rollout is over.
    pub has_progressed: bool,
    pub custom: Option<Box<Custom>>,
}

/// The pods, as the workload's controller last counted them.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub replicas: usize,
    pub ready: usize,
    pub available: usize,
    pub updated: usize,
    /// Where the kind does not report it, the fewest that it can be.
    pub updated_ready: usize,
}

/// What `plan` prints of a workload, in the same words for every kind.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    replicas: usize,
    rolls: bool,
    unordered: bool,
    max_unavailable: usize,
    partition: u32,
    observed_generation: i64,
    update_revision: Option<String>,
    stable_revision: Option<String>,
    status: Counts,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnStrategy {
    Rolling { max_unavailable: Amount, max_surge: Amount, partition: Amount },
    OnDelete,
    Recreate,
}

impl Workload {
    pub fn key(&self) -> WorkloadKey {
        let Meta { namespace, name, .. } = &self.meta;
        WorkloadKey { namespace: namespace.clone(), kind: self.kind, name: name.clone() }
    }

    pub fn api_version(&self) -> &str {
        self.custom.as_ref().map_or("apps/v1", |custom| &custom.api_version)
    }

    /// Its status is about its current spec.
    pub fn is_observed(&self) -> bool {
        self.observed_generation >= self.meta.generation
    }

    pub fn is_held_by_partition(&self) -> bool {
        self.custom.as_ref().is_some_and(|custom| custom.hold.is_some())
    }

    pub fn summary(&self) -> Summary {
        let hash = || (self.kind == Kind::Deployment).then(|| self.template.fingerprint());
        Summary {
            replicas: self.replicas,
            rolls: matches!(self.strategy, OwnStrategy::Rolling { .. }),
            unordered: self
                .custom
                .as_ref()
                .is_some_and(|it| it.strategy.rolling.unordered_update.is_some()),
            max_unavailable: self.max_unavailable(),
            partition: self.partition(),
            observed_generation: self.observed_generation,
            update_revision: hash().or(self.update_revision.clone()),
            stable_revision: self.current_revision.clone(),
            status: self.counts,
        }
    }

    /// As the workload's own controller resolves it, so it may be 0.
    pub fn max_unavailable(&self) -> usize {
        let OwnStrategy::Rolling { max_unavailable, .. } = self.strategy else { return 1 };
        let rounds_up = match self.kind.shape() {
            Some(Shape::CloneSet) => self.max_surge() == 0,
            Some(Shape::SidecarSet) => true,
            _ => self.kind.runs_per_node(),
        };
        if rounds_up {
            max_unavailable.rounded_up(self.replicas)
        } else {
            max_unavailable.rounded_down(self.replicas)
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

    /// How many pods its own partition keeps as they are. In a StatefulSet those are the lowest ordinals.
    pub fn partition(&self) -> u32 {
        match self.strategy {
            OwnStrategy::Rolling { partition: Amount::Count(count), .. } => count,
            OwnStrategy::Rolling { partition, .. } => {
                strategy::partition(Some(partition), self.replicas) as u32
            }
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
            _ => "spec.updateStrategy",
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
    #[serde(alias = "currentNumberScheduled", alias = "matchedPods")]
    replicas: u32,
    #[serde(alias = "numberReady", alias = "readyPods")]
    ready_replicas: u32,
    #[serde(alias = "numberAvailable")]
    available_replicas: u32,
    #[serde(alias = "updatedNumberScheduled", alias = "updatedPods")]
    updated_replicas: u32,
    #[serde(alias = "updatedReadyPods")]
    updated_ready_replicas: Option<u32>,
    current_revision: Option<String>,
    update_revision: Option<String>,
    conditions: Vec<WireCondition>,
}

impl Workload {
    /// The kind is given, because the items of a list do not state theirs.
    pub fn read<'de, D: Deserializer<'de>>(kind: Kind, json: D) -> Result<Self, D::Error> {
        match kind.shape() {
            Some(shape) => custom::read(kind, shape, json),
            None => Self::read_common(kind, json),
        }
    }

    pub(super) fn read_common<'de, D: Deserializer<'de>>(
        kind: Kind,
        json: D,
    ) -> Result<Self, D::Error> {
        let Wire { metadata, spec, status } = Wire::deserialize(json)?;
        let (unavailable, surge) = match kind {
            Kind::Deployment => (Amount::Percent(25), Amount::Percent(25)),
            _ => (Amount::Count(1), Amount::Count(0)),
        };
        let is_bare = matches!(
            (&spec.strategy.kind, &spec.strategy.rolling_update),
            (Some(StrategyKind::RollingUpdate), None)
        );
        let rolling = spec.strategy.rolling_update.unwrap_or_default();
        let progressing = status.conditions.iter().find(|it| it.kind == "Progressing");
        let unready = status.replicas.saturating_sub(status.ready_replicas);
        let seconds = |seconds: u32| SignedDuration::from_secs(seconds.into());
        Ok(Self {
            allowed_recreate: metadata
                .annotations
                .get(marks::ALLOW_RECREATE)
                .map(ToString::to_string),
            is_allowed: metadata.is_allowed(),
            is_held: metadata.annotations.contains_key(marks::HELD),
            meta: metadata.into(),
            kind,
            replicas: match kind {
                _ if kind.runs_per_node() => status.desired_number_scheduled,
                _ if !kind.owns_pods() => status.replicas,
                _ => spec.replicas.unwrap_or(1),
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
                    partition: Amount::Count(rolling.partition),
                },
                StrategyKind::OnDelete => OwnStrategy::OnDelete,
                StrategyKind::Recreate => OwnStrategy::Recreate,
            },
            min_ready: seconds(spec.min_ready_seconds),
            paused: spec.paused,
            observed_generation: status.observed_generation,
            counts: Counts {
                replicas: status.replicas as usize,
                ready: status.ready_replicas as usize,
                available: status.available_replicas as usize,
                updated: status.updated_replicas as usize,
                updated_ready: status
                    .updated_ready_replicas
                    .unwrap_or(status.updated_replicas.saturating_sub(unready))
                    as usize,
            },
            custom: None,
            progress_deadline: seconds(spec.progress_deadline_seconds.unwrap_or(600)),
            has_progressed: progressing.is_some_and(|it| it.reason == "NewReplicaSetAvailable"),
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

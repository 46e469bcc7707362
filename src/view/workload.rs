use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{Custom, Kind, Meta, Shape, WorkloadKey};
use crate::{
    api::{Amount, Labels, Selector, marks},
    strategy,
    template::Template,
};

pub(super) const DEFAULT_DEADLINE: SignedDuration = SignedDuration::from_mins(10);

/// One view over every kind of workload.
#[derive(Clone, Debug)]
pub struct Workload {
    pub meta: Meta,
    pub kind: Kind,
    pub replicas: usize,
    /// Its manifest has `spec.replicas`.
    pub states_replicas: bool,
    pub first_ordinal: u32,
    /// It has `volumeClaimTemplates`.
    pub claims_volumes: bool,
    pub selector: Selector,
    pub template: Template,
    /// The template's.
    pub pod_labels: Labels,
    pub strategy: OwnStrategy,
    /// The path of a setting that Pitstop does not know. It is then left to Kubernetes, as under `Recreate`.
    pub unknown: Option<String>,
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
    /// Pitstop has set that condition to False.
    pub is_marked_failed: bool,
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

    /// The progress deadline, if someone has chosen it.
    pub fn own_deadline(&self) -> Option<SignedDuration> {
        Some(self.progress_deadline).filter(|it| *it != DEFAULT_DEADLINE)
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
        self.pod_labels.get(marks::IGNORE).is_some_and(|it| it == "true")
    }
}

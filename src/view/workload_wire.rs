//! Reads the fields that every kind of workload has.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::Value;

use super::{
    Counts, Kind, OwnStrategy, Workload,
    meta::{WireCondition, WireMeta},
    workload::DEFAULT_DEADLINE,
};
use crate::{
    api::{Amount, Labels, Selector, clipped, marks},
    template::Template,
};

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
    pod_management_policy: Option<String>,
    volume_claim_templates: Option<Vec<IgnoredAny>>,
    #[serde(flatten)]
    others: Others,
}

type Others = BTreeMap<String, Option<IgnoredAny>>;

/// The rest of a spec, up to Kubernetes 1.37.
const NO_PART_IN_A_ROLLOUT: [&str; 3] =
    ["revisionHistoryLimit", "serviceName", "persistentVolumeClaimRetentionPolicy"];

impl Spec {
    /// The path of the first setting that a newer Kubernetes must have brought.
    fn unknown(&self, strategy: &str) -> Option<String> {
        let first = |path: &str, others: &Others| {
            // Those with a dollar are a patch's directives.
            let is_known = |key: &str| key.starts_with('$') || NO_PART_IN_A_ROLLOUT.contains(&key);
            let (key, _) = others.iter().find(|(key, value)| value.is_some() && !is_known(key))?;
            Some(clipped(format!("{path}.{key}")))
        };
        if self.strategy.kind == Some(StrategyKind::Other) {
            return Some(format!("{strategy}.type"));
        }
        if !matches!(
            self.pod_management_policy.as_deref(),
            None | Some("OrderedReady" | "Parallel")
        ) {
            return Some("spec.podManagementPolicy".into());
        }
        let rolling = self.strategy.rolling_update.as_ref();
        first("spec", &self.others)
            .or_else(|| first(strategy, &self.strategy.others))
            .or_else(|| first(&format!("{strategy}.rollingUpdate"), &rolling?.others))
    }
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
    #[serde(flatten)]
    others: Others,
}

#[derive(Default, PartialEq, Deserialize)]
enum StrategyKind {
    #[default]
    RollingUpdate,
    OnDelete,
    Recreate,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Rolling {
    max_unavailable: Option<Amount>,
    max_surge: Option<Amount>,
    partition: u32,
    #[serde(flatten)]
    others: Others,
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
        let path = if kind == Kind::Deployment { "spec.strategy" } else { "spec.updateStrategy" };
        let unknown = if kind.is_native() { spec.unknown(path) } else { None };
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
            states_replicas: spec.replicas.is_some(),
            claims_volumes: spec.volume_claim_templates.is_some_and(|it| !it.is_empty()),
            first_ordinal: spec.ordinals.start,
            selector: spec.selector,
            pod_labels: Labels::deserialize(&spec.template["metadata"]["labels"])
                .unwrap_or_default(),
            template: Template::new(spec.template),
            strategy: match spec.strategy.kind.unwrap_or_default() {
                StrategyKind::RollingUpdate if unknown.is_none() => OwnStrategy::Rolling {
                    max_unavailable: rolling.max_unavailable.unwrap_or(unavailable),
                    max_surge: rolling.max_surge.unwrap_or(surge),
                    partition: Amount::Count(rolling.partition),
                },
                StrategyKind::OnDelete => OwnStrategy::OnDelete,
                _ => OwnStrategy::Recreate,
            },
            unknown,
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
            progress_deadline: spec.progress_deadline_seconds.map_or(DEFAULT_DEADLINE, seconds),
            has_progressed: progressing.is_some_and(|it| it.reason == "NewReplicaSetAvailable"),
            is_marked_failed: progressing
                .is_some_and(|it| !it.holds() && it.message.starts_with(marks::TAKEN_BACK)),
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

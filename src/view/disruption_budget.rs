use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    Pod,
    meta::{Meta, WireMeta},
};
use crate::api::{Amount, Labels, Selector};

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Wire")]
pub struct DisruptionBudget {
    pub meta: Meta,
    /// Without one it covers no pod.
    pub selector: Option<Selector>,
    pub min_available: Option<Amount>,
    pub max_unavailable: Option<Amount>,
    /// `None` until its controller has caught up with the spec.
    pub allowed: Option<u32>,
    /// How many pods it covers at full health.
    pub expected: usize,
    /// When each pod that is about to go down was reserved, by name.
    pub disrupted: BTreeMap<String, Timestamp>,
}

impl DisruptionBudget {
    pub fn covers(&self, namespace: &str, labels: &Labels) -> bool {
        self.meta.namespace == namespace
            && self.selector.as_ref().is_some_and(|it| it.matches(labels))
    }

    pub fn covers_pod(&self, pod: &Pod) -> bool {
        self.covers(&pod.meta.namespace, &pod.meta.labels)
    }

    /// Some pod that `pods` selects.
    pub fn may_cover(&self, pods: &Selector) -> bool {
        self.selector.as_ref().is_some_and(|own| {
            !pods.rules_out(own.match_labels.iter().map(|(key, value)| (&**key, &**value)))
        })
    }

    pub fn must_stay_up(&self) -> usize {
        match (self.max_unavailable, self.min_available) {
            (Some(most), _) => self.expected.saturating_sub(most.rounded_up(self.expected)),
            (None, least) => least.map_or(0, |least| least.rounded_up(self.expected)),
        }
    }

    /// Not even at full health.
    pub fn allows_none(&self) -> bool {
        self.expected > 0 && self.must_stay_up() >= self.expected
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: WireMeta,
    spec: Spec,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    selector: Option<Selector>,
    min_available: Option<Amount>,
    max_unavailable: Option<Amount>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    observed_generation: i64,
    disruptions_allowed: u32,
    expected_pods: u32,
    disrupted_pods: BTreeMap<String, Timestamp>,
}

impl From<Wire> for DisruptionBudget {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let meta = Meta::from(metadata);
        let allowed = status
            .as_ref()
            .filter(|it| it.observed_generation >= meta.generation)
            .map(|it| it.disruptions_allowed);
        let status = status.unwrap_or_default();
        let Spec { selector, min_available, max_unavailable } = spec;
        let (expected, disrupted) = (status.expected_pods as usize, status.disrupted_pods);
        Self { meta, selector, min_available, max_unavailable, allowed, expected, disrupted }
    }
}

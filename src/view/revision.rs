use serde::Deserialize;
use serde_json::Value;

use super::meta::{Meta, WireCondition, WireMeta};
use crate::{
    api::{clipped, marks},
    template::Template,
};

const OWN_REFUSAL: &str = "This refusal is expected";

/// One template of a workload: a ControllerRevision or a ReplicaSet.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Wire")]
pub struct Revision {
    pub meta: Meta,
    /// The value of the hash label on the revision's pods.
    pub id: String,
    pub number: i64,
    pub template: Template,
    pub set: Option<ReplicaSet>,
    /// It has the mark that keeps a hold through an outage.
    pub is_held: bool,
    /// Why the API server refuses a ReplicaSet's new pods, unless that is Pitstop's own doing.
    pub refusal: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReplicaSet {
    pub size: usize,
    /// How many pods the ReplicaSet's controller last counted.
    pub counted: usize,
    /// How many of those were Ready.
    pub ready: usize,
    pub observed_generation: i64,
    /// The Deployment's size when this set was last scaled.
    pub desired_replicas: Option<usize>,
}

impl Revision {
    /// In mid-rollout, the set's controller may create and delete pods. A resize by anyone else ends that.
    pub fn is_open(&self) -> bool {
        self.meta.label(marks::OPEN).is_some_and(|it| it.parse() == Ok(self.meta.generation))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: WireMeta,
    revision: i64,
    data: Value,
    spec: Option<SetSpec>,
    status: SetStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SetSpec {
    replicas: Option<u32>,
    template: Value,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct SetStatus {
    replicas: u32,
    ready_replicas: u32,
    observed_generation: i64,
    conditions: Vec<WireCondition>,
}

impl From<Wire> for Revision {
    fn from(Wire { metadata, revision, mut data, spec, status }: Wire) -> Self {
        let annotation = |key| metadata.annotations.get(key)?.parse::<u32>().ok();
        let number = annotation(marks::SET_REVISION).map_or(revision, i64::from);
        let set = spec.as_ref().map(|spec| ReplicaSet {
            size: spec.replicas.unwrap_or(1) as usize,
            counted: status.replicas as usize,
            ready: status.ready_replicas as usize,
            observed_generation: status.observed_generation,
            desired_replicas: annotation(marks::DESIRED_REPLICAS).map(|count| count as usize),
        });
        let mut conditions = status.conditions.into_iter();
        let failure = conditions.find(|it| it.holds() && it.reason == "FailedCreate");
        let refusal = failure.map(|it| it.message).filter(|it| !it.contains(OWN_REFUSAL));
        let template = match spec {
            Some(spec) => spec.template,
            None => data.pointer_mut("/spec/template").map(Value::take).unwrap_or_default(),
        };
        let is_held = set.is_some() && metadata.annotations.contains_key(marks::HELD);
        let meta = Meta::from(metadata);
        // A StatefulSet's pods carry the revision's whole name.
        let hash = match meta.owner.as_ref().map(|owner| owner.kind.as_str()) {
            Some("StatefulSet") => None,
            _ if set.is_some() => meta.label(marks::TEMPLATE_HASH),
            _ => meta.label(marks::REVISION_HASH),
        };
        let id = hash.unwrap_or(&meta.name).into();
        let (template, refusal) = (Template::new(template), refusal.map(clipped));
        Self { meta, id, number, template, set, is_held, refusal }
    }
}

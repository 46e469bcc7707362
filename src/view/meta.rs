use std::{collections::BTreeMap, fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};

use crate::api::{Labels, marks};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    /// Empty in a manifest that was never stored.
    pub uid: String,
    pub version: Version,
    pub generation: i64,
    pub created: Option<Timestamp>,
    pub terminating: bool,
    pub labels: Labels,
    /// The object's controller.
    pub owner: Option<Arc<Owner>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    /// A rollout, as its pullers name it.
    pub fn named(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into(), uid: String::new() }
    }
}

impl Meta {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(|value| &**value)
    }

    /// The UID tells a workload from an earlier one of its name.
    pub fn is_owned_by(&self, owner: &Meta) -> bool {
        self.owner.as_ref().is_some_and(|it| {
            it.name == owner.name
                && (it.uid == owner.uid || it.uid.is_empty() || owner.uid.is_empty())
        })
    }
}

/// A `resourceVersion`. Those of one resource type are ordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u64);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct WireMeta {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    generation: i64,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "only_a_map")]
    labels: Labels,
    #[serde(deserialize_with = "only_a_map")]
    pub annotations: Labels,
    owner_references: Vec<WireOwner>,
}

/// `Labels` would take a list of pairs too, and its errors name its own type.
fn only_a_map<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    BTreeMap::deserialize(deserializer).map(Labels::from_iter)
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WireOwner {
    api_version: String,
    kind: String,
    name: String,
    uid: String,
    controller: bool,
}

impl WireMeta {
    /// One that holds JSON. The API server would not store a longer one.
    pub fn parsed<T: DeserializeOwned>(&self, annotation: &str) -> Option<T> {
        let json =
            self.annotations.get(annotation).filter(|it| it.len() <= marks::LONGEST_ANNOTATION)?;
        serde_json::from_str(json).ok()
    }

    pub fn has_owner(&self) -> bool {
        !self.owner_references.is_empty()
    }

    pub fn is_allowed(&self) -> bool {
        self.annotations.get(marks::ALLOW).is_some_and(|value| value == "true")
    }

    pub fn pulls_for(&self) -> Option<Owner> {
        let (kind, name) = self.annotations.get(marks::PULLS_FOR)?.split_once('/')?;
        self.name.starts_with(marks::PULLER_PREFIX).then(|| Owner::named(kind, name))
    }
}

impl From<WireMeta> for Meta {
    fn from(wire: WireMeta) -> Self {
        let owner = wire.owner_references.into_iter().find(|owner| owner.controller).map(|owner| {
            // Other API groups have a StatefulSet too.
            let kind = match owner.api_version.split_once('/') {
                None | Some(("apps", _)) => owner.kind,
                Some((group, _)) => format!("{}.{group}", owner.kind),
            };
            Arc::new(Owner { kind, name: owner.name, uid: owner.uid })
        });
        Self {
            name: wire.name,
            namespace: wire.namespace,
            uid: wire.uid,
            version: Version(wire.resource_version.parse().unwrap_or_default()),
            generation: wire.generation,
            created: wire.creation_timestamp,
            terminating: wire.deletion_timestamp.is_some(),
            labels: wire.labels,
            owner,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct WireCondition {
    #[serde(rename = "type")]
    pub kind: String,
    status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
    pub last_update_time: Option<Timestamp>,
}

impl WireCondition {
    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

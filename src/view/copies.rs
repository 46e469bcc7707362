//! The ConfigMaps that Pitstop writes, the pod's mark that tells of its own, and the quota on them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::meta::{Meta, WireMeta};
use crate::{
    api::{is_default, marks},
    template::{digest, fingerprint},
};

/// By key.
pub type Digests = BTreeMap<String, u64>;

/// A pod's copies, as an annotation. It has only digests, so content always comes from the workload. This is stored
/// JSON: add fields with defaults, and change none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Copies {
    /// Sets their names apart from those of any other pod's.
    pub id: String,
    /// What the containers have read of each of the template's ConfigMaps.
    #[serde(skip_serializing_if = "is_default")]
    pub config_maps: Vec<Read>,
    /// By container, the variables that it reads from its copy.
    #[serde(skip_serializing_if = "is_default")]
    pub values: BTreeMap<String, Digests>,
    /// While the copies are those of a change that has not begun: a digest of the containers that ran as they were written.
    #[serde(skip_serializing_if = "is_default")]
    pub ahead: Option<String>,
    /// A container has started on the copies of a change that was not made.
    #[serde(skip_serializing_if = "is_default")]
    pub is_mixed: bool,
    /// The serial of the turn in which a reload has failed, until the next change.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_reload: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Read {
    /// Its files have followed an edit since.
    Earlier,
    /// It may have been reloaded on the content of a change that was not made.
    Unknown,
    #[serde(untagged)]
    Content(String),
}

impl Read {
    pub fn is(&self, digest: &str) -> bool {
        matches!(self, Self::Content(own) if own == digest)
    }
}

impl Copies {
    pub fn of_config_map(&self, number: usize) -> String {
        format!("{}{}-{number}", marks::COPY_PREFIX, self.id)
    }

    pub fn of_values(&self, container: &str) -> String {
        format!("{}{}-env-{container}", marks::COPY_PREFIX, self.id)
    }
}

/// Its content is not kept.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "WireConfigMap")]
pub struct ConfigMap {
    pub meta: Meta,
    pub digest: String,
    pub keys: BTreeSet<String>,
    pub bytes: usize,
}

impl ConfigMap {
    /// Of one whose keys have texts with those digests.
    pub fn digest_of(data: &Digests) -> String {
        fingerprint(&json!(data))
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WireConfigMap {
    metadata: WireMeta,
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

impl From<WireConfigMap> for ConfigMap {
    fn from(WireConfigMap { metadata, data, binary_data }: WireConfigMap) -> Self {
        let texts = data.iter().map(|(key, text)| (key.clone(), digest(text)));
        let binary = binary_data.iter().map(|(key, base64)| (key.clone(), !digest(base64)));
        let digests: Digests = texts.chain(binary).collect();
        Self {
            meta: metadata.into(),
            digest: Self::digest_of(&digests),
            bytes: data.iter().chain(&binary_data).map(|(key, it)| key.len() + it.len()).sum(),
            keys: digests.into_keys().collect(),
        }
    }
}

/// A ResourceQuota.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "WireQuota")]
pub struct Quota {
    pub meta: Meta,
    /// How many ConfigMaps it allows the namespace.
    pub config_maps: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireQuota {
    metadata: WireMeta,
    spec: QuotaSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct QuotaSpec {
    hard: BTreeMap<String, String>,
}

impl From<WireQuota> for Quota {
    fn from(WireQuota { metadata, spec }: WireQuota) -> Self {
        let limits = ["configmaps", "count/configmaps"].map(|it| spec.hard.get(it));
        // The API server spells a thousand as `1k`.
        let count = |text: &String| text.replace('k', "000").parse().ok();
        Self {
            meta: metadata.into(),
            config_maps: limits.into_iter().flatten().filter_map(count).min(),
        }
    }
}

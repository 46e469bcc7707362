//! Versioned configuration: what a policy asks for, and what the ledger knows of each version.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Exec, ReloadRequest, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Config {
    /// Gives each pod its own copy of its ConfigMaps, which a release changes only in that pod's turn.
    #[serde(skip_serializing_if = "is_default")]
    pub versioned: bool,
    /// Takes the place of a restart where only mounted files differ. If it fails, the containers restart.
    #[serde(skip_serializing_if = "is_default")]
    pub reload: Option<ConfigReload>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ConfigReload {
    /// A request with no body, which must be answered with a 2xx.
    #[serde(skip_serializing_if = "is_default")]
    pub http: Option<ReloadRequest>,
    /// Instead: a command, which must exit with 0. It needs the chart's value rights.exec.
    #[serde(skip_serializing_if = "is_default")]
    pub exec: Option<Exec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ConfigState {
    /// The latest templates with their ConfigMaps, the workload's own first.
    #[serde(skip_serializing_if = "is_default")]
    pub versions: Vec<ConfigVersion>,
    /// When the first of those was applied.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    /// Its ConfigMaps as the user has them, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub sources: BTreeMap<String, ConfigSource>,
    /// The ConfigMaps that the copies of pods with no version follow at once.
    #[serde(skip_serializing_if = "is_default")]
    pub followed: BTreeSet<String>,
    /// Some pod has a copy, so the ledger outlives the policy.
    #[serde(skip_serializing_if = "is_default")]
    pub has_copies: bool,
    /// Why new pods get no copies.
    #[serde(skip_serializing_if = "is_default")]
    pub obstacle: Option<String>,
    /// The latest copy that could not be written.
    #[serde(skip_serializing_if = "is_default")]
    pub refusal: Option<CopyRefusal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigVersion {
    /// A digest of the template.
    pub template: String,
    /// In the order in which the template refers to them.
    pub config_maps: Vec<KeptConfigMap>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeptConfigMap {
    /// The name that the template has for it.
    pub name: String,
    /// Of its content.
    pub digest: String,
    /// That content came with no template, so it restarts nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_edit: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigSource {
    /// Of the last content that has been given to a version.
    pub digest: String,
    /// Since when it has had another.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub edited: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CopyRefusal {
    /// When it was refused.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// The API server's words.
    pub why: String,
}

impl ConfigState {
    pub fn version(&self, template: &str) -> Option<&ConfigVersion> {
        self.versions.iter().find(|it| it.template == template)
    }

    /// Without Pitstop, some pod would see no more edits of a ConfigMap.
    pub fn has_followers(&self) -> bool {
        self.has_copies && !(self.sources.is_empty() && self.followed.is_empty())
    }
}

//! The ConfigMaps that a template's containers read.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{ConfigMapState, SeenConfigMap},
    change::{Template, items},
};

#[derive(Debug, Default)]
pub struct ConfigMapUse {
    pub name: String,
    /// A pod does not start without it.
    is_required: bool,
    required_keys: BTreeSet<String>,
}

impl ConfigMapUse {
    pub fn all_in(template: &Template) -> Vec<Self> {
        let (mut references, mut mounted) = (Vec::new(), BTreeSet::new());
        for container in template.containers().map(|it| it.json) {
            references.extend(items(&container["envFrom"]).map(|it| &it["configMapRef"]));
            references
                .extend(items(&container["env"]).map(|it| &it["valueFrom"]["configMapKeyRef"]));
            mounted.extend(items(&container["volumeMounts"]).map(|it| it["name"].as_str()));
        }
        // The kubelet sets up only the volumes that a container mounts.
        for volume in items(&template.json()["spec"]["volumes"]) {
            if mounted.contains(&volume["name"].as_str()) {
                let sources = items(&volume["projected"]["sources"]).chain([volume]);
                references.extend(sources.map(|it| &it["configMap"]));
            }
        }
        let mut uses: BTreeMap<&str, Self> = BTreeMap::new();
        for reference in references {
            let Some(name) = reference["name"].as_str() else { continue };
            let used = uses.entry(name).or_insert(Self { name: name.into(), ..Self::default() });
            if reference["optional"] != true {
                let with_keys = items(&reference["items"]).chain([reference]);
                used.is_required = true;
                used.required_keys
                    .extend(with_keys.filter_map(|it| Some(it["key"].as_str()?.into())));
            }
        }
        uses.into_values().collect()
    }

    /// `object` is the ConfigMap, if it exists. There is nothing to say of an optional one that does not.
    pub fn seen(&self, object: Option<&Value>) -> Option<SeenConfigMap> {
        let Some(object) = object else {
            let missing = SeenConfigMap { state: ConfigMapState::Missing, ..self.unread() };
            return self.is_required.then_some(missing);
        };
        let has =
            |key: &String| ["data", "binaryData"].iter().any(|it| object[it][key].is_string());
        let state = if !self.required_keys.iter().all(has) {
            ConfigMapState::Missing
        } else if object["immutable"] == true {
            ConfigMapState::Immutable
        } else {
            ConfigMapState::Mutable
        };
        let created = Option::deserialize(&object["metadata"]["creationTimestamp"]).ok().flatten();
        Some(SeenConfigMap { name: self.name.clone(), state, created })
    }

    pub fn unread(&self) -> SeenConfigMap {
        SeenConfigMap { name: self.name.clone(), state: ConfigMapState::Unread, created: None }
    }
}

//! The ConfigMaps that a template's containers read.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{ConfigMapState, SeenConfigMap},
    template::{Role, Template, TemplateContainer, has_sub_path, items},
};

#[derive(Debug, Default)]
pub struct ConfigMapUse {
    pub name: String,
    /// A pod does not start without it.
    is_required: bool,
    required_keys: BTreeSet<String>,
    /// By a variable, by `subPath`, or as an init container.
    pub read_once_by: BTreeSet<String>,
}

impl ConfigMapUse {
    pub fn all_in(template: &Template) -> Vec<Self> {
        let volumes = items(&template.json()["spec"]["volumes"]);
        let volumes = BTreeMap::from_iter(volumes.map(|it| (it["name"].as_str(), it)));
        // Each with the container that reads it only at its start, if one does.
        let mut references = Vec::new();
        for TemplateContainer { name, role, json, .. } in template.containers() {
            let all = items(&json["envFrom"]).map(|it| &it["configMapRef"]);
            let single = items(&json["env"]).map(|it| &it["valueFrom"]["configMapKeyRef"]);
            references.extend(all.chain(single).map(|it| (it, Some(name))));
            // The kubelet sets up only the volumes that a container mounts.
            for mount in items(&json["volumeMounts"]) {
                let Some(&volume) = volumes.get(&mount["name"].as_str()) else { continue };
                let is_once = role == Role::Init || has_sub_path(mount);
                let sources = items(&volume["projected"]["sources"]).chain([volume]);
                references.extend(sources.map(|it| (&it["configMap"], is_once.then_some(name))));
            }
        }
        let mut uses: BTreeMap<&str, Self> = BTreeMap::new();
        for (reference, reader) in references {
            let Some(name) = reference["name"].as_str() else { continue };
            let used = uses.entry(name).or_insert(Self { name: name.into(), ..Self::default() });
            used.read_once_by.extend(reader.map(Into::into));
            if reference["optional"] != true {
                let with_keys = items(&reference["items"]).chain([reference]);
                used.is_required = true;
                used.required_keys
                    .extend(with_keys.filter_map(|it| Some(it["key"].as_str()?.into())));
            }
        }
        uses.into_values().collect()
    }

    /// The template's ConfigMaps, and those that an injected container of its `pod` reads only at its start.
    pub fn with_injected(template: &Template, pod: &Template) -> Vec<Self> {
        let mut uses =
            BTreeMap::from_iter(Self::all_in(template).into_iter().map(|it| (it.name.clone(), it)));
        for mut used in Self::all_in(pod) {
            used.read_once_by.retain(|name| template.container(name).is_none());
            if let Some(own) = uses.get_mut(&used.name) {
                own.read_once_by.append(&mut used.read_once_by);
            } else if !used.read_once_by.is_empty() {
                uses.insert(used.name.clone(), used);
            }
        }
        uses.into_values().collect()
    }

    /// `object` is the ConfigMap, if it exists.
    pub fn seen(&self, object: Option<&Value>) -> SeenConfigMap {
        let Some(object) = object else {
            let state =
                if self.is_required { ConfigMapState::Missing } else { ConfigMapState::Absent };
            return SeenConfigMap { state, ..self.unread() };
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
        let time = |value: &Value| Timestamp::deserialize(value).ok();
        let metadata = &object["metadata"];
        SeenConfigMap {
            state,
            created: time(&metadata["creationTimestamp"]),
            written: items(&metadata["managedFields"]).filter_map(|it| time(&it["time"])).max(),
            ..self.unread()
        }
    }

    /// A pod can start on a ConfigMap with those keys, or with none of that name.
    pub fn is_met_by(&self, keys: Option<&BTreeSet<String>>) -> bool {
        keys.map_or(!self.is_required, |keys| self.required_keys.is_subset(keys))
    }

    pub fn unread(&self) -> SeenConfigMap {
        SeenConfigMap {
            name: self.name.clone(),
            state: ConfigMapState::Unread,
            created: None,
            written: None,
            read_once_by: self.read_once_by.clone(),
        }
    }
}

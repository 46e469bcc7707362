//! Adds containers to the spec of a pod that is being created, or says why they do not fit it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{definition::manifest, sharing::Shared};
use crate::{
    api::{Inject, Position, SidecarContainer},
    template::{Template, items},
    view::Injected,
};

/// The cluster autoscaler keeps a node whose pod has an `emptyDir` that this does not list.
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

/// A new entry in one of the lists of a pod's spec.
#[derive(Clone, Debug, PartialEq)]
pub struct Addition {
    pub list: &'static str,
    pub position: Position,
    /// The list does not exist yet.
    pub starts_list: bool,
    pub entry: Value,
}

/// Its containers inherit what the `restricted` level asks of the pod or of each of them.
pub fn is_restricted(spec: &Value) -> bool {
    let context = &spec["securityContext"];
    context["runAsNonRoot"] == true && context["seccompProfile"].is_object()
}

/// A pod's spec, as containers are added to it.
#[derive(Clone)]
pub struct Host<'a> {
    own: &'a Value,
    pub spec: Value,
    pub additions: Vec<Addition>,
    shared: Shared<'a>,
    /// Those that the containers ask for.
    annotations: BTreeMap<String, String>,
}

impl<'a> Host<'a> {
    /// For the spec of a template.
    pub fn new(own: &'a Value) -> Self {
        Self::of_pod(own, None, &BTreeMap::new())
    }

    /// `template` is that of the pod's workload, and `injected` has the containers that Pitstop has added before.
    pub fn of_pod(
        own: &'a Value,
        template: Option<&Template>,
        injected: &BTreeMap<String, Injected>,
    ) -> Self {
        Self {
            own,
            spec: if own.is_object() { own.clone() } else { json!({}) },
            additions: Vec::new(),
            shared: Shared::new(own, template, injected),
            annotations: BTreeMap::new(),
        }
    }

    /// What to set on a pod that has the annotations `own`.
    pub fn annotations(&self, own: &Value) -> BTreeMap<String, String> {
        let mut annotations = self.annotations.clone();
        // `kubectl logs` and `exec` go to the first container.
        let first = &self.own["containers"][0]["name"];
        if let Some(name) = first.as_str().filter(|_| self.spec["containers"][0]["name"] != *first)
        {
            annotations.entry(DEFAULT_CONTAINER.into()).or_insert(name.into());
        }
        annotations.retain(|key, _| own[key].is_null());
        let volumes = self.additions.iter().filter(|it| it.entry["emptyDir"].is_object());
        let mut names = Vec::from_iter(volumes.filter_map(|it| it.entry["name"].as_str()));
        if !names.is_empty() {
            let listed = own[SAFE_TO_EVICT]
                .as_str()
                .or(self.annotations.get(SAFE_TO_EVICT).map(String::as_str));
            names.splice(..0, listed.filter(|it| !it.is_empty()));
            annotations.insert(SAFE_TO_EVICT.into(), names.join(","));
        }
        annotations
    }

    /// All of them, or none.
    pub fn take(&mut self, containers: &[&SidecarContainer]) -> Result<(), String> {
        let mut changed = self.clone();
        let injected = containers.iter().filter_map(|it| Some((*it, it.inject.as_deref()?)));
        let (first, last): (Vec<_>, Vec<_>) =
            injected.partition(|(_, it)| it.position == Position::First);
        for (container, inject) in first.into_iter().rev().chain(last) {
            changed.take_one(container, inject)?;
        }
        *self = changed;
        Ok(())
    }

    fn take_one(&mut self, wanted: &SidecarContainer, inject: &Inject) -> Result<(), String> {
        let mut container = manifest(wanted);
        if let Some(why) = self.clash(&container, inject) {
            return Err(why);
        }
        self.shared.give_to(&mut container, inject);
        self.annotations.extend(inject.pod_annotations.clone());
        for volume in &inject.volumes {
            if self.volume(&volume.name).is_none() {
                self.add("volumes", Position::Last, json!(volume));
            }
        }
        for secret in inject.image_pull_secrets.iter().map(|it| json!(it)) {
            if items(&self.spec["imagePullSecrets"]).all(|it| *it != secret) {
                self.add("imagePullSecrets", Position::Last, secret);
            }
        }
        self.add(
            if inject.is_native() { "initContainers" } else { "containers" },
            inject.position,
            container,
        );
        Ok(())
    }

    fn add(&mut self, list: &'static str, position: Position, entry: Value) {
        let starts_list = !self.spec[list].is_array();
        match (&mut self.spec[list], position) {
            (Value::Array(entries), Position::First) => entries.insert(0, entry.clone()),
            (Value::Array(entries), Position::Last) => entries.push(entry.clone()),
            (absent, _) => *absent = json!([entry]),
        }
        self.additions.push(Addition { list, position, starts_list, entry });
    }

    fn containers(&self) -> impl Iterator<Item = &Value> + Clone {
        items(&self.spec["initContainers"]).chain(items(&self.spec["containers"]))
    }

    fn volume(&self, name: &str) -> Option<&Value> {
        items(&self.spec["volumes"]).find(|it| it["name"] == name)
    }

    /// A StatefulSet's template mounts its claims without listing them.
    fn mounts(&self, volume: &str) -> bool {
        self.containers().flat_map(|it| items(&it["volumeMounts"])).any(|it| it["name"] == volume)
    }

    fn clash(&self, container: &Value, inject: &Inject) -> Option<String> {
        let name = &container["name"];
        if self.spec["os"]["name"] == "windows" {
            return Some("the pod runs on Windows".into());
        } else if self.containers().any(|it| it["name"] == *name) {
            return Some(format!("the pod has an init container {name} of its own"));
        } else if self.spec["resources"].is_object() && container["resources"].is_object() {
            return Some(format!(
                "the pod has resources as a whole, which may leave no room for {name}"
            ));
        }
        for volume in &inject.volumes {
            let differs = self.volume(&volume.name).map(|own| !is_same_volume(own, &json!(volume)));
            if differs.unwrap_or_else(|| self.mounts(&volume.name)) {
                return Some(format!("the pod has another volume {:?} of its own", volume.name));
            }
        }
        for mount in inject.volume_mounts.iter().map(|it| &it.name) {
            let devices = || self.containers().flat_map(|it| items(&it["volumeDevices"]));
            if devices().any(|it| it["name"] == **mount) {
                return Some(format!(
                    "the pod's volume {mount:?} is a block device, which {name} cannot mount"
                ));
            }
            let is_brought = inject.volumes.iter().any(|it| it.name == *mount);
            if !is_brought && self.volume(mount).is_none() && !self.mounts(mount) {
                return Some(format!("the pod has no volume {mount:?} for {name} to mount"));
            }
        }
        let taken = self.containers().flat_map(|it| items(&it["ports"]));
        for port in items(&container["ports"]) {
            let is_same = |own: &Value, key: &str| !port[key].is_null() && own[key] == port[key];
            let protocol = |it: &Value| it["protocol"].as_str().unwrap_or("TCP").to_owned();
            for key in ["name", "containerPort", "hostPort"] {
                if taken.clone().any(|own| {
                    is_same(own, key) && (key == "name" || protocol(own) == protocol(port))
                }) {
                    return Some(format!("the pod has a port {} of its own", port[key]));
                }
            }
        }
        None
    }
}

/// Ignores what the API server fills in, and whether a source is optional.
fn is_same_volume(own: &Value, wanted: &Value) -> bool {
    let plain = |volume: &Value| {
        let mut volume = volume.clone();
        for source in volume
            .as_object_mut()
            .into_iter()
            .flat_map(|it| it.values_mut())
            .filter_map(Value::as_object_mut)
        {
            source.retain(|key, value| {
                key != "optional" && *value != "" && !(key == "defaultMode" && *value == 0o644)
            });
        }
        volume
    };
    plain(own) == plain(wanted)
}

//! What is fixed when a pod or a container is created, and so would not follow a change in place.

use std::path::Path;

use serde_json::Value;

use super::{Change, Difference, difference::MOST_DIFFERENCES, rerun::followers};
use crate::{
    api::{clipped, marks},
    template::{Quantity, ResourceKey, Role, Template, TemplateContainer, entries, items},
};

/// Its controller's labels. Pitstop changes them only once the new containers run.
const REVISION_LABELS: [&str; 3] =
    [marks::TEMPLATE_HASH, marks::REVISION_HASH, marks::TEMPLATE_GENERATION];

/// Key prefixes of annotations that the network plugin or the runtime reads as it sets a pod up.
const READ_AT_CREATION: [&str; 7] = [
    "k8s.v1.cni.cncf.io/",
    "v1.multus-cni.io/",
    "cni.projectcalico.org/",
    "kubernetes.io/ingress-bandwidth",
    "kubernetes.io/egress-bandwidth",
    "io.kubernetes.cri-o.",
    "io.katacontainers.",
];

/// A container's use of the downward API.
struct Reading<'a> {
    container: &'a str,
    /// It has a `fieldRef` or a `resourceFieldRef`.
    source: &'a Value,
    route: Route,
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Env,
    SubPath,
    /// The kubelet keeps it up to date.
    Volume,
}

impl Reading<'_> {
    /// What follows the map's name in its path: nothing if it reads the whole map.
    fn part_of(&self, map: &str) -> Option<&str> {
        self.source["fieldRef"]["fieldPath"].as_str()?.strip_prefix("metadata.")?.strip_prefix(map)
    }

    fn key_in(&self, map: &str) -> Option<&str> {
        self.part_of(map)?.strip_prefix("['")?.strip_suffix("']")
    }

    fn has_entry(&self, map: &str, key: &str) -> bool {
        self.part_of(map) == Some("") || self.key_in(map) == Some(key)
    }

    fn has_resource(&self, container: &str, key: ResourceKey) -> bool {
        let reference = &self.source["resourceFieldRef"];
        let owner = reference["containerName"].as_str().filter(|name| !name.is_empty());
        reference["resource"] == *format!("{}.{}", key.bound(), key.resource())
            && owner.unwrap_or(self.container) == container
    }

    /// It gets the value once, as its container starts. An init container is over before a volume is refreshed.
    fn is_once(&self, template: &Template) -> bool {
        let is_init = template.container(self.container).is_some_and(|it| it.role == Role::Init);
        let field = self.source["fieldRef"]["fieldPath"].as_str();
        // Meshes give all of the labels to every container of theirs, which does not show that one is read.
        let is_whole_map = matches!(field, Some("metadata.labels" | "metadata.annotations"));
        self.route != Route::Volume || (is_init && !is_whole_map)
    }

    /// The paths of the parts of the change that it reads.
    fn changed_paths(&self, template: &Template, change: &Change) -> Vec<String> {
        let maps = [("labels", &change.labels), ("annotations", &change.annotations)];
        let mut paths = Vec::new();
        for (map, changed) in maps {
            let all = changed.keys().take_while(|_| self.part_of(map) == Some(""));
            let one = self.key_in(map).filter(|key| changed.contains_key(*key));
            let keys = all.map(String::as_str).chain(one);
            paths.extend(keys.map(|key| format!("metadata.{map}[{key}]")));
        }
        if self.source["resourceFieldRef"].is_object() {
            let read =
                resized(template, change).filter(|(it, key)| self.has_resource(it.name, *key));
            paths.extend(read.map(|(container, key)| container.resource_path(key)));
        }
        paths
    }
}

fn volumes(template: &Template) -> &[Value] {
    entries(&template.json()["spec"]["volumes"])
}

fn readings(template: &Template) -> Vec<Reading<'_>> {
    let mut found = Vec::new();
    for TemplateContainer { name: container, json, .. } in template.containers() {
        for variable in entries(&json["env"]).iter().filter(|it| it["valueFrom"].is_object()) {
            found.push(Reading { container, source: &variable["valueFrom"], route: Route::Env });
        }
        for mount in entries(&json["volumeMounts"]) {
            let part = |field| mount[field].as_str().filter(|it| !it.is_empty());
            let is_whole = part("subPath").or(part("subPathExpr")).is_none();
            let route = if is_whole { Route::Volume } else { Route::SubPath };
            for source in downward_files(template, &mount["name"]) {
                let path = Path::new(source["path"].as_str().unwrap_or_default());
                if part("subPath").is_none_or(|part| path.starts_with(part)) {
                    found.push(Reading { container, source, route });
                }
            }
        }
    }
    found
}

fn downward_files<'a>(template: &'a Template, name: &'a Value) -> impl Iterator<Item = &'a Value> {
    let volume = volumes(template).iter().filter(move |it| it["name"] == *name);
    let sources = volume.flat_map(|it| entries(&it["projected"]["sources"]).iter().chain([it]));
    sources.flat_map(|it| entries(&it["downwardAPI"]["items"]))
}

fn resized<'a>(
    template: &'a Template,
    change: &'a Change,
) -> impl Iterator<Item = (TemplateContainer<'a>, ResourceKey)> {
    template.containers().flat_map(|container| {
        change.resizes.get(container.name).into_iter().flatten().map(move |key| (container, *key))
    })
}

/// What `change` would leave as it was, though a pod that is created as `new` would have it otherwise.
pub(super) fn obstacles(old: &Template, new: &Template, change: &Change) -> Vec<Difference> {
    let mut found = Vec::new();
    for reading in readings(new).iter().filter(|it| it.is_once(new)) {
        if found.len() >= MOST_DIFFERENCES {
            break;
        }
        let reader = reading.container;
        if let Some(label) = REVISION_LABELS.iter().find(|it| reading.has_entry("labels", it)) {
            let why = format!("changes only after a restart, and container {reader:?} reads it");
            found.push(Difference::new(format!("metadata.labels[{label}]"), why));
        }
        if !change.restarts.contains(reader) {
            let why = format!("changes, and container {reader:?} reads it but does not restart");
            let paths = reading.changed_paths(new, change);
            found.extend(paths.into_iter().map(|path| Difference::new(path, &why)));
        }
    }
    for key in change.annotations.keys() {
        if READ_AT_CREATION.iter().any(|prefix| key.starts_with(prefix)) {
            let why = "changes, and is read only when a pod is created";
            found.push(Difference::new(format!("metadata.annotations[{key}]"), why));
        }
    }
    for (container, volume) in followers(new, &change.reruns) {
        if !change.restarts.contains(container.name)
            && !change.reruns.iter().any(|it| it == container.name)
        {
            let why = format!(
                "would not start again after an init container has written to volume {volume:?}"
            );
            found.push(Difference::new(container.path(), why));
        }
    }
    found.extend(restart_rules(old, change));
    found.extend(memory_volume(old, new, change));
    found.extend(anti_affinity(new, change));
    found.dedup();
    found
}

/// With rules of its own, a container's stop may restart every container of the pod, or leave this one stopped.
pub(super) fn restart_rules(template: &Template, change: &Change) -> Option<Difference> {
    let has_rules = |TemplateContainer { json, .. }: &TemplateContainer| {
        json["restartPolicy"].as_str().is_some_and(|it| it != "Always")
            || items(&json["restartPolicyRules"]).any(|rule| rule["action"] != "Restart")
    };
    let container =
        template.containers().filter(|it| change.restarts.contains(it.name)).find(has_rules)?;
    let has_list = container.json["restartPolicyRules"].is_array();
    let field = if has_list { "restartPolicyRules" } else { "restartPolicy" };
    let why = "may answer the container's stop by restarting the whole pod, or nothing";
    Some(Difference::new(format!("{}.{field}", container.path()), why))
}

/// A memory-backed volume is as large as the pod's memory limit was, unless its `sizeLimit` is less.
fn memory_volume(old: &Template, new: &Template, change: &Change) -> Option<Difference> {
    let key = ResourceKey::MemoryLimit;
    let (container, _) = resized(new, change).find(|(_, it)| *it == key)?;
    let least_limit = |template: &Template| {
        let long_running = template.containers().filter(|it| it.role != Role::Init);
        let limits =
            long_running.filter_map(|it| Quantity::from_json(template.resource(it.name, key)?));
        limits.fold(Quantity::ZERO, Quantity::saturating_add)
    };
    let least = least_limit(old).min(least_limit(new));
    let follows_limit = |volume: &&Value| {
        let own = Quantity::from_json(&volume["emptyDir"]["sizeLimit"]);
        volume["emptyDir"]["medium"] == "Memory"
            && own.is_none_or(|own| own == Quantity::ZERO || own > least)
    };
    let name = volumes(new).iter().find(follows_limit)?["name"].as_str()?;
    let why = format!("changes, and the memory-backed volume {name:?} would keep its old size");
    Some(Difference::new(container.resource_path(key), why))
}

/// The API server writes the pod's own value of such a key into the term. With the old value, the pod would
/// repel its own kind.
fn anti_affinity(template: &Template, change: &Change) -> Option<Difference> {
    let rules = &template.json()["spec"]["affinity"]["podAntiAffinity"];
    let terms = entries(&rules["requiredDuringSchedulingIgnoredDuringExecution"]);
    let keys = terms.iter().flat_map(|term| entries(&term["mismatchLabelKeys"]));
    let changes = |key: &&str| REVISION_LABELS.contains(key) || change.labels.contains_key(*key);
    let key = keys.filter_map(Value::as_str).find(changes)?;
    let why = "changes, and the pod's anti-affinity keeps the value that it was created with";
    Some(Difference::new(format!("metadata.labels[{key}]"), why))
}

/// A container that restarts finds a part of the change in a volume, which the kubelet must refresh first.
pub(super) fn is_read_from_a_volume(template: &Template, change: &Change) -> bool {
    readings(template).iter().any(|it| {
        it.route != Route::Env
            && change.restarts.contains(it.container)
            && !it.changed_paths(template, change).is_empty()
    })
}

impl Change {
    /// What a program may go on with, although its pod has followed the change to `new`.
    pub fn warnings(&self, new: &Template) -> Vec<String> {
        if self.actions().is_empty() {
            return Vec::new();
        }
        let mut warnings = self.notes.clone();
        for reading in readings(new).iter().filter(|it| self.restarts.contains(it.container)) {
            if let Some(label) = reading.key_in("labels").filter(|it| REVISION_LABELS.contains(it))
                && warnings.len() < MOST_DIFFERENCES
            {
                warnings.push(clipped(format!(
                    "container {:?} restarts before its volume shows the new {label}, so it must read that file again",
                    reading.container
                )));
            }
        }
        warnings.dedup();
        warnings
    }
}

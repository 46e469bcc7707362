//! Compares the pods that the API server would create before and after a change.
//!
//! Only the two with each other, and never with a running pod: an injector that has merely been upgraded then
//! shows no difference.

use serde_json::{Value, json};

use super::{
    Change, Difference,
    difference::{ADDED, CHANGES, REMOVED, differences},
    fixed,
};
use crate::{
    api::{QosClass, marks},
    template::{LISTS, Quantity, TOKEN_VOLUME, Template, entries, set_values},
};

/// It lists the defaults that a LimitRange gave, which are compared themselves.
const LIMIT_RANGER: &str = "kubernetes.io/limit-ranger";

/// A pod as a dry run of its creation returned it.
#[derive(Clone, Debug)]
pub struct Created {
    /// Without what differs from one pod to the next, or is Pitstop's own.
    pod: Template,
    pub qos_class: Option<QosClass>,
}

impl Created {
    pub fn new(pod: &Value) -> Self {
        let [labels, annotations] = ["labels", "annotations"].map(|map| {
            let mut entries = pod["metadata"][map].as_object().cloned().unwrap_or_default();
            entries.retain(|key, _| !key.starts_with("pitstop.dev/") && key != LIMIT_RANGER);
            entries
        });
        let mut spec = pod["spec"].clone();
        if let Some(Value::Array(gates)) = spec.get_mut("readinessGates") {
            gates.retain(|gate| gate["conditionType"] != marks::GATE);
        }
        rename_token_volume(&mut spec);
        let metadata = json!({"labels": labels, "annotations": annotations});
        Self {
            pod: Template::new(json!({"metadata": metadata, "spec": spec})),
            qos_class: serde_json::from_value(pod["status"]["qosClass"].clone()).ok(),
        }
    }

    pub fn template(&self) -> &Template {
        &self.pod
    }

    pub fn pull_secrets(&self) -> Vec<String> {
        let secrets = entries(&self.pod.json()["spec"]["imagePullSecrets"]).iter();
        secrets.filter_map(|it| it["name"].as_str()).map(Into::into).collect()
    }

    /// What this pod would still lack of `new` after `change`, which leads to the template `target`.
    pub fn differences(&self, new: &Self, change: &Change, target: &Template) -> Vec<Difference> {
        let mut made = Vec::new();
        for container in target.containers() {
            // A mirror may rewrite it, on a running pod too.
            if change.images.iter().chain(&change.init_images).any(|name| name == container.name) {
                made.push(format!("{}.image", container.path()));
            }
            for value in change.values.iter().filter(|it| it.container == container.name) {
                made.push(format!("{}.{}", container.path(), value.path()));
            }
            for &key in change.resizes.get(container.name).into_iter().flatten() {
                let amount = |it: &Template| Quantity::from_json(it.resource(container.name, key)?);
                if amount(target) == amount(&new.pod) {
                    made.push(container.resource_path(key));
                }
            }
        }
        for (map, changed) in [("labels", &change.labels), ("annotations", &change.annotations)] {
            for (key, value) in changed {
                if new.pod.json()["metadata"][map][key].as_str() == value.as_deref() {
                    made.push(format!("metadata.{map}[{key}]"));
                }
            }
        }
        let mut found = self.compare(new);
        found.retain(|it| !made.contains(&it.path));
        let [old, new] = [self, new].map(|it| it.with_volumes_for(target));
        found.extend(fixed::obstacles(&old, &new, change));
        found
    }

    /// Those of `found` that are not just an injector's random or timed values. `again` is of this pod's template.
    pub fn without_noise(&self, again: &Self, mut found: Vec<Difference>) -> Vec<Difference> {
        let noise = self.compare(again);
        found.retain(|it| {
            // An entry with a random name is another one each time.
            let is_like = |noise: &Difference| {
                noise.path == it.path || (list_of(it).is_some() && list_of(it) == list_of(noise))
            };
            !noise.iter().any(is_like)
        });
        found
    }

    /// Those of `found` that `patched` still has. That is a running pod, as a dry run of its patch returned it:
    /// a webhook that acts on updates too keeps its own labels and annotations right.
    pub fn left_in(&self, patched: &Self, mut found: Vec<Difference>) -> Vec<Difference> {
        let left = patched.compare(self);
        // Any other message is about a container that reads the entry.
        let is_plain = |it: &Difference| [ADDED, REMOVED, CHANGES].contains(&&*it.message);
        found.retain(|it| {
            !(it.is_in_metadata() && is_plain(it)) || left.iter().any(|left| left.path == it.path)
        });
        found
    }

    fn compare(&self, other: &Self) -> Vec<Difference> {
        differences("", &self.pod.comparable(), &other.pod.comparable())
    }

    /// Without the memory-backed volumes that only injected containers mount, as a mesh's proxy does its own.
    fn with_volumes_for(&self, target: &Template) -> Template {
        let own = self.pod.containers().filter(|it| target.container(it.name).is_some());
        let mounts: Vec<_> = own.flat_map(|it| entries(&it.json["volumeMounts"])).collect();
        let mut pod = Value::clone(self.pod.json());
        if let Some(Value::Array(volumes)) = pod.pointer_mut("/spec/volumes") {
            volumes.retain(|volume| {
                volume["emptyDir"].is_null() || mounts.iter().any(|it| it["name"] == volume["name"])
            });
        }
        Template::new(pod)
    }
}

impl Difference {
    pub fn is_in_metadata(&self) -> bool {
        self.path.starts_with("metadata.")
    }
}

/// The list or map to which it adds an entry.
fn list_of(difference: &Difference) -> Option<&str> {
    let (list, _) = difference.path.strip_suffix(']')?.rsplit_once('[')?;
    (difference.message == ADDED).then_some(list)
}

fn rename_token_volume(spec: &mut Value) {
    let rename = |list: Option<&mut Value>| {
        for entry in list.and_then(Value::as_array_mut).into_iter().flatten() {
            if entry["name"].as_str().is_some_and(|name| name.starts_with(TOKEN_VOLUME)) {
                entry["name"] = TOKEN_VOLUME.into();
            }
        }
    };
    rename(spec.get_mut("volumes"));
    for list in LISTS {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            rename(container.get_mut("volumeMounts"));
        }
    }
}

impl Change {
    /// The template that a running pod follows once it has gone from `old` to `target` in place. That is `target`,
    /// but for what a rule leaves to the next new pod, or has reloaded, and for the names of the ConfigMaps that it has copies of.
    pub fn outcome(&self, old: &Template, target: &Template) -> Template {
        if self.silent.is_empty() && self.reloads.is_empty() {
            let mut template = Value::clone(target.json());
            target.rename_config_maps(&mut template, &self.renamed);
            return Template::new(template);
        }
        let metadata = json!({"labels": self.labels, "annotations": self.annotations});
        let mut template = Value::clone(old.json());
        json_patch::merge(&mut template, &json!({"metadata": metadata}));
        for list in LISTS {
            let containers = template.get_mut("spec").and_then(|spec| spec.get_mut(list));
            for container in containers.and_then(Value::as_array_mut).into_iter().flatten() {
                let name = &container["name"].as_str().unwrap_or_default().to_owned();
                let values = self.values.iter().filter(|it| it.container == *name);
                set_values(container, values.map(|it| (&it.slot, it.new.as_deref())));
                let mut patch = json!({});
                if self.images.contains(name) || self.init_images.contains(name) {
                    patch["image"] = json!(target.image(name));
                }
                for &key in self.resizes.get(name).into_iter().flatten() {
                    patch["resources"][key.bound()][key.resource()] =
                        json!(target.resource(name, key));
                }
                json_patch::merge(container, &patch);
            }
        }
        Template::new(template)
    }
}

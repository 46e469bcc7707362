//! Where a pod or a template names a ConfigMap.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::json::{LISTS, Template, items};

/// The cluster renews these, and a held pod needs the new ones too.
const CLUSTERS_OWN: [&str; 2] = ["kube-root-ca.crt", "openshift-service-ca.crt"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder<'a> {
    Volume(&'a str),
    Container(&'a str),
}

pub struct Reference<'a> {
    pub holder: Holder<'a>,
    /// A JSON pointer to the name.
    pub at: String,
    pub name: &'a str,
}

/// In the order of their holders' names. The kubelet sets up only the volumes that a container mounts.
pub fn references(pod: &Value) -> Vec<Reference<'_>> {
    let (spec, mut found, mut mounted) = (&pod["spec"], Vec::new(), BTreeSet::new());
    let mut add = |holder, at: String| {
        let name = pod.pointer(&at).and_then(Value::as_str);
        found.extend(name.filter(|it| !CLUSTERS_OWN.contains(it)).map(|name| Reference {
            holder,
            at,
            name,
        }));
    };
    for list in LISTS {
        for (index, container) in items(&spec[list]).enumerate() {
            let holder = Holder::Container(container["name"].as_str().unwrap_or_default());
            mounted.extend(items(&container["volumeMounts"]).map(|it| it["name"].as_str()));
            for (field, rest) in [("envFrom", "configMapRef"), ("env", "valueFrom/configMapKeyRef")]
            {
                for entry in 0..items(&container[field]).len() {
                    add(holder, format!("/spec/{list}/{index}/{field}/{entry}/{rest}/name"));
                }
            }
        }
    }
    let volumes = items(&spec["volumes"]).enumerate();
    for (index, volume) in volumes.filter(|(_, it)| mounted.contains(&it["name"].as_str())) {
        let holder = Holder::Volume(volume["name"].as_str().unwrap_or_default());
        add(holder, format!("/spec/volumes/{index}/configMap/name"));
        for source in 0..items(&volume["projected"]["sources"]).len() {
            add(holder, format!("/spec/volumes/{index}/projected/sources/{source}/configMap/name"));
        }
    }
    found.sort_by_key(|it| it.holder);
    found
}

impl Template {
    /// Their names, in the order of the first reference to each. A pod's copies are numbered by it.
    pub fn config_maps(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        references(self.json()).iter().map(|it| it.name).filter(|it| seen.insert(*it)).collect()
    }

    /// No variable comes from this ConfigMap.
    pub fn only_mounts(&self, name: &str) -> bool {
        references(self.json())
            .iter()
            .all(|it| it.name != name || matches!(it.holder, Holder::Volume(_)))
    }

    /// Two templates that have the same can share one set of copies, whatever they call their ConfigMaps.
    pub fn config_layout(&self) -> Vec<(Holder<'_>, usize)> {
        let mut numbers = BTreeMap::new();
        let numbered = references(self.json()).into_iter().map(|it| {
            let next = numbers.len();
            (it.holder, *numbers.entry(it.name).or_insert(next))
        });
        numbered.collect()
    }

    /// Gives the ConfigMaps in `json`, a working copy of this template, the names that `names` has for them.
    pub fn rename_config_maps(&self, json: &mut Value, names: &BTreeMap<String, String>) {
        for Reference { at, name, .. } in references(self.json()) {
            if let Some((own, other)) = json.pointer_mut(&at).zip(names.get(name)) {
                *own = other.as_str().into();
            }
        }
    }
}

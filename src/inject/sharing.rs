//! What an injected container gets of the pod's own: mounts and variables.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{
    api::Inject,
    template::{LISTS, Template, items, variables},
    view::Injected,
};

/// Each is looked for in all of the pod's containers.
const MOST_COPIED: usize = 200;
/// A token may come in a plain Secret, which only its path gives away.
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The containers of common injectors, for a pod whose template is not known.
const OTHER_INJECTORS: [&str; 7] = [
    "istio-proxy",
    "linkerd-proxy",
    "consul-dataplane",
    "kuma-sidecar",
    "daprd",
    "vault-agent",
    "vault-agent-init",
];

#[derive(Clone)]
pub struct Shared<'a> {
    /// The pod's own containers.
    apps: Vec<&'a Value>,
    /// The volumes that hold a token, or are another injector's.
    private: BTreeSet<&'a str>,
}

impl<'a> Shared<'a> {
    pub fn new(
        spec: &'a Value,
        template: Option<&Template>,
        injected: &BTreeMap<String, Injected>,
    ) -> Self {
        let name = |it: &'a Value| it["name"].as_str().unwrap_or_default();
        let is_ours = |it: &'a Value| matches!(injected.get(name(it)), Some(Injected::With(_)));
        let is_own = |it: &&'a Value| {
            !is_ours(it)
                && template.map_or(!OTHER_INJECTORS.contains(&name(it)), |own| {
                    own.container(name(it)).is_some()
                })
        };
        let declared = template
            .iter()
            .flat_map(|it| it.containers())
            .flat_map(|it| items(&it.json["volumeMounts"]));
        let declared = BTreeSet::from_iter(declared.filter_map(|it| it["name"].as_str()));
        let others = LISTS
            .iter()
            .flat_map(|list| items(&spec[list]))
            .filter(|it| !is_own(it) && !is_ours(it));
        let theirs = others
            .flat_map(|it| items(&it["volumeMounts"]))
            .map(name)
            .filter(|it| !declared.contains(it));
        let holds_token = |it: &&Value| {
            items(&it["projected"]["sources"]).any(|it| it["serviceAccountToken"].is_object())
        };
        Self {
            apps: items(&spec["containers"]).filter(is_own).collect(),
            private: theirs.chain(items(&spec["volumes"]).filter(holds_token).map(name)).collect(),
        }
    }

    /// The container's own mounts and variables win, and its variables can expand the copied ones.
    pub fn give_to(&self, container: &mut Value, inject: &Inject) {
        let apps = Vec::from_iter(self.apps.iter().map(|&it| (it, variables(it))));
        let mut mounts = Vec::from_iter(items(&container["volumeMounts"]).cloned());
        let mut wanted: Vec<(Option<&str>, &str)> = Vec::new();
        for copied in &inject.copy_env {
            wanted.extend(copied.names.iter().map(|name| (copied.container.as_deref(), &**name)));
        }
        let mut paths = BTreeSet::from_iter(inject.volume_mounts.iter().map(|it| &*it.mount_path));
        for (app, variables) in apps.iter().filter(|_| inject.share_volume_mounts) {
            for mount in items(&app["volumeMounts"]) {
                let path = mount["mountPath"].as_str().unwrap_or_default();
                if mount["name"].as_str().is_none_or(|it| self.private.contains(it))
                    || path.starts_with(TOKEN_PATH)
                    || !paths.insert(path)
                {
                    continue;
                }
                let expression = mount["subPathExpr"].as_str().unwrap_or_default();
                let expanded =
                    expression.split("$(").skip(1).filter_map(|it| Some(it.split_once(')')?.0));
                let expanded = Vec::from_iter(expanded.map(|name| (app["name"].as_str(), name)));
                // One that comes by `envFrom` cannot be copied, and the kubelet would not start the container without it.
                if expanded.len() + wanted.len() > MOST_COPIED
                    || expanded.iter().any(|(_, name)| !variables.contains_key(name))
                {
                    continue;
                }
                wanted.extend(expanded);
                let mut mount = mount.clone();
                // That is only for a privileged container.
                if mount["mountPropagation"] == "Bidirectional" {
                    mount["mountPropagation"] = "HostToContainer".into();
                }
                mounts.push(mount);
            }
        }
        let mut env: Vec<Value> = Vec::new();
        for (from, name) in wanted {
            let mut sources =
                apps.iter().filter(|(app, _)| from.is_none_or(|it| app["name"] == it));
            let is_set = env.iter().chain(items(&container["env"])).any(|it| it["name"] == name);
            if !is_set
                && let Some((app, found)) =
                    sources.find_map(|(app, variables)| Some((app, *variables.get(name)?)))
            {
                let mut found = found.clone();
                if let Some(Value::Object(source)) =
                    found.pointer_mut("/valueFrom/resourceFieldRef")
                {
                    source.entry("containerName").or_insert(app["name"].clone());
                }
                env.push(found);
            }
        }
        env.extend(items(&container["env"]).cloned());
        for (field, entries) in [("volumeMounts", mounts), ("env", env)] {
            if !entries.is_empty() {
                container[field] = entries.into();
            }
        }
    }
}

//! A script's ConfigMaps and Secrets, and what each node's kubelet takes them to be.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    copies::{Data, KEY},
    world::World,
};
use crate::{template::items, view::Pod};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfigKind {
    ConfigMap,
    Secret,
}

/// A kind and a name.
pub type ConfigKey = (ConfigKind, String);

/// One value stands for all of its keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub value: String,
    pub is_immutable: bool,
    pub created: Timestamp,
    pub written: Timestamp,
}

#[derive(Default)]
pub struct Configs {
    /// `None` once it is deleted. One that a script has never written holds no container back, and has no value.
    pub stored: BTreeMap<ConfigKey, Option<Config>>,
    /// Pitstop's, by name.
    pub own: BTreeMap<String, Data>,
    /// Pitstop may write none.
    pub are_refused: bool,
    /// By node. A kubelet stops watching an immutable one, and forgets it only when none of its pods refers to it.
    frozen: BTreeMap<(String, ConfigKey), Config>,
}

/// What the container reads by `env`, `envFrom` or a volume.
fn references(pod: &Value, container: &Value) -> BTreeSet<ConfigKey> {
    use ConfigKind::*;
    let is_mounted =
        |volume: &&Value| items(&container["volumeMounts"]).any(|it| it["name"] == volume["name"]);
    let volumes = || items(&pod["spec"]["volumes"]).filter(is_mounted);
    let sources = items(&container["env"])
        .map(|it| &it["valueFrom"])
        .chain(items(&container["envFrom"]))
        .chain(volumes())
        .chain(volumes().flat_map(|it| items(&it["projected"]["sources"])));
    let fields = [
        (ConfigMap, "configMapKeyRef", "name"),
        (ConfigMap, "configMapRef", "name"),
        (ConfigMap, "configMap", "name"),
        (Secret, "secretKeyRef", "name"),
        (Secret, "secretRef", "name"),
        (Secret, "secret", "name"),
        (Secret, "secret", "secretName"),
    ];
    let named = |source: &Value| {
        fields.map(|(kind, field, name)| Some((kind, source[field][name].as_str()?.to_owned())))
    };
    sources.flat_map(named).flatten().collect()
}

impl World {
    pub fn write_config(&mut self, kind: ConfigKind, name: &str, value: &str, is_immutable: bool) {
        let stored = self.staging.configs.stored.entry((kind, name.into())).or_default();
        assert!(stored.as_ref().is_none_or(|it| !it.is_immutable), "{name} is immutable");
        let created = stored.as_ref().map_or(self.now, |it| it.created);
        *stored = Some(Config { value: value.into(), is_immutable, created, written: self.now });
        if kind == ConfigKind::ConfigMap {
            self.announce_config_map(name, None);
        }
    }

    /// The running containers take in what their files hold now.
    pub fn reload(&mut self, pod: &Pod) {
        for container in pod.long_running_containers() {
            let config = self.read_configs(pod, &container.name).unwrap();
            let mut starts = self.staging.starts.iter_mut();
            starts
                .rfind(|it| it.uid == pod.meta.uid && it.container == *container.name)
                .unwrap()
                .config = config;
        }
    }

    fn references_of(&self, pod: &Pod, container: &str) -> BTreeSet<ConfigKey> {
        let own = self.container_spec(pod, container);
        own.map(|own| references(&self.staging.specs[&pod.meta.uid], own)).unwrap_or_default()
    }

    /// By name, the values that the container would start with now. Fails if one has been deleted.
    pub fn read_configs(
        &self,
        pod: &Pod,
        container: &str,
    ) -> Result<BTreeMap<String, String>, String> {
        let (Configs { stored, frozen, .. }, mut values) = (&self.staging.configs, BTreeMap::new());
        if stored.is_empty() {
            return Ok(values);
        }
        let node = pod.node.as_deref().unwrap_or_default();
        for key in self.references_of(pod, container) {
            if let Some(original) = self.original_of(pod, &key.1) {
                let copy = self.data_of(&key.1).ok_or_else(|| format!("{:?} not found", key.1))?;
                values.extend(copy.get(KEY).map(|it| (original, it.clone())));
            }
            let Some(current) = stored.get(&key) else { continue };
            let config = frozen.get(&(node.into(), key.clone())).or(current.as_ref());
            let config = config.ok_or_else(|| format!("{:?} {:?} not found", key.0, key.1))?;
            values.insert(key.1, config.value.clone());
        }
        Ok(values)
    }

    /// Each kubelet takes in the immutable ones that its pods refer to, and drops those that none does.
    pub fn freeze_configs(&mut self) {
        let Configs { stored, frozen, .. } = &self.staging.configs;
        if frozen.is_empty() && !stored.values().flatten().any(|it| it.is_immutable) {
            return;
        }
        let mut kept = BTreeMap::new();
        for pod in self.pods() {
            let node = pod.node.as_deref().unwrap_or_default();
            for key in pod.containers.iter().flat_map(|it| self.references_of(&pod, &it.name)) {
                let current = stored.get(&key).and_then(Option::as_ref);
                let key = (node.to_owned(), key);
                let config = frozen.get(&key).or(current.filter(|it| it.is_immutable));
                kept.extend(config.map(|config| (key.clone(), config.clone())));
            }
        }
        self.staging.configs.frozen = kept;
    }
}

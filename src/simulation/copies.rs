//! Pitstop's own ConfigMaps, as the API server stores them and the garbage collector removes them.

use std::{collections::BTreeMap, sync::Arc};

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::json;

use super::{
    configuration::ConfigKind,
    world::{NAMESPACE, World},
};
use crate::{
    api::marks,
    rollout::{Content, CopyWrite, engine::pod_config::first_copies},
    snapshot::{Object, RefusalKind, Resource},
    view::{ConfigMap, Meta, Owner, Pod, Version},
};

pub type Data = BTreeMap<String, String>;

/// The one key of a script's ConfigMaps.
pub const KEY: &str = "value";

impl World {
    pub fn config_map(&self, name: &str) -> Option<Arc<ConfigMap>> {
        match self.stored.get(Resource::ConfigMaps, NAMESPACE, name)? {
            Object::ConfigMap(it) => Some(it.clone()),
            _ => None,
        }
    }

    pub fn data_of(&self, name: &str) -> Option<Data> {
        let Some(users) = self.staging.configs.stored.get(&(ConfigKind::ConfigMap, name.into()))
        else {
            return self.staging.configs.own.get(name).cloned();
        };
        Some([(KEY.into(), users.as_ref()?.value.clone())].into())
    }

    /// Has the watches show it.
    pub fn announce_config_map(&mut self, name: &str, owner: Option<Owner>) {
        let stored = self.config_map(name);
        let Some(data) = self.data_of(name) else {
            return stored.into_iter().for_each(|it| self.erase(Object::ConfigMap(it)));
        };
        let new = || Meta { owner: owner.map(Arc::new), ..self.new_meta(name) };
        let meta = stored.map(|it| it.meta.clone()).unwrap_or_else(new);
        self.put(Object::ConfigMap(
            ConfigMap { meta, ..ConfigMap::deserialize(json!({"data": data})).unwrap() }.into(),
        ));
    }

    /// Holds only if it is at that version, or with none if it does not exist.
    fn write_own(
        &mut self,
        name: &str,
        version: Option<Version>,
        owner: Owner,
        data: Data,
    ) -> Option<()> {
        if self.staging.configs.are_refused || !self.stored.is_enabled(NAMESPACE) {
            self.staging.refusal = Some((RefusalKind::Denied, "configmaps is forbidden".into()));
            return None;
        }
        (self.config_map(name).map(|it| it.meta.version) == version).then_some(())?;
        self.note(format_args!("ConfigMap {name} of {} holds {data:?}", owner.name));
        self.staging.configs.own.insert(name.into(), data);
        self.announce_config_map(name, Some(owner));
        Some(())
    }

    pub fn delete_own(&mut self, name: &str) {
        self.staging.configs.own.remove(name);
        self.announce_config_map(name, None);
    }

    pub fn keep(&mut self, owner: Owner, source: &str, name: &str, digest: &str) -> Option<Object> {
        self.config_map(source).filter(|it| it.digest == digest)?;
        if self.config_map(name).is_none() {
            self.write_own(name, None, owner, self.data_of(source)?)?;
        }
        self.config_map(name).map(Object::ConfigMap)
    }

    /// Returns the copy as it is stored.
    pub fn write_copy(&mut self, pod: &Pod, write: &CopyWrite) -> Option<Object> {
        let read = |content: &Content| match content {
            Content::Values(values) => Some(values.clone()),
            Content::Of(names) => names.iter().find_map(|it| self.data_of(it)),
        };
        let (name, version, data) = match write {
            CopyWrite::Create { name, content } => (name, None, read(content)?),
            CopyWrite::Replace { name, version, content } => (name, Some(*version), read(content)?),
            CopyWrite::Merge { name, version, values } => {
                let mut data = json!(self.data_of(name)?);
                json_patch::merge(&mut data, &json!(values));
                (
                    name,
                    version.or(Some(self.config_map(name)?.meta.version)),
                    Data::deserialize(data).unwrap(),
                )
            }
        };
        let owner =
            Owner { kind: "Pod".into(), name: pod.meta.name.clone(), uid: pod.meta.uid.clone() };
        self.write_own(name, version, owner, data)?;
        self.config_map(name).map(Object::ConfigMap)
    }

    /// Really the work of any replica, which may die halfway.
    pub fn give_copies(&mut self, mut pod: Arc<Pod>) {
        let replica = self.any_replica();
        let cache = &self.replicas[replica].watcher.cache;
        let context = cache.controlling_workload(&pod.meta).and_then(|it| cache.context(&it));
        let writes =
            context.and_then(|it| first_copies(&it, &pod)).filter(|_| !self.staging.is_down);
        let mut create = |write: &CopyWrite| {
            let CopyWrite::Create { name, .. } = write else { unreachable!() };
            self.config_map(name).is_some()
                || (!self.by_chance() && self.write_copy(&pod, write).is_some())
        };
        if writes.is_some_and(|it| it.iter().all(&mut create)) {
            Arc::make_mut(&mut pod).awaits_copies = false;
            self.put(Object::Pod(pod));
        } else if !self.staging.is_down
            && self.now > pod.meta.created.unwrap() + self.lag * 3 + SignedDuration::from_secs(30)
        {
            self.note(format_args!("{} gets no copies", pod.meta.name));
            self.remove_pod(pod);
        }
    }

    pub fn collect_copies(&mut self) {
        let is_orphan = |name: &&String| {
            let owner = self.config_map(name).unwrap().meta.owner.clone().unwrap();
            owner.kind == "Pod" && self.pod(&owner.name).is_none_or(|it| it.meta.uid != owner.uid)
        };
        for name in Vec::from_iter(self.staging.configs.own.keys().filter(is_orphan).cloned()) {
            self.delete_own(&name);
        }
    }

    /// If `name` is one of the pod's copies of a ConfigMap: the name of that ConfigMap in the workload's template.
    pub fn original_of(&self, pod: &Pod, name: &str) -> Option<String> {
        let number: usize =
            name.strip_prefix(marks::COPY_PREFIX)?.split_once('-')?.1.parse().ok()?;
        let workload = self
            .stored
            .workload(&self.stored.controlling_workload(&pod.meta).unwrap_or(self.key.clone()))?;
        Some(workload.template.config_maps().get(number).map_or(name, |it| it).into())
    }
}

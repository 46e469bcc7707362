//! The part of a script's pods that their compact views only digest: what each container is started with.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::world::World;
use crate::{
    admission::{Action, Patch, render},
    change::Entries,
    rollout::ResourceEdit,
    template::{Resources, Role, items, plain_image},
    view::{Container, Pod},
};

/// One start of a container, or one rerun of an init container.
#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub uid: String,
    pub container: String,
    pub at: Timestamp,
    /// However Pitstop has spelt it.
    pub image: String,
    pub digest: String,
    /// In order, but for those that only stand for an argument.
    pub env: Vec<(String, String)>,
    /// The command, then the arguments.
    pub argv: Vec<String>,
    pub checksum: Option<String>,
    /// By name, the value of each ConfigMap and Secret that it reads.
    pub config: BTreeMap<String, String>,
    /// By init container, the run whose files it found in its volumes.
    pub files: BTreeMap<String, Arc<Start>>,
    pub resources: Resources,
}

pub const CHECKSUM: &str = "checksum/config";

impl World {
    /// Applies the JSON patch that the API server would get for a new pod.
    pub fn patch_spec(&mut self, patch: &Patch, action: &Action) {
        let Action::CreatePod(pod) = action else { return };
        if let Some(spec) = self.staging.specs.get_mut(&pod.meta.uid) {
            json_patch::patch(spec, &render(patch, action)).unwrap();
        }
    }

    /// Gives a pod that is being created the containers and values that its manifest has come to have.
    pub fn follow_spec(&self, pod: &mut Pod) {
        let Some(spec) = self.staging.specs.get(&pod.meta.uid) else { return };
        let read = Pod::deserialize(spec).unwrap();
        (pod.containers, pod.outline, pod.injected) =
            (read.containers, read.outline, read.injected);
        (pod.copies, pod.awaits_copies) = (read.copies, read.awaits_copies);
        (pod.has_annotations, pod.has_readiness_gates) =
            (read.has_annotations, read.has_readiness_gates);
    }

    /// Also brings the pod's settings up to date.
    pub fn annotate(&mut self, pod: &mut Pod, annotations: &Entries) {
        let Some(spec) = self.staging.specs.get_mut(&pod.meta.uid) else { return };
        json_patch::merge(spec, &json!({"metadata": {"annotations": annotations}}));
        let read = Pod::deserialize(&*spec).unwrap();
        for (container, read) in pod.containers.iter_mut().zip(read.containers) {
            container.settings = read.settings;
        }
    }

    pub fn container_spec(&self, pod: &Pod, name: &str) -> Option<&Value> {
        let spec = &self.staging.specs.get(&pod.meta.uid)?["spec"];
        let mut all = items(&spec["containers"]).chain(items(&spec["initContainers"]));
        all.find(|it| it["name"] == name)
    }

    /// The pod's manifest after those edits.
    pub fn resized_spec(&self, pod: &Pod, edits: &[ResourceEdit]) -> Option<Value> {
        let mut spec = self.staging.specs.get(&pod.meta.uid)?.clone();
        for ResourceEdit { container, key, amount } in edits {
            let Container { role, index, .. } = pod.container(container)?;
            let edit = json!({"resources": {key.bound(): {key.resource(): amount}}});
            json_patch::merge(&mut spec["spec"][role.list()][index], &edit);
        }
        Some(spec)
    }

    /// Every run of an init container writes to each `emptyDir` that it mounts, even one that fails.
    pub fn files(&self, pod: &Pod, reader: &str) -> BTreeMap<String, Arc<Start>> {
        let mounts = |container: &str, must_write: bool| {
            let Some(own) = self.container_spec(pod, container) else { return BTreeSet::new() };
            let volumes = &self.staging.specs[&pod.meta.uid]["spec"]["volumes"];
            items(&own["volumeMounts"])
                .filter(|mount| !must_write || mount["readOnly"] != true)
                .filter_map(|mount| mount["name"].as_str())
                .filter(|name| {
                    items(volumes).any(|it| it["name"] == *name && it["emptyDir"].is_object())
                })
                .collect()
        };
        let writers = pod.containers.iter().filter(|it| it.role == Role::Init && it.name != reader);
        writers
            .filter(|writer| !mounts(&writer.name, true).is_disjoint(&mounts(reader, false)))
            .filter_map(|writer| {
                let run =
                    self.staging.init_runs.get(&(pod.meta.uid.clone(), writer.name.to_string()))?;
                Some((writer.name.to_string(), run.clone()))
            })
            .collect()
    }

    pub fn last_start(&self, pod: &Pod, container: &str) -> Option<&Start> {
        self.staging.starts.iter().rfind(|it| it.uid == pod.meta.uid && it.container == container)
    }

    pub fn note_start(&mut self, pod: &Pod, container: &Container) {
        if let Some(version) = pod.meta.label("version").filter(|_| container.name == "app") {
            self.books.started_on.insert(pod.meta.uid.clone(), version.into());
        }
        let Some(start) = self.start_now(pod, container) else { return };
        if container.role == Role::Init {
            let key = (start.uid.clone(), start.container.clone());
            self.staging.init_runs.insert(key, start.clone().into());
        }
        self.staging.starts.push(start);
    }

    /// What the container would start with now, if it can start.
    pub fn start_now(&self, pod: &Pod, container: &Container) -> Option<Start> {
        let (name, image) = (&container.name, &container.image);
        let own = self.container_spec(pod, name)?;
        let annotations = &self.staging.specs[&pod.meta.uid]["metadata"]["annotations"];
        let list = |field: &str| items(&own[field]);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        // As the kubelet does: all of `envFrom`, and then each entry in its order.
        let sources = list("envFrom").filter_map(|it| it["configMapRef"]["name"].as_str());
        let mut from_copy = Vec::new();
        for copy in sources.filter(|it| it.contains("-env-")) {
            from_copy.extend(self.data_of(copy)?);
        }
        let mut env = Vec::new();
        for variable in list("env") {
            let (name, source) =
                (text(&variable["name"]), &variable["valueFrom"]["configMapKeyRef"]);
            let value = match source["name"].as_str().filter(|it| it.contains("-env-")) {
                Some(copy) => self.data_of(copy)?.remove(&text(&source["key"])),
                None => Some(expand(&expand(&text(&variable["value"]), &env), &from_copy)),
            };
            env.extend(value.map(|value| (name, value)));
        }
        from_copy.retain(|(name, _)| env.iter().all(|it| it.0 != *name));
        env.extend(from_copy);
        let argv = list("command").chain(list("args")).map(|it| expand(&text(it), &env)).collect();
        env.retain(|(name, _)| !name.starts_with("PITSTOP_"));
        Some(Start {
            uid: pod.meta.uid.clone(),
            container: name.to_string(),
            at: self.now,
            image: plain_image(image).into(),
            digest: self.resolve(pod, name, image).ok()?,
            env,
            argv,
            checksum: annotations[CHECKSUM].as_str().map(Into::into),
            config: self.read_configs(pod, name).ok()?,
            files: self.files(pod, name),
            resources: *container.resources,
        })
    }
}

fn expand(text: &str, env: &[(String, String)]) -> String {
    env.iter().fold(text.into(), |text, (name, value)| text.replace(&format!("$({name})"), value))
}

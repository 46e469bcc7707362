//! What a user does with kubectl and `pitstop`. It all goes through admission.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Script, Subject, and};
use crate::{
    admission::Action,
    simulation::{api::Failure, world::NAMESPACE},
    snapshot::{Object, Resource},
    view::{Kind, Meta, Workload},
};

const USER: &str = "kubernetes-admin";

/// What admission said.
#[derive(Debug)]
pub struct Answer {
    pub warnings: Vec<String>,
    pub refusal: Option<String>,
}

impl Answer {
    #[track_caller]
    pub fn assert_success(self) -> Self {
        assert!(self.refusal.is_none(), "{self:?}");
        self
    }

    #[track_caller]
    pub fn assert_warns(self, text: &str) -> Self {
        assert!(self.warnings.iter().any(|it| it.contains(text)), "no {text:?} in {self:?}");
        self.assert_success()
    }

    #[track_caller]
    pub fn assert_no_warning_of(self, text: &str) -> Self {
        assert!(!self.warnings.iter().any(|it| it.contains(text)), "{text:?} in {self:?}");
        self.assert_success()
    }

    #[track_caller]
    pub fn assert_refused(self, text: &str) -> Self {
        assert!(
            self.refusal.as_ref().is_some_and(|it| it.contains(text)),
            "no {text:?} in {self:?}"
        );
        self
    }
}

/// The API server's default. A script's images are bare tags, which it would take for names with no tag.
fn with_pull_policies(mut manifest: Value) -> Value {
    for list in ["initContainers", "containers"] {
        let containers = manifest.pointer_mut(&format!("/spec/template/spec/{list}"));
        for container in containers.and_then(Value::as_array_mut).into_iter().flatten() {
            *container = and(json!({"imagePullPolicy": "IfNotPresent"}), container.take());
        }
    }
    manifest
}

impl Script {
    /// A workload, a policy, a SidecarUpgrade, a PodDisruptionBudget or a pod.
    #[track_caller]
    pub fn apply(&mut self, manifest: Value) -> Answer {
        self.try_apply(manifest).assert_success()
    }

    pub fn try_apply(&mut self, mut manifest: Value) -> Answer {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let resource =
            Resource::of(&text(&manifest["apiVersion"]), &text(&manifest["kind"])).unwrap();
        let key = (resource, text(&manifest["metadata"]["name"]));
        let namespace = if resource.is_namespaced() { NAMESPACE } else { "" };
        manifest["metadata"]["namespace"] = namespace.into();
        self.world.note(format_args!("USER applies {manifest}"));

        let old = self.world.stored.get(resource, namespace, &key.1).cloned();
        let before = self.applied.get(&key).map_or(Value::Null, |it| it["spec"].clone());
        let mut new = Object::read(resource, &with_pull_policies(manifest.clone())).unwrap();
        let Meta { uid, version, created, mut generation, .. } = match &old {
            Some(old) => old.meta().clone(),
            None => self.world.new_meta(&key.1),
        };
        generation += i64::from(old.is_some() && before != manifest["spec"]);
        *new.meta_mut() = Meta { uid, version, created, generation, ..new.meta().clone() };

        let answer = match action(old, new.clone()) {
            Some(action) => self.submit(action),
            None => {
                self.world.put(new);
                Answer { warnings: Vec::new(), refusal: None }
            }
        };
        if answer.refusal.is_none() {
            self.follow(resource, &before, &manifest);
            self.applied.insert(key, manifest);
        }
        answer
    }

    /// Takes up what the world's compact objects leave out.
    fn follow(&mut self, resource: Resource, before: &Value, manifest: &Value) {
        let spec = &manifest["spec"];
        let (released, field) = self.released();
        if resource == released && !before.is_null() && before[field] != spec[field] {
            self.earlier.push(before[field].clone());
        }
        if let Some(limit) = spec["revisionHistoryLimit"].as_u64() {
            let name = manifest["metadata"]["name"].as_str().unwrap();
            self.world.staging.history_limits.insert(name.into(), limit as usize);
        }
        if resource == Resource::Workloads(Kind::DaemonSet)
            && before["replicas"] != spec["replicas"]
        {
            self.offer_nodes(spec["replicas"].as_u64().unwrap() as usize);
        }
    }

    pub(super) fn submit(&mut self, action: Action) -> Answer {
        self.catch_up();
        self.world.staging.warnings.clear();
        let admitted = self.world.admit(USER, action);
        let warnings = std::mem::take(&mut self.world.staging.warnings);
        let refusal = match admitted {
            Ok(action) => {
                self.store(action);
                None
            }
            Err(Failure::Denied(message)) => Some(message),
            Err(Failure::Transient) => unreachable!("a script loses no write"),
        };
        let answer = Answer { warnings, refusal };
        self.world.note(format_args!("{answer:?}"));
        answer
    }

    fn store(&mut self, action: Action) {
        match action {
            Action::WriteWorkload { new, .. } => self.world.store_workload(new),
            Action::WritePolicy { new, .. } => self.world.store_policy(new),
            Action::WriteSidecar { new, .. } => self.world.store_upgrade(new),
            Action::CreatePod(pod) | Action::UpdatePod { new: pod, .. } => {
                self.world.put(Object::Pod(pod));
                self.world.disturb();
            }
            Action::DeletePod { pod, .. } => self.world.remove_pod(pod),
            Action::DeleteReplicaSet(set) => self.world.erase(Object::Revision(set)),
            other => unreachable!("no user sends {other:?}"),
        }
    }

    /// As a GitOps tool does.
    #[track_caller]
    pub fn apply_again(&mut self) {
        self.apply(self.workload());
        self.apply(self.applied[&self.governor()].clone());
    }

    /// Merges into what was last applied.
    pub fn try_patch(&mut self, resource: Resource, name: &str, patch: Value) -> Answer {
        self.try_apply(and(self.applied[&(resource, name.into())].clone(), patch))
    }

    pub fn try_patch_workload(&mut self, patch: Value) -> Answer {
        let key = self.world.key.clone();
        self.try_patch(Resource::Workloads(key.kind), &key.name, patch)
    }

    /// Merges into the workload's spec.
    #[track_caller]
    pub fn edit(&mut self, spec: Value) -> Answer {
        self.try_patch_workload(json!({"spec": spec})).assert_success()
    }

    #[track_caller]
    pub fn scale(&mut self, replicas: usize) {
        self.edit(json!({"replicas": replicas}));
    }

    /// What was last applied of the workload.
    pub fn workload(&self) -> Value {
        let key = &self.world.key;
        self.applied[&(Resource::Workloads(key.kind), key.name.clone())].clone()
    }

    /// Merges each of `containers` into the template's container of its name, all in one edit.
    pub fn try_edit_containers(&mut self, containers: &[Value]) -> Answer {
        let mut manifest = self.workload();
        let pod = manifest["spec"]["template"]["spec"].as_object_mut().unwrap();
        let lists = pod.iter_mut().filter(|(key, _)| key.ends_with("ontainers"));
        for own in lists.flat_map(|(_, list)| list.as_array_mut().unwrap()) {
            if let Some(fields) = containers.iter().find(|it| it["name"] == own["name"]) {
                json_patch::merge(own, fields);
            }
        }
        self.try_apply(manifest)
    }

    #[track_caller]
    pub fn edit_app(&mut self, fields: Value) -> Answer {
        self.try_edit_containers(&[and(fields, json!({"name": "app"}))]).assert_success()
    }

    /// Of the subject's container.
    #[track_caller]
    pub fn set_image(&mut self, tag: &str) -> Answer {
        match self.subject {
            Subject::Sidecar => {
                self.amend(json!({"containers": [{"name": "proxy", "image": tag}]}))
            }
            _ => self.edit_app(json!({"image": tag})),
        }
    }

    /// Where the subject's releases are written.
    fn released(&self) -> (Resource, &'static str) {
        match self.subject {
            Subject::Sidecar => (Resource::Sidecars, "containers"),
            _ => (Resource::Workloads(self.world.key.kind), "template"),
        }
    }

    /// As `kubectl rollout undo`.
    #[track_caller]
    pub fn undo(&mut self) -> Answer {
        let mut manifest = match self.subject {
            Subject::Sidecar => self.applied[&self.governor()].clone(),
            _ => self.workload(),
        };
        manifest["spec"][self.released().1] = self.earlier.last().unwrap().clone();
        self.apply(manifest)
    }

    pub(super) fn governor(&self) -> (Resource, String) {
        match self.subject {
            Subject::Sidecar => (Resource::Sidecars, "proxy".into()),
            _ => (Resource::Policies, self.world.key.name.clone()),
        }
    }

    pub fn delete(&mut self, resource: Resource, name: &str) {
        self.world.note(format_args!("USER deletes {name} from the {resource:?}"));
        let namespace = if resource.is_namespaced() { NAMESPACE } else { "" };
        match self.world.stored.get(resource, namespace, name).unwrap().clone() {
            Object::Pod(pod) => {
                self.submit(Action::DeletePod { pod, plain: true }).assert_success();
            }
            object => {
                self.world.erase(object);
                self.world.disturb();
            }
        }
    }
}

/// The request that stores `new`, if Pitstop reviews it. An apply leaves the status, and Pitstop's marks, as they were.
fn action(old: Option<Object>, new: Object) -> Option<Action> {
    Some(match new {
        Object::Workload(mut new) => {
            let old = old.and_then(Object::into_workload);
            if let Some(old) = &old {
                new = Arc::new(Workload {
                    replicas: if old.kind == Kind::DaemonSet { old.replicas } else { new.replicas },
                    is_held: old.is_held,
                    is_marked_failed: old.is_marked_failed,
                    counts: old.counts,
                    last_progress: old.last_progress,
                    has_progressed: old.has_progressed,
                    observed_generation: old.observed_generation,
                    current_revision: old.current_revision.clone(),
                    ..Arc::unwrap_or_clone(new)
                });
            }
            Action::WriteWorkload { old, new }
        }
        Object::Policy(mut new) => {
            let old = old.and_then(Object::into_policy);
            Arc::make_mut(&mut new).status =
                old.as_ref().map(|it| it.status.clone()).unwrap_or_default();
            Action::WritePolicy { old, new }
        }
        Object::Sidecar(mut new) => {
            let old = old.and_then(Object::into_sidecar);
            Arc::make_mut(&mut new).status =
                old.as_ref().map(|it| it.status.clone()).unwrap_or_default();
            Action::WriteSidecar { old, new }
        }
        Object::Pod(pod) => Action::CreatePod(pod),
        _ => return None,
    })
}

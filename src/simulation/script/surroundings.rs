//! What a pod needs from outside its template: configuration, the registry, admission, and its kubelet.

use std::{collections::BTreeMap, sync::Arc};

use super::{Conduct, ConfigKind, Script, Start};
use crate::{
    admission::Action,
    simulation::creation::millicores,
    snapshot::{Object, Resource},
    view::{Pod, Quota},
};

impl Script {
    /// Creates or edits a ConfigMap. A container that starts with a value that begins with `crash` crashes.
    pub fn config_map(&mut self, name: &str, value: &str) {
        self.write_config(ConfigKind::ConfigMap, name, value, false);
    }

    pub fn secret(&mut self, name: &str, value: &str) {
        self.write_config(ConfigKind::Secret, name, value, false);
    }

    /// Creates it, or deletes it and creates it again.
    pub fn immutable(&mut self, kind: ConfigKind, name: &str, value: &str) {
        self.delete_config(kind, name);
        self.write_config(kind, name, value, true);
    }

    /// A container that reads it cannot start.
    pub fn delete_config(&mut self, kind: ConfigKind, name: &str) {
        self.world.freeze_configs();
        self.world.staging.configs.stored.insert((kind, name.into()), None);
        self.world.announce_config_map(name, None);
    }

    /// What the container's files hold now, by the name of their ConfigMap.
    pub fn mounted(&self, pod: &Pod, container: &str) -> BTreeMap<String, String> {
        self.world.read_configs(pod, container).unwrap()
    }

    /// The names of Pitstop's ConfigMaps.
    pub fn copies(&self) -> Vec<String> {
        self.world.staging.configs.own.keys().cloned().collect()
    }

    pub fn delete_copy(&mut self, name: &str) {
        self.world.delete_own(name);
    }

    pub fn refuse_copies(&mut self) {
        self.world.staging.configs.are_refused = true;
    }

    pub fn config_map_quota(&mut self, most: usize) {
        let meta = self.world.new_meta("objects");
        self.world.put(Object::Quota(Quota { meta, config_maps: Some(most) }.into()));
    }

    fn write_config(&mut self, kind: ConfigKind, name: &str, value: &str, is_immutable: bool) {
        self.world.note(format_args!("USER sets the {kind:?} {name} to {value}"));
        self.world.write_config(kind, name, value, is_immutable);
        if self.pods().iter().any(|pod| pod.is_versioned()) {
            // It is a change of its own.
            self.world.books.patched_for.clear();
        }
        self.world.disturb();
    }

    /// Pushes other content under that tag, and returns the digest that it had.
    pub fn push(&mut self, tag: &str) -> String {
        let registry = &mut self.world.staging.registry;
        let old = registry.digest(tag);
        registry.tags.insert(tag.into(), format!("{old}+"));
        self.world.note(format_args!("USER pushes {tag} again"));
        old
    }

    /// What the tag names now.
    pub fn digest(&self, tag: &str) -> String {
        self.world.staging.registry.digest(tag)
    }

    /// The registry drops that image. The nodes that have it keep it.
    pub fn expire(&mut self, digest: &str) {
        self.world.note(format_args!("{digest} expires"));
        self.world.staging.registry.expired.insert(digest.into());
    }

    /// From now on the registry accepts only that pull secret.
    pub fn require_pull_secret(&mut self, name: &str) {
        self.world.note(format_args!("the registry accepts only the secret {name}"));
        self.world.staging.registry.secret = Some(name.into());
    }

    /// Creates or edits it. A pod that names none has `default`.
    pub fn service_account(&mut self, name: &str, pull_secrets: &[&str]) {
        let secrets = pull_secrets.iter().map(ToString::to_string).collect();
        self.world.staging.creation.accounts.insert(name.into(), Some(secrets));
        self.retry_creations();
    }

    pub fn delete_service_account(&mut self, name: &str) {
        self.world.note(format_args!("USER deletes the ServiceAccount {name}"));
        self.world.staging.creation.accounts.insert(name.into(), None);
    }

    /// Admission refuses to create a pod with that image. It does not look at updates.
    pub fn ban(&mut self, image: &str) {
        self.world.note(format_args!("{image} is banned"));
        self.world.staging.creation.banned.insert(image.into());
    }

    pub fn lift_ban(&mut self, image: &str) {
        self.world.note(format_args!("{image} is allowed again"));
        self.world.staging.creation.banned.remove(image);
        self.retry_creations();
    }

    /// A rule refuses Pitstop's dry runs and pullers, without naming it. The controllers' pods pass.
    pub fn refuse_pitstops_pods(&mut self, words: &'static str) {
        self.world.staging.creation.only_controllers = Some(words);
    }

    /// Pullers and terminating pods count.
    pub fn quota(&mut self, pods: Option<usize>) {
        self.world.note(format_args!("the quota of pods is {pods:?}"));
        self.world.staging.creation.most_pods = pods;
        self.retry_creations();
    }

    /// On `requests.cpu`, such as `500m`.
    pub fn cpu_quota(&mut self, cpu: Option<&str>) {
        self.world.note(format_args!("the quota of cpu is {cpu:?}"));
        self.world.staging.creation.most_cpu = cpu.map(millicores);
        self.retry_creations();
    }

    /// The controllers' back-off runs out.
    fn retry_creations(&mut self) {
        self.world.controllers.retries_at = Some(self.world.now);
    }

    /// Every container of the pod stops, and its init containers run again from its spec. Its files stay.
    pub fn restart_sandbox(&mut self, pod: &str) {
        self.world.restart_sandbox(pod);
    }

    /// From now on the kubelets wait before they start a container again on a recent image.
    pub fn back_off(&mut self) {
        self.world.staging.back_off.get_or_insert_default();
    }

    /// Like `containers`, by what each has started with. `Conduct::Serves` leaves it to that other rule.
    pub fn programs(&mut self, rule: impl Fn(&Start) -> Conduct + 'static) {
        self.world.staging.program = Some(Box::new(rule));
        self.world.disturb();
    }

    /// Every start in every pod, in order.
    pub fn all_starts(&self) -> &[Start] {
        &self.world.staging.starts
    }

    /// Each time that the container has started in the pod.
    pub fn starts(&self, pod: &Pod, container: &str) -> Vec<Start> {
        let all = self.all_starts().iter();
        all.filter(|it| it.uid == pod.meta.uid && it.container == container).cloned().collect()
    }

    /// What the container last started with.
    #[track_caller]
    pub fn started_with(&self, pod: &Pod, container: &str) -> Start {
        self.world.last_start(pod, container).expect("a start").clone()
    }

    /// By init container, the run whose files the container would find now.
    pub fn files(&self, pod: &Pod, container: &str) -> BTreeMap<String, Arc<Start>> {
        self.world.files(pod, container)
    }

    /// One run of a clean-up job. Returns how many it has deleted, which admission may refuse.
    pub fn delete_empty_replica_sets(&mut self) -> usize {
        let sets = self.world.stored.list(Resource::ReplicaSets, None).cloned();
        let empty = sets
            .filter_map(Object::into_revision)
            .filter(|it| it.set.is_some_and(|set| set.size + set.counted == 0));
        let answers = Vec::from_iter(empty).into_iter().map(|set| {
            self.world.note(format_args!("USER deletes {}", set.meta.name));
            self.submit(Action::DeleteReplicaSet(set))
        });
        answers.filter(|it| it.refusal.is_none()).count()
    }

    /// The message of the `ReplicaFailure` condition of the ReplicaSet on that tag.
    pub fn replica_failure(&self, tag: &str) -> Option<String> {
        let sets = self.world.rollout().context.revisions;
        sets.iter().find(|it| it.template.image("app") == Some(tag))?.refusal.clone()
    }

    /// From now on a Deployment's controller keeps its counts and its `Progressing` condition.
    pub fn track_progress(&mut self) {
        self.world.staging.progressed_sets.get_or_insert_default();
    }

    /// The condition says `ProgressDeadlineExceeded`. It needs `track_progress`.
    pub fn has_exceeded_deadline(&self) -> bool {
        assert!(self.world.staging.progressed_sets.is_some());
        let workload = self.world.workload();
        let deadline = workload.last_progress.map(|last| last + workload.progress_deadline);
        workload.is_marked_failed || deadline.is_some_and(|at| at < self.world.now)
    }
}

//! Stores what a user has changed, at random or by a script, and enters it in the invariants' books.

use std::sync::Arc;

use super::{
    configuration::ConfigKind,
    user::{CONFIG_MAP, Feature},
    world::World,
};
use crate::{
    snapshot::Object,
    view::{Pod, Policy, Sidecar, Workload},
};

impl World {
    pub fn store_workload(&mut self, workload: Arc<Workload>) {
        if self.books.feature == Feature::Config {
            let version = workload.template.label("version").unwrap();
            self.write_config(ConfigKind::ConfigMap, CONFIG_MAP, version, false);
        }
        if let Some(old) = self.stored.workload(&workload.key()).cloned() {
            if old.template != workload.template && self.checks(&workload.meta) {
                self.books.releases.push(workload.meta.generation);
            }
            if old.replicas != workload.replicas {
                self.disturb();
            }
        }
        self.put(Object::Workload(workload));
    }

    pub fn store_policy(&mut self, policy: Arc<Policy>) {
        self.put(Object::Policy(policy));
    }

    pub fn store_upgrade(&mut self, upgrade: Arc<Sidecar>) {
        self.put(Object::Sidecar(upgrade));
    }

    /// By a delete or an eviction.
    pub fn remove_pod(&mut self, pod: Arc<Pod>) {
        self.books.may_create += 1;
        self.note_loss(&pod);
        let is_reserved = self.budget().is_some_and(|it| it.disrupted.contains_key(&pod.meta.name));
        if !is_reserved {
            self.disturb();
        }
        self.terminate(pod);
    }
}

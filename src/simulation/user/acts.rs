//! Each thing that the user does.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;

use super::{Feature, OTHER, wishes::TIER};
use crate::{
    api::{Amount, Stage, Steering},
    simulation::{
        controllers::ENV,
        script::and,
        world::{NAMESPACE, World},
    },
    snapshot::{Object, Resource},
    strategy::PodPhase,
    template::Template,
    view::{DisruptionBudget, Kind, Meta, Pod, Policy, Sidecar, Workload},
};

/// Its revision's name, which in a random run can be read.
pub fn name_of(template: &Template) -> String {
    match [template.image("app"), template.label("version"), template.label(ENV)] {
        [Some(image), Some(version), Some(env)] => [image, version, env].concat(),
        _ => template.fingerprint(),
    }
}

impl World {
    pub(super) fn template(&self, image: &str, version: &str, env: &str) -> Template {
        self.books.feature.template(&self.key.name, image, version, env)
    }

    pub fn revive_nodes(&mut self) {
        for node in Vec::from_iter(self.nodes().filter(|node| !node.ready).cloned()) {
            self.revive_node(&node.meta.name);
        }
    }

    pub(super) fn policy(&self) -> Option<Arc<Policy>> {
        self.stored.get(Resource::Policies, NAMESPACE, "web").cloned()?.into_policy()
    }

    /// The stored annotations, and the stage that the status shows.
    pub fn steering(&self, of_fleet: bool) -> Option<(Steering, Option<Stage>)> {
        if of_fleet {
            return self.upgrade().map(|it| (it.steering.clone(), it.status.stage.clone()));
        }
        let context = self.stored.context(&self.key)?;
        Some((
            self.policy()?.steering.clone(),
            context.stored().and_then(|it| it.versions.stage.clone()),
        ))
    }

    fn edit_workload(&mut self, edit: impl FnOnce(&mut Workload)) {
        let mut stored = self.workload();
        let workload = Arc::make_mut(&mut stored);
        edit(workload);
        workload.meta.generation += 1;
        // The model's controllers write no status for a workload.
        workload.observed_generation = workload.meta.generation;
        self.store_workload(stored);
    }

    pub(super) fn release(&mut self, image: &str, env: &str) {
        let one_in = if self.has_manifests() { 2 } else { 4 };
        let version = if self.rng.u8(..one_in) == 0 { "2" } else { "1" };
        let template = self.template(image, version, env);
        if template != self.workload().template {
            self.note(format_args!("USER releases {}", name_of(&template)));
            self.edit_workload(|workload| workload.template = template);
        }
    }

    /// Does `act` to the workload of the other group. The invariants of one workload are not about that one.
    pub(super) fn in_other_group(&mut self, act: impl FnOnce(&mut Self)) {
        self.key.name = OTHER.into();
        act(self);
        self.key.name = "web".into();
    }

    /// Only Pitstop and the kubelets go on meanwhile: the model's controllers cannot tell the two workloads apart.
    pub(super) fn recreate(&mut self) {
        self.note(format_args!("USER recreates the workload around its pods"));
        let earlier = Workload::clone(&self.workload());
        let meta = Meta { terminating: true, ..earlier.meta.clone() };
        self.put(Object::Workload(Workload { meta, ..earlier.clone() }.into()));
        while self.stored.workload(&self.key).is_some() {
            self.step_without_controllers();
            self.orphan_one(&self.workload());
        }
        self.now += SignedDuration::from_millis(500);
        let meta = Meta { generation: earlier.meta.generation, ..self.new_meta("web") };
        self.put(Object::Workload(Workload { meta, is_held: false, ..earlier }.into()));
        while self.adopt(&self.workload()).is_err() {
            self.step_without_controllers();
        }
        self.controllers.deliver(self.now, |_| Timestamp::MAX);
    }

    pub(super) fn relabel(&mut self, mut pod: Arc<Pod>) {
        let tier = self.rng.usize(..2).to_string();
        self.note(format_args!("USER puts {} in tier {tier}", pod.meta.name));
        Arc::make_mut(&mut pod).meta.labels.insert(TIER.into(), tier.into());
        self.put(Object::Pod(pod));
    }

    pub(super) fn write_budget(&mut self, most: u32) {
        self.note(format_args!("USER lets the PodDisruptionBudget allow {most}"));
        let mut earlier =
            self.budget().map(Arc::unwrap_or_clone).unwrap_or_else(|| DisruptionBudget {
                meta: self.new_meta("web"),
                selector: serde_json::from_value(json!({"matchLabels": {"app": "web"}})).unwrap(),
                ..DisruptionBudget::default()
            });
        earlier.meta.generation += 1;
        let max_unavailable = Some(Amount::Count(most));
        self.put(Object::Budget(
            DisruptionBudget { max_unavailable, allowed: None, ..earlier }.into(),
        ));
        self.disturb();
    }

    pub(super) fn rewrite_upgrade(&mut self) {
        if let Some(stored) = self.upgrade() {
            self.upgrade_proxy(stored.spec.containers[0].image.as_ref().unwrap());
        }
    }

    pub(super) fn upgrade_proxy(&mut self, image: &str) {
        let mut proxy = json!({"name": "proxy", "image": image});
        if self.books.feature == Feature::Injection {
            proxy["inject"] = json!({"readinessProbe": {"tcpSocket": {"port": 90}}});
        }
        let manifest = self.user.upgrade.manifest(json!({
            "selector": {"matchExpressions": [{"key": ENV, "operator": "Exists"}]},
            "containers": [proxy],
            "prePull": {"enabled": self.books.pre_pulls},
        }));
        self.note(format_args!("USER applies the SidecarUpgrade {manifest}"));
        let mut upgrade = Sidecar::deserialize(manifest).unwrap();
        assert_eq!(upgrade.violations, []);
        upgrade.spec.on_failure = self.user.on_failure;
        self.add_aborts(&mut upgrade.steering);
        match self.upgrade() {
            Some(stored) => {
                (upgrade.meta, upgrade.status) = (stored.meta.clone(), stored.status.clone());
                upgrade.meta.generation += i64::from(upgrade.spec != stored.spec);
            }
            None => upgrade.meta = Meta { namespace: String::new(), ..self.new_meta("proxy") },
        }
        self.store_upgrade(upgrade.into());
    }

    pub(super) fn write_policy(&mut self) {
        let spec = json!({
            "targetRef": {"apiVersion": "apps/v1", "kind": self.key.kind.name(), "name": "web"},
            "prePull": {"enabled": self.books.pre_pulls},
        });
        let manifest = self.user.policy.manifest(and(spec, self.books.feature.policy()));
        self.note(format_args!("USER applies the policy {manifest}"));
        let mut policy = Policy::deserialize(manifest).unwrap();
        assert_eq!(policy.violations, []);
        policy.spec.on_failure = self.user.on_failure;
        self.add_aborts(&mut policy.steering);
        match self.policy() {
            Some(stored) => {
                policy.meta = stored.meta.clone();
                policy.meta.generation += i64::from(policy.spec != stored.spec);
            }
            None => policy.meta = self.new_meta("web"),
        }
        self.store_policy(policy.into());
    }

    fn add_aborts(&self, steering: &mut Steering) {
        (steering.aborted, steering.retried) =
            (self.user.aborted.clone(), self.user.retried.clone());
    }

    pub(super) fn delete_policy(&mut self) {
        let Some(policy) = self.policy() else { return };
        self.note(format_args!("USER deletes the policy"));
        self.erase(Object::Policy(policy));
        self.user.policy.forget_steering();
        // No driver has got to this policy yet, so none will wake a controller that it refused.
        if self.stored.list(Resource::Ledgers, None).next().is_none() {
            self.controllers.retries_at = Some(self.now + self.controllers_lag());
        }
    }

    pub fn wanted(&self) -> usize {
        match self.key.kind {
            Kind::DaemonSet => self.nodes().filter(|node| node.taints.is_empty()).count(),
            _ => self.workload().replicas,
        }
    }

    pub(super) fn scale(&mut self, replicas: usize) {
        self.note(format_args!("USER scales {:?} to {replicas}", self.key.kind));
        let before = self.wanted();
        self.disturb();
        if self.key.kind != Kind::DaemonSet {
            return self.edit_workload(|workload| workload.replicas = replicas);
        }
        (before..replicas).for_each(|index| self.add_node(index));
        for index in replicas..before {
            self.erase(
                self.stored.get(Resource::Nodes, "", &format!("node{index}")).unwrap().clone(),
            );
        }
    }

    /// As the API server does it. Returns whether the PodDisruptionBudget allowed it.
    pub fn evict(&mut self, name: &str) -> bool {
        let pod = self.pod(name).unwrap();
        if let Some(mut stored) = self.budget()
            && pod.phase == PodPhase::Running
        {
            let budget = Arc::make_mut(&mut stored);
            let counts = |it: &&Arc<Pod>| it.ready && !budget.disrupted.contains_key(&it.meta.name);
            let healthy = self.live_pods().iter().filter(counts).count();
            let is_free = !pod.ready && (1..=healthy).contains(&budget.must_stay_up());
            if !is_free {
                let Some(left) = budget.allowed.and_then(|it| it.checked_sub(1)) else {
                    self.note(format_args!("USER may not evict {name}"));
                    return false;
                };
                budget.allowed = Some(left);
                budget.disrupted.insert(name.into(), self.now);
                self.put(Object::Budget(stored));
            }
        }
        self.note(format_args!("USER evicts {name}"));
        self.remove_pod(pod);
        true
    }

    pub(super) fn kill_or_revive_a_node(&mut self) {
        let nodes = Vec::from_iter(self.nodes().cloned());
        let Some(node) = self.rng.choice(&nodes) else { return };
        match nodes.iter().find(|node| !node.ready) {
            Some(dead) => self.revive_node(&dead.meta.name),
            None => self.kill_node(&node.meta.name),
        }
    }
}

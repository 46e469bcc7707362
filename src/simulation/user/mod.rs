//! What people do to the workload, at any moment.

mod acts;
mod feature;
mod wishes;

use std::collections::BTreeSet;

use serde_json::json;

use self::{feature::GROUP, wishes::Wishes};
use super::configuration::ConfigKind;
use super::{
    controllers::ENV,
    nodes::NODES,
    world::{NAMESPACE, World},
};
use crate::{
    api::{Amount, Labels, OnFailure, Stage, marks, release_name},
    snapshot::Object,
    view::{Kind, Meta, Namespace, Workload},
};

pub use self::{
    acts::name_of,
    feature::{CONFIG_MAP, Feature},
};

pub const CRASHING: &str = "crash";
pub const MISSPELT: &str = "typo";
/// The proxy that a pod has until a SidecarUpgrade completes.
pub const INJECTED: &str = "p";
/// The workload of the other group.
pub const OTHER: &str = "db";
const MOST_PODS: usize = 6;

#[derive(Clone, Copy, PartialEq)]
enum Act {
    Release,
    /// One that cannot go in place.
    ChangeEnv,
    EditPolicy,
    Promote,
    DeletePolicy,
    Scale,
    /// With `--cascade=orphan`.
    Recreate,
    Evict,
    Relabel,
    KillOrReviveNode,
    TightenOrRelaxBudget,
    UpgradeProxy,
    EditUpgrade,
    PromoteUpgrade,
    Abort,
    Retry,
    ReleaseInOtherGroup,
}

/// Each with the percentage of runs that have it, and how often it then comes up.
const ACTS: [(Act, u8, usize); 14] = [
    (Act::Release, 80, 3),
    (Act::ChangeEnv, 25, 2),
    (Act::EditPolicy, 80, 4),
    (Act::Promote, 70, 3),
    (Act::DeletePolicy, 15, 1),
    (Act::Scale, 70, 4),
    (Act::Recreate, 15, 2),
    (Act::Evict, 60, 3),
    (Act::Relabel, 30, 1),
    (Act::KillOrReviveNode, 25, 2),
    (Act::TightenOrRelaxBudget, 50, 2),
    (Act::UpgradeProxy, 90, 3),
    (Act::EditUpgrade, 80, 3),
    (Act::PromoteUpgrade, 70, 2),
];

#[derive(Default)]
pub struct User {
    /// Each as often as its weight.
    habits: Vec<Act>,
    policy: Wishes,
    upgrade: Wishes,
    /// Of either rollout.
    aborted: BTreeSet<String>,
    retried: BTreeSet<String>,
    on_failure: OnFailure,
    is_at_peace: bool,
}

impl World {
    pub fn set_up(&mut self) {
        self.books.gates_pods = self.rng.u8(..4) > 0;
        let feature = self.books.feature;
        self.books.pre_pulls = self.rng.bool() || feature == Feature::Injection;
        self.books.has_proxy = match feature {
            Feature::Injection => true,
            Feature::WorkloadOrder | Feature::Recreate => false,
            _ => self.rng.u8(..5) < 2,
        };
        if self.rng.u8(..3) == 0 {
            self.write_budget(1);
        }
        let has_budget = self.budget().is_some();
        let mut habits = vec![Act::Evict];
        for (act, percent, weight) in ACTS {
            let applies = match act {
                Act::ChangeEnv | Act::DeletePolicy | Act::Recreate if self.books.has_aborts => {
                    false
                }
                // The invariants take every pod for prepared.
                Act::DeletePolicy | Act::Recreate if feature.has_copies() => false,
                Act::TightenOrRelaxBudget => has_budget,
                // To a SidecarUpgrade, orphans share no budget.
                Act::Recreate => !self.books.has_proxy && feature != Feature::WorkloadOrder,
                Act::UpgradeProxy | Act::EditUpgrade | Act::PromoteUpgrade => self.books.has_proxy,
                _ => true,
            };
            if applies && self.rng.u8(..100) < percent {
                habits.extend(std::iter::repeat_n(act, weight));
            }
        }
        if feature == Feature::WorkloadOrder {
            habits.extend([Act::ReleaseInOtherGroup; 4]);
        }
        let takes_surge = self.key.kind == Kind::Deployment && feature != Feature::Recreate;
        let policy = Wishes::new(&mut self.rng, takes_surge);
        let upgrade = Wishes::new(&mut self.rng, false);
        self.user = User { habits, policy, upgrade, ..User::default() };
        if self.books.has_aborts {
            self.user.habits.extend([Act::Abort, Act::Abort, Act::Abort, Act::Retry]);
            self.user.on_failure =
                *self.rng.choice(&[OnFailure::Block, OnFailure::Rollback]).unwrap();
        }
        let labels = Labels::from_iter([(marks::ENABLED.into(), "true".into())]);
        self.put(Object::Namespace(
            Namespace { meta: Meta { name: NAMESPACE.into(), labels, ..Meta::default() } }.into(),
        ));

        if feature.has_copies() {
            // Every replica has to know of the rule before the first pod.
            self.write_policy();
            self.now += self.lag;
            self.deliver_overdue();
        }
        if feature == Feature::Config {
            self.write_config(ConfigKind::ConfigMap, CONFIG_MAP, "1", false);
        }
        self.create_workload();
        let nodes = if self.key.kind == Kind::DaemonSet { 1 } else { NODES };
        (0..nodes).for_each(|index| self.add_node(index));
        let replicas = self.rng.usize(2..=MOST_PODS);
        self.scale(replicas.min(self.most_pods()));
        if feature == Feature::WorkloadOrder {
            self.in_other_group(|world| {
                world.create_workload();
                if world.key.kind != Kind::DaemonSet {
                    world.scale(2);
                }
            });
        }
        self.write_policy();
    }

    fn most_pods(&self) -> usize {
        if self.books.feature == Feature::Recreate { 1 } else { MOST_PODS }
    }

    /// With no pods yet.
    fn create_workload(&mut self) {
        let name = self.key.name.clone();
        let strategy = match self.key.kind {
            _ if self.books.feature == Feature::Recreate => json!({"type": "Recreate"}),
            Kind::Deployment => {
                json!({"rollingUpdate": {"maxUnavailable": 1, "maxSurge": self.rng.usize(0..=2)}})
            }
            _ => json!({}),
        };
        let spec = json!({"spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}},
            "strategy": strategy,
            "minReadySeconds": self.rng.usize(0..=1),
        }});
        let workload = Workload::read(self.key.kind, spec).unwrap();
        let mut meta = self.new_meta(&name);
        if self.books.feature == Feature::WorkloadOrder {
            let group = if name == OTHER { *self.rng.choice(&["1", "3"]).unwrap() } else { "2" };
            meta.labels.insert(GROUP.into(), group.into());
        }
        let template = self.template("a", "1", "e");
        self.put(Object::Workload(Workload { meta, template, replicas: 0, ..workload }.into()));
    }

    /// Applies the first SidecarUpgrade with no hold, and has every pod made again with its container.
    pub fn inject_proxy(&mut self) -> Result<(), String> {
        let wishes = std::mem::take(&mut self.user.upgrade);
        self.upgrade_proxy(INJECTED);
        self.step_while(|world| {
            let mut caches = world.replicas.iter().map(|it| &it.watcher.cache);
            let is_known = caches
                .all(|it| it.sidecars(NAMESPACE).iter().any(|it| it.status.completed.is_some()));
            (!is_known).then(|| "the first injection is not complete".into())
        })?;
        self.live_pods().into_iter().for_each(|pod| self.remove_pod(pod));
        self.user.upgrade = wishes;
        self.step_while(World::unrest)
    }

    /// Most runs begin with a release, so that whatever else happens meets one.
    pub fn begin(&mut self) {
        self.live_pods().into_iter().for_each(|pod| self.relabel(pod));
        let upgrades_proxy = self.books.has_proxy && self.rng.u8(..4) > 0;
        if upgrades_proxy {
            self.upgrade_proxy("q");
        }
        if self.rng.u8(..4) < if upgrades_proxy { 1 } else { 3 } {
            let env = if self.user.habits.contains(&Act::ChangeEnv) && self.rng.bool() {
                "f"
            } else {
                "e"
            };
            self.release("b", env);
        }
    }

    pub fn meddle(&mut self) {
        let pod = self.rng.clone().choice(self.live_pods());
        let image = *self.rng.choice(&["a", "a", "b", "b", "c", CRASHING, MISSPELT]).unwrap();
        let proxy = *self.rng.choice(&[INJECTED, "q", "r", "r", CRASHING, MISSPELT]).unwrap();
        let env = self.workload().template.label(ENV).unwrap().to_owned();
        match (*self.rng.choice(&self.user.habits).unwrap(), pod) {
            (Act::Release, _) => self.release(image, &env),
            (Act::ChangeEnv, _) => self.release(image, if env == "e" { "f" } else { "e" }),
            (Act::ReleaseInOtherGroup, _) => {
                let image = *self.rng.choice(&["a", "b", "c"]).unwrap();
                self.in_other_group(|world| world.release(image, "e"));
            }
            (Act::EditPolicy, _) => {
                let stage = self.steering(false).and_then(|(_, stage)| stage);
                self.user.policy.edit(&mut self.rng, stage.as_ref());
                self.write_policy();
            }
            (Act::Promote, _) => {
                if let Some((_, Some(stage))) = self.steering(false)
                    && self.user.policy.promote(&mut self.rng, &stage)
                {
                    self.write_policy();
                }
            }
            (Act::Abort, _) => self.name_releases(|_| true, |user| &mut user.aborted),
            (Act::Retry, _) => {
                self.name_releases(|stage| stage.aborted.is_some(), |user| &mut user.retried)
            }
            (Act::DeletePolicy, _) => self.delete_policy(),
            (Act::Scale, _) => {
                let replicas = self.rng.usize(0..=self.most_pods());
                self.scale(replicas);
            }
            (Act::Recreate, _) => self.recreate(),
            (Act::Evict, Some(pod)) => drop(self.evict(&pod.meta.name)),
            (Act::Relabel, Some(pod)) => self.relabel(pod),
            (Act::Evict | Act::Relabel, None) => {}
            (Act::KillOrReviveNode, _) => self.kill_or_revive_a_node(),
            (Act::TightenOrRelaxBudget, _) => {
                let is_strict = self.budget().unwrap().max_unavailable == Some(Amount::Count(0));
                self.write_budget(u32::from(is_strict));
            }
            (Act::UpgradeProxy, _) => self.upgrade_proxy(proxy),
            (Act::EditUpgrade, _) => {
                let stage = self.steering(true).and_then(|(_, stage)| stage);
                self.user.upgrade.edit(&mut self.rng, stage.as_ref());
                self.rewrite_upgrade();
            }
            (Act::PromoteUpgrade, _) => {
                if let Some((_, Some(stage))) = self.steering(true)
                    && self.user.upgrade.promote(&mut self.rng, &stage)
                {
                    self.rewrite_upgrade();
                }
            }
        }
    }

    /// Adds the rollouts that are picked to one of the annotations.
    fn name_releases(
        &mut self,
        picks: fn(&Stage) -> bool,
        list: fn(&mut User) -> &mut BTreeSet<String>,
    ) {
        for of_fleet in [false, true] {
            if let Some((_, Some(stage))) = self.steering(of_fleet)
                && picks(&stage)
                && list(&mut self.user).insert(release_name(&stage.name).into())
            {
                self.note(format_args!(
                    "USER has aborted {:?} and retried {:?}",
                    self.user.aborted, self.user.retried
                ));
                if of_fleet { self.rewrite_upgrade() } else { self.write_policy() }
            }
        }
    }

    pub fn retry_in_peace(&mut self) {
        if self.books.has_aborts && self.user.is_at_peace {
            self.name_releases(|stage| stage.aborted.is_some(), |user| &mut user.retried);
        }
    }

    /// Good images and no hold. Only a dead node can still keep a rollout from finishing.
    pub fn make_peace(&mut self) {
        (self.user.is_at_peace, self.user.on_failure) = (true, OnFailure::Block);
        self.user.policy.lift_holds();
        self.user.upgrade.lift_holds();
        if self.budget().is_some_and(|it| it.max_unavailable == Some(Amount::Count(0))) {
            self.write_budget(1);
        }
        if self.wanted() == 0 {
            self.scale(self.most_pods().min(2));
        }
        if self.books.has_proxy {
            self.upgrade_proxy("q");
        }
        let template = self.workload().template.clone();
        if matches!(template.image("app"), Some(CRASHING | MISSPELT)) {
            let image = *self.rng.choice(&["a", "b"]).unwrap();
            self.release(image, template.label(ENV).unwrap());
        }
        if self.policy().is_some() {
            self.write_policy();
        }
    }
}

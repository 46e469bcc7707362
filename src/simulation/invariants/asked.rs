//! What the user asks of a rollout: as a driver saw it, or as it has lately been stored.

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use crate::{
    api::{
        LedgerSpec, RolloutSpec, SidecarContainer, SidecarStatus, Stage, Steering, Step, marks,
        release_name,
    },
    simulation::{controllers::ENV, replica::Planned, user::name_of, world::World},
    snapshot::{Rollout, WorkloadContext},
    template::plain_image,
    view::{Kind, Pod, Policy, Sidecar, Workload},
};

/// The two rollouts that share the pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Workload,
    Fleet,
}

impl Subject {
    /// What the pod has been given, whatever its controller takes it for.
    pub fn version_of(self, pod: &Pod) -> String {
        let image = |name| pod.container(name).map(|it| plain_image(&it.image)).unwrap_or_default();
        let label = |key| pod.meta.label(key).unwrap_or_default();
        match (self, &pod.record) {
            (Self::Fleet, _) => image("proxy").into(),
            (_, Some(record)) if pod.is_in_flight() && !record.left.images.is_empty() => {
                record.to.to_string()
            }
            _ if !label(ENV).is_empty() => [&image("app"), label("version"), label(ENV)].concat(),
            // A script's templates are of any shape, so only the pod's marks can tell.
            (_, Some(record)) if pod.is_in_flight() => record.to.to_string(),
            _ => pod.meta.label(marks::REVISION_HASH).unwrap_or(label(marks::TEMPLATE_HASH)).into(),
        }
    }
}

/// One that was not injected is no part of the fleet.
fn has_proxy(pod: &Pod) -> bool {
    pod.container("proxy").is_some()
}

pub fn proxy_of(containers: &[SidecarContainer]) -> Option<&str> {
    containers.iter().find(|it| it.name == "proxy")?.image.as_deref()
}

pub fn completed_proxy(status: &SidecarStatus) -> Option<&str> {
    proxy_of(status.completed.as_ref()?)
}

#[derive(Clone)]
pub struct Asked {
    pub subject: Subject,
    pub target: String,
    pub completed: Option<String>,
    pub size: usize,
    pub is_paused_by_hand: bool,
    /// The target was completed lately, and `rollbackWindow` covers it.
    pub is_in_window: bool,
    /// Their UIDs.
    pub stand_ins: BTreeSet<String>,
    pub workload: Arc<Workload>,
    pub policy: Option<Arc<Policy>>,
    pub upgrade: Option<Arc<Sidecar>>,
}

impl Asked {
    pub fn of(Planned { seen, upgrade, .. }: &Planned) -> Self {
        let own = Self::of_workload(&seen.context);
        let Some(upgrade) = upgrade else {
            // A DaemonSet's controller counts its nodes late.
            let is_daemon_set = own.workload.kind == Kind::DaemonSet;
            let nodes = if is_daemon_set { own.staying(seen).len() } else { 0 };
            return Self { size: own.size.max(nodes), ..own };
        };
        Self {
            subject: Subject::Fleet,
            target: proxy_of(upgrade.containers()).unwrap_or_default().into(),
            completed: completed_proxy(&upgrade.status).map(Into::into),
            size: seen.pods.iter().filter(|pod| pod.is_live() && has_proxy(pod)).count(),
            is_paused_by_hand: upgrade.aborted().is_none()
                && is_paused(&upgrade.steering, upgrade.status.stage.as_ref(), &upgrade.target()),
            is_in_window: upgrade
                .spec
                .rollback_window
                .covers(&upgrade.status.earlier, &upgrade.target()),
            upgrade: Some(upgrade.clone()),
            ..own
        }
    }

    pub fn of_workload(context: &WorkloadContext) -> Self {
        let (workload, policy, ledger) = (&context.workload, &context.policy, context.stored());
        let target = name_of(context.target_template());
        let stage = ledger.and_then(|it| it.versions.stage.as_ref());
        Self {
            subject: Subject::Workload,
            completed: ledger.and_then(|it| it.versions.completed.clone()),
            size: workload.replicas,
            is_paused_by_hand: context.aborted().is_none()
                && policy.as_ref().is_some_and(|it| is_paused(&it.steering, stage, &target)),
            is_in_window: context.is_in_rollback_window(),
            stand_ins: ledger.iter().flat_map(|it| it.sets.stand_ins.keys().cloned()).collect(),
            workload: workload.clone(),
            policy: policy.clone(),
            upgrade: None,
            target,
        }
    }

    pub fn steps(&self) -> &[Step] {
        self.holding_spec().map(|spec| spec.steps).unwrap_or_default()
    }

    pub fn spec(&self) -> Option<RolloutSpec<'_>> {
        match &self.upgrade {
            Some(upgrade) => Some(upgrade.spec.rollout_spec()),
            None => self.policy.as_ref().map(|policy| policy.spec.rollout_spec()),
        }
    }

    /// The spec, unless this is a rollback, which passes its holds.
    pub fn holding_spec(&self) -> Option<RolloutSpec<'_>> {
        let is_release = self.completed.as_ref().is_some_and(|it| *it != self.target);
        let is_first = self.completed.is_none()
            && self.upgrade.as_ref().is_some_and(|it| {
                it.aborted().is_none()
                    || it.status.stage.as_ref().is_some_and(|stage| {
                        it.steering.retried.contains(release_name(&stage.name))
                    })
            });
        self.spec().filter(|_| (is_release || is_first) && !self.is_in_window)
    }

    pub fn is_selected(&self, pod: &Pod) -> bool {
        let selector = self.holding_spec().and_then(|spec| spec.strategy.selector.as_ref());
        selector.is_none_or(|selector| selector.matches(&pod.meta.labels))
    }

    /// It is a StatefulSet's ordinal beyond the size.
    pub fn is_scaled_away(&self, pod: &Pod) -> bool {
        self.subject == Subject::Workload
            && self.workload.kind == Kind::StatefulSet
            && pod.ordinal().is_some_and(|it| it as usize >= self.size)
    }

    pub fn is_upgraded(&self, pod: &Pod) -> bool {
        self.subject.version_of(pod) == self.target
    }

    /// The ordinals and nodes that have had the target, and that a driver saw without a pod.
    pub fn returning(&self, seen: &Rollout) -> Vec<String> {
        seen.context.stored().map(|it| self.returning_under(it, seen)).unwrap_or_default()
    }

    pub fn returning_under(&self, ledger: &LedgerSpec, seen: &Rollout) -> Vec<String> {
        if self.subject == Subject::Fleet {
            return Vec::new();
        }
        let filled =
            Vec::from_iter(self.staying(seen).into_iter().filter_map(|it| seen.context.slot(it)));
        let exists =
            |slot: &str| self.workload.kind != Kind::DaemonSet || seen.nodes.get(slot).is_some();
        let slots = ledger.versions.slots.unpack(seen.nodes.values().map(|it| &*it.meta.name));
        let upgraded = slots.into_iter().filter(|(_, version)| *version == self.target);
        upgraded
            .map(|(slot, _)| slot)
            .filter(|slot| !filled.contains(slot) && exists(slot))
            .collect()
    }

    /// The live pods that a driver saw, but for those that it knew to be on their way out.
    pub fn staying<'a>(&self, seen: &'a Rollout) -> Vec<&'a Arc<Pod>> {
        let is_wanted = |pod: &Pod| match self.workload.kind {
            _ if self.subject == Subject::Fleet => has_proxy(pod),
            Kind::StatefulSet => !self.is_scaled_away(pod),
            Kind::DaemonSet => pod.node.as_deref().is_some_and(|it| seen.nodes.get(it).is_some()),
            _ => !self.stand_ins.contains(&pod.meta.uid),
        };
        seen.pods.iter().filter(|pod| pod.is_live() && is_wanted(pod)).collect()
    }
}

/// Without the suffix that an edit of the steps may add.
pub fn release_of(revision: &str) -> &str {
    revision.split('_').next().unwrap()
}

fn is_paused(steering: &Steering, stage: Option<&Stage>, target: &str) -> bool {
    stage.is_some_and(|stage| {
        stage.target == target
            && steering.paused.iter().any(|it| release_of(it) == release_of(&stage.name))
    })
}

/// Its node was there and ready, as far as the driver could tell.
pub fn is_reachable(pod: &Pod, seen: &Rollout) -> bool {
    pod.node.as_deref().and_then(|name| seen.nodes.get(name)).is_some_and(|node| node.ready)
}

/// The stored state from each change on.
#[derive(Default)]
pub struct History(Vec<Stored>);

pub struct Stored {
    pub since: Timestamp,
    pub asked: Asked,
    /// A PodDisruptionBudget allows no disruption at all.
    pub is_strict: bool,
    /// How many the ledger has ordered.
    pub stand_ins: usize,
    /// The SidecarUpgrade's last completed image.
    pub proxy: Option<String>,
}

impl World {
    /// A policy that is deleted and applied again may still be taken for deleted.
    pub fn is_current(&self, seen: &WorkloadContext, upgrade: Option<&Sidecar>) -> bool {
        let Some(stored) = self.stored.context(&seen.workload.key()) else { return false };
        let is_stored = |it: &Arc<Policy>| {
            stored
                .policy
                .as_ref()
                .is_some_and(|live| (&it.spec, &it.steering) == (&live.spec, &live.steering))
        };
        seen.workload.meta.generation == stored.workload.meta.generation
            && seen.policy.as_ref().is_none_or(is_stored)
            && upgrade.is_none_or(|it| {
                self.upgrade()
                    .is_some_and(|live| (&it.spec, &it.steering) == (&live.spec, &live.steering))
            })
    }

    /// After a change to anything but pods and revisions.
    pub fn extend_history(&mut self) {
        if !self.is_checked() {
            return;
        }
        let Some(context) = self.stored.context(&self.key) else { return };
        if context.stored().is_none()
            && self.lately(self.aftermath()).any(|it| it.asked.policy.is_none())
        {
            self.forget_holds();
        }
        let mut asked = Asked::of_workload(&context);
        asked.policy.take_if(|_| self.staging.is_down);
        let stored = Stored {
            since: self.now,
            asked,

            is_strict: self.budget().is_some_and(|budget| budget.allows_none()),
            stand_ins: context
                .stored()
                .and_then(|it| it.sets.stand_ins_wanted)
                .map_or(0, |it| it.pods as usize),
            proxy: self.upgrade().and_then(|it| completed_proxy(&it.status).map(Into::into)),
        };
        self.books.history.0.push(stored);
    }

    /// Every state that stood at some moment of the last `span`, newest first.
    pub(super) fn lately(&self, span: SignedDuration) -> impl Iterator<Item = &Stored> + Clone {
        let states = &self.books.history.0;
        let first = states.partition_point(|it| it.since < self.now - span);
        states[first.saturating_sub(1)..].iter().rev()
    }
}

//! Stand-ins are asked for, run the target, and take no turn.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Check,
    asked::{Asked, Subject},
    is_up,
    release::pods_of,
};
use crate::{
    api::{Duty, LedgerSpec},
    simulation::{replica::Planned, world::World},
    snapshot::{Rollout, WorkloadContext},
    view::{Gate, Kind, OwnStrategy, Pod},
};

/// A Deployment that lets no pod go down has its own, unless the policy sets a budget.
pub fn surge_of(WorkloadContext { policy, workload, .. }: &WorkloadContext) -> usize {
    let Some(strategy) = policy.as_ref().map(|it| &it.spec.update_strategy) else { return 0 };
    match (strategy.max_surge, strategy.max_unavailable) {
        _ if workload.kind != Kind::Deployment || workload.strategy == OwnStrategy::Recreate => 0,
        (None, None) if workload.replicas > 1 && workload.max_unavailable() == 0 => {
            workload.max_surge()
        }
        (surge, _) => pods_of(surge, workload.replicas.max(1)),
    }
}

impl World {
    pub(super) fn note_stand_ins(&mut self, after: &LedgerSpec, planned: &Planned) {
        // One that leaves the ledger alive has taken the place of a pod that was replaced.
        for pod in self.live_pods() {
            let is_own = !after.sets.stand_ins.contains_key(&pod.meta.uid);
            if is_own && planned.upgrade.is_none() {
                self.books.stand_ins.remove(&pod.meta.uid);
            }
        }
        for (uid, stand_in) in &after.sets.stand_ins {
            self.require(Check::StandIn, !after.grants.turns.contains_key(uid), || {
                format!("the stand-in {} has a turn", stand_in.pod)
            });
            let is_new = self.books.stand_ins.insert(uid.clone());
            if !is_new {
                continue;
            }
            let pod = planned.seen.pods.iter().find(|it| it.meta.uid == *uid).unwrap();
            let is_fit = after.versions.target == Some(Subject::Workload.version_of(pod))
                && self.books.added.contains(uid);
            self.require(Check::StandIn, is_fit, || {
                format!("{} is taken for a stand-in", stand_in.pod)
            });
        }
    }

    /// A lower `maxSurge` is sure to hold only once the turns of the higher one are over.
    pub(super) fn most_stand_ins(&self) -> usize {
        let ordered = self.lately(self.aftermath()).map(|it| it.stand_ins).max().unwrap_or(0);
        let listed =
            self.stored.context(&self.key).unwrap().stored().map(|it| it.sets.stand_ins.len());
        ordered.max(listed.unwrap_or(0))
    }

    /// Those that a ledger lists, and as many untouched new ones as the next may list.
    pub(super) fn stand_ins_among(&self, pods: &[&Pod], asked: &Asked) -> usize {
        let is_listed = |pod: &Pod| {
            asked.stand_ins.contains(&pod.meta.uid) || self.books.stand_ins.contains(&pod.meta.uid)
        };
        let listed = pods.iter().filter(|pod| is_listed(pod)).count();
        let is_new = |pod: &Pod| pod.turn.is_none() && self.books.added.contains(&pod.meta.uid);
        let new = pods.iter().filter(|pod| !is_listed(pod) && is_new(pod)).count();
        listed + new.min(self.most_stand_ins().saturating_sub(listed))
    }

    pub(super) fn has_room_for_stand_in(&self) -> bool {
        let size = self.lately(self.aftermath()).map(|it| it.asked.size).max().unwrap_or(0);
        self.most_stand_ins() > 0 && self.live_pods().len() < size + self.most_stand_ins()
    }

    /// The plan that lists it acts on that before its ledger is stored.
    pub(super) fn may_be_stand_in(&self, pod: &Pod, seen: &Rollout) -> bool {
        let Some(ledger) = seen.context.stored() else { return false };
        let covering = ledger.sets.stand_ins.values().filter(|it| it.duty == Duty::Covering);
        let present = covering
            .filter(|it| seen.pods.iter().any(|pod| pod.is_live() && pod.meta.name == it.pod));
        ledger.sets.stand_ins_wanted.is_some_and(|it| it.pods as usize > present.count())
            && ledger.versions.target == Some(Subject::Workload.version_of(pod))
            && self.books.added.contains(&pod.meta.uid)
    }

    /// No more than the policy asks for, than the Deployment's own surge where pods are replaced or missing, or than there were.
    pub(super) fn check_order_of_stand_ins(&mut self, after: &LedgerSpec, planned: &Planned) {
        let context = &planned.seen.context;
        let ordered = |it: &LedgerSpec| it.sets.stand_ins_wanted.map_or(0, |it| it.pods as usize);
        let most = surge_of(context);
        let is_replaced = |pod: &Arc<Pod>| self.is_replaced(pod, planned);
        let live = planned.seen.pods.iter().filter(|pod| pod.is_live()).count();
        let replaces =
            live < context.workload.replicas || planned.seen.pods.iter().any(is_replaced);
        // A plan orders the surge for a pod before it says that it replaces that one.
        let replaces = replaces || self.staging.is_scripted;
        let most = most.max(if replaces { context.workload.max_surge() } else { 0 });
        if ordered(after) > context.stored().map_or(0, ordered) {
            self.require(Check::StandIn, ordered(after) <= most, || {
                format!("{} stand-ins are ordered, and maxSurge is {most}", ordered(after))
            });
        }
    }

    pub(super) fn check_dismissal(&mut self, planned: &Planned, pod: &Pod) {
        match self.books.may_delete.checked_sub(1) {
            Some(left) => self.books.may_delete = left,
            None => self.books.may_create += 1,
        }
        if pod.gate != Gate::Closed && pod.trouble().is_none() {
            self.check_cover(planned, pod);
        }
    }

    /// It may go while a pod is down for reasons of its own, but not while it covers for one that Pitstop took down.
    pub(super) fn check_cover(&mut self, planned: &Planned, pod: &Pod) {
        self.note_loss(pod);
        self.disturb();
        let (seen, live) = (&planned.seen, self.live_pods());
        let Some(policy) = &seen.context.policy else { return };
        let workload = &seen.context.workload;
        let budget = policy.spec.update_strategy.max_unavailable;
        let budget =
            budget.map_or(workload.max_unavailable(), |it| pods_of(Some(it), workload.replicas));
        let others = || live.iter().filter(|it| it.meta.uid != pod.meta.uid);
        let in_turn = others()
            .filter(|it| !is_up(it) && it.own_turn().is_some())
            .filter(|it| !self.is_on_dead_node(it) && !seen.nodes.has_lost_node_of(it))
            .count();
        let short = workload
            .replicas
            .min(self.wanted())
            .saturating_sub(others().filter(|it| is_up(it)).count());
        // A driver cannot make up for a loss that it has not seen.
        let known = others().chain(seen.pods.iter().filter(|it| it.is_live()));
        let known =
            BTreeSet::from_iter(known.map(|it| &it.meta.uid).filter(|it| **it != pod.meta.uid));
        let covering = known.into_iter().filter(|uid| self.books.stand_ins.contains(*uid)).count();
        let uncovered = short.min(in_turn.saturating_sub(covering));
        self.require(Check::StandIn, uncovered <= budget, || {
            format!(
                "{} goes while {uncovered} pods need it, on a budget of {budget}",
                pod.meta.name
            )
        });
    }
}

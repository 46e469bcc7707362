//! No pod stops beyond the workload's budget, the fleet's or the PodDisruptionBudget.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Check, is_up, release::pods_of, stand_ins::surge_of};
use crate::{
    simulation::{replica::Planned, world::World},
    snapshot::Rollout,
    view::{Gate, Pod},
};

/// With no policy a PodDisruptionBudget alone decides, and else a fleet takes one pod.
fn workload_budget(seen: &Rollout, can_cover: bool) -> usize {
    let workload = &seen.context.workload;
    let Some(policy) = &seen.context.policy else {
        return if seen.budgets.is_empty() { 1 } else { workload.replicas };
    };
    let own = policy.spec.update_strategy.max_unavailable;
    let is_covered = can_cover && surge_of(&seen.context) > 0;
    let budget = own.map_or(workload.max_unavailable(), |it| pods_of(Some(it), workload.replicas));
    budget.max(usize::from(!is_covered))
}

fn fleet_budget(Planned { seen, upgrade, .. }: &Planned) -> usize {
    let amount = upgrade.as_ref().and_then(|it| it.spec.update_strategy.max_unavailable);
    amount.map_or(1, |it| pods_of(Some(it), seen.pods.len())).max(1)
}

impl World {
    /// For a write that takes `pod` out of service.
    pub(super) fn check_budgets(&mut self, planned: &Planned, pod: &Pod) {
        let (seen, name) = (&planned.seen, &pod.meta.name);
        // Kubernetes is taking over, and a half-changed pod is left for it to replace.
        if seen.context.policy.is_none() && planned.upgrade.is_none() {
            return;
        }
        let live = self.live_pods();

        // Neither the driver's watch nor the controller's had shown it.
        let unseen_since = planned.at - self.aftermath();
        let is_down = |uid: &String| !live.iter().any(|it| it.meta.uid == *uid && is_up(it));
        let is_unseen_loss = |pod: &Pod| {
            let lost = self.books.lost.get(&pod.meta.uid).filter(|_| is_down(&pod.meta.uid));
            let known = seen.pods.iter().find(|it| it.meta.uid == pod.meta.uid);
            lost.zip(known)
                .is_some_and(|((version, _), it)| it.meta.version <= *version && is_up(it))
        };
        let recent =
            self.books.lost.iter().filter(|(uid, (_, at))| *at >= unseen_since && is_down(uid));
        let missed = seen.pods.iter().filter(|it| is_unseen_loss(it)).count().min(recent.count());
        // A new node is a DaemonSet's from when its controller counts it.
        let wanted =
            self.wanted().min(self.workload().replicas).min(seen.context.workload.replicas);
        let others = || live.iter().filter(|it| it.meta.uid != pod.meta.uid);
        let up = others().filter(|it| is_up(it)).count();
        let owing = others().filter(|it| is_up(it) && self.owes_after_ready(it, planned)).count();
        let down = wanted.saturating_sub(up + missed);

        let can_cover = planned.upgrade.is_none() && !self.is_replaced(pod, planned);
        let (budget, of_fleet) = (workload_budget(seen, can_cover), fleet_budget(planned));
        let is_known = |it: &Pod| {
            seen.pods.iter().any(|seen| seen.meta.uid == it.meta.uid)
                || it.meta.created < Some(unseen_since)
        };
        let is_missed = |it: &Pod| missed > 0 && is_unseen_loss(it);
        let down_in_fleet =
            1 + others().filter(|it| !is_up(it) && is_known(it) && !is_missed(it)).count();
        let unready = wanted.saturating_sub(up);

        self.require(Check::Budget, down <= budget, || {
            format!("stopping {name} makes {down} pods down on a budget of {budget}")
        });
        if owing > 0 || self.awaits_after_ready(planned) {
            self.require(
                Check::AfterReady,
                wanted.saturating_sub(up + missed - owing) <= budget,
                || {
                    format!(
                        "{name} stops while {owing} more owe their hook, on a budget of {budget}"
                    )
                },
            );
        }
        if planned.upgrade.is_some() {
            self.require(Check::FleetBudget, down_in_fleet <= of_fleet, || {
                format!("stopping {name} makes {down_in_fleet} pods down on a budget of {of_fleet}")
            });
        }
        self.check_disruption_budget(planned, name, unready);
    }

    /// Its controller lags too, and grants an eviction as much as it does a turn. So it is judged only where
    /// that controller has had time to count whatever went past it.
    fn check_disruption_budget(&mut self, planned: &Planned, name: &str, down: usize) {
        let Some(budget) = self.budget() else { return };
        let is_sound = |at: &Timestamp| self.books.recounted.is_some_and(|counted| counted < *at);
        let reserved = budget.disrupted.values().chain(self.books.reserved.get(name));
        if budget.allows_none() || !reserved.chain([&planned.at]).all(is_sound) {
            return;
        }
        // Its controller counts a drained stand-in until the kubelet has seen the gate.
        let is_leaving = |it: &Arc<Pod>| it.gate == Gate::Closed && it.open_turn().is_none();
        if self.live_pods().iter().any(is_leaving) {
            return;
        }
        let most = budget.expected - budget.must_stay_up();
        self.require(Check::DisruptionBudget, down <= most, || {
            format!(
                "stopping {name} makes {down} pods down, and the PodDisruptionBudget allows {most}"
            )
        });
    }
}

//! Turns go by domain, then priority, then ordinal. Each is judged by the pods that the driver saw.

use std::cmp::Reverse;

use super::{
    Check,
    asked::{Asked, Subject, is_reachable},
    is_up,
};
use crate::{
    api::{PriorityStrategy, Topology},
    simulation::{replica::Planned, user::Feature, world::World},
    snapshot::Rollout,
    view::{Kind, Pod},
};

/// Those in `order` first, then the others alphabetically.
fn domain<'a>(pod: &Pod, topology: &Topology, seen: &'a Rollout) -> (usize, &'a str) {
    let node = seen.nodes.get(pod.node.as_deref().unwrap()).unwrap();
    let name = node.meta.label(&topology.node_label).unwrap();
    (topology.order.iter().position(|it| it == name).unwrap_or(usize::MAX), name)
}

/// The lowest goes first. A pod without the ordered key goes before all others.
fn priority(pod: &Pod, strategy: &PriorityStrategy) -> Reverse<i64> {
    if let Some(term) = strategy.order_priority.first() {
        return Reverse(
            pod.meta.label(&term.ordered_key).map_or(i64::MAX, |it| it.parse().unwrap()),
        );
    }
    let terms = strategy.weight_priority.iter();
    let matching = terms.filter(|term| term.match_selector.matches(&pod.meta.labels));
    Reverse(matching.map(|term| i64::from(term.weight)).sum())
}

impl World {
    /// `granted` has the UIDs of the pods that get a turn by this write.
    pub(super) fn check_order(&mut self, asked: &Asked, planned: &Planned, granted: &[&String]) {
        let (seen, Some(spec)) = (&planned.seen, asked.spec()) else { return };
        if granted.is_empty() {
            return;
        }
        let has_turn = |pod: &Pod| {
            let uid = &pod.meta.uid;
            let ledger = seen.context.stored();
            pod.open_turn().is_some()
                || pod.is_in_flight()
                || ledger.is_some_and(|it| {
                    it.grants.turns.contains_key(uid) || it.grants.sidecar_turns.contains_key(uid)
                })
                || planned.upgrade.as_ref().is_some_and(|it| it.status.turns.contains_key(uid))
        };
        // With nothing on record, there is no telling whether this is a rollback, which passes the selector.
        if asked.completed.is_none()
            && asked.subject == Subject::Workload
            && spec.strategy.selector.is_some()
        {
            return;
        }
        let mut waiting = asked.staying(seen);
        waiting.retain(|pod| {
            !asked.is_upgraded(pod)
                && asked.is_selected(pod)
                && is_reachable(pod, seen)
                && !has_turn(pod)
                && !self.staging.leaders.contains(&pod.meta.uid)
        });
        let (going, passed): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|pod| granted.contains(&&pod.meta.uid));

        // A broken pod may overtake.
        for pod in going.into_iter().filter(|pod| is_up(pod)) {
            for other in &passed {
                let why = || format!("{} goes before {}", pod.meta.name, other.meta.name);
                let [own, others] =
                    [pod, other].map(|it| spec.topology.map(|by| domain(it, by, seen)));
                if own != others {
                    self.require(Check::Domain, own < others, why);
                    continue;
                }
                if !spec.strategy.scatter_strategy.is_empty() {
                    continue;
                }
                let [own, others] =
                    [pod, other].map(|it| priority(it, &spec.strategy.priority_strategy));
                if own != others {
                    self.require(Check::Priority, own < others, why);
                    continue;
                }
                // One that is still starting keeps only lower priorities waiting.
                let by_ordinal =
                    asked.subject == Subject::Workload && asked.workload.kind == Kind::StatefulSet;
                if by_ordinal && other.healthy {
                    self.require(Check::Ordinal, pod.ordinal() > other.ordinal(), why);
                }
            }
        }
    }

    /// No serving pod stops while a turn has one down in the other group.
    pub fn check_groups(&mut self, planned: &Planned, before: &Pod, after: &Pod) {
        if self.books.feature != Feature::WorkloadOrder {
            return;
        }
        if after.open_turn().is_none() {
            self.books.stopped.remove(&after.meta.uid);
        } else if is_up(before) && !is_up(after) && planned.seen.context.policy.is_some() {
            let mut down = self.pods();
            down.retain(|it| self.books.stopped.contains(&it.meta.uid) && !is_up(it));
            down.retain(|it| {
                it.meta.label("app") != after.meta.label("app") && !self.is_on_dead_node(it)
            });
            // A pod that was replaced may still be terminating beside its successor.
            down.retain(|it| {
                let key = self.stored.controlling_workload(&it.meta);
                let rollout = key.and_then(|key| self.stored.rollout(&key));
                rollout.is_none_or(|all| {
                    all.pods.iter().filter(|it| is_up(it)).count() < all.context.workload.replicas
                })
            });
            self.require(Check::OneGroupDown, down.is_empty(), || {
                format!("{} stops while {} is down", after.meta.name, down[0].meta.name)
            });
            self.books.stopped.insert(after.meta.uid.clone());
        }
    }

    /// No serving pod stops while one is down in another domain.
    pub(super) fn check_domains(
        &mut self,
        asked: &Asked,
        planned: &Planned,
        before: &Pod,
        after: &Pod,
    ) {
        let (seen, Some(topology)) = (&planned.seen, asked.spec().and_then(|it| it.topology))
        else {
            return;
        };
        if !is_up(before) || is_up(after) || !is_reachable(before, seen) {
            return;
        }
        let own = domain(before, topology, seen);
        let mut elsewhere = asked.staying(seen);
        elsewhere.retain(|pod| is_reachable(pod, seen) && domain(pod, topology, seen) != own);
        let down = elsewhere.iter().find(|pod| !is_up(pod) && !self.may_be_stand_in(pod, seen));
        self.require(Check::OneDomainDown, down.is_none(), || {
            format!("{} stops while {} is down", before.meta.name, down.unwrap().meta.name)
        });
    }
}

//! Which of a Deployment's pods are stand-ins.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use crate::{
    api::{Duty, Grant, marks},
    snapshot::WorkloadContext,
    view::Pod,
};

/// It follows from the ledger, so that the next leader gives the ReplicaSets the same shares.
#[derive(Default)]
pub struct StandInList<'a> {
    /// By UID.
    pub duties: BTreeMap<&'a str, Duty>,
    /// How many should be covering.
    pub ordered: usize,
    /// How many of those that were told to leave have gone since.
    pub dismissed: usize,
}

impl<'a> StandInList<'a> {
    /// Those in the ledger, and the pods that have since arrived to fill its order. One that takes the place of a
    /// pod which was replaced is an ordinary pod from then on.
    pub fn new(context: &WorkloadContext, live: &[&'a Arc<Pod>], vacated: &[&Grant]) -> Self {
        let Some(ledger) = context.stored() else { return Self::default() };
        let (target, replicas) = (context.target(), context.workload.replicas);
        let is_on_target = |pod: &Pod| target.is_some_and(|it| pod.meta.is_owned_by(&it.meta));
        let ordered = ledger.sets.stand_ins_wanted.map_or(0, |it| it.pods as usize);
        // A driver whose watch was behind may have listed one that has had a turn.
        let untouched = || live.iter().copied().filter(|pod| is_untouched(pod));
        let listed = |pod: &'a Arc<Pod>| {
            Some((&*pod.meta.uid, ledger.sets.stand_ins.get(&pod.meta.uid)?.duty))
        };
        let mut duties: BTreeMap<_, _> = untouched().filter_map(listed).collect();
        let leaving = ledger.sets.stand_ins.iter().filter(|(_, it)| it.duty == Duty::Leaving);
        let dismissed = leaving.filter(|(uid, _)| !duties.contains_key(uid.as_str())).count();
        // An order is for one target, whose images have been pulled.
        if ordered == 0 || ledger.versions.target.as_ref() != target.map(|it| &it.id) {
            return Self { ordered: ordered.min(duties.len()), duties, dismissed };
        }
        let is_replaced = |it: &Grant| it.replaces && target.is_some_and(|to| to.id == it.revision);
        let replaced = vacated.iter().filter(|grant| is_replaced(grant)).count();

        // The sets' sizes tell a stand-in from a pod of the Deployment's own while an old set has lost one.
        let sizes: usize = context.revisions.iter().filter_map(|it| Some(it.set?.size)).sum();
        let on_target = live.iter().filter(|pod| is_on_target(pod)).count();
        let unfilled =
            target.and_then(|it| it.set).map_or(0, |it| it.size.saturating_sub(on_target));
        // A scale-up must not make a stand-in one of them, past a hold.
        let is_as_ordered = ledger.generation == context.workload.meta.generation;
        let beyond =
            if is_as_ordered { sizes.saturating_sub(replicas + replaced) } else { ordered };
        let by_sizes = beyond.min(ordered).saturating_sub(unfilled);
        let surplus = live.len().saturating_sub(replicas).max(by_sizes).min(ordered);
        let is_arrival = |pod: &&Arc<Pod>| {
            pod.meta.labels.contains_key(marks::ADDED)
                && is_on_target(pod)
                && !duties.contains_key(&*pod.meta.uid)
                && !ledger.grants.turns.contains_key(&pod.meta.uid)
        };
        let mut arrivals: Vec<_> = untouched().filter(is_arrival).collect();
        arrivals.sort_by_key(|pod| Reverse(pod.meta.created));
        arrivals.truncate(surplus.saturating_sub(duties.len()));
        duties.extend(arrivals.into_iter().map(|pod| (&*pod.meta.uid, Duty::Covering)));

        let places = replaced.min((replicas + duties.len()).saturating_sub(live.len()));
        let is_covering = |pod: &Pod| duties.get(&*pod.meta.uid) == Some(&Duty::Covering);
        let mut successors: Vec<_> =
            untouched().filter(|pod| is_covering(pod) && is_on_target(pod)).collect();
        successors.sort_by_key(|pod| (!pod.ready, pod.meta.created));
        for pod in successors.into_iter().take(places) {
            duties.remove(&*pod.meta.uid);
        }
        Self { duties, ordered: ordered.saturating_sub(places), dismissed }
    }

    /// How many are yet to be created. One that is leaving still counts towards the surge.
    pub fn awaited(&self) -> usize {
        self.ordered.saturating_sub(self.duties.len())
    }
}

fn is_untouched(pod: &Pod) -> bool {
    pod.own_turn().is_none() && pod.record.as_ref().is_none_or(|record| record.to.is_empty())
}

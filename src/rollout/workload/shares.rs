//! How many pods each of a Deployment's ReplicaSets should have.
//!
//! A set's share is the pods that it owns, adjusted so that the total is the Deployment's size.

use std::collections::BTreeMap;

use super::{
    missing,
    planner::WorkloadPlanner,
    recreate::{awaits_termination, recreates},
};
use crate::{
    rollout::engine::{Holds, Member, Mode, Queue},
    view::ReplicaSet,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    pub owned: usize,
    pub share: usize,
    /// The pods that are ready to move here.
    pub arriving: usize,
    /// Under `Recreate`, those that are ready to move away.
    leaving: usize,
    /// Under `Recreate`, a pod of another version has yet to end, and none may start beside it.
    pub awaits_termination: bool,
    set: ReplicaSet,
    observed: bool,
    unready: usize,
    /// The pods that no hold keeps back.
    released: usize,
    /// The pods that went away in their turn, so that their successors belong to the target.
    vacated: usize,
    /// The stand-ins that have just been deleted, which its size may still count.
    dismissed: usize,
    /// The pods that a newer template has caught on their way here. The set may have grown for them.
    diverted: usize,
    /// The stand-ins that it has, and those that it is to create. They join `owned` and `share` last.
    stand_ins: usize,
    ordered: usize,
}

impl Share {
    /// What `spec.replicas` should be. A set grows before a pod moves in, or its controller would delete one.
    /// Under `Recreate` it shrinks first instead.
    pub fn size(&self) -> usize {
        (self.share + self.arriving).saturating_sub(self.leaving)
    }

    pub fn is_sized(&self) -> bool {
        self.set.size == self.size()
    }

    pub fn grows(&self) -> bool {
        self.size() > self.set.size.max(self.owned)
    }

    /// Its controller has seen every move and its size. It reports that at the end of a sync, so no stale request is left.
    pub fn is_counted(&self) -> bool {
        self.observed && self.set.counted == self.owned
    }

    /// Its controller may go by the size that it has for a moment more, and do nothing that the new size undoes.
    pub fn leads_to_size(&self) -> bool {
        (self.owned.min(self.size())..=self.owned.max(self.size())).contains(&self.set.size)
    }

    /// The new pods that its controller is to create, or may have created unseen.
    pub fn expected(&self) -> usize {
        let unseen = self.set.counted.saturating_sub(self.owned + self.ordered);
        let planned = self.share.saturating_sub(self.owned + self.ordered);
        self.lost().max(planned).max(unseen).max(usize::from(!self.observed && self.arriving == 0))
    }

    fn lost(&self) -> usize {
        let moving = self.arriving.max(self.diverted) + self.vacated + self.dismissed;
        self.set.size.saturating_sub(self.owned + moving + self.stand_ins + self.ordered)
    }
}

/// By revision. `arriving` lists the revision that each pod which is ready to move goes to.
pub fn shares<'a>(
    planner: &WorkloadPlanner<'a>,
    holds: &Holds,
    mode: Mode,
    queue: &Queue,
    arriving: &[&str],
) -> BTreeMap<&'a str, Share> {
    let unheld = match mode {
        Mode::Running => queue.order.iter().copied().take(holds.allowed.old).collect(),
        Mode::Stopped | Mode::HandingBack => Vec::from_iter(planner.input.kept()),
    };
    let mut shares = count(planner, &unheld, arriving);
    let (limit, count) = (planner.context.workload.replicas, planner.input.kept().count());
    // While the sets have a surplus, a new pod would only add to it.
    if let Some(target) =
        planner.target_id().and_then(|id| shares.get_mut(id)).filter(|_| count <= limit)
    {
        target.ordered = planner.stand_in_list.awaited();
    }
    // Kubernetes is about to create the pod, and an old set must not be doing so too.
    let is_left_to_it = mode == Mode::HandingBack && planner.completed != planner.target_id();
    match count.checked_sub(limit) {
        None if recreates(planner.context) && (count > 0 || is_left_to_it) => {
            grow_beside(&mut shares, planner, limit - count)
        }
        Some(surplus) => {
            let kept_open = keep_places_open(&mut shares, planner);
            shrink(&mut shares, planner, surplus + kept_open)
        }
        None => grow(&mut shares, planner, holds, limit - count),
    }
    for share in shares.values_mut() {
        if recreates(planner.context) {
            (share.arriving, share.leaving) = (0, arriving.len().min(share.owned));
        }
        share.owned += share.stand_ins;
        share.share += share.stand_ins + share.ordered;
    }
    shares
}

fn count<'a>(
    planner: &WorkloadPlanner<'a>,
    unheld: &[&Member],
    arriving: &[&str],
) -> BTreeMap<&'a str, Share> {
    let context = planner.context;
    let vacated = &planner.vacated;
    let shares = context.revisions.iter().filter_map(|revision| {
        let set = revision.set?;
        let owns = |member: &&Member| planner.detail(member).known_as == Some(&revision.id);
        let members = planner.input.kept().filter(owns);
        let owned = members.clone().count();
        let is_target = planner.target_id() == Some(&revision.id);
        let left_for_target = vacated.iter().filter(|(_, grant)| {
            !is_target
                && (grant.replaces || recreates(context))
                && grant.owner == revision.meta.name
                && planner.target_id() == Some(&grant.revision)
        });
        let diverted = planner.input.members.iter().filter(|member| {
            !is_target && !owns(member) && planner.detail(member).revision == Some(&revision.id)
        });
        let share = Share {
            owned,
            share: owned,
            arriving: arriving.iter().filter(|id| **id == revision.id).count(),
            leaving: 0,
            awaits_termination: awaits_termination(planner.rollout, Some(&revision.id)),
            set,
            observed: set.observed_generation >= revision.meta.generation,
            unready: members.filter(|member| !member.pod.ready).count(),
            released: unheld.iter().copied().filter(owns).count(),
            vacated: left_for_target.count(),
            dismissed: if planner.completed == Some(&revision.id) {
                0
            } else {
                planner.stand_in_list.dismissed
            },
            diverted: diverted.count(),
            stand_ins: planner.input.members.iter().filter(owns).count() - owned,
            ordered: 0,
        };
        Some((&*revision.id, share))
    });
    shares.collect()
}

/// A set replaces its own lost pod. Added pods go to the last completed revision, which is known to work.
fn grow(
    shares: &mut BTreeMap<&str, Share>,
    planner: &WorkloadPlanner,
    holds: &Holds,
    mut room: usize,
) {
    let (context, target) = (planner.context, planner.target_id());
    let vacated: usize = shares.values().map(|share| share.vacated).sum();
    if let Some(share) = target.and_then(|id| shares.get_mut(id)) {
        let passing = vacated + missing::places_for_target(planner, holds);
        let taken = share.lost().max(passing.min(holds.allowed.new.max(0) as usize)).min(room);
        share.share += taken;
        room -= taken;
    }
    // An aborted version gets no further pod.
    let is_aborted = context.aborted().is_some();
    let mut old = Vec::from_iter(shares.iter_mut().filter(|(id, _)| Some(**id) != target));
    old.sort_by_key(|(id, _)| Some(**id) != planner.completed);
    for (_, share) in old.iter_mut().filter(|_| !is_aborted) {
        let taken = share.lost().min(room);
        share.share += taken;
        room -= taken;
    }
    let largest_old = old.iter().filter(|(_, it)| it.share > 0).max_by_key(|(_, it)| it.share);
    let largest_old = largest_old.map(|(id, _)| **id);
    // With no old pod left, Kubernetes would not start the old version on the new configuration.
    let is_outdated = |id: &str| {
        let differs = |old| !context.checksums_between(&old, context.target_template()).is_empty();
        planner.input.kept().all(|member| !member.is_old())
            && !context.holds_or_orders(false)
            && context.template(id).is_some_and(differs)
    };
    let proven = planner.completed.filter(|id| shares.contains_key(id));
    let home = proven.or(largest_old).filter(|id| !is_outdated(id)).or(target);
    if let Some(share) = home.and_then(|id| shares.get_mut(id)) {
        share.share += room;
    }
}

/// Under `Recreate`, an added pod has the version of those that are there, once they have only one.
fn grow_beside(shares: &mut BTreeMap<&str, Share>, planner: &WorkloadPlanner, room: usize) {
    let mut owning = shares.values_mut().filter(|share| share.owned > 0);
    if let (Some(only), None) = (owning.next(), owning.next())
        && (planner.context.aborted().is_none()
            || planner.input.kept().all(|member| !member.is_old()))
        && planner
            .input
            .kept()
            .all(|member| !(member.pod.is_in_flight() || member.is_old() && member.in_turn()))
    {
        only.share += room;
    }
}

/// The surge of a rollout that Kubernetes began must not take the places of old pods that cannot be created for now.
fn keep_places_open(shares: &mut BTreeMap<&str, Share>, planner: &WorkloadPlanner) -> usize {
    let target = planner.target_id().and_then(|id| shares.get(id));
    let surge = target.map_or(0, |it| it.unready.saturating_sub(planner.budget));
    let is_refused =
        |id: &&str| planner.context.revision(id).is_some_and(|it| it.refusal.is_some());
    let completed = planner.completed.filter(is_refused).filter(|_| !planner.input.target_serves());
    let Some(share) =
        completed.filter(|_| !planner.input.goal.is_rollback()).and_then(|id| shares.get_mut(id))
    else {
        return 0;
    };
    let places = share.lost().min(surge);
    share.share += places;
    places
}

fn shrink(shares: &mut BTreeMap<&str, Share>, planner: &WorkloadPlanner, mut surplus: usize) {
    type Spare = fn(&Share) -> usize;
    let scaled_down: Spare =
        |it| it.owned.saturating_sub(it.set.size.saturating_sub(it.arriving + it.stand_ins));
    let unready: Spare = |it| it.unready;
    let released: Spare = |it| it.released;
    let all: Spare = |it| it.owned;
    let (old, new) = (false, true);
    // An old pod that is down may recover, which a target that has never served is less likely to.
    let (target, worse) =
        (planner.target_id(), if planner.input.target_serves() { old } else { new });
    let first = [(old, scaled_down), (new, scaled_down), (worse, unready), (!worse, unready)];
    for (is_target, spare) in first.into_iter().chain([(old, released), (new, all), (old, all)]) {
        for (_, share) in shares.iter_mut().filter(|(id, _)| (Some(**id) == target) == is_target) {
            let taken =
                spare(share).saturating_sub(share.owned.saturating_sub(share.share)).min(surplus);
            share.share -= taken;
            surplus -= taken;
        }
    }
}

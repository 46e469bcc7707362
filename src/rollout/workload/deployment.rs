//! What only a Deployment needs: its ReplicaSets' sizes, and its progress deadline.
//!
//! A set's controller sees a move as a pod too many or too few. So pods move only between closed sets, whose controller
//! is refused, and a set opens again once its status shows that the controller has caught up.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use jiff::SignedDuration;

use super::{
    planner::WorkloadPlanner,
    recreate::recreates,
    shares::{Share, shares},
};
use crate::{
    api::{DrivenBy, Grant, Phase, Progress, Reason},
    rollout::{
        engine::{Holds, Member, Mode, Queue},
        write::{PodWrite, Write},
    },
    view::{Counts, Kind, ReplicaSet, Revision, Workload},
};

/// Other kinds have none.
#[derive(Default)]
pub struct Sets<'a> {
    shares: BTreeMap<&'a str, Share>,
    /// The webhooks keep the Deployment's controller from sizing them.
    are_guarded: bool,
    /// A pod is about to move, or to be deleted by the driver.
    must_close: bool,
}

impl<'a> Sets<'a> {
    pub fn new(
        planner: &WorkloadPlanner<'a>,
        holds: &Holds,
        mode: Mode,
        queue: &Queue,
        writes: &[(&Member, PodWrite)],
    ) -> Self {
        let context = planner.context;
        if context.workload.kind != Kind::Deployment {
            return Self::default();
        }
        let arriving = Vec::from_iter(writes.iter().filter_map(|it| destination(planner, it)));
        let is_engaged =
            context.ledger.as_ref().is_some_and(|it| it.spec.driven_by == DrivenBy::Pitstop);
        Self {
            shares: shares(planner, holds, mode, queue, &arriving),
            are_guarded: is_engaged && context.enabled,
            must_close: writes.iter().any(|(_, write)| write.moves_or_removes()),
        }
    }

    /// How many pods the set of that revision is to create.
    pub fn expected(&self, revision: Option<&str>) -> usize {
        revision.and_then(|id| self.shares.get(id)).map_or(0, Share::expected)
    }

    /// A pod moves only once its new set has grown for it.
    pub fn are_ready_for(&self, planner: &WorkloadPlanner, write: &(&Member, PodWrite)) -> bool {
        let is_open = self.are_guarded && planner.context.revisions.iter().any(|it| it.is_open());
        let has_room = |to| {
            self.are_guarded
                && self.shares.get(to).is_some_and(Share::is_sized)
                && (!recreates(planner.context) || self.shares.values().all(Share::is_sized))
        };
        !(is_open && write.1.moves_or_removes()) && destination(planner, write).is_none_or(has_room)
    }

    /// A pod's place passes to the target through its grant, which must last until the sets have their sizes
    /// and the successor is there. Otherwise that one is taken for a stand-in, and the old set fills the place.
    pub fn grants_to_keep(&self, planner: &WorkloadPlanner) -> Vec<(String, Grant)> {
        let target = planner.input.goal.revision.filter(|it| it.refusal.is_none());
        let awaits_successor = planner.successors_to_come() > 0
            && planner.context.policy.is_some()
            && self.expected(target.map(|it| &*it.id)) > 0;
        if !self.are_guarded || (!awaits_successor && self.shares.values().all(Share::is_sized)) {
            return Vec::new();
        }
        planner.vacated.iter().copied().map(|(uid, grant)| (uid.clone(), grant.clone())).collect()
    }

    /// The driver has yet to put them in order, or to take back a failure that it has reported.
    pub fn need_the_driver(&self, workload: &Workload) -> bool {
        let are_settled = self.shares.values().all(|it| it.is_sized() && it.is_counted());
        self.are_guarded
            && (!are_settled || self.must_close || (workload.is_marked_failed && !workload.paused))
    }

    pub fn writes(&self, planner: &WorkloadPlanner, progress: &Progress) -> Vec<Write> {
        if !self.are_guarded {
            return Vec::new();
        }
        let (workload, sets) = (&planner.context.workload, &planner.context.revisions);
        let sets = || sets.iter().filter_map(|it| Some((it, it.set?, self.shares.get(&*it.id)?)));
        // A set may be creating or deleting a pod unseen. So it closes to take another size, until that is known.
        let is_known = |(it, set, share): (&Arc<Revision>, ReplicaSet, &Share)| {
            let is_kept = share.is_sized();
            (it.is_open() && is_kept)
                || (share.is_counted() && (is_kept || set.size == share.owned))
        };
        let may_open = !self.must_close && sets().all(is_known);
        let scale = sets().filter_map(|(revision, set, share)| {
            let is_early = share.grows() && share.awaits_termination;
            let size = if is_early { set.size } else { share.size() };
            let open = !self.must_close
                && is_to_open(planner, revision, share)
                && ((revision.is_open() && size == set.size)
                    || (may_open && share.leads_to_size()));
            // A stale `desired-replicas` on a set with pods makes the Deployment's controller ignore the next template.
            let is_stale = set.size > 0 && set.desired_replicas != Some(workload.replicas);
            (size != set.size || open != revision.is_open() || is_stale).then(|| Write::Scale {
                workload: workload.clone(),
                set: revision.clone(),
                size,
                open,
            })
        });
        progress_write(planner, progress).into_iter().chain(scale).collect()
    }
}

/// Between turns a set stays open, so that a lost pod need not wait for the driver.
fn is_to_open(planner: &WorkloadPlanner, set: &Revision, share: &Share) -> bool {
    let context = planner.context;
    let is_idle = context.stored().is_some_and(|it| it.grants.turns.is_empty())
        && context.aborted().is_none_or(|_| planner.target_id() == Some(&set.id));
    match share.share.cmp(&share.owned) {
        Ordering::Less => true,
        Ordering::Equal => share.owned > 0 && is_idle && !share.awaits_termination,
        Ordering::Greater => !share.awaits_termination,
    }
}

/// The revision whose set the write moves its pod to.
fn destination<'a>(
    planner: &WorkloadPlanner<'a>,
    (member, write): &(&Member, PodWrite),
) -> Option<&'a str> {
    match write {
        PodWrite::Edit(edit) if edit.owner.is_some() => planner.detail(member).revision,
        _ => None,
    }
}

/// A deliberate hold must not run into the progress deadline. A failing release must.
fn progress_write(planner: &WorkloadPlanner, progress: &Progress) -> Option<Write> {
    let (workload, phase) = (&planner.context.workload, progress.phase);
    let Counts { replicas, updated, available, .. } = workload.counts;
    if let Some(why) = planner.context.aborted() {
        // While every pod serves on the template, its controller would take the mark off again at once.
        let is_rolled_out = [replicas, updated, available] == [workload.replicas; 3];
        let is_due = progress.reason != Some(Reason::RollingBack)
            && !workload.is_marked_failed
            && !is_rolled_out;
        return is_due.then(|| Write::ReportFailure(workload.clone(), why.into()));
    }
    // Its controller says only once that a rollout has begun. If that write is lost, no deadline ever runs,
    // and the controller spins.
    let has_missed_start = workload.has_progressed && updated < replicas && workload.is_observed();
    let interval = (workload.progress_deadline / 3).max(SignedDuration::from_secs(2));
    let is_due = || {
        phase == Some(Phase::Held)
            && workload
                .last_progress
                .is_some_and(|last| planner.input.clock.elapsed(last, interval))
    };
    (!workload.paused && (has_missed_start || workload.is_marked_failed || is_due()))
        .then(|| Write::ReportProgress(workload.clone()))
}

/// The time that a rollout has waited behind thousands of others must not count towards its deadline either.
pub fn extend_progress_deadline(planner: &WorkloadPlanner, progress: &Progress) -> Option<Write> {
    let (context, workload) = (planner.context, &planner.context.workload);
    let last = workload.last_progress.filter(|_| workload.kind == Kind::Deployment)?;
    let has_waited = match context.stored().and_then(|it| it.sets.seen_engaged) {
        Some(began) => began.duration_since(last) > workload.progress_deadline / 10,
        None => context.stored_driven_by() != DrivenBy::Pitstop,
    };
    let is_due = has_waited
        && !workload.paused
        && progress.phase != Some(Phase::Blocked)
        && planner.are_untouched()
        && planner.input.clock.elapsed(last, workload.progress_deadline / 3 * 2);
    is_due.then(|| Write::ReportProgress(workload.clone()))
}

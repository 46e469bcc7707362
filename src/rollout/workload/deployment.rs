//! What only a Deployment needs: its ReplicaSets' sizes, and its progress deadline.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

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
    view::{Counts, Kind, Sizing, WATCH_LAG},
};

/// Other kinds have none.
#[derive(Default)]
pub struct Sets<'a> {
    shares: BTreeMap<&'a str, Share>,
    /// The webhooks keep the Deployment's controller from sizing them.
    are_guarded: bool,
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
        let arriving = writes.iter().filter_map(|it| destination(planner, it));
        let arriving = Vec::from_iter(arriving.filter(|_| is_known_to_all(planner)));
        Self {
            shares: shares(planner, holds, mode, queue, &arriving),
            are_guarded: context.stored_driven_by() == DrivenBy::Pitstop && context.enabled,
        }
    }

    /// How many pods the set of that revision is to create.
    pub fn expected(&self, revision: Option<&str>) -> usize {
        revision.and_then(|id| self.shares.get(id)).map_or(0, Share::expected)
    }

    /// A pod moves only once its new set has grown for it.
    pub fn are_ready_for(&self, planner: &WorkloadPlanner, write: &(&Member, PodWrite)) -> bool {
        destination(planner, write).is_none_or(|to| {
            is_known_to_all(planner)
                && self.shares.get(to).is_some_and(Share::is_sized)
                && (!recreates(planner.context) || self.shares.values().all(Share::is_sized))
        })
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

    pub fn are_moving(&self) -> bool {
        self.are_guarded && !self.shares.values().all(Share::is_settled)
    }

    /// The sets stay guarded after the last move, until a driver that had not seen it can no longer resize one.
    pub fn quiet_since(&self, planner: &WorkloadPlanner) -> Option<Timestamp> {
        let clock = planner.input.clock;
        let since = planner.context.stored()?.sets.quiet_since.unwrap_or(clock.now);
        (self.are_guarded && !self.shares.is_empty() && !clock.elapsed(since, WATCH_LAG))
            .then_some(since)
    }

    pub fn writes(&self, planner: &WorkloadPlanner, progress: &Progress) -> Vec<Write> {
        if !self.are_guarded {
            return Vec::new();
        }
        let mut writes = Vec::from_iter(progress_write(planner, progress));
        // Once quiet, another driver may have let go. Ending the quiet in the ledger finds that out first.
        if planner.context.stored().is_some_and(|it| it.sets.quiet_since.is_none())
            && is_known_to_all(planner)
        {
            writes.extend(self.scale_writes(planner));
        }
        writes
    }

    pub fn into_shares(self) -> BTreeMap<String, Share> {
        self.shares.into_iter().map(|(id, share)| (id.into(), share)).collect()
    }

    /// A stale `desired-replicas` on a set with pods makes the Deployment's controller ignore the next template.
    fn scale_writes(&self, planner: &WorkloadPlanner) -> Vec<Write> {
        let workload = &planner.context.workload;
        let ours = Sizing {
            newest_pod: planner
                .rollout
                .pods
                .iter()
                .map(|it| it.meta.version)
                .max()
                .unwrap_or_default(),
            generation: workload.meta.generation,
            at: planner.input.clock.now,
        };
        // With older pods or an older Deployment than the last driver saw, this one would undo its sizes.
        if was_just_sized(planner, |it| {
            it.newest_pod > ours.newest_pod || it.generation > ours.generation
        }) {
            return Vec::new();
        }
        let writes = planner.context.revisions.iter().filter_map(|revision| {
            let (set, share) = revision.set.zip(self.shares.get(&*revision.id))?;
            let is_stale = set.size > 0 && set.desired_replicas != Some(workload.replicas);
            let is_early = share.grows() && share.awaits_termination;
            ((!share.is_sized() || is_stale) && !is_early).then(|| Write::Scale {
                workload: workload.clone(),
                set: revision.clone(),
                size: share.size(),
                mark: ours.mark(),
            })
        });
        writes.collect()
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

/// Every replica should know that a rollout is on before a pod moves or a set is sized, or it would let a stale
/// request through.
fn is_known_to_all(planner: &WorkloadPlanner) -> bool {
    let seen = planner.context.ledger.as_ref().and_then(|ledger| ledger.spec.sets.seen_engaged);
    seen.is_some_and(|at| planner.input.clock.elapsed(at, WATCH_LAG))
}

fn was_just_sized(planner: &WorkloadPlanner, is_newer: impl Fn(&Sizing) -> bool) -> bool {
    let mut sizings = planner.context.revisions.iter().filter_map(|set| set.last_sizing());
    // The mark drops the fraction of its second.
    let memory = WATCH_LAG + SignedDuration::from_secs(1);
    sizings.any(|theirs| is_newer(&theirs) && !planner.input.clock.elapsed(theirs.at, memory))
}

pub fn is_sized_for_newer_pods(planner: &WorkloadPlanner) -> bool {
    was_just_sized(planner, |theirs| theirs.newest_pod > planner.rollout.pods_seen)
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

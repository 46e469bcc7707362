//! A missing pod comes back on the version that it had. If it does not, its place passes to the target.

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::planner::WorkloadPlanner;
use crate::{
    api::{Creation, DrivenBy, Hold},
    rollout::engine::Holds,
    view::{Fit, Kind, Placement, Revision},
};

/// A controller that can create the pod has done so by then.
const TO_COME_BACK: SignedDuration = SignedDuration::from_secs(10);
/// A StatefulSet may ask for more pods than a ledger could name.
const MOST_AHEAD: usize = 500;
const TO_BE_BLOCKED: SignedDuration = SignedDuration::from_secs(30);

/// Since when a place has been empty, as the ledger should have it. The controller must agree, as a watch may be late.
pub fn since(planner: &WorkloadPlanner) -> Option<Timestamp> {
    let (context, input) = (planner.context, &planner.input);
    let is_empty = if context.workload.kind == Kind::Deployment {
        // At rest its ReplicaSet's condition tells, which saves two writes for each eviction.
        let counted: usize = context.revisions.iter().filter_map(|it| Some(it.set?.counted)).sum();
        let has_them = counted >= input.members.len() + input.counts.missing;
        input.counts.missing > 0 && !has_them && context.stored_driven_by() == DrivenBy::Pitstop
    } else {
        let leaving = planner.rollout.pods.iter().filter(|pod| !pod.is_live()).count();
        input.counts.missing > leaving
            && context.workload.counts.replicas < context.workload.replicas
    };
    // A closed set cannot fill it.
    let may_fill =
        |it: &Arc<Revision>| it.set.is_none_or(|set| it.is_open() && set.size > set.counted);
    let begun = context.revisions.iter().any(may_fill).then_some(input.clock.now);
    context
        .stored()
        .and_then(|it| it.missing_since)
        .or(begun)
        .filter(|_| is_empty && context.policy.is_some())
}

/// How many of the empty places are for the target now. Until it serves, a Deployment gives up only its budget, and
/// tries the rest with stand-ins.
pub fn places_for_target(planner: &WorkloadPlanner, holds: &Holds) -> usize {
    let open = open_places(planner, holds);
    if planner.context.workload.kind != Kind::Deployment || planner.input.target_serves() {
        return open;
    }
    open.min(planner.room_on_target(0))
}

/// The ordinals or nodes among those places.
pub fn slots_for_target(planner: &WorkloadPlanner, holds: &Holds) -> Vec<String> {
    let (context, workload) = (planner.context, &planner.context.workload);
    let places = places_for_target(planner, holds);
    let all = match workload.kind {
        _ if places == 0 => return Vec::new(),
        Kind::StatefulSet => Vec::from_iter(
            (workload.first_ordinal..=u32::MAX)
                .take(workload.replicas.min(planner.rollout.pods.len() + MOST_AHEAD))
                .skip(workload.partition() as usize)
                .map(|it| it.to_string()),
        ),
        Kind::DaemonSet => {
            let placement = Placement::of(&workload.template);
            let nodes =
                planner.rollout.nodes.values().filter(|it| placement.fit(it) == Fit::Wanted);
            nodes.map(|it| it.meta.name.clone()).collect()
        }
        _ => return Vec::new(),
    };
    let filled = BTreeSet::from_iter(planner.rollout.pods.iter().filter_map(|it| context.slot(it)));
    let is_free = |slot: &String| {
        !filled.contains(slot) && planner.slots.get(slot).map(String::as_str) != planner.target_id()
    };
    all.into_iter().filter(is_free).take(places).collect()
}

/// How many places the old version does not fill, and the holds let the target have.
pub fn open_places(planner: &WorkloadPlanner, holds: &Holds) -> usize {
    let (context, input) = (planner.context, &planner.input);
    let old_sets = context.revisions.iter().filter(|it| Some(&*it.id) != planner.target_id());
    let is_refused = old_sets.into_iter().any(|it| it.refusal.is_some());
    let newest_old = input.kept().filter(|it| it.is_old()).filter_map(|it| it.pod.meta.created);
    // A StatefulSet may be waiting for a pod before it creates the next, which must not take a canary's place.
    let is_in_line = context.workload.kind == Kind::StatefulSet
        && holds.allowed.new < input.counts.missing as i64;
    let before = || input.kept().filter(|_| is_in_line);
    let available =
        before().filter_map(|it| it.pod.ready_since?.checked_add(context.workload.min_ready).ok());
    let is_late =
        since(planner).filter(|_| before().all(|it| it.is_available())).is_some_and(|at| {
            let at = newest_old.chain(available).fold(at, Timestamp::max);
            // With no pod to wake its controller by, a place that was empty already must not wait.
            (at < input.stage.since && context.workload.kind != Kind::Deployment)
                || input.clock.elapsed(at, TO_COME_BACK)
        });
    if !(is_refused || is_late) || !lets_new_pods_pass(planner, holds) {
        return 0;
    }
    let granted = input.kept().filter(|it| it.is_old() && it.is_granted_target()).count();
    let allowed = usize::try_from(holds.allowed.new).unwrap_or(0).saturating_sub(granted);
    allowed.min(input.counts.missing)
}

/// When to wake a controller whose creates have been refused, and which may wait for many minutes.
pub fn next_nudge(planner: &WorkloadPlanner) -> Option<Timestamp> {
    let now = planner.input.clock.now;
    let delay = now.duration_since(since(planner)?) / 10;
    let delay = delay.clamp(SignedDuration::from_secs(1), TO_BE_BLOCKED);
    (planner.context.workload.kind != Kind::Deployment).then(|| now + delay)
}

/// Only a hold that counts pods can tell whether a new one is within it.
fn lets_new_pods_pass(planner: &WorkloadPlanner, holds: &Holds) -> bool {
    let input = &planner.input;
    let pulls = || input.goal.pulls.into_iter().flat_map(|it| it.values());
    let cannot_pull = || pulls().any(|it| it.failure.as_ref().is_some_and(|it| it.tried));
    holds.hold.is_none_or(Hold::counts_pods)
        && planner.context.policy.as_ref().is_some_and(|it| it.defect.is_none())
        && !input.goal.is_manual()
        && (input.goal.passes_holds() || input.spec.strategy.selector.is_none())
        && planner.failed_trial().is_none()
        && (input.target_serves() || !cannot_pull())
}

/// Why pods have been missing for long, in the API server's words where those are known.
pub fn trouble(planner: &WorkloadPlanner) -> Option<String> {
    let (context, input) = (planner.context, &planner.input);
    let sets =
        planner.input.goal.revision.into_iter().chain(context.revisions.iter().map(|it| &**it));
    let refusal = sets.into_iter().find_map(|set| set.refusal.as_deref());
    let last_progress = context.workload.last_progress;
    if let Some(why) =
        refusal.filter(|_| last_progress.is_none_or(|at| input.clock.elapsed(at, TO_COME_BACK)))
    {
        return Some(format!("a pod cannot be created: {why}"));
    }
    // A StatefulSet may be waiting for a pod before it creates the next.
    let newest = input.kept().filter_map(|it| it.pod.meta.created.max(it.pod.ready_since));
    let is_late = input.clock.elapsed(newest.fold(since(planner)?, Timestamp::max), TO_BE_BLOCKED);
    (is_late && input.kept().all(|it| it.is_available())).then(|| {
        let mut previews = planner.previews();
        let refusal = previews.find(|it| it.new != Creation::Accepted && !it.message.is_empty());
        let why = refusal.map_or("their controller's events say why", |it| &it.message);
        let (missing, size) = (input.counts.missing, input.counts.wanted);
        format!("{missing} of {size} pods have not been created: {why}")
    })
}

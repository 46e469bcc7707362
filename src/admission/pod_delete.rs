//! Refuses the deletes by which a controller would roll a workload out, and lets every other one through.

use super::{
    freshness::Freshness,
    replica_set::guarded_set,
    request::{CONTROLLER_MANAGER, Request},
    verdict::Verdict,
    view::{Case, Outcome, View},
};
use crate::{
    api::marks,
    rollout::engine::hooks::Moment,
    view::{ActionState, Fit, Kind, Placement, Pod, Turn},
};

pub(super) fn review(request: &Request, pod: &Pod, plain: bool, view: &View) -> Outcome {
    // The garbage collector and the evictors can share that user name.
    let is_clean_up = request.user == CONTROLLER_MANAGER && (!plain || pod.disrupted);
    if is_clean_up || !pod.is_live() || pod.is_ignored() {
        return Ok(Verdict::allow());
    }
    if is_from_former_owner(request, pod, view)? {
        return Ok(Verdict::deny(format!(
            "pod {:?} is held, and the workload that would replace it is being deleted. This refusal is expected",
            pod.meta.name
        )));
    }
    let is_allowed = if pod.is_in_a_set() {
        guarded_set(request, pod, view)?.is_none_or(|set| set.is_open)
    } else {
        view.controllers_case(request, pod)?.map_or(Ok(true), |case| may_go(&case, pod, view))?
    };
    if is_allowed {
        return Ok(Verdict::allow());
    }
    let context = view.managed_owner(&pod.meta).and_then(|key| view.snapshot.context(&key));
    let governor = context.map(|it| format!(" under {}", it.governor())).unwrap_or_default();
    Ok(Verdict::deny(format!(
        "pod {:?} need not be deleted: Pitstop upgrades it in its turn{governor}. This refusal is expected",
        pod.meta.name,
    )))
}

/// A controller deletes by name from its cache, which may not show yet that the workload has orphaned the pod.
fn is_from_former_owner(request: &Request, pod: &Pod, view: &View) -> Outcome<bool> {
    let mut kinds = [Kind::StatefulSet, Kind::DaemonSet].into_iter();
    if !pod.meta.labels.contains_key(marks::HELD)
        || !kinds.any(|kind| request.is_from_pod_controller(kind))
    {
        return Ok(false);
    }
    let Some(key) = view.snapshot.controlling_workload(&pod.meta) else {
        return Ok(pod.meta.owner.is_none());
    };
    view.require(Freshness::Confirmed, &key)?;
    Ok(view.snapshot.is_managed(&key)
        && view.snapshot.workload(&key).is_none_or(|it| it.meta.terminating))
}

/// The controller has a reason of its own: a scale-down, or a node that should not have the pod.
fn is_unwanted(case: &Case, pod: &Pod, view: &View) -> bool {
    let workload = &case.context.workload;
    let is_alone =
        view.fresh_pods.is_some_and(|pods| pods.iter().all(|it| it.meta().uid == pod.meta.uid));
    match (workload.kind, &pod.node) {
        (Kind::StatefulSet, _) => {
            pod.ordinal().is_none_or(|ordinal| workload.index_of(ordinal).is_none())
        }
        (_, None) => true,
        (_, Some(node)) => match view.snapshot.node(node) {
            Some(node) => {
                Placement::of(&workload.template).fit(node) == Fit::Unwanted
                    || (!is_alone && case.plan.admission.duplicates.contains(&pod.meta.uid))
            }
            None => view.snapshot.server.is_some(),
        },
    }
}

fn may_go(case: &Case, pod: &Pod, view: &View) -> Outcome<bool> {
    let context = &case.context;
    if is_unwanted(case, pod, view) {
        return Ok(true);
    }
    if case.is_held(view)? {
        let is_quiet =
            !context.runs_before_stop() || Moment::BeforeStop.due(context.hooks(), pod).is_none();
        // A pod that does not lead has no hand-over to make.
        let follows = || {
            context.has_leader()
                && context.stage().is_some_and(|it| !it.leaders.contains(&pod.meta.uid))
        };
        let has_acted = |turn: &Turn| match turn.before_drain {
            ActionState::Due => context.hooks().before_drain.is_none() || follows(),
            ref state => *state == ActionState::Passed,
        };
        return Ok(context.workload.surges_per_node()
            && pod.own_turn().is_some_and(has_acted)
            && is_quiet);
    }
    // The controller deletes by name from a cache, so this may be meant for the pod as it was.
    Ok(context.target().is_none_or(|target| context.known_as(pod) != Some(&target.id)))
}

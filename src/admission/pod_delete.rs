//! Refuses the deletes by which a controller would roll a workload out, and lets every other one through.

use super::{
    freshness::Freshness,
    request::{CONTROLLER_MANAGER, Request},
    verdict::Verdict,
    view::{Case, Outcome, View},
};
use crate::{
    api::{DrivenBy, marks},
    rollout::{Share, engine::hooks::Moment},
    view::{Fit, Kind, Placement, Pod, WATCH_LAG},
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
    let Some(case) = view.controllers_case(request, pod)? else { return Ok(Verdict::allow()) };
    let allowed = match case.key.kind {
        Kind::Deployment => is_above_share(&case, pod, view)?,
        _ => may_go(&case, pod, view)?,
    };
    Ok(if allowed {
        Verdict::allow()
    } else {
        Verdict::deny(format!(
            "pod {:?} need not be deleted: Pitstop upgrades it in its turn under {}. This refusal is expected",
            pod.meta.name,
            case.context.governor(),
        ))
    })
}

/// A controller deletes by name from its cache, which may not show yet that the workload has orphaned the pod.
fn is_from_former_owner(request: &Request, pod: &Pod, view: &View) -> Outcome<bool> {
    let mut kinds = [Kind::StatefulSet, Kind::DaemonSet].into_iter();
    if !pod.meta.labels.contains_key(marks::HELD)
        || !kinds.any(|kind| request.is_from_pod_controller(kind))
    {
        return Ok(false);
    }
    let Some(key) = view.managed_owner(&pod.meta) else { return Ok(pod.meta.owner.is_none()) };
    let is_leaving = view.snapshot.workload(&key).is_none_or(|it| it.meta.terminating);
    if is_leaving {
        view.require(Freshness::Live, &key, None)?;
    }
    Ok(is_leaving)
}

fn is_above_share(case: &Case, pod: &Pod, view: &View) -> Outcome<bool> {
    if !case.is_engaged() {
        return Ok(true);
    }
    let shares = &case.plan.admission.shares;
    let own = case.context.known_as(pod).and_then(|id| shares.get(id));
    // A set that deletes a pod which has moved away waits five minutes to see it go.
    let source = pod.record.as_ref().and_then(|record| shares.get(&*record.from));
    let is_stale = own.into_iter().chain(source).any(|share| share.counts_moved_pod);
    let is_current = case.plan.is_about(&case.context.workload.meta);
    // A delete that the cache has not seen may have taken the surplus already.
    let may_be_taken = !shares.values().all(Share::is_intact);
    if case.plan.admission.driven_by == DrivenBy::Pitstop
        && is_current
        && (is_stale || may_be_taken || own.is_some_and(|it| it.owned <= it.share))
    {
        return Ok(false);
    }
    view.require(Freshness::Live, &case.key, None)?;
    Ok(!case.plan.admission.misses_pods && !may_be_taken)
}

/// The cache may not know yet of the scale-up, the node or the eviction that a young pod was made for.
pub(super) fn is_settled(pod: &Pod, view: &View) -> bool {
    pod.meta.created.is_none_or(|at| view.now.duration_since(at) > WATCH_LAG)
}

/// The controller has a reason of its own: a scale-down, or a node that should not have the pod.
fn is_unwanted(case: &Case, pod: &Pod, view: &View) -> bool {
    let workload = &case.context.workload;
    match (workload.kind, &pod.node) {
        (Kind::StatefulSet, _) => {
            pod.ordinal().is_none_or(|ordinal| workload.index_of(ordinal).is_none())
        }
        (_, None) => true,
        (_, Some(node)) => match view.snapshot.node(node) {
            Some(node) => {
                Placement::of(&workload.template).fit(node) == Fit::Unwanted
                    || (case.plan.admission.duplicates.contains(&pod.meta.uid)
                        && is_settled(pod, view))
            }
            None => view.freshness >= Freshness::Confirmed && view.snapshot.server.is_some(),
        },
    }
}

fn may_go(case: &Case, pod: &Pod, view: &View) -> Outcome<bool> {
    let context = &case.context;
    let is_upgraded =
        context.target().is_some_and(|target| context.known_as(pod) == Some(&target.id));
    if is_settled(pod, view) && is_upgraded && !case.is_engaged() && is_unwanted(case, pod, view) {
        return Ok(true);
    }
    // After a refusal the controller backs off, so a stale one would stall a scale-down.
    let node = if case.key.kind == Kind::DaemonSet { pod.node.as_deref() } else { None };
    view.require(Freshness::Confirmed, &case.key, node)?;
    if is_unwanted(case, pod, view) {
        return Ok(true);
    }
    if case.plan.admission.driven_by == DrivenBy::Pitstop {
        let is_quiet =
            !context.runs_before_stop() || Moment::BeforeStop.due(context.hooks(), pod).is_none();
        return Ok(context.workload.surges_per_node() && pod.own_turn().is_some() && is_quiet);
    }
    if !case.is_left_to_kubernetes() {
        view.require(Freshness::Live, &case.key, node)?;
    }
    // The controller deletes by name from a cache, so this may be meant for the pod as it was.
    Ok(!is_upgraded)
}

//! Holds a Deployment by keeping its controller from resizing the ReplicaSets. The driver sizes them instead.

use super::{
    freshness::Freshness,
    request::Request,
    verdict::{Patch, Verdict},
    view::{Case, Outcome, View},
};
use crate::{
    api::DrivenBy,
    view::{ReplicaSet, Revision},
};

fn controllers_case<'a>(
    request: &Request,
    set: &Revision,
    view: &View<'a>,
) -> Outcome<Option<Case<'a>>> {
    match view.managed_owner(&set.meta) {
        Some(key) if request.is_from("deployment-controller") => view.case(key),
        _ => Ok(None),
    }
}

pub(super) fn review(
    request: &Request,
    old: Option<&Revision>,
    new: &Revision,
    view: &View,
) -> Outcome {
    let stored = old.and_then(|old| old.set).unwrap_or_default();
    let wanted = new.set.unwrap_or_default();
    let resizes = wanted.size != stored.size;
    let promotes = old.is_some_and(|old| new.number > old.number);
    if !resizes && !promotes {
        return Ok(Verdict::allow());
    }
    let Some(case) = controllers_case(request, new, view)? else { return Ok(Verdict::allow()) };

    // The set has all the pods before and after, so this is plain scaling.
    let has_all = |set: ReplicaSet| set.desired_replicas == Some(set.size);
    if !case.is_engaged() && !promotes && stored.size > 0 && has_all(stored) && has_all(wanted) {
        return Ok(Verdict::allow());
    }
    // A write let through on a stale view starts a native rollout that nothing stops.
    view.require(Freshness::Confirmed, &case.key, None)?;
    let holds = case.plan.admission.driven_by == DrivenBy::Pitstop;
    if promotes || !(holds || case.is_left_to_kubernetes()) {
        view.require(Freshness::Live, &case.key, None)?;
    }
    // After a quick undo the controller may still be rolling out the template that was given up.
    let workload = &case.context.workload;
    let is_outdated = match new.template == workload.template {
        true => wanted.size < stored.size.min(workload.replicas) && !has_all(wanted),
        false => wanted.size > stored.size,
    };
    let is_at_rest =
        case.plan.admission.driven_by == DrivenBy::Nobody && case.context.policy.is_some();
    if !(holds || (is_at_rest && is_outdated)) {
        return Ok(Verdict::allow());
    }
    // Once this set is the newest, `kubectl rollout status` takes its Ready pods for done.
    if promotes
        && case.plan.admission.shares.get(&new.id).is_some_and(|share| share.has_misleading_pod)
    {
        return Ok(Verdict::deny(format!(
            "ReplicaSet {:?} has a pod that Pitstop is still changing under {}. This refusal is expected",
            new.meta.name,
            case.context.governor(),
        )));
    }
    Ok(Verdict { patch: resizes.then_some(Patch::SetSize(stored.size)), ..Verdict::allow() })
}

/// For a held set. A write that still needs the patch has slipped past the mutating webhook, which fails open.
pub(super) fn confirm(
    request: &Request,
    old: Option<&Revision>,
    new: &Revision,
    view: &View,
) -> Outcome {
    let verdict = review(request, old, new, view)?;
    Ok(match verdict.patch {
        Some(_) => Verdict::deny(format!(
            "ReplicaSet {:?} is held by Pitstop. This refusal is expected",
            new.meta.name
        )),
        None => verdict,
    })
}

/// Once the last completed version's set is empty, the Deployment's controller or a clean-up job may prune it. Pods
/// can go back, or be added, only to a set that exists.
pub(super) fn keep(set: &Revision, view: &View) -> Outcome {
    let Some(key) = view.managed_owner(&set.meta) else { return Ok(Verdict::allow()) };
    let Some(case) = view.case(key)? else { return Ok(Verdict::allow()) };
    let context = &case.context;
    let is_needed = context.policy.is_some()
        && case.is_engaged()
        && context
            .stored()
            .is_some_and(|ledger| ledger.versions.completed.as_ref() == Some(&set.id))
        && context.applied().is_none_or(|applied| applied.id != set.id);
    if !is_needed {
        return Ok(Verdict::allow());
    }
    Ok(Verdict::deny(format!(
        "ReplicaSet {:?} has the last completed version, which the release under {} may go back to. This refusal is expected",
        set.meta.name,
        context.governor(),
    )))
}

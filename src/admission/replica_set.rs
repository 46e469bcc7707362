//! Holds a Deployment by keeping its controller from resizing the ReplicaSets. The driver sizes them instead.

use super::{
    freshness::{Freshness, LiveRead},
    request::Request,
    verdict::{Patch, Verdict},
    view::{Case, Outcome, View},
};
use crate::{
    api::DrivenBy,
    snapshot::{Object, Resource},
    view::{Clock, Gate, Kind, OwnStrategy, Pod, ReplicaSet, Revision, health},
};

/// A ReplicaSet while Pitstop drives its Deployment's rollout.
pub(super) struct GuardedSet {
    pub deployment: String,
    /// Its controller may create and delete pods.
    pub is_open: bool,
    /// The release is aborted, and this is not the way back. It may be open only to shrink.
    pub is_given_up: bool,
}

/// For a request by the controller of the pod's set.
pub(super) fn guarded_set(
    request: &Request,
    pod: &Pod,
    view: &View,
) -> Outcome<Option<GuardedSet>> {
    let owner = pod.meta.owner.as_ref().filter(|it| it.kind == "ReplicaSet");
    let Some(owner) = owner.filter(|_| request.is_from_pod_controller(Kind::Deployment)) else {
        return Ok(None);
    };
    if view.freshness < Freshness::Confirmed {
        return Err(LiveRead::ReplicaSet(owner.name.clone()));
    }
    let get = |resource, name| view.snapshot.get(resource, &pod.meta.namespace, name);
    let Some(Object::Revision(set)) = get(Resource::ReplicaSets, &owner.name) else {
        return Ok(None);
    };
    let own = set.meta.owner.as_ref().and_then(|it| get(Resource::Ledgers, &it.uid));
    let own = own.cloned().and_then(Object::into_ledger);
    // A Deployment that was made anew around its sets has yet to take its predecessor's over.
    let key = view.snapshot.controlling_workload(&set.meta).filter(|_| own.is_none());
    let context = key.and_then(|it| view.snapshot.context(&it)).filter(|it| it.policy.is_some());
    let ledger = own.as_ref().map(|it| &it.spec).or(context.as_ref().and_then(|it| it.stored()));
    Ok(ledger.filter(|it| it.driven_by == DrivenBy::Pitstop).map(|it| {
        let is_aborted = it.versions.stage.as_ref().is_some_and(|it| it.aborted.is_some());
        GuardedSet {
            is_given_up: is_aborted && it.versions.target.as_ref() != Some(&set.id),
            deployment: it.workload.name.clone(),
            is_open: set.is_open(),
        }
    }))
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
    if !(resizes || promotes) || !request.is_from("deployment-controller") {
        return Ok(Verdict::allow());
    }
    let Some(case) = view.confirmed_case(request)? else { return Ok(Verdict::allow()) };

    // The set has all the pods before and after, so this is plain scaling.
    let has_all = |set: ReplicaSet| set.desired_replicas == Some(set.size);
    if !case.is_engaged() && !promotes && stored.size > 0 && has_all(stored) && has_all(wanted) {
        return Ok(Verdict::allow());
    }
    let holds = case.is_held(view)?;
    // After a quick undo the controller may still be rolling out the template that was given up.
    let workload = &case.context.workload;
    let is_outdated = match new.template == workload.template {
        true => wanted.size < stored.size.min(workload.replicas) && !has_all(wanted),
        false => wanted.size > stored.size,
    };
    let is_at_rest =
        || case.plan.admission.driven_by == DrivenBy::Nobody && case.context.policy.is_some();
    let grows = wanted.size > stored.size;
    if !(holds || (is_outdated && is_at_rest()) || (grows && would_overlap(&case, new, view)?)) {
        return Ok(Verdict::allow());
    }
    if promotes {
        view.require(Freshness::Live, &case.key)?;
    }
    // Once this set is the newest, `kubectl rollout status` takes its Ready pods for done.
    if promotes && holds && has_misleading_pod(&case, new, view) {
        return Ok(Verdict::deny(format!(
            "ReplicaSet {:?} has a pod that Pitstop is still changing under {}. This refusal is expected",
            new.meta.name,
            case.context.governor(),
        )));
    }
    Ok(Verdict { patch: resizes.then_some(Patch::SetSize(stored.size)), ..Verdict::allow() })
}

/// Under `Recreate`, a controller that has not seen its own last write would start a second version.
fn would_overlap(case: &Case, set: &Revision, view: &View) -> Outcome<bool> {
    if case.context.workload.strategy != OwnStrategy::Recreate || case.context.policy.is_none() {
        return Ok(false);
    }
    view.require(Freshness::Live, &case.key)?;
    let mut others = case.context.revisions.iter().filter(|it| it.meta.name != set.meta.name);
    Ok(others.any(|it| it.set.is_some_and(|it| it.size > 0)))
}

/// One that is Ready, or could turn so, while it runs another template or configuration. After two patches in a row
/// the kubelet may start the first one's image, which can pass its probe before it is stopped.
fn has_misleading_pod(case: &Case, set: &Revision, view: &View) -> bool {
    let pods = view.rollout(&case.key).map(|it| it.pods).unwrap_or_default();
    pods.iter().filter(|pod| pod.is_live() && pod.meta.is_owned_by(&set.meta)).any(|pod| {
        let may_turn_ready =
            pod.gate != Gate::Closed && !health::old_containers_gone(pod, &Clock::new(view.now));
        (pod.is_in_flight() && (pod.ready || may_turn_ready))
            || case.context.stale_template(pod).is_some()
    })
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
pub(super) fn keep(request: &Request, set: &Revision, view: &View) -> Outcome {
    let Some(case) = view.confirmed_case(request)? else { return Ok(Verdict::allow()) };
    let context = &case.context;
    let is_needed = context.policy.is_some()
        && context
            .stored()
            .is_some_and(|ledger| ledger.versions.completed.as_ref() == Some(&set.id))
        && context.applied().is_none_or(|applied| applied.id != set.id);
    if !is_needed || !case.is_held(view)? {
        return Ok(Verdict::allow());
    }
    Ok(Verdict::deny(format!(
        "ReplicaSet {:?} has the last completed version, which the release under {} may go back to. This refusal is expected",
        set.meta.name,
        context.governor(),
    )))
}

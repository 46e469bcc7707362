//! A new pod gets the readiness gate, the sidecars that it lacks and, in the middle of a rollout, the version that is safe for it.

use std::{fmt::Display, sync::Arc};

use serde::Deserialize;
use serde_json::Value;

use super::{
    freshness::Freshness,
    replica_set::guarded_set,
    request::{Hook, Request},
    verdict::{Patch, Verdict},
    view::{Case, Outcome, View},
};
use crate::{
    api::{DrivenBy, marks},
    change::{Cause, Change, Method, restored},
    rollout::{
        PodEdit,
        engine::edit,
        sidecar,
        workload::{NewPod, patch_back, prepare},
    },
    template::Template,
    view::{Clock, Copies, Gate, Kind, OwnStrategy, Pod},
};

pub(super) fn review(hook: Hook, request: &Request, pod: &Pod, view: &View) -> Outcome {
    let is_mirror = pod.meta.owner.as_ref().is_some_and(|owner| owner.kind == "Node");
    // In a cluster the API server's selector decides, as it learns of a new label before the cache does.
    let is_disabled = view.driver.is_none() && !view.snapshot.is_enabled(&pod.meta.namespace);
    if pod.is_ignored() || is_mirror || is_disabled {
        return Ok(Verdict::allow());
    }

    let (mut edit, upgrades) = (PodEdit::default(), view.snapshot.sidecars(&pod.meta.namespace));
    let template = || own_template(pod, view);
    if !pod.always_restarts {
        sidecar::inject(&upgrades, pod, || request.manifest(), template, &mut edit);
        return Ok(Verdict::edit(edit));
    }
    let set = guarded_set(request, pod, view)?;
    if let Some(set) = set.as_ref().filter(|it| !it.is_open || it.is_given_up) {
        return Ok(not_needed(format_args!("Deployment {:?}", set.deployment)));
    }
    if set.is_some() && !pod.meta.labels.contains_key(marks::ADDED) {
        edit.label(marks::ADDED, Some("true"));
    }
    let case = match view.managed_owner(&pod.meta) {
        _ if !pod.is_in_a_set() => view.controllers_case(request, pod)?,
        Some(key) if request.is_from_pod_controller(key.kind) => view.case(key)?,
        _ => None,
    };
    let mut whole = None;
    if let Some(case) = case.as_ref().filter(|it| it.key.kind != Kind::Deployment) {
        if !node_has_room(case, pod, view)? {
            return Ok(not_needed(&case.key));
        }
        if let Some(Earlier { revision, source, given, change }) = earlier_version(case, pod) {
            let context = &case.context;
            if let Some(back) = patch_back(context, pod, revision, &source, &given, &change) {
                edit = back;
            } else if let Some(restored) = restore(request, &given, &source) {
                edit::relabel(context, revision, &mut edit);
                whole = Some(restored);
            }
        }
        let is_held = case.context.holds_in_an_outage() && case.context.ledger.is_some();
        if is_held && !pod.meta.labels.contains_key(marks::HELD) {
            edit.label(marks::HELD, Some("true"));
        }
    }
    let pod = whole.as_ref().map_or(pod, |(_, pod)| pod);
    let manifest = || whole.as_ref().map_or_else(|| request.manifest(), |(it, _)| it.clone());
    sidecar::for_new_pod(&upgrades, pod, &mut edit);
    let template = || template().filter(|_| whole.is_none());
    sidecar::inject(&upgrades, pod, manifest, template, &mut edit);
    let preparing = case
        .as_ref()
        .filter(|it| it.context.policy.as_ref().is_some_and(|it| it.spec.gives_copies()));
    let is_gated = pod.meta.labels.contains_key(marks::GATED);
    // Other injectors may need literal values. So the pod stays unlabelled, and the later webhook is called for it.
    let is_put_off = preparing.is_some() && hook == Hook::MutateFirst && !is_gated;
    if let Some(Case { key, context, .. }) = preparing.filter(|_| !is_put_off) {
        let restored_to =
            whole.as_ref().and_then(|_| edit.labels.get(marks::REVISION_HASH)?.as_deref());
        let own = restored_to.or(context.known_as(pod)).and_then(|id| context.template(id));
        if own.is_none() {
            view.require(Freshness::Live, key)?;
        }
        let (template, manifest) =
            (own.as_ref().unwrap_or(&context.workload.template), &manifest());
        let begun = pod.copies.clone().filter(|_| is_gated && pod.awaits_copies);
        let copies =
            begun.map_or_else(|| Copies { id: request.unique_id(), ..Copies::default() }, |it| *it);
        prepare(
            context,
            NewPod { pod, manifest, template, copies },
            &Clock::new(view.now),
            &mut edit,
        );
    }
    if pod.copies.is_some() && !is_gated && edit.copies.is_none() {
        // It is from the template, and tells of no copy that this pod has.
        edit.annotations.insert(marks::COPIES.into(), None);
    }
    edit.add_gate = pod.gate == Gate::Absent && !is_put_off;
    if !is_gated && !is_put_off {
        edit.label(marks::GATED, Some("true"));
    }
    let Some((manifest, pod)) = whole else { return Ok(Verdict::edit(edit)) };
    let patch = Patch::Restored { manifest, pod: pod.into(), edit: edit.into() };
    Ok(Verdict { patch: Some(patch), ..Verdict::allow() })
}

/// The template that the pod is made from. Its revision may be too new for the cache.
fn own_template(pod: &Pod, view: &View) -> Option<Template> {
    let context = view.snapshot.context(&view.snapshot.controlling_workload(&pod.meta)?)?;
    let fits = |it: &Template| it.containers().all(|it| pod.container(it.name).is_some());
    let of_revision = context.known_as(pod).and_then(|id| context.template(id));
    of_revision.or_else(|| Some(context.workload.template.clone()).filter(fits))
}

fn restore(request: &Request, given: &Template, source: &Template) -> Option<(Value, Pod)> {
    let manifest = restored(&request.manifest(), given, source);
    let pod = Pod::deserialize(&manifest).ok()?;
    Some((manifest, pod))
}

fn not_needed(workload: impl Display) -> Verdict {
    Verdict::deny(format!(
        "no new pod is needed now: Pitstop is upgrading {workload}. This refusal is expected"
    ))
}

/// Also makes sure that the view is fresh enough to say which version the pod starts on.
fn node_has_room(case: &Case, pod: &Pod, view: &View) -> Outcome<bool> {
    let (context, revision) = (&case.context, case.context.known_as(pod));
    let completed = context.stored().and_then(|it| it.versions.completed.as_deref());
    let is_known = revision.and_then(|id| context.revision(id)).and(context.applied()).is_some();
    if !is_known || (completed != revision && context.stored_driven_by() == DrivenBy::Nobody) {
        view.require(Freshness::Live, &case.key)?;
    }
    let node = pod.node.as_ref().filter(|_| context.workload.surges_per_node());
    Ok(node.is_none_or(|node| !case.plan.admission.closed_nodes.contains(node)))
}

/// The version that a new pod is to start on instead. `change` leads from its template to the `given` one.
struct Earlier<'a> {
    revision: &'a str,
    source: Template,
    given: Template,
    change: Arc<Change>,
}

/// A replacement starts on its predecessor's version, and an added pod on the last completed one.
fn earlier_version<'a>(case: &'a Case, pod: &Pod) -> Option<Earlier<'a>> {
    let context = &case.context;
    if context.workload.strategy == OwnStrategy::OnDelete || context.policy.is_none() {
        return None;
    }
    let created_from = context.known_as(pod)?;
    let slot = context.slot(pod)?;
    let recorded = context
        .stored()
        .filter(|_| context.aborted().is_none())
        .and_then(|it| it.versions.slots.get(&slot));
    let completed = context.stored().and_then(|it| it.versions.completed.as_deref());
    let inferred = || case.plan.admission.completed.as_deref();
    let revision = recorded.or(completed).or_else(inferred).filter(|id| *id != created_from)?;
    let driven_by = case.driven_by();
    if driven_by == DrivenBy::Kubernetes {
        return None;
    }
    // Not always the workload's template: a StatefulSet creates its lowest ordinals from an earlier one.
    let (source, given) = (context.template(revision)?, context.template(created_from)?);
    let obstacle =
        case.plan.admission.obstacle.clone().or(pod.balancer.as_deref().map(Cause::balancer_gate));
    let change = match context.method(&source, &given, obstacle.as_ref()) {
        Method::InPlace(change) => change,
        Method::Replace(_) if !context.change(&source, &given).can_be_restored(case.key.kind) => {
            return None;
        }
        // What rules out a restart does not rule this out. But only where Pitstop replaces the pods, or the
        // controller would delete this one again at once.
        Method::Replace(_) if driven_by == DrivenBy::Pitstop => {
            context.change(&source, &given).into()
        }
        Method::Replace(_) => return None,
    };
    // Kubernetes would not start the old version on the new configuration, or run its migration after the new one.
    let meets_the_release =
        change.refreshes_volumes || !change.reruns.is_empty() || !change.reasons.is_empty();
    if meets_the_release && !context.holds_or_orders(false) && context.aborted().is_none() {
        return None;
    }
    Some(Earlier { revision, source, given, change })
}

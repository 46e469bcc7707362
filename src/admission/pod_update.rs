//! The gate: an image changes only in the pod's turn, whoever asks.

use std::{collections::BTreeMap, sync::Arc};

use arcstr::ArcStr;

use super::{
    freshness::Freshness,
    request::Request,
    verdict::{Denial, Verdict},
    view::{Case, Outcome, View},
};
use crate::{
    api::{Violation, marks},
    change::{Change, Goal, Method, unfit},
    rollout::{
        Report,
        engine::{
            edit::{self, Pace},
            record,
        },
    },
    template::Role,
    view::{Clock, Container, Pod, Policy},
};

/// An image change to a pod under a policy.
struct Update<'a> {
    case: Case<'a>,
    /// As they were.
    containers: Vec<&'a Container>,
    /// The rollout's change, if this is it. Anything else is a hotfix.
    upgrade: Option<Arc<Change>>,
}

/// The lasting containers whose image differs, before and after. An update cannot add, remove or reorder any.
fn with_new_images<'a, 'b>(
    old: &'a Pod,
    new: &'b Pod,
) -> impl Iterator<Item = (&'a Container, &'b Container)> {
    let pairs = old.containers.iter().zip(&new.containers);
    pairs.filter(|(old, new)| old.role != Role::Init && old.image != new.image)
}

fn read<'a>(old: &'a Pod, new: &Pod, view: &View<'a>) -> Outcome<Option<Update<'a>>> {
    let (containers, new_images): (Vec<_>, Vec<_>) =
        with_new_images(old, new).map(|(old, new)| (old, (&old.name, &*new.image))).unzip();
    if containers.is_empty() || old.is_ignored() {
        return Ok(None);
    }
    let case = view.managed_owner(&old.meta).map_or(Ok(None), |key| view.case(key))?;
    let Some(case) = case.filter(|case| case.context.policy.is_some()) else { return Ok(None) };

    let context = &case.context;
    view.require(Freshness::Live, &case.key)?;
    let wanted = BTreeMap::from_iter(
        context.workload.template.containers().map(|it| (it.name, &it.json["image"])),
    );
    let is_target_image = |(name, image): (&ArcStr, &str)| {
        // Another webhook may have put a mirror in front.
        let prefix = wanted.get(&**name).and_then(|wanted| image.strip_suffix(wanted.as_str()?));
        prefix.is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('/'))
    };
    let source =
        if new_images.into_iter().any(is_target_image) { context.revision_of(old) } else { None };
    // One patch cannot run an init container first, or write the pod's copies.
    let is_one_patch = |change: &Arc<Change>| {
        let unfit = |it: &Arc<Policy>| unfit(old, change, &it.spec.pre_pull, &Clock::new(view.now));
        change.reasons.is_empty()
            && change.reruns.is_empty()
            && !change.rewrites_copies()
            && context.policy.as_ref().and_then(unfit).is_none()
    };
    let upgrade = match source.and_then(|id| method_from(id, &case)) {
        Some(Method::InPlace(change)) => Some(context.on_pod(old, &change)).filter(is_one_patch),
        _ => None,
    };
    Ok(Some(Update { case, containers, upgrade }))
}

fn method_from(revision: &str, Case { context, plan, .. }: &Case) -> Option<Method> {
    let source = context.template(revision).filter(|it| *it != context.workload.template)?;
    Some(match plan.admission.methods.get(revision) {
        Some(planned) => planned.clone(),
        None => {
            context.method(&source, context.target_template(), plan.admission.obstacle.as_ref())
        }
    })
}

/// Adds the record, and the rest of the change, so that one patch is one whole upgrade.
pub(super) fn add_record(old: &Pod, new: &Pod, view: &View) -> Outcome {
    let has_record = new.record.is_some() && new.record != old.record;
    let update = if has_record { None } else { read(old, new, view)? };
    let Some(Update { case, containers, upgrade }) = update else { return Ok(Verdict::allow()) };
    let Some((change, target)) = upgrade.as_deref().zip(case.context.target()) else {
        return Ok(Verdict::edit(record::hotfix(old, containers.into_iter(), view.now)));
    };
    let mut edit =
        edit::begin(&Goal::of_workload(&case.context, None), old, change, Pace::AtOnce, view.now);
    let unplanned: Vec<_> =
        containers.iter().copied().filter(|it| !edit.images.contains_key(&*it.name)).collect();
    if let Some(record) = &mut edit.record {
        record::note_hotfixes(record, unplanned.into_iter(), view.now);
        // The resize comes after this patch, so a container that is to read its new limit restarts once more.
        for resize in edit::resizes_left(old, record, &target.template) {
            if change.rereads.contains(&resize.container) && resize.key.bound() == "limits" {
                for left in
                    [&mut record.left.images, &mut record.left.rereads, &mut record.left.restarts]
                {
                    left.insert(resize.container.clone());
                }
            }
        }
    }
    edit.images.retain(|name, _| containers.iter().all(|container| container.name != *name));
    let also = edit
        .images
        .iter()
        .map(|(name, image)| format!("container {name:?} is upgraded too, to {image:?}"));
    Ok(Verdict { warnings: also.collect(), ..Verdict::edit(edit) })
}

pub(super) fn gate(request: &Request, old: &Pod, new: &Pod, view: &View) -> Outcome {
    if view.driver != Some(&request.user)
        && let Some(what) = tampering(old, new)
    {
        return Ok(Verdict::deny(format!(
            "{what} of pod {:?} is Pitstop's own bookkeeping, and only Pitstop may change it",
            old.meta.name
        )));
    }
    if view.driver == Some(&request.user)
        && let Some(container) = unmeant_restart(old, new)
    {
        let why = format!(
            "another webhook changes the image of container {:?} on this write, which would restart it",
            container.name
        );
        // The driver tells this denial by its cause.
        let cause = Violation::new(
            format!("spec.{}[{}].image", container.role.list(), container.name),
            &why,
        );
        return Ok(Verdict {
            denial: Some(Denial { message: why, causes: vec![cause] }),
            ..Verdict::default()
        });
    }
    // From the stored pod alone, so every replica agrees and the ledger's limit holds.
    let may_restart = old.own_turn().is_some() || old.is_in_flight() || !old.healthy;
    if view.driver == Some(&request.user)
        && (may_restart || old.open_turn().is_some() || request.dry_run)
    {
        return Ok(Verdict::allow());
    }
    let Some(Update { case, upgrade, .. }) = read(old, new, view)? else {
        return Ok(Verdict::allow());
    };
    let (name, governor, plan) = (&old.meta.name, case.context.governor(), &case.plan);

    if upgrade.is_none() {
        return Ok(if may_restart || plan.admission.room > 0 {
            Verdict::warn(format!(
                "{} does not name this image; its next rollout will replace it",
                case.key
            ))
        } else {
            let budget = plan.report.max_unavailable;
            Verdict::deny(format!(
                "pod {name:?} cannot restart now: maxUnavailable is {budget} under {governor}, and that or a PodDisruptionBudget is used up"
            ))
        });
    }
    if may_restart
        || (view.driver.is_none() && plan.report.line.position(name).is_some_and(|it| it.is_next))
    {
        return Ok(Verdict::allow());
    }
    Ok(Verdict::deny(out_of_turn(name, &governor, &plan.report)))
}

/// The driver notes in the record each container whose image it sets. Any other has no new entry there, or the
/// mutating webhook has taken it for a hotfix.
fn unmeant_restart<'a>(old: &'a Pod, new: &Pod) -> Option<&'a Container> {
    with_new_images(old, new).map(|(old, _)| old).find(|container| {
        let name = &container.name;
        let [before, after] = [old, new].map(|pod| pod.record.as_ref()?.runs.replaced.get(name));
        let is_hotfix = new.record.as_ref().is_some_and(|it| it.unlike.hotfixed.contains(&**name));
        before == after || is_hotfix
    })
}

/// With a change of image, the record and the in-flight label are the mutating webhook's doing.
fn tampering(old: &Pod, new: &Pod) -> Option<String> {
    let same_images =
        old.containers.iter().map(|it| &it.image).eq(new.containers.iter().map(|it| &it.image));
    let label = |key| old.meta.labels.get(key) != new.meta.labels.get(key);
    let changes = [
        (same_images && old.copies != new.copies, "annotation", marks::COPIES),
        (old.awaits_copies && !new.awaits_copies, "scheduling gate", marks::COPIES),
        (same_images && old.record != new.record, "annotation", marks::RECORD),
        (same_images && label(marks::IN_FLIGHT), "label", marks::IN_FLIGHT),
        (label(marks::GATED), "label", marks::GATED),
        (label(marks::HELD), "label", marks::HELD),
        (label(marks::ADDED), "label", marks::ADDED),
        (old.turn != new.turn, "condition", marks::TURN),
        (old.gate != new.gate, "condition", marks::GATE),
    ];
    changes
        .into_iter()
        .find(|(has_changed, ..)| *has_changed)
        .map(|(_, kind, name)| format!("the {kind} {name}"))
}

fn out_of_turn(pod: &str, governor: &str, Report { line, progress, .. }: &Report) -> String {
    let place = line.position(pod).map(|it| it.at);
    let standing = match place {
        Some(place) => format!("pod {pod:?} is {} in line under {governor}", ordinal(place + 1)),
        None => format!("pod {pod:?} is not in line under {governor}"),
    };
    let hold = match line.hold {
        Some(hold) if place.is_none_or(|place| place >= line.released) => {
            format!(" and is held, because {hold}")
        }
        _ => String::new(),
    };
    let next = line.next.first().and_then(|name| line.position(name)).map(|it| it.at);
    let outlook = match line.order[..line.released].get(next.unwrap_or(0)) {
        _ if line.position(pod).is_some_and(|it| it.is_next) => {
            "; its turn is being granted, so try again".into()
        }
        Some(first) if first.pod == pod => format!("; {}", progress.message),
        Some(first) => {
            let why = first.why.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
            format!("; next is {:?}{why}", first.pod)
        }
        None => String::new(),
    };
    format!("{standing}{hold}{outlook}")
}

fn ordinal(number: usize) -> String {
    let suffix = match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{number}{suffix}")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod([app, logs]: [&str; 2], record: Value) -> Pod {
        let containers = json!([{"name": "app", "image": app}, {"name": "logs", "image": logs}]);
        let metadata = json!({"annotations": {marks::RECORD: record.to_string()}});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"containers": containers}}))
            .unwrap()
    }

    #[test]
    fn only_an_image_that_the_driver_has_noted_may_change_in_its_write() {
        let old = pod(["app:1", "logs:1"], json!({}));
        let unmeant =
            |images, record| unmeant_restart(&old, &pod(images, record)).map(|it| &*it.name);
        let noted = json!({"replaced": {"app": {"image": "app:1"}}});
        assert_eq!(unmeant(["mirror/app:2", "logs:1"], noted.clone()), None);
        assert_eq!(unmeant(["mirror/app:2", "mirror/logs:1"], noted), Some("logs"));
        assert_eq!(unmeant(["mirror/app:1", "logs:1"], json!({})), Some("app"));
        let hotfix = json!({"replaced": {"app": {"image": "app:1"}}, "hotfixed": ["app"]});
        assert_eq!(unmeant(["mirror/app:1", "logs:1"], hotfix), Some("app"));
    }
}

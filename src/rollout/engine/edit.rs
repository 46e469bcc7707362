//! The edits that take a pod from one template to another. They set only the values that differ between the
//! two, so whatever else was injected into the pod stays.

use std::{collections::BTreeSet, mem};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;

use crate::{
    api::{ChangeRule, SidecarContainer, marks},
    change::{
        Change, Goal, back_off, claims, reload_target,
        runs::first_runs,
        spelling::{Restart, restart},
    },
    rollout::{
        engine::{
            pod_config,
            record::{due_images, note_replacement, note_restart},
        },
        write::{PodEdit, ResourceEdit},
    },
    snapshot::WorkloadContext,
    template::{Quantity, Template, fingerprint},
    view::{Clock, Kind, Owner, Pod, Record, Remaining, health},
};

/// How long the kubelet gets to bring a pod's volumes up to date.
const VOLUME_REFRESH: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// Metadata, resizes, each native sidecar, then the regular containers.
    Staged,
    /// Every image now, as when a person patches the pod.
    AtOnce,
}

/// The first edit of a change. It records what is left to do, and puts a workload's pod in flight.
pub fn begin(goal: &Goal, pod: &Pod, change: &Change, pace: Pace, now: Timestamp) -> PodEdit {
    let (clock, template) = (Clock::new(now), goal.template);
    let mut record = carried_over(goal, pod, &clock);
    (record.at, record.turn) = (now, pod.next_serial());
    record.was_down = !pod.healthy && !health::is_down_since_change(pod);
    let keeping = mem::take(&mut record.left.restarts);
    record.left.images.retain(|name| !keeping.contains(name));
    record.left.images.extend(change.images.iter().cloned());
    record.left.images.retain(|name| {
        let images = pod.container(name).zip(template.image(name));
        !goal.is_image_claimed(pod, name)
            && images.is_some_and(|(container, wanted)| !container.has_image(wanted))
    });
    record.left.rereads.extend(change.rereads.iter().cloned());
    for name in &record.left.rereads {
        if record.left.images.insert(name.clone()) {
            record.left.restarts.insert(name.clone());
        }
    }
    record.reloaded |= change.reloads_config;
    for (container, keys) in &change.resizes {
        record.left.resizes.entry(container.clone()).or_default().extend(keys);
    }
    change.resize_restarts.iter().for_each(|name| note_restart(&mut record, name));
    record.disruptive |= !change.resize_restarts.is_empty() || !record.left.images.is_empty();
    if change.is_shown_in_a_volume {
        record.left.not_before = now.checked_add(VOLUME_REFRESH).ok();
    }

    let (labels, annotations) = (change.labels.clone(), change.annotations.clone());
    let copies =
        pod_config::after(goal, pod, change).filter(|it| Some(it) != pod.copies.as_deref());
    let mut edit = PodEdit { labels, annotations, copies, ..PodEdit::default() };
    if let Some(context) = goal.workload {
        put_in_flight(goal, context, pod, change, &mut record, &mut edit);
    } else {
        let wanted = Vec::deserialize(&template.json()["spec"]["containers"]).unwrap_or_default();
        let changed =
            wanted.iter().filter(|it: &&SidecarContainer| change.restarts.contains(&it.name));
        changed.for_each(|it| claims::note_settings(pod, it, &mut record));
    }
    let images = match pace {
        Pace::AtOnce => record.left.images.clone(),
        Pace::Staged if record.left.resizes.is_empty() => due_images(pod, &record, &clock),
        Pace::Staged => BTreeSet::new(),
    };
    with_images(goal, edit, pod, record, &images, now)
}

/// What a new change keeps of the pod's record. A pod in flight has yet to get all that its record has left.
fn carried_over(goal: &Goal, pod: &Pod, clock: &Clock) -> Record {
    let mut record = pod.record.as_deref().cloned().unwrap_or_default();
    if goal.workload.is_some() && pod.is_in_flight() {
        return record;
    }
    // A SidecarUpgrade begins afresh with each of its writes, and waits for each native sidecar before the next.
    let is_same_turn = goal.workload.is_none() && record.turn == pod.next_serial();
    if !is_same_turn {
        record.runs.replaced.retain(|name, old| {
            pod.container(name).is_some_and(|it| !health::is_gone(pod, it, old, clock))
        });
        (record.disruptive, record.reloaded) = (false, false);
    }
    record.left = Remaining {
        not_before: record.left.not_before.filter(|_| is_same_turn),
        ..Remaining::default()
    };
    record
}

/// All that only a workload's change has, since it takes the pod to another revision.
fn put_in_flight(
    goal: &Goal,
    context: &WorkloadContext,
    pod: &Pod,
    change: &Change,
    record: &mut Record,
    edit: &mut PodEdit,
) {
    let template = goal.template;
    if !pod.is_in_flight() {
        record.from = context.known_as(pod).unwrap_or_default().into();
        (record.runs.first_runs, record.runs_alone, record.refreshed_for) = Default::default();
    }
    (record.to, record.runs.reruns) = (goal.id().unwrap_or_default().into(), pod.reruns.len());
    record.runs_alone |= context.is_lone_recreate();
    record.unlike.stale_checksums =
        context.checksums_for(pod, template, &context.workload.template);
    record.unlike.silenced =
        change.silent.first().map(|it| (&it.path).into()).or(record.unlike.silenced.take());
    record.unlike.hotfixed.clear();
    record.unlike.sidecars.retain(|name, _| context.claim(pod, name).is_some());
    note_reloads(context.rules(), change, template, record, edit);
    // An init container's image restarts nothing. It counts if the node has to start the whole pod again.
    for name in &change.reruns {
        record.runs.first_runs = Some(first_runs(pod));
        let image = template.image(name).filter(|_| change.init_images.contains(name));
        edit.images.extend(image.map(|image| (name.clone(), image.into())));
    }
    edit.label(marks::IN_FLIGHT, Some("true"));
    if context.workload.kind != Kind::Deployment {
        // With the real hash, `kubectl rollout status` would succeed over the old container.
        relabel(context, marks::NO_REVISION, edit);
    }
}

/// A container that restarts just after its ConfigMap has changed can still find the old files. Any new annotation has
/// the kubelet refresh a pod's volumes, so the pod gets one first, with its copies, once for each turn and target.
pub(super) fn refresh_volumes(
    goal: &Goal,
    pod: &Pod,
    change: &Change,
    now: Timestamp,
) -> Option<PodEdit> {
    let mut purpose = vec![json!(goal.id()), json!(pod.next_serial())];
    purpose
        .extend(pod_config::after(goal, pod, change).map(|it| json!([it.values, it.config_maps])));
    let purpose = fingerprint(&purpose.into());
    let is_undone = change.rewrites_copies() && !pod_config::are_ready_for(goal, pod, change);
    if !is_undone && pod.record.as_ref().is_some_and(|it| it.refreshed_for == purpose) {
        return None;
    }
    let edit = pod_config::for_change(goal, pod, change)
        .or_else(|| change.refreshes_volumes.then(PodEdit::default))?;
    Some(giving_the_kubelet_time(edit, pod, purpose, now))
}

pub(super) fn giving_the_kubelet_time(
    edit: PodEdit,
    pod: &Pod,
    purpose: String,
    now: Timestamp,
) -> PodEdit {
    let mut record = pod.record.as_deref().cloned().unwrap_or_default();
    (record.left.not_before, record.refreshed_for) =
        (now.checked_add(VOLUME_REFRESH).ok(), purpose);
    PodEdit { record: Some(record), ..edit }
}

pub fn note_reloads(
    rules: &[ChangeRule],
    change: &Change,
    template: &Template,
    record: &mut Record,
    edit: &mut PodEdit,
) {
    for reload in &change.reloads {
        edit.annotations
            .insert(format!("{}{}", marks::RELOAD_PREFIX, reload.name), Some(reload.value.clone()));
        if reload_target(rules, &reload.name, template).is_some() {
            record.runs.reloads.insert(reload.name.clone(), None);
        }
    }
}

/// Adds what restarts the containers `names` on the template's images, and the record, to an edit.
pub(super) fn with_images(
    goal: &Goal,
    mut edit: PodEdit,
    pod: &Pod,
    mut record: Record,
    names: &BTreeSet<String>,
    now: Timestamp,
) -> PodEdit {
    let template = goal.template;
    for name in names {
        let container = pod.container(name);
        let image = match container.filter(|_| record.left.restarts.contains(name)) {
            None => container.zip(template.image(name)).map(|(container, image)| {
                if goal.workload.is_none() {
                    record.unlike.hotfixed.remove(name);
                    record.unlike.sidecars.insert(name.clone(), image.into());
                }
                let image = back_off::prompt_spelling(goal, pod, container, image, now);
                back_off::note_start(&mut record, container, &image, now);
                image
            }),
            Some(container) => match restart(pod, container, &Clock::new(now)) {
                Restart::As(image) => {
                    back_off::note_stop(&mut record, container, now);
                    Some(image)
                }
                Restart::Needless => None,
                Restart::Later | Restart::Never(_) => continue,
            },
        };
        record.left.images.remove(name);
        record.left.restarts.remove(name);
        let rereads = record.left.rereads.remove(name);
        if let Some((container, image)) = container.zip(image) {
            note_replacement(&mut record, container, now);
            record
                .runs
                .replaced
                .get_mut(name.as_str())
                .into_iter()
                .for_each(|it| it.must_stop |= rereads);
            edit.images.insert(name.clone(), image);
        }
    }
    PodEdit { record: Some(record), ..edit }
}

/// The recorded resizes that the pod's spec does not have yet.
pub fn resizes_left(pod: &Pod, record: &Record, template: &Template) -> Vec<ResourceEdit> {
    let keys = record
        .left
        .resizes
        .iter()
        .flat_map(|(name, keys)| keys.iter().map(move |key| (name, *key)));
    let edits = keys.filter_map(|(name, key)| {
        let amount = template.resource(name, key)?;
        let differs = pod.container(name)?.resources.get(key) != Quantity::from_json(amount);
        differs.then(|| ResourceEdit { container: name.clone(), key, amount: Some(amount.clone()) })
    });
    edits.collect()
}

/// The last edit of a change: the pod's controller now takes it for `revision`.
pub(super) fn hand_over(context: &WorkloadContext, pod: &Pod, revision: &str) -> PodEdit {
    let mut edit = PodEdit::default();
    edit.label(marks::IN_FLIGHT, None);
    if context.workload.kind != Kind::Deployment {
        relabel(context, revision, &mut edit);
    } else if let Some(set) =
        context.revision(revision).filter(|set| !pod.meta.is_owned_by(&set.meta))
    {
        edit.label(marks::TEMPLATE_HASH, set.meta.label(marks::TEMPLATE_HASH));
        let (name, uid) = (set.meta.name.clone(), set.meta.uid.clone());
        edit.owner = Some(Owner { kind: "ReplicaSet".into(), name, uid });
    }
    edit
}

pub fn relabel(context: &WorkloadContext, revision: &str, edit: &mut PodEdit) {
    edit.label(marks::REVISION_HASH, Some(revision));
    if context.workload.kind == Kind::DaemonSet {
        // Its controller takes a pod for current if either label says so.
        edit.label(marks::TEMPLATE_GENERATION, None);
    }
}

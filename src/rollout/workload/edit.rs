//! The edits that take a pod from one template to another. They set only the values that differ between the
//! two, so whatever else was injected into the pod stays.

use std::{collections::BTreeSet, mem};

use jiff::{SignedDuration, Timestamp};

use super::{back_off, prepare::put_back, rerun::first_runs};
use crate::{
    api::marks,
    change::{Change, reload_target},
    rollout::{
        engine::record::{
            Restart, due_images, note_health, note_replacement, note_restart, restart,
        },
        write::{PodEdit, ResourceEdit},
    },
    snapshot::WorkloadContext,
    template::{Quantity, Template, movable_values},
    view::{Clock, Kind, Owner, Pod, Record, Revision, health},
};

/// How long the kubelet gets to bring a pod's volumes up to date.
pub(super) const VOLUME_REFRESH: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// Metadata, resizes, each native sidecar, then the regular containers.
    Staged,
    /// Every image now, as when a person patches the pod.
    AtOnce,
}

/// The first edit of a change. It puts the pod in flight and records what is left to do.
pub fn begin(
    context: &WorkloadContext,
    pod: &Pod,
    target: &Revision,
    change: &Change,
    pace: Pace,
    now: Timestamp,
) -> PodEdit {
    let clock = Clock::new(now);
    let mut record = pod.record.as_deref().cloned().unwrap_or_default();
    if !pod.is_in_flight() {
        record.replaced.retain(|name, old| {
            pod.container(name)
                .is_some_and(|container| !health::is_gone(pod, container, old, &clock))
        });
        let Record { replaced, reloads, silenced, hotfixed, sidecars, restarts, starts, .. } =
            record;
        record = Record { replaced, reloads, hotfixed, sidecars, restarts, ..Record::default() };
        (record.silenced, record.starts) = (silenced, starts);
        record.from = context.known_as(pod).unwrap_or_default().into();
    }
    (record.to, record.at, record.turn) = ((&target.id).into(), now, pod.next_serial());
    (record.reruns, record.runs_alone) =
        (pod.reruns.len(), context.is_lone_recreate() || record.runs_alone);
    if !change.reruns.is_empty() {
        record.first_runs = Some(first_runs(pod));
    }
    record.stale_checksums =
        context.checksums_between(&target.template, &context.workload.template);
    note_health(&mut record, pod);
    record.silenced = change.silent.first().map(|it| (&it.path).into()).or(record.silenced);
    let keeping = mem::take(&mut record.restarts_left);
    record.images_left.retain(|name| !keeping.contains(name));
    record.images_left.extend(strays(context, pod).map(Into::into));
    record.images_left.extend(change.images.iter().cloned());
    record.hotfixed.clear();
    record.sidecars.retain(|name, _| context.claim(pod, name).is_some());
    record.images_left.retain(|name| {
        let images = pod.container(name).zip(target.template.image(name));
        let is_claimed = context.claim(pod, name).is_some_and(|claim| claim.image.is_some());
        !is_claimed && images.is_some_and(|(container, wanted)| !container.has_image(wanted))
    });
    record.rereads_left.extend(change.rereads.iter().cloned());
    for name in &record.rereads_left {
        if record.images_left.insert(name.clone()) {
            record.restarts_left.insert(name.clone());
        }
    }
    let values = change.values.iter().filter(|it| !context.claims_value(pod, it));
    record.values_left.extend(values.map(|it| it.slot.annotation(&it.container)));
    for (container, keys) in &change.resizes {
        let claimed = context.claim(pod, container).into_iter().flat_map(|it| it.amounts());
        for key in keys.difference(&claimed.map(|(key, _)| key).collect()) {
            record.resizes.entry(container.clone()).or_default().insert(*key);
        }
    }
    for name in
        change.restarts.difference(&change.rereads).filter(|name| !change.images.contains(name))
    {
        note_restart(&mut record, name);
    }
    record.disruptive |= change.resize_restarts || !record.images_left.is_empty();
    if change.is_shown_in_a_volume {
        record.not_before = now.checked_add(VOLUME_REFRESH).ok();
    }

    let (labels, annotations) = (change.labels.clone(), change.annotations.clone());
    let mut edit = PodEdit { labels, annotations, ..PodEdit::default() };
    note_reloads(context, change, &target.template, &mut record, &mut edit);
    // They restart nothing, and are for the day when the node has to start the whole pod again.
    for name in &change.reruns {
        add_values(name, &target.template, &mut record, &mut edit);
        let image = target.template.image(name).filter(|_| change.init_images.contains(name));
        edit.images.extend(image.map(|image| (name.clone(), image.into())));
    }
    edit.label(marks::IN_FLIGHT, Some("true"));
    if context.workload.kind != Kind::Deployment {
        // With the real hash, `kubectl rollout status` would succeed over the old container.
        relabel(context, marks::NO_REVISION, &mut edit);
    }
    let images = match pace {
        Pace::AtOnce => record.images_left.clone(),
        Pace::Staged if record.resizes.is_empty() => due_images(pod, &record, &clock),
        Pace::Staged => BTreeSet::new(),
    };
    with_images(context, edit, pod, record, &images, &target.template, now)
}

/// The containers whose image was set by hand, or by a SidecarUpgrade that no longer claims them.
pub fn strays<'a>(context: &WorkloadContext, pod: &'a Pod) -> impl Iterator<Item = &'a str> {
    pod.record.iter().flat_map(move |record| {
        let left = record.sidecars.keys().filter(move |name| context.claim(pod, name).is_none());
        let differs = move |name: &&String| {
            let images = pod.container(name).zip(context.target_template().image(name));
            images.is_some_and(|(container, wanted)| !container.has_image(wanted))
        };
        record.hotfixed.iter().chain(left).filter(differs).map(String::as_str)
    })
}

fn note_reloads(
    context: &WorkloadContext,
    change: &Change,
    template: &Template,
    record: &mut Record,
    edit: &mut PodEdit,
) {
    for reload in &change.reloads {
        edit.annotations
            .insert(format!("{}{}", marks::RELOAD_PREFIX, reload.name), Some(reload.value.clone()));
        if reload_target(context.rules(), &reload.name, template).is_some() {
            record.reloads.insert(reload.name.clone(), None);
        }
    }
}

/// Adds what restarts the containers `names` on the template's images and values, and the record, to an edit.
pub(super) fn with_images(
    context: &WorkloadContext,
    mut edit: PodEdit,
    pod: &Pod,
    mut record: Record,
    names: &BTreeSet<String>,
    template: &Template,
    now: Timestamp,
) -> PodEdit {
    for name in names {
        let container = pod.container(name);
        let image = match container.filter(|_| record.restarts_left.contains(name)) {
            None => container.zip(template.image(name)).map(|(container, image)| {
                let image = context.prompt_spelling(pod, container, image, now);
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
        record.images_left.remove(name);
        record.restarts_left.remove(name);
        record.rereads_left.remove(name);
        add_values(name, template, &mut record, &mut edit);
        if let Some((container, image)) = container.zip(image) {
            note_replacement(&mut record, container, now);
            edit.images.insert(name.clone(), image);
        }
    }
    PodEdit { record: Some(record), ..edit }
}

/// Never ahead of the container's image, or a crash would start the old version on the new values.
fn add_values(container: &str, template: &Template, record: &mut Record, edit: &mut PodEdit) {
    let Some(own) = template.container(container).filter(|_| !record.values_left.is_empty()) else {
        return;
    };
    for (slot, text) in movable_values(own.json) {
        if let Some(key) = record.values_left.take(&slot.annotation(container)) {
            edit.annotations.insert(key, Some(text.into()));
        }
    }
}

/// The recorded resizes that the pod's spec does not have yet.
pub fn resizes_left(pod: &Pod, record: &Record, template: &Template) -> Vec<ResourceEdit> {
    let keys =
        record.resizes.iter().flat_map(|(name, keys)| keys.iter().map(move |key| (name, *key)));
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

/// Turns a pod that is being created from `target` into one of `revision`, whose template is `source`.
/// `change` leads from `source` to `target`. `None` if it takes more than the edits that go in place.
pub fn patch_back(
    context: &WorkloadContext,
    pod: &Pod,
    revision: &str,
    source: &Template,
    target: &Template,
    change: &Change,
) -> Option<PodEdit> {
    change.reasons.is_empty().then_some(())?;
    let mut edit = PodEdit::default();
    put_back(context, pod, target, change, &mut edit)?;
    let value = |map: &str, key: &String| {
        (key.clone(), source.json()["metadata"][map][key].as_str().map(Into::into))
    };
    edit.labels = change.labels.keys().map(|key| value("labels", key)).collect();
    edit.annotations = change.annotations.keys().map(|key| value("annotations", key)).collect();
    // An init container's too, where a rule accepts its change: it may be the one that migrates the data.
    for name in target.containers().map(|container| container.name) {
        if let Some(image) = source.image(name).filter(|image| Some(*image) != target.image(name)) {
            edit.images.insert(name.into(), image.into());
        }
    }
    for (container, keys) in &change.resizes {
        for &key in keys {
            let amount = source.resource(container, key).cloned();
            edit.resources.push(ResourceEdit { container: container.clone(), key, amount });
        }
    }
    if !change.reloads.is_empty() {
        let mut record = Record::default();
        note_reloads(context, &context.change(target, source), source, &mut record, &mut edit);
        edit.record = Some(record);
    }
    relabel(context, revision, &mut edit);
    Some(edit)
}

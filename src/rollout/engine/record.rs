//! What every in-place change notes in the pod's record, and reads from it.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{
    change::spelling::{Restart, restart},
    rollout::write::PodEdit,
    strategy::PodPhase,
    template::{Resizes, ResourceKey, Role},
    view::{Clock, Container, Instance, Pod, Record, health},
};

/// The containers whose image may be patched now.
pub fn due_images(pod: &Pod, record: &Record, clock: &Clock) -> BTreeSet<String> {
    let sidecars = || pod.containers.iter().filter(|container| container.role == Role::Sidecar);
    let is_left = |container: &&Container| record.left.images.contains(&*container.name);
    let is_back = |sidecar: &Container| {
        let old = record.runs.replaced.get(&sidecar.name);
        old.is_none_or(|old| health::is_gone(pod, sidecar, old, clock) && sidecar.state.ready)
    };
    if record.left.not_before.is_some_and(|at| !clock.reached(at)) {
        return BTreeSet::new();
    }
    let mut due = if pod.phase != PodPhase::Running || record.runs_alone {
        record.left.images.clone()
    } else if !sidecars().filter(|it| !is_left(it)).all(is_back) {
        BTreeSet::new()
    } else if let Some(sidecar) = sidecars().find(is_left) {
        [sidecar.name.to_string()].into()
    } else {
        record.left.images.clone()
    };
    for container in record.left.restarts.iter().filter_map(|name| pod.container(name)) {
        if matches!(restart(pod, container, clock), Restart::Later) {
            due.remove(&*container.name);
        }
    }
    due.retain(|name| {
        let old = record.runs.replaced.get(name.as_str()).filter(|it| it.must_stop);
        let state = pod.container(name).map(|it| &it.state).filter(|it| it.running_since.is_some());
        old.zip(state).is_none_or(|(old, state)| old.id != state.id)
    });
    due
}

pub fn note_replacement(record: &mut Record, container: &Container, now: Timestamp) {
    let state = &container.state;
    let instance = match record.runs.replaced.remove(&container.name) {
        Some(earlier) if earlier.id == state.id => {
            Instance { image_id: None, patched_at: now, ..earlier }
        }
        _ => {
            if state.id.is_some() {
                note_restart(record, &container.name);
            }
            Instance {
                id: state.id.clone(),
                image: container.image.clone(),
                image_id: state.image_id.clone(),
                restarts: state.restarts,
                was_failing: !state.ready,
                must_stop: false,
                patched_at: now,
            }
        }
    };
    record.runs.replaced.insert(container.name.clone(), instance);
}

pub fn note_restart(record: &mut Record, container: &str) {
    let count = record.runs.restarts.entry(container.into()).or_default();
    *count = count.saturating_add(1);
}

/// The bookkeeping for images that someone chose by hand. The next rollout sets them to the template's.
pub fn hotfix<'a>(
    pod: &Pod,
    containers: impl Iterator<Item = &'a Container>,
    now: Timestamp,
) -> PodEdit {
    let mut record =
        pod.record.as_deref().cloned().unwrap_or(Record { at: now, ..Record::default() });
    note_hotfixes(&mut record, containers, now);
    PodEdit { record: Some(record), ..PodEdit::default() }
}

pub fn note_hotfixes<'a>(
    record: &mut Record,
    containers: impl Iterator<Item = &'a Container>,
    now: Timestamp,
) {
    for container in containers {
        note_replacement(record, container, now);
        if record.left.rereads.contains(&*container.name) {
            record.left.restarts.insert(container.name.to_string());
        } else {
            record.left.images.remove(&*container.name);
        }
        record.unlike.hotfixed.insert(container.name.to_string());
    }
}

/// The conditions come late, so this goes by the resources that each container reports.
pub fn has_landed(pod: &Pod, resizes: &Resizes) -> bool {
    let has_landed = |(name, keys): (&String, &BTreeSet<ResourceKey>)| {
        let running = pod.container(name).filter(|it| it.state.running_since.is_some());
        running.is_none_or(|container| {
            let actual = container.state.resources.as_ref().unwrap_or(&container.resources);
            keys.iter().all(|key| actual.get(*key) == container.resources.get(*key))
        })
    };
    resizes.is_empty()
        || (pod.resize_trouble.is_none() && resizes.iter().all(has_landed))
        || (pod.record.as_ref().is_some_and(|it| !it.left.images.is_empty())
            && pod.resizes_by_restart())
}

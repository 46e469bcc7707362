//! What every in-place change notes in the pod's record, and reads from it.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{
    rollout::write::PodEdit,
    strategy::PodPhase,
    template::{ResourceKey, Role, is_pinned, repository_digest, respelt, spelling_number},
    view::{Clock, Container, Instance, Pod, Record, health},
};

/// The containers whose image may be patched now.
pub fn due_images(pod: &Pod, record: &Record, clock: &Clock) -> BTreeSet<String> {
    let sidecars = || pod.containers.iter().filter(|container| container.role == Role::Sidecar);
    let is_left = |container: &&Container| record.images_left.contains(&*container.name);
    let is_back = |sidecar: &Container| {
        let old = record.replaced.get(&sidecar.name);
        old.is_none_or(|old| health::is_gone(pod, sidecar, old, clock) && sidecar.state.ready)
    };
    if record.not_before.is_some_and(|at| !clock.reached(at)) {
        return BTreeSet::new();
    }
    let mut due = if pod.phase != PodPhase::Running || record.runs_alone {
        record.images_left.clone()
    } else if !sidecars().filter(|it| !is_left(it)).all(is_back) {
        BTreeSet::new()
    } else if let Some(sidecar) = sidecars().find(is_left) {
        [sidecar.name.to_string()].into()
    } else {
        record.images_left.clone()
    };
    for container in record.restarts_left.iter().filter_map(|name| pod.container(name)) {
        if matches!(restart(pod, container, clock), Restart::Later) {
            due.remove(&*container.name);
        }
    }
    due
}

pub fn unproven_digest(container: &Container) -> String {
    let why = "whose digest its node knows only from another repository";
    format!("container {:?} cannot restart on its image, {why}", container.name)
}

/// How a container can restart on the image that it has.
pub enum Restart {
    /// By this spelling.
    As(String),
    /// Its status does not tell yet which image that is.
    Later,
    /// It has no node, so it will read everything as it first starts.
    Needless,
    Never(String),
}

impl Restart {
    pub fn obstacle(self) -> Option<String> {
        if let Self::Never(why) = self { Some(why) } else { None }
    }
}

/// A number that no spelling of the container's images has had.
pub fn next_spelling(pod: &Pod, container: &Container) -> u32 {
    let restarts = pod.record.as_ref().and_then(|it| it.restarts.get(&container.name));
    spelling_number(&container.image).max(restarts.copied().unwrap_or(0)).saturating_add(1)
}

pub fn restart(pod: &Pod, container: &Container, clock: &Clock) -> Restart {
    let Container { name, image, state, .. } = container;
    let record = pod.record.as_deref();
    // Until then, the status may be about the image before.
    let is_current =
        |old: &Instance| state.id != old.id && health::is_gone(pod, container, old, clock);
    let is_told = record.and_then(|it| it.replaced.get(name)).is_none_or(is_current);
    let image_id = state.image_id.as_deref().filter(|_| is_told && !health::is_pull_failure(state));
    let number = next_spelling(pod, container);
    let never =
        |why| Restart::Never(format!("container {name:?} cannot restart on its image, {why}"));
    match repository_digest(image, image_id) {
        _ if !pod.scheduled => Restart::Needless,
        _ if container.pulls_always && !is_pinned(image) => {
            never("since its imagePullPolicy is Always and only a new pod pulls the tag again")
        }
        Some(digest) => respelt(image, digest, number)
            .map_or_else(|| never("whose tag is too long"), Restart::As),
        None if image_id.is_some() => {
            never("which has no repository digest, as when it was loaded onto the node")
        }
        None if state.id.is_none() && state.trouble.is_some() || health::is_pull_failure(state) => {
            never("which has never run")
        }
        None => Restart::Later,
    }
}

pub fn note_replacement(record: &mut Record, container: &Container, now: Timestamp) {
    let state = &container.state;
    let instance = match record.replaced.remove(&container.name) {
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
                patched_at: now,
            }
        }
    };
    record.replaced.insert(container.name.clone(), instance);
}

pub fn note_health(record: &mut Record, pod: &Pod) {
    record.was_down = !pod.healthy && !health::is_down_since_change(pod);
}

pub fn note_restart(record: &mut Record, container: &str) {
    let count = record.restarts.entry(container.into()).or_default();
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
        if record.rereads_left.contains(&*container.name) {
            record.restarts_left.insert(container.name.to_string());
        } else {
            record.images_left.remove(&*container.name);
        }
        record.hotfixed.insert(container.name.to_string());
    }
}

/// The conditions come late, so this goes by the resources that each container reports.
pub fn resizes_landed(pod: &Pod, record: &Record) -> bool {
    let has_landed = |(name, keys): (&String, &BTreeSet<ResourceKey>)| {
        let running = pod.container(name).filter(|it| it.state.running_since.is_some());
        running.is_none_or(|container| {
            let actual = container.state.resources.as_ref().unwrap_or(&container.resources);
            keys.iter().all(|key| actual.get(*key) == container.resources.get(*key))
        })
    };
    record.resizes.is_empty()
        || (pod.resize_trouble.is_none() && record.resizes.iter().all(has_landed))
        || (!record.images_left.is_empty() && pod.resizes_by_restart())
}

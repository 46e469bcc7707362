//! The kubelet takes a restart on an image that the container was restarted on lately for a crash, and makes it wait:
//! 10 s, and twice as long each time. It goes by the image's spelling.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{goal::Goal, method::Cause, spelling::next_spelling};
use crate::{
    api::{PrePull, Pull},
    change::Change,
    template::{fingerprint, is_pinned, repository_digest, respelt},
    view::{Container, Pod, Record, Starts, health},
};

/// The kubelet's.
const MEMORY: SignedDuration = SignedDuration::from_mins(10);
/// From then on the wait is longer than it takes to replace a pod.
const MANY_STARTS: u32 = 3;

fn key(container: &Container, image: &str) -> String {
    fingerprint(&json!([container.name, image]))
}

fn starts(record: Option<&Record>, container: &Container, image: &str, now: Timestamp) -> u32 {
    let starts = record.and_then(|it| it.runs.starts.get(&key(container, image)));
    starts.filter(|it| now.duration_since(it.at) < MEMORY).map_or(0, |it| it.count)
}

/// For a container that is patched to `image`.
pub fn note_start(record: &mut Record, container: &Container, image: &str, now: Timestamp) {
    note_stop(record, container, now);
    add(record, container, image, 1, now);
}

/// The kubelet's own restarts count for the image that the container leaves.
pub fn note_stop(record: &mut Record, container: &Container, now: Timestamp) {
    record.runs.starts.retain(|_, it| now.duration_since(it.at) < MEMORY);
    let Container { image, state, .. } = container;
    let is_recent = state.running_since.is_none_or(|at| now.duration_since(at) < MEMORY);
    if state.trouble.is_some() && state.id.is_some() && !health::is_pull_failure(state) {
        add(record, container, image, MANY_STARTS, now);
    } else if state.restarts > 0 && is_recent && starts(Some(record), container, image, now) == 0 {
        add(record, container, image, 1, now);
    }
}

fn add(record: &mut Record, container: &Container, image: &str, count: u32, now: Timestamp) {
    let starts = record.runs.starts.entry(key(container, image)).or_default();
    *starts = Starts { count: starts.count.saturating_add(count), at: now };
}

/// `image`, spelt anew if the container would wait for it and its digest on the pod's node is known.
pub fn prompt_spelling(
    goal: &Goal,
    pod: &Pod,
    container: &Container,
    image: &str,
    now: Timestamp,
) -> String {
    let anew = || {
        let pulled = goal.pull_for(pod).and_then(|it| it.digests.get(image));
        let pulled = pulled.filter(|_| !container.pulls_always).map(String::as_str);
        let digest = repository_digest(image, None).or(pulled)?;
        respelt(image, digest, next_spelling(pod, container))
    };
    let waits = starts(pod.record.as_deref(), container, image, now) > 0;
    waits.then(anew).flatten().unwrap_or_else(|| image.into())
}

/// A container would wait for its image, and cannot get another spelling of it.
pub(super) fn wait(
    goal: &Goal,
    pre_pull: &PrePull,
    pod: &Pod,
    change: &Change,
    now: Timestamp,
) -> Option<Cause> {
    pod.record.as_ref()?;
    let waits = |container: &&Container| {
        let Some(image) = goal.template.image(&container.name) else { return false };
        let lacks_digest = |it: &Pull| {
            (it.images.contains(image) || it.failure.is_some()) && !it.digests.contains_key(image)
        };
        // Images that were loaded onto the node never have another spelling, so they get the shortest waits.
        let image_id = container.state.image_id.as_deref();
        let is_loaded = repository_digest(&container.image, image_id).is_none();
        let too_many = if is_loaded { MANY_STARTS } else { 1 };
        starts(pod.record.as_deref(), container, image, now) >= too_many
            && !container.has_image(image)
            && !is_pinned(image)
            && (!pre_pull.is_enabled()
                || container.pulls_always
                || goal.pull_for(pod).is_some_and(lacks_digest))
    };
    let name = &change.images.iter().filter_map(|name| pod.container(name)).find(waits)?.name;
    Some(Cause::OwnState(format!(
        "container {name:?} has run that image lately, and would wait in crash back-off"
    )))
}

//! Whether a pod that goes in place is shown to end as a new one does. In doubt, it is replaced.

use jiff::Timestamp;

use super::{goal::Goal, method::Cause, preview::inconclusive};
use crate::{
    api::{ConfigMapState, PrePull, Preview, Pull, SeenConfigMap},
    change::{Change, ChangeMode, readers_left_running},
    template::{is_pinned, repository_digest},
    view::{Container, Kind, OwnStrategy, Pod},
};

/// What the dry runs and the ConfigMaps show that the pod would lack after `change`.
pub(super) fn by_preview(goal: &Goal, pod: &Pod, change: &Change) -> Option<Cause> {
    let preview = goal.preview_for(pod)?;
    let config_maps = || goal.shared_config_maps(preview, pod.is_versioned());
    let why = inconclusive(goal, preview)
        .or_else(|| difference(preview, pod, change))
        .or_else(|| config_maps().find_map(|it| stale_config_map(it, pod, change)))
        .or_else(|| config_maps().find_map(|it| unread_edit(goal, it, pod, change)));
    why.map(Cause::NewPod)
}

/// The containers that `change` leaves running, and whose tag a new pod would pull again.
pub(super) fn following_a_tag<'a>(
    goal: &'a Goal,
    pod: &'a Pod,
    change: &'a Change,
) -> impl Iterator<Item = &'a Container> {
    pod.long_running_containers().filter(
        move |Container { name, image, pulls_always, state, .. }| {
            *pulls_always
                && !is_pinned(image)
                && state.image_id.is_some()
                && change.mode() == ChangeMode::InPlace
                && !change.restarts.contains(&**name)
                && goal.template.image(name).is_some()
                && goal.workload.is_some_and(|it| it.claim(pod, name).is_none())
        },
    )
}

/// A puller shows which image such a tag names now.
pub(super) fn moved_tag(
    goal: &Goal,
    pre_pull: &PrePull,
    pod: &Pod,
    change: &Change,
) -> Option<Cause> {
    following_a_tag(goal, pod, change).find_map(|Container { name, image, state, .. }| {
        let cause =
            |what| Cause::NewPod(format!("container {name:?} always pulls its image, and {what}"));
        let pull = goal.pull_for(pod);
        if let Some(digest) = pull.and_then(|it| it.digests.get(&**image)) {
            let running = repository_digest(image, state.image_id.as_deref());
            return (running != Some(digest)).then(|| cause("its tag has moved"));
        }
        let is_over = |it: &Pull| {
            it.images.contains(&**image) || it.failure.as_ref().is_some_and(|it| !it.tried)
        };
        let is_unknown = !pre_pull.is_enabled() || pull.is_some_and(is_over);
        let cause = is_unknown.then(|| cause("no pre-pull shows what its tag names now"))?;
        (!goal.workload?.forbids(&cause)).then_some(cause)
    })
}

/// A container that goes on running lacks an edit that a new one would read.
fn unread_edit(goal: &Goal, seen: &SeenConfigMap, pod: &Pod, change: &Change) -> Option<String> {
    let name = &seen.name;
    let (what, written) = match (seen.state, seen.written) {
        (ConfigMapState::Missing, _) => return None,
        (ConfigMapState::Absent, _) => ("may have been deleted", Timestamp::MAX),
        (_, None) => ("may have been edited", Timestamp::MAX),
        (_, Some(at)) => ("has been edited", at),
    };
    let started_before = |container: &&String| {
        let started = pod.container(container).and_then(|it| it.state.running_since);
        started.or(pod.meta.created).is_some_and(|at| at < written)
    };
    let (template, rules) = (goal.template, goal.workload?.rules());
    let container =
        readers_left_running(&seen.read_once_by, change, template, rules).find(started_before)?;
    Some(format!("ConfigMap {name:?} {what} since container {container:?} read it"))
}

/// What a new pod would have, and this one cannot get by `change`.
fn difference(preview: &Preview, pod: &Pod, change: &Change) -> Option<String> {
    let pulls = !change.images.is_empty() || !change.init_images.is_empty();
    let mut secrets = preview.pull_secrets.iter().filter(|_| pulls);
    if let Some(difference) = preview.differences.first() {
        Some(format!("in a new pod, {difference}"))
    } else if let Some(secret) = secrets.find(|it| !pod.pull_secrets.contains(it)) {
        Some(format!("a new pod gets the pull secret {secret:?}, which the running ones lack"))
    } else {
        let (old, new) = pod.qos_class.zip(preview.qos_class).filter(|(old, new)| old != new)?;
        Some(format!("the QoS class of a new pod is {new:?}, not {old:?}"))
    }
}

/// A kubelet stops watching an immutable ConfigMap, and keeps its copy for as long as a pod on the node refers to it.
fn stale_config_map(seen: &SeenConfigMap, pod: &Pod, change: &Change) -> Option<String> {
    let (name, rereads) = (&seen.name, !change.rereads.is_empty());
    let is_younger = seen.created.zip(pod.meta.created).is_some_and(|(its, pods)| its > pods);
    match seen.state {
        ConfigMapState::Immutable if rereads => {
            Some(format!("ConfigMap {name:?} is immutable, so a restart would not read it again"))
        }
        ConfigMapState::Unread if rereads => Some(format!(
            "ConfigMap {name:?} may be immutable, and Pitstop reads it only with the chart's value rights.podConfigMaps"
        )),
        _ if is_younger => Some(format!(
            "ConfigMap {name:?} was created after them, so their nodes may keep an immutable one of that name"
        )),
        _ => None,
    }
}

/// The kubelet stops a container before it pulls. That risk is taken only where Kubernetes would stop a pod first
/// too, where a stand-in has run the image by then, or where the policy accepts an outage of the only replica.
pub(super) fn untried_pull(goal: &Goal, pre_pull: &PrePull, pod: &Pod) -> Option<Cause> {
    let (context, failure) = (goal.workload?, goal.pull_for(pod)?.failure.as_ref()?);
    let workload = &context.workload;
    let surges_first = workload.kind == Kind::Deployment
        && workload.strategy != OwnStrategy::Recreate
        && workload.max_unavailable() == 0;
    let would_stop_first = context.max_unavailable_with_surge() > 0 && workload.replicas > 1;
    if !surges_first || !would_stop_first || goal.is_rollback() || goal.is_manual() {
        return None;
    }
    let is_blocked = failure.tried || pre_pull.required == Some(true);
    let cause = Cause::UntriedPull(failure.message.clone());
    (!is_blocked && !context.forbids(&cause)).then_some(cause)
}

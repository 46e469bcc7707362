//! Whether a pod that goes in place is shown to end as a new one does. In doubt, it is replaced.

use jiff::Timestamp;

use super::{method::Cause, pods::Pods, preview};
use crate::{
    api::{ConfigMapState, Preview, Pull, SeenConfigMap},
    change::{Change, ChangeMode, readers_left_running},
    rollout::engine::{self, Member, slot, some_pods},
    snapshot::WorkloadContext,
    template::{is_pinned, repository_digest},
    view::{Container, Gate, Kind, OwnStrategy, Pod},
};

/// Why `change` may leave this pod, or its clients, worse off than replacing it would.
pub fn doubt(pods: &Pods, pod: &Pod, revision: Option<&str>, change: &Change) -> Option<Cause> {
    let by_preview = revision.and_then(|id| pods.preview(id)).and_then(|preview| {
        let stale = |it| stale_config_map(it, pod, change);
        let unread = |it| unread_edit(pods, it, pod, change);
        preview::inconclusive(pods, preview)
            .or_else(|| difference(preview, pod, change))
            .or_else(|| preview.config_maps.iter().find_map(stale))
            .or_else(|| preview.config_maps.iter().find_map(unread))
    });
    let by_service = || {
        let service = undrainable_service(pods, pod).filter(|_| !change.restarts.is_empty())?;
        Some(format!("{service} sends to them, and {NO_GATE}"))
    };
    let cause = by_preview.or_else(by_service).map(Cause::NewPod);
    cause.or_else(|| moved_tag(pods, pod, change)).or_else(|| untried_pull(pods, pod))
}

/// The containers that `change` leaves running, and whose tag a new pod would pull again.
pub fn following_a_tag<'a>(
    context: &'a WorkloadContext,
    pod: &'a Pod,
    change: &'a Change,
) -> impl Iterator<Item = &'a Container> {
    pod.lasting_containers().filter(
        move |Container { name, image, pulls_always, state, .. }| {
            *pulls_always
                && !is_pinned(image)
                && state.image_id.is_some()
                && change.mode() == ChangeMode::InPlace
                && !change.restarts.contains(&**name)
                && context.target_template().image(name).is_some()
                && context.claim(pod, name).is_none()
        },
    )
}

/// A puller shows which image such a tag names now.
fn moved_tag(pods: &Pods, pod: &Pod, change: &Change) -> Option<Cause> {
    following_a_tag(pods.context, pod, change).find_map(
        |Container { name, image, state, .. }| {
            let cause = |what| {
                Cause::NewPod(format!("container {name:?} always pulls its image, and {what}"))
            };
            let pull = pods.input.pulls.zip(slot(pod)).and_then(|(pulls, slot)| pulls.get(&slot));
            if let Some(digest) = pull.and_then(|it| it.digests.get(&**image)) {
                let running = repository_digest(image, state.image_id.as_deref());
                return (running != Some(digest)).then(|| cause("its tag has moved"));
            }
            let is_over = |it: &Pull| {
                it.images.contains(&**image) || it.failure.as_ref().is_some_and(|it| !it.tried)
            };
            let is_unknown = !pods.input.spec.pre_pull.is_enabled() || pull.is_some_and(is_over);
            let cause = is_unknown.then(|| cause("no pre-pull shows what its tag names now"))?;
            (!pods.context.forbids(&cause)).then_some(cause)
        },
    )
}

/// A container that goes on running lacks an edit that a new one would read.
fn unread_edit(pods: &Pods, seen: &SeenConfigMap, pod: &Pod, change: &Change) -> Option<String> {
    let (context, name) = (pods.context, &seen.name);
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
    let (template, rules) = (context.target_template(), context.rules());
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

const NO_GATE: &str = "they cannot be drained without the readiness gate that new pods get; set drain.enabled to false to restart them undrained";

/// One that would go on sending to the pod while it restarts.
fn undrainable_service(pods: &Pods, pod: &Pod) -> Option<String> {
    let drains = !pods.input.is_manual && pods.input.spec.drain.wait().is_some();
    if !drains || pod.gate != Gate::Absent {
        return None;
    }
    pods.context.balancers.sending_to(&pod.meta.labels).map(ToString::to_string)
}

/// The warning about the pods that have no readiness gate, and are not being replaced already.
pub fn undrained(pods: &Pods) -> Option<String> {
    let is_selected = |it: &&Member| undrainable_service(pods, it.pod).is_some();
    let (selected, others): (Vec<_>, Vec<_>) =
        pods.input.kept().filter(|it| !it.is_replaced()).partition(is_selected);
    if selected.is_empty() {
        return engine::undrained(&pods.input, others.into_iter());
    }
    let which = some_pods(&selected);
    Some(format!(
        "{which} will be replaced once instead of restarted, since a Service sends to them, and {NO_GATE}"
    ))
}

/// The kubelet stops a container before it pulls. That risk is taken only where Kubernetes would stop a pod first
/// too, where a stand-in has run the image by then, or where the policy accepts an outage of the only replica.
fn untried_pull(pods: &Pods, pod: &Pod) -> Option<Cause> {
    let (context, workload) = (pods.context, &pods.context.workload);
    let surges_first = workload.kind == Kind::Deployment
        && workload.strategy != OwnStrategy::Recreate
        && workload.max_unavailable() == 0;
    let would_stop_first = context.max_unavailable_with_surge() > 0 && workload.replicas > 1;
    if !surges_first || !would_stop_first || pods.input.is_rollback || pods.input.is_manual {
        return None;
    }
    let failure = pods.input.pulls?.get(&slot(pod)?)?.failure.as_ref()?;
    let is_blocked = failure.tried || pods.input.spec.pre_pull.required == Some(true);
    let cause = Cause::UntriedPull(failure.message.clone());
    (!is_blocked && !context.forbids(&cause)).then_some(cause)
}

/// How many pods may be unavailable beside the stand-ins. Only a stand-in can prove an image that was not pulled.
pub fn max_unavailable(pods: &Pods) -> usize {
    let mut causes = pods.input.kept().filter_map(|member| pods.method(member)?.cause());
    if causes.any(|it| matches!(it, Cause::UntriedPull(_))) {
        return 0;
    }
    pods.context.max_unavailable_with_surge()
}

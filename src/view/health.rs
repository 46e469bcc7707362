//! What a pod's status proves. The kubelet shows a pod as Ready while it replaces a container, so Ready alone
//! proves little.

use jiff::{SignedDuration, Timestamp};

use super::clock::Clock;
use crate::{
    template::{names_digest_of, same_image},
    view::{Container, ContainerState, Gate, Instance, Pod, Record},
};

/// How long a container with no readiness probe must stay up: 10 s, and the time that a status takes to arrive.
pub const UNPROBED_PROOF: SignedDuration = SignedDuration::from_secs(12);
/// By then the kubelet has acted on a patch, besides waiting for the container to stop.
const KUBELET_REACTION: SignedDuration = SignedDuration::from_secs(10);
const BROKEN_AFTER: SignedDuration = SignedDuration::from_secs(30);
const DEFAULT_STARTUP: SignedDuration = SignedDuration::from_mins(1);
const PULL_FAILURES: [&str; 7] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "ImageInspectError",
    "RegistryUnavailable",
    "SignatureValidationFailed",
];

/// The containers whose image was patched, each with what it was running then.
pub fn patched(pod: &Pod) -> impl Iterator<Item = (&Container, &Instance)> {
    let replaced = pod.record.iter().flat_map(|record| &record.runs.replaced);
    replaced.filter_map(|(name, instance)| Some((pod.container(name)?, instance)))
}

/// No container is still running an image that the spec has left.
pub fn old_containers_gone(pod: &Pod, clock: &Clock) -> bool {
    patched(pod).all(|(container, old)| is_gone(pod, container, old, clock))
}

pub fn is_gone(pod: &Pod, container: &Container, old: &Instance, clock: &Clock) -> bool {
    let state = &container.state;
    let Some(started) = state.running_since else {
        // A kubelet that has not seen the patch may be about to start the old image.
        return !pod.scheduled
            || pod.spec_observed
            || clock.elapsed(old.patched_at, KUBELET_REACTION);
    };
    let kubelet_done =
        || clock.elapsed(old.patched_at.max(started), pod.termination_grace + KUBELET_REACTION);
    if state.id == old.id {
        // A patch that was undone before the kubelet saw it restarts nothing.
        return old.image == container.image && (pod.spec_observed || kubelet_done());
    }
    // A crash changes the ID too, and two tags of one digest look alike. After two patches in a row, even a
    // container that started after the second may run the first one's image.
    let is_new = || {
        state.image_id != old.image_id
            || (started.as_second() >= old.patched_at.as_second()
                && clock.elapsed(started, KUBELET_REACTION))
    };
    same_image(&state.image, &container.image)
        || state.image_id.as_ref().is_some_and(|id| names_digest_of(&container.image, id))
        || (old.image_id.is_some() && is_new())
        || kubelet_done()
}

/// `proven` says that the pod is on the last completed revision.
pub fn is_available(pod: &Pod, min_ready: SignedDuration, proven: bool, clock: &Clock) -> bool {
    is_available_if(pod, min_ready, |it| proven && it.state.restarts == 0, clock)
}

/// A container with no readiness probe has to stay up for a while, unless it `is_trusted`.
pub fn is_available_if(
    pod: &Pod,
    min_ready: SignedDuration,
    is_trusted: impl Fn(&Container) -> bool,
    clock: &Clock,
) -> bool {
    if !pod.ready || pod.gate == Gate::Closed || !old_containers_gone(pod, clock) {
        return false;
    }
    let has_settled = |container: &Container| {
        let state = &container.state;
        let on_trial = !container.has_readiness_probe
            && !is_trusted(container)
            && !has_passed_its_turn(pod, container);
        let wait = if on_trial { min_ready.max(UNPROBED_PROOF) } else { min_ready };
        state.running_since.is_none_or(|started| clock.elapsed(started, wait))
    };
    patched(pod).all(|(container, _)| container.state.ready)
        && pod.ready_since.is_none_or(|since| clock.elapsed(since, min_ready))
        && pod.long_running_containers().all(has_settled)
}

/// The turn that started this run of it has ended.
fn has_passed_its_turn(pod: &Pod, container: &Container) -> bool {
    pod.record.as_ref().is_some_and(|it| {
        pod.has_ended(it.turn)
            && it.runs.replaced.contains_key(&container.name)
            && !it.unlike.hotfixed.contains(&*container.name)
    }) && !has_crashed(pod, container)
}

/// It has restarted more often than its latest change accounts for.
pub fn has_crashed(pod: &Pod, Container { name, state, .. }: &Container) -> bool {
    let expected = pod.record.as_deref().and_then(|Record { runs, .. }: &Record| {
        let after_patch = runs.replaced.get(name).map(|old| old.restarts.saturating_add(1));
        after_patch.max(runs.restarts.get(name).copied())
    });
    state.restarts > expected.unwrap_or(0)
}

pub fn startup_allowance(pod: &Pod) -> SignedDuration {
    declared_startup(pod, DEFAULT_STARTUP)
}

/// How long its probes let the pod take. `unprobed` stands in for a startup probe.
pub fn declared_startup(pod: &Pod, unprobed: SignedDuration) -> SignedDuration {
    let startup = pod.containers.iter().filter_map(|it| it.startup_allowance).max();
    let delay = pod.containers.iter().map(|it| it.probe_delay).max().unwrap_or(0);
    startup.unwrap_or(unprobed) + SignedDuration::from_secs(delay.into())
}

/// Not ready yet, but with no sign that it will not be.
pub fn is_starting(pod: &Pod, clock: &Clock) -> bool {
    let starts = pod.containers.iter().filter_map(|container| container.state.running_since);
    let is_early = |at| !clock.elapsed(at, startup_allowance(pod));
    let is_sound = !pod.healthy && pod.restarts() == 0 && pod.trouble().is_none();
    is_sound && starts.chain(pod.meta.created).max().is_some_and(is_early)
}

pub fn cannot_pull(pod: &Pod) -> bool {
    pod.containers.iter().any(|container| is_pull_failure(&container.state))
}

pub fn is_pull_failure(state: &ContainerState) -> bool {
    state.trouble.as_deref().is_some_and(|reason| PULL_FAILURES.contains(&reason))
}

/// Of an unready pod: it is clear that it will not come back by itself.
pub fn is_broken(pod: &Pod, clock: &Clock) -> bool {
    pod.trouble().is_some()
        || pod.ready_since.or(pod.meta.created).is_none_or(|at| clock.elapsed(at, BROKEN_AFTER))
}

/// It was up before its last change, and has not been since.
pub fn is_down_since_change(pod: &Pod) -> bool {
    let Some(record) =
        pod.record.as_ref().filter(|it| !it.was_down && !it.runs.restarts.is_empty())
    else {
        return false;
    };
    let went_down_with_it =
        |at: Timestamp| at.duration_since(record.at) <= pod.termination_grace + DEFAULT_STARTUP;
    !pod.healthy && pod.ready_since.is_some_and(went_down_with_it)
}

/// Only containers that are another rollout's to fix are unready.
pub fn is_kept_down_by(pod: &Pod, is_foreign: impl Fn(&str) -> bool) -> bool {
    let mut unready =
        pod.long_running_containers().filter(|container| !container.state.ready).peekable();
    unready.peek().is_some() && unready.all(|container| is_foreign(&container.name))
}

/// The kubelet cannot make a resize of Pitstop's. The words follow the pod's name.
pub fn resize_failure(pod: &Pod) -> Option<String> {
    let trouble = pod.resize_trouble.as_ref().filter(|_| !pod.resizes_by_restart())?;
    let has_resizes = pod.record.as_ref().is_some_and(|record| !record.left.resizes.is_empty());
    let is_ours = (pod.is_in_flight() && has_resizes) || pod.open_turn() != pod.own_turn();
    is_ours.then(|| format!("cannot be resized ({trouble})"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::marks;

    /// Its image was patched while its first container was being created.
    fn patched_while_starting(node: &str, observed_generation: Option<u32>) -> Pod {
        let record =
            json!({"replaced": {"app": {"image": "app:2", "patchedAt": Timestamp::UNIX_EPOCH}}});
        let mut pod = json!({
            "metadata": {"name": "web", "generation": 2, "annotations": {marks::RECORD: record.to_string()}},
            "spec": {"nodeName": node, "containers": [{"name": "app", "image": "app:1"}]},
            "status": {"phase": "Pending"},
        });
        if let Some(generation) = observed_generation {
            pod["status"]["observedGeneration"] = generation.into();
        }
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn a_container_that_is_not_running_may_yet_start_on_the_old_image() {
        let is_gone_after = |seconds, node, observed_generation| {
            let clock = Clock::new(Timestamp::from_second(seconds).unwrap());
            old_containers_gone(&patched_while_starting(node, observed_generation), &clock)
        };
        assert!(!is_gone_after(1, "node", Some(1)));
        assert!(is_gone_after(1, "node", Some(2)));
        assert!(!is_gone_after(9, "node", None));
        assert!(is_gone_after(10, "node", None));
        assert!(is_gone_after(1, "", None));
    }
}

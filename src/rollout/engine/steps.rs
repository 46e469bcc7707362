//! The steps of a turn, in their order. Each looks at the pod to tell whether it is done, so none is stored.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TurnStep {
    /// Writes the pod's copies, and has the kubelet bring its ConfigMap and Secret volumes up to date.
    RefreshVolumes,
    /// For a pod whose copies were written for a change that is not made. Once its turn is over, another rollout may take it.
    RestoreCopies,
    Rerun,
    BeforeDrain,
    Drain,
    BeforeStop,
    /// Writes the metadata, and the record of what is left to do. A workload's pod is in flight from then on.
    Begin,
    Resize,
    /// Patches the images.
    Restart,
    /// The gate may open meanwhile.
    AwaitOldContainers,
    OpenGate,
    Reload,
    /// Gives a pod that is in flight to its new revision.
    HandOver,
    /// Waits until the pod is available and has passed `afterReady`, and ends the turn on it.
    End,
    /// Under the `Manual` trigger, the user patches or deletes the pod.
    AwaitUser,
    /// A surging DaemonSet's controller deletes the pod, once its successor is up.
    AwaitSuccessor,
    Delete,
}

use TurnStep::*;

use super::{
    input::Input,
    member::{Member, Need},
};
use crate::{rollout::write::PodEdit, view::Record};

/// For an old pod whose turn it is. `first` is the edit that would begin its change in place.
pub fn to_start(input: &Input, member: &Member, first: Option<&PodEdit>) -> Vec<TurnStep> {
    let has_hook = input.spec.hooks.before_stop.is_some();
    let in_place = member.need.change().zip(first.and_then(|it| it.record.as_ref()));
    let Some((change, record)) = in_place.filter(|_| !input.goal.is_manual()) else {
        return match member.need {
            Need::Successor(_) => vec![AwaitSuccessor, BeforeDrain, BeforeStop],
            _ if input.goal.is_manual() => vec![AwaitUser],
            // A pod that is deleted leaves its Services anyway, and is drained only so that the hook finds it so.
            _ if has_hook => vec![BeforeDrain, Drain, BeforeStop, Delete],
            _ => vec![BeforeDrain, Delete],
        };
    };
    let has_action = input.spec.hooks.before_drain.is_some();
    let resizes = !record.left.resizes.is_empty();
    // A resize that restarts nothing goes first and undrained, because it may never land.
    let resizes_first = resizes && change.resize_restarts.is_empty() && !has_hook && !has_action;
    let restarts = first.is_some_and(|it| !it.images.is_empty()) || !record.left.images.is_empty();
    // A newer template may have nothing left to restart in a pod that is back in service.
    let stops = record.disruptive && (resizes || restarts) && !resizes_first;
    // A container that crashes meanwhile starts on the new copies, so they are not written before a hook that may take long.
    let has_copies = member.pod.copies.is_some();
    let refreshes = change.refreshes_volumes || has_copies;
    let is_first = !has_copies || !change.reruns.is_empty();
    let is_last = !is_first && has_hook && stops;
    let steps = [
        (RefreshVolumes, refreshes && is_first),
        (Rerun, !change.reruns.is_empty()),
        (BeforeDrain, stops),
        (RefreshVolumes, !is_first && !is_last),
        (Drain, stops),
        (BeforeStop, stops),
        (RefreshVolumes, is_last),
        (Begin, true),
        (Resize, true),
        (Drain, restarts),
        (Restart, true),
    ];
    steps.into_iter().filter(|(_, is_due)| *is_due).map(|(step, _)| step).collect()
}

/// For a pod whose change has begun, or whose turn has been withdrawn. `record` is that of a pod in flight.
pub fn to_finish(input: &Input, record: Option<&Record>) -> Vec<TurnStep> {
    let restarts = record.is_some_and(|it| !it.left.images.is_empty());
    let steps = [
        (RestoreCopies, record.is_some()),
        (Resize, record.is_some()),
        (Drain, restarts && !input.goal.is_manual()),
        (Restart, restarts),
        (AwaitOldContainers, true),
        (OpenGate, true),
        (Reload, true),
        (HandOver, record.is_some()),
        (RestoreCopies, record.is_none()),
        (End, true),
    ];
    steps.into_iter().filter(|(_, is_due)| *is_due).map(|(step, _)| step).collect()
}

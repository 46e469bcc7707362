//! Takes a pod out of its Services, and gives their clients time to notice.

use std::ops::ControlFlow::{Break, Continue};

use super::{input::Input, member::Member, source::Source};
use crate::{
    rollout::write::{Next, PodWrite, SetGate},
    view::{Clock, Gate, Pod, Turn, health},
};

/// Continues once the pod has been out of service for long enough, or cannot be drained.
pub fn drain(input: &Input, source: &dyn Source, member: &Member) -> Next {
    let pod = member.pod;
    if !is_drained(input, pod) {
        return Continue(());
    }
    // The hook comes before `preStop`, and may take any time.
    let has_hook = input.spec.hooks.before_stop.is_some();
    let has_service = source.balancers(member).sending_to(&pod.meta.labels).is_some();
    let wait = input
        .spec
        .drain
        .wait_for(has_service, pod.pre_stop_sleep(|name| !has_hook && stops(member, name)));
    if pod.gate != Gate::Closed {
        let is_at_once = wait.is_zero() && pod.ready && !has_hook;
        return Break(Some(PodWrite::set_gate(if is_at_once {
            SetGate::CloseUnready
        } else {
            SetGate::Close
        })));
    }
    let is_over = !pod.healthy || pod.seen_unready.is_some_and(|at| input.clock.elapsed(at, wait));
    if is_over { Continue(()) } else { Break(None) }
}

fn is_drained(input: &Input, pod: &Pod) -> bool {
    input.spec.drain.wait().is_some() && pod.gate != Gate::Absent
}

fn stops(member: &Member, container: &str) -> bool {
    let left =
        member.pod.record.as_ref().filter(|_| member.is_changing()).map(|it| &it.left.images);
    match member.need.change() {
        None if left.is_none() => true,
        change => {
            left.is_some_and(|it| it.contains(container))
                || change.is_some_and(|it| it.restarts.contains(container))
        }
    }
}

/// For a pod whose images are all patched, while its old containers have yet to go.
///
/// A kubelet reports the spec's generation in the sync that stops them, and works Ready out again only in the next.
/// So the gate can open now, and the pod is Ready as soon as its containers are. If that sync fails before it has
/// stopped them, the pod turns Ready again. Then the gate closes until they have gone.
pub(super) fn while_stopping(input: &Input, pod: &Pod, turn: &Turn) -> Option<PodWrite> {
    if pod.gate == Gate::Closed {
        return (pod.spec_observed && !pod.ready && !turn.failed_to_stop).then(PodWrite::open_gate);
    }
    let should_be_out = is_drained(input, pod) && !input.goal.is_manual();
    (pod.ready && should_be_out && runs_an_old_container(pod, input.clock)).then(|| {
        let turn = Some(Turn { failed_to_stop: true, ..turn.clone() });
        PodWrite::Mark { turn, gate: Some(SetGate::Close), dry_run: None }
    })
}

fn runs_an_old_container(pod: &Pod, clock: &Clock) -> bool {
    health::patched(pod)
        .any(|(it, old)| it.state.id == old.id && !health::is_gone(pod, it, old, clock))
}

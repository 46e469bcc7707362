//! Takes a pod out of its Services, and gives their clients time to notice.

use std::{
    collections::BTreeSet,
    ops::ControlFlow::{Break, Continue},
};

use jiff::SignedDuration;

use super::{input::Input, member::Member, source::Source};
use crate::{
    rollout::write::{Next, PodWrite, SetGate},
    template::Role,
    view::{Container, Gate, Instance, Pod, Turn, health},
};

/// Well within the two minutes for which a sync waits for a volume.
const TO_STOP: SignedDuration = SignedDuration::from_secs(30);

/// Continues once the pod has been out of service for long enough, or cannot be drained.
pub fn drain(input: &Input, source: &dyn Source, member: &Member) -> Next {
    let pod = member.pod;
    if !is_drained(input, pod) {
        return Continue(());
    }
    // The hook comes before `preStop`, and may take any time.
    let has_hook = input.spec.hooks.before_stop.is_some();
    let has_service = source.balancers(member).sending_to(&pod.meta.labels).is_some();
    let sleep = pod.pre_stop_sleep(|name| !has_hook && stops(member, name));
    let wait = input.spec.drain.wait_for(has_service, native_sidecars_stay(member), sleep);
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

/// The containers whose images are yet to be patched, in a change that has begun.
fn left<'a>(member: &Member<'a>) -> Option<&'a BTreeSet<String>> {
    member.pod.record.as_ref().filter(|_| member.is_changing()).map(|it| &it.left.images)
}

fn restarts(member: &Member, container: &str) -> bool {
    left(member).is_some_and(|it| it.contains(container))
        || member.need.change().is_some_and(|it| it.restarts.contains(container))
}

fn stops(member: &Member, container: &str) -> bool {
    let is_deleted = member.need.change().is_none() && left(member).is_none();
    is_deleted || restarts(member, container)
}

/// Kubernetes stops a native sidecar only after the regular containers, so a proxy serves for as long as they sleep.
fn native_sidecars_stay(member: &Member) -> SignedDuration {
    let with_role = |role| member.pod.containers.iter().filter(move |it| it.role == role);
    if !with_role(Role::Sidecar).any(|it| restarts(member, &it.name)) {
        return SignedDuration::ZERO;
    }
    let sleeps =
        with_role(Role::Regular).map(|it| member.pod.pre_stop_sleep(|name| name == it.name));
    sleeps.max().unwrap_or_default()
}

/// For a pod whose images are all patched, while its old containers have yet to go.
///
/// A kubelet reports the spec's generation in the sync that stops them, and works Ready out again only in the next.
/// So the gate can open now, and the pod is Ready as soon as its containers are. But that sync may hang or fail, and
/// the next would stop them in service. Then the pod is kept out until they have gone.
pub(super) fn while_stopping(input: &Input, pod: &Pod, turn: &Turn) -> Option<PodWrite> {
    if pod.gate == Gate::Closed && !pod.ready {
        return (pod.spec_observed && !turn.failed_to_stop).then(PodWrite::open_gate);
    }
    let has_failed = |(it, old): (&Container, &Instance)| {
        it.state.id == old.id
            && !health::is_gone(pod, it, old, input.clock)
            && (pod.ready || input.clock.elapsed(old.patched_at, TO_STOP))
    };
    (is_drained(input, pod) && !input.goal.is_manual() && health::patched(pod).any(has_failed))
        .then(|| {
            let turn = Some(Turn { failed_to_stop: true, ..turn.clone() });
            PodWrite::Mark { turn, gate: Some(SetGate::CloseUnready), dry_run: None }
        })
}

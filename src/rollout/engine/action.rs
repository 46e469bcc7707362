//! `beforeDrain`. Unlike the other hooks it does something, so it is not simply called until it passes.

use std::ops::ControlFlow::{Break, Continue};

use jiff::SignedDuration;

use super::{hooks::is_patched, input::Input, leader, member::Member};
use crate::{
    api::{Hook, Phase, clipped},
    rollout::write::{Next, PodWrite},
    snapshot::Purpose,
    view::{ActionState, Failures, Gate, Pod, Turn},
};

const FIRST_RETRY: SignedDuration = SignedDuration::from_secs(5);

/// The hook, if the pod's turn has yet to pass it.
fn due<'a>(input: &Input<'a>, pod: &'a Pod) -> Option<(&'a Hook, &'a Turn)> {
    let turn =
        pod.open_turn().filter(|it| it.before_drain != ActionState::Passed && !is_patched(pod))?;
    Some((input.spec.hooks.before_drain.as_ref()?, turn))
}

/// Under `leader`: another pod has taken over, and serves.
fn has_stepped_down(input: &Input, member: &Member) -> bool {
    (!member.pod.is_running() || leader::follows(input, member))
        && leader::peers(input, member)
            .any(|it| leader::leads(input, it) && it.pod.healthy && !it.pod.is_standby)
}

/// Breaks, with the write that comes next if there is one, until the pod may be drained.
pub fn run(input: &Input, member: &Member) -> Next {
    let (pod, clock, has_leader) = (member.pod, input.clock, input.spec.leader.is_some());
    let Some((hook, turn)) = due(input, pod) else {
        let is_unopened = input.spec.hooks.before_drain.is_some() && pod.open_turn().is_none();
        return if is_unopened { Break(None) } else { Continue(()) };
    };
    let with = |before_drain| Turn { before_drain, ..turn.clone() };
    let store = |state| Break(Some(PodWrite::set_turn(with(state))));
    let failures = match &turn.before_drain {
        &ActionState::Running { since, failures } => {
            let reply = input
                .seen
                .replies
                .and_then(|it| it.get(&(pod.meta.uid.clone(), Purpose::Action(since))));
            let outcome = match reply {
                Some(reply) => reply.latest.as_ref().map(|it| it.outcome.clone().into_result()),
                // An earlier leader of Pitstop's has started it, so only what it has done can tell.
                None if has_leader && has_stepped_down(input, member) => Some(Ok(())),
                None => clock
                    .elapsed(since, hook.time_limit().0)
                    .then(|| Err("its outcome is not known".into())),
            };
            return match outcome {
                None => Break(None),
                Some(Ok(())) if has_leader => store(ActionState::Succeeded { at: clock.now }),
                Some(Ok(())) => store(ActionState::Passed),
                Some(Err(why)) => store(ActionState::Failed(Failures {
                    count: failures.saturating_add(1),
                    at: clock.now,
                    why: clipped(why),
                })),
            };
        }
        ActionState::Succeeded { .. } | ActionState::Failed(_)
            if has_leader && has_stepped_down(input, member) =>
        {
            return store(ActionState::Passed);
        }
        ActionState::Succeeded { .. } if has_leader => return Break(None),
        ActionState::Succeeded { .. } | ActionState::Passed => return Continue(()),
        _ if !pod.is_running() => return Continue(()),
        ActionState::Failed(last) if !clock.elapsed(last.at, last.wait(FIRST_RETRY)) => {
            return Break(None);
        }
        ActionState::Failed(last) => last.count,
        ActionState::Due => 0,
    };
    if has_leader && !leader::leads(input, member) {
        let is_alone = leader::peers(input, member).next().is_none();
        // It is asked for as long as its turn lasts, since it may come to lead while it is drained.
        let may_go = is_alone
            || (failures == 0 && (pod.gate == Gate::Closed || leader::follows(input, member)));
        return if may_go { Continue(()) } else { Break(None) };
    }
    if has_leader
        && leader::answer(input, member).is_none_or(|it| clock.elapsed(it.at, FIRST_RETRY))
    {
        return Break(None);
    }
    if pod.gate == Gate::Closed {
        return Break(Some(PodWrite::open_gate()));
    }
    let started = with(ActionState::Running { since: clock.now, failures });
    Break(
        pod.call(&hook.probe(), hook.time_limit().0)
            .ok()
            .map(|call| PodWrite::Act { call, started }),
    )
}

/// What the pod waits for, in words, and whether that has gone on for too long.
pub fn report(input: &Input, member: &Member) -> Option<(Phase, String)> {
    let ((hook, turn), name) = (due(input, member.pod).filter(|_| member.is_old())?, &member.name);
    if let Err(why) = member.pod.call(&hook.probe(), hook.time_limit().0) {
        return Some((
            Phase::Blocked,
            format!("pod {name:?} {why} for its beforeDrain hook, {hook}"),
        ));
    }
    let what = match (&turn.before_drain, &input.stage.leader_doubt) {
        (ActionState::Running { .. }, _) => "is running".into(),
        (ActionState::Failed(last), _) => format!(
            "has failed ({}), and is tried again after {:#}",
            last.why,
            last.wait(FIRST_RETRY)
        ),
        (ActionState::Succeeded { .. }, _) => "has succeeded, and no other pod leads yet".into(),
        (_, doubt) => format!("waits to learn which pod leads: {}", doubt.as_ref()?.why),
    };
    let its = format!("the beforeDrain hook of pod {name:?}");
    Some(match input.clock.elapsed(turn.since, hook.time_limit().0) {
        true => (
            Phase::Blocked,
            format!(
                "{its} timed out after {}; the pod stays in service, and the hook {what}",
                hook.time_limit()
            ),
        ),
        false => (Phase::Upgrading, format!("{its} {what}")),
    })
}

//! Which pods hold a grant after this plan, and the next write for each.

use std::ops::ControlFlow::Break;

use jiff::SignedDuration;

use super::{
    disruption::Reservations,
    hooks::Moment,
    input::{Input, Mode, Source, Task},
    member::{Member, TurnState},
    queue::Queue,
};
use crate::{
    rollout::write::PodWrite,
    view::{Gate, WATCH_LAG, health},
};

const RETRY_REFUSED: SignedDuration = SignedDuration::from_secs(5);
/// How long a pod on a dead node is waited for to pass `afterReady`. Kubernetes waits as long before it evicts one.
const NODE_PATIENCE: SignedDuration = SignedDuration::from_mins(5);

/// What a grant is kept for.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    /// To take the pod to the target.
    Start,
    /// The same, once a pod whose turn is being withdrawn is back in service.
    Wait,
    /// Only to see the turn to its end.
    Finish,
}

#[derive(Default)]
pub struct Turns<'s, 'a> {
    pub grants: Vec<(&'s Member<'a>, Intent)>,
    pub writes: Vec<(&'s Member<'a>, PodWrite)>,
}

pub fn turns<'s, 'a>(
    input: &'s Input<'a>,
    source: &dyn Source,
    queue: &Queue,
    reservations: &mut Reservations,
    mode: Mode,
) -> Turns<'s, 'a> {
    let chosen = input.places_in(queue.chosen());
    let is_withdrawn = |it: &Member| it.in_turn() && !it.is_busy && chosen[it.index].is_none();
    // Neither the budget of a turn that is being withdrawn nor its place under a hold is free until that is done.
    let withdrawn: Vec<_> = queue.candidates().iter().filter(|it| is_withdrawn(it)).collect();
    let has_place = queue.cleared + withdrawn.len() <= queue.released;
    let withdrawn = || withdrawn.iter().filter(|it| it.serving);
    let has_budget = withdrawn().next().is_none();
    let is_returning = withdrawn().any(|it| {
        !it.is_changed() || it.is_granted_target || !it.pod.ready || it.pod.gate == Gate::Closed
    });

    let mut turns = Turns::default();
    for member in &input.members {
        reservations.release_spent(member.pod);
        if member.in_turn() {
            reservations.renew(member.pod);
        }
        let is_free = has_place && (has_budget || !member.serving);
        let goes =
            input.has_target && chosen[member.index].is_some() && (member.in_turn() || is_free);
        let (intent, write) = match member.turn {
            _ if goes && is_returning && member.pod.ready => (Some(Intent::Wait), None),
            _ if goes && source.is_grant_stored(member) && reservations.secure(member) => {
                (Some(Intent::Start), start(input, source, member))
            }
            _ if goes => (Some(Intent::Start), None),
            TurnState::CatchingUp if member.pod.ready && !member.is_busy => {
                (None, input.hooks().run(Moment::AfterReady, member.pod).break_value().flatten())
            }
            TurnState::Idle | TurnState::CatchingUp => {
                (None, unless_refused(input, member, source.upkeep(member)))
            }
            _ => (Some(Intent::Finish), finish(input, source, member, mode)),
        };
        let write = write.or_else(|| member.copy.and_then(|_| input.hooks().rearm(member.pod)));
        turns.grants.extend(intent.map(|intent| (member, intent)));
        turns.writes.extend(write.map(|write| (member, write)));
    }
    turns
}

/// Takes a pod whose grant is stored towards the target.
fn start(input: &Input, source: &dyn Source, member: &Member) -> Option<PodWrite> {
    let (pod, hooks) = (member.pod, input.hooks());
    let Task { restarts, drains, rehearsal, write } = source.task(member);
    if is_backing_off(input, member) {
        // The next rehearsal keeps it from being drained in vain again.
        let is_intact = !pod.is_in_flight() && health::old_containers_gone(pod, input.clock);
        let reopens = pod.gate == Gate::Closed && is_intact && rehearsal.is_some();
        return reopens.then(PodWrite::open_gate);
    }
    let drain = if drains && pod.gate != Gate::Absent { input.spec.drain.wait() } else { None };
    let copy = source.copy(member, true);
    let is_copied = member.copy.is_some_and(|it| {
        (it.serial, &it.revision, &it.sidecar) == (copy.serial, &copy.revision, &copy.sidecar)
    });
    let is_stale = !is_copied || (restarts && hooks.has_passed_too_early(pod));
    if is_stale || (drain.is_some() && pod.gate != Gate::Closed) {
        let turn = Some(hooks.opening(copy, pod, restarts));
        return Some(PodWrite::Mark { turn, gate_open: drain.map(|_| false), rehearsal });
    }
    if drain.is_some_and(|wait| !health::is_drained(pod, wait, input.clock)) {
        return None;
    }
    if drains && let Break(call) = hooks.run(Moment::BeforeStop, pod) {
        return call;
    }
    write
}

/// Sees a turn to its end without starting anything.
fn finish(input: &Input, source: &dyn Source, member: &Member, mode: Mode) -> Option<PodWrite> {
    let pod = member.pod;
    // No container stops on a dead node. Only a pod in flight is waited for, as its controller goes by that.
    let is_out_of_reach = member.stranded && !pod.is_in_flight();
    if !is_out_of_reach && let Break(write) = source.rest_of_change(member, mode) {
        return unless_refused(input, member, write);
    }
    if member.is_busy {
        return unless_refused(input, member, source.upkeep(member));
    }
    if pod.gate == Gate::Closed {
        return Some(PodWrite::open_gate());
    }
    let is_awaited = member.is_changed() && !member.is_extra && mode != Mode::HandingBack;
    let hook = match member.copy {
        Some(_) if is_awaited => input.hooks().run(Moment::AfterReady, pod).break_value(),
        _ => None,
    };
    let was_restarted = member.copy.is_some_and(|it| it.sidecar.is_some())
        || pod.record.as_ref().is_some_and(|it| it.disruptive);
    let is_over = if member.stranded {
        // The grant stands in for the pod in the budget until every driver has seen it go down.
        let patience = if hook.is_some() { NODE_PATIENCE } else { WATCH_LAG };
        let changed = pod.record.as_ref().map(|record| record.at);
        let since = member.copy.map(|turn| turn.at).max(changed).max(pod.ready_since);
        input.clock.elapsed(since.unwrap_or_default(), patience)
    } else if let Some(call) = hook
        && member.available
    {
        return call;
    } else if is_awaited && was_restarted {
        // The other rollout needs a turn to fix its container.
        member.available
            || (health::is_kept_down_by(pod, |name| source.is_foreign(pod, name))
                && health::is_broken(pod, input.clock))
    } else {
        pod.ready || !pod.healthy
    };
    let turn = Some(source.copy(member, false));
    is_over.then_some(PodWrite::Mark { turn, gate_open: None, rehearsal: None })
}

fn unless_refused(input: &Input, member: &Member, write: Option<PodWrite>) -> Option<PodWrite> {
    write.filter(|write| !write.tries_the_change() || !is_backing_off(input, member))
}

fn is_backing_off(input: &Input, member: &Member) -> bool {
    let refusal = input.refusals.get(&member.pod.meta.uid);
    refusal.is_some_and(|refusal| !input.clock.elapsed(refusal.latest, RETRY_REFUSED))
}

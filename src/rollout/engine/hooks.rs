//! `beforeStop` and `afterReady`. What has passed is kept in the pod's copy of its turn.

use std::{fmt, ops::ControlFlow};

use jiff::SignedDuration;

use super::{
    input::{Input, Wait},
    member::Member,
    source::Source,
};
use crate::{
    api::{Hook, Hooks, Phase, clipped},
    rollout::write::{Next, PodWrite, SetGate, hook_refusal_key},
    snapshot::Refusals,
    view::{
        ActionState, Clock, Failures, Gate,
        HookState::{self, Passed},
        Pod, TO_ANSWER, Turn, health,
    },
};

const RETRY: SignedDuration = SignedDuration::from_secs(1);
const AFTER_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    BeforeStop,
    AfterReady,
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::BeforeStop { "beforeStop" } else { "afterReady" })
    }
}

impl Moment {
    fn hook(self, hooks: &Hooks) -> Option<&Hook> {
        if self == Self::BeforeStop { &hooks.before_stop } else { &hooks.after_ready }.as_ref()
    }

    fn state(self, turn: &Turn) -> HookState {
        if self == Self::BeforeStop { turn.before_stop } else { turn.after_ready }
    }

    fn with(self, state: HookState, mut turn: Turn) -> Turn {
        *(if self == Self::BeforeStop { &mut turn.before_stop } else { &mut turn.after_ready }) =
            state;
        turn
    }

    /// The hook, if the pod has yet to pass it.
    pub fn due<'a>(self, hooks: &'a Hooks, pod: &Pod) -> Option<&'a Hook> {
        let hook = self.hook(hooks)?;
        let state = match &pod.turn {
            Some(turn) if turn.open => self.state(turn),
            Some(turn) if self == Self::AfterReady && turn.has_caught_up() => Passed,
            Some(turn) if turn.sidecar.is_none() && self.state(turn) == Passed => Passed,
            _ => HookState::Due,
        };
        let has_turned = standing(hook, pod).is_some_and(|standing| standing != state);
        let is_moot = self == Self::BeforeStop && (is_patched(pod) || !pod.is_running());
        (state != Passed && !has_turned && !is_moot).then_some(hook)
    }
}

/// The state that would say that the hook's condition is True from before.
fn standing(hook: &Hook, pod: &Pod) -> Option<HookState> {
    let condition =
        pod.true_conditions.iter().find(|it| Some(&it.name) == hook.condition.as_ref())?;
    Some(HookState::TrueSince(condition.since.unwrap_or_default()))
}

pub(super) fn is_patched(pod: &Pod) -> bool {
    let both = pod.open_turn().zip(pod.record.as_ref());
    both.is_some_and(|(turn, record)| record.turn == turn.serial && record.at >= turn.since)
}

#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub hooks: &'a Hooks,
    pub refusals: &'a Refusals,
    pub clock: &'a Clock,
}

impl Runner<'_> {
    /// Fills in a turn that opens now, or is given a new target. `restarts` says that a container will stop.
    pub fn opening(self, turn: Turn, pod: &Pod, restarts: bool) -> Turn {
        let fresh = |moment: Moment, applies: bool| match moment.hook(self.hooks) {
            Some(_) if !applies => Passed,
            hook => hook.and_then(|hook| standing(hook, pod)).unwrap_or_default(),
        };
        let is_draining = pod.gate == Gate::Closed && restarts;
        let before_stop = match pod.open_turn() {
            Some(earlier) if is_draining && !is_patched(pod) => earlier.before_stop,
            Some(_) if is_draining => fresh(Moment::BeforeStop, false),
            // Decided now, because a pod may fail its own probe on purpose as it winds down.
            _ => fresh(Moment::BeforeStop, restarts && pod.healthy),
        };
        // A newer template that restarts nothing does not excuse the restart before it.
        let after_ready = match pod.open_turn() {
            Some(earlier) if is_patched(pod) && !restarts => earlier.after_ready,
            _ => fresh(Moment::AfterReady, restarts),
        };
        let earlier = pod.turn.as_deref();
        let is_same_target = earlier
            .is_some_and(|it| (&it.revision, &it.sidecar) == (&turn.revision, &turn.sidecar));
        let before_drain = match earlier.map(|it| (it.open, &it.before_drain)) {
            _ if self.hooks.before_drain.is_none() => ActionState::Due,
            // Whatever the target, an action that has begun is not begun again, and one that has failed waits.
            Some((_, state @ (ActionState::Running { .. } | ActionState::Succeeded { .. }))) => {
                state.clone()
            }
            Some((_, state @ ActionState::Failed(_))) if is_same_target && pod.healthy => {
                state.clone()
            }
            Some((true, ActionState::Passed))
                if (is_same_target || is_draining) && !is_patched(pod) =>
            {
                ActionState::Passed
            }
            _ if restarts && pod.healthy => ActionState::Due,
            _ => ActionState::Passed,
        };
        let timeouts = earlier.filter(|_| is_same_target).and_then(|it| it.timeouts.clone());
        Turn { since: self.clock.now, before_drain, timeouts, before_stop, after_ready, ..turn }
    }

    fn has_timed_out(self, hook: &Hook, turn: &Turn, drain: SignedDuration) -> bool {
        self.clock.elapsed(turn.since, drain + hook.time_limit().0)
    }

    /// Ends a turn whose `beforeStop` has timed out, and puts the pod back in service.
    pub fn give_up(self, pod: &Pod, drain: SignedDuration) -> Option<PodWrite> {
        let (hook, turn) = Moment::BeforeStop.due(self.hooks, pod).zip(pod.open_turn())?;
        self.has_timed_out(hook, turn, drain).then_some(())?;
        let count = turn.timeouts.as_ref().map_or(1, |it| it.count.saturating_add(1));
        let timeouts =
            Some(Failures { count, at: self.clock.now, why: clipped(self.last_failure(pod)) });
        let turn = Some(Turn { open: false, timeouts, ..turn.clone() });
        Some(PodWrite::Mark {
            turn,
            gate: (pod.gate == Gate::Closed).then_some(SetGate::Open),
            dry_run: None,
        })
    }

    fn last_failure(self, pod: &Pod) -> String {
        self.refusals
            .get(&hook_refusal_key(pod))
            .map(|it| format!(" ({})", it.message))
            .unwrap_or_default()
    }

    /// Of a pod that is still to restart: `afterReady` was called before the new target came.
    pub fn has_passed_too_early(self, pod: &Pod) -> bool {
        self.hooks.after_ready.is_some()
            && pod.open_turn().is_some_and(|it| it.after_ready == Passed)
    }

    /// Breaks, with the write that comes next if there is one, until the hook has passed.
    pub fn run(self, moment: Moment, pod: &Pod) -> Next {
        let Some(hook) = moment.due(self.hooks, pod) else { return ControlFlow::Continue(()) };
        let failed = self.refusals.get(&hook_refusal_key(pod));
        if failed.is_some_and(|it| !self.clock.elapsed(it.latest, RETRY)) {
            return ControlFlow::Break(None);
        }
        let limit = if hook.exec.is_some() { hook.time_limit().0 } else { TO_ANSWER };
        ControlFlow::Break(
            pod.call(&hook.probe(), limit).ok().filter(|_| hook.condition.is_none()).map(|call| {
                // A replacement has no turn of its own, so it gets one that has ended.
                let turn = *pod.turn.clone().unwrap_or_default();
                let turn = if turn.open { turn } else { Turn { sidecar: None, ..turn } };
                PodWrite::Hook { call, passed: moment.with(Passed, turn) }
            }),
        )
    }

    /// A condition that was True from before and no longer is counts when it next turns, even with no new time on it.
    pub fn rearm(self, pod: &Pod) -> Option<PodWrite> {
        let turn = pod.open_turn()?;
        let lapsed = [Moment::BeforeStop, Moment::AfterReady].into_iter().find(|moment| {
            matches!(moment.state(turn), HookState::TrueSince(_))
                && moment.hook(self.hooks).is_some_and(|hook| standing(hook, pod).is_none())
        })?;
        let turn = Some(lapsed.with(HookState::Due, turn.clone()));
        Some(PodWrite::Mark { turn, gate: None, dry_run: None })
    }

    /// The hook that the pod's turn has come to. `is_old` says that the pod is still to be changed.
    pub fn awaited(self, pod: &Pod, is_old: bool) -> Option<Moment> {
        let is_back =
            || pod.ready && !pod.is_in_flight() && health::old_containers_gone(pod, self.clock);
        let has_come = if is_old { pod.open_turn().is_some() } else { is_back() };
        let moment = if is_old { Moment::BeforeStop } else { Moment::AfterReady };
        (has_come && moment.due(self.hooks, pod).is_some()).then_some(moment)
    }

    /// What the pod waits for, in words, and whether that has gone on for too long.
    pub fn report(
        self,
        moment: Moment,
        pod: &Pod,
        name: &str,
        drain: SignedDuration,
    ) -> Option<(Phase, String)> {
        let hook = moment.hook(self.hooks)?;
        if let Some(why) =
            pod.call(&hook.probe(), TO_ANSWER).err().filter(|_| hook.condition.is_none())
        {
            return Some((
                Phase::Blocked,
                format!("pod {name:?} {why} for its {moment} hook, {hook}"),
            ));
        }
        let starts =
            pod.long_running_containers().filter_map(|container| container.state.running_since);
        let (since, drain) = match moment {
            Moment::BeforeStop => (pod.open_turn()?.since, drain),
            Moment::AfterReady => (starts.chain(pod.ready_since).max()?, SignedDuration::ZERO),
        };
        let (limit, its) = (hook.time_limit(), format!("the {moment} hook of pod {name:?}"));
        let is_retry = moment == Moment::BeforeStop && pod.open_turn()?.timeouts.is_some();
        if !is_retry && !self.clock.elapsed(since, drain + limit.0) {
            return Some((Phase::Upgrading, format!("{its} is waiting for {hook}")));
        }
        Some((Phase::Blocked, timed_out(moment, name, hook, &self.last_failure(pod))))
    }
}

fn timed_out(moment: Moment, pod: &str, hook: &Hook, last: &str) -> String {
    format!(
        "the {moment} hook of pod {pod:?} timed out after {}, waiting for {hook}{last}",
        hook.time_limit()
    )
}

/// What a turn that has changed nothing leaves to the next one.
pub(super) fn ending(turn: Turn, member: &Member) -> Turn {
    let Some(open) = member.turn.copy().filter(|_| !member.is_changed()) else { return turn };
    Turn { before_drain: open.before_drain.clone(), timeouts: open.timeouts.clone(), ..turn }
}

/// A pod whose `beforeStop` has timed out serves for a while, longer each time, before it is drained again.
pub(super) fn after_timeout(input: &Input, source: &dyn Source, member: &Member) -> Option<Wait> {
    let (hook, last) = input.spec.hooks.before_stop.as_ref().zip(member.pod.turn.as_deref())?;
    let timeouts = last.timeouts.as_ref().filter(|_| !last.open && member.pod.healthy)?;
    let (next, wait) = (source.copy(member, true), timeouts.wait(AFTER_TIMEOUT));
    let is_waiting = (&next.revision, &next.sidecar) == (&last.revision, &last.sidecar)
        && !input.clock.elapsed(timeouts.at, wait);
    is_waiting.then(|| {
        let what = timed_out(Moment::BeforeStop, &member.name, hook, &timeouts.why);
        Wait::Failed(format!(
            "{what}; the pod is back in service, and is tried again after {wait:#}"
        ))
    })
}

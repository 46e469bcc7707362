//! `beforeStop` and `afterReady`. What has passed is kept in the pod's copy of its turn.

use std::{fmt, ops::ControlFlow};

use jiff::SignedDuration;

use crate::{
    api::{Hook, Hooks, Phase},
    rollout::write::{Next, PodWrite, hook_refusal_key},
    snapshot::Refusals,
    view::{
        Clock, Gate,
        HookState::{self, Passed},
        Pod, Turn, health,
    },
};

const RETRY: SignedDuration = SignedDuration::from_secs(1);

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
        let is_down = || pod.long_running_containers().any(|it| it.state.running_since.is_none());
        let is_moot = self == Self::BeforeStop && (is_patched(pod) || is_down());
        (state != Passed && !has_turned && !is_moot).then_some(hook)
    }
}

/// The state that would say that the hook's condition is True from before.
fn standing(hook: &Hook, pod: &Pod) -> Option<HookState> {
    let condition =
        pod.true_conditions.iter().find(|it| Some(&it.name) == hook.condition.as_ref())?;
    Some(HookState::TrueSince(condition.since.unwrap_or_default()))
}

fn is_patched(pod: &Pod) -> bool {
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
        Turn { since: self.clock.now, before_stop, after_ready, ..turn }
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
        ControlFlow::Break(hook.http_get.as_ref().and_then(|get| {
            // A replacement has no turn of its own, so it gets one that has ended.
            let turn = *pod.turn.clone().unwrap_or_default();
            let turn = if turn.open { turn } else { Turn { sidecar: None, ..turn } };
            let (port, path) = (pod.port(get.port.as_ref()?)?, get.path.clone());
            Some(PodWrite::Hook { port, path, passed: moment.with(Passed, turn) })
        }))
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
        let port = hook.http_get.as_ref().and_then(|get| get.port.as_ref());
        if port.is_some_and(|it| pod.port(it).is_none()) {
            let why =
                format!("pod {name:?} does not declare the port for its {moment} hook, {hook}");
            return Some((Phase::Blocked, why));
        }
        let starts =
            pod.long_running_containers().filter_map(|container| container.state.running_since);
        let (since, drain) = match moment {
            Moment::BeforeStop => (pod.open_turn()?.since, drain),
            Moment::AfterReady => (starts.chain(pod.ready_since).max()?, SignedDuration::ZERO),
        };
        let (limit, its) = (hook.time_limit(), format!("the {moment} hook of pod {name:?}"));
        if !self.clock.elapsed(since, drain + limit.0) {
            return Some((Phase::Upgrading, format!("{its} is waiting for {hook}")));
        }
        let last = self.refusals.get(&hook_refusal_key(pod)).map(|it| format!(" ({})", it.message));
        let last = last.unwrap_or_default();
        Some((Phase::Blocked, format!("{its} timed out after {limit}, waiting for {hook}{last}")))
    }
}

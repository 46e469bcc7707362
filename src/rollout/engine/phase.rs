//! The phase of a rollout, and what it waits for.

use super::{
    action, failure,
    holds::Holds,
    input::{Input, Wait},
    member::{Member, ObstacleKind, some_pods},
    queue::Queue,
    source::Source,
    state::TurnState,
};
use crate::{api::Phase, view::Gate};

/// What a source knows of its rollout besides the members.
#[derive(Default)]
pub struct Facts {
    pub situation: Situation,
    /// The API server's refusal of every new pod.
    pub refusal: Option<String>,
    /// Something else that has gone wrong.
    pub fault: Option<String>,
    /// What is left to do once no pod has a turn.
    pub pending: Option<String>,
    /// Nothing has moved for too long.
    pub is_stalled: bool,
    /// What a hold is waiting for.
    pub held_by: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub enum Situation {
    /// The engine gives the turns.
    #[default]
    Running,
    /// Kubernetes is replacing the pods, for that cause if it is known.
    Native(Option<String>),
    /// No pod needs a turn, and not all of them are available.
    Settling,
    /// No rollout is under way. With what every pod has, or else with how some pod differs for good.
    AtRest(Result<String, String>),
    /// Pitstop cannot act, and the user has to change that.
    Unable(String),
    /// Pitstop cannot act until Kubernetes has done something.
    Waiting(String),
    /// Pitstop has nothing to do with it.
    Unmanaged(String),
}

pub fn phase(
    input: &Input,
    source: &dyn Source,
    holds: &Holds,
    queue: &Queue,
    wait: Option<&Wait>,
    facts: &Facts,
) -> (Phase, String) {
    let unless =
        |failure: Option<String>, otherwise| failure.map_or(otherwise, |why| (Phase::Blocked, why));
    let (phase, message) = match &facts.situation {
        Situation::Running => running(input, source, holds, queue, wait),
        Situation::Native(cause) => {
            let why = cause
                .as_ref()
                .map(|cause| format!("Kubernetes is replacing the pods, because {cause}"));
            unless(
                failure::of_rollout(input, source),
                (Phase::Recreating, why.unwrap_or_else(|| waiting_for(input))),
            )
        }
        Situation::Settling => {
            unless(failure::of_rollout(input, source), (Phase::Upgrading, waiting_for(input)))
        }
        Situation::AtRest(Ok(what)) => {
            unless(failure::at_rest(input, source), (Phase::Complete, what.clone()))
        }
        Situation::AtRest(Err(what)) => {
            unless(failure::at_rest(input, source), (Phase::Held, what.clone()))
        }
        Situation::Unable(why) => (Phase::Blocked, why.clone()),
        Situation::Waiting(what) => (Phase::Upgrading, what.clone()),
        Situation::Unmanaged(why) => (Phase::Complete, why.clone()),
    };
    let refusal = facts.refusal.as_ref().filter(|_| phase != Phase::Held);
    let pending = facts.pending.as_ref().filter(|_| !input.kept().any(Member::in_turn));
    let (phase, message) = match (refusal.or(facts.fault.as_ref()), pending) {
        _ if matches!(phase, Phase::Blocked | Phase::Complete) => (phase, message),
        (Some(why), _) => (Phase::Blocked, why.clone()),
        (None, Some(what)) => (Phase::Upgrading, what.clone()),
        (None, None) => (phase, message),
    };
    (if facts.is_stalled && phase != Phase::Held { Phase::Blocked } else { phase }, message)
}

fn running(
    input: &Input,
    source: &dyn Source,
    holds: &Holds,
    queue: &Queue,
    wait: Option<&Wait>,
) -> (Phase, String) {
    if let Some(Wait::Failed(why)) = wait {
        return (Phase::Blocked, why.clone());
    }
    let of_step = holds
        .failure
        .as_ref()
        .map(|it| format!("{}; undo the release, or promote it to go on", it.why));
    let failure = of_step.or_else(|| failure::of_rollout(input, source));
    if let Some(failure) = failure.or_else(|| holds.judgement.blocked.clone()) {
        return (Phase::Blocked, failure);
    }
    let hooks = input.judged().filter_map(|member| hook_wait(input, member));
    if let Some(wait) = hooks.max_by_key(|(phase, _)| *phase == Phase::Blocked) {
        return wait;
    }
    let replaces = queue.candidates().iter().any(|member| member.is_replaced());
    let busy = if replaces { Phase::Recreating } else { Phase::Upgrading };
    if let Some(Wait::For(what)) = wait
        && queue.cleared == 0
    {
        return (busy, what.clone());
    }
    moving(input, queue, busy)
        .or_else(|| stalled(input, source, queue, busy))
        .unwrap_or_else(|| held(input, holds, queue))
}

/// Some pod has its turn, or is about to.
fn moving(input: &Input, queue: &Queue, busy: Phase) -> Option<(Phase, String)> {
    let is_active = |it: &&Member| it.in_turn() && (!input.goal.is_manual() || it.is_changed());
    let active: Vec<_> = input.kept().filter(is_active).collect();
    let chosen: Vec<_> = queue.chosen().collect();
    let moving = if active.is_empty() && !input.goal.is_manual() { &chosen } else { &active };
    if let Some(first) = moving.first() {
        let pods = some_pods(moving);
        return Some(match first.need.cause() {
            Some(cause) => (busy, format!("replacing {pods}, because {cause}")),
            None => (Phase::Upgrading, format!("upgrading {pods} in place")),
        });
    }
    let verb = if chosen.first()?.is_replaced() { "delete" } else { "patch or delete" };
    Some(if chosen.iter().all(|member| member.turn.copy().is_some()) {
        (Phase::Held, format!("the trigger is Manual: {verb} {}", some_pods(&chosen)))
    } else {
        (busy, format!("granting a turn to {}", some_pods(&chosen)))
    })
}

/// No hold keeps the first pod back, and it cannot go.
fn stalled(
    input: &Input,
    source: &dyn Source,
    queue: &Queue,
    busy: Phase,
) -> Option<(Phase, String)> {
    let first = queue.candidates().first()?;
    let (name, domain) = (&first.name, |member: &Member| input.domains().of(member.pod));
    let mut in_domain = queue.candidates().iter().filter(|member| domain(member) == domain(first));
    if let Some(why) = first.passed_over()
        && in_domain.all(|member| member.passed_over().is_some())
    {
        return Some((Phase::Blocked, format!("pod {name:?} cannot be replaced: {why}")));
    }
    let beside = || {
        let mut live = source.neighbours(first).iter().filter(|pod| pod.is_live());
        let lost = live.find(|pod| failure::is_lost(input, pod, pod.open_turn().is_some()));
        lost.map(|pod| pod.qualified_name(""))
    };
    Some(match (lost(input).or_else(beside), &queue.obstacle) {
        (Some(down), Some(why)) => {
            (Phase::Blocked, format!("pod {down:?} is not ready, and pod {name:?} is next; {why}"))
        }
        (Some(down), None) => (
            Phase::Blocked,
            format!("pod {down:?} is not ready, which leaves no budget for pod {name:?}"),
        ),
        (None, why) => {
            let why = why.clone().unwrap_or_else(|| waiting_for(input));
            (busy, format!("pod {name:?} is next; {why}"))
        }
    })
}

fn held(input: &Input, holds: &Holds, queue: &Queue) -> (Phase, String) {
    let mut obstacles =
        queue.not_upgradable.iter().filter_map(|it| Some((&it.name, it.obstacle()?)));
    if let Some((name, obstacle)) = obstacles.find(|(_, it)| it.kind == ObstacleKind::Blocks) {
        return (Phase::Blocked, format!("pod {name:?} cannot be upgraded: {}", obstacle.why));
    }
    let held: Vec<_> = input.kept().filter(|it| it.is_old() && it.obstacle().is_none()).collect();
    let check = holds.judgement.wait.as_ref().map(|why| format!("; {why}")).unwrap_or_default();
    match holds.hold {
        Some(hold) if !held.is_empty() => {
            (Phase::Held, format!("holding {}, because {hold}{check}", some_pods(&held)))
        }
        Some(hold) if input.counts.missing == 0 || holds.step.is_some() => (
            Phase::Held,
            format!("new pods keep the last completed version, because {hold}{check}"),
        ),
        _ => match lost(input) {
            Some(down) => (Phase::Blocked, format!("pod {down:?} is not ready")),
            None => (Phase::Upgrading, waiting_for(input)),
        },
    }
}

fn lost(input: &Input) -> Option<String> {
    let is_lost = |it: &&Member| {
        !it.is_available() && failure::is_lost(input, it.pod, it.is_busy || it.in_turn())
    };
    input.kept().find(is_lost).map(|it| it.name.to_string())
}

pub(super) fn hook_wait(input: &Input, member: &Member) -> Option<(Phase, String)> {
    let has_hooks = member.turn == TurnState::CatchingUp || member.turn.copy().is_some();
    if !has_hooks || (member.is_old() && input.goal.is_manual()) {
        return None;
    }
    let (hooks, drain) = (input.hooks(), input.spec.drain.wait().unwrap_or_default());
    let awaited = || {
        hooks.report(hooks.awaited(member.pod, member.is_old())?, member.pod, &member.name, drain)
    };
    action::report(input, member).or_else(awaited)
}

fn waiting_for(input: &Input) -> String {
    match (input.kept().find(|member| member.uses_budget()), input.counts.missing) {
        (Some(member), _) => format!("waiting for pod {:?} to become available", member.name),
        (None, 0) if input.goal.workload.is_some() => {
            "waiting for the workload's controller".into()
        }
        (None, 0) => "waiting for a matching pod on whose node to pull the images".into(),
        (None, missing) => {
            let all = input.counts.wanted.max(input.kept().count() + missing);
            format!("waiting for {missing} of {all} pods to be created")
        }
    }
}

/// The warning about those of `members` that have no readiness gate.
pub fn undrained<'s>(
    input: &Input,
    members: impl Iterator<Item = &'s Member<'s>>,
) -> Option<String> {
    if input.goal.is_manual() || input.spec.drain.wait().is_none() {
        return None;
    }
    let ungated: Vec<_> =
        members.filter(|it| it.pod.gate == Gate::Absent && !it.is_replaced()).collect();
    let why = "cannot be drained, for want of the readiness gate that newer pods get, so a restart may drop requests; `kubectl rollout restart` cures that";
    (!ungated.is_empty()).then(|| format!("{} {why}", some_pods(&ungated)))
}

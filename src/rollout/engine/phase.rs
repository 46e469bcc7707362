//! The phase of a rollout that is under way, and what it waits for.

use super::{
    failure,
    holds::Holds,
    input::{Input, Source, Wait},
    member::{Member, ObstacleKind, TurnState, some_pods},
    queue::Queue,
};
use crate::{api::Phase, view::Gate};

pub fn phase(
    input: &Input,
    source: &dyn Source,
    holds: &Holds,
    queue: &Queue,
    wait: Option<Wait>,
) -> (Phase, String) {
    if let Some(Wait::Failed(why)) = &wait {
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
    if let Some(Wait::For(what)) = wait
        && queue.cleared == 0
    {
        return (Phase::Upgrading, what);
    }
    let replaces = queue.candidates().iter().any(|member| member.is_replaced());
    let busy = if replaces { Phase::Recreating } else { Phase::Upgrading };
    moving(input, source, queue, busy)
        .or_else(|| stalled(input, source, queue, busy))
        .unwrap_or_else(|| held(input, source, holds, queue))
}

/// Some pod has its turn, or is about to.
fn moving(
    input: &Input,
    source: &dyn Source,
    queue: &Queue,
    busy: Phase,
) -> Option<(Phase, String)> {
    let is_active = |it: &&Member| it.in_turn() && (!input.is_manual || it.is_changed());
    let active: Vec<_> = input.kept().filter(is_active).collect();
    let chosen: Vec<_> = queue.chosen().collect();
    let moving = if active.is_empty() && !input.is_manual { &chosen } else { &active };
    if let Some(first) = moving.first() {
        let pods = some_pods(moving);
        return Some(match source.why_replaced(first) {
            Some(cause) => (busy, format!("replacing {pods}, because {cause}")),
            None => (Phase::Upgrading, format!("upgrading {pods} in place")),
        });
    }
    let verb = if chosen.first()?.is_replaced() { "delete" } else { "patch or delete" };
    Some(if chosen.iter().all(|member| member.copy.is_some()) {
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
    if let Some(why) = first.passed_over
        && in_domain.all(|member| member.passed_over.is_some())
    {
        return Some((Phase::Blocked, format!("pod {name:?} cannot be replaced: {why}")));
    }
    let beside = || {
        let mut live = source.neighbours(first).iter().filter(|pod| pod.is_live());
        let lost = live.find(|pod| failure::is_lost(pod, pod.open_turn().is_some(), input));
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
            let why = why.clone().unwrap_or_else(|| waiting_for(input, source));
            (busy, format!("pod {name:?} is next; {why}"))
        }
    })
}

fn held(input: &Input, source: &dyn Source, holds: &Holds, queue: &Queue) -> (Phase, String) {
    let mut obstacles =
        queue.not_upgradable.iter().filter_map(|it| Some((&it.name, it.obstacle.as_ref()?)));
    if let Some((name, obstacle)) = obstacles.find(|(_, it)| it.kind == ObstacleKind::Blocks) {
        return (Phase::Blocked, format!("pod {name:?} cannot be upgraded: {}", obstacle.why));
    }
    let held: Vec<_> = input.kept().filter(|it| it.is_old() && it.obstacle.is_none()).collect();
    let check = holds.judgement.wait.as_ref().map(|why| format!("; {why}")).unwrap_or_default();
    match holds.hold {
        Some(hold) if !held.is_empty() => {
            (Phase::Held, format!("holding {}, because {hold}{check}", some_pods(&held)))
        }
        Some(hold) if input.missing == 0 || holds.step.is_some() => (
            Phase::Held,
            format!("new pods keep the last completed version, because {hold}{check}"),
        ),
        _ => match lost(input) {
            Some(down) => (Phase::Blocked, format!("pod {down:?} is not ready")),
            None => (Phase::Upgrading, waiting_for(input, source)),
        },
    }
}

fn lost(input: &Input) -> Option<String> {
    let is_lost =
        |it: &&Member| !it.available && failure::is_lost(it.pod, it.is_busy || it.in_turn(), input);
    input.kept().find(is_lost).map(|it| it.name.to_string())
}

pub(super) fn hook_wait(input: &Input, member: &Member) -> Option<(Phase, String)> {
    let has_hooks = member.turn == TurnState::CatchingUp || member.copy.is_some();
    if !has_hooks || (member.is_old() && input.is_manual) {
        return None;
    }
    let (hooks, drain) = (input.hooks(), input.spec.drain.wait().unwrap_or_default());
    hooks.report(hooks.awaited(member.pod, member.is_old())?, member.pod, &member.name, drain)
}

pub fn waiting_for(input: &Input, source: &dyn Source) -> String {
    match (input.kept().find(|member| member.uses_budget()), input.missing) {
        (Some(member), _) => format!("waiting for pod {:?} to become available", member.name),
        (None, 0) => source.idle_message().into(),
        (None, missing) => {
            let all = input.size.max(input.kept().count() + missing);
            format!("waiting for {missing} of {all} pods to be created")
        }
    }
}

/// The warning about those of `members` that have no readiness gate.
pub fn undrained<'s>(
    input: &Input,
    members: impl Iterator<Item = &'s Member<'s>>,
) -> Option<String> {
    if input.is_manual || input.spec.drain.wait().is_none() {
        return None;
    }
    let ungated: Vec<_> =
        members.filter(|it| it.pod.gate == Gate::Absent && !it.is_replaced()).collect();
    let why = "cannot be drained, for want of the readiness gate that newer pods get, so a restart may drop requests; `kubectl rollout restart` cures that";
    (!ungated.is_empty()).then(|| format!("{} {why}", some_pods(&ungated)))
}

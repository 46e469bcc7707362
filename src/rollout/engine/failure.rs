//! Why a pod is not coming back, in words that follow its name.

use jiff::SignedDuration;

use super::{
    input::{Input, Source},
    member::{Member, TurnState},
};
use crate::{
    snapshot::RefusalKind,
    template::{plain_image, same_image},
    view::{Clock, Container, Instance, Pod, health},
};

/// After a patch, a container's status can tell of the earlier image for as long as that one's back-off lasts.
const AFTERMATH: SignedDuration = SignedDuration::from_secs(30);
/// What a container's status says after any one exit.
const EXITS: [&str; 2] = ["Error", "OOMKilled"];

/// The first pod that the target, or the way there, has failed.
pub fn of_rollout(input: &Input, source: &dyn Source) -> Option<String> {
    input.judged().find_map(|member| of_member(input, source, member))
}

fn of_member(input: &Input, source: &dyn Source, member: &Member) -> Option<String> {
    let Member { pod, name, .. } = member;
    if member.in_turn() {
        if let Some(refusal) = input.refusals.get(&pod.meta.uid) {
            let what = match refusal.kind {
                RefusalKind::Unavailable => "waits for the cluster",
                RefusalKind::Denied | RefusalKind::Impossible => "was refused",
            };
            return Some(format!("the change to pod {name:?} {what}: {}", refusal.message));
        }
        if let Some(why) =
            of_resize(pod).filter(|_| !member.is_replaced()).or_else(|| source.trouble(member))
        {
            return Some(format!("pod {name:?} {why}"));
        }
    }
    if member.is_old() || (member.available && member.turn != TurnState::Changing) {
        return None;
    }
    let is_foreign = health::is_kept_down_by(pod, |it| source.is_foreign(pod, it));
    let is_within_deadline = || {
        pod.restarts() == 0
            && pod.meta.created.is_some_and(|at| !input.clock.elapsed(at, input.deadline))
    };
    let why = match pod.trouble() {
        _ if member.is_changed() => of_turn(input, member)?,
        _ if member.is_busy => return None,
        _ if is_foreign => since_change(pod, input.clock)?,
        Some((container, reason)) => format!("is failing: container {container:?} is in {reason}"),
        None if pod.healthy || health::is_starting(pod, input.clock) => return None,
        None if is_within_deadline() => return None,
        None => "is not ready on the new version".into(),
    };
    Some(format!("pod {name:?} {why}"))
}

pub fn of_resize(pod: &Pod) -> Option<String> {
    let trouble = pod.resize_trouble.as_ref().filter(|_| !pod.resizes_by_restart())?;
    let has_resizes = pod.record.as_ref().is_some_and(|record| !record.resizes.is_empty());
    let is_ours = (pod.is_in_flight() && has_resizes) || pod.open_turn() != pod.own_turn();
    is_ours.then(|| format!("cannot be resized ({trouble})"))
}

fn of_turn(input: &Input, member: &Member) -> Option<String> {
    let (pod, clock) = (member.pod, input.clock);
    let record = pod.record.as_ref().filter(|it| it.turn == member.serial || pod.is_in_flight())?;
    let allowed = pod.termination_grace + health::startup_allowance(pod).max(input.deadline);
    of_patch(pod, clock).or_else(|| {
        let is_late = !pod.ready && clock.elapsed(record.at, allowed);
        is_late.then(|| "has not become ready since its upgrade".into())
    })
}

/// A container fails on the image that it was patched to.
pub fn of_patch(pod: &Pod, clock: &Clock) -> Option<String> {
    let is_left = |name: &str| pod.record.as_ref().is_some_and(|it| it.images_left.contains(name));
    let mut patched = health::patched(pod).filter(|(container, _)| !is_left(&container.name));
    patched.find_map(|(container, old)| of_container(container, old, clock))
}

fn of_container(container: &Container, old: &Instance, clock: &Clock) -> Option<String> {
    let Container { name, image, state, .. } = container;
    let is_past_doubt = || clock.elapsed(old.patched_at, AFTERMATH);
    let restarts = state.restarts.saturating_sub(old.restarts);
    let is_about_image = if health::is_pull_failure(state) {
        state.detail.as_ref().is_some_and(|it| it.contains(&format!("{image:?}")))
            || is_past_doubt()
    } else {
        restarts > 0
            && (same_image(&plain_image(&state.image), &plain_image(image)) || is_past_doubt())
    };
    if let Some(reason) = state.trouble.as_ref().filter(|_| is_about_image) {
        return Some(format!("is failing: container {name:?} is in {reason}"));
    }
    // The earlier image may have had one more start.
    let keeps_restarting = restarts > 2 || (restarts == 2 && !old.was_failing);
    keeps_restarting.then(|| format!("is failing: container {name:?} keeps restarting"))
}

fn since_change(pod: &Pod, clock: &Clock) -> Option<String> {
    let is_down = health::is_down_since_change(pod) && health::is_broken(pod, clock);
    is_down.then(|| "has not become ready since its upgrade".into())
}

/// Of a pod in no turn. One that is merely unready, as a standby is, has not failed.
pub fn at_rest(pod: &Pod, clock: &Clock) -> Option<String> {
    match pod.trouble() {
        _ if pod.healthy => None,
        Some((container, reason)) if !EXITS.contains(&reason) || pod.crashes() > 0 => {
            Some(format!("is failing: container {container:?} is in {reason}"))
        }
        _ if pod.crashes() > 1 => Some("is failing: it keeps restarting".into()),
        _ => since_change(pod, clock),
    }
}

/// The rollout would wait for it in vain. `is_busy` says that it is in another rollout's turn.
pub fn is_lost(pod: &Pod, is_busy: bool, input: &Input) -> bool {
    let clock = input.clock;
    if input.nodes.strands(pod) {
        return !pod.ready;
    }
    if pod.healthy || health::is_starting(pod, clock) {
        return false;
    }
    let allowed = pod.termination_grace + health::startup_allowance(pod);
    let is_late = || pod.record.as_ref().is_none_or(|it| clock.elapsed(it.at, allowed));
    !is_busy || of_patch(pod, clock).is_some() || is_late()
}

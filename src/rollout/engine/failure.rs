//! Whether a pod has failed. Those who ask differ only in how long they wait, and in what they do about it.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use super::{input::Input, member::Member, source::Source};
use crate::{
    change::runs,
    snapshot::RefusalKind,
    template::{plain_image, same_image},
    view::{Clock, Container, Instance, Kind, Pod, health},
};

/// After a patch, a container's status can tell of the earlier image for as long as that one's back-off lasts.
const AFTER_A_PATCH: SignedDuration = SignedDuration::from_secs(30);
/// What a container's status says after any one exit.
const EXITS: [&str; 2] = ["Error", "OOMKilled"];
/// A SidecarUpgrade has no `fallback.after`, and waits as long as that does by default.
const FLEET_PATIENCE: SignedDuration = SignedDuration::from_mins(5);

/// Its words follow the pod's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure<'a> {
    Container {
        name: &'a str,
        reason: &'a str,
    },
    /// With the container, if it is known.
    Restarts(Option<&'a str>),
    /// It is not ready within the time that it was given.
    Late(Since),
    /// It was up before its last change, whose turn is over, and has not been since.
    DownSinceChange,
}

/// What a pod is judged from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Since {
    /// The change of the turn that it is in.
    Change,
    /// Its start, or the last time that it was ready.
    Start,
}

impl fmt::Display for Failure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Container { name, reason } => {
                write!(f, "is failing: container {name:?} is in {reason}")
            }
            Self::Restarts(Some(name)) => {
                write!(f, "is failing: container {name:?} keeps restarting")
            }
            Self::Restarts(None) => f.write_str("is failing: it keeps restarting"),
            Self::Late(Since::Start) => f.write_str("is not ready on the new version"),
            Self::Late(Since::Change) | Self::DownSinceChange => {
                f.write_str("has not become ready since its upgrade")
            }
        }
    }
}

/// With no `patience`, a pod that is merely unready has not failed, as a standby has not. The containers that
/// `is_foreign` picks are somebody else's concern.
pub fn of_pod<'a>(
    pod: &'a Pod,
    since: Since,
    patience: Option<SignedDuration>,
    is_foreign: impl Fn(&str) -> bool,
    clock: &Clock,
) -> Option<Failure<'a>> {
    let changed = pod.record.as_ref().map(|record| record.at);
    let is_late = |from: Option<Timestamp>, grace| {
        !pod.healthy
            && from.zip(patience).is_some_and(|(at, patience)| clock.elapsed(at, grace + patience))
    };
    if since == Since::Change {
        let is_left =
            |name: &str| pod.record.as_ref().is_some_and(|it| it.left.images.contains(name));
        let mut patched = health::patched(pod).filter(|(container, _)| !is_left(&container.name));
        let from = health::patched(pod).map(|(_, old)| old.patched_at).max().max(changed);
        let late = || is_late(from, pod.termination_grace).then_some(Failure::Late(since));
        return patched.find_map(|(container, old)| of_patch(container, old, clock)).or_else(late);
    }
    if pod.healthy {
        return None;
    }
    let mut own = pod.containers.iter().filter(|it| !is_foreign(&it.name));
    let in_trouble = own.find_map(|Container { name, state, .. }| {
        let reason =
            state.trouble.as_deref().filter(|it| !EXITS.contains(it) || pod.crashes() > 0)?;
        Some(Failure::Container { name, reason })
    });
    // A slow pull or init container does not count against the first start of the others.
    let starts = pod
        .containers
        .iter()
        .filter(|_| pod.restarts() == 0)
        .filter_map(|it| it.state.running_since);
    let from = starts.max().max(pod.meta.created).max(changed).max(pod.ready_since);
    let is_own = !health::is_kept_down_by(pod, &is_foreign);
    in_trouble
        .or_else(|| (is_own && is_late(from, SignedDuration::ZERO)).then_some(Failure::Late(since)))
        .or_else(|| (is_own && pod.crashes() > 1).then_some(Failure::Restarts(None)))
        .or_else(|| {
            (health::is_down_since_change(pod) && health::is_broken(pod, clock))
                .then_some(Failure::DownSinceChange)
        })
}

/// The container fails on the image that it was patched to.
fn of_patch<'a>(container: &'a Container, old: &Instance, clock: &Clock) -> Option<Failure<'a>> {
    let Container { name, image, state, .. } = container;
    let is_past_doubt = || clock.elapsed(old.patched_at, AFTER_A_PATCH);
    let restarts = state.restarts.saturating_sub(old.restarts);
    let is_about_image = if health::is_pull_failure(state) {
        state.detail.as_ref().is_some_and(|it| it.contains(&format!("{image:?}")))
            || is_past_doubt()
    } else {
        restarts > 0
            && (same_image(&plain_image(&state.image), &plain_image(image)) || is_past_doubt())
    };
    if let Some(reason) = state.trouble.as_ref().filter(|_| is_about_image) {
        return Some(Failure::Container { name, reason });
    }
    // The earlier image may have had one more start.
    let keeps_restarting = restarts > 2 || (restarts == 2 && !old.was_failing);
    keeps_restarting.then_some(Failure::Restarts(Some(name)))
}

pub fn of_member<'a>(
    input: &Input,
    source: &dyn Source,
    member: &Member<'a>,
    patience: Option<SignedDuration>,
) -> Option<Failure<'a>> {
    let pod = member.pod;
    let is_recorded =
        pod.record.as_ref().is_some_and(|it| it.turn == member.serial() || pod.is_in_flight());
    let since = if member.is_changed() && is_recorded { Since::Change } else { Since::Start };
    of_pod(pod, since, patience, |name| source.is_foreign(pod, name), input.clock)
}

/// How long Kubernetes would let a new pod take.
pub fn start_patience(input: &Input, pod: &Pod) -> SignedDuration {
    let Some(context) = input.goal.workload else {
        return health::startup_allowance(pod) + FLEET_PATIENCE;
    };
    let fallback = context.policy.as_ref().map(|it| &it.spec.fallback);
    let deadline = match context.workload.kind {
        Kind::Deployment if fallback.is_none_or(|it| it.after.is_none()) => {
            context.workload.progress_deadline
        }
        _ => input.deadline(),
    };
    // The fallback's time is on top, because a probe's delay is the least that the pod takes.
    deadline.max(
        health::declared_startup(pod, SignedDuration::ZERO)
            + fallback.map(|it| it.wait()).unwrap_or_default(),
    )
}

/// The first pod that the target, or the way there, has failed.
pub fn of_rollout(input: &Input, source: &dyn Source) -> Option<String> {
    input.judged().find_map(|member @ Member { pod, name, .. }| {
        if member.in_turn() {
            if let Some(refusal) = input.seen.refusals.get(&pod.meta.uid) {
                let what = match refusal.kind {
                    RefusalKind::Unavailable => "waits for the cluster",
                    RefusalKind::Denied | RefusalKind::Impossible => "was refused",
                };
                return Some(format!("the change to pod {name:?} {what}: {}", refusal.message));
            }
            let of_resize = health::resize_failure(pod).filter(|_| !member.is_replaced());
            if let Some(why) = of_resize.or_else(|| runs::failure(&input.goal, pod, input.clock)) {
                return Some(format!("pod {name:?} {why}"));
            }
        }
        if member.is_old()
            || (member.is_available() && !member.is_changing())
            || (member.is_busy && !member.is_changed())
        {
            return None;
        }
        let patience = health::startup_allowance(pod).max(input.deadline());
        Some(format!("pod {name:?} {}", of_member(input, source, member, Some(patience))?))
    })
}

/// The first pod that fails while no rollout is under way. A large fleet always has pods that fail for other reasons.
pub fn at_rest(input: &Input, source: &dyn Source) -> Option<String> {
    let is_workload = input.goal.workload.is_some();
    let mut members = input.kept().filter(|it| {
        if is_workload {
            !it.is_on_lost_node && !it.is_busy
        } else {
            !it.is_old() && it.obstacle().is_none()
        }
    });
    members.find_map(|Member { pod, name, .. }| {
        let is_foreign = |name: &str| !is_workload && source.is_foreign(pod, name);
        let failure = of_pod(pod, Since::Start, None, is_foreign, input.clock)?;
        let had_last_turn = is_workload || pod.turn.as_ref().is_some_and(|it| it.sidecar.is_some());
        (failure != Failure::DownSinceChange || had_last_turn)
            .then(|| format!("pod {name:?} {failure}"))
    })
}

/// The rollout would wait for the pod in vain. `has_turn` says that it is in a turn of any rollout.
pub fn is_lost(input: &Input, pod: &Pod, has_turn: bool) -> bool {
    if input.seen.nodes.has_lost_node_of(pod) {
        return !pod.ready;
    }
    let patience = Some(health::startup_allowance(pod));
    !pod.healthy
        && !health::is_starting(pod, input.clock)
        && (!has_turn
            || pod.record.is_none()
            || of_pod(pod, Since::Change, patience, |_| false, input.clock).is_some())
}

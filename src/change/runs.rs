//! Runs init containers again, as ephemeral containers, before a pod is drained. Those stay in its spec for good, so
//! their names are the record of what has run: each has its number, its init container's index and what it was for.

use std::ops::ControlFlow::{self, Break, Continue};

use jiff::SignedDuration;
use serde_json::json;

use super::goal::Goal;
use crate::{
    api::marks,
    change::Change,
    strategy::PodPhase,
    template::{Role, fingerprint, names_digest_of, same_image},
    view::{Clock, Container, Pod, Rerun},
};

/// In a pod's life. Each adds to its spec, and leaves a stopped container on the node.
const MOST_RERUNS: usize = 30;
/// Only where the policy lets no pod be replaced. A database may be away for a while.
const RETRY: SignedDuration = SignedDuration::from_mins(2);

/// The runs since the pod's last change.
struct Runs<'a> {
    ending: String,
    /// For another target, or from before the node started the whole pod again.
    abandoned: &'a [Rerun],
    own: &'a [Rerun],
}

impl<'a> Runs<'a> {
    fn of(goal: &Goal, pod: &'a Pod) -> Self {
        let made = pod.record.as_ref().map_or(0, |record| record.runs.reruns);
        let ending = fingerprint(&json!([goal.id(), first_runs(pod)]));
        let unmade = pod.reruns.get(made..).unwrap_or_default();
        let count = unmade.iter().rev().take_while(|it| it.name.ends_with(&ending)).count();
        let (abandoned, own) = unmade.split_at(unmade.len() - count);
        Self { ending, abandoned, own }
    }

    /// The tries since the last run that succeeded.
    fn tries(&self) -> &'a [Rerun] {
        self.own.rsplit(has_succeeded).next().unwrap_or_default()
    }
}

fn has_succeeded(run: &Rerun) -> bool {
    run.exit.is_some_and(|(code, _)| code == 0)
}

fn init_containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.containers.iter().filter(|it| it.role == Role::Init)
}

fn init_of<'a>(pod: &'a Pod, run: &Rerun) -> Option<&'a str> {
    let index: usize = run.name.rsplit('-').nth(1)?.parse().ok()?;
    init_containers(pod).find(|it| it.index == index).map(|it| &*it.name)
}

/// It changes when the kubelet itself runs the init containers, as in a new sandbox.
pub fn first_runs(pod: &Pod) -> String {
    fingerprint(&init_containers(pod).map(|it| json!([it.state.id, it.state.restarts])).collect())
}

/// Why the pod may be between two versions, whichever one it is on.
pub fn between_versions(goal: &Goal, pod: &Pod) -> Option<String> {
    if pod.reruns.is_empty() {
        return None;
    }
    let (context, runs) = (goal.workload?, Runs::of(goal, pod));
    let replaces = context.policy.as_ref().is_some_and(|it| it.spec.replace_after().is_some());
    if let Some(run) = runs.own.last().filter(|_| replaces)
        && let Some((code, _)) = run.exit.filter(|_| !has_succeeded(run))
    {
        let init = init_of(pod, run)?;
        return Some(format!("init container {init:?} exited with code {code} when it ran again"));
    }
    let has_left_something = |run: &Rerun| {
        let init = init_of(pod, run)?;
        let writes = !goal.template.written_volumes(init).is_empty();
        (writes || run.exit.is_none()).then_some(init)
    };
    if let Some(init) = runs.abandoned.iter().find_map(has_left_something) {
        return Some(format!("init container {init:?} has run for a change that was not made"));
    }
    // The kubelet may report a new sandbox only after the patch.
    let at_patch = pod.record.as_ref()?.runs.first_runs.as_ref();
    at_patch.filter(|it| **it != first_runs(pod))?;
    let has_run_another = |Container { image, state, .. }: &&Container| {
        let is_pinned = state.image_id.as_ref().is_some_and(|id| names_digest_of(image, id));
        state.id.is_some() && !state.initializing && !is_pinned && !same_image(&state.image, image)
    };
    let init = &init_containers(pod).find(has_run_another)?.name;
    Some(format!("init container {init:?} has run on its old image since the change"))
}

/// Why the pod cannot take the reruns of `change`.
pub(super) fn obstacle(goal: &Goal, pod: &Pod, change: &Change, clock: &Clock) -> Option<String> {
    let (first, runs) = (change.reruns.first()?, Runs::of(goal, pod));
    let turn_began = pod.own_turn().map(|turn| turn.since);
    let patience = goal.workload?.policy.as_ref().and_then(|it| it.spec.replace_after());
    let is_overdue =
        || turn_began.zip(patience).is_some_and(|(at, after)| clock.elapsed(at, after));
    let unstarted =
        runs.own.last().filter(|it| it.exit.is_none()).and_then(|it| it.trouble.as_ref());
    let is_on_cri_o =
        |it: &Container| it.state.id.as_ref().is_some_and(|id| id.starts_with("cri-o:"));
    let why = if pod.containers.iter().any(is_on_cri_o) {
        "CRI-O forgets containers when its node restarts, and every earlier run would be repeated"
            .into()
    } else if let Some(reason) = unstarted.filter(|_| is_overdue()) {
        format!("its ephemeral container stays in {reason}")
    } else if goal.is_manual() {
        "the trigger is Manual".into()
    } else if pod.phase != PodPhase::Running {
        "the pod has not finished starting".into()
    } else if pod.reruns.len()
        - runs.own.iter().filter(|it| it.exit.is_none_or(|(code, _)| code == 0)).count()
        >= MOST_RERUNS
    {
        format!("the pod has had {MOST_RERUNS} reruns")
    } else {
        return None;
    };
    Some(format!("init container {first:?} cannot run again: {why}"))
}

/// One more run of an init container, as an ephemeral container of that name.
#[derive(Clone, Debug)]
pub struct Run {
    pub name: String,
    pub init: String,
    /// Absent if it is the init container's own.
    pub image: Option<String>,
}

/// Continues once every init container has succeeded, and until then breaks with the run that is due, if one is.
pub fn next(goal: &Goal, pod: &Pod, change: &Change, clock: &Clock) -> ControlFlow<Option<Run>> {
    let runs = Runs::of(goal, pod);
    let done = runs.own.iter().filter(|it| has_succeeded(it)).count();
    let Some(init) = change.reruns.get(done) else { return Continue(()) };
    let is_over = |it: &Rerun| it.exit.is_some_and(|(_, at)| clock.elapsed(at, RETRY));
    let container = pod.container(init).filter(|_| runs.tries().iter().all(is_over));
    let Some(Container { index, .. }) = container else { return Break(None) };

    Break(Some(Run {
        name: format!("{}{}-{index}-{}", marks::RERUN_PREFIX, pod.reruns.len() + 1, runs.ending),
        init: init.clone(),
        image: goal
            .template
            .image(init)
            .filter(|_| change.init_images.contains(init))
            .map(Into::into),
    }))
}

/// Why the pod's reruns do not succeed, in words that follow its name.
pub fn failure(goal: &Goal, pod: &Pod, clock: &Clock) -> Option<String> {
    let tries = pod.reruns.first().map(|_| Runs::of(goal, pod).tries())?;
    let (last, deadline) = (tries.last()?, goal.workload?.workload.progress_deadline);
    let (init, turn_began) = (init_of(pod, last)?, pod.own_turn().map(|turn| turn.since));
    let failed = tries.iter().rev().find_map(|it| Some((it, it.exit?.0)));
    let (run, what) = match (failed, &last.trouble) {
        (Some((run, code)), _) => (run, format!("exited with code {code}")),
        (None, Some(reason)) => (last, format!("is in {reason}")),
        (None, None)
            if clock.elapsed(last.started.or(turn_began).unwrap_or_default(), deadline) =>
        {
            (last, "does not finish".into())
        }
        (None, None) => return None,
    };
    Some(format!(
        "cannot go in place, because init container {init:?} {what}; see the log of its container {:?}",
        run.name
    ))
}

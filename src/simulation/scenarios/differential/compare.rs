//! Judges the run with a policy by the one without.

use std::collections::BTreeSet;

use super::{
    outcome::{Contents, Outcome, Started},
    version::fails_only_in_place,
};
use crate::api::Phase;

/// Far more than a rollout of eight pods takes.
const MOST_WRITES: usize = 3000;

pub fn first_fault(alone: &[Outcome], ours: &[Outcome]) -> Option<String> {
    let (mut has_run, mut are_level) = (BTreeSet::new(), true);
    for (alone, ours) in alone.iter().zip(ours) {
        has_run.extend(&alone.course.started);
        let fault = (ours.course.faults.first().cloned())
            .or_else(|| false_success(alone, ours))
            .or_else(|| (ours.course.writes > MOST_WRITES).then(|| "it writes in a loop".into()))
            .or_else(|| stuck(alone, ours))
            .or_else(|| are_level.then(|| more_harm(alone, ours)).flatten())
            .or_else(|| are_level.then(|| strange_start(alone, ours, &has_run)).flatten());
        if let Some(fault) = fault {
            return Some(format!("{fault} | {}", ours.title));
        }
        are_level = alone.is_level_with(ours);
    }
    None
}

fn phase(outcome: &Outcome) -> Option<Phase> {
    outcome.status.as_ref()?.phase
}

fn said(outcome: &Outcome) -> String {
    outcome
        .status
        .as_ref()
        .map_or("no status".into(), |it| format!("{:?}: {}", it.phase, it.message))
}

fn false_success(alone: &Outcome, ours: &Outcome) -> Option<String> {
    if phase(ours) == Some(Phase::Complete) && !ours.was_rolled_out {
        return Some("it says Complete, and the rollout is not".into());
    }
    let is_right = |pod: &Contents| {
        *pod == ours.new_pod
            || alone.pods.contains(pod)
            || ours.completed_pods.contains(pod)
            // It got the release before that was stopped.
            || (ours.course.has_abort && pod.by_tag() == ours.new_pod.by_tag())
    };
    let wrong = ours.pods.iter().find(|pod| ours.is_finished && !is_right(pod))?;
    Some(format!("it has finished, and a pod has {}", wrong.difference(&ours.new_pod)))
}

/// After an undo, Kubernetes alone is content with an old pod that has restarted on the release's configuration.
fn stale_pods(alone: &Outcome) -> usize {
    let stale = alone.pods.iter().filter(|pod| pod.by_tag() != alone.new_pod.by_tag());
    if alone.is_finished { stale.count() } else { 0 }
}

fn stuck(alone: &Outcome, ours: &Outcome) -> Option<String> {
    let is_aborted = ours.status.as_ref().is_some_and(|it| it.reason.is_some());
    let what = if ours.is_finished {
        (ours.status.is_some() && phase(ours) != Some(Phase::Complete) && !is_aborted)
            .then_some("it has finished, and is not Complete")
    } else if alone.is_finished && stale_pods(alone) == 0 && !is_aborted {
        Some("it does not finish")
    } else if ours.status.is_some() && phase(ours) != Some(Phase::Blocked) && !ours.was_rolled_out {
        Some("it is not moving, and is not Blocked")
    } else {
        (alone.has_exceeded_deadline && !ours.has_exceeded_deadline && !ours.was_rolled_out)
            .then_some("it does not run into its deadline")
    };
    what.map(|what| format!("{what}: {}", said(ours)))
}

fn more_harm(alone: &Outcome, ours: &Outcome) -> Option<String> {
    // The next release may come before such a pod has been replaced.
    let fails_in_place = |(images, is_up): &(Vec<String>, bool)| {
        !is_up && images.iter().any(|it| fails_only_in_place(it))
    };
    let is_excepted = ours.course.has_abort || ours.states.iter().any(fails_in_place);
    if ours.serving < alone.serving && !is_excepted && stale_pods(alone) == 0 {
        return Some(format!("fewer pods serve at rest: {}, not {}", ours.serving, alone.serving));
    }
    let (stale, alone, ours) = (stale_pods(alone), &alone.course, &ours.course);
    if ours.fewest_serving < alone.fewest_serving.saturating_sub(stale) {
        return Some(format!(
            "fewer pods serve: {}, not {}",
            ours.fewest_serving, alone.fewest_serving
        ));
    }
    // A pod that was down already may keep its version for longer, or get the new one sooner.
    (ours.hurt > alone.hurt && ours.newly_hurt > alone.newly_hurt)
        .then(|| format!("more pods are hurt: {}, not {}", ours.hurt, alone.hurt))
}

/// `has_run` is all that has started without a policy so far.
fn strange_start(alone: &Outcome, ours: &Outcome, has_run: &BTreeSet<&Started>) -> Option<String> {
    let course = &ours.course;
    // A rollback asks for the old version, and so does a hold for a pod that starts under it.
    if course.has_abort || (ours.has_hold && course.is_disturbed) {
        return None;
    }
    // An old migration may come after a newer one, so it is not enough that it has run before.
    let may_repeat = |it: &Started| {
        has_run.iter().any(|run| run.by_tag() == it.by_tag())
            && (!it.is_init || course.is_disturbed)
    };
    let strange = course.started.iter().find(|it| {
        !alone.course.started.contains(it) && !course.asked_for.contains(it) && !may_repeat(it)
    })?;
    Some(format!("it starts what Kubernetes does not: [{strange:?}]"))
}

//! The record of a rollout's latest releases.

use super::{input::Input, member::Member};
use crate::{
    api::{Outcome, Release, ReleaseMethod, Steered, clipped, release_name},
    change::{Direction, changed_paths},
    template::Template,
};

const MOST_RELEASES: usize = 10;
/// Of a release's images, of its paths and of its commands.
const MOST_LISTED: usize = 10;

/// What only the rollout knows.
pub struct Course<'a> {
    /// What the user has asked for, and what the pods had before.
    pub applied: &'a Template,
    pub before: &'a dyn Fn() -> Option<Template>,
    /// It is about to be the last completed version.
    pub complete: bool,
    /// Kubernetes replaces the pods, with no turns.
    pub is_native: bool,
}

pub fn follow(input: &Input, stored: &[Release], course: &Course) -> Vec<Release> {
    let (mut history, stage, now) = (stored.to_vec(), &input.stage, input.clock.now);
    if !input.goal.exists() {
        return history;
    }
    if history.last().is_none_or(|it| it.revision != release_name(&stage.name)) {
        if let Some(last) = history.last_mut().filter(|it| it.ended.is_none()) {
            last.outcome =
                if last.outcome == Outcome::Underway { Outcome::Superseded } else { last.outcome };
            last.ended = Some(now);
        }
        if matches!(input.goal.direction, Direction::Forward | Direction::Earlier)
            || stage.aborted.is_some()
            || old(input).next().is_some()
        {
            history.push(begin(input, course));
            history.drain(..history.len().saturating_sub(MOST_RELEASES));
        }
    }
    for release in &mut history {
        // An undo gives its template a new number, and a pruned one has none.
        let mut revisions = input.goal.workload.iter().flat_map(|it| it.revisions.iter());
        release.number = revisions.find(|it| it.id == release.target).map(|it| it.number);
        for command in
            input.steering.log.iter().filter(|it| it.releases.contains(&release.revision))
        {
            let is_new = |last: &Steered| last.at < command.what.at;
            if release.steered.last().is_none_or(is_new) {
                release.steered.push(command.what.clone());
            }
        }
        release.steered.drain(..release.steered.len().saturating_sub(MOST_LISTED));
    }
    let Some(release) = history.last_mut().filter(|it| it.ended.is_none()) else { return history };

    let in_turn = input.kept().filter(|it| it.turn.copy().is_some());
    let downs = in_turn.filter_map(|it| u32::try_from(it.pod.time_down()?.as_secs()).ok());
    release.longest_down_seconds = downs.chain(release.longest_down_seconds).max();
    note_method(input, course, release);
    if let Some(why) = &stage.aborted {
        let is_back =
            input.goal.is_rollback() && input.kept().all(|it| !it.is_old() && !it.in_turn());
        let keeps_configuration =
            input.goal.workload.is_some_and(|it| !it.aborted_checksums().is_empty());
        release.outcome =
            if is_back && !keeps_configuration { Outcome::RolledBack } else { Outcome::Aborted };
        (release.message, release.ended) = (why.clone(), is_back.then_some(now));
    } else if course.complete {
        (release.outcome, release.ended) = (Outcome::Complete, Some(now));
    }
    history
}

fn old<'s, 'a>(input: &'s Input<'a>) -> impl Iterator<Item = &'s Member<'a>> {
    input.kept().filter(|it| it.is_old() && it.obstacle().is_none())
}

fn begin(input: &Input, &Course { applied, before, .. }: &Course) -> Release {
    let images = applied
        .containers()
        .filter_map(|it| Some((it.name.into(), applied.image(it.name)?.into())));
    let changed = before().map(|before| changed_paths(&before, applied)).unwrap_or_default();
    Release {
        revision: release_name(&input.stage.name).into(),
        target: input
            .goal
            .workload
            .and_then(|it| it.applied())
            .map(|it| it.id.clone())
            .unwrap_or_default(),
        images: images.take(MOST_LISTED).collect(),
        changed: changed.into_iter().take(MOST_LISTED).collect(),
        started: input.clock.now,
        ..Release::default()
    }
}

/// By what has been done to the pods. Until one has gone, it is what would be.
fn note_method(input: &Input, course: &Course, release: &mut Release) {
    let going = old(input).filter(|it| it.in_turn() || course.is_native);
    if release.replaced_because.is_none() {
        release.replaced_because =
            going.filter_map(|it| it.need.cause()).next().map(|it| clipped(it.to_string()));
    }
    release.has_kept_pods |= input.kept().any(Member::is_changed);
    let planned = |it: &Member| {
        if it.is_replaced() { ReleaseMethod::Replaced } else { ReleaseMethod::InPlace }
    };
    release.method = match (release.has_kept_pods, release.replaced_because.is_some()) {
        (true, true) => Some(ReleaseMethod::Mixed),
        (true, false) => Some(ReleaseMethod::InPlace),
        (false, true) => Some(ReleaseMethod::Replaced),
        (false, false) => old(input)
            .next()
            .map(planned)
            .or(release.method)
            .or(course.is_native.then_some(ReleaseMethod::Replaced)),
    };
}

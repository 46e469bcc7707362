//! The record of a rollout's latest releases.

use super::{input::Input, member::Member};
use crate::{
    api::{Outcome, Release, ReleaseMethod, release_name},
    change::Direction,
    template::Template,
};

const MOST_RELEASES: usize = 10;
const MOST_IMAGES: usize = 10;

/// `applied` is what the user has asked for, and `complete` says that it is about to be the last completed version.
pub fn follow(
    input: &Input,
    stored: &[Release],
    applied: &Template,
    complete: bool,
) -> Vec<Release> {
    let (mut history, stage, now) = (stored.to_vec(), &input.stage, input.clock.now);
    let (revision, old) = (release_name(&stage.name), || {
        input.kept().filter(|it| it.is_old() && it.obstacle().is_none())
    });
    if !input.goal.exists() {
        return history;
    }
    if history.last().is_none_or(|it| it.revision != revision) {
        if let Some(last) = history.last_mut().filter(|it| it.ended.is_none()) {
            last.outcome =
                if last.outcome == Outcome::Underway { Outcome::Superseded } else { last.outcome };
            last.ended = Some(now);
        }
        if matches!(input.goal.direction, Direction::Forward | Direction::Earlier)
            || stage.aborted.is_some()
            || old().next().is_some()
        {
            let images = applied
                .containers()
                .filter_map(|it| Some((it.name.into(), applied.image(it.name)?.into())));
            let images = images.take(MOST_IMAGES).collect();
            history.push(Release {
                revision: revision.into(),
                images,
                started: now,
                ..Release::default()
            });
            history.drain(..history.len().saturating_sub(MOST_RELEASES));
        }
    }
    let Some(release) = history.last_mut().filter(|it| it.ended.is_none()) else { return history };

    let in_turn = input.kept().filter(|it| it.turn.copy().is_some());
    let downs = in_turn.filter_map(|it| u32::try_from(it.pod.time_down()?.as_secs()).ok());
    release.longest_down_seconds = downs.chain(release.longest_down_seconds).max();
    if let Some(why) = &stage.aborted {
        let is_back =
            input.goal.is_rollback() && input.kept().all(|it| !it.is_old() && !it.in_turn());
        let keeps_configuration =
            input.goal.workload.is_some_and(|it| !it.aborted_checksums().is_empty());
        release.outcome =
            if is_back && !keeps_configuration { Outcome::RolledBack } else { Outcome::Aborted };
        (release.message, release.ended) = (why.clone(), is_back.then_some(now));
    } else if complete {
        (release.outcome, release.ended) = (Outcome::Complete, Some(now));
    } else {
        let method = |it: &Member| {
            if it.is_replaced() { ReleaseMethod::Replaced } else { ReleaseMethod::InPlace }
        };
        let both = |one, other| if one == other { one } else { ReleaseMethod::Mixed };
        release.method = old().map(method).chain(release.method).reduce(both);
    }
    history
}

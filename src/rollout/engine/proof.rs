//! A container with no readiness probe proves a version by staying up. Once one has, the others need not.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{
    input::Input,
    member::{Health, Member},
    state::TurnState,
};
use crate::{
    template::plain_image,
    view::{Container, Pod, health},
};

/// Counts as available the members that were waiting only for that, and returns their UIDs.
pub fn share_proof<'a>(
    input: &mut Input<'a>,
    min_ready: impl Fn(&Member) -> SignedDuration,
) -> BTreeSet<&'a str> {
    let has_target = |it: &Member| !it.is_old() && !it.is_changing();
    let waits = |it: &Member| {
        it.health == Health::Serving && has_target(it) && it.turn != TurnState::CatchingUp
    };
    let (clock, mut vouched_for) = (input.clock, BTreeSet::new());
    if !input.members.iter().any(waits) {
        return vouched_for;
    }
    let version = |it: &Container| (it.name.clone(), plain_image(&it.image).into_owned());
    let has_stayed_up = |it: &&Container| {
        !it.has_readiness_probe
            && it.state.running_since.is_some_and(|at| clock.elapsed(at, health::UNPROBED_PROOF))
    };
    let available = input.judged().filter(|it| it.is_available() && has_target(it));
    let proven = available.flat_map(|it| it.pod.long_running_containers()).filter(has_stayed_up);
    let proven = BTreeSet::from_iter(proven.map(version));
    for member in input.members.iter_mut().filter(|it| waits(it)) {
        let pod = member.pod;
        let is_trusted =
            |it: &Container| proven.contains(&version(it)) && !health::has_crashed(pod, it);
        if health::is_available_if(pod, min_ready(member), is_trusted, clock) {
            member.health = Health::Available;
            vouched_for.insert(&*pod.meta.uid);
        }
    }
    vouched_for
}

/// A reloaded pod stays Ready until its probes have noticed a bad configuration. Only the first one waits for them.
pub(super) fn has_survived_its_reload(input: &Input, pod: &Pod, reloaded: Timestamp) -> bool {
    let has_proven_it = |it: &Member| !it.is_old() && !it.in_turn() && it.is_available();
    let probed = pod.long_running_containers().map(|it| it.time_to_fail).max().filter(|it| *it > 0);
    let wait =
        probed.map_or(health::UNPROBED_PROOF, |it| SignedDuration::from_secs(i64::from(it) + 1));
    input.goal.is_rollback()
        || input.judged().any(has_proven_it)
        || input.clock.elapsed(reloaded, wait)
}

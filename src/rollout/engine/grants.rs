//! Which pods hold a grant after this plan, and what for.

use super::{
    input::{Input, Room},
    member::Member,
    queue::Queue,
};
use crate::view::Gate;

/// What a grant is kept for.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    /// To take the pod to the target.
    Start,
    /// To start once a pod whose turn is being withdrawn is back in service.
    Wait,
    /// Only to see the turn to its end.
    Finish,
}

/// By a member's index. A pod with none holds no grant.
pub fn intents(input: &Input, queue: &Queue) -> Vec<Option<Intent>> {
    let chosen = input.places_in(queue.chosen());
    let is_withdrawn = |it: &Member| it.in_turn() && !it.is_busy && chosen[it.index].is_none();
    // Neither the budget of a turn that is being withdrawn nor its place under a hold is free until that is done.
    let withdrawn: Vec<_> = queue.candidates().iter().filter(|it| is_withdrawn(it)).collect();
    let has_place = queue.cleared + withdrawn.len() <= queue.released;
    let withdrawn = || withdrawn.iter().filter(|it| it.is_serving());
    let has_budget = withdrawn().next().is_none();
    let is_returning = withdrawn().any(|it| {
        !it.is_changed() || it.is_granted_target() || !it.pod.ready || it.pod.gate == Gate::Closed
    });

    let intent = |member: &Member| {
        let is_free = has_place && (has_budget || !member.is_serving());
        if input.goal.exists() && chosen[member.index].is_some() && (member.in_turn() || is_free) {
            Some(if is_returning && member.pod.ready { Intent::Wait } else { Intent::Start })
        } else {
            member.in_turn().then_some(Intent::Finish)
        }
    };
    input.members.iter().map(intent).collect()
}

/// The indexes of the pods that may not stop yet, because others have gone down while their resize was landing.
pub fn without_room(input: &Input, room: i64) -> Vec<usize> {
    let (waiting, others): (Vec<_>, Vec<_>) =
        input.kept().filter(|it| it.uses_budget()).partition(|it| it.awaits_restart());
    let has_room = |(place, member): &(usize, &Member)| {
        let limit = input.domains().limit(&[member], others.iter().copied(), false);
        room + (waiting.len() - place) as i64 > 0 && limit.obstacle(member).is_none()
    };
    waiting.iter().copied().enumerate().filter(|it| !has_room(it)).map(|(_, it)| it.index).collect()
}

/// The indexes of the pods that may not use a grant, because others have gone down that only their controller has seen.
pub fn overdrawn(input: &Input, room: &Room) -> Vec<usize> {
    let is_short = |group: usize| room.unseen[group] > 0 && room.groups[group] < room.unseen[group];
    let serving = input.members.iter().filter(|it| it.pod.ready && it.is_serving());
    serving.filter(|it| is_short(it.group)).map(|it| it.index).collect()
}

/// Takes back the new grants for a change in place beyond the `places` that a hold has left. They are in the line's order.
pub fn limit(grants: &mut Vec<(&Member, Intent)>, places: i64) {
    let goes_in_place = |it: &Member, intent| intent != Intent::Finish && !it.is_replaced();
    let granted =
        grants.iter().filter(|(it, intent)| goes_in_place(it, *intent) && it.is_granted_target());
    let mut places = places.saturating_sub(granted.count() as i64);
    grants.retain_mut(|(member, intent)| {
        if !goes_in_place(member, *intent) || member.is_granted_target() {
            return true;
        }
        places -= 1;
        if places < 0 {
            *intent = Intent::Finish;
        }
        places >= 0 || member.in_turn()
    });
}

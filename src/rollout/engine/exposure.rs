//! A pod that is down costs no budget, but it may come back by itself, and a bad version would keep it down. So a
//! version that serves nowhere goes to no more pods than the budget allows.

use super::{
    input::{Input, Wait},
    member::Member,
    source::Source,
};
use crate::view::health;

/// The first of the `chosen` pods that would be one too many, by its place among them.
pub fn first_beyond(
    input: &Input,
    source: &dyn Source,
    chosen: &[&Member],
    most: usize,
) -> Option<(usize, Wait)> {
    if input.goal.is_rollback()
        || chosen.iter().all(|member| member.is_serving())
        || input.target_serves()
    {
        return None;
    }
    let has_it =
        |member: &&Member| !member.is_old() || (member.in_turn() && member.is_granted_target());
    // Such a pod tells nothing about the version.
    let is_excused = |member: &&Member| {
        member.is_on_lost_node
            || health::is_kept_down_by(member.pod, |it| source.is_foreign(member.pod, it))
    };
    let exposed = input.kept().filter(has_it).filter(|it| !is_excused(it)).count();
    let room = most.saturating_sub(exposed);
    let is_at_risk =
        |member: &Member| !has_it(&member) && !is_excused(&member) && member.need.is_disruptive();
    let (place, member) = chosen.iter().enumerate().filter(|(_, it)| is_at_risk(it)).nth(room)?;
    let why = format!("pod {:?} waits until the new version has served in another", member.name);
    Some((place, Wait::For(why)))
}

//! Which pods lead. They are asked before each turn, and go last.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::{
    input::{Input, Wait},
    member::{Member, some_pods},
    queue::Queue,
};
use crate::{
    api::{Doubt, clipped},
    rollout::write::Ask,
    snapshot::{Answered, Purpose},
    view::{Outcome, TO_ANSWER},
};

/// How long an answer is good for a turn.
const FRESH: SignedDuration = SignedDuration::from_secs(1);
/// And for the status, while no pod is about to go.
const FOR_THE_STATUS: SignedDuration = SignedDuration::from_secs(30);
/// An election is over by then.
const PATIENCE: SignedDuration = SignedDuration::from_mins(1);
const MOST_STORED: usize = 100;

pub(super) fn answer<'a>(input: &Input<'a>, member: &Member) -> Option<&'a Answered> {
    input.seen.replies?.get(&(member.pod.meta.uid.clone(), Purpose::Leader))?.latest.as_ref()
}

/// A pod that is down need not answer, or nothing would ever mend it.
fn must_answer(member: &Member) -> bool {
    member.pod.healthy && !member.pod.is_standby && !member.is_on_lost_node
}

pub fn leads(input: &Input, member: &Member) -> bool {
    if input.spec.leader.is_none() || !member.pod.is_running() {
        return false;
    }
    match answer(input, member).map(|it| &it.outcome) {
        Some(Outcome::Yes) => true,
        Some(Outcome::No(_)) => false,
        _ => must_answer(member) && input.stage.leaders.contains(&member.pod.meta.uid),
    }
}

/// The pod has just said that it does not lead, or is in no state to.
pub(super) fn follows(input: &Input, member: &Member) -> bool {
    answer(input, member).is_some_and(|it| {
        !input.clock.elapsed(it.at, FRESH)
            && it.outcome != Outcome::Yes
            && no_answer(input, member).is_none()
    })
}

fn no_answer(input: &Input, member: &Member) -> Option<String> {
    let unfit =
        member.pod.call(input.spec.leader?, TO_ANSWER).err().map(|why| format!("{why} to ask"));
    let silent = || match &answer(input, member)?.outcome {
        Outcome::Unknown(why) => Some(format!("does not say: {why}")),
        _ => None,
    };
    // It may be the release that it is leaving which keeps it from answering.
    let is_being_mended = member.is_old() && (input.goal.is_rollback() || !member.is_proven);
    unfit
        .or_else(silent)
        .filter(|_| must_answer(member) && !is_being_mended)
        .map(|why| format!("pod {:?} {why}", member.name))
}

/// The other pods of its workload.
pub(super) fn peers<'s, 'a>(
    input: &'s Input<'a>,
    member: &'s Member,
) -> impl Iterator<Item = &'s Member<'a>> {
    input.members.iter().filter(move |it| it.group == member.group && it.index != member.index)
}

#[derive(Default)]
pub struct Survey {
    pub asks: Vec<Ask>,
    /// The first of the chosen pods that cannot go yet, by its place among them.
    pub wait: Option<(usize, Wait)>,
    pub leaders: Vec<String>,
    pub doubt: Option<Doubt>,
}

/// What is known of one workload's pods.
struct Knowledge {
    is_fresh: bool,
    doubt: Option<String>,
}

/// Asks those that are about to go and those that led last time. Only if none of those leads does it ask them all.
fn ask_group(
    input: &Input,
    going: &[&Member],
    good_for: SignedDuration,
    asks: &mut Vec<Ask>,
) -> Knowledge {
    let group = Vec::from_iter(peers(input, going[0]).chain([going[0]]));
    let has_leader = group.iter().any(|it| leads(input, it));
    let is_needed = |it: &&Member| {
        !has_leader || leads(input, it) || going.iter().any(|own| own.index == it.index)
    };
    let needed =
        Vec::from_iter(group.iter().copied().filter(is_needed).filter(|it| it.pod.is_running()));
    let (before, mut have_answered) = (asks.len(), true);
    for member in &needed {
        let Some(call) = input.spec.leader.and_then(|it| member.pod.call(it, TO_ANSWER).ok())
        else {
            continue;
        };
        have_answered &= answer(input, member).is_some();
        if answer(input, member).is_none_or(|it| input.clock.elapsed(it.at, good_for)) {
            asks.push(Ask { pod: member.pod.clone(), purpose: Purpose::Leader, call });
        }
    }
    // It may be the release that keeps them from having a leader.
    let is_repair = input.goal.is_rollback() || going.iter().all(|it| !it.is_proven);
    let leaderless = (!has_leader && have_answered && !is_repair).then(|| {
        let said = needed.iter().find_map(|it| match &answer(input, it)?.outcome {
            Outcome::No(why) => Some(format!(" ({why})")),
            _ => None,
        });
        format!("no pod says that it does{}", said.unwrap_or_default())
    });
    let doubt = needed.iter().find_map(|it| no_answer(input, it)).or(leaderless);
    Knowledge { is_fresh: asks.len() == before, doubt }
}

/// `chosen` are the pods that nothing else keeps from their turn.
pub fn survey(input: &Input, queue: &Queue, chosen: &[&Member]) -> Survey {
    let mut survey = Survey::default();
    let is_under_way = !queue.order.is_empty() || input.kept().any(Member::in_turn);
    if input.spec.leader.is_none() || !is_under_way {
        return survey;
    }
    let has_peers = |it: &&Member| peers(input, it).next().is_some();
    let mut groups = BTreeMap::<usize, Vec<&Member>>::new();
    chosen
        .iter()
        .copied()
        .filter(has_peers)
        .for_each(|it| groups.entry(it.group).or_default().push(it));
    let good_for = if groups.is_empty() { FOR_THE_STATUS } else { FRESH };
    if groups.is_empty() {
        groups
            .extend(queue.order.first().copied().filter(has_peers).map(|it| (it.group, vec![it])));
    }
    let known = BTreeMap::from_iter(groups.iter().map(|(group, going)| {
        let by_driver =
            input.seen.replies.map(|_| ask_group(input, going, good_for, &mut survey.asks));
        let stored = || input.stage.leader_doubt.as_ref().map(|it| it.why.clone());
        (*group, by_driver.unwrap_or_else(|| Knowledge { is_fresh: true, doubt: stored() }))
    }));
    let since = input.stage.leader_doubt.as_ref().map_or(input.clock.now, |it| it.since);
    survey.doubt = known
        .values()
        .find_map(|it| it.doubt.clone())
        .map(|why| Doubt { since, why: clipped(why) });
    let leaders = input.members.iter().filter(|it| leads(input, it));
    survey.leaders = leaders.take(MOST_STORED).map(|it| it.pod.meta.uid.clone()).collect();

    let wait_of = |member: &Member| {
        let known =
            known.get(&member.group).filter(|_| member.is_serving() && !member.is_changed())?;
        if leads(input, member)
            && let Some(other) = goes_before(input, queue, member)
        {
            return Some(Wait::For(format!(
                "pod {:?} goes last, after pod {:?}",
                member.name, other.name
            )));
        }
        match &known.doubt {
            _ if member.in_turn() => None,
            Some(why) if input.clock.elapsed(since, PATIENCE) => {
                Some(Wait::Failed(cannot_tell(why)))
            }
            Some(why) => Some(Wait::For(cannot_tell(why))),
            None => (!known.is_fresh).then(|| Wait::For("asking which pod leads".into())),
        }
    };
    survey.wait =
        chosen.iter().enumerate().find_map(|(place, member)| Some((place, wait_of(member)?)));
    survey
}

fn cannot_tell(why: &str) -> String {
    format!("waiting to learn which pod leads: {why}")
}

/// A pod of the leader's workload that has yet to go, or to be back.
fn goes_before<'s, 'a>(
    input: &'s Input<'a>,
    queue: &Queue<'s, 'a>,
    leader: &'s Member,
) -> Option<&'s Member<'a>> {
    let is_due =
        |it: &&Member| it.group == leader.group && it.passed_over().is_none() && !leads(input, it);
    let is_away = |it: &&Member| !leader.in_turn() && !it.is_extra() && it.in_turn();
    queue.candidates().iter().copied().find(is_due).or_else(|| peers(input, leader).find(is_away))
}

/// For the status.
pub(super) fn note(input: &Input, leaders: &[String]) -> Option<String> {
    let leading =
        Vec::from_iter(input.members.iter().filter(|it| leaders.contains(&it.pod.meta.uid)));
    leading.first().map(|_| format!("the leader is {}", some_pods(&leading)))
}

//! Stand-ins: a Deployment's surge. They run the target, and serve while its own pods restart or are replaced.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::{missing, planner::WorkloadPlanner, preview};
use crate::{
    api::{Count, Duty, StandIn},
    rollout::{
        engine::{Holds, Member, Mode, Queue, Wait, drain},
        write::PodWrite,
    },
    view::Gate,
};

const TO_BE_CREATED: SignedDuration = SignedDuration::from_secs(30);
const TO_BE_SCHEDULED: SignedDuration = SignedDuration::from_mins(1);

/// As the ledger should have them.
#[derive(Default)]
pub struct StandIns {
    pub listed: BTreeMap<String, StandIn>,
    pub wanted: Option<Count>,
}

/// `pulled` of the chosen pods have their images.
pub fn decide(
    planner: &WorkloadPlanner,
    holds: &Holds,
    queue: &Queue,
    pulled: usize,
    mode: Mode,
) -> StandIns {
    let (context, input) = (planner.context, &planner.input);
    let ordered = planner.input.goal.ledger().map_or(0, |_| planner.stand_in_list.ordered);
    // A pod that is down needs no cover. On a budget of none it still waits for the target to serve elsewhere.
    let needs_proof = !input.goal.is_rollback()
        && planner.budget == 0
        && !input.kept().any(|it| !it.is_old() && it.is_available());
    let needs_one = |it: &Member| {
        it.need.is_disruptive()
            && (it.is_serving() || (needs_proof && !planner.is_broken_on_target(it)))
    };
    let waiting = queue.candidates().iter().filter(|it| needs_one(it)).count();
    let restarting =
        input.kept().filter(|it| !it.is_old() && !it.is_on_lost_node && it.is_restarting());
    let needed = planner.surge.min(waiting + restarting.count());
    // This release has taken it out of service, or an abandoned one has.
    let is_out = |it: &&Member| {
        !it.is_on_lost_node && it.uses_budget() && (it.in_turn() || !it.is_old() || !it.is_proven)
    };
    let open = missing::open_places(planner, holds);
    let out = input.kept().filter(is_out).count() + planner.successors_to_come().max(open);

    // One of an earlier target makes room for one of this, unless it serves for a pod that is out.
    let (mut covering, mut earlier): (Vec<_>, Vec<_>) =
        planner.stand_ins(Duty::Covering).partition(|it| it.is_stand_in());
    let lost = if context.aborted().is_some() { 0 } else { input.counts.missing };
    let uncovered =
        out.max(lost).saturating_sub(covering.iter().filter(|it| it.is_available()).count());
    earlier.sort_by_key(|member| (member.uses_budget(), !member.pod.healthy));
    let serving = earlier.iter().take(uncovered).take_while(|it| it.pod.healthy).count();
    covering
        .extend(earlier.drain(..if mode == Mode::HandingBack { earlier.len() } else { serving }));
    covering.sort_by_key(|member| member.uses_budget());

    let is_ready_to_go = |it: &Member| needs_one(it) && preview::wait(planner, it).is_none();
    let surge = context.max_surge();
    let for_open_places = (open - missing::places_for_target(planner, holds))
        .min(surge)
        .min(ordered.max(planner.room_on_target(surge)));
    // These pods are in no line any more, and cannot stop without cover.
    let about_to_stop = input.kept().filter(|it| !it.is_old() && it.awaits_restart()).count();
    let for_restarts = about_to_stop.saturating_sub(planner.budget).min(planner.surge);
    let staying = covering.len().min(out).max(for_open_places).max(for_restarts);
    let wanted = if mode == Mode::HandingBack {
        // They are Kubernetes' own surge from here on.
        covering.len()
    } else if planner.failed_trial().is_some() {
        staying
    } else if queue.first_chosen(pulled).any(is_ready_to_go) {
        needed.min(ordered.max(planner.room_on_target(planner.surge))).max(staying)
    } else {
        needed.min(ordered).max(staying)
    };

    let stored = context.stored();
    let listed = stored.iter().flat_map(|it| it.sets.stand_ins.keys());
    let has_lost_one =
        listed.into_iter().any(|uid| !planner.stand_in_list.duties.contains_key(&**uid));
    let since = stored.and_then(|it| it.sets.stand_ins_wanted);
    let at = since
        .filter(|it| wanted <= it.pods as usize && !has_lost_one)
        .map_or(input.clock.now, |it| it.at);

    let duty = |place| if place < wanted { Duty::Covering } else { Duty::Leaving };
    let all = covering.into_iter().enumerate().map(|(place, member)| (member, duty(place)));
    let leaving = earlier.into_iter().chain(planner.stand_ins(Duty::Leaving));
    StandIns {
        listed: all
            .chain(leaving.map(|member| (member, Duty::Leaving)))
            .map(|(it, duty)| (it.pod.meta.uid.clone(), StandIn { pod: it.name.to_string(), duty }))
            .collect(),
        wanted: (wanted > 0).then_some(Count { pods: wanted as u32, at }),
    }
}

/// A ReplicaSet that was only made smaller would pick a victim of its own.
pub fn writes<'s, 'a>(
    planner: &'s WorkloadPlanner<'a>,
    mode: Mode,
) -> impl Iterator<Item = (&'s Member<'a>, PodWrite)> {
    planner.stand_ins(Duty::Leaving).filter_map(move |it| Some((it, dismissal(planner, it, mode)?)))
}

/// It is drained first, because Services hear of a delete no sooner than its containers do.
fn dismissal(planner: &WorkloadPlanner, member: &Member, mode: Mode) -> Option<PodWrite> {
    let (pod, input) = (member.pod, &planner.input);
    if mode == Mode::HandingBack || !pod.healthy || member.is_busy || pod.gate == Gate::Unset {
        Some(PodWrite::Delete)
    } else if pod.gate != Gate::Closed && is_missed(planner) {
        None
    } else {
        drain::drain(input, planner, member).break_value().unwrap_or(Some(PodWrite::Delete))
    }
}

/// Another pod has been lost since a stand-in was told to leave, and a turn still needs one.
fn is_missed(planner: &WorkloadPlanner) -> bool {
    let input = &planner.input;
    let up = input.kept().chain(planner.stand_ins(Duty::Covering)).filter(|it| !it.uses_budget());
    up.count() + planner.budget < input.counts.wanted
        && input.kept().any(|it| it.in_turn() && it.need.is_disruptive() && !it.is_on_lost_node)
}

/// The first of the `chosen` pods that nothing covers for, by its place among them.
pub fn first_uncovered(planner: &WorkloadPlanner, chosen: &[&Member]) -> Option<(usize, Wait)> {
    let input = &planner.input;
    if planner.surge == 0 {
        return None;
    }
    let allowed = planner.budget + planner.covering();
    // Those that hold a turn pay for it below.
    let in_turn = chosen.iter().filter(|it| it.is_serving() && it.in_turn()).count();
    let up = input.kept().filter(|it| !it.uses_budget()).count() + in_turn;
    // A surplus is about to be deleted, so it covers for no pod.
    let room = allowed.saturating_sub(input.counts.wanted.saturating_sub(up));
    let mut stopping =
        chosen.iter().enumerate().filter(|(_, it)| it.is_serving() && it.need.is_disruptive());
    let (place, member) = stopping.nth(room)?;
    let why = format!("pod {:?} is next; waiting for a stand-in to become available", member.name);
    Some((place, Wait::For(why)))
}

/// Why no stand-in is coming.
pub fn trouble(planner: &WorkloadPlanner) -> Option<String> {
    let (clock, since) = (planner.input.clock, planner.context.stored()?.sets.stand_ins_wanted?.at);
    let is_unscheduled = |Member { pod, .. }: &&Member| {
        !pod.scheduled && pod.meta.created.is_some_and(|at| clock.elapsed(at, TO_BE_SCHEDULED))
    };
    if let Some(member) = planner.stand_ins(Duty::Covering).find(is_unscheduled) {
        return Some(format!("stand-in {:?} cannot be scheduled", member.name));
    }
    if planner.stand_in_list.awaited() == 0 || !clock.elapsed(since, TO_BE_CREATED) {
        return None;
    }
    let refusal = planner.input.goal.revision.and_then(|set| set.refusal.as_deref());
    let why = refusal.unwrap_or("its ReplicaSet's events say why");
    Some(format!("no stand-in has been created: {why}"))
}

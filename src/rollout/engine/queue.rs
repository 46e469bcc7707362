//! Who waits, in what order, and whose turn it is.

use std::collections::BTreeMap;

use super::{
    disruption::Reservations,
    evictions::EvictionWindow,
    holds::Holds,
    input::{Input, Room},
    leader,
    member::Member,
    tally::Allowance,
};
use crate::{
    strategy::{self, BaseOrder, Ranked},
    view::{Kind, health},
};

#[derive(Default)]
pub struct Queue<'s, 'a> {
    /// Every waiting pod.
    pub order: Vec<&'s Member<'a>>,
    /// How many at the front no hold keeps back.
    pub released: usize,
    pub next: Vec<&'s Member<'a>>,
    /// Broken pods that go ahead of their place, because they use up the budget that the line is waiting for.
    pub overtaking: Vec<&'s Member<'a>>,
    /// `next` and `overtaking`, in the order in which they are cleared.
    chosen: Vec<&'s Member<'a>>,
    pub unselected: Vec<&'s Member<'a>>,
    pub not_upgradable: Vec<&'s Member<'a>>,
    /// Why the first pod that the rollout's own budget has room for cannot go.
    pub obstacle: Option<String>,
    /// How many of the chosen pods have their images.
    pub cleared: usize,
    /// How many pods may have a version that has yet to serve.
    pub at_risk: usize,
}

impl<'s, 'a> Queue<'s, 'a> {
    pub(super) fn new(
        input: &'s Input<'a>,
        room: Room,
        holds: &Holds,
        reservations: &mut Reservations,
    ) -> Self {
        let mut queue = Self::line_up(input);
        queue.at_risk = room.at_risk;
        queue.released = queue.within(input, holds.allowed);
        let eligible = queue.eligible(input);
        queue.choose(input, room, &eligible, reservations);
        queue.overtake(input, eligible, queue.within(input, holds.beyond_steps));
        queue.chosen = by_risk([&queue.next[..], &queue.overtaking].concat());
        queue.cleared = queue.chosen.len();
        queue
    }

    pub fn candidates(&self) -> &[&'s Member<'a>] {
        &self.order[..self.released]
    }

    pub fn chosen(&self) -> impl Iterator<Item = &'s Member<'a>> {
        self.first_chosen(self.cleared)
    }

    pub fn first_chosen(&self, count: usize) -> impl Iterator<Item = &'s Member<'a>> {
        self.chosen.iter().copied().take(count)
    }

    fn line_up(input: &'s Input<'a>) -> Self {
        let (mut queue, mut waiting) = (Self::default(), Vec::new());
        for member in input.members.iter().filter(|member| member.is_old()) {
            if input.is_unselected(member) {
                queue.unselected.push(member);
            } else if member.obstacle().is_some() {
                queue.not_upgradable.push(member);
            } else {
                waiting.push(member);
            }
        }
        let is_stateful =
            input.goal.workload.is_some_and(|it| it.workload.kind == Kind::StatefulSet);
        let base =
            if is_stateful { BaseOrder::HighestOrdinalFirst } else { BaseOrder::LeastSettledFirst };
        let strategy = input.spec.strategy;
        queue.order = input.domains().order(strategy, base, &input.members, waiting);
        // Scatter reshuffles as the line shortens, and a drain changes the default order. An unused manual
        // turn otherwise follows the order, so that it moves on when labels do.
        let turns_stick = !input.goal.is_manual() || !strategy.scatter_strategy.is_empty();
        let has_begun = |it: &Member| it.is_changed() || (turns_stick && it.in_turn());
        // One that holds a grant for the target keeps its place, since a former leader may still use that.
        let is_ahead = |it: &Member| has_begun(it) && it.is_granted_target();
        // On the way back from an abort, the broken pods go first.
        let can_wait = |it: &Member| {
            (input.stage.aborted.is_some() && it.is_serving())
                || (input.broken_first
                    && (it.is_serving() || !health::is_broken(it.pod, input.clock)))
        };
        let goes_last = |it: &Member| leader::leads(input, it) && !it.is_changed();
        queue.order.sort_by_key(|it| {
            (it.is_pinned(), goes_last(it), !has_begun(it), !is_ahead(it), can_wait(it))
        });
        queue
    }

    /// How many at the front may go. A pod whose successor is up already adds no upgraded pod by going.
    fn within(&self, input: &Input, allowed: Allowance) -> usize {
        let most = |count: i64| (count.max(0) as usize).min(allowed.old).min(self.order.len());
        let surging = most(allowed.new.saturating_add(input.budget.max_surge as i64));
        let strict = most(allowed.new);
        strict + self.order[strict..surging].iter().take_while(|it| it.is_replaced()).count()
    }

    /// Pods of a lower priority wait behind one that is starting, and behind a busy one of their own group.
    fn eligible(&self, input: &Input) -> Vec<&'s Member<'a>> {
        let priority = &input.spec.strategy.priority_strategy;
        let rank = |member: &Member| strategy::rank(priority, member.labels());
        let (mut starting, mut busy) = (None, BTreeMap::new());
        let mut eligible = Vec::new();
        for &member in self.candidates().iter().filter(|it| it.passed_over().is_none()) {
            if member.is_busy {
                busy.entry(member.group).or_insert_with(|| rank(member));
            } else if is_starting(input, member) {
                starting.get_or_insert_with(|| rank(member));
            } else if starting.iter().chain(busy.get(&member.group)).all(|it| rank(member) <= *it) {
                eligible.push(member);
            }
        }
        eligible
    }

    /// No pod overtakes one of its own group that does not fit. A pod that is down already goes free.
    fn choose(
        &mut self,
        input: &Input,
        mut room: Room,
        eligible: &[&'s Member<'a>],
        reservations: &mut Reservations,
    ) {
        // Those that hold a turn are counted as down already, and pay for it again below.
        for member in eligible.iter().filter(|member| member.in_turn() && member.is_serving()) {
            room.all += 1;
            room.groups[member.group] += 1;
        }
        let down = input.kept().filter(|it| it.uses_budget());
        let limit =
            input.domains().limit(&self.order[..self.released], down, input.counts.missing > 0);
        let window = EvictionWindow::new(input, room.all);
        let mut is_closed = vec![false; room.groups.len()];
        for &member in eligible {
            if is_closed[member.group] {
                continue;
            }
            let cost = i64::from(member.is_serving());
            if member.is_serving() && room.all < 1 {
                break;
            }
            if let Some(why) = limit.obstacle(member) {
                self.obstacle.get_or_insert(why);
                break;
            }

            let allotted = if member.is_serving() && room.groups[member.group] < 1 {
                Err(format!("the workload of pod {:?} has no budget left", member.name))
            } else if member.is_serving()
                && !(member.in_turn() && member.is_granted_target())
                && room.groups[member.group] <= room.unseen[member.group]
            {
                Err("waiting for its controller to count as many Ready pods as Pitstop sees".into())
            } else {
                reservations.allot(member).and_then(|()| window.allows(member))
            };
            if let Err(why) = allotted {
                self.obstacle.get_or_insert(why);
                is_closed[member.group] = true;
                continue;
            }
            room.all -= cost;
            room.groups[member.group] -= cost;
            self.next.push(member);
        }
    }

    /// A step says how many pods go, not which, so a broken one among the first `unheld` can take a place in it.
    fn overtake(&mut self, input: &Input, eligible: Vec<&'s Member<'a>>, unheld: usize) {
        let is_coming_back = |it: &Member| {
            it.in_turn() && !it.is_old() && !it.is_on_lost_node && !it.awaits_restart()
        };
        let is_stalled = self.next.is_empty() && !input.kept().any(is_coming_back);
        let next = input.places_in(self.next.iter().copied());
        let behind = eligible.into_iter().filter(|it| next[it.index].is_none());
        let beyond = self.order[self.released..unheld].iter().copied();
        let beyond = beyond
            .filter(|it| !it.is_busy && it.passed_over().is_none() && !is_starting(input, it));
        let broken = behind.chain(beyond).filter(|it| {
            (is_stalled || it.in_turn())
                && !it.is_serving()
                && health::is_broken(it.pod, input.clock)
        });
        self.overtaking = broken.take(self.released - self.next.len()).collect();
    }
}

/// Of the pods that are down, one that fails or is on an abandoned version has least to lose by trying a version, and one with no node cannot prove it.
fn by_risk<'s, 'a>(mut chosen: Vec<&'s Member<'a>>) -> Vec<&'s Member<'a>> {
    let is_down = |it: &Member| !it.is_serving() && !it.in_turn();
    let mut down = Vec::from_iter(chosen.iter().copied().filter(|it| is_down(it)));
    down.sort_by_key(|it| (!it.pod.scheduled, it.is_proven && it.pod.trouble().is_none()));
    for (place, member) in chosen.iter_mut().filter(|it| is_down(it)).zip(down) {
        *place = member;
    }
    chosen
}

/// A pod that is still starting on a good version would take a bad one for free.
fn is_starting(input: &Input, member: &Member) -> bool {
    !member.is_serving()
        && member.is_proven
        && !member.is_changed()
        && health::is_starting(member.pod, input.clock)
}

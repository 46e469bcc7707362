//! `workloadOrder`: one group of workloads after another.
//!
//! A workload says in its ledger that it is in line. One driver writes all the ledgers, so by its next plan any that is
//! behind it has seen that. It waits a moment all the same, since the groups' templates are applied one by one.
//!
//! A broken pod is down already and keeps every other group waiting, so it goes out of line.

use jiff::SignedDuration;

use super::planner::WorkloadPlanner;
use crate::{
    api::{Hold, InLine},
    rollout::engine::{Holds, Member, Queue, Wait, failure},
    snapshot::Neighbour,
    view::health,
};

/// How far apart the groups' templates may be applied.
const OTHER_TEMPLATES: SignedDuration = SignedDuration::from_secs(5);
/// A workload that is gone wakes no other when its ledger is dropped.
const AWAY_POLL: SignedDuration = SignedDuration::from_secs(10);

impl WorkloadPlanner<'_> {
    fn in_line(&self) -> Option<InLine> {
        let (context, input) = (self.context, &self.input);
        context.policy.as_ref()?.spec.workload_order.as_ref()?;
        let has_work = input.kept().any(|it| !it.is_on_lost_node && (it.is_old() || it.in_turn()));
        // In the plan after a retry, only the stored stage is aborted, and no pod counts as old yet.
        let is_aborted = input.stage.aborted.is_some() || context.aborted().is_some();
        // A group that is held or has failed keeps the later ones back.
        if !has_work && !input.stage.is_held() && !is_aborted {
            return None;
        }
        let urgent = input.goal.passes_holds() && has_work;
        let stored =
            context.stored().and_then(|it| it.order.in_line).filter(|it| it.urgent == urgent);
        Some(stored.unwrap_or(InLine { since: input.clock.now, urgent, stopped: false }))
    }

    /// As it should be stored.
    pub(super) fn place_in_line(&self, holds: &Holds, queue: &Queue) -> Option<InLine> {
        let own = self.in_line()?;
        let is_held = queue.released == 0 && !matches!(holds.hold, Some(Hold::Order));
        let has_failed =
            holds.stage.aborted.is_some() || failure::of_rollout(&self.input, self).is_some();
        Some(InLine { stopped: is_held || has_failed, ..own })
    }

    /// Has the workload wait its turn, but for its broken pods.
    pub(super) fn wait_for_other_groups(&mut self) {
        let is_waiting = self.wait_in_line().is_some();
        self.input.broken_first =
            is_waiting || self.rollout.neighbours.iter().any(Neighbour::is_down);
        if is_waiting
            && !self
                .input
                .kept()
                .any(|it| self.goes_out_of_line(it) && (it.is_old() || it.in_turn()))
        {
            self.input.own_holds.push(Hold::Order);
        }
    }

    fn ahead(&self, own: InLine) -> impl Iterator<Item = &Neighbour> {
        self.rollout.neighbours.iter().filter(move |it| {
            it.in_line.is_some_and(|other| {
                if other.urgent == own.urgent { it.is_earlier } else { other.urgent }
            })
        })
    }

    fn has_waited_for_others(&self, own: InLine) -> bool {
        self.rollout.is_offline || self.input.clock.elapsed(own.since, OTHER_TEMPLATES)
    }

    /// What the whole workload waits for.
    pub(super) fn wait_in_line(&self) -> Option<String> {
        let own = self
            .in_line()
            .filter(|_| !self.context.rolls_whole() && !self.rollout.neighbours.is_empty())?;
        if let Some(first) = self.ahead(own).next() {
            if first.is_away {
                self.input.clock.reached(self.input.clock.now + AWAY_POLL);
                return Some(format!(
                    "{} goes first, once it is created again or its pods are gone",
                    first.key
                ));
            }
            return Some(format!("{} goes first", first.key));
        }
        (!self.has_waited_for_others(own))
            .then(|| "waiting a moment for the other groups' templates".into())
    }

    /// One that is broken on a good version gets no release that has stopped in an earlier group.
    fn goes_out_of_line(&self, member: &Member) -> bool {
        let is_sound = |own| {
            self.has_waited_for_others(own)
                && !self.ahead(own).any(|it| it.in_line.is_some_and(|it| it.stopped))
        };
        !member.is_on_lost_node
            && !member.pod.healthy
            && health::is_broken(member.pod, self.input.clock)
            && (!member.is_proven || self.in_line().is_some_and(is_sound))
    }

    /// The first of the `chosen` pods that has to wait for another group, by its place among them.
    pub(super) fn first_out_of_line(&self, chosen: &[&Member]) -> Option<(usize, Wait)> {
        if let Some(why) = self.wait_in_line() {
            return Some((
                chosen.iter().position(|it| !self.goes_out_of_line(it))?,
                Wait::For(why),
            ));
        }
        let down = self.rollout.neighbours.iter().find(|it| it.is_down())?;
        let place = chosen.iter().position(|it| it.is_serving() && it.need.is_disruptive())?;
        let why = format!(
            "pod {:?} is next; waiting for every pod of {} to be up",
            chosen[place].name, down.key
        );
        // No release of its own is about to mend that pod.
        let is_lost = down.in_line.is_none_or(|it| it.stopped)
            && !down.has_turns
            && down.unready.as_ref().is_some_and(|pod| health::is_broken(pod, self.input.clock));
        Some((place, if is_lost { Wait::Failed(why) } else { Wait::For(why) }))
    }
}

//! How many pods may go, and what keeps the others back.
//!
//! Only the user lifts a hold. Pods come and go for other reasons, so the stage remembers at what size a hold kept
//! one back, and the hold stands for as long as it would keep one back at that size.

use serde_json::json;

use super::{
    analysis::Judgement,
    canary::{self, StepFailure},
    input::Input,
    member::{Member, ObstacleKind},
    tally::{Allowance, Tally},
    window,
};
use crate::{
    api::{Hold, Picked, Stage, WindowState},
    strategy,
    template::fingerprint,
};

pub struct Holds {
    /// As it should be stored.
    pub stage: Stage,
    /// What all the holds allow together.
    pub allowed: Allowance,
    /// What they would, were it not for the steps.
    pub(super) beyond_steps: Allowance,
    /// The one to name.
    pub hold: Option<Hold>,
    /// The number of the step that the rollout is in, from 1.
    pub step: Option<u32>,
    pub(super) failure: Option<StepFailure>,
    pub(super) judgement: Judgement,
}

impl Holds {
    pub fn new(input: &Input) -> Self {
        let tally = Tally::of(input);
        let stepping = canary::advance(input, &tally);
        let (pause, partition) = (pause(input), partition(input, &tally));
        let picking = picking(input, &tally);
        let old = if pause.is_some() { 0 } else { tally.waiting - tally.pinned };
        let window = window::hold(input);
        let old = window.map_or(old, |(_, open_turns)| old.min(open_turns));
        let mut beyond_steps = Allowance { old, new: i64::MAX };
        if let Some((_, allowed)) = partition {
            beyond_steps = beyond_steps.and(allowed);
        }
        let allowed = stepping.allowed.map_or(beyond_steps, |it| it.and(beyond_steps));

        let mut stage = stepping.stage;
        let has_paused_one = pause.is_some() && (tally.has_old || input.stage.held_size > 0);
        let stands = has_paused_one || window.is_some() || partition.is_some() || stepping.stands;
        let state = if window.is_some() { WindowState::Held } else { WindowState::Passed };
        stage.window = input.spec.windows.first().map(|_| state);
        stage.held_size =
            if stands && !input.goal.passes_holds() { tally.largest as u32 } else { 0 };
        if stepping.stands {
            stage.held_size = stage.held_size.max(1);
        }
        stage.picked =
            picking.as_ref().filter(|_| !input.goal.passes_holds()).map(|(_, it)| it.clone());
        let has_step =
            !input.goal.passes_holds() && (stepping.allowed.is_some() || stage.is_held());
        let step =
            (has_step && (stage.passed as usize) < stage.steps.len()).then_some(stage.passed + 1);

        // The workload's own partition may keep more pods than the policy's.
        let strongest =
            partition.filter(|(_, it)| it.old == beyond_steps.old).map(|(hold, _)| hold);
        // A workload is held whole for the sake of the window, which says more.
        let pause = pause.filter(|it| *it != Hold::Whole || window.is_none());
        let hold = pause.or(stepping.hold).or(window.map(|(hold, _)| hold));
        let hold = hold.or(strongest).or(picking.map(|(hold, _)| hold));
        Self {
            stage,
            allowed,
            beyond_steps,
            hold,
            step,
            failure: stepping.failure,
            judgement: stepping.judgement,
        }
    }

    /// Every pod that the rollout waits for is done, and no hold stands. A pod on a dead node must not keep new pods on
    /// the old version, and a fleet does not wait for a pod that is down for reasons of its own.
    pub fn is_complete(&self, input: &Input) -> bool {
        let is_done = |it: &Member| {
            !it.is_old()
                && if input.goal.workload.is_some() { !it.uses_budget() } else { !it.in_turn() }
        };
        let is_left_alone = |it: &Member| {
            it.is_on_lost_node || it.obstacle().is_some_and(|it| it.kind != ObstacleKind::Blocks)
        };
        input.goal.exists()
            && !self.stands()
            && input.kept().all(|it| is_done(it) || is_left_alone(it))
    }

    /// The rollout is not complete, even with no old pod left.
    pub fn stands(&self) -> bool {
        self.stage.is_held() || self.stage.aborted.is_some()
    }
}

/// A hold on every pod. A rollback passes the policy's, though not the workload's own. One by hand stops all but
/// the way back from an abort.
fn pause(input: &Input) -> Option<Hold> {
    let is_aborted = input.stage.aborted.is_some();
    if is_aborted && !input.goal.is_rollback() {
        Some(Hold::Aborted)
    } else if !is_aborted && input.steering.is_paused(&input.stage.name) {
        Some(Hold::PausedByHand)
    } else if input.spec.strategy.paused && !input.goal.passes_holds() {
        Some(Hold::Paused)
    } else {
        input.own_holds.iter().copied().find(|it| !matches!(it, Hold::OwnPartition(_)))
    }
}

/// The policy's partition, if it keeps a pod back or has done so. Pods that cannot be upgraded count towards it.
fn partition(input: &Input, tally: &Tally) -> Option<(Hold, Allowance)> {
    let amount = input.spec.strategy.partition?;
    let kept = |size| strategy::partition(Some(amount), size);
    let size = input.counts.wanted.saturating_sub(tally.left_for_good) + tally.permanent;
    let largest = tally.largest + tally.permanent;
    // They make it needless from the start, but do not lift it by arriving later.
    let needless_up_to = if input.stage.held_size == 0 { tally.permanent } else { 0 };
    if input.goal.passes_holds() || kept(largest) <= needless_up_to {
        return None;
    }
    let room = |size: usize, upgraded: usize| (size - kept(size)) as i64 - upgraded as i64;
    let (upgraded, returning) = (tally.on_target + tally.promised, input.counts.returning);
    let once_back = room(size + input.counts.growth_until_back, upgraded + returning);
    let old = tally.waiting.saturating_sub(kept(size).saturating_sub(tally.not_upgradable));
    Some((Hold::Partition(amount), Allowance { old, new: room(size, upgraded).min(once_back) }))
}

/// A hold that picks its pods. The user lifts it pod by pod, so with none left it stands only where the last ones
/// went by a scale-down.
fn picking(input: &Input, tally: &Tally) -> Option<(Hold, Picked)> {
    let selector = input.spec.strategy.selector.as_ref();
    let own_partition = input.own_holds.iter().find(|it| matches!(it, Hold::OwnPartition(_)));
    let holds = [
        (own_partition.copied(), tally.pinned > 0),
        (selector.map(|_| Hold::Selector), tally.unselected > 0),
        (input.goal.is_manual().then_some(Hold::Manual), tally.has_old),
    ];
    let asked = || holds.into_iter().filter_map(|(hold, keeps_one)| Some((hold?, keeps_one)));
    let selector = selector.map(|it| fingerprint(&json!(it)));
    let upgradable = |pods: usize| pods.saturating_sub(tally.left_for_good) as u32;
    let (size, present) = (upgradable(input.counts.wanted), upgradable(input.kept().count()));
    let stored = input.stage.picked.as_ref();
    if let Some((hold, _)) = asked().find(|(_, keeps_one)| *keeps_one) {
        // The pods that it keeps may be the surplus that is about to go.
        let size = stored.filter(|_| present > size).map_or(size, |it| it.size.max(size));
        return Some((hold, Picked { size: size.max(1), selector, scaled_away: false }));
    }
    let (hold, _) = asked().next()?;
    // A new selector lifts it by selecting the old pods, so it has to meet some first.
    let stored =
        stored.filter(|it| it.selector == selector || (!tally.has_old && size < it.size))?;
    // Growth does not make up for them: it may be another workload's.
    let scaled_away = stored.scaled_away || size < stored.size;
    (scaled_away || present < stored.size).then(|| (hold, Picked { scaled_away, ..stored.clone() }))
}

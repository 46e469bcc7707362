//! How far the user has let one version go, and so how many pods may have it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::asked::Asked;
use crate::{
    api::{Amount, Step},
    view::CLOCK_SAMPLES,
};

pub const UNLIMITED: usize = usize::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    Paused,
    PausedByHand,
    Partition,
    Approval,
    Selector,
}

#[derive(Clone, Default)]
pub struct Release {
    /// As a driver last saw them. A step is known by its size, which no two share.
    pub steps: Vec<Step>,

    pub passed: Vec<Option<Amount>>,
    pub is_promoted_fully: bool,
    /// The largest size at which each hold has kept a pod back.
    pub kept: BTreeMap<Hold, usize>,
    /// By UID, when each pod was first up on this version.
    pub up_since: BTreeMap<String, Timestamp>,
    /// How many ordinals or nodes take a place in a step, and have no pod to soak.
    pub returning: usize,
    /// The ordinals and nodes that have had a turn, and the most pods of a Deployment that have.
    pub slots: BTreeSet<String>,
    pub most: usize,
    /// The most pods that a driver has seen asked for.
    pub largest: usize,
}

pub fn pods_of(amount: Option<Amount>, size: usize) -> usize {
    match amount {
        Some(Amount::Count(count)) => count as usize,
        Some(Amount::Percent(percent)) => (size * percent as usize).div_ceil(100),
        None => 0,
    }
}

impl Release {
    fn steps_ahead<'a>(&self, steps: &'a [Step]) -> &'a [Step] {
        let last_passed = steps.iter().rposition(|step| self.passed.contains(&step.upgrade));
        if self.is_promoted_fully { &[] } else { &steps[last_passed.map_or(0, |at| at + 1)..] }
    }

    /// The steps ahead, from the first that needs approval or whose pods have yet to soak.
    pub fn steps_due<'a>(&self, steps: &'a [Step], countable: usize, now: Timestamp) -> &'a [Step] {
        let is_over = |step: &&Step| {
            // Two leaders' clocks can be that far apart.
            let soak = step.soak.map(|it| it.0).unwrap_or_default() - CLOCK_SAMPLES.1 * 2;
            let soaked = self.up_since.values().filter(|since| **since + soak <= now).count();
            let places = pods_of(step.upgrade, countable).min(countable);
            !step.approval && soaked >= places.saturating_sub(self.returning).max(places.min(1))
        };
        let ahead = self.steps_ahead(steps);
        &ahead[ahead.iter().take_while(is_over).count()..]
    }

    /// A step that takes the place of a passed one, before those still ahead, is that step edited.
    pub fn follow_edit(&mut self, steps: &[Step]) {
        let has = |list: &[Step], step: &Step| list.iter().any(|it| it.upgrade == step.upgrade);
        let ahead = self.steps_ahead(&self.steps);
        let behind = &self.steps[..self.steps.len() - ahead.len()];
        if behind.iter().any(|step| !has(steps, step)) {
            let first_ahead = steps.iter().position(|step| has(ahead, step)).unwrap_or(0);
            let edited = steps[..first_ahead].iter().take(behind.len());
            self.passed.extend(edited.map(|step| step.upgrade));
        }
        self.steps = steps.into();
    }

    /// How many of `size` pods each hold lets have the target.
    pub fn limits(&self, asked: &Asked, size: usize) -> Vec<(Hold, usize)> {
        let mut limits = Vec::new();
        if asked.is_paused_by_hand {
            limits.push((Hold::PausedByHand, 0));
        }
        let Some(spec) = asked.holding_spec() else { return limits };
        if spec.strategy.paused {
            limits.push((Hold::Paused, 0));
        }
        let mut kept = pods_of(spec.strategy.partition, size).min(size);
        if matches!(spec.strategy.partition, Some(Amount::Percent(..100))) && size > 1 {
            kept = kept.min(size - 1);
        }
        if kept > 0 {
            limits.push((Hold::Partition, size - kept));
        }
        let approvals = self.steps_ahead(asked.steps()).iter().filter(|it| it.approval);
        limits.extend(approvals.map(|step| (Hold::Approval, pods_of(step.upgrade, size))));
        limits
    }

    pub fn limit(&self, asked: &Asked, size: usize, now: Timestamp) -> usize {
        let steps = asked.steps();
        // Counts and percentages mix, so an earlier step can be the wider one.
        let reached = steps.get(..=steps.len() - self.steps_due(steps, size, now).len());
        let step = reached.and_then(|it| it.iter().map(|it| pods_of(it.upgrade, size)).max());
        let limits =
            self.limits(asked, size).into_iter().filter(|(hold, _)| *hold != Hold::Approval);
        let limits = limits.map(|(_, limit)| limit).chain(step);
        limits.min().filter(|limit| *limit < size).unwrap_or(UNLIMITED)
    }
}

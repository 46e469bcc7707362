use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Deserialize;

use super::{priority::rank, scatter::scatter};
use crate::api::{Labels, UpdateStrategy};

pub trait Ranked {
    fn labels(&self) -> &Labels;
    fn vitals(&self) -> Vitals;
    fn ordinal(&self) -> Option<u32>;
}

/// What the default order looks at.
pub struct Vitals {
    pub scheduled: bool,
    pub phase: PodPhase,
    pub ready: bool,
    pub ready_since: Option<Timestamp>,
    pub restarts: u32,
    pub created: Option<Timestamp>,
}

/// In the order in which pods are upgraded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum PodPhase {
    #[default]
    Pending,
    Unknown,
    Running,
    Succeeded,
    Failed,
}

/// The order before priority and scatter.
#[derive(Clone, Copy)]
pub enum BaseOrder {
    LeastSettledFirst,
    HighestOrdinalFirst,
}

/// What a scatter term's value `*` means.
#[derive(Clone, Copy, PartialEq)]
pub enum Wildcards {
    Expanded,
    /// As in a CloneSet.
    Literal,
}

/// Orders `waiting`. Ties keep the order given. Scatter also looks at `all`, the upgraded pods included.
pub fn order<'a, P: Ranked>(
    strategy: &UpdateStrategy,
    base: BaseOrder,
    wildcards: Wildcards,
    all: &[&'a P],
    mut waiting: Vec<&'a P>,
) -> Vec<&'a P> {
    match base {
        BaseOrder::HighestOrdinalFirst => waiting.sort_by_cached_key(|pod| Reverse(pod.ordinal())),
        BaseOrder::LeastSettledFirst => waiting.sort_by_cached_key(|pod| {
            let Vitals { scheduled, phase, ready, ready_since, restarts, created } = pod.vitals();
            let ready_since = ready_since.filter(|_| ready).map(Reverse);
            (scheduled, phase, ready, ready_since, Reverse(restarts), created.map(Reverse))
        }),
    }
    waiting.sort_by_cached_key(|pod| rank(&strategy.priority_strategy, pod.labels()));
    scatter(&strategy.scatter_strategy, wildcards, all, waiting)
}

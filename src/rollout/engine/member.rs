//! One pod, as the engine sees it.

use std::{borrow::Cow, sync::Arc};

use crate::{
    api::Labels,
    strategy::{Ranked, Vitals},
    view::{Clock, Gate, Pod, Turn, health},
};

/// It has what is asked of every pod in line, because in that order each look at a pod is a cache miss.
pub struct Member<'a> {
    pub pod: &'a Arc<Pod>,
    /// Among the rollout's members.
    pub index: usize,
    /// As reports call it.
    pub name: Cow<'a, str>,
    /// The index of the budget that it has besides the rollout's own.
    pub group: usize,
    pub need: Need,
    pub obstacle: Option<Obstacle>,
    pub turn: TurnState,
    /// Of the turn that it is in, or would get.
    pub serial: u32,
    /// Its copy of the grant, while that turn is open.
    pub copy: Option<&'a Turn>,
    /// Its stored grant is for the current target, so any driver may be using it.
    pub is_granted_target: bool,
    /// It is in another rollout's turn.
    pub is_busy: bool,
    /// It is no part of the rollout's size, as on its way out. It gets no turn, and counts in no hold or budget.
    pub is_extra: bool,
    /// It is extra, and was created on the target, so it shows whether that works.
    pub is_stand_in: bool,
    /// It runs a version that is known to work.
    pub is_proven: bool,
    /// The workload's own partition keeps it as it is.
    pub is_pinned: bool,
    /// Why it keeps its place in line, and cannot go before those behind it.
    pub passed_over: Option<&'static str>,
    pub available: bool,
    /// Stopping it would take a working pod away.
    pub serving: bool,
    /// Its node is missing or not ready.
    pub stranded: bool,
}

/// What takes a pod to the target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Nothing,
    /// A change in place that stops no container.
    Edit,
    Restart,
    Replacement,
    /// A replacement that is up before the pod stops.
    Successor,
}

/// Why a pod gets no turn.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub why: String,
    pub kind: ObstacleKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ObstacleKind {
    /// The rollout waits for it.
    Blocks,
    /// The pod is left alone, and gets its turn if that changes.
    ForNow,
    ForGood,
    /// The same, of a pod that ends by itself. It must not stand in for one that a partition keeps.
    ShortLived,
}

/// Where a pod stands in its turn. Nothing stores this: it follows from the marks that are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TurnState {
    Idle,
    /// The grant is stored, and not on the pod yet.
    Granted,
    /// The pod has its copy, and is unchanged and in service.
    Open,
    /// Its gate is closed, and it is still unchanged.
    Draining,
    /// The change has begun, and a part of it or an old container is left.
    Changing,
    /// The change is made, and the pod has yet to be available and to pass `afterReady`.
    Recovering,
    /// It has no turn of its own. It took the place of a pod that had, and has yet to pass `afterReady`.
    CatchingUp,
}

impl TurnState {
    /// Any one mark is enough, since the caches of the grant and of the pod can each be behind.
    pub fn of(pod: &Pod, grant: Option<u32>, copy: Option<&Turn>, clock: &Clock) -> Self {
        let Some(serial) = grant.or(copy.map(|turn| turn.serial)) else { return Self::Idle };
        if pod.record.as_ref().is_some_and(|record| record.turn == serial) {
            let is_made = health::old_containers_gone(pod, clock);
            return if is_made { Self::Recovering } else { Self::Changing };
        }
        match (copy, pod.gate) {
            (None, _) => Self::Granted,
            (Some(_), Gate::Closed) => Self::Draining,
            (Some(_), _) => Self::Open,
        }
    }

    pub fn is_in_turn(self) -> bool {
        !matches!(self, Self::Idle | Self::CatchingUp)
    }
}

impl<'a> Member<'a> {
    /// One that needs nothing and has no turn.
    pub fn new(pod: &'a Arc<Pod>, index: usize, clock: &Clock) -> Self {
        Self {
            pod,
            index,
            name: Cow::Borrowed(&pod.meta.name),
            group: 0,
            need: Need::Nothing,
            obstacle: None,
            turn: TurnState::Idle,
            serial: pod.next_serial(),
            copy: None,
            is_granted_target: false,
            is_busy: false,
            is_extra: false,
            is_stand_in: false,
            is_proven: true,
            is_pinned: false,
            passed_over: None,
            available: false,
            serving: pod.healthy && health::old_containers_gone(pod, clock),
            stranded: false,
        }
    }

    pub fn is_old(&self) -> bool {
        self.need != Need::Nothing
    }

    pub fn is_replaced(&self) -> bool {
        matches!(self.need, Need::Replacement | Need::Successor)
    }

    pub fn in_turn(&self) -> bool {
        self.turn.is_in_turn()
    }

    /// The pod was changed in the turn that it is in.
    pub fn is_changed(&self) -> bool {
        matches!(self.turn, TurnState::Changing | TurnState::Recovering)
    }

    /// That change restarts a container.
    pub fn is_restarting(&self) -> bool {
        self.is_changed() && self.pod.record.as_ref().is_some_and(|it| it.disruptive)
    }

    pub fn uses_budget(&self) -> bool {
        self.turn != TurnState::Idle || self.is_busy || !self.available
    }
}

impl AsRef<Pod> for Member<'_> {
    fn as_ref(&self) -> &Pod {
        self.pod
    }
}

impl Ranked for Member<'_> {
    fn labels(&self) -> &Labels {
        &self.pod.meta.labels
    }

    fn vitals(&self) -> Vitals {
        self.pod.vitals()
    }

    fn ordinal(&self) -> Option<u32> {
        self.pod.ordinal()
    }
}

pub fn some_pods(members: &[&Member]) -> String {
    match members {
        [] => "no pod".into(),
        [first, rest @ ..] => first_and_more(&first.name, rest.len()),
    }
}

pub fn first_and_more(pod: &str, more: usize) -> String {
    if more == 0 { format!("pod {pod:?}") } else { format!("pod {pod:?} and {more} more") }
}

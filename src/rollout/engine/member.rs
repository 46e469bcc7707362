//! One pod, as the engine sees it.

use std::{borrow::Cow, sync::Arc};

use super::state::TurnState;
use crate::{
    api::Labels,
    change::{Cause, Change, Method},
    snapshot::Nodes,
    strategy::{Ranked, Vitals},
    view::{Clock, Gate, Pod, health},
};

/// It has all that is asked of every pod in line, because in that order each look at a pod is a cache miss.
pub struct Member<'a> {
    pub pod: &'a Arc<Pod>,
    /// Its index among the rollout's members.
    pub index: usize,
    /// What reports call it.
    pub name: Cow<'a, str>,
    /// The index of the budget that it has besides the rollout's own.
    pub group: usize,
    pub need: Need,
    pub turn: TurnState<'a>,
    pub presence: Presence,
    pub eligibility: Eligibility,
    pub health: Health,
    /// It is in another rollout's turn.
    pub is_busy: bool,
    /// It runs a version that is known to work.
    pub is_proven: bool,
    /// Its node is missing or not ready.
    pub is_on_lost_node: bool,
}

/// What takes a pod to the target.
#[derive(Clone, Debug)]
pub enum Need {
    Nothing,
    InPlace(Arc<Change>),
    Replacement(Arc<Cause>),
    /// A replacement that is up before the pod stops.
    Successor(Arc<Cause>),
}

impl From<Option<Method>> for Need {
    fn from(method: Option<Method>) -> Self {
        match method {
            None => Self::Nothing,
            Some(Method::InPlace(change)) => Self::InPlace(change),
            Some(Method::Replace(cause)) => Self::Replacement(cause),
        }
    }
}

impl Need {
    pub fn change(&self) -> Option<&Change> {
        if let Self::InPlace(change) = self { Some(change) } else { None }
    }

    pub fn cause(&self) -> Option<&Cause> {
        if let Self::Replacement(cause) | Self::Successor(cause) = self {
            Some(cause)
        } else {
            None
        }
    }

    /// False only for a change in place that leaves every container running.
    pub fn is_disruptive(&self) -> bool {
        self.change().is_none_or(Change::is_disruptive)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Kept,
    /// It is beyond the rollout's size, and was created on the target.
    StandIn,
    /// It is no part of the rollout's size, as on its way out. It gets no turn, and counts in no hold or budget.
    Extra,
}

#[derive(Clone, Debug)]
pub enum Eligibility {
    Free,
    /// The workload's own partition keeps it as it is.
    Pinned,
    /// With why it keeps its place in line, and cannot go before the pods behind it.
    PassedOver(&'static str),
    Obstructed(Obstacle),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Down,
    /// Stopping it would take a working pod away, though it does not count as available.
    Serving,
    Available,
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
    /// The pod is left alone, and ends by itself. It must not take the place of one that a partition keeps.
    ShortLived,
}

impl<'a> Member<'a> {
    /// A pod that needs nothing and has no turn.
    pub fn new(
        pod: &'a Arc<Pod>,
        index: usize,
        nodes: &Nodes,
        is_available: bool,
        clock: &Clock,
    ) -> Self {
        let health = match is_available {
            true => Health::Available,
            false if pod.healthy && health::old_containers_gone(pod, clock) => Health::Serving,
            false => Health::Down,
        };
        Self {
            pod,
            index,
            name: Cow::Borrowed(&pod.meta.name),
            group: 0,
            need: Need::Nothing,
            turn: TurnState::Idle,
            presence: Presence::Kept,
            eligibility: Eligibility::Free,
            health,
            is_busy: false,
            is_proven: true,
            is_on_lost_node: nodes.has_lost_node_of(pod),
        }
    }

    pub fn is_old(&self) -> bool {
        !matches!(self.need, Need::Nothing)
    }

    pub fn is_replaced(&self) -> bool {
        self.need.cause().is_some()
    }

    pub fn is_extra(&self) -> bool {
        self.presence != Presence::Kept
    }

    pub fn is_stand_in(&self) -> bool {
        self.presence == Presence::StandIn
    }

    pub fn is_available(&self) -> bool {
        self.health == Health::Available
    }

    pub fn is_serving(&self) -> bool {
        self.health != Health::Down
    }

    pub fn is_pinned(&self) -> bool {
        matches!(self.eligibility, Eligibility::Pinned)
    }

    pub fn passed_over(&self) -> Option<&'static str> {
        if let Eligibility::PassedOver(why) = self.eligibility { Some(why) } else { None }
    }

    pub fn obstacle(&self) -> Option<&Obstacle> {
        if let Eligibility::Obstructed(obstacle) = &self.eligibility {
            Some(obstacle)
        } else {
            None
        }
    }

    pub fn in_turn(&self) -> bool {
        !matches!(self.turn, TurnState::Idle | TurnState::CatchingUp)
    }

    /// The serial of the turn that it is in, or would get.
    pub fn serial(&self) -> u32 {
        self.turn.grant().map_or_else(|| self.pod.next_serial(), |it| it.serial)
    }

    pub fn is_granted_target(&self) -> bool {
        self.turn.grant().is_some_and(|it| it.is_for_target)
    }

    pub fn is_changing(&self) -> bool {
        matches!(self.turn, TurnState::Changing(..))
    }

    /// The pod was changed in the turn that it is in.
    pub fn is_changed(&self) -> bool {
        matches!(self.turn, TurnState::Changing(..) | TurnState::Recovering(..))
    }

    /// The change of its current turn restarts a container.
    pub fn is_restarting(&self) -> bool {
        self.is_changed() && self.pod.record.as_ref().is_some_and(|it| it.disruptive)
    }

    /// Its change began with a resize, and it is still in service until the restart that follows.
    pub fn awaits_restart(&self) -> bool {
        let Pod { record, ready, gate, .. } = &**self.pod;
        let restarts = record.as_ref().is_some_and(|it| !it.left.images.is_empty());
        self.is_changing() && self.pod.is_in_flight() && restarts && *ready && *gate != Gate::Closed
    }

    pub fn uses_budget(&self) -> bool {
        !matches!(self.turn, TurnState::Idle) || self.is_busy || !self.is_available()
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

//! What a rollout tells the engine.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{
    hooks::Runner,
    member::{Member, Presence},
    topology::Domains,
};
use crate::{
    api::{Hold, RolloutSpec, Stage, Steering},
    change::{Direction, Goal, Images, Judge, images_to_pull},
    snapshot::{Answers, Balancers, Nodes, Refusals, Replies},
    view::{Clock, DisruptionBudget, Owner, Pod},
};

pub struct Input<'a> {
    pub clock: &'a Clock,
    /// The rollout's own kind and name.
    pub owner: Owner,
    pub spec: RolloutSpec<'a>,
    pub steering: &'a Steering,
    pub goal: Goal<'a>,
    /// As it was before this plan.
    pub stage: Stage,
    /// The live pods.
    pub members: Vec<Member<'a>>,
    pub counts: Counts,
    pub budget: Budget,
    /// The holds that the workload itself asks for.
    pub own_holds: Vec<Hold>,
    /// The pods that work wait for something that the broken ones need not.
    pub broken_first: bool,
    pub seen: Seen<'a>,
}

/// The pods that there should be, beside those that there are.
#[derive(Default)]
pub struct Counts {
    pub wanted: usize,
    pub missing: usize,
    /// An old pod has gone, and its place is still on its way to the target.
    pub has_vacancy: bool,
    /// How many pods that are gone would come back upgraded.
    pub returning: usize,
    /// By how much `wanted` must grow before the last returning pod is back.
    pub growth_until_back: usize,
}

pub struct Budget {
    /// At least one.
    pub max_unavailable: usize,
    /// How many of a DaemonSet's successors may be up before the pods that they replace have gone.
    pub max_surge: usize,
    pub disruption: Vec<Arc<DisruptionBudget>>,
}

/// What the driver has seen around the pods.
pub struct Seen<'a> {
    pub nodes: &'a Nodes,
    pub pullers: &'a [Arc<Pod>],
    pub refusals: &'a Refusals,
    pub answers: &'a Answers,
    pub replies: Option<&'a Replies>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Running,
    /// No turn starts, as under an invalid policy.
    Stopped,
    /// Kubernetes is waiting to take over, so turns end as soon as they can.
    HandingBack,
}

/// What keeps a pod from the turn that the strategy gives it.
pub enum Wait {
    For(String),
    Failed(String),
}

/// How many more pods may go down.
pub struct Room {
    /// Running out of this stops the line.
    pub all: i64,
    /// How much of `all` rests on stand-ins that are not available yet.
    pub awaited: usize,
    /// Running out of one of these passes that group's pods over.
    pub groups: Vec<i64>,
    /// By group, what no new turn may take: the pods that only their controller knows to be down.
    pub unseen: Vec<i64>,
    /// How many pods may have a version that has yet to serve.
    pub at_risk: usize,
}

/// What pre-pull needs besides the members' own images.
#[derive(Default)]
pub struct PullNeeds {
    /// Pull secrets that the pods do not have yet.
    pub secrets: Vec<String>,
    /// The images are known to exist, though no pod shows it.
    pub is_proven: bool,
    /// With no pod in line: the pods on whose nodes these images must be pulled all the same.
    pub beside: Vec<(Arc<Pod>, Images)>,
}

impl<'a> Input<'a> {
    /// The members that the rollout means to keep.
    pub fn kept(&self) -> impl Iterator<Item = &Member<'a>> + Clone {
        self.members.iter().filter(|member| member.presence == Presence::Kept)
    }

    /// The members that show whether the target works: the kept ones and the stand-ins.
    pub fn judged(&self) -> impl Iterator<Item = &Member<'a>> + Clone {
        self.members.iter().filter(|member| member.presence != Presence::Extra)
    }

    pub fn target_serves(&self) -> bool {
        self.judged().any(|member| !member.is_old() && member.is_available())
    }

    /// Giving the release up would stop it.
    pub fn can_abort(&self) -> bool {
        self.goal.workload.is_none_or(|it| {
            it.policy.is_some() && self.goal.direction != Direction::First && !it.rolls_whole()
        })
    }

    /// How long a pod may take to start, if its probes allow less.
    pub fn deadline(&self) -> SignedDuration {
        self.goal.workload.and_then(|it| it.workload.own_deadline()).unwrap_or_default()
    }

    pub fn hooks(&self) -> Runner<'a> {
        Runner { hooks: self.spec.hooks, refusals: self.seen.refusals, clock: self.clock }
    }

    pub fn domains(&self) -> Domains<'a> {
        Domains { topology: self.spec.topology, nodes: self.seen.nodes }
    }

    pub fn judge<'s>(&'s self, balancers: &'s Balancers) -> Judge<'s> {
        let Self { goal, spec, clock, .. } = *self;
        Judge { goal, spec, budgets: &self.budget.disruption, balancers, clock }
    }

    /// What the member's node has to pull.
    pub fn images(&self, member: &Member) -> Images {
        if !member.is_old() {
            return Images::new();
        }
        images_to_pull(&self.goal, member.pod, member.need.change(), self.clock)
    }

    /// The policy's selector leaves the pod out. A rollback passes the selector.
    pub fn is_unselected(&self, member: &Member) -> bool {
        let selector = self.spec.strategy.selector.as_ref();
        !self.goal.passes_holds() && selector.is_some_and(|it| !it.matches(&member.pod.meta.labels))
    }

    /// By index, each member's place among those given.
    pub fn places_in<'s>(
        &self,
        line: impl IntoIterator<Item = &'s Member<'s>>,
    ) -> Vec<Option<usize>> {
        let mut places = vec![None; self.members.len()];
        line.into_iter().enumerate().for_each(|(at, member)| places[member.index] = Some(at));
        places
    }
}

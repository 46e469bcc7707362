//! What a rollout tells the engine.

use std::{fmt, ops::ControlFlow, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{hooks::Runner, member::Member, topology::Domains};
use crate::{
    api::{Amount, Pulls, RolloutSpec, Stage, Steering},
    rollout::write::{Images, PodEdit, PodWrite},
    snapshot::{Answers, Nodes, Refusals},
    strategy::BaseOrder,
    view::{Clock, DisruptionBudget, Owner, Pod, Turn, Version, health},
};

pub struct Input<'a> {
    pub clock: &'a Clock,
    pub spec: RolloutSpec<'a>,
    /// Of the object that has `spec`.
    pub spec_version: Version,
    pub steering: &'a Steering,
    /// The user changes each pod in its turn.
    pub is_manual: bool,
    pub base_order: BaseOrder,
    /// Before this plan.
    pub stage: Stage,
    /// No turn starts until it exists.
    pub has_target: bool,
    /// The target is the last completed version.
    pub is_rollback: bool,
    /// Another version is the last completed one, so the target has yet to pass its steps.
    pub has_predecessor: bool,
    /// The target is the last completed version, or an earlier one within the rollback window.
    pub passes_holds: bool,
    /// Giving the release up would stop it.
    pub can_abort: bool,

    /// The live pods.
    pub members: Vec<Member<'a>>,
    /// How many pods there should be.
    pub size: usize,
    /// How many of those do not exist.
    pub missing: usize,
    /// An old pod has gone, and its place is still on its way to the target.
    pub has_vacancy: bool,
    /// How many that are gone would come back upgraded.
    pub returning: usize,
    /// By how much the size must grow before the last of those is back.
    pub growth_until_back: usize,
    /// How many may be down, at least one.
    pub max_unavailable: usize,
    /// How long a pod may take to start, if its probes allow less.
    pub deadline: SignedDuration,
    /// How many of a DaemonSet's successors may be up before the pods that they replace have gone.
    pub max_surge: usize,
    /// Those that the workload itself asks for.
    pub own_holds: Vec<Hold>,
    /// The other pods wait for something that the broken ones need not.
    pub broken_first: bool,

    pub budgets: Vec<Arc<DisruptionBudget>>,
    pub nodes: &'a Nodes,
    pub refusals: &'a Refusals,
    pub answers: &'a Answers,

    /// The rollout that the pullers are for.
    pub owner: Owner,
    pub pullers: &'a [Arc<Pod>],
    /// What is on record for the current target.
    pub pulls: Option<&'a Pulls>,
}

/// What differs between a workload's rollout and a SidecarUpgrade.
pub trait Source {
    /// What is left of the budgets.
    fn room(&self) -> Room;

    /// The images that the pod's node needs.
    fn images(&self, member: &Member) -> Images;

    /// Pull secrets that the pods do not have yet.
    fn pull_secrets(&self) -> Vec<String> {
        Vec::new()
    }

    /// The images are known to exist, though no pod shows it.
    fn has_proven_images(&self) -> bool {
        false
    }

    /// With no pod in line: the pods on whose nodes these images must be pulled all the same.
    fn provers(&self) -> Vec<(Arc<Pod>, Images)> {
        Vec::new()
    }

    /// How many of the pods may have a version that has yet to serve, if that is not `max_unavailable`.
    fn most_at_risk(&self) -> Option<usize> {
        None
    }

    /// The first of the `chosen` pods that cannot go yet, by its place among them, and what it waits for.
    fn first_to_wait(&self, _chosen: &[&Member]) -> Option<(usize, Wait)> {
        None
    }

    /// The pods that share a budget with the member, if not all of them are members.
    fn neighbours(&self, _: &Member) -> &[Arc<Pod>] {
        &[]
    }

    /// The pod's grant for the target is stored, wherever it has to be.
    fn is_grant_stored(&self, member: &Member) -> bool;

    /// The pod's copy of its grant.
    fn copy(&self, member: &Member, open: bool) -> Turn;

    /// What an old pod's turn is to do.
    fn task(&self, member: &Member) -> Task;

    /// Breaks, with its next write if there is one, while a change that has begun is not through.
    fn rest_of_change(&self, member: &Member, mode: Mode) -> ControlFlow<Option<PodWrite>>;

    /// Why a pod in its turn does not get to its change, in words that follow its name.
    fn trouble(&self, _: &Member) -> Option<String> {
        None
    }

    /// A pod that needs nothing has the target from this rollout, and not from before it.
    fn has_got_target(&self, _: &Member) -> bool {
        true
    }

    /// How long a pod that does not crash may take to become ready, before the release counts as failed.
    fn patience(&self, member: &Member) -> SignedDuration {
        health::startup_allowance(member.pod) + SignedDuration::from_mins(5)
    }

    /// A write for a pod that the rollout has no turn to see to.
    fn upkeep(&self, member: &Member) -> Option<PodWrite>;

    /// The container is another rollout's to change.
    fn is_foreign(&self, pod: &Pod, container: &str) -> bool;

    fn why_replaced(&self, _: &Member) -> Option<String> {
        None
    }

    /// What the rollout waits for when no pod is in its way.
    fn idle_message(&self) -> &'static str;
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
    /// Running out of one of these passes that group's pods over.
    pub groups: Vec<i64>,
}

#[derive(Default)]
pub struct Task {
    /// A container stops in this turn, so the hooks apply.
    pub restarts: bool,
    /// The drain and `beforeStop` come before `write`.
    pub drains: bool,
    /// Tried as a dry run before the pod leaves service, since another webhook may refuse the change.
    pub rehearsal: Option<PodEdit>,
    pub write: Option<PodWrite>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    Paused,
    PausedByHand,
    Soak { step: u32, until: Timestamp },
    Approval(u32),
    Analysis(u32),
    Aborted,
    NoCanary(u32),
    Partition(Amount),
    Selector,
    Manual,
    DeploymentPaused,
    Whole,
    Order,
    OwnPartition(u32),
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => f.write_str("the policy is paused"),
            Self::PausedByHand => f.write_str("this release is paused until `pitstop resume`"),
            Self::Soak { step, until } => write!(f, "step {step} soaks until {until:.0}"),
            Self::Approval(step) => {
                write!(f, "step {step} waits for approval by `pitstop promote`")
            }
            Self::Analysis(step) => write!(f, "step {step} waits for its analysis"),
            Self::Aborted => f.write_str("the release is aborted"),
            Self::NoCanary(step) => {
                write!(f, "step {step} has lost its pods; scale up, or promote it")
            }
            Self::Partition(amount) => write!(f, "the policy's partition is {amount}"),
            Self::Selector => f.write_str("the policy's selector does not match"),
            Self::Manual => f.write_str("the trigger is Manual"),
            Self::DeploymentPaused => f.write_str("the Deployment is paused"),
            Self::Whole => {
                f.write_str("the policy asks for a hold, and a workload that does not roll pod by pod is held whole")
            }
            Self::Order => f.write_str("the policy has a workloadOrder"),
            Self::OwnPartition(count) => write!(f, "the StatefulSet's own partition is {count}"),
        }
    }
}

impl<'a> Input<'a> {
    /// The members that the rollout means to keep.
    pub fn kept(&self) -> impl Iterator<Item = &Member<'a>> + Clone {
        self.members.iter().filter(|member| !member.is_extra)
    }

    /// Those, and the stand-ins.
    pub fn judged(&self) -> impl Iterator<Item = &Member<'a>> + Clone {
        self.members.iter().filter(|member| !member.is_extra || member.is_stand_in)
    }

    pub fn target_serves(&self) -> bool {
        self.judged().any(|member| !member.is_old() && member.available)
    }

    pub fn hooks(&self) -> Runner<'a> {
        Runner { hooks: self.spec.hooks, refusals: self.refusals, clock: self.clock }
    }

    pub fn domains(&self) -> Domains<'a> {
        Domains { topology: self.spec.topology, nodes: self.nodes }
    }

    /// The policy's selector leaves the pod out. A rollback passes that.
    pub fn is_unselected(&self, member: &Member) -> bool {
        let selector = self.spec.strategy.selector.as_ref();
        !self.passes_holds && selector.is_some_and(|it| !it.matches(&member.pod.meta.labels))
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

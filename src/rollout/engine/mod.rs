//! Decides who waits, what holds them, whose turn it is, what a turn does next and what the phase is.
//!
//! A rollout describes itself as an [`Input`], and answers the few questions of a [`Source`]. [`Holds`] says how
//! many pods may go, and [`decide`] does the rest. A turn goes through these states, which [`TurnState`] names:
//!
//! 1. The rollout stores the grant, by compare-and-swap.
//! 2. The grant is copied to the pod.
//! 3. The pod is changed, by the steps that [`steps`] lists, and comes back.
//! 4. The turn ends on the pod, and only then where its grant is stored.

mod abort;
mod action;
mod analysis;
mod canary;
mod decide;
mod disruption;
pub mod drain;
pub mod edit;
mod evictions;
mod exposure;
pub mod failure;
mod grants;
pub mod history;
mod holds;
pub mod hooks;
mod input;
mod leader;
mod member;
pub mod notices;
mod phase;
pub mod pod_config;
mod proof;
mod pull;
mod queue;
pub mod record;
mod report;
mod source;
pub mod standbys;
mod state;
mod steps;
mod tally;
mod topology;
pub mod turn;
pub mod upkeep;
mod window;

pub use analysis::failed_check;
pub use canary::stage_for;
pub use decide::{Decision, decide};
pub use grants::Intent;
pub use holds::Holds;
pub use input::{Budget, Counts, Input, Mode, PullNeeds, Room, Seen, Wait};
pub use member::{
    Eligibility, Member, Need, Obstacle, ObstacleKind, Presence, first_and_more, some_pods,
};
pub use phase::{Facts, Situation, undrained};
pub use proof::share_proof;
pub use pull::PULLER_CONTAINER;
pub use queue::Queue;
pub use report::{Place, QueueReport, Report};
pub use source::Source;
pub use state::{StoredGrant, TurnState};

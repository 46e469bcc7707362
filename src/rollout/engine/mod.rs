//! Decides who waits, what holds them, whose turn it is, how a turn ends and what the phase is.
//!
//! A rollout describes itself as an [`Input`], and answers the few questions of a [`Source`]. [`Holds`] says how
//! many pods may go, and [`decide`] does the rest. A turn takes these steps, which [`TurnState`] names:
//!
//! 1. The rollout stores the grant, by compare-and-swap.
//! 2. It is copied to the pod, in the status write that closes the gate.
//! 3. The pod is changed, and comes back.
//! 4. The turn ends on the pod, and only then where its grant is stored.

pub mod abort;
mod analysis;
mod census;
mod decide;
mod disruption;
mod evictions;
mod exposure;
pub mod failure;
pub mod history;
mod holds;
pub mod hooks;
mod input;
mod member;
mod phase;
mod pull;
mod queue;
pub mod record;
mod report;
mod steps;
mod topology;
mod turn;

pub use analysis::failed_check;
pub use decide::{Decision, decide};
pub use holds::Holds;
pub use input::{Hold, Input, Mode, Room, Source, Task, Wait};
pub use member::{Member, Need, Obstacle, ObstacleKind, TurnState, first_and_more, some_pods};
pub use phase::{undrained, waiting_for};
pub use pull::{PULLER_CONTAINER, slot};
pub use queue::Queue;
pub use report::{Line, Place, Report};
pub use steps::stage_for;
pub use turn::Intent;

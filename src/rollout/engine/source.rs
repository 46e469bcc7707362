use std::sync::Arc;

use super::{
    holds::Holds,
    input::{Mode, PullNeeds, Room, Wait},
    member::Member,
    queue::Queue,
};
use crate::{
    rollout::write::PodWrite,
    snapshot::Balancers,
    view::{Pod, Turn},
};

/// What differs between a workload's rollout and a SidecarUpgrade, and takes more than an [`Input`] to say.
pub trait Source {
    /// What is left of the budgets.
    fn room(&self) -> Room;

    /// The first of the `chosen` pods that cannot go yet, by its place among them, and what it waits for.
    fn first_to_wait(&self, _chosen: &[&Member]) -> Option<(usize, Wait)> {
        None
    }

    /// How many pods a controller is about to create on the target, once the pods in `writes` have moved.
    fn new_pods(&self, _: &Holds, _: Mode, _: &Queue, _writes: &[(&Member, PodWrite)]) -> usize {
        0
    }

    /// The pods that share a budget with the member, if not all of them are members.
    fn neighbours(&self, _: &Member) -> &[Arc<Pod>] {
        &[]
    }

    /// Those that may send to the member.
    fn balancers(&self, member: &Member) -> &Balancers;

    fn pulls(&self) -> PullNeeds;

    /// The container is another rollout's to change.
    fn is_foreign(&self, pod: &Pod, container: &str) -> bool;

    /// A pod that needs nothing has the target from this rollout, and not from before it.
    fn has_got_target(&self, _: &Member) -> bool {
        true
    }

    /// The pod's grant for the target is stored, wherever it has to be.
    fn is_grant_stored(&self, member: &Member) -> bool;

    /// The pod's copy of its grant.
    fn copy(&self, member: &Member, open: bool) -> Turn;

    /// A write that ends a turn which nobody sees to any more.
    fn end_of_stale_turn(&self, member: &Member) -> Option<PodWrite>;
}

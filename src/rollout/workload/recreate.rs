//! A `Recreate` Deployment never has pods of two versions, not even while one is terminating.
//!
//! Its controller makes the new ReplicaSet only once the old pod is gone, so Pitstop makes it. The pod's old set is
//! emptied before the pod moves, and the new one grows after. If Pitstop dies in between, the pod is deleted and
//! none is made beside it.

use jiff::{SignedDuration, Timestamp};

use super::{method::Cause, pods::Pods};
use crate::{
    api::DrivenBy,
    rollout::write::Write,
    view::{Kind, OwnStrategy},
};

const SET_DEADLINE: SignedDuration = SignedDuration::from_mins(1);

impl<'a> Pods<'a> {
    pub(super) fn recreates(&self) -> bool {
        let workload = &self.context.workload;
        workload.kind == Kind::Deployment && workload.strategy == OwnStrategy::Recreate
    }

    /// A pod of another version than `revision` has yet to end. With none given, any pod.
    pub(super) fn awaits_termination(&self, revision: Option<&str>) -> bool {
        let mut ending =
            self.rollout.pods.iter().filter(|it| it.meta.terminating && !it.is_finished());
        self.recreates()
            && ending.any(|pod| {
                revision.is_none() || pod.is_in_flight() || self.context.known_as(pod) != revision
            })
    }

    /// Its only pod can go in place, so it is not held whole.
    pub(super) fn goes_in_place(&self) -> bool {
        !self.context.rolls_whole() && self.sources.values().all(|it| it.in_place().is_some())
    }

    /// As stored, unless that was for an earlier template.
    fn stored_wait_for_set(&self) -> Option<Timestamp> {
        let (workload, stored) = (&self.context.workload, self.context.stored()?);
        let is_awaited = self.recreates() && self.target.is_none() && !workload.paused;
        stored.awaits_set.filter(|_| is_awaited && stored.generation == workload.meta.generation)
    }

    /// As when a quota or an admission policy refuses the set. Kubernetes then has its own try.
    pub(super) fn lacks_set(&self) -> Option<Cause> {
        let is_late = self.input.clock.elapsed(self.stored_wait_for_set()?, SET_DEADLINE);
        is_late.then(|| Cause::Fallback("Pitstop could not create their ReplicaSet".into()))
    }

    /// As it should be stored.
    pub(super) fn wait_for_set(&self) -> Option<Timestamp> {
        self.stored_wait_for_set().or(self.set_to_create().map(|_| self.input.clock.now))
    }

    /// The edits of a paused Deployment make one revision, when it is resumed.
    pub(super) fn set_to_create(&self) -> Option<Write> {
        let is_due = self.recreates()
            && self.target.is_none()
            && self.goes_in_place()
            && !self.context.workload.paused
            && self.context.policy.is_some()
            && self.context.stored_driven_by() == DrivenBy::Pitstop;
        is_due.then(|| Write::CreateSet(self.context.workload.clone()))
    }
}

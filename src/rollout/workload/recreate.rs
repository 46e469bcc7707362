//! A `Recreate` Deployment never has pods of two versions, not even while one is terminating.
//!
//! Its controller makes the new ReplicaSet only once the old pod is gone, so Pitstop makes it. The pod's old set is
//! emptied before the pod moves, and the new one grows after. If Pitstop dies in between, the pod is deleted and
//! none is made beside it.

use jiff::{SignedDuration, Timestamp};

use crate::{
    api::DrivenBy,
    change::Cause,
    rollout::write::Write,
    snapshot::{Rollout, WorkloadContext},
    view::{Clock, Kind, OwnStrategy},
};

const SET_DEADLINE: SignedDuration = SignedDuration::from_mins(1);

pub fn recreates(context: &WorkloadContext) -> bool {
    context.workload.kind == Kind::Deployment && context.workload.strategy == OwnStrategy::Recreate
}

/// A pod of another version than `revision` has yet to end. With none given, any pod.
pub fn awaits_termination(Rollout { context, pods, .. }: &Rollout, revision: Option<&str>) -> bool {
    let mut ending = pods.iter().filter(|it| it.meta.terminating && !it.is_finished());
    recreates(context)
        && ending.any(|pod| {
            revision.is_none() || pod.is_in_flight() || context.known_as(pod) != revision
        })
}

/// The edits of a paused Deployment make one revision, when it is resumed.
fn awaits_set(context: &WorkloadContext) -> bool {
    recreates(context) && context.target().is_none() && !context.workload.paused
}

/// Since when Pitstop has been trying to create the current template's set.
pub fn awaited_since(context: &WorkloadContext) -> Option<Timestamp> {
    let stored = context.stored().filter(|it| it.generation == context.workload.meta.generation)?;
    stored.sets.awaits_set.filter(|_| awaits_set(context))
}

/// As when a quota or an admission policy refuses the set. Kubernetes then has its own try.
pub fn lacks_set(context: &WorkloadContext, clock: &Clock) -> Option<Cause> {
    let is_late = clock.elapsed(awaited_since(context)?, SET_DEADLINE);
    is_late.then(|| Cause::Fallback("Pitstop could not create their ReplicaSet".into()))
}

/// For a pod that goes in place.
pub fn set_to_create(context: &WorkloadContext) -> Option<Write> {
    let is_due = awaits_set(context)
        && context.policy.is_some()
        && context.stored_driven_by() == DrivenBy::Pitstop;
    is_due.then(|| Write::CreateSet(context.workload.clone()))
}

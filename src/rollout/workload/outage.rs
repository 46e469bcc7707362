//! The marks that keep a hold while Pitstop is down. For marked objects, two webhooks fail closed on the
//! controllers' own rollout writes. They go on as soon as a policy asks for a hold, since a release may come mid-outage.

use crate::{
    api::marks,
    rollout::write::Write,
    snapshot::{Object, Rollout, WorkloadContext},
    view::Kind,
};

/// For one plan, so that marking a large DaemonSet does not hold up its rollout.
const MOST_WRITES: usize = 64;

/// The objects whose mark is not as it should be.
fn mismarked(rollout: &Rollout, held: bool) -> impl Iterator<Item = Object> {
    let WorkloadContext { workload, revisions, .. } = &rollout.context;
    let is_deployment = workload.kind == Kind::Deployment;
    let is_wrong = is_deployment && workload.is_held != held;
    let own = is_wrong.then(|| Object::Workload(workload.clone()));
    // Its controller copies the mark to the newest set, and must have seen it go first.
    let sets_follow = is_deployment && (held || (!is_wrong && workload.is_observed()));
    let sets = revisions.iter().filter(move |it| sets_follow && it.is_held != held);
    let pods = rollout.pods.iter().filter(move |pod| {
        !is_deployment && pod.is_live() && pod.meta.labels.contains_key(marks::HELD) != held
    });
    own.into_iter().chain(sets.cloned().map(Object::Revision)).chain(pods.cloned().map(Object::Pod))
}

pub(super) fn has_marks(rollout: &Rollout) -> bool {
    mismarked(rollout, false).next().is_some()
        || rollout.context.revisions.iter().any(|set| set.is_held)
}

/// A pod that `others` write to is left for the next plan, since a mark would spoil their precondition.
pub(super) fn writes(rollout: &Rollout, others: &[Write]) -> Vec<Write> {
    // The ledger comes first, as it is what makes sure that the marks come off again.
    if rollout.context.ledger.is_none() {
        return Vec::new();
    }
    let held = rollout.context.holds_in_an_outage();
    let is_taken =
        |uid| others.iter().any(|it| matches!(it, Write::Pod(pod, _) if pod.meta.uid == uid));
    let due =
        mismarked(rollout, held).take(MOST_WRITES).filter(|it| !is_taken(it.meta().uid.clone()));
    due.map(|object| Write::Held(object, held)).collect()
}

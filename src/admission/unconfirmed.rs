//! The verdict when a live read has failed, or there is no time left for one.

use super::{
    request::{Action, Hook, Request},
    review,
    verdict::Verdict,
    view::View,
};
use crate::api::marks;

/// The cache decides, but it may be late. So no controller deletes a pod or resizes a set that is held or in mid-rollout.
/// A refused controller tries again. Pods are still created, so the workload can grow.
pub fn review_unconfirmed(hook: Hook, request: &Request, view: &View) -> Verdict {
    let verdict = review(hook, request, view).or_allow();
    if verdict.denial.is_some() || verdict.patch.is_some() || !is_in_doubt(request, view) {
        return verdict;
    }
    Verdict::deny(format!(
        "Pitstop could not read the state of the rollout of {:?} in time. This refusal is expected",
        request.meta().name
    ))
}

fn is_in_doubt(request: &Request, view: &View) -> bool {
    let is_marked = match &request.action {
        Action::DeletePod { pod, .. } => pod.meta.labels.contains_key(marks::HELD),
        Action::WriteReplicaSet { new, .. } => new.is_held,
        _ => return false,
    };
    let owner = view.managed_owner(request.meta());
    is_marked || owner.and_then(|key| view.case(key).ok()?).is_some_and(|it| it.is_engaged())
}

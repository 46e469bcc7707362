//! The verdict when a live read has failed, or there is no time left for one.

use super::{
    pod_delete::is_settled,
    request::{Action, Hook, Request},
    review,
    verdict::Verdict,
    view::View,
};
use crate::{api::marks, view::Kind};

/// The cache decides, but it lets no controller take a step that cannot be undone unless it is sure. A refused
/// controller tries again. Pods are still created, so the workload can grow.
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
    let Some(case) = owner.and_then(|key| view.case(key).ok()?) else { return is_marked };
    // A set's surplus may be a pod that has moved away since.
    let takes_surplus = case.key.kind == Kind::Deployment && request.stored_pod().is_some();
    // The cache may not know yet of the scale-up or the node that a young pod was made for.
    let is_young = is_marked && request.stored_pod().is_some_and(|pod| !is_settled(pod, view));
    takes_surplus || is_young || !case.plan.is_about(&case.context.workload.meta)
}

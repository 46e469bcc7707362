//! A workload's budget, as its policy and its own strategy give it together.

use super::context::WorkloadContext;
use crate::view::{Kind, OwnStrategy};

impl WorkloadContext {
    /// How many pods may be unavailable for a change that cannot surge.
    pub fn max_unavailable(&self) -> usize {
        self.max_unavailable_with_surge().max(1)
    }

    /// How many pods may be down where a new pod comes first, so it may be 0.
    pub fn max_unavailable_with_surge(&self) -> usize {
        let (policy, workload) = (self.policy.as_ref(), &self.workload);
        let own = policy.and_then(|it| it.spec.update_strategy.max_unavailable);
        own.map_or(workload.max_unavailable(), |amount| amount.rounded_up(workload.replicas))
    }

    pub fn has_leader(&self) -> bool {
        self.policy.as_ref().is_some_and(|it| it.spec.leader.is_some())
    }

    /// How many stand-ins a Deployment may have. One could come to lead, and would then be removed with no hand-over.
    pub fn stand_in_surge(&self) -> usize {
        if self.has_leader() { 0 } else { self.policys_surge() }
    }

    /// By default it is the Deployment's own, where that is all that keeps it at full strength.
    fn policys_surge(&self) -> usize {
        let (workload, Some(policy)) = (&self.workload, &self.policy) else { return 0 };
        let strategy = &policy.spec.update_strategy;
        let rolls = workload.kind == Kind::Deployment && workload.strategy != OwnStrategy::Recreate;
        let is_at_full_strength = strategy.max_unavailable.is_none()
            && workload.replicas > 1
            && workload.max_unavailable() == 0;
        match strategy.max_surge {
            _ if !rolls || self.is_manual() => 0,
            Some(amount) => amount.rounded_up(workload.replicas.max(1)),
            None if is_at_full_strength => workload.max_surge(),
            None => 0,
        }
    }

    /// For replacing pods. A policy that lets none go down lends its own to a workload that has none.
    pub fn max_surge(&self) -> usize {
        match self.workload.max_surge() {
            0 if self.max_unavailable_with_surge() == 0 => self.policys_surge(),
            own => own,
        }
    }
}

//! What a review knows, and how it asks for more.

use jiff::Timestamp;

use super::{
    freshness::{Freshness, LiveRead},
    request::Request,
    verdict::Verdict,
};
use crate::{
    api::DrivenBy,
    rollout::{Plan, Plans},
    snapshot::{Snapshot, WorkloadContext},
    view::{Meta, Pod, WorkloadKey},
};

pub struct View<'a> {
    pub snapshot: &'a Snapshot,
    pub plans: &'a Plans,
    pub freshness: Freshness,
    /// The driver's user name. With no driver nothing is granted, and the plan's `next` stands in.
    pub driver: Option<&'a str>,
    pub now: Timestamp,
}

/// An `Err` is not a failure: it asks for a fresher view.
pub(super) type Outcome<T = Verdict> = Result<T, LiveRead>;

/// A workload that Pitstop manages, with its last plan.
pub(super) struct Case<'a> {
    pub key: WorkloadKey,
    pub context: WorkloadContext,
    pub plan: &'a Plan,
}

impl Case<'_> {
    /// By the plan or by the ledger, since either can be the first to know.
    pub(super) fn is_engaged(&self) -> bool {
        self.plan.admission.driven_by == DrivenBy::Pitstop
            || self.context.stored_driven_by() == DrivenBy::Pitstop
    }

    /// The driver has recorded that Kubernetes rolls out this very template, and the plan agrees.
    pub(super) fn is_left_to_kubernetes(&self) -> bool {
        let target = self.context.target().map(|target| &target.id);
        self.plan.admission.driven_by == DrivenBy::Kubernetes
            && self.context.stored().is_some_and(|it| {
                it.driven_by == DrivenBy::Kubernetes && it.versions.target.as_ref() == target
            })
    }
}

impl<'a> View<'a> {
    pub(super) fn require(
        &self,
        freshness: Freshness,
        key: &WorkloadKey,
        node: Option<&str>,
    ) -> Outcome<()> {
        if self.freshness >= freshness {
            return Ok(());
        }
        Err(LiveRead {
            workload: Some(key.clone()),
            node: node.map(Into::into),
            pods: None,
            freshness,
        })
    }

    pub(super) fn require_policies(&self) -> Outcome<()> {
        if self.freshness >= Freshness::Live {
            return Ok(());
        }
        Err(LiveRead { workload: None, node: None, pods: None, freshness: Freshness::Live })
    }

    /// The workload that controls the object, if Pitstop manages it.
    pub(super) fn managed_owner(&self, meta: &Meta) -> Option<WorkloadKey> {
        let may_be_selected = || {
            self.freshness == Freshness::Partial
                && self.snapshot.selectors(&meta.namespace).next().is_some()
        };
        self.snapshot
            .controlling_workload(meta)
            .filter(|key| self.snapshot.is_managed(key) || may_be_selected())
    }

    pub(super) fn case(&self, key: WorkloadKey) -> Outcome<Option<Case<'a>>> {
        let found = self.snapshot.context(&key).zip(self.plans.get(&key));
        // One that is being deleted has no policy, and the request may be for its successor.
        let is_unknown = found.as_ref().is_none_or(|(it, _)| it.workload.meta.terminating);
        if is_unknown || self.freshness == Freshness::Partial {
            self.require(Freshness::Live, &key, None)?;
        }
        let found =
            found.filter(|(context, _)| context.policy.is_some() || context.ledger.is_some());
        Ok(found.map(|(context, plan)| Case { key, context, plan }))
    }

    /// For a request that only matters when the pod's own controller sends it.
    pub(super) fn controllers_case(
        &self,
        request: &Request,
        pod: &Pod,
    ) -> Outcome<Option<Case<'a>>> {
        match self.managed_owner(&pod.meta) {
            Some(key) if request.is_from_pod_controller(key.kind) => self.case(key),
            _ => Ok(None),
        }
    }
}

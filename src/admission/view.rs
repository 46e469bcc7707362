//! What a review knows, and how it asks for more.

use std::{cell::LazyCell, sync::Arc};

use jiff::Timestamp;

use super::{
    freshness::{Freshness, LiveRead},
    request::{Action, Request},
    verdict::Verdict,
};
use crate::{
    api::DrivenBy,
    rollout::{Plan, Plans, plan},
    snapshot::{Object, Rollout, Snapshot, WorkloadContext},
    view::{Meta, Pod, WorkloadKey},
};

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub snapshot: &'a Snapshot,
    pub freshness: Freshness,
    /// The namespace's watches have yet to list everything.
    pub is_partial: bool,
    /// The few pods that were just read. With none, the snapshot's are all that there is to go by.
    pub fresh_pods: Option<&'a [Object]>,
    /// Made beforehand, of a snapshot that never changes.
    pub plans: Option<&'a Plans>,
    /// The driver's user name. With no driver nothing is granted, and the plan's `next` stands in.
    pub driver: Option<&'a str>,
    pub now: Timestamp,
}

/// An `Err` is not a failure: it asks for a fresher view.
pub(super) type Outcome<T = Verdict> = Result<T, LiveRead>;

/// A workload that Pitstop manages.
pub(super) struct Case<'a> {
    pub key: WorkloadKey,
    pub context: WorkloadContext,
    /// Made for this review, if the ledger does not answer it.
    pub plan: LazyCell<Arc<Plan>, Box<dyn FnOnce() -> Arc<Plan> + 'a>>,
}

impl Case<'_> {
    pub(super) fn is_engaged(&self) -> bool {
        self.context.stored_driven_by() == DrivenBy::Pitstop
    }

    /// Whether the ledger is about the workload's template, if it names a target that is known.
    fn is_decided(&self) -> Option<bool> {
        let context = &self.context;
        let target = context.revision(context.stored()?.versions.target.as_ref()?)?;
        // Under Kubernetes another template may have come and gone.
        let is_current = context.stored_driven_by() != DrivenBy::Kubernetes
            || context.stored()?.generation == context.workload.meta.generation;
        Some(is_current && context.applied().is_some_and(|applied| applied.id == target.id))
    }

    fn is_left_to_kubernetes(&self) -> bool {
        self.is_decided() == Some(true) && self.context.stored_driven_by() == DrivenBy::Kubernetes
    }

    pub(super) fn driven_by(&self) -> DrivenBy {
        if self.is_engaged() {
            return DrivenBy::Pitstop;
        }
        // The driver has seen the pods, and only a hold that is new to it counts against that.
        if self.is_left_to_kubernetes() && !self.plan.admission.is_steered {
            return DrivenBy::Kubernetes;
        }
        self.plan.admission.driven_by
    }

    /// Whether Pitstop carries the rollout out, and keeps the controller from it.
    pub(super) fn is_held(&self, view: &View) -> Outcome<bool> {
        let is_held = self.driven_by() == DrivenBy::Pitstop;
        // A driver that has yet to see this template wakes the controller if it decides otherwise.
        let is_safe = is_held && self.is_decided() == Some(false);
        if !(self.is_engaged() || self.is_left_to_kubernetes() || is_safe) {
            view.require(Freshness::Live, &self.key)?;
        }
        Ok(is_held)
    }
}

impl<'a> View<'a> {
    /// For a snapshot that is all there is to know.
    pub fn of(snapshot: &'a Snapshot, driver: Option<&'a str>, now: Timestamp) -> Self {
        Self {
            snapshot,
            freshness: Freshness::Live,
            is_partial: false,
            fresh_pods: None,
            plans: None,
            driver,
            now,
        }
    }

    pub(super) fn require(&self, freshness: Freshness, key: &WorkloadKey) -> Outcome<()> {
        if self.freshness >= freshness {
            Ok(())
        } else {
            Err(LiveRead::Workload(key.clone(), freshness))
        }
    }

    pub(super) fn require_policies(&self) -> Outcome<()> {
        if self.freshness >= Freshness::Live { Ok(()) } else { Err(LiveRead::Policies) }
    }

    /// The workload that controls the object, if the snapshot has Pitstop manage it.
    pub(super) fn managed_owner(&self, meta: &Meta) -> Option<WorkloadKey> {
        let may_be_selected =
            || self.is_partial && self.snapshot.selectors(&meta.namespace).next().is_some();
        self.snapshot
            .controlling_workload(meta)
            .filter(|key| self.snapshot.is_managed(key) || may_be_selected())
    }

    /// With the cache's pods, but for those that were just read.
    pub(super) fn rollout(&self, key: &WorkloadKey) -> Option<Rollout> {
        self.snapshot.rollout_with_pods(key, self.snapshot, self.fresh_pods.unwrap_or_default())
    }

    pub(super) fn case(&self, key: WorkloadKey) -> Outcome<Option<Case<'a>>> {
        let context = self.snapshot.context(&key);
        // One that is being deleted has no policy, and the request may be for its successor.
        if self.is_partial || context.as_ref().is_none_or(|it| it.workload.meta.terminating) {
            self.require(Freshness::Live, &key)?;
        }
        let context = context.filter(|it| it.policy.is_some() || it.ledger.is_some());
        let (view, planned) = (*self, key.clone());
        let plan = LazyCell::new(Box::new(move || view.plan(&planned)) as _);
        Ok(context.map(|context| Case { key, context, plan }))
    }

    pub(super) fn plan(&self, key: &WorkloadKey) -> Arc<Plan> {
        let made = self.plans.and_then(|it| it.get(key)).cloned();
        made.unwrap_or_else(|| self.plan_of(self.rollout(key)))
    }

    fn plan_of(&self, rollout: Option<Rollout>) -> Arc<Plan> {
        rollout.map(|it| plan(&it, self.now)).unwrap_or_default().into()
    }

    /// For a request that can start or stall a rollout. No cache is trusted to say whether Pitstop manages the workload.
    pub(super) fn confirmed_case(&self, request: &Request) -> Outcome<Option<Case<'a>>> {
        let Some(key) = self.snapshot.controlling_workload(request.meta()) else { return Ok(None) };
        self.require(Freshness::Confirmed, &key)?;
        if !self.snapshot.is_managed(&key) {
            return Ok(None);
        }
        if self.snapshot.context(&key).is_none_or(|it| it.ledger.is_none() || it.policy.is_none()) {
            self.require(Freshness::Live, &key)?;
        }
        let Some(mut case) = self.case(key)? else { return Ok(None) };
        // A verdict that rests on a late pod may never be put right. A new pod's is patched to an older version at worst.
        let is_creation = matches!(request.action, Action::CreatePod(_));
        if let Some(fresh) = self.fresh_pods
            && case.context.ledger.is_some()
            && (case.is_engaged() || !is_creation)
        {
            let (view, key) = (*self, case.key.clone());
            let rollout =
                move || view.snapshot.rollout_with_pods(&key, &Snapshot::default(), fresh);
            case.plan = LazyCell::new(Box::new(move || view.plan_of(rollout())));
        }
        Ok(Some(case))
    }

    /// For a request that only matters when a StatefulSet's or a DaemonSet's own controller sends it.
    pub(super) fn controllers_case(
        &self,
        request: &Request,
        pod: &Pod,
    ) -> Outcome<Option<Case<'a>>> {
        match self.snapshot.controlling_workload(&pod.meta) {
            Some(key) if request.is_from_pod_controller(key.kind) => self.confirmed_case(request),
            _ => Ok(None),
        }
    }
}

//! What a review reads from the API server, when a cache may be too late for it. That is never all of a
//! workload's pods: those come from the cache, but for the few that the verdict hangs on.

use jiff::{SignedDuration, Timestamp};

use super::request::Action;
use crate::{
    api::marks,
    rollout::Plans,
    snapshot::Snapshot,
    view::{Meta, Node, WATCH_LAG, WorkloadKey},
};

/// Between a pod's review and its storing, and between two replicas' clocks.
const STAMP_SLACK: SignedDuration = SignedDuration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Freshness {
    /// The namespace's watches have not caught up.
    Partial,
    Cached,
    /// The cache agrees with a live read of the workload, and of the node if one was asked for.
    Confirmed,
    /// The workload, its revisions, ledger, policies and budgets were just read, or there is nothing fresher to read.
    Live,
}

#[derive(Debug)]
pub struct LiveRead {
    /// With none, it is the policies of the request's namespace that are to be read, or else the SidecarUpgrades.
    pub workload: Option<WorkloadKey>,
    pub node: Option<String>,
    pub pods: Option<FreshPods>,
    pub freshness: Freshness,
}

#[derive(Clone, Copy, Debug)]
pub enum FreshPods {
    /// The pods created in mid-rollout, with a later stamp.
    AddedAfter(i64),
    InFlight,
}

/// Coarse, because some network plugins keep an identity for each set of labels.
pub(super) fn stamp(time: Timestamp) -> i64 {
    time.as_second() / 10
}

impl FreshPods {
    /// A set's share may have been filled a moment ago, and a set may own a pod that has just been patched.
    pub(super) fn needed_for(action: &Action, now: Timestamp) -> Option<Self> {
        match action {
            Action::CreatePod(pod) if pod.meta.owner.as_ref()?.kind == "ReplicaSet" => {
                Some(Self::AddedAfter(stamp(now - WATCH_LAG - STAMP_SLACK) - 1))
            }
            Action::WriteReplicaSet { old: Some(old), new } if new.number > old.number => {
                Some(Self::InFlight)
            }
            _ => None,
        }
    }

    pub fn selector(self) -> String {
        match self {
            Self::AddedAfter(stamp) => format!("{}>{stamp}", marks::ADDED),
            Self::InFlight => marks::IN_FLIGHT.into(),
        }
    }
}

impl LiveRead {
    /// Whether the cache will do, given the workload and the node as they were just read.
    pub fn is_confirmed(
        &self,
        snapshot: &Snapshot,
        plans: &Plans,
        workload: Option<&Meta>,
        node: Option<&Node>,
    ) -> bool {
        let cached =
            self.workload.as_ref().and_then(|key| snapshot.workload(key).zip(plans.get(key)));
        let same_workload = cached.zip(workload).is_some_and(|((cached, plan), live)| {
            cached.meta.uid == live.uid
                && cached.meta.generation == live.generation
                && plan.is_about(live)
        });
        let same_node = self.node.as_ref().is_none_or(|name| match (snapshot.node(name), node) {
            (Some(cached), Some(live)) => cached.decides_like(live),
            (cached, live) => cached.is_none() && live.is_none(),
        });
        self.freshness == Freshness::Confirmed && same_workload && same_node
    }
}

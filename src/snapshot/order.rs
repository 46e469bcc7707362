//! The workloads that a policy's `workloadOrder` puts in one line.

use std::sync::Arc;

use super::{
    context::WorkloadContext,
    object::{Object, Resource},
    store::Snapshot,
};
use crate::{
    api::{InLine, OrderGroup},
    view::{Ledger, Pod, Workload, WorkloadKey},
};

/// A workload of another group.
#[derive(Clone, Debug)]
pub struct Neighbour {
    pub key: WorkloadKey,
    /// Its group is before this one.
    pub is_earlier: bool,
    pub in_line: Option<InLine>,
    pub has_turns: bool,
    lacks_pods: bool,
    /// It was deleted without its pods, and only its ledger keeps its place.
    pub is_away: bool,
    pub unready: Option<Arc<Pod>>,
}

impl Neighbour {
    /// One of its pods is, or may be at any moment.
    pub fn is_down(&self) -> bool {
        self.has_turns || self.lacks_pods
    }
}

impl WorkloadContext {
    pub fn order_group(&self) -> Option<OrderGroup> {
        let policy = self.policy.as_ref()?;
        let value = self.workload.meta.label(&policy.spec.workload_order.as_ref()?.label);
        Some(OrderGroup { policy: policy.meta.name.clone(), value: value.map(Into::into) })
    }
}

/// The groups go alphabetically, and those without the label last.
fn rank(value: Option<&str>) -> (bool, Option<&str>) {
    (value.is_none(), value)
}

impl Snapshot {
    /// The workloads whose plans may wait for this one.
    pub fn in_line_with(&self, key: &WorkloadKey) -> Vec<WorkloadKey> {
        let mut keys = self.ordered_with(key);
        keys.retain(|key| {
            let ledger = self.workload(key).and_then(|it| self.ledger_of(it));
            ledger.is_some_and(|it| it.spec.order.in_line.is_some())
        });
        keys
    }

    fn ledger_of(&self, workload: &Workload) -> Option<&Ledger> {
        match self.get(Resource::Ledgers, &workload.meta.namespace, &workload.meta.uid)? {
            Object::Ledger(ledger) => Some(ledger),
            _ => None,
        }
    }

    /// Those under the same policy, if that has an order. They include the workload itself.
    fn ordered_with(&self, key: &WorkloadKey) -> Vec<WorkloadKey> {
        let Some(policy) =
            self.policies(key).into_iter().next().filter(|it| it.spec.workload_order.is_some())
        else {
            return Vec::new();
        };
        let mut covered = self.covered_by(&policy);
        covered.retain(|key| {
            self.policies(key).first().is_some_and(|it| it.meta.name == policy.meta.name)
        });
        covered
    }

    pub(super) fn neighbours(&self, context: &WorkloadContext) -> Vec<Neighbour> {
        let Some(order) = context.policy.as_ref().and_then(|it| it.spec.workload_order.as_ref())
        else {
            return Vec::new();
        };
        let own = rank(context.workload.meta.label(&order.label));
        // Nothing waits for their pods before this workload is in line.
        let minds_pods =
            self.server.is_none() || context.stored().is_some_and(|it| it.order.in_line.is_some());
        let neighbour = |key: WorkloadKey| {
            let workload = self.workload(&key)?;
            let group = Some(rank(workload.meta.label(&order.label))).filter(|it| *it != own)?;
            let ledger = self.ledger_of(workload).map(|it| &it.spec);
            let mut neighbour = Neighbour {
                is_earlier: group < own,
                in_line: ledger.and_then(|it| it.order.in_line),
                has_turns: ledger.is_some_and(|it| {
                    !it.grants.turns.is_empty() || !it.grants.sidecar_turns.is_empty()
                }),
                lacks_pods: false,
                is_away: false,
                unready: None,
                key,
            };
            // A manifest has no status, and no pods.
            if minds_pods && workload.observed_generation > 0 {
                let mut pods = self.owned_pods(&self.context_for(workload.clone()), &[]);
                pods.retain(|pod| pod.is_live());
                neighbour.lacks_pods =
                    pods.iter().filter(|pod| pod.healthy).count() < workload.replicas;
                neighbour.unready = pods.into_iter().find(|pod| !pod.healthy);
            }
            Some(neighbour)
        };
        let present = self.ordered_with(&context.workload.key()).into_iter().filter_map(neighbour);
        let ledgers = self.list(Resource::Ledgers, Some(&context.workload.meta.namespace));
        present.chain(ledgers.filter_map(|it| self.away_neighbour(context, it))).collect()
    }

    fn away_neighbour(&self, context: &WorkloadContext, ledger: &Object) -> Option<Neighbour> {
        let Object::Ledger(ledger) = ledger else { return None };
        let (group, own) = (ledger.spec.order.group.as_ref()?, context.order_group()?);
        let key = ledger.workload().filter(|it| *it != context.workload.key())?;
        let is_away = group.policy == own.policy
            && group.value != own.value
            && self.workload(&key).is_none_or(|it| it.meta.uid != ledger.meta.name)
            && self.awaits_successor(&key, ledger);
        is_away.then(|| Neighbour {
            key,
            is_earlier: rank(group.value.as_deref()) < rank(own.value.as_deref()),
            in_line: ledger.spec.order.in_line,
            has_turns: false,
            lacks_pods: false,
            is_away,
            unready: None,
        })
    }
}

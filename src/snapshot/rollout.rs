use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    config_maps::uses_copies,
    context::WorkloadContext,
    object::{Object, Resource},
    order::Neighbour,
    store::{Nodes, Snapshot},
};
use crate::{
    api::DrivenBy,
    template::Features,
    view::{DisruptionBudget, Kind, Meta, Outcome, Pod, Workload, WorkloadKey},
};

/// All that a workload's plan is made from.
#[derive(Clone, Debug)]
pub struct Rollout {
    pub context: WorkloadContext,
    /// By name.
    pub pods: Vec<Arc<Pod>>,
    /// Some of its pods or revisions have no owner, so those that it has tell only a part.
    pub is_adopting: bool,
    /// It may be from files, and then no dry run is coming.
    pub is_offline: bool,
    pub nodes: Nodes,
    /// Those that cover its pods.
    pub budgets: Vec<Arc<DisruptionBudget>>,
    pub pullers: Vec<Arc<Pod>>,
    pub neighbours: Vec<Neighbour>,
    pub refusals: Refusals,
    pub answers: Answers,
    /// Only the driver has them. Any other plan goes by what that has stored.
    pub replies: Option<Replies>,
}

/// What the pods have said to this driver, by UID.
pub type Replies = BTreeMap<(String, Purpose), Reply>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Leader,
    /// The run of `beforeDrain` that began then.
    Action(Timestamp),
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub is_running: bool,
    pub latest: Option<Answered>,
}

#[derive(Clone, Debug)]
pub struct Answered {
    pub at: Timestamp,
    pub outcome: Outcome,
}

/// What the providers have said to this driver, by the name of the check.
pub type Answers = BTreeMap<String, Answer>;

#[derive(Clone, Debug)]
pub struct Answer {
    /// What the question was about.
    pub about: String,
    /// When it was asked.
    pub at: Timestamp,
    pub finding: Finding,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Number(f64),
    Status(u16),
    /// With the reason.
    Nothing(String),
}

/// By pod UID, or by the name of a puller.
pub type Refusals = BTreeMap<String, Refusal>;

/// The API server, or the pod itself, turned a change down.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
    pub first: Timestamp,
    pub latest: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefusalKind {
    /// Someone's rule is against it, and that may change.
    Denied,
    /// A running pod cannot take this change.
    Impossible,
    /// The cluster could not decide, as when a webhook is down.
    Unavailable,
}

impl Snapshot {
    pub fn context(&self, key: &WorkloadKey) -> Option<WorkloadContext> {
        Some(self.context_for(self.workload(key)?.clone()))
    }

    /// `workload` may be one that is not stored yet.
    pub fn context_for(&self, workload: Arc<Workload>) -> WorkloadContext {
        let key = workload.key();
        let enabled = self.is_enabled(&key.namespace) && !workload.opts_out();
        let parent = (key.kind.name(), &*key.name);
        let history = self.children(Resource::revisions_of(key.kind), &key.namespace, parent);
        let owned = history.filter(|it| it.meta().is_owned_by(&workload.meta));
        let revisions: Vec<_> = owned.cloned().filter_map(Object::into_revision).collect();
        let ledger = self.get(Resource::Ledgers, &key.namespace, &workload.meta.uid);
        let ledger = ledger.cloned().and_then(Object::into_ledger);
        let (mut policy, mut inherited) = (None, None);
        if enabled && !workload.meta.terminating {
            policy = self.policies_for(&key, Some(&workload)).into_iter().next();
        }
        if policy.is_some() && ledger.is_none() {
            inherited = self.inheritance(&workload).map(Arc::new);
        }
        let stored = ledger.as_ref().map(|it| &it.spec).or(inherited.as_deref());
        let has_copies = uses_copies(policy.as_deref(), stored) && self.has_config_maps();
        WorkloadContext {
            config_maps: has_copies.then(|| self.config_maps(&key)),
            applied: WorkloadContext::find_target(&workload, &revisions).cloned(),
            digest: Default::default(),
            pruned: Default::default(),
            revisions,
            policy,
            features: Features { rights: self.rights(ledger.as_deref()), ..self.features() },
            ledger,
            inherited,
            sidecars: self.sidecars(&key.namespace),
            balancers: self.balancers(&key.namespace, &workload.selector),
            enabled,
            workload,
        }
    }

    /// The workload's pods, if its policy gives them copies.
    pub fn pods_to_prepare(&self, context: &WorkloadContext) -> Vec<Arc<Pod>> {
        let prepares = context.policy.as_ref().is_some_and(|it| it.spec.gives_copies());
        if prepares { self.owned_pods(context, &[]) } else { Vec::new() }
    }

    pub fn rollout(&self, key: &WorkloadKey) -> Option<Rollout> {
        self.rollout_with_pods(key, self, &[])
    }

    /// The pods are those of `cached`, except where `fresh` has a newer state.
    pub fn rollout_with_pods(
        &self,
        key: &WorkloadKey,
        cached: &Self,
        fresh: &[Object],
    ) -> Option<Rollout> {
        let context = self.context(key)?;
        let mut pods = cached.owned_pods(&context, fresh);
        if !key.kind.owns_pods() {
            let all = self.list(Resource::Pods, None).cloned().filter_map(Object::into_pod);
            pods.extend(all.filter(|pod| pod.sidecar_set(&key.name).is_some()));
        }
        pods.sort_by(|a, b| {
            a.meta.name.cmp(&b.meta.name).then(b.meta.version.cmp(&a.meta.version))
        });
        if key.kind.owns_pods() {
            pods.dedup_by(|older, newer| older.meta.name == newer.meta.name);
        }
        let labels =
            || pods.iter().map(|pod| &pod.meta.labels).chain([&context.workload.pod_labels]);
        let budgets = self
            .budgets(&key.namespace, |budget| labels().any(|it| budget.covers(&key.namespace, it)));
        Some(Rollout {
            is_adopting: self.server.is_some()
                && may_have_orphans(&context)
                && self.has_orphans(&context.workload, cached),
            neighbours: cached.neighbours(&context),
            is_offline: self.server.is_none(),
            budgets,
            pullers: self.pullers(&key.namespace, key.kind.name(), &key.name),
            context,
            pods,

            nodes: self.nodes(),
            refusals: Refusals::new(),
            answers: Answers::new(),
            replies: None,
        })
    }

    pub(super) fn owned_pods(&self, context: &WorkloadContext, fresh: &[Object]) -> Vec<Arc<Pod>> {
        let workload = &context.workload;
        let owners: Vec<(&str, &Meta)> = match workload.kind {
            Kind::Deployment => {
                context.revisions.iter().map(|set| ("ReplicaSet", &set.meta)).collect()
            }
            kind => vec![(kind.name(), &workload.meta)],
        };
        let pods = owners.into_iter().flat_map(|(kind, owner)| {
            let named =
                self.children(Resource::Pods, &workload.meta.namespace, (kind, &owner.name));
            named.chain(fresh).filter(|it| it.meta().is_owned_by(owner))
        });
        pods.cloned().filter_map(Object::into_pod).collect()
    }
}

/// Looking for them reads the whole namespace. So that is done only for a workload that is new to Pitstop, or
/// that has lost a revision in mid-rollout.
fn may_have_orphans(context: &WorkloadContext) -> bool {
    if context.policy.is_none() || !context.workload.kind.is_native() {
        return false;
    }
    context.ledger.as_ref().is_none_or(|ledger| {
        let mut named = ledger.spec.versions.completed.iter().chain(&ledger.spec.versions.target);
        let is_lost = |id: &String| context.revisions.iter().all(|it| it.id != *id);
        ledger.spec.driven_by == DrivenBy::Pitstop && named.any(is_lost)
    })
}

//! Before a plan's writes go out, the API server confirms what the plan was made from. A watch may be any time late.
//!
//! Pods are seldom read. Each write to one tests its version, the driver knows of every change that it has made, and their
//! controller's status tells of the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::try_join_all;

use crate::{
    api::{DrivenBy, LedgerSpec},
    cluster::{Extent, Reader},
    rollout::{PodWrite, SetGate, Write},
    snapshot::{Fleet, Group, Object, Resource, Rollout, WorkloadContext},
    view::{DisruptionBudget, Meta, Pod, ReplicaSet, Revision, Workload},
};

/// What a plan's writes rest on.
#[derive(Default)]
pub struct Assumptions<'a> {
    objects: Vec<Object>,
    /// It must have no revision that the plan has not seen.
    with_all_revisions: Option<&'a WorkloadContext>,
    /// These must have no PodDisruptionBudget beyond `budgets`.
    with_all_budgets: Vec<&'a Workload>,
    budgets: &'a [Arc<DisruptionBudget>],
    /// These ReplicaSets must count no fewer Ready pods. Their Deployment's status can be far behind them.
    with_ready_pods: Vec<&'a Arc<Revision>>,
    /// They have pods, and are taken for deleted.
    gone_nodes: BTreeSet<&'a str>,
    /// These must have no other pods.
    with_all_pods: Vec<(&'a WorkloadContext, &'a [Arc<Pod>])>,
}

/// An object as it is known, and as it is.
type Pair = (Option<Object>, Option<Object>);

pub enum Confirmation {
    Current,
    /// With the objects that are newer. One that has come or gone is left to the watch.
    Behind(Vec<Object>),
}

/// Such a write takes no pod down and lets no hold go, whatever has changed.
fn is_harmless(write: &Write) -> bool {
    match write {
        Write::Pod(pod, write) => match &**write {
            PodWrite::Mark { turn, gate, .. } => {
                turn.as_ref().is_none_or(|it| !it.open) && gate.is_none_or(|it| it == SetGate::Open)
            }
            _ => pod.pulls_for.is_some(),
        },
        Write::Held(_, held) => *held,
        Write::Reserve { .. }
        | Write::Pull { .. }
        | Write::Keep { .. }
        | Write::Preview { .. }
        | Write::ReportProgress(_) => true,
        _ => false,
    }
}

/// It changes who drives or where to, or has one more pod replaced.
fn decides_anew(stored: Option<&LedgerSpec>, spec: &LedgerSpec) -> bool {
    stored.is_none_or(|stored| {
        let mut replaced = spec.grants.turns.iter().filter(|(_, grant)| grant.replaces);
        (stored.driven_by, &stored.versions.target) != (spec.driven_by, &spec.versions.target)
            || (spec.driven_by == DrivenBy::Kubernetes && stored.generation != spec.generation)
            || replaced.any(|(uid, grant)| stored.grants.turns.get(uid) != Some(grant))
    })
}

/// The ConfigMaps that the write takes a new version from.
fn sources_of_a_version(context: &WorkloadContext, write: &Write) -> Vec<Object> {
    let (Write::Ledger { spec, .. }, Some(maps)) = (write, &context.config_maps) else {
        return Vec::new();
    };
    let is_new =
        context.config().is_none_or(|it| it.versions.first() != spec.config.versions.first());
    let sources = spec.config.sources.keys().filter(|_| is_new).filter_map(|name| maps.get(name));
    sources.map(|it| Object::ConfigMap(it.clone().into())).collect()
}

fn grants_a_turn(context: &WorkloadContext, write: &Write) -> bool {
    let Write::Ledger { spec, .. } = write else { return false };
    let stored = context.stored().map(|it| &it.grants);
    let revision = |uid| stored?.turns.get(uid).map(|it| &it.revision);
    spec.grants.turns.iter().any(|(uid, grant)| revision(uid) != Some(&grant.revision))
        || spec
            .grants
            .sidecar_turns
            .keys()
            .any(|uid| stored.is_none_or(|it| !it.sidecar_turns.contains_key(uid)))
}

/// The pod that shows the slot to be on another revision may be long gone, and its successor be on the target.
fn takes_a_slot_back(context: &WorkloadContext, pods: &[Arc<Pod>], write: &Write) -> bool {
    let (Write::Ledger { spec, .. }, Some(stored)) = (write, context.stored()) else {
        return false;
    };
    let is_changed = stored.versions.slots != spec.versions.slots;
    let Some(target) = spec.versions.target.as_deref().filter(|_| is_changed) else { return false };
    let unaccounted = pods.iter().filter(|pod| {
        !stored.grants.turns.contains_key(&pod.meta.uid) && context.revision_of(pod) != Some(target)
    });
    unaccounted.filter_map(|pod| context.slot(pod)).any(|slot| {
        stored.versions.slots.get(&slot) == Some(target)
            && spec.versions.slots.get(&slot) != Some(target)
    })
}

fn stops_a_ready_pod(write: &Write) -> bool {
    let Write::Pod(pod, write) = write else { return false };
    pod.ready
        && match &**write {
            PodWrite::Mark { gate, .. } => gate.is_some(),
            PodWrite::Edit(edit) => !edit.images.is_empty(),
            _ => false,
        }
}

fn ready_in(set: &Revision) -> usize {
    set.set.map_or(0, |it| it.ready)
}

impl<'a> Assumptions<'a> {
    pub fn of_workload(
        Rollout { context, budgets, pods, nodes, .. }: &'a Rollout,
        writes: &[Write],
    ) -> Self {
        let mut assumed = Self { budgets, ..Self::default() };
        let writes = Vec::from_iter(writes.iter().filter(|it| !is_harmless(it)));
        if !writes.is_empty() {
            let is_anew = |it: &&Write| matches!(it, Write::Ledger { spec, .. } if decides_anew(context.stored(), spec));
            assumed.with_all_revisions = writes.iter().any(is_anew).then_some(context);
            // Only a budget that allows nothing has pods replaced. A reservation in any other tests its version.
            assumed
                .objects
                .extend(budgets.iter().filter(|it| it.allows_none()).cloned().map(Object::Budget));
            assumed.add(context, pods, &writes);
            assumed.objects.extend(writes.iter().flat_map(|it| sources_of_a_version(context, it)));
            assumed.gone_nodes.extend(
                pods.iter().filter_map(|it| it.node.as_deref()).filter(|it| nodes.is_gone(it)),
            );
        }
        assumed
    }

    /// With the workloads whose pods or ledgers it writes to.
    pub fn of_fleet(fleet: &'a Fleet, writes: &[Write], stores_status: bool) -> Self {
        let mut assumed = Self { budgets: &fleet.budgets, ..Self::default() };
        let mut by_uid = BTreeMap::new();
        for write in writes.iter().filter(|it| !is_harmless(it)) {
            match write {
                Write::Pod(pod, _) => by_uid.insert(&pod.meta.uid, write),
                Write::Ledger { workload, .. } => by_uid.insert(&workload.meta.uid, write),
                _ => None,
            };
        }
        if stores_status || !by_uid.is_empty() {
            assumed.objects.push(Object::Sidecar(fleet.upgrade.clone()));
        }
        for Group { context, pods, .. } in &fleet.groups {
            let Some(context) = context else { continue };
            let all = pods.iter().map(|pod| &pod.meta).chain([&context.workload.meta]);
            let own = Vec::from_iter(all.filter_map(|it| by_uid.get(&it.uid).copied()));
            if !own.is_empty() {
                assumed.add(context, pods, &own);
            }
        }
        assumed
    }

    fn add(&mut self, context: &'a WorkloadContext, pods: &'a [Arc<Pod>], writes: &[&Write]) {
        self.objects.push(Object::Workload(context.workload.clone()));
        self.objects.extend(context.policy.clone().map(Object::Policy));
        self.objects.extend(context.ledger.clone().map(Object::Ledger));
        let grants = writes.iter().any(|it| grants_a_turn(context, it));
        self.with_all_budgets.extend(grants.then_some(&*context.workload));
        // A controller counts a successor like the pod that went. But it may owe `afterReady`, or not need replacing.
        let lets_go = |it: &&Write| {
            matches!(it, Write::Ledger { spec, .. } if spec.driven_by == DrivenBy::Kubernetes && decides_anew(context.stored(), spec))
                && context.stored_driven_by() != DrivenBy::Nobody
        };
        let has_hook =
            context.policy.as_ref().is_some_and(|it| it.spec.hooks.after_ready.is_some());
        let needs_pods = |it: &&Write| lets_go(it) || takes_a_slot_back(context, pods, it);
        self.with_all_pods.extend(
            ((grants && has_hook) || writes.iter().any(needs_pods)).then_some((context, pods)),
        );
        let rests_on_sets = |write: &&Write| match write {
            Write::Pod(_, write) => write.moves_or_removes(),
            _ => matches!(write, Write::Scale { .. } | Write::Ledger { .. }),
        };
        if writes.iter().any(rests_on_sets) {
            let is_target = |id: &str| context.target().is_some_and(|it| it.id == id);
            let in_use = context.revisions.iter().filter(|it| {
                it.set.is_some_and(|set| set.size + set.counted > 0 || is_target(&it.id))
            });
            self.objects.extend(in_use.cloned().map(Object::Revision));
        } else if writes.iter().any(|it| stops_a_ready_pod(it)) {
            self.with_ready_pods.extend(context.revisions.iter().filter(|it| ready_in(it) > 0));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    pub async fn confirm(&self, api: &impl Reader) -> kube::Result<Confirmation> {
        let reads = self.objects.iter().map(async |known| {
            let live =
                api.read_one(known.resource(), &known.meta().namespace, &known.meta().name).await?;
            Ok::<_, kube::Error>((Some(known.clone()), live))
        });
        let budgets =
            try_join_all(self.with_all_budgets.iter().map(|it| self.read_budgets(api, it)));
        let pods =
            try_join_all(self.with_all_pods.iter().map(|(it, pods)| unseen_pods(api, it, pods)));
        let nodes = try_join_all(
            self.gone_nodes.iter().map(|name| api.read_one(Resource::Nodes, "", name)),
        );
        let sets = try_join_all(self.with_ready_pods.iter().map(|it| with_fewer_ready(api, it)));
        let (mut pairs, sets, revisions, budgets, pods, nodes) = futures::try_join!(
            try_join_all(reads),
            sets,
            self.read_revisions(api),
            budgets,
            pods,
            nodes
        )?;
        pairs.extend(budgets.into_iter().chain(pods).flatten().chain(revisions));
        pairs.extend(nodes.into_iter().chain(sets).flatten().map(|it| (None, Some(it))));
        pairs.retain(|(known, live)| {
            known.as_ref().zip(live.as_ref()).is_none_or(|(a, b)| !decides_like(a, b))
        });
        if pairs.is_empty() {
            return Ok(Confirmation::Current);
        }
        Ok(Confirmation::Behind(pairs.into_iter().filter_map(|(_, live)| live).collect()))
    }

    async fn read_budgets(
        &self,
        api: &impl Reader,
        workload: &Workload,
    ) -> kube::Result<Vec<Pair>> {
        let namespace = &workload.meta.namespace;
        let mut live = api.read_list(Resource::Budgets, namespace, "", Extent::FirstPage).await?;
        live.retain(
            |it| matches!(it, Object::Budget(it) if it.covers(namespace, &workload.pod_labels)),
        );
        let known =
            |live: &Object| self.budgets.iter().find(|it| it.meta.uid == live.meta().uid).cloned();
        Ok(live.into_iter().map(|live| (known(&live).map(Object::Budget), Some(live))).collect())
    }

    async fn read_revisions(&self, api: &impl Reader) -> kube::Result<Vec<Pair>> {
        let Some(WorkloadContext { workload, revisions, .. }) = self.with_all_revisions else {
            return Ok(Vec::new());
        };
        let (resource, selector) =
            (Resource::revisions_of(workload.kind), workload.selector.to_string());
        let live =
            api.read_list(resource, &workload.meta.namespace, &selector, Extent::Cached).await?;
        let own = live.into_iter().filter(|it| it.meta().is_owned_by(&workload.meta));
        let known =
            |live: &Object| revisions.iter().find(|it| it.meta.name == live.meta().name).cloned();
        Ok(own.map(|live| (known(&live).map(Object::Revision), Some(live))).collect())
    }
}

async fn with_fewer_ready(api: &impl Reader, set: &Revision) -> kube::Result<Option<Object>> {
    let live = api.read_one(Resource::ReplicaSets, &set.meta.namespace, &set.meta.name).await?;
    Ok(live.filter(|it| matches!(it, Object::Revision(live) if ready_in(live) < ready_in(set))))
}

async fn unseen_pods(
    api: &impl Reader,
    WorkloadContext { workload, revisions, .. }: &WorkloadContext,
    known: &[Arc<Pod>],
) -> kube::Result<Vec<Pair>> {
    let selector = workload.selector.to_string();
    let live = api
        .read_list(Resource::Pods, &workload.meta.namespace, &selector, Extent::FirstPage)
        .await?;
    let known = BTreeSet::from_iter(known.iter().map(|it| &it.meta.uid));
    let is_own = |meta: &Meta| {
        meta.is_owned_by(&workload.meta) || revisions.iter().any(|it| meta.is_owned_by(&it.meta))
    };
    let unseen = live.into_iter().filter(|it| is_own(it.meta()) && !known.contains(&it.meta().uid));
    Ok(unseen.map(|it| (None, Some(it))).collect())
}

/// A status changes all the time, so only the parts of it count that tell of pods which the watch has yet to show.
fn decides_like(known: &Object, live: &Object) -> bool {
    let (a, b) = (known.meta(), live.meta());
    let is_alike = match (known, live) {
        (Object::Workload(a), Object::Workload(b)) => {
            (a.replicas, a.counts.replicas, &a.allowed_recreate)
                == (b.replicas, b.counts.replicas, &b.allowed_recreate)
                && a.counts.ready <= b.counts.ready
        }
        (Object::Policy(a), Object::Policy(b)) => a.steering == b.steering,
        (Object::Revision(a), Object::Revision(b)) => a
            .set
            .zip(b.set)
            .is_none_or(|(a, b)| a.ready <= b.ready && a == ReplicaSet { ready: a.ready, ..b }),
        (Object::Budget(_), Object::Budget(_)) => true,
        _ => a.version == b.version,
    };
    is_alike
        && (&a.uid, a.generation, a.terminating, &a.labels)
            == (&b.uid, b.generation, b.terminating, &b.labels)
}

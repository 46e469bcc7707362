//! Runs a review on the cache, and again on what it asks to have read live.

use futures::{future::try_join_all, try_join};
use jiff::Timestamp;

use crate::{
    admission::{
        Action, Decision, FreshPods, Freshness, Hook, LiveRead, Request, Verdict, View, review,
        review_unconfirmed,
    },
    cluster::{self, Reader},
    rollout::{plan, workload::Plans},
    snapshot::Object,
    snapshot::{Resource, Snapshot},
    view::{Kind, Sidecar, WorkloadKey},
};

/// So that the warning about an autoscaler does not outlast the review's time.
const MOST_SCALED_WORKLOADS: usize = 20;

/// The replica that a review has come to. The simulation runs the same review on replicas of its own.
pub trait Replica {
    type Api: Reader;

    fn api(&self) -> &Self::Api;
    fn own_user(&self) -> &str;
    fn now(&self) -> Timestamp;
    fn cached<T>(&self, work: impl FnOnce(&Snapshot, &Plans) -> T) -> T;
    /// The namespace's watches have caught up.
    fn knows(&self, namespace: &str) -> bool;
    fn has_pods(&self, namespace: &str) -> bool;
    /// Waits a little for the namespace's pods, since its first policy may be only a moment old.
    async fn await_pods(&self, namespace: &str);
    /// `None` if the reads fail, or take too long.
    async fn in_time(&self, reads: impl Future<Output = kube::Result<Verdict>>) -> Option<Verdict>;
}

pub async fn review_on(replica: &impl Replica, hook: Hook, request: &Request) -> Verdict {
    let review = Review { replica, hook, request };
    let is_known = replica.knows(&request.meta().namespace);
    let read = match review.on_cache(if is_known { Freshness::Cached } else { Freshness::Partial })
    {
        Decision::Verdict(verdict) => return verdict,
        Decision::ReadLive(read) => read,
    };
    // Boxed, or every review would copy the room that these reads take.
    let live = Box::pin(replica.in_time(review.live(read))).await;
    // An unanswered call is admitted, so the cache has to decide then.
    live.unwrap_or_else(|| {
        replica.cached(|snapshot, plans| {
            review_unconfirmed(hook, request, &review.view(snapshot, plans, Freshness::Live))
        })
    })
}

struct Review<'a, R> {
    replica: &'a R,
    hook: Hook,
    request: &'a Request,
}

impl<R: Replica> Review<'_, R> {
    fn view<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        plans: &'a Plans,
        freshness: Freshness,
    ) -> View<'a> {
        View {
            snapshot,
            plans,
            freshness,
            driver: Some(self.replica.own_user()),
            now: self.replica.now(),
        }
    }

    fn on_cache(&self, freshness: Freshness) -> Decision {
        self.replica.cached(|snapshot, plans| {
            review(self.hook, self.request, &self.view(snapshot, plans, freshness))
        })
    }

    async fn live(&self, read: LiveRead) -> kube::Result<Verdict> {
        let Self { replica, hook, request } = *self;
        let decide = |snapshot: &Snapshot, plans: Plans| {
            review(hook, request, &self.view(snapshot, &plans, Freshness::Live)).or_allow()
        };
        let Some(key) = &read.workload else {
            return Ok(decide(&self.read_policies().await?, Plans::new()));
        };
        let [workload, node] =
            cluster::read_workload_only(replica.api(), key, read.node.as_deref()).await?;
        let node = node.and_then(Object::into_node);
        let confirmed = replica.cached(|snapshot, plans| {
            read.is_confirmed(snapshot, plans, workload.as_ref().map(Object::meta), node.as_deref())
                .then(|| review(hook, request, &self.view(snapshot, plans, Freshness::Confirmed)))
        });
        if let Some(Decision::Verdict(verdict)) = confirmed {
            return Ok(verdict);
        }
        let mut snapshot = replica.cached(|cached, _| {
            let mut snapshot = cached.blank(&key.namespace);
            // The ledger of a workload that this one was recreated from no longer changes.
            let uid = workload.as_ref().map(|it| &it.meta().uid);
            let earlier = cached.ledgers(key).filter(|it| Some(&it.meta().name) != uid);
            earlier.for_each(|ledger| snapshot.insert(ledger.clone()));
            snapshot
        });
        if let Some(name) = &read.node {
            snapshot.set_node(name, node);
        }
        snapshot.remove(Resource::Workloads(key.kind), &key.namespace, &key.name);
        workload.into_iter().for_each(|workload| snapshot.insert(workload));
        let selector = read.pods.map(FreshPods::selector);
        let mut fresh = cluster::read_workload(replica.api(), key, selector, &mut snapshot).await?;
        // What people apply is checked against the running pods.
        if matches!(request.action, Action::WritePolicy { .. } | Action::WriteWorkload { .. }) {
            self.add_pods(key, &mut snapshot).await?;
        }
        if matches!(request.action, Action::WritePolicy { .. }) {
            // A policy's check makes a plan of its own.
            return Ok(decide(&snapshot, Plans::new()));
        }
        fresh.extend(request.stored_pod().cloned().map(Object::Pod));
        replica.await_pods(&key.namespace).await;
        let rollout = replica.cached(|cached, _| snapshot.rollout_with_pods(key, cached, &fresh));
        let planned = rollout.map(|it| (key.clone(), plan(&it, replica.now()).into()));
        Ok(decide(&snapshot, Plans::from_iter(planned)))
    }

    /// Until a namespace's first policy is stored, its pods are not watched, and a sample stands in for them.
    async fn add_pods(&self, key: &WorkloadKey, snapshot: &mut Snapshot) -> kube::Result<()> {
        let (api, mut sample) = (self.replica.api(), Vec::new());
        if !self.replica.has_pods(&key.namespace)
            && let Some(workload) = snapshot.workload(key)
        {
            let routes = Resource::ROUTES.map(|it| api.read_all(it, &key.namespace, ""));
            let (pods, routes) = try_join!(api.sample_pods(workload), try_join_all(routes))?;
            routes.into_iter().flatten().for_each(|route| snapshot.insert(route));
            sample = pods;
        }
        let rollout =
            self.replica.cached(|cached, _| snapshot.rollout_with_pods(key, cached, &sample));
        for pod in rollout.into_iter().flat_map(|it| it.pods) {
            snapshot.insert(Object::Pod(pod));
        }
        Ok(())
    }

    /// For a request with no namespace, it reads the SidecarUpgrades.
    async fn read_policies(&self) -> kube::Result<Snapshot> {
        let (api, namespace) = (self.replica.api(), &*self.request.meta().namespace);
        let mut snapshot = self.replica.cached(|cached, _| {
            let mut snapshot = cached.blank(namespace);
            let revisions = cached.list(Resource::ControllerRevisions, Some(namespace));
            let ledgers = cached.list(Resource::Ledgers, Some(namespace));
            let kept =
                revisions.chain(ledgers).chain(cached.get(Resource::Namespaces, "", namespace));
            kept.for_each(|it| snapshot.insert(it.clone()));
            // For the warnings about pods that a container would not fit.
            if namespace.is_empty() {
                let resources =
                    Kind::NATIVE.map(Resource::Workloads).into_iter().chain([Resource::Namespaces]);
                resources
                    .flat_map(|it| cached.list(it, None))
                    .for_each(|it| snapshot.insert(it.clone()));
            }
            snapshot
        });
        let resource = if namespace.is_empty() { Resource::Sidecars } else { Resource::Policies };
        snapshot.clear(resource, namespace);
        let is_unwatched = !namespace.is_empty() && !self.replica.knows(namespace);
        let workloads = Kind::NATIVE.map(Resource::Workloads).into_iter().filter(|_| is_unwatched);
        for resource in Vec::from_iter(workloads.chain([resource])) {
            api.read_all(resource, namespace, "")
                .await?
                .into_iter()
                .for_each(|it| snapshot.insert(it));
        }
        if let Action::WriteSidecar { new, .. } = &self.request.action
            && new.injects()
        {
            // They are only for a warning, which must not fail the review.
            add_autoscalers(api, new, &mut snapshot).await.ok();
        }
        Ok(snapshot)
    }
}

/// With their workloads, which are not watched before a namespace's first policy or SidecarUpgrade.
async fn add_autoscalers(
    api: &impl Reader,
    upgrade: &Sidecar,
    snapshot: &mut Snapshot,
) -> kube::Result<()> {
    let mut unknown = Vec::new();
    for object in api.read_all(Resource::Autoscalers, "", "").await? {
        let key = object.clone().into_autoscaler().and_then(|it| it.workload());
        unknown.extend(key.filter(|it| {
            snapshot.is_covered(&it.namespace, upgrade) && snapshot.workload(it).is_none()
        }));
        snapshot.insert(object);
    }
    unknown.truncate(MOST_SCALED_WORKLOADS);
    let reads = Vec::from_iter(
        unknown
            .iter()
            .map(|key| api.read_one(Resource::Workloads(key.kind), &key.namespace, &key.name)),
    );
    try_join_all(reads).await?.into_iter().flatten().for_each(|it| snapshot.insert(it));
    Ok(())
}

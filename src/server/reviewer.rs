//! Runs a review, and makes the live reads that it asks for.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{future::try_join_all, try_join};
use jiff::Timestamp;
use kube::Client;
use tokio::time::{sleep, timeout, timeout_at};

use crate::{
    admission::{
        Action, Decision, FreshPods, Freshness, Hook, LiveRead, Request, Verdict, View, review,
        review_unconfirmed,
    },
    cluster::{self, Cache},
    metrics::METRICS,
    rollout::{Plans, plan},
    snapshot::{Object, Resource, Snapshot},
    view::{Kind, WorkloadKey},
};

const FIRST_LIST_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Reviewer {
    pub cache: Arc<Cache>,
    cluster: Option<Cluster>,
}

struct Cluster {
    client: Client,
    own_user: String,
}

impl Reviewer {
    pub fn in_cluster(cache: Arc<Cache>, client: Client, own_user: String) -> Self {
        Self { cache, cluster: Some(Cluster { client, own_user }) }
    }

    pub fn standalone(snapshot: Snapshot) -> Self {
        let cache = Cache::new(snapshot.clone());
        for (key, plan) in plan_all(&snapshot) {
            cache.publish(&key, Some(plan));
        }
        Self { cache: cache.into(), cluster: None }
    }

    /// An unanswered call is admitted, so at the `deadline` the cache decides.
    pub async fn review(
        &self,
        hook: Hook,
        request: &Request,
        is_large: bool,
        deadline: Instant,
    ) -> Verdict {
        let review_cached = |freshness| {
            self.with_cache(request, is_large, |snapshot, plans| {
                review(hook, request, &self.view(snapshot, plans, freshness))
            })
        };
        let Some(cluster) = &self.cluster else {
            return review_cached(Freshness::Live).or_allow();
        };
        let is_known = self.cache.read().knows(&request.meta().namespace);
        let freshness = if is_known { Freshness::Cached } else { Freshness::Partial };
        let read = match review_cached(freshness) {
            Decision::Verdict(verdict) => return verdict,
            Decision::ReadLive(read) => read,
        };
        // Boxed, or every review would copy the room that these reads take.
        let live = Box::pin(self.review_live(&cluster.client, hook, request, is_large, read));
        let outcome = timeout_at(deadline.into(), live).await;
        METRICS.read_live(matches!(outcome, Ok(Ok(_))));
        match outcome {
            Ok(Ok(verdict)) => return verdict,
            Ok(Err(error)) => {
                tracing::warn!(namespace = request.meta().namespace, %error, "a live read failed, so the cache decides")
            }
            Err(_) => tracing::warn!(
                namespace = request.meta().namespace,
                "a live read took too long, so the cache decides"
            ),
        }
        self.with_cache(request, is_large, |snapshot, plans| {
            review_unconfirmed(hook, request, &self.view(snapshot, plans, Freshness::Live))
        })
    }

    /// A large review works on a copy. A watch would have to wait for its lock, and every other review for that watch.
    fn with_cache<T>(
        &self,
        request: &Request,
        is_large: bool,
        work: impl FnOnce(&Snapshot, &Plans) -> T,
    ) -> T {
        let (state, namespace) = (self.cache.read(), &request.meta().namespace);
        if !is_large {
            return work(&state.snapshot, &state.plans);
        }
        let plans = state.plans.iter().filter(|(key, _)| key.namespace == *namespace);
        let plans = plans.map(|(key, plan)| (key.clone(), plan.clone())).collect();
        let snapshot = state.snapshot.part(namespace);
        drop(state);
        work(&snapshot, &plans)
    }

    async fn review_live(
        &self,
        client: &Client,
        hook: Hook,
        request: &Request,
        is_large: bool,
        read: LiveRead,
    ) -> kube::Result<Verdict> {
        let decide = |snapshot: &Snapshot, plans: Plans| {
            review(hook, request, &self.view(snapshot, &plans, Freshness::Live)).or_allow()
        };
        let Some(key) = &read.workload else {
            let snapshot = self.read_policies(client, &request.meta().namespace).await?;
            return Ok(decide(&snapshot, Plans::new()));
        };
        let [workload, node] =
            cluster::read_workload_only(client, key, read.node.as_deref()).await?;
        let node = node.and_then(Object::into_node);
        let confirmed = self.with_cache(request, is_large, |snapshot, plans| {
            read.is_confirmed(snapshot, plans, workload.as_ref().map(Object::meta), node.as_deref())
                .then(|| review(hook, request, &self.view(snapshot, plans, Freshness::Confirmed)))
        });
        if let Some(Decision::Verdict(verdict)) = confirmed {
            return Ok(verdict);
        }
        let mut snapshot = {
            let state = self.cache.read();
            let mut snapshot = state.snapshot.blank(&key.namespace);
            // That of a workload which this one was recreated from no longer changes.
            let uid = workload.as_ref().map(|it| &it.meta().uid);
            let earlier = state.snapshot.ledgers(key).filter(|it| Some(&it.meta().name) != uid);
            earlier.for_each(|ledger| snapshot.insert(ledger.clone()));
            snapshot
        };
        if let Some(name) = &read.node {
            snapshot.set_node(name, node);
        }
        snapshot.remove(Resource::Workloads(key.kind), &key.namespace, &key.name);
        workload.into_iter().for_each(|workload| snapshot.insert(workload));
        let selector = read.pods.map(FreshPods::selector);
        let mut fresh = cluster::read_workload(client, key, selector, &mut snapshot).await?;
        if matches!(request.action, Action::WritePolicy { .. }) {
            // A policy's check makes a plan of its own.
            self.add_pods(client, key, &mut snapshot).await?;
            return Ok(decide(&snapshot, Plans::new()));
        }
        fresh.extend(request.stored_pod().cloned().map(Object::Pod));
        self.await_pods(&key.namespace).await;
        let rollout = snapshot.rollout_with_pods(key, &self.cache.read().snapshot, &fresh);
        let planned = rollout.map(|it| (key.clone(), plan(&it, Timestamp::now()).into()));
        Ok(decide(&snapshot, Plans::from_iter(planned)))
    }

    /// Until a namespace's first policy is stored, its pods are not watched, and a sample stands in for them.
    async fn add_pods(
        &self,
        client: &Client,
        key: &WorkloadKey,
        snapshot: &mut Snapshot,
    ) -> kube::Result<()> {
        let mut sample = Vec::new();
        if !self.has_pods(&key.namespace)
            && let Some(workload) = snapshot.workload(key)
        {
            let routes = Resource::ROUTES.map(|it| cluster::list(client, it, &key.namespace, ""));
            let (pods, routes) =
                try_join!(cluster::sample_pods(client, workload), try_join_all(routes))?;
            routes.into_iter().flatten().for_each(|route| snapshot.insert(route));
            sample = pods;
        }
        let rollout = snapshot.rollout_with_pods(key, &self.cache.read().snapshot, &sample);
        for pod in rollout.into_iter().flat_map(|it| it.pods) {
            snapshot.insert(Object::Pod(pod));
        }
        Ok(())
    }

    fn has_pods(&self, namespace: &str) -> bool {
        self.cache.read().has_listed(&[Resource::Pods], namespace)
    }

    /// The namespace's first policy may be only a moment old.
    async fn await_pods(&self, namespace: &str) {
        let listed = async {
            while !self.has_pods(namespace) {
                sleep(FIRST_LIST_WAIT / 100).await;
            }
        };
        timeout(FIRST_LIST_WAIT, listed).await.ok();
    }

    /// With no namespace, the SidecarUpgrades.
    async fn read_policies(&self, client: &Client, namespace: &str) -> kube::Result<Snapshot> {
        let mut snapshot = {
            let cached = &self.cache.read().snapshot;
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
        };
        let resource = if namespace.is_empty() { Resource::Sidecars } else { Resource::Policies };
        snapshot.clear(resource, namespace);
        let is_unwatched = !namespace.is_empty() && !self.cache.read().knows(namespace);
        if is_unwatched {
            for kind in Kind::NATIVE {
                cluster::list(client, Resource::Workloads(kind), namespace, "")
                    .await?
                    .into_iter()
                    .for_each(|it| snapshot.insert(it));
            }
        }
        cluster::list(client, resource, namespace, "")
            .await?
            .into_iter()
            .for_each(|it| snapshot.insert(it));
        Ok(snapshot)
    }

    fn view<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        plans: &'a Plans,
        freshness: Freshness,
    ) -> View<'a> {
        let driver = self.cluster.as_ref().map(|cluster| &*cluster.own_user);
        View { snapshot, plans, freshness, driver, now: Timestamp::now() }
    }
}

fn plan_all(snapshot: &Snapshot) -> Plans {
    let now = Timestamp::now();
    let rollouts =
        snapshot.managed(None).into_iter().filter_map(|key| Some((snapshot.rollout(&key)?, key)));
    rollouts.map(|(rollout, key)| (key, plan(&rollout, now).into())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::admission::Envelope;

    #[test]
    fn a_large_review_sees_its_namespace_and_keeps_no_watch_waiting() {
        let policy = |namespace: &str, name: &str| {
            let metadata = json!({"namespace": namespace, "name": name});
            let policy = json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": "UpgradePolicy", "metadata": metadata, "spec": {}});
            Object::read(Resource::Policies, policy).unwrap()
        };
        let reviewer = Reviewer::standalone(Snapshot::default());
        reviewer.cache.store(policy("shop", "first"));
        reviewer.cache.store(policy("other", "first"));
        let request = json!({"uid": "1", "kind": {"version": "v1", "kind": "Pod"}, "operation": "CREATE", "namespace": "shop", "object": {"metadata": {"namespace": "shop"}}});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string();
        let request = Envelope::parse(review.as_bytes()).unwrap().request().unwrap();

        let count = |snapshot: &Snapshot| snapshot.list(Resource::Policies, None).count();
        let seen = reviewer.with_cache(&request, true, |snapshot, _| {
            // Under the lock, this would never return.
            reviewer.cache.store(policy("shop", "second"));
            count(snapshot)
        });
        assert_eq!((seen, count(&reviewer.cache.read().snapshot)), (1, 3));
    }
}

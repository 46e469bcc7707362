//! Runs a review on this process's cache and client, within its time.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::Client;
use tokio::time::{sleep, timeout, timeout_at};

use super::live_review::{Replica, review_on};
use crate::{
    admission::{Hook, Request, Verdict, View, review},
    cluster::{self, Cache, LiveReader},
    metrics::METRICS,
    rollout::{Plans, plan},
    snapshot::{Resource, Snapshot},
};

const FIRST_LIST_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Reviewer {
    pub cache: Arc<Cache>,
    cluster: Option<Cluster>,
    /// With no cluster, the state never changes.
    plans: Plans,
}

struct Cluster {
    reader: LiveReader,
    own_user: String,
}

impl Reviewer {
    pub fn in_cluster(cache: Arc<Cache>, client: Client, own_user: String) -> Self {
        Self {
            cache,
            cluster: Some(Cluster { reader: LiveReader::new(client), own_user }),
            plans: Plans::new(),
        }
    }

    pub fn standalone(snapshot: Snapshot) -> Self {
        let planned = |key| Some((plan(&snapshot.rollout(&key)?, cluster::now()), key));
        let plans = snapshot.managed(None).into_iter().filter_map(planned);
        let plans = plans.map(|(plan, key)| (key, plan.into())).collect();
        Self { cache: Cache::new(snapshot).into(), cluster: None, plans }
    }

    pub async fn review(
        &self,
        hook: Hook,
        request: &Request,
        is_large: bool,
        deadline: Instant,
    ) -> Verdict {
        let Some(cluster) = &self.cluster else {
            return self.with_cache(request, is_large, |snapshot| {
                review(
                    hook,
                    request,
                    &View { plans: Some(&self.plans), ..View::of(snapshot, None, cluster::now()) },
                )
                .or_allow()
            });
        };
        review_on(&Call { reviewer: self, cluster, request, is_large, deadline }, hook, request)
            .await
    }

    /// A large review works on a copy. A watch would have to wait for its lock, and every other review for that watch.
    fn with_cache<T>(
        &self,
        request: &Request,
        is_large: bool,
        work: impl FnOnce(&Snapshot) -> T,
    ) -> T {
        let (state, namespace) = (self.cache.read(), &request.meta().namespace);
        if !is_large {
            return work(&state.snapshot);
        }
        let snapshot = state.snapshot.part(namespace);
        drop(state);
        work(&snapshot)
    }
}

struct Call<'a> {
    reviewer: &'a Reviewer,
    cluster: &'a Cluster,
    request: &'a Request,
    is_large: bool,
    deadline: Instant,
}

impl Replica for Call<'_> {
    type Api = LiveReader;

    fn api(&self) -> &LiveReader {
        &self.cluster.reader
    }

    fn own_user(&self) -> &str {
        &self.cluster.own_user
    }

    fn now(&self) -> Timestamp {
        cluster::now()
    }

    fn cached<T>(&self, work: impl FnOnce(&Snapshot) -> T) -> T {
        self.reviewer.with_cache(self.request, self.is_large, work)
    }

    fn knows(&self, namespace: &str) -> bool {
        self.reviewer.cache.read().knows(namespace)
    }

    fn has_pods(&self, namespace: &str) -> bool {
        self.reviewer.cache.read().has_listed(&[Resource::Pods], namespace)
    }

    async fn await_pods(&self, namespace: &str) {
        let listed = async {
            while !self.has_pods(namespace) {
                sleep(FIRST_LIST_WAIT / 100).await;
            }
        };
        timeout(FIRST_LIST_WAIT, listed).await.ok();
    }

    async fn in_time(&self, reads: impl Future<Output = kube::Result<Verdict>>) -> Option<Verdict> {
        let (outcome, namespace) =
            (timeout_at(self.deadline.into(), reads).await, &self.request.meta().namespace);
        METRICS.read_live(matches!(outcome, Ok(Ok(_))));
        match outcome {
            Ok(Ok(verdict)) => return Some(verdict),
            Ok(Err(error)) => {
                tracing::warn!(namespace, %error, "a live read failed, so the cache decides")
            }
            Err(_) => tracing::warn!(namespace, "a live read took too long, so the cache decides"),
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{admission::Envelope, snapshot::Object};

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
        let seen = reviewer.with_cache(&request, true, |snapshot| {
            // Under the lock, this would never return.
            reviewer.cache.store(policy("shop", "second"));
            count(snapshot)
        });
        assert_eq!((seen, count(&reviewer.cache.read().snapshot)), (1, 3));
    }
}

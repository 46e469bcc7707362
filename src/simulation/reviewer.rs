//! Gives the server's own review a replica's cache and the model's API server.

use std::cell::Cell;

use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};

use super::{
    Guard,
    replica::{DRIVER, Replica},
    world::World,
};
use crate::{
    admission::{Action, Freshness, Hook, Request, Verdict, View, review},
    cluster::Reader,
    rollout::workload::Plans,
    server::live_review::{self, review_on},
    snapshot::Object,
    snapshot::{Resource, Snapshot},
    view::{Meta, Workload},
};

struct Call<'a> {
    world: &'a World,
    replica: &'a Replica,
    reads: Cell<usize>,
}

impl World {
    /// Any replica may get the call.
    pub fn review(&mut self, hook: Hook, request: &Request) -> Verdict {
        let index = self.rng.usize(..self.replicas.len());
        let has_webhook = !matches!(
            (hook, &request.action),
            (Hook::Mutate, Action::DeletePod { .. }) | (Hook::Validate, Action::CreatePod(_))
        );
        if has_webhook && !self.staging.is_scripted {
            let delay = if self.rng.bool() { self.plan_lag() } else { SignedDuration::ZERO };
            self.replan(index, delay);
        }
        let call = Call { world: self, replica: &self.replicas[index], reads: Cell::new(0) };
        if self.lacks(Guard::LiveReads) {
            let (snapshot, plans) = (&call.replica.watcher.cache, &call.replica.plans);
            let view = View {
                snapshot,
                plans,
                freshness: Freshness::Live,
                driver: Some(DRIVER),
                now: self.now,
            };
            return review(hook, request, &view).or_allow();
        }
        let verdict = review_on(&call, hook, request).now_or_never().expect("no read to wait");
        self.staging.live_reads += call.reads.get();
        verdict
    }
}

impl live_review::Replica for Call<'_> {
    type Api = Snapshot;

    fn api(&self) -> &Snapshot {
        &self.world.stored
    }

    fn own_user(&self) -> &str {
        DRIVER
    }

    fn now(&self) -> Timestamp {
        self.world.now
    }

    fn cached<T>(&self, work: impl FnOnce(&Snapshot, &Plans) -> T) -> T {
        work(&self.replica.watcher.cache, &self.replica.plans)
    }

    fn knows(&self, _: &str) -> bool {
        true
    }

    fn has_pods(&self, _: &str) -> bool {
        true
    }

    async fn await_pods(&self, _: &str) {}

    async fn in_time(&self, reads: impl Future<Output = kube::Result<Verdict>>) -> Option<Verdict> {
        if self.world.staging.is_api_slow {
            return None;
        }
        self.reads.set(1);
        reads.await.ok()
    }
}

impl Reader for Snapshot {
    async fn read_one(
        &self,
        resource: Resource,
        namespace: &str,
        name: &str,
    ) -> kube::Result<Option<Object>> {
        Ok(self.get(resource, namespace, name).cloned())
    }

    /// The model's workloads select by `matchLabels` alone.
    async fn read_all(
        &self,
        resource: Resource,
        namespace: &str,
        selector: &str,
    ) -> kube::Result<Vec<Object>> {
        let holds = |meta: &Meta, term: &str| match (term.split_once('='), term.split_once('>')) {
            (Some((key, value)), _) => meta.label(key) == Some(value),
            (_, Some((key, least))) => meta
                .label(key)
                .is_some_and(|it| it.parse::<i64>().unwrap() > least.parse().unwrap()),
            _ => meta.label(term).is_some(),
        };
        let all = self.list(resource, Some(namespace).filter(|it| !it.is_empty()));
        Ok(all
            .filter(|it| selector.split_terminator(',').all(|term| holds(it.meta(), term)))
            .cloned()
            .collect())
    }

    async fn sample_pods(&self, workload: &Workload) -> kube::Result<Vec<Object>> {
        self.read_all(Resource::Pods, &workload.meta.namespace, &workload.selector.to_string())
            .await
    }
}

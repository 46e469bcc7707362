//! Gives the server's own review a replica's cache and the model's API server.

use std::cell::Cell;

use futures::FutureExt;
use jiff::Timestamp;

use super::{
    Guard,
    replica::{DRIVER, Replica},
    world::World,
};
use crate::{
    admission::{Hook, Request, Verdict, View, review},
    cluster::{Extent, Reader},
    server::live_review::{self, review_on},
    snapshot::Object,
    snapshot::{Resource, Snapshot},
    view::Meta,
};

struct Call<'a> {
    world: &'a World,
    replica: &'a Replica,
    reads: Cell<usize>,
}

impl World {
    /// Any replica may get the call.
    pub fn review(&mut self, hook: Hook, request: &Request) -> Verdict {
        let index = self.any_replica();
        let call = Call { world: self, replica: &self.replicas[index], reads: Cell::new(0) };
        if self.lacks(Guard::LiveReads) {
            let view = View::of(&call.replica.watcher.cache, Some(DRIVER), self.now);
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
        self.world.now + self.replica.watcher.clocks.error
    }

    fn cached<T>(&self, work: impl FnOnce(&Snapshot) -> T) -> T {
        work(&self.replica.watcher.cache)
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
    async fn read_list(
        &self,
        resource: Resource,
        namespace: &str,
        selector: &str,
        extent: Extent<'_>,
    ) -> kube::Result<Vec<Object>> {
        let holds = |meta: &Meta, term: &str| match term.split_once('=') {
            Some((key, value)) => meta.label(key) == Some(value),
            None => meta.label(term).is_some(),
        };
        let all = self.list(resource, Some(namespace).filter(|it| !it.is_empty()));
        let is_within = |it: &&Object| match (extent, it) {
            (Extent::OnNode(node), Object::Pod(pod)) => pod.node.as_deref() == Some(node),
            _ => true,
        };
        Ok(all
            .filter(is_within)
            .filter(|it| selector.split_terminator(',').all(|term| holds(it.meta(), term)))
            .cloned()
            .collect())
    }
}

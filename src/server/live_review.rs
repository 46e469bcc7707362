//! Runs a review on the cache, and again on what it asks to have read live.

use futures::future::try_join_all;
use jiff::Timestamp;

use super::reads::Reads;
use crate::{
    admission::{
        Action, Decision, Freshness, Hook, LiveRead, Request, Verdict, View, review,
        review_unconfirmed,
    },
    cluster::{Extent, Reader},
    snapshot::{Resource, Snapshot},
    view::{Kind, Sidecar},
};

/// So that the warning about an autoscaler does not outlast the review's time.
const MOST_SCALED_WORKLOADS: usize = 20;

/// The replica that a review has come to. The simulation runs the same review on replicas of its own.
pub trait Replica {
    type Api: Reader;

    fn api(&self) -> &Self::Api;
    fn own_user(&self) -> &str;
    fn now(&self) -> Timestamp;
    fn cached<T>(&self, work: impl FnOnce(&Snapshot) -> T) -> T;
    /// The namespace's watches have caught up.
    fn knows(&self, namespace: &str) -> bool;
    fn has_pods(&self, namespace: &str) -> bool;
    /// Waits a little for the namespace's pods, since its first policy may be only a moment old.
    async fn await_pods(&self, namespace: &str);
    /// `None` if the reads fail, or take too long.
    async fn in_time(&self, reads: impl Future<Output = kube::Result<Verdict>>) -> Option<Verdict>;
}

pub async fn review_on(replica: &impl Replica, hook: Hook, request: &Request) -> Verdict {
    let call = Review { replica, hook, request };
    let is_partial = !replica.knows(&request.meta().namespace);
    let on_cache = |snapshot: &Snapshot| {
        review(
            hook,
            request,
            &View { freshness: Freshness::Cached, is_partial, ..call.view(snapshot) },
        )
    };
    let read = match replica.cached(on_cache) {
        Decision::Verdict(verdict) => return verdict,
        Decision::ReadLive(read) => read,
    };
    // Boxed, or every review would copy the room that these reads take.
    let live = Box::pin(replica.in_time(call.live(read, is_partial))).await;
    // An unanswered call is admitted, so the cache has to decide then.
    live.unwrap_or_else(|| replica.cached(|it| review_unconfirmed(hook, request, &call.view(it))))
}

struct Review<'a, R> {
    replica: &'a R,
    hook: Hook,
    request: &'a Request,
}

impl<R: Replica> Review<'_, R> {
    fn view<'a>(&'a self, snapshot: &'a Snapshot) -> View<'a> {
        View::of(snapshot, Some(self.replica.own_user()), self.replica.now())
    }

    /// Each round reads more than the last, and a live view asks for nothing.
    async fn live(&self, mut read: LiveRead, is_partial: bool) -> kube::Result<Verdict> {
        let Self { replica, hook, request } = *self;
        let mut reads = Reads::new(replica, request);
        loop {
            let freshness = match read {
                LiveRead::Policies => {
                    return Ok(
                        review(hook, request, &self.view(&self.read_policies().await?)).or_allow()
                    );
                }
                LiveRead::ReplicaSet(name) => {
                    reads.add_set(name).await.map(|()| Freshness::Confirmed)?
                }
                LiveRead::Workload(key, freshness) => {
                    reads.add_workload(&key, freshness).await.map(|()| freshness)?
                }
            };
            let decision = replica.cached(|cached| {
                let snapshot = cached.with_reads(&request.meta().namespace, &reads.objects);
                let is_partial = is_partial && freshness < Freshness::Live;
                let view = View {
                    freshness,
                    is_partial,
                    fresh_pods: Some(&reads.pods),
                    ..self.view(&snapshot)
                };
                review(hook, request, &view)
            });
            match decision {
                Decision::ReadLive(more) if freshness < Freshness::Live => read = more,
                decision => return Ok(decision.or_allow()),
            }
        }
    }

    /// For a request with no namespace, it reads the SidecarUpgrades.
    async fn read_policies(&self) -> kube::Result<Snapshot> {
        let (api, namespace) = (self.replica.api(), &*self.request.meta().namespace);
        let mut snapshot = self.replica.cached(|cached| {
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
            api.read_list(resource, namespace, "", Extent::All)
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
    for object in api.read_list(Resource::Autoscalers, "", "", Extent::All).await? {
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

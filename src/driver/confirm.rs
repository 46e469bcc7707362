//! Asks the API server about what a write to a ledger takes for granted, since the cache may be behind.

use crate::{
    cluster::Reader,
    rollout::Write,
    snapshot::{Object, Resource, Snapshot},
    view::{Meta, Version, WorkloadKey},
};

/// The version of the pod that the cache has, and whose pod that is.
type CachedPod = (Version, Option<WorkloadKey>);

pub fn cached_pod(cache: &Snapshot, namespace: &str, name: &str) -> Option<CachedPod> {
    let pod = cache.get(Resource::Pods, namespace, name)?;
    Some((pod.meta().version, cache.workload_behind(pod)))
}

/// False if the ledger would go to a workload that is on its way out, or a pod that seems gone lives on unseen.
pub async fn may_write_ledger(
    api: &impl Reader,
    cached: impl Fn(&str) -> Option<CachedPod>,
    write: &Write,
) -> kube::Result<bool> {
    let Write::Ledger { workload, stored, spec, presumed_gone, .. } = write else {
        return Ok(true);
    };
    let Meta { namespace, name, uid, .. } = &workload.meta;
    if stored.as_ref().is_some_and(|it| it.is_orphan) {
        let live = api.read_one(Resource::Workloads(workload.kind), namespace, name).await?;
        if live.is_none_or(|it| it.meta().uid != *uid || it.meta().terminating) {
            return Ok(false);
        }
    }
    for pod in presumed_gone {
        let live = api.read_one(Resource::Pods, namespace, pod).await?.and_then(Object::into_pod);
        let Some(live) =
            live.filter(|it| it.is_live() && spec.grants.departed.contains_key(&it.meta.uid))
        else {
            continue;
        };
        let is_seen_elsewhere = cached(pod).is_some_and(|(version, owner)| {
            version >= live.meta.version && owner.is_none_or(|it| it.name != *name)
        });
        if !is_seen_elsewhere {
            return Ok(false);
        }
    }
    Ok(true)
}

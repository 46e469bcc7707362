//! Sends a plan's writes to the API server.

use kube::{Client, api::Patch};
use serde_json::{Value, json};

use super::{
    bodies::{self, if_unchanged, params},
    derived,
    error::ApplyError,
    pod_copies,
    pod_write::write_pod,
    preview::preview,
    puller::Puller,
    shared::Driver,
};
use crate::{
    api::marks,
    cluster::{self, ErrorKind, Raw, api, api_at},
    rollout::{Nudge, PartitionEdit, Write},
    snapshot::{Object, Resource},
    view::{Meta, Revision, Version, Workload},
};

pub(super) fn unless_gone<T>(outcome: kube::Result<T>) -> kube::Result<()> {
    match outcome {
        Err(error) if ErrorKind::of(&error) == ErrorKind::NotFound => Ok(()),
        other => other.map(drop),
    }
}

pub(super) async fn apply(driver: &Driver, write: &Write) -> Result<(), ApplyError> {
    let client = &driver.client;
    let patch_status = async |resource, meta: &Meta, patch| {
        let answer = api(client, resource, &meta.namespace)
            .patch_status(&meta.name, &params(), &patch)
            .await;
        answer.map(|raw| (resource, Some(raw)))
    };
    let (resource, answer) = match write {
        Write::Pod(pod, write) => {
            let copies = write.edit().map_or(&[][..], |it| &it.copy_writes);
            let written = pod_copies::write(client, pod, copies).await?;
            written
                .iter()
                .filter_map(|it| it.read(Resource::ConfigMaps))
                .for_each(|it| driver.cache.refresh(it));
            (Resource::Pods, write_pod(client, pod, write).await?)
        }
        Write::Keep { workload, source, name, digest } => {
            return pod_copies::keep(client, workload, source, name, digest).await;
        }
        Write::DropKept(meta) => {
            let maps = api(client, Resource::ConfigMaps, &meta.namespace);
            return Ok(unless_gone(maps.delete(&meta.name, &if_unchanged(meta)).await)?);
        }
        Write::Scale { workload, set, size, open } => (
            Resource::ReplicaSets,
            Some(scale(client, set, bodies::scale(workload, set, *size, *open)).await?),
        ),
        Write::CreateSet(workload) => return create_set(client, workload).await,
        Write::ReportProgress(workload) | Write::ReportFailure(workload, _) => {
            let failure =
                if let Write::ReportFailure(_, why) = write { Some(&**why) } else { None };
            let patch = Patch::Strategic(bodies::progress(workload, failure, cluster::now()));
            patch_status(Resource::Workloads(workload.kind), &workload.meta, patch).await?
        }
        Write::Held(object, held) => {
            (object.resource(), Some(write_held(client, object, *held).await?))
        }
        Write::Partition(workload, edit) => (
            Resource::Workloads(workload.kind),
            Some(write_partition(client, workload, edit).await?),
        ),
        Write::Reserve { budget, taken, entries } => {
            patch_status(
                Resource::Budgets,
                &budget.meta,
                Patch::Merge(bodies::reserve(budget, *taken, entries)),
            )
            .await?
        }
        Write::Pull { pod, name, rollout, images, secrets } => {
            return Puller { target: pod, name, rollout, images, secrets }.create(client).await;
        }
        Write::Ledger { workload, stored, spec, nudge: target, .. } => {
            let namespace = &workload.meta.namespace;
            if let Some((target, stored)) = target.as_ref().zip(stored.as_ref()) {
                nudge(client, namespace, target, stored.meta.version).await?;
            }
            let (ledgers, params) = (api(client, Resource::Ledgers, namespace), bodies::post());
            let body = Raw::new(&bodies::ledger(workload, stored.as_deref(), spec))?;
            let answer = match stored {
                Some(stored) => ledgers.replace(&stored.meta.name, &params, &body).await?,
                None => ledgers.create(&params, &body).await?,
            };
            (Resource::Ledgers, Some(answer))
        }
        Write::Preview { ledger, like, old: (revision, old), target, change } => {
            let rights = driver.cache.read().snapshot.server.as_ref().and_then(|it| it.rights);
            let preview =
                preview(client, like, old, target, change, rights.unwrap_or_default()).await?;
            // With no precondition: it holds whatever else has happened, and the dry runs need not be repeated.
            let body = Patch::Merge(json!({"spec": {"previews": {revision: preview}}}));
            let ledgers = api(client, Resource::Ledgers, &ledger.meta.namespace);
            (Resource::Ledgers, Some(ledgers.patch(&ledger.meta.name, &params(), &body).await?))
        }
        Write::DropLedger(ledger) => {
            let ledgers = api(client, Resource::Ledgers, &ledger.meta.namespace);
            return Ok(ledgers
                .delete(&ledger.meta.name, &if_unchanged(&ledger.meta))
                .await
                .map(drop)?);
        }
    };
    if let Some(object) = answer.and_then(|raw| raw.read(resource)) {
        driver.cache.refresh(object);
    }
    Ok(())
}

pub(super) async fn write_held(client: &Client, object: &Object, held: bool) -> kube::Result<Raw> {
    let (resource, Meta { namespace, name, .. }) = (object.resource(), object.meta());
    let map = if resource == Resource::Pods { "labels" } else { "annotations" };
    let body = json!({"metadata": {map: {marks::HELD: held.then_some("true")}}});
    write_mark(client, resource, namespace, name, body).await
}

/// A pod's status takes labels and annotations, and ignores whatever another webhook does to the spec.
async fn write_mark(
    client: &Client,
    resource: Resource,
    namespace: &str,
    name: &str,
    body: Value,
) -> kube::Result<Raw> {
    let (api, patch) = (api(client, resource, namespace), Patch::Merge(body));
    if resource == Resource::Pods {
        api.patch_status(name, &params(), &patch).await
    } else {
        api.patch(name, &params(), &patch).await
    }
}

pub(super) async fn write_partition(
    client: &Client,
    workload: &Workload,
    edit: &PartitionEdit,
) -> kube::Result<Raw> {
    let Meta { namespace, name, .. } = &workload.meta;
    let api = api_at(client, Resource::Workloads(workload.kind), workload.api_version(), namespace);
    api.patch(name, &params(), &Patch::Merge(bodies::partition(workload, edit))).await
}

async fn create_set(client: &Client, workload: &Workload) -> Result<(), ApplyError> {
    let Meta { namespace, name, uid, generation, .. } = &workload.meta;
    let live = json!(api(client, Resource::Workloads(workload.kind), namespace).get(name).await?);
    if live["metadata"]["uid"] != **uid || live["metadata"]["generation"] != *generation {
        return Err(ApplyError::Stale);
    }
    let params = bodies::post();
    let set = Raw::new(&derived::replica_set(&live))?;
    Ok(api(client, Resource::ReplicaSets, namespace).create(&params, &set).await.map(drop)?)
}

async fn scale(client: &Client, set: &Revision, body: Value) -> Result<Raw, ApplyError> {
    let patch = Patch::<()>::Json(serde_json::from_value(body).map_err(kube::Error::SerdeError)?);
    match api(client, Resource::ReplicaSets, &set.meta.namespace)
        .patch(&set.meta.name, &params(), &patch)
        .await
    {
        // A failed test is all that makes this patch invalid.
        Err(error) if ErrorKind::of(&error) == ErrorKind::Invalid => Err(ApplyError::Stale),
        outcome => Ok(outcome?),
    }
}

/// A label on a ReplicaSet, since `kubectl rollout undo` would copy an annotation to the Deployment.
pub(super) async fn nudge(
    client: &Client,
    namespace: &str,
    target: &Nudge,
    version: Version,
) -> kube::Result<()> {
    let (resource, map, name) = match target {
        Nudge::Pod(name) => (Resource::Pods, "annotations", name),
        Nudge::ReplicaSet(name) => (Resource::ReplicaSets, "labels", name),
    };
    let body = json!({"metadata": {map: {marks::NUDGE: version.to_string()}}});
    match write_mark(client, resource, namespace, name, body).await {
        // The controller retries by itself in the end, so a refusal must not hold up the rest.
        Err(error) if !ErrorKind::of(&error).is_outage() => {
            tracing::debug!(namespace, name, %error, "nudge refused");
            Ok(())
        }
        outcome => outcome.map(drop),
    }
}

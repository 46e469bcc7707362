//! Writes the ConfigMaps that are Pitstop's own: a pod's copies, and the content of a workload's versions.

use futures::future::try_join_all;
use kube::{Api, Client, api::Patch};
use serde_json::{Value, json};

use super::{
    bodies::{params, post},
    error::ApplyError,
};
use crate::{
    api::marks,
    cluster::{ErrorKind, Raw, api},
    rollout::{Content, CopyWrite},
    snapshot::{Object, Resource},
    view::{Meta, Pod, Version, Workload, is_object_name},
};

/// With no `blockOwnerDeletion`, which some clusters ask a further right for.
fn metadata(
    name: &str,
    version: Option<Version>,
    (api_version, kind): (&str, &str),
    owner: &Meta,
) -> Value {
    let role = if kind == "Pod" { "pod" } else { "version" };
    let mut metadata = json!({
        "name": name,
        "labels": {marks::COPY: role},
        "ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": owner.name, "uid": owner.uid, "controller": true}],
    });
    if let Some(version) = version {
        metadata["resourceVersion"] = version.to_string().into();
    }
    metadata
}

fn body(metadata: Value, like: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": like["data"], "binaryData": like["binaryData"]})
}

async fn read(maps: &Api<Raw>, content: &Content) -> Result<Value, ApplyError> {
    let names = match content {
        Content::Values(values) => return Ok(json!({"data": values})),
        Content::Of(names) => names,
    };
    for name in names.iter().filter(|it| is_object_name(it)) {
        if let Some(found) = maps.get_opt(name).await? {
            return Ok(json!(found));
        }
    }
    Err(ApplyError::Stale)
}

/// Returns the copies as they are stored.
pub(super) async fn write(
    client: &Client,
    pod: &Pod,
    writes: &[CopyWrite],
) -> Result<Vec<Raw>, ApplyError> {
    let maps = &api(client, Resource::ConfigMaps, &pod.meta.namespace);
    try_join_all(writes.iter().map(|write| write_one(maps, pod, write))).await
}

async fn write_one(maps: &Api<Raw>, pod: &Pod, write: &CopyWrite) -> Result<Raw, ApplyError> {
    let own = |name, version| metadata(name, version, ("v1", "Pod"), &pod.meta);
    Ok(match write {
        CopyWrite::Create { name, content } => {
            maps.create(&post(), &Raw::new(&body(own(name, None), &read(maps, content).await?))?)
                .await?
        }
        CopyWrite::Replace { name, version, content } => {
            let body = body(own(name, Some(*version)), &read(maps, content).await?);
            maps.replace(name, &post(), &Raw::new(&body)?).await?
        }
        // An admission policy refuses a new owner, so this reaches no other pod's copy.
        CopyWrite::Merge { name, version, values } => {
            let patch = Patch::Merge(json!({"metadata": own(name, *version), "data": values}));
            maps.patch(name, &params(), &patch).await?
        }
    })
}

/// Writes a new pod's copies, unless another replica has, and lets the pod be scheduled.
pub(super) async fn release(
    client: &Client,
    pod: &Pod,
    writes: &[CopyWrite],
) -> Result<(), ApplyError> {
    let Meta { namespace, name, uid, .. } = &pod.meta;
    let maps = &api(client, Resource::ConfigMaps, namespace);
    let create = async |write| match (write_one(maps, pod, write).await, write) {
        (Err(ApplyError::Stale), CopyWrite::Create { name, .. }) => {
            Ok(maps.get(name).await.map(drop)?)
        }
        (outcome, _) => outcome.map(drop),
    };
    try_join_all(writes.iter().map(create)).await?;
    let gates = json!([{"$patch": "delete", "name": marks::COPIES}]);
    let patch =
        Patch::Strategic(json!({"metadata": {"uid": uid}, "spec": {"schedulingGates": gates}}));
    Ok(api(client, Resource::Pods, namespace).patch(name, &params(), &patch).await.map(drop)?)
}

pub(super) async fn keep(
    client: &Client,
    workload: &Workload,
    source: &str,
    name: &str,
    digest: &str,
) -> Result<(), ApplyError> {
    let maps = api(client, Resource::ConfigMaps, &workload.meta.namespace);
    let source = maps.get(source).await?;
    if !matches!(source.read(Resource::ConfigMaps), Some(Object::ConfigMap(it)) if it.digest == digest)
    {
        return Err(ApplyError::Stale);
    }
    let mut kept = body(
        metadata(name, None, ("apps/v1", workload.kind.name()), &workload.meta),
        &json!(source),
    );
    kept["immutable"] = true.into();
    match maps.create(&post(), &Raw::new(&kept)?).await {
        // The watch has yet to show it.
        Err(error) if ErrorKind::of(&error) == ErrorKind::Conflict => Ok(()),
        outcome => Ok(outcome.map(drop)?),
    }
}

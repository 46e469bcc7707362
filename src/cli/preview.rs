//! `plan -f --live`: the cluster as it would be with the manifests applied. Nothing is stored.

use std::sync::Arc;

use anyhow::Context;
use kube::{Client, api::PostParams};
use serde_json::{Value, json};

use crate::{
    cluster::{Raw, api_at},
    manifests::{self, Document},
    snapshot::{Object, Resource, Snapshot},
    template::RESTARTED_AT,
    view::{Meta, Policy, Sidecar},
};

/// Returns what the API server would refuse.
pub(super) async fn overlay(
    client: &Client,
    snapshot: &mut Snapshot,
    documents: &[Document<Value>],
) -> anyhow::Result<Vec<String>> {
    let mut refusals = Vec::new();
    for Document { object, json, .. } in documents {
        let (resource, Meta { namespace, name, .. }) = (object.resource(), object.meta());
        let stored = snapshot.get(resource, namespace, name).cloned();
        let applied = match (object, stored) {
            (Object::Workload(workload), Some(_)) => {
                match dry_run(client, resource, object.meta(), json).await {
                    Ok(applied) => {
                        applied.with_context(|| format!("cannot read {}", workload.key()))?
                    }
                    Err(kube::Error::Api(status)) => {
                        refusals.push(format!(
                            "the dry run of {} is refused: {}",
                            workload.key(),
                            status.message.replace('\n', " ")
                        ));
                        continue;
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            (Object::Policy(new), Some(Object::Policy(old))) => {
                let Policy { meta, steering, .. } = Arc::unwrap_or_clone(old);
                Object::Policy(Policy { meta, steering, ..Policy::clone(new) }.into())
            }
            (Object::Sidecar(new), Some(Object::Sidecar(old))) => {
                let Sidecar { meta, steering, status, .. } = Arc::unwrap_or_clone(old);
                Object::Sidecar(Sidecar { meta, steering, status, ..Sidecar::clone(new) }.into())
            }
            (
                Object::Policy(_)
                | Object::ClusterPolicy(_)
                | Object::Sidecar(_)
                | Object::Budget(_)
                | Object::Autoscaler(_)
                | Object::Service(_)
                | Object::Ingress(_)
                | Object::Namespace(_),
                _,
            ) => object.clone(),
            // A workload that is new has no pods to upgrade.
            _ => continue,
        };
        snapshot.remove(resource, namespace, name);
        snapshot.insert(applied.clone());
        if let Some(workload) = applied.into_workload().filter(|it| it.kind.is_native()) {
            manifests::add_target(snapshot, &workload.key());
        }
    }
    manifests::copy_cluster_policies(snapshot);
    manifests::count_budgets(snapshot);
    Ok(refusals)
}

/// A dry run fills in the API server's defaults, which would otherwise show as differences.
async fn dry_run(
    client: &Client,
    resource: Resource,
    meta: &Meta,
    json: &Value,
) -> kube::Result<Option<Object>> {
    let api_version = json["apiVersion"].as_str().unwrap_or_default();
    let api = api_at(client, resource, api_version, &meta.namespace);
    let stored = json!(api.get(&meta.name).await?);
    let restarted = &stored["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT];
    // An apply keeps these where the manifest leaves them out. A built-in kind needs no version to be replaced.
    let mut manifest = json!({
        "metadata": {"namespace": meta.namespace},
        "spec": {"replicas": stored["spec"]["replicas"], "template": {"metadata": {"annotations": {RESTARTED_AT: restarted}}}},
    });
    manifests::drop_nulls(&mut manifest);
    json_patch::merge(&mut manifest, json);
    let is_native = matches!(resource, Resource::Workloads(kind) if kind.is_native());
    manifest["metadata"]["resourceVersion"] =
        if is_native { Value::Null } else { stored["metadata"]["resourceVersion"].clone() };
    let dry_run = PostParams { dry_run: true, field_manager: None };
    Ok(api.replace(&meta.name, &dry_run, &Raw::new(&manifest)?).await?.read(resource))
}

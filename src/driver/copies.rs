//! The loop that writes the copies of ClusterUpgradePolicies.

use std::time::Duration;

use futures::{StreamExt, stream};
use kube::api::{Patch, PostParams};
use serde_json::{Value, json};

use super::{
    apply::unless_gone,
    bodies::{if_unchanged, params},
    pacing::{Pacing, Pass},
    shared::Driver,
    status::whole_status,
};
use crate::{
    cluster::{Raw, api},
    rollout::copies::{CopyWrite, plan},
    snapshot::Resource,
    view::{ClusterPolicy, Policy},
};

const CONCURRENT_WRITES: usize = 8;
/// Each policy's status wakes this too.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn run(driver: &Driver) {
    let mut pacing = Pacing::new(driver);
    loop {
        let due = {
            let state = driver.cache.read();
            if pacing.is_leader() && state.knows_cluster() {
                plan(&state.snapshot)
            } else {
                Vec::new()
            }
        };
        let writes = stream::iter(due).map(|it| async move {
            let outcome = unless_gone(write(driver, it).await);
            outcome.inspect_err(|error| tracing::warn!(%error, "a ClusterUpgradePolicy's copy or status was not written")).is_err()
        });
        let failures: Vec<_> = writes.buffer_unordered(CONCURRENT_WRITES).collect().await;
        tokio::time::sleep(SHORTEST_INTERVAL).await;
        let pass = Pass { failed: failures.contains(&true), ..Pass::default() };
        pacing.wait(pass, &driver.cache.policies_changed).await;
    }
}

async fn write(driver: &Driver, write: CopyWrite) -> kube::Result<()> {
    let policies =
        |policy: &Policy| api(&driver.client, Resource::Policies, &policy.meta.namespace);
    match write {
        CopyWrite::Put { copy, stored: None } => {
            policies(&copy).create(&PostParams::default(), &Raw::new(&manifest(&copy))?).await?;
        }
        // The team's annotations stay.
        CopyWrite::Put { copy, stored: Some(stored) } => {
            let whole = manifest(&copy);
            let patch = json!([
                {"op": "replace", "path": "/metadata/resourceVersion", "value": stored.meta.version.to_string()},
                {"op": "add", "path": "/metadata/ownerReferences", "value": whole["metadata"]["ownerReferences"]},
                {"op": "add", "path": "/spec", "value": whole["spec"]},
            ]);
            let patch =
                Patch::<()>::Json(serde_json::from_value(patch).map_err(kube::Error::SerdeError)?);
            policies(&copy).patch(&copy.meta.name, &params(), &patch).await?;
        }
        CopyWrite::Delete(copy) => {
            drop(policies(&copy).delete(&copy.meta.name, &if_unchanged(&copy.meta)).await?)
        }
        CopyWrite::Status(original, status) => {
            let originals = api(&driver.client, Resource::ClusterPolicies, "");
            originals
                .patch_status(&original.meta.name, &params(), &whole_status(json!(status)))
                .await?;
        }
    }
    Ok(())
}

fn manifest(Policy { meta, spec, steering, .. }: &Policy) -> Value {
    let (api_version, kind, _) = Resource::Policies.names();
    let owners = meta.owner.iter().map(|it| json!({"apiVersion": api_version, "kind": ClusterPolicy::KIND, "name": it.name, "uid": it.uid, "controller": true}));
    let mut annotations = steering.annotations();
    annotations.retain(|_, value| value.is_some());
    let metadata = json!({"name": meta.name, "annotations": annotations, "ownerReferences": Vec::from_iter(owners)});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

//! A node that runs nothing. It takes the pods that have no node, and reports each container as running its image, and Ready as the gates allow.

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

use crate::site::Site;

pub const NODE: &str = "simulated";
const CONCURRENT_WRITES: usize = 16;

/// It sends no heartbeats, which `scripts/bench` has the controller manager overlook.
pub async fn register(site: &Site) {
    let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": Timestamp::now()});
    let node = json!({"metadata": {"name": NODE}, "spec": {"unschedulable": true}, "status": {"conditions": [ready]}});
    let nodes = site.api("v1", "Node");
    if nodes.get_opt(NODE).await.unwrap().is_none() {
        nodes.create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
    }
}

pub async fn run(pods: Api<Pod>) {
    let changes = watcher(pods.clone(), Default::default()).default_backoff().applied_objects();
    let changes = changes.into_stream().filter_map(|pod| async { pod.ok() });
    changes.for_each_concurrent(CONCURRENT_WRITES, |pod| sync(&pods, pod)).await;
}

/// A write that meets a newer state fails, and that state's own event follows.
async fn sync(pods: &Api<Pod>, pod: Pod) {
    let name = pod.name_any();
    let outcome = if pod.metadata.deletion_timestamp.is_some() {
        pods.delete(&name, &DeleteParams::default().grace_period(0)).await.map(drop)
    } else if let Some(spec) = pod.spec.as_ref().filter(|it| it.node_name.is_none()) {
        if spec.scheduling_gates.iter().flatten().next().is_some() {
            return;
        }
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": NODE}});
        pods.create_subresource::<_, Value>("binding", &name, &Default::default(), &binding)
            .await
            .map(drop)
    } else if let Some(status) = next_status(&pod) {
        let patch =
            json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": status});
        pods.patch_status(&name, &Default::default(), &Patch::Strategic(patch)).await.map(drop)
    } else {
        Ok(())
    };
    match outcome {
        Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => {}
        outcome => outcome.unwrap(),
    }
}

fn next_status(pod: &Pod) -> Option<Value> {
    let (spec, status, now) = (pod.spec.as_ref()?, pod.status.as_ref()?, Timestamp::now());
    let holds = |kind: &str| {
        let condition = status.conditions.iter().flatten().find(|it| it.type_ == kind);
        condition.map(|it| it.status == "True")
    };
    // Waiting for a new pod's gate saves a write.
    let gates = spec.readiness_gates.iter().flatten().map(|gate| holds(&gate.condition_type));
    let is_ready = gates.collect::<Option<Vec<_>>>()?.iter().all(|open| *open);
    let condition = |kind, holds| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now});

    let (container, running) =
        (&spec.containers[0], status.container_statuses.iter().flatten().next());
    if running.map(|it| &it.image) == container.image.as_ref() {
        let has_changed = holds("Ready") != Some(is_ready);
        return has_changed.then(|| json!({"conditions": [condition("Ready", is_ready)]}));
    }
    let generation = pod.metadata.generation?;
    let digest = container
        .image
        .as_ref()?
        .split_once('@')
        .map_or(format!("sha256:{generation:064x}"), |it| it.1.into());
    let started = json!({
        "name": container.name,
        "image": container.image,
        "imageID": format!("demo.local/app@{digest}"),
        "containerID": format!("containerd://{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..)),
        "ready": true,
        "started": true,
        "restartCount": running.map_or(0, |it| it.restart_count + 1),
        "resources": container.resources,
        "state": {"running": {"startedAt": now}},
    });
    let others = ["PodScheduled", "Initialized", "PodReadyToStartContainers", "ContainersReady"];
    let conditions = others.map(|kind| condition(kind, true)).into_iter();
    Some(json!({
        "phase": "Running",
        "observedGeneration": generation,
        "conditions": Vec::from_iter(conditions.chain([condition("Ready", is_ready)])),
        "containerStatuses": [started],
    }))
}

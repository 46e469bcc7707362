//! The driver's loops, with pods that are slow to answer.

mod dry_runs;
mod mock;
mod trials;

use std::sync::Arc;

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::api::marks;
use mock::{Cluster, Endpoint, NAMESPACE};

fn cluster() -> Arc<Cluster> {
    let cluster = Cluster::start();
    cluster.put(json!({
        "apiVersion": "v1", "kind": "Namespace",
        "metadata": {"name": NAMESPACE, "labels": {marks::ENABLED: "true"}},
    }));
    cluster
}

async fn add_pod(cluster: &Cluster, metadata: Value) -> Endpoint {
    let endpoint = Endpoint::start().await;
    let (ports, long_ago) =
        (json!([{"name": "admin", "containerPort": endpoint.port}]), "2020-01-01T00:00:00Z");
    cluster.put(json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": metadata,
        "spec": {"nodeName": "node", "containers": [{"name": "app", "image": "app:v1", "ports": ports}]},
        "status": {
            "phase": "Running", "podIP": "127.0.0.1",
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": long_ago}],
            "containerStatuses": [{
                "name": "app", "image": "app:v1", "containerID": "1", "ready": true,
                "state": {"running": {"startedAt": long_ago}},
            }],
        },
    }));
    endpoint
}

/// For two pods at a time, each of which has to pass a hook.
fn rollout(kind: &str, name: &str, mut spec: Value) -> Value {
    spec["updateStrategy"] = json!({"maxUnavailable": 2});
    spec["prePull"] = json!({"enabled": false});
    spec["hooks"] = json!({"beforeStop": {"httpGet": {"port": "admin", "path": "/drained"}}});
    json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": kind, "metadata": {"name": name, "generation": 1}, "spec": spec})
}

/// One pod and its SidecarUpgrade, both called `name`.
async fn add_sidecar_upgrade(cluster: &Cluster, name: &str) -> Endpoint {
    let endpoint = add_pod(cluster, json!({"name": name, "labels": {"app": name}})).await;
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "containers": [{"name": "app", "image": "app:v2"}]});
    cluster.put(rollout("SidecarUpgrade", name, spec));
    endpoint
}

/// A StatefulSet whose template is ahead of its two pods.
async fn add_stateful_set(cluster: &Cluster) -> [Endpoint; 2] {
    let template = |image| json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "app", "image": image}]}});
    let owned = |name, revision| {
        let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "uid": "web", "controller": true});
        json!({"name": name, "labels": {"app": "web", marks::REVISION_HASH: revision}, "ownerReferences": [owner]})
    };
    cluster.put(json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "web", "generation": 2},
        "spec": {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template("app:v2")},
        "status": {"observedGeneration": 2, "replicas": 2, "readyReplicas": 2, "currentRevision": "web-a", "updateRevision": "web-b"},
    }));
    for (number, name, image) in [(1, "web-a", "app:v1"), (2, "web-b", "app:v2")] {
        cluster.put(json!({
            "apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": owned(name, name),
            "revision": number, "data": {"spec": {"template": template(image)}},
        }));
    }
    let endpoints = [
        add_pod(cluster, owned("web-0", "web-a")).await,
        add_pod(cluster, owned("web-1", "web-a")).await,
    ];
    let target = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web"});
    cluster.put(rollout("UpgradePolicy", "web", json!({"targetRef": target})));
    endpoints
}

fn is_upgraded(pod: &Value) -> bool {
    pod["spec"]["containers"][0]["image"] == "app:v2"
}

#[tokio::test]
async fn a_slow_hook_holds_up_no_other_sidecar_upgrade() {
    let cluster = cluster();
    let mut slow = add_sidecar_upgrade(&cluster, "slow").await;
    let hanging = slow.called().await;

    let mut quick = add_sidecar_upgrade(&cluster, "quick").await;
    quick.called().await.answer(StatusCode::OK);
    cluster.until("pods", "quick", is_upgraded).await;

    assert!(!is_upgraded(&cluster.get("pods", "slow").unwrap()));
    hanging.answer(StatusCode::OK);
    cluster.until("pods", "slow", is_upgraded).await;
    assert!(slow.has_no_other_call());
}

#[tokio::test]
async fn a_slow_hook_holds_up_no_other_pod_of_its_workload() {
    let cluster = cluster();
    let [mut slow, mut quick] = add_stateful_set(&cluster).await;
    let hanging = slow.called().await;

    quick.called().await.answer(StatusCode::OK);
    cluster.until("pods", "web-1", is_upgraded).await;

    hanging.answer(StatusCode::OK);
    cluster.until("pods", "web-0", is_upgraded).await;
    assert!(slow.has_no_other_call());
}

#[tokio::test]
async fn a_pass_is_recorded_although_the_pod_changed_during_the_call() {
    let cluster = cluster();
    let mut pod = add_sidecar_upgrade(&cluster, "web").await;
    let call = pod.called().await;

    cluster.patch("pods", "web", &json!({"metadata": {"labels": {"role": "follower"}}}));

    call.answer(StatusCode::OK);
    cluster.until("pods", "web", is_upgraded).await;
    assert!(pod.has_no_other_call());
}

#[tokio::test]
async fn a_pass_does_not_count_for_a_later_turn() {
    let cluster = cluster();
    let mut pod = add_sidecar_upgrade(&cluster, "web").await;
    let call = pod.called().await;

    let is_open = |pod: &Value| pod["status"]["conditions"][1]["status"] == "True";
    let pause = |generation, paused| {
        let edit = json!({"metadata": {"generation": generation}, "spec": {"updateStrategy": {"paused": paused}}});
        cluster.patch("sidecarupgrades", "web", &edit);
    };
    pause(2, true);
    cluster.until("pods", "web", |pod| !is_open(pod)).await;
    pause(3, false);
    cluster.until("pods", "web", is_open).await;
    assert!(pod.has_no_other_call());

    call.answer(StatusCode::OK);
    let second = pod.called().await;
    assert!(!is_upgraded(&cluster.get("pods", "web").unwrap()));
    second.answer(StatusCode::OK);
    cluster.until("pods", "web", is_upgraded).await;
}

#[tokio::test]
async fn a_failed_hook_is_tried_again() {
    let cluster = cluster();
    let mut pod = add_sidecar_upgrade(&cluster, "web").await;
    pod.called().await.answer(StatusCode::SERVICE_UNAVAILABLE);
    let second = pod.called().await;
    assert!(!is_upgraded(&cluster.get("pods", "web").unwrap()));

    second.answer(StatusCode::OK);
    cluster.until("pods", "web", is_upgraded).await;
}

#[tokio::test]
async fn an_edit_that_leaves_the_containers_alone_forgets_no_failure() {
    let cluster = cluster();
    let mut pod = add_sidecar_upgrade(&cluster, "web").await;
    pod.called().await.answer(StatusCode::SERVICE_UNAVAILABLE);
    let _hanging = pod.called().await;

    let hooks = json!({"beforeStop": {"timeout": "1s"}});
    let edit = json!({"metadata": {"generation": 2}, "spec": {"drain": {"enabled": false}, "hooks": hooks}});
    cluster.patch("sidecarupgrades", "web", &edit);
    let quotes = |it: &Value| it["status"]["message"].to_string().contains("(status 503)");
    cluster.until("sidecarupgrades", "web", quotes).await;
}

//! What the webhooks do apart from any rollout.

use serde_json::json;

use crate::lab::{Kind, Lab, Pod, container};

cluster_tests![
    a_service_in_ip_mode_is_seen_before_and_after_the_first_policy,
    an_invalid_policy_is_refused_with_every_violation,
    surprising_policies_get_warnings,
    a_policy_has_a_status_before_its_workload_and_through_a_release_of_no_pods,
    new_pods_get_an_open_gate_with_no_policy,
    on_host_a_review_at_rest_lists_nothing,
];
cluster_tests!(for deployment: Deployment, stateful_set: StatefulSet => [on_host_no_review_lists_all_the_pods]);

async fn an_invalid_policy_is_refused_with_every_violation() {
    let lab = Lab::disabled(Kind::StatefulSet).await;
    let strategy = json!({"maxUnavailable": 0, "partition": "half", "scatterStrategy": [{"key": "", "value": "a"}]});
    let policy = lab.kind.policy(json!({"updateStrategy": strategy}));
    lab.kubectl_with("apply -f -", &policy.to_string())
        .await
        .assert_refused("spec.updateStrategy.maxUnavailable: must not be 0")
        .assert_refused("spec.updateStrategy.partition: must be a whole number")
        .assert_refused("spec.updateStrategy.scatterStrategy[0].key: must not be empty");
}

async fn a_policy_has_a_status_before_its_workload_and_through_a_release_of_no_pods() {
    let lab = Lab::empty(Kind::Deployment).await;
    lab.apply(lab.kind.policy(json!({"trigger": null}))).await;
    let status = async || lab.kubectl("get upgradepolicy web -o wide").await.stdout;
    lab.until("a status", async || status().await.contains("does not exist yet")).await;
    lab.deploy(json!({"replicas": 0})).await;
    lab.phase("Complete").await;
    lab.set_image("v2").await;
    lab.until("its history", async || lab.pitstop("history").await.stdout.contains("app:v2")).await;
}

async fn new_pods_get_an_open_gate_with_no_policy() {
    let lab = Lab::empty(Kind::Deployment).await;
    let pods =
        [("plain", "Always", "false"), ("ignored", "Always", "true"), ("job", "Never", "false")];
    for (name, restart, ignore) in pods {
        let metadata =
            json!({"name": name, "labels": {"app": "web", "pitstop.dev/ignore": ignore}});
        let spec = json!({"restartPolicy": restart, "containers": [container("app", "v1")]});
        lab.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
            .await;
    }
    let pods = lab.running(&["v1", "v1", "v1"]).await;
    let gated: Vec<_> = pods
        .iter()
        .filter(|pod| pod.0["spec"]["readinessGates"].is_array())
        .map(Pod::name)
        .collect();
    assert_eq!(gated, ["plain"]);
}

async fn on_host_a_review_at_rest_lists_nothing() {
    let lab = Lab::start_with(Kind::Deployment, json!({"replicas": 2}), json!({})).await;
    lab.until("both replicas to watch all seven resources", async || {
        lab.requests().iter().filter(|it| it.starts_with("watch")).count() >= 2 * 7
    })
    .await;
    lab.running(&["v1", "v1"]).await;
    let before = lab.requests().len();

    lab.edit(json!({"replicas": 3})).await;
    let pods = lab.running(&["v1", "v1", "v1"]).await;
    lab.delete("v1", "Pod", pods[0].name()).await;
    lab.pods_where("its successor", |now| {
        now.len() == 3 && now.iter().all(|it| it.is_up() && it.uid() != pods[0].uid())
    })
    .await;
    lab.patch_pod(pods[1].name(), "v1").await.unwrap();

    let requests = lab.requests().split_off(before);
    assert!(requests.iter().any(|it| it.starts_with("get replicasets")), "{requests:?}");
    assert!(!requests.iter().any(|it| it.starts_with("list")), "{requests:?}");
}

async fn on_host_no_review_lists_all_the_pods(kind: Kind) {
    let lab =
        Lab::start_with(kind, json!({"replicas": 2}), json!({"updateStrategy": {"partition": 1}}))
            .await;
    lab.until("both replicas to watch the pods", async || {
        lab.requests().iter().filter(|it| it.starts_with("watch pods")).count() >= 2
    })
    .await;
    let before = lab.requests().len();
    lab.set_image("v2").await;
    lab.running(&["v1", "v2"]).await;
    lab.steer(json!({"paused": true})).await;
    for (replicas, tags) in [(3, &["v1", "v1", "v2"][..]), (0, &[])] {
        lab.edit(json!({"replicas": replicas})).await;
        lab.running(tags).await;
    }

    let requests = lab.requests().split_off(before);
    assert!(requests.iter().any(|it| it.starts_with("get upgradeledgers")), "no review read live");
    let is_narrow = |it: &str| ["added%3E", "in-flight"].iter().any(|label| it.contains(label));
    assert!(
        requests.iter().all(|it| !it.starts_with("list pods") || is_narrow(it)),
        "{requests:#?}"
    );
}

async fn surprising_policies_get_warnings() {
    let lab = Lab::disabled(Kind::StatefulSet).await;
    lab.apply(lab.kind.manifest(json!({"replicas": 1}))).await;
    let policy = lab.kind.policy(json!({}));
    let applied = lab.kubectl_with("apply -f -", &policy.to_string()).await;
    applied
        .assert_warns("is not enabled")
        .assert_warns("takes every pod of StatefulSet \"web\" down");

    let stored = async || lab.find("pitstop.dev/v1alpha1", "UpgradePolicy", "web").await.unwrap();
    lab.until("the status to say so", async || stored().await["status"]["phase"] == "Blocked")
        .await;
    assert_eq!(stored().await["spec"], policy["spec"]);
}

async fn a_service_in_ip_mode_is_seen_before_and_after_the_first_policy() {
    let lab = Lab::empty(Kind::StatefulSet).await;
    let annotations = json!({"service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": "ip"});
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 8080}]});
    lab.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "front", "annotations": annotations}, "spec": spec})).await;
    lab.deploy(json!({"replicas": 1})).await;
    let (policy, cause) =
        (lab.kind.policy(json!({})).to_string(), "ignores Ready (Service \"front\")");
    lab.kubectl_with("apply -f -", &policy).await.assert_warns(cause);
    lab.phase("Complete").await;
    lab.set_image("v2").await;
    lab.finishes_on("v2").await;
    assert_eq!(lab.history().await.deleted(), ["web-0"]);
}

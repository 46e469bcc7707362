//! One budget for app rollouts, sidecar rollouts and evictions.

use serde_json::json;

use crate::lab::{
    Kind::{Deployment, StatefulSet},
    Lab, Pod, meshed,
};

cluster_tests![
    evictions_and_two_rollouts_together_keep_to_the_disruption_budget,
    two_rollouts_get_one_turn_while_a_surplus_pod_leaves,
    a_budget_that_allows_no_disruption_rolls_natively,
    an_unused_manual_turn_gives_way_to_an_eviction,
];

async fn evictions_and_two_rollouts_together_keep_to_the_disruption_budget() {
    let lab = Lab::empty(StatefulSet).await;
    lab.deploy(json!({"replicas": 4, "podManagementPolicy": "Parallel", "template": meshed(&lab)}))
        .await;
    lab.govern(json!({"updateStrategy": {"maxUnavailable": 3}})).await;
    lab.protect(json!({"maxUnavailable": 1})).await;

    lab.set_image("v2").await;
    lab.upgrade_proxy("v2", json!({}), json!({"updateStrategy": {"maxUnavailable": 3}})).await;
    let evictions = async {
        // Each starts as a turn does, and keeps trying until it gets a disruption of its own.
        for victim in ["web-0", "web-1", "web-0"] {
            let has_work = |pods: &[Pod]| {
                pods.iter().any(|pod| {
                    pod.tag() == "v1" || pod.spec_of("proxy")["image"] == "demo.local/app:v1"
                })
            };
            lab.pods_where("a turn", |pods| pods.iter().any(Pod::has_turn) || !has_work(pods))
                .await;
            lab.until("an eviction", async || lab.evict(victim).await).await;
        }
    };
    tokio::join!(evictions, lab.sidecar_says("Complete", ""), lab.phase("Complete"));
    lab.running(&["v2"; 4]).await;

    assert_eq!(lab.history().await.most_down(), 1);
    lab.until("every reservation to be given back", async || {
        lab.budget().await["disruptionsAllowed"] == 1
    })
    .await;
}

async fn two_rollouts_get_one_turn_while_a_surplus_pod_leaves() {
    let lab = Lab::empty(Deployment).await;
    lab.deploy(json!({"replicas": 4, "template": meshed(&lab)})).await;
    lab.govern(json!({"updateStrategy": {"maxUnavailable": 1}})).await;
    let surplus = lab.pods().await.remove(0);
    let lingering = json!({"finalizers": ["example.com/linger"], "annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}});
    lab.patch("v1", "Pod", surplus.name(), json!({"metadata": lingering})).await.unwrap();
    lab.edit(json!({"replicas": 3})).await;
    lab.pods_where("the scale-down", |pods| pods.len() == 3).await;
    lab.forget().await;

    tokio::join!(lab.set_image("v2"), lab.upgrade_proxy("v2", json!({}), json!({})));
    lab.sidecar_says("Complete", "").await;
    let history = lab.finishes_in_place_on("v2", 1).await;
    assert!(history.moments().all(|pods| pods.iter().filter(|pod| pod.has_turn()).count() <= 1));
    lab.patch("v1", "Pod", surplus.name(), json!({"metadata": {"finalizers": null}}))
        .await
        .unwrap();
}

async fn a_budget_that_allows_no_disruption_rolls_natively() {
    let lab = Lab::start_with(Deployment, json!({"replicas": 2}), json!({})).await;
    lab.protect(json!({"minAvailable": 2})).await;
    let rehearse =
        async || lab.kubectl("set image {web} app=demo.local/app:v2 --dry-run=server").await.stderr;
    lab.until("a warning", async || {
        rehearse().await.contains("PodDisruptionBudget \"web\" allows no disruption")
    })
    .await;
    lab.set_image("v2").await;
    lab.finishes_on("v2").await;
    let history = lab.history().await;
    assert_eq!((history.created().len(), history.most_down()), (2, 0));
}

async fn an_unused_manual_turn_gives_way_to_an_eviction() {
    let lab =
        Lab::start_with(StatefulSet, json!({"replicas": 2}), json!({"trigger": "Manual"})).await;
    lab.protect(json!({"maxUnavailable": 1})).await;
    lab.set_image("v2").await;
    lab.says("Held", "web-1").await;
    assert!(lab.budget().await["disruptedPods"]["web-1"].is_string());

    lab.until("an eviction", async || lab.evict("web-0").await).await;
    assert!(!lab.pods().await.iter().any(Pod::has_turn));
}

//! Only the user lifts a hold, whatever Kubernetes' controllers do meanwhile.

use serde_json::json;

use crate::{
    canary::{Canary, Owner},
    lab::{Kind, Lab, Pod, and, app_with, image},
};

cluster_tests![
    a_deployment_with_no_history_keeps_its_canary_when_scaled_to_one_and_back,
    a_stateful_set_keeps_its_canary_when_scaled_to_one_and_back,
    a_sidecar_canary_outlasts_a_budget_that_allows_no_disruption,
    an_undo_reaches_a_daemon_sets_pod_that_came_back_with_a_new_toleration,
];
cluster_tests!(for deployment: Deployment, stateful_set: StatefulSet, daemon_set: DaemonSet => [
    a_workload_that_is_recreated_over_its_pods_keeps_its_canary,
    a_held_pod_comes_back_with_its_old_service_account_and_priority,
]);

async fn a_held_pod_comes_back_with_its_old_service_account_and_priority(kind: Kind) {
    let lab = Lab::start(kind, json!({"updateStrategy": {"paused": true}})).await;
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": lab.owned_metadata().await, "value": 7});
    lab.kubectl_with("apply -f -", &class.to_string()).await.assert_success();
    lab.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "new"}, "imagePullSecrets": [{"name": "new"}]})).await;
    let spec = json!({"serviceAccountName": "new", "priorityClassName": lab.namespace, "enableServiceLinks": false});
    lab.edit(json!({"template": {"spec": spec}})).await;
    lab.phase("Held").await;

    let before = lab.pods().await;
    lab.kubectl(&format!("delete pod {}", before[0].name())).await;
    let is_new = |uid: &str| before.iter().all(|it| it.uid() != uid);
    let after = lab.pod_where("its successor", |pod| is_new(pod.uid()) && pod.is_up()).await;
    let fields = [
        "serviceAccountName",
        "priorityClassName",
        "priority",
        "imagePullSecrets",
        "enableServiceLinks",
    ];
    for field in fields {
        assert_eq!(after.0["spec"][field], before[0].0["spec"][field], "{field}");
    }
    let volumes = [&after, &before[0]].map(|it| it.0["spec"]["volumes"].as_array().map(Vec::len));
    assert_eq!(volumes[0], volumes[1]);

    lab.steer(json!({"paused": false})).await;
    let is_upgraded = |pod: &Pod| pod.is_up() && pod.0["spec"]["priority"] == 7;
    lab.pods_where("the release", |pods| pods.len() == 3 && pods.iter().all(is_upgraded)).await;
}

async fn a_deployment_with_no_history_keeps_its_canary_when_scaled_to_one_and_back() {
    let spec = json!({"replicas": 4, "revisionHistoryLimit": 0});
    let canary = Canary::start(Owner::Policy, Kind::Deployment, spec).await;
    canary.scale_to_one_and_back().await;
    canary.promote_and_finish_in_place().await;
}

async fn a_stateful_set_keeps_its_canary_when_scaled_to_one_and_back() {
    let canary = Canary::start(Owner::Policy, Kind::StatefulSet, json!({"replicas": 4})).await;
    canary.scale_to_one_and_back().await;
    canary.promote_and_finish_in_place().await;
}

async fn a_workload_that_is_recreated_over_its_pods_keeps_its_canary(kind: Kind) {
    let canary = Canary::start(Owner::Policy, kind, json!({})).await;
    let lab = &canary.lab;
    lab.kubectl("delete {web} --cascade=orphan").await;
    let spec = and(canary.spec.clone(), app_with(json!({"image": image("v2")})));
    lab.apply(kind.manifest(spec)).await;

    canary.is_still_held().await;
    lab.history().await.assert_in_place();
    canary.promote_and_finish_in_place().await;
}

async fn a_sidecar_canary_outlasts_a_budget_that_allows_no_disruption() {
    let canary = Canary::start(Owner::SidecarUpgrade, Kind::Deployment, json!({})).await;
    let lab = &canary.lab;
    for allowed in [0, 1] {
        lab.protect(json!({"maxUnavailable": allowed})).await;
        lab.until("the budget to count", async || {
            let leaves_some_alone = lab.sidecar_says("Held", "").await["notUpgradable"] != 0;
            leaves_some_alone == (allowed == 0)
        })
        .await;
    }
    canary.is_still_held().await;
    canary.promote_and_finish_in_place().await;
}

async fn an_undo_reaches_a_daemon_sets_pod_that_came_back_with_a_new_toleration() {
    let lab = Lab::start(Kind::DaemonSet, json!({"updateStrategy": {"paused": true}})).await;
    // Only the ledger tells an undo from a release, and it may be in line behind another test's workloads.
    lab.until("the ledger", async || {
        !lab.list("pitstop.dev/v1alpha1", "UpgradeLedger").await.is_empty()
    })
    .await;
    let tolerations = json!([{"key": "example.com/new", "operator": "Exists"}]);
    lab.edit(json!({"template": {"spec": {"tolerations": tolerations}}})).await;
    lab.phase("Held").await;
    let has_it = |pod: &Pod| pod.0["spec"]["tolerations"].to_string().contains("example.com/new");
    lab.kubectl(&format!("delete pod {}", lab.pods().await[0].name())).await;
    lab.pod_where("its successor", |pod| has_it(pod) && pod.is_up()).await;

    lab.kubectl("rollout undo {web}").await;
    assert!(!lab.finishes_on("v1").await.iter().any(has_it));
}

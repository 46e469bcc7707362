//! What can go wrong inside a turn. The steps are the same for every kind, so these use a StatefulSet.

use kube::api::Patch;
use serde_json::json;

use crate::lab::{Kind::StatefulSet, Lab, Pod, and, app_with};

cluster_tests![
    another_tag_of_the_same_digest_finishes,
    on_host_a_digest_finishes_only_once_it_runs,
    with_no_pre_pull_a_missing_image_hurts_one_pod_which_recovers_in_place,
    other_writers_neither_reopen_the_gate_nor_lose_their_condition,
    a_refusal_by_another_policy_is_found_before_the_gate_closes,
    a_pod_that_leaves_its_workload_while_drained_gets_its_gate_back,
];

async fn another_tag_of_the_same_digest_finishes() {
    let spec = and(app_with(json!({"image": "demo.local/app:v2"})), json!({"replicas": 2}));
    let lab = Lab::start_with(StatefulSet, spec, json!({})).await;
    lab.set_image("v2-alias").await;
    lab.finishes_in_place_on("v2-alias", 1).await.assert_restarts("app", 1);
}

async fn on_host_a_digest_finishes_only_once_it_runs() {
    let lab = Lab::start(StatefulSet, json!({})).await;
    let digest = crate::lab::run(
        "skopeo",
        "inspect --tls-verify=false --format {{.Digest}} docker://localhost:5000/app:v2",
        "",
    )
    .await;
    let digest = digest.assert_success().stdout.trim().to_owned();
    lab.set_image(&format!("localhost:5000/app@{digest}")).await;
    lab.finishes_in_place_on(digest.trim_start_matches("sha256:"), 1)
        .await
        .assert_restarts("app", 1);
}

async fn with_no_pre_pull_a_missing_image_hurts_one_pod_which_recovers_in_place() {
    let lab = Lab::start(StatefulSet, json!({"prePull": {"enabled": false}})).await;
    for fix in ["v1", "v3"] {
        lab.set_image("localhost:5000/app:typo").await;
        lab.says("Blocked", "pod \"web-2\" is failing").await;
        lab.set_image(fix).await;
        let history = lab.finishes_in_place_on(fix, 1).await;
        assert_eq!(history.order_of(|pod| pod.tag() == "typo"), ["web-2"]);
    }
}

async fn other_writers_neither_reopen_the_gate_nor_lose_their_condition() {
    let lab = Lab::start_with(StatefulSet, json!({"replicas": 2}), json!({})).await;
    let pods = lab.api("v1", "Pod");
    let interfere = async {
        for round in 0..5000 {
            let condition = json!({"type": "example.com/other", "status": "True", "message": round.to_string()});
            let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
            pods.patch_status("web-1", &Default::default(), &patch).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(..120))).await;
        }
    };
    let upgrade = async {
        lab.pod_where("the other condition", |pod| pod.condition("example.com/other").is_some())
            .await;
        lab.forget().await;
        lab.set_image("v2").await;
        lab.pod_where("the next pod's turn", |pod| pod.name() == "web-0" && pod.has_turn()).await;
    };
    tokio::select! {
        () = interfere => panic!("the upgrade never got through"),
        () = upgrade => {}
    }
    let history = lab.finishes_in_place_on("v2", 1).await;
    assert_eq!(history.drains("web-1"), 1);
    for pod in history.states().filter(|pod| pod.name() == "web-1") {
        assert_eq!(pod.condition("example.com/other"), Some(true));
        let runs_old_container =
            pod.restarts("app") == 0 && pod.status_of("app")["state"]["running"].is_object();
        let is_out = pod.is_gated() || pod.condition("Ready") == Some(false);
        assert!(is_out || pod.tag() == "v1" || !runs_old_container, "{}", pod.0);
    }
}

async fn a_refusal_by_another_policy_is_found_before_the_gate_closes() {
    let lab = Lab::start(StatefulSet, json!({})).await;
    lab.forbid_v2("UPDATE", "set image pod/web-0 app=demo.local/app:v2").await;

    lab.set_image("v2").await;
    lab.says("Blocked", "v2 is not signed").await;
    assert_eq!(lab.history().await.most_down(), 0);

    lab.allow_v2().await;
    lab.finishes_in_place_on("v2", 1).await;
}

async fn a_pod_that_leaves_its_workload_while_drained_gets_its_gate_back() {
    let lab = Lab::start(StatefulSet, json!({"drain": {"seconds": 3600}})).await;
    lab.set_image("v2").await;
    lab.pod_where("a drained pod", Pod::is_gated).await;
    lab.kubectl("delete {web} --cascade=orphan --wait=false").await;
    lab.pods_where("every pod in service", |pods| {
        pods.iter().all(|pod| pod.is_up() && !pod.has_turn())
    })
    .await;
    lab.until("the ledger to go", async || {
        lab.list("pitstop.dev/v1alpha1", "UpgradeLedger").await.is_empty()
    })
    .await;
}

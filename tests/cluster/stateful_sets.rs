use serde_json::json;

use crate::lab::{Kind::StatefulSet, Lab, Pod};

cluster_tests![
    its_own_partition_is_honoured,
    on_delete_is_manual_unless_the_policy_says_automatic,
    a_scale_down_goes_through_a_hold_whose_refusals_reassure,
    a_pod_that_cannot_be_patched_back_is_created_once,
    with_no_rolling_update_block_a_low_ordinal_keeps_its_version_and_is_replaced_last,
];

async fn its_own_partition_is_honoured() {
    let own = |partition: u32| json!({"updateStrategy": {"rollingUpdate": {"partition": partition}}, "ordinals": {"start": 9}});
    let lab = Lab::start_with(StatefulSet, own(1), json!({})).await;
    lab.set_image("v2").await;
    lab.says("Held", "own partition is 1").await;
    assert_eq!(lab.history().await.order_of(|pod| pod.tag() == "v2"), ["web-11", "web-10"]);
    lab.rolled_out().await;

    lab.edit(own(0)).await;
    lab.finishes_in_place_on("v2", 1).await;
}

async fn on_delete_is_manual_unless_the_policy_says_automatic() {
    let lab = Lab::empty(StatefulSet).await;
    lab.apply(StatefulSet.manifest(json!({"updateStrategy": {"type": "OnDelete"}}))).await;
    lab.running(&["v1", "v1", "v1"]).await;
    lab.govern(json!({})).await;
    lab.set_image("v2").await;
    lab.says("Held", "the trigger is Manual: patch or delete pod \"web-2\"").await;

    lab.delete("v1", "Pod", "web-0").await;
    let pods = lab.running(&["v1", "v1", "v2"]).await;
    assert_eq!((pods[0].tag(), pods[0].restarts("app")), ("v2", 0));

    lab.forget().await;
    lab.apply(StatefulSet.policy(json!({"trigger": "Automatic"}))).await;
    lab.phase("Complete").await;
    lab.running(&["v2", "v2", "v2"]).await;
    lab.history().await.assert_in_place();
}

async fn a_scale_down_goes_through_a_hold_whose_refusals_reassure() {
    let lab = Lab::start(StatefulSet, json!({"updateStrategy": {"paused": true}})).await;
    lab.set_image("v2").await;
    let refusal = lab.poll("a refusal", async || lab.events("FailedDelete").await.pop()).await;
    assert!(refusal.contains("This refusal is expected"), "{refusal}");

    lab.edit(json!({"replicas": 1})).await;
    lab.running(&["v1"]).await;
    assert_eq!(lab.history().await.deleted(), ["web-2", "web-1"]);
}

async fn a_pod_that_cannot_be_patched_back_is_created_once() {
    let lab = Lab::start(StatefulSet, json!({"updateStrategy": {"paused": true}})).await;
    lab.edit_app(json!({"image": "demo.local/app:v2", "env": [{"name": "MODE", "value": "new"}]}))
        .await;
    lab.says("Held", "paused").await;
    lab.delete("v1", "Pod", "web-0").await;
    lab.running(&["v1", "v1", "v2"]).await;

    lab.steer(json!({"paused": false})).await;
    lab.finishes_on("v2").await;
    let history = lab.history().await;
    assert_eq!(history.created(), ["web-0", "web-2", "web-1"]);
    assert!(!history.states().any(Pod::is_in_flight));
}

async fn with_no_rolling_update_block_a_low_ordinal_keeps_its_version_and_is_replaced_last() {
    let bare = json!({"updateStrategy": {"type": "RollingUpdate"}});
    let lab = Lab::start_with(StatefulSet, bare, json!({"updateStrategy": {"partition": 2}})).await;
    let first = crate::every_kind::rank_pods(&lab).await.remove(0);
    lab.set_image("v2").await;
    lab.phase("Held").await;
    lab.forget().await;
    lab.delete("v1", "Pod", &first).await;
    lab.pod_where("its successor on v2", |pod| {
        pod.tag() == "v2" && pod.restarts("app") == 0 && pod.is_up()
    })
    .await;
    lab.steer(json!({"partition": 0})).await;
    lab.finishes_on("v2").await;
    assert!(lab.history().await.states().all(|pod| pod.name() != first || pod.tag() == "v2"));

    lab.forget().await;
    lab.kubectl("set env {web} MODE=new").await;
    lab.finishes_on("v2").await;
    assert_eq!(lab.history().await.deleted(), ["web-2", "web-1", "web-0"]);
}

//! What dry runs and reads show of a new pod.

use serde_json::{Value, json};

use crate::{
    lab::{
        Kind::{Deployment, StatefulSet},
        Lab, SYSTEM, and, app_with,
    },
    pulls::publish,
    restarts::apply_example,
};

cluster_tests![
    on_host_an_immutable_config_map_that_is_made_again_reaches_the_container,
    a_lone_pod_at_its_quota_keeps_its_device_and_gets_no_more_than_the_quota_allows,
    a_rule_that_refuses_only_pitstops_pods_lets_the_rollout_finish,
    a_misspelt_tag_at_a_pod_quota_takes_no_pod_down,
    deleting_an_immutable_secret_draws_a_warning,
];

async fn make_config_map(lab: &Lab, greeting: &str, immutable: bool) {
    lab.kubectl("delete configmap web --ignore-not-found").await;
    let data = json!({"GREETING": greeting});
    lab.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "immutable": immutable, "data": data})).await;
}

fn checksum(value: &str) -> Value {
    json!({"template": {"metadata": {"annotations": {"checksum/config": value}}}})
}

/// A StatefulSet's pod is gone before its successor starts, so no other keeps the kubelet's copy alive.
async fn on_host_an_immutable_config_map_that_is_made_again_reaches_the_container() {
    let lab = Lab::empty(StatefulSet).await;
    make_config_map(&lab, "first", true).await;
    let app =
        json!({"image": publish(&lab, "v1").await, "envFrom": [{"configMapRef": {"name": "web"}}]});
    lab.deploy(and(and(app_with(app), checksum("first")), json!({"replicas": 1}))).await;
    let rule =
        json!({"field": "metadata.annotations", "prefixes": ["checksum/"], "treatAs": "Restart"});
    lab.govern(json!({"changeRules": [rule]})).await;
    // Returns whether the pod was kept.
    let release = async |greeting: &str| {
        let before = lab.pods().await.remove(0);
        lab.edit(checksum(greeting)).await;
        let after = lab.finishes_on("v1").await.remove(0);
        assert_eq!(lab.exec(after.name(), "echo $GREETING").await, greeting);
        after.uid() == before.uid()
    };

    make_config_map(&lab, "second", true).await;
    assert!(!release("second").await);
    make_config_map(&lab, "third", false).await;
    assert!(!release("third").await);
    lab.patch("v1", "ConfigMap", "web", json!({"data": {"GREETING": "fourth"}})).await.unwrap();
    assert!(release("fourth").await);

    lab.forget().await;
    lab.kubectl("delete configmap web").await;
    lab.edit(checksum("fifth")).await;
    lab.says("Blocked", "ConfigMap \"web\" is missing").await;
    assert_eq!(lab.history().await.most_down(), 0);
}

async fn set_quota(lab: &Lab, hard: Value) {
    lab.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": {"hard": hard}})).await;
    let is_counted = async || {
        let quota = lab.find("v1", "ResourceQuota", "team").await.unwrap();
        quota["status"]["hard"] == hard && quota["status"]["used"]["pods"].is_string()
    };
    lab.until("the quota to count", is_counted).await;
}

/// The example is `InPlaceOnly`, so any doubt would block it.
async fn a_lone_pod_at_its_quota_keeps_its_device_and_gets_no_more_than_the_quota_allows() {
    let lab = Lab::empty(Deployment).await;
    let device = lab.offer_device(Some("1")).await;
    let resources = format!("limits: {{{device}: 1}}\n          requests: {{cpu: 10m}}");
    apply_example(&lab, "model-server", &[("limits: {nvidia.com/gpu: 1}", &resources)]).await;
    let quota = |pods: &str, devices: &str, cpu: &str| json!({"pods": pods, format!("requests.{device}"): devices, "requests.cpu": cpu});

    for (hard, tag) in [(quota("5", "1", "1"), "v2"), (quota("1", "2", "1"), "v3")] {
        set_quota(&lab, hard).await;
        lab.set_image(tag).await;
        lab.finishes_in_place_on(tag, 1).await;
    }

    lab.forget().await;
    set_quota(&lab, quota("1", "1", "10m")).await;
    lab.edit_app(json!({"resources": {"requests": {"cpu": "20m"}}})).await;
    lab.says("Blocked", "exceeded quota").await;
    assert_eq!(lab.pods().await[0].spec_of("app")["resources"]["requests"]["cpu"], "10m");
    lab.edit_app(json!({"resources": {"requests": {"cpu": "10m"}}})).await;
    lab.finishes_in_place_on("v3", 0).await;

    set_quota(&lab, quota("1", "0", "10m")).await;
    lab.set_image("v1").await;
    lab.says("Blocked", "could not show what a new pod would be").await;

    // What only the pod of a dry run shows is seen at the quota too.
    lab.patch("v1", "ServiceAccount", "default", json!({"imagePullSecrets": [{"name": "key"}]}))
        .await
        .unwrap();
    set_quota(&lab, quota("1", "1", "10m")).await;
    lab.says("Blocked", "the pull secret \"key\"").await;
    assert_eq!((lab.history().await.most_down(), lab.tags().await), (0, vec!["v3".into()]));
    lab.offer_device(None).await;
}

async fn a_misspelt_tag_at_a_pod_quota_takes_no_pod_down() {
    let policy = json!({"updateStrategy": {"maxUnavailable": 1}});
    let lab = Lab::start_with(Deployment, json!({"replicas": 2}), policy).await;
    set_quota(&lab, json!({"pods": "2"})).await;
    lab.set_image("typo").await;
    lab.says("Blocked", "exceeded quota").await;
    assert_eq!((lab.history().await.most_down(), lab.tags().await), (0, vec!["v1".into(); 2]));
}

async fn a_rule_that_refuses_only_pitstops_pods_lets_the_rollout_finish() {
    let lab = Lab::start_with(StatefulSet, json!({"replicas": 2}), json!({})).await;
    let from_a_controller = "request.userInfo.username.contains('controller')";
    let check = json!({"expression": from_a_controller, "message": "only controllers create pods"});
    lab.add_rule("CREATE", "pods", check, "Deny").await;
    let probe = async || lab.try_kubectl("run probe --image=any --dry-run=server").await.stderr;
    lab.until("it to bind", async || probe().await.contains("only controllers")).await;

    lab.set_image("v2").await;
    lab.finishes_on("v2").await;
    let history = lab.history().await;
    assert_eq!((history.deleted().len(), history.most_down()), (2, 1), "{}", history.timeline());
}

async fn deleting_an_immutable_secret_draws_a_warning() {
    let lab = Lab::empty(StatefulSet).await;
    for immutable in [true, false] {
        lab.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "immutable": immutable})).await;
        let warnings = lab.kubectl("delete secret key").await.stderr;
        assert_eq!(warnings.contains("this Secret is immutable"), immutable, "{warnings}");
    }
    let as_pitstop = format!("auth can-i get secrets --as system:serviceaccount:{SYSTEM}:pitstop");
    assert_eq!(lab.try_kubectl(&as_pitstop).await.stdout.trim(), "no");
}

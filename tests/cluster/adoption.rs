//! From a first look at a namespace to a default for it, and what a team can then do with its own rights.

use serde_json::{Value, json};

use crate::lab::{
    Kind::{Deployment, StatefulSet},
    Lab, Pod, SYSTEM, and, container, run,
};

cluster_tests![
    a_team_follows_and_steers_its_workload_under_a_cluster_policy,
    a_stateful_set_for_each_zone_goes_one_after_another,
];

const API: &str = "pitstop.dev/v1alpha1";

async fn a_team_follows_and_steers_its_workload_under_a_cluster_policy() {
    let lab = Lab::empty(Deployment).await;
    lab.deploy(json!({"replicas": 2})).await;
    lab.kubectl("create rolebinding team --clusterrole=edit --user=team").await;
    let mut config: Value =
        lab.kubectl("config view --raw --flatten -o json").await.stdout.parse().unwrap();
    config["users"][0]["user"]["as"] = "team".into();
    let team = async |command: &str| {
        lab.try_pitstop(&format!("{command} --kubeconfig /dev/stdin"), &config.to_string()).await
    };
    let namespaces = json!({"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}});
    let spec = json!({"namespaceSelector": namespaces, "steps": [{"upgrade": 1, "approval": true}], "drain": {"seconds": 1}, "fallback": {"after": "9m"}});
    let default = json!({"apiVersion": API, "kind": "ClusterUpgradePolicy", "metadata": lab.owned_metadata().await, "spec": spec});
    lab.kubectl_with("apply --as team -f -", &default.to_string())
        .await
        .assert_refused("forbidden");
    let invalid = and(default.clone(), json!({"spec": {"steps": [{"upgrade": 0}]}}));
    lab.kubectl_with("apply -f -", &invalid.to_string())
        .await
        .assert_refused("spec.steps[0].upgrade");
    lab.kubectl_with("apply -f -", &default.to_string()).await.assert_success();
    let name = format!("cluster-{}", lab.namespace);
    let copy = async || lab.find(API, "UpgradePolicy", &name).await.unwrap_or_default();
    lab.until("the copy to be in force", async || copy().await["status"]["phase"] == "Complete")
        .await;
    lab.forget().await;

    lab.set_image("v2").await;
    lab.until("the canary", async || {
        team("status deploy/web").await.stdout.contains("waits for approval")
    })
    .await;
    team("pause deployment/web").await.assert_success();
    lab.patch(API, "UpgradePolicy", &name, json!({"spec": {"drain": {"seconds": 9}}}))
        .await
        .unwrap();
    lab.until("the edit to be undone", async || copy().await["spec"]["drain"]["seconds"] == 1)
        .await;
    assert!(team("promote deployment/web").await.assert_success().stdout.contains("still paused"));
    team("resume deployment/web").await.assert_success();
    team("status deployment/web --watch --fail-on blocked --timeout {patience}")
        .await
        .assert_success();
    lab.history().await.assert_in_place();
    let events = lab.events("Upgraded").await;
    assert!(
        events[0].contains("in place to app=demo.local/app:v2, and was down for "),
        "{events:?}"
    );

    lab.set_image("crash").await;
    let blocked =
        team("status deployment/web --watch --fail-on blocked --timeout {patience}").await;
    assert_eq!(blocked.code, Some(3), "{blocked:?}");
    let history: Value =
        team("history deployment/web -o json").await.assert_success().stdout.parse().unwrap();
    let releases = history["rollouts"][0]["releases"].as_array().unwrap();
    assert_eq!(Vec::from_iter(releases.iter().map(|it| &it["outcome"])), ["Complete", "Underway"]);
    assert!(
        releases[0]["longestDownSeconds"].as_u64() >= Some(1) && releases[0]["method"] == "InPlace"
    );
    let assessed: Value = team("assess -o json").await.assert_success().stdout.parse().unwrap();
    assert_eq!(
        (&assessed["workloads"], &assessed["covered"][0]["name"]),
        (&json!([]), &json!("web"))
    );
    assert_eq!(team("assess --policies").await.assert_success().stdout, "");

    let foreseen =
        run(env!("CARGO_BIN_EXE_pitstop"), &format!("hand-back --dry-run -n {SYSTEM}"), "").await;
    assert!(foreseen.assert_success().stdout.contains("Workloads that would be handed back"));
    let as_pitstop =
        format!("create --dry-run=server --as system:serviceaccount:{SYSTEM}:pitstop -f -");
    lab.kubectl_with(&as_pitstop, &lab.kind.policy(json!({})).to_string())
        .await
        .assert_refused("only the copies");

    lab.apply(lab.kind.policy(json!({}))).await;
    lab.set_image("v3").await;
    lab.finishes_in_place_on("v3", 1).await;
    lab.enable(false).await;
    lab.until("the copy to go", async || copy().await.is_null()).await;
}

async fn a_stateful_set_for_each_zone_goes_one_after_another() {
    let lab = Lab::empty(StatefulSet).await;
    let release = async |name: &str, zone: &str, tag: &str| {
        let labels = json!({"app": "web", "zone": zone});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container("app", tag)]}});
        let spec =
            json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template});
        lab.apply(and(
            lab.kind.manifest(spec),
            json!({"metadata": {"name": name, "labels": labels}}),
        ))
        .await;
    };
    release("first", "a", "v1").await;
    release("web", "b", "v1").await;
    lab.running(&["v1"; 4]).await;
    lab.govern(
        json!({"targetRef": null, "workloadSelector": {}, "workloadOrder": {"label": "zone"}}),
    )
    .await;

    release("web", "b", "v2").await;
    lab.pod_where("the later group to begin", Pod::has_turn).await;
    release("first", "a", "v2").await;
    lab.running(&["v2"; 4]).await;
    let history = lab.history().await;
    history.assert_in_place();
    assert_eq!(history.most_down(), 1, "{}", history.timeline());
}

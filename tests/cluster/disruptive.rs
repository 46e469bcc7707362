//! Tests that disturb the nodes or Pitstop itself. Each puts back what it found.

use futures::future::join_all;
use serde_json::{Value, json};

use crate::{
    every_kind::{assert_kubernetes_finishes, stop_mid_rollout},
    lab::{Kind, Lab, Pod, SYSTEM, run},
};

cluster_tests![
    a_daemon_set_survives_a_cordon_taints_and_a_deleted_node,
    a_daemon_set_names_its_pod_on_a_dead_node_and_finishes_the_rest,
    uninstalling_mid_rollout_lets_kubernetes_finish,
    release_works_with_the_server_dead_and_a_pod_in_flight,
    the_documented_kubectl_commands_release_everything,
    rollouts_resume_when_the_leader_goes,
    a_blanked_ca_bundle_is_repaired_and_mounted_certificates_work,
];

const KINDS: [Kind; 3] = [Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet];

async fn kubectl(arguments: &str) -> String {
    run("kubectl", &format!("-n {SYSTEM} {arguments}"), "").await.assert_success().stdout
}

async fn installed_values() -> String {
    run("helm", &format!("get values pitstop -n {SYSTEM} -o json"), "")
        .await
        .assert_success()
        .stdout
}

/// Returns once only the new replicas run, and they answer.
async fn install(values: &str) {
    let arguments = format!(
        "upgrade --install pitstop charts/pitstop -n {SYSTEM} --wait --force-conflicts -f -"
    );
    run("helm", &arguments, values).await.assert_success();
    let lab = Lab::empty(Kind::Deployment).await;
    let replicas = async || {
        kubectl("get pods -l app.kubernetes.io/component=server -o name").await.lines().count()
    };
    lab.until("the old replicas to go", async || replicas().await == 2).await;
}

async fn a_daemon_set_survives_a_cordon_taints_and_a_deleted_node() {
    let lab = Lab::start(Kind::DaemonSet, json!({"updateStrategy": {"partition": 2}})).await;
    lab.set_image("v2").await;
    lab.phase("Held").await;
    let held: Vec<_> = lab.pods().await.into_iter().filter(|pod| pod.tag() == "v1").collect();
    let (cordoned, lost) = (held[0].node(), held[1].node());
    let is_on = |node: &str, pods: &[Pod]| pods.iter().any(|pod| pod.node() == node);
    lab.steer(json!({"paused": true})).await;
    kubectl(&format!("cordon {cordoned}")).await;

    kubectl(&format!("taint node {lost} test=yes:NoExecute")).await;
    lab.pods_where("the tainted node's pod to go", |pods| !is_on(lost, pods)).await;
    kubectl(&format!("taint node {lost} test-")).await;
    lab.running(&["v1", "v1", "v2"]).await;

    let node = lab.find("v1", "Node", lost).await.unwrap();
    lab.delete("v1", "Node", lost).await;
    lab.pods_where("the deleted node's pod to go", |pods| !is_on(lost, pods)).await;
    lab.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": lost, "labels": node["metadata"]["labels"]}})).await;
    lab.running(&["v1", "v1", "v2"]).await;

    // The controller no longer counts this node's pod, and Pitstop upgrades it all the same.
    kubectl(&format!("taint node {lost} test=yes:NoSchedule")).await;
    lab.forget().await;
    lab.steer(json!({"paused": false, "partition": 0})).await;
    lab.running(&["v2", "v2", "v2"]).await;
    lab.finishes_in_place_on("v2", 1).await;
    kubectl(&format!("taint node {lost} test-")).await;
    kubectl(&format!("uncordon {cordoned}")).await;
}

async fn a_daemon_set_names_its_pod_on_a_dead_node_and_finishes_the_rest() {
    let tolerant = json!({"template": {"spec": {"tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}, {"key": "node.kubernetes.io/unreachable", "operator": "Exists"}]}}});
    let lab = Lab::start_with(Kind::DaemonSet, tolerant, json!({})).await;
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": lab.owned_metadata().await,
        "status": {"capacity": {"pods": "10"}, "conditions": [{"type": "Ready", "status": "False"}]},
    });
    lab.kubectl_with("create -f -", &node.to_string()).await.assert_success();
    let stranded = lab.pod_where("a pod on the dead node", |pod| pod.node() == lab.namespace).await;

    lab.set_image("v2").await;
    lab.says("Blocked", &format!("pod {:?} is not ready, which leaves no budget", stranded.name()))
        .await;
    lab.steer(json!({"maxUnavailable": 2})).await;
    let status = lab
        .says("Blocked", &format!("pod {:?} cannot be upgraded: its node", stranded.name()))
        .await;
    assert_eq!((&status["updated"], &status["notUpgradable"]), (&json!(3), &json!(1)));

    lab.delete("v1", "Node", &lab.namespace).await;
    lab.running(&["v2", "v2", "v2"]).await;
    lab.kubectl(&format!("delete pod {} --force --ignore-not-found", stranded.name())).await;
}

/// Stops a rollout of each kind halfway, and expects Kubernetes to finish them after `let_go`.
async fn assert_released_by(let_go: impl Future<Output = ()>) {
    let values = installed_values().await;
    let rollouts = join_all(KINDS.map(stop_mid_rollout)).await;
    let_go.await;
    join_all(rollouts.iter().map(|(lab, upgraded)| assert_kubernetes_finishes(lab, upgraded)))
        .await;
    install(&values).await;
}

async fn uninstalling_mid_rollout_lets_kubernetes_finish() {
    assert_released_by(async {
        run("helm", &format!("uninstall pitstop -n {SYSTEM} --wait"), "").await.assert_success();
    })
    .await;
}

async fn the_documented_kubectl_commands_release_everything() {
    let (_, section) =
        include_str!("../../docs/operating.md").split_once("### With kubectl alone").unwrap();
    let script = section.split("```").nth(1).unwrap().trim_start_matches("sh");
    assert_released_by(async {
        run("sh", "-e", script).await.assert_success();
    })
    .await;
}

async fn kill_server(lab: &Lab) {
    kubectl("scale deployment pitstop --replicas=0").await;
    kubectl("delete pods -l app.kubernetes.io/component=server --grace-period=1").await;
    lab.until("the webhooks to fail open", async || {
        lab.rehearse_pod().await["spec"]["readinessGates"].is_null()
    })
    .await;
}

async fn release_works_with_the_server_dead_and_a_pod_in_flight() {
    let values = installed_values().await;
    // The old container ignores its signal, which keeps the pod in flight.
    let mut spec =
        crate::lab::app_with(json!({"command": ["httpd", "-f", "-p", "8080", "-h", "/www"]}));
    spec["template"]["spec"]["terminationGracePeriodSeconds"] = 25.into();
    let lab = Lab::start_with(Kind::Deployment, spec, json!({})).await;
    lab.set_image("v2").await;
    let in_flight = lab.pod_where("a pod in flight", Pod::is_in_flight).await;
    kill_server(&lab).await;
    lab.kubectl("rollout undo {web}").await;

    let released = run(env!("CARGO_BIN_EXE_pitstop"), &format!("release -n {SYSTEM} -o json"), "")
        .await
        .assert_success();
    assert_eq!(released.stdout.parse::<Value>().unwrap()["podsDeleted"], 1);
    assert!(lab.running(&["v1", "v1", "v1"]).await.iter().all(|pod| pod.uid() != in_flight.uid()));
    lab.rolled_out().await;
    install(&values).await;
}

async fn rollouts_resume_when_the_leader_goes() {
    let labs = join_all(KINDS.map(|kind| Lab::start(kind, json!({})))).await;
    join_all(labs.iter().map(|lab| lab.set_image("v2"))).await;
    labs[0].pod_where("a pod in flight", Pod::is_in_flight).await;
    let leader = kubectl("get lease pitstop -o jsonpath={.spec.holderIdentity}").await;
    kubectl(&format!("delete pod {leader}")).await;
    for history in join_all(labs.iter().map(|lab| lab.finishes_in_place_on("v2", 1))).await {
        history.assert_restarts("app", 1);
    }
}

async fn a_blanked_ca_bundle_is_repaired_and_mounted_certificates_work() {
    let values = installed_values().await;
    let lab = Lab::empty(Kind::Deployment).await;
    let bundle = async || {
        kubectl("get mutatingwebhookconfiguration pitstop -o jsonpath={.webhooks[0].clientConfig.caBundle}").await
    };
    let own = kubectl(r"get secret pitstop-tls -o jsonpath={.data.ca\.crt}").await;
    kubectl(r#"patch mutatingwebhookconfiguration pitstop --type=json -p [{"op":"remove","path":"/webhooks/0/clientConfig/caBundle"}]"#).await;
    lab.until("the repair", async || bundle().await == own).await;

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().display();
    run("certs/generate", &format!("{SYSTEM} {path}"), "").await.assert_success();
    kubectl(&format!("create secret tls mine --cert {path}/tls.crt --key {path}/tls.key")).await;
    let ca = std::fs::read_to_string(folder.path().join("ca.crt")).unwrap();
    let certificates =
        json!({"certificates": {"source": "Secret", "secretName": "mine", "caBundle": ca}});
    install(&crate::lab::and(values.parse().unwrap(), certificates).to_string()).await;
    assert_ne!(bundle().await, own);
    lab.apply(lab.kind.policy(json!({}))).await;

    install(&values).await;
    kubectl("delete secret mine").await;
}

//! What holds alike for Deployments, StatefulSets and DaemonSets. Most run here for one kind, and are scripted for all.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde_json::{Value, json};

use crate::lab::{Kind, Lab, Pod, SYSTEM, container, image, run};

cluster_tests!(for deployment: Deployment => [
    a_new_image_restarts_only_its_container_and_keeps_the_pod,
    helm_upgrades_the_version_label_and_the_image_in_place,
    deleting_the_policy_lets_kubernetes_finish,
    a_client_of_the_service_loses_no_request,
    three_versions_at_once_finish_with_no_revision_history,
]);
cluster_tests!(for stateful_set: StatefulSet => [
    a_new_image_restarts_only_its_container_and_keeps_the_pod,
    undo_goes_in_place_after_and_during_a_rollout_and_past_a_partition,
    a_manual_trigger_admits_only_the_pod_whose_turn_it_is,
    unlabelling_the_namespace_lets_kubernetes_finish,
]);
cluster_tests!(for daemon_set: DaemonSet => [
    a_new_image_restarts_only_its_container_and_keeps_the_pod,
    priority_orders_the_pods_and_a_partition_holds_them,
    twenty_patches_at_once_get_no_more_than_the_budget,
]);

async fn a_new_image_restarts_only_its_container_and_keeps_the_pod(kind: Kind) {
    let mut app = container("app", "v1");
    app["volumeMounts"] = json!([{"name": "scratch", "mountPath": "/scratch"}]);
    let pod = json!({"containers": [container("logs", "v1"), app], "volumes": [{"name": "scratch", "emptyDir": {}}]});
    let lab = Lab::start_with(kind, json!({"template": {"spec": pod}}), json!({})).await;
    let name = lab.pods().await[0].name().to_owned();
    lab.exec(&name, "echo kept > /scratch/file").await;
    let mut spec = lab.workload().await["spec"].clone();

    let applied = lab.kubectl("set image {web} app=demo.local/app:v2").await;
    let history = lab.finishes_in_place_on("v2", 1).await;

    assert_eq!(applied.stderr, "");
    history.assert_restarts("app", 1);
    history.assert_restarts("logs", 0);
    assert_eq!(
        lab.exec(&name, "cat /scratch/file /www/index.html").await,
        "kept\ndemo.local/app:v2"
    );
    spec["template"]["spec"]["containers"][1]["image"] = image("v2").into();
    assert_eq!(lab.workload().await["spec"], spec);
    lab.until("an event for each pod", async || lab.events("Upgraded").await.len() == 3).await;
}

/// Has the pods go in the order second, first, third by name, which is no kind's default. Returns that order.
pub async fn rank_pods(lab: &Lab) -> Vec<String> {
    let pods = lab.pods().await;
    let order: Vec<String> = [1, 0, 2].map(|index| pods[index].name().into()).into();
    lab.label_pod(&order[0], "role", "canary").await;
    lab.label_pod(&order[1], "role", "follower").await;
    let weight =
        |weight, role| json!({"weight": weight, "matchSelector": {"matchLabels": {"role": role}}});
    lab.steer(json!({"priorityStrategy": {"weightPriority": [weight(100, "canary"), weight(50, "follower")]}})).await;
    order
}

async fn priority_orders_the_pods_and_a_partition_holds_them(kind: Kind) {
    let lab = Lab::start(kind, json!({"updateStrategy": {"partition": 2}})).await;
    let order = rank_pods(&lab).await;

    lab.set_image("v2").await;
    let status = lab.says("Held", "partition is 2").await;
    assert_eq!((&status["pods"], &status["updated"]), (&json!(3), &json!(1)));
    assert_eq!(lab.tags().await, ["v1", "v1", "v2"]);
    lab.try_kubectl("rollout status {web} --timeout=1s").await.assert_refused("timed out");
    let plan =
        run(env!("CARGO_BIN_EXE_pitstop"), &format!("plan -n {} -o json", lab.namespace), "").await;
    let plan: Value = plan.assert_success().stdout.parse().unwrap();
    let waiting: Vec<_> =
        order[1..].iter().map(|name| json!({"namespace": lab.namespace, "name": name})).collect();
    assert_eq!(
        (&plan["rollouts"][0]["order"], &plan["rollouts"][0]["next"]),
        (&json!(waiting), &json!([]))
    );

    lab.steer(json!({"partition": 0})).await;
    let history = lab.finishes_in_place_on("v2", 1).await;
    assert_eq!(history.order_of(|pod| pod.tag() == "v2"), order);
}

async fn helm_upgrades_the_version_label_and_the_image_in_place(kind: Kind) {
    let lab = Lab::empty(kind).await;
    let helm = async |version: &str| {
        let values = format!("kind={},version={version}", kind.name());
        let arguments = format!(
            "upgrade --install web tests/fixtures/web -n {} --wait --set {values}",
            lab.namespace
        );
        run("helm", &arguments, "").await.assert_success();
    };
    helm("v1").await;
    lab.phase("Complete").await;
    lab.forget().await;

    helm("v2").await;
    let pods = lab.pods().await;
    lab.assert_all_run("v2", &pods).await;
    assert!(pods.iter().all(|pod| pod.label("app.kubernetes.io/version") == "v2"));
    lab.finishes_in_place_on("v2", 1).await.assert_restarts("app", 1);
}

async fn undo_goes_in_place_after_and_during_a_rollout_and_past_a_partition(kind: Kind) {
    let lab = Lab::start(kind, json!({})).await;
    lab.set_image("v2").await;
    lab.finishes_on("v2").await;
    lab.kubectl("rollout undo {web}").await;
    lab.finishes_on("v1").await;

    lab.steer(json!({"partition": 1})).await;
    lab.set_image("v3").await;
    lab.pod_where("a pod on v3", |pod| pod.tag() == "v3").await;
    lab.kubectl("rollout undo {web}").await;
    lab.finishes_on("v1").await;

    lab.steer(json!({"partition": 2})).await;
    lab.set_image("v2").await;
    lab.phase("Held").await;
    lab.kubectl("rollout undo {web}").await;
    lab.finishes_in_place_on("v1", 1).await;
}

/// One pod is upgraded, and the next has just left service for a drain that would outlast the test.
/// A Deployment has a stand-in for it.
pub async fn stop_mid_rollout(kind: Kind) -> (Lab, Pod) {
    let lab = Lab::start(kind, json!({"updateStrategy": {"partition": 2}})).await;
    lab.set_image("v2").await;
    lab.phase("Held").await;
    let upgraded = lab.pod_where("the upgraded pod", |pod| pod.tag() == "v2").await;
    lab.apply(kind.policy(json!({"drain": {"seconds": 3600}}))).await;
    lab.pod_where("a drained pod", |pod| pod.is_gated() && pod.condition("Ready") == Some(false))
        .await;
    assert_eq!(lab.pods().await.len(), if kind == Kind::Deployment { 4 } else { 3 });
    (lab, upgraded)
}

pub async fn assert_kubernetes_finishes(lab: &Lab, upgraded: &Pod) {
    lab.rolled_out().await;
    let pods = lab.running(&["v2", "v2", "v2"]).await;
    assert!(pods.iter().any(|pod| pod.uid() == upgraded.uid() && pod.restarts("app") == 1));
    assert!(!pods.iter().any(|pod| pod.has_turn() || pod.is_in_flight()));
    lab.until("the ledger to go", async || {
        lab.list("pitstop.dev/v1alpha1", "UpgradeLedger").await.is_empty()
    })
    .await;
}

async fn deleting_the_policy_lets_kubernetes_finish(kind: Kind) {
    let (lab, upgraded) = stop_mid_rollout(kind).await;
    lab.delete("pitstop.dev/v1alpha1", "UpgradePolicy", "web").await;
    assert_kubernetes_finishes(&lab, &upgraded).await;
    let history = lab.history_with_stand_ins().await;
    assert_eq!(history.most_down(), 0, "{}", history.timeline());
}

async fn unlabelling_the_namespace_lets_kubernetes_finish(kind: Kind) {
    let (lab, upgraded) = stop_mid_rollout(kind).await;
    lab.enable(false).await;
    assert_kubernetes_finishes(&lab, &upgraded).await;
}

async fn a_manual_trigger_admits_only_the_pod_whose_turn_it_is(kind: Kind) {
    // With no pulls going on, nothing else changes the ledger while the dry run is checked.
    let lab = Lab::start(kind, json!({"trigger": "Manual", "prePull": {"enabled": false}})).await;
    let order = rank_pods(&lab).await;
    lab.set_image("v2").await;
    let status = lab.says("Held", &order[0]).await;
    assert_eq!(status["workloads"][0]["next"], json!([order[0]]));

    let refusal = lab.patch_pod(&order[2], "v2").await.unwrap_err();
    let place = format!(
        "pod {:?} is 3rd in line under UpgradePolicy \"web\"; next is {:?} (weight 100: role=canary)",
        order[2], order[0]
    );
    assert!(refusal.ends_with(&place), "{refusal}");

    let stored = async || {
        (
            lab.find("v1", "Pod", &order[0]).await,
            lab.list("pitstop.dev/v1alpha1", "UpgradeLedger").await,
        )
    };
    let before = stored().await;
    let tried = lab
        .kubectl(&format!(
            "set image pod/{} app=demo.local/app:v2 --dry-run=server -o json",
            order[0]
        ))
        .await;
    assert!(Pod(tried.stdout.parse().unwrap()).is_in_flight());
    assert_eq!(stored().await, before);

    lab.patch_pod(&order[0], "v2").await.unwrap();
    lab.says("Held", &order[1]).await;
    lab.delete("v1", "Pod", &order[1]).await;
    lab.says("Held", &order[2]).await;
    lab.patch_pod(&order[2], "v2").await.unwrap();
    lab.finishes_on("v2").await;
    let history = lab.history().await;
    assert_eq!((history.deleted(), history.most_down()), (vec![order[1].clone()], 1));
    assert!(!history.states().any(Pod::is_gated));
}

async fn twenty_patches_at_once_get_no_more_than_the_budget(kind: Kind) {
    let lab =
        Lab::start(kind, json!({"trigger": "Manual", "updateStrategy": {"maxUnavailable": 2}}))
            .await;
    // Its pods never come back, so no budget is freed however long the patches take.
    lab.set_image("crash").await;
    lab.status_where("both grants", |status| status["workloads"][0]["next"][1].is_string()).await;
    let pods = lab.pods().await;

    let replicas_that_refused = async || {
        let logs =
            format!("-n {SYSTEM} logs -l app.kubernetes.io/component=server --prefix --tail=-1");
        let logs = run("kubectl", &logs, "").await.stdout;
        let refusals =
            logs.lines().filter(|line| line.contains(&lab.namespace) && line.contains("in line"));
        refusals
            .filter_map(|line| line.split_once(' '))
            .map(|(pod, _)| pod)
            .collect::<BTreeSet<_>>()
            .len()
    };
    lab.until("a burst through both replicas", async || {
        let patches = pods
            .iter()
            .cycle()
            .take(20)
            .map(async |pod| lab.patch_pod(pod.name(), "crash").await.map(|()| pod.name()));
        let admitted: BTreeSet<_> = join_all(patches).await.into_iter().flatten().collect();
        assert_eq!(admitted.len(), 2, "{admitted:?}");
        replicas_that_refused().await == 2
    })
    .await;
    assert_eq!(lab.history().await.order_of(|pod| pod.tag() == "crash").len(), 2);
}

async fn a_client_of_the_service_loses_no_request(kind: Kind) {
    let lab = Lab::start(kind, json!({"drain": null})).await;
    lab.start_client().await;

    lab.set_image("v2").await;
    lab.finishes_in_place_on("v2", 1).await;
    assert_eq!(lab.answers().await, [image("v1"), image("v2")]);
}

async fn three_versions_at_once_finish_with_no_revision_history(kind: Kind) {
    let lab = Lab::start_with(
        kind,
        json!({"revisionHistoryLimit": 0}),
        json!({"updateStrategy": {"partition": 1}}),
    )
    .await;
    lab.set_image("v2").await;
    lab.phase("Held").await;
    let canary = lab.pod_where("a pod on v2", |pod| pod.tag() == "v2").await;
    lab.label_pod(canary.name(), "canary", "true").await;
    lab.steer(json!({"paused": true})).await;
    lab.set_image("v3").await;
    lab.says("Held", "paused").await;
    lab.steer(
        json!({"paused": false, "partition": 0, "selector": {"matchLabels": {"canary": "true"}}}),
    )
    .await;
    lab.running(&["v1", "v2", "v3"]).await;
    lab.says("Held", "selector").await;

    lab.steer(json!({"selector": null})).await;
    lab.finishes_in_place_on("v3", 1).await;
}

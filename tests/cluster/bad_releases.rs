//! A release goes wrong, or the cluster does, and no fewer pods serve than under Kubernetes alone.

use serde_json::json;

use crate::lab::{
    Kind::{Deployment, StatefulSet},
    Lab, Pod, image, webhook,
};

cluster_tests![
    three_pods_serve_through_a_good_release_a_crashing_one_and_its_undo,
    a_crashing_release_stops_for_good_and_runs_into_the_deadline,
    on_host_a_webhook_that_stays_down_gets_the_pods_replaced,
];

async fn three_pods_serve_through_a_good_release_a_crashing_one_and_its_undo() {
    let lab = Lab::start(Deployment, json!({"drain": null})).await;
    let identities = |pods: &[Pod]| Vec::from_iter(pods.iter().map(|it| it.uid().to_owned()));
    let (before, available) = (identities(&lab.pods().await), lab.condition("Available").await);
    lab.start_client().await;

    lab.set_image("v2").await;
    lab.finishes_on("v2").await;
    assert_eq!(identities(&lab.pods().await), before);
    lab.set_image("crash").await;
    lab.says("Blocked", "is failing").await;
    lab.kubectl("rollout undo {web}").await;
    lab.finishes_on("v2").await;

    let history = lab.history_with_stand_ins().await;
    assert_eq!((history.most_down(), history.most_pods()), (0, 4), "{}", history.timeline());
    assert_eq!(identities(&history.current()), before);
    assert_eq!(lab.condition("Available").await, available);
    assert_eq!(lab.answers().await, [image("v1"), image("v2")]);
}

async fn a_crashing_release_stops_for_good_and_runs_into_the_deadline() {
    let lab = Lab::empty(Deployment).await;
    lab.deploy(json!({})).await;
    lab.edit(json!({"progressDeadlineSeconds": 40})).await;
    lab.govern(json!({"updateStrategy": {"maxUnavailable": 1}, "fallback": {"after": "10s"}}))
        .await;
    lab.set_image("crash").await;
    lab.try_kubectl("rollout status {web} --timeout={patience}")
        .await
        .assert_refused("exceeded its progress deadline");
    lab.phase("Blocked").await;

    // One was tried in place, and one new pod has shown that the release is at fault.
    let history = lab.history_with_stand_ins().await;
    let hurt = history.order_of(|pod| pod.tag() == "crash");
    assert_eq!((hurt.len(), history.most_down()), (2, 1), "{}", history.timeline());
    assert_eq!(lab.events("Upgraded").await, [""; 0]);
    let [replacing] = &lab.events("Replacing").await[..] else {
        panic!("expected one replacement")
    };
    assert!(replacing.contains(&hurt[0]) && replacing.contains("because"), "{replacing}");
}

async fn on_host_a_webhook_that_stays_down_gets_the_pods_replaced() {
    let policy = json!({"fallback": {"action": "Block"}, "prePull": {"enabled": false}});
    let lab = Lab::start_with(StatefulSet, json!({"replicas": 2}), policy).await;
    webhook::down(&lab, "web-0").await;
    lab.set_image("v2").await;
    lab.says("Blocked", "failed calling webhook").await;
    assert_eq!(lab.history().await.most_down(), 0);

    lab.amend(json!({"fallback": {"action": null, "after": "3s"}})).await;
    lab.finishes_on("v2").await;
    let history = lab.history().await;
    assert_eq!((history.deleted().len(), history.most_down()), (2, 1));
    webhook::remove(&lab).await;
}

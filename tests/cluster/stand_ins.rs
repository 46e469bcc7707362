//! A Deployment's extra pods. `every_kind` and `disruptive` see one go with its policy, and with Pitstop.

use serde_json::{Value, json};

use crate::lab::{Kind::Deployment, Lab, Pod};

cluster_tests![
    a_lone_pod_gets_one_that_is_listed_and_leaves_with_an_undo,
    at_a_quota_the_rollout_waits_for_one_as_kubernetes_does,
];

async fn a_lone_pod_gets_one_that_is_listed_and_leaves_with_an_undo() {
    let policy = json!({"updateStrategy": {"maxSurge": 1}, "drain": {"seconds": 3600}});
    let lab = Lab::start_with(Deployment, json!({"replicas": 1}), policy).await;
    lab.set_image("v2").await;
    lab.pod_where("the drain", Pod::is_gated).await;
    let stand_in = lab.pod_where("the stand-in", Pod::is_up).await;
    assert_eq!(stand_in.tag(), "v2");

    lab.status_where("it to be counted", |status| status["workloads"][0]["standIns"] == 1).await;
    let plan: Value = lab.pitstop("plan -o json").await.stdout.parse().unwrap();
    assert_eq!(plan["rollouts"][0]["standIns"][0]["name"], stand_in.name(), "{plan}");
    let status = lab.pitstop("status web").await.stdout;
    let is_its_row = |row: &str| row.contains("covering") && row.contains(stand_in.name());
    assert!(status.lines().any(is_its_row), "{status}");

    lab.kubectl("rollout undo {web}").await;
    lab.pod_where("its drain", |pod| pod.uid() == stand_in.uid() && pod.is_gated()).await;
    lab.amend(json!({"drain": {"seconds": 1}})).await;
    lab.finishes_in_place_on("v1", 1).await.assert_restarts("app", 0);
    let history = lab.history_with_stand_ins().await;
    assert_eq!((history.most_down(), history.deleted()), (0, vec![stand_in.name().into()]));
}

async fn at_a_quota_the_rollout_waits_for_one_as_kubernetes_does() {
    let lab = Lab::start_with(Deployment, json!({"replicas": 2}), json!({})).await;
    lab.kubectl("create quota pods --hard=pods=2").await;
    let is_full = async || {
        let answer = lab.try_kubectl("run probe --image=demo.local/app:v1 --dry-run=server").await;
        answer.stderr.contains("exceeded quota")
    };
    lab.until("the quota to count", is_full).await;

    lab.set_image("v2").await;
    lab.says("Blocked", "exceeded quota").await;
    assert_eq!(lab.tags().await, ["v1"; 2]);

    lab.kubectl("delete quota pods").await;
    lab.finishes_in_place_on("v2", 1).await.assert_restarts("app", 1);
    assert_eq!(lab.history_with_stand_ins().await.most_down(), 0);
}

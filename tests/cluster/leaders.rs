//! `leader`, `beforeDrain` and the right to run commands. The pod that has the file /tmp/leads leads.

use serde_json::{Value, json};

use crate::lab::{Kind, Lab, SYSTEM};

cluster_tests![
    a_leader_that_moves_in_mid_rollout_still_goes_last,
    only_those_who_may_exec_give_a_policy_a_command
];

/// Its hook notes each start, and ends once there is a file /tmp/go.
pub async fn led_by(kind: Kind, index: usize, more: Value) -> Lab {
    let step_down =
        "echo started >>/tmp/runs; until test -e /tmp/go; do usleep 200000; done; rm /tmp/leads";
    let policy = json!({
        "updateStrategy": {"maxUnavailable": 1},
        "leader": {"exec": {"command": ["test", "-e", "/tmp/leads"]}},
        "hooks": {"beforeDrain": {"exec": {"command": ["sh", "-c", step_down]}}},
    });
    let lab = Lab::start_with(kind, json!({"replicas": 3}), crate::lab::and(policy, more)).await;
    lab.exec(lab.pods().await[index].name(), "touch /tmp/leads").await;
    lab
}

/// Once the hook of `from` has started.
pub async fn hand_over(lab: &Lab, from: &str, to: &str) {
    assert_eq!(lab.exec(from, "cat /tmp/runs; touch /tmp/go").await, "started");
    lab.exec(to, "touch /tmp/leads").await;
}

pub async fn hook_starts(lab: &Lab, pod: &str) {
    lab.until("the hook to start", async || {
        !lab.exec(pod, "cat /tmp/runs || true").await.is_empty()
    })
    .await;
}

async fn a_leader_that_moves_in_mid_rollout_still_goes_last() {
    let lab =
        led_by(Kind::StatefulSet, 2, json!({"steps": [{"upgrade": 1, "approval": true}]})).await;
    lab.set_image("v2").await;
    lab.running(&["v1", "v1", "v2"]).await;
    assert_eq!(lab.pods().await[1].tag(), "v2");
    lab.says("Held", "web-2").await;

    lab.exec("web-2", "rm /tmp/leads").await;
    lab.exec("web-0", "touch /tmp/leads").await;
    lab.pitstop("promote web").await;
    hook_starts(&lab, "web-0").await;
    let pods = lab.running(&["v1", "v2", "v2"]).await;
    assert!(pods[0].is_up() && pods[0].tag() == "v1");
    hand_over(&lab, "web-0", "web-1").await;
    lab.finishes_in_place_on("v2", 1).await.assert_restarts("app", 1);
}

async fn only_those_who_may_exec_give_a_policy_a_command() {
    let lab = Lab::start(Kind::StatefulSet, json!({})).await;
    lab.kubectl(
        "create role author --verb=* --resource=upgradepolicies.pitstop.dev,statefulsets.apps",
    )
    .await;
    lab.kubectl("create rolebinding author --role=author --user=author").await;
    let policy = lab
        .kind
        .policy(json!({"hooks": {"afterReady": {"exec": {"command": ["true"]}}}}))
        .to_string();
    let apply = async || lab.kubectl_with("apply --dry-run=server --as author -f -", &policy).await;
    lab.until("the refusal", async || apply().await.stderr.contains("pods/exec")).await;
    lab.kubectl("create role exec --verb=create --resource=pods/exec").await;
    lab.kubectl("create rolebinding exec --role=exec --user=author").await;
    lab.until("the right", async || apply().await.success).await;

    let as_pitstop = format!("exec web-0 --as system:serviceaccount:{SYSTEM}:pitstop -- true");
    lab.try_kubectl(&as_pitstop).await.assert_refused("output is not read");
}

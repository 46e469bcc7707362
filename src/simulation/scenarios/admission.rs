//! What the webhooks do apart from any rollout.

use serde_json::json;

use crate::{
    api::Phase::Blocked,
    simulation::script::{
        Script,
        Subject::{self, Deployment, StatefulSet},
    },
};

for_subjects!(at_rest_only_a_controllers_write_is_reviewed_live => deployment: Deployment, stateful_set: StatefulSet);

#[test]
fn a_second_policy_for_one_workload_is_refused() {
    let mut script = Script::empty(StatefulSet);
    let mut policy = script.policy(json!({}));
    script.apply(policy.clone());
    policy["metadata"]["name"] = "another".into();
    let refusal =
        "spec.targetRef: StatefulSet \"web\" is already the target of UpgradePolicy \"web\"";
    script.try_apply(policy).assert_refused(refusal);
}

#[test]
fn surprising_policies_get_warnings() {
    let mut script = Script::empty(StatefulSet);
    script.enable(false);
    script.apply(script.manifest(json!({"replicas": 1})));
    let applied = script.apply(script.policy(json!({})));
    applied
        .assert_warns("is not enabled")
        .assert_warns("takes every pod of StatefulSet \"web\" down");
    script.phase(Blocked);
}

#[test]
fn a_workloads_own_strategy_is_checked_against_its_policy() {
    let mut script = Script::empty(Deployment);
    script.apply(script.policy(json!({"mode": "InPlaceOnly"})));
    let recreating = script.manifest(json!({"strategy": {"type": "Recreate"}}));
    script
        .try_apply(recreating)
        .assert_refused("spec.strategy.type: UpgradePolicy \"web\" is InPlaceOnly");
}

fn at_rest_only_a_controllers_write_is_reviewed_live(subject: Subject) {
    let mut script = Script::start_with(subject, json!({"replicas": 2}), json!({}));
    let before = script.live_reads();

    script.scale(3);
    let pods = script.running(&["v1"; 3]);
    script.delete_pod(pods[0].name());
    script.running(&["v1"; 3]);
    let after = script.live_reads();
    // Two pods, and a ReplicaSet's size in both webhooks.
    assert_eq!(after - before, if subject == Subject::Deployment { 4 } else { 2 });
    script.try_patch_pod(pods[1].name(), "v1").assert_success();
    assert_eq!(script.live_reads(), after);
}

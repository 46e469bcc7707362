//! A hold stands over pods that cannot be upgraded for now.

use serde_json::json;

use super::{canary, canary_step, is_upgraded, split};
use crate::{
    api::{Phase::Complete, marks},
    simulation::script::{
        Script,
        Subject::{self, Sidecar},
    },
    view::Kind,
};

for_every_subject![
    a_canary_outlasts_a_budget_that_allows_none,
    pods_added_under_a_budget_that_allows_none_start_on_the_old_version,
    a_canary_outlasts_dead_nodes_under_the_old_pods
];

#[track_caller]
fn assert_is_not_complete(script: &mut Script) {
    script.wait("10m");
    let status = script.status_where("a status", |_| true);
    assert_ne!(status.phase, Some(Complete), "{status:?}");
}

#[track_caller]
fn assert_canary_stands(mut script: Script) {
    script.stays_held(&split(3, 1));
    assert_eq!(script.history().most(is_upgraded), 1);
    script.promote();
    script.finishes_on("v2");
}

fn a_canary_outlasts_a_budget_that_allows_none(subject: Subject) {
    let mut script = canary(subject, 3);
    script.protect(json!({"maxUnavailable": 0}));
    script.stays_held(&split(3, 1));
    script.protect(json!({"maxUnavailable": 1}));
    assert_canary_stands(script);
}

fn pods_added_under_a_budget_that_allows_none_start_on_the_old_version(subject: Subject) {
    let mut script = canary(subject, 3);
    script.protect(json!({"maxUnavailable": 0}));
    script.scale(5);
    script.stays_held(&split(5, 1));
    assert_eq!(script.history().most(is_upgraded), 1);
}

fn a_canary_outlasts_dead_nodes_under_the_old_pods(subject: Subject) {
    let mut script = canary(subject, 3);
    let old = Vec::from_iter(script.pods().into_iter().filter(|pod| !is_upgraded(pod)));
    old.iter().for_each(|pod| script.kill_node(pod.node()));
    assert_is_not_complete(&mut script);
    old.iter().for_each(|pod| script.revive_node(pod.node()));
    assert_canary_stands(script);
}

#[test]
fn a_sidecars_canary_outlasts_a_budget_that_was_there_first() {
    let mut script = Script::start(Sidecar, canary_step());
    script.protect(json!({"maxUnavailable": 0}));
    script.set_image("v2");
    assert_is_not_complete(&mut script);
    script.protect(json!({"maxUnavailable": 1}));
    assert_canary_stands(script);
}

#[test]
fn a_sidecars_canary_outlasts_an_operator() {
    let mut script = canary(Sidecar, 3);
    let owner = json!([{"apiVersion": "example.com/v1", "kind": "Shop", "name": "shop", "controller": true}]);
    script.try_patch_workload(json!({"metadata": {"ownerReferences": owner}})).assert_success();
    script.stays_held(&split(3, 1));
    script
        .try_patch_workload(json!({"metadata": {"annotations": {marks::ALLOW: "true"}}}))
        .assert_success();
    assert_canary_stands(script);
}

#[test]
fn a_sidecars_canary_outlasts_a_balancer_in_another_workload() {
    let mut script = Script::start_with(Sidecar, json!({"replicas": 1}), canary_step());
    let gates = json!([{"conditionType": "target-health.elbv2.k8s.aws/front"}]);
    script
        .turn_to(Kind::Deployment, "front")
        .deploy(json!({"template": {"spec": {"readinessGates": gates}}}));
    script.set_image("v2");
    script.stays_held(&split(3, 0));

    // With that hook its pods can be upgraded.
    script.amend(
        json!({"hooks": {"beforeStop": {"httpGet": {"port": "proxy", "path": "/drained"}}}}),
    );
    script.pods().iter().for_each(|pod| script.answer(pod.name(), "/drained"));
    script.stays_held(&split(3, 0));
    script.promote();
    script.finishes_on("v2");
}

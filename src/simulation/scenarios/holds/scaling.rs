//! Running out of old pods is not completion, and scaling earns no pod a turn.

use serde_json::{Value, json};

use super::{canary, canary_step, is_upgraded, split};
use crate::{
    api::Phase::{Complete, Held},
    simulation::script::{
        Actor, PodState, Script,
        Subject::{self, DaemonSet, Deployment, StatefulSet},
        and, meshed,
    },
    snapshot::Resource,
    view::Kind,
};

for_every_subject![
    a_canary_outlasts_scaling_to_one,
    a_canary_that_is_scaled_away_comes_back_alone,
    a_canary_outlasts_scaling_to_zero,
    a_canary_outlasts_gradual_scaling,
    a_scale_down_grants_no_turn,
    paused_outlasts_scaling,
    a_partition_outlasts_scaling,
    a_selector_outlasts_scaling,
    a_selector_that_is_edited_after_a_scale_down_stands,
    a_pause_by_hand_outlasts_scaling,
    a_canary_outlasts_the_loss_of_every_pod,
    a_scale_down_takes_no_pod_back,
    a_canary_outlasts_a_newer_release_at_one_pod,
    a_selector_that_is_widened_with_a_scale_down_is_lifted,
    a_step_over_a_lone_pod_holds_the_pods_that_are_added,
];
for_every_kind![
    manual_outlasts_scaling,
    manual_outlasts_scaling_down_to_its_upgraded_pod,
    a_canary_outlasts_scaling_with_no_revision_history,
    a_release_at_zero_replicas_is_not_held,
];
for_subjects!(a_slot_that_will_come_back_upgraded_gets_no_substitute => stateful_set: StatefulSet, daemon_set: DaemonSet);

/// Labels the pod with that ordinal, on that node, or at that place by name. The model's ReplicaSets shrink from the front.
fn mark(script: &mut Script, index: usize) {
    let mut pods = script.pods();
    if script.subject == DaemonSet {
        pods.sort_by_key(|pod| pod.node().to_owned());
    }
    script.label_pod(pods[index].name(), "canary", "true");
}

/// A canary on the marked pod.
fn canary_at(subject: Subject, spec: Value, policy: Value, index: usize) -> Script {
    let first = json!({"weight": 1, "matchSelector": {"matchLabels": {"canary": "true"}}});
    let priority = json!({"updateStrategy": {"priorityStrategy": {"weightPriority": [first]}}});
    let mut script = Script::start_with(subject, spec, and(and(canary_step(), priority), policy));
    mark(&mut script, index);
    script.set_image("v2");
    script.stays_held(&split(script.pods().len(), 1));
    script
}

/// The place, among four, of the pod that is the last to be scaled away.
fn survivor(subject: Subject) -> usize {
    if matches!(subject, StatefulSet | DaemonSet) { 0 } else { 3 }
}

/// Scales through `sizes` and back to four. It is `Held` at each, and never has more than `upgraded` pods on v2.
#[track_caller]
fn assert_outlasts(script: &mut Script, sizes: &[usize], upgraded: usize) {
    for size in sizes.iter().chain([&4]) {
        script.scale(*size);
        script.wait("10m");
        let phase = script.status_where("a status", |_| true).phase;
        assert_eq!((phase, script.pods().len()), (Some(Held), *size), "on {:?}", script.tags());
        assert!(script.history().most(is_upgraded) <= upgraded, "at {size}: {:?}", script.tags());
    }
}

#[track_caller]
fn assert_canary_outlasts(mut script: Script, sizes: &[usize]) {
    assert_outlasts(&mut script, sizes, 1);
    assert_eq!(script.stays_held(&split(4, 1)).step, Some(1));
    script.promote();
    script.finishes_on("v2");
}

fn a_canary_outlasts_scaling_to_one(subject: Subject) {
    assert_canary_outlasts(
        canary_at(subject, json!({"replicas": 4}), json!({}), survivor(subject)),
        &[1],
    );
}

fn a_canary_that_is_scaled_away_comes_back_alone(subject: Subject) {
    assert_canary_outlasts(
        canary_at(subject, json!({"replicas": 4}), json!({}), 3 - survivor(subject)),
        &[1],
    );
}

fn a_canary_outlasts_scaling_to_zero(subject: Subject) {
    assert_canary_outlasts(canary(subject, 4), &[0]);
}

fn a_canary_outlasts_gradual_scaling(subject: Subject) {
    assert_canary_outlasts(canary(subject, 4), &[3, 2, 1, 0, 1, 2, 3]);
}

fn a_canary_outlasts_scaling_with_no_revision_history(subject: Subject) {
    let spec = json!({"replicas": 4, "revisionHistoryLimit": 0});
    assert_canary_outlasts(canary_at(subject, spec, json!({}), survivor(subject)), &[1, 4, 0]);
}

fn a_canary_outlasts_the_loss_of_every_pod(subject: Subject) {
    let mut script = canary(subject, 4);
    script.pods().iter().for_each(|pod| script.delete_pod(pod.name()));
    assert_canary_outlasts(script, &[]);
}

/// Six pods, of which three may go at once and undrained.
fn hasty_canary(subject: Subject, index: usize) -> Script {
    let policy = json!({"updateStrategy": {"maxUnavailable": "50%"}, "drain": {"enabled": false, "seconds": null}});
    canary_at(subject, json!({"replicas": 6}), policy, index)
}

/// The driver sees the new size well before any pod goes.
#[track_caller]
fn assert_no_turn_in_a_scale_down(script: &mut Script) {
    script.forget();
    script.scale(4);
    script.without(Actor::Controllers, |script| script.wait("10s"));
    script.wait("10m");
    assert_eq!(script.history().order_of(PodState::has_turn), [""; 0]);
}

fn a_scale_down_grants_no_turn(subject: Subject) {
    let mut script = hasty_canary(subject, 2);
    assert_no_turn_in_a_scale_down(&mut script);
    script.stays_held(&split(4, 1));
}

fn a_slot_that_will_come_back_upgraded_gets_no_substitute(subject: Subject) {
    let mut script = hasty_canary(subject, 5);
    assert_no_turn_in_a_scale_down(&mut script);
    script.stays_held(&split(4, 0));
    script.scale(6);
    script.stays_held(&split(6, 1));
}

#[test]
fn a_canary_on_a_deleted_node_gets_a_substitute() {
    let mut script = canary(DaemonSet, 4);
    let first = script.pod_where("the canary", is_upgraded);
    script.delete_node(first.node());
    script.stays_held(&split(3, 1));
}

#[test]
fn a_canary_of_replaced_pods_outlasts_scaling() {
    let mut script = Script::start_with(Deployment, json!({"replicas": 4}), canary_step());
    script.edit_app(json!({"image": "v2", "env": [{"name": "MODE", "value": "new"}]}));
    script.stays_held(&split(4, 1));
    assert_canary_outlasts(script, &[1, 4, 0]);
}

/// Four pods, and v2 just released.
fn released_under(subject: Subject, policy: Value) -> Script {
    let mut script = Script::start_with(subject, json!({"replicas": 4}), json!({}));
    script.amend(policy);
    mark(&mut script, survivor(subject));
    script.set_image("v2");
    script
}

#[track_caller]
fn assert_lasts_until(mut script: Script, upgraded: usize, lift: fn(&mut Script)) {
    script.stays_held(&split(4, upgraded));
    assert_outlasts(&mut script, &[1, 4, 0], upgraded);
    lift(&mut script);
    script.finishes_on("v2");
}

fn paused_outlasts_scaling(subject: Subject) {
    let script = released_under(subject, json!({"updateStrategy": {"paused": true}}));
    assert_lasts_until(script, 0, |script| drop(script.steer(json!({"paused": false}))));
}

fn a_partition_outlasts_scaling(subject: Subject) {
    let script = released_under(subject, json!({"updateStrategy": {"partition": 3}}));
    assert_lasts_until(script, 1, |script| drop(script.steer(json!({"partition": 0}))));
}

fn a_selector_outlasts_scaling(subject: Subject) {
    let script = released_under(subject, canary_selector());
    assert_lasts_until(script, 1, |script| drop(script.steer(json!({"selector": null}))));
}

fn a_pause_by_hand_outlasts_scaling(subject: Subject) {
    let mut script = released_under(subject, json!({}));
    script.pause();
    assert_lasts_until(script, 0, Script::resume);
}

fn manual_outlasts_scaling(subject: Subject) {
    let script = released_under(subject, json!({"trigger": "Manual"}));
    assert_lasts_until(script, 0, |script| drop(script.amend(json!({"trigger": null}))));
}

#[test]
fn a_deployments_own_pause_outlasts_scaling() {
    let mut script = canary(Deployment, 4);
    script.edit(json!({"paused": true, "revisionHistoryLimit": 0}));
    script.amend(json!({"steps": null}));
    assert_lasts_until(script, 1, |script| drop(script.edit(json!({"paused": false}))));
}

#[test]
fn a_stateful_sets_own_partition_outlasts_scaling() {
    let spec = json!({"replicas": 4, "updateStrategy": {"rollingUpdate": {"partition": 3}}});
    let mut script = Script::start_with(StatefulSet, spec, json!({}));
    script.set_image("v2");
    assert_lasts_until(script, 1, |script| drop(script.edit(json!({"updateStrategy": null}))));
}

fn a_scale_down_takes_no_pod_back(subject: Subject) {
    let mut script =
        released_under(subject, json!({"steps": [{"upgrade": "75%", "approval": true}]}));
    script.stays_held(&split(4, 3));
    script.forget();
    script.scale(2);
    script.wait("10m");
    script.phase(Held);
    assert_eq!(script.history().order_of(PodState::has_turn), [""; 0]);
}

fn a_release_at_zero_replicas_is_not_held(subject: Subject) {
    let mut script = Script::start(subject, canary_step());
    script.scale(0);
    script.wait("1m");
    script.set_image("v2");
    script.wait("1m");
    script.phase(Complete);
    script.scale(2);
    assert!(script.finishes_on("v2").iter().all(|pod| pod.restarts("app") == 0));
}

fn a_step_over_a_lone_pod_holds_the_pods_that_are_added(subject: Subject) {
    let mut script = Script::start_with(
        subject,
        json!({"replicas": 1}),
        and(canary_step(), json!({"updateStrategy": {"maxUnavailable": 1}})),
    );
    script.set_image("v2");
    script.stays_held(&["v2"]);
    script.scale(3);
    script.stays_held(&["v1", "v1", "v2"]);
    script.promote();
    assert_eq!(script.finishes_on("v2").len(), 3);
}

fn a_canary_outlasts_a_newer_release_at_one_pod(subject: Subject) {
    let mut script = canary_at(subject, json!({"replicas": 4}), json!({}), survivor(subject));
    script.scale(1);
    script.stays_held(&["v2"]);
    script.set_image("v3");
    script.stays_held(&["v3"]);
    script.scale(4);
    script.stays_held(&["v1", "v1", "v1", "v3"]);
}

fn manual_outlasts_scaling_down_to_its_upgraded_pod(subject: Subject) {
    let first = json!({"weight": 1, "matchSelector": {"matchLabels": {"canary": "true"}}});
    let priority = json!({"priorityStrategy": {"weightPriority": [first]}});
    let mut script =
        released_under(subject, json!({"trigger": "Manual", "updateStrategy": priority}));
    script.stays_held(&split(4, 0));
    let pod = script.pod_where("the pod whose turn it is", PodState::has_turn);
    script.try_patch_pod(pod.name(), "v2").assert_success();
    assert_lasts_until(script, 1, |script| drop(script.amend(json!({"trigger": null}))));
}

fn canary_selector() -> Value {
    json!({"updateStrategy": {"selector": {"matchLabels": {"canary": "true"}}}})
}

fn a_selector_that_is_edited_after_a_scale_down_stands(subject: Subject) {
    let mut script = released_under(subject, canary_selector());
    script.stays_held(&split(4, 1));
    script.scale(1);
    script.wait("1m");
    script.steer(json!({"selector": {"matchLabels": {"canary": "other"}}}));
    assert_outlasts(&mut script, &[1], 1);
}

fn a_selector_that_is_widened_with_a_scale_down_is_lifted(subject: Subject) {
    let mut script = released_under(subject, canary_selector());
    script.stays_held(&split(4, 1));
    script.without(Actor::Driver, |script| {
        script.scale(3);
        script.steer(json!({"selector": {"matchLabels": {"canary": null, "app": "web"}}}));
        script.wait("3s");
    });
    script.finishes_on("v2");
}

#[test]
fn a_sidecars_selector_outlasts_the_growth_of_another_workload() {
    let mut script = Script::empty(Subject::Sidecar);
    let labels = json!({"metadata": {"labels": {"canary": "true"}}});
    script.turn_to(Kind::Deployment, "first").deploy(json!({"replicas": 1, "template": labels}));
    script.turn_to(Kind::Deployment, "rest").deploy(json!({"replicas": 3}));
    script.govern(json!({}));
    script.upgrade_proxy("v2", canary_selector());
    script.stays_held(&["v1"; 3]);
    for (name, size) in [("rest", 0), ("first", 5), ("rest", 3)] {
        script.turn_to(Kind::Deployment, name).scale(size);
        script.wait("10m");
    }
    script.stays_held(&["v1"; 3]);
}

#[test]
fn a_jobs_pod_lifts_no_partition() {
    let mut script = released_under(Subject::Sidecar, json!({"updateStrategy": {"partition": 1}}));
    script.stays_held(&split(4, 3));
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "zz", "controller": true});
    let metadata = json!({"name": "zz", "ownerReferences": [owner]});
    let spec = json!({"restartPolicy": "Never", "nodeName": "node0"});
    let job = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    script.apply(and(meshed(1)["template"].take(), job));
    script.wait("10m");
    script.delete_pod("zz");
    script.stays_held(&split(4, 3));
}

#[test]
fn a_scale_down_under_no_policy_takes_the_old_pods_first() {
    let mut script = canary(Deployment, 4);
    let canary = script.pod_where("the canary", is_upgraded);
    script.delete(Resource::Policies, "web");
    script.scale(2);
    assert!(script.running(&["v2"; 2]).iter().any(|pod| pod.uid() == canary.uid()));
}

/// The broken pod can go in place, and is in the way of the one whose successor is up.
#[test]
fn a_broken_pod_does_not_join_a_canary_that_has_surged() {
    let mut script = Script::start_with(Deployment, json!({"replicas": 4}), canary_step());
    script.edit_app(json!({"image": "crash", "env": [{"name": "MODE", "value": "new"}]}));
    script.wait("1m");
    script.amend(json!({"topology": {"nodeLabel": "zone", "order": ["1", "2"]}}));
    script.set_image("v2");
    script.stays_held(&split(4, 1));
    assert_eq!(script.history().most(is_upgraded), 1);
}

//! A pod is kept only where dry runs and reads have shown what a new one would be.

use serde_json::{Value, json};

use super::{
    balancers::service,
    new_pods::{accepted, failed},
};
use crate::{
    api::{
        Creation,
        Phase::{Blocked, Complete, Recreating},
        Rights,
    },
    simulation::script::{
        CHECKSUM,
        ConfigKind::ConfigMap,
        PodState, Script,
        Subject::{self, Deployment, StatefulSet},
        and, app_with, one_down,
    },
    snapshot::Resource,
};

for_every_kind![
    where_neither_version_can_be_created_no_pod_gets_the_new_one,
    a_pod_with_no_gate_behind_a_service_is_replaced_once,
    a_missing_config_map_stops_no_pod,
    a_rule_that_refuses_only_pitstops_pods_lets_the_rollout_finish,
    an_immutable_config_map_that_is_made_again_reaches_every_pod,
    a_container_that_always_pulls_stays_only_while_its_tag_does,
    an_edit_with_no_checksum_reaches_a_container_that_would_not_restart,
];

fn fewest_under_kubernetes(subject: Subject) -> usize {
    if subject == Deployment { 3 } else { 2 }
}

fn where_neither_version_can_be_created_no_pod_gets_the_new_one(subject: Subject) {
    let mut script = Script::start(subject, json!({}));
    script.ban("v1");
    script.ban("v2");
    script.set_image("v2");
    script.wait("5m");
    script.says(Blocked, "the image v2 is banned");
    assert!(script.history().states().all(|pod| pod.tag() == "v1"));

    script.lift_ban("v2");
    // The controller has backed off.
    script.wait("20m");
    script.finishes_on("v2");
    assert_eq!(script.history().fewest_serving(), fewest_under_kubernetes(subject));
}

fn a_rule_that_refuses_only_pitstops_pods_lets_the_rollout_finish(subject: Subject) {
    for policy in [json!({}), json!({"steps": [{"upgrade": 1}]})] {
        let mut script = Script::start(subject, policy);
        script.refuse_pitstops_pods("only controllers create pods");
        script.set_image("v2");
        script.finishes_on("v2");
        let history = script.history();
        assert_eq!(history.deleted().len(), 3);
        assert_eq!(history.fewest_serving(), fewest_under_kubernetes(subject));
        assert!(
            script.phases().iter().all(|(phase, _)| *phase != Blocked),
            "{:?}",
            script.phases()
        );
    }
}

#[test]
fn with_no_old_pod_to_compare_with_the_pods_are_replaced() {
    let mut script = Script::start(StatefulSet, json!({}));
    script.ban("v1");
    script.set_image("v2");
    script.says(Recreating, "a dry run of their own version is refused");
    script.finishes_on("v2");
    assert_eq!(script.history().deleted().len(), 3);
}

#[test]
fn in_place_only_blocks_on_a_dry_run_that_tells_nothing() {
    let mut script = Script::start(StatefulSet, json!({"mode": "InPlaceOnly"}));
    script.creates(|_| failed(Creation::Unknown));
    script.set_image("v2");
    script.says(Blocked, "a dry run could not show what a new pod would be: not signed");
    script.creates(|_| accepted());
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn a_rollback_waits_for_no_dry_run_that_tells_nothing() {
    for mode in [json!({}), json!({"mode": "InPlaceOnly"})] {
        let mut script = Script::start(StatefulSet, mode);
        script.set_image("crash");
        script.says(Blocked, "is failing");
        script.creates(|_| failed(Creation::Refused));
        script.undo();
        script.finishes_in_place_on("v1", 1);
    }
}

fn refuse_pullers(script: &mut Script) {
    script.refuse(|pod| pod.pulls_for.as_ref().map(|_| "exceeded quota: pods"));
}

#[test]
fn a_lone_pod_at_its_quota_goes_in_place() {
    let cases = [
        (Deployment, json!({"strategy": {"type": "Recreate"}}), json!({})),
        (Deployment, json!({}), json!({"updateStrategy": {"maxUnavailable": 1}})),
        (StatefulSet, json!({}), json!({})),
    ];
    for (subject, spec, policy) in cases {
        let mut script = Script::start_prepared(subject, and(spec, json!({"replicas": 1})), policy);
        script.quota(Some(1));
        script.set_image("v2");
        script.finishes_in_place_on("v2", 1);
    }
}

#[test]
fn a_pod_takes_no_release_in_place_that_its_quota_would_refuse_a_new_one() {
    let mut script = Script::start(StatefulSet, json!({}));
    script.quota(Some(2));
    script.set_image("v2");
    script.wait("5m");
    assert!(script.history().states().all(|pod| pod.tag() == "v1"));
    assert_eq!(script.history().fewest_serving(), 2);
}

fn one_may_be_down() -> Value {
    json!({"updateStrategy": {"maxUnavailable": 1}})
}

#[test]
fn an_untried_pull_stops_no_pod_that_kubernetes_would_keep() {
    let policies = [json!({}), one_may_be_down()];
    for (policy, quota) in policies.iter().flat_map(|it| [(it, Some(2)), (it, None)]) {
        let mut script = Script::start_with(Deployment, json!({"replicas": 2}), policy.clone());
        script.quota(quota);
        refuse_pullers(&mut script);
        script.set_image("typo");
        script.wait("5m");
        assert_eq!(script.history().fewest_serving(), 2, "{policy} {quota:?}");

        script.quota(None);
        script.set_image("v2");
        script.finishes_on("v2");
        assert_eq!(script.history().fewest_serving(), 2, "{policy} {quota:?}");
    }
}

#[test]
fn an_untried_pull_keeps_the_pods_where_the_policy_asks_or_kubernetes_stops_one_first() {
    let cases = [
        (2, json!({"mode": "InPlaceOnly"})),
        (2, json!({"prePull": {"enabled": false}})),
        (4, json!({})),
    ];
    for (replicas, policy) in cases {
        let policy = and(one_may_be_down(), policy);
        let mut script = Script::start_with(Deployment, json!({"replicas": replicas}), policy);
        refuse_pullers(&mut script);
        script.set_image("v2");
        script.finishes_in_place_on("v2", 1);
    }
}

fn requesting(cpu: &str) -> Value {
    json!({"resources": {"requests": {"cpu": cpu}}})
}

fn from_before_pitstop(subject: Subject, policy: Value) -> Script {
    let mut script = Script::empty(subject);
    script.enable(false);
    script.deploy(app_with(requesting("10m")));
    script.apply(service(json!({})));
    script.enable(true);
    script.govern(policy);
    script
}

fn a_pod_with_no_gate_behind_a_service_is_replaced_once(subject: Subject) {
    let mut script = from_before_pitstop(subject, json!({}));
    script.set_image("v2").assert_warns("will be replaced once");
    script.says(Recreating, "Service \"front\" sends to them");
    script.finishes_on("v2");
    assert_eq!(script.history().deleted().len(), 3);
    assert!(!script.phase(Complete).message.contains("drained"));

    script.forget();
    script.set_image("v3").assert_no_warning_of("drained");
    script.finishes_in_place_on("v3", 1);
}

#[test]
fn a_pod_with_no_gate_stays_if_the_drain_is_off_or_nothing_restarts() {
    let mut script = from_before_pitstop(StatefulSet, json!({"drain": {"enabled": false}}));
    script.set_image("v2").assert_no_warning_of("drained");
    script.finishes_in_place_on("v2", 1);

    let mut script = from_before_pitstop(StatefulSet, json!({}));
    script.edit_app(requesting("20m"));
    script.finishes_in_place_on("v1", 0);
}

fn checksum(value: &str) -> Value {
    json!({"template": {"metadata": {"annotations": {CHECKSUM: value}}}})
}

/// Its pods read the ConfigMap `web`, which holds `first`.
fn configured(subject: Subject, is_immutable: bool) -> Script {
    let mut script = Script::empty(subject);
    if is_immutable {
        script.immutable(ConfigMap, "web", "first");
    } else {
        script.config_map("web", "first");
    }
    let app = app_with(json!({"envFrom": [{"configMapRef": {"name": "web"}}]}));
    // A successor beside its predecessor would share that node's copy.
    let one_by_one = json!({"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}});
    let strategy = json!({"strategy": (subject == Deployment).then_some(one_by_one)});
    script.deploy(and(and(app, strategy), checksum("first")));
    let rule =
        json!({"field": "metadata.annotations", "prefixes": ["checksum/"], "treatAs": "Restart"});
    script.govern(json!({"changeRules": [rule]}));
    script
}

fn assert_all_read(script: &Script, value: &str) {
    for pod in script.pods() {
        assert_eq!(script.started_with(&pod, "app").config["web"], value, "{}", pod.name());
    }
}

fn an_immutable_config_map_that_is_made_again_reaches_every_pod(subject: Subject) {
    let mut script = configured(subject, true);
    script.set_image("v2");
    script.finishes_in_place_on("v2", 1);

    script.immutable(ConfigMap, "web", "second");
    script.edit(checksum("second"));
    script.says(Recreating, "ConfigMap \"web\" is immutable");
    script.finishes_on("v2");
    assert_eq!(script.history().deleted().len(), 3);
    // Even under Kubernetes alone, a Deployment's new pod can meet an old one on its node.
    if subject != Deployment {
        assert_all_read(&script, "second");
    }
}

#[test]
fn a_config_map_that_is_younger_than_the_pods_replaces_them_at_any_change() {
    for change in [checksum("second"), checksum("first")] {
        let mut script = configured(StatefulSet, true);
        script.delete_config(ConfigMap, "web");
        script.config_map("web", "second");
        script.edit(change);
        script.set_image("v2");
        script.says(Recreating, "was created after them");
        script.finishes_on("v2");
        assert_all_read(&script, "second");
    }
}

#[test]
fn an_edited_config_map_is_read_again_in_place_only_with_the_right_to_see_it() {
    let mut script = configured(StatefulSet, false);
    script.config_map("web", "second");
    script.edit(checksum("second"));
    script.finishes_in_place_on("v1", 1).assert_restarts("app", 1);
    assert_all_read(&script, "second");

    script.grant(Rights::default());
    script.set_image("v2");
    script.finishes_in_place_on("v2", 1);
    script.edit(checksum("third"));
    script.says(Recreating, "rights.podConfigMaps");
    script.finishes_on("v2");
    assert_eq!(script.history().deleted().len(), 3);
}

fn a_missing_config_map_stops_no_pod(subject: Subject) {
    let mut script = configured(subject, false);
    script.delete_config(ConfigMap, "web");
    script.set_image("v2");
    script.wait("5m");
    script.says(Blocked, "ConfigMap \"web\" is missing");
    assert!(!script.history().states().any(PodState::has_turn));

    script.config_map("web", "second");
    script.finishes_on("v2");
    assert_all_read(&script, "second");
}

fn label(script: &mut Script, version: &str) {
    script.edit(json!({"template": {"metadata": {"labels": {"version": version}}}}));
}

fn a_container_that_always_pulls_stays_only_while_its_tag_does(subject: Subject) {
    let always = app_with(json!({"imagePullPolicy": "Always"}));
    let mut script = Script::start_with(subject, always, json!({}));
    label(&mut script, "1");
    script.rolled_out();
    script.history().assert_in_place();

    script.push("v1");
    label(&mut script, "2");
    script.says(Recreating, "its tag has moved");
    let digest = script.digest("v1");
    assert!(script.rolled_out().iter().all(|pod| script.started_with(pod, "app").digest == digest));
}

fn an_edit_with_no_checksum_reaches_a_container_that_would_not_restart(subject: Subject) {
    let mut script = Script::empty(subject);
    script.config_map("web", "old");
    script.deploy(app_with(json!({"envFrom": [{"configMapRef": {"name": "web"}}]})));
    script.govern(json!({}));
    label(&mut script, "1");
    script.rolled_out();
    script.config_map("web", "newer");
    script.set_image("v2");
    script.finishes_on("v2");
    script.history().assert_in_place();

    script.config_map("web", "newest");
    label(&mut script, "2");
    script.says(Recreating, "ConfigMap \"web\" has been edited");
    for pod in script.rolled_out() {
        assert_eq!(script.started_with(&pod, "app").config["web"], "newest");
    }
}

#[test]
fn a_pod_that_is_replaced_for_such_an_edit_does_not_come_back_on_the_old_image() {
    for (termination, pod_lag, set_lag) in [
        ("0s", "0s", "0s"),
        ("3s", "0s", "0s"),
        ("10s", "0s", "0s"),
        ("0s", "300ms", "0s"),
        ("0s", "0s", "300ms"),
        ("3s", "100ms", "100ms"),
    ] {
        let mut script = Script::empty(Deployment);
        script.config_map("web", "old");
        let reader = |name| json!({"name": name, "image": "v1", "envFrom": [{"configMapRef": {"name": "web"}}]});
        script.deploy(json!({"replicas": 2, "template": {"spec": {"containers": [reader("app"), reader("side")]}}}));
        script.govern(one_down(json!({})));
        script.terminate_slowly(termination);
        script.lag(Resource::Pods, pod_lag);
        script.lag(Resource::ReplicaSets, set_lag);
        script.config_map("web", "new");
        script.set_image("v2");
        script.finishes_on("v2");
        let mut starts = script.world.staging.starts.iter().filter(|it| it.container == "app");
        assert!(starts.all(|it| (it.image == "v2") == (it.config["web"] == "new")));
    }
}

#[test]
fn a_pod_is_replaced_if_it_would_keep_the_values_of_a_deleted_optional_config_map() {
    let mut script = Script::empty(StatefulSet);
    script.config_map("web", "old");
    let reference = json!({"name": "web", "optional": true});
    script.deploy(app_with(json!({"envFrom": [{"configMapRef": reference}]})));
    script.govern(json!({}));
    script.delete_config(ConfigMap, "web");
    label(&mut script, "1");
    script.says(Recreating, "ConfigMap \"web\" may have been deleted");
    script.until("a pod to be replaced", |it| it.history().deleted() == ["web-2"]);
}

#[test]
fn a_pod_is_replaced_if_it_would_keep_the_values_of_a_config_map_that_cannot_be_read() {
    let mut script = Script::empty(StatefulSet);
    script.grant(Rights::default());
    script.config_map("web", "old");
    script.deploy(app_with(json!({"envFrom": [{"configMapRef": {"name": "web"}}]})));
    script.govern(json!({}));
    script.config_map("web", "new");
    label(&mut script, "1");
    script.says(Recreating, "ConfigMap \"web\" may have been edited");
    script.rolled_out();
    assert_all_read(&script, "new");
}

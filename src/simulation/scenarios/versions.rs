//! Versioned configuration: a template and its ConfigMaps are held, released and taken back together.

use serde_json::{Value, json};

use crate::{
    api::Phase::{Blocked, Complete, Held, Recreating},
    simulation::script::{
        Actor, CHECKSUM, ConfigKind, PodState, Script,
        Subject::{self, Deployment, StatefulSet},
        and, app_with, one_down,
    },
    snapshot::Resource,
};

for_every_kind![
    a_held_pod_keeps_its_files_when_it_crashes_or_is_replaced,
    a_bad_configuration_is_taken_back_in_place,
    an_undo_brings_a_pruned_config_map_back,
    an_edit_just_after_its_template_is_part_of_the_release,
    pitstop_may_die_after_any_step,
    pods_that_are_replaced_in_turn_keep_their_version,
];

/// A spec whose app mounts that ConfigMap.
fn mounting(name: &str, checksum: Option<&str>) -> Value {
    let volumes = json!([{"name": "config", "configMap": {"name": name}}]);
    let template =
        json!({"metadata": {"annotations": {CHECKSUM: checksum}}, "spec": {"volumes": volumes}});
    and(
        app_with(json!({"volumeMounts": [{"name": "config", "mountPath": "/etc/app"}]})),
        json!({"template": template}),
    )
}

fn versioned(policy: Value) -> Value {
    one_down(and(json!({"config": {"versioned": true}}), policy))
}

fn canary() -> Value {
    json!({"steps": [{"upgrade": 1, "approval": true}]})
}

fn start_with(subject: Subject, spec: Value, policy: Value) -> Script {
    let mut script = Script::empty(subject);
    script.config_map("web", "one");
    script.apply(script.policy(versioned(policy.clone())));
    script.deploy(spec);
    script.govern(versioned(policy));
    script
}

fn start(subject: Subject, policy: Value) -> Script {
    start_with(subject, mounting("web", Some("one")), policy)
}

/// In Helm's order.
fn release(script: &mut Script, value: &str) {
    script.config_map("web", value);
    script.wait("1s");
    script.edit(mounting("web", Some(value)));
}

fn sorted(values: impl Iterator<Item = String>) -> Vec<String> {
    let mut values = Vec::from_iter(values);
    values.sort();
    values
}

fn files(script: &Script) -> Vec<String> {
    sorted(script.pods().iter().flat_map(|pod| script.mounted(pod, "app").into_values()))
}

/// What each app has started on, or been reloaded on.
fn running(script: &Script) -> Vec<String> {
    sorted(
        script.pods().iter().flat_map(|pod| script.started_with(pod, "app").config.into_values()),
    )
}

#[track_caller]
fn assert_on(script: &Script, values: [&str; 3]) {
    assert_eq!(
        (files(script), running(script)),
        (values.map(Into::into).into(), values.map(Into::into).into())
    );
}

fn with(script: &Script, value: &str) -> Vec<PodState> {
    script
        .pods()
        .into_iter()
        .filter(|pod| script.mounted(pod, "app").values().any(|it| it == value))
        .collect()
}

fn a_held_pod_keeps_its_files_when_it_crashes_or_is_replaced(subject: Subject) {
    let mut script = start(subject, canary());
    release(&mut script, "two");
    script.says(Held, "approval");
    let held = with(&script, "one");
    script.crash_once(held[0].name());
    script.delete_pod(held[1].name());
    script.wait("5m");
    assert_on(&script, ["one", "one", "two"]);
    script.forget();
    script.promote();
    script.finishes_in_place_on("v1", 1);
    assert_on(&script, ["two"; 3]);
}

fn a_bad_configuration_is_taken_back_in_place(subject: Subject) {
    let mut script = start(subject, json!({"onFailure": "Rollback"}));
    release(&mut script, "crash");
    script.says(Blocked, "was taken back");
    script.wait("5m");
    assert_on(&script, ["one"; 3]);
    script.history().assert_in_place();
    assert_eq!(script.all_starts().iter().filter(|it| it.config["web"] == "crash").count(), 1);
}

fn an_undo_brings_a_pruned_config_map_back(subject: Subject) {
    let mut script = start_with(subject, mounting("web", None), json!({}));
    script.immutable(ConfigKind::ConfigMap, "web-2", "two");
    script.edit(mounting("web-2", None)).assert_no_warning_of("replace");
    script.delete_config(ConfigKind::ConfigMap, "web");
    script.finishes_in_place_on("v1", 1).assert_restarts("app", 1);
    assert_on(&script, ["two"; 3]);
    script.undo();
    script.finishes_in_place_on("v1", 1);
    script.delete_pod(script.pods()[0].name());
    script.wait("5m");
    assert_on(&script, ["one"; 3]);
}

fn an_edit_just_after_its_template_is_part_of_the_release(subject: Subject) {
    for (delay, most_restarts) in [("500ms", 1), ("6s", 2)] {
        let mut script = start(subject, canary());
        script.edit(mounting("web", Some("two")));
        script.wait(delay);
        script.config_map("web", "two");
        script.wait("2m");
        assert_on(&script, ["one", "one", "two"]);
        assert_eq!(with(&script, "two")[0].restarts("app"), most_restarts);
        script.history().assert_in_place();
    }
}

fn pitstop_may_die_after_any_step(subject: Subject) {
    for (writes, undoes) in (1..40).flat_map(|it| [(it, false), (it, true)]) {
        let mut script = start(subject, json!({"updateStrategy": {"partition": 1}}));
        release(&mut script, "two");
        let before = script.writes();
        script.wait_at_most("1m", |it| it.writes() >= before + writes);
        script.without(Actor::Driver, |it| it.wait("20s"));
        if undoes {
            script.undo();
        }
        script.change_leader();
        script.wait("2m");
        assert_on(&script, if undoes { ["one"; 3] } else { ["one", "two", "two"] });
        script.history().assert_in_place();
    }
}

fn pods_that_are_replaced_in_turn_keep_their_version(subject: Subject) {
    let mut script = start(subject, canary());
    script.config_map("web", "two");
    let mut spec = mounting("web", Some("two"));
    spec["template"]["spec"]["containers"][0]["args"] = json!(["--new"]);
    script.edit(spec);
    script.says(Held, "approval");
    script.delete_pod(with(&script, "one")[0].name());
    script.wait("2m");
    assert_on(&script, ["one", "one", "two"]);
    script.abort();
    script.wait("2m");
    assert_on(&script, ["one"; 3]);
}

#[test]
fn an_undo_stands_against_the_edited_config_map_until_the_next_edit() {
    let mut script = start(Deployment, json!({}));
    release(&mut script, "two");
    script.finishes_in_place_on("v1", 1);
    script.undo();
    script.says(Complete, "an earlier version of ConfigMap \"web\"");
    script.wait("5m");
    assert_on(&script, ["one"; 3]);
    script.config_map("web", "three");
    script.wait("35s");
    assert_eq!(files(&script), ["three"; 3]);
}

#[test]
fn an_edit_with_no_template_reaches_the_files_and_restarts_nothing() {
    let mut script = start(Deployment, json!({}));
    script.config_map("web", "two");
    script.delete_pod(script.pods()[0].name());
    script.wait("20s");
    assert_on(&script, ["one", "one", "two"]);
    script.wait("15s");
    assert_eq!(files(&script), ["two"; 3]);
    script.wait("5m");
    assert_eq!(running(&script), ["one", "one", "two"]);
    assert!(script.pods().iter().all(|pod| pod.restarts("app") == 0));
}

#[test]
fn such_an_edit_reaches_the_held_pods_of_a_release_that_left_the_config_map_alone() {
    let mut script = start(StatefulSet, canary());
    script.set_image("v2");
    script.wait("2m");
    script.config_map("web", "two");
    script.wait("35s");
    assert_eq!(files(&script), ["two"; 3]);
    script.stays_held(&["v1", "v1", "v2"]);
}

#[test]
fn an_edit_for_the_next_release_does_not_enter_the_one_before() {
    let mut script = start(StatefulSet, json!({}));
    release(&mut script, "two");
    script.wait("4s");
    release(&mut script, "three");
    script.finishes_on("v1");
    script.undo();
    script.finishes_in_place_on("v1", 1);
    assert_on(&script, ["two"; 3]);
}

#[test]
fn a_template_that_comes_back_takes_the_edit_that_comes_with_it() {
    let mut script = start(Deployment, json!({}));
    script.config_map("web", "two");
    script.wait("40s");
    release(&mut script, "two");
    script.wait("5m");
    assert_on(&script, ["two"; 3]);
    release(&mut script, "one");
    script.wait("5m");
    assert_on(&script, ["one"; 3]);
}

#[test]
fn steady_edits_do_not_stall_a_release() {
    let mut script = start(StatefulSet, json!({}));
    for edit in 0..30 {
        script.config_map("web", &edit.to_string());
        script.wait("3s");
        if edit == 2 {
            script.set_image("v2");
        }
    }
    script.says(Complete, "");
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn a_late_watch_of_config_maps_gives_no_template_the_wrong_content() {
    let mut script = start(StatefulSet, json!({}));
    script.lag(Resource::ConfigMaps, "2m");
    release(&mut script, "two");
    script.wait("30m");
    assert_on(&script, ["two"; 3]);
    script.history().assert_restarts("app", 1);
}

fn reloading() -> Value {
    json!({"config": {"reload": {"http": {"port": "app", "path": "/-/reload"}}}})
}

fn answer_reloads(script: &mut Script) {
    script.pods().iter().for_each(|pod| script.answer(pod.name(), "/-/reload"));
}

#[test]
fn a_reload_takes_the_place_of_a_restart_and_of_the_drain() {
    let mut script = start(Deployment, and(reloading(), canary()));
    answer_reloads(&mut script);
    release(&mut script, "two");
    script.says(Held, "approval");
    assert_on(&script, ["one", "one", "two"]);
    script.promote();
    let history = script.finishes_in_place_on("v1", 0);
    history.assert_restarts("app", 0);
    assert_eq!(history.most(PodState::is_gated), 0);
    assert_on(&script, ["two"; 3]);
}

#[test]
fn a_pod_that_fails_its_reload_is_drained_and_restarted() {
    let mut script = start(
        Deployment,
        and(reloading(), json!({"updateStrategy": {"maxUnavailable": 0, "maxSurge": 1}})),
    );
    release(&mut script, "two");
    script.rolled_out();
    assert_on(&script, ["two"; 3]);
    assert!(script.pods().iter().all(|pod| pod.restarts("app") == 1));
    assert_eq!(script.history().fewest_serving(), 3);
}

#[test]
fn a_reload_that_breaks_a_pod_reaches_no_other() {
    let mut script = start(StatefulSet, reloading());
    answer_reloads(&mut script);
    release(&mut script, "crash");
    script.phase(Blocked);
    assert_eq!(files(&script), ["crash", "one", "one"]);
}

#[test]
fn what_is_read_only_at_the_start_or_may_be_a_secret_is_not_reloaded() {
    let secret = json!({"envFrom": [{"secretRef": {"name": "keys"}}]});
    let by_sub_path =
        json!({"volumeMounts": [{"name": "config", "mountPath": "/app.conf", "subPath": "value"}]});
    for (app, own_checksum, restarts) in
        [(by_sub_path, None, 1), (secret.clone(), None, 1), (secret, Some("same"), 0)]
    {
        let spec = |value| {
            let mut spec = mounting("web", Some(value));
            json_patch::merge(&mut spec["template"]["spec"]["containers"][0], &app);
            and(
                spec,
                json!({"template": {"metadata": {"annotations": {"checksum/secret": own_checksum}}}}),
            )
        };
        let mut script = start_with(StatefulSet, spec("one"), reloading());
        answer_reloads(&mut script);
        script.config_map("web", "two");
        script.edit(spec("two"));
        script.finishes_in_place_on("v1", 1).assert_restarts("app", restarts);
    }
}

#[test]
fn a_missing_config_map_stops_no_pod() {
    let mut script = start(StatefulSet, json!({}));
    script.delete_config(ConfigKind::ConfigMap, "web-2");
    script.edit(mounting("web-2", Some("two")));
    script.says(Blocked, "ConfigMap \"web-2\" is missing");
    script.config_map("web-2", "two");
    script.finishes_in_place_on("v1", 1).assert_restarts("app", 1);
    assert_on(&script, ["two"; 3]);
}

#[test]
fn pods_from_before_are_replaced_once() {
    let mut script = Script::empty(StatefulSet);
    script.config_map("web", "one");
    script.deploy(mounting("web", Some("one")));
    script.apply(script.policy(versioned(json!({})))).assert_warns("came before config.versioned");
    script.says(Complete, "for lack of copies");
    release(&mut script, "two");
    script.says(Recreating, "has no copy of ConfigMap \"web\"");
    script.finishes_on("v1");
    script.forget();
    release(&mut script, "three");
    script.finishes_in_place_on("v1", 1);
    assert_on(&script, ["three"; 3]);
}

#[test]
fn pods_go_on_following_their_config_map_once_the_policy_is_deleted() {
    let mut script = start(Deployment, json!({}));
    script.delete_policy();
    script.wait("1m");
    assert_eq!(script.copies().len(), 3);
    script.config_map("web", "two");
    script.wait("2s");
    assert_eq!(files(&script), ["two"; 3]);
    script.set_image("v2");
    script.wait("5m");
    assert!(script.copies().is_empty() && script.ledgers().is_empty());
}

#[test]
fn a_deleted_copy_is_written_again() {
    let mut script = start(Deployment, json!({}));
    let copies = script.copies();
    copies.iter().for_each(|it| script.delete_copy(it));
    script.wait("2s");
    assert_eq!((script.copies(), files(&script)), (copies, vec!["one".into(); 3]));
}

#[test]
fn a_tight_quota_a_refusal_or_a_large_config_map_leaves_it_to_kubernetes() {
    let cases: [(fn(&mut Script), _); 3] = [
        (|it| it.config_map_quota(4), "ResourceQuota \"objects\""),
        (Script::refuse_copies, "configmaps is forbidden"),
        (|it| it.config_map("web", &"x".repeat(600 << 10)), "more than 512 KiB"),
    ];
    for (arrange, why) in cases {
        let mut script = Script::empty_with_log(StatefulSet, false);
        script.config_map("web", "one");
        arrange(&mut script);
        script.apply(script.policy(versioned(json!({}))));
        script.deploy(and(mounting("web", Some("one")), json!({"replicas": 0})));
        script.wait("5s");
        script.scale(3);
        script.says(Complete, why);
        script.rolled_out();
        assert!(
            script.copies().is_empty() && script.pods().iter().all(|pod| pod.copies.is_none()),
            "{why}"
        );
    }
}

#[test]
fn the_cure_for_pods_from_before_names_the_promotion_that_steps_need() {
    let mut script = Script::empty(StatefulSet);
    script.config_map("web", "one");
    script.deploy(mounting("web", Some("one")));
    script.apply(script.policy(versioned(canary()))).assert_warns("`pitstop promote web --full`");
}

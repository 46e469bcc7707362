//! A fix goes through, whatever has become of the old version.

use serde_json::{Value, json};

use crate::{
    api::Phase::{Blocked, Held},
    simulation::script::{
        Conduct::{Crashes, Serves},
        Script,
        Subject::{self, Deployment, StatefulSet},
        and, app_with,
    },
};

for_every_kind![
    a_first_version_that_could_not_be_created_takes_its_fix,
    a_lost_pod_of_a_banned_version_comes_back_on_the_target,
    a_lost_pod_passes_no_hold,
    a_pod_that_is_lost_under_a_hold_comes_back_as_it_was,
    a_change_that_replaces_pods_is_taken_back,
    going_back_and_forth_waits_in_no_back_off,
    a_rollout_that_can_create_nothing_is_blocked,
    a_pod_that_is_down_stays_while_no_successor_can_be_created,
    a_pod_that_fails_only_in_place_is_replaced_when_the_policy_goes,
];

fn a_first_version_that_could_not_be_created_takes_its_fix(subject: Subject) {
    let account = |name| json!({"replicas": 4, "template": {"spec": {"serviceAccountName": name}}});
    let mut script = Script::empty(subject);
    script.delete_service_account("missing");
    script.apply(script.policy(json!({"onFailure": "Rollback"})));
    script.apply(script.manifest(account("missing")));
    script.wait("1m");
    script.phase(Blocked);
    script.edit(account("default"));
    script.wait("20s");
    assert!(script.is_rolled_out());
}

fn start_with_a_lost_pod(subject: Subject, replicas: usize, policy: Value) -> Script {
    let mut script = Script::start_with(subject, json!({"replicas": replicas}), policy);
    script.ban("v1");
    script.delete_pod(script.pods()[0].name());
    script.wait("1m");
    script
}

fn a_lost_pod_of_a_banned_version_comes_back_on_the_target(subject: Subject) {
    for replicas in [1, 3, 4] {
        let mut script = start_with_a_lost_pod(subject, replicas, json!({}));
        script.forget();
        script.set_image("v2");
        script.finishes_on("v2");
        assert_eq!(script.history().fewest_serving(), replicas - 1);
    }
}

fn a_lost_pod_passes_no_hold(subject: Subject) {
    let mut script = start_with_a_lost_pod(subject, 3, json!({"updateStrategy": {"paused": true}}));
    script.set_image("v2");
    script.wait("10m");
    assert_eq!(script.tags(), ["v1", "v1"]);
    script.steer(json!({"paused": false, "partition": 2}));
    script.change_leader();
    script.wait("20m");
    assert_eq!(script.tags(), ["v1", "v1", "v2"]);
}

fn a_rollout_that_can_create_nothing_is_blocked(subject: Subject) {
    let mut script = start_with_a_lost_pod(subject, 3, json!({}));
    script.ban("v2");
    script.set_image("v2");
    script.wait("5m");
    script.says(Blocked, "banned");
    assert_eq!(script.tags(), ["v1", "v1"]);
}

#[test]
fn a_deployment_that_cannot_move_runs_into_its_deadline() {
    let mut script = Script::empty(Deployment);
    script.track_progress();
    script.deploy(json!({}));
    script.govern(json!({}));
    script.quota(Some(3));
    script.set_image("v2");
    script.wait("11m");
    script.says(Blocked, "exceeded quota");
    assert!(script.has_exceeded_deadline());
}

#[test]
fn a_quota_with_room_only_for_the_new_requests_is_enough() {
    let cpu = |amount| json!({"resources": {"requests": {"cpu": amount}}});
    let mut script = Script::start_with(Deployment, app_with(cpu("100m")), json!({}));
    script.cpu_quota(Some("350m"));
    script.edit_app(and(cpu("50m"), json!({"image": "v2"})));
    script.finishes_on("v2");
    assert_eq!(script.history().fewest_serving(), 3);
}

#[test]
fn an_undo_repairs_a_stateful_set_that_kubernetes_has_left_crashing() {
    let mut script = Script::start(StatefulSet, json!({}));
    script.programs(|start| if start.env.is_empty() { Serves } else { Crashes });
    script.edit_app(json!({"env": [{"name": "MODE", "value": "bad"}]}));
    script.says(Blocked, "is failing");
    script.undo();
    script.finishes_on("v1");
    assert_eq!(script.history().fewest_serving(), 2);
}

fn a_pod_that_is_lost_under_a_hold_comes_back_as_it_was(subject: Subject) {
    let mut script = Script::start(subject, json!({"updateStrategy": {"paused": true}}));
    let change = json!({"image": "v2", "args": ["-x"], "env": [{"name": "MODE", "value": "new"}]});
    script.edit_app(change).assert_no_warning_of("is lost");
    script.phase(Held);
    script.delete_pod(script.pods()[0].name());
    script.stays_held(&["v1"; 3]);
    assert!(script.all_starts().iter().all(|it| it.env.is_empty() && it.argv.is_empty()));

    let answer = script.edit(
        json!({"template": {"spec": {"tolerations": [{"key": "new", "operator": "Exists"}]}}}),
    );
    if subject == Subject::DaemonSet {
        answer.assert_warns("a pod that is lost during the hold comes back with this change");
    }
    script.steer(json!({"paused": false}));
    assert!(script.finishes_on("v2").iter().all(|pod| pod.has_env("MODE", "new")));
}

fn a_change_that_replaces_pods_is_taken_back(subject: Subject) {
    let mut script = Script::start(subject, json!({"onFailure": "Rollback"}));
    let change = json!({"image": "crash", "env": [{"name": "MODE", "value": "new"}]});
    script.edit_app(change).assert_no_warning_of("onFailure");
    script.says(Blocked, "was taken back");
    assert!(script.running(&["v1"; 3]).iter().all(|pod| !pod.has_env("MODE", "new")));
}

fn going_back_and_forth_waits_in_no_back_off(subject: Subject) {
    for has_digests in [true, false] {
        let mut script = Script::empty(subject);
        script.back_off();
        if !has_digests {
            script.load_images_onto_nodes();
        }
        script.deploy(json!({}));
        script.govern(json!({}));
        for tag in ["v2", "v1"].repeat(4) {
            let began = script.now();
            script.set_image(tag);
            script.finishes_on(tag);
            let waits = if has_digests { 0 } else { 3 * 20 };
            assert!(script.now().duration_since(began).as_secs() < 30 + waits);
        }
        if has_digests {
            script.history().assert_in_place();
            assert_eq!(script.history().most(|pod| pod.trouble().is_some()), 0);
        }
    }
}

fn a_pod_that_is_down_stays_while_no_successor_can_be_created(subject: Subject) {
    let mut script = start_with_a_lost_pod(subject, 4, json!({}));
    script.ban("v2");
    script.set_image("v2");
    script.says(Blocked, "banned");
    script.crash_once(script.pods()[0].name());
    script.wait("5m");
    assert_eq!(script.pods().iter().filter(|pod| pod.is_up()).count(), 3);
}

#[test]
fn a_bad_release_does_not_take_the_place_of_a_lost_pod() {
    let mut script = start_with_a_lost_pod(Deployment, 3, json!({}));
    script.set_image("crash");
    script.says(Blocked, "is failing");
    script.lift_ban("v1");
    script.wait("20m");
    assert_eq!(script.pods().iter().filter(|pod| pod.is_up()).count(), 3);
}

fn a_pod_that_fails_only_in_place_is_replaced_when_the_policy_goes(subject: Subject) {
    let mut script = Script::start(subject, json!({}));
    script.containers(|_, it| if it.state.restarts > 0 { Crashes } else { Serves });
    script.set_image("v2");
    script.says(Blocked, "is failing");
    script.delete_policy();
    script.until("the rollout to finish", |it| it.is_rolled_out());
}

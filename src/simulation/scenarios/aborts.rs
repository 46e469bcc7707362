//! Releases that are taken back, by `onFailure` or by hand.

use serde_json::{Value, json};

use crate::{
    api::{
        Phase::{Blocked, Complete, Held},
        Progress, Reason,
    },
    simulation::script::{
        Conduct, PodState, Script,
        Subject::{self, DaemonSet, Deployment, Sidecar, StatefulSet},
        and, app_with, meshed, one_down,
    },
    snapshot::RefusalKind,
};

for_every_subject![
    a_crashing_release_is_taken_back_and_stays_so,
    a_fix_or_an_undo_ends_the_abort,
    a_retry_starts_the_steps_afresh,
    the_broken_pod_goes_back_first,
    an_abort_by_hand_at_any_step_reaches_no_further_pod,
    a_broken_soak_is_taken_back,
    a_hook_that_times_out_takes_it_back,
    a_slow_start_is_no_failure_and_a_hung_one_is,
    a_dead_node_or_an_unwell_cluster_takes_nothing_back,
    without_on_failure_nothing_goes_back_unasked,
];

fn rollback(more: Value) -> Value {
    and(json!({"onFailure": "Rollback", "updateStrategy": {"maxUnavailable": 1}}), more)
}

fn canary() -> Value {
    json!({"steps": [{"upgrade": 1, "approval": true}]})
}

#[track_caller]
pub fn taken_back(script: &mut Script, evidence: &str) -> Progress {
    let progress = script.status_where("the way back", |it| it.reason == Some(Reason::RolledBack));
    assert!(progress.phase == Some(Blocked) && progress.message.contains(evidence), "{progress:?}");
    assert!(script.pods().iter().all(|pod| pod.tag() == "v1"));
    assert_eq!(progress.updated, 0);
    progress
}

fn a_crashing_release_is_taken_back_and_stays_so(subject: Subject) {
    let mut script = Script::start(subject, one_down(json!({"onFailure": "Rollback"})));
    script.set_image("crash");
    taken_back(&mut script, "CrashLoopBackOff");
    script.wait("1m");
    let history = script.history();
    history.assert_in_place();
    assert_eq!((history.order_of(|pod| pod.tag() == "crash").len(), history.most_down()), (1, 1));
    assert_eq!(script.is_marked_failed(), subject == Deployment);
    assert!(script.stand_ins().is_empty() && (subject != Deployment || script.is_marked_held()));

    script.forget();
    script.apply_again();
    script.change_leader();
    script.scale(5);
    let pod = script.pods().remove(0);
    script.delete_pod(pod.name());
    script.wait("2h");
    script.running(&["v1"; 5]);
    taken_back(&mut script, "CrashLoopBackOff");
    assert!(script.history().states().all(|pod| pod.tag() == "v1"));
    assert!(subject == Sidecar || !script.is_rolled_out());
}

fn a_fix_or_an_undo_ends_the_abort(subject: Subject) {
    let mut script = Script::start(subject, rollback(json!({})));
    for tag in ["v1", "v3"] {
        script.set_image("crash");
        taken_back(&mut script, "");
        script.set_image(tag);
        script.finishes_in_place_on(tag, 1);
        assert_eq!((script.phase(Complete).reason, script.is_marked_failed()), (None, false));
    }
}

fn a_retry_starts_the_steps_afresh(subject: Subject) {
    let steps = json!([{"upgrade": 1, "approval": true}, {"upgrade": 2, "approval": true}]);
    let mut script = Script::start(subject, json!({"steps": steps}));
    script.set_image("v2");
    script.promote();
    script.stays_held(&["v1", "v2", "v2"]);
    script.pause();
    script.abort();
    taken_back(&mut script, "aborted by hand");

    script.retry();
    assert_eq!(script.stays_held(&["v1", "v1", "v2"]).step, Some(1));
    assert!(!script.is_marked_failed());
    script.promote_fully();
    script.finishes_in_place_on("v2", 1);
}

fn the_broken_pod_goes_back_first(subject: Subject) {
    let policy = json!({"updateStrategy": {"maxUnavailable": 2, "partition": 1}});
    let mut script = Script::start_with(subject, json!({"replicas": 5}), rollback(policy));
    script.set_image("v2");
    script.stays_held(&["v1", "v2", "v2", "v2", "v2"]);
    script.forget();
    let victim = script.pod_where("an upgraded pod", |pod| pod.tag() == "v2").name().to_owned();
    let name = victim.clone();
    script.containers(move |pod, it| {
        if pod.meta.name == name && it.image == "v2" { Conduct::Crashes } else { Conduct::Serves }
    });
    taken_back(&mut script, &victim);
    let history = script.history();
    let upgraded = |pod: &PodState| {
        history.moments().next().unwrap().iter().any(|it| it.uid() == pod.uid() && it.tag() == "v2")
    };
    assert_eq!(history.order_of(|pod| upgraded(pod) && pod.tag() == "v1")[0], victim);
    assert!(history.most_down() <= 2);
    history.assert_in_place();
}

fn an_abort_by_hand_at_any_step_reaches_no_further_pod(subject: Subject) {
    for writes in (0..60).step_by(2) {
        let mut script = Script::start_with(
            subject,
            json!({"replicas": 4}),
            json!({"updateStrategy": {"maxUnavailable": 1, "partition": 1}}),
        );
        script.set_image("v2");
        script.wait_at_most("1m", |it| it.writes() >= writes);
        script.abort();
        let had = script.history().order_of(|pod| pod.tag() == "v2");
        if writes % 4 == 0 {
            had.iter().take(1).for_each(|name| script.delete_pod(name));
        }
        taken_back(&mut script, "by hand");
        script.wait("5m");
        script.running(&["v1"; 4]);
        assert_eq!(
            script.history().order_of(|pod| pod.tag() == "v2"),
            had,
            "after {writes} writes"
        );
    }
}

fn a_broken_soak_is_taken_back(subject: Subject) {
    let mut script =
        Script::start(subject, rollback(json!({"steps": [{"upgrade": 1, "soak": "10m"}]})));
    script.set_image("v2");
    script.says(Held, "soaks");
    let canary = script.pod_where("the canary", |pod| pod.tag() == "v2");
    script.count_restart(canary.name());
    taken_back(&mut script, "restarted in step 1");
}

fn a_hook_that_times_out_takes_it_back(subject: Subject) {
    let hook = json!({"httpGet": {"port": "app", "path": "/ok"}, "timeout": "1m"});
    let mut script = Script::start(subject, rollback(json!({"hooks": {"afterReady": hook}})));
    script.set_image("v2");
    script.says(Blocked, "taking the release back, because the afterReady hook");
    let canary = script.pod_where("the canary", |pod| pod.has_turn() && pod.tag() == "v1");
    script.answer(canary.name(), "/ok");
    taken_back(&mut script, "timed out");
}

fn a_slow_start_is_no_failure_and_a_hung_one_is(subject: Subject) {
    let mut script = Script::start_with(subject, json!({"replicas": 2}), rollback(json!({})));
    script.containers(|_, it| match &*it.image {
        "slow" => Conduct::Takes(240),
        "hung" => Conduct::KeepsStarting,
        _ => Conduct::Serves,
    });
    script.set_image("hung");
    script.wait("8m");
    taken_back(&mut script, "does not become ready");
    script.set_image("slow");
    script.finishes_in_place_on("slow", 1);
}

fn a_dead_node_or_an_unwell_cluster_takes_nothing_back(subject: Subject) {
    let mut script = Script::start(subject, rollback(canary()));
    script.refuse_as(RefusalKind::Unavailable, |_| Some("a webhook is down"));
    script.set_image("v2");
    script.wait("1h");
    script.refuse(|_| None);
    script.stays_held(&["v1", "v1", "v2"]);
    let canary = script.pod_where("the canary", |pod| pod.tag() == "v2");
    script.kill_node(canary.node());
    script.wait("1h");
    script.revive_node(canary.node());
    assert_eq!(script.stays_held(&["v1", "v1", "v2"]).reason, None);
}

fn without_on_failure_nothing_goes_back_unasked(subject: Subject) {
    let mut script = Script::start(subject, one_down(json!({})));
    script.set_image("crash");
    script.wait("1h");
    assert!(script.phase(Blocked).reason.is_none() && script.tags().contains(&"crash".into()));
    script.abort();
    taken_back(&mut script, "by hand");
}

fn with_new_env(image: &str) -> Value {
    json!({"image": image, "env": [{"name": "NEW", "value": "1"}]})
}

#[test]
fn a_deployments_replaced_pods_are_replaced_back() {
    let mut script = Script::start(Deployment, json!({"onFailure": "Rollback"}));
    script.edit_app(with_new_env("crash")).assert_no_warning_of("onFailure");
    taken_back(&mut script, "CrashLoopBackOff");
    script.wait("1h");
    let history = script.history();
    assert_eq!((history.stand_ins(), history.fewest_serving(), script.all_pods().len()), (1, 3, 3));
}

#[test]
fn a_native_rollout_can_be_aborted_too() {
    let mut script = Script::start(Deployment, json!({}));
    script.edit_app(with_new_env("crash"));
    script.wait("1m");
    script.abort();
    taken_back(&mut script, "by hand");
    script.running(&["v1"; 3]);
}

#[test]
fn where_a_replaced_pod_cannot_go_back_that_is_said_first_and_the_release_stops() {
    for (subject, spec) in [
        (StatefulSet, json!({"subdomain": "new"})),
        (DaemonSet, json!({"tolerations": [{"key": "new", "operator": "Exists"}]})),
    ] {
        let mut script = Script::start(subject, rollback(json!({})));
        let change = json!({"template": {"spec": spec}});
        script
            .edit(and(app_with(json!({"image": "crash"})), change))
            .assert_warns("onFailure cannot take a replaced pod");
        script.wait("1h");
        let progress = script.says(Blocked, "only an undo of the workload takes it back");
        assert_eq!((progress.reason, script.history().created().len()), (Some(Reason::Aborted), 1));
        script.undo();
        script.finishes_on("v1");
    }
    let mut script =
        Script::start_with(Deployment, json!({"strategy": {"type": "Recreate"}}), json!({}));
    script.amend(json!({"onFailure": "Rollback"})).assert_warns("does not roll pod by pod");
}

#[test]
fn a_first_sidecar_release_is_stopped_and_that_is_said_first() {
    let mut script = Script::empty(Sidecar);
    script.deploy(json!({}));
    script
        .upgrade_proxy("v2", and(canary(), json!({"onFailure": "Rollback"})))
        .assert_warns("not take container \"proxy\" back");
    script.phase(Held);
    script.abort();
    script.annotate_policy(
        "pitstop.dev/promote",
        script.sidecar_status().unwrap().progress.revision.map(|it| it + ":full"),
    );
    script.wait("1h");
    assert_eq!(script.says(Blocked, "no completed version").reason, Some(Reason::Aborted));
    assert_eq!(script.tags(), ["v1", "v1", "v2"]);
}

#[test]
fn a_lone_recreate_pod_and_a_failed_migration_are_taken_back() {
    let lone = json!({"replicas": 1, "strategy": {"type": "Recreate"}});
    let mut script = Script::start_prepared(Deployment, lone, json!({"onFailure": "Rollback"}));
    script.set_image("crash");
    taken_back(&mut script, "CrashLoopBackOff");
    script.history().assert_in_place();

    let migrating =
        json!({"template": {"spec": {"initContainers": [{"name": "migrate", "image": "v1"}]}}});
    let rules = json!({"changeRules": [{"initContainers": ["migrate"], "treatAs": "Rerun"}]});
    let mut script = Script::start_prepared(StatefulSet, migrating, rollback(rules));
    script.try_edit_containers(&[
        json!({"name": "migrate", "image": "crash"}),
        json!({"name": "app", "image": "v2"}),
    ]);
    taken_back(&mut script, "exited with code 3");
    assert_eq!(script.history().most_down(), 0);
}

#[test]
fn a_sidecars_crash_does_not_take_the_workloads_release_back() {
    let mut script = Script::start_with(
        Deployment,
        meshed(3),
        and(rollback(canary()), json!({"updateStrategy": {"maxUnavailable": 3}})),
    );
    script.upgrade_proxy("v1", json!({}));
    script.sidecar_says(Complete, "");
    script.set_image("v2");
    script.stays_held(&["v1", "v1", "v2"]);
    script.upgrade_proxy("crash", json!({"updateStrategy": {"maxUnavailable": 3}}));
    script.wait("1h");
    assert_eq!(script.tags(), ["v1", "v1", "v2"]);
}

#[test]
fn deleting_the_policy_leaves_the_template_to_kubernetes() {
    let mut script = Script::start(Deployment, canary());
    script.set_image("v2");
    script.phase(Held);
    script.abort();
    taken_back(&mut script, "");
    script.delete_policy();
    script.running(&["v2"; 3]);
}

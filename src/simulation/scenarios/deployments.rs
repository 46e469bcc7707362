use serde_json::json;

use crate::{
    api::Phase::Held,
    simulation::script::{Script, Subject::Deployment, one_down},
};

#[test]
fn pause_holds_every_old_pod_and_lets_it_grow() {
    let mut script = Script::start(Deployment, json!({"updateStrategy": {"partition": 2}}));
    script.set_image("v2");
    script.phase(Held);
    script.edit(json!({"paused": true}));
    script.says(Held, "the Deployment is paused");
    script.steer(json!({"partition": 0}));
    script.scale(4);
    script.running(&["v1", "v1", "v1", "v2"]);
    script.says(Held, "the Deployment is paused");

    script.forget();
    script.edit(json!({"paused": false}));
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn scaling_timed_to_hit_a_move_adds_and_removes_only_what_was_asked() {
    let mut script = Script::start_with(
        Deployment,
        json!({"replicas": 4}),
        json!({"updateStrategy": {"maxUnavailable": 1}}),
    );
    script.set_image("v2");
    // The first write of a move grows the target set.
    for (size, replicas) in [(1, 5), (3, 3)] {
        script.until("a move", |it| it.replica_set("v2").is_some_and(|(own, _)| own >= size));
        script.scale(replicas);
    }
    script.finishes_on("v2");
    let history = script.history();
    assert_eq!((history.created().len(), history.deleted().len(), history.most_pods()), (1, 2, 5));

    // A stale desired-replicas would make the controller ignore this.
    script.forget();
    script.set_image("v3");
    script.finishes_in_place_on("v3", 1);
}

#[test]
fn a_held_split_survives_scaling() {
    let policy = json!({"updateStrategy": {"partition": "50%", "maxUnavailable": 2}});
    let mut script = Script::start_with(Deployment, json!({"replicas": 4}), policy);
    script.set_image("v2");
    for replicas in [4, 8, 2, 4] {
        script.scale(replicas);
        script.stays_held(&[vec!["v1"; replicas / 2], vec!["v2"; replicas / 2]].concat());
    }
    script.steer(json!({"partition": 0}));
    script.finishes_on("v2");
    let history = script.history();
    assert_eq!((history.created().len(), history.deleted().len()), (6, 6));
}

#[test]
fn a_crashing_pod_moves_so_that_an_undo_without_pitstop_replaces_it() {
    let mut script = Script::start(Deployment, one_down(json!({})));
    script.set_image("crash");
    script.pod_where("the crash", |pod| pod.trouble().is_some());
    script.wait("10s");
    assert_eq!(
        (script.replica_set("v1"), script.replica_set("crash")),
        (Some((2, 1)), Some((1, 2)))
    );
    script.enable(false);
    script.undo();
    script.running(&["v1"; 3]);
}

#[test]
fn what_would_add_an_outage_rolls_natively_with_a_warning() {
    let mut script = Script::start_with(Deployment, json!({"replicas": 1}), json!({}));
    script.set_image("v2").assert_warns("the only replica");
    script.finishes_on("v2");
    let history = script.history();
    assert_eq!((history.created().len(), history.most_down()), (1, 0));

    script.edit(json!({"replicas": 2, "strategy": {"rollingUpdate": {"maxUnavailable": 0}}}));
    script.steer(json!({"maxSurge": 0}));
    script.finishes_on("v2");
    script.forget();
    script.set_image("v3").assert_warns("maxUnavailable is 0");
    script.finishes_on("v3");
    let history = script.history();
    assert_eq!((history.created().len(), history.most_down()), (2, 0));

    script.steer(json!({"maxUnavailable": 1}));
    script.forget();
    script.set_image("v1");
    script.finishes_in_place_on("v1", 1);
}

#[test]
fn pods_behind_a_balancer_that_ignores_ready_roll_natively() {
    let gates = json!([{"conditionType": "target-health.elbv2.k8s.aws/web"}]);
    let mut script = Script::start_with(
        Deployment,
        json!({"template": {"spec": {"readinessGates": gates}}}),
        json!({}),
    );
    script.set_image("v2").assert_warns("cannot be drained");
    script.running(&["v2"; 3]);
    assert_eq!(script.history().created().len(), 3);
}

#[test]
fn a_change_that_restarts_nothing_moves_the_pods_at_once() {
    let mut script = Script::start_with(
        Deployment,
        json!({"replicas": 6}),
        json!({"updateStrategy": {"maxUnavailable": 2}}),
    );
    for version in ["2", "3"] {
        script.edit(json!({"template": {"metadata": {"labels": {"version": version}}}}));
        let history = script.finishes_in_place_on("v1", 0);
        history.assert_restarts("app", 0);
        assert!(history.current().iter().all(|pod| pod.meta.label("version") == Some(version)));
    }
}

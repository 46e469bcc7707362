//! A Deployment that Kubernetes would keep at full strength stays there, and keeps its pods.

use serde_json::{Value, json};

use crate::{
    api::Phase::{Blocked, Held},
    simulation::script::{
        Conduct, Script,
        Subject::{Deployment, Sidecar, StatefulSet},
    },
    snapshot::Resource,
};

fn none_unavailable(replicas: usize, surge: usize) -> Value {
    json!({"replicas": replicas, "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": surge}}})
}

#[test]
fn three_serve_through_a_good_release_a_crashing_one_and_its_undo() {
    let mut script = Script::start(Deployment, json!({}));
    script.set_image("v2");
    script.finishes_on("v2");
    script.set_image("crash");
    script.says(Blocked, "is failing");
    assert_eq!(script.stand_ins()[0].tag(), "crash");
    assert_eq!(script.tags(), ["v2"; 3], "no pod of its own has met it");
    assert_eq!(script.policy_status("web").unwrap().workloads[0].stand_ins, 1);
    assert_eq!(script.planned().line.stand_ins[0].pod, script.stand_ins()[0].name());
    script.undo();
    let history = script.finishes_in_place_on("v2", 1);
    assert_eq!(
        (history.fewest_serving(), history.stand_ins(), script.stand_ins().len()),
        (3, 2, 0)
    );
}

#[test]
fn each_stand_in_is_one_more_turn() {
    for (spec, strategy, down, serving) in [
        (none_unavailable(6, 2), json!({}), 2, 6),
        (json!({"replicas": 6}), json!({"maxUnavailable": 1, "maxSurge": "30%"}), 3, 5),
        (json!({"replicas": 6}), json!({"maxUnavailable": 0, "maxSurge": 1}), 1, 6),
        (json!({"replicas": 1}), json!({"maxSurge": 1}), 1, 1),
    ] {
        let mut script = Script::start_with(Deployment, spec, json!({"updateStrategy": strategy}));
        script.set_image("v2").assert_no_warning_of("natively");
        let history = script.finishes_in_place_on("v2", down);
        assert_eq!((history.most_down(), history.fewest_serving()), (down, serving));
    }
}

#[test]
fn there_are_none_unasked_where_kubernetes_would_take_a_pod_down() {
    for (replicas, strategy) in
        [(4, json!({})), (3, json!({"maxUnavailable": 1})), (3, json!({"maxSurge": 0}))]
    {
        let policy = json!({"updateStrategy": strategy});
        let mut script = Script::start_with(Deployment, json!({"replicas": replicas}), policy);
        script.set_image("v2");
        assert_eq!(script.finishes_in_place_on("v2", 1).stand_ins(), 0);
    }
}

#[test]
fn there_are_none_for_a_change_that_restarts_nothing_or_an_image_that_cannot_be_pulled() {
    let mut script = Script::start(Deployment, json!({}));
    script.edit(json!({"template": {"metadata": {"labels": {"version": "2"}}}}));
    script.finishes_on("v1");
    script.set_image("typo");
    script.wait("5m");
    assert_eq!((script.history().stand_ins(), script.history().most_pods()), (0, 3));
}

#[test]
fn only_a_deployments_policy_takes_max_surge() {
    for subject in [StatefulSet, Sidecar] {
        let mut script = Script::empty(subject);
        let policy = script.policy(json!({"updateStrategy": {"maxSurge": 1}}));
        script.try_apply(policy).assert_refused("maxSurge: applies only to a Deployment's policy");
    }
}

#[test]
fn they_leave_at_a_hold_and_count_in_no_step() {
    let mut script =
        Script::start(Deployment, json!({"steps": [{"upgrade": "50%", "approval": true}]}));
    script.set_image("v2");
    let status = script.phase(Held);
    assert_eq!((status.pods, status.updated, script.all_pods().len()), (3, 2, 3));
    script.promote();
    let history = script.finishes_in_place_on("v2", 1);
    assert_eq!((history.fewest_serving(), history.stand_ins()), (3, 2));
}

#[test]
fn they_do_not_outlast_the_policy_or_pitstop() {
    let ways: [fn(&mut Script); 2] =
        [|it| it.delete(Resource::Policies, "web"), |it| it.enable(false)];
    for let_go in ways {
        let mut script = Script::start(Deployment, json!({"drain": {"seconds": 3600}}));
        script.set_image("v2");
        script.pod_where("a drained pod", |pod| pod.is_gated());
        let_go(&mut script);
        script.until("the ledger to go", |it| it.ledgers().is_empty());
        script.running(&["v2"; 3]);
        assert_eq!(script.history().fewest_serving(), 3);
    }
}

#[test]
fn a_lost_stand_in_ends_a_drain_and_is_made_again() {
    let mut script = Script::start(Deployment, json!({"drain": {"seconds": 60}}));
    script.set_image("v2");
    script.pod_where("a drained pod", |pod| pod.is_gated());
    script.delete_pod(script.stand_ins()[0].name());
    script.running(&["v1"; 3]);
    assert_eq!(script.finishes_in_place_on("v2", 1).stand_ins(), 2);
}

#[test]
fn scaling_is_not_made_up_for_by_a_stand_in() {
    let mut script =
        Script::start_with(Deployment, none_unavailable(3, 1), json!({"drain": {"seconds": 60}}));
    script.set_image("v2");
    for replicas in [5, 2] {
        script.pod_where("a drained pod", |pod| pod.is_gated());
        script.scale(replicas);
        script.until("the new size", |it| it.pods().len() == replicas && it.stand_ins().len() == 1);
    }
    assert_eq!(script.finishes_on("v2").len(), script.all_pods().len());
}

#[test]
fn at_a_quota_the_rollout_waits_as_kubernetes_would_and_says_why() {
    for spec in [json!({}), none_unavailable(3, 1)] {
        let mut script = Script::start_with(Deployment, spec, json!({}));
        script.quota(Some(3));
        script.set_image("v2");
        script.wait("1h");
        script.says(Blocked, "exceeded quota");
        script.quota(None);
        script.finishes_on("v2");
        assert_eq!(script.history().fewest_serving(), 3);
    }
}

/// As when its image is gone from the registry, or the database has moved on.
#[test]
fn the_old_version_need_not_start_again() {
    let mut script = Script::start(Deployment, json!({"mode": "InPlaceOnly"}));
    script.set_image("v2");
    assert_eq!(script.finishes_in_place_on("v2", 1).fewest_serving(), 3);
    assert_eq!(script.all_starts().iter().filter(|it| it.image == "v1").count(), 3);
}

#[test]
fn one_is_gone_before_a_soak_begins() {
    let steps = json!({"steps": [{"upgrade": 1, "soak": "1m"}], "drain": {"seconds": 45}});
    let mut script = Script::start(Deployment, steps);
    script.set_image("v2");
    script.until("the soak", |it| it.ledgers()[0].versions.stage.as_ref().unwrap().soak.is_some());
    assert_eq!(script.all_pods().len(), 3);
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn one_that_crashes_has_the_release_taken_back_before_any_pod_stops() {
    let mut script = Script::start(Deployment, json!({"onFailure": "Rollback"}));
    script.set_image("crash");
    script.says(Blocked, "was taken back");
    script.wait("1m");
    assert_eq!((script.all_pods().len(), script.history().most_down()), (3, 0));
    assert!(script.is_marked_failed());
}

#[test]
fn one_that_arrives_while_an_old_pod_is_lost_takes_no_place_under_a_hold() {
    for writes in 0..25 {
        let strategy = json!({"maxUnavailable": 1, "maxSurge": 1, "partition": 2});
        let mut script = Script::start(Deployment, json!({"updateStrategy": strategy}));
        script.set_image("v2");
        script.until("that many writes", |it| it.writes() >= 8 + writes);
        let pod = script.pod_where("a pod with no turn", |it| !it.has_turn() && it.tag() == "v1");
        script.delete_pod(pod.name());
        script.stays_held(&["v1", "v1", "v2"]);
    }
}

#[test]
fn they_stay_for_the_pods_of_an_abandoned_release() {
    let mut script = Script::start_with(Deployment, none_unavailable(2, 2), json!({}));
    for image in ["crash", "v2", "crash", "typo"] {
        script.set_image(image);
        script.wait("1h");
    }
    assert_eq!(script.history().fewest_serving(), 2);
}

#[test]
fn one_that_flaps_gives_a_bad_release_to_no_more_pods() {
    let mut script = Script::start(Deployment, json!({}));
    script.set_image("crash");
    script.wait("1h");
    script.containers(|_, _| Conduct::KeepsStarting);
    script.wait("20s");
    assert_eq!(script.all_pods().iter().filter(|pod| pod.tag() == "crash").count(), 1);
}

/// Returns at the moment at which the stand-in is taken out of service.
fn start_and_drain_a_stand_in() -> Script {
    let mut script = Script::start(Deployment, json!({"drain": {"seconds": 60}}));
    script.set_image("v2");
    script.until("its drain", |it| it.stand_ins().iter().any(|pod| pod.is_gated()));
    script
}

#[test]
fn one_is_drained_before_it_is_deleted() {
    let mut script = start_and_drain_a_stand_in();
    script.wait("55s");
    assert_eq!(script.stand_ins().len(), 1);
    script.wait("15s");
    assert_eq!((script.stand_ins().len(), script.history().fewest_serving()), (0, 3));
}

#[test]
fn one_that_is_being_drained_does_not_outlast_the_policy() {
    let mut script = start_and_drain_a_stand_in();
    script.delete(Resource::Policies, "web");
    script.wait("30s");
    assert_eq!((script.all_pods().len(), script.history().fewest_serving()), (3, 3));
}

#[test]
fn a_pod_that_is_replaced_beside_one_that_restarts_does_not_go_uncovered() {
    let spec =
        json!({"replicas": 4, "strategy": {"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}}});
    let strategy = json!({"maxUnavailable": 1, "maxSurge": 1, "partition": 3});
    let mut script = Script::start_with(Deployment, spec, json!({"updateStrategy": strategy}));
    script.edit_app(json!({"image": "v2", "args": ["--new"]}));
    script.stays_held(&["v1", "v1", "v1", "v2"]);
    script.steer(json!({"paused": true, "partition": 0}));
    script.set_image("v3");
    script.steer(json!({"paused": false}));
    script.finishes_on("v3");
    assert_eq!(script.history().fewest_serving(), 3);
}

//! A `Recreate` Deployment with one replica.

use serde_json::{Value, json};

use crate::{
    api::Phase::{Blocked, Held},
    simulation::script::{Conduct, Script, Subject::Deployment, and},
};

fn lone() -> Value {
    json!({"replicas": 1, "strategy": {"type": "Recreate"}})
}

fn start(policy: Value) -> Script {
    let mut script = Script::start_prepared(Deployment, lone(), policy);
    script.terminate_slowly("20s");
    script
}

/// Runs `steps` from every point of a rollout to v2, and expects one pod on the tag that they return.
fn at_every_write(steps: impl Fn(&mut Script) -> &'static str) {
    let mut whole = start(json!({}));
    whole.set_image("v2");
    whole.finishes_on("v2");
    for writes in 0..=whole.writes() {
        println!("from write {writes}");
        let mut script = start(json!({}));
        script.set_image("v2");
        script.until("that many writes", |it| it.writes() >= writes);
        let tag = steps(&mut script);
        script.wait("5m");
        script.running(&[tag]);
        script.rolled_out();
        assert_eq!(script.most_versions(), 1, "after {writes} writes");
    }
}

/// The documented gap: without the webhooks, an undo regrows the set that has just been emptied for the move.
fn unless_in_the_gap(script: &Script, tag: &'static str) -> &'static str {
    let is_emptied = script.replica_set("v1").is_some_and(|(size, _)| size == 0);
    if is_emptied && script.pods().iter().any(|pod| pod.is_in_flight()) { "v2" } else { tag }
}

#[test]
fn its_pod_stays_through_a_release_a_crashing_one_and_an_undo() {
    let mut script = start(json!({"mode": "InPlaceOnly"}));
    script.set_image("v2").assert_no_warning_of("natively");
    script.finishes_in_place_on("v2", 1);
    script.set_image("crash");
    script.says(Blocked, "CrashLoopBackOff");
    script.undo();
    let history = script.finishes_in_place_on("v2", 1);
    assert_eq!((history.stand_ins(), script.replica_set("v2")), (0, Some((1, 4))));
}

#[test]
fn an_image_that_cannot_be_pulled_leaves_it_serving() {
    let mut script = start(json!({}));
    script.set_image("typo");
    script.wait("1h");
    script.says(Blocked, "typo");
    assert_eq!(script.history().most_down(), 0);
}

#[test]
fn two_versions_never_run_whenever_pitstop_dies() {
    at_every_write(|script| {
        script.in_an_outage(|script| drop(script.running(&["v2"])));
        "v2"
    });
}

#[test]
fn nor_when_it_is_back_soon() {
    for time in ["100ms", "300ms", "5s"] {
        at_every_write(|script| {
            script.in_an_outage(|script| script.wait(time));
            "v2"
        });
    }
}

#[test]
fn nor_when_the_release_is_undone_or_overtaken() {
    for tag in ["v1", "v3"] {
        at_every_write(|script| {
            script.set_image(tag);
            tag
        });
        at_every_write(|script| {
            let tag = if tag == "v1" { unless_in_the_gap(script, tag) } else { tag };
            script.in_an_outage(|script| {
                script.set_image(tag);
                script.wait("1m");
            });
            tag
        });
    }
}

#[test]
fn nor_when_the_pod_is_deleted() {
    at_every_write(|script| {
        let pod = script.pods().remove(0);
        script.delete_pod(pod.name());
        "v2"
    });
}

#[test]
fn the_old_version_does_not_start_again_when_the_patched_pod_is_lost() {
    let mut script = start(json!({}));
    script.set_image("v2");
    let pod = script.pod_where("the patch", |pod| pod.tag() == "v2");
    script.delete_pod(pod.name());
    script.finishes_on("v2");
    assert!(script.history().states().all(|it| it.uid() == pod.uid() || it.tag() == "v2"));
}

#[test]
fn nor_when_the_policy_or_the_namespaces_label_goes() {
    at_every_write(|script| {
        script.delete_policy();
        "v2"
    });
    for tag in ["v1", "v2"] {
        at_every_write(|script| {
            let tag = unless_in_the_gap(script, tag);
            script.set_image(tag);
            script.enable(false);
            tag
        });
    }
}

#[test]
fn nor_when_it_is_scaled() {
    for replicas in [0, 3] {
        at_every_write(|script| {
            script.scale(replicas);
            script.wait("5m");
            script.running(&vec!["v2"; replicas]);
            script.scale(1);
            "v2"
        });
    }
}

#[test]
fn a_hold_keeps_it_and_its_successor_on_the_old_version() {
    let mut script = start(json!({"updateStrategy": {"paused": true}}));
    script.set_image("v2");
    script.says(Held, "paused");
    let pod = script.pods().remove(0);
    script.delete_pod(pod.name());
    script.stays_held(&["v1"]);
    script.forget();
    script.steer(json!({"paused": false}));
    script.finishes_in_place_on("v2", 1);
    assert_eq!(script.most_versions(), 1);
}

#[test]
fn a_pod_that_never_ends_keeps_no_successor_of_its_own_version_back() {
    let mut script = start(json!({"updateStrategy": {"paused": true}}));
    script.set_image("v2");
    script.phase(Held);
    let pod = script.pods().remove(0);
    script.linger(pod.name());
    script.delete_pod(pod.name());
    script.stays_held(&["v1"]);
}

#[test]
fn edits_during_a_hold_make_no_revision_and_cost_no_pod() {
    let mut script = start(json!({}));
    script.edit(json!({"paused": true}));
    for edit in [json!({"image": "v2"}), json!({"tty": true}), json!({"image": "v3", "tty": null})]
    {
        script.edit_app(edit);
        script.wait("5m");
    }
    script.edit(json!({"paused": false}));
    script.finishes_in_place_on("v3", 1);
    assert_eq!((script.replica_set("v2"), script.replica_set("v3")), (None, Some((1, 2))));
}

#[test]
fn a_change_that_needs_a_new_pod_waits_for_the_old_one_to_end() {
    let hooks =
        json!({"hooks": {"afterReady": {"condition": "example.com/warm", "timeout": "1s"}}});
    for policy in [json!({}), hooks] {
        let mut script = start(policy);
        script.edit_app(json!({"image": "v2", "env": [{"name": "NEW", "value": "1"}]}));
        script.running(&["v2"]);
        assert_eq!((script.history().created().len(), script.most_versions()), (1, 1));
    }
}

#[test]
fn a_release_that_fails_only_in_place_gets_a_new_pod_once_the_old_has_ended() {
    let mut script = start(json!({}));
    script
        .containers(|_, it| if it.state.restarts > 0 { Conduct::Crashes } else { Conduct::Serves });
    script.set_image("v2");
    script.finishes_on("v2");
    assert_eq!((script.history().created().len(), script.most_versions()), (1, 1));
}

#[test]
fn kubernetes_takes_over_if_the_replica_set_is_refused() {
    let mut script = start(json!({}));
    script.refuse_new_replica_sets();
    script.set_image("v2");
    script.finishes_on("v2");
    assert_eq!((script.history().created().len(), script.most_versions()), (1, 1));
}

#[test]
fn several_replicas_or_a_missing_right_roll_natively_with_the_reason() {
    let mut script = Script::start_with(Deployment, lone(), json!({}));
    script.set_image("v2").assert_warns("rights.createReplicaSets");
    script.finishes_on("v2");
    assert_eq!(script.history().created().len(), 1);

    let mut script =
        Script::start_prepared(Deployment, and(lone(), json!({"replicas": 2})), json!({}));
    script.set_image("v2").assert_warns("strategy is Recreate");
    script.finishes_on("v2");
    assert_eq!((script.history().created().len(), script.most_versions()), (2, 1));
}

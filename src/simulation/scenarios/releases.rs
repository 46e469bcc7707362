//! Steps, steering and topology.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::{
    api::Phase::{Blocked, Held, Upgrading},
    simulation::script::{
        PodState, Script,
        Subject::{self, Deployment, StatefulSet},
        app_with,
    },
};

for_every_subject![each_release_stops_at_its_canary, pause_holds_one_release_and_resume_goes_on];

fn each_release_stops_at_its_canary(subject: Subject) {
    let steps = json!([{"upgrade": 1, "approval": true}, {"upgrade": "60%", "approval": true}]);
    let mut script = Script::start(subject, json!({"steps": steps}));
    script.set_image("v2");
    assert_eq!(script.stays_held(&["v1", "v1", "v2"]).step, Some(1));
    script.promote();
    assert_eq!(script.stays_held(&["v1", "v2", "v2"]).step, Some(2));
    script.promote();
    script.finishes_on("v2");

    script.set_image("v3");
    script.stays_held(&["v2", "v2", "v3"]);
    script.promote_fully();
    script.finishes_in_place_on("v3", 1);

    // A template that was promoted once has its canary again.
    script.set_image("v2");
    script.stays_held(&["v2", "v3", "v3"]);
}

fn pause_holds_one_release_and_resume_goes_on(subject: Subject) {
    let mut script =
        Script::start(subject, json!({"hooks": {"beforeStop": {"condition": "example.com/go"}}}));
    script.set_image("v2");
    script.pause();
    script.says(Held, "paused until `pitstop resume`");
    script.running(&["v1"; 3]);
    script.resume();
    script.says(Upgrading, "beforeStop");

    script.pause();
    script.says(Held, "paused");
    script.amend(json!({"hooks": null}));
    script.set_image("v3");
    script.finishes_in_place_on("v3", 1).assert_restarts(subject.container(), 1);
}

#[test]
fn a_canary_that_crashes_in_its_soak_stops_the_rollout_until_an_undo() {
    let mut script = Script::start(Deployment, json!({"steps": [{"upgrade": 1, "soak": "1h"}]}));
    script.set_image("v2");
    script.says(Held, "step 1 soaks until");
    let canary = script.pod_where("the canary", |pod| pod.tag() == "v2");
    script.crash_once(canary.name());

    let canary = script.pod_where("it to be back", |pod| pod.restarts("app") == 2 && pod.is_up());
    script.wait("2h");
    script.says(Blocked, &format!("pod {:?} restarted in step 1", canary.name()));
    let upgrades = json!(canary.record.as_ref().unwrap().runs.restarts);
    assert_eq!(upgrades, json!({"app": 1}), "only one of the two restarts was an upgrade");
    assert_eq!(script.tags(), ["v1", "v1", "v2"]);
    script.undo();
    script.finishes_in_place_on("v1", 1);
}

#[test]
fn the_canary_goes_at_once_when_every_pod_is_broken() {
    let mut script = Script::empty(Deployment);
    script.apply(script.manifest(app_with(json!({"image": "crash"}))));
    script.apply(script.policy(
        json!({"steps": [{"upgrade": 1, "soak": "2s"}, {"upgrade": 2, "approval": true}]}),
    ));
    script.pods_where("three crashes", |pods| {
        pods.iter().filter(|pod| pod.trouble().is_some()).count() == 3
    });
    script.forget();
    script.set_image("v2");
    script.says(Held, "step 2 waits for approval");
    assert_eq!(script.tags(), ["crash", "v2", "v2"]);
    script.history().assert_in_place();
}

#[test]
fn replaced_pods_keep_to_the_steps() {
    let mut script =
        Script::start(Deployment, json!({"steps": [{"upgrade": 1, "approval": true}]}));
    script.edit_app(json!({"env": [{"name": "MODE", "value": "new"}]}));
    script.says(Held, "step 1 waits for approval");
    assert_eq!(script.history().created().len(), 1);
    script.promote();
    assert!(script.finishes_on("v1").iter().all(|pod| pod.has_env("MODE", "new")));
}

#[test]
fn a_stateful_set_never_has_pods_down_in_two_zones() {
    let policy = json!({"topology": {"nodeLabel": "zone", "order": ["2"]}, "updateStrategy": {"maxUnavailable": 3}});
    let mut script = Script::start_with(StatefulSet, json!({"replicas": 6}), policy);
    let zone_of: BTreeMap<_, _> = script
        .pods()
        .iter()
        .map(|pod| (pod.name().to_owned(), script.zone_of(pod.node())))
        .collect();
    script.set_image("v2");
    let history = script.finishes_in_place_on("v2", 2);
    for pods in history.moments() {
        let down: BTreeSet<_> =
            pods.iter().filter(|pod| !pod.is_up()).map(|pod| &zone_of[pod.name()]).collect();
        assert!(down.len() <= 1, "pods were down in {down:?}");
    }
    let order: Vec<_> =
        history.order_of(PodState::has_turn).iter().map(|name| &zone_of[name]).collect();
    assert_eq!(order, ["2", "2", "0", "0", "1", "1"]);
}

#[test]
fn a_new_leader_goes_last() {
    let followers =
        json!({"matchExpressions": [{"key": "role", "operator": "NotIn", "values": ["leader"]}]});
    let priority = json!({"weightPriority": [{"weight": 100, "matchSelector": followers}]});
    let policy = json!({"updateStrategy": {"priorityStrategy": priority}, "hooks": {"afterReady": {"condition": "example.com/synced"}}});
    let mut script = Script::start(StatefulSet, policy);
    script.label_pod("web-0", "role", "leader");
    script.set_image("v2");
    script.says(Upgrading, "afterReady hook of pod \"web-2\"");
    script.label_pod("web-1", "role", "leader");
    script.label_pod("web-0", "role", "follower");
    for pod in ["web-2", "web-0", "web-1"] {
        script.says(Upgrading, &format!("afterReady hook of pod {pod:?}"));
        script.set_condition(pod, "example.com/synced", true);
    }
    let history = script.finishes_in_place_on("v2", 1);
    assert_eq!(history.order_of(PodState::has_turn), ["web-2", "web-0", "web-1"]);
}

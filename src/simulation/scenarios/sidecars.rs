use serde_json::json;

use crate::{
    api::{
        Phase::{Blocked, Complete, Held, Upgrading},
        marks,
    },
    simulation::script::{
        Actor, History, PodState, Script,
        Subject::{Sidecar, StatefulSet},
        and, meshed,
    },
    snapshot::Resource,
    view::Kind,
};

#[test]
fn a_misspelt_tag_hurts_no_pod_and_no_scale_up() {
    let mut script = Script::start_with(Sidecar, json!({"replicas": 2}), json!({}));
    script.set_image("v2");
    script.phase(Complete);
    script.forget();

    script.upgrade_proxy("typo", json!({"updateStrategy": {"maxUnavailable": "100%"}}));
    script.says(Blocked, "typo");
    script.scale(3);
    script.running(&["v2"; 3]);
    let history = script.history();
    assert!(
        history.most_down() == 0
            && history.states().all(|pod| pod.tag() == "v2" && !pod.has_turn())
    );

    script.forget();
    script.upgrade_proxy("v3", json!({}));
    script.phase(Complete);
    script.history().assert_restarts("proxy", 1);
}

#[test]
fn a_small_workload_never_loses_both_its_pods() {
    let mut script = Script::empty(Sidecar);
    script.turn_to(Kind::Deployment, "large").deploy(json!({"replicas": 8}));
    script.apply(script.upgrade_policy(json!({"updateStrategy": {"maxUnavailable": 4}})));
    script.turn_to(Kind::Deployment, "small").deploy(json!({"replicas": 2}));
    script.pods().iter().for_each(|pod| script.label_pod(pod.name(), "first", "yes"));

    let priority = json!({"weightPriority": [{"weight": 1, "matchSelector": {"matchLabels": {"first": "yes"}}}]});
    script.upgrade_proxy(
        "v2",
        json!({"updateStrategy": {"maxUnavailable": "20%", "priorityStrategy": priority}}),
    );
    script.phase(Complete);
    assert_eq!(script.sidecar_status().unwrap().max_unavailable, 2);
    let (small, large) = (script.history(), script.turn_to(Kind::Deployment, "large").history());
    assert!(small.most_down() == 1 && large.most_down() <= 2);
    let start_of_turn = |history: &History, index: usize| {
        let name = &history.order_of(PodState::has_turn)[index];
        history.states().find(|it| it.name() == name && it.has_turn()).unwrap().meta.version
    };
    assert!(
        start_of_turn(&large, 0) < start_of_turn(&small, 1),
        "the small workload was not passed over"
    );
}

#[test]
fn jobs_operators_and_strict_budgets_are_reported_and_left_running() {
    let mut script = Script::empty(Sidecar);
    script.turn_to(Kind::StatefulSet, "web").deploy(json!({"replicas": 1}));
    let owned_by = |api_version, kind| json!({"ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": "zz", "controller": true}]});
    let metadata = and(owned_by("batch/v1", "Job"), json!({"name": "zz"}));
    let job = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"restartPolicy": "Never", "nodeName": "node0"}});
    script.apply(and(meshed(1)["template"].take(), job));
    script.try_patch_workload(json!({"metadata": owned_by("v1", "Namespace")})).assert_success();
    script.protect(json!({"minAvailable": 1}));

    script.upgrade_proxy("v2", json!({}));
    assert_eq!(script.says(Complete, "a Namespace controls it").not_upgradable, 2);
    script
        .try_patch_workload(json!({"metadata": {"annotations": {marks::ALLOW: "true"}}}))
        .assert_success();
    script.says(Complete, "PodDisruptionBudget \"web\" allows no disruption");
    assert!(!script.history().states().any(PodState::has_turn));

    script.delete(Resource::Budgets, "web");
    assert_eq!(script.says(Complete, "as a Job's pod does").updated, 1);
    script.history().assert_restarts("proxy", 1);
}

#[test]
fn the_upgrade_wins_over_the_template() {
    let mut script = Script::start_with(StatefulSet, meshed(2), json!({}));
    script.upgrade_proxy("v2", json!({}));
    script
        .try_edit_containers(&["app", "proxy"].map(|name| json!({"name": name, "image": "v3"})))
        .assert_success();
    script.sidecar_says(Complete, "");

    let history = script.finishes_in_place_on("v3", 1);
    history.assert_restarts("proxy", 1);
    history.assert_restarts("app", 1);
    assert!(history.states().all(|pod| pod.of("proxy").image != "v3"));
}

#[test]
fn a_sidecar_upgrade_has_steps_zones_and_hooks() {
    let mut script = Script::empty(Sidecar);
    script.deploy(json!({}));
    let hooks = json!({"beforeStop": {"condition": "example.com/idle"}, "afterReady": {"condition": "example.com/warm"}});
    script.upgrade_proxy("v2", json!({"steps": [{"upgrade": 1, "approval": true}], "topology": {"nodeLabel": "zone"}, "hooks": hooks}));
    let mut pods = script.pods();
    pods.sort_by_key(|pod| script.zone_of(pod.node()));
    for (index, pod) in pods.iter().enumerate() {
        if index == 1 {
            script.says(Held, "step 1 waits for approval");
            script.promote();
        }
        for (hook, condition) in
            [("beforeStop", "example.com/idle"), ("afterReady", "example.com/warm")]
        {
            script.says(Upgrading, &format!("{hook} hook of pod \"shop/{}\"", pod.name()));
            script.set_condition(pod.name(), condition, true);
        }
    }
    script.phase(Complete);
    script.history().assert_restarts("proxy", 1);
}

#[test]
fn a_replacement_that_owes_after_ready_counts_as_down() {
    const SYNCED: &str = "example.com/synced";
    let mut script = Script::start_with(
        StatefulSet,
        meshed(3),
        json!({"hooks": {"afterReady": {"condition": SYNCED}}}),
    );
    script.edit_app(json!({"env": [{"name": "MODE", "value": "new"}]}));
    script.says(Upgrading, "afterReady hook of pod \"web-2\"");
    script.steer(json!({"paused": true}));
    script.upgrade_proxy("v2", json!({}));
    script.wait("5m");
    assert_eq!(script.history().order_of(|pod| pod.name() != "web-2" && pod.has_turn()), [""; 0]);

    script.set_condition("web-2", SYNCED, true);
    assert_eq!(script.sidecar_says(Complete, "").updated, 3);
}

#[test]
fn an_unrelated_workload_that_is_a_pod_short_holds_up_no_zone() {
    let mut script = Script::empty(StatefulSet);
    script.deploy(meshed(3));
    script.turn_to(Kind::Deployment, "other").deploy(json!({}));
    script.govern(json!({}));
    script.set_image("v2");
    script.finishes_on("v2");

    script.scale(4);
    script.without(Actor::Controllers, |script| {
        script.upgrade_proxy("v2", json!({"topology": {"nodeLabel": "zone"}}));
        assert_eq!(script.sidecar_says(Complete, "").updated, 3);
    });
}

#[test]
fn pulls_outlast_an_edit_that_leaves_the_containers_alone() {
    let mut script = Script::start(Sidecar, json!({"drain": {"seconds": 3600}}));
    script.set_image("v2");
    script.wait("1m");
    let pulls = script.pulls();
    assert!(pulls > 0);
    script.amend(json!({"drain": {"seconds": 3000}}));
    script.wait("1m");
    assert_eq!(script.pulls(), pulls);

    script.set_image("v3");
    script.until("the next image's pull", |it| it.pulls() > pulls);
}

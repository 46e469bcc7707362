//! Pitstop is alive, and short of time.

use serde_json::json;

use crate::{
    api::marks,
    rollout::Write,
    simulation::script::{Actor, Script, Subject},
    snapshot::Resource,
    view::Kind,
};

for_every_kind![
    a_release_that_no_plan_knows_of_yet_replaces_no_pod,
    a_canary_is_held_and_grows_while_no_live_read_comes_back,
    hooks_and_topology_are_marked_to_outlast_an_outage,
];

fn a_release_that_no_plan_knows_of_yet_replaces_no_pod(subject: Subject) {
    let mut script = Script::start(subject, json!({}));
    script.starved(|script| {
        script.set_image("v2");
        script.wait("20s");
        script.history().assert_in_place();
    });

    script.finishes_in_place_on("v2", 1);
}

fn a_canary_is_held_and_grows_while_no_live_read_comes_back(subject: Subject) {
    let mut script = Script::start(subject, json!({"steps": [{"upgrade": 1, "approval": true}]}));
    script.with_a_slow_api_server(|script| {
        script.set_image("v2");
        script.stays_held(&["v1", "v1", "v2"]);
        script.scale(4);
        script.stays_held(&["v1", "v1", "v1", "v2"]);
    });
    script.forget();
    script.promote();
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn a_held_pod_is_not_taken_for_surplus_by_a_cache_that_has_missed_a_scale_up() {
    let mut script =
        Script::start(Subject::StatefulSet, json!({"updateStrategy": {"paused": true}}));
    script.set_image("v2");
    script.stays_held(&["v1"; 3]);
    script.lag(Resource::Workloads(Kind::StatefulSet), "4s");
    script.with_a_slow_api_server(|script| {
        script.scale(4);
        script.pod_where("the new pod", |pod| pod.name() == "web-3");
        assert!(!script.may_delete("statefulset", "web-3"));
    });
}

fn hooks_and_topology_are_marked_to_outlast_an_outage(subject: Subject) {
    let policies = [
        (json!({}), false),
        (json!({"hooks": {"afterReady": {"condition": "example.com/synced"}}}), true),
        (json!({"topology": {"nodeLabel": "zone"}}), true),
    ];
    for (policy, is_marked) in policies {
        let script = Script::start(subject, policy);
        let has_mark = match subject {
            Subject::Deployment => script.is_marked_held(),
            _ => script.pods().iter().all(|pod| pod.meta.label(marks::HELD).is_some()),
        };
        assert_eq!(has_mark, is_marked);
    }
}

#[test]
fn the_wait_for_other_rollouts_does_not_count_towards_a_progress_deadline() {
    // While it waits for a lane, and once it has one.
    let renews = |script: &Script, seconds| {
        let (work, is_renewal) =
            (script.plan_after(seconds).work, |it: &Write| matches!(it, Write::ReportProgress(_)));
        [work.meanwhile.iter().any(is_renewal), work.writes.iter().any(is_renewal)]
    };
    let mut script = Script::start(Subject::Deployment, json!({"drain": {"seconds": 450}}));
    assert_eq!(renews(&script, 500), [false; 2]);
    script.without(Actor::Driver, |script| {
        script.set_image("v2");
        script.wait("2s");
        assert_eq!([300, 500].map(|seconds| renews(script, seconds)), [[false; 2], [true, false]]);
    });
    script.wait("420s");
    // The first has not waited, so its time is its own.
    assert_eq!([420, 590].map(|seconds| renews(&script, seconds)), [[false; 2], [false, true]]);
    script.pod_where("a changed pod", |pod| pod.tag() == "v2");
    assert_eq!(renews(&script, 590), [false; 2]);
}

//! Pitstop is alive, and short of time.

use serde_json::json;

use crate::{
    api::marks,
    rollout::Write,
    simulation::script::{Actor, Script, Subject},
    snapshot::Resource,
    workload::Kind,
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
    assert!(script.has_refused("in time"));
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
fn a_deployment_that_waits_for_others_to_start_is_kept_from_its_progress_deadline() {
    let mut script = Script::start(Subject::Deployment, json!({}));
    assert!(script.sent_while_waiting(500).is_none());
    script.without(Actor::Driver, |script| {
        script.set_image("v2");
        script.wait("2s");
        assert!(script.sent_while_waiting(300).is_none());
        assert!(matches!(script.sent_while_waiting(500), Some(Write::ReportProgress(_))));
    });
    // From here on, a release that makes no progress is failing.
    script.pod_where("a turn", |pod| pod.has_turn());
    assert!(script.sent_while_waiting(500).is_none());
}

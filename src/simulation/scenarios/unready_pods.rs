//! A pod that is down costs no budget, and is still not given away to a version that nobody has seen work.

use serde_json::json;

use crate::{
    api::Phase::Blocked,
    simulation::script::{
        Conduct, Script, Subject,
        Subject::{Deployment, StatefulSet},
        one_down,
    },
};

for_every_subject![
    a_bad_release_during_an_outage_hurts_one_pod,
    a_good_release_reaches_every_broken_pod_and_its_canary_goes_at_once,
];
for_every_kind![standbys_are_upgraded_and_stay];

fn a_bad_release_during_an_outage_hurts_one_pod(subject: Subject) {
    let mut script = Script::start(subject, one_down(json!({"fallback": null})));
    script.wait("2m");
    script.containers(|_, _| Conduct::KeepsStarting);
    script.pods_where("an outage", |pods| pods.iter().all(|pod| !pod.ready));
    script.set_image("crash");
    script.wait("1m");
    script.containers(|_, _| Conduct::Serves);
    script.wait("1m");
    script.says(Blocked, "is failing");
    assert_eq!(script.history().order_of(|pod| pod.tag() == "crash").len(), 1);
}

fn a_good_release_reaches_every_broken_pod_and_its_canary_goes_at_once(subject: Subject) {
    let mut script = Script::start(subject, json!({"steps": [{"upgrade": 1, "soak": "1m"}]}));
    script.containers(move |_, it| {
        if it.name == subject.container() && it.image == "v1" {
            Conduct::Crashes
        } else {
            Conduct::Serves
        }
    });
    script.pods_where("an outage", |pods| pods.iter().all(|pod| !pod.ready));
    script.set_image("v2");
    script.wait("10s");
    assert_eq!(script.tags(), ["v1", "v1", "v2"]);
    script.finishes_in_place_on("v2", 3);
}

fn lead(script: &mut Script, leader: &str) {
    let leader = leader.to_owned();
    script.containers(move |pod, _| {
        if pod.meta.uid == leader { Conduct::Serves } else { Conduct::KeepsStarting }
    });
}

fn standbys_are_upgraded_and_stay(subject: Subject) {
    let policy = json!({"updateStrategy": {"maxUnavailable": 2}, "fallback": {"after": "30s"}});
    let mut script = Script::start(subject, policy);
    let before = script.pods();
    lead(&mut script, before[0].uid());
    script.wait("2m");
    script.set_image("v2");
    script.wait("1h");
    assert_eq!(script.tags(), ["v1", "v2", "v2"]);
    script.history().assert_in_place();

    // The leader steps down.
    lead(&mut script, before[1].uid());
    script.pods_where("the old leader's upgrade", |pods| pods.iter().all(|pod| pod.tag() == "v2"));
    script.wait("1h");
    script.history().assert_in_place();
}

#[test]
fn next_is_still_the_strategys_own_answer() {
    let mut script = Script::start(StatefulSet, json!({}));
    script.containers(|_, _| Conduct::Crashes);
    script.pods_where("an outage", |pods| pods.iter().all(|pod| pod.trouble().is_some()));
    script.set_image("v2");
    let first = script.pod_where("a turn", |pod| pod.has_turn());
    assert_eq!(
        (first.name(), script.planned().line.next),
        ("web-2", ["web-2", "web-1", "web-0"].map(String::from).into())
    );
}

#[test]
fn a_pod_that_an_abandoned_release_broke_risks_the_next_before_one_that_flaps() {
    let mut script = Script::start_with(Deployment, json!({"replicas": 4}), json!({}));
    script.set_image("crash");
    let broken = script.pod_where("a crash", |pod| pod.trouble().is_some());
    script.wait("2m");
    script.containers(|_, _| Conduct::KeepsStarting);
    script.wait("2s");
    script.set_image("v3");
    assert_eq!(script.pod_where("a pod on v3", |pod| pod.tag() == "v3").name(), broken.name());
}

#[test]
fn a_stateful_set_is_handed_back_without_a_pod_that_its_controller_would_wait_for() {
    let mut script = Script::start(StatefulSet, json!({}));
    script.set_image("crash");
    script.wait("1h");
    script.scale(5);
    script.pods_where("two more pods", |pods| pods.iter().filter(|pod| pod.ready).count() == 4);
    script.edit_app(json!({"image": "v2", "args": ["new"]}));
    script.finishes_on("v2");
}

#[test]
fn a_stand_in_that_is_a_standby_too_has_no_pod_replaced() {
    let mut script = Script::start(Deployment, json!({}));
    let leader = script.pods().remove(0);
    lead(&mut script, leader.uid());
    script.wait("2m");
    script.set_image("v2");
    script.wait("1h");
    script.history().assert_in_place();
}

#[test]
fn a_pod_that_cannot_be_scheduled_keeps_no_fix_from_the_others() {
    let mut script = Script::start(StatefulSet, json!({}));
    script.containers(|_, it| if it.image == "v1" { Conduct::Crashes } else { Conduct::Serves });
    script.unschedule("web-2");
    script.wait("2m");
    script.set_image("v2");
    script.pods_where("the fix", |pods| pods.iter().filter(|pod| pod.is_up()).count() == 2);
}

#[test]
fn a_version_that_serves_only_in_a_quorum_gets_as_many_pods_as_kubernetes_would_give_it() {
    for (subject, quorum) in [(Deployment, 2), (Subject::DaemonSet, 4)] {
        let mut script = Script::start_with(subject, json!({"replicas": 4}), json!({}));
        script.containers(|_, _| Conduct::KeepsStarting);
        script.wait("5m");
        script.set_image("v2");
        script.wait("5m");
        assert_eq!(script.tags().iter().filter(|tag| *tag == "v2").count(), quorum);
    }
}

#[test]
fn on_a_budget_of_none_a_pod_that_is_down_waits_for_a_stand_in_too() {
    let mut script = Script::start(Deployment, json!({}));
    script.containers(|_, _| Conduct::KeepsStarting);
    script.wait("5m");
    script.set_image("crash");
    script.says(Blocked, "is failing");
    script.containers(|_, _| Conduct::Serves);
    script.running(&["v1"; 3]);
}

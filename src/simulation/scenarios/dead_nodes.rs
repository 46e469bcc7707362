//! A node dies under a pod that has, or has had, its turn.

use serde_json::json;

use crate::{
    api::Phase::{Complete, Held, Upgrading},
    simulation::script::{PodState, Script, Subject, one_down},
};

for_every_subject![
    a_turn_on_a_dead_node_ends,
    a_turn_that_owes_after_ready_ends_five_minutes_later,
    a_canary_on_a_dead_node_gets_no_substitute,
];

fn is_granted(script: &Script, pod: &PodState) -> bool {
    let in_ledger = script.ledgers().iter().any(|it| {
        it.grants.turns.contains_key(pod.uid()) || it.grants.sidecar_turns.contains_key(pod.uid())
    });
    in_ledger || script.sidecar_status().is_some_and(|it| it.turns.contains_key(pod.uid()))
}

fn a_turn_on_a_dead_node_ends(subject: Subject) {
    let mut script = Script::start(subject, json!({"drain": {"seconds": 60}}));
    script.set_image("v2");
    let drained = script.pod_where("a drained pod", PodState::is_gated);
    script.kill_node(drained.node());
    script.wait("10s");
    assert!(!is_granted(&script, &drained));

    script.revive_node(drained.node());
    script.wait("5m");
    script.finishes_in_place_on("v2", 1).assert_restarts(subject.container(), 1);
}

fn a_turn_that_owes_after_ready_ends_five_minutes_later(subject: Subject) {
    let mut script = Script::start(
        subject,
        one_down(json!({"hooks": {"afterReady": {"condition": "example.com/warm"}}})),
    );
    script.set_image("v2");
    script.says(Upgrading, "afterReady hook");
    let owing = script.pod_where("the pod", PodState::has_turn);
    script.kill_node(owing.node());
    script.wait("4m");
    assert!(is_granted(&script, &owing));
    script.wait("2m");
    assert!(!is_granted(&script, &owing));
}

fn a_canary_on_a_dead_node_gets_no_substitute(subject: Subject) {
    let policy = json!({"steps": [{"upgrade": 1, "approval": true}], "updateStrategy": {"maxUnavailable": 3}});
    let mut script = Script::start(subject, policy);
    script.set_image("v2");
    script.phase(Held);
    let canary = script.pod_where("the canary", |pod| pod.tag() == "v2");
    script.kill_node(canary.node());
    script.wait("10m");
    assert_ne!(script.status_where("a status", |_| true).phase, Some(Complete));
    script.revive_node(canary.node());
    script.stays_held(&["v1", "v1", "v2"]);
    assert_eq!(script.history().order_of(PodState::has_turn), [canary.name()]);
}

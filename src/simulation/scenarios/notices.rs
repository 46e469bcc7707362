//! Which notices are stored for the receivers.

use serde_json::json;

use crate::{
    api::{Event::*, Notice, Phase},
    simulation::script::{
        Script,
        Subject::{self, Deployment, Sidecar},
    },
};

for_every_subject![each_event_is_noted_once_through_a_change_of_leader];

fn due(script: &Script) -> Vec<Notice> {
    match script.subject {
        Sidecar => script.sidecar_status().unwrap().notices.due,
        _ => script.ledgers().remove(0).notices.due,
    }
}

fn each_event_is_noted_once_through_a_change_of_leader(subject: Subject) {
    let notify = json!([{"receiver": "chat", "events": ["AwaitingApproval", "RolledBack"]}, {"receiver": "log", "events": ["Started", "Complete"]}]);
    let policy = json!({"notify": notify, "steps": [{"upgrade": 1, "approval": true}], "onFailure": "Rollback"});
    let mut script = Script::start(subject, policy);
    script.set_image("v2");
    script.says(Phase::Held, "approval");
    script.change_leader();
    script.wait("5m");
    script.promote();
    script.finishes_on("v2");
    script.wait("1m");
    script.set_image("crash");
    script.says(Phase::Blocked, "was taken back");
    script.wait("5m");

    let all = due(&script);
    let said = Vec::from_iter(
        all.iter().map(|it| (&*it.receiver, it.event, &*it.images[subject.container()])),
    );
    let expected = [
        ("log", Started, "v2"),
        ("chat", AwaitingApproval, "v2"),
        ("log", Complete, "v2"),
        ("log", Started, "crash"),
        ("chat", RolledBack, "crash"),
    ];
    assert_eq!(said, expected);
    assert!(all[4].cause.contains("CrashLoopBackOff") && all[0].id != all[3].id);
}

#[test]
fn a_blocked_release_is_noted_once_and_with_no_value_of_a_variable() {
    let mut script = Script::start(Deployment, json!({}));
    script.set_image("v2");
    script.finishes_on("v2");
    script.wait("1m");
    script.amend(json!({"notify": [{"receiver": "chat", "events": ["Blocked", "Complete"]}]}));
    script.edit_app(json!({"image": "crash", "env": [{"name": "KEY", "value": "CrashLoop"}]}));
    script.says(Phase::Blocked, "CrashLoop");
    script.wait("1h");
    let all = due(&script);
    assert_eq!(Vec::from_iter(all.iter().map(|it| it.event)), [Blocked]);
    assert!(all[0].cause.contains("…BackOff"), "{all:?}");
}

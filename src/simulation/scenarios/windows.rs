//! Maintenance windows.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    api::{Awaited, Phase::Held},
    simulation::script::{
        PodState, Script,
        Subject::{self, Deployment},
        and, one_down,
    },
};

for_every_subject![
    no_turn_starts_until_the_window_opens,
    an_open_turn_finishes_when_the_window_closes,
    a_full_promotion_and_a_rollback_pass,
];

fn nights(more: Value) -> Value {
    one_down(and(
        json!({"windows": [{"start": "22:00", "end": "04:00", "timeZone": "Europe/Berlin"}]}),
        more,
    ))
}

fn at(time: &str) -> Timestamp {
    format!("2027-{time}Z").parse().unwrap()
}

fn start_at(subject: Subject, time: &str, spec: Value, policy: Value) -> Script {
    let mut script = Script::empty(subject);
    script.set_clock(at(time) - jiff::SignedDuration::from_mins(2));
    script.deploy(spec);
    script.govern(nights(policy));
    wait_until(&mut script, time);
    script
}

fn wait_until(script: &mut Script, time: &str) {
    script.wait(&format!("{:#}", at(time).duration_since(script.now())));
}

/// In winter, and on the nights before and after each change of summer time.
fn no_turn_starts_until_the_window_opens(subject: Subject) {
    for (applied, opens) in [
        ("01-04T20:30", "01-04T21:00"),
        ("03-27T20:30", "03-27T21:00"),
        ("03-28T02:01", "03-28T20:00"),
        ("10-30T19:30", "10-30T20:00"),
        ("10-31T03:01", "10-31T21:00"),
    ] {
        let mut script = start_at(subject, applied, json!({}), json!({}));
        script.track_progress();
        script.set_image("v2");
        let status = script.says(Held, &format!("the next window opens at 2027-{opens}:00Z"));
        assert_eq!(status.awaits, Some(Awaited::Window));
        wait_until(&mut script, opens);
        assert!(script.history().most(PodState::has_turn) == 0 && !script.has_exceeded_deadline());
        script.finishes_in_place_on("v2", 1);
    }
}

fn an_open_turn_finishes_when_the_window_closes(subject: Subject) {
    for closing in ["01-05T02:59:50", "03-28T01:59:50", "10-31T02:59:50"] {
        let mut script = start_at(subject, closing, json!({}), json!({"drain": {"seconds": 30}}));
        script.set_image("v2");
        script.says(Held, "the next window opens");
        script.stays_held(&["v1", "v1", "v2"]);
    }
}

fn a_full_promotion_and_a_rollback_pass(subject: Subject) {
    let mut script =
        start_at(subject, "01-04T12:00", json!({}), json!({"updateStrategy": {"partition": 1}}));
    script.set_image("v2");
    script.says(Held, "the next window opens");
    script.promote_fully();
    script.running(&["v1", "v2", "v2"]);
    script.says(Held, "partition");
    script.undo();
    script.finishes_in_place_on("v1", 1);
}

#[test]
fn a_release_whose_last_turn_is_open_completes() {
    let mut script =
        start_at(Deployment, "01-05T02:58:50", json!({}), json!({"drain": {"seconds": 30}}));
    script.set_image("v2");
    script.finishes_in_place_on("v2", 1);
    script.phase(crate::api::Phase::Complete);
    assert!((at("01-05T03:00")..at("01-05T03:02")).contains(&script.now()));
}

#[test]
fn the_hold_outlasts_an_outage_and_keeps_a_recreate_deployment_whole() {
    for spec in [json!({}), json!({"strategy": {"type": "Recreate", "rollingUpdate": null}})] {
        let mut script = start_at(Deployment, "01-04T20:30", spec, json!({}));
        script.edit_app(json!({"image": "v2", "workingDir": "/new"}));
        script.phase(Held);
        assert!(script.is_marked_held());
        wait_until(&mut script, "01-04T21:00");
        assert_eq!(script.tags(), ["v1"; 3]);
        script.finishes_on("v2");
    }
}

#[test]
fn a_window_needs_its_times_and_a_known_zone() {
    let mut script = Script::empty(Deployment);
    for (window, text) in [
        (json!({"start": "22:00"}), "spec.windows[0].end: is required"),
        (json!({"start": "25:00", "end": "04:00"}), "spec.windows[0].start"),
        (json!({"start": "22:00", "end": "04:00", "days": ["Monday"]}), "spec.windows[0].days"),
        (
            json!({"start": "22:00", "end": "04:00", "timeZone": "Berlin"}),
            "spec.windows[0].timeZone",
        ),
    ] {
        script.try_apply(script.policy(json!({"windows": [window]}))).assert_refused(text);
    }
}

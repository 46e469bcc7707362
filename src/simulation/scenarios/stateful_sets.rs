use serde_json::json;

use crate::{
    api::{Phase::Held, marks},
    simulation::script::{Script, Subject::StatefulSet, and, app_with},
    view::{Record, Remaining},
};

#[test]
fn its_own_partition_is_honoured() {
    let own = |partition: u32| json!({"updateStrategy": {"rollingUpdate": {"partition": partition}}, "ordinals": {"start": 9}});
    let mut script = Script::start_with(StatefulSet, own(1), json!({}));
    script.set_image("v2");
    script.says(Held, "own partition is 1");
    assert_eq!(script.history().order_of(|pod| pod.tag() == "v2"), ["web-11", "web-10"]);
    script.rolled_out();

    script.edit(own(0));
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn a_scale_down_goes_through_a_hold_whose_refusals_reassure() {
    let mut script = Script::start(StatefulSet, json!({"updateStrategy": {"paused": true}}));
    script.set_image("v2");
    script.until("a refusal", |it| it.has_refused("This refusal is expected"));

    script.scale(1);
    script.running(&["v1"]);
    assert_eq!(script.history().deleted(), ["web-2", "web-1"]);
}

#[test]
fn a_held_pod_comes_back_as_it_was_whatever_has_changed() {
    let mut script = Script::start(StatefulSet, json!({"updateStrategy": {"paused": true}}));
    let priority = json!({"template": {"spec": {"priorityClassName": "high"}}});
    script.edit(and(app_with(json!({"image": "v2"})), priority));
    script.says(Held, "paused");
    script.delete_pod("web-0");
    script.stays_held(&["v1"; 3]);

    script.steer(json!({"paused": false}));
    script.finishes_on("v2");
    let history = script.history();
    assert_eq!(history.created(), ["web-0", "web-2", "web-1", "web-0"]);
    assert!(!history.states().any(|pod| pod.is_in_flight()));
}

#[test]
fn a_forged_record_gives_the_ordinal_no_earlier_version() {
    let mut script = Script::start_with(StatefulSet, json!({"replicas": 1}), json!({}));
    let earlier = script.ledgers().remove(0).versions.completed.unwrap();
    script.set_image("v2");
    let uid = script.finishes_on("v2")[0].uid().to_owned();
    script.forge_pod("web-0", |pod| {
        let record = Record {
            to: earlier.as_str().into(),
            left: Remaining { images: ["app".into()].into(), ..Remaining::default() },
            ..Record::default()
        };
        pod.record = Some(record.into());
        pod.meta.labels.insert(marks::IN_FLIGHT.into(), "true".into());
    });
    script.until("the pod to be replaced", |it| {
        assert_ne!(it.ledgers()[0].versions.slots.get("0"), Some(&*earlier));
        it.pods().iter().any(|pod| pod.uid() != uid)
    });
    assert_eq!(script.tags(), ["v2"]);
}

#[test]
fn an_empty_ordinal_below_its_own_partition_does_not_pass_to_the_target() {
    let own = json!({"updateStrategy": {"rollingUpdate": {"partition": 2}}});
    let mut script = Script::start_with(StatefulSet, own, json!({}));
    script.ban("v1");
    script.delete_pod("web-0");
    script.wait("1m");
    script.set_image("v2");
    script.wait("5m");
    assert!(script.history().states().all(|it| it.name() != "web-0" || it.tag() == "v1"));
}

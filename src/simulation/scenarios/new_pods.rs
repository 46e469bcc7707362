//! What a dry run shows of a new pod is known before anything stops.

use serde_json::{Value, json};

use crate::{
    api::{
        Creation,
        Phase::{Blocked, Held, Recreating},
        Preview, QosClass,
    },
    simulation::script::{PodState, Script, Subject, Subject::StatefulSet, and, app_with},
};

for_every_kind![
    a_new_pull_secret_replaces_the_pods,
    another_qos_class_replaces_the_pods,
    a_value_that_an_injector_derives_replaces_the_pods,
    a_version_that_may_not_be_created_stops_no_pod,
    a_rollback_waits_for_no_webhook_on_creation,
    a_memory_backed_volume_gets_the_new_limit,
    a_container_that_reads_its_revision_reads_the_new_one,
];

pub fn accepted() -> Preview {
    Preview { new: Creation::Accepted, ..Preview::default() }
}

pub fn failed(new: Creation) -> Preview {
    Preview { new, message: "not signed".into(), ..Preview::default() }
}

fn assert_replaced_because(mut script: Script, why: &str) {
    script.set_image("v2");
    script.says(Recreating, why);
    script.finishes_on("v2");
    let history = script.history();
    assert_eq!(
        (history.created().len(), history.most(PodState::is_gated), history.stand_ins()),
        (3, 0, 0)
    );
    assert_eq!(history.fewest_serving(), if script.subject == Subject::Deployment { 3 } else { 2 });
}

fn a_new_pull_secret_replaces_the_pods(subject: Subject) {
    let mut script = Script::start(subject, json!({}));
    script.creates(|_| Preview { pull_secrets: vec!["private".into()], ..accepted() });
    assert_replaced_because(script, "the pull secret \"private\"");
}

fn another_qos_class_replaces_the_pods(subject: Subject) {
    let mut script = Script::empty(subject);
    script.creates(|tag| {
        let class = if tag == "v1" { QosClass::Burstable } else { QosClass::Guaranteed };
        Preview { qos_class: Some(class), ..accepted() }
    });
    script.deploy(json!({}));
    script.govern(json!({}));
    assert_replaced_because(script, "is Guaranteed, not Burstable");
}

fn derived(_: &str) -> Preview {
    Preview { differences: vec!["spec.containers[app].command changes".into()], ..accepted() }
}

fn a_value_that_an_injector_derives_replaces_the_pods(subject: Subject) {
    let mut script = Script::start(subject, json!({}));
    script.creates(derived);
    assert_replaced_because(script, "spec.containers[app].command changes");
}

#[test]
fn in_place_only_blocks_until_a_new_pod_is_alike_again() {
    let mut script = Script::start(StatefulSet, json!({"mode": "InPlaceOnly"}));
    script.creates(derived);
    script.set_image("v2");
    script.says(Blocked, "command changes");
    script.creates(|_| accepted());
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn what_changes_during_a_hold_is_seen_after_it() {
    let mut script =
        Script::start(StatefulSet, json!({"steps": [{"upgrade": 1, "approval": true}]}));
    script.set_image("v2");
    script.phase(Held);
    script.creates(derived);
    script.wait("1h");
    script.promote();
    script.finishes_on("v2");
    assert_eq!(script.history().deleted(), ["web-1", "web-0"]);
}

fn a_version_that_may_not_be_created_stops_no_pod(subject: Subject) {
    let mut script = Script::start(subject, json!({}));
    script.creates(|tag| if tag == "v2" { failed(Creation::Refused) } else { accepted() });
    script.set_image("v2");
    script.wait("10m");
    script.says(Blocked, "a new pod could not be created: not signed");
    assert!(!script.history().states().any(PodState::has_turn));

    script.creates(|_| accepted());
    script.finishes_in_place_on("v2", 1);
}

fn a_rollback_waits_for_no_webhook_on_creation(subject: Subject) {
    let mut script = Script::start(subject, json!({}));
    script.set_image("crash");
    script.says(Blocked, "is failing");
    script.creates(|_| failed(Creation::Unavailable));
    script.undo();
    script.finishes_in_place_on("v1", 1);
}

fn limited_to(memory: &str) -> Value {
    json!({"resources": {"requests": {"memory": "16Mi"}, "limits": {"memory": memory}}})
}

fn a_memory_backed_volume_gets_the_new_limit(subject: Subject) {
    let volumes = json!([{"name": "shm", "emptyDir": {"medium": "Memory"}}]);
    let spec =
        and(app_with(limited_to("64Mi")), json!({"template": {"spec": {"volumes": volumes}}}));
    let mut script = Script::start_with(subject, spec, json!({}));
    script.edit_app(limited_to("128Mi")).assert_warns("would keep its old size");
    script.finishes_on("v1");
    assert_eq!(script.history().deleted().len(), 3);
}

fn a_container_that_reads_its_revision_reads_the_new_one(subject: Subject) {
    let label = if subject == Subject::Deployment {
        "pod-template-hash"
    } else {
        "controller-revision-hash"
    };
    let source = json!({"fieldRef": {"fieldPath": format!("metadata.labels['{label}']")}});
    let spec = app_with(json!({"env": [{"name": "REVISION", "valueFrom": source}]}));
    let mut script = Script::start_with(subject, spec, json!({}));
    script.set_image("v2").assert_warns(label);
    script.finishes_on("v2");
    assert_eq!(script.history().deleted().len(), 3);
}

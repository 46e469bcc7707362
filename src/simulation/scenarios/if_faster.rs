//! `mode: InPlaceIfFaster`.

use serde_json::{Value, json};

use super::balancers::service;
use crate::{
    api::Phase::{Complete, Recreating, Upgrading},
    simulation::script::{
        Conduct, Script,
        Subject::{self, DaemonSet, Deployment, StatefulSet},
        and, app_with,
    },
    view::{Container, Pod},
};

type Program = fn(&Pod, &Container) -> Conduct;

const QUICK: Program = |_, _| Conduct::Serves;
const SLOW: Program = |_, _| Conduct::Takes(60);
const SLOW_AT_FIRST: Program =
    |_, it| if it.state.restarts == 0 { Conduct::Takes(60) } else { Conduct::Serves };
const SLOW_INIT: Program =
    |_, it| if it.name == "init" { Conduct::Takes(60) } else { Conduct::Serves };

/// Four pods behind a Service.
fn start(subject: Subject, program: Program, spec: Value, policy: Value) -> Script {
    let mut script = Script::empty(subject);
    script.containers(program);
    script.apply(service(json!({})));
    script.deploy(and(json!({"replicas": 4}), spec));
    script.govern(and(json!({"mode": "InPlaceIfFaster"}), policy));
    script.amend(json!({"drain": null}));
    script
}

fn pod_with(spec: Value) -> Value {
    json!({"template": {"spec": spec}})
}

fn with_files() -> Value {
    pod_with(json!({"volumes": [{"name": "cache", "emptyDir": {}}]}))
}

/// How many pods it replaces.
fn release(script: &mut Script, tag: &str) -> usize {
    script.forget();
    script.set_image(tag).assert_no_warning_of("in place");
    script.finishes_on(tag);
    script.history().deleted().len()
}

#[test]
fn pods_that_start_quickly_are_left_to_kubernetes_and_the_status_says_why() {
    for subject in [Deployment, StatefulSet, DaemonSet] {
        let mut script = start(subject, QUICK, with_files(), json!({}));
        assert_eq!(release(&mut script, "v2"), 4);
        let why = "because the mode is InPlaceIfFaster, and new pods take about";
        assert!(script.phases().iter().any(|it| it.0 == Recreating && it.1.contains(why)));
        assert!(!script.history().states().any(|pod| pod.has_turn()));
    }
}

#[test]
fn pods_that_are_slow_to_set_up_are_kept_release_after_release() {
    let init = pod_with(json!({"initContainers": [{"name": "init", "image": "v1"}]}));
    for subject in [Deployment, StatefulSet, DaemonSet] {
        for (program, spec) in [(SLOW_INIT, init.clone()), (SLOW_AT_FIRST, with_files())] {
            let mut script = start(subject, program, spec, json!({}));
            assert_eq!([release(&mut script, "v2"), release(&mut script, "v3")], [0, 0]);
            let why = "the pods are kept, because the mode is InPlaceIfFaster, and new pods take";
            assert!(script.phases().iter().any(|it| it.0 == Upgrading && it.1.contains(why)));
        }
    }
}

#[test]
fn a_restart_that_is_as_slow_as_a_start_is_tried_only_once_and_only_with_files_to_keep() {
    assert_eq!(release(&mut start(Deployment, SLOW, json!({}), json!({})), "v2"), 4);
    let mut script = start(Deployment, SLOW, with_files(), json!({}));
    assert_eq!(["v2", "v3", "v4"].map(|tag| release(&mut script, tag)), [0, 4, 4]);
}

#[test]
fn pods_with_a_volume_claim_or_a_device_are_kept() {
    for (subject, spec, what) in [
        (StatefulSet, json!({"volumeClaimTemplates": [{}]}), "a volume claim"),
        (
            Deployment,
            pod_with(
                json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
            ),
            "a volume claim",
        ),
        (
            Deployment,
            app_with(json!({"resources": {"limits": {"example.com/gpu": "1"}}})),
            "a device",
        ),
        (
            DaemonSet,
            pod_with(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]})),
            "a device",
        ),
    ] {
        let mut script = start(subject, QUICK, spec, json!({}));
        assert_eq!(release(&mut script, "v2"), 0);
        assert!(script.phases().iter().any(|it| it.1.contains(&format!("they hold {what}"))));
    }
}

#[test]
fn a_change_that_restarts_nothing_stays_in_place() {
    let cpu = |amount: &str| json!({"resources": {"requests": {"cpu": amount}}});
    let mut script = start(Deployment, QUICK, app_with(cpu("100m")), json!({}));
    script.edit_app(cpu("200m"));
    script.finishes_in_place_on("v1", 0);
}

#[test]
fn replaced_pods_keep_to_the_steps_and_go_back_on_an_abort() {
    for subject in [Deployment, StatefulSet, DaemonSet] {
        let mut script =
            start(subject, QUICK, json!({}), json!({"steps": [{"upgrade": 1, "approval": true}]}));
        script.set_image("v2");
        let held = script.stays_held(&["v1", "v1", "v1", "v2"]);
        assert!(held.message.contains("the pods are replaced, because the mode is"), "{held:?}");
        assert_eq!(script.history().deleted().len(), 1);
        script.abort();
        script.running(&["v1"; 4]);
        script.retry();
        script.stays_held(&["v1", "v1", "v1", "v2"]);
        script.promote();
        script.finishes_on("v2");
    }
}

#[test]
fn a_release_keeps_its_choice_and_the_next_chooses_anew() {
    let steps = json!({"steps": [{"upgrade": 1, "approval": true}]});
    let mut script = start(StatefulSet, SLOW_AT_FIRST, with_files(), steps);
    script.set_image("v2");
    script.stays_held(&["v1", "v1", "v1", "v2"]);
    script.amend(json!({"drain": {"seconds": 100}}));
    script.promote();
    script.finishes_in_place_on("v2", 1);
    script.amend(json!({"steps": null}));
    script.phase(Complete);
    assert_eq!(release(&mut script, "v3"), 4);
}

//! Init containers that run again in a running pod.

use serde_json::{Value, json};

use crate::{
    api::Phase::{Blocked, Complete},
    simulation::script::{
        CHECKSUM, Conduct, PodState, Script,
        Subject::{self, Deployment, StatefulSet},
        and, app_with,
    },
    view::{Container, Pod},
};

for_every_kind![
    they_run_in_order_before_the_drain,
    a_failed_run_blocks_while_the_pod_serves,
    a_pod_that_a_run_has_failed_on_is_replaced_and_the_rollout_goes_on_by_itself,
    a_new_sandbox_at_any_step_leaves_no_pod_on_the_old_files,
    a_hand_back_after_an_undo_leaves_no_pod_on_the_new_files,
    new_pods_keep_the_old_init_image_during_a_hold,
    an_undo_at_any_step_leaves_the_old_release_to_have_run_last,
];

fn spec() -> Value {
    let init = |name| json!({"name": name, "image": "v1", "env": [{"name": "TO", "value": "1"}]});
    let migrate =
        and(init("migrate"), json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}));
    let volumes = json!([{"name": "data", "emptyDir": {}}]);
    json!({"template": {"spec": {"initContainers": [migrate, init("seed")], "volumes": volumes}}})
}

fn rules() -> Value {
    let rule = json!({"initContainers": ["seed", "migrate"], "treatAs": "Rerun"});
    json!({"changeRules": [rule], "updateStrategy": {"maxUnavailable": 1}})
}

fn release(script: &mut Script, images: [&str; 3]) {
    let named = ["migrate", "seed", "app"].into_iter().zip(images);
    let edits = Vec::from_iter(named.map(|(name, image)| json!({"name": name, "image": image})));
    script.try_edit_containers(&edits).assert_success();
}

fn runs(script: &Script, pod: &PodState, container: &str) -> Vec<String> {
    script.starts(pod, container).into_iter().map(|it| it.image).collect()
}

fn they_run_in_order_before_the_drain(subject: Subject) {
    let mut script = Script::start_prepared(subject, spec(), rules());
    script.containers(|pod, it| {
        let is_early = it.name == "seed" && it.image == "v2" && pod.reruns.len() < 2;
        if is_early { Conduct::Crashes } else { Conduct::Serves }
    });
    release(&mut script, ["v2"; 3]);
    let history = script.finishes_in_place_on("v2", 1);
    history.assert_restarts("app", 1);
    let has_run = |pod: &PodState| pod.reruns.iter().filter(|it| it.exit.is_some()).count() == 2;
    assert!(history.states().all(|pod| has_run(pod) || (pod.is_up() && pod.tag() == "v1")));
    assert_eq!(history.most(|pod| pod.reruns.iter().any(|it| it.exit.is_none())), 1);
    for pod in script.pods() {
        assert_eq!(
            [runs(&script, &pod, "migrate"), runs(&script, &pod, "seed")],
            [["v1", "v2"]; 2]
        );
        assert_eq!(pod.of("migrate").image, "v2", "for a restart of the whole pod");
    }
}

fn a_failed_run_blocks_while_the_pod_serves(subject: Subject) {
    let policy = and(rules(), json!({"fallback": {"action": "Block"}}));
    let mut script = Script::start_prepared(subject, spec(), policy);
    script.containers(database_is_away);
    release(&mut script, ["v2"; 3]);
    script.wait("16m");
    script.says(Blocked, "init container \"migrate\" exited with code 3");
    assert_eq!(script.history().most_down(), 0);

    script.containers(|_, _| Conduct::Serves);
    script.finishes_in_place_on("v2", 1);
}

fn database_is_away(_: &Pod, container: &Container) -> Conduct {
    if container.name == "migrate" && container.image == "v2" {
        Conduct::Crashes
    } else {
        Conduct::Serves
    }
}

fn a_pod_that_a_run_has_failed_on_is_replaced_and_the_rollout_goes_on_by_itself(subject: Subject) {
    let mut script = Script::start_prepared(subject, spec(), rules());
    script.containers(database_is_away);
    release(&mut script, ["v2"; 3]);
    script.wait("16m");
    script.says(Blocked, "migrate");
    script.containers(|_, _| Conduct::Serves);
    script.finishes_on("v2");
    assert_eq!((script.history().deleted().len(), script.history().fewest_serving()), (1, 2));
}

fn spec_with_shared_files() -> Value {
    let mut spec = spec();
    let app = app_with(json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}));
    spec["template"]["spec"]["containers"] = app["template"]["spec"]["containers"].clone();
    spec
}

#[track_caller]
fn assert_files_of(script: &Script, tag: &str) {
    for pod in script.pods() {
        assert_eq!(script.files(&pod, "app")["migrate"].image, tag, "{pod:?}");
    }
}

fn a_new_sandbox_at_any_step_leaves_no_pod_on_the_old_files(subject: Subject) {
    for writes in 0..12 {
        let mut script = Script::start_prepared(subject, spec_with_shared_files(), rules());
        release(&mut script, ["v2", "v1", "v2"]);
        let pod = script.pod_where("a run", |pod| !pod.reruns.is_empty());
        script.forget();
        script.until("that many writes", |it| it.writes() >= writes);
        script.restart_sandbox(pod.name());
        script.finishes_on("v2");
        assert_files_of(&script, "v2");
    }
}

fn a_hand_back_after_an_undo_leaves_no_pod_on_the_new_files(subject: Subject) {
    let policy = and(rules(), json!({"drain": {"seconds": 60}}));
    let mut script = Script::start_prepared(subject, spec_with_shared_files(), policy);
    release(&mut script, ["v2", "v1", "v2"]);
    script.pod_where("a drain", PodState::is_gated);
    script.undo();
    script.delete_policy();
    script.wait("5m");
    script.running(&["v1"; 3]);
    assert_files_of(&script, "v1");
}

#[test]
fn the_old_migration_never_runs_after_the_new_one() {
    let steps = json!({"steps": [{"upgrade": 1, "approval": true}], "updateStrategy": null});
    let two = and(spec(), json!({"replicas": 2}));
    let mut script = Script::start_prepared(Deployment, two, and(rules(), steps));
    release(&mut script, ["v2"; 3]);
    script.stays_held(&["v1", "v2"]);
    script.promote();
    script.finishes_in_place_on("v2", 1);
    let runs = script.all_starts().iter().filter(|it| it.container == "migrate");
    assert!(runs.map(|it| &it.image).is_sorted());
}

#[test]
fn an_undo_finishes_though_the_old_migration_refuses_the_new_schema() {
    let policy = and(rules(), json!({"updateStrategy": null}));
    let mut script = Script::start_prepared(Deployment, spec(), policy);
    release(&mut script, ["v2", "v1", "crash"]);
    script.says(Blocked, "is failing");
    let kept = Vec::from_iter(script.pods().iter().map(|pod| pod.uid().to_owned()));
    script.containers(move |pod, it| {
        let runs_again = !kept.contains(&pod.meta.uid) || !pod.reruns.is_empty();
        if it.name == "migrate" && runs_again { Conduct::Crashes } else { Conduct::Serves }
    });
    script.undo();
    script.finishes_in_place_on("v1", 0);
}

fn new_pods_keep_the_old_init_image_during_a_hold(subject: Subject) {
    let policy = and(rules(), json!({"steps": [{"upgrade": 1, "approval": true}]}));
    let mut script = Script::start_prepared(subject, spec(), policy);
    release(&mut script, ["v2"; 3]);
    script.stays_held(&["v1", "v1", "v2"]);
    script.scale(4);
    script.stays_held(&["v1", "v1", "v1", "v2"]);
    for pod in script.pods().iter().filter(|pod| pod.tag() == "v1") {
        assert_eq!(runs(&script, pod, "migrate"), ["v1"]);
    }
}

fn an_undo_at_any_step_leaves_the_old_release_to_have_run_last(subject: Subject) {
    for writes in 0..30 {
        let mut script = Script::start_prepared(subject, spec(), rules());
        release(&mut script, ["v2", "v1", "v2"]);
        script.until("that many writes", |it| it.writes() >= writes);
        script.undo();
        script.phase(Complete);
        for pod in script.finishes_on("v1") {
            assert_eq!(
                runs(&script, &pod, "migrate").pop().unwrap(),
                "v1",
                "after {writes} writes"
            );
            assert_eq!(pod.of("migrate").image, "v1");
        }
        assert!(script.history().deleted().len() <= 1);
    }
}

#[test]
fn an_undo_does_not_repeat_a_run_that_left_nothing_in_the_pod() {
    let policy = and(rules(), json!({"onFailure": "Rollback"}));
    let mut script = Script::start_prepared(Deployment, spec(), policy);
    release(&mut script, ["v1", "crash", "v2"]);
    script.says(Blocked, "exited with code 3");
    script.undo();
    script.finishes_in_place_on("v1", 0);
    assert_eq!(script.pods().iter().map(|pod| pod.reruns.len()).sum::<usize>(), 1);
}

#[test]
fn a_new_value_reruns_one_and_restarts_nothing() {
    let mut policy = rules();
    let values = json!({"initContainers": ["seed"], "field": "env", "treatAs": "Restart"});
    policy["changeRules"].as_array_mut().unwrap().push(values);
    let mut script = Script::start_prepared(Deployment, spec(), policy);
    script.try_edit_containers(&[json!({"name": "seed", "env": [{"name": "TO", "value": "2"}]})]);
    script.finishes_in_place_on("v1", 0).assert_restarts("app", 0);
    for pod in script.pods() {
        let values = script.starts(&pod, "seed").into_iter().map(|it| it.env[0].1.clone());
        assert_eq!((Vec::from_iter(values), pod.reruns.len()), (vec!["1".into(), "2".into()], 1));
    }
}

#[test]
fn a_checksum_reruns_those_that_read_configuration() {
    let mut spec = and(spec(), json!({"template": {"metadata": {"annotations": {CHECKSUM: "0"}}}}));
    spec["template"]["spec"]["initContainers"][1]["envFrom"] =
        json!([{"configMapRef": {"name": "web"}}]);
    let mut policy = rules();
    let restart =
        json!({"field": "metadata.annotations", "names": [CHECKSUM], "treatAs": "Restart"});
    policy["changeRules"].as_array_mut().unwrap().push(restart);
    let mut script = Script::start_prepared(StatefulSet, spec, policy);
    script.edit(json!({"template": {"metadata": {"annotations": {CHECKSUM: "1"}}}}));
    script.finishes_in_place_on("v1", 1).assert_restarts("app", 1);
    for pod in script.pods() {
        assert_eq!(["migrate", "seed"].map(|name| script.starts(&pod, name).len()), [1, 2]);
    }
}

#[test]
fn a_run_that_never_ends_blocks_and_the_next_release_replaces_its_pod() {
    let mut script = Script::start_prepared(StatefulSet, spec(), rules());
    script.containers(
        |_, it| if it.image == "hangs" { Conduct::KeepsStarting } else { Conduct::Serves },
    );
    release(&mut script, ["hangs", "v1", "v2"]);
    script.wait("9m");
    script.says(Blocked, "does not finish");
    assert_eq!(script.history().most_down(), 0);
    release(&mut script, ["v3", "v1", "v3"]);
    script.finishes_on("v3");
    assert_eq!(script.history().created(), ["web-2"]);
}

#[test]
fn an_undo_ends_a_run_that_hangs_by_replacing_its_pod() {
    let mut script = Script::start_prepared(StatefulSet, spec(), rules());
    script.containers(
        |_, it| if it.image == "hangs" { Conduct::KeepsStarting } else { Conduct::Serves },
    );
    release(&mut script, ["v1", "hangs", "v2"]);
    script.wait("1m");
    script.undo();
    script.phase(Complete);
    assert_eq!(script.history().created(), ["web-2"]);
}

#[test]
fn a_run_that_cannot_start_is_left_to_a_new_pod() {
    let mut script =
        Script::start_prepared(StatefulSet, and(spec(), json!({"replicas": 1})), rules());
    script.containers(|pod, it| {
        if it.image == "v2" && !pod.reruns.is_empty() {
            Conduct::CannotPull
        } else {
            Conduct::Serves
        }
    });
    release(&mut script, ["v2", "v1", "v2"]);
    script.says(Blocked, "ImagePullBackOff");
    script.finishes_on("v2");
    assert_eq!(script.history().created(), ["web-0"]);
}

#[test]
fn a_pod_is_replaced_after_thirty_runs() {
    let mut script =
        Script::start_prepared(StatefulSet, and(spec(), json!({"replicas": 1})), rules());
    for number in 2..=17 {
        let tag = format!("v{number}");
        script.history().assert_in_place();
        release(&mut script, [&tag; 3]);
        script.finishes_on(&tag);
    }
    assert_eq!(script.history().created(), ["web-0"]);
}

#[test]
fn a_run_that_admission_refuses_is_left_to_a_new_pod() {
    let mut script = Script::start_prepared(StatefulSet, spec(), rules());
    script.refuse(|pod| (!pod.reruns.is_empty()).then_some("no ephemeral containers here"));
    release(&mut script, ["v2"; 3]);
    script.finishes_on("v2");
    assert_eq!(script.history().created().len(), 3);
}

#[test]
fn without_the_right_the_warning_names_the_value() {
    let mut script = Script::start_with(StatefulSet, spec(), json!({}));
    script.amend(rules()).assert_warns("rights.rerunInitContainers");
    let edit = json!({"name": "migrate", "image": "v2"});
    script.try_edit_containers(&[edit]).assert_warns("rights.rerunInitContainers");
    script.finishes_on("v1");
    assert_eq!(script.history().created().len(), 3);
}

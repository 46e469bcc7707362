//! Containers that restart on the image that they run, for new configuration.

use serde_json::{Value, json};

use crate::{
    api::Phase::{Blocked, Complete},
    simulation::script::{
        CHECKSUM, Conduct, Script,
        Subject::{self, StatefulSet},
        and, app_with, meshed,
    },
    template::RESTARTED_AT,
};

for_every_kind![
    each_checksum_restarts_each_container_once,
    a_sidecar_whose_image_stays_restarts_beside_a_new_image,
    a_checksum_is_held_undone_and_kept_from_new_pods,
    configuration_that_crashes_stops_at_one_pod,
    kubernetes_finishes_whenever_the_policy_is_deleted,
];

fn annotated(key: &str, value: &str) -> Value {
    json!({"template": {"metadata": {"annotations": {key: value}}}})
}

fn rules(more: Value) -> Value {
    let rule =
        json!({"field": "metadata.annotations", "prefixes": ["checksum/"], "treatAs": "Restart"});
    json!({"changeRules": [and(rule, more)], "updateStrategy": {"maxUnavailable": 1}})
}

fn start(subject: Subject, policy: Value) -> Script {
    Script::start_with(subject, and(meshed(3), annotated(CHECKSUM, "0")), policy)
}

/// What each pod's container last started with, sorted.
fn checksums(script: &Script, container: &str) -> Vec<String> {
    let last = |pod| script.starts(pod, container).pop().unwrap().checksum.unwrap();
    let mut all = Vec::from_iter(script.pods().iter().map(|pod| last(pod)));
    all.sort();
    all
}

fn each_checksum_restarts_each_container_once(subject: Subject) {
    let mut script = start(subject, rules(json!({})));
    for release in 1..=3 {
        script.edit(annotated(CHECKSUM, &release.to_string())).assert_no_warning_of("replace");
        let history = script.finishes_in_place_on("v1", 1);
        for container in ["app", "proxy"] {
            history.assert_restarts(container, release);
            assert_eq!(checksums(&script, container), vec![release.to_string(); 3]);
        }
    }
    assert_eq!(script.pods()[0].of("app").image, "v1:pitstop-3@sha256:v1");
    assert!(script.history().states().all(|pod| !pod.ready || pod.is_gated() || pod.is_up()));
    assert_eq!(script.pulls(), 0);

    script.set_image("v2");
    script.finishes_in_place_on("v2", 1).assert_restarts("proxy", 3);
    assert_eq!(script.pods()[0].of("app").image, "v2");
}

fn a_sidecar_whose_image_stays_restarts_beside_a_new_image(subject: Subject) {
    let mut script = start(subject, rules(json!({})));
    let mut spec = and(meshed(3), annotated(CHECKSUM, "1"));
    spec["template"]["spec"]["containers"][0]["image"] = "v2".into();
    script.edit(spec);
    let history = script.finishes_in_place_on("v2", 1);
    for container in ["app", "proxy"] {
        history.assert_restarts(container, 1);
        assert_eq!(checksums(&script, container), ["1"; 3]);
    }
}

fn a_checksum_is_held_undone_and_kept_from_new_pods(subject: Subject) {
    let steps = json!({"steps": [{"upgrade": 1, "approval": true}]});
    let mut script = start(subject, and(rules(json!({})), steps));
    script.edit(annotated(CHECKSUM, "1"));
    script.stays_held(&["v1"; 3]);
    assert_eq!(checksums(&script, "app"), ["0", "0", "1"]);
    script.scale(4);
    script.stays_held(&["v1"; 4]);
    assert_eq!(checksums(&script, "app"), ["0", "0", "0", "1"]);

    script.forget();
    script.undo();
    script.finishes_in_place_on("v1", 1);
    assert_eq!(checksums(&script, "app"), ["0"; 4]);
}

fn configuration_that_crashes_stops_at_one_pod(subject: Subject) {
    let mut script = start(subject, and(rules(json!({})), json!({"mode": "InPlaceOnly"})));
    script.containers(|_, it| {
        if it.image.contains("pitstop-1@") { Conduct::Crashes } else { Conduct::Serves }
    });
    script.edit(annotated(CHECKSUM, "bad"));
    script.says(Blocked, "CrashLoopBackOff");
    script.wait("1h");
    assert_eq!(checksums(&script, "app"), ["0", "0", "bad"]);
    script.undo();
    script.finishes_in_place_on("v1", 1);
    assert_eq!(checksums(&script, "app"), ["0"; 3]);
}

fn kubernetes_finishes_whenever_the_policy_is_deleted(subject: Subject) {
    for writes in 0..30 {
        let mut script = start(subject, rules(json!({})));
        script.edit(annotated(CHECKSUM, "1"));
        script.until("that many writes", |it| it.writes() >= writes);
        script.delete_policy();
        script.wait("5m");
        script.rolled_out();
        for container in ["app", "proxy"] {
            assert_eq!(checksums(&script, container), ["1"; 3], "after {writes} writes");
        }
    }
}

#[test]
fn only_the_named_containers_restart_and_after_their_hook() {
    let hooks = json!({"hooks": {"beforeStop": {"condition": "example.com/go"}}});
    let mut script =
        start(StatefulSet, and(rules(json!({"restart": {"containers": ["proxy"]}})), hooks));
    script.edit(annotated(CHECKSUM, "1"));
    for _ in 0..3 {
        let pod = script.pod_where("a drain", |pod| pod.is_gated() && pod.restarts("proxy") == 0);
        script.wait("10s");
        assert_eq!(script.starts(&pod, "proxy").len(), 1);
        script.set_condition(pod.name(), "example.com/go", true);
        script.until("its restart", |it| it.starts(&pod, "proxy").len() == 2);
    }
    script.finishes_in_place_on("v1", 1).assert_restarts("app", 0);
}

#[test]
fn rollout_restart_goes_in_place_only_by_its_exact_name() {
    let cases = [
        (json!({"prefixes": null, "names": [RESTARTED_AT]}), 0),
        (json!({"prefixes": ["kubectl.kubernetes.io/"]}), 3),
        (json!({"prefixes": null}), 3),
    ];
    for (rule, created) in cases {
        let mut script = start(StatefulSet, rules(rule));
        script.edit(annotated(RESTARTED_AT, "now"));
        let pods = script.finishes_on("v1");
        assert_eq!(script.history().created().len(), created);
        assert!(pods.iter().all(|pod| pod.restarts("app") == u32::from(created == 0)));
    }
}

#[test]
fn a_pod_whose_image_has_no_repository_digest_is_replaced_before_it_stops() {
    let mut script = Script::empty(StatefulSet);
    script.load_images_onto_nodes();
    script.deploy(annotated(CHECKSUM, "0"));
    script.govern(rules(json!({})));
    script.edit(annotated(CHECKSUM, "1"));
    script.finishes_on("v1");
    assert_eq!(script.history().created().len(), 3);
    assert!(script.history().states().all(|pod| pod.of("app").image == "v1"));
    assert_eq!(checksums(&script, "app"), ["1"; 3]);
}

#[test]
fn a_digest_from_another_repository_is_pulled_first_or_the_pod_is_replaced() {
    for (is_in_both, created) in [(true, 0), (false, 3)] {
        let mut script = Script::empty(StatefulSet);
        script.share_images_with_another_repository(is_in_both);
        script.deploy(annotated(CHECKSUM, "0"));
        script.govern(rules(json!({})));
        script.edit(annotated(CHECKSUM, "1"));
        script.finishes_on("v1");
        let history = script.history();
        assert_eq!((history.created().len(), script.pulls()), (created, 3));
        assert_eq!(history.states().any(|pod| pod.of("app").image != "v1"), is_in_both);
        assert_eq!(checksums(&script, "app"), ["1"; 3]);
    }
}

#[test]
fn a_restart_that_is_pending_outlasts_the_image_that_it_came_with() {
    let spec = |checksum, app, proxy| {
        let proxy = json!({"name": "proxy", "image": proxy, "restartPolicy": "Always"});
        let spec = and(app_with(json!({"image": app})), annotated(CHECKSUM, checksum));
        and(spec, json!({"replicas": 1, "template": {"spec": {"initContainers": [proxy]}}}))
    };
    let mut script = Script::start_with(StatefulSet, spec("0", "v1", "v1"), rules(json!({})));
    script.edit(spec("1", "v2", "crash"));
    script.says(Blocked, "CrashLoopBackOff");
    script.edit(spec("1", "v1", "v1"));
    script.finishes_in_place_on("v1", 1);
    assert_eq!(checksums(&script, "app"), ["1"]);
}

#[test]
fn a_restarted_container_is_no_stray_to_its_policy_or_its_sidecar_upgrade() {
    let mut script = start(StatefulSet, rules(json!({})));
    script.apply(script.sidecar_upgrade("v2", json!({})));
    script.sidecar_says(Complete, "");
    script.forget();
    script.edit(annotated(CHECKSUM, "1"));
    script.finishes_on("v1");
    script.wait("10m");
    script.sidecar_says(Complete, "");
    script.history().assert_restarts("proxy", 1);
    assert!(script.pods().iter().all(|pod| pod.of("proxy").has_image("v2")));
}

#[test]
fn a_rule_that_lets_a_checksum_pass_with_no_restart_is_warned_of() {
    let mut script = start(StatefulSet, rules(json!({})));
    for treatment in ["InPlace", "Silent"] {
        script
            .amend(rules(json!({"treatAs": treatment})))
            .assert_warns("checksum change with no restart");
    }
    script.amend(rules(json!({}))).assert_no_warning_of("checksum");
}

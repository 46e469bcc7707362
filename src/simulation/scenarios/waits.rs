//! A turn waits only where that protects something.

use serde_json::{Value, json};

use super::balancers::service;
use crate::{
    api::Phase::Upgrading,
    simulation::script::{Actor, PodState, Script, Subject, and, app_with, meshed, one_down},
};

for_every_subject![
    the_default_drain_is_as_long_as_a_pod_needs,
    a_drain_that_the_policy_sets_is_waited_out,
    only_the_first_pod_with_no_probe_proves_the_release,
    the_gate_opens_while_the_old_container_stops,
    a_gate_closes_again_if_the_old_container_does_not_stop,
];

fn by_default() -> Value {
    json!({"updateStrategy": {"maxUnavailable": 1}, "drain": null})
}

/// With `fields` in the container that the subject changes.
fn start(subject: Subject, fields: Value, policy: Value) -> Script {
    let mut spec =
        and(meshed(3), json!({"template": {"spec": {"terminationGracePeriodSeconds": 30}}}));
    let index = usize::from(subject == Subject::Sidecar);
    json_patch::merge(&mut spec["template"]["spec"]["containers"][index], &fields);
    start_with(subject, spec, policy)
}

/// A patch can take out the drain that a script's policy has.
fn start_with(subject: Subject, spec: Value, policy: Value) -> Script {
    let mut script = Script::start_with(subject, spec, json!({}));
    script.amend(policy);
    script
}

fn sleeping(seconds: u32) -> Value {
    json!({"lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}})
}

fn release(script: &mut Script) {
    if script.subject == Subject::Sidecar {
        script.set_image("v2");
    } else {
        script.try_edit_containers(&[json!({"name": "app", "image": "v2"})]).assert_success();
    }
}

/// The whole seconds from the closing of the first gate until that pod's patch.
fn drained_for(mut script: Script) -> i64 {
    release(&mut script);
    script.pod_where("a closed gate", PodState::is_gated);
    let closed = script.now();
    assert!(script.pod_where("a patch", |pod| pod.tag() == "v2").is_gated());
    let seconds = script.now().duration_since(closed).as_secs();
    script.finishes_in_place_on("v2", 1);
    seconds
}

fn the_default_drain_is_as_long_as_a_pod_needs(subject: Subject) {
    assert_eq!(drained_for(start(subject, json!({}), by_default())), 0);
    for (sleep, left) in [(0, 5), (2, 3), (5, 0), (20, 0)] {
        let mut script = start(subject, sleeping(sleep), by_default());
        script.apply(service(json!({})));
        assert_eq!(drained_for(script), left, "with a sleep of {sleep} s");
    }
}

fn a_drain_that_the_policy_sets_is_waited_out(subject: Subject) {
    assert_eq!(
        drained_for(start(subject, sleeping(20), one_down(json!({"drain": {"seconds": 4}})))),
        4
    );
}

#[test]
fn a_sleep_counts_only_in_the_container_that_stops_and_within_the_grace_period() {
    let mut beside = meshed(3);
    json_patch::merge(&mut beside["template"]["spec"]["containers"][1], &sleeping(20));
    // A script's pods have a grace period of 2 s.
    for (spec, left) in [(beside, 5), (app_with(sleeping(20)), 3)] {
        let mut script = start_with(Subject::StatefulSet, spec, by_default());
        script.apply(service(json!({})));
        assert_eq!(drained_for(script), left);
    }
}

#[test]
fn a_native_sidecar_serves_for_as_long_as_the_app_would_sleep() {
    let proxy = |tag| json!({"initContainers": [{"name": "proxy", "image": tag, "restartPolicy": "Always"}], "terminationGracePeriodSeconds": 30});
    let spec = |tag| and(app_with(sleeping(15)), json!({"template": {"spec": proxy(tag)}}));
    let mut script = start_with(Subject::StatefulSet, spec("v1"), by_default());
    script.apply(service(json!({})));
    script.edit(spec("v2"));
    script.pod_where("a closed gate", PodState::is_gated);
    let closed = script.now();
    script.pod_where("a patch", |pod| pod.of("proxy").image == "v2");
    assert_eq!(script.now().duration_since(closed).as_secs(), 15);
}

#[test]
fn a_gate_closes_again_before_a_sync_that_hangs_gives_up() {
    let mut script = start(Subject::StatefulSet, json!({}), json!({}));
    release(&mut script);
    script.pod_where("an open gate", |pod| pod.tag() == "v2" && !pod.is_gated());
    script.without(Actor::Kubelet, |it| it.wait("31s"));
    assert!(script.pods()[2].is_gated());
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn a_hook_finds_the_pod_drained_whatever_its_sleep() {
    let hooks = json!({"hooks": {"beforeStop": {"httpGet": {"port": "app", "path": "/drained"}}}});
    let mut script = start(Subject::StatefulSet, sleeping(20), and(by_default(), hooks));
    script.apply(service(json!({})));
    ["web-0", "web-1", "web-2"].iter().for_each(|pod| script.answer(pod, "/drained"));
    assert_eq!(drained_for(script), 5);
}

#[test]
fn turning_the_drain_off_is_warned_of_where_kubernetes_would_lose_no_request() {
    let (off, warning) =
        (json!({"drain": {"enabled": false}}), "Service \"front\" goes on sending");
    for (replicas, has_service, warns) in [(3, true, true), (3, false, false), (1, true, false)] {
        let mut script =
            Script::start_with(Subject::StatefulSet, json!({"replicas": replicas}), json!({}));
        if has_service {
            script.apply(service(json!({})));
        }
        let answer = script.amend(off.clone());
        if warns {
            answer.assert_warns(warning);
        } else {
            answer.assert_no_warning_of(warning);
        }
    }
    let mut script = Script::start(Subject::Sidecar, off);
    script.apply(service(json!({})));
    script.set_image("v2");
    script.says(Upgrading, warning);
}

/// The whole seconds from each pod's patch until its turn ends.
fn time_to_settle(script: &mut Script, meanwhile: impl Fn(&mut Script, &PodState)) -> i64 {
    let pod = script.pod_where("a patch", |pod| pod.tag() == "v2" && pod.has_turn());
    let patched = script.now();
    meanwhile(script, &pod);
    script.pod_where("its turn to end", |it| it.name() == pod.name() && !it.has_turn());
    script.now().duration_since(patched).as_secs()
}

fn only_the_first_pod_with_no_probe_proves_the_release(subject: Subject) {
    let mut script = start(subject, json!({"readinessProbe": null}), by_default());
    release(&mut script);
    assert!(time_to_settle(&mut script, |_, _| ()) >= 12);
    assert!(time_to_settle(&mut script, |_, _| ()) < 2);
    // One that has crashed proves itself.
    let crash = |script: &mut Script, pod: &PodState| {
        let container = subject.container();
        script.pod_where("its start", |it| it.name() == pod.name() && it.restarts(container) == 1);
        script.world.crash_container(pod.name(), container);
    };
    assert!(time_to_settle(&mut script, crash) >= 12);
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn the_next_release_does_not_wait_for_the_last_to_be_proved_again() {
    let mut script = start(Subject::StatefulSet, json!({"readinessProbe": null}), by_default());
    release(&mut script);
    script.finishes_on("v2");
    let finished = script.now();
    script.try_edit_containers(&[json!({"name": "app", "image": "v3"})]).assert_success();
    script.pod_where("a patch", |pod| pod.tag() == "v3");
    assert!(script.now().duration_since(finished).as_secs() < 3);
}

fn runs_the_old_container(pod: &PodState, subject: Subject) -> bool {
    pod.tag() == "v2" && pod.restarts(subject.container()) == 0
}

fn the_gate_opens_while_the_old_container_stops(subject: Subject) {
    let mut script = start(subject, json!({}), one_down(json!({})));
    release(&mut script);
    let history = script.finishes_in_place_on("v2", 1);
    let stopping = || history.states().filter(|pod| runs_the_old_container(pod, subject));
    assert!(stopping().any(|pod| !pod.is_gated()));
    assert!(stopping().all(|pod| !pod.ready && (pod.is_gated() || pod.spec_observed)));
}

fn a_gate_closes_again_if_the_old_container_does_not_stop(subject: Subject) {
    let mut script = start(subject, json!({}), one_down(json!({})));
    script.fail_syncs(true);
    release(&mut script);
    script.pod_where("it to be Ready over its old container", |pod| pod.tag() == "v2" && pod.ready);
    script.pod_where("it to leave service", |pod| pod.tag() == "v2" && !pod.ready);
    script.forget();
    script.wait("30s");
    assert_eq!(script.tags(), ["v1", "v1", "v2"]);
    assert!(script.history().states().all(|pod| pod.tag() == "v1" || pod.is_gated()));
    script.fail_syncs(false);
    script.finishes_on("v2");
}

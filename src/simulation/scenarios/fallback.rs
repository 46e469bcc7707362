//! A pod does not come through its turn: it is slow, in place cannot work, the release is bad or the cluster is unwell.

use serde_json::{Value, json};

use crate::{
    api::Phase::{Blocked, Complete, Recreating, Upgrading},
    simulation::script::{
        Actor, Conduct, PodState, Script,
        Subject::{self, Deployment, Sidecar, StatefulSet},
        and, app_with, meshed, one_down,
    },
    snapshot::RefusalKind,
    view::{Container, Pod},
};

for_every_kind![
    a_bad_release_is_tried_once_more_and_stays_blocked,
    a_bad_release_stays_stopped_when_the_workload_shrinks_and_grows,
    an_image_that_only_a_new_pod_can_pull_replaces_the_pods,
    a_probes_delay_is_waited_for,
    a_long_grace_period_is_waited_for,
    once_one_pod_shows_that_in_place_fails_the_rest_are_replaced,
    a_crash_on_what_the_old_version_left_behind_is_told_from_a_bad_release,
    a_webhook_that_is_down_for_a_moment_costs_no_pod,
    a_webhook_that_stays_down_does_not_stop_the_rollout,
    an_impossible_change_is_replaced_at_once,
    a_denied_change_is_waited_out_only_once,
];

fn after_30s() -> Value {
    json!({"fallback": {"after": "30s"}})
}

fn a_bad_release_is_tried_once_more_and_stays_blocked(subject: Subject) {
    let mut script = Script::start(subject, one_down(after_30s()));
    script.set_image("crash");
    script.says(Blocked, "is failing");
    script.forget();
    script.wait("1h");

    let history = script.history();
    assert_eq!((history.created().len(), history.deleted().len()), (1, 1));
    assert_eq!(
        (script.tags(), history.most_down()),
        (["crash", "v1", "v1"].map(String::from).into(), 1)
    );
    let phases = script.phases();
    assert!(phases.iter().all(|(phase, _)| *phase == Blocked), "{phases:?}");

    script.set_image("v2");
    script.forget();
    script.finishes_in_place_on("v2", 1);
}

fn a_bad_release_stays_stopped_when_the_workload_shrinks_and_grows(subject: Subject) {
    let mut script = Script::start_with(subject, json!({"replicas": 5}), after_30s());
    script.set_image("crash");
    script.wait("10m");
    script.forget();
    for replicas in [4, 3, 2, 3] {
        script.scale(replicas);
        script.wait("10m");
    }
    script.phase(Blocked);
    assert_eq!(script.history().order_of(|pod| pod.tag() == "crash").len(), 1);
    assert_eq!(script.history().order_of(PodState::has_turn), [""; 0]);

    script.set_image("v2");
    script.finishes_on("v2");
}

/// As behind a mirror that acts only on creation.
fn an_image_that_only_a_new_pod_can_pull_replaces_the_pods(subject: Subject) {
    let mut script = Script::start(subject, after_30s());
    script.containers(|pod, _| {
        let is_patched = pod.record.as_ref().is_some_and(|it| it.disruptive);
        if is_patched { Conduct::CannotPull } else { Conduct::Serves }
    });
    script.set_image("v2");
    script.finishes_on("v2");
    assert_eq!(script.history().order_of(|pod| pod.trouble().is_some()).len(), 1);
}

#[test]
fn a_policy_that_lets_no_pod_go_down_surges_for_a_deployment_that_would_not() {
    let spec = json!({"strategy": {"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}}});
    let policy = json!({"updateStrategy": {"maxUnavailable": 0, "maxSurge": 1}});
    let mut script = Script::start_with(Deployment, spec, policy);
    script.refuse_as(RefusalKind::Impossible, refuses_v2);
    script.set_image("v2");
    script.finishes_on("v2");
    assert_eq!(script.history().fewest_serving(), 3);
}

#[test]
fn with_a_wider_budget_still_only_one_pod_is_tried_again() {
    let policy = and(after_30s(), json!({"updateStrategy": {"maxUnavailable": 3}}));
    let mut script = Script::start_with(Deployment, json!({"replicas": 6}), policy);
    script.set_image("crash");
    script.wait("1h");
    let history = script.history();
    assert_eq!((history.created().len(), history.most(|pod| pod.tag() == "crash")), (1, 3));
}

fn takes_six_minutes(_: &Pod, container: &Container) -> Conduct {
    if container.image == "v2" { Conduct::Takes(365) } else { Conduct::Serves }
}

fn assert_waited_for(mut script: Script) {
    script.set_image("v2");
    script.wait("30m");
    script.finishes_in_place_on("v2", 1);
    let phases = script.phases();
    assert!(phases.iter().all(|(phase, _)| [Upgrading, Complete].contains(phase)), "{phases:?}");
}

fn a_probes_delay_is_waited_for(subject: Subject) {
    let spec = app_with(json!({"readinessProbe": {"initialDelaySeconds": 360}}));
    let mut script = Script::start_with(subject, spec, after_30s());
    script.containers(takes_six_minutes);
    assert_waited_for(script);
}

#[test]
fn a_deployments_own_deadline_is_waited_for() {
    let mut script =
        Script::start_with(Deployment, json!({"progressDeadlineSeconds": 900}), after_30s());
    script.containers(takes_six_minutes);
    assert_waited_for(script);
}

#[test]
fn no_pod_is_deleted_within_the_default_deadline() {
    let mut script = Script::start(Deployment, json!({}));
    script.containers(takes_six_minutes);
    script.set_image("v2");
    script.wait("30m");
    script.finishes_in_place_on("v2", 1);
}

fn a_long_grace_period_is_waited_for(subject: Subject) {
    let spec = json!({"template": {"spec": {"terminationGracePeriodSeconds": 600}}});
    let mut script = Script::start_with(subject, spec, one_down(after_30s()));
    script.containers(takes_six_minutes);
    assert_waited_for(script);
}

/// Its preStop hook tells `app` to fail its probe, which nothing takes back.
fn helper_spoils_app(pod: &Pod, container: &Container) -> Conduct {
    let has_stopped = pod.container("proxy").unwrap().state.restarts > 0;
    if container.name == "app" && has_stopped { Conduct::KeepsStarting } else { Conduct::Serves }
}

fn once_one_pod_shows_that_in_place_fails_the_rest_are_replaced(subject: Subject) {
    let mut script = Script::start_with(subject, meshed(3), after_30s());
    script.containers(helper_spoils_app);
    script.try_edit_containers(&[json!({"name": "proxy", "image": "v2"})]).assert_success();
    script.says(Recreating, "did not become ready");

    assert!(script.finishes_on("v1").iter().all(|pod| pod.of("proxy").image == "v2"));
    let history = script.history();
    assert_eq!((history.order_of(PodState::is_gated).len(), history.created().len()), (1, 3));
    assert_eq!(history.fewest_serving(), if subject == Deployment { 3 } else { 2 });
}

#[test]
fn a_sidecar_upgrade_that_goes_back_is_not_complete_over_the_pod_that_it_broke() {
    let mut script = Script::start(Sidecar, json!({}));
    script.containers(helper_spoils_app);
    script.set_image("v2");
    let broken = script.pod_where("an upgraded pod", |pod| pod.tag() == "v2");
    script.says(Blocked, broken.name());
    script.undo();
    script.pods_where("the undo", |pods| pods.iter().all(|pod| pod.tag() == "v1"));
    script.wait("10m");
    script.says(Blocked, broken.name());
    assert!(script.phases().iter().skip(1).all(|(phase, _)| *phase != Complete));

    script.delete_pod(broken.name());
    script.finishes_on("v1");
}

fn a_crash_on_what_the_old_version_left_behind_is_told_from_a_bad_release(subject: Subject) {
    let mut script = Script::start(subject, after_30s());
    script
        .containers(|_, it| if it.state.restarts > 0 { Conduct::Crashes } else { Conduct::Serves });
    script.set_image("v2");
    script.finishes_on("v2");
    assert_eq!(script.history().order_of(|pod| pod.trouble().is_some()).len(), 1);
}

fn refuses_v2(pod: &Pod) -> Option<&'static str> {
    (pod.pulls_for.is_none() && pod.containers[0].image == "v2").then_some("not on my watch")
}

fn a_webhook_that_stays_down_does_not_stop_the_rollout(subject: Subject) {
    let mut script = Script::start(subject, after_30s());
    script.refuse_as(RefusalKind::Unavailable, refuses_v2);
    script.set_image("v2");
    script.finishes_on("v2");
    assert_eq!(script.history().fewest_serving(), if subject == Deployment { 3 } else { 2 });
}

fn a_webhook_that_is_down_for_a_moment_costs_no_pod(subject: Subject) {
    let mut script = Script::start(subject, json!({"fallback": {"after": "11m"}}));
    script.refuse_as(RefusalKind::Unavailable, refuses_v2);
    script.set_image("v2");
    script.wait("10m");
    script.says(Blocked, "waits for the cluster: not on my watch");
    assert_eq!(script.history().most_down(), 0);

    script.refuse(|_| None);
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn a_webhook_that_goes_down_in_mid_turn_costs_no_pod() {
    let mut script = Script::start(Deployment, json!({"fallback": {"after": "11m"}}));
    script.set_image("v2");
    script.pod_where("a pod in flight", |pod| pod.is_in_flight());
    script.refuse_as(RefusalKind::Unavailable, refuses_v2);
    script.wait("10m");
    script.says(Blocked, "waits for the cluster");

    script.refuse(|_| None);
    script.finishes_in_place_on("v2", 1);
}

fn assert_replaced_within(mut script: Script, time: &str) {
    script.set_image("v2");
    script.says(Recreating, "was refused: not on my watch");
    script.wait(time);
    assert!(script.is_rolled_out());
    let history = script.history();
    assert_eq!((history.created().len(), history.most(PodState::is_gated)), (3, 0));
    assert_eq!(history.fewest_serving(), if script.subject == Deployment { 3 } else { 2 });
}

fn an_impossible_change_is_replaced_at_once(subject: Subject) {
    let mut script = Script::start(subject, json!({"fallback": {"after": "1h"}}));
    script.refuse_as(RefusalKind::Impossible, refuses_v2);
    assert_replaced_within(script, "30s");
}

fn a_denied_change_is_waited_out_only_once(subject: Subject) {
    let mut script = Script::start(subject, json!({}));
    script.refuse(refuses_v2);
    assert_replaced_within(script, "30s");
}

#[test]
fn an_infeasible_resize_replaces_that_pod_at_once() {
    let requesting = |memory| json!({"resources": {"requests": {"memory": memory}}});
    let policy = json!({"fallback": {"after": "1h"}});
    let mut script = Script::start_with(StatefulSet, app_with(requesting("16Mi")), policy);
    script.edit_app(requesting("1Ti"));
    script.without(Actor::Kubelet, |script| {
        let pod = script.pod_where("a pod in flight", |pod| pod.is_in_flight());
        script.stall_resize(pod.name(), "Infeasible: the node is too small");
        script.says(Recreating, "the node is too small");
    });
    script.finishes_on("v1");
    assert_eq!(script.history().deleted(), ["web-2"]);
}

//! The phase says what is true.

use serde_json::json;

use crate::{
    api::Phase::{Blocked, Complete, Held},
    simulation::script::{
        Actor, Conduct, Script,
        Subject::{self, Deployment, Sidecar, StatefulSet},
        meshed, one_down,
    },
    snapshot::Resource,
};

for_every_subject![
    complete_is_not_said_over_a_crashing_pod,
    an_undo_is_not_blocked_by_the_last_crash_of_what_it_undoes,
];
for_every_kind![a_failing_rollout_of_kubernetes_own_is_blocked, a_hotfix_is_not_complete];

fn complete_is_not_said_over_a_crashing_pod(subject: Subject) {
    let mut script = Script::start(subject, json!({}));
    let victim = script.pods().remove(1);
    let uid = victim.uid().to_owned();
    script.containers(move |pod, it| {
        if pod.meta.uid == uid && it.name == subject.container() {
            Conduct::Crashes
        } else {
            Conduct::Serves
        }
    });
    script.says(Blocked, victim.name());
    script.containers(|_, _| Conduct::Serves);
    script.phase(Complete);
}

fn an_undo_is_not_blocked_by_the_last_crash_of_what_it_undoes(subject: Subject) {
    let mut script = Script::start(subject, one_down(json!({"prePull": {"enabled": false}})));
    script.set_image("crash");
    let hurt = script.pod_where("a crash", |pod| pod.trouble().is_some());
    script.wait("20s");
    script.undo();
    script.without(Actor::Kubelet, |script| {
        script.pods_where("the undo", |pods| pods.iter().all(|pod| pod.tag() == "v1"));
        script.forget();
        script.count_restart(hurt.name());
        script.wait("19s");
    });
    script.finishes_on("v1");
    let phases = script.phases();
    assert!(phases.iter().all(|(phase, _)| *phase != Blocked), "{phases:?}");
}

fn a_failing_rollout_of_kubernetes_own_is_blocked(subject: Subject) {
    let mut script = Script::start(subject, json!({}));
    script.edit_app(json!({"image": "crash", "args": ["--new"]}));
    let hurt = script.pod_where("a crash", |pod| pod.trouble().is_some());
    script.says(Blocked, hurt.name());
}

fn a_hotfix_is_not_complete(subject: Subject) {
    let mut script = Script::start(subject, json!({}));
    let pod = script.pods().remove(0);
    script.try_patch_pod(pod.name(), "fix").assert_success();
    script.says(Held, &format!("pod {:?} runs another image", pod.name()));
    script.set_image("v2");
    script.finishes_on("v2");
}

#[test]
fn a_claimed_container_is_named_and_goes_back_to_the_template_with_the_next_release() {
    let mut script = Script::start_with(Deployment, meshed(3), json!({}));
    script.upgrade_proxy("b", json!({}));
    script.sidecar_says(Complete, "");
    script
        .try_edit_containers(&[json!({"name": "proxy", "image": "c"})])
        .assert_warns("claims the image");
    script.says(Complete, "but for container \"proxy\", whose image SidecarUpgrade \"proxy\" sets");

    script.delete(Resource::Sidecars, "proxy");
    script.says(Held, "container \"proxy\"");
    script.set_image("v2");
    assert!(script.finishes_on("v2").iter().all(|pod| pod.of("proxy").image == "c"));
}

#[test]
fn a_sidecar_upgrade_names_the_pod_that_the_workloads_own_release_has_broken() {
    let mut script = Script::start(Sidecar, json!({}));
    script.apply(script.upgrade_policy(one_down(json!({"fallback": {"action": "Block"}}))));
    script.edit_app(json!({"image": "crash"}));
    let hurt = script.pod_where("a crash", |pod| pod.trouble().is_some());
    script.set_image("v2");
    script.says(Blocked, &format!("{}\" is not ready", hurt.name()));
}

#[test]
fn a_pod_on_a_dead_node_that_uses_up_the_budget_is_named() {
    let mut script = Script::start(StatefulSet, json!({}));
    let lost = script.pods().remove(0);
    script.kill_node(lost.node());
    script.set_image("v2");
    script.says(Blocked, "pod \"web-0\" is not ready, which leaves no budget");

    script.delete_pod(lost.name());
    script.says(Blocked, "pod \"web-0\" does not finish terminating");
}

#[test]
fn the_ledger_of_a_sidecar_upgrade_does_not_call_the_namespace_disabled() {
    let mut script = Script::start(Sidecar, json!({"drain": {"seconds": 3600}}));
    script.set_image("v2");
    script.pod_where("a drained pod", |pod| pod.is_gated());
    let progress = script.planned().progress;
    assert_eq!(
        (progress.phase, &*progress.message),
        (Some(Complete), "no UpgradePolicy covers it")
    );
}

#[test]
fn a_workload_that_is_absent_does_not_call_the_namespace_disabled() {
    let mut script = Script::empty(Deployment);
    script.apply(script.policy(json!({}))).assert_no_warning_of("not enabled");
    let status = script.status_where("a status", |_| true);
    assert_eq!((status.phase, &*status.message), (None, "Deployment \"web\" does not exist yet"));
}

#[test]
fn a_claimed_variable_is_named() {
    let mut script = Script::start_with(Deployment, meshed(3), json!({}));
    let claim = json!({"name": "proxy", "env": [{"name": "LEVEL", "value": "debug"}]});
    script.upgrade_proxy("v1", json!({"containers": [claim]}));
    script.says(Complete, "but for container \"proxy\", whose env SidecarUpgrade \"proxy\" sets");
}

#[test]
fn what_a_silent_rule_has_kept_from_a_pod_is_named_for_as_long_as_that_lives() {
    let rule = json!({"containers": ["app"], "field": "args", "treatAs": "Silent"});
    let mut script = Script::start(StatefulSet, json!({"changeRules": [rule]}));
    script.edit_app(json!({"args": ["--new"]}));
    script.finishes_on("v1");
    script.set_image("v2");
    script.finishes_on("v2");
    script
        .says(Complete, "a change of spec.containers[app].args, which a Silent rule has kept from");

    for pod in script.pods() {
        script.delete_pod(pod.name());
    }
    script.status_where("a plain Complete", |it| it.message.ends_with("the workload's template"));
}

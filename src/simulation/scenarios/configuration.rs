//! The configuration that a container started with is part of its version.

use serde_json::{Value, json};

use crate::{
    api::{
        Phase::{Blocked, Complete, Held},
        Reason,
    },
    simulation::script::{
        CHECKSUM, Script,
        Subject::{self, Deployment},
        and, app_with,
    },
};

for_every_kind![
    an_abort_says_that_configuration_cannot_go_back_and_the_revert_restarts_the_canary,
    a_revert_reaches_a_pod_that_started_during_the_hold,
    the_old_image_never_starts_on_the_new_configuration_unasked,
    admission_tells_what_a_hold_and_a_rollback_do_to_configuration,
];

fn version(tag: &str, config: &str) -> Value {
    let app = app_with(json!({"image": tag, "envFrom": [{"configMapRef": {"name": "web"}}]}));
    and(app, json!({"template": {"metadata": {"annotations": {CHECKSUM: config}}}}))
}

fn canary() -> Value {
    json!({"steps": [{"upgrade": 1, "approval": true}]})
}

fn with_rule(policy: Value) -> Value {
    let rule = json!({"field": "metadata.annotations", "names": [CHECKSUM], "treatAs": "Restart"});
    and(policy, json!({"changeRules": [rule]}))
}

fn start(subject: Subject, policy: Value) -> Script {
    let mut script = Script::empty(subject);
    script.config_map("web", "1");
    script.deploy(version("v1", "1"));
    script.govern(policy);
    script
}

fn release(script: &mut Script, tag: &str, config: &str) {
    script.config_map("web", config);
    script.edit(version(tag, config));
}

fn configs(script: &Script) -> Vec<String> {
    let of = |pod| script.started_with(&pod, "app").config["web"].clone();
    let mut configs = Vec::from_iter(script.pods().into_iter().map(|pod| of((*pod).clone())));
    configs.sort();
    configs
}

fn an_abort_says_that_configuration_cannot_go_back_and_the_revert_restarts_the_canary(
    subject: Subject,
) {
    for (tag, policy) in
        [("v1", with_rule(canary())), ("v2", with_rule(canary())), ("v2", canary())]
    {
        let mut script = start(subject, policy.clone());
        release(&mut script, tag, "2");
        script.says(Held, "waits for approval");
        script.abort();
        script.says(Blocked, "cannot go back");
        script.wait("1s");
        assert_eq!(script.is_marked_failed(), subject == Deployment);
        script.wait("10m");
        assert_eq!(script.says(Blocked, CHECKSUM).reason, Some(Reason::Aborted));
        assert_eq!(script.tags(), ["v1"; 3]);
        assert_eq!(configs(&script), ["1", "1", "2"]);

        release(&mut script, "v1", "1");
        if subject == Deployment {
            script.rolled_out();
            assert_eq!(configs(&script), ["1"; 3]);
        }
        script.phase(Complete);
        assert_eq!(configs(&script), ["1"; 3]);
        if policy != canary() {
            script.history().assert_in_place();
        }
    }
}

fn a_revert_reaches_a_pod_that_started_during_the_hold(subject: Subject) {
    let mut script = start(subject, with_rule(json!({"updateStrategy": {"paused": true}})));
    release(&mut script, "v2", "2");
    script.phase(Held);
    let pods = script.pods();
    script.delete_pod(pods[0].name());
    script.crash_once(pods[1].name());
    script.stays_held(&["v1"; 3]);
    assert_eq!(configs(&script), ["1", "2", "2"]);

    release(&mut script, "v1", "1");
    script.phase(Complete);
    assert_eq!(configs(&script), ["1"; 3]);
    assert_eq!(script.starts(&pods[2], "app").len(), 1);
}

fn the_old_image_never_starts_on_the_new_configuration_unasked(subject: Subject) {
    let mut script = start(subject, json!({}));
    release(&mut script, "v2", "2");
    if subject != Deployment {
        script.pod_where("a turn", |pod| pod.has_turn());
        let waiting = script.pod_where("a pod in line", |pod| !pod.has_turn());
        script.delete_pod(waiting.name());
    }
    script.finishes_on("v2");
    let starts = script.all_starts().iter().filter(|it| it.container == "app");
    assert!(starts.into_iter().all(|it| (it.image == "v1") == (it.config["web"] == "1")));
}

fn admission_tells_what_a_hold_and_a_rollback_do_to_configuration(subject: Subject) {
    let mut script = start(subject, with_rule(canary()));
    script.set_image("v2").assert_no_warning_of("configuration");
    script
        .edit(version("v2", "2"))
        .assert_warns("a rollback restores only the rest")
        .assert_warns("held pods keep the old one")
        .assert_warns("pitstop promote web --full");
    script.phase(Held);
    script.edit(version("v1", "1")).assert_no_warning_of("configuration");
}

//! `beforeStop` and `afterReady`.

use serde_json::{Value, json};

use crate::{
    api::Phase::{Blocked, Upgrading},
    simulation::script::{
        PodState, Script,
        Subject::{self, StatefulSet},
        one_down,
    },
};

fn get(path: &str, timeout: &str) -> Value {
    json!({"httpGet": {"port": "app", "path": path}, "timeout": timeout})
}

#[test]
fn after_ready_needs_a_condition_that_turned_in_this_turn() {
    const CAUGHT_UP: &str = "example.com/caught-up";
    let hooks = json!({"afterReady": {"condition": CAUGHT_UP, "timeout": "3s"}});
    let mut script =
        Script::start_with(StatefulSet, json!({"replicas": 2}), json!({"hooks": hooks}));
    script.set_condition("web-1", CAUGHT_UP, true);
    script.set_image("v2");
    script.says(Blocked, "afterReady hook of pod \"web-1\" timed out");
    assert_eq!(script.history().order_of(PodState::has_turn), ["web-1"]);

    script.set_condition("web-1", CAUGHT_UP, false);
    script.set_condition("web-1", CAUGHT_UP, true);
    script.says(Upgrading, "afterReady hook of pod \"web-0\"");
    script.set_condition("web-0", CAUGHT_UP, true);
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn replaced_pods_wait_for_both_hooks() {
    let hooks = json!({"beforeStop": get("/drained", "1s"), "afterReady": get("/caught-up", "1s")});
    let mut script =
        Script::start_with(StatefulSet, json!({"replicas": 2}), json!({"hooks": hooks}));
    script.edit_app(json!({"env": [{"name": "MODE", "value": "new"}]}));
    for (done, pod) in ["web-1", "web-0"].into_iter().enumerate() {
        for (deleted, hook, path) in
            [(done, "beforeStop", "/drained"), (done + 1, "afterReady", "/caught-up")]
        {
            script.says(Blocked, &format!("{hook} hook of pod {pod:?} timed out"));
            assert_eq!(script.history().deleted().len(), deleted);
            script.answer(pod, path);
        }
    }
    script.finishes_on("v1");
}

#[test]
fn no_hook_runs_without_a_restart_and_a_broken_pod_skips_before_stop() {
    let hooks = json!({"beforeStop": get("/never", "1h"), "afterReady": get("/never", "1h")});
    let mut script =
        Script::start_with(StatefulSet, json!({"replicas": 1}), json!({"hooks": hooks}));
    script.edit(json!({"template": {"metadata": {"labels": {"version": "2"}}}}));
    script.finishes_in_place_on("v1", 0);

    script.try_patch_pod("web-0", "crash").assert_success();
    script.pod_where("the crash", |pod| pod.trouble().is_some());
    script.set_image("v2");
    script.says(Upgrading, "afterReady hook of pod \"web-0\"");
}

for_every_subject![a_pod_whose_before_stop_times_out_serves_until_its_next_try];

fn a_pod_whose_before_stop_times_out_serves_until_its_next_try(subject: Subject) {
    let mut script =
        Script::start(subject, one_down(json!({"hooks": {"beforeStop": get("/drained", "10s")}})));
    script.set_image("v2");
    for wait in ["30s", "1m"] {
        script.pod_where("a drain", PodState::is_gated);
        script.says(
            Blocked,
            &format!("(status 404); the pod is back in service, and is tried again after {wait}"),
        );
        script.wait("20s");
        assert!(script.pods().iter().all(|pod| pod.is_up() && !pod.has_turn()));
    }
    script.pods().iter().for_each(|pod| script.answer(pod.name(), "/drained"));
    script.finishes_in_place_on("v2", 1);
}

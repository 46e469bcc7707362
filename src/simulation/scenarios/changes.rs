//! Changes other than a regular container's image.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{
        Phase::{Blocked, Complete, Held},
        marks,
    },
    simulation::script::{
        Conduct, PodState, Script,
        Subject::{self, Deployment, StatefulSet},
        and, app_with, meshed, one_down,
    },
    template::Resources,
};

for_every_kind![
    a_resize_restarts_nothing_where_that_is_written,
    a_new_limit_restarts_its_container_once_it_has_landed,
    a_pod_that_goes_down_during_a_resize_keeps_the_restart_waiting,
    an_env_change_keeps_the_order_and_stops_at_the_partition,
    an_env_change_and_a_restart_roll_natively,
    an_undo_that_fails_in_place_replaces_the_pod,
];

fn resources(memory_request: &str, cpu: &str, memory: &str) -> Value {
    json!({"resources": {"requests": {"cpu": "5m", "memory": memory_request}, "limits": {"cpu": cpu, "memory": memory}}})
}

fn has(pod: &PodState, resources: Value) -> bool {
    pod.of("app").state.resources.as_deref()
        == Some(&Resources::deserialize(&resources["resources"]).unwrap())
}

fn env(name: &str, value: &str) -> Value {
    json!({"env": [{"name": name, "value": value}]})
}

/// As `kubectl rollout restart` edits the spec.
fn restart() -> Value {
    json!({"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}})
}

fn resized_live(app: Value) -> Value {
    let policy = |it| json!({"resourceName": it, "restartPolicy": "NotRequired"});
    app_with(and(app, json!({"resizePolicy": (["cpu", "memory"].map(policy))})))
}

/// Every container that has restarted got its limits before its image was patched.
#[track_caller]
fn assert_resized_first(script: &Script, container: &str, wanted: &Value) {
    let wanted = Resources::deserialize(&wanted["resources"]).unwrap();
    let history = script.history();
    let mut patched =
        history.states().map(|pod| pod.of(container)).filter(|it| it.image.contains('@'));
    assert!(patched.all(|it| it.state.resources.as_deref() == Some(&wanted)));
}

fn a_new_limit_restarts_its_container_once_it_has_landed(subject: Subject) {
    let mut script =
        Script::start_with(subject, app_with(resources("16Mi", "500m", "64Mi")), json!({}));
    script.edit_app(resources("24Mi", "500m", "64Mi"));
    script.finishes_in_place_on("v1", 0).assert_restarts("app", 0);

    script.edit_app(resources("24Mi", "500m", "32Mi"));
    script.finishes_in_place_on("v1", 1).assert_restarts("app", 1);
    assert_resized_first(&script, "app", &resources("24Mi", "500m", "32Mi"));

    script.edit_app(and(resources("24Mi", "500m", "48Mi"), json!({"image": "v2"})));
    script.finishes_in_place_on("v2", 1).assert_restarts("app", 2);
}

#[test]
fn a_new_limit_replaces_a_pod_whose_container_cannot_restart() {
    let mut script = Script::empty(StatefulSet);
    script.load_images_onto_nodes();
    script.deploy(app_with(resources("16Mi", "500m", "64Mi")));
    script.govern(json!({}));
    script.edit_app(resources("16Mi", "500m", "32Mi"));
    assert!(script.finishes_on("v1").iter().all(|pod| has(pod, resources("16Mi", "500m", "32Mi"))));
    assert_eq!(script.history().created().len(), 3);
}

#[test]
fn an_image_that_is_patched_by_hand_restarts_again_under_its_new_limit() {
    let spec = and(app_with(resources("16Mi", "500m", "64Mi")), json!({"replicas": 1}));
    let mut script = Script::start_with(StatefulSet, spec, json!({"trigger": "Manual"}));
    script.edit_app(and(resources("16Mi", "500m", "32Mi"), json!({"image": "v2"})));
    script.pod_where("its turn", PodState::has_turn);
    script.try_patch_pod("web-0", "v2").assert_success();
    script.finishes_in_place_on("v2", 1).assert_restarts("app", 2);
    assert_resized_first(&script, "app", &resources("16Mi", "500m", "32Mi"));
}

#[test]
fn a_sidecar_upgrades_new_limit_restarts_the_container_unless_that_is_written_to_be_needless() {
    let live = resized_live(json!({}))["template"]["spec"]["containers"][0]["resizePolicy"].take();
    for (policy, restarts) in [(Value::Null, 1), (live, 0)] {
        let mut spec = meshed(3);
        let own = and(resources("16Mi", "500m", "64Mi"), json!({"resizePolicy": policy}));
        json_patch::merge(&mut spec["template"]["spec"]["containers"][1], &own);
        let mut script = Script::start_with(StatefulSet, spec, json!({}));
        let proxy = and(resources("16Mi", "500m", "32Mi"), json!({"name": "proxy"}));
        script.apply(script.sidecar_upgrade("v1", json!({"containers": [proxy]})));
        assert_eq!(script.sidecar_says(Complete, "").updated, 3);
        script.wait("10m");
        let history = script.history();
        history.assert_in_place();
        history.assert_restarts("proxy", restarts);
        assert_eq!(history.most_down(), restarts as usize);
        assert_resized_first(&script, "proxy", &proxy);
    }
}

fn a_resize_restarts_nothing_where_that_is_written(subject: Subject) {
    let mut script =
        Script::start_with(subject, resized_live(resources("16Mi", "500m", "64Mi")), json!({}));
    let pods = script.pods();
    script.resize_pod(pods[1].name(), resources("24Mi", "500m", "64Mi"));

    script.edit_app(resources("16Mi", "600m", "96Mi"));
    for (pod, request) in script.rolled_out().iter().zip(["16Mi", "24Mi", "16Mi"]) {
        assert!(has(pod, resources(request, "600m", "96Mi")), "{:?}", pod.of("app"));
    }
    script.finishes_in_place_on("v1", 0).assert_restarts("app", 0);

    script.delete_pod(pods[0].name());
    let successor = script
        .pod_where("a new pod", |new| new.is_up() && pods.iter().all(|old| old.uid() != new.uid()));
    assert!(has(&successor, resources("16Mi", "600m", "96Mi")));
}

fn an_env_change_keeps_the_order_and_stops_at_the_partition(subject: Subject) {
    let mut script = Script::start(subject, json!({"updateStrategy": {"partition": 2}}));
    let order = script.rank_pods();
    script.edit_app(env("MODE", "new")).assert_warns("in the policy's order");
    script.says(Held, "partition is 2");
    let canary = script.pod_where("the new pod", |pod| pod.has_env("MODE", "new") && pod.is_up());
    assert_eq!(script.history().deleted(), order[..1]);

    // The canary now differs only by its image, and the others by their env too.
    script.steer(json!({"paused": true}));
    script.set_image("v2");
    script.steer(json!({"paused": false, "partition": 0}));
    let pods = script.finishes_on("v2");
    assert!(pods.iter().any(|pod| pod.uid() == canary.uid() && pod.restarts("app") == 1));
    let history = script.history();
    assert_eq!((history.deleted(), history.created().len()), (order, 3));
    assert!(history.most_down() <= 1);
    assert_eq!(history.most_pods(), if subject == Deployment { 4 } else { 3 });
}

fn an_env_change_and_a_restart_roll_natively(subject: Subject) {
    let mut script = Script::start(subject, json!({}));
    let answer =
        script.edit_app(env("TOKEN", "hunter2")).assert_warns("spec.containers[app].env[TOKEN]");
    assert!(answer.warnings.len() == 1 && !answer.warnings[0].contains("hunter2"), "{answer:?}");
    assert!(script.finishes_on("v1").iter().all(|pod| pod.has_env("TOKEN", "hunter2")));
    assert_eq!(script.history().created().len(), 3);

    script.edit(restart());
    script.finishes_on("v1");
    let history = script.history();
    assert_eq!(history.created().len(), 6);
    assert!(!history.states().any(PodState::has_turn));
}

fn an_undo_that_fails_in_place_replaces_the_pod(subject: Subject) {
    let mut script = Script::start(subject, json!({"fallback": {"action": "Block"}}));
    // As with a lock file in an `emptyDir`.
    script
        .containers(|_, it| if it.state.restarts > 0 { Conduct::Crashes } else { Conduct::Serves });
    script.set_image("v2");
    script.says(Blocked, "is failing");
    script.undo();
    script.pods_where("the undo", |pods| pods.iter().all(|pod| pod.tag() == "v1"));
    script.wait("1h");
    script.says(Blocked, "is failing");
    script.history().assert_in_place();

    script.apply(script.policy(json!({"fallback": {"after": "5s"}})));
    script.finishes_on("v1");
    let history = script.history();
    assert_eq!((history.created().len(), history.most_down()), (1, 1));
}

#[test]
fn a_silent_change_restarts_nothing_and_finishes() {
    let rule =
        json!({"containers": ["app"], "field": "env", "prefixes": ["TRACE_"], "treatAs": "Silent"});
    let mut script = Script::start(Deployment, json!({"changeRules": [rule]}));
    assert_eq!(script.edit_app(env("TRACE_RATE", "1")).warnings, [""; 0]);
    let history = script.finishes_in_place_on("v1", 0);
    history.assert_restarts("app", 0);

    script.delete_pod(history.current()[0].name());
    script.pod_where("a new pod with the change", |pod| pod.has_env("TRACE_RATE", "1"));
}

#[test]
fn in_place_only_refuses_a_recreate_until_it_is_overridden() {
    let mut script =
        Script::start_with(StatefulSet, json!({"replicas": 2}), json!({"mode": "InPlaceOnly"}));
    let setting = |names: &[&str]| {
        let env = Vec::from_iter(names.iter().map(|name| json!({"name": name, "value": "1"})));
        [json!({"name": "app", "env": env})]
    };
    let answer = script.try_edit_containers(&setting(&["ONE", "TWO"]));
    let answer = answer
        .assert_refused("spec.template.spec.containers[app].env[ONE]")
        .assert_refused("env[TWO]");
    let refusal = answer.refusal.unwrap();
    let value =
        refusal.split_whitespace().find_map(|it| it.strip_prefix("pitstop.dev/allow-recreate="));

    let annotated = json!({"metadata": {"annotations": {marks::ALLOW_RECREATE: value.unwrap()}}});
    script.try_patch_workload(annotated).assert_success();
    script.try_edit_containers(&setting(&["ONE", "TWO"])).assert_success();
    assert!(script.finishes_on("v1").iter().all(|pod| pod.has_env("TWO", "1")));
    script.try_edit_containers(&setting(&["ONE", "TWO", "THREE"])).assert_refused("env[THREE]");

    script.edit(restart());
    script.finishes_on("v1");
    assert_eq!(script.history().created().len(), 4);
}

#[test]
fn an_init_containers_image_recreates_unless_a_rule_accepts_it() {
    let init = json!([{"name": "migrate", "image": "v1"}]);
    let spec = json!({"replicas": 2, "template": {"spec": {"initContainers": init}}});
    let mut script = Script::start_with(StatefulSet, spec, json!({}));
    let both_on = |tag| ["migrate", "app"].map(|name| json!({"name": name, "image": tag}));
    script.try_edit_containers(&both_on("v2")).assert_warns("spec.initContainers[migrate].image");
    script.finishes_on("v2");
    assert_eq!(script.history().created().len(), 2);

    script.govern(json!({"changeRules": [{"initContainers": ["migrate"], "field": "image", "treatAs": "Silent"}]}));
    script.try_edit_containers(&both_on("v3")).assert_success();
    script.finishes_in_place_on("v3", 1).assert_restarts("migrate", 0);
}

#[test]
fn a_single_replica_is_replaced_with_a_surge_when_its_resize_is_refused() {
    let spec = and(resized_live(resources("16Mi", "500m", "64Mi")), json!({"replicas": 1}));
    let mut script = Script::start_with(Deployment, spec, json!({"fallback": {"after": "3s"}}));
    // The pod now asks for more than the next template lets it have.
    script.resize_pod(script.pods()[0].name(), resources("60Mi", "500m", "64Mi"));
    script.refuse(|pod| {
        (!pod.containers[0].resources.is_within_limits())
            .then_some("must be less than or equal to memory limit")
    });

    script.edit_app(resources("16Mi", "500m", "32Mi"));
    assert!(has(&script.finishes_on("v1")[0], resources("16Mi", "500m", "32Mi")));
    let history = script.history();
    assert_eq!((history.created().len(), history.most_down()), (1, 0));
}

#[test]
fn a_crashing_replacement_stops_within_surge_and_budget() {
    let mut script = Script::start_with(
        Deployment,
        json!({"replicas": 4}),
        json!({"updateStrategy": {"partition": 1}}),
    );
    script.edit_app(and(env("MODE", "new"), json!({"image": "crash"})));
    script.says(Blocked, "is failing");
    script.wait("1m");
    assert_eq!(script.tags(), ["crash", "v1", "v1", "v1"]);
    assert_eq!(script.stand_ins()[0].tag(), "crash");

    script.undo();
    script.finishes_on("v1");
    let history = script.history();
    let hurt = history.order_of(|pod| pod.tag() == "crash").len();
    assert_eq!((hurt, history.stand_ins(), history.fewest_serving()), (1, 1, 3));
}

/// The resize restarts nothing, so it lands while the pod still serves.
fn a_pod_that_goes_down_during_a_resize_keeps_the_restart_waiting(subject: Subject) {
    let spec = app_with(resources("16Mi", "500m", "64Mi"));
    let mut script = Script::start_with(subject, spec, one_down(json!({})));
    script.edit_app(and(resources("16Mi", "500m", "32Mi"), json!({"image": "v2"})));
    script.until("a change to begin", |it| it.pods().iter().any(|pod| pod.is_in_flight()));
    let other = script.pods().into_iter().find(|pod| !pod.is_in_flight()).unwrap();
    let node = other.node.clone().unwrap();
    script.kill_node(&node);
    script.wait("1m");
    assert_eq!(script.history().most_down(), 1);

    script.revive_node(&node);
    script.finishes_in_place_on("v2", 1);
}

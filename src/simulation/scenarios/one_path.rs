//! A container is judged and changed alike, whether its workload's template or a SidecarUpgrade asks for the change.

use Seen::*;
use serde_json::{Value, json};

use super::balancers::service;
use crate::{
    api::Phase::{Complete, Held},
    simulation::script::{
        CHECKSUM, PodState, Script,
        Subject::{Deployment, StatefulSet},
        and, app_with, meshed, one_down,
    },
    template::{Quantity, ResourceKey},
    view::Gate,
};

/// What a pod shows of its turn, in order. A pod that cannot go in place has none of these.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Seen {
    Drained,
    Resized,
    Patched,
    Restarted,
    InService,
}

fn steps(script: &Script, pod: &PodState) -> Vec<Seen> {
    let history = script.history();
    let states =
        Vec::from_iter(history.states().filter(|it| it.uid() == pod.uid() && it.is_live()));
    let mut seen = Vec::new();
    for (before, after) in states.iter().zip(&states[1..]) {
        let (old, new) = (before.of("proxy"), after.of("proxy"));
        let changes = [
            (Drained, before.gate != Gate::Closed && after.gate == Gate::Closed),
            (Resized, old.resources != new.resources),
            (Patched, old.image != new.image),
            (Restarted, old.state.id != new.state.id),
            (InService, !before.ready && after.ready),
        ];
        seen.extend(changes.into_iter().filter(|(_, has_changed)| *has_changed).map(|(it, _)| it));
    }
    seen
}

fn amounts(request: &str, limit: &str) -> Value {
    json!({"resources": {"requests": {"memory": request}, "limits": {"memory": limit}}})
}

fn on_resize(policy: &str) -> Value {
    json!({"resizePolicy": [{"resourceName": "memory", "restartPolicy": policy}]})
}

/// A workload's spec. `pod` is merged into its pods' spec, and `proxy` into that container.
fn workload(pod: &Value, proxy: &Value) -> Value {
    let mut spec = and(meshed(2), json!({"template": {"spec": pod}}));
    let values = json!({"env": [{"name": "LEVEL", "value": "info"}], "args": ["--port=1"]});
    for fields in [&amounts("64Mi", "256Mi"), &values, proxy] {
        json_patch::merge(&mut spec["template"]["spec"]["containers"][1], fields);
    }
    spec
}

#[test]
fn a_change_has_the_same_verdict_and_steps_from_a_template_and_from_a_sidecar_upgrade() {
    let (none, image) = (json!({}), json!({"image": "v2"}));
    let (request, limit) = (amounts("128Mi", "256Mi"), amounts("64Mi", "128Mi"));
    let own_limit = json!({"resourceFieldRef": {"resource": "limits.memory"}});
    let reads_limit = json!({"env": [{"name": "LIMIT", "valueFrom": own_limit}]});
    let (value, restart) = (
        json!({"env": [{"name": "LEVEL", "value": "debug"}]}),
        [Drained, Patched, Restarted, InService],
    );
    let after_resize = [Resized, Drained, Patched, Restarted, InService];
    let in_memory = json!({"volumes": [{"name": "cache", "emptyDir": {"medium": "Memory"}}]});
    let cases: [(&str, &Value, Value, &Value, &[Seen]); 18] = [
        ("an image", &none, json!({}), &image, &restart),
        (
            "an image that is always pulled",
            &none,
            json!({"imagePullPolicy": "Always"}),
            &image,
            &restart,
        ),
        ("a value", &none, json!({}), &value, &restart),
        ("an argument", &none, json!({}), &json!({"args": ["--port=2"]}), &restart),
        ("a request", &none, json!({}), &request, &[Resized]),
        ("a limit", &none, json!({}), &limit, &after_resize),
        (
            "a request and an image",
            &none,
            json!({}),
            &and(request.clone(), image.clone()),
            &after_resize,
        ),
        ("a limit that needs no restart", &none, on_resize("NotRequired"), &limit, &[Resized]),
        (
            "a limit that the kubelet restarts for",
            &none,
            on_resize("RestartContainer"),
            &limit,
            &[Drained, Resized, Restarted, InService],
        ),
        ("a limit that the container reads", &none, reads_limit.clone(), &limit, &after_resize),
        (
            "a limit that it reads and does not restart for",
            &none,
            and(reads_limit, on_resize("NotRequired")),
            &limit,
            &[],
        ),
        ("a limit beside a volume in memory", &in_memory, json!({}), &limit, &[]),
        ("a resize under pod-level resources", &amounts("1Gi", "1Gi"), json!({}), &request, &[]),
        ("a resize on Windows", &json!({"os": {"name": "windows"}}), json!({}), &request, &[]),
        ("one more argument", &none, json!({}), &json!({"args": ["--port=1", "--fast"]}), &[]),
        (
            "a value that looks like a secret",
            &none,
            json!({}),
            &json!({"env": [{"name": "LEVEL", "value": "a://b:c@d"}]}),
            &[],
        ),
        (
            "a value under an image that is always pulled",
            &none,
            json!({"imagePullPolicy": "Always"}),
            &value,
            &[],
        ),
        ("an image under restart rules", &none, json!({"restartPolicy": "Never"}), &image, &[]),
    ];
    let rules = ["env", "args"]
        .map(|it| json!({"containers": ["proxy"], "field": it, "treatAs": "Restart"}));
    for (what, pod, proxy, change, expected) in cases {
        for is_template in [true, false] {
            let policy = one_down(json!({"changeRules": rules}));
            let mut script = Script::start_prepared(Deployment, workload(pod, &proxy), policy);
            let before = script.pods();
            if is_template {
                script.edit(workload(pod, &and(proxy.clone(), change.clone())));
                script.rolled_out();
            } else {
                let container = and(json!({"name": "proxy"}), change.clone());
                script.apply(script.sidecar_upgrade("", json!({"containers": [container]})));
                let left_alone = script.sidecar_says(Complete, "").not_upgradable;
                assert_eq!(left_alone, if expected.is_empty() { 2 } else { 0 }, "{what}");
            }
            let replaced = if is_template && expected.is_empty() { 2 } else { 0 };
            assert_eq!(script.history().deleted().len(), replaced, "{what}");
            for pod in &before {
                assert_eq!(steps(&script, pod), expected, "{what}, from a template: {is_template}");
            }
        }
    }
}

#[test]
fn a_restart_for_a_sidecars_resize_is_no_crash_of_the_canary() {
    let policy = json!({"steps": [{"upgrade": 1, "approval": true}], "onFailure": "Rollback"});
    let spec = workload(&json!({}), &on_resize("RestartContainer"));
    let mut script = Script::start_with(StatefulSet, spec, policy);
    script.set_image("v2");
    script.stays_held(&["v1", "v2"]);
    let container = and(json!({"name": "proxy"}), amounts("64Mi", "128Mi"));
    script.apply(script.sidecar_upgrade("", json!({"containers": [container]})));
    script.sidecar_says(Complete, "");
    script.history().assert_restarts("proxy", 1);
    script.stays_held(&["v1", "v2"]);
    script.says(Held, "step 1 waits for approval");
    let limits = script
        .pods()
        .into_iter()
        .map(|pod| pod.of("proxy").resources.get(ResourceKey::MemoryLimit));
    assert!(limits.into_iter().all(|it| it == Quantity::from_json(&json!("128Mi"))));
}

#[test]
fn a_sidecar_upgrade_leaves_a_pod_alone_that_a_service_would_go_on_sending_to() {
    let mut script = Script::empty(StatefulSet);
    script.enable(false);
    script.deploy(meshed(2));
    script.enable(true);
    script.apply(service(json!({})));
    script.upgrade_proxy("v2", json!({}));
    assert_eq!(script.sidecar_says(Complete, "readiness gate").not_upgradable, 2);
    script.upgrade_proxy("v2", json!({"drain": {"enabled": false}}));
    assert_eq!(script.sidecar_says(Complete, "every matching pod").updated, 2);
}

fn configured(checksum: &str, tag: &str) -> Value {
    let app = app_with(json!({"image": tag, "envFrom": [{"secretRef": {"name": "web"}}]}));
    and(
        app,
        json!({"template": {"metadata": {"labels": {"mesh": "on"}, "annotations": {CHECKSUM: checksum}}}}),
    )
}

#[test]
fn new_configuration_reaches_an_injected_container_that_reads_it_or_is_named() {
    let restarting = |names: &[&str]| json!([{"field": "metadata.annotations", "names": [CHECKSUM], "treatAs": "Restart", "restart": {"containers": names}}]);
    let reads = json!({"envFrom": [{"secretRef": {"name": "web"}}]});
    let native = and(reads.clone(), json!({"restartPolicy": "Always"}));
    let cases = [
        (reads.clone(), json!([]), "v2", 1),
        (native, restarting(&[]), "v1", 1),
        (json!({}), restarting(&["app", "proxy"]), "v1", 1),
        (json!({}), restarting(&["proxy"]), "v1", 1),
        (json!({}), restarting(&["app"]), "v1", 0),
        (json!({}), json!([]), "v2", 0),
    ];
    for (inject, rules, tag, restarts) in cases {
        let mut script = Script::empty(StatefulSet);
        script.secret("web", "old");
        script.apply(script.manifest(and(configured("old", "v1"), json!({"replicas": 0}))));
        let container = json!({"name": "proxy", "image": "v1", "inject": inject});
        script.apply(script.sidecar_upgrade("", json!({"containers": [container]})));
        script.sidecar_says(Complete, "");
        script.deploy(configured("old", "v1"));
        script.govern(json!({"changeRules": rules}));

        script.secret("web", "new");
        script.edit(configured("new", tag));
        script.finishes_in_place_on(tag, 1).assert_restarts("proxy", restarts);
        for pod in script.pods().iter().filter(|_| inject["envFrom"].is_array()) {
            assert_eq!(script.started_with(pod, "proxy").config["web"], "new");
        }
    }
}

#[test]
fn what_a_sidecar_upgrade_no_longer_sets_is_named_and_the_next_release_replaces_the_pod() {
    let words = "spec.containers[proxy].resources.limits.memory is from a SidecarUpgrade";
    let mut script = Script::start_with(StatefulSet, workload(&json!({}), &json!({})), json!({}));
    let proxy = and(amounts("64Mi", "128Mi"), json!({"name": "proxy", "image": "v1"}));
    script.apply(script.sidecar_upgrade("v1", json!({"containers": [proxy]})));
    script.wait("2m");
    script.scale(3);
    script.rolled_out();
    script.set_image("v2");
    script.finishes_on("v2");
    assert!(script.history().deleted().is_empty());

    script.apply(script.sidecar_upgrade("v1", json!({})));
    script.sidecar_says(Complete, words);
    script.says(Held, words);
    script.set_image("v3");
    for pod in script.finishes_on("v3") {
        let limit = pod.of("proxy").resources.get(ResourceKey::MemoryLimit);
        assert_eq!(limit, Quantity::from_json(&json!("256Mi")));
    }
}

use super::*;
use crate::template::{Features, Template, items};

fn mounts(volumes: &[&str]) -> Value {
    json!({"volumeMounts": Vec::from_iter(volumes.iter().map(|it| json!({"name": it, "mountPath": it})))})
}

fn named(name: &str, fields: Value) -> Value {
    edited(json!({"name": name, "image": "it:1"}), &[("", fields)])
}

fn rerun(names: &[&str]) -> Value {
    json!({"initContainers": names, "treatAs": "Rerun"})
}

/// The init container `writer` gets a new image.
fn release(rules: Value, inits: Value, containers: Value) -> Change {
    let volumes = json!([{"name": "config", "configMap": {"name": "web"}}]);
    let old =
        json!({"spec": {"initContainers": inits, "containers": containers, "volumes": volumes}});
    let index = items(&inits).position(|it| it["name"] == "writer").unwrap();
    let edit = (&*format!("/spec/initContainers/{index}"), json!({"image": "it:2"}));
    compare(&old, &edited(old.clone(), &[edit]), rules, Features::default())
}

#[test]
fn those_restart_that_in_a_new_pod_would_start_after_the_write() {
    let sidecar =
        |name| named(name, edited(mounts(&["data"]), &[("", json!({"restartPolicy": "Always"}))]));
    let mut writer = named("writer", mounts(&["data", "config", "input"]));
    writer["volumeMounts"][2]["readOnly"] = true.into();
    let from_file = json!({"name": "A", "valueFrom": {"fileKeyRef": {"volumeName": "data", "path": "env", "key": "A"}}});
    let containers = json!([
        named("mounts", mounts(&["data"])),
        named("reads", json!({"env": [from_file]})),
        named("apart", mounts(&["config", "input"])),
    ]);
    let inits = json!([sidecar("earlier"), writer, sidecar("later")]);
    let change = release(json!([rerun(&["writer"])]), inits, containers);
    assert_eq!(change.mode(), ChangeMode::InPlace);
    assert_eq!(Vec::from_iter(change.rereads), ["later", "mounts", "reads"]);
}

#[test]
fn a_later_init_container_runs_again_too_or_the_pod_is_replaced() {
    let inits =
        json!([named("writer", mounts(&["data"])), named("next", mounts(&["data", "out"]))]);
    let containers = json!([named("app", mounts(&["out"]))]);
    let change = release(json!([rerun(&["writer"])]), inits.clone(), containers.clone());
    assert_recreates(change, "spec.initContainers[next]", "written to volume \"data\"");
    let change = release(json!([rerun(&["writer", "next"])]), inits, containers);
    assert!(change.reruns == ["writer", "next"] && change.rereads.contains("app"), "{change:?}");
}

#[test]
fn an_injected_container_that_shares_the_volume_takes_a_new_pod() {
    let template = |image| {
        let writer = named("writer", edited(mounts(&["data"]), &[("", json!({"image": image}))]));
        json!({"spec": {"initContainers": [writer], "containers": [named("app", json!({}))]}})
    };
    let change = compare(
        &template("it:1"),
        &template("it:2"),
        json!([rerun(&["writer"])]),
        Features::default(),
    );
    let [old, new] = ["it:1", "it:2"].map(|image| {
        let mut pod = template(image);
        pod["spec"]["containers"].as_array_mut().unwrap().push(named("logs", mounts(&["data"])));
        Created::new(&pod)
    });
    let found = old.differences(&new, &change, &Template::new(template("it:2")));
    assert_eq!(Vec::from_iter(found.iter().map(|it| &it.path)), ["spec.containers[logs]"]);
}

#[test]
fn an_init_containers_value_needs_a_restart_rule_besides_the_rerun_rule() {
    let with = |value| edited(base(), &[(SETUP, json!({"env": [{"name": "TO", "value": value}]}))]);
    let values = json!({"initContainers": ["setup"], "field": "env", "treatAs": "Restart"});
    let outcome = |rules: Value| {
        let read: Vec<ChangeRule> = serde_json::from_value(rules.clone()).unwrap();
        let moved = values_to_prepare(&read, Template::new(with("1")).container("setup").unwrap())
            .unwrap_or_default()
            .len();
        (moved, compare(&with("1"), &with("2"), rules, Features::default()).mode())
    };
    assert_eq!(outcome(json!([rerun(&["setup"])])), (0, ChangeMode::Recreate));
    assert_eq!(outcome(json!([values])), (0, ChangeMode::Recreate));
    assert_eq!(outcome(json!([rerun(&["setup"]), values])), (1, ChangeMode::InPlace));
}

use super::*;
use crate::template::{Features, Template, validate_rules};

fn ruled(rules: Value, setup: &[(&str, Value)], edits: &[(&str, Value)]) -> Change {
    let old = edited(base(), setup);
    compare(&old, &edited(old.clone(), edits), rules, Features::default())
}

fn checksum() -> (&'static str, Value) {
    ("/metadata/annotations", json!({"checksum/config": "2"}))
}

fn restart() -> Value {
    json!({"field": "metadata.annotations", "prefixes": ["checksum/"], "treatAs": "Restart"})
}

fn rerun() -> Value {
    json!({"initContainers": ["setup"], "treatAs": "Rerun"})
}

fn mount(more: Value) -> Value {
    json!({"volumeMounts": [edited(json!({"name": "config", "mountPath": "/etc"}), &[("", more)])]})
}

#[test]
fn a_checksum_restarts_the_regular_containers_even_over_a_sub_path() {
    let setup = [(APP, mount(json!({"subPath": "a"}))), (PROXY, mount(json!({})))];
    let change = ruled(json!([restart()]), &setup, &[checksum()]);
    assert_eq!(
        json!(change.actions()),
        json!([{"type": "metadata"}, {"type": "restart", "container": "app"}])
    );
    assert!(change.refreshes_volumes && change.notes[0].contains("native sidecar \"proxy\""));
}

#[test]
fn an_init_container_that_reads_the_configuration_must_run_again() {
    let setup = [(SETUP, mount(json!({})))];
    let change = ruled(json!([restart()]), &setup, &[checksum()]);
    assert_recreates(change, "metadata.annotations[checksum/config]", "init container \"setup\"");
    assert_eq!(ruled(json!([restart(), rerun()]), &setup, &[checksum()]).reruns, ["setup"]);
}

#[test]
fn what_an_ephemeral_container_cannot_have_takes_a_new_pod() {
    let own_limit =
        json!({"name": "CPU", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}});
    let cases = [
        (mount(json!({"subPath": "a"})), "subPath"),
        (json!({"resources": {"limits": {"example.com/gpu": 1}}}), "devices"),
        (json!({"env": [own_limit]}), "resources"),
    ];
    for (fields, cause) in cases {
        let change =
            ruled(json!([rerun()]), &[(SETUP, fields)], &[(SETUP, json!({"image": "setup:2"}))]);
        assert_recreates(change, "spec.initContainers[setup]", cause);
    }
}

#[test]
fn a_value_stays_literal_where_moving_it_would_show() {
    let rules = json!([{"containers": ["app"], "field": "env", "treatAs": "Restart"}]);
    let env = |values: &[&str]| json!({"env": Vec::from_iter(values.iter().map(|it| json!({"name": "A", "value": it})))});
    let probe = json!({"livenessProbe": {"exec": {"command": ["check", "$(A)"]}}});
    let mode =
        |setup: &[(&str, Value)], new| ruled(rules.clone(), setup, &[(APP, env(new))]).mode();
    assert_eq!(mode(&[(APP, env(&["1"]))], &["2"]), ChangeMode::InPlace);
    assert_eq!(mode(&[(APP, env(&["1"]))], &["$$2"]), ChangeMode::Recreate);
    assert_eq!(mode(&[(APP, env(&["0", "1"]))], &["0", "2"]), ChangeMode::Recreate);
    assert_eq!(mode(&[(APP, env(&["1"])), (APP, probe)], &["2"]), ChangeMode::Recreate);
}

#[test]
fn a_rule_that_cannot_work_is_refused_by_field() {
    let cases = [
        (json!({"initContainers": ["*"], "treatAs": "Rerun"}), "initContainers"),
        (json!({"initContainers": ["setup"], "field": "image", "treatAs": "Rerun"}), "field"),
        (json!({"containers": ["app"], "field": "ports", "treatAs": "Restart"}), "field"),
        (
            json!({"field": "metadata.annotations", "names": ["pitstop.dev/upgrade"], "treatAs": "Restart"}),
            "names",
        ),
        (
            json!({"containers": ["app"], "field": "env", "treatAs": "Restart", "restart": {"containers": ["app"]}}),
            "restart",
        ),
    ];
    for (rule, field) in cases {
        let violations = validate_rules(&[serde_json::from_value(rule).unwrap()], "rules");
        assert_eq!(
            Vec::from_iter(violations.iter().map(|it| &it.field)),
            [&format!("rules[0].{field}")]
        );
    }
}

#[test]
fn what_looks_like_a_secret_goes_in_place_only_by_its_exact_name() {
    let env = |name: &str, value: &str| json!({"env": [{"name": name, "value": value}]});
    type Container<'a> = &'a dyn Fn(&str) -> Value;
    let cases: [(Container, &str, Value); 4] = [
        (&|it| env("DB_PASSWORD", it), "env", json!({"names": ["DB_PASSWORD"]})),
        (&|it| env("DB", &format!("mysql://app:{it}@db")), "env", json!({"names": ["DB"]})),
        (
            &|it| json!({"args": [format!("--token={it}")]}),
            "args",
            json!({"prefixes": ["--token="]}),
        ),
        (
            &|it| json!({"command": ["app", "--password"], "args": [it]}),
            "args",
            json!({"names": ["1", "2"]}),
        ),
    ];
    for (fields, field, exact) in cases {
        let wide = json!({"containers": ["app"], "field": field, "treatAs": "Restart"});
        let near = edited(wide.clone(), &[("", json!({"prefixes": ["DB", "--t", "1", "2"]}))]);
        let exact = edited(wide.clone(), &[("", exact)]);
        let (setup, edits) = ([(APP, fields("1"))], [(APP, fields("2"))]);
        let prepared = |rules: &Value| {
            let template = Template::new(edited(base(), &setup));
            let rules: Vec<ChangeRule> = serde_json::from_value(rules.clone()).unwrap();
            values_to_prepare(&rules, template.container("app").unwrap()).unwrap_or_default().len()
        };
        for rules in [json!([wide]), json!([near])] {
            assert_eq!(prepared(&rules), 0, "{rules}");
            let change = ruled(rules, &setup, &edits);
            assert!(change.reasons[0].message.contains("looks like a secret"), "{change:?}");
        }
        let rules = json!([wide, exact]);
        assert_eq!(prepared(&rules), 1, "{rules}");
        assert_eq!(ruled(rules, &setup, &edits).mode(), ChangeMode::InPlace);
    }
}

#[test]
fn a_container_that_always_pulls_its_tag_gets_a_new_pod_instead_of_a_restart() {
    let always = |image| json!({"image": image, "imagePullPolicy": "Always"});
    for app in [always("app:1"), json!({"image": "app"}), json!({"image": "host:5000/app:latest"})]
    {
        for edit in [checksum(), limit("1Gi")] {
            let change = ruled(json!([restart()]), &[(APP, app.clone())], &[edit]);
            assert_recreates(change, "spec.containers[app].imagePullPolicy", "is Always");
        }
    }
    let mode = |app, edits: &[_]| ruled(json!([restart()]), &[(APP, app)], edits).mode();
    let modes = [
        mode(always("app:1@sha256:1"), &[checksum()]),
        mode(json!({"image": "app", "imagePullPolicy": "IfNotPresent"}), &[checksum()]),
        mode(always("app:1"), &[checksum(), (APP, json!({"image": "app:2"}))]),
    ];
    assert_eq!(modes, [ChangeMode::InPlace; 3]);
}

mod created;
mod defaults;
mod fixed;
mod reruns;
mod restarts;

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::{
    api::ChangeRule,
    template::{Features, ResourceKey, Template, validate_rules},
};

fn base() -> Value {
    let resources =
        json!({"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "128Mi"}});
    json!({
        "metadata": {"labels": {"app": "web", "version": "1"}, "annotations": {"checksum/config": "1"}},
        "spec": {
            "initContainers": [
                {"name": "setup", "image": "setup:1"},
                {"name": "proxy", "image": "proxy:1", "restartPolicy": "Always"},
            ],
            "containers": [{"name": "app", "image": "app:1", "args": ["--level=info", "--fast"], "resources": resources}],
            "volumes": [{"name": "config", "configMap": {"name": "web"}}],
        },
    })
}

const APP: &str = "/spec/containers/0";
const SETUP: &str = "/spec/initContainers/0";
const PROXY: &str = "/spec/initContainers/1";

/// Merges each patch into the object at its pointer.
fn edited(mut template: Value, edits: &[(&str, Value)]) -> Value {
    for (pointer, patch) in edits {
        json_patch::merge(template.pointer_mut(pointer).unwrap(), patch);
    }
    template
}

fn compare(old: &Value, new: &Value, rules: Value, features: Features) -> Change {
    let rules: Vec<ChangeRule> = serde_json::from_value(rules).unwrap();
    assert_eq!(validate_rules(&rules, "rules"), []);
    classify(&Template::new(old.clone()), &Template::new(new.clone()), &rules, features)
}

fn change(setup: &[(&str, Value)], edits: &[(&str, Value)]) -> Change {
    let old = edited(base(), setup);
    compare(&old, &edited(old.clone(), edits), json!([]), Features::default())
}

#[track_caller]
fn assert_recreates(change: Change, path: &str, cause: &str) {
    let named = change.reasons.iter().any(|it| it.path == path && it.message.contains(cause));
    assert!(
        named && change.mode() == ChangeMode::Recreate && change.actions().is_empty(),
        "{:?}",
        change.reasons
    );
}

fn new_images() -> Vec<(&'static str, Value)> {
    vec![(APP, json!({"image": "app:2"})), (PROXY, json!({"image": "proxy:2"}))]
}

fn limit(memory: impl Into<Value>) -> (&'static str, Value) {
    (APP, json!({"resources": {"limits": {"memory": memory.into()}}}))
}

fn resizes_live() -> (&'static str, Value) {
    (APP, json!({"resizePolicy": [{"resourceName": "memory", "restartPolicy": "NotRequired"}]}))
}

#[test]
fn actions_come_in_the_order_in_which_they_are_done() {
    let edits = [new_images(), vec![limit("256Mi"), ("/metadata/labels", json!({"version": "2"}))]]
        .concat();
    let expected = json!([
        {"type": "metadata"},
        {"type": "resize", "container": "app"},
        {"type": "image", "container": "proxy"},
        {"type": "image", "container": "app"},
    ]);
    assert_eq!(json!(change(&[], &edits).actions()), expected);
}

#[test]
fn spelling_is_no_difference() {
    let respelt = json!({"env": [], "resources": {"requests": {"cpu": 0.1}, "limits": {"memory": 134217728}}});
    assert_eq!(
        change(&[], &[(APP, respelt), (PROXY, json!({"resources": {}}))]).mode(),
        ChangeMode::Unchanged
    );
}

#[test]
fn a_checksum_is_in_place_only_if_the_whole_pod_reads_its_configuration_again() {
    let path = "metadata.annotations[checksum/config]";
    let checksum = vec![("/metadata/annotations", json!({"checksum/config": "2"}))];
    let with_images = [checksum.clone(), new_images()].concat();
    assert!(
        change(&[], &with_images).refreshes_volumes && change(&[], &with_images).reasons.is_empty()
    );

    assert_recreates(change(&[], &checksum), path, "would not restart");
    assert_recreates(change(&[], &with_images[..2]), path, "\"proxy\" would not restart");
    let by_sub_path = (APP, json!({"volumeMounts": [{"name": "config", "subPath": "a"}]}));
    assert_recreates(change(&[by_sub_path], &with_images), path, "subPath");
    for reads in [
        json!({"volumeMounts": [{"name": "config"}]}),
        json!({"envFrom": [{"secretRef": {"name": "s"}}]}),
    ] {
        assert_recreates(change(&[(SETUP, reads)], &with_images), path, "init container \"setup\"");
    }
}

#[test]
fn what_an_env_var_reads_is_in_place_only_if_its_container_restarts() {
    let reading = |source: Value| {
        [(APP, json!({"env": [{"name": "IT", "valueFrom": source}]})), resizes_live()]
    };
    let cases = [
        (
            json!({"fieldRef": {"fieldPath": "metadata.labels['version']"}}),
            ("/metadata/labels", json!({"version": "2"})),
            "metadata.labels[version]",
        ),
        (
            json!({"resourceFieldRef": {"resource": "limits.memory"}}),
            limit("1Gi"),
            "spec.containers[app].resources.limits.memory",
        ),
    ];
    for (source, edit, path) in cases {
        assert_recreates(
            change(&reading(source.clone()), std::slice::from_ref(&edit)),
            path,
            "reads it",
        );
        assert_eq!(
            change(&reading(source), &[edit, new_images().remove(0)]).mode(),
            ChangeMode::InPlace
        );
    }
}

#[test]
fn a_resize_stays_within_what_kubernetes_can_do() {
    let path = "spec.containers[app].resources.limits.memory";
    assert_recreates(change(&[], &[limit(Value::Null)]), path, "is removed");
    let none = [(APP, json!({"resources": null}))];
    assert_recreates(change(&none, &[limit("1Gi")]), path, "from BestEffort to Burstable");
    let gpu = (APP, json!({"resources": {"limits": {"example.com/gpu": 1}}}));
    assert_recreates(
        change(&[], &[gpu]),
        "spec.containers[app].resources.limits.example.com/gpu",
        "is added",
    );

    let defaulted = [(APP, json!({"resources": {"requests": {"memory": null}}}))];
    assert_eq!(
        change(&defaulted, &[limit("1Gi")]).resizes["app"],
        [ResourceKey::MemoryRequest, ResourceKey::MemoryLimit].into()
    );
}

#[test]
fn what_the_cluster_lacks_recreates() {
    let on = |minor, edits: &[(&str, Value)]| {
        compare(&base(), &edited(base(), edits), json!([]), Features::of(minor, true))
    };
    let path = "spec.containers[app].resources.limits.memory";
    assert_recreates(on(31, &new_images()), "spec.initContainers[proxy].image", "1.32");
    assert_recreates(on(32, &[limit("1Gi")]), path, "1.33");
    assert_recreates(on(33, &[limit("100Mi")]), path, "1.34");
    assert_eq!(on(33, &[new_images(), vec![limit("1Gi")]].concat()).mode(), ChangeMode::InPlace);
}

#[test]
fn a_reload_is_never_sent_to_the_host_network_or_an_undeclared_port() {
    let reload = json!({"name": "level", "http": {"port": 9000, "path": "/level"}});
    let rules = json!([{"containers": ["app"], "field": "args", "prefixes": ["--level"], "treatAs": "Reload", "reload": reload}]);
    let reloading = |setup: &[(&str, Value)]| {
        let old = edited(base(), setup);
        let new = edited(old.clone(), &[(APP, json!({"args": ["--level=debug", "--fast"]}))]);
        compare(&old, &new, rules.clone(), Features::default())
    };
    let port = (APP, json!({"ports": [{"containerPort": 9000}]}));
    assert_eq!(reloading(std::slice::from_ref(&port)).reloads[0].value, "--level=debug");
    assert_recreates(reloading(&[]), "spec.containers[app].args", "does not declare the port");
    assert_recreates(
        reloading(&[port, ("/spec", json!({"hostNetwork": true}))]),
        "spec.containers[app].args",
        "hostNetwork",
    );
}

#[test]
fn no_rule_moves_an_immutable_annotation_in_place() {
    let key = "container.apparmor.security.beta.kubernetes.io/app";
    let new =
        edited(base(), &[("/metadata/annotations", json!({key: "unconfined", "note": "hello"}))]);
    let change = compare(
        &base(),
        &new,
        json!([{"field": "metadata.annotations", "treatAs": "InPlace"}]),
        Features::default(),
    );
    assert!(change.annotations.contains_key("note"));
    assert_recreates(change, &format!("metadata.annotations[{key}]"), "is added");
}

#[test]
fn no_rule_swallows_a_restart_and_undoing_one_is_no_restart() {
    let restarted = edited(
        base(),
        &[("/metadata/annotations", json!({"kubectl.kubernetes.io/restartedAt": "now"}))],
    );
    let rules = json!([{"field": "metadata.annotations", "treatAs": "Silent"}]);
    assert!(compare(&base(), &restarted, rules.clone(), Features::default()).is_restart_request());
    let undo = compare(&restarted, &base(), rules, Features::default());
    assert!(undo.mode() == ChangeMode::Recreate && !undo.is_restart_request());
}

#[test]
fn reordering_hides_no_other_difference() {
    let rules =
        json!([{"containers": ["app"], "field": "args", "only": "Reordered", "treatAs": "Silent"}]);
    let mode = |args| {
        compare(
            &base(),
            &edited(base(), &[(APP, json!({"args": args}))]),
            rules.clone(),
            Features::default(),
        )
        .mode()
    };
    assert_eq!(mode(json!(["--fast", "--level=info"])), ChangeMode::Silent);
    assert_eq!(mode(json!(["--fast", "--fast", "--level=info"])), ChangeMode::Recreate);
}

#[test]
fn only_literal_values_that_nothing_else_reads_are_reloaded() {
    let rules = json!([{"containers": ["app"], "field": "env", "prefixes": ["LOG_"], "treatAs": "Reload", "reload": {"name": "log"}}]);
    let reloads = |value: &str, args: Value| {
        let old = edited(base(), &[(APP, json!({"args": args}))]);
        let new =
            edited(old.clone(), &[(APP, json!({"env": [{"name": "LOG_A", "value": value}]}))]);
        compare(&old, &new, rules.clone(), Features::default())
            .reloads
            .pop()
            .map(|reload| reload.value)
    };
    assert_eq!(reloads("debug", json!([])), Some("LOG_A=debug".into()));
    assert_eq!(reloads("$(OTHER)", json!([])), None);
    assert_eq!(reloads("https://app:hunter2@logs", json!([])), None);
    assert_eq!(reloads("debug", json!(["--level=$(LOG_A)"])), None);
}

/// The base template, with each in-place or silent part set at random.
fn varied(rng: &mut Rng) -> Value {
    let mut pick = |options: &[&str]| {
        Some(*rng.choice(options).unwrap()).filter(|it| !it.is_empty()).map(String::from)
    };
    let resources = json!({"requests": {"cpu": pick(&["100m", "0.2"])}, "limits": {"memory": pick(&["128Mi", "1Gi"])}});
    let env = json!([{"name": "TRACE", "value": pick(&["", "on"])}]);
    let edits = [
        (APP, json!({"image": pick(&["app:1", "app:2"]), "resources": resources, "env": env})),
        (PROXY, json!({"image": pick(&["proxy:1", "proxy:2"])})),
        (
            "/metadata/labels",
            json!({"version": pick(&["", "1", "2"]), "team/a~b": pick(&["", "x"])}),
        ),
        ("/metadata/annotations", json!({"checksum/config": pick(&["1", "1", "1", "2"])})),
    ];
    edited(base(), &edits)
}

fn lenient_rules() -> Value {
    json!([
        {"containers": ["*"], "field": "env", "names": ["TRACE"], "treatAs": "Silent"},
        {"field": "metadata.labels", "prefixes": ["team/"], "treatAs": "InPlace"},
    ])
}

fn for_random_pairs(check: impl Fn(&mut Rng, Value, Value)) {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (old, new) = (varied(&mut rng), varied(&mut rng));
        println!("seed {seed}");
        check(&mut rng, old, new);
    }
}

#[test]
fn a_template_equals_itself() {
    for_random_pairs(|_, template, _| {
        assert_eq!(
            compare(&template, &template, lenient_rules(), Features::default()),
            Change::default()
        );
    });
}

#[test]
fn an_unknown_field_is_never_in_place() {
    for_random_pairs(|rng, old, new| {
        let places = [
            "",
            "/metadata",
            "/spec",
            APP,
            PROXY,
            SETUP,
            "/spec/containers/0/resources",
            "/spec/volumes/0",
        ];
        let value = rng
            .choice([
                json!(1),
                json!(false),
                json!(""),
                json!({}),
                json!([{}]),
                json!({"image": "a"}),
            ])
            .unwrap();
        let mut new = new;
        new.pointer_mut(rng.choice(places).unwrap()).unwrap()["fromTheFuture"] = value;
        let change = compare(&old, &new, lenient_rules(), Features::default());
        assert!(
            change.reasons.iter().any(|reason| reason.path.ends_with("fromTheFuture")),
            "{change:?}"
        );
    });
}

#[test]
fn applying_the_actions_leaves_only_silent_differences() {
    let in_place = std::cell::Cell::new(0);
    for_random_pairs(|_, mut old, new| {
        let change = compare(&old, &new, lenient_rules(), Features::default());
        if change.mode() != ChangeMode::InPlace {
            return;
        }
        in_place.set(in_place.get() + 1);
        let target = Template::new(new.clone());
        let at = |name: &str| if name == "app" { APP } else { PROXY };
        old = edited(
            old,
            &[("/metadata", json!({"labels": change.labels, "annotations": change.annotations}))],
        );
        for name in &change.images {
            old = edited(old, &[(at(name), json!({"image": target.image(name)}))]);
        }
        for (name, key) in
            change.resizes.iter().flat_map(|(name, keys)| keys.iter().map(move |key| (name, *key)))
        {
            old = edited(
                old,
                &[(
                    at(name),
                    json!({"resources": {key.bound(): {key.resource(): target.resource(name, key)}}}),
                )],
            );
        }
        let rest = compare(&old, &new, lenient_rules(), Features::default());
        assert_eq!(rest, Change { silent: change.silent, ..Change::default() });
    });
    assert!(in_place.get() > 150);
}

#[test]
fn a_compacted_template_is_the_same_template() {
    let review: Value =
        include_str!("../../../tests/vectors/reviews/deployment-update.json").parse().unwrap();
    let [old, new] = ["oldObject", "object"]
        .map(|it| Template::new(review["request"][it]["spec"]["template"].clone()));
    let mut compacted = old.clone();
    compacted.compact();
    assert!(compacted == old && compacted != new);
    assert_eq!((compacted.json(), compacted.fingerprint()), (old.json(), old.fingerprint()));
}

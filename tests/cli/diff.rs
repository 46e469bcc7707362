use serde_json::{Value, json};

use crate::{diff, json_lines, list, merged, workload};

fn with_container(kind: &str, spec: Value, container: Value) -> Value {
    workload(kind, merged(spec, json!({"template": {"spec": {"containers": [container]}}})))
}

#[test]
fn a_recreate_names_each_path_and_no_value() {
    let app = json!({"name": "app", "image": "app:3", "env": [{"name": "TOKEN", "value": "hunter2"}], "tty": true});
    let run = diff(
        &workload("StatefulSet", json!({})),
        &with_container("StatefulSet", json!({}), app),
        "",
    );
    let expected = "\
Recreate: every pod is replaced, because
  spec.containers[app].env[TOKEN] is added
  spec.containers[app].tty is added
";
    assert_eq!((run.code, &*run.stdout), (0, expected));
}

#[test]
fn pods_that_may_be_quicker_to_replace_are_not_said_to_stay() {
    let policy = crate::policy("StatefulSet", json!({"mode": "InPlaceIfFaster"}));
    for (spec, stay) in [(json!({}), false), (json!({"volumeClaimTemplates": [{}]}), true)] {
        let old = workload("StatefulSet", spec.clone());
        let new = with_container("StatefulSet", spec, json!({"name": "app", "image": "app:3"}));
        let [old, new] =
            [old, new].map(|it| json!({"apiVersion": "v1", "kind": "List", "items": [it, policy]}));
        assert_eq!(diff(&old, &new, "-o json").json(0)["inPlace"], stay);
    }
}

#[test]
fn an_in_place_change_that_rolls_natively_keeps_its_mode_and_warns() {
    let new = with_container(
        "Deployment",
        json!({"replicas": 1}),
        json!({"name": "app", "image": "app:3"}),
    );
    let report = diff(&workload("Deployment", json!({})), &new, "-o json").json(0);
    assert_eq!(
        (&report["mode"], &report["actions"]),
        (&json!("InPlace"), &json!([{"type": "image", "container": "app"}]))
    );
    assert!(report["warnings"][0].as_str().unwrap().contains("the only replica"));
}

#[test]
fn a_file_must_hold_a_workload() {
    let other = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}});
    diff(&workload("Deployment", json!({})), &other, "").assert_unusable("found 0");
}

fn arangodb(mode: &str, old: &Value, new: &Value) -> Value {
    let pod =
        |spec| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "db"}, "spec": spec});
    diff(&pod(old), &pod(new), &format!("--policy examples/arangodb/init-{mode}.yaml -o json"))
        .json(0)
}

#[test]
fn the_arangodb_examples_reproduce_its_rotation_rules() {
    let cases = json_lines("tests/vectors/change.jsonl");
    assert_eq!(cases.len(), 41);
    for case in cases {
        let expected = case["expect"]
            .to_string()
            .replace("Skipped", "Unchanged")
            .replace("Graceful", "Recreate");
        let report =
            arangodb(case["initContainersMode"].as_str().unwrap(), &case["old"], &case["new"]);
        let found = json!({"mode": report["mode"], "actions": report["actions"]});
        assert_eq!(
            found.to_string(),
            expected.replace("logLevel", "reload"),
            "{}: {report}",
            case["id"]
        );
    }
}

#[test]
fn the_arangodb_examples_cover_the_rules_that_have_no_vector() {
    let server = |fields: Value| json!({"containers": [merged(json!({"name": "server", "image": "db:1"}), fields)]});
    let command = |entries: &[&str]| server(json!({"command": entries}));
    let managed = |grace: Value| {
        let probe = json!({"exec": {"command": ["/lifecycle/tools/arangodb_operator"]}, "terminationGracePeriodSeconds": grace});
        server(json!({"readinessProbe": probe, "livenessProbe": probe}))
    };
    let sources = |names: &[&str]| {
        server(
            json!({"envFrom": Vec::from_iter(names.iter().map(|it| json!({"secretRef": {"name": it}})))}),
        )
    };
    let env = |names: &[&str]| {
        server(json!({"env": Vec::from_iter(names.iter().map(|it| json!({"name": it})))}))
    };
    let pod = |fields: Value| merged(server(json!({})), fields);
    let init = |names: &[&str]| {
        pod(json!({"initContainers": Vec::from_iter(names.iter().map(|it| json!({"name": it})))}))
    };
    let cases = [
        (server(json!({})), server(json!({"image": "db:2"})), "Recreate"),
        (
            command(&["--log.level=a", "--log.level=b"]),
            command(&["--log.level=b", "--log.level=a"]),
            "InPlace",
        ),
        (
            command(&["-x", "-y", "--log.level=a"]),
            command(&["-y", "-x", "--log.level=b"]),
            "Recreate",
        ),
        (command(&[" --log.level=a"]), command(&[" --log.level=b"]), "Recreate"),
        (command(&["-x", "--log.level=a"]), command(&["--log.level=a", "-x"]), "Recreate"),
        (
            command(&["-x", "--server.early-connections"]),
            command(&["--server.early-connections", "-x"]),
            "Silent",
        ),
        (
            sources(&["a", "b"]),
            sources(&["b", "a", "arangodb-operator-feature-config-map"]),
            "Silent",
        ),
        (env(&["A", "NODE_NAME"]), env(&["NODE_NAME", "A"]), "Recreate"),
        (env(&["A"]), env(&["A", "MY_POD_NAME", "ARANGODB_OVERRIDE_VERSION"]), "Silent"),
        (managed(5.into()), managed(Value::Null), "Silent"),
        (managed(5.into()), managed(6.into()), "Recreate"),
        (pod(json!({})), pod(json!({"securityContext": {}})), "Silent"),
        (
            pod(json!({})),
            pod(json!({"terminationGracePeriodSeconds": 1, "affinity": {"nodeAffinity": {}}})),
            "Silent",
        ),
        (init(&["uuid", "mine", "upgrade"]), init(&["mine", "uuid", "upgrade"]), "Silent"),
    ];
    for (old, new, mode) in cases {
        assert_eq!(arangodb("update", &old, &new)["mode"], mode, "{old} to {new}");
    }
    assert_eq!(arangodb("ignore", &init(&["mine"]), &init(&["yours"]))["mode"], "Silent");
}

#[test]
fn what_is_fixed_at_creation_recreates_or_restarts() {
    let limited = |memory: &str, volumes: Value| {
        let app =
            json!({"name": "app", "image": "app:1", "resources": {"limits": {"memory": memory}}});
        with_container("StatefulSet", json!({"template": {"spec": {"volumes": volumes}}}), app)
    };
    let raise = |volumes: Value| {
        diff(&limited("64Mi", volumes.clone()), &limited("1Gi", volumes), "-o json").json(0)
    };
    let report = raise(json!([]));
    assert_eq!(report["mode"], "InPlace");
    assert_eq!(report["actions"][1], json!({"type": "restart", "container": "app"}));

    let report = raise(json!([{"name": "shm", "emptyDir": {"medium": "Memory"}}]));
    assert_eq!((&report["mode"], &report["warnings"]), (&json!("Recreate"), &json!([])));
    assert_eq!(report["reasons"][0]["path"], "spec.containers[app].resources.limits.memory");
}

#[test]
fn a_service_in_the_file_tells_of_a_balancer_that_ignores_ready() {
    let annotations = json!({"service.beta.kubernetes.io/aws-load-balancer-type": "nlb-ip"});
    let metadata = json!({"name": "front", "namespace": "shop", "annotations": annotations});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": {"app": "web"}}});
    let new = with_container("StatefulSet", json!({}), json!({"name": "app", "image": "app:3"}));
    let run = diff(&workload("StatefulSet", json!({})), &list([service, new]).parse().unwrap(), "");
    assert!(run.stdout.contains("ignores Ready (Service \"front\")"), "{run:?}");
}

#[test]
fn a_template_with_more_parts_than_are_compared_is_replaced() {
    let of = |image: &str| {
        let containers =
            (0..101).map(|number| json!({"name": format!("c{number}"), "image": image}));
        workload(
            "StatefulSet",
            json!({"template": {"spec": {"containers": Value::from_iter(containers)}}}),
        )
    };
    assert!(diff(&of("app:1"), &of("app:2"), "").stdout.contains("has over 100 containers"));
    assert_eq!(diff(&of("app:1"), &of("app:1"), "-o json").json(0)["mode"], "Unchanged");
}

#[test]
fn it_says_which_right_it_assumes() {
    let lone = |image: &str| {
        let spec = json!({"replicas": 1, "strategy": {"type": "Recreate"}});
        with_container("Deployment", spec, json!({"name": "app", "image": image}))
    };
    let report = diff(&lone("app:1"), &lone("app:2"), "-o json").json(0);
    assert_eq!(report["inPlace"], true);
    assert!(report["warnings"].to_string().contains("rights.createReplicaSets"), "{report}");

    let migrating = |image: &str| {
        let pod = json!({"initContainers": [{"name": "migrate", "image": image}]});
        workload("Deployment", json!({"template": {"spec": pod}}))
    };
    let run = diff(&migrating("app:1"), &migrating("app:2"), "--policy examples/migration.yaml");
    assert!(
        run.stdout.contains("rights.rerunInitContainers") && run.stdout.contains("migrate"),
        "{run:?}"
    );
}

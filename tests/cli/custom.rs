//! OpenKruise's workloads, and others like them.

use serde_json::{Value, json};

use crate::{
    json_lines, list, merged, pitstop,
    plan::{names, pod, rollouts},
    policy, workload,
};

const ALPHA: &str = "apps.kruise.io/v1alpha1";
const BETA: &str = "apps.kruise.io/v1beta1";

fn custom(api_version: &str, kind: &str, spec: Value) -> Value {
    merged(workload(kind, spec), json!({"apiVersion": api_version}))
}

fn validate(code: i32, objects: impl IntoIterator<Item = Value>) -> Value {
    pitstop("validate -f - -o json", list(objects)).json(code)["results"].take()
}

#[test]
fn every_verdict_of_openkruise_is_reproduced_and_its_quirks_warn() {
    let cases = json_lines("tests/vectors/validation.jsonl");
    let objects = cases.iter().map(|case| {
        let gates = json!({"spec": {"readinessGates": case["readinessGates"]}});
        let spec = json!({"replicas": case["replicas"], "podManagementPolicy": case["podManagementPolicy"], "updateStrategy": case["updateStrategy"], "template": gates});
        custom(case["apiVersion"].as_str().unwrap(), case["kind"].as_str().unwrap(), spec)
    });
    let results = validate(1, objects);
    assert_eq!(results.as_array().unwrap().len(), cases.len());
    for (case, result) in cases.iter().zip(results.as_array().unwrap()) {
        assert_eq!(result["allowed"], case["allowed"], "{case}: {result}");
        let is_admitted_quirk = case["quirk"].is_string() && case["allowed"] == true;
        assert_eq!(result["warnings"] != json!([]), is_admitted_quirk, "{case}: {result}");
        if case["quirk"] != "wrongFieldPath" {
            assert_eq!(result["violations"][0]["field"], case["field"], "{case}: {result}");
        }
    }
}

#[test]
fn an_unknown_field_is_a_warning_with_the_nearest_name() {
    let strategy = json!({"rolingUpdate": {}, "rollingUpdate": {"maxUnavailible": 1, "priorityStrategy": {"weightPriorty": []}}});
    let result = &validate(0, [custom(BETA, "CloneSet", json!({"updateStrategy": strategy}))])[0];
    let expected = [
        ("rolingUpdate", "rollingUpdate"),
        ("rollingUpdate.maxUnavailible", "maxUnavailable"),
        ("rollingUpdate.priorityStrategy.weightPriorty", "weightPriority"),
    ];
    let expected = expected.map(|(field, nearest)| {
        format!("spec.updateStrategy.{field}: unknown field; the nearest is {nearest:?}")
    });
    assert_eq!(result["warnings"], json!(expected));
}

#[test]
fn a_wrongly_typed_field_is_named() {
    let strategies =
        [json!("fast"), json!({"rollingUpdate": []}), json!({"rollingUpdate": {"partition": {}}})];
    let results = validate(
        1,
        strategies.map(|it| custom(BETA, "StatefulSet", json!({"updateStrategy": it}))),
    );
    let fields = [0, 1, 2].map(|index| results[index]["violations"][0]["field"].clone());
    assert_eq!(
        fields,
        ["", ".rollingUpdate", ".rollingUpdate.partition"]
            .map(|it| json!(format!("spec.updateStrategy{it}")))
    );
    pitstop("plan -f -", custom(BETA, "CloneSet", json!({"replicas": "three"})).to_string())
        .assert_unusable("spec.replicas: invalid type");
}

#[test]
fn a_policy_for_a_custom_kind_is_refused_field_by_field() {
    let target = json!({"targetRef": {"apiVersion": BETA}});
    let fields = json!({"mode": "InPlaceOnly", "drain": {"seconds": 1}, "updateStrategy": {"paused": true, "maxUnavailable": 2}});
    let result = &validate(1, [policy("CloneSet", merged(target, fields))])[0];
    let refused: Vec<_> =
        result["violations"].as_array().unwrap().iter().map(|it| &it["field"]).collect();
    assert_eq!(
        json!(refused),
        json!(["spec.mode", "spec.updateStrategy.maxUnavailable", "spec.drain"])
    );

    let listed = policy("Database", json!({"targetRef": {"apiVersion": "example.com/v1"}}));
    assert!(validate(1, [listed.clone()])[0]["violations"].to_string().contains("customWorkloads"));
    let flag = "--custom-workload example.com/v1/Database/databases";
    assert_eq!(pitstop(&format!("validate -f - {flag}"), listed.to_string()).code, 0);
}

#[test]
fn every_kind_has_one_view() {
    let status = json!({"status": {"observedGeneration": 2, "replicas": 4, "readyReplicas": 3, "availableReplicas": 2, "updatedReplicas": 2, "currentRevision": "a", "updateRevision": "b"}});
    let per_node = json!({"status": {"desiredNumberScheduled": 10, "daemonSetHash": "alpha", "updateRevision": "beta"}});
    let rolling =
        |fields: Value| json!({"replicas": 10, "updateStrategy": {"rollingUpdate": fields}});
    let cases = [
        (
            merged(
                custom(
                    ALPHA,
                    "CloneSet",
                    json!({"replicas": 10, "updateStrategy": {"partition": "25%"}}),
                ),
                status,
            ),
            json!({"replicas": 10, "rolls": true, "unordered": false, "maxUnavailable": 2, "partition": 3, "observedGeneration": 2, "updateRevision": "b", "stableRevision": "a",
                "status": {"replicas": 4, "ready": 3, "available": 2, "updated": 2, "updatedReady": 1}}),
        ),
        (
            custom(
                BETA,
                "CloneSet",
                json!({"replicas": null, "updateStrategy": {"type": "OnDelete"}}),
            ),
            json!({"replicas": 1, "rolls": false}),
        ),
        (
            custom(
                BETA,
                "StatefulSet",
                rolling(json!({"partition": 4, "maxUnavailable": "25%", "unorderedUpdate": {}})),
            ),
            json!({"partition": 4, "maxUnavailable": 2, "unordered": true}),
        ),
        (
            merged(custom(ALPHA, "DaemonSet", json!({})), per_node.clone()),
            json!({"replicas": 10, "updateRevision": "alpha"}),
        ),
        (merged(custom(BETA, "DaemonSet", json!({})), per_node), json!({"updateRevision": "beta"})),
    ];
    for (workload, expected) in cases {
        let view = rollouts([workload])[0]["workload"].take();
        assert_eq!(merged(view.clone(), expected), view);
    }
    let revision = |image: &str| {
        let template =
            json!({"template": {"spec": {"containers": [{"name": "app", "image": image}]}}});
        rollouts([workload("Deployment", template), policy("Deployment", json!({}))])[0]["workload"]
            ["updateRevision"]
            .take()
    };
    assert!(revision("app:1") == revision("app:1") && revision("app:1") != revision("app:2"));
}

#[test]
fn real_dumps_give_the_order_in_which_the_pods_then_went() {
    for name in ["cloneset-a", "statefulset-a", "sidecarset-1"] {
        let path = format!("tests/vectors/kruise/{name}");
        let expected: Value =
            std::fs::read_to_string(format!("{path}.order.json")).unwrap().parse().unwrap();
        let plan = &pitstop(&format!("plan -f {path}.yaml -o json"), "").json(0)["rollouts"][0];
        assert_eq!(
            (names(&plan["order"]), &plan["phase"]),
            (expected["order"].clone(), &json!("Held")),
            "{name}"
        );
        assert_eq!(plan["order"][0]["namespace"], expected["namespace"]);
    }
}

fn objects_of(case: &Value, api_version: &str) -> Vec<Value> {
    let kind = if case["kind"] == "cloneset" { "CloneSet" } else { "StatefulSet" };
    let is_flat = (kind, api_version) == ("CloneSet", ALPHA);
    let strategy =
        if is_flat { case["strategy"].clone() } else { json!({"rollingUpdate": case["strategy"]}) };
    let pods = case["pods"].as_array().unwrap();
    let owner =
        custom(api_version, kind, json!({"replicas": pods.len(), "updateStrategy": strategy}));
    let pods = pods.iter().map(|it| {
        // Both spellings of the label occur.
        let hash = if it["updated"] != true { "web-old" } else if is_flat { "new" } else { "web-new" };
        let ready = json!({"type": "Ready", "status": if it["ready"] == true { "True" } else { "False" }, "lastTransitionTime": it["readySince"]});
        let metadata = json!({
            "labels": merged(json!({"controller-revision-hash": hash}), it["labels"].clone()),
            "creationTimestamp": it["created"],
            "deletionTimestamp": (it["terminating"] == true).then_some(&it["created"]),
            "ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": "web", "controller": true}],
        });
        let status = json!({"phase": it["phase"], "conditions": [ready], "containerStatuses": [{"name": "app", "restartCount": it["restarts"]}]});
        pod(it["name"].as_str().unwrap(), json!({"metadata": metadata, "spec": {"nodeName": it["node"]}, "status": status}))
    });
    let all = pods.chain([merged(owner, json!({"status": {"updateRevision": "web-new"}}))]);
    all.map(|it| merged(it, json!({"metadata": {"namespace": case["id"]}}))).collect()
}

#[test]
fn every_clone_set_and_stateful_set_order_is_reproduced_in_both_versions() {
    let mut cases = json_lines("tests/vectors/order.jsonl");
    cases.retain(|case| case["kind"] != "sidecar");
    assert_eq!(cases.len(), 160);
    for api_version in [ALPHA, BETA] {
        let plans = rollouts(cases.iter().flat_map(|case| objects_of(case, api_version)));
        for case in &cases {
            let plan =
                plans.as_array().unwrap().iter().find(|it| it["namespace"] == case["id"]).unwrap();
            let waiting = case["pods"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| it["updated"] == false && it["terminating"] == false);
            let waiting: Vec<_> = waiting.map(|it| &it["name"]).collect();
            let mut expected = case["expect"]["order"].as_array().unwrap().clone();
            expected.retain(|name| waiting.contains(&name));
            let order = names(&plan["order"]);
            let order = order.as_array().unwrap();
            assert!(
                order.starts_with(&expected) && order.len() == waiting.len(),
                "{}: {order:?}",
                case["id"]
            );
        }
    }
}

#[test]
fn an_unknown_or_missing_owner_leaves_the_given_order() {
    let owned = |api_version: &str, kind: &str| {
        let owner =
            json!({"apiVersion": api_version, "kind": kind, "name": "web", "controller": true});
        ["web-2", "web-0", "web-1"]
            .map(|name| pod(name, json!({"metadata": {"ownerReferences": [owner]}})))
            .to_vec()
    };
    let with_owner =
        [owned(BETA, "DaemonSet"), vec![custom(BETA, "DaemonSet", json!({}))]].concat();
    for objects in [owned("example.com/v1", "Widget"), owned(BETA, "CloneSet"), with_owner] {
        assert_eq!(names(&rollouts(objects)[0]["order"]), json!(["web-2", "web-0", "web-1"]));
    }
}

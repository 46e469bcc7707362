use serde_json::{Value, json};

use crate::{list, merged, pitstop, policy, sidecar, workload};

fn validate(code: i32, objects: impl IntoIterator<Item = Value>) -> Value {
    pitstop("validate -f - -o json", list(objects)).json(code)["results"].take()
}

#[track_caller]
fn assert_violations(result: &Value, expected: &[(&str, &str)]) {
    let found = result["violations"].as_array().unwrap();
    for (field, cause) in expected {
        let is_it =
            |it: &Value| it["field"] == *field && it["message"].as_str().unwrap().contains(cause);
        assert!(found.iter().any(is_it), "no {field}: {cause} in {result:#}");
    }
    assert!(found.len() == expected.len() && result["allowed"] == false, "{result:#}");
}

#[test]
fn every_violation_is_named_at_once_with_its_path() {
    let terms = json!([{"key": "a", "operator": "Has"}, {"key": "b", "operator": "In"}, {"key": "c", "operator": "Exists", "values": ["x"]}]);
    let strategy = json!({
        "paused": "yes",
        "partition": -1,
        "maxUnavailable": "0%",
        "maxSurge": 1,
        "maxSurplus": 1,
        "selector": {"matchLabels": {"not a key": "x"}, "matchExpressions": terms},
        "priorityStrategy": {"weightPriority": [7, {"weight": 101}], "orderPriority": [{"orderedKey": ""}]},
        "scatterStrategy": [{"key": "zone", "value": "*"}, {"key": "zone", "value": "*"}],
    });
    let spec =
        json!({"trigger": "Later", "fallback": {"after": "soon"}, "updateStrategy": strategy});
    assert_violations(
        &validate(1, [policy("CronJob", spec)])[0],
        &[
            ("spec.targetRef.kind", "not \"CronJob\""),
            ("spec.trigger", "expected `Automatic` or `Manual`"),
            ("spec.fallback.after", "must be a duration"),
            ("spec.updateStrategy.paused", "expected a boolean"),
            ("spec.updateStrategy.partition", "not -1"),
            ("spec.updateStrategy.maxUnavailable", "must not be 0"),
            ("spec.updateStrategy.maxSurge", "applies only to a Deployment"),
            ("spec.updateStrategy.maxSurplus", "unknown field"),
            ("spec.updateStrategy.selector.matchLabels", "is not a label key"),
            ("spec.updateStrategy.selector.matchExpressions[0].operator", "unknown variant `Has`"),
            ("spec.updateStrategy.selector.matchExpressions[1].values", "must not be empty"),
            ("spec.updateStrategy.selector.matchExpressions[2].values", "must be empty"),
            ("spec.updateStrategy.priorityStrategy", "not both"),
            ("spec.updateStrategy.priorityStrategy.weightPriority[0]", "invalid type"),
            ("spec.updateStrategy.priorityStrategy.weightPriority[1].weight", "from 0 to 100"),
            (
                "spec.updateStrategy.priorityStrategy.weightPriority[1].matchSelector",
                "must not be empty",
            ),
            (
                "spec.updateStrategy.priorityStrategy.orderPriority[0].orderedKey",
                "must not be empty",
            ),
            ("spec.updateStrategy.scatterStrategy[1]", "repeats"),
        ],
    );
}

#[test]
fn a_rule_cannot_make_an_immutable_field_mutable() {
    let reload = json!({"name": "a/b", "http": {"port": 80, "path": "@evil.example/"}});
    let rules = json!([
        {"containers": ["app"], "field": "env", "treatAs": "InPlace"},
        {"field": "metadata.labels", "names": ["pod-template-hash"], "treatAs": "InPlace"},
        {"field": "env", "treatAs": "Silent"},
        {"containers": ["*"], "field": "ports", "treatAs": "Reload", "reload": reload},
        {"field": "spec.affinity"},
    ]);
    assert_violations(
        &validate(1, [policy("Deployment", json!({"changeRules": rules}))])[0],
        &[
            ("spec.changeRules[0].field", "cannot be made InPlace"),
            ("spec.changeRules[1].names", "is immutable"),
            ("spec.changeRules[2].field", "must start with metadata. or spec."),
            ("spec.changeRules[3].field", "command, args or env"),
            ("spec.changeRules[3].names", "which entries"),
            ("spec.changeRules[3].containers", "exactly one"),
            ("spec.changeRules[3].reload.name", "is not a label key"),
            ("spec.changeRules[3].reload.http.path", "must start with a slash"),
            ("spec.changeRules[4].treatAs", "is required"),
        ],
    );
}

#[test]
fn a_field_that_slipped_out_of_the_spec_is_refused() {
    let slipped =
        merged(policy("Deployment", json!({})), json!({"updateStrategy": {"paused": true}}));
    assert_violations(&validate(1, [slipped])[0], &[("updateStrategy", "unknown field")]);
}

#[test]
fn the_second_policy_for_a_workload_is_refused() {
    let second = merged(policy("StatefulSet", json!({})), json!({"metadata": {"name": "another"}}));
    let results = validate(1, [policy("StatefulSet", json!({})), second]);
    assert_eq!((&results[0]["name"], &results[0]["allowed"]), (&json!("web"), &json!(true)));
    assert_violations(
        &results[1],
        &[("spec.targetRef", "already the target of UpgradePolicy \"web\"")],
    );
}

#[test]
fn a_workloads_own_strategy_must_suit_its_policy() {
    let surging =
        workload("DaemonSet", json!({"updateStrategy": {"rollingUpdate": {"maxSurge": 1}}}));
    let results = validate(1, [surging, policy("DaemonSet", json!({"mode": "InPlaceOnly"}))]);
    assert_violations(
        &results[0],
        &[("spec.updateStrategy.rollingUpdate.maxSurge", "is InPlaceOnly")],
    );
    assert_violations(&results[1], &[("spec.mode", "has a maxSurge")]);
}

#[test]
fn what_is_legal_but_surprising_gets_a_warning() {
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}});
    let ungated = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web-0", "labels": {"app": "web"}}});
    let cases = [
        ("Deployment", json!({"replicas": 1}), json!({}), None, "will roll natively"),
        (
            "StatefulSet",
            json!({}),
            json!({"updateStrategy": {"maxUnavailable": 3}}),
            None,
            "takes every pod",
        ),
        (
            "StatefulSet",
            json!({"updateStrategy": {"type": "OnDelete"}}),
            json!({}),
            None,
            "the trigger is Manual",
        ),
        ("StatefulSet", json!({}), json!({}), Some(ungated), "cannot be drained"),
        ("StatefulSet", json!({}), json!({}), Some(namespace), "is not enabled"),
    ];
    for (kind, own, spec, more, warning) in cases {
        let results =
            validate(0, [policy(kind, spec), workload(kind, own)].into_iter().chain(more));
        let warnings = results[0]["warnings"].as_array().unwrap();
        assert!(
            warnings.len() == 1 && warnings[0].as_str().unwrap().contains(warning),
            "{results:#}"
        );
    }
}

#[test]
fn a_target_that_misses_the_workload_beside_it_gets_a_warning() {
    let elsewhere =
        merged(workload("Deployment", json!({})), json!({"metadata": {"namespace": "prod"}}));
    let results = validate(0, [policy("Deployment", json!({})), elsewhere]);
    assert!(
        results[0]["warnings"][0]
            .as_str()
            .unwrap()
            .contains("of namespace \"default\" is not in the files")
    );
}

#[test]
fn a_sidecar_upgrade_is_checked_whole() {
    let containers =
        json!([{"name": "a", "image": "a b", "resources": {"limits": {"gpu": 1}}}, {"name": "a"}]);
    assert_violations(
        &validate(
            1,
            [sidecar(
                "proxy",
                json!({"selector": null, "containers": containers, "updateStrategy": {"maxUnavailable": 0}}),
            )],
        )[0],
        &[
            ("spec.selector", "must not be empty"),
            ("spec.containers[0].image", "no spaces"),
            ("spec.containers[0].resources.limits.gpu", "cpu or memory"),
            ("spec.containers[1].name", "differ"),
            ("spec.containers[1].image", "must be given"),
            ("spec.updateStrategy.maxUnavailable", "must not be 0"),
        ],
    );
}

#[test]
fn two_sidecar_upgrades_may_share_a_container_only_if_no_pod_can_match_both() {
    let cases = [
        ("NotIn", json!(["web"]), 0),
        ("DoesNotExist", json!([]), 0),
        ("In", json!(["db"]), 0),
        ("Exists", json!([]), 1),
        ("NotIn", json!(["db"]), 1),
    ];
    for (operator, values, code) in cases {
        let selector = json!({"matchLabels": null, "matchExpressions": [{"key": "app", "operator": operator, "values": values}]});
        let results = validate(
            code,
            [sidecar("proxy", json!({})), sidecar("another", json!({"selector": selector}))],
        );
        assert_eq!(
            (&results[0]["allowed"], &results[1]["allowed"]),
            (&json!(true), &json!(code == 0))
        );
    }
}

#[test]
fn every_example_is_allowed() {
    let files = [
        "deployment",
        "statefulset",
        "sidecar",
        "canary",
        "config",
        "values",
        "migration",
        "model-server",
        "postgres",
        "redis",
        "standalone/state",
        "arangodb/init-ignore",
        "arangodb/init-update",
    ];
    for file in files {
        let report = pitstop(&format!("validate -f examples/{file}.yaml -o json"), "").json(0);
        let mut results = report["results"].as_array().unwrap().iter();
        let own = results.find(|it| it["kind"].to_string().contains("Upgrade")).unwrap();
        let warnings = own["warnings"].as_array().unwrap();
        // kube-arangodb passes over every annotation, and so over checksums too.
        assert_eq!(warnings.len(), usize::from(file.starts_with("arangodb")), "{own}");
        assert!(warnings.iter().all(|it| it.to_string().contains("checksum")), "{own}");
    }
}

#[test]
fn an_analysis_and_a_rollback_window_are_checked() {
    let checks = json!([
        {"name": "a", "provider": "p", "query": "up{pod=~\"$upgrade\"}", "max": 1},
        {"name": "a", "provider": "p", "query": "up"},
        {"name": "c", "min": 1},
        {"name": "d", "provider": "p", "query": "up", "min": 2, "max": 1.5},
    ]);
    let spec = json!({"analysis": {"interval": "0s", "checks": checks}, "rollbackWindow": {"revisions": 11}, "onFailure": "Undo"});
    let report = pitstop("validate -f - -o json", policy("Deployment", spec).to_string()).json(1);
    let violations = report["results"][0]["violations"].as_array().unwrap();
    let fields = Vec::from_iter(
        violations.iter().map(|it| it["field"].as_str().unwrap().replace("spec.analysis.", "")),
    );
    let expected = [
        "spec.onFailure",
        "spec.rollbackWindow.revisions",
        "interval",
        "checks[0].query",
        "checks[1].name",
        "checks[1].max",
        "checks[2].provider",
        "checks[2].query",
        "checks[3].min",
    ];
    assert_eq!(fields, expected);
}

#[test]
fn steps_topology_hooks_and_selectors_are_checked() {
    let spec = json!({
        "workloadSelector": {},
        "steps": [{"soak": "1m"}, {"upgrade": 0}, {"upgrade": 5}, {"upgrade": "50%"}, {"upgrade": 4}, {"upgrade": "101%"}],
        "topology": {"nodeLabel": "", "order": ["a", "a"]},
        "hooks": {"beforeStop": {"httpGet": {"port": 0, "path": "drained"}}, "afterReady": {"condition": "Ready", "timeout": "0s"}},
    });
    let expected = [
        ("spec.workloadSelector", "give only one"),
        ("spec.steps[0].upgrade", "is required"),
        ("spec.steps[1].upgrade", "must not be 0"),
        ("spec.steps[4].upgrade", "below an earlier step's"),
        ("spec.steps[5].upgrade", "above 100%"),
        ("spec.topology.nodeLabel", "must not be empty"),
        ("spec.topology.order[1]", "repeats"),
        ("spec.hooks.beforeStop.httpGet.port", "from 1 to 65535"),
        ("spec.hooks.beforeStop.httpGet.path", "must start with a slash"),
        ("spec.hooks.afterReady.condition", "your own software"),
        ("spec.hooks.afterReady.timeout", "must not be 0"),
    ];
    assert_violations(&validate(1, [policy("Deployment", spec)])[0], &expected);
    let both =
        json!({"hooks": {"afterReady": {"condition": "a", "httpGet": {"port": 80, "path": "/"}}}});
    assert_violations(
        &validate(1, [sidecar("proxy", both)])[0],
        &[("spec.hooks.afterReady", "takes one of")],
    );
}

#[test]
fn a_list_past_the_limit_is_refused() {
    let scatter: Vec<_> =
        (0..101).map(|index| json!({"key": "zone", "value": index.to_string()})).collect();
    let rules = vec![json!({"field": "metadata.labels", "treatAs": "Silent"}); 101];
    let spec = json!({"updateStrategy": {"scatterStrategy": scatter}, "changeRules": rules});
    let expected = [
        ("spec.updateStrategy.scatterStrategy", "at most 100"),
        ("spec.changeRules", "at most 100"),
    ];
    assert_violations(&validate(1, [policy("Deployment", spec)])[0], &expected);
}

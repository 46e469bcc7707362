use serde_json::{Value, json};

use crate::{list, merged, pitstop, policy, workload};

/// A Deployment on the last of `templates`, with a ReplicaSet for each. They are merged into one template in turn.
fn with_history(spec: Value, templates: &[Value]) -> Vec<Value> {
    let mut deployment = workload("Deployment", spec);
    let sets = templates.iter().enumerate().map(|(index, template)| {
        json_patch::merge(&mut deployment["spec"]["template"], template);
        let owners = json!([{"kind": "Deployment", "name": "web", "controller": true}]);
        let annotations = json!({"deployment.kubernetes.io/revision": (index + 1).to_string()});
        let (name, labels) = (format!("web-{}", 9 - index), json!({"pod-template-hash": index.to_string()}));
        let metadata = json!({"name": name, "labels": labels, "annotations": annotations, "ownerReferences": owners});
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": {"replicas": 0, "template": deployment["spec"]["template"]}})
    });
    let mut objects = Vec::from_iter(sets);
    objects.push(deployment);
    objects
}

fn app(image: &str, sha: &str, token: &str, level: &str) -> Value {
    let env = json!([{"name": "GIT_SHA", "value": sha}, {"name": "API_TOKEN", "value": token}]);
    json!({"spec": {"containers": [{"name": "app", "image": image, "env": env, "args": [format!("--level={level}")]}]}})
}

#[test]
fn it_counts_the_releases_and_suggests_the_rules_that_they_needed() {
    let annotated = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
    let migrating =
        |image: &str| json!({"spec": {"initContainers": [{"name": "migrate", "image": image}]}});
    let first = merged(
        merged(app("app:1", "1", "hunter2", "info"), migrating("app:1")),
        annotated("checksum/config", "1"),
    );
    let templates = [
        first,
        app("app:2", "1", "hunter2", "info"),
        app("app:3", "3", "hunter2", "debug"),
        annotated("checksum/config", "2"),
        migrating("app:2"),
        app("app:3", "3", "hunter3", "debug"),
        annotated("kubectl.kubernetes.io/restartedAt", "now"),
    ];
    let objects = with_history(json!({}), &templates);
    let report =
        pitstop("assess -f - -o json", list(objects.clone())).json(0)["workloads"][0].take();
    assert_eq!(report["releases"], json!({"seen": 6, "inPlace": 1, "inPlaceWithRules": 3}));
    let rules = json!([
        {"field": "metadata.annotations", "names": ["checksum/config"], "treatAs": "Restart"},
        {"containers": ["app"], "field": "args", "prefixes": ["--level="], "treatAs": "Restart"},
        {"containers": ["app"], "field": "env", "names": ["GIT_SHA"], "treatAs": "Restart"},
    ]);
    assert_eq!(report["policy"]["spec"]["changeRules"], rules);
    let rerun = json!({"initContainers": ["migrate"], "treatAs": "Rerun"});
    assert_eq!(report["choices"][0]["rule"], rerun);
    assert!(
        report["obstacles"].to_string().contains("env[API_TOKEN]")
            && report["choices"][0]["risk"].to_string().contains("rights.rerunInitContainers")
    );
    assert!(!report.to_string().contains("hunter"));

    let text = pitstop("assess -f -", list(objects.clone())).stdout;
    assert!(
        text.ends_with("Releases in place: 1 of 6 with an empty policy, 3 with those above\n"),
        "{text}"
    );
    let policies = pitstop("assess -f - --policies", list(objects.clone())).stdout;
    let run = pitstop("validate -f -", format!("{}\n{policies}", list(objects)));
    assert_eq!(
        (run.code, &*run.stdout),
        (0, "Deployment default/web: allowed\nUpgradePolicy default/web: allowed\n")
    );
}

#[test]
fn it_estimates_both_ways_from_the_pods_and_counts_only_the_slow_ones_as_gaining() {
    let assess = |options: &str, ready: &str| {
        let mut objects = with_history(
            json!({"replicas": 4}),
            &[app("app:1", "1", "", "info"), app("app:2", "1", "", "info")],
        );
        let owners = json!([{"kind": "ReplicaSet", "name": "web-8", "controller": true}]);
        let metadata = json!({"name": "web-8-a", "labels": {"app": "web"}, "ownerReferences": owners, "creationTimestamp": "2026-01-01T00:00:00Z"});
        let container =
            json!({"name": "app", "ready": true, "state": {"running": {"startedAt": ready}}});
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": ready}], "containerStatuses": [container]});
        let spec = objects[1]["spec"]["template"]["spec"].clone();
        objects.push(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}));
        pitstop(&format!("assess -f -{options}"), list(objects))
    };
    for (ready, replacing, gaining) in
        [("2026-01-01T00:00:01Z", "2s", 0), ("2026-01-01T00:01:00Z", "2m", 1)]
    {
        let report = assess(" -o json", ready).json(0)["workloads"][0].take();
        assert_eq!(report["estimate"], json!({"replacing": replacing, "inPlace": "22s"}));
        assert_eq!(report["decision"]["replaces"], gaining == 0);
        assert_eq!(report["policy"]["spec"]["mode"], "InPlaceIfFaster");
        let text = assess("", ready).stdout;
        assert!(text.contains(&format!("would have gained: {gaining} of 1")), "{text}");
    }
}

#[test]
fn one_replica_gets_a_stand_in_and_a_recreate_strategy_stays_in_the_way() {
    let templates = [app("app:1", "1", "", "info"), app("app:2", "1", "", "info")];
    let assess = |spec| {
        pitstop("assess -f - -o json", list(with_history(spec, &templates))).json(0)["workloads"][0]
            .take()
    };
    let report = assess(json!({"replicas": 1}));
    assert_eq!(report["releases"], json!({"seen": 1, "inPlace": 0, "inPlaceWithRules": 1}));
    assert_eq!(report["policy"]["spec"]["updateStrategy"], json!({"maxSurge": 1}));

    let report = assess(json!({"strategy": {"type": "Recreate"}}));
    assert_eq!(
        (&report["releases"]["inPlaceWithRules"], &report["obstacles"]),
        (&json!(0), &json!(["the workload's strategy is Recreate"]))
    );
}

#[test]
fn what_it_prints_to_apply_has_no_rule_for_all_values_and_mentions_that_choice() {
    let with_args = |path: &str, level: &str| {
        let args = json!([path, format!("--level={level}")]);
        json!({"spec": {"containers": [{"name": "app", "image": "app:1", "args": args}]}})
    };
    let history = with_history(json!({}), &[with_args("/a", "info"), with_args("/b", "debug")]);
    let run = pitstop("assess -f - --policies", list(history));
    let printed: Value = serde_saphyr::from_str(&run.stdout).unwrap();
    let rule = json!({"containers": ["app"], "field": "args", "prefixes": ["--level="], "treatAs": "Restart"});
    assert_eq!(printed["spec"]["changeRules"], json!([rule]));
    assert!(run.stderr.contains("has a choice") && run.stderr.contains("log shippers"), "{run:?}");
}

#[test]
fn it_leaves_out_what_is_covered_and_overwrites_no_policy() {
    let canary = json!({"steps": [{"upgrade": 1, "approval": true}]});
    let default = json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": "ClusterUpgradePolicy", "metadata": {"name": "all"}, "spec": canary});
    let not_enabled =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}});
    let web = workload("Deployment", json!({}));
    for (others, by) in [
        (vec![policy("Deployment", canary.clone())], "UpgradePolicy \"web\""),
        (vec![default.clone()], "ClusterUpgradePolicy \"all\""),
        (vec![default, not_enabled], "ClusterUpgradePolicy \"all\""),
    ] {
        let input = list(others.into_iter().chain([web.clone()]));
        let words = format!("Deployment default/web is left out, since {by} covers it");
        let run = pitstop("assess -f - --policies", &input);
        assert!(run.code == 0 && run.stdout.is_empty() && run.stderr.contains(&words), "{run:?}");
        assert!(pitstop("assess -f -", &input).stdout.contains(&words));
    }

    let report = pitstop("assess -f - -o json", list([policy("StatefulSet", canary), web])).json(0);
    assert_eq!(report["workloads"][0]["policy"]["metadata"]["name"], "web-2");
}

#[test]
fn pitstop_itself_gets_no_policy_and_a_workload_with_no_history_is_counted() {
    let labels =
        json!({"template": {"metadata": {"labels": {"app.kubernetes.io/name": "pitstop"}}}});
    let own = merged(workload("Deployment", labels), json!({"metadata": {"name": "server"}}));
    let text = pitstop("assess -f -", list([own, workload("Deployment", json!({}))])).stdout;
    assert!(!text.contains("server") && text.contains("no earlier release to judge: 1"), "{text}");
}

//! Whole charts and folders, as a pipeline has them.

use serde_json::{Value, json};

use crate::{diff, list, merged, pitstop, policy, workload};

fn named(name: &str, kind: &str, app: Value) -> Value {
    let app = merged(json!({"name": "app", "image": "app:1"}), app);
    let workload = workload(kind, json!({"template": {"spec": {"containers": [app]}}}));
    merged(workload, json!({"metadata": {"name": name}}))
}

fn chart(objects: impl IntoIterator<Item = Value>) -> Value {
    list(objects).parse().unwrap()
}

#[test]
fn diff_pairs_the_workloads_of_a_chart_and_passes_over_its_hooks() {
    let hook = |image: &str| {
        let metadata = json!({"name": "test", "annotations": {"helm.sh/hook": "test"}});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "wget", "args": [image]}]}})
    };
    let level = |level: &str| json!({"env": [{"name": "LEVEL", "value": level}]});
    let old = chart([
        named("db", "StatefulSet", json!({})),
        named("web", "Deployment", level("info")),
        named("api", "Deployment", json!({})),
        named("gone", "Deployment", json!({})),
        hook("1"),
    ]);
    let mut new = vec![
        named("api", "Deployment", json!({"image": "app:2"})),
        hook("2"),
        named("web", "Deployment", level("debug")),
        named("db", "StatefulSet", json!({})),
    ];
    let run = diff(&old, &chart(new.clone()), "--fail-on recreate");
    let expected = "\
Deployment default/api: InPlace: every pod stays, and is changed in this order
  image of container \"app\"
Deployment default/web: Recreate: every pod is replaced, because
  spec.containers[app].env[LEVEL].value changes
Workloads in place: 1, with their pods replaced: 1, unchanged: 1
  warning: Deployment default/gone is removed, with its pods
";
    assert_eq!((run.code, &*run.stdout), (3, expected));

    new.push(policy(
        "Deployment",
        json!({"changeRules": [{"containers": ["app"], "field": "env", "treatAs": "Restart"}]}),
    ));
    let report = diff(&old, &chart(new), "--fail-on recreate -o json").json(0);
    let modes = report["workloads"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["name"], it["mode"], it["inPlace"]]));
    assert_eq!(
        Value::from_iter(modes),
        json!([["api", "InPlace", true], ["web", "InPlace", true], ["db", "Unchanged", true]])
    );
    assert_eq!((&report["mode"], &report["inPlace"]), (&json!("InPlace"), &json!(true)));
}

#[test]
fn one_replica_rolls_natively_unless_an_autoscaler_sets_the_size() {
    let unsized_on = |image| {
        merged(
            named("web", "Deployment", json!({"image": image})),
            json!({"spec": {"replicas": null}}),
        )
    };
    let (old, new) = (unsized_on("app:1"), unsized_on("app:2"));
    let run = diff(&old, &new, "--fail-on recreate");
    assert!(
        run.code == 3
            && run.stdout.contains("the only replica")
            && !run.stdout.contains("every pod stays"),
        "{run:?}"
    );

    let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 1, "maxReplicas": 10});
    let scaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec});
    let scaled = [new, scaler, policy("Deployment", json!({}))];
    assert_eq!(diff(&old, &chart(scaled.clone()), "-o json").json(0)["inPlace"], true);
    assert!(!pitstop("validate -f -", list(scaled)).stdout.contains("only replica"));
}

#[test]
fn a_cluster_policy_covers_what_no_namespaced_one_does() {
    let cluster = |spec| json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": "ClusterUpgradePolicy", "metadata": {"name": "all"}, "spec": spec});
    let own = policy(
        "Deployment",
        json!({"targetRef": null, "workloadSelector": {"matchLabels": {"team": "own"}}}),
    );
    let labelled = merged(
        named("api", "Deployment", json!({})),
        json!({"metadata": {"labels": {"team": "own"}}}),
    );
    let input = list([cluster(json!({})), own, labelled, named("db", "StatefulSet", json!({}))]);
    let report = pitstop("plan -f - -o json", input).json(0);
    let governed =
        report["rollouts"].as_array().unwrap().iter().map(|it| json!([it["name"], it["policy"]]));
    assert_eq!(Value::from_iter(governed), json!([["api", "web"], ["db", "cluster-all"]]));

    let faulty = cluster(
        json!({"targetRef": {"name": "web"}, "namespaceSelector": {"matchLabel": {}}, "stepz": []}),
    );
    let report = pitstop("validate -f - -o json", faulty.to_string()).json(1);
    let fields =
        report["results"][0]["violations"].as_array().unwrap().iter().map(|it| it["field"].clone());
    assert_eq!(
        Value::from_iter(fields),
        json!(["spec.stepz", "spec.targetRef", "spec.namespaceSelector.matchLabel"])
    );
}

#[test]
fn a_new_name_is_no_change_in_place() {
    let [web, db] = ["web", "db"].map(|name| named(name, "StatefulSet", json!({})));
    let renamed = named("www", "StatefulSet", json!({}));
    assert_eq!(diff(&web, &renamed, "--fail-on recreate").code, 3);
    let (old, new) = (chart([db.clone(), web]), chart([db, renamed]));
    assert_eq!(diff(&old, &new, "--fail-on recreate").code, 3);
}

#[test]
fn a_charts_test_pod_is_not_taken_for_a_replica() {
    let web = named("web", "Deployment", json!({}));
    let metadata = json!({"name": "test", "labels": web["spec"]["template"]["metadata"]["labels"]});
    let spec =
        json!({"restartPolicy": "Never", "containers": [{"name": "wget", "image": "busybox"}]});
    let test = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    let run = pitstop("validate -f -", list([web, policy("Deployment", json!({})), test]));
    assert!(run.code == 0 && !run.stdout.contains("\"test\""), "{run:?}");
}

#[test]
fn what_kubernetes_does_not_update_is_no_change_in_place() {
    let claim = |size: &str| json!([{"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": size}}}}]);
    let db = |image: &str, more| {
        let base = json!({"metadata": {"namespace": "shop"}, "spec": {"volumeClaimTemplates": claim("1Gi")}});
        merged(merged(named("db", "StatefulSet", json!({"image": image})), base), more)
    };
    let old = db("app:1", json!({}));
    for (path, change) in [
        ("metadata.namespace", json!({"metadata": {"namespace": "store"}})),
        ("metadata.labels", json!({"spec": {"template": {"metadata": {"labels": {"app": "db"}}}}})),
        ("spec.selector", json!({"spec": {"selector": {"matchLabels": {"tier": "db"}}}})),
        ("spec.serviceName", json!({"spec": {"serviceName": "db"}})),
        ("spec.podManagementPolicy", json!({"spec": {"podManagementPolicy": "Parallel"}})),
        ("spec.volumeClaimTemplates", json!({"spec": {"volumeClaimTemplates": claim("2Gi")}})),
    ] {
        let report = diff(&old, &db("app:2", change), "--fail-on recreate -o json").json(3);
        assert_eq!([&report["mode"], &report["reasons"][0]["path"]], ["Recreate", path]);
    }
    let mut stored = claim("1024Mi");
    stored[0] = merged(
        stored[0].take(),
        json!({"kind": "PersistentVolumeClaim", "spec": {"volumeMode": "Filesystem"}}),
    );
    let spelt_out =
        json!({"spec": {"podManagementPolicy": "OrderedReady", "volumeClaimTemplates": stored}});
    assert_eq!(diff(&old, &db("app:2", spelt_out), "--fail-on recreate").code, 0);

    let nowhere = db("app:2", json!({"metadata": {"namespace": null}}));
    let codes =
        ["", "-n shop"].map(|it| diff(&old, &nowhere, &format!("--fail-on recreate {it}")).code);
    assert_eq!(codes, [3, 0]);
}

#[test]
fn a_release_that_takes_the_policy_away_or_brings_its_own_rule_replaces_the_pods() {
    let web = |image: &str, level: &str| {
        named(
            "web",
            "Deployment",
            json!({"image": image, "env": [{"name": "LEVEL", "value": level}]}),
        )
    };
    let old = chart([web("app:1", "info"), policy("Deployment", json!({}))]);
    let run = diff(&old, &web("app:2", "info"), "--fail-on recreate");
    assert!(
        run.code == 3 && run.stdout.starts_with("Replaced") && run.stdout.contains("policy away"),
        "{run:?}"
    );
    assert_eq!(diff(&old, &web("app:1", "info"), "--fail-on recreate").code, 0);

    let rule =
        json!({"changeRules": [{"containers": ["app"], "field": "env", "treatAs": "Restart"}]});
    let run = diff(
        &old,
        &chart([web("app:1", "debug"), policy("Deployment", rule)]),
        "--fail-on recreate",
    );
    assert!(run.code == 3 && run.stdout.contains("no running pod is prepared"), "{run:?}");
}

#[test]
fn a_new_template_for_another_controller_is_not_passed() {
    for (api_version, kind) in
        [("argoproj.io/v1alpha1", "Rollout"), ("apps.kruise.io/v1alpha1", "CloneSet")]
    {
        let beside = |image: &str| {
            let other = merged(
                named("api", kind, json!({"image": image})),
                json!({"apiVersion": api_version}),
            );
            chart([named("web", "Deployment", json!({})), other])
        };
        let run = diff(&beside("app:1"), &beside("app:2"), "--fail-on recreate");
        assert!(
            run.code == 3 && run.stdout.contains(&format!("{kind} api has a new template")),
            "{run:?}"
        );
        assert_eq!(diff(&beside("app:1"), &beside("app:1"), "--fail-on recreate").code, 0);
    }
}

#[test]
fn a_rule_that_can_match_nothing_is_warned_of_with_the_nearest_name() {
    let web = named("web", "Deployment", json!({"env": [{"name": "GIT_SHA", "value": "1"}]}));
    let warnings = |rule: Value| {
        let rules = json!({"changeRules": [merged(json!({"containers": ["app"], "treatAs": "Silent"}), rule)]});
        let report =
            pitstop("validate -f - -o json", list([policy("Deployment", rules), web.clone()]));
        report.json(0)["results"][0]["warnings"].to_string().replace("\\\"", "'")
    };
    for (rule, words) in [
        (json!({"field": "readinessProb"}), "the nearest is 'readinessProbe'"),
        (json!({"field": "env.value"}), "follows a list"),
        (json!({"field": "env", "containers": ["ap"]}), "no such container; the nearest is 'app'"),
        (json!({"field": "env", "names": ["GIT_SHAA"]}), "the nearest is 'GIT_SHA'"),
        (json!({"field": "spec.afinity", "containers": null}), "the nearest is 'affinity'"),
    ] {
        let found = warnings(rule);
        assert!(found.contains("can match nothing") && found.contains(words), "{found}");
    }
    for rule in [
        json!({"field": "env", "names": ["GIT_SHA", "LATER"]}),
        json!({"field": "resources.limits.cpu"}),
    ] {
        assert_eq!(warnings(rule), "[]");
    }
}

#[test]
fn an_edited_config_map_keeps_the_pods_only_if_its_readers_start_again() {
    let release = |value: &str, image: &str, is_immutable: bool| {
        let app = json!({"image": image, "envFrom": [{"configMapRef": {"name": "settings"}}]});
        let labels = json!({"spec": {"template": {"metadata": {"labels": {"version": value}}}}});
        let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"A": value}, "immutable": is_immutable});
        chart([config_map, merged(named("web", "StatefulSet", app), labels)])
    };
    for (image, is_immutable, code, text) in [
        ("app:2", false, 0, "every pod stays"),
        ("app:1", false, 3, "would not start again"),
        ("app:2", true, 3, "is immutable"),
    ] {
        let (old, new) = (release("1", "app:1", is_immutable), release("2", image, is_immutable));
        let run = diff(&old, &new, "--fail-on recreate");
        assert!(run.code == code && run.stdout.contains(text), "{text}: {}", run.stdout);
    }
}

#[test]
fn a_policy_that_misses_its_workload_is_not_passed() {
    let release = |image: &str| {
        chart([
            policy("Deployment", json!({})),
            named("x-web", "Deployment", json!({"image": image})),
        ])
    };
    let run = diff(&release("app:1"), &release("app:2"), "--fail-on recreate");
    assert!(run.code == 3 && run.stdout.contains("no policy covers it"), "{}", run.stdout);
}

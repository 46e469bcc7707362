//! `diff` on other people's releases, which are not ours to publish.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{diff, json_lines, policy};

#[test]
#[ignore = "needs the chart releases, which are not ours to publish, in the file that CHART_UPGRADES names"]
fn real_chart_releases_get_their_expected_mode() {
    let cases = json_lines(&std::env::var("CHART_UPGRADES").unwrap());
    assert_eq!(cases.len(), 35);
    for case in cases {
        let report = diff(&case["old"], &case["new"], "-o json").json(0);
        println!("{} {} {}", case["id"], report["mode"], report["warnings"]);
        assert_eq!(report["mode"], case["expect"]["mode"], "{}: {report}", case["id"]);

        let (spec, restarts) =
            (&case["new"]["spec"], report["actions"].to_string().contains("image"));
        let is_single =
            case["new"]["kind"] == "Deployment" && spec["replicas"].as_u64().unwrap_or(1) == 1;
        let warning = match (spec["strategy"]["type"] == "Recreate", is_single) {
            (true, true) => "rights.createReplicaSets",
            (false, _) if !(restarts && is_single) => continue,
            _ => "roll natively",
        };
        if report["mode"] == "InPlace" {
            assert!(report["warnings"].to_string().contains(warning), "{}", case["id"]);
        }
    }
}

fn containers<'a>(workload: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> {
    workload["spec"]["template"]["spec"][list].as_array().into_iter().flatten()
}

/// Every checksum and value restarts, and every init container is named to run again.
fn rules(workload: &Value) -> Value {
    let annotations = workload["spec"]["template"]["metadata"]["annotations"].as_object();
    let keys = annotations.into_iter().flatten().map(|(key, _)| key);
    let checksums = Vec::from_iter(keys.filter(|key| key.to_lowercase().contains("checksum")));
    let mut rules = vec![
        json!({"field": "metadata.annotations", "names": checksums, "prefixes": ["checksum/"], "treatAs": "Restart"}),
    ];
    rules.extend(["env", "command", "args"].map(|field| {
        json!({"containers": ["*"], "initContainers": ["*"], "field": field, "treatAs": "Restart"})
    }));
    let inits = containers(workload, "initContainers").filter(|it| it["restartPolicy"].is_null());
    rules.extend(inits.map(|it| json!({"initContainers": [it["name"]], "treatAs": "Rerun"})));
    rules.into()
}

/// Each container's variables that are no literals by name, and how many arguments it has.
fn shape(workload: &Value) -> Vec<Value> {
    let all = containers(workload, "initContainers").chain(containers(workload, "containers"));
    let list = |it: &Value, field: &str| it[field].as_array().cloned().unwrap_or_default();
    all.map(|it| {
        let names = Vec::from_iter(
            list(it, "env")
                .iter()
                .filter(|it| it["valueFrom"].is_object())
                .map(|it| it["name"].clone()),
        );
        json!([names, list(it, "command").len(), list(it, "args").len()])
    })
    .collect()
}

fn report(case: &Value, spec: Value) -> Value {
    let (new, file) = (&case["new"], tempfile::NamedTempFile::new().unwrap());
    let mut policy = policy(new["kind"].as_str().unwrap(), spec);
    policy["spec"]["targetRef"]["name"] = new["metadata"]["name"].clone();
    std::fs::write(&file, policy.to_string()).unwrap();
    diff(&case["old"], new, &format!("--policy {} -o json", file.path().display())).json(0)
}

/// A source is a repository, a chart or a file, and two versions. One commit may change several files.
fn release_of(case: &Value, is_commit: bool) -> String {
    let words = case["source"].as_str().unwrap().split(' ').enumerate();
    words.filter(|(at, _)| *at != 1 || !is_commit).map(|(_, word)| word).collect()
}

fn is_only_pod(workload: &Value) -> bool {
    workload["kind"] != "DaemonSet" && workload["spec"]["replicas"].as_u64().unwrap_or(1) == 1
}

#[test]
#[ignore = "needs the real changes, which are not ours to publish, in the folder that REAL_CHANGES names"]
fn most_real_changes_go_in_place() {
    for (file, count, least) in
        [("charts", 120, 96), ("charts-2", 146, 121), ("edits", 404, 339), ("edits-2", 282, 192)]
    {
        let cases = json_lines(&format!("{}/{file}.jsonl", std::env::var("REAL_CHANGES").unwrap()));
        assert_eq!(cases.len(), count);
        let (mut in_place, mut only_pods) = ([0; 4], [0; 2]);
        let (mut releases, mut left) = (BTreeMap::new(), BTreeMap::<String, usize>::new());
        for case in cases {
            let strategy = json!({"maxUnavailable": 1});
            let ruled = json!({"updateStrategy": strategy, "changeRules": rules(&case["new"])});
            let mut versioned = ruled.clone();
            versioned["config"] = json!({"versioned": true});
            let reports = [json!({}), json!({"updateStrategy": strategy}), ruled, versioned]
                .map(|it| report(&case, it));
            for (count, report) in in_place.iter_mut().zip(&reports) {
                *count += usize::from(report["inPlace"] == true);
            }
            let (report, stays) = (&reports[3], reports[3]["inPlace"] == true);
            *releases.entry(release_of(&case, file.starts_with("edits"))).or_insert(true) &= stays;
            only_pods[usize::from(stays)] += usize::from(is_only_pod(&case["new"]));
            if stays {
                assert_eq!(shape(&case["old"]), shape(&case["new"]), "{}", case["id"]);
            } else {
                let why = report["reasons"].get(0).unwrap_or(&report["warnings"][0]);
                *left.entry(why.to_string()).or_default() += 1;
            }
        }
        println!(
            "{file}: of {count} workload changes, {in_place:?} go in place by default, with maxUnavailable, with rules and versioned too"
        );
        println!(
            "{file}: with all that, {} of {} releases do wholly",
            releases.values().filter(|it| **it).count(),
            releases.len()
        );
        println!(
            "{file}: {only_pods:?} of those that are replaced and that stay are an only pod. Left: {left:#?}"
        );
        assert!(in_place[2] >= least, "{file}: {} of {count}", in_place[2]);
    }
}

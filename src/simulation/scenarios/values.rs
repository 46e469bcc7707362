//! New values of `env`, `command` and `args`.

use serde_json::{Value, json};

use crate::{
    api::Phase::{Blocked, Complete, Recreating},
    simulation::script::{
        PodState, Script, Start,
        Subject::{self, Deployment, StatefulSet},
        and, app_with, meshed,
    },
    template::Slot,
};

for_every_kind![
    a_container_sees_what_a_new_pods_would,
    a_pod_from_before_the_rule_is_replaced_once,
    new_pods_keep_the_old_values_during_a_hold,
    no_container_starts_on_one_releases_image_and_anothers_values,
];

fn rules() -> Value {
    let rule = |field| json!({"containers": ["*"], "field": field, "treatAs": "Restart"});
    json!({"changeRules": (["env", "command", "args"].map(rule)), "updateStrategy": {"maxUnavailable": 1}})
}

fn app(image: &str, sha: &str) -> Value {
    let env = json!([{"name": "FIRST", "value": "a"}, {"name": "GIT_SHA", "value": sha}, {"name": "LAST", "value": "at $(GIT_SHA)"}]);
    json!({"image": image, "env": env, "command": [format!("/{sha}")], "args": [format!("--sha={sha}"), "$(LAST)"]})
}

fn last_starts(script: &Script, container: &str) -> Vec<Start> {
    script.pods().iter().map(|pod| script.starts(pod, container).pop().unwrap()).collect()
}

fn shas(script: &Script) -> Vec<String> {
    let mut shas =
        Vec::from_iter(last_starts(script, "app").into_iter().map(|it| it.env[1].1.clone()));
    shas.sort();
    shas
}

fn a_container_sees_what_a_new_pods_would(subject: Subject) {
    let mut script = Script::start_prepared(subject, app_with(app("v1", "1")), rules());
    let releases = [("v1", "2"), ("v2", "\"it's\"\n~/$HOME"), ("v2", ""), ("v2", "5")];
    for (restarts, (image, sha)) in (1..).zip(releases) {
        script.edit_app(app(image, sha)).assert_no_warning_of("replace");
        script.finishes_in_place_on(image, 1).assert_restarts("app", restarts);
        for start in last_starts(&script, "app") {
            let env = [("FIRST", "a"), ("GIT_SHA", sha), ("LAST", &format!("at {sha}"))];
            assert_eq!(start.env, env.map(|(name, value)| (name.to_owned(), value.to_owned())));
            assert_eq!(
                start.argv,
                [format!("/{sha}"), format!("--sha={sha}"), format!("at {sha}")]
            );
        }
    }
}

fn a_pod_from_before_the_rule_is_replaced_once(subject: Subject) {
    let mut script = Script::start_with(subject, app_with(app("v1", "1")), rules());
    script.edit_app(app("v1", "2"));
    script.says(Recreating, "not prepared");
    script.finishes_on("v1");
    assert_eq!((script.history().created().len(), shas(&script)), (3, vec!["2".into(); 3]));

    script.forget();
    script.edit_app(app("v1", "3"));
    script.finishes_in_place_on("v1", 1);
    assert_eq!(shas(&script), ["3"; 3]);
}

fn new_pods_keep_the_old_values_during_a_hold(subject: Subject) {
    let policy = and(rules(), json!({"steps": [{"upgrade": 1, "approval": true}]}));
    let mut script = Script::start_prepared(subject, app_with(app("v1", "1")), policy);
    script.edit_app(app("v2", "2"));
    script.stays_held(&["v1", "v1", "v2"]);
    script.scale(4);
    script.stays_held(&["v1", "v1", "v1", "v2"]);
    assert_eq!(shas(&script), ["1", "1", "1", "2"]);
    assert!(last_starts(&script, "app").iter().all(|it| it.argv[0][1..] == it.image[1..]));

    script.forget();
    script.promote();
    script.finishes_in_place_on("v2", 1);
    assert_eq!(shas(&script), ["2"; 4]);
}

fn no_container_starts_on_one_releases_image_and_anothers_values(subject: Subject) {
    for writes in 0..25 {
        let mut script = Script::start_prepared(subject, app_with(app("v1", "1")), rules());
        script.edit_app(app("v2", "2"));
        script.until("that many writes", |it| it.writes() >= writes);
        let tag = if writes % 2 == 0 { "1" } else { "3" };
        script.edit_app(app(&format!("v{tag}"), tag));
        for pod in script.finishes_on(&format!("v{tag}")) {
            let starts = script.starts(&pod, "app");
            assert!(starts.iter().all(|it| it.env[1].1 == it.image[1..]), "{starts:?}");
        }
        assert_eq!(shas(&script), [tag; 3]);
        script.history().assert_in_place();
    }
}

#[test]
fn what_expands_or_reorders_or_adds_an_argument_replaces_the_pod() {
    let with = |field: &str, value| json!({field: value});
    let [first, sha, last] = [0, 1, 2].map(|index| app("v1", "1")["env"][index].clone());
    let changes = [
        with("env", json!([first, sha, last, {"name": "NEW", "value": "$(FIRST)"}])),
        with("env", json!([first, sha])),
        with("env", json!([first, last, sha])),
        with("env", json!([first, {"name": "GIT_SHA", "value": "$(FIRST)"}, last])),
        with("args", json!(["--sha=1"])),
        with("args", json!(["--sha=1", "$(FIRST)"])),
    ];
    for change in changes {
        let mut script = Script::start_prepared(StatefulSet, app_with(app("v1", "1")), rules());
        script.edit_app(change.clone());
        script.finishes_on("v1");
        assert_eq!(script.history().created().len(), 3, "{change}");
    }
}

#[test]
fn in_place_only_replaces_no_pod_that_is_not_prepared() {
    let policy = and(rules(), json!({"mode": "InPlaceOnly"}));
    let mut script = Script::start_with(Deployment, app_with(app("v1", "1")), policy);
    script
        .try_edit_containers(&[and(app("v1", "2"), json!({"name": "app"}))])
        .assert_refused("not prepared");
    script.in_an_outage(|script| drop(script.edit_app(app("v1", "2"))));
    script.says(Blocked, "not prepared");
    script.wait("1h");
    script.history().assert_in_place();
}

#[test]
fn a_sidecar_upgrades_values_go_in_place_in_prepared_pods() {
    let proxy = |level: &str| json!({"name": "proxy", "image": "v1", "env": [{"name": "LEVEL", "value": level}], "args": [level]});
    let mut spec = meshed(3);
    json_patch::merge(&mut spec["template"]["spec"]["containers"][1], &proxy("info"));
    let mut script = Script::start_prepared(Deployment, spec, rules());
    for (restarts, level) in (1..).zip(["debug", "warn"]) {
        script.apply(script.sidecar_upgrade("v1", json!({"containers": [proxy(level)]})));
        script.sidecar_says(Complete, "");
        script.history().assert_in_place();
        script.history().assert_restarts("proxy", restarts);
        script.history().assert_restarts("app", 0);
        assert!(
            last_starts(&script, "proxy")
                .iter()
                .all(|it| it.env[0].1 == level && it.argv == [level])
        );
    }

    script.scale(4);
    script.running(&["v1"; 4]);
    script.forget();
    assert!(last_starts(&script, "proxy").iter().all(|it| it.argv == ["warn"]));
    script.apply(script.sidecar_upgrade("v1", json!({"containers": [proxy("error")]})));
    script.sidecar_says(Complete, "");
    script.history().assert_in_place();
    assert!(last_starts(&script, "proxy").iter().all(|it| it.argv == ["error"]));
}

fn is_moved(script: &Script, container: &str, variable: &str) -> bool {
    let slot = Slot::Env(variable.into());
    script.pods().iter().any(|pod| pod.of(container).settings.is_prepared(&slot))
}

fn with_password(password: &str, level: &str) -> Value {
    json!({"env": [{"name": "DB_PASSWORD", "value": password}, {"name": "LEVEL", "value": level}]})
}

#[test]
fn a_rerun_rule_moves_no_value() {
    let init = and(with_password("hunter2", "info"), json!({"name": "migrate", "image": "v1"}));
    let spec = json!({"template": {"spec": {"initContainers": [init]}}});
    let policy = json!({"changeRules": [{"initContainers": ["migrate"], "treatAs": "Rerun"}]});
    let mut script = Script::start_prepared(StatefulSet, spec, policy);
    assert!(!is_moved(&script, "migrate", "DB_PASSWORD") && !is_moved(&script, "migrate", "LEVEL"));
    script
        .try_edit_containers(&[and(with_password("hunter2", "warn"), json!({"name": "migrate"}))]);
    script.finishes_on("v1");
    assert_eq!(script.history().created().len(), 3);
}

#[test]
fn a_secret_stays_in_the_spec_and_a_new_one_replaces_the_pod() {
    let mut script =
        Script::start_prepared(StatefulSet, app_with(with_password("1", "info")), rules());
    assert!(is_moved(&script, "app", "LEVEL") && !is_moved(&script, "app", "DB_PASSWORD"));
    script.edit_app(with_password("1", "warn"));
    script.finishes_in_place_on("v1", 1);
    script.edit_app(with_password("2", "warn")).assert_warns("looks like a secret");
    script.finishes_on("v1");
    assert_eq!(script.history().created().len(), 3);
    assert!(last_starts(&script, "app").iter().all(|it| it.env[0].1 == "2"));
}

#[test]
fn a_secret_that_was_moved_under_another_rule_goes_on_working_and_gets_no_successor() {
    let named = json!({"containers": ["app"], "field": "env", "names": ["DB_PASSWORD", "LEVEL"], "treatAs": "Restart"});
    let spec = app_with(with_password("1", "info"));
    let mut script = Script::start_prepared(StatefulSet, spec, json!({"changeRules": [named]}));
    assert!(is_moved(&script, "app", "DB_PASSWORD"));
    script.amend(rules());
    script.edit_app(with_password("1", "warn"));
    script.finishes_in_place_on("v1", 1);
    assert!(
        last_starts(&script, "app").iter().all(|it| it.env[0].1 == "1" && it.env[1].1 == "warn")
    );

    script.edit_app(with_password("2", "warn"));
    script.finishes_on("v1");
    assert!(script.history().created().len() == 3 && !is_moved(&script, "app", "DB_PASSWORD"));
}

#[test]
fn a_sidecar_upgrade_leaves_a_pod_alone_that_would_show_a_secret_or_miss_a_pull() {
    let cases = [
        ("IfNotPresent", "https://app:hunter2@logs", "env[TARGET] differs"),
        ("Always", "b", "is Always"),
    ];
    for (pull_policy, value, why) in cases {
        let proxy = |value| json!({"name": "proxy", "image": "v1", "env": [{"name": "TARGET", "value": value}]});
        let mut spec = meshed(3);
        let own = and(proxy("a"), json!({"imagePullPolicy": pull_policy}));
        json_patch::merge(&mut spec["template"]["spec"]["containers"][1], &own);
        let mut script = Script::start_prepared(StatefulSet, spec, rules());
        script.apply(script.sidecar_upgrade("v1", json!({"containers": [proxy(value)]})));
        let status = script.sidecar_says(Complete, why);
        assert!(status.not_upgradable == 3 && status.message.contains("web-"), "{status:?}");
        script.history().assert_restarts("proxy", 0);
    }
}

#[test]
fn a_container_that_always_pulls_its_tag_is_replaced_for_a_new_value() {
    let spec = app_with(and(app("v1", "1"), json!({"imagePullPolicy": "Always"})));
    let mut script = Script::start_prepared(StatefulSet, spec, rules());
    script.edit_app(app("v1", "2")).assert_warns("imagePullPolicy is Always");
    script.finishes_on("v1");
    assert_eq!((script.history().created().len(), shas(&script)), (3, vec!["2".into(); 3]));
    assert!(script.history().states().all(|pod| pod.of("app").image == "v1"));
}

#[test]
fn a_container_restarts_to_read_the_file_of_an_init_container_that_ran_again() {
    let source = json!({"fileKeyRef": {"volumeName": "env", "path": "app.env", "key": "MODE"}});
    let init = json!({"name": "render", "image": "v1", "volumeMounts": [{"name": "env", "mountPath": "/env"}]});
    let pod = json!({"initContainers": [init], "volumes": [{"name": "env", "emptyDir": {}}]});
    let spec = app_with(json!({"env": [{"name": "MODE", "valueFrom": source}]}));
    let policy = json!({"changeRules": [{"initContainers": ["render"], "treatAs": "Rerun"}]});
    let mut script =
        Script::start_prepared(StatefulSet, and(spec, json!({"template": {"spec": pod}})), policy);
    script.try_edit_containers(&[json!({"name": "render", "image": "v2"})]).assert_success();
    let history = script.finishes_in_place_on("v1", 1);
    history.assert_restarts("app", 1);
    let has_run = |pod: &PodState| pod.reruns.iter().any(|it| it.exit.is_some());
    assert!(history.states().all(|pod| pod.restarts("app") == 0 || has_run(pod)));
}

#[test]
fn admission_tells_of_pods_that_came_before_their_rule() {
    let level = |value| json!({"env": [{"name": "LEVEL", "value": value}]});
    let rule =
        json!({"containers": ["app"], "field": "env", "names": ["LEVEL"], "treatAs": "Restart"});
    for mode in [None, Some("InPlaceOnly")] {
        let mut script = Script::empty(Subject::StatefulSet);
        script.deploy(app_with(level("info")));
        let policy = script.policy(json!({"mode": mode, "changeRules": [rule]}));
        script.apply(policy).assert_warns("and 2 more came before a rule for values");
        script.wait("10s");
        let answer = script.try_edit_containers(&[and(json!({"name": "app"}), level("debug"))]);
        if mode.is_some() {
            answer.assert_refused("was not prepared");
            continue;
        }
        answer.assert_warns("and 2 more will be replaced once");
        script.rolled_out();
        script.edit_app(level("trace")).assert_no_warning_of("replaced");
    }
}

#[test]
fn a_variable_comes_and_goes_in_place() {
    let env = |names: &[&str]| json!({"env": Vec::from_iter(names.iter().map(|it| json!({"name": it, "value": "on"})))});
    let mut script = Script::start_prepared(Deployment, app_with(env(&[])), rules());
    for names in [&["A"][..], &["A", "B"], &["B"], &[], &["A"]] {
        script.edit_app(env(names)).assert_no_warning_of("replace");
        script.finishes_in_place_on("v1", 1);
        for start in last_starts(&script, "app") {
            assert_eq!(Vec::from_iter(start.env.iter().map(|it| &it.0)), names);
        }
    }
    assert!(
        !script
            .world
            .staging
            .specs
            .values()
            .any(|it| it["metadata"].to_string().contains("\"on\""))
    );
}

#[test]
fn a_variable_that_an_earlier_one_names_stays_in_the_spec() {
    let env = |value| json!({"env": [{"name": "EARLY", "value": "$(LATE)"}, {"name": "LATE", "value": value}]});
    let mut script = Script::start_prepared(StatefulSet, app_with(env("1")), rules());
    assert!(last_starts(&script, "app").iter().all(|it| it.env[0].1 == "$(LATE)"));
    script.edit_app(env("2")).assert_warns("env[LATE].value changes");
}

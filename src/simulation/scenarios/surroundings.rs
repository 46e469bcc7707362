//! The model itself, with no policy: it does what Kubernetes does. The differential check rests on that.

use serde_json::{Value, json};

use crate::simulation::script::{
    Conduct, ConfigKind, Script,
    Subject::{self, Deployment, StatefulSet},
    and, app_with,
};

fn reading_config() -> Value {
    app_with(
        json!({"envFrom": [{"configMapRef": {"name": "web"}}, {"secretRef": {"name": "key"}}]}),
    )
}

fn alone(subject: Subject, spec: Value, before: impl FnOnce(&mut Script)) -> Script {
    let mut script = Script::empty(subject);
    before(&mut script);
    script.deploy(spec);
    script
}

fn configs(script: &Script) -> Vec<String> {
    script.pods().iter().map(|pod| script.started_with(pod, "app").config["web"].clone()).collect()
}

#[test]
fn a_container_reads_its_configuration_at_each_start() {
    let mut script = alone(StatefulSet, reading_config(), |it| it.config_map("web", "1"));
    script.config_map("web", "crash");
    script.secret("key", "new");
    script.crash_once("web-1");
    let pod = script.pod_where("a crash", |pod| pod.trouble().is_some());
    assert_eq!(configs(&script), ["1", "crash", "1"]);
    assert_eq!(script.started_with(&pod, "app").config["key"], "new");

    script.delete_config(ConfigKind::ConfigMap, "web");
    script
        .pod_where("an error", |pod| pod.trouble() == Some(("app", "CreateContainerConfigError")));
    script.config_map("web", "2");
    script.rolled_out();
    assert_eq!(configs(&script), ["1", "2", "1"]);
}

#[test]
fn a_node_keeps_an_immutable_config_map_while_a_pod_refers_to_it() {
    let write = |it: &mut Script, value| it.immutable(ConfigKind::ConfigMap, "web", value);
    let mut script = alone(StatefulSet, reading_config(), |it| write(it, "1"));
    write(&mut script, "2");
    script.crash_once("web-0");
    script.delete_pod("web-1");
    script.wait("1m");
    assert_eq!(configs(&script), ["1", "2", "1"]);
}

#[test]
fn only_always_asks_the_registry_at_each_start() {
    for (policy, digest) in [("Always", "sha256:v1+"), ("IfNotPresent", "sha256:v1")] {
        let spec = app_with(json!({"imagePullPolicy": policy}));
        let mut script = alone(StatefulSet, spec, |it| it.service_account("default", &["old"]));
        let old = script.push("v1");
        assert_eq!([old.clone(), script.digest("v1")], ["sha256:v1", "sha256:v1+"]);
        script.expire(&old);
        script.crash_once("web-0");
        let pod = &script.rolled_out()[0];
        assert_eq!(script.started_with(pod, "app").digest, digest);

        script.require_pull_secret("new");
        script.service_account("default", &["new"]);
        script.crash_once("web-0");
        script.wait("1m");
        assert_eq!(script.is_rolled_out(), policy != "Always");
        script.delete_pod("web-0");
        script.rolled_out();
    }
}

#[test]
fn a_refused_pod_shows_on_its_replica_set_and_runs_into_the_deadline() {
    type Change = fn(&mut Script);
    let cases: [(&str, Change, Change); 4] = [
        ("v2 is banned", |it| it.ban("v2"), |it| it.lift_ban("v2")),
        (
            "not found",
            |it| it.delete_service_account("default"),
            |it| it.service_account("default", &[]),
        ),
        ("limited: pods=3", |it| it.quota(Some(3)), |it| it.quota(None)),
        ("requests.cpu=350m", |it| it.cpu_quota(Some("350m")), |it| it.cpu_quota(Some("0.4"))),
    ];
    for (words, refuse, allow) in cases {
        let spec = app_with(json!({"resources": {"requests": {"cpu": "100m"}}}));
        let mut script = alone(Deployment, spec, Script::track_progress);
        refuse(&mut script);
        script.set_image("v2");
        script.wait("9m");
        assert!(script.replica_failure("v2").unwrap().contains(words));
        assert!(!script.has_exceeded_deadline());
        script.wait("2m");
        assert!(script.has_exceeded_deadline() && script.tags() == ["v1"; 3]);

        allow(&mut script);
        script.rolled_out();
        script.wait("1m");
        assert!(!script.has_exceeded_deadline() && script.replica_failure("v2").is_none());
        assert_eq!((script.delete_empty_replica_sets(), script.replica_set("v1")), (1, None));
    }
}

#[test]
fn init_containers_run_first_and_again_in_a_new_sandbox() {
    let mounts = json!([{"name": "data", "mountPath": "/data"}]);
    let init = json!({"name": "copy", "image": "v1", "volumeMounts": mounts, "envFrom": [{"configMapRef": {"name": "web"}}]});
    let pod = json!({"initContainers": [init], "volumes": [{"name": "data", "emptyDir": {}}]});
    let spec = and(app_with(json!({"volumeMounts": mounts})), json!({"template": {"spec": pod}}));
    let mut script = alone(StatefulSet, spec, |it| it.config_map("web", "1"));
    script.programs(|it| match it.config.get("web") {
        Some(value) if value == "2" => Conduct::Takes(60),
        _ => Conduct::Serves,
    });
    script.config_map("web", "2");
    script.restart_sandbox("web-0");
    script.wait("59s");
    let pod = &script.pods()[0];
    assert!(pod.of("app").state.initializing);
    assert_eq!(script.files(pod, "app")["copy"].config["web"], "2");
    assert_eq!(script.started_with(pod, "app").files["copy"].config["web"], "1");
    script.rolled_out();
    assert_eq!(script.started_with(pod, "app").files["copy"].config["web"], "2");
}

#[test]
fn going_back_and_forth_between_two_images_waits_ever_longer() {
    let mut script = alone(StatefulSet, json!({"replicas": 1}), Script::back_off);
    let waits = ["v2", "v1", "v2", "v1", "v2", "v3"].map(|tag| {
        let began = script.now();
        script.try_patch_pod("web-0", tag).assert_success();
        let pod = script.pod_where("a start", |pod| pod.is_up());
        script.started_with(&pod, "app").at.duration_since(began).as_secs()
    });
    assert_eq!(waits, [0, 0, 10, 10, 20, 0]);
}

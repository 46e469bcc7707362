//! What can go wrong inside a turn. The steps are the same for every kind, so these use a StatefulSet.

use jiff::Timestamp;
use kube::api::Patch;
use serde_json::{Value, json};

use crate::lab::{Kind::StatefulSet, Lab, Pod, and, app_with, container};

cluster_tests![
    another_tag_of_the_same_digest_finishes,
    on_host_a_digest_finishes_only_once_it_runs,
    with_no_pre_pull_a_missing_image_hurts_one_pod_which_recovers_in_place,
    an_undo_during_the_drain_reopens_the_gate_with_no_restart,
    other_writers_neither_reopen_the_gate_nor_lose_their_condition,
    a_small_percentage_is_one_pod_and_the_status_shows_it,
    percent_partitions_round_towards_holding,
    broken_pods_go_before_the_healthy_one,
    a_pod_that_is_still_starting_uses_budget_and_waits,
    a_refusal_by_another_policy_is_found_before_the_gate_closes,
    with_no_drain_the_gate_stays_open_and_the_budget_holds,
    an_image_with_no_probe_that_dies_late_takes_down_one_pod,
    pods_older_than_the_gate_go_undrained_with_a_warning_and_keep_min_ready,
    a_hotfix_is_checked_against_the_budget_and_stays_until_the_next_rollout,
    a_pod_that_leaves_its_workload_while_drained_gets_its_gate_back,
];

fn parallel() -> Value {
    json!({"podManagementPolicy": "Parallel"})
}

async fn another_tag_of_the_same_digest_finishes() {
    let spec = and(app_with(json!({"image": "demo.local/app:v2"})), json!({"replicas": 2}));
    let lab = Lab::start_with(StatefulSet, spec, json!({})).await;
    lab.set_image("v2-alias").await;
    lab.finishes_in_place_on("v2-alias", 1).await.assert_restarts("app", 1);
}

async fn on_host_a_digest_finishes_only_once_it_runs() {
    let lab = Lab::start(StatefulSet, json!({})).await;
    let digest = crate::lab::run(
        "skopeo",
        "inspect --tls-verify=false --format {{.Digest}} docker://localhost:5000/app:v2",
        "",
    )
    .await;
    let digest = digest.assert_success().stdout.trim().to_owned();
    lab.set_image(&format!("localhost:5000/app@{digest}")).await;
    lab.finishes_in_place_on(digest.trim_start_matches("sha256:"), 1)
        .await
        .assert_restarts("app", 1);
}

async fn with_no_pre_pull_a_missing_image_hurts_one_pod_which_recovers_in_place() {
    let lab = Lab::start(StatefulSet, json!({"prePull": {"enabled": false}})).await;
    for fix in ["v1", "v3"] {
        lab.set_image("localhost:5000/app:typo").await;
        lab.says("Blocked", "pod \"web-2\" is failing").await;
        lab.set_image(fix).await;
        let history = lab.finishes_in_place_on(fix, 1).await;
        assert_eq!(history.order_of(|pod| pod.tag() == "typo"), ["web-2"]);
    }
}

async fn an_undo_during_the_drain_reopens_the_gate_with_no_restart() {
    let lab = Lab::start(StatefulSet, json!({"drain": {"seconds": 3600}})).await;
    lab.set_image("v2").await;
    lab.pod_where("a drained pod", |pod| pod.condition("Ready") == Some(false)).await;
    lab.kubectl("rollout undo {web}").await;
    let history = lab.finishes_in_place_on("v1", 1).await;
    history.assert_restarts("app", 0);
    assert!(history.states().all(|pod| pod.tag() == "v1"));
}

async fn other_writers_neither_reopen_the_gate_nor_lose_their_condition() {
    let lab = Lab::start_with(StatefulSet, json!({"replicas": 2}), json!({})).await;
    let pods = lab.api("v1", "Pod");
    let interfere = async {
        for round in 0..5000 {
            let condition = json!({"type": "example.com/other", "status": "True", "message": round.to_string()});
            let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
            pods.patch_status("web-1", &Default::default(), &patch).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(..120))).await;
        }
    };
    let upgrade = async {
        lab.pod_where("the other condition", |pod| pod.condition("example.com/other").is_some())
            .await;
        lab.forget().await;
        lab.set_image("v2").await;
        lab.pod_where("the next pod's turn", |pod| pod.name() == "web-0" && pod.has_turn()).await;
    };
    tokio::select! {
        () = interfere => panic!("the upgrade never got through"),
        () = upgrade => {}
    }
    let history = lab.finishes_in_place_on("v2", 1).await;
    assert_eq!(history.drains("web-1"), 1);
    for pod in history.states().filter(|pod| pod.name() == "web-1") {
        assert_eq!(pod.condition("example.com/other"), Some(true));
        let runs_old_container =
            pod.restarts("app") == 0 && pod.status_of("app")["state"]["running"].is_object();
        assert!(pod.is_gated() || pod.tag() == "v1" || !runs_old_container, "{}", pod.0);
    }
}

async fn a_small_percentage_is_one_pod_and_the_status_shows_it() {
    let spec = and(parallel(), json!({"replicas": 5}));
    let lab =
        Lab::start_with(StatefulSet, spec, json!({"updateStrategy": {"maxUnavailable": "5%"}}))
            .await;
    lab.set_image("v2").await;
    let history = lab.finishes_in_place_on("v2", 1).await;
    assert_eq!(
        history.order_of(|pod| pod.tag() == "v2"),
        ["web-4", "web-3", "web-2", "web-1", "web-0"]
    );
    assert_eq!(lab.phase("Complete").await["workloads"][0]["maxUnavailable"], 1);
}

async fn percent_partitions_round_towards_holding() {
    let lab = Lab::start(StatefulSet, json!({"updateStrategy": {"partition": "100%"}})).await;
    lab.set_image("v2").await;
    for (partition, phase, updated) in
        [("100%", "Held", 0), ("99%", "Held", 1), ("1%", "Held", 2), ("0%", "Complete", 3)]
    {
        lab.steer(json!({"partition": partition})).await;
        assert_eq!(lab.phase(phase).await["updated"], updated, "{partition}");
    }
}

/// A container that runs `script` before it serves, with a volume that outlives it at /scratch.
pub fn scripted(script: &str) -> Value {
    let command = format!("{script}; trap exit TERM; httpd -f -p 8080 -h /www & wait");
    let app = app_with(
        json!({"command": ["sh", "-c", command], "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}),
    );
    and(app, json!({"template": {"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}}}))
}

async fn broken_pods_go_before_the_healthy_one() {
    let script =
        r#"case "$(cat /www/index.html) $(cat /etc/hostname)" in *"v1 web-"[01]) exit 1;; esac"#;
    let lab = Lab::empty(StatefulSet).await;
    lab.apply(StatefulSet.manifest(and(parallel(), scripted(script)))).await;
    lab.pods_where("two crashing pods", |pods| {
        pods.iter().filter(|it| it.restarts("app") > 0).count() == 2 && pods[2].is_up()
    })
    .await;
    lab.govern(json!({})).await;

    lab.set_image("v2").await;
    lab.finishes_on("v2").await;
    let history = lab.history().await;
    history.assert_in_place();
    let at_its_turn = history.moments().find(|pods| pods[2].has_turn()).unwrap();
    assert!(at_its_turn[..2].iter().all(|pod| pod.tag() == "v2" && pod.is_up()));
}

async fn a_pod_that_is_still_starting_uses_budget_and_waits() {
    let script =
        r#"while [ "$(cat /etc/hostname)" = web-2 ] && [ ! -e /scratch/go ]; do sleep 1; done"#;
    let mut spec = and(parallel(), scripted(script));
    spec["template"]["spec"]["containers"][0]["startupProbe"] =
        json!({"httpGet": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 600});
    let lab = Lab::empty(StatefulSet).await;
    lab.apply(StatefulSet.manifest(spec)).await;
    let is_starting = |pod: &Pod| pod.status_of("app")["state"]["running"].is_object();
    lab.pods_where("two pods up", |pods| {
        pods.len() == 3 && pods[..2].iter().all(Pod::is_up) && is_starting(&pods[2])
    })
    .await;
    lab.govern(json!({})).await;

    lab.set_image("v2").await;
    lab.says("Upgrading", "waiting for pod \"web-2\" to become available").await;
    assert!(!lab.history().await.states().any(Pod::has_turn));
    lab.exec("web-2", "touch /scratch/go").await;
    let history = lab.finishes_in_place_on("v2", 1).await;
    assert_eq!(history.order_of(|pod| pod.tag() == "v2"), ["web-2", "web-1", "web-0"]);
}

async fn a_refusal_by_another_policy_is_found_before_the_gate_closes() {
    let lab = Lab::start(StatefulSet, json!({})).await;
    let (api_version, metadata) = ("admissionregistration.k8s.io/v1", lab.owned_metadata().await);
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE", "UPDATE"]}]);
    let check = json!({"expression": "!object.spec.containers[0].image.endsWith('v2')", "message": "v2 is not signed"});
    let spec = json!({"matchConstraints": {"resourceRules": rules}, "validations": [check]});
    lab.apply(json!({"apiVersion": api_version, "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": spec})).await;
    let scope = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}}});
    let spec = json!({"policyName": lab.namespace, "validationActions": ["Deny"], "matchResources": scope});
    lab.apply(json!({"apiVersion": api_version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata, "spec": spec})).await;
    lab.until("it to bind", async || {
        !lab.try_kubectl("run probe --image=demo.local/app:v2 --dry-run=server").await.success
    })
    .await;

    lab.set_image("v2").await;
    lab.says("Blocked", "v2 is not signed").await;
    assert_eq!(lab.history().await.most_down(), 0);

    lab.delete(api_version, "ValidatingAdmissionPolicyBinding", &lab.namespace).await;
    lab.finishes_in_place_on("v2", 1).await;
}

async fn with_no_drain_the_gate_stays_open_and_the_budget_holds() {
    let spec = json!({"template": {"spec": {"containers": [container("app", "v1"), container("logs", "v1")]}}});
    let lab = Lab::start_with(StatefulSet, spec, json!({"drain": {"enabled": false}})).await;
    lab.kubectl("set image {web} logs=demo.local/app:v2").await;
    let history = lab.finishes_in_place_on("v1", 1).await;
    history.assert_restarts("logs", 1);
    history.assert_restarts("app", 0);
    assert!(!history.states().any(Pod::is_gated));
}

async fn an_image_with_no_probe_that_dies_late_takes_down_one_pod() {
    let lab =
        Lab::start_with(StatefulSet, app_with(json!({"readinessProbe": null})), json!({})).await;
    lab.set_image("late-crash").await;
    lab.pod_where("a second crash", |pod| pod.restarts("app") >= 3).await;
    lab.says("Blocked", "web-2").await;
    assert_eq!(lab.history().await.order_of(|pod| pod.has_turn()), ["web-2"]);
}

pub fn started_at(pod: &Pod, container: &str) -> Timestamp {
    pod.status_of(container)["state"]["running"]["startedAt"].as_str().unwrap().parse().unwrap()
}

async fn pods_older_than_the_gate_go_undrained_with_a_warning_and_keep_min_ready() {
    let lab = Lab::disabled(StatefulSet).await;
    lab.deploy(and(parallel(), json!({"replicas": 2, "minReadySeconds": 8}))).await;
    lab.enable(true).await;
    lab.kubectl_with("apply -f -", &StatefulSet.policy(json!({})).to_string())
        .await
        .assert_warns("cannot be drained");
    lab.says("Complete", "cannot be drained").await;
    lab.forget().await;

    lab.kubectl("set image {web} app=demo.local/app:v2").await.assert_warns("cannot be drained");
    let pods = lab.finishes_in_place_on("v2", 1).await.current();
    assert!(started_at(&pods[0], "app").duration_since(started_at(&pods[1], "app")).as_secs() >= 8);
}

async fn a_hotfix_is_checked_against_the_budget_and_stays_until_the_next_rollout() {
    let lab = Lab::start(StatefulSet, json!({})).await;
    lab.kubectl("set image pod/web-0 app=demo.local/app:crash")
        .await
        .assert_warns("does not name this image");
    lab.status_where("the pod to count as down", |status| status["ready"] == 2).await;
    let rehearse = async || {
        lab.try_kubectl("set image pod/web-1 app=demo.local/app:v3 --dry-run=server").await
    };
    lab.until("a second hotfix to be refused", async || {
        rehearse().await.stderr.contains("maxUnavailable is 1")
    })
    .await;
    lab.patch_pod("web-0", "v3").await.unwrap();
    lab.running(&["v1", "v1", "v3"]).await;
    lab.status_where("the pod to be back", |status| status["ready"] == 3).await;
    assert!(!lab.history().await.states().any(Pod::has_turn));

    lab.edit(json!({"template": {"metadata": {"labels": {"version": "2"}}}})).await;
    let pods = lab.finishes_in_place_on("v1", 1).await.current();
    assert_eq!((pods[1].restarts("app"), pods[1].label("version")), (0, &json!("2")));
}

async fn a_pod_that_leaves_its_workload_while_drained_gets_its_gate_back() {
    let lab = Lab::start(StatefulSet, json!({"drain": {"seconds": 3600}})).await;
    lab.set_image("v2").await;
    lab.pod_where("a drained pod", Pod::is_gated).await;
    lab.kubectl("delete {web} --cascade=orphan --wait=false").await;
    lab.pods_where("every pod in service", |pods| {
        pods.iter().all(|pod| pod.is_up() && !pod.has_turn())
    })
    .await;
    lab.until("the ledger to go", async || {
        lab.list("pitstop.dev/v1alpha1", "UpgradeLedger").await.is_empty()
    })
    .await;
}

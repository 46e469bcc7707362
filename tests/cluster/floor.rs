//! Releases that Kubernetes alone gets right, and that a policy must not make worse.

use serde_json::{Value, json};

use crate::{
    lab::{
        Kind::{Deployment, StatefulSet},
        Lab, Pod, and, app_with, image, run,
    },
    pulls::publish,
    restarts::apply_example,
};

cluster_tests![
    a_first_version_that_never_had_a_pod_takes_its_fix,
    a_release_finishes_although_the_old_version_is_banned_and_lacks_a_pod,
    the_old_version_never_starts_with_the_new_configuration,
    an_abort_outlasts_the_deletion_of_its_empty_replica_set,
    on_host_an_aborted_configuration_fails_at_once_and_its_revert_restarts_the_canary,
    on_host_a_container_that_always_pulls_follows_its_tag_when_the_digest_expires,
    on_host_a_pod_that_always_pulls_an_image_of_roots_stays_while_its_tag_does,
];

fn canary() -> Value {
    json!({"steps": [{"upgrade": 1, "approval": true}]})
}

async fn fails_to_create(lab: &Lab, text: &str) {
    lab.until("the ReplicaSet to be refused a pod", async || {
        lab.events("FailedCreate").await.iter().any(|it| it.contains(text))
    })
    .await;
}

/// Edits the ConfigMap, and returns the edit of the workload that goes with it.
async fn configure(lab: &Lab, greeting: &str) -> Value {
    lab.patch("v1", "ConfigMap", "web", json!({"data": {"GREETING": greeting}})).await.unwrap();
    json!({"template": {"metadata": {"annotations": {"checksum/config": greeting}}}})
}

async fn a_first_version_that_never_had_a_pod_takes_its_fix() {
    let lab = Lab::empty(Deployment).await;
    let account = |name| json!({"replicas": 4, "template": {"spec": {"serviceAccountName": name}}});
    lab.apply(Deployment.policy(json!({"onFailure": "Rollback"}))).await;
    lab.apply(Deployment.manifest(account("missing"))).await;
    fails_to_create(&lab, "serviceaccount \"missing\" not found").await;
    lab.status_where("the first version to be seen", |_| true).await;

    lab.edit(account("default")).await;
    lab.finishes_on("v1").await;
    lab.running(&["v1"; 4]).await;
}

async fn a_release_finishes_although_the_old_version_is_banned_and_lacks_a_pod() {
    let lab = Lab::start_with(Deployment, json!({"replicas": 4}), json!({})).await;
    lab.forbid("v1", "CREATE", &format!("run probe --image={}", image("v1"))).await;
    assert!(lab.evict(lab.pods().await[0].name()).await);
    fails_to_create(&lab, "v1 is not signed").await;

    lab.set_image("v2").await;
    lab.finishes_on("v2").await;
    lab.running(&["v2"; 4]).await;
}

async fn the_old_version_never_starts_with_the_new_configuration() {
    let lab = Lab::empty(Deployment).await;
    lab.kubectl("create configmap web --from-literal=GREETING=for-v1").await;
    let app = app_with(json!({"envFrom": [{"configMapRef": {"name": "web"}}]}));
    lab.deploy(and(and(app, json!({"replicas": 2})), configure(&lab, "for-v1").await)).await;
    lab.govern(json!({})).await;
    let runs = |pod: &Pod| pod.status_of("app")["containerID"].clone();
    let before = Vec::from_iter(lab.pods().await.iter().map(runs));

    let app =
        json!({"template": {"spec": {"containers": [{"name": "app", "image": image("v2")}]}}});
    lab.edit(and(configure(&lab, "for-v2").await, app)).await;
    lab.finishes_in_place_on("v2", 1).await;
    assert_eq!(lab.exec_in_all("echo $GREETING").await, ["for-v2"; 2]);
    let history = lab.history_with_stand_ins().await;
    assert!(history.states().all(|pod| pod.tag() == "v2" || before.contains(&runs(pod))));
    assert_eq!((history.most_down(), history.most_pods()), (0, 3), "{}", history.timeline());
}

async fn an_abort_outlasts_the_deletion_of_its_empty_replica_set() {
    let lab = Lab::start(Deployment, canary()).await;
    lab.set_image("v2").await;
    lab.says("Held", "waits for approval").await;
    lab.pitstop("abort web").await;
    stays_taken_back_when_its_set_is_deleted(&lab).await;
}

/// For a Deployment of three pods, whose release of v2 has been aborted.
pub async fn stays_taken_back_when_its_set_is_deleted(lab: &Lab) {
    lab.says("Blocked", "was taken back").await;
    lab.running(&["v1"; 3]).await;
    let empty_set = async || {
        let is_empty = |set: &Value| set["spec"]["replicas"] == 0 && set["status"]["replicas"] == 0;
        lab.list("apps/v1", "ReplicaSet").await.into_iter().find(is_empty)
    };
    let set = lab.poll("the release's set to be empty", empty_set).await["metadata"].take();
    lab.forget().await;

    lab.delete("apps/v1", "ReplicaSet", set["name"].as_str().unwrap()).await;
    lab.until("its controller to make it again", async || {
        empty_set().await.is_some_and(|it| it["metadata"]["uid"] != set["uid"])
    })
    .await;
    // A pod that is added shows what the plans from now on take for the right version.
    lab.edit(json!({"replicas": 4})).await;
    lab.running(&["v1"; 4]).await;
    lab.says("Blocked", "was taken back").await;
    lab.try_kubectl("rollout status {web} --timeout={patience}")
        .await
        .assert_refused("exceeded its progress deadline");
    let history = lab.history_with_stand_ins().await;
    assert!(history.states().all(|pod| pod.tag() == "v1"), "{}", history.timeline());
}

async fn on_host_an_aborted_configuration_fails_at_once_and_its_revert_restarts_the_canary() {
    let lab = Lab::empty(Deployment).await;
    apply_example(&lab, "config", &[("demo.local/app:v1", &publish(&lab, "v1").await)]).await;
    lab.amend(canary()).await;
    lab.phase("Complete").await;
    lab.edit(configure(&lab, "bad").await).await;
    lab.says("Held", "waits for approval").await;
    assert_eq!(lab.exec_in_all("echo $GREETING").await, ["bad", "hello", "hello"]);

    lab.pitstop("abort web").await;
    // The Deployment's own deadline is longer than this wait.
    lab.try_kubectl("rollout status {web} --timeout={patience}")
        .await
        .assert_refused("exceeded its progress deadline");
    let status = lab.says("Blocked", "configuration").await;
    assert_eq!(status["reason"], "Aborted", "{status}");

    lab.edit(configure(&lab, "hello").await).await;
    lab.until("the failure to be withdrawn", async || {
        lab.condition("Progressing").await["status"] == "True"
    })
    .await;
    let history = lab.finishes_in_place_on("v1", 1).await;
    assert_eq!(lab.exec_in_all("echo $GREETING $(cat /greeting)").await, ["hello hello"; 3]);
    assert_eq!(history.order_of(|pod| pod.restarts("app") > 0).len(), 1);
}

/// Gives the name `tag` the image of `version`, and has the registry drop the one that it had.
async fn push_again(tag: &str, version: &str) {
    let delete = format!("delete --tls-verify=false docker://{tag}");
    run("skopeo", &delete, "").await.assert_success();
    let copy = format!(
        "copy --quiet --src-tls-verify=false --dest-tls-verify=false docker://localhost:5000/app:{version} docker://{tag}"
    );
    run("skopeo", &copy, "").await.assert_success();
}

async fn on_host_a_container_that_always_pulls_follows_its_tag_when_the_digest_expires() {
    let lab = Lab::empty(Deployment).await;
    let tag = publish(&lab, "v1").await;
    let always = format!("{tag}\n        imagePullPolicy: Always");
    apply_example(
        &lab,
        "config",
        &[("demo.local/app:v1", &always), ("replicas: 3", "replicas: 1")],
    )
    .await;
    let script = "echo $GREETING $(cat /www/index.html)";

    push_again(&tag, "next").await;
    lab.edit(configure(&lab, "again").await).await;
    let pod = lab.rolled_out().await.remove(0);
    assert_eq!(lab.exec_in_all(script).await, ["again localhost:5000/app:next"]);

    push_again(&tag, "last").await;
    lab.try_kubectl(&format!("exec {} -- kill 1", pod.name())).await;
    lab.pod_where("its restart", |it| {
        it.restarts("app") == 1 && it.status_of("app")["ready"] == true
    })
    .await;
    assert_eq!(lab.exec_in_all(script).await, ["again localhost:5000/app:last"]);
    lab.phase("Complete").await;
}

async fn on_host_a_pod_that_always_pulls_an_image_of_roots_stays_while_its_tag_does() {
    let lab = Lab::empty(StatefulSet).await;
    // No other repository has this image, so the node reports its digest under this name.
    let app = app_with(json!({"image": "localhost:5000/app:alone", "imagePullPolicy": "Always"}));
    lab.deploy(and(app, json!({"replicas": 1}))).await;
    lab.govern(json!({})).await;
    lab.edit(json!({"template": {"metadata": {"labels": {"version": "1"}}}})).await;
    lab.rolled_out().await;
    lab.history().await.assert_in_place();
}

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::lab::{Kind::Deployment, Lab, Pod};

cluster_tests![
    counts_are_true_mid_rollout_and_revisions_stay_consecutive,
    a_crashing_image_runs_into_the_progress_deadline_and_a_hold_does_not,
    pause_holds_every_old_pod_and_lets_it_grow,
    scaling_timed_to_hit_a_move_adds_and_removes_only_what_was_asked,
    a_held_split_survives_scaling,
    scaling_to_zero_ends_the_hold,
    applying_the_manifest_again_changes_nothing,
    rollout_status_waits_after_a_quick_undo,
    a_crashing_pod_moves_so_that_an_undo_without_pitstop_replaces_it,
    what_would_add_an_outage_rolls_natively_with_a_warning,
    pods_behind_a_balancer_that_ignores_ready_roll_natively,
    a_recreate_deployment_is_held_whole_or_not_at_all,
    a_change_that_restarts_nothing_moves_the_pods_at_once,
];

/// Each ReplicaSet by its tag: the size, the pods that it counts, and the revision number.
async fn sets(lab: &Lab) -> BTreeMap<String, (u64, u64, String)> {
    let describe = |set: Value| {
        let tag = Pod(set["spec"]["template"].clone()).tag().to_owned();
        let revision = set["metadata"]["annotations"]["deployment.kubernetes.io/revision"]
            .as_str()
            .unwrap()
            .into();
        (
            tag,
            (
                set["spec"]["replicas"].as_u64().unwrap(),
                set["status"]["replicas"].as_u64().unwrap(),
                revision,
            ),
        )
    };
    lab.list("apps/v1", "ReplicaSet").await.into_iter().map(describe).collect()
}

async fn sets_become(lab: &Lab, expected: &[(&str, u64, &str)]) {
    let expected = expected
        .iter()
        .map(|(tag, size, revision)| (tag.to_string(), (*size, *size, revision.to_string())));
    let expected: BTreeMap<_, _> = expected.collect();
    lab.until(&format!("the sets {expected:?}"), async || sets(lab).await == expected).await;
}

async fn counts_are_true_mid_rollout_and_revisions_stay_consecutive() {
    let lab = Lab::start_with(
        Deployment,
        json!({"replicas": 4}),
        json!({"updateStrategy": {"partition": 1}}),
    )
    .await;
    lab.set_image("v2").await;
    lab.phase("Held").await;
    sets_become(&lab, &[("v1", 1, "1"), ("v2", 3, "2")]).await;
    let counts = async || {
        (lab.workload_status("replicas").await, lab.workload_status("updatedReplicas").await)
    };
    lab.until("true counts", async || counts().await == (4, 3)).await;
    for set in lab.list("apps/v1", "ReplicaSet").await {
        let owned =
            lab.pods().await.into_iter().filter(|pod| set["metadata"]["name"] == pod.owner());
        assert!(
            owned.into_iter().all(|pod| pod.tag() == Pod(set["spec"]["template"].clone()).tag())
        );
    }

    lab.kubectl("rollout undo {web}").await;
    lab.finishes_in_place_on("v1", 1).await;
    sets_become(&lab, &[("v1", 4, "3"), ("v2", 0, "2")]).await;
}

async fn progressing(lab: &Lab) -> Value {
    let conditions = lab.workload().await["status"]["conditions"].clone();
    conditions.as_array().unwrap().iter().find(|it| it["type"] == "Progressing").unwrap().clone()
}

async fn a_crashing_image_runs_into_the_progress_deadline_and_a_hold_does_not() {
    let lab = Lab::start(Deployment, json!({"updateStrategy": {"paused": true}})).await;
    lab.edit(json!({"progressDeadlineSeconds": 15})).await;
    lab.set_image("crash").await;
    lab.phase("Held").await;
    // As when the controller's first write of the rollout meets a conflict.
    let over = json!({"status": {"conditions": [{"type": "Progressing", "reason": "NewReplicaSetAvailable"}]}});
    lab.kubectl(&format!("patch {{web}} --subresource=status -p {over}")).await;
    let updated = |condition: &Value| {
        condition["lastUpdateTime"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    let held_since = jiff::Timestamp::now();
    lab.until("the hold to outlast the deadline", async || {
        let condition = progressing(&lab).await;
        assert_eq!(condition["status"], "True", "{condition}");
        updated(&condition).duration_since(held_since).as_secs() > 20
    })
    .await;

    lab.steer(json!({"paused": false})).await;
    lab.try_kubectl("rollout status {web} --timeout={patience}")
        .await
        .assert_refused("exceeded its progress deadline");
}

async fn pause_holds_every_old_pod_and_lets_it_grow() {
    let lab = Lab::start(Deployment, json!({"updateStrategy": {"partition": 2}})).await;
    lab.set_image("v2").await;
    lab.phase("Held").await;
    lab.kubectl("rollout pause {web}").await;
    lab.says("Held", "the Deployment is paused").await;
    lab.steer(json!({"partition": 0})).await;
    lab.kubectl("scale {web} --replicas=4").await;
    lab.running(&["v1", "v1", "v1", "v2"]).await;
    lab.says("Held", "the Deployment is paused").await;

    lab.forget().await;
    lab.kubectl("rollout resume {web}").await;
    lab.finishes_in_place_on("v2", 1).await;
}

async fn scaling_timed_to_hit_a_move_adds_and_removes_only_what_was_asked() {
    let lab = Lab::start_with(
        Deployment,
        json!({"replicas": 4}),
        json!({"updateStrategy": {"maxUnavailable": 1}}),
    )
    .await;
    let sets = lab.api("apps/v1", "ReplicaSet");
    // The first write of a move grows the target set.
    let at_move = async |size: u64, replicas: u64| {
        let has_grown = |set: &kube::api::DynamicObject| {
            Pod(set.data["spec"]["template"].clone()).tag() == "v2"
                && set.data["spec"]["replicas"].as_u64() >= Some(size)
        };
        let grown = kube::runtime::WatchStreamExt::applied_objects(kube::runtime::watcher(
            sets.clone(),
            Default::default(),
        ));
        futures::StreamExt::any(grown, |set| std::future::ready(has_grown(&set.unwrap()))).await;
        lab.edit(json!({"replicas": replicas})).await;
    };
    lab.set_image("v2").await;
    at_move(1, 5).await;
    at_move(3, 3).await;
    lab.finishes_on("v2").await;
    let history = lab.history().await;
    assert_eq!((history.created().len(), history.deleted().len(), history.most_pods()), (1, 2, 5));

    // A stale desired-replicas would make the controller ignore this.
    lab.forget().await;
    lab.set_image("v3").await;
    lab.finishes_in_place_on("v3", 1).await;
}

async fn a_held_split_survives_scaling() {
    let policy = json!({"updateStrategy": {"partition": "50%", "maxUnavailable": 2}});
    let lab = Lab::start_with(Deployment, json!({"replicas": 4}), policy).await;
    lab.set_image("v2").await;
    for replicas in [4, 8, 2, 4] {
        lab.kubectl(&format!("scale {{web}} --replicas={replicas}")).await;
        lab.running(&[vec!["v1"; replicas / 2], vec!["v2"; replicas / 2]].concat()).await;
        lab.phase("Held").await;
        assert_eq!(lab.workload().await["spec"]["replicas"], replicas);
    }
    lab.steer(json!({"partition": 0})).await;
    lab.finishes_on("v2").await;
    let history = lab.history().await;
    assert_eq!((history.created().len(), history.deleted().len()), (6, 6));
}

async fn scaling_to_zero_ends_the_hold() {
    let lab = Lab::start(Deployment, json!({"updateStrategy": {"paused": true}})).await;
    lab.set_image("v2").await;
    lab.phase("Held").await;
    lab.edit(json!({"replicas": 0})).await;
    lab.phase("Complete").await;
    lab.edit(json!({"replicas": 2})).await;
    assert!(lab.finishes_on("v2").await.iter().all(|pod| pod.restarts("app") == 0));
}

async fn applying_the_manifest_again_changes_nothing() {
    let lab = Lab::empty(Deployment).await;
    let manifest = |tag| {
        Deployment
            .manifest(crate::lab::app_with(json!({"image": crate::lab::image(tag)})))
            .to_string()
    };
    lab.kubectl_with("apply -f -", &manifest("v1")).await.assert_success();
    lab.rolled_out().await;
    lab.govern(json!({"updateStrategy": {"partition": 1}})).await;
    lab.kubectl_with("apply -f -", &manifest("v2")).await.assert_success();
    lab.pod_where("a pod in its turn", Pod::has_turn).await;

    let again =
        async |command: &str| lab.kubectl_with(&format!("{command} -f -"), &manifest("v2")).await;
    // A diff reads twice, and shows whatever a controller has written in between.
    let diff = async |command: &str| {
        let of_one_version = async || {
            Some(again(command).await).filter(|it| !it.stdout.contains("+  resourceVersion"))
        };
        lab.poll("a diff of one version", of_one_version).await.assert_success();
    };
    diff("diff").await;
    again("apply").await.assert_success();
    again("apply --server-side").await.assert_success();
    diff("diff --server-side").await;
    // This one reads and then writes, so it loses to any status update, with or without Pitstop.
    lab.phase("Held").await;
    lab.until("a replace", async || again("replace").await.success).await;
    diff("diff --server-side").await;
    lab.steer(json!({"partition": 0})).await;
    lab.finishes_in_place_on("v2", 1).await.assert_restarts("app", 1);
}

async fn rollout_status_waits_after_a_quick_undo() {
    // Undrained and slow to stop, the pod in flight looks Ready in the old set for a long time.
    let slow = "httpd -p 8080 -h /www; trap 'sleep 8; exit' TERM; sleep 3600 & wait";
    let mut spec = crate::lab::app_with(json!({"command": ["sh", "-c", slow]}));
    spec["template"]["spec"]["terminationGracePeriodSeconds"] = 15.into();
    let lab = Lab::start_with(
        Deployment,
        spec,
        json!({"drain": {"enabled": false}, "prePull": {"enabled": false}}),
    )
    .await;
    lab.set_image("v2").await;
    let hurt = lab.pod_where("a pod in flight", Pod::is_in_flight).await;
    // A patch that is undone before the kubelet acts on it restarts nothing.
    lab.until("the container to be stopped", async || !lab.events("Killing").await.is_empty())
        .await;
    lab.kubectl("rollout undo {web}").await;

    let pods = lab.finishes_on("v1").await;
    let after = pods.iter().find(|pod| pod.uid() == hurt.uid()).unwrap();
    assert!(
        after.restarts("app") > 0,
        "rollout status returned while the old container was stopping"
    );
    lab.history().await.assert_in_place();
}

async fn a_crashing_pod_moves_so_that_an_undo_without_pitstop_replaces_it() {
    let lab = Lab::start(Deployment, json!({})).await;
    lab.set_image("crash").await;
    sets_become(&lab, &[("v1", 2, "1"), ("crash", 1, "2")]).await;
    lab.enable(false).await;
    lab.kubectl("rollout undo {web}").await;
    lab.running(&["v1", "v1", "v1"]).await;
}

async fn what_would_add_an_outage_rolls_natively_with_a_warning() {
    let lab = Lab::start_with(Deployment, json!({"replicas": 1}), json!({})).await;
    lab.kubectl("set image {web} app=demo.local/app:v2").await.assert_warns("the only replica");
    lab.finishes_on("v2").await;
    let history = lab.history().await;
    assert_eq!((history.created().len(), history.most_down()), (1, 0));

    lab.edit(json!({"replicas": 2, "strategy": {"rollingUpdate": {"maxUnavailable": 0}}})).await;
    lab.finishes_on("v2").await;
    lab.forget().await;
    lab.kubectl("set image {web} app=demo.local/app:v3").await.assert_warns("maxUnavailable is 0");
    lab.finishes_on("v3").await;
    let history = lab.history().await;
    assert_eq!((history.created().len(), history.most_down()), (2, 0));

    lab.steer(json!({"maxUnavailable": 1})).await;
    lab.forget().await;
    lab.set_image("v1").await;
    lab.finishes_in_place_on("v1", 1).await;
}

async fn pods_behind_a_balancer_that_ignores_ready_roll_natively() {
    const GATE: &str = "target-health.elbv2.k8s.aws/web";
    let lab = Lab::empty(Deployment).await;
    let register = async |tag: &str| {
        lab.until("the balancer to take every pod", async || {
            let pods = lab.pods().await;
            for pod in pods.iter().filter(|pod| pod.condition(GATE).is_none()) {
                let healthy = kube::api::Patch::Strategic(
                    json!({"status": {"conditions": [{"type": GATE, "status": "True"}]}}),
                );
                lab.api("v1", "Pod")
                    .patch_status(pod.name(), &Default::default(), &healthy)
                    .await
                    .unwrap();
            }
            pods.len() == 3 && pods.iter().all(|pod| pod.tag() == tag && pod.is_up())
        })
        .await;
    };
    lab.apply(
        Deployment
            .manifest(json!({"template": {"spec": {"readinessGates": [{"conditionType": GATE}]}}})),
    )
    .await;
    register("v1").await;
    lab.govern(json!({})).await;

    lab.kubectl("set image {web} app=demo.local/app:v2").await.assert_warns("cannot be drained");
    register("v2").await;
    assert_eq!(lab.history().await.created().len(), 3);
}

async fn a_recreate_deployment_is_held_whole_or_not_at_all() {
    let spec = json!({"strategy": {"type": "Recreate"}});
    let lab = Lab::start_with(Deployment, spec, json!({"updateStrategy": {"partition": 1}})).await;
    lab.kubectl("set image {web} app=demo.local/app:v2").await.assert_warns("strategy is Recreate");
    lab.says("Held", "held whole").await;
    lab.until("the controller to try", async || {
        let workload = lab.workload().await;
        workload["status"]["observedGeneration"] == workload["metadata"]["generation"]
    })
    .await;
    lab.history().await.assert_in_place();

    lab.steer(json!({"partition": 0})).await;
    lab.finishes_on("v2").await;
    assert_eq!(lab.history().await.most_down(), 3);
}

async fn a_change_that_restarts_nothing_moves_the_pods_at_once() {
    let lab = Lab::start_with(
        Deployment,
        json!({"replicas": 6}),
        json!({"updateStrategy": {"maxUnavailable": 2}}),
    )
    .await;
    for version in ["2", "3"] {
        lab.edit(json!({"template": {"metadata": {"labels": {"version": version}}}})).await;
        let history = lab.finishes_in_place_on("v1", 0).await;
        history.assert_restarts("app", 0);
        assert!(history.current().iter().all(|pod| pod.label("version") == version));
    }
}

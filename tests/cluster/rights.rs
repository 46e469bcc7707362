//! What the two rights that could run any pod are for, and how far they reach.

use serde_json::{Value, json};

use crate::{
    lab::{Kind::Deployment, Lab, SYSTEM, and, image},
    restarts::apply_example,
};

cluster_tests![
    a_recreate_pod_keeps_its_device_and_its_cache_through_an_upgrade_and_an_undo,
    a_failed_migration_blocks_while_the_pods_serve,
];

async fn as_pitstop(lab: &Lab, command: &str, input: &Value) -> crate::lab::Output {
    let command = format!("{command} --dry-run=server --as system:serviceaccount:{SYSTEM}:pitstop");
    lab.kubectl_with(&command, &input.to_string()).await
}

async fn a_recreate_pod_keeps_its_device_and_its_cache_through_an_upgrade_and_an_undo() {
    let lab = Lab::empty(Deployment).await;
    let device = lab.offer_device(Some("1")).await;
    apply_example(&lab, "model-server", &[("nvidia.com/gpu", &device)]).await;
    let pod = lab.pods().await.remove(0);
    lab.exec(pod.name(), "echo weights >/models/large").await;

    lab.set_image("v2").await;
    lab.finishes_in_place_on("v2", 1).await;
    lab.kubectl("rollout undo {web}").await;
    lab.finishes_in_place_on("v1", 1).await.assert_restarts("app", 2);
    assert_eq!(lab.exec(pod.name(), "cat /models/large").await, "weights");
    let history = lab.kubectl("rollout history {web}").await.stdout;
    assert_eq!(
        Vec::from_iter(history.lines().filter_map(|it| it.split(' ').next()?.parse::<u8>().ok())),
        [2, 3]
    );

    let set = lab
        .list("apps/v1", "ReplicaSet")
        .await
        .into_iter()
        .find(|it| it["spec"]["replicas"] == 0)
        .unwrap();
    let set = and(
        set,
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "copy", "resourceVersion": null, "managedFields": null}}),
    );
    let create = async |more: Value| as_pitstop(&lab, "create -f -", &and(set.clone(), more)).await;
    create(json!({})).await.assert_success();
    for more in [json!({"spec": {"replicas": 1}}), json!({"metadata": {"ownerReferences": null}})] {
        create(more).await.assert_refused("only empty ReplicaSets");
    }

    // Kubernetes takes the sets for its own.
    lab.enable(false).await;
    create(json!({})).await.assert_refused("enabled namespaces");
    lab.set_image("v2").await;
    assert_ne!(lab.rolled_out().await[0].uid(), pod.uid());
    assert_eq!(lab.list("apps/v1", "ReplicaSet").await.len(), 2);
    lab.offer_device(None).await;
}

async fn a_failed_migration_blocks_while_the_pods_serve() {
    let lab = Lab::empty(Deployment).await;
    apply_example(&lab, "migration", &[]).await;
    let release = async |schema: &str| {
        let migrate = json!({"name": "migrate", "image": image("v2"), "env": [{"name": "SCHEMA", "value": schema}]});
        let containers = json!({"initContainers": [migrate], "containers": [{"name": "app", "image": image("v2")}]});
        lab.edit(json!({"template": {"spec": containers}})).await;
    };
    release("0").await;
    lab.says("Blocked", "container \"migrate\"").await;
    let history = lab.history().await;
    assert!(history.most_down() == 0 && history.states().all(|pod| pod.tag() == "v1"));

    release("2").await;
    lab.finishes_in_place_on("v2", 1).await.assert_restarts("app", 1);
    let pods = lab.pods().await;
    for pod in &pods {
        assert_eq!(lab.exec(pod.name(), "cat /data/applied").await, "1\n2");
    }

    // Pitstop patches, and kubectl can only replace.
    lab.kubectl("create role writer --verb=update --resource=pods/ephemeralcontainers").await;
    lab.kubectl(&format!(
        "create rolebinding writer --role=writer --serviceaccount={SYSTEM}:pitstop"
    ))
    .await;
    let twin = and(
        pods[0].spec_of("migrate").clone(),
        json!({"name": "pitstop-rerun-9", "resources": null}),
    );
    let add = async |more: Value| {
        let mut pod = lab.find("v1", "Pod", pods[0].name()).await.unwrap();
        pod["spec"]["ephemeralContainers"].as_array_mut().unwrap().push(and(twin.clone(), more));
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}/ephemeralcontainers?dryRun=All",
            lab.namespace,
            pods[0].name()
        );
        let command =
            format!("replace --raw {path} -f - --as system:serviceaccount:{SYSTEM}:pitstop");
        lab.kubectl_with(&command, &pod.to_string()).await
    };
    lab.until("a twin to be admitted", async || add(json!({})).await.success).await;
    let secret =
        json!({"name": "SCHEMA", "valueFrom": {"secretKeyRef": {"name": "any", "key": "any"}}});
    for more in [
        json!({"command": ["sh"]}),
        json!({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}),
        json!({"env": [secret]}),
        json!({"targetContainerName": "app"}),
    ] {
        add(more).await.assert_refused("one of the pod's own init containers");
    }
}

use serde_json::{Value, json};

use crate::lab::{
    Kind::{Deployment, StatefulSet},
    Lab, Pod, and, container, image, meshed, webhook,
};

cluster_tests![
    a_sidecar_is_upgraded_in_order_across_workloads_and_namespaces,
    image_and_cpu_go_in_place_and_env_only_to_new_pods,
    on_host_a_container_injected_after_pitstop_gets_the_completed_image,
    a_second_claim_is_refused_and_deleting_an_upgrade_reopens_its_gates,
];

fn proxy_tag(pod: &Pod) -> &str {
    pod.spec_of("proxy")["image"].as_str().unwrap().rsplit(':').next().unwrap()
}

/// Ready pods with a proxy, and no policy.
async fn deploy(lab: &Lab, spec: Value) {
    lab.deploy(and(json!({"template": meshed(lab)}), spec)).await;
    lab.forget().await;
}

async fn a_sidecar_is_upgraded_in_order_across_workloads_and_namespaces() {
    let (first, second) = (Lab::empty(Deployment).await, Lab::empty(StatefulSet).await);
    let template = meshed(&first);
    let native = and(container("proxy", "v1"), json!({"restartPolicy": "Always"}));
    let setup = json!({"name": "proxy-init", "image": image("v1"), "command": ["true"]});
    let bare = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}, "spec": {"initContainers": [setup, native], "containers": [container("app", "v1")]}});
    first.apply(and(template.clone(), bare)).await;
    let spec = json!({"replicas": 2, "template": template});
    tokio::join!(first.deploy(spec.clone()), second.deploy(spec));
    let (ours, theirs) = (first.running(&["v1"; 3]).await, second.running(&["v1"; 2]).await);
    let order = [
        (&second, &theirs[0]),
        (&first, &ours[2]),
        (&first, &ours[0]),
        (&second, &theirs[1]),
        (&first, &ours[1]),
    ];
    for (place, (lab, pod)) in order.iter().enumerate() {
        lab.label_pod(pod.name(), "wave", &(9 - place).to_string()).await;
        lab.forget().await;
    }

    let strategy = |partition| json!({"updateStrategy": {"partition": partition, "priorityStrategy": {"orderPriority": [{"orderedKey": "wave"}]}}});
    first.upgrade_proxy("v2", json!({}), strategy(5)).await;
    first.sidecar_says("Held", "partition is 5").await;
    let plan = crate::lab::run(
        env!("CARGO_BIN_EXE_pitstop"),
        &format!("plan -n {} -o json", first.namespace),
        "",
    )
    .await;
    let plan: Value = plan.assert_success().stdout.parse().unwrap();
    let ours = plan["rollouts"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == *first.namespace)
        .unwrap();
    assert_eq!(
        ours["order"],
        json!(order.map(|(lab, pod)| json!({"namespace": lab.namespace, "name": pod.name()})))
    );

    first.upgrade_proxy("v2", json!({}), strategy(0)).await;
    assert_eq!(first.sidecar_says("Complete", "").await["updated"], 5);
    let mut turns = Vec::new();
    for (lab, before) in order {
        let history = lab.history().await;
        history.assert_in_place();
        let states: Vec<_> = history.states().filter(|pod| pod.uid() == before.uid()).collect();
        let (after, last_in_turn) =
            (states.last().unwrap(), states.iter().rfind(|pod| pod.has_turn()).unwrap());
        assert_eq!((proxy_tag(after), after.restarts("proxy")), ("v2", 1));
        assert_eq!(after.status_of("app")["containerID"], before.status_of("app")["containerID"]);
        turns.extend([
            states.iter().find(|pod| pod.is_gated()).unwrap().version(),
            last_in_turn.version(),
        ]);
    }
    assert!(turns.is_sorted(), "the turns overlapped or were out of order: {turns:?}");
}

async fn image_and_cpu_go_in_place_and_env_only_to_new_pods() {
    let lab = Lab::empty(StatefulSet).await;
    let mut template = meshed(&lab);
    template["spec"]["containers"][1]["resources"] = json!({"requests": {"cpu": "5m"}});
    deploy(&lab, json!({"replicas": 2, "template": template})).await;
    let cpu = json!({"resources": {"requests": {"cpu": "20m"}}});
    lab.upgrade_proxy("v2", cpu.clone(), json!({})).await;
    lab.sidecar_says("Complete", "").await;
    let history = lab.history().await;
    history.assert_restarts("proxy", 1);
    assert!(
        history
            .current()
            .iter()
            .all(|pod| pod.status_of("proxy")["resources"]["requests"]["cpu"] == "20m")
    );

    lab.forget().await;
    let env = json!([{"name": "PORT", "value": "9090"}, {"name": "NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    lab.upgrade_proxy("v3", and(cpu, json!({"env": env})), json!({})).await;
    assert_eq!(
        lab.sidecar_says("Complete", "spec.containers[proxy].env[NAME] differs").await["notUpgradable"],
        2
    );
    assert!(lab.history().await.states().all(|pod| proxy_tag(pod) == "v2" && !pod.has_turn()));

    let dry_run = "create --dry-run=server -o json -f -";
    let pod =
        and(meshed(&lab), json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "new"}}))
            .to_string();
    lab.until("new pods to get it", async || {
        lab.kubectl_with(dry_run, &pod).await.stdout.contains("app:v3")
    })
    .await;
    lab.edit(json!({"replicas": 3})).await;
    let added = lab.running(&["v1"; 3]).await.remove(2);
    assert_eq!(
        (proxy_tag(&added), added.spec_of("proxy")["env"].as_array().unwrap().len()),
        ("v3", 2)
    );
    lab.until("it to count as updated", async || {
        lab.sidecar_says("Complete", "").await["updated"] == 1
    })
    .await;
}

async fn on_host_a_container_injected_after_pitstop_gets_the_completed_image() {
    let lab = Lab::empty(Deployment).await;
    // Webhooks run in the order of their configurations' names, and this one's sorts after "pitstop".
    webhook::on_create(&lab, |pod| match pod["spec"]["restartPolicy"].as_str() {
        Some("Never") => json!([]),
        _ => {
            json!([{"op": "add", "path": "/spec/containers/0", "value": container("proxy", "v1")}])
        }
    })
    .await;
    lab.deploy(json!({"replicas": 1, "template": {"metadata": meshed(&lab)["metadata"]}})).await;
    lab.upgrade_proxy("v2", json!({}), json!({})).await;
    lab.sidecar_says("Complete", "").await;

    lab.edit(json!({"replicas": 2})).await;
    let pods = lab.running(&["v1"; 2]).await;
    let mut proxies: Vec<_> =
        pods.iter().map(|pod| (proxy_tag(pod), pod.restarts("proxy"))).collect();
    proxies.sort();
    assert_eq!(proxies, [("v2", 0), ("v2", 1)]);
}

async fn a_second_claim_is_refused_and_deleting_an_upgrade_reopens_its_gates() {
    let lab = Lab::empty(Deployment).await;
    deploy(&lab, json!({"replicas": 2})).await;
    lab.upgrade_proxy("v2", json!({}), json!({"drain": {"seconds": 3600}})).await;
    let selector = json!({"matchLabels": {"mesh": lab.namespace, "tier": "web"}});
    let spec =
        json!({"selector": selector, "containers": [{"name": "proxy", "image": image("v3")}]});
    let rival = json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": "SidecarUpgrade", "metadata": {"name": "rival"}, "spec": spec});
    lab.kubectl_with("apply -f -", &rival.to_string())
        .await
        .assert_refused("claims container \"proxy\" too");

    lab.pod_where("a drained pod", Pod::is_gated).await;
    lab.delete("pitstop.dev/v1alpha1", "SidecarUpgrade", &lab.namespace).await;
    lab.pods_where("every pod in service", |pods| {
        pods.iter().all(|pod| pod.is_up() && !pod.has_turn())
    })
    .await;
    lab.until("the ledger to go", async || {
        lab.list("pitstop.dev/v1alpha1", "UpgradeLedger").await.is_empty()
    })
    .await;
    lab.history().await.assert_restarts("proxy", 0);

    let containers = json!([{"name": "pull-0", "image": image("v1"), "command": ["/dev/null"]}]);
    let marks = json!({"labels": {"pitstop.dev/puller": "true"}, "annotations": {"pitstop.dev/pulls-for": format!("SidecarUpgrade/{}", lab.namespace)}});
    let spec = json!({"restartPolicy": "Never", "containers": containers});
    lab.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": and(marks, json!({"name": "pitstop-pull-left"})), "spec": spec})).await;
    lab.until("its last puller to go", async || {
        lab.find("v1", "Pod", "pitstop-pull-left").await.is_none()
    })
    .await;
}

//! Changes other than a regular container's image.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    every_kind::rank_pods,
    lab::{
        Kind::{self, Deployment, StatefulSet},
        Lab, Pod, and, app_with, container, image, webhook,
    },
    pulls::publish,
};

cluster_tests!(for deployment: Deployment => [
    a_resize_restarts_nothing_and_changes_the_cgroup,
    an_env_change_keeps_the_order_and_stops_at_the_partition,
]);
cluster_tests![
    a_native_sidecar_changes_alone_or_before_the_app,
    what_this_kubernetes_cannot_do_in_place_replaces_the_pod,
    a_reload_reaches_the_pod_and_again_after_a_restart,
    a_checksum_recreates_alone_and_goes_in_place_with_an_image,
    on_host_an_injected_container_is_untouched,
    a_resize_lands_before_the_image_and_one_restart_reads_the_new_label,
    a_resize_that_restarts_its_container_is_drained,
    on_host_a_container_restarts_under_its_new_limit,
    a_resize_that_cannot_be_done_blocks_with_its_reason,
    a_single_replica_is_replaced_with_a_surge_when_its_resize_is_refused,
    a_pod_whose_node_is_too_full_is_replaced,
];

const READ_LIMIT: &str =
    "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null";

/// A container that runs `script` before it serves, with a volume that outlives it at /scratch.
fn scripted(script: &str) -> Value {
    let command = format!("{script}; trap exit TERM; httpd -f -p 8080 -h /www & wait");
    let app = app_with(
        json!({"command": ["sh", "-c", command], "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}),
    );
    and(app, json!({"template": {"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}}}))
}

fn started_at(pod: &Pod, container: &str) -> Timestamp {
    pod.status_of(container)["state"]["running"]["startedAt"].as_str().unwrap().parse().unwrap()
}

/// They change with no restart.
fn resources(cpu: &str, memory: &str) -> Value {
    let policy = |it| json!({"resourceName": it, "restartPolicy": "NotRequired"});
    let resources = json!({"requests": {"cpu": "5m", "memory": "16Mi"}, "limits": {"cpu": cpu, "memory": memory}});
    json!({"resources": resources, "resizePolicy": (["cpu", "memory"].map(policy))})
}

async fn memory_limit(lab: &Lab, pod: &str) -> u64 {
    lab.exec(pod, &format!("{READ_LIMIT}; true")).await.parse::<u64>().unwrap() >> 20
}

async fn a_resize_restarts_nothing_and_changes_the_cgroup(kind: Kind) {
    let lab = Lab::start_with(kind, app_with(resources("500m", "64Mi")), json!({})).await;
    let pods = lab.pods().await;
    let by_hand =
        r#"{"spec":{"containers":[{"name":"app","resources":{"requests":{"memory":"24Mi"}}}]}}"#;
    lab.kubectl(&format!("patch pod {} --subresource=resize -p {by_hand}", pods[1].name())).await;

    lab.edit_app(resources("600m", "96Mi")).await;
    for pod in lab.rolled_out().await {
        assert_eq!(
            pod.status_of("app")["resources"]["limits"],
            json!({"cpu": "600m", "memory": "96Mi"})
        );
    }
    let history = lab.finishes_in_place_on("v1", 0).await;
    history.assert_restarts("app", 0);
    assert_eq!(memory_limit(&lab, pods[0].name()).await, 96);
    assert_eq!(history.current()[1].spec_of("app")["resources"]["requests"]["memory"], "24Mi");

    lab.delete("v1", "Pod", pods[0].name()).await;
    let successor =
        lab.pod_where("a new pod", |new| pods.iter().all(|old| old.uid() != new.uid())).await;
    assert_eq!(successor.spec_of("app")["resources"], resources("600m", "96Mi")["resources"]);
}

async fn an_env_change_keeps_the_order_and_stops_at_the_partition(kind: Kind) {
    let lab = Lab::start(kind, json!({"updateStrategy": {"partition": 2}})).await;
    let order = rank_pods(&lab).await;
    lab.kubectl("set env {web} MODE=new").await.assert_warns("in the policy's order");
    lab.says("Held", "partition is 2").await;
    let canary = lab.pod_where("the new pod", |pod| pod.env("MODE").is_some() && pod.is_up()).await;
    assert_eq!(lab.history().await.deleted(), order[..1]);

    // The canary now differs only by its image, and the others by their env too.
    lab.steer(json!({"paused": true})).await;
    lab.set_image("v2").await;
    lab.steer(json!({"paused": false, "partition": 0})).await;
    let pods = lab.finishes_on("v2").await;
    assert!(pods.iter().any(|pod| pod.uid() == canary.uid() && pod.restarts("app") == 1));
    let history = lab.history().await;
    assert_eq!((history.deleted(), history.created().len()), (order, 3));
    assert!(
        history.most_down() <= 1 && history.most_pods() == if kind == Deployment { 4 } else { 3 }
    );
}

async fn a_native_sidecar_changes_alone_or_before_the_app() {
    let sidecar = and(container("proxy", "v1"), json!({"restartPolicy": "Always"}));
    let lab = Lab::start_with(
        StatefulSet,
        json!({"replicas": 2, "template": {"spec": {"initContainers": [sidecar]}}}),
        json!({}),
    )
    .await;
    let before = lab.pods().await;
    lab.kubectl("set image {web} proxy=demo.local/app:v2").await;
    for (before, after) in before.iter().zip(lab.finishes_on("v1").await) {
        assert_eq!(after.status_of("app")["containerID"], before.status_of("app")["containerID"]);
        assert!(after.status_of("proxy")["image"].as_str().unwrap().contains("v2"));
    }

    lab.kubectl("set image {web} proxy=demo.local/app:v3 app=demo.local/app:v3").await;
    let history = lab.finishes_in_place_on("v3", 1).await;
    history.assert_restarts("proxy", 2);
    for pod in history.states().filter(|pod| pod.tag() == "v3") {
        let proxy = pod.status_of("proxy");
        assert!(proxy["image"] == *image("v3") && proxy["ready"] == true, "{}", pod.0);
    }
    assert!(history.current().iter().all(|pod| started_at(pod, "proxy") <= started_at(pod, "app")));
}

async fn what_this_kubernetes_cannot_do_in_place_replaces_the_pod() {
    let sidecar = and(container("proxy", "v1"), json!({"restartPolicy": "Always"}));
    let spec = json!({"replicas": 1, "template": {"spec": {"initContainers": [sidecar]}}});
    let spec = and(app_with(resources("500m", "64Mi")), spec);
    let lab = Lab::start_with(StatefulSet, spec, json!({})).await;
    let version: Value = lab.kubectl("version -o json").await.stdout.parse().unwrap();
    let minor: u32 = version["serverVersion"]["minor"].as_str().unwrap().parse().unwrap();
    let changes = [
        (32, "set image {web} proxy=demo.local/app:v2"),
        (33, "set resources {web} -c app --limits=cpu=600m"),
    ];
    for (from, command) in changes {
        let before = lab.pods().await.remove(0);
        let answer = lab.kubectl(command).await;
        let after = lab.finishes_on("v1").await.remove(0);
        assert_eq!(after.uid() == before.uid(), minor >= from, "{command}");
        if minor < from {
            answer.assert_warns(&format!("Kubernetes 1.{from}"));
        }
    }
    let pod = lab.pods().await.remove(0);
    assert_eq!(pod.spec_of("app")["resources"], resources("600m", "64Mi")["resources"]);
    assert_eq!(pod.status_of("proxy")["image"], image("v2"));
}

async fn a_reload_reaches_the_pod_and_again_after_a_restart() {
    let handler = r#"mkdir /www/cgi-bin; printf '#!/bin/sh\nhead -c $CONTENT_LENGTH >/tmp/level; echo; echo' >/www/cgi-bin/level; chmod +x /www/cgi-bin/level"#;
    let mut spec = and(scripted(handler), json!({"replicas": 2}));
    let app = &mut spec["template"]["spec"]["containers"][0];
    (app["args"], app["ports"]) =
        (json!(["--log.level=info"]), json!([{"name": "http", "containerPort": 8080}]));
    let reload = json!({"name": "log-level", "http": {"port": "http", "path": "/cgi-bin/level"}});
    let rule = json!({"containers": ["app"], "field": "args", "prefixes": ["--log.level"], "treatAs": "Reload", "reload": reload});
    let lab = Lab::start_with(StatefulSet, spec, json!({"changeRules": [rule]})).await;

    lab.edit_app(json!({"args": ["--log.level=debug"]})).await;
    for pod in lab.rolled_out().await {
        assert_eq!(lab.exec(pod.name(), "cat /tmp/level").await, "--log.level=debug");
        assert_eq!(
            pod.0["metadata"]["annotations"]["reload.pitstop.dev/log-level"],
            "--log.level=debug"
        );
    }
    lab.finishes_in_place_on("v1", 0).await.assert_restarts("app", 0);

    lab.try_kubectl("exec web-0 -- kill 1").await;
    lab.pod_where("the restart", |pod| pod.restarts("app") == 1 && pod.is_up()).await;
    lab.until("the second reload", async || {
        lab.exec("web-0", "cat /tmp/level; true").await == "--log.level=debug"
    })
    .await;
}

async fn a_checksum_recreates_alone_and_goes_in_place_with_an_image() {
    let lab = Lab::empty(StatefulSet).await;
    let configure = async |level: &str| {
        lab.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "data": {"level": level}})).await;
        json!({"template": {"metadata": {"annotations": {"checksum/config": level}}}})
    };
    let mut spec = and(
        scripted("cat /scratch/level >/tmp/read"),
        and(configure("one").await, json!({"replicas": 2})),
    );
    spec["template"]["spec"]["volumes"] =
        json!([{"name": "scratch", "configMap": {"name": "web"}}]);
    lab.deploy(spec).await;
    lab.govern(json!({})).await;

    let new_image =
        json!({"template": {"spec": {"containers": [{"name": "app", "image": image("v2")}]}}});
    lab.edit(and(configure("two").await, new_image)).await;
    for pod in lab.finishes_in_place_on("v2", 1).await.current() {
        assert_eq!(lab.exec(pod.name(), "cat /tmp/read").await, "two");
    }

    lab.edit(configure("three").await).await;
    lab.finishes_on("v2").await;
    assert_eq!(lab.history().await.created().len(), 2);
}

async fn on_host_an_injected_container_is_untouched() {
    let lab = Lab::empty(Deployment).await;
    webhook::on_create(
        &lab,
        |_| json!([{"op": "add", "path": "/spec/containers/0", "value": container("mesh", "v1")}]),
    )
    .await;
    lab.deploy(and(app_with(resources("500m", "64Mi")), json!({"replicas": 2}))).await;
    lab.govern(json!({})).await;
    let injected = lab.pods().await[0].0["spec"]["containers"][0].clone();

    lab.set_image("v2").await;
    lab.finishes_on("v2").await;
    lab.edit_app(resources("700m", "64Mi")).await;
    let history = lab.finishes_in_place_on("v2", 1).await;
    history.assert_restarts("mesh", 0);
    let pod = &history.current()[0];
    assert_eq!(
        (&pod.0["spec"]["containers"][0], &pod.spec_of("app")["resources"]["limits"]["cpu"]),
        (&injected, &json!("700m"))
    );
}

async fn a_resize_lands_before_the_image_and_one_restart_reads_the_new_label() {
    let label = |version: &str| json!({"replicas": 2, "template": {"metadata": {"labels": {"version": version}}}});
    let env = json!({"env": [{"name": "VERSION", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['version']"}}}]});
    let lab = Lab::start_with(
        StatefulSet,
        and(app_with(and(resources("500m", "64Mi"), env)), label("1")),
        json!({}),
    )
    .await;

    let app = and(resources("800m", "64Mi"), json!({"name": "app", "image": image("v2")}));
    lab.edit(and(label("2"), json!({"template": {"spec": {"containers": [app]}}}))).await;
    let history = lab.finishes_in_place_on("v2", 1).await;
    history.assert_restarts("app", 1);
    assert!(history.states().all(
        |pod| pod.tag() == "v1" || pod.status_of("app")["resources"]["limits"]["cpu"] != "500m"
    ));
    assert_eq!(lab.exec("web-0", "echo $VERSION").await, "2");
}

async fn a_resize_that_restarts_its_container_is_drained() {
    let restarting =
        json!({"resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]});
    let spec = and(app_with(and(resources("500m", "64Mi"), restarting)), json!({"replicas": 2}));
    let lab = Lab::start_with(StatefulSet, spec, json!({})).await;
    lab.edit_app(json!({"resources": {"limits": {"memory": "48Mi"}}})).await;
    let history = lab.finishes_in_place_on("v1", 1).await;
    history.assert_restarts("app", 1);
    assert_eq!((history.drains("web-0"), memory_limit(&lab, "web-0").await), (1, 48));
}

async fn on_host_a_container_restarts_under_its_new_limit() {
    let lab = Lab::empty(StatefulSet).await;
    let limited = |memory| json!({"resources": {"limits": {"memory": memory}}});
    let mut spec = and(scripted(&format!("{READ_LIMIT} >/tmp/limit")), json!({"replicas": 1}));
    let app = and(limited("64Mi"), json!({"image": publish(&lab, "v1").await}));
    json_patch::merge(&mut spec["template"]["spec"]["containers"][0], &app);
    lab.deploy(spec).await;
    lab.govern(json!({})).await;

    lab.edit_app(limited("48Mi")).await;
    let history = lab.finishes_in_place_on("v1", 1).await;
    history.assert_restarts("app", 1);
    let read = lab.exec("web-0", "cat /tmp/limit").await;
    assert_eq!((history.drains("web-0"), read), (1, (48 << 20).to_string()));
}

async fn a_resize_that_cannot_be_done_blocks_with_its_reason() {
    let hog = "head -c 20000000 /dev/zero >/dev/shm/hog";
    let mut spec = scripted(hog);
    spec["template"]["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": "5m", "memory": "8Mi"}, "limits": {"memory": "64Mi"}});
    spec["template"]["spec"]["containers"][0]["resizePolicy"] =
        resources("1", "1")["resizePolicy"].take();
    let lab = Lab::start_with(StatefulSet, spec, json!({"fallback": {"action": "Block"}})).await;
    let request =
        |resource: &str, amount: &str| json!({"resources": {"requests": {resource: amount}}});
    lab.edit_app(request("memory", "10Mi")).await;
    lab.finishes_in_place_on("v1", 0).await;

    for (edit, reason) in [
        (and(request("cpu", "500"), json!({"image": image("v2")})), "Infeasible"),
        (json!({"resources": {"limits": {"memory": "12Mi"}}}), "memory"),
    ] {
        lab.forget().await;
        lab.edit_app(edit).await;
        lab.says("Blocked", reason).await;
        assert_eq!(lab.history().await.order_of(Pod::has_turn), ["web-2"]);
        lab.kubectl("rollout undo {web}").await;
        lab.finishes_in_place_on("v1", 0).await.assert_restarts("app", 0);
    }

    let guaranteed = "set resources {web} --requests=cpu=200m,memory=64Mi --limits=cpu=200m,memory=64Mi --dry-run=server";
    lab.kubectl(guaranteed).await.assert_warns("the QoS class goes from Burstable to Guaranteed");
}

async fn a_pod_whose_node_is_too_full_is_replaced() {
    let requesting = |memory: String| json!({"resources": {"requests": {"memory": memory}}});
    let lab = Lab::start_with(
        StatefulSet,
        app_with(requesting("16Mi".into())),
        json!({"fallback": {"after": "20s"}}),
    )
    .await;
    let before = lab.pods().await;
    let is_alone =
        |pod: &&Pod| before.iter().filter(|other| other.node() == pod.node()).count() == 1;
    let full = before.iter().find(is_alone).unwrap_or(&before[0]).node();
    let allocatable =
        lab.find("v1", "Node", full).await.unwrap()["status"]["allocatable"]["memory"].clone();
    let share = |percent: u64| {
        format!(
            "{}Ki",
            allocatable.as_str().unwrap().trim_end_matches("Ki").parse::<u64>().unwrap() * percent
                / 100
        )
    };
    let filler = json!({"nodeName": full, "containers": [and(container("app", "v1"), requesting(share(75)))]});
    lab.apply(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "filler"}, "spec": filler}),
    )
    .await;
    lab.kubectl("wait --for=condition=Ready pod/filler --timeout={patience}").await;

    lab.edit_app(requesting(share(30))).await;
    lab.says("Blocked", "Deferred").await;
    for (before, after) in before.iter().zip(lab.finishes_on("v1").await) {
        assert_eq!(
            (after.uid() != before.uid(), after.restarts("app")),
            (before.node() == full, 0)
        );
    }
    assert_eq!(lab.history().await.most_down(), 1);
}

async fn a_single_replica_is_replaced_with_a_surge_when_its_resize_is_refused() {
    let spec = and(app_with(resources("500m", "64Mi")), json!({"replicas": 1}));
    let lab = Lab::start_with(Deployment, spec, json!({"fallback": {"after": "3s"}})).await;
    // The pod now asks for more than the next template lets it have.
    let by_hand =
        r#"{"spec":{"containers":[{"name":"app","resources":{"requests":{"memory":"60Mi"}}}]}}"#;
    lab.kubectl(&format!(
        "patch pod {} --subresource=resize -p {by_hand}",
        lab.pods().await[0].name()
    ))
    .await;

    lab.edit_app(resources("500m", "32Mi")).await;
    let pods = lab.finishes_on("v1").await;
    assert_eq!(memory_limit(&lab, pods[0].name()).await, 32);
    let history = lab.history().await;
    assert_eq!((history.created().len(), history.most_down()), (1, 0));
}

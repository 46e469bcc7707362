//! Steps, steering, topology and selectors.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::lab::{Kind, Lab, Pod, and, app_with, image, meshed};

cluster_tests![
    each_release_stops_at_its_canary_while_the_policy_is_reapplied,
    a_canary_that_crashes_in_its_soak_stops_the_rollout_until_an_undo,
    the_canary_goes_at_once_when_every_pod_is_broken,
    replaced_pods_keep_to_the_steps,
    pause_holds_one_release_and_resume_goes_on,
    a_stateful_set_never_has_pods_down_in_two_zones,
    a_new_leader_goes_last,
    fifty_deployments_upgrade_at_once_and_a_broken_one_holds_up_no_other,
    a_target_wins_over_selectors_and_the_older_selector_over_the_newer,
    a_sidecar_upgrade_has_steps_zones_and_hooks,
];

const API: &str = "pitstop.dev/v1alpha1";
const ZONE: &str = "topology.kubernetes.io/zone";

async fn each_release_stops_at_its_canary_while_the_policy_is_reapplied() {
    let steps =
        json!({"steps": [{"upgrade": 1, "approval": true}, {"upgrade": "60%", "approval": true}]});
    let lab = Lab::empty(Kind::Deployment).await;
    lab.deploy(json!({})).await;
    let manifest = lab.kind.policy(steps);
    let reapply =
        async || lab.kubectl_with("apply --server-side -f -", &manifest.to_string()).await;
    reapply().await.assert_warns("Helm and Flux");
    lab.phase("Complete").await;
    lab.forget().await;
    let stops_at = async |step: u32, tags: [&str; 3]| {
        reapply().await.assert_success();
        let status = lab.says("Held", &format!("step {step} waits for approval")).await;
        assert_eq!(lab.tags().await, tags);
        reapply().await.assert_success();
        status
    };

    lab.set_image("v2").await;
    let status = stops_at(1, ["v1", "v1", "v2"]).await;
    let revision = status["workloads"][0]["revision"].as_str().unwrap();
    lab.kubectl(&format!(
        "annotate upgradepolicy web --overwrite pitstop.dev/promote={revision}:1"
    ))
    .await;
    stops_at(2, ["v1", "v2", "v2"]).await;
    assert!(lab.pitstop("promote web").await.stdout.contains("promoted past step 2"));
    lab.finishes_on("v2").await;

    lab.set_image("v3").await;
    stops_at(1, ["v2", "v2", "v3"]).await;
    lab.pitstop("promote web --full").await;
    lab.finishes_in_place_on("v3", 1).await;

    // A template that was promoted once has its canary again.
    lab.set_image("v2").await;
    stops_at(1, ["v2", "v3", "v3"]).await;
    let policy = lab.find(API, "UpgradePolicy", "web").await.unwrap();
    assert_eq!(
        (&policy["spec"], &policy["metadata"]["generation"]),
        (&manifest["spec"], &json!(1))
    );
}

async fn a_canary_that_crashes_in_its_soak_stops_the_rollout_until_an_undo() {
    let script = "trap exit TERM; httpd -p 8080 -h /www; while ! test -e /tmp/crash; do sleep 1; done; exit 1";
    let spec = app_with(json!({"command": ["sh", "-c", script]}));
    let lab =
        Lab::start_with(Kind::Deployment, spec, json!({"steps": [{"upgrade": 1, "soak": "1h"}]}))
            .await;
    lab.set_image("v2").await;
    lab.says("Held", "step 1 soaks until").await;
    let canary = lab.pod_where("the canary", |pod| pod.tag() == "v2").await;
    lab.exec(canary.name(), "touch /tmp/crash").await;

    let canary =
        lab.pod_where("it to be back", |pod| pod.restarts("app") == 2 && pod.is_up()).await;
    lab.says("Blocked", &format!("pod {:?} restarted in step 1", canary.name())).await;
    let record: Value = canary.0["metadata"]["annotations"]["pitstop.dev/upgrade"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(
        record["restarts"],
        json!({"app": 1}),
        "only one of the two restarts was an upgrade"
    );
    assert_eq!(lab.tags().await, ["v1", "v1", "v2"]);
    lab.kubectl("rollout undo {web}").await;
    lab.finishes_in_place_on("v1", 1).await;
}

async fn the_canary_goes_at_once_when_every_pod_is_broken() {
    let lab = Lab::empty(Kind::Deployment).await;
    lab.apply(lab.kind.manifest(app_with(json!({"image": image("crash")})))).await;
    let steps = json!([{"upgrade": 1, "soak": "2s"}, {"upgrade": 2, "approval": true}]);
    lab.apply(lab.kind.policy(json!({"steps": steps}))).await;
    lab.pods_where("three crashes", |pods| {
        pods.iter().filter(|pod| pod.restarts("app") > 0).count() == 3
    })
    .await;
    lab.forget().await;
    lab.set_image("v2").await;
    lab.says("Held", "step 2 waits for approval").await;
    assert_eq!(lab.tags().await, ["crash", "v2", "v2"]);
    lab.history().await.assert_in_place();
}

async fn replaced_pods_keep_to_the_steps() {
    let lab =
        Lab::start(Kind::Deployment, json!({"steps": [{"upgrade": 1, "approval": true}]})).await;
    lab.edit_app(json!({"env": [{"name": "MODE", "value": "new"}]})).await;
    lab.says("Held", "step 1 waits for approval").await;
    assert_eq!(lab.history().await.created().len(), 1);
    lab.pitstop("promote web").await;
    assert!(lab.finishes_on("v1").await.iter().all(|pod| pod.env("MODE") == Some("new")));
}

async fn pause_holds_one_release_and_resume_goes_on() {
    // No pod can stop until its condition is set, so the pause comes in time.
    let hooks = json!({"beforeStop": {"condition": "example.com/go"}});
    let lab = Lab::start(Kind::StatefulSet, json!({"hooks": hooks})).await;
    assert!(lab.pitstop("pause web").await.stdout.contains("no rollout is under way"));
    lab.set_image("v2").await;
    lab.pitstop("pause web").await;
    lab.says("Held", "paused until `pitstop resume`").await;
    lab.running(&["v1", "v1", "v1"]).await;
    lab.pitstop("resume web").await;
    lab.says("Upgrading", "beforeStop").await;

    lab.pitstop("pause web").await;
    lab.says("Held", "paused").await;
    lab.amend(json!({"hooks": null})).await;
    lab.set_image("v3").await;
    lab.finishes_in_place_on("v3", 1).await.assert_restarts("app", 1);
}

async fn zones(lab: &Lab) -> BTreeMap<String, String> {
    let nodes = lab.list("v1", "Node").await;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    nodes
        .iter()
        .map(|it| (text(&it["metadata"]["name"]), text(&it["metadata"]["labels"][ZONE])))
        .collect()
}

fn over_zones(spec: Value) -> Value {
    let spread = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "web"}}});
    and(spec, json!({"template": {"spec": {"topologySpreadConstraints": [spread]}}}))
}

async fn a_stateful_set_never_has_pods_down_in_two_zones() {
    let spec = over_zones(json!({"replicas": 6, "podManagementPolicy": "Parallel"}));
    let policy = json!({"topology": {"nodeLabel": ZONE, "order": ["c"]}, "updateStrategy": {"maxUnavailable": 3}});
    let lab = Lab::start_with(Kind::StatefulSet, spec, policy).await;
    let zones = zones(&lab).await;
    let zone_of: BTreeMap<_, _> =
        lab.pods().await.iter().map(|pod| (pod.name().to_owned(), &*zones[pod.node()])).collect();
    lab.set_image("v2").await;
    let history = lab.finishes_in_place_on("v2", 2).await;
    for pods in history.moments() {
        let down: BTreeSet<_> =
            pods.iter().filter(|pod| !pod.is_up()).map(|pod| zone_of[pod.name()]).collect();
        assert!(down.len() <= 1, "pods were down in {down:?}");
    }
    let order: Vec<_> = history.order_of(Pod::has_turn).iter().map(|name| zone_of[name]).collect();
    assert_eq!(order, ["c", "c", "a", "a", "b", "b"]);
}

async fn a_new_leader_goes_last() {
    let followers =
        json!({"matchExpressions": [{"key": "role", "operator": "NotIn", "values": ["leader"]}]});
    let priority = json!({"weightPriority": [{"weight": 100, "matchSelector": followers}]});
    let policy = json!({"updateStrategy": {"priorityStrategy": priority}, "hooks": {"afterReady": {"condition": "example.com/synced"}}});
    let lab = Lab::start(Kind::StatefulSet, policy).await;
    lab.label_pod("web-0", "role", "leader").await;
    lab.set_image("v2").await;
    lab.says("Upgrading", "afterReady hook of pod \"web-2\"").await;
    lab.label_pod("web-1", "role", "leader").await;
    lab.label_pod("web-0", "role", "follower").await;
    for pod in ["web-2", "web-0", "web-1"] {
        lab.says("Upgrading", &format!("afterReady hook of pod {pod:?}")).await;
        lab.set_condition(pod, "example.com/synced", true).await;
    }
    assert_eq!(
        lab.finishes_in_place_on("v2", 1).await.order_of(Pod::has_turn),
        ["web-2", "web-0", "web-1"]
    );
}

/// With no probe, which fifty pods would make a load of their own.
fn tiered(name: &str, replicas: usize, tag: &str) -> Value {
    let labels = json!({"name": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"terminationGracePeriodSeconds": 1, "containers": [{"name": "app", "image": image(tag)}]}});
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "labels": {"tier": "web"}}, "spec": spec})
}

fn selecting(name: &str, spec: Value) -> Value {
    let spec = and(json!({"workloadSelector": {"matchLabels": {"tier": "web"}}}), spec);
    json!({"apiVersion": API, "kind": "UpgradePolicy", "metadata": {"name": name}, "spec": spec})
}

async fn status_saying(lab: &Lab, policy: &str, text: &str) -> Value {
    let says = |status: &Value| status["message"].as_str().is_some_and(|it| it.contains(text));
    lab.poll(text, async || {
        Some(lab.find(API, "UpgradePolicy", policy).await?["status"].take()).filter(says)
    })
    .await
}

async fn fifty_deployments_upgrade_at_once_and_a_broken_one_holds_up_no_other() {
    let lab = Lab::empty(Kind::Deployment).await;
    let names: Vec<_> = (0..50).map(|index| format!("app-{index:02}")).collect();
    for name in &names {
        lab.apply(tiered(name, 1, "v1")).await;
    }
    // The hook keeps every turn open until all have been seen at once.
    let hooks = json!({"afterReady": {"condition": "example.com/never"}});
    let spec = json!({"updateStrategy": {"maxUnavailable": 1}, "drain": {"seconds": 0}, "prePull": {"enabled": false}, "hooks": hooks});
    lab.apply(selecting("web", spec)).await;
    let pods = async || lab.list("v1", "Pod").await.into_iter().map(Pod).collect::<Vec<_>>();
    lab.until("fifty pods", async || pods().await.iter().filter(|pod| pod.is_up()).count() == 50)
        .await;
    status_saying(&lab, "web", "50 of 50 workloads are Complete").await;
    let uids =
        async || pods().await.iter().map(|pod| pod.uid().to_owned()).collect::<BTreeSet<_>>();
    let before = uids().await;

    for name in &names {
        lab.apply(tiered(name, 1, if name == "app-07" { "crash" } else { "v2" })).await;
    }
    lab.until("fifty turns", async || {
        pods().await.iter().filter(|pod| pod.has_turn()).count() == 50
    })
    .await;
    lab.amend(json!({"hooks": null})).await;
    lab.until("the others to finish", async || {
        let status =
            status_saying(&lab, "web", "1 of 50 workloads are Blocked; Deployment \"app-07\"")
                .await;
        status["workloads"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["phase"] == "Complete")
            .count()
            == 49
    })
    .await;
    assert_eq!(uids().await, before);
}

async fn a_target_wins_over_selectors_and_the_older_selector_over_the_newer() {
    let lab = Lab::empty(Kind::Deployment).await;
    let owner = json!([{"apiVersion": "v1", "kind": "ServiceAccount", "name": "default", "controller": true,
        "uid": lab.find("v1", "ServiceAccount", "default").await.unwrap()["metadata"]["uid"]}]);
    lab.apply(and(tiered("owned", 0, "v1"), json!({"metadata": {"ownerReferences": owner}}))).await;
    for name in ["shop", "web"] {
        lab.apply(tiered(name, 0, "v1")).await;
    }
    lab.apply(selecting("first", json!({"updateStrategy": {"maxUnavailable": 2}}))).await;
    let second = selecting("second", json!({"updateStrategy": {"maxUnavailable": 3}})).to_string();
    lab.kubectl_with("apply -f -", &second)
        .await
        .assert_warns("could match UpgradePolicy \"first\" too");
    lab.govern(json!({})).await;

    status_saying(
        &lab,
        "second",
        "\"shop\" is governed by UpgradePolicy \"first\", which selects it too",
    )
    .await;
    let entries = lab.poll("the target to win", async || {
        let status =
            status_saying(&lab, "first", "\"shop\" is also selected by UpgradePolicy \"second\"")
                .await;
        Some(status["workloads"].clone())
            .filter(|it| it[1]["overlap"] == "governed by UpgradePolicy \"web\", which names it")
    });
    let entries = entries.await;
    assert_eq!((entries.as_array().unwrap().len(), &entries[0]["maxUnavailable"]), (2, &json!(2)));
}

async fn a_sidecar_upgrade_has_steps_zones_and_hooks() {
    let lab = Lab::empty(Kind::Deployment).await;
    lab.deploy(over_zones(json!({"template": meshed(&lab)}))).await;
    lab.forget().await;
    let hooks = json!({"beforeStop": {"condition": "example.com/idle"}, "afterReady": {"condition": "example.com/warm"}});
    let spec = json!({"steps": [{"upgrade": 1, "approval": true}], "topology": {"nodeLabel": ZONE}, "hooks": hooks});
    lab.upgrade_proxy("v2", json!({}), spec).await;
    let (zones, mut pods) = (zones(&lab).await, lab.pods().await);
    pods.sort_by_key(|pod| &zones[pod.node()]);
    for (index, pod) in pods.iter().enumerate() {
        if index == 1 {
            lab.sidecar_says("Held", "step 1 waits for approval").await;
            lab.pitstop(&format!("promote sidecarupgrade/{}", lab.namespace)).await;
        }
        for (hook, condition) in
            [("beforeStop", "example.com/idle"), ("afterReady", "example.com/warm")]
        {
            lab.sidecar_says(
                "Upgrading",
                &format!("{hook} hook of pod \"{}/{}\"", lab.namespace, pod.name()),
            )
            .await;
            lab.set_condition(pod.name(), condition, true).await;
        }
    }
    lab.sidecar_says("Complete", "").await;
    lab.history().await.assert_restarts("proxy", 1);
}

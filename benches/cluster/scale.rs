//! One large Deployment on the real API server and controllers, with a simulated kubelet.

use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use serde_json::json;

use crate::{
    audit::{self, Audit},
    kubelet,
    servers::{self, report_memory},
    site::{self, NEW_IMAGE, Site, template, until},
};

/// The same at every size, so that a larger workload has more plans as well as larger ones.
const BUDGET: usize = 50;
/// Halfway through the rollout.
const ADDED: usize = 20;

pub async fn run(pods: usize) {
    println!("{pods} pods");
    servers::restart().await;
    report_memory("idle").await;

    let site = Site::new(true).await;
    kubelet::register(&site).await;
    let kubelet = tokio::spawn(kubelet::run(site.pods()));
    let mut template = template();
    template["spec"]["nodeName"] = kubelet::NODE.into();
    site.deploy(pods, BUDGET, template).await;
    report_memory("with no policy").await;
    site.govern(json!({"drain": {"seconds": 0}, "prePull": {"enabled": false}})).await;
    servers::restart().await;
    report_memory("after the first list").await;

    let (before, audit, cpu) =
        (site.pod_uids().await, Audit::from_now(), servers::cpu_seconds().await);
    let (seconds, ()) = tokio::join!(site.time_a_release(NEW_IMAGE), grow_halfway(&site, pods));
    site.at_rest().await;
    let each = |seconds: f64| seconds * 1000.0 / pods as f64;
    let cpu = servers::cpu_seconds().await - cpu;
    println!(
        "  rollout: {seconds:.0} s, {:.0} ms a pod, and {:.1} ms of both replicas' CPU",
        each(seconds),
        each(cpu)
    );
    report_memory("after the rollout").await;
    audit::report(&audit.calls(), pods);
    let after = site.pod_uids().await;
    assert_eq!(
        (before.difference(&after).count(), after.len()),
        (0, pods + ADDED),
        "pods were replaced"
    );
    kubelet.abort();
    site::run("kubectl", &format!("-n {} delete upgradepolicy web", site.namespace)).await;
    let disable = format!("label namespace {} pitstop.dev/enabled-", site.namespace);
    site::run("kubectl", &disable).await;
    servers::restart().await;
    report_memory("in a namespace that is not enabled").await;
}

/// What a revision takes to keep, and a whole Deployment at rest under a policy.
pub async fn templates() {
    const SETS: usize = 1000;
    const DEPLOYMENTS: usize = 500;
    servers::restart().await;
    let site = Site::new(true).await;
    site.deploy(0, 1, template()).await;
    site.govern(json!({})).await;
    let before = servers::private_kib().await;
    for number in 0..SETS {
        // Equal templates would be kept only once.
        let mut template = template();
        template["spec"]["containers"][0]["image"] = format!("demo.local/app:{number}").into();
        let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": "web"}}, "template": template});
        let set = json!({"metadata": {"name": format!("other-{number}"), "labels": {"app": "other"}}, "spec": spec});
        site.apply("apps/v1", "ReplicaSet", set).await;
    }
    println!("{:.1} KiB a ReplicaSet", (servers::private_kib().await - before) / SETS as f64);

    let before = servers::private_kib().await;
    let policy = json!({"workloadSelector": {"matchLabels": {"tier": "many"}}});
    let policy = json!({"metadata": {"name": "many"}, "spec": policy});
    site.apply("pitstop.dev/v1alpha1", "UpgradePolicy", policy).await;
    for number in 0..DEPLOYMENTS {
        let (name, mut template) = (format!("many-{number}"), template());
        template["metadata"]["labels"] = json!({"app": name});
        let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template});
        let metadata = json!({"name": name, "labels": {"tier": "many"}});
        site.apply("apps/v1", "Deployment", json!({"metadata": metadata, "spec": spec})).await;
    }
    let ledgers = site.api("pitstop.dev/v1alpha1", "UpgradeLedger");
    until("the ledgers", async || {
        ledgers.list_metadata(&Default::default()).await.unwrap().items.len() > DEPLOYMENTS
    })
    .await;
    let each = (servers::private_kib().await - before) / DEPLOYMENTS as f64;
    println!("{each:.1} KiB a Deployment, with its one ReplicaSet, its ledger and its plan");
    site.remove().await;
}

async fn grow_halfway(site: &Site, pods: usize) {
    let deployments = Api::<Deployment>::namespaced(site.client.clone(), &site.namespace);
    until("half of the rollout", async || {
        let updated = deployments.get("web").await.unwrap().status.unwrap().updated_replicas;
        (pods / 2..pods).contains(&(updated.unwrap_or(0) as usize))
    })
    .await;
    site.edit(json!({"replicas": pods + ADDED})).await;
}

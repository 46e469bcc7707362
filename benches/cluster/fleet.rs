//! Many Deployments of one pod under one policy, all changed at once, with a simulated kubelet.

use std::{
    cell::Cell,
    collections::HashSet,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api,
    api::Patch,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

use crate::{
    audit::{self, Audit},
    kubelet, servers,
    site::{self, NEW_IMAGE, Site, image_patch, template, until_slowly},
};

const AT_ONCE: usize = 8;

pub async fn run(count: usize) {
    println!("{count} Deployments");
    let site = Site::new(true).await;
    kubelet::register(&site).await;
    let kubelet = tokio::spawn(kubelet::run(site.pods()));
    let names = || stream::iter((0..count).map(|number| format!("web-{number}")));
    names().for_each_concurrent(AT_ONCE, |name| deploy(&site, name)).await;
    let spec = json!({"workloadSelector": {}, "updateStrategy": {"maxUnavailable": 1}, "drain": {"seconds": 0}, "prePull": {"enabled": false}});
    site.apply(
        "pitstop.dev/v1alpha1",
        "UpgradePolicy",
        json!({"metadata": {"name": "all"}, "spec": spec}),
    )
    .await;
    let (policies, largest) = (site.api("pitstop.dev/v1alpha1", "UpgradePolicy"), Cell::new(0));
    let is_complete = async || {
        let policy = json!(policies.get("all").await.unwrap());
        largest.set(largest.get().max(policy.to_string().len()));
        policy["status"]["phase"] == "Complete" && policy["status"]["ready"] == count
    };
    until_slowly("the policy", &is_complete).await;
    let ledgers = site.api("pitstop.dev/v1alpha1", "UpgradeLedger");
    until_slowly("the ledgers", async || {
        ledgers.list_metadata(&Default::default()).await.unwrap().items.len() == count
    })
    .await;
    servers::restart().await;
    servers::report_memory("at rest").await;

    let (before, audit, cpu, failed) = (
        site.pod_uids().await,
        Audit::from_now(),
        servers::cpu_seconds().await,
        failed_open().await,
    );
    let (began, deployments) =
        (Instant::now(), Api::<Deployment>::namespaced(site.client.clone(), &site.namespace));
    let overdue = Arc::new(AtomicUsize::new(0));
    let counting = tokio::spawn(count_overdue(deployments.clone(), overdue.clone()));
    let patch = Patch::Strategic(json!({"spec": {"template": image_patch(NEW_IMAGE)}}));
    let change = async |name: String| {
        drop(deployments.patch(&name, &Default::default(), &patch).await.unwrap())
    };
    names().for_each_concurrent(AT_ONCE, change).await;
    println!("  changed in {:.0} s", began.elapsed().as_secs_f64());
    // For the status to show the last of them.
    tokio::time::sleep(Duration::from_secs(6)).await;
    until_slowly("the rollouts", &is_complete).await;
    let (seconds, cpu) = (began.elapsed().as_secs_f64(), servers::cpu_seconds().await - cpu);
    let each = |seconds: f64| seconds * 1000.0 / count as f64;
    println!(
        "  rollouts: {seconds:.0} s, {:.0} ms each, and {:.1} ms of both replicas' CPU",
        each(seconds),
        each(cpu)
    );
    let replaced = before.difference(&site.pod_uids().await).count();
    println!(
        "  {} calls failed open, {replaced} pods were replaced, and the policy took {} bytes",
        failed_open().await - failed,
        largest.get()
    );
    counting.abort();
    println!("  {overdue:?} Deployments ran into their progress deadline");
    servers::report_memory("after the rollouts").await;
    audit::report(&audit.calls(), count);
    let status =
        site::run(env!("CARGO_BIN_EXE_pitstop"), &format!("status all -n {}", site.namespace))
            .await;
    assert_eq!(status.matches(": Complete, 1 of 1 updated").count(), count, "{status}");
    kubelet.abort();
    site::run("kubectl", &format!("label namespace {} pitstop.dev/enabled-", site.namespace)).await;
}

async fn deploy(site: &Site, name: String) {
    let mut template = template();
    template["metadata"]["labels"]["app.kubernetes.io/instance"] = name.as_str().into();
    template["spec"]["nodeName"] = kubelet::NODE.into();
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app.kubernetes.io/instance": name}}, "template": template});
    site.apply("apps/v1", "Deployment", json!({"metadata": {"name": name}, "spec": spec})).await;
}

async fn count_overdue(deployments: Api<Deployment>, count: Arc<AtomicUsize>) {
    let changes = watcher(deployments, Default::default()).default_backoff().applied_objects();
    let (mut changes, mut overdue) = (pin!(changes), HashSet::new());
    while let Some(change) = changes.next().await {
        let Ok(Deployment { metadata, status: Some(status), .. }) = change else { continue };
        let mut reasons = status.conditions.into_iter().flatten().filter_map(|it| it.reason);
        if reasons.any(|it| it == "ProgressDeadlineExceeded") {
            overdue.insert(metadata.name);
            count.store(overdue.len(), Ordering::Relaxed);
        }
    }
}

/// By the API server's own count.
async fn failed_open() -> u64 {
    let metrics = site::run("kubectl", "get --raw /metrics").await;
    let series =
        metrics.lines().filter(|it| it.starts_with("apiserver_admission_webhook_fail_open_count"));
    series.map(|it| it.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

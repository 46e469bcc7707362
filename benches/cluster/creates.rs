//! What Pitstop adds to a pod create, and what it asks of the API server outside a rollout.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde_json::json;

use crate::{
    audit::{Audit, tally},
    floor, servers,
    site::{NEW_IMAGE, Site, image_patch, template, until},
};

const CREATES: usize = 200;
/// So that what one create sets off does not slow the next.
const PAUSE: Duration = Duration::from_millis(30);
const IDLE: Duration = Duration::from_secs(30);

/// No scheduler takes it, so no kubelet competes for the machine.
fn pod() -> Pod {
    let mut pod = template();
    (pod["metadata"]["generateName"], pod["spec"]["schedulerName"]) =
        ("bare-".into(), "nobody".into());
    serde_json::from_value(pod).unwrap()
}

pub async fn run() {
    println!("idle: {:.1} MiB", servers::resident_kib().await / 1024.0);
    let sites = [Site::new(true).await, Site::new(false).await, Site::new(false).await];
    floor::install(&sites[1]).await;
    let (pod, mut latencies) = (pod(), [const { Vec::new() }; 3]);
    for _ in 0..CREATES {
        for (site, latencies) in sites.iter().zip(&mut latencies) {
            let began = Instant::now();
            site.pods().create(&PostParams::default(), &pod).await.unwrap();
            latencies.push(began.elapsed());
            tokio::time::sleep(PAUSE).await;
        }
    }
    let [enabled, floor, other] = latencies.map(median);
    for (webhook, median) in [("Pitstop", enabled), ("a constant patch", floor)] {
        let ratio = median.div_duration_f64(other);
        println!("pod create with {webhook}: median {ratio:.2}x ({median:.2?} and {other:.2?})");
    }
    futures::future::join_all(sites.map(Site::remove)).await;
    time_live_reads().await;
    count_calls().await;
}

/// The same dry run of a ReplicaSet's pod, by its controller and by someone whose reviews read nothing.
async fn time_live_reads() {
    let site = Site::new(true).await;
    site.deploy(1, 1, template()).await;
    site.govern(json!({})).await;
    let made = site.pods().list(&Default::default()).await.unwrap().items.remove(0).metadata;
    let mut pod = pod();
    (pod.metadata.labels, pod.metadata.owner_references) = (made.labels, made.owner_references);
    pod.owner_references_mut()[0].block_owner_deletion = None;
    let mut config = kube::Config::infer().await.unwrap();
    let clients = ["replicaset-controller", "job-controller"].map(|name| {
        config.auth_info.impersonate = Some(format!("system:serviceaccount:kube-system:{name}"));
        Api::<Pod>::namespaced(crate::client::connect(config.clone()).unwrap(), &site.namespace)
    });
    let (params, mut latencies) =
        (PostParams { dry_run: true, field_manager: None }, [const { Vec::new() }; 2]);
    for _ in 0..CREATES {
        for (pods, latencies) in clients.iter().zip(&mut latencies) {
            let began = Instant::now();
            pods.create(&params, &pod).await.unwrap();
            latencies.push(began.elapsed());
            tokio::time::sleep(PAUSE).await;
        }
    }
    let [live, cached] = latencies.map(median);
    println!("a ReplicaSet's pod: median {live:.2?} with live reads, and {cached:.2?} without");
    site.remove().await;
}

fn median(mut all: Vec<Duration>) -> Duration {
    *all.select_nth_unstable(CREATES / 2).1
}

async fn count_calls() {
    let site = Site::new(true).await;
    site.deploy(3, 1, template()).await;
    site.govern(json!({})).await;
    // The status and its event follow the ledger.
    let events = site.api("v1", "Event");
    let completions = ListParams::default().fields("reason=Complete");
    until("the policy to complete", async || {
        !events.list(&completions).await.unwrap().items.is_empty()
    })
    .await;
    let audit = Audit::from_now();
    tokio::time::sleep(IDLE).await;
    println!("calls in {IDLE:?} of idling: {:?}", tally(&audit.calls()));

    let (audit, pods) = (Audit::from_now(), site.pods());
    let name = pods.list(&Default::default()).await.unwrap().items[0].name_any();
    for _ in 0..100 {
        pods.create(&PostParams { dry_run: true, field_manager: None }, &pod()).await.unwrap();
        let (params, patch) =
            (PatchParams::default().dry_run(), Patch::Strategic(image_patch(NEW_IMAGE)));
        pods.patch(&name, &params, &patch).await.unwrap();
    }
    println!("calls for 100 reviews each of a create and an update: {:?}", tally(&audit.calls()));

    let audit = Audit::from_now();
    site.edit(json!({"replicas": 13})).await;
    site.rolled_out().await;
    println!("calls for a scale-up by 10 pods: {:?}", tally(&audit.calls()));
    site.remove().await;
}

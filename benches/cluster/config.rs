//! What versioned configuration costs: a pod's start, and a rollout beside one by an image.

use std::time::Instant;

use serde_json::{Value, json};

use crate::{
    kubelet,
    site::{NEW_IMAGE, Site, and, template, until},
};

const PODS: usize = 500;
const BUDGET: usize = 50;
const BYTES: usize = 50_000;
const STARTS: usize = 15;

async fn write_config(site: &Site, letter: &str) {
    site.apply(
        "v1",
        "ConfigMap",
        json!({"metadata": {"name": "web"}, "data": {"file": letter.repeat(BYTES)}}),
    )
    .await;
}

/// With no pods yet.
async fn site_with(policy: Value, pod: Value) -> Site {
    let site = Site::new(true).await;
    write_config(&site, "a").await;
    site.deploy(0, BUDGET, and(template(), json!({"spec": pod}))).await;
    site.govern(and(json!({"prePull": {"enabled": false}}), policy)).await;
    site
}

fn versioned() -> Value {
    json!({"config": {"versioned": true}})
}

/// From a scale-up by one until that pod has its node.
pub async fn starts() {
    let sites = [site_with(json!({}), json!({})).await, site_with(versioned(), json!({})).await];
    let mut times = [const { Vec::new() }; 2];
    for count in 1..=STARTS {
        for (site, times) in sites.iter().zip(&mut times) {
            let (began, bound) =
                (Instant::now(), kube::api::ListParams::default().fields("spec.nodeName!="));
            site.edit(json!({"replicas": count})).await;
            while site.pods().list_metadata(&bound).await.unwrap().items.len() < count {
                assert!(began.elapsed().as_secs() < 60, "the pod is not scheduled");
            }
            let scheduled = began.elapsed();
            site.rolled_out().await;
            times.push([scheduled, began.elapsed()]);
        }
    }
    for (name, mut times) in ["shared", "versioned"].into_iter().zip(times) {
        let [scheduled, ready] =
            [0, 1].map(|it| times.select_nth_unstable_by_key(STARTS / 2, |times| times[it]).1[it]);
        println!(
            "a pod with {name} configuration: scheduled after {scheduled:.0?}, available after {ready:.1?}"
        );
    }
    futures::future::join_all(sites.map(Site::remove)).await;
}

pub async fn rollouts() {
    let site = site_with(versioned(), json!({"schedulerName": kubelet::NODE})).await;
    kubelet::register(&site).await;
    let kubelet = tokio::spawn(kubelet::run(site.pods()));
    site.expose("web").await;
    site.edit(json!({"replicas": PODS})).await;
    site.rolled_out().await;
    let pods = site.pod_uids().await;
    let by_image = site.time_a_release(NEW_IMAGE).await;
    site.at_rest().await;

    let began = Instant::now();
    write_config(&site, "b").await;
    site.edit(json!({"template": {"metadata": {"annotations": {"checksum/config": "b"}}}})).await;
    site.rolled_out().await;
    let by_config = began.elapsed().as_secs_f64();
    println!(
        "{PODS} pods: {by_image:.1} s by an image, {by_config:.1} s by a ConfigMap, {:.2}x",
        by_config / by_image
    );
    assert_eq!(pods, site.pod_uids().await, "pods were replaced");
    site.edit(json!({"replicas": 0})).await;
    until("the pods to go", async || site.pod_uids().await.is_empty()).await;
    kubelet.abort();
}

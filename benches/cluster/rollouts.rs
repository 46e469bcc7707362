//! The same release to 30 pods on real kubelets: by bare patches, by Kubernetes and by Pitstop.

use std::time::Instant;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::Patch, runtime::wait::await_condition};
use serde_json::{Value, json};

use crate::{
    audit::{self, Audit},
    site::{NEW_IMAGE, Site, new_image, template},
};

const PODS: usize = 30;
const BUDGET: usize = 5;

pub async fn run() {
    let unguarded = json!({"drain": {"enabled": false}, "prePull": {"enabled": false}});
    let mut with_init = template();
    with_init["spec"]["initContainers"] =
        json!([{"name": "init", "image": "demo.local/app:v1", "command": ["sleep", "5"]}]);

    let bare = by_patches().await;
    println!("bare patches: {bare:.1} s");
    for (name, template) in [("no init container", template()), ("a 5 s init container", with_init)]
    {
        let native = by_kubernetes(template.clone()).await;
        let ours = by_pitstop(PODS, BUDGET, template, unguarded.clone()).await;
        println!(
            "{name}: {ours:.1} s, {:.2}x the bare patches, {:.2}x faster than Kubernetes ({native:.1} s)",
            ours / bare,
            native / ours
        );
    }
    println!("with the defaults: {:.1} s", by_pitstop(PODS, BUDGET, template(), json!({})).await);
    println!("the same, 5 pods one by one: {:.1} s", by_pitstop(5, 1, template(), json!({})).await);
}

fn runs_the_new_image(pod: Option<&Pod>) -> bool {
    let Some(status) = pod.and_then(|pod| pod.status.as_ref()) else { return false };
    status.container_statuses.iter().flatten().any(|it| it.ready && it.image == NEW_IMAGE)
}

async fn by_patches() -> f64 {
    let site = Site::new(false).await;
    site.deploy(PODS, BUDGET, template()).await;
    let pods = site.pods();
    let names =
        Vec::from_iter(pods.list(&Default::default()).await.unwrap().iter().map(Pod::name_any));
    let began = Instant::now();
    for wave in names.chunks(BUDGET) {
        join_all(wave.iter().map(async |name| {
            pods.patch(name, &Default::default(), &Patch::Strategic(new_image())).await.unwrap();
            await_condition(pods.clone(), name, runs_the_new_image).await.unwrap();
        }))
        .await;
    }
    let seconds = began.elapsed().as_secs_f64();
    site.remove().await;
    seconds
}

async fn by_kubernetes(template: Value) -> f64 {
    let site = Site::new(false).await;
    site.deploy(PODS, BUDGET, template).await;
    let seconds = site.time_a_release().await;
    site.remove().await;
    seconds
}

async fn by_pitstop(pods: usize, budget: usize, template: Value, policy: Value) -> f64 {
    let site = Site::new(true).await;
    site.deploy(pods, budget, template).await;
    site.govern(policy).await;
    let (before, audit) = (site.pod_uids().await, Audit::from_now());
    let seconds = site.time_a_release().await;
    site.at_rest().await;
    audit::report(&audit.calls(), pods);
    assert_eq!(site.pod_uids().await, before, "a pod was replaced");
    site.remove().await;
    seconds
}

//! The same release to 30 pods on real kubelets: by bare patches and by Pitstop, with the calls that it makes.

use std::time::Instant;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::Patch, runtime::wait::await_condition};
use serde_json::{Value, json};

use crate::{
    audit::{self, Audit},
    site::{NEW_IMAGE, OLD_IMAGE, Site, image_patch, template},
};

const PODS: usize = 30;
const BUDGET: usize = 5;
/// One release can take a fifth longer than the next, so those that are compared are repeated.
const THRICE: &[&str] = &[NEW_IMAGE, OLD_IMAGE, NEW_IMAGE];

pub async fn run() {
    let bare = by_patches().await;
    let unguarded = json!({"drain": {"enabled": false}, "prePull": {"enabled": false}});
    let ours = by_pitstop(THRICE, PODS, BUDGET, unguarded).await;
    println!(
        "with drain and pre-pull off: {ours:.1} s, {:.2}x the bare patches ({bare:.1} s)",
        ours / bare
    );
    println!("with the defaults, 5 pods one by one:");
    by_pitstop(&[NEW_IMAGE], 5, 1, json!({})).await;
}

async fn median(images: &[&str], seconds: impl AsyncFn(&str) -> f64) -> f64 {
    let mut all = Vec::new();
    for image in images {
        all.push(seconds(image).await);
    }
    println!("  took {all:.1?} s");
    *all.select_nth_unstable_by(images.len() / 2, f64::total_cmp).1
}

fn runs(pod: Option<&Pod>, image: &str) -> bool {
    let Some(status) = pod.and_then(|pod| pod.status.as_ref()) else { return false };
    status.container_statuses.iter().flatten().any(|it| it.ready && it.image == image)
}

async fn by_patches() -> f64 {
    let site = Site::new(false).await;
    site.deploy(PODS, BUDGET, template()).await;
    let pods = site.pods();
    let names =
        Vec::from_iter(pods.list(&Default::default()).await.unwrap().iter().map(Pod::name_any));
    let seconds = median(THRICE, async |image| {
        let (began, patch) = (Instant::now(), Patch::Strategic(image_patch(image)));
        for wave in names.chunks(BUDGET) {
            join_all(wave.iter().map(async |name| {
                pods.patch(name, &Default::default(), &patch).await.unwrap();
                let is_up = |pod: Option<&Pod>| runs(pod, image);
                await_condition(pods.clone(), name, is_up).await.unwrap();
            }))
            .await;
        }
        began.elapsed().as_secs_f64()
    })
    .await;
    site.remove().await;
    seconds
}

async fn by_pitstop(images: &[&str], pods: usize, budget: usize, policy: Value) -> f64 {
    let site = Site::new(true).await;
    site.deploy(pods, budget, template()).await;
    site.govern(policy).await;
    let (before, audit) = (site.pod_uids().await, Audit::from_now());
    let began = Instant::now();
    let seconds = median(images, async |image| {
        let seconds = site.time_a_release(image).await;
        site.at_rest().await;
        seconds
    })
    .await;
    let calls = audit.calls();
    audit::report(&calls, pods * images.len());
    let statuses = calls.iter().filter(|it| it.is_status_write()).count();
    println!(
        "  {:.2} writes of the status a second",
        statuses as f64 / began.elapsed().as_secs_f64()
    );
    assert_eq!(site.pod_uids().await, before, "a pod was replaced");
    site.remove().await;
    seconds
}

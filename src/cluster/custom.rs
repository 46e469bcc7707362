//! Watches the custom kinds of workload for as long as their CRDs exist. They are watched everywhere, so that a
//! partition is given back in a namespace that has just opted out.

use std::{future::pending, pin::pin, sync::Arc};

use futures::{FutureExt, StreamExt, future::join_all};
use kube::{
    Api, Client,
    core::{ApiResource, GroupVersionKind},
    runtime::watcher::{Config, Event},
};
use serde::Deserialize;

use super::{Cache, Raw, events, raw::api_at, watch::mirror};
use crate::{snapshot::Resource, view::Kind};

#[derive(Deserialize)]
struct Definition {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    served: bool,
}

pub(super) async fn follow(client: Client, cache: Arc<Cache>) {
    let kinds = Kind::custom().filter(|kind| kind.owns_pods());
    join_all(kinds.map(|kind| follow_kind(&client, &cache, kind))).await;
}

async fn follow_kind(client: &Client, cache: &Cache, kind: Kind) {
    let definitions =
        GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
    let definitions = Api::<Raw>::all_with(client.clone(), &ApiResource::from_gvk(&definitions));
    let (_, group) = kind.name().split_once('.').unwrap_or_default();
    let named = Config::default().fields(&format!("metadata.name={}.{group}", kind.plural()));
    let mut events = pin!(events(definitions, named));
    let (mut watched, mut listed) = (None, None);
    // In this task, so that a panic in it does not go unnoticed.
    let mut watch = pending().boxed();
    loop {
        let event = tokio::select! {
            Some(event) = events.next() => event,
            () = &mut watch => return,
        };
        let served = match event {
            Event::Init => continue,
            Event::InitApply(definition) => {
                listed = served_version(kind, &definition);
                continue;
            }
            Event::InitDone => listed.take(),
            Event::Apply(definition) => served_version(kind, &definition),
            Event::Delete(_) => None,
        };
        if served == watched {
            continue;
        }
        tracing::info!(kind = kind.name(), api_version = served, "a custom kind has come or gone");
        watched = served;
        let resource = Resource::Workloads(kind);
        match served {
            None => {
                watch = pending().boxed();
                cache.forget_all(resource);
            }
            Some(api_version) => {
                let api = api_at(client, resource, api_version, "");
                watch = mirror(api, cache, resource, "").boxed();
            }
        }
    }
}

fn served_version(kind: Kind, definition: &Raw) -> Option<&'static str> {
    let versions = definition.parse::<Definition>().ok()?.spec.versions;
    kind.api_versions().iter().copied().find(|wanted| {
        versions.iter().any(|it| it.served && wanted.rsplit('/').next() == Some(&it.name))
    })
}

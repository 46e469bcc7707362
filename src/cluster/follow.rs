use std::{
    collections::{BTreeMap, BTreeSet},
    future::pending,
    sync::Arc,
};

use futures::{
    StreamExt,
    future::{join, join_all},
    stream::FuturesUnordered,
};
use kube::Client;
use tokio::task::JoinSet;

use super::{Cache, api, custom, watch::mirror};
use crate::snapshot::Resource;

/// Keeps the cache up for as long as it is polled. It ends if any watch does, since that would freeze a part of it.
pub async fn follow(client: Client, cache: Arc<Cache>) {
    let cluster_wide = Resource::CLUSTER_WIDE.into_iter();
    let everywhere = join(
        mirror_all(client.clone(), cache.clone(), cluster_wide, String::new()),
        custom::follow(client.clone(), cache.clone()),
    );
    tokio::select! {
        _ = everywhere => {}
        () = follow_namespaces(&client, &cache) => {}
    }
}

/// What is watched in a namespace, together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Rollouts,
    Copies,
}

impl Part {
    fn resources(self) -> std::vec::IntoIter<Resource> {
        match self {
            Self::Rollouts => Vec::from_iter(Resource::in_a_namespace()).into_iter(),
            Self::Copies => Vec::from(Resource::FOR_COPIES).into_iter(),
        }
    }
}

async fn follow_namespaces(client: &Client, cache: &Arc<Cache>) {
    let mut running: BTreeMap<(String, Part), JoinSet<()>> = BTreeMap::new();
    loop {
        tokio::select! {
            () = cache.scope_changed.notified() => {}
            () = any_ends(running.values_mut()) => return,
        }
        let scope: BTreeSet<_> = {
            let state = cache.read();
            let copies =
                state.snapshot.namespaces_with_copies().into_iter().map(|it| (it, Part::Copies));
            state.scope().into_iter().map(|it| (it, Part::Rollouts)).chain(copies).collect()
        };
        let left: Vec<_> = running.extract_if(.., |key, _| !scope.contains(key)).collect();
        for ((namespace, part), mut watches) in left {
            watches.shutdown().await;
            cache.drop_watches(&namespace, part.resources());
        }
        for (namespace, part) in scope {
            running.entry((namespace.clone(), part)).or_insert_with(|| {
                let watches =
                    mirror_all(client.clone(), cache.clone(), part.resources(), namespace);
                JoinSet::from_iter([watches])
            });
        }
    }
}

async fn any_ends(watches: impl Iterator<Item = &mut JoinSet<()>>) {
    match FuturesUnordered::from_iter(watches.map(JoinSet::join_next)).next().await {
        Some(outcome) => tracing::error!(?outcome, "a namespace's watches have ended"),
        None => pending().await,
    }
}

async fn mirror_all(
    client: Client,
    cache: Arc<Cache>,
    resources: impl Iterator<Item = Resource>,
    namespace: String,
) {
    let one = |resource| mirror(api(&client, resource, &namespace), &cache, resource, &namespace);
    join_all(resources.map(one)).await;
}

use std::{collections::HashSet, fmt::Debug, future::ready, mem, pin::pin};

use futures::{Stream, StreamExt, stream};
use kube::{
    Api,
    runtime::{
        WatchStreamExt,
        watcher::{self, Config, Event, watcher},
    },
};
use serde::de::DeserializeOwned;

use super::{Cache, Raw, error::ErrorKind};
use crate::snapshot::{Object, Resource};

/// A page is held whole as JSON, so this bounds the memory that a list takes.
const PAGE_SIZE: u32 = 50;

/// A watch that never ends: errors are logged, and it starts again.
pub fn events<K>(api: Api<K>, config: Config) -> impl Stream<Item = Event<K>>
where
    K: kube::Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let url = api.resource_url().to_owned();
    let until_an_outage = move || {
        let events = Box::pin(watcher(api.clone(), config.clone().page_size(PAGE_SIZE)));
        stream::unfold(Some(events), |events| async {
            let mut events = events?;
            let event = events.next().await?;
            let goes_on = !event.as_ref().is_err_and(is_outage);
            Some((event, goes_on.then_some(events)))
        })
    };
    stream::repeat_with(until_an_outage).flatten().default_backoff().filter_map(move |event| {
        ready(event.inspect_err(|error| tracing::warn!(url, %error, "watch failed")).ok())
    })
}

/// The API server may come back from one on a restored etcd, and would then leave a watch from a version that it
/// has yet to reach open and silent. So the watch starts over with a list.
fn is_outage(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::WatchStartFailed(kube::Error::Api(status)) => {
            matches!(ErrorKind::of_status(status), ErrorKind::Failed | ErrorKind::Busy)
        }
        watcher::Error::WatchStartFailed(_) => true,
        // It is how the API server says that a version is too large.
        watcher::Error::WatchError(status) => ErrorKind::of_status(status) == ErrorKind::Busy,
        _ => false,
    }
}

pub(super) async fn mirror(api: Api<Raw>, cache: &Cache, resource: Resource, namespace: &str) {
    let mut restarts = cache.restarts.subscribe();
    loop {
        tokio::select! {
            // First, so that no list which began earlier is taken for the new one.
            biased;
            Ok(()) = restarts.changed() => {}
            () = list_and_watch(api.clone(), cache, resource, namespace) => return,
        }
    }
}

async fn list_and_watch(api: Api<Raw>, cache: &Cache, resource: Resource, namespace: &str) {
    let mut events = pin!(events(api, Config::default()));
    let (mut unlisted, mut has_listed) = (HashSet::new(), false);
    let take = |raw: &Raw, store: fn(&Cache, Object)| match raw.read(resource) {
        Some(object) => store(cache, object),
        None => cache.forget(resource, raw.namespace(), raw.name()),
    };
    while let Some(event) = events.next().await {
        match event {
            Event::Init => {
                if has_listed {
                    cache.set_listed(resource, namespace, false);
                }
                let state = cache.read();
                let known =
                    state.snapshot.list(resource, Some(namespace).filter(|it| !it.is_empty()));
                unlisted =
                    known.map(|it| (it.meta().namespace.clone(), it.meta().name.clone())).collect();
            }
            Event::InitApply(raw) => {
                unlisted.remove(&(raw.namespace().into(), raw.name().into()));
                take(&raw, Cache::store_listed);
            }
            Event::Apply(raw) => take(&raw, Cache::store),
            Event::InitDone => {
                for (namespace, name) in mem::take(&mut unlisted) {
                    cache.forget(resource, &namespace, &name);
                }
                cache.set_listed(resource, namespace, true);
                has_listed = true;
            }
            Event::Delete(raw) => cache.forget(resource, raw.namespace(), raw.name()),
        }
    }
}

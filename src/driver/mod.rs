//! Plans each managed workload when something about it changes, and applies the plan's writes.
//!
//! Only the holder of the Lease plans. It lists everything afresh first, so it knows all that its predecessor has done.

mod apply;
mod asks;
mod bodies;
mod calls;
mod config_maps;
mod confirm;
mod copies;
mod derived;
mod dry_run;
mod error;
mod events;
mod fleets;
mod gates;
mod hand_back;
mod http;
mod lease;
mod notifier;
mod pacing;
mod permits;
mod pod_call;
mod pod_copies;
mod pod_write;
mod preview;
mod provider;
mod puller;
mod questions;
mod quota;
mod refusals;
mod shared;
mod status;
mod tasks;
#[cfg(test)]
mod tests;
mod trials;
mod worker;
mod writer;

use std::sync::Arc;

use kube::Client;

pub use hand_back::{HandedBack, Installation, foresee, hand_back};
pub use lease::Lease;
#[cfg(test)]
pub use {
    confirm::{Assumptions, Confirmation},
    refusals::RefusalLog,
};

use crate::cluster::{Cache, LiveReader};
use shared::Driver;

/// Runs for as long as it is polled.
pub async fn drive(client: Client, cache: Arc<Cache>, lease: Arc<Lease>) {
    let (recorder, events) = events::recorder(client.clone(), lease.identity.clone());
    let providers = cache.read().snapshot.server.as_ref().and_then(|it| it.providers.clone());
    let provider_permits = questions::ProviderPermits::new(providers.unwrap_or_default());
    let driver = Arc::new(Driver {
        reader: LiveReader::new(client.clone()),
        client,
        cache,
        lease,
        recorder,
        call_permits: Default::default(),
        write_permits: Default::default(),
        provider_permits,
    });
    tokio::join!(
        worker::supervise(&driver),
        fleets::supervise(&driver),
        status::run(&driver),
        notifier::run(&driver),
        copies::run(&driver),
        gates::keep(&driver),
        events
    );
}

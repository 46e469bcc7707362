//! Plans each managed workload when something about it changes, and applies the plan's writes.
//!
//! Every replica plans, because its reviews look the plans up. Only the holder of the Lease writes, which saves
//! duplicate work and nothing more: the writes' own preconditions keep two drivers safe.

mod apply;
mod bodies;
mod events;
mod fleets;
mod gates;
mod lease;
mod pod_call;
mod puller;
mod release;
mod status;
mod worker;
mod writer;

use std::{collections::HashMap, sync::Arc};

use kube::Client;
use tokio::{
    sync::{Notify, watch},
    task::{AbortHandle, JoinSet},
};

pub use lease::Lease;
pub use release::{Installation, release};

use crate::{cluster::Cache, workload::WorkloadKey};

struct Driver {
    client: Client,
    cache: Arc<Cache>,
    leads: watch::Receiver<bool>,
    recorder: events::Recorder,
}

/// Runs for as long as it is polled.
pub async fn drive(
    client: Client,
    cache: Arc<Cache>,
    leads: watch::Receiver<bool>,
    identity: String,
) {
    let (recorder, events) = events::recorder(client.clone(), identity);
    let driver = Arc::new(Driver { client, cache, leads, recorder });
    tokio::join!(
        supervise(&driver),
        fleets::run(&driver),
        status::run(&driver),
        gates::keep(&driver),
        events
    );
}

/// One task a workload, so that a slow one holds up no other.
async fn supervise(driver: &Arc<Driver>) {
    let mut tasks = JoinSet::new();
    let mut workers: HashMap<WorkloadKey, (Arc<Notify>, AbortHandle)> = HashMap::new();
    loop {
        for key in driver.cache.stale_workloads().await {
            if driver.cache.read().snapshot.is_managed(&key) {
                if workers.get(&key).is_none_or(|(_, task)| task.is_finished()) {
                    let wake = Arc::new(Notify::new());
                    let task = tasks.spawn(worker::run(driver.clone(), key.clone(), wake.clone()));
                    workers.insert(key, (wake, task));
                } else if let Some((wake, _)) = workers.get(&key) {
                    wake.notify_one();
                }
            } else if let Some((_, task)) = workers.remove(&key) {
                task.abort();
                driver.cache.publish(&key, None);
            }
        }
        while tasks.try_join_next().is_some() {}
    }
}

//! Opens the readiness gate of every new pod, and of any that is left closed with no rollout to open it.
//! This depends on no policy, namespace label or Lease, because a gate that stays shut means unready for ever.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use kube::runtime::watcher::{Config, Event};
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::{
    Driver,
    apply::{ApplyError, write_pod},
};
use crate::{
    api::marks,
    cluster::{self, api},
    rollout::{Object, PodWrite, Resource},
    workload::{Gate, Pod, Turn},
};

/// How long a follower leaves a gate to the leader, and how often a failed write is tried again.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a closed gate must be nobody's, so that the caches have caught up.
const STRAY_AFTER: Duration = Duration::from_secs(5);
const CONCURRENT_WRITES: usize = 32;

/// Only pods that are not in service are kept.
struct Waiting {
    pod: Arc<Pod>,
    due: Instant,
}

/// The write that puts a pod back in service, if it needs one.
pub(super) fn reopening(pod: &Pod) -> Option<PodWrite> {
    let turn = pod.open_turn().map(|turn| Turn { open: false, ..turn.clone() });
    let gate_open = matches!(pod.gate, Gate::Unset | Gate::Closed).then_some(true);
    (pod.is_live() && (turn.is_some() || gate_open.is_some())).then_some(PodWrite::Mark {
        turn,
        gate_open,
        rehearsal: None,
    })
}

pub(super) async fn keep(driver: &Driver) {
    let gated = cluster::events(
        api(&driver.client, Resource::Pods, ""),
        Config::default().labels(marks::GATED),
    );
    let mut gated = pin!(gated);
    let mut waiting: HashMap<(String, String), Waiting> = HashMap::new();
    let mut writing = HashSet::new();
    let mut writes = FuturesUnordered::new();
    let mut ticks = interval(PATIENCE / 2);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(event) = gated.next() => note(driver, event, &mut waiting),
            Some(key) = writes.next() => drop(writing.remove(&key)),
            _ = ticks.tick(), if !waiting.is_empty() => {}
        }
        let now = Instant::now();
        for (key, entry) in waiting.iter_mut().filter(|(_, entry)| entry.due <= now) {
            let pod = entry.pod.clone();
            if pod.gate != Gate::Unset && is_in_a_rollout(driver, &pod) {
                entry.due = now + STRAY_AFTER;
            } else if writing.len() < CONCURRENT_WRITES && writing.insert(key.clone()) {
                entry.due = now + PATIENCE;
                let key = key.clone();
                writes.push(async move {
                    open(driver, &pod).await;
                    key
                });
            }
        }
    }
}

fn note(
    driver: &Driver,
    event: Event<cluster::Raw>,
    waiting: &mut HashMap<(String, String), Waiting>,
) {
    let (raw, exists) = match event {
        Event::Init => return waiting.clear(),
        Event::InitDone => return,
        Event::InitApply(raw) | Event::Apply(raw) => (raw, true),
        Event::Delete(raw) => (raw, false),
    };
    let key = (raw.namespace().into(), raw.name().into());
    let earlier = waiting.remove(&key);
    let pod = raw.read(Resource::Pods).and_then(Object::into_pod);
    let Some(pod) = pod.filter(|pod| exists && reopening(pod).is_some()) else { return };
    let due = match pod.gate {
        Gate::Unset if *driver.leads.borrow() => Instant::now(),
        Gate::Unset => earlier.map_or(Instant::now() + PATIENCE, |earlier| earlier.due),
        _ => Instant::now() + STRAY_AFTER,
    };
    waiting.insert(key, Waiting { pod, due });
}

fn is_in_a_rollout(driver: &Driver, pod: &Pod) -> bool {
    let state = driver.cache.read();
    let snapshot = &state.snapshot;
    if let Some(sidecar) = pod.open_turn().and_then(|turn| turn.sidecar.as_ref()) {
        return !state.knows_cluster()
            || snapshot
                .sidecars(&pod.meta.namespace)
                .iter()
                .any(|it| it.meta.name == sidecar.name);
    }
    let Some(key) = snapshot.controlling_workload(&pod.meta) else { return false };
    let has_ledger = snapshot.ledgers(&key).next().is_some();
    !state.knows_cluster()
        || (has_ledger && (!state.knows(&key.namespace) || snapshot.workload(&key).is_some()))
}

async fn open(driver: &Driver, pod: &Pod) {
    // A new pod may be given a turn before its gate is first opened, and that turn is the rollout's.
    let write = if pod.gate == Gate::Unset { Some(PodWrite::open_gate()) } else { reopening(pod) };
    let Some(write) = write else { return };
    match write_pod(&driver.client, pod, &write).await {
        Ok(_) | Err(ApplyError::Stale) => {}
        Err(error) => {
            tracing::warn!(namespace = pod.meta.namespace, pod = pod.meta.name, %error, "gate not opened")
        }
    }
}

//! Writes the copies and opens the readiness gate of every new pod, and tidies up what no rollout is left to: a closed gate or a puller.
//! Opening depends on no policy, namespace label or Lease, because a gate that stays shut means unready for ever.
//! Only the leader tidies up, since only its cache is sure to have the rollout that closed a gate.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::SignedDuration;
use kube::{
    api::Patch,
    runtime::watcher::{Config, Event},
};
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::{bodies::params, error::ApplyError, pod_copies, pod_write::write_pod, shared::Driver};
use crate::{
    api::{CopyRefusal, marks},
    cluster::{self, api},
    rollout::{PodWrite, engine::pod_config::first_copies},
    snapshot::{Object, RefusalKind, Resource},
    view::{Gate, Meta, Pod, WorkloadKey},
};

/// How long a follower leaves a gate to the leader, and how often a failed write is tried again.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often a closed gate or a puller is looked at.
const STRAY_POLL: Duration = Duration::from_secs(5);
/// How long a pod waits for copies that nobody has refused.
const TO_COPY: SignedDuration = SignedDuration::from_secs(30);
const CONCURRENT_WRITES: usize = 32;

/// Only pods that are not in service are kept.
struct Waiting {
    pod: Arc<Pod>,
    due: Instant,
}

pub(super) async fn keep(driver: &Driver) {
    let [gated, pullers] = [marks::GATED, marks::PULLER].map(|label| {
        cluster::events(api(&driver.client, Resource::Pods, ""), Config::default().labels(label))
            .map(move |event| (label, event))
    });
    let mut events = pin!(futures::stream::select(gated, pullers));
    let mut waiting: HashMap<(String, String), Waiting> = HashMap::new();
    let mut writing = HashSet::new();
    let mut writes = FuturesUnordered::new();
    let mut ticks = interval(PATIENCE / 2);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some((label, event)) = events.next() => note(driver, label, event, &mut waiting),
            Some(key) = writes.next() => drop(writing.remove(&key)),
            _ = ticks.tick(), if !waiting.is_empty() => {}
        }
        let now = Instant::now();
        for (key, entry) in waiting.iter_mut().filter(|(_, entry)| entry.due <= now) {
            let pod = entry.pod.clone();
            let leads = *driver.lease.leads().borrow();
            if !is_new(&pod) && (!leads || is_in_a_rollout(driver, &pod)) {
                entry.due = now + STRAY_POLL;
            } else if writing.len() < CONCURRENT_WRITES && writing.insert(key.clone()) {
                entry.due = now + PATIENCE;
                let key = key.clone();
                writes.push(async move {
                    tidy(driver, &pod).await;
                    key
                });
            }
        }
    }
}

fn is_new(pod: &Pod) -> bool {
    pod.is_live() && (pod.gate == Gate::Unset || pod.awaits_copies)
}

fn tidying(pod: &Pod) -> Option<PodWrite> {
    match pod.gate {
        _ if pod.pulls_for.is_some() => Some(PodWrite::Delete),
        _ if pod.has_deadline
            && pod.is_in_flight()
            && pod.is_finished()
            && !pod.meta.terminating =>
        {
            Some(PodWrite::Delete)
        }
        // A new pod may be given a turn before its gate is first opened, and that turn is the rollout's.
        Gate::Unset => pod.is_live().then(PodWrite::open_gate),
        _ => PodWrite::reopening(pod),
    }
}

fn note(
    driver: &Driver,
    label: &str,
    event: Event<cluster::Raw>,
    waiting: &mut HashMap<(String, String), Waiting>,
) {
    let (raw, exists) = match event {
        Event::Init => {
            return waiting.retain(|_, entry| !entry.pod.meta.labels.contains_key(label));
        }
        Event::InitDone => return,
        Event::InitApply(raw) | Event::Apply(raw) => (raw, true),
        Event::Delete(raw) => (raw, false),
    };
    let key = (raw.namespace().into(), raw.name().into());
    let earlier = waiting.remove(&key);
    let pod = raw.read(Resource::Pods).and_then(Object::into_pod);
    let Some(pod) = pod.filter(|pod| exists && (is_new(pod) || tidying(pod).is_some())) else {
        return;
    };
    let due = match is_new(&pod) {
        true if *driver.lease.leads().borrow() => Instant::now(),
        true => earlier.map_or(Instant::now() + PATIENCE, |earlier| earlier.due),
        false => Instant::now() + STRAY_POLL,
    };
    waiting.insert(key, Waiting { pod, due });
}

fn is_in_a_rollout(driver: &Driver, pod: &Pod) -> bool {
    let state = driver.cache.read();
    let snapshot = &state.snapshot;
    let covering = snapshot.sidecars(&pod.meta.namespace);
    if let Some(rollout) = &pod.pulls_for {
        let workload = WorkloadKey::new(&pod.meta.namespace, &rollout.kind, &rollout.name);
        let exists = workload
            .map_or(covering.iter().any(|it| it.meta.name == rollout.name), |key| {
                snapshot.is_managed(&key)
            });
        return exists || !state.knows_cluster();
    }
    if pod.open_turn() != pod.own_turn() {
        return !pod.has_orphaned_turn(&covering) || !state.knows_cluster();
    }
    let Some(key) = snapshot.controlling_workload(&pod.meta) else { return false };
    let has_ledger = snapshot.ledgers(&key).next().is_some();
    !state.knows_cluster()
        || (has_ledger && (!state.knows(&key.namespace) || snapshot.workload(&key).is_some()))
}

/// A pod whose copies cannot be written is deleted, and the ledger has its successor come without any.
async fn give_copies(driver: &Driver, pod: &Pod) -> Result<(), ApplyError> {
    let (context, is_enabled) = {
        let snapshot = &driver.cache.read().snapshot;
        let context = snapshot.controlling_workload(&pod.meta).and_then(|it| snapshot.context(&it));
        (context, snapshot.is_enabled(&pod.meta.namespace))
    };
    let (writes, ledger) = context.map_or((None, None), |it| (first_copies(&it, pod), it.ledger));
    let failure = match writes {
        Some(writes) => match pod_copies::release(&driver.client, pod, &writes).await {
            Err(ApplyError::Refused(kind, why)) => Some((kind, why)),
            Err(ApplyError::Stale) => None,
            outcome => return outcome,
        },
        None => None,
    };
    let is_final = !is_enabled
        || failure.as_ref().is_some_and(|it| it.0 == RefusalKind::Denied && ledger.is_some());
    let is_overdue = pod.meta.created.is_some_and(|at| cluster::now().duration_since(at) > TO_COPY);
    if !(is_final || is_overdue) || !driver.lease.is_held().await? {
        return Ok(());
    }
    let why = failure.map_or("its content is not known".into(), |it| it.1);
    if let Some(Meta { namespace, name, .. }) = ledger.as_ref().map(|it| &it.meta) {
        let refusal = CopyRefusal { at: cluster::now(), why };
        let patch = Patch::Merge(json!({"spec": {"config": {"refusal": refusal}}}));
        api(&driver.client, Resource::Ledgers, namespace).patch(name, &params(), &patch).await?;
    }
    write_pod(&driver.client, pod, &PodWrite::Delete).await.map(drop)
}

async fn tidy(driver: &Driver, pod: &Pod) {
    if pod.awaits_copies && pod.is_live() {
        if let Err(error @ (ApplyError::Refused(..) | ApplyError::Unreachable(_))) =
            give_copies(driver, pod).await
        {
            tracing::warn!(namespace = pod.meta.namespace, pod = pod.meta.name, %error, "copies not written");
        }
        return;
    }
    let Some(write) = tidying(pod) else { return };
    if pod.gate != Gate::Unset && !driver.lease.is_held().await.unwrap_or(false) {
        return;
    }
    match write_pod(&driver.client, pod, &write).await {
        Ok(_) | Err(ApplyError::Stale) => {}
        Err(error) => {
            tracing::warn!(namespace = pod.meta.namespace, pod = pod.meta.name, %error, "gate not opened, or puller not deleted")
        }
    }
}

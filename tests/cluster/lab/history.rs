//! Every state of the workload's pods, as a watch saw them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::StreamExt;
use kube::{
    Api,
    api::DynamicObject,
    runtime::{
        WatchStreamExt,
        watcher::{Config, Event, watcher},
    },
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Pod;

type Pods = BTreeMap<String, Arc<Pod>>;

#[derive(Clone, Default)]
pub struct History {
    /// The live pods by name, after each event.
    moments: Vec<Pods>,
    version: u64,
    /// By UID, the stand-ins and their last duty. One that has taken a pod's place is not among them.
    stand_ins: BTreeMap<String, Value>,
}

pub fn record_stand_ins(ledgers: Api<DynamicObject>, history: Arc<Mutex<History>>) {
    let mut ledgers =
        watcher(ledgers, Config::default()).default_backoff().applied_objects().boxed();
    tokio::spawn(async move {
        while let Some(ledger) = ledgers.next().await {
            let Ok(ledger) = ledger else { continue };
            let listed = ledger.data["spec"]["standIns"].as_object().into_iter().flatten();
            let stand_ins = &mut history.lock().stand_ins;
            stand_ins.retain(|_, duty| duty == "Leaving");
            stand_ins.extend(listed.map(|(uid, it)| (uid.clone(), it["duty"].clone())));
        }
    });
}

pub async fn record(pods: Api<DynamicObject>, history: Arc<Mutex<History>>) {
    let mut events = watcher(pods, Config::default()).boxed();
    while !matches!(events.next().await.unwrap().unwrap(), Event::InitDone) {}
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(pod) | Event::InitApply(pod)) => {
                    history.lock().note(Pod(json!(pod)), true)
                }
                Ok(Event::Delete(pod)) => history.lock().note(Pod(json!(pod)), false),
                _ => {}
            }
        }
    });
}

impl History {
    fn note(&mut self, pod: Pod, exists: bool) {
        self.version = self.version.max(pod.version());
        let mut pods = self.moments.last().cloned().unwrap_or_default();
        pods.remove(pod.name());
        if exists && pod.is_live_member() {
            pods.insert(pod.name().into(), pod.into());
        }
        self.moments.push(pods);
    }

    pub(super) fn has_seen(&self, pods: &[Value]) -> bool {
        pods.iter().all(|pod| Pod(pod.clone()).version() <= self.version)
    }

    pub(super) fn forget(&mut self) {
        self.moments.drain(..self.moments.len().saturating_sub(1));
    }

    pub(super) fn without_stand_ins(mut self) -> Self {
        for pods in &mut self.moments {
            pods.retain(|_, pod| !self.stand_ins.contains_key(pod.uid()));
        }
        self
    }

    pub fn current(&self) -> Vec<Pod> {
        self.moments.last().into_iter().flat_map(Pods::values).map(|pod| Pod::clone(pod)).collect()
    }

    pub fn moments(&self) -> impl Iterator<Item = Vec<&Pod>> {
        self.moments.iter().map(|pods| pods.values().map(Arc::as_ref).collect())
    }

    pub fn states(&self) -> impl Iterator<Item = &Pod> {
        self.moments().flatten()
    }

    /// The most pods that were missing or not up at once, out of as many as there were at first.
    pub fn most_down(&self) -> usize {
        let up = self.moments().map(|pods| pods.iter().filter(|pod| pod.is_up()).count());
        self.moments[0].len().saturating_sub(up.min().unwrap())
    }

    /// A line for each change of a pod, to explain a failure.
    pub fn timeline(&self) -> String {
        let mut seen = BTreeSet::new();
        let line = |pod: &Pod| {
            let (name, version, tag, up) = (pod.name(), pod.version(), pod.tag(), pod.is_up());
            let (turn, gated, ready) = (pod.has_turn(), pod.is_gated(), pod.condition("Ready"));
            format!("{version} {name} {tag} up={up} turn={turn} gated={gated} ready={ready:?}\n")
        };
        self.states().filter(|pod| seen.insert(pod.version())).map(line).collect()
    }

    pub fn most_pods(&self) -> usize {
        self.moments.iter().map(Pods::len).max().unwrap()
    }

    /// The names of the pods, in the order in which each first met a condition.
    pub fn order_of(&self, holds: impl Fn(&Pod) -> bool) -> Vec<String> {
        let mut seen = BTreeSet::new();
        self.states()
            .filter(|pod| holds(pod) && seen.insert(pod.uid()))
            .map(|pod| pod.name().into())
            .collect()
    }

    fn uids(pods: &Pods) -> BTreeSet<&str> {
        pods.values().map(|pod| pod.uid()).collect()
    }

    pub fn created(&self) -> Vec<String> {
        let original = Self::uids(&self.moments[0]);
        self.order_of(|pod| !original.contains(pod.uid()))
    }

    /// In the order in which they went.
    pub fn deleted(&self) -> Vec<String> {
        let steps = self.moments.windows(2).flat_map(|pair| {
            let kept = Self::uids(&pair[1]);
            pair[0].values().filter(move |pod| !kept.contains(pod.uid()))
        });
        steps.map(|pod| pod.name().into()).collect()
    }

    /// How often the pod's gate went from open to closed.
    pub fn drains(&self, name: &str) -> usize {
        let closed: Vec<_> =
            self.moments.iter().filter_map(|pods| Some(pods.get(name)?.is_gated())).collect();
        closed.windows(2).filter(|pair| pair == &[false, true]).count()
    }

    #[track_caller]
    pub fn assert_in_place(&self) {
        assert_eq!(
            (self.created(), self.deleted()),
            (vec![], vec![]),
            "pods were created or deleted"
        );
        for (before, after) in self.moments[0].values().zip(self.current()) {
            assert_eq!((before.uid(), before.ip()), (after.uid(), after.ip()));
        }
    }

    #[track_caller]
    pub fn assert_restarts(&self, container: &str, each: u64) {
        for (before, after) in self.moments[0].values().zip(self.current()) {
            assert_eq!(
                after.restarts(container) - before.restarts(container),
                each,
                "{container} of {}",
                after.name()
            );
        }
    }
}

//! Where each pod stands in its rollout, for people to follow.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde::Serialize;

use crate::{
    rollout::{Place, QueueReport},
    view::{Clock, Gate, Pod, health},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PodStep {
    Done,
    /// Ready on the new version, but its turn is not over.
    Settling,
    Restarting,
    Draining,
    Pulling,
    Waiting,
    Held,
    Skipped,
    /// A stand-in.
    Covering,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    pub pod: String,
    pub node: Option<String>,
    pub step: PodStep,
    /// Which version it has, in words.
    pub version: String,
    /// What is wrong with it, or why it has its place.
    pub note: String,
}

/// In upgrade order. `within` is the namespace that the plan's pod names leave out.
pub fn pod_rows(
    line: &QueueReport,
    pods: &[Arc<Pod>],
    pullers: &[Arc<Pod>],
    within: &str,
    is_left_to_kubernetes: bool,
    version: impl Fn(&Pod) -> String,
    now: jiff::Timestamp,
) -> Vec<Row> {
    let live = pods.iter().filter(|pod| pod.is_live());
    let mut unlisted: HashMap<_, _> = live.map(|pod| (pod.qualified_name(within), pod)).collect();
    let pulling: HashSet<_> = pullers.iter().filter_map(|it| it.pull_key()).collect();
    let row = |pod: &Pod, step, why: String| Row {
        pod: pod.qualified_name(within),
        node: pod.node.as_deref().map(Into::into),
        note: pod.trouble().map_or(why, |(container, reason)| format!("{container}: {reason}")),
        step,
        version: version(pod),
    };
    let mut rows = Vec::new();
    let mut list = |place: &Place, step: &dyn Fn(&Pod) -> PodStep| {
        rows.extend(unlisted.remove(&*place.pod).map(|pod| row(pod, step(pod), place.reasons())));
    };
    for (index, place) in line.order.iter().enumerate() {
        list(place, &|pod| {
            if pod.gate == Gate::Closed {
                PodStep::Draining
            } else if index >= line.released {
                PodStep::Held
            } else if pod.pull_key().is_some_and(|it| pulling.contains(&it)) {
                PodStep::Pulling
            } else {
                PodStep::Waiting
            }
        });
    }
    line.unselected.iter().for_each(|pod| list(&Place::new(pod, None), &|_| PodStep::Held));
    // Kubernetes replaces these by itself.
    let left_out = if is_left_to_kubernetes { PodStep::Waiting } else { PodStep::Skipped };
    line.not_upgradable.iter().for_each(|place| list(place, &|_| left_out));
    line.stand_ins
        .iter()
        .for_each(|it| list(&Place::new(&it.pod, Some("a stand-in")), &|_| PodStep::Covering));

    let (clock, standbys) = (Clock::new(now), HashSet::<_>::from_iter(&line.standbys));
    let mut upgraded: Vec<_> = unlisted.into_values().collect();
    let changed_at = |pod: &Pod| pod.record.as_ref().map(|record| record.at).max(pod.meta.created);
    upgraded.sort_by_key(|pod| (changed_at(pod), &pod.meta.name));
    let upgraded = upgraded.into_iter().map(|pod| {
        let is_standby = standbys.contains(&pod.qualified_name(within));
        let is_back = (pod.ready || is_standby)
            && !pod.is_in_flight()
            && health::old_containers_gone(pod, &clock);
        let step = match pod.open_turn() {
            _ if !is_back => PodStep::Restarting,
            Some(_) => PodStep::Settling,
            None => PodStep::Done,
        };
        row(pod, step, if is_standby { "a standby" } else { "" }.into())
    });
    upgraded.chain(rows).collect()
}

//! What a plan says of a rollout: for its status, for people, and for the reason of a refusal.

use std::collections::BTreeMap;

use arcstr::ArcStr;

use super::{input::Input, leader, member::Member, queue::Queue};
use crate::{
    api::{Hold, Progress},
    strategy::{self, Ranked},
};

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub progress: Progress,
    pub warnings: Vec<String>,
    pub max_unavailable: usize,
    /// How much of that is in use.
    pub unavailable: usize,
    /// How many stand-ins it may have.
    pub max_surge: usize,
    /// How many pods go at once with those, if more than `max_unavailable`.
    pub batch: usize,
    pub line: QueueReport,
}

/// The old pods.
#[derive(Clone, Debug, Default)]
pub struct QueueReport {
    pub order: Vec<Place>,
    /// The order is another controller's own business, so `order` is only by name.
    pub is_unordered: bool,
    /// Of the pods in `order`, sorted by name.
    pub positions: Vec<(ArcStr, QueuePosition)>,
    /// How many at the front of `order` no hold keeps back, and what holds the rest.
    pub released: usize,
    pub hold: Option<Hold>,
    /// Those that a selector keeps out of `order`.
    pub unselected: Vec<String>,
    pub next: Vec<String>,
    pub overtaking: Vec<String>,
    /// Those of both that hold their grant already, so that the gate would admit their patch.
    pub granted: Vec<String>,
    pub not_upgradable: Vec<Place>,
    pub stand_ins: Vec<Place>,
    /// The pods that count as Ready though they are not.
    pub standbys: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Place {
    pub pod: ArcStr,
    /// Why the pod is there.
    pub why: Option<ArcStr>,
    pub domain: Option<ArcStr>,
}

#[derive(Clone, Copy, Debug)]
pub struct QueuePosition {
    /// Its index in the order.
    pub at: usize,
    pub is_next: bool,
}

impl Place {
    pub fn new(pod: &str, why: Option<&str>) -> Self {
        Self { pod: pod.into(), why: why.map(Into::into), domain: None }
    }

    pub fn left_out(member: &Member) -> Self {
        Self::new(&member.name, member.obstacle().map(|it| &*it.why))
    }

    pub fn reasons(&self) -> String {
        Vec::from_iter([&self.domain, &self.why].into_iter().flatten().cloned()).join("; ")
    }
}

impl QueueReport {
    pub(super) fn new(input: &Input, queue: &Queue, hold: Option<Hold>) -> Self {
        let (mut explain, mut domains) =
            (strategy::explainer(input.spec.strategy), BTreeMap::new());
        let [in_order, in_next] =
            [&queue.order, &queue.next].map(|it| input.places_in(it.iter().copied()));
        let (mut order, mut positions) = (vec![Place::default(); queue.order.len()], Vec::new());
        for member in &input.members {
            let Some(at) = in_order[member.index] else { continue };
            let domain = input.domains().of(member.pod);
            order[at] = Place {
                pod: member.name.as_ref().into(),
                why: if leader::leads(input, member) {
                    Some("leader".into())
                } else {
                    explain(member.labels())
                },
                domain: domain
                    .map(|it| domains.entry(it).or_insert_with(|| arcstr::format!("{it}")).clone()),
            };
            let standing = QueuePosition { at, is_next: in_next[member.index].is_some() };
            positions.push((order[at].pod.clone(), standing));
        }
        let names = |members: &[&Member]| members.iter().map(|it| it.name.to_string()).collect();
        Self {
            order,
            positions,
            released: queue.released,
            hold,
            unselected: names(&queue.unselected),
            next: names(&queue.next),
            overtaking: names(&queue.overtaking),
            granted: names(&Vec::from_iter(queue.chosen().filter(|it| it.turn.copy().is_some()))),
            not_upgradable: queue.not_upgradable.iter().map(|it| Place::left_out(it)).collect(),
            ..Self::default()
        }
    }

    pub fn position(&self, pod: &str) -> Option<QueuePosition> {
        let found = self.positions.binary_search_by_key(&pod, |(name, _)| name);
        found.ok().map(|index| self.positions[index].1)
    }
}

//! Every state of a workload's pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Deref,
    sync::Arc,
};

use serde_json::json;

use super::manifests::Subject;
use crate::{
    simulation::invariants::describe,
    snapshot::Object,
    view::{Container, Gate, Pod, Variable},
};

/// A pod at one moment.
#[derive(Clone)]
pub struct PodState {
    pod: Arc<Pod>,
    subject: Subject,
}

impl Deref for PodState {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        &self.pod
    }
}

impl fmt::Debug for PodState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", describe(self))
    }
}

impl PodState {
    pub(super) fn new(pod: Arc<Pod>, subject: Subject) -> Self {
        Self { pod, subject }
    }

    pub(super) fn is_live_member_of(&self, workload: &str) -> bool {
        self.is_live() && self.meta.label("app") == Some(workload)
    }

    pub fn name(&self) -> &str {
        &self.meta.name
    }

    pub fn uid(&self) -> &str {
        &self.meta.uid
    }

    pub fn node(&self) -> &str {
        self.pod.node.as_deref().unwrap()
    }

    pub fn of(&self, container: &str) -> &Container {
        self.container(container).unwrap()
    }

    /// The image in the spec of the subject's container, however it is spelt.
    pub fn tag(&self) -> &str {
        let image = &self.of(self.subject.container()).image;
        image.split_once(":pitstop-").map_or(image, |(plain, _)| plain)
    }

    pub fn restarts(&self, container: &str) -> u32 {
        self.of(container).state.restarts
    }

    /// In `app`.
    pub fn has_env(&self, name: &str, value: &str) -> bool {
        self.of("app").settings.has(Variable::of(&json!({"name": name, "value": value})))
    }

    pub fn is_gated(&self) -> bool {
        self.gate == Gate::Closed
    }

    pub fn has_turn(&self) -> bool {
        self.open_turn().is_some()
    }

    /// Ready, in service, and really running the images of its spec.
    pub fn is_up(&self) -> bool {
        self.ready
            && !self.is_gated()
            && self.long_running_containers().all(|it| it.state.image == it.image)
    }
}

pub struct History {
    /// The workload's own live pods by name, after each write to one.
    moments: Vec<Vec<PodState>>,
    /// The live pods with the stand-ins, after each write to one.
    all: Vec<Vec<PodState>>,
}

impl History {
    /// Begins with the pods as they were after `skipped` entries of the log.
    pub(super) fn new(
        log: &[(Object, bool)],
        skipped: usize,
        workload: &str,
        subject: Subject,
    ) -> Self {
        let (mut pods, mut moments) = (BTreeMap::new(), vec![Vec::new()]);
        for (index, (object, exists)) in log.iter().enumerate() {
            let Object::Pod(pod) = object else { continue };
            let state = PodState::new(pod.clone(), subject);
            if *exists && state.is_live_member_of(workload) {
                pods.insert(&pod.meta.name, state);
            } else if pods.remove(&pod.meta.name).is_none() {
                continue;
            }
            if index < skipped {
                moments.clear();
            }
            moments.push(pods.values().cloned().collect());
        }
        // One that leaves the ledger alive has taken the place of a pod, and was that pod's successor all along.
        let (mut stand_ins, mut live) = (BTreeSet::new(), BTreeSet::new());
        for (object, exists) in log {
            match object {
                Object::Pod(pod) if *exists && pod.is_live() => drop(live.insert(&pod.meta.uid)),
                Object::Pod(pod) => drop(live.remove(&pod.meta.uid)),
                Object::Ledger(it) => {
                    stand_ins.retain(|uid: &String| !live.contains(uid));
                    stand_ins.extend(it.spec.sets.stand_ins.keys().cloned());
                }
                _ => {}
            }
        }
        let own = |pods: &Vec<PodState>| {
            pods.iter().filter(|it| !stand_ins.contains(it.uid())).cloned().collect()
        };
        Self { moments: moments.iter().map(own).collect(), all: moments }
    }

    /// How many there have been.
    pub fn stand_ins(&self) -> usize {
        let uids = |moments: &[Vec<PodState>]| {
            BTreeSet::from_iter(moments.iter().flatten().map(PodState::uid)).len()
        };
        uids(&self.all) - uids(&self.moments)
    }

    /// With the stand-ins.
    pub fn fewest_serving(&self) -> usize {
        self.all.iter().map(|pods| pods.iter().filter(|pod| pod.is_up()).count()).min().unwrap()
    }

    pub fn current(&self) -> &[PodState] {
        self.moments.last().unwrap()
    }

    pub fn moments(&self) -> impl Iterator<Item = &[PodState]> {
        self.moments.iter().map(Vec::as_slice)
    }

    pub fn states(&self) -> impl Iterator<Item = &PodState> {
        self.moments().flatten()
    }

    /// The most pods that met a condition at once.
    pub fn most(&self, holds: impl Fn(&PodState) -> bool) -> usize {
        self.moments().map(|pods| pods.iter().filter(|pod| holds(pod)).count()).max().unwrap()
    }

    pub fn most_pods(&self) -> usize {
        self.most(|_| true)
    }

    /// The most pods that were missing or not up at once, out of as many as there were at first.
    pub fn most_down(&self) -> usize {
        let up = self.moments().map(|pods| pods.iter().filter(|pod| pod.is_up()).count());
        self.moments[0].len().saturating_sub(up.min().unwrap())
    }

    /// The names of the pods, in the order in which each first met a condition.
    pub fn order_of(&self, holds: impl Fn(&PodState) -> bool) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let first_times = self.states().filter(|pod| holds(pod) && seen.insert(pod.uid()));
        first_times.map(|pod| pod.name().into()).collect()
    }

    pub fn created(&self) -> Vec<String> {
        self.order_of(|pod| self.moments[0].iter().all(|it| it.uid() != pod.uid()))
    }

    /// In the order in which they went.
    pub fn deleted(&self) -> Vec<String> {
        let gone = self.moments.windows(2).flat_map(|pair| {
            pair[0].iter().filter(|pod| pair[1].iter().all(|it| it.uid() != pod.uid()))
        });
        gone.map(|pod| pod.name().into()).collect()
    }

    #[track_caller]
    pub fn assert_in_place(&self) {
        assert_eq!(
            (self.created(), self.deleted()),
            (vec![], vec![]),
            "pods were created or deleted"
        );
    }

    #[track_caller]
    pub fn assert_restarts(&self, container: &str, each: u32) {
        for (before, after) in self.moments[0].iter().zip(self.current()) {
            let restarts = after.restarts(container) - before.restarts(container);
            assert_eq!(restarts, each, "{container} of {}", after.name());
        }
    }
}

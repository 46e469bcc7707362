//! One Pitstop process: it plans from its cache, sends its writes late, and answers reviews.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::user::OTHER;
use super::world::{Watcher, World};
use crate::{
    api::SidecarStatus,
    rollout::{Plans, Write, plan, sidecar},
    snapshot::{Fleet, Object, Resource, Rollout, Snapshot, TrialOutcome, Tried},
    view::{Sidecar, WorkloadKey},
};

pub const DRIVER: &str = "pitstop";

pub struct Replica {
    pub watcher: Watcher,
    pub plans: Plans,
    /// When the last plan goes out of date, or did: at its own deadline, or as the cache changes.
    stale_from: Timestamp,
    /// A watch that delivers nothing until it is overdue, and until when.
    stall: Option<(Resource, Timestamp)>,
    outbox: Vec<Planned>,
}

pub struct Planned {
    pub at: Timestamp,
    /// What the plan was made from.
    pub seen: Arc<Rollout>,
    /// The SidecarUpgrade whose plan it is from, if not the workload's.
    pub upgrade: Option<Arc<Sidecar>>,
    pub step: Step,
}

pub enum Step {
    Write(Write),
    Status(Box<SidecarStatus>),
}

impl Replica {
    pub fn new(cache: Snapshot) -> Self {
        Self {
            watcher: Watcher::new(cache),
            plans: Plans::new(),
            stale_from: Timestamp::UNIX_EPOCH,
            stall: None,
            outbox: Vec::new(),
        }
    }

    fn deliver(&mut self, now: Timestamp, until: impl FnMut(Resource) -> Timestamp) {
        if !self.watcher.deliver(now, until).is_empty() {
            self.stale_from = self.stale_from.min(now);
        }
    }
}

/// Every dry run of an injected container is accepted at once.
pub fn plan_fleet(mut fleet: Fleet, now: Timestamp) -> sidecar::FleetPlan {
    loop {
        let plan = sidecar::plan(&fleet, now);
        if plan.trials.is_empty() {
            return plan;
        }
        for trial in plan.trials {
            fleet.trials.insert(
                trial.key,
                Tried { version: trial.version, at: now, outcome: TrialOutcome::Accepted },
            );
        }
    }
}

impl World {
    pub fn crash(&mut self, index: usize) {
        self.note(format_args!("replica {index} restarts"));
        self.replicas[index] = Replica::new(self.stored.clone());
        for pod in self.stored.list(Resource::Pods, None) {
            self.replicas[index].watcher.store(pod.clone(), self.now);
        }
    }

    /// Nothing more goes wrong, and the first replica alone drives.
    pub fn calm_down(&mut self) {
        self.is_eventful = false;
        (1..self.replicas.len()).for_each(|index| self.crash(index));
    }

    pub fn stall(&mut self, index: usize) {
        use Resource::*;
        let watches = [
            Pods,
            Pods,
            Pods,
            Ledgers,
            Ledgers,
            Policies,
            Sidecars,
            Budgets,
            Nodes,
            ReplicaSets,
            Workloads(self.key.kind),
        ];
        let resource = *self.rng.choice(&watches).unwrap();
        self.note(format_args!("replica {index}'s watch of {resource:?} stalls"));
        self.replicas[index].stall = Some((resource, self.now + self.lag * 2));
    }

    pub fn deliver_overdue(&mut self) {
        let (now, overdue) = (self.now, self.now - self.lag);
        self.replicas.iter_mut().for_each(|replica| replica.deliver(now, |_| overdue));
        self.controllers.deliver(now, |_| overdue);
    }

    pub fn deliver_some(&mut self, index: usize) {
        let (now, rng, replica) = (self.now, &mut self.rng, &mut self.replicas[index]);
        let stalled = replica.stall.filter(|(_, until)| now < *until).map(|(resource, _)| resource);
        replica.deliver(now, |resource| {
            if stalled == Some(resource) {
                return Timestamp::UNIX_EPOCH;
            }
            now - SignedDuration::from_millis(if rng.bool() { 0 } else { rng.i64(0..3000) })
        });
    }

    /// Plans if the last plan has been out of date for `delay`. The writes of an earlier one may still be on their way.
    pub(super) fn replan(&mut self, index: usize, delay: SignedDuration) {
        let (now, replica) = (self.now, &mut self.replicas[index]);
        if now - delay < replica.stale_from {
            return;
        }
        replica.stale_from = Timestamp::MAX;
        let cache = &replica.watcher.cache;
        let Some(rollout) = cache.rollout(&self.key).map(Arc::new) else { return };
        let other = cache.rollout(&WorkloadKey { name: OTHER.into(), ..self.key.clone() });
        let (mut steps, mut wakes) = (Vec::new(), Vec::new());
        replica.plans.clear();
        for seen in [rollout.clone()].into_iter().chain(other.map(Arc::new)) {
            let key = seen.context.workload.key();
            if cache.is_managed(&key) {
                let mut plan = plan(&seen, now);
                let writes = plan.work.writes.drain(..).map(Step::Write);
                steps.extend(writes.map(|step| Planned {
                    at: now,
                    seen: seen.clone(),
                    upgrade: None,
                    step,
                }));
                wakes.extend(plan.work.wake_at);
                replica.plans.insert(key, plan.into());
            }
        }
        // Each write that is still to be sent has it plan again.
        if !replica.outbox.is_empty() {
            return;
        }
        if index > 0 && !self.is_eventful {
            replica.stale_from = wakes.pop().unwrap_or(Timestamp::MAX);
            return;
        }
        for upgrade in &rollout.context.sidecars {
            let sidecar::FleetPlan { status, work, .. } = plan_fleet(cache.fleet(upgrade), now);
            let status = (status != upgrade.status).then(|| Step::Status(status.into()));
            steps.extend(work.writes.into_iter().map(Step::Write).chain(status).map(|step| {
                Planned { at: now, seen: rollout.clone(), upgrade: Some(upgrade.clone()), step }
            }));
            wakes.extend(work.wake_at);
        }
        replica.stale_from = wakes.into_iter().min().unwrap_or(Timestamp::MAX);
        replica.outbox = steps;
    }

    pub fn send_write(&mut self, index: usize) {
        if self.replicas[index].outbox.is_empty() {
            self.replan(index, SignedDuration::ZERO);
        }
        let outbox = &mut self.replicas[index].outbox;
        if outbox.is_empty() {
            return;
        }
        let planned = outbox.swap_remove(self.rng.usize(..outbox.len()));
        let answer = self.apply(index, &planned);
        let replica = &mut self.replicas[index];
        replica.stale_from = replica.stale_from.min(self.now);
        let is_known = |object: &Object| {
            let known = replica.watcher.cache.get(
                object.resource(),
                &object.meta().namespace,
                &object.meta().name,
            );
            known.is_some_and(|known| known.meta().uid == object.meta().uid)
        };
        if let Some(object) = answer.filter(is_known) {
            replica.watcher.store(object, self.now);
        }
    }
}

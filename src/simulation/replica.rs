//! One Pitstop process: it answers reviews, and as the leader plans from its cache and sends its writes late.

use std::{collections::BTreeMap, sync::Arc};

use futures::FutureExt;

use jiff::{SignedDuration, Timestamp};

use super::{
    Guard,
    user::{Feature, OTHER},
    world::{Watcher, World},
};
use crate::{
    api::SidecarStatus,
    driver::{Assumptions, Confirmation},
    rollout::{Write, plan, sidecar},
    snapshot::{Fleet, Object, Resource, Rollout, Snapshot, TrialOutcome, Tried},
    view::{Sidecar, WorkloadKey},
};

pub const DRIVER: &str = "pitstop";
const RETRY: SignedDuration = SignedDuration::from_millis(100);

pub struct Replica {
    pub watcher: Watcher,
    /// It may have lost the Lease, and not know yet.
    pub leads: bool,
    /// When the last plan goes out of date, or did: at its own deadline, or as the cache changes.
    stale_from: Timestamp,
    /// The watches that deliver nothing until they are overdue, and until when.
    stalls: BTreeMap<Resource, Timestamp>,
    /// The process is stopped until then.
    pub frozen_until: Timestamp,
    outbox: Vec<Planned>,
}

pub struct Planned {
    pub at: Timestamp,
    /// What the plan was made from.
    pub seen: Arc<Rollout>,
    /// The SidecarUpgrade whose plan it is from, if not the workload's.
    pub upgrade: Option<Arc<Sidecar>>,
    /// Its workload, policy and SidecarUpgrade were as the user had last stored them.
    pub is_current: bool,
    pub step: Step,
}

pub enum Step {
    Write(Write),
    Status(Box<SidecarStatus>),
}

impl Replica {
    pub fn new(cache: Snapshot, leads: bool) -> Self {
        Self {
            watcher: Watcher::new(cache),
            leads,
            stale_from: Timestamp::UNIX_EPOCH,
            stalls: BTreeMap::new(),
            frozen_until: Timestamp::UNIX_EPOCH,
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
pub fn plan_fleet(fleet: &mut Fleet, now: Timestamp) -> sidecar::FleetPlan {
    loop {
        let plan = sidecar::plan(fleet, now);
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
        let clocks = self.replicas[index].watcher.clocks;
        self.replicas[index] = Replica::new(Snapshot::default(), false);
        self.replicas[index].watcher.clocks = clocks;
        self.list_again(index);
        if index == self.leader {
            self.elect();
        }
    }

    fn list_again(&mut self, index: usize) {
        let replica = &mut self.replicas[index];
        let mut watcher = Watcher::new(self.stored.clone());
        watcher.clocks = replica.watcher.clocks;
        for pod in self.stored.list(Resource::Pods, None) {
            watcher.store_after(&replica.watcher.cache, pod.clone(), self.now);
        }
        (replica.watcher, replica.stale_from) = (watcher, self.now);
    }

    /// Any replica that is not stopped.
    pub fn any_replica(&mut self) -> usize {
        let awake =
            (0..self.replicas.len()).filter(|it| self.replicas[*it].frozen_until <= self.now);
        self.rng.choice(Vec::from_iter(awake)).unwrap()
    }

    /// The last leader goes on until it finds out.
    pub fn elect(&mut self) {
        let index = self.any_replica();
        if index != self.leader && !self.lacks(Guard::ListOnElection) {
            self.list_again(index);
        }
        self.note(format_args!("replica {index} leads"));
        (self.leader, self.replicas[index].leads) = (index, true);
    }

    /// One always stays awake.
    pub fn freeze(&mut self, index: usize) {
        if self.replicas.iter().all(|it| it.frozen_until <= self.now) {
            let time = self.lag.mul_f64(self.rng.f64());
            self.note(format_args!("replica {index} is stopped for {time:#}"));
            self.replicas[index].frozen_until = self.now + time;
            if index == self.leader && self.rng.bool() {
                self.elect();
            }
        }
    }

    /// Nothing more goes wrong, and every watch catches up.
    pub fn calm_down(&mut self) {
        self.is_eventful = false;
        self.replicas.iter_mut().for_each(|it| it.stalls.clear());
    }

    pub fn stall(&mut self, index: usize) {
        use Resource::*;
        let kind = self.key.kind;
        let all = [
            Pods,
            Ledgers,
            Policies,
            Sidecars,
            Budgets,
            Nodes,
            Resource::revisions_of(kind),
            Workloads(kind),
        ];
        let watches = match self.rng.usize(..all.len() + 4) {
            0 => &all[..],
            1..4 => &all[..1],
            one => &all[one - 4..=one - 4],
        };
        let time = self.lag.mul_f64(self.rng.f64() * 2.0);
        self.note(format_args!("replica {index}'s watches of {watches:?} stall for {time:#}"));
        if self.books.feature == Feature::Config && self.rng.bool() {
            self.replicas[index].stalls.insert(ConfigMaps, self.now + time);
        }
        self.replicas[index].stalls.extend(watches.iter().map(|it| (*it, self.now + time)));
    }

    pub fn deliver_overdue(&mut self) {
        let (now, overdue) = (self.now, self.now - self.lag);
        let awake = self.replicas.iter_mut().filter(|it| it.frozen_until <= now);
        awake.for_each(|replica| replica.deliver(now, |_| overdue));
        let overdue = now - self.controllers_lag();
        self.controllers.deliver(now, |_| overdue);
    }

    pub fn deliver_some(&mut self, index: usize) {
        let (now, rng, replica) = (self.now, &mut self.rng, &mut self.replicas[index]);
        replica.stalls.retain(|_, until| now < *until);
        let stalls = replica.stalls.clone();
        replica.deliver(now, |resource| {
            if stalls.contains_key(&resource) {
                return Timestamp::UNIX_EPOCH;
            }
            now - SignedDuration::from_millis(if rng.bool() { 0 } else { rng.i64(0..3000) })
        });
    }

    /// As the driver does before it writes.
    pub fn confirm(&mut self, index: usize, assumed: Assumptions) -> bool {
        if assumed.is_empty() || self.lacks(Guard::Confirmation) {
            return true;
        }
        let confirmation = assumed.confirm(&self.stored).now_or_never().unwrap().unwrap();
        let Confirmation::Behind(newer) = confirmation else {
            self.replicas[index].leads = index == self.leader;
            return index == self.leader;
        };
        newer.into_iter().for_each(|object| self.refresh(index, object));
        false
    }

    /// Stores the API server's answer ahead of its watch event.
    pub fn refresh(&mut self, index: usize, object: Object) {
        let (replica, meta) = (&mut self.replicas[index], object.meta());
        let known = replica.watcher.cache.get(object.resource(), &meta.namespace, &meta.name);
        if known.is_some_and(|known| known.meta().uid == meta.uid) {
            replica.watcher.store(object, self.now);
        }
    }

    /// Returns the writes of the plans that the API server confirms.
    fn replan(&mut self, index: usize) -> Vec<Planned> {
        let (now, cache) = (self.now, &self.replicas[index].watcher.cache);
        let Some(rollout) = cache.rollout(&self.key).map(Arc::new) else { return Vec::new() };
        let other = cache.rollout(&WorkloadKey { name: OTHER.into(), ..self.key.clone() });
        let mut rollouts = Vec::from_iter([rollout.clone()].into_iter().chain(other.map(Arc::new)));
        rollouts.retain(|it| cache.is_managed(&it.context.workload.key()));
        let fleets = Vec::from_iter(rollout.context.sidecars.iter().map(|it| cache.fleet(it)));
        let error = self.replicas[index].watcher.clocks.error;
        let (mut planned, mut wakes) = (Vec::new(), Vec::new());
        for seen in rollouts {
            let work = plan(&seen, now + error).work;
            wakes.extend(work.wake_at.map(|at| at - error));
            if !self.confirm(index, Assumptions::of_workload(&seen, &work.writes)) {
                wakes.push(now + RETRY);
                continue;
            }
            let (steps, is_current) =
                (work.writes.into_iter().map(Step::Write), self.is_current(&seen.context, None));
            planned.extend(steps.map(|step| Planned {
                at: now,
                seen: seen.clone(),
                upgrade: None,
                is_current,
                step,
            }));
        }
        for mut fleet in fleets {
            let sidecar::FleetPlan { status, work, .. } = plan_fleet(&mut fleet, now + error);
            let status = (status != fleet.upgrade.status).then(|| Step::Status(status.into()));
            wakes.extend(work.wake_at.map(|at| at - error));
            if !self.confirm(index, Assumptions::of_fleet(&fleet, &work.writes, status.is_some())) {
                wakes.push(now + RETRY);
                continue;
            }
            planned.extend(work.writes.into_iter().map(Step::Write).chain(status).map(|step| {
                Planned {
                    at: now,
                    seen: rollout.clone(),
                    upgrade: Some(fleet.upgrade.clone()),
                    is_current: self.is_current(&rollout.context, Some(&fleet.upgrade)),
                    step,
                }
            }));
        }
        self.replicas[index].stale_from = wakes.into_iter().min().unwrap_or(Timestamp::MAX);
        planned
    }

    /// A write may be sent long after it was confirmed.
    pub fn send_write(&mut self, index: usize) {
        let Replica { outbox, leads, stale_from, frozen_until, .. } = &self.replicas[index];
        if self.now < *frozen_until {
            return;
        }
        if outbox.is_empty() && *leads && *stale_from <= self.now {
            self.replicas[index].outbox = self.replan(index);
        }
        let outbox = &mut self.replicas[index].outbox;
        if outbox.is_empty() {
            return;
        }
        let planned = outbox.swap_remove(self.rng.usize(..outbox.len()));
        self.apply(index, &planned).into_iter().for_each(|answer| self.refresh(index, answer));
        self.replicas[index].stale_from = self.now;
    }

    /// Mostly the leader. A former one may still have writes to send, or plan again.
    pub fn any_driver(&mut self) -> usize {
        let index = self.any_replica();
        let replica = &mut self.replicas[index];
        replica.leads &= index == self.leader || self.rng.u8(..20) > 0;
        if replica.leads || !replica.outbox.is_empty() { index } else { self.leader }
    }
}

//! One Pitstop process: it plans from its cache, sends its writes late, and answers reviews.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{
    Guard,
    world::{Watcher, World},
};
use crate::{
    admission::{
        Action, Decision, FreshPods, Freshness, Hook, Request, Verdict, View, review,
        review_unconfirmed,
    },
    api::{SidecarStatus, marks},
    rollout::{Plans, Write, plan, sidecar},
    snapshot::{Object, Resource, Rollout, Snapshot},
    view::Sidecar,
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
    fn replan(&mut self, index: usize, delay: SignedDuration) {
        let (now, replica) = (self.now, &mut self.replicas[index]);
        if now - delay < replica.stale_from {
            return;
        }
        replica.stale_from = Timestamp::MAX;
        let cache = &replica.watcher.cache;
        let Some(rollout) = cache.rollout(&self.key) else { return };
        let (mut steps, mut wakes) = (Vec::new(), Vec::new());
        replica.plans.clear();
        if cache.is_managed(&self.key) {
            let mut plan = plan(&rollout, now);
            steps.extend(plan.work.writes.drain(..).map(|write| (None, Step::Write(write))));
            wakes.extend(plan.work.wake_at);
            replica.plans.insert(self.key.clone(), plan.into());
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
            let sidecar::FleetPlan { status, work, .. } = sidecar::plan(&cache.fleet(upgrade), now);
            let status = (status != upgrade.status).then(|| Step::Status(status.into()));
            steps.extend(
                work.writes
                    .into_iter()
                    .map(Step::Write)
                    .chain(status)
                    .map(|step| (Some(upgrade.clone()), step)),
            );
            wakes.extend(work.wake_at);
        }
        replica.stale_from = wakes.into_iter().min().unwrap_or(Timestamp::MAX);
        let seen = Arc::new(rollout);
        replica.outbox.extend(steps.into_iter().map(|(upgrade, step)| Planned {
            at: now,
            seen: seen.clone(),
            upgrade,
            step,
        }));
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

    /// As the server does it, by any replica.
    pub fn review(&mut self, hook: Hook, request: &Request) -> Verdict {
        let index = self.rng.usize(..self.replicas.len());
        let has_webhook = !matches!(
            (hook, &request.action),
            (Hook::Mutate, Action::DeletePod { .. }) | (Hook::Validate, Action::CreatePod(_))
        );
        if has_webhook && !self.staging.is_scripted {
            let delay = if self.rng.bool() { self.plan_lag() } else { SignedDuration::ZERO };
            self.replan(index, delay);
        }
        let Replica { watcher: Watcher { cache, .. }, plans, .. } = &self.replicas[index];
        let decide = |snapshot, plans, freshness| {
            review(
                hook,
                request,
                &View { snapshot, plans, freshness, driver: Some(DRIVER), now: self.now },
            )
        };
        let freshness =
            if self.lacks(Guard::LiveReads) { Freshness::Live } else { Freshness::Cached };
        let read = match decide(cache, plans, freshness) {
            Decision::Verdict(verdict) => return verdict,
            Decision::ReadLive(read) => read,
        };
        if self.staging.is_api_slow {
            let (freshness, driver, now) = (Freshness::Live, Some(DRIVER), self.now);
            let view = View { snapshot: cache, plans, freshness, driver, now };
            return review_unconfirmed(hook, request, &view);
        }
        let node = read.node.as_ref().and_then(|name| self.stored.node(name));
        self.staging.live_reads += 1;
        let workload = read.workload.as_ref().and_then(|key| self.stored.workload(key));
        if read.is_confirmed(cache, plans, workload.map(|it| &it.meta), node.map(Arc::as_ref))
            && let Decision::Verdict(verdict) = decide(cache, plans, Freshness::Confirmed)
        {
            return verdict;
        }
        let is_asked_for = |pod: &&Object| match read.pods {
            Some(FreshPods::AddedAfter(stamp)) => {
                pod.meta().label(marks::ADDED).is_some_and(|at| at.parse::<i64>().unwrap() > stamp)
            }
            Some(FreshPods::InFlight) => pod.meta().label(marks::IN_FLIGHT).is_some(),
            None => false,
        };
        let mut fresh =
            Vec::from_iter(self.stored.list(Resource::Pods, None).filter(is_asked_for).cloned());
        fresh.extend(request.stored_pod().cloned().map(Object::Pod));
        let live = Plans::from_iter(read.workload.iter().filter_map(|key| {
            let rollout = self.stored.rollout_with_pods(key, cache, &fresh)?;
            Some((key.clone(), plan(&rollout, self.now).into()))
        }));
        match decide(&self.stored, &live, Freshness::Live) {
            Decision::Verdict(verdict) => verdict,
            Decision::ReadLive(read) => panic!("a live view was not enough for {read:?}"),
        }
    }
}

//! Lets time pass, until something holds or for a while.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Actor, History, PodState, Script, Subject};
use crate::{
    api::{Phase, PolicyStatus, Progress, SidecarStatus, marks},
    rollout::{Plan, Report, plan},
    simulation::world::NAMESPACE,
    snapshot::{Object, Resource},
    view::Kind,
};

/// Only a failing test waits this long.
const PATIENCE: SignedDuration = SignedDuration::from_mins(10);
/// How long it takes for every actor to take one step.
const ROUND: SignedDuration = SignedDuration::from_millis(100);

const ACTORS: [Actor; 3] = [Actor::Driver, Actor::Controllers, Actor::Kubelet];

/// How far a wait has come.
pub struct Clock {
    deadline: Timestamp,
    pause: SignedDuration,
    /// How many actors have taken their step in this round, and the length of the world's log before the first.
    steps: usize,
    writes: usize,
}

impl Clock {
    pub fn new(script: &Script, limit: SignedDuration) -> Self {
        let (deadline, writes) = (script.world.now + limit, script.world.staging.log.len());
        Self { deadline, pause: ROUND, steps: 0, writes }
    }
}

impl Script {
    /// Whether it came to hold, which is asked after each actor's step.
    #[track_caller]
    fn run(&mut self, limit: SignedDuration, mut holds: impl FnMut(&mut Self) -> bool) -> bool {
        let mut clock = Clock::new(self, limit);
        while self.tick(&mut clock) {
            if holds(self) {
                return true;
            }
        }
        false
    }

    /// Has the next actor take a step, unless the time is up.
    #[track_caller]
    pub fn tick(&mut self, clock: &mut Clock) -> bool {
        if clock.steps == ACTORS.len() {
            // Controllers name no time to wake at, so the jumps begin small.
            let writes = self.world.staging.log.len();
            clock.pause = if writes > clock.writes { ROUND } else { PATIENCE.min(clock.pause * 2) };
            let wake_at = self.driver.wake_at.into_iter().chain(self.world.next_start()).min();
            let wake_at = wake_at.unwrap_or(Timestamp::MAX).max(self.world.now + ROUND);
            self.world.now = (self.world.now + clock.pause).min(wake_at).min(clock.deadline);
            self.world.note_crash_loops();
            (clock.steps, clock.writes) = (0, writes);
        }
        if self.world.now >= clock.deadline {
            return false;
        }
        self.step(ACTORS[clock.steps]);
        clock.steps += 1;
        if let Some(broken) = self.world.broken.take() {
            panic!("an invariant is broken: {broken}");
        }
        true
    }

    fn step(&mut self, actor: Actor) {
        match actor {
            _ if self.stalled.contains(&actor) => self.catch_up(),
            Actor::Driver => self.drive(),
            Actor::Controllers => {
                self.catch_up();
                self.world.run_controllers();
            }
            Actor::Kubelet => self.world.run_kubelet(),
        }
    }

    /// Before anything has happened.
    pub fn set_clock(&mut self, now: Timestamp) {
        self.world.now = now;
    }

    pub fn now(&self) -> Timestamp {
        self.world.now
    }

    /// For a time such as `90s` or `1h`.
    #[track_caller]
    pub fn wait(&mut self, time: &str) {
        self.run(time.parse().unwrap(), |_| false);
    }

    #[track_caller]
    pub fn wait_at_most(&mut self, time: &str, holds: impl FnMut(&mut Self) -> bool) {
        self.run(time.parse().unwrap(), holds);
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, holds: impl FnMut(&mut Self) -> bool) {
        let came_true = self.run(PATIENCE, holds);
        assert!(came_true, "timed out waiting for {what}: {}", self.outlook());
    }

    /// Asks only so often.
    #[track_caller]
    pub fn until_after_each(
        &mut self,
        time: &str,
        what: &str,
        mut holds: impl FnMut(&mut Self) -> bool,
    ) {
        let deadline = self.world.now + PATIENCE;
        while !holds(self) {
            assert!(self.world.now < deadline, "timed out waiting for {what}: {}", self.outlook());
            self.wait(time);
        }
    }

    fn outlook(&self) -> String {
        let of_policy = self.policy_status(&self.world.key.name).map(|it| it.progress);
        let all = of_policy.into_iter().chain(self.sidecar_status().map(|it| it.progress));
        let said = Vec::from_iter(all.map(|it| (it.phase, it.message)));
        format!("the pods run {:?}, and the status is {said:?}", self.tags())
    }

    /// The workload's own pods that are not on their way out, by name.
    pub fn pods(&self) -> Vec<PodState> {
        let mut pods = self.with_stand_ins();
        pods.retain(|pod| !self.is_stand_in(pod));
        pods
    }

    pub fn stand_ins(&self) -> Vec<PodState> {
        self.with_stand_ins().into_iter().filter(|pod| self.is_stand_in(pod)).collect()
    }

    fn is_stand_in(&self, pod: &PodState) -> bool {
        let ledger = self.world.stored.ledgers(&self.world.key).next().cloned();
        let Some(ledger) = ledger.and_then(Object::into_ledger) else { return false };
        let (stand_ins, stand_ins_wanted) =
            (&ledger.spec.sets.stand_ins, ledger.spec.sets.stand_ins_wanted);
        // The next plan lists one that has only just arrived.
        let is_awaited = stand_ins_wanted.is_some_and(|it| it.pods as usize > stand_ins.len());
        stand_ins.contains_key(pod.uid())
            || (is_awaited
                && pod.meta.labels.contains_key(marks::ADDED)
                && self.planned().line.stand_ins.iter().any(|it| it.pod == pod.name()))
    }

    fn with_stand_ins(&self) -> Vec<PodState> {
        let pods = self.all_pods().into_iter();
        pods.filter(|pod| pod.is_live_member_of(&self.world.key.name)).collect()
    }

    /// Those of every workload.
    pub fn all_pods(&self) -> Vec<PodState> {
        self.world.live_pods().into_iter().map(|pod| PodState::new(pod, self.subject)).collect()
    }

    pub fn tags(&self) -> Vec<String> {
        let mut tags: Vec<_> = self.pods().iter().map(|pod| pod.tag().to_owned()).collect();
        tags.sort();
        tags
    }

    #[track_caller]
    pub fn pods_where(&mut self, what: &str, holds: impl Fn(&[PodState]) -> bool) -> Vec<PodState> {
        self.until(what, |it| holds(&it.pods()));
        self.pods()
    }

    #[track_caller]
    pub fn pod_where(&mut self, what: &str, holds: impl Fn(&PodState) -> bool) -> PodState {
        self.pods_where(what, |pods| pods.iter().any(&holds)).into_iter().find(&holds).unwrap()
    }

    /// Waits until the pods are up and run exactly these tags, which are sorted.
    #[track_caller]
    pub fn running(&mut self, tags: &[&str]) -> Vec<PodState> {
        self.until(&format!("ready pods on {tags:?}"), |it| {
            it.tags() == tags && it.pods().iter().all(PodState::is_up)
        });
        self.pods()
    }

    /// Every state of the pods since `forget`.
    pub fn history(&self) -> History {
        History::new(
            &self.world.staging.log,
            self.remembers_from,
            &self.world.key.name,
            self.subject,
        )
    }

    pub fn forget(&mut self) {
        self.remembers_from = self.world.staging.log.len();
    }

    /// A policy's status, if it is about the policy and its workloads as they are now.
    pub fn policy_status(&self, name: &str) -> Option<PolicyStatus> {
        let stored = &self.world.stored;
        let policy = stored.get(Resource::Policies, NAMESPACE, name).cloned()?.into_policy()?;
        let is_shown = |key| policy.status_of(stored.workload(key).unwrap()).is_some();
        let is_current = policy.status.observed_generation == Some(policy.meta.generation)
            && (policy.status.workloads.is_empty()
                || stored.covered_by(&policy).iter().all(is_shown));
        is_current.then(|| policy.status.clone())
    }

    /// The workload's own.
    pub fn max_unavailable(&self) -> usize {
        self.world.workload().max_unavailable()
    }

    /// As `plan` would show it.
    pub fn planned(&self) -> Report {
        plan(&self.world.rollout(), self.world.now).report
    }

    /// As it would be now, so long after the Deployment's last progress.
    pub fn plan_after(&self, seconds: i64) -> Plan {
        let (mut rollout, now) = (self.world.rollout(), self.world.now);
        Arc::make_mut(&mut rollout.context.workload).last_progress =
            Some(now - SignedDuration::from_secs(seconds));
        plan(&rollout, now)
    }

    pub fn sidecar_status(&self) -> Option<SidecarStatus> {
        let upgrade = self.world.upgrade()?;
        let is_current = upgrade.status.observed_generation == Some(upgrade.meta.generation);
        is_current.then(|| upgrade.status.clone())
    }

    /// The subject's.
    fn progress(&self) -> Option<Progress> {
        match self.subject {
            Subject::Sidecar => Some(self.sidecar_status()?.progress),
            _ => Some(self.policy_status(&self.world.key.name)?.progress),
        }
    }

    #[track_caller]
    pub fn status_where(&mut self, what: &str, holds: impl Fn(&Progress) -> bool) -> Progress {
        self.until(what, |it| it.progress().is_some_and(|progress| holds(&progress)));
        self.progress().unwrap()
    }

    #[track_caller]
    pub fn says(&mut self, phase: Phase, text: &str) -> Progress {
        self.status_where(&format!("phase {phase:?} with {text:?}"), |it| {
            it.phase == Some(phase) && it.message.contains(text)
        })
    }

    #[track_caller]
    pub fn phase(&mut self, phase: Phase) -> Progress {
        self.says(phase, "")
    }

    /// Waits for that status of the SidecarUpgrade, whatever the subject is.
    #[track_caller]
    pub fn sidecar_says(&mut self, phase: Phase, text: &str) -> Progress {
        self.until(&format!("the SidecarUpgrade to be {phase:?} with {text:?}"), |script| {
            let progress = script.sidecar_status().map(|it| it.progress);
            progress.is_some_and(|it| it.phase == Some(phase) && it.message.contains(text))
        });
        self.sidecar_status().unwrap().progress
    }

    /// Lets ten minutes pass, and asserts that the rollout is then `Held` with pods on exactly these tags.
    #[track_caller]
    pub fn stays_held(&mut self, tags: &[&str]) -> Progress {
        self.run(PATIENCE, |_| false);
        let progress = self.progress().unwrap();
        let is_held = progress.phase == Some(Phase::Held) && self.tags() == tags;
        assert!(is_held, "not held on {tags:?}: {}", self.outlook());
        progress
    }

    /// Waits as `kubectl rollout status` does, which knows a pod only by its controller's count.
    #[track_caller]
    pub fn rolled_out(&mut self) -> Vec<PodState> {
        self.until("rollout status to return", |it| it.is_rolled_out());
        self.pods()
    }

    pub fn is_rolled_out(&self) -> bool {
        let (context, pods) = (self.world.rollout().context, self.with_stand_ins());
        let (workload, Some(target)) = (&context.workload, context.applied()) else { return false };
        let is_newest = context.revisions.iter().all(|it| it.number <= target.number);
        let is_kept = |pod: &PodState| {
            pod.ordinal()
                .and_then(|it| workload.index_of(it))
                .is_some_and(|it| it < workload.partition())
        };
        workload.is_observed()
            && (is_newest || workload.kind != Kind::Deployment)
            && pods.len() == self.world.wanted()
            && pods
                .iter()
                .all(|pod| pod.ready && (context.known_as(pod) == Some(&target.id) || is_kept(pod)))
    }

    /// Asserts that the rollout is reported as done only when every pod is up on `tag`, and waits for the last turn to end.
    #[track_caller]
    pub fn finishes_on(&mut self, tag: &str) -> Vec<PodState> {
        if self.subject == Subject::Sidecar {
            self.phase(Phase::Complete);
        }
        for pod in self.rolled_out() {
            assert!(pod.tag() == tag && pod.is_up(), "the rollout was done over {pod:?}");
        }
        self.phase(Phase::Complete);
        self.pods()
    }

    /// Waits for the end, and asserts that no pod came or went and at most `budget` were down at once.
    #[track_caller]
    pub fn finishes_in_place_on(&mut self, tag: &str, budget: usize) -> History {
        self.finishes_on(tag);
        let history = self.history();
        history.assert_in_place();
        assert!(history.most_down() <= budget, "{} pods were down at once", history.most_down());
        history
    }
}

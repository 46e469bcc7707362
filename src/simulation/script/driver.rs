//! The one Pitstop process of a script. It plans, writes and reports as the leader does.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::Script;
use crate::{
    report::policy_status,
    rollout::{PodWrite, Question, Write, plan, sidecar},
    simulation::replica::{Planned, Step},
    snapshot::{Answer, Answers, Finding, Object, Refusal, Resource, Rollout},
    template::Template,
    view::{Policy, WATCH_LAG},
};

type Provider = Box<dyn Fn(&Question) -> Finding>;

#[derive(Default)]
pub struct Driver {
    pub wake_at: Option<Timestamp>,
    pub lags: BTreeMap<Resource, SignedDuration>,
    /// The writes of the latest plans.
    outbox: Vec<Planned>,
    refusals: BTreeMap<String, Refusal>,
    /// What every provider says.
    provider: Option<Provider>,
    /// The latest plans', and all that have been asked.
    questions: Vec<Question>,
    pub asked: Vec<Question>,
    answers: Answers,
    /// What the refusals are about.
    templates: Vec<Template>,
    /// The invariants judge a SidecarUpgrade's writes by a workload, so the last one is kept.
    seen: Option<Arc<Rollout>>,
}

impl Script {
    /// Takes in what has changed, and plans again if that is due.
    pub(super) fn catch_up(&mut self) {
        let now = self.world.now;
        let until = |resource| now - self.driver.lags.get(&resource).copied().unwrap_or_default();
        let has_changed = !self.world.replicas[0].watcher.deliver(now, until).is_empty();
        if self.world.staging.is_starved {
            return;
        }
        if has_changed || self.driver.wake_at.is_some_and(|at| at <= now) {
            self.forget_old_refusals();
            self.plan();
        }
    }

    fn plan(&mut self) {
        let (now, driver, replica) =
            (self.world.now, &mut self.driver, &mut self.world.replicas[0]);
        let cache = &replica.watcher.cache;
        let mut wakes = Vec::new();
        driver.outbox.clear();
        driver.questions.clear();
        replica.plans.clear();
        for key in replica.watcher.workloads() {
            let mut rollout = cache.rollout(&key).unwrap();
            let seen = driver.seen.insert(rollout.clone().into());
            if !cache.is_managed(&key) {
                continue;
            }
            rollout.refusals = driver.refusals.clone();
            rollout.answers = driver.answers.clone();
            let mut plan = plan(&rollout, now);
            self.world.staging.has_seen_an_abort |= rollout.context.aborted().is_some();
            driver.questions.append(&mut plan.work.questions);
            plan.basis.note_governor(cache.policies(&key).first());
            for step in plan.work.writes.drain(..).map(Step::Write) {
                driver.outbox.push(Planned { at: now, seen: seen.clone(), upgrade: None, step });
            }
            wakes.extend(plan.work.wake_at);
            replica.plans.insert(key, plan.into());
        }
        for upgrade in
            cache.list(Resource::Sidecars, None).cloned().filter_map(Object::into_sidecar)
        {
            let Some(seen) = &driver.seen else { break };
            let mut fleet = cache.fleet(&upgrade);
            fleet.refusals = driver.refusals.clone();
            fleet.answers = driver.answers.clone();
            let sidecar::FleetPlan { status, work, .. } = sidecar::plan(&fleet, now);
            self.world.staging.has_seen_an_abort |= upgrade.aborted().is_some();
            driver.questions.extend(work.questions);
            let mut steps = Vec::from_iter(work.writes.into_iter().map(Step::Write));
            if status != upgrade.status {
                steps.push(Step::Status(status.into()));
            }
            for step in steps {
                let (seen, upgrade) = (seen.clone(), Some(upgrade.clone()));
                driver.outbox.push(Planned { at: now, seen, upgrade, step });
            }
            wakes.extend(work.wake_at);
        }
        driver.wake_at = wakes.into_iter().min();
    }

    pub(super) fn drive(&mut self) {
        self.catch_up();
        self.report();
        for planned in std::mem::take(&mut self.driver.outbox) {
            let is_stored = self.world.apply(0, &planned).is_some();
            if !is_stored {
                self.driver.wake_at = Some(self.world.now);
            }
            if let Step::Write(write) = &planned.step {
                self.remember_outcome(write, is_stored);
            }
        }
        for question in std::mem::take(&mut self.driver.questions) {
            let finding = self.driver.provider.as_ref().expect("a provider")(&question);
            let answer = Answer { about: question.about.clone(), at: question.at, finding };
            self.driver.answers.insert(question.check.name.clone(), answer);
            self.driver.asked.push(question);
            self.driver.wake_at = Some(self.world.now);
        }
        self.drop_orphaned_ledgers();
    }

    pub fn provide(&mut self, provider: impl Fn(&Question) -> Finding + 'static) {
        self.driver.provider = Some(Box::new(provider));
    }

    pub fn asked(&self) -> &[Question] {
        &self.driver.asked
    }

    /// The next one knows only what is stored.
    pub fn change_leader(&mut self) {
        self.driver.refusals.clear();
        self.driver.answers.clear();
        self.driver.wake_at = Some(self.world.now);
    }

    fn remember_outcome(&mut self, write: &Write, is_stored: bool) {
        let (refusal, refusals) = (self.world.staging.refusal.take(), &mut self.driver.refusals);
        let Some(key) = write.refusal_key() else { return };
        if let Some((kind, message)) = refusal {
            let is_hook =
                matches!(write, Write::Pod(_, it) if matches!(**it, PodWrite::Hook { .. }));
            let latest = self.world.now;
            let first = match refusals.get(&key) {
                Some(earlier) if !is_hook && earlier.kind == kind => earlier.first,
                _ => latest,
            };
            refusals.insert(key, Refusal { kind, message, first, latest });
        } else if is_stored {
            refusals.remove(&key);
        }
    }

    /// A refusal lasts for one template, and outside a turn only for a moment.
    fn forget_old_refusals(&mut self) {
        let watcher = &self.world.replicas[0].watcher;
        let templates = Vec::from_iter(
            watcher
                .workloads()
                .iter()
                .map(|key| watcher.cache.workload(key).unwrap().template.clone()),
        );
        if templates != self.driver.templates {
            self.driver.templates = templates;
            self.driver.refusals.clear();
        }
        if self.driver.refusals.is_empty() {
            return;
        }
        let (ledgers, now) = (self.ledgers(), self.world.now);
        self.driver.refusals.retain(|key, refusal| {
            ledgers
                .iter()
                .any(|it| it.turns.contains_key(key) || it.sidecar_turns.contains_key(key))
                || now.duration_since(refusal.first) < WATCH_LAG
        });
    }

    fn report(&mut self) {
        let policies = self.world.stored.list(Resource::Policies, None).cloned();
        for policy in Vec::from_iter(policies.filter_map(Object::into_policy)) {
            let replica = &self.world.replicas[0];
            let Some(status) = policy_status(&policy, &replica.watcher.cache, &replica.plans)
            else {
                continue;
            };
            if status != policy.status {
                let progress = &status.progress;
                self.world.note(format_args!("status {:?}: {}", progress.phase, progress.message));
                self.world.put(Object::Policy(Policy { status, ..Policy::clone(&policy) }.into()));
            }
        }
    }

    fn drop_orphaned_ledgers(&mut self) {
        let stored = &self.world.stored;
        for key in stored.managed(None) {
            let stored = &self.world.stored;
            let mut ledgers = stored.earlier_ledgers(&key);
            ledgers.retain(|ledger| !stored.awaits_successor(&key, ledger));
            ledgers.into_iter().for_each(|ledger| self.world.erase(Object::Ledger(ledger)));
        }
    }
}

//! The one Pitstop process of a script. It plans, writes and reports as the leader does.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::Script;
use crate::{
    change::claims,
    driver::{Assumptions, RefusalLog},
    report::policy_status,
    rollout::{Ask, Plans, Question, plan, sidecar},
    simulation::replica::{Planned, Step, plan_fleet},
    snapshot::{Answer, Answered, Answers, Finding, Object, Purpose, Replies, Resource, Rollout},
    template::Template,
    view::{Outcome, Policy},
};

type Provider = Box<dyn Fn(&Question) -> Finding>;

type PodsReply = Box<dyn Fn(&Ask) -> Option<Outcome>>;

#[derive(Default)]
pub struct Driver {
    pub wake_at: Option<Timestamp>,
    pub lags: BTreeMap<Resource, SignedDuration>,
    /// The writes of the latest plans.
    outbox: Vec<Planned>,
    plans: Plans,
    /// By the UID of the workload or SidecarUpgrade, with the target that they are about.
    refusals: BTreeMap<String, (Template, RefusalLog)>,
    /// What every provider says.
    provider: Option<Provider>,
    /// The latest plans', and all that have been asked.
    questions: Vec<Question>,
    pub asked: Vec<Question>,
    answers: Answers,
    /// What the pods say. `None` while one has yet to.
    pods: Option<PodsReply>,
    asks: Vec<Ask>,
    replies: Replies,
    /// The names of the pods on which an action was started, with when.
    pub actions: Vec<(String, Timestamp)>,
    /// The invariants judge a SidecarUpgrade's writes by a workload, so the last one is kept.
    seen: Option<Arc<Rollout>>,
}

fn log_for<'a>(
    logs: &'a mut BTreeMap<String, (Template, RefusalLog)>,
    uid: &str,
    target: &Template,
) -> &'a mut RefusalLog {
    let entry = logs.entry(uid.into()).or_default();
    if entry.0 != *target {
        *entry = (target.clone(), RefusalLog::default());
    }
    &mut entry.1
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
            self.plan();
        }
    }

    fn plan(&mut self) {
        let (now, driver, watcher) =
            (self.world.now, &mut self.driver, &self.world.replicas[0].watcher);
        let (keys, cache) = (watcher.workloads(), &watcher.cache.clone());
        let (mut wakes, mut planned) = (Vec::new(), Vec::new());
        driver.outbox.clear();
        driver.questions.clear();
        driver.plans.clear();
        for key in keys {
            let mut rollout = cache.rollout(&key).unwrap();
            let seen = driver.seen.insert(rollout.clone().into());
            if !cache.is_managed(&key) {
                continue;
            }
            let (context, uid) = (&rollout.context, &rollout.context.workload.meta.uid);
            let has_turn =
                |pod: &str| context.stored().is_some_and(|it| it.grants.turns.contains_key(pod));
            rollout.refusals = log_for(&mut driver.refusals, uid, context.target_template())
                .current(has_turn, now);
            rollout.answers = driver.answers.clone();
            rollout.replies = Some(driver.replies.clone());
            let mut plan = plan(&rollout, now);
            self.world.staging.has_seen_an_abort |= rollout.context.aborted().is_some();
            driver.questions.append(&mut plan.work.questions);
            driver.asks.append(&mut plan.work.asks);
            plan.basis.note_governor(cache.policies(&key).first());
            let is_confirmed =
                self.world.confirm(0, Assumptions::of_workload(&rollout, &plan.work.writes));
            wakes.extend((!is_confirmed).then_some(now));
            for step in plan.work.writes.iter().filter(|_| is_confirmed).cloned().map(Step::Write) {
                driver.outbox.push(Planned {
                    at: now,
                    seen: seen.clone(),
                    upgrade: None,
                    is_current: true,
                    step,
                });
            }
            wakes.extend(plan.work.wake_at);
            let plan = Arc::new(plan);
            driver.plans.insert(key, plan.clone());
            planned.push((seen.clone(), plan));
        }
        for upgrade in
            cache.list(Resource::Sidecars, None).cloned().filter_map(Object::into_sidecar)
        {
            let Some(seen) = &driver.seen else { break };
            let mut fleet = cache.fleet(&upgrade);
            let log = log_for(
                &mut driver.refusals,
                &upgrade.meta.uid,
                &claims::template(upgrade.containers()),
            );
            fleet.refusals = log.current(|pod| upgrade.status.turns.contains_key(pod), now);
            fleet.answers = driver.answers.clone();
            fleet.replies = Some(driver.replies.clone());
            let sidecar::FleetPlan { status, work, .. } = plan_fleet(&mut fleet, now);
            self.world.staging.has_seen_an_abort |= upgrade.aborted().is_some();
            driver.questions.extend(work.questions);
            driver.asks.extend(work.asks);
            if !self
                .world
                .confirm(0, Assumptions::of_fleet(&fleet, &work.writes, status != upgrade.status))
            {
                wakes.push(now);
                continue;
            }
            let mut steps = Vec::from_iter(work.writes.into_iter().map(Step::Write));
            if status != upgrade.status {
                steps.push(Step::Status(status.into()));
            }
            for step in steps {
                let (seen, upgrade) = (seen.clone(), Some(upgrade.clone()));
                driver.outbox.push(Planned { at: now, seen, upgrade, is_current: true, step });
            }
            wakes.extend(work.wake_at);
        }
        driver.wake_at = wakes.into_iter().min();
        planned.iter().for_each(|(seen, plan)| self.world.note_plan(&seen.context, plan));
    }

    pub(super) fn drive(&mut self) {
        self.catch_up();
        self.report();
        for planned in std::mem::take(&mut self.driver.outbox) {
            let is_stored = self.world.apply(0, &planned).is_some();
            if !is_stored {
                self.driver.wake_at = Some(self.world.now);
            }
            self.remember_outcome(&planned, is_stored);
            if let Step::Write(write) = &planned.step
                && let Some(action) = write.action().filter(|_| is_stored)
            {
                self.driver.actions.push((action.pod.meta.name.clone(), self.world.now));
                self.driver.asks.push(action);
            }
        }
        for ask in std::mem::take(&mut self.driver.asks) {
            let outcome = self.driver.pods.as_ref().expect("what the pods say")(&ask);
            let reply =
                self.driver.replies.entry((ask.pod.meta.uid.clone(), ask.purpose)).or_default();
            match outcome {
                Some(outcome) => {
                    if ask.purpose == Purpose::Leader {
                        let (leaders, uid) = (&mut self.world.staging.leaders, &ask.pod.meta.uid);
                        leaders.retain(|it| it != uid);
                        leaders.extend((outcome == Outcome::Yes).then(|| uid.clone()));
                    }
                    reply.latest = Some(Answered { at: self.world.now, outcome });
                    self.driver.wake_at = Some(self.world.now);
                }
                None => self.driver.asks.push(ask),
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

    /// What the pods say when they are asked who leads, and how an action ends.
    pub fn reply(&mut self, pods: impl Fn(&Ask) -> Option<Outcome> + 'static) {
        self.driver.pods = Some(Box::new(pods));
    }

    pub fn actions(&self) -> &[(String, Timestamp)] {
        &self.driver.actions
    }

    pub fn asked(&self) -> &[Question] {
        &self.driver.asked
    }

    /// The next one knows only what is stored.
    pub fn change_leader(&mut self) {
        self.driver.refusals.clear();
        self.driver.answers.clear();
        self.driver.replies.clear();
        self.driver.asks.clear();
        self.driver.wake_at = Some(self.world.now);
    }

    fn remember_outcome(&mut self, Planned { seen, upgrade, step, .. }: &Planned, is_stored: bool) {
        let uid = upgrade.as_ref().map_or(&seen.context.workload.meta.uid, |it| &it.meta.uid);
        let refusal = self.world.staging.refusal.take();
        let (Step::Write(write), Some((_, log))) = (step, self.driver.refusals.get_mut(uid)) else {
            return;
        };
        if let Some((kind, message)) = refusal {
            log.note_refusal(write, kind, &message, self.world.now);
        } else if is_stored {
            log.note_success(write);
        }
    }

    fn report(&mut self) {
        let policies = self.world.stored.list(Resource::Policies, None).cloned();
        for policy in Vec::from_iter(policies.filter_map(Object::into_policy)) {
            let replica = &self.world.replicas[0];
            let Some(status) = policy_status(&policy, &replica.watcher.cache, &self.driver.plans)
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

//! The loop of one workload: plan, publish, write, wait.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::sync::Notify;

use super::{
    Driver,
    apply::{self, ApplyError},
    events, status,
};
use crate::{
    change::Template,
    cluster,
    rollout::{Plan, Refusal, Resource, Rollout, WATCH_LAG, Write, plan},
    workload::WorkloadKey,
};

const CONCURRENT_WRITES: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
const IDLE: Duration = Duration::from_hours(1);

struct Worker {
    driver: Arc<Driver>,
    key: WorkloadKey,
    /// By pod UID. They are about `refused_template`, and another driver finds them out anew.
    refusals: BTreeMap<String, Refusal>,
    refused_template: Template,
}

#[derive(Default)]
struct Pass {
    failed: bool,
    wake_at: Option<Timestamp>,
}

pub(super) async fn run(driver: Arc<Driver>, key: WorkloadKey, wake: Arc<Notify>) {
    let mut leads = driver.leads.clone();
    let mut worker =
        Worker { driver, key, refusals: BTreeMap::new(), refused_template: Template::default() };
    let mut retry = FIRST_RETRY;
    loop {
        let is_leader = *leads.borrow_and_update();
        let Pass { failed, wake_at } = worker.pass(is_leader).await;
        let until =
            |at: Timestamp| at.duration_since(Timestamp::now()).try_into().unwrap_or_default();
        let wait = wake_at.map_or(IDLE, until).min(if failed { retry } else { IDLE });
        retry = if failed { LONGEST_RETRY.min(retry * 2) } else { FIRST_RETRY };
        tokio::select! {
            () = wake.notified() => {}
            Ok(()) = leads.changed() => {}
            () = tokio::time::sleep(wait) => {}
        }
    }
}

impl Worker {
    async fn pass(&mut self, is_leader: bool) -> Pass {
        let (driver, key) = (self.driver.clone(), self.key.clone());
        let (rollout, policies, is_enabled) = {
            let state = driver.cache.read();
            let is_enabled = state.snapshot.is_enabled(&key.namespace);
            let is_watched = is_enabled || state.snapshot.ledgers(&key).next().is_some();
            if !state.knows_cluster() || (is_watched && !state.knows(&key.namespace)) {
                return Pass::default();
            }
            (
                state.snapshot.rollout(&key).filter(|_| is_watched),
                state.snapshot.policies(&key),
                is_enabled,
            )
        };
        let planned = rollout.map(|mut rollout| {
            rollout.refusals = self.current_refusals(&rollout);
            let plan = Arc::new(plan(&rollout, Timestamp::now()));
            (rollout, plan)
        });
        let plan = planned.as_ref().map(|(_, plan)| plan);
        driver.cache.publish(&key, plan.cloned());
        let wake_at = plan.and_then(|plan| plan.wake_at);
        if !is_leader {
            return Pass { failed: false, wake_at };
        }

        let writes = async {
            match &planned {
                Some((rollout, plan)) => self.apply(rollout, plan).await,
                None => true,
            }
        };
        let reports = status::report(&driver, &key, &policies, plan.map(Arc::as_ref), is_enabled);
        let (applied, reported, swept) =
            tokio::join!(writes, reports, drop_orphaned_ledgers(&driver, &key));
        let error = reported.and(swept).err();
        if let Some(error) = &error {
            tracing::warn!(namespace = key.namespace, workload = %key, %error, "housekeeping failed");
        }
        Pass { failed: !applied || error.is_some(), wake_at }
    }

    fn current_refusals(&mut self, rollout: &Rollout) -> BTreeMap<String, Refusal> {
        let template = &rollout.subject.workload.template;
        let is_current = *template == self.refused_template;
        self.refusals.retain(|uid, refusal| {
            let has_turn =
                rollout.subject.stored().is_some_and(|ledger| ledger.turns.contains_key(uid));
            // Outside a turn it only paces the retries, and must not count towards a later turn's fallback.
            is_current && (has_turn || Timestamp::now().duration_since(refusal.first) < WATCH_LAG)
        });
        self.refused_template = template.clone();
        self.refusals.clone()
    }

    /// Returns whether every write went through.
    async fn apply(&mut self, rollout: &Rollout, plan: &Plan) -> bool {
        let (driver, subject) = (&self.driver, &rollout.subject);
        let writes = stream::iter(0..plan.writes.len()).map(|index| async move {
            let write = &plan.writes[index];
            (write, apply::apply(driver, subject, write).await)
        });
        let outcomes: Vec<_> = writes.buffer_unordered(CONCURRENT_WRITES).collect().await;

        let mut all_applied = true;
        for (write, outcome) in outcomes {
            all_applied &= outcome.is_ok();
            let tried = match write {
                Write::Pod(pod, write) if write.tries_the_change() => Some(&pod.meta.uid),
                _ => None,
            };
            match (outcome, tried) {
                (Ok(()), tried) => {
                    tried.and_then(|uid| self.refusals.remove(uid));
                    events::announce_write(driver, subject, write);
                }
                (Err(ApplyError::Stale), _) => {}
                (Err(ApplyError::Refused(message)), Some(uid)) => {
                    let latest = Timestamp::now();
                    let first = self.refusals.get(uid).map_or(latest, |earlier| earlier.first);
                    self.refusals.insert(uid.clone(), Refusal { message, first, latest });
                }
                (Err(error), _) => {
                    tracing::warn!(namespace = self.key.namespace, workload = %self.key, %error, "write failed");
                }
            }
        }
        all_applied
    }
}

/// The garbage collector does this too, unless the workload was deleted with `--cascade=orphan`.
async fn drop_orphaned_ledgers(driver: &Driver, key: &WorkloadKey) -> kube::Result<()> {
    let orphans: Vec<String> = {
        let snapshot = &driver.cache.read().snapshot;
        let uid = snapshot.workload(key).map(|workload| &workload.meta.uid);
        snapshot
            .ledgers(key)
            .map(|ledger| &ledger.meta().name)
            .filter(|name| Some(*name) != uid)
            .cloned()
            .collect()
    };
    for name in orphans {
        let [workload, _] = cluster::read_workload_only(&driver.client, key, None).await?;
        if workload.is_none_or(|workload| workload.meta().uid != name) {
            let ledgers = cluster::api(&driver.client, Resource::Ledgers, &key.namespace);
            apply::unless_gone(ledgers.delete(&name, &Default::default()).await)?;
        }
    }
    Ok(())
}

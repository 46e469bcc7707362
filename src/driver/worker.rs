//! The loop of one workload: plan, publish, write, wait.

use std::sync::Arc;

use jiff::SignedDuration;
use tokio::sync::Notify;

use super::{
    apply,
    confirm::Assumptions,
    error::ApplyError,
    events,
    pacing::{Pacing, Pass},
    permits::WritePermit,
    shared::Driver,
    tasks::Tasks,
    writer::Writer,
};
use crate::{
    api::DrivenBy,
    cluster,
    rollout::{Write, plan},
    snapshot::Resource,
    template::Template,
    view::{Ledger, WorkloadKey},
};

/// No event tells when the last pod that a kept ledger is about has gone.
const ORPHAN_POLL: SignedDuration = SignedDuration::from_secs(10);

struct Worker {
    driver: Arc<Driver>,
    key: WorkloadKey,
    wake: Arc<Notify>,
    writer: Writer,
    /// The one that the writer's refusals are about.
    template: Template,
    /// It is kept for as long as each plan has something to write.
    permit: Option<WritePermit>,
    /// In the last pass that had a permit.
    has_failed: bool,
}

pub(super) async fn supervise(driver: &Arc<Driver>) {
    let mut tasks = Tasks::new();
    loop {
        for key in driver.cache.stale_workloads().await {
            if driver.cache.read().snapshot.is_managed(&key) {
                tasks.wake(key.clone(), |wake| run(driver.clone(), key, wake));
            } else if tasks.stop(&key) {
                driver.cache.publish(&key, None);
            }
        }
    }
}

async fn run(driver: Arc<Driver>, key: WorkloadKey, wake: Arc<Notify>) {
    let mut pacing = Pacing::new(&driver);
    let mut worker = Worker {
        driver,
        key,
        writer: Writer::new(&wake),
        wake,
        template: Template::default(),
        permit: None,
        has_failed: false,
    };
    loop {
        // Boxed, so that a workload at rest does not keep the room that a pass takes.
        let pass = Box::pin(worker.pass(pacing.is_leader())).await;
        pacing.wait(pass, &worker.wake).await;
    }
}

impl Worker {
    async fn pass(&mut self, is_leader: bool) -> Pass {
        let (driver, key) = (self.driver.clone(), self.key.clone());
        if !is_leader {
            self.permit = None;
            driver.cache.publish(&key, None);
            return Pass::default();
        }
        let (rollout, policies) = {
            let state = driver.cache.read();
            let is_enabled = state.snapshot.is_enabled(&key.namespace);
            let policies = state.snapshot.policies(&key);
            let is_watched = (is_enabled && !policies.is_empty())
                || state.snapshot.ledgers(&key).next().is_some();
            if !state.knows_cluster() || (is_watched && !state.knows(&key.namespace)) {
                return Pass::default();
            }
            let is_planned = is_watched || !key.kind.is_native();
            let rollout = if is_planned { state.snapshot.rollout(&key) } else { None };
            let has_copies = rollout.as_ref().is_some_and(|it| it.context.config_maps.is_some());
            if has_copies && !state.has_listed(&Resource::FOR_COPIES, &key.namespace) {
                return Pass::default();
            }
            (rollout, policies)
        };
        let planned = rollout.map(|mut rollout| {
            if self.template != *rollout.context.target_template() {
                self.writer = Writer::new(&self.wake);
            }
            self.template = rollout.context.target_template().clone();
            rollout.context.copy_templates();
            let context = &rollout.context;
            rollout.refusals = self.writer.refusals(|uid| {
                context.stored().is_some_and(|it| it.grants.turns.contains_key(uid))
            });
            rollout.answers = self.writer.questions.answers();
            rollout.replies = Some(self.writer.asks.replies());
            let mut plan = plan(&rollout, cluster::now());
            plan.basis.note_governor(policies.first());
            let work = std::mem::take(&mut plan.work);
            work.asks.iter().for_each(|it| self.writer.asks.send(&driver.client, it.clone()));
            driver.cache.publish(&key, Some(plan.into()));
            (rollout, work)
        });
        if planned.is_none() {
            driver.cache.publish(&key, None);
        }
        let wake_at = planned.as_ref().and_then(|(_, work)| work.wake_at);
        let pods = planned.as_ref().map_or(0, |(rollout, _)| rollout.pods.len());
        let permit = self.permit.take();
        if let Some((rollout, work)) = &planned
            && !work.writes.is_empty()
        {
            let is_under_way = rollout.context.stored_driven_by() == DrivenBy::Pitstop;
            let permit = permit
                .unwrap_or_else(|| driver.write_permits.join(is_under_way, self.wake.clone()));
            if !self.permit.insert(permit).may_write() {
                // One that cannot start is failing, and not just waiting.
                let failed = match work.meanwhile.as_ref().filter(|_| !self.has_failed) {
                    Some(write) => !send_aside(&driver, write, &self.wake).await,
                    None => false,
                };
                return Pass { failed, wake_at, pods };
            }
        }

        let writes = async {
            let Some((rollout, work)) = &planned else { return true };
            let about =
                events::reference(Resource::Workloads(key.kind), &rollout.context.workload.meta);
            let namespace =
                driver.cache.read().snapshot.get(Resource::Namespaces, "", &key.namespace).cloned();
            let labels = namespace.map(|it| it.meta().labels.clone()).unwrap_or_default();
            self.writer.questions.ask(
                &driver.provider_permits,
                &work.questions,
                &rollout.answers,
                Some(labels),
            );
            match driver.confirm(Assumptions::of_workload(rollout, &work.writes)).await {
                Ok(true) => self.writer.apply(&driver, &about, &work.writes).await,
                Ok(false) => false,
                Err(error) => {
                    tracing::warn!(namespace = key.namespace, workload = %key, %error, "plan not confirmed");
                    false
                }
            }
        };
        let (awaited, stale): (Vec<_>, Vec<_>) = {
            let snapshot = &driver.cache.read().snapshot;
            snapshot
                .earlier_ledgers(&key)
                .into_iter()
                .partition(|it| snapshot.awaits_successor(&key, it))
        };
        let (applied, swept) = tokio::join!(writes, drop_ledgers(&driver, &key, stale));
        if let Err(error) = &swept
            && !matches!(error, ApplyError::Stale)
        {
            tracing::warn!(namespace = key.namespace, workload = %key, %error, "housekeeping failed");
        }
        self.has_failed = !applied;
        if !applied {
            self.permit = None;
        }
        let poll = awaited.first().map(|_| cluster::now() + ORPHAN_POLL);
        Pass {
            failed: !applied || swept.is_err(),
            wake_at: wake_at.into_iter().chain(poll).min(),
            pods,
        }
    }
}

/// Returns whether nothing needs a retry. It gives way to a new plan, as when the rollout's own permit has come.
async fn send_aside(driver: &Driver, write: &Write, wake: &Notify) -> bool {
    tokio::select! {
        _permit = driver.write_permits.aside() => apply::apply(driver, write).await.is_ok(),
        () = wake.notified() => {
            wake.notify_one();
            true
        }
    }
}

/// The garbage collector does this too, unless the workload was deleted with `--cascade=orphan`.
async fn drop_ledgers(
    driver: &Driver,
    key: &WorkloadKey,
    ledgers: Vec<Arc<Ledger>>,
) -> Result<(), ApplyError> {
    for ledger in ledgers {
        let workload =
            cluster::get(&driver.client, Resource::Workloads(key.kind), &key.namespace, &key.name)
                .await?;
        if workload.is_none_or(|workload| workload.meta().uid != ledger.meta.name) {
            apply::apply(driver, &Write::DropLedger(ledger)).await?;
        }
    }
    Ok(())
}

//! Sends a plan's writes, and remembers which were refused.

use std::sync::Arc;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::sync::Notify;

use super::{
    apply, asks::Asks, calls::Calls, error::ApplyError, events, questions::Questions,
    refusals::RefusalLog, shared::Driver,
};
use crate::{
    cluster,
    rollout::Write,
    snapshot::{RefusalKind, Refusals},
};

const CONCURRENT_WRITES: usize = 16;

/// It lasts for one target.
pub(super) struct Writer {
    refusals: RefusalLog,
    calls: Calls,
    pub questions: Questions,
    pub asks: Asks,
}

impl Writer {
    /// `wake` is notified when a call to a pod ends.
    pub fn new(wake: &Arc<Notify>) -> Self {
        Self {
            refusals: RefusalLog::default(),
            calls: Calls::new(wake.clone()),
            questions: Questions::new(wake.clone()),
            asks: Asks::new(wake.clone()),
        }
    }

    /// A hook's refusal stays while the hook is tried again, because the status quotes it.
    pub fn refusals(&mut self, has_turn: impl Fn(&str) -> bool) -> Refusals {
        self.refusals.current(|key| has_turn(key) || self.calls.awaits_hook(key), cluster::now())
    }

    /// Returns whether nothing needs a retry. It waits for the API server, but never for a pod.
    pub async fn apply(
        &mut self,
        driver: &Driver,
        about: &ObjectReference,
        writes: &[Write],
    ) -> bool {
        let had_permits = self.calls.send(&driver.client, &driver.call_permits, writes);
        let due: Vec<_> =
            writes.iter().filter_map(|write| Some((write, self.calls.answer(write)?))).collect();
        let due = &due;
        let sent = stream::iter(0..due.len()).map(|index| async move {
            match &due[index] {
                (write, Ok(())) => (*write, apply::apply(driver, write).await),
                (write, Err(why)) if let Some(instead) = write.after_failed_call() => {
                    events::announce_failed_reload(&driver.recorder, about, write, why);
                    (*write, apply::apply(driver, &instead).await)
                }
                (write, Err(why)) => {
                    (*write, Err(ApplyError::Refused(RefusalKind::Denied, why.clone())))
                }
            }
        });
        let outcomes: Vec<_> = sent.buffer_unordered(CONCURRENT_WRITES).collect().await;

        let all_applied = outcomes.iter().all(|(_, outcome)| outcome.is_ok());
        for (write, outcome) in outcomes {
            if matches!(outcome, Ok(()) | Err(ApplyError::Refused(..))) {
                self.calls.settle(write);
            }
            match outcome {
                Ok(()) => {
                    self.refusals.note_success(write);
                    write.action().into_iter().for_each(|it| self.asks.send(&driver.client, it));
                    events::announce_write(&driver.recorder, about, write);
                }
                Err(ApplyError::Stale) => {}
                Err(ApplyError::Refused(kind, message))
                    if self.refusals.note_refusal(write, kind, &message, cluster::now()) => {}
                Err(error) => {
                    tracing::warn!(namespace = about.namespace, kind = about.kind, name = about.name, %error, "write failed");
                }
            }
        }
        all_applied && had_permits
    }
}

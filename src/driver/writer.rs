//! Sends a plan's writes, and remembers which were refused.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::sync::Notify;

use super::{apply, calls::Calls, error::ApplyError, events, questions::Questions, shared::Driver};
use crate::{
    rollout::{PodWrite, Write},
    snapshot::{Refusal, RefusalKind},
    view::WATCH_LAG,
};

const CONCURRENT_WRITES: usize = 16;

/// It lasts for one target. What it remembers, another driver finds out anew.
pub(super) struct Writer {
    refusals: BTreeMap<String, Refusal>,
    calls: Calls,
    pub questions: Questions,
}

impl Writer {
    /// `wake` is notified when a call to a pod ends.
    pub fn new(wake: &Arc<Notify>) -> Self {
        Self {
            refusals: BTreeMap::new(),
            calls: Calls::new(wake.clone()),
            questions: Questions::new(wake.clone()),
        }
    }

    /// Outside a turn a refusal only paces the retries, and must not count towards a later turn's fallback.
    /// A hook's stays while the hook is tried again, because the status quotes it.
    pub fn refusals(&mut self, has_turn: impl Fn(&str) -> bool) -> BTreeMap<String, Refusal> {
        self.refusals.retain(|key, it| {
            has_turn(key)
                || Timestamp::now().duration_since(it.first) < WATCH_LAG
                || self.calls.awaits_hook(key)
        });
        self.refusals.clone()
    }

    /// Returns whether nothing needs a retry. It waits for the API server, but never for a pod.
    pub async fn apply(
        &mut self,
        driver: &Driver,
        about: &ObjectReference,
        writes: &[Write],
    ) -> bool {
        let had_lines = self.calls.send(&driver.lines, writes);
        let due: Vec<_> =
            writes.iter().filter_map(|write| Some((write, self.calls.answer(write)?))).collect();
        let due = &due;
        let sent = stream::iter(0..due.len()).map(|index| async move {
            match &due[index] {
                (write, Ok(())) => (*write, apply::apply(driver, write).await),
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
            match (outcome, write.refusal_key()) {
                (Ok(()), key) => {
                    key.and_then(|key| self.refusals.remove(&key));
                    events::announce_write(&driver.recorder, about, write);
                }
                (Err(ApplyError::Stale), _) => {}
                (Err(ApplyError::Refused(kind, message)), Some(key)) => {
                    let latest = Timestamp::now();
                    // A hook's own timeout counts from the pod's turn, so only its latest failure matters.
                    let is_hook = matches!(write, Write::Pod(_, write) if matches!(**write, PodWrite::Hook { .. }));
                    let first = match self.refusals.get(&key) {
                        Some(earlier) if !is_hook && earlier.kind == kind => earlier.first,
                        _ => latest,
                    };
                    self.refusals.insert(key, Refusal { kind, message, first, latest });
                }
                (Err(error), _) => {
                    tracing::warn!(namespace = about.namespace, kind = about.kind, name = about.name, %error, "write failed");
                }
            }
        }
        all_applied && had_lines
    }
}

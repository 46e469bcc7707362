//! What the API server and the pods have refused one rollout, for its next plan.

use jiff::{SignedDuration, Timestamp};

use crate::{
    rollout::{PodWrite, Write},
    snapshot::{Refusal, RefusalKind, Refusals},
};

const MEMORY: SignedDuration = SignedDuration::from_secs(5);

/// It lasts for one target. What it remembers, the next leader finds out anew.
#[derive(Default)]
pub struct RefusalLog(Refusals);

impl RefusalLog {
    /// Outside a turn a refusal only paces the retries, and must not count towards a later turn's fallback.
    pub fn current(&mut self, is_in_use: impl Fn(&str) -> bool, now: Timestamp) -> Refusals {
        self.0.retain(|key, it| is_in_use(key) || now.duration_since(it.first) < MEMORY);
        self.0.clone()
    }

    pub fn note_success(&mut self, write: &Write) {
        write.refusal_key().and_then(|key| self.0.remove(&key));
    }

    /// Returns false if no plan asks what became of such a write.
    pub fn note_refusal(
        &mut self,
        write: &Write,
        kind: RefusalKind,
        message: &str,
        now: Timestamp,
    ) -> bool {
        let Some(key) = write.refusal_key() else { return false };
        // A hook's own timeout counts from the pod's turn, so only its latest failure matters.
        let is_hook =
            matches!(write, Write::Pod(_, write) if matches!(**write, PodWrite::Hook { .. }));
        let first = match self.0.get(&key) {
            Some(earlier) if !is_hook && earlier.kind == kind => earlier.first,
            _ => now,
        };
        self.0.insert(key, Refusal { kind, message: message.into(), first, latest: now });
        true
    }
}

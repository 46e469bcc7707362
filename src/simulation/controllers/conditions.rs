//! What the controllers report in their objects' status.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use crate::{
    simulation::world::World,
    snapshot::{Object, Rollout},
    view::{Counts, Revision, Workload},
};

impl World {
    /// The `ReplicaFailure` condition keeps the words of the first refusal, until a sync has none.
    pub(super) fn report_replica_failure(&mut self, seen: &Revision, refusal: Option<String>) {
        let Some(mut set) = self.set(&seen.meta.name).filter(|_| self.staging.is_scripted) else {
            return;
        };
        let (conditions, uid) = (&mut self.staging.replica_failures, set.meta.uid.clone());
        if refusal.is_none() && !conditions.contains_key(&uid) {
            return;
        }
        let shown = match refusal {
            Some(why) => Some(conditions.entry(uid).or_insert(why).clone()),
            None => conditions.remove(&uid).and(None),
        };
        let condition = shown.map(|why| json!({"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": why}));
        let status = json!({"status": {"conditions": Vec::from_iter(condition)}});
        let Revision { refusal, .. } = Revision::deserialize(status).unwrap();
        if set.refusal != refusal {
            Arc::make_mut(&mut set).refusal = refusal;
            self.put(Object::Revision(set));
        }
    }

    /// Of a StatefulSet or a DaemonSet.
    pub(super) fn report_counts(&mut self, Rollout { context, pods, .. }: &Rollout) {
        let seen = &context.workload;
        if self.stored.workload(&seen.key()).is_some_and(|it| it.meta.uid == seen.meta.uid) {
            let live = || pods.iter().filter(|pod| pod.is_live());
            self.report_status(seen, |it| &mut it.counts.replicas, live().count());
            self.report_status(
                seen,
                |it| &mut it.counts.ready,
                live().filter(|pod| pod.ready).count(),
            );
        }
    }

    /// The counts and the `Progressing` condition of a Deployment.
    pub(super) fn report_progress(&mut self, view: &Rollout) {
        let Some(known_sets) = &mut self.staging.progressed_sets else { return };
        let (Some(old), Some(set)) =
            (self.stored.workload(&view.context.workload.key()), view.context.applied())
        else {
            return;
        };
        let is_new_set = known_sets.insert(set.meta.uid.clone());
        let live = || view.pods.iter().filter(|pod| pod.is_live());
        let updated = || live().filter(|pod| pod.meta.is_owned_by(&set.meta));
        let ready = live().filter(|pod| pod.ready).count();
        let counts = Counts {
            replicas: live().count(),
            ready,
            available: ready,
            updated: updated().count(),
            updated_ready: updated().filter(|pod| pod.ready).count(),
        };
        let outdated = |it: Counts| it.replicas - it.updated;
        let has_advanced = counts.updated > old.counts.updated
            || counts.ready > old.counts.ready
            || outdated(counts) < outdated(old.counts);
        let stays_over = old.has_progressed && outdated(counts) == 0 && !is_new_set;
        let is_over = [counts.replicas, counts.updated, counts.ready] == [old.replicas; 3];
        let is_resumed = old.last_progress.is_none() && !old.has_progressed;

        let mut new = Workload { counts, ..Workload::clone(old) };
        if old.paused || is_over || stays_over {
            (new.has_progressed, new.last_progress) = (!old.paused, None);
            new.is_marked_failed = false;
        } else if is_new_set || has_advanced || is_resumed {
            (new.has_progressed, new.last_progress) = (false, Some(self.now));
            new.is_marked_failed = false;
        }
        let status = |it: &Workload| {
            let Counts { replicas, ready, updated, .. } = it.counts;
            (replicas, ready, updated, it.has_progressed, it.last_progress, it.is_marked_failed)
        };
        if status(&new) != status(old) {
            self.put(Object::Workload(new.into()));
        }
    }
}

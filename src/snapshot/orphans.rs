//! A workload that is deleted with `--cascade=orphan`, and created again around its pods.

use std::sync::Arc;

use super::{
    object::{Object, Resource},
    store::Snapshot,
};
use crate::{
    api::{DrivenBy, LedgerSpec, OrderState, marks},
    view::{Kind, Ledger, Meta, Pod, Workload, WorkloadKey},
};

/// It has a hold or a failed release, which the workload's successor must know of.
fn has_stop(Ledger { spec, .. }: &Ledger) -> bool {
    spec.versions.stage.as_ref().is_some_and(|stage| {
        (spec.driven_by == DrivenBy::Pitstop && stage.is_held())
            || stage.aborted.is_some()
            || !stage.failed_releases.is_empty()
    })
}

fn names(Ledger { spec, .. }: &Ledger, revision: &str) -> bool {
    let named = spec.templates.keys().chain(&spec.versions.completed).chain(&spec.versions.target);
    named.map(String::as_str).any(|it| it == revision)
}

impl Snapshot {
    /// The ledgers of earlier workloads of that name.
    pub fn earlier_ledgers(&self, key: &WorkloadKey) -> Vec<Arc<Ledger>> {
        let uid = self.workload(key).map(|workload| &workload.meta.uid);
        let ledgers = self.ledgers(key).cloned().filter_map(Object::into_ledger);
        ledgers.filter(|ledger| Some(&ledger.meta.name) != uid).collect()
    }

    /// Of such a ledger: a successor has yet to take up its hold or its failed releases, so it must stay.
    pub fn awaits_successor(&self, key: &WorkloadKey, ledger: &Ledger) -> bool {
        if !has_stop(ledger) || !self.is_enabled(&key.namespace) {
            return false;
        }
        let is_covered = !self.policies(key).is_empty();
        if let Some(workload) = self.workload(key) {
            let own = self.get(Resource::Ledgers, &key.namespace, &workload.meta.uid);
            return is_covered && own.is_none() && self.succeeds(workload, ledger);
        }
        let is_left = |pod: &Object| {
            let hashes =
                [marks::TEMPLATE_HASH, marks::REVISION_HASH].map(|it| pod.meta().label(it));
            !pod.meta().terminating && hashes.into_iter().flatten().any(|id| names(ledger, id))
        };
        (is_covered || self.selectors(&key.namespace).next().is_some())
            && self.list(Resource::Pods, Some(&key.namespace)).any(is_left)
    }

    /// What a workload with no ledger takes over from an earlier one. The grants are not among that: open turns
    /// show on their pods.
    pub(super) fn inheritance(&self, workload: &Workload) -> Option<LedgerSpec> {
        let key = workload.key();
        let ledgers = self.ledgers(&key).cloned().filter_map(Object::into_ledger);
        let held = ledgers.filter(|it| has_stop(it) && self.succeeds(workload, it));
        let earlier = held.max_by_key(|ledger| ledger.meta.version)?.spec.clone();
        Some(LedgerSpec {
            workload: earlier.workload,
            driven_by: earlier.driven_by,
            versions: earlier.versions,
            order: OrderState { group: None, ..earlier.order },
            templates: earlier.templates,
            config: earlier.config,
            ..LedgerSpec::default()
        })
    }

    /// The workload has, or is about to adopt, a revision that it did not make and that the ledger names.
    fn succeeds(&self, workload: &Workload, ledger: &Ledger) -> bool {
        let revisions =
            self.list(Resource::revisions_of(workload.kind), Some(&workload.meta.namespace));
        revisions.cloned().filter_map(Object::into_revision).any(|it| {
            let is_adopted =
                it.meta.is_owned_by(&workload.meta) && it.meta.created < workload.meta.created;
            names(ledger, &it.id) && (is_adopted || it.meta.owner.is_none() || ledger.is_orphan)
        })
    }

    /// The workload's controller has yet to adopt some of its revisions or pods. `cached` has the pods.
    pub(super) fn has_orphans(&self, workload: &Workload, cached: &Self) -> bool {
        let (kind, Meta { namespace, name, .. }) = (workload.kind, &workload.meta);
        let is_orphan = |meta: &Meta| {
            // The cache may still show the earlier workload as the owner.
            let is_unowned = meta.owner.as_ref().is_none_or(|it| {
                it.kind == kind.name() && it.name == *name && !meta.is_owned_by(&workload.meta)
            });
            is_unowned && !meta.terminating && workload.selector.matches(&meta.labels)
        };
        let would_adopt = |pod: &Pod| {
            let is_named = pod.meta.name.rsplit_once('-').is_some_and(|(set, _)| set == name);
            let fits = kind == Kind::DaemonSet || (is_named && pod.ordinal().is_some());
            fits && pod.is_live() && pod.pulls_for.is_none()
        };
        let mut revisions = self.list(Resource::revisions_of(kind), Some(namespace));
        let mut pods = cached.list(Resource::Pods, Some(namespace));
        revisions.any(|it| is_orphan(it.meta()))
            || (kind != Kind::Deployment
                && pods.any(
                    |it| matches!(it, Object::Pod(it) if is_orphan(&it.meta) && would_adopt(it)),
                ))
    }
}

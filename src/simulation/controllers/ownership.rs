//! Orphaning, adoption and the pruning of revisions. Each goes one object at a time, as a watch would show it.

use std::collections::BTreeSet;

use super::{Sync, account, owner};
use crate::{
    admission::Action,
    simulation::{
        api::Failure,
        world::{NAMESPACE, World},
    },
    snapshot::{Object, Resource, Rollout},
    view::{Kind, Ledger, Workload},
};

impl World {
    /// What the workload could be the controller of, revisions first.
    fn dependents(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        let resources: &[Resource] = match kind {
            Kind::Deployment => &[Resource::ReplicaSets],
            _ => &[Resource::ControllerRevisions, Resource::Pods],
        };
        resources.iter().flat_map(|resource| self.stored.list(*resource, Some(NAMESPACE)))
    }

    /// The garbage collector's work for `--cascade=orphan`.
    pub fn orphan_one(&mut self, workload: &Workload) {
        let ledger = self.stored.get(Resource::Ledgers, NAMESPACE, &workload.meta.uid);
        if let Some(Object::Ledger(ledger)) = ledger
            && !ledger.is_orphan
        {
            self.put(Object::Ledger(Ledger { is_orphan: true, ..Ledger::clone(ledger) }.into()));
            return;
        }
        let owned = self.dependents(workload.kind).find(|it| it.meta().is_owned_by(&workload.meta));
        match owned.cloned() {
            Some(mut object) => {
                self.note(format_args!("{} is orphaned", object.meta().name));
                object.meta_mut().owner = None;
                self.put(object);
            }
            None => self.erase(Object::Workload(workload.clone().into())),
        }
    }

    /// Fails until no orphan is left.
    pub fn adopt(&mut self, workload: &Workload) -> Sync {
        let is_wanted = |it: &&Object| {
            it.meta().owner.is_none()
                && !workload.selector.is_empty()
                && workload.selector.matches(&it.meta().labels)
        };
        let Some(mut orphan) = self.dependents(workload.kind).find(is_wanted).cloned() else {
            return Ok(());
        };
        self.note(format_args!("{} is adopted", orphan.meta().name));
        orphan.meta_mut().owner = owner(workload.kind.name(), &workload.meta);
        self.put(orphan);
        Err(Failure::Transient)
    }

    /// Deletes the oldest revision that no pod has, if there are more than `revisionHistoryLimit` of those.
    pub(super) fn prune(&mut self, view: &Rollout) {
        let (context, workload) = (&view.context, &view.context.workload);
        let Some(limit) = self.staging.history_limits.get(&workload.meta.name) else { return };
        let Some(target) = context.applied() else { return };
        let mut in_use =
            BTreeSet::from_iter(view.pods.iter().filter_map(|pod| context.known_as(pod)));
        in_use.insert(&target.id);
        in_use.extend(workload.current_revision.as_deref());
        let revisions = context.revisions.iter();
        let unused = Vec::from_iter(
            revisions
                .filter(|it| !in_use.contains(&*it.id) && it.set.is_none_or(|set| set.size == 0)),
        );
        // A Deployment's controller tidies up only once the rollout looks complete.
        let is_due = workload.kind != Kind::Deployment || in_use.len() == 1;
        if is_due && unused.len() > *limit {
            let oldest = unused.into_iter().min_by_key(|it| it.number).unwrap();
            let delete = Action::DeleteReplicaSet(oldest.clone());
            if self.admit(&account("deployment"), delete).is_err() {
                return;
            }
            self.note(format_args!("{} is pruned", oldest.meta.name));
            self.erase(Object::Revision(oldest.clone()));
        }
    }
}

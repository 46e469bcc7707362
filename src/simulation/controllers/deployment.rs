//! The controllers of Deployments and ReplicaSets.

use std::sync::Arc;

use super::{Sync, account, owner};
use crate::{
    admission::Action,
    simulation::{api::Failure, world::World},
    snapshot::{Object, Rollout},
    view::{OwnStrategy, ReplicaSet, Revision},
};

fn counts(set: &Revision) -> ReplicaSet {
    set.set.unwrap()
}

impl World {
    pub(super) fn sync_replica_set(&mut self, view: &Rollout, set: &Arc<Revision>) {
        let owned: Vec<_> = view
            .pods
            .iter()
            .filter(|pod| pod.is_live() && pod.meta.is_owned_by(&set.meta))
            .collect();
        let size = counts(set).size;
        let mut refusal = None;
        if owned.len() < size {
            let name = format!("{}-p{}", view.context.workload.meta.name, self.next_version());
            let node = self.schedule();
            let owner = owner("ReplicaSet", &set.meta);
            if let Err(Failure::Denied(why)) =
                self.create_pod("replicaset", set, owner, &name, &node)
            {
                refusal = Some(why);
            }
        } else if let Some(victim) =
            owned.iter().min_by_key(|pod| pod.ready).filter(|_| owned.len() > size)
        {
            self.delete_pod("replicaset", &victim.meta.name).ok();
        }
        let is_current =
            self.set(&set.meta.name).is_some_and(|it| it.meta.version == set.meta.version);
        let status = ReplicaSet {
            counted: owned.len(),
            ready: owned.iter().filter(|pod| pod.ready).count(),
            observed_generation: set.meta.generation,
            ..counts(set)
        };
        if is_current && status != counts(set) {
            self.put(Object::Revision(
                Revision { set: Some(status), ..Revision::clone(set) }.into(),
            ));
        }
        self.report_replica_failure(set, refusal);
    }

    fn write_set(&mut self, seen: Option<&Arc<Revision>>, wanted: Revision) -> Sync {
        let old = self.set(&wanted.meta.name);
        if old.as_ref().map(|it| it.meta.version) != seen.map(|it| it.meta.version) {
            return Err(Failure::Transient);
        }
        let action = Action::WriteReplicaSet { old: old.clone(), new: wanted.into() };
        // It does try a refused write again, for a few minutes.
        let admitted =
            self.admit(&account("deployment"), action).map_err(|_| Failure::Transient)?;
        let Action::WriteReplicaSet { mut new, .. } = admitted else { unreachable!() };
        if old.as_ref().is_none_or(|old| (old.set, old.number) != (new.set, new.number)) {
            Arc::make_mut(&mut new).meta.generation +=
                i64::from(old.is_some_and(|old| counts(&old).size != counts(&new).size));
            self.note(format_args!("deployment writes {}: {:?}", new.meta.name, counts(&new)));
            self.put(Object::Revision(new));
        }
        Ok(())
    }

    pub(super) fn sync_deployment(&mut self, view: &Rollout) -> Sync {
        let (sets, workload) = (&view.context.revisions, &view.context.workload);
        let desired = workload.replicas;
        let total: usize = sets.iter().map(|set| counts(set).size).sum();
        let room = (desired + workload.max_surge()).saturating_sub(total);
        let resize = |world: &mut Self, set: &Arc<Revision>, size| {
            let sized = ReplicaSet { size, desired_replicas: Some(desired), ..counts(set) };
            world.write_set(Some(set), Revision { set: Some(sized), ..Revision::clone(set) })
        };

        let active: Vec<_> = sets.iter().filter(|set| counts(set).size > 0).collect();
        if active.iter().any(|set| counts(set).desired_replicas != Some(desired)) {
            let allowed = if active.len() == 1 || desired == 0 {
                desired
            } else {
                desired + workload.max_surge()
            };
            return active.iter().try_for_each(|set| {
                resize(self, set, (counts(set).size * allowed).div_ceil(total))
            });
        }
        if workload.paused {
            return Ok(());
        }
        let target = view.context.applied().and_then(|target| view.context.revision(&target.id));
        if let Some(target) = target
            && let Some(newest) =
                sets.iter().map(|set| set.number).max().filter(|it| *it > target.number)
        {
            return self.write_set(
                Some(target),
                Revision { number: newest + 1, ..Revision::clone(target) },
            );
        }
        if workload.strategy == OwnStrategy::Recreate {
            let is_old = |set: &&Arc<Revision>| target.is_none_or(|it| it.id != set.id);
            if let Some(set) = active.iter().copied().find(is_old) {
                return resize(self, set, 0);
            }
            let has_pods = |set: &Arc<Revision>| {
                counts(set).counted > 0
                    || view.pods.iter().any(|pod| pod.meta.is_owned_by(&set.meta))
            };
            if sets.iter().filter(is_old).any(has_pods) {
                return Err(Failure::Transient);
            }
        }
        let Some(target) = target else {
            let set = ReplicaSet {
                size: room.min(desired),
                desired_replicas: Some(desired),
                ..ReplicaSet::default()
            };
            let revision = Revision { set: Some(set), ..self.new_revision(view) };
            return self.write_set(None, revision);
        };
        let size = counts(target).size;
        if size != desired.min(size + room) {
            return resize(self, target, desired.min(size + room));
        }
        let ready = |set: &Revision| {
            let pods = view
                .pods
                .iter()
                .filter(|pod| pod.ready && pod.is_live() && pod.meta.is_owned_by(&set.meta));
            pods.count().min(counts(set).size)
        };
        let has_spare =
            sets.iter().map(|set| ready(set)).sum::<usize>() + workload.max_unavailable() > desired;
        // An old pod counts as if it were ready here, so a bad release cannot take every unready pod's place.
        let may_shrink = total + workload.max_unavailable() + ready(target) > desired + size;
        let shrinking = active.into_iter().find(|set| {
            may_shrink && set.id != target.id && (has_spare || ready(set) < counts(set).size)
        });
        // The real one learns of readiness through the sets' status.
        self.controllers.is_awake |=
            view.pods.len() < total || view.pods.iter().any(|pod| !pod.ready);
        shrinking.map_or(Ok(()), |set| resize(self, set, counts(set).size - 1))
    }
}

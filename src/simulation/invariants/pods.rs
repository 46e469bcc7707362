//! No pod is created or deleted unasked, and no container restarts needlessly or in service.

use std::cmp::Ordering;

use jiff::SignedDuration;

use super::{
    Check,
    asked::{Stored, Subject},
};
use crate::{
    api::{DrivenBy, Phase, marks},
    change::Method,
    rollout::{Plan, Write},
    simulation::{
        replica::Planned,
        user::{Feature, MISSPELT, name_of},
        world::World,
    },
    snapshot::WorkloadContext,
    strategy::PodPhase,
    template::Role,
    view::{Container, Gate, Kind, OwnStrategy, Pod},
};

impl World {
    /// A script's templates are of any shape, so there a release may replace pods once a plan has said that it will.
    pub fn note_plan(&mut self, context: &WorkloadContext, plan: &Plan) {
        let grants_it = |write: &Write| matches!(write, Write::Ledger { spec, .. } if spec.grants.turns.values().any(|it| it.replaces) || !spec.findings.condemned.is_empty());

        if plan.report.progress.phase == Some(Phase::Recreating)
            || plan.admission.methods.values().any(|it| matches!(it, Method::Replace(_)))
            || plan.work.writes.iter().any(grants_it)
        {
            self.books.said_to_replace.insert(name_of(context.target_template()));
        }
    }

    /// The change cannot go in place.
    pub(super) fn needs_new_pod(&self, version: &str, target: &str) -> bool {
        if self.staging.is_scripted {
            return self.books.said_to_replace.contains(target);
        }
        version.chars().last() != target.chars().last()
    }

    /// Whether a pod of that version has to be replaced: its change cannot go in place, or nobody asks for that.
    fn replaces(&self, Stored { asked, is_strict, .. }: &Stored, version: &str) -> bool {
        version != asked.target
            && (asked.policy.is_none() || *is_strict || self.needs_new_pod(version, &asked.target))
    }

    /// From a request to the last of what it causes: a review lags, and so does the controller that it admits.
    pub(super) fn aftermath(&self) -> SignedDuration {
        self.controllers_lag() * 2 + SignedDuration::from_secs(5)
    }

    fn was_replaced_lately(&self, version: &str) -> bool {
        self.lately(self.aftermath()).any(|it| self.replaces(it, version))
    }

    fn may_be_replaced(&self, pod: &Pod) -> bool {
        let version = Subject::Workload.version_of(pod);
        // Where Kubernetes takes over, a pod in flight is left for its controller.
        let is_given_up = |Stored { asked, is_strict, .. }: &Stored| {
            let is_recreated =
                asked.workload.strategy == OwnStrategy::Recreate && pod.record.is_some();
            (asked.policy.is_none() || *is_strict)
                && (pod.is_in_flight()
                    || is_recreated
                    || pod.meta.label(marks::REVISION_HASH) == Some(marks::NO_REVISION))
        };
        self.was_replaced_lately(&version) || self.lately(self.aftermath()).any(is_given_up)
    }

    /// Successors come first.
    pub(super) fn is_surging(&self) -> bool {
        if self.key.kind != Kind::Deployment && !self.workload().surges_per_node() {
            return false;
        }
        let revisions = self.stored.context(&self.key).unwrap().revisions;
        let mut in_use =
            revisions.iter().filter(|it| it.set.is_some_and(|set| set.size + set.counted > 0));
        in_use.any(|set| self.was_replaced_lately(&set.id))
            || self.live_pods().iter().any(|pod| self.may_be_replaced(pod))
    }

    /// How the number of pods in this one's ReplicaSet compares with its size.
    fn fill_of_set(&self, pod: &Pod) -> Option<Ordering> {
        let set = self.set(&pod.meta.owner.as_ref()?.name)?;
        let owned = self.live_pods().iter().filter(|it| it.meta.is_owned_by(&set.meta)).count();
        Some(owned.cmp(&set.set?.size))
    }

    /// By what the driver saw.
    pub(super) fn is_replaced(&self, pod: &Pod, Planned { seen, .. }: &Planned) -> bool {
        let context = &seen.context;
        let would_back_off = pod.containers.iter().any(|it| {
            let image = context.target_template().image(&it.name).unwrap_or_default();
            self.books.restarted_on.contains(&(pod.meta.uid.clone(), image.into()))
        });
        let cannot_rerun = self.books.feature == Feature::Rerun
            && (pod.phase != PodPhase::Running || pod.reruns.iter().any(|it| it.exit.is_none()));
        let could_mix = matches!(self.books.feature, Feature::Value | Feature::Config)
            && pod.phase == PodPhase::Pending;
        context.policy.is_none()
            || could_mix
            || would_back_off
            || (!pod.is_in_flight()
                && pod.meta.label(marks::REVISION_HASH) == Some(marks::NO_REVISION))
            || cannot_rerun
            || self.needs_new_pod(
                &Subject::Workload.version_of(pod),
                &name_of(context.target_template()),
            )
            || seen.budgets.iter().any(|budget| budget.allows_none())
    }

    /// A Deployment's pod has no slot.
    fn has_wanted_slot(&self, pod: &Pod) -> Option<bool> {
        let slot = self.stored.context(&self.key)?.slot(pod)?;
        Some(slot.trim_start_matches("node").parse::<usize>().ok()? < self.wanted())
    }

    /// After a change to the workload or to the nodes.
    pub fn count_scaling(&mut self) {
        let wanted = self.wanted();
        let before = std::mem::replace(&mut self.books.wanted, wanted);
        self.books.may_create += wanted.saturating_sub(before);
        self.books.may_delete += before.saturating_sub(wanted);
    }

    pub(super) fn count_creation(&mut self, pod: &Pod) {
        // A controller that has not seen a scale-down yet refills a slot that is gone, and must empty it again.
        if self.has_wanted_slot(pod) == Some(false) {
            self.books.may_delete += 1;
            return;
        }
        if self.books.may_create == 0 && (self.is_surging() || self.has_room_for_stand_in()) {
            self.books.may_delete += 1;
            return;
        }
        self.require(Check::Creation, self.books.may_create > 0, || {
            format!("{} was created, and nobody asked for it", pod.meta.name)
        });
        self.books.may_create = self.books.may_create.saturating_sub(1);
    }

    /// Under `Recreate` no pod has another version, even one that is terminating.
    pub(super) fn check_one_version(&mut self, pod: &Pod) {
        if self.books.feature != Feature::Recreate {
            return;
        }
        let version = Subject::Workload.version_of(pod);
        let mut others = self.pods();
        others.retain(|it| {
            it.meta.uid != pod.meta.uid && Subject::Workload.version_of(it) != version
        });
        self.require(Check::OneVersion, others.is_empty(), || {
            format!("{} has {version} beside {}", pod.meta.name, others[0].meta.name)
        });
    }

    pub(super) fn count_deletion(&mut self, pod: &Pod) {
        // In its own rollout, Kubernetes scales a Deployment's new set down with the old.
        let is_native = self.rollout().context.stored_driven_by() == DrivenBy::Kubernetes;
        let is_scaled_along = is_native
            && self.books.may_delete == 0
            && self.fill_of_set(pod) == Some(Ordering::Greater)
            && self.is_surging();
        let is_replaced = is_scaled_along || self.may_be_replaced(pod);
        // With a scale-down pending, this may be a late delete for a size that has been raised again.
        let is_scaling = self.books.may_delete > 0;
        if is_replaced && (!is_scaling || self.has_wanted_slot(pod) == Some(true)) {
            if self.key.kind != Kind::Deployment && !is_scaling {
                self.check_replacement_against_holds(pod);
            }
            self.books.may_create += 1;
            return;
        }
        self.require(Check::Deletion, self.books.may_delete > 0, || {
            format!("{} was deleted, and nobody asked for that", pod.meta.name)
        });
        self.books.may_delete = self.books.may_delete.saturating_sub(1);
    }

    pub(super) fn check_own_delete(&mut self, planned: &Planned, pod: &Pod) {
        let is_explained = planned.upgrade.is_none() && self.is_replaced(pod, planned);
        self.require(Check::Deletion, is_explained, || {
            format!("Pitstop deleted {}", pod.meta.name)
        });
        // Like an eviction, it does not call off the delete that a shrunken set's controller has in mind.
        let ends_a_surge = self.fill_of_set(pod).is_some_and(Ordering::is_le);
        match self.books.may_delete.checked_sub(1) {
            Some(left) if ends_a_surge => self.books.may_delete = left,
            _ => self.books.may_create += 1,
        }
        // No pod is reserved in a budget that could never allow it.
        if planned.seen.budgets.iter().any(|budget| budget.allows_none()) {
            self.disturb();
        }
    }

    /// An init container gets a new image only once that has run.
    fn check_rerun(&mut self, pod: &Pod, Container { name, image, .. }: &Container) {
        if self.books.feature == Feature::Rerun {
            let has_run = self.last_start(pod, name).is_some_and(|it| it.image == **image);
            self.require(Check::Rerun, has_run, || {
                format!("{} gets {image} for {name}, which has not run last", pod.meta.name)
            });
        }
    }

    pub(super) fn check_restarts(
        &mut self,
        Planned { seen, upgrade, .. }: &Planned,
        before: &Pod,
        after: &Pod,
    ) {
        let (context, name) = (&seen.context, &before.meta.name);
        for (index, container) in after.containers.iter().enumerate() {
            if container.image == before.containers[index].image {
                continue;
            }
            if container.role == Role::Init {
                self.check_rerun(after, container);
                continue;
            }
            let earlier = &before.containers[index];
            let has_restarted = earlier.state.restarts > 0 || earlier.state.trouble.is_some();
            for it in [container].into_iter().chain(has_restarted.then_some(earlier)) {
                self.books.restarted_on.insert((after.meta.uid.clone(), it.image.to_string()));
            }
            let generation = context.workload.meta.generation;
            let release = self.books.releases.partition_point(|it| *it <= generation) as i64;
            let change = upgrade.as_ref().map_or(release, |upgrade| upgrade.meta.generation);
            let is_for_earlier = upgrade.is_none()
                && Subject::Workload.version_of(after) != name_of(context.target_template());
            let key = (before.meta.uid.clone(), index, upgrade.is_some());
            let earlier =
                if is_for_earlier { None } else { self.books.patched_for.insert(key, change) };
            let drains = match upgrade {
                Some(upgrade) => upgrade.spec.drain.wait().is_some(),
                None => context.policy.as_ref().is_some_and(|it| it.spec.drain.wait().is_some()),
            };
            let may_go_back = self.books.has_aborts || self.staging.has_seen_an_abort;
            let fault = if earlier >= Some(change) && !may_go_back {
                Some("restarts twice for one change")
            } else if container.image == MISSPELT && self.books.pre_pulls && before.healthy {
                Some("goes down for an image that cannot be pulled")
            } else if drains && before.ready && before.gate != Gate::Absent {
                Some("restarts while in service")
            } else {
                None
            };
            self.require(Check::Restart, fault.is_none(), || format!("{name} {}", fault.unwrap()));
        }
    }
}

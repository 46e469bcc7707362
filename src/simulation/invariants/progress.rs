//! Follows each release through promotions, edits and scaling. It is not complete until the user lifts its holds.

use std::collections::BTreeMap;

use super::{
    Check,
    asked::{Asked, Subject, is_reachable, release_of},
    is_up,
    release::{Hold, Release, UNLIMITED},
};
use crate::{
    api::{Promotion, Steering, Step},
    simulation::{replica::Planned, user::name_of, world::World},
    view::{Pod, Revision},
};

#[derive(Default)]
pub struct Progress {
    completed: Option<String>,
    /// The one that a driver last stored.
    target: String,
    releases: BTreeMap<String, Release>,
}

/// An approval is due even where its step covers every pod.
fn stands((hold, limit): &(Hold, usize), size: usize) -> bool {
    *limit < size || (*hold == Hold::Approval && size > 0)
}

impl World {
    pub(super) fn release_of(&mut self, subject: Subject, target: &str) -> &mut Release {
        let progress = self.books.progress.entry(subject).or_default();
        progress.releases.entry(target.into()).or_default()
    }

    pub(super) fn limit(&self, asked: &Asked, size: usize) -> usize {
        let progress = self.books.progress.get(&asked.subject);
        match progress.and_then(|it| it.releases.get(&asked.target)) {
            Some(release) => release.limit(asked, size, self.now),
            None => Release::default().limit(asked, size, self.now),
        }
    }

    /// The most that any request of the last lag allowed. A review may rest on any of them.
    pub(super) fn recent_limit(&self, version: &str) -> usize {
        let limit = |asked: &Asked| {
            let is_for_it = asked.target == version && asked.completed.as_deref() != Some(version);
            self.limit(
                &Asked {
                    target: version.into(),
                    is_paused_by_hand: is_for_it && asked.is_paused_by_hand,
                    ..asked.clone()
                },
                asked.size,
            )
        };
        self.lately(self.controllers_lag()).map(|it| limit(&it.asked)).max().unwrap_or(UNLIMITED)
    }

    pub(super) fn note_readiness(&mut self, pod: &Pod) {
        let subjects = [Subject::Workload, Subject::Fleet];
        for subject in subjects.into_iter().take(if is_up(pod) { pod.containers.len() } else { 0 })
        {
            let (now, release) = (self.now, self.release_of(subject, &subject.version_of(pod)));
            release.up_since.entry(pod.meta.uid.clone()).or_insert(now);
        }
    }

    /// An annotation counts once, for the steps that bore its number when it was written.
    pub(super) fn note_promotions(
        &mut self,
        subject: Subject,
        steering: &Steering,
        steps: &[Step],
    ) {
        let Some((earlier, Some(stage))) = self.steering(subject == Subject::Fleet) else { return };
        let Some(mut target) = self.books.progress.get(&subject).map(|it| it.target.clone()) else {
            return;
        };
        // A release can be promoted before its controller has made a revision of it.
        if subject == Subject::Workload && stage.target.is_empty() {
            target = name_of(&self.workload().template);
            self.note_target(subject, &target);
        }
        // So can one that is retried, while the stored target is still the way back.
        if subject == Subject::Workload && stage.aborted.is_none() && self.books.has_aborts {
            target = Some(stage.target.clone()).filter(|it| !it.is_empty()).unwrap_or(target);
            self.note_target(subject, &target);
        }
        for (revision, promotion) in &steering.promoted {
            let is_new = earlier.promoted.get(revision) != Some(promotion);
            if !is_new || release_of(revision) != release_of(&stage.name) {
                continue;
            }
            let release = self.release_of(subject, &target);
            let Promotion::Past(count) = promotion else {
                release.is_promoted_fully = true;
                continue;
            };
            for list in [&release.steps, steps] {
                release.passed.extend(list.iter().take(*count as usize).map(|step| step.upgrade));
            }
        }
    }

    /// Kubernetes may have sized the set while nothing held it.
    pub(super) fn note_set_size(&mut self, set: &Revision) {
        let size = set.set.map_or(0, |it| it.size);
        let before = self.set(&set.meta.name).and_then(|it| it.set).map_or(0, |it| it.size);
        if size > before && self.recent_limit(&set.id) == UNLIMITED {
            let release = self.release_of(Subject::Workload, &set.id);
            release.most = release.most.max(size);
        }
    }

    /// With the policy go its holds, and the record of what was completed.
    pub(super) fn forget_holds(&mut self) {
        let progress = self.books.progress.entry(Subject::Workload).or_default();
        progress.completed = None;
        progress.releases.values_mut().for_each(|release| release.kept.clear());
    }

    /// With a new one the steps start afresh. The pods that have the version keep it.
    fn note_target(&mut self, subject: Subject, target: &str) {
        let has_pods = self.live_pods().iter().any(|pod| subject.version_of(pod) == target);
        let set = self.set(&format!("{}-{target}", self.key.name));
        let set_size = set.and_then(|it| it.set).map_or(0, |it| it.size);
        let progress = self.books.progress.entry(subject).or_default();
        let release = progress.releases.entry(target.into()).or_default();
        if std::mem::replace(&mut progress.target, target.into()) != target {
            (release.steps, release.passed, release.is_promoted_fully) = Default::default();
            (release.largest, release.kept) = Default::default();
            if !has_pods {
                release.most = release.most.min(set_size);
            }
        }
    }

    /// For each write to the ledger or the fleet's status.
    pub(super) fn check_progress(
        &mut self,
        asked: &Asked,
        planned: &Planned,
        completed: Option<&str>,
    ) {
        let (now, seen) = (self.now, &planned.seen);
        self.note_target(asked.subject, &asked.target);
        let progress = self.books.progress.entry(asked.subject).or_default();
        let release = progress.releases.entry(asked.target.clone()).or_default();
        if asked.subject == Subject::Workload && asked.spec().is_none() {
            return self.forget_holds();
        }
        // A workload that was made anew has no ledger to say what it last completed.
        let asked = &Asked { completed: progress.completed.clone(), ..asked.clone() };
        let pods = asked.staying(seen);
        let steps = asked.steps();
        release.follow_edit(steps);

        release.largest = release.largest.max(asked.size);
        release.returning = asked.returning(seen).len();
        let left_alone =
            seen.budgets.iter().any(|it| it.allows_none()) && asked.subject == Subject::Fleet;
        let uncounted = pods
            .iter()
            .filter(|pod| !is_reachable(pod, seen) || (left_alone && !asked.is_upgraded(pod)));
        let due =
            release.steps_due(steps, asked.size.saturating_sub(uncounted.count()).max(1), now);
        for step in &steps[..steps.len() - due.len()] {
            if !release.passed.contains(&step.upgrade) {
                release.passed.push(step.upgrade);
            }
        }

        let old = Vec::from_iter(pods.iter().filter(|pod| !asked.is_upgraded(pod)));
        let mut kept = std::mem::take(&mut release.kept);
        let has_selector = asked.holding_spec().is_some_and(|it| it.strategy.selector.is_some());
        kept.retain(|hold, size| match hold {
            // It lasts only where scaling took the last old pod.
            Hold::Selector => has_selector && old.is_empty() && asked.size < *size,
            _ => release.limits(asked, *size).iter().any(|it| it.0 == *hold && stands(it, *size)),
        });
        if !old.is_empty() {
            let limits = release.limits(asked, asked.size).into_iter();
            let mut holding =
                Vec::from_iter(limits.filter(|it| stands(it, asked.size)).map(|it| it.0));
            if old.iter().any(|pod| !asked.is_selected(pod)) {
                holding.push(Hold::Selector);
            }
            for hold in holding {
                let size = kept.entry(hold).or_default();
                *size = asked.size.max(*size);
            }
        }
        release.kept = kept.clone();

        let earlier = std::mem::replace(&mut progress.completed, completed.map(Into::into));
        let was_released = earlier.is_some() || asked.subject == Subject::Fleet;
        if was_released && earlier.as_ref() != Some(&asked.target) && !kept.is_empty() {
            self.require(Check::HoldOnCompletion, completed == earlier.as_deref(), || {
                format!("the {:?} completed {completed:?} under {kept:?}", asked.subject)
            });
        }
    }
}

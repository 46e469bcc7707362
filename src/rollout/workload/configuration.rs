//! Configuration is part of a version. A container reads ConfigMaps and Secrets as they are when it starts, and those
//! go with the workload's current template, whichever revision its pod is on.

use std::collections::BTreeSet;

use serde_json::Value;

use super::pods::Pods;
use crate::{
    api::{Progress, Reason},
    change::{ChangeMode, checksums_between},
    rollout::{
        engine::Member,
        write::{PodEdit, PodWrite},
    },
    snapshot::WorkloadContext,
    template::Template,
    view::{Pod, Record},
};

impl WorkloadContext {
    pub fn checksums_between(&self, one: &Template, other: &Template) -> BTreeSet<String> {
        checksums_between(self.rules(), one, other)
    }

    /// Those that an aborted release has changed. No restart brings their configuration back.
    pub(super) fn aborted_checksums(&self) -> BTreeSet<String> {
        match self.aborted() {
            Some(_) => self.checksums_between(self.target_template(), &self.workload.template),
            None => BTreeSet::new(),
        }
    }
}

impl Pods<'_> {
    /// The pod's template with its stale checksums blank, once a restart would give it the target's configuration.
    pub(super) fn stale_template(&self, pod: &Pod, revision: Option<&str>) -> Option<Template> {
        let keys = &pod.record.as_ref()?.stale_checksums;
        if keys.is_empty() || !self.aborted_checksums.is_empty() {
            return None;
        }
        let blanks = Value::from_iter(keys.iter().map(|key| (key, "")));
        Some(self.context.template(revision?)?.with_annotations(blanks))
    }

    /// An abort has nothing to restore in a pod of that revision.
    pub(super) fn lacks_only_configuration(&self, revision: Option<&str>) -> bool {
        let (context, keys) = (self.context, &self.aborted_checksums);
        let source = revision.filter(|_| !keys.is_empty()).and_then(|id| context.template(id));
        source.is_some_and(|source| {
            let target = context.target_template();
            let of_target = |key: &str| target.json()["metadata"]["annotations"][key].clone();
            let checksums = Value::from_iter(keys.iter().map(|key| (key, of_target(key))));
            let change = context.change(&source.with_annotations(checksums), target);
            change.mode() == ChangeMode::Unchanged
        })
    }

    /// For a pod of another revision that was created, or has restarted a container, since the template was applied.
    pub(super) fn note_stale_checksums(&self, member: &Member) -> Option<PodWrite> {
        let (context, pod) = (self.context, member.pod);
        let applied = context.applied().map(|it| &*it.id);
        let revision = self.detail(member).revision.filter(|id| Some(*id) != applied)?;
        let starts = pod.lasting_containers().filter_map(|it| it.state.running_since);
        let started = starts.chain(pod.meta.created).max()?;
        if context.policy.is_none() || started.as_second() < self.input.stage.since.as_second() {
            return None;
        }
        let keys =
            context.checksums_between(&context.template(revision)?, &context.workload.template);
        let mut record: Record = pod.record.as_deref().cloned().unwrap_or_default();
        if keys.is_subset(&record.stale_checksums) {
            return None;
        }
        record.stale_checksums.extend(keys);
        Some(PodWrite::Edit(PodEdit { record: Some(record), ..PodEdit::default() }))
    }

    /// Such a release is never said to have been taken back.
    pub(super) fn report_configuration(&self, progress: &mut Progress) {
        let Some((key, why)) = self.aborted_checksums.first().zip(self.context.aborted()) else {
            return;
        };
        progress.reason = Some(Reason::Aborted);
        progress.message = format!(
            "the release is stopped, because {why}; it changed configuration ({key}), which cannot go back by a restart, so only the rest is restored; revert the template together with its ConfigMaps and Secrets, or apply a fix"
        );
    }
}

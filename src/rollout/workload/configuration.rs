//! Configuration is part of a version. A container reads ConfigMaps and Secrets as they are when it starts, and those
//! go with the workload's current template, whichever revision its pod is on.

use std::collections::BTreeSet;

use serde_json::Value;

use super::pods::Pods;
use crate::{
    api::{ChangeRule, Progress, Reason, Treatment},
    change::{Change, ChangeMode, RESTARTED_AT, Template},
    rollout::{
        engine::Member,
        write::{PodEdit, PodWrite},
    },
    snapshot::WorkloadContext,
    workload::{Pod, Record},
};

/// The annotations that say that the two go with different configuration.
fn checksums_between(rules: &[ChangeRule], one: &Template, other: &Template) -> BTreeSet<String> {
    let is_checksum = |key: &str| {
        let restarts = |rule: &ChangeRule| {
            rule.treat_as == Some(Treatment::Restart)
                && rule.field == "metadata.annotations"
                && rule.selects(key)
        };
        key != RESTARTED_AT && (key.contains("checksum") || rules.iter().any(restarts))
    };
    let [one, other] = [one, other].map(|it| &it.json()["metadata"]["annotations"]);
    let keys = [one, other].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
    keys.filter(|key| one[key] != other[key] && is_checksum(key)).cloned().collect()
}

/// Those of a ConfigMap's `readers` that would not learn of an edit by `change`. Where the template has checksums,
/// those tell of edits, and any other write is taken for one of metadata.
pub fn readers_left_running<'a>(
    readers: &'a BTreeSet<String>,
    change: &'a Change,
    template: &Template,
    rules: &[ChangeRule],
) -> impl Iterator<Item = &'a String> + use<'a> {
    let is_untold = change.mode() == ChangeMode::InPlace
        && checksums_between(rules, template, &Template::default()).is_empty();
    readers.iter().filter(move |name| {
        is_untold && !change.restarts.contains(*name) && !change.reruns.contains(name)
    })
}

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

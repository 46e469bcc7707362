//! Which containers read ConfigMaps and Secrets, and which annotations tell of an edit to those.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Change, ChangeMode};
use crate::{
    api::{ChangeRule, Treatment},
    snapshot::WorkloadContext,
    template::{RESTARTED_AT, Role, Template, TemplateContainer, has_sub_path, items},
    view::Pod,
};

pub(super) fn is_checksum(annotation: &str) -> bool {
    annotation.contains("checksum")
}

/// A Secret is never read, so any new checksum may stand for one. That is unless Secrets have a checksum of their own.
pub(super) fn may_edit_secrets(changed: &BTreeSet<String>, template: &Template) -> bool {
    let is_for_secrets = |key: &String| is_checksum(key) && key.to_lowercase().contains("secret");
    let annotations = template.json()["metadata"]["annotations"].as_object();
    let have_their_own = annotations.is_some_and(|it| it.keys().any(is_for_secrets));
    let mut read = template.containers().flat_map(|it| sources(template, it));
    changed.iter().any(|key| is_for_secrets(key) || !have_their_own)
        && read.any(|it| refers_to_secret(it.0))
}

pub(super) fn refers_to_secret(source: &Value) -> bool {
    ["secret", "secretRef", "secretKeyRef"].iter().any(|it| source[it].is_object())
}

/// All that may name a ConfigMap or a Secret for the container, each with whether it is read only at its start.
pub(super) fn sources<'a>(
    template: &'a Template,
    TemplateContainer { role, json, .. }: TemplateContainer<'a>,
) -> impl Iterator<Item = (&'a Value, bool)> {
    let variables = items(&json["env"]).map(|it| &it["valueFrom"]).chain(items(&json["envFrom"]));
    let files = items(&json["volumeMounts"]).flat_map(move |mount| {
        let volumes =
            items(&template.json()["spec"]["volumes"]).filter(|it| it["name"] == mount["name"]);
        let all = volumes.flat_map(|it| items(&it["projected"]["sources"]).chain([it]));
        all.map(move |it| (it, role == Role::Init || has_sub_path(mount)))
    });
    variables.map(|it| (it, true)).chain(files)
}

/// The annotations that say that the two templates go with different configuration.
fn checksums_between(rules: &[ChangeRule], one: &Template, other: &Template) -> BTreeSet<String> {
    let tells = |key: &str| {
        let restarts = |rule: &ChangeRule| {
            rule.treat_as == Some(Treatment::Restart)
                && rule.field == "metadata.annotations"
                && rule.selects(key)
        };
        key != RESTARTED_AT && (is_checksum(key) || rules.iter().any(restarts))
    };
    let [one, other] = [one, other].map(|it| &it.json()["metadata"]["annotations"]);
    let keys = [one, other].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
    keys.filter(|key| one[key] != other[key] && tells(key)).cloned().collect()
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

pub(super) fn reads_configuration(template: &Template, container: TemplateContainer) -> bool {
    sources(template, container).any(|(source, _)| is_configuration(source))
}

pub(super) fn mounts_by_sub_path(template: &Template, container: TemplateContainer) -> bool {
    let is_file = |it: &Value| it["configMap"].is_object() || it["secret"].is_object();
    sources(template, container).any(|(source, is_read_once)| is_read_once && is_file(source))
}

fn is_configuration(source: &Value) -> bool {
    refers_to_secret(source)
        || ["configMap", "configMapRef", "configMapKeyRef"].iter().any(|it| source[it].is_object())
}

impl WorkloadContext {
    /// Those that stand for configuration which no restart brings back.
    pub fn checksums_between(&self, one: &Template, other: &Template) -> BTreeSet<String> {
        self.unversioned_checksums(self.is_versioned(), one, other)
    }

    pub fn checksums_for(&self, pod: &Pod, one: &Template, other: &Template) -> BTreeSet<String> {
        self.unversioned_checksums(self.is_versioned() && pod.is_versioned(), one, other)
    }

    /// Where the earlier template, `one`, has a version, only a Secret can be other than it says.
    fn unversioned_checksums(
        &self,
        is_versioned: bool,
        one: &Template,
        other: &Template,
    ) -> BTreeSet<String> {
        let keys = checksums_between(self.rules(), one, other);
        let is_kept = is_versioned && (self.config().is_none() || self.version_of(one).is_some());
        if is_kept && !may_edit_secrets(&keys, one) { BTreeSet::new() } else { keys }
    }

    pub fn has_other_checksums(&self, one: &Template, other: &Template) -> bool {
        !checksums_between(self.rules(), one, other).is_empty()
    }

    /// Those that an aborted release has changed. No restart brings their configuration back.
    pub fn aborted_checksums(&self) -> BTreeSet<String> {
        match self.aborted() {
            Some(_) => self.checksums_between(self.target_template(), &self.workload.template),
            None => BTreeSet::new(),
        }
    }

    /// The pod's template with its stale checksums blank, once a restart would give it the target's configuration.
    pub fn stale_template(&self, pod: &Pod) -> Option<Template> {
        let keys = &pod.record.as_ref()?.unlike.stale_checksums;
        if keys.is_empty() || !self.aborted_checksums().is_empty() {
            return None;
        }
        let blanks = Value::from_iter(keys.iter().map(|key| (key, "")));
        Some(self.template(self.revision_of(pod)?)?.with_annotations(blanks))
    }
}

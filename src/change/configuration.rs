//! Which containers read ConfigMaps and Secrets, and which annotations tell of an edit to those.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Change, ChangeMode};
use crate::{
    api::{ChangeRule, Treatment},
    snapshot::WorkloadContext,
    template::{RESTARTED_AT, Template, TemplateContainer, entries},
    view::Pod,
};

/// The annotations that say that the two templates go with different configuration.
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

pub(super) fn reads_configuration(template: &Template, container: TemplateContainer) -> bool {
    reads_variables(container) || configuration_mounts(template, container).next().is_some()
}

fn reads_variables(container: TemplateContainer) -> bool {
    let is_reference = |variable: &Value| {
        ["configMapKeyRef", "secretKeyRef"]
            .iter()
            .any(|kind| variable["valueFrom"][kind].is_object())
    };
    container.json["envFrom"].is_array() || entries(&container.json["env"]).iter().any(is_reference)
}

pub(super) fn configuration_mounts<'a>(
    template: &'a Template,
    container: TemplateContainer<'a>,
) -> impl Iterator<Item = &'a Value> {
    let mounts = entries(&container.json["volumeMounts"]).iter();
    mounts.filter(|mount| holds_configuration(template, &mount["name"]))
}

fn holds_configuration(template: &Template, volume_name: &Value) -> bool {
    let is_configuration = |it: &Value| it["configMap"].is_object() || it["secret"].is_object();
    let volumes = entries(&template.json()["spec"]["volumes"]).iter();
    volumes.filter(|volume| volume["name"] == *volume_name).any(|volume| {
        is_configuration(volume)
            || entries(&volume["projected"]["sources"]).iter().any(is_configuration)
    })
}

impl WorkloadContext {
    pub fn checksums_between(&self, one: &Template, other: &Template) -> BTreeSet<String> {
        checksums_between(self.rules(), one, other)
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

//! Under versioned configuration a ConfigMap is part of a version, so its readers follow its changes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    comparison::Comparison,
    configuration::{is_checksum, may_edit_secrets, refers_to_secret, sources},
    metadata,
    restart::restart,
};
use crate::{
    snapshot::WorkloadContext,
    template::{Map, Role, Template},
    view::{Copies, Pod, PodCall, Read},
};

/// What is known of the ConfigMaps that go with two templates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Versions {
    /// The numbers of those whose content differs. Without them, the names and checksums have to tell.
    pub edited: Option<BTreeSet<usize>>,
    pub can_reload: bool,
}

/// Comes before the rules, since a pod's copies have to follow whatever those say.
pub(super) fn take_names(comparison: &mut Comparison) {
    let Comparison { old, new, .. } = *comparison;
    if comparison.versions.is_none() || old.config_layout() != new.config_layout() {
        return;
    }
    let names =
        new.config_maps().into_iter().zip(old.config_maps()).filter(|(new, old)| new != old);
    comparison.change.renamed =
        BTreeMap::from_iter(names.map(|(new, old)| (new.into(), old.into())));
    new.rename_config_maps(&mut comparison.rest[1], &comparison.change.renamed);
}

/// Comes after all else that restarts a container, since a reload is only for a pod in which none does.
pub(super) fn take(comparison: &mut Comparison) {
    let Comparison { old, new, versions: Some(versions), .. } = *comparison else { return };
    let checksums = metadata::take_keys(comparison, Map::Annotations, is_checksum);
    let names = new.config_maps();
    let is_edited = |(number, name): &(usize, &&str)| match &versions.edited {
        Some(edited) => edited.contains(number),
        None => comparison.change.renamed.contains_key(**name),
    };
    let mut changed =
        BTreeSet::from_iter(names.iter().enumerate().filter(is_edited).map(|it| *it.1));
    let path = match (checksums.first(), changed.first()) {
        (Some(key), _) => format!("metadata.annotations[{key}]"),
        (None, Some(name)) => format!("ConfigMap {name:?}"),
        (None, None) => return,
    };
    let is_unexplained = changed.is_empty();
    if is_unexplained {
        changed.extend(&names);
    }
    let secrets = may_edit_secrets(&checksums, new);
    let is_changed = |source: &Value| {
        let names =
            ["configMap", "configMapRef", "configMapKeyRef"].map(|it| source[it]["name"].as_str());
        names.iter().flatten().any(|it| changed.contains(it))
            || (secrets && refers_to_secret(source))
    };
    let (mut readers, mut are_mounted) = (Vec::new(), true);
    for container in new.containers() {
        let read = Vec::from_iter(sources(new, container).filter(|(source, _)| is_changed(source)));
        are_mounted &= read.iter().all(|(_, is_read_once)| !is_read_once);
        readers.extend(read.first().map(|_| container));
    }
    let change = &mut comparison.change;
    (change.refreshes_volumes, change.config_maps) =
        (true, changed.iter().map(|it| (*it).into()).collect());
    if readers.is_empty() {
        // Only the checksum has changed, and that asks for a restart.
        readers.extend(new.containers().filter(|it| it.role == Role::Regular));
    } else if versions.can_reload && are_mounted && !change.is_disruptive() {
        change.reloads_config = true;
        return;
    }
    for container in readers.into_iter().filter(|it| old.container(it.name).is_some()) {
        if container.role == Role::Init && !comparison.rules.iter().any(|it| it.reruns(container)) {
            let why = format!(
                "changes, and init container {:?} reads a ConfigMap or Secret",
                container.name
            );
            comparison.refuse(&path, why);
        } else {
            restart(container, &path, comparison);
        }
    }
}

impl WorkloadContext {
    fn reloads_config(&self) -> bool {
        self.policy.as_ref().is_some_and(|it| it.spec.config.reload.is_some())
    }

    /// The call that has the pod read its files again, if the policy has one and it can reach this pod.
    pub fn config_reload(&self, pod: &Pod) -> Option<PodCall> {
        pod.reload(self.policy.as_ref()?.spec.config.reload.as_ref()?)
    }

    /// For a pod that has just what `old` goes with.
    pub fn versions_between(&self, old: &Template, new: &Template) -> Option<Versions> {
        self.is_versioned().then(|| {
            let read = self
                .version_of(old)
                .map(|it| it.config_maps.iter().map(|it| Read::Content(it.digest.clone())));
            let edited = read.and_then(|it| self.edited_since(&Vec::from_iter(it), new));
            Versions { edited, can_reload: self.reloads_config() }
        })
    }

    /// For this pod, by what its containers have read.
    pub fn versions_for(&self, pod: &Pod, target: Option<&[String]>) -> Option<Versions> {
        let copies = pod.copies.as_ref().filter(|_| pod.is_versioned() && self.is_versioned())?;
        let can_reload =
            copies.failed_reload.is_none() && pod.healthy && self.config_reload(pod).is_some();
        Some(Versions { edited: target.map(|it| edited(&copies.config_maps, it)), can_reload })
    }

    fn edited_since(&self, read: &[Read], target: &Template) -> Option<BTreeSet<usize>> {
        Some(edited(read, &self.digests_of(target)?))
    }

    /// Its containers have read other content than its own template goes with, and no later edit accounts for that.
    pub fn has_other_config(&self, pod: &Pod, template: &Template) -> bool {
        let Some((copies, version)) = pod.copies.as_ref().zip(self.version_of(template)) else {
            return false;
        };
        let Copies { config_maps, .. } = &**copies;
        config_maps.iter().zip(&version.config_maps).enumerate().any(|(number, (read, kept))| {
            match read {
                Read::Earlier => false,
                Read::Unknown => true,
                Read::Content(digest) => {
                    *digest != kept.digest
                        && !kept.is_edit
                        && !self.may_be_ahead(template, &kept.name, &copies.of_config_map(number))
                }
            }
        })
    }

    /// A new pod of the workload's template gets an edit at once, and the watch may have yet to show that edit.
    fn may_be_ahead(&self, template: &Template, source: &str, copy: &str) -> bool {
        let is_noted = || self.config().and_then(|it| it.sources.get(source)?.edited).is_some();
        let is_unseen = self.config_maps.as_ref().is_some_and(|it| it.get(copy).is_none());
        is_unseen
            || (*template == self.workload.template
                && (is_noted() || self.pending_edit(source).is_some()))
    }
}

fn edited(read: &[Read], target: &[String]) -> BTreeSet<usize> {
    let differs = |number: &usize| read.get(*number).is_none_or(|it| !it.is(&target[*number]));
    (0..target.len()).filter(differs).collect()
}

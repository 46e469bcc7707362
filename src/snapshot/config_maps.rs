//! A namespace's ConfigMaps, and whose rollouts each of them matters to.

use std::{collections::BTreeSet, fmt};

use serde_json::json;

use super::{
    context::WorkloadContext,
    object::{Object, Resource},
    store::Snapshot,
};
use crate::{
    api::{ConfigState, ConfigVersion, LedgerSpec, is_default, marks},
    template::{Template, fingerprint},
    view::{ConfigMap, ConfigMapUse, Digests, Meta, Policy, WorkloadKey},
};

/// It shares the snapshot's tables.
#[derive(Clone)]
pub struct ConfigMaps {
    within: Snapshot,
    namespace: String,
    /// Of the names under which the workload's versions are kept.
    prefix: String,
}

impl fmt::Debug for ConfigMaps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.all().map(|it| &it.meta.name)).finish()
    }
}

fn as_config_map(object: &Object) -> Option<&ConfigMap> {
    if let Object::ConfigMap(it) = object { Some(it) } else { None }
}

impl ConfigMaps {
    pub fn get(&self, name: &str) -> Option<&ConfigMap> {
        as_config_map(self.within.get(Resource::ConfigMaps, &self.namespace, name)?)
    }

    pub fn all(&self) -> impl Iterator<Item = &ConfigMap> {
        self.within.list(Resource::ConfigMaps, Some(&self.namespace)).filter_map(as_config_map)
    }

    /// The name of the ConfigMap that keeps that content for the workload.
    pub fn kept_as(&self, digest: &str) -> String {
        format!("{}{digest}", self.prefix)
    }

    pub fn is_kept(&self, digest: &str) -> bool {
        is_empty(digest) || self.get(&self.kept_as(digest)).is_some_and(|it| it.digest == digest)
    }

    pub fn kept(&self) -> impl Iterator<Item = &ConfigMap> {
        let all = self.within.starting_with(Resource::ConfigMaps, &self.namespace, &self.prefix);
        all.filter_map(as_config_map)
    }

    /// Each of the template's by name, with the digest of what it holds now if a pod can start on that.
    pub fn current<'a>(&self, template: &'a Template) -> Vec<(&'a str, Option<String>)> {
        let uses = ConfigMapUse::all_in(template);
        let current = |name| {
            let source = self.get(name);
            let used = uses.binary_search_by(|it| it.name.as_str().cmp(name)).ok()?;
            let digest = source.map_or_else(empty_digest, |it| it.digest.clone());
            uses[used].is_met_by(source.map(|it| &it.keys)).then_some(digest)
        };
        template.config_maps().into_iter().map(|name| (name, current(name))).collect()
    }

    /// The strictest quota on their number, by name.
    pub fn quota(&self) -> Option<(usize, &str)> {
        let all = self.within.list(Resource::Quotas, Some(&self.namespace));
        let limits = all.filter_map(|it| match it {
            Object::Quota(it) => Some((it.config_maps?, &*it.meta.name)),
            _ => None,
        });
        limits.min()
    }
}

fn empty_digest() -> String {
    ConfigMap::digest_of(&Digests::new())
}

pub fn is_empty(digest: &str) -> bool {
    digest == empty_digest()
}

pub(super) fn uses_copies(policy: Option<&Policy>, ledger: Option<&LedgerSpec>) -> bool {
    policy.is_some_and(|it| it.spec.gives_copies())
        || ledger.is_some_and(|it| !is_default(&it.config))
}

impl Snapshot {
    /// Only Pitstop's own server does, and only with the right to.
    pub fn has_config_maps(&self) -> bool {
        self.server.as_ref().and_then(|it| it.rights).is_some_and(|it| it.pod_config_maps)
    }

    pub(super) fn config_maps(&self, key: &WorkloadKey) -> ConfigMaps {
        let workload = fingerprint(&json!([key.kind.name(), key.name]));
        ConfigMaps {
            within: self.only(&key.namespace, &Resource::FOR_COPIES),
            namespace: key.namespace.clone(),
            prefix: format!("{}{workload}-", marks::COPY_PREFIX),
        }
    }

    /// Those whose ConfigMaps are to be watched.
    pub fn namespaces_with_copies(&self) -> BTreeSet<String> {
        let all = self.list(Resource::Policies, None).chain(self.list(Resource::Ledgers, None));
        let with_copies = all.filter(|it| match it {
            Object::Policy(it) => {
                uses_copies(Some(it), None) && self.is_enabled(&it.meta.namespace)
            }
            Object::Ledger(it) => uses_copies(None, Some(&it.spec)),
            _ => false,
        });
        let watched = with_copies.take_while(|_| self.has_config_maps());
        watched.map(|it| it.meta().namespace.clone()).collect()
    }

    pub fn behind_config_map(
        &self,
        Meta { namespace, name, owner, .. }: &Meta,
    ) -> BTreeSet<WorkloadKey> {
        if let Some(owner) = owner.as_ref().filter(|_| name.starts_with(marks::COPY_PREFIX)) {
            let of_pod =
                || self.workload_behind(self.get(Resource::Pods, namespace, &owner.name)?);
            return WorkloadKey::new(namespace, &owner.kind, &owner.name)
                .or_else(of_pod)
                .into_iter()
                .collect();
        }
        let ledgers = self.list(Resource::Ledgers, Some(namespace)).filter(|it| {
            let Object::Ledger(ledger) = it else { return false };
            ledger.spec.config.sources.contains_key(name)
                || ledger.spec.config.followed.contains(name)
        });
        ledgers.filter_map(|it| self.workload_behind(it)).collect()
    }
}

impl WorkloadContext {
    pub fn config(&self) -> Option<&ConfigState> {
        self.stored().map(|it| &it.config)
    }

    pub fn asks_for_versions(&self) -> bool {
        self.policy.as_ref().is_some_and(|it| it.spec.config.versioned)
    }

    /// An obstacle keeps new pods from getting copies. It ends the versions only once one of them cannot be kept.
    pub fn is_versioned(&self) -> bool {
        self.asks_for_versions()
            && self.features.rights.pod_config_maps
            && self.config().is_none_or(|it| it.obstacle.is_none() || !it.versions.is_empty())
    }

    /// The ledger has yet to say which content the workload's template goes with.
    pub fn awaits_version(&self) -> bool {
        let first = self.config().and_then(|it| it.since.and(it.versions.first()));
        self.is_versioned()
            && self.aborted().is_none()
            && first.is_none_or(|it| it.template != self.workload.template.fingerprint())
    }

    /// The template's ConfigMaps as they are kept.
    pub fn version_of(&self, template: &Template) -> Option<&ConfigVersion> {
        self.config().filter(|it| !it.versions.is_empty())?.version(&template.fingerprint())
    }

    /// The digests of the template's ConfigMaps. One that has no version yet goes with what they hold now.
    pub fn digests_of(&self, template: &Template) -> Option<Vec<String>> {
        match self.version_of(template) {
            Some(version) => Some(version.config_maps.iter().map(|it| it.digest.clone()).collect()),
            None => {
                self.config_maps.as_ref()?.current(template).into_iter().map(|it| it.1).collect()
            }
        }
    }

    /// What the ConfigMap holds, if it has been edited and that is part of no version yet.
    pub fn pending_edit(&self, name: &str) -> Option<&str> {
        let now = &self.config_maps.as_ref()?.get(name)?.digest;
        (self.config()?.sources.get(name)?.digest != *now).then_some(now)
    }

    /// The first ConfigMap that the user has with other content than the target goes with, as after an undo.
    pub fn outdated_source(&self) -> Option<&str> {
        let (version, sources) =
            (self.version_of(self.target_template())?, &self.config()?.sources);
        let mut kept = version.config_maps.iter();
        Some(
            &kept.find(|it| sources.get(&it.name).is_some_and(|own| own.digest != it.digest))?.name,
        )
    }
}

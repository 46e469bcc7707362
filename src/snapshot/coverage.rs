//! Which policy covers which workload.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    object::{ANY_WORKLOAD, Object, Resource},
    store::Snapshot,
};
use crate::{
    api::Selector,
    view::{ClusterPolicy, Kind, Policy, Workload, WorkloadKey},
};

impl Snapshot {
    /// The policies that cover a workload. The first governs it: the oldest that names it, else the oldest that
    /// selects it, with ties going by name. The copies of ClusterUpgradePolicies come last, by name.
    pub fn policies(&self, key: &WorkloadKey) -> Vec<Arc<Policy>> {
        self.policies_for(key, self.workload(key).map(AsRef::as_ref))
    }

    pub(super) fn policies_for(
        &self,
        key: &WorkloadKey,
        workload: Option<&Workload>,
    ) -> Vec<Arc<Policy>> {
        let named = self.children(Resource::Policies, &key.namespace, (key.kind.name(), &key.name));
        let mut policies = Vec::from_iter(named.cloned().filter_map(Object::into_policy));
        let selects = |it: &Arc<Policy>| workload.is_some_and(|workload| it.selects(workload));
        policies.extend(self.selectors(&key.namespace).filter(selects));
        policies.sort_by_key(|it| {
            let created = if it.copy_of().is_some() { None } else { it.meta.created };
            (it.copy_of().is_some(), it.target_kind().is_none(), created.is_none(), created)
        });
        policies
    }

    /// The policies that have a `workloadSelector`.
    pub fn selectors(&self, namespace: &str) -> impl Iterator<Item = Arc<Policy>> {
        let policies = self.children(Resource::Policies, namespace, ANY_WORKLOAD);
        policies.cloned().filter_map(Object::into_policy)
    }

    pub fn cluster_policies(&self) -> impl Iterator<Item = Arc<ClusterPolicy>> {
        self.list(Resource::ClusterPolicies, None).cloned().filter_map(Object::into_cluster_policy)
    }

    /// The namespace should have a copy of it.
    pub fn is_default_in(&self, policy: &ClusterPolicy, namespace: &str) -> bool {
        let meta = self.get(Resource::Namespaces, "", namespace).map(Object::meta);
        self.is_enabled(namespace)
            && meta
                .is_none_or(|it| !it.terminating && policy.namespace_selector.matches(&it.labels))
    }

    /// What covers the workload, or will once its namespace is enabled.
    pub fn covering(&self, workload: &Workload) -> Option<String> {
        let own = self.policies(&workload.key()).into_iter().next().map(|it| match it.copy_of() {
            Some(name) => format!("{} {name:?}", ClusterPolicy::KIND),
            None => format!("UpgradePolicy {:?}", it.meta.name),
        });
        let namespace = self.get(Resource::Namespaces, "", &workload.meta.namespace);
        let is_default = |it: &Arc<ClusterPolicy>| {
            it.policy.selects(workload)
                && namespace.is_none_or(|own| it.namespace_selector.matches(&own.meta().labels))
        };
        let default = || self.cluster_policies().find(is_default);
        own.or_else(|| Some(format!("{} {:?}", ClusterPolicy::KIND, default()?.meta.name)))
    }

    /// The existing workloads that the policy names or selects.
    pub fn covered_by(&self, policy: &Policy) -> Vec<WorkloadKey> {
        if policy.target_kind().is_some() {
            return Vec::from_iter(policy.target().filter(|key| self.workload(key).is_some()));
        }
        let all = self.native_workloads(&policy.meta.namespace).cloned();
        let all = all.filter_map(Object::into_workload);
        all.filter(|it| policy.selects(it)).map(|it| it.key()).collect()
    }

    pub fn ledgers<'a>(&'a self, key: &'a WorkloadKey) -> impl Iterator<Item = &'a Object> {
        self.children(Resource::Ledgers, &key.namespace, (key.kind.name(), &key.name))
    }

    /// A policy covers the workload, or Pitstop has yet to let go of it.
    pub fn is_managed(&self, key: &WorkloadKey) -> bool {
        self.ledgers(key).next().is_some()
            || !self.policies(key).is_empty()
            || self.workload(key).is_some_and(|it| it.is_held_by_partition())
    }

    /// The namespace's managed workloads whose selector passes the test.
    pub fn managed_with(
        &self,
        namespace: &str,
        test: impl Fn(&Selector) -> bool,
    ) -> BTreeSet<WorkloadKey> {
        let custom =
            Kind::custom().flat_map(|kind| self.list(Resource::Workloads(kind), Some(namespace)));
        let keys = self.native_workloads(namespace).chain(custom).filter_map(|it| match it {
            Object::Workload(it) if test(&it.selector) => Some(it.key()),
            _ => None,
        });
        keys.filter(|key| self.is_managed(key)).collect()
    }

    /// The managed workloads whose pods it may select.
    pub fn behind_service(&self, service: &Object) -> BTreeSet<WorkloadKey> {
        let Object::Service(it) = service else { return BTreeSet::new() };
        self.managed_with(&it.meta.namespace, |pods| it.may_select(pods))
    }

    pub fn managed(&self, namespace: Option<&str>) -> BTreeSet<WorkloadKey> {
        let policies = || self.list(Resource::Policies, namespace);
        let custom =
            Kind::custom().flat_map(|kind| self.list(Resource::Workloads(kind), namespace));
        let held =
            custom.filter(|it| matches!(it, Object::Workload(it) if it.is_held_by_partition()));
        let objects = policies().chain(self.list(Resource::Ledgers, namespace)).chain(held);
        let selected = policies().cloned().filter_map(Object::into_policy);
        let selected = selected.flat_map(|it| self.covered_by(&it));
        objects.filter_map(|object| self.workload_behind(object)).chain(selected).collect()
    }
}

//! What is known of the cluster, whether from watches, from live reads or from files.

use std::{
    collections::BTreeMap,
    ops::Bound::{Included, Unbounded},
    sync::Arc,
};

use arcstr::ArcStr;

use super::object::{Object, Resource};
use crate::{
    api::{Providers, Rights},
    template::Features,
    view::{
        DisruptionBudget, Kind, Ledger, Meta, Node, Owner, Pod, Sidecar, Workload, WorkloadKey,
    },
};

/// The objects of one resource in one namespace.
#[derive(Clone, Default)]
struct Table {
    by_name: BTreeMap<ArcStr, Object>,
    by_parent_name: BTreeMap<String, BTreeMap<ArcStr, Object>>,
}

#[derive(Clone, Default)]
pub struct Snapshot {
    /// A copy shares each table until one side changes it.
    tables: BTreeMap<String, BTreeMap<Resource, Arc<Table>>>,
    nodes: Arc<BTreeMap<String, Arc<Node>>>,
    oldest_kubelet: Option<u32>,
    /// Absent when the snapshot comes from files. What they leave out then constrains nothing.
    pub server: Option<Server>,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub minor: u32,
    pub serves_resize: bool,
    /// The webhooks leave it out, whatever its labels.
    pub own_namespace: Option<String>,
    /// Only Pitstop's own server knows these three.
    pub rights: Option<Rights>,
    pub providers: Option<Arc<Providers>>,
    pub receivers: Option<Arc<crate::api::Receivers>>,
}

#[derive(Clone, Debug)]
pub struct Nodes {
    by_name: Arc<BTreeMap<String, Arc<Node>>>,
    /// Without this, a node that is not here may still exist.
    is_complete: bool,
}

/// What the API server has just answered.
pub enum Read {
    /// By name.
    One(Resource, String, Option<Object>),
    /// All that matter in the namespace.
    All(Resource, Vec<Object>),
}

impl Nodes {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    pub fn values(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.by_name.values()
    }

    pub fn is_gone(&self, name: &str) -> bool {
        self.is_complete && self.get(name).is_none()
    }

    /// The pod's node is missing or not ready.
    pub fn has_lost_node_of(&self, pod: &Pod) -> bool {
        let node = pod.node.as_deref();
        node.is_some_and(|name| self.get(name).map_or(self.is_complete, |node| !node.ready))
    }
}

impl Snapshot {
    /// A snapshot for live reads of one namespace to fill. It keeps what they do not cover: the nodes, the
    /// SidecarUpgrades, the Services and Ingresses, and the other workloads, which may share a PodDisruptionBudget.
    pub fn blank(&self, namespace: &str) -> Self {
        let (tables, nodes, server) = (BTreeMap::new(), self.nodes.clone(), self.server.clone());
        let mut blank = Self { tables, nodes, server, ..*self };
        let in_namespace = self.native_workloads(namespace).chain(self.routes(namespace));
        for object in self.list(Resource::Sidecars, None).chain(in_namespace) {
            blank.insert(object.clone());
        }
        blank
    }

    /// That namespace and the cluster's own objects, or with no namespace everything. It copies no object.
    pub fn part(&self, namespace: &str) -> Self {
        if namespace.is_empty() {
            return self.clone();
        }
        let copy = |name: &str| Some((name.to_owned(), self.tables.get(name)?.clone()));
        let tables = ["", namespace].into_iter().filter_map(copy).collect();
        Self { tables, nodes: self.nodes.clone(), server: self.server.clone(), ..*self }
    }

    /// Those tables and nothing else. It copies no object.
    pub(super) fn only(&self, namespace: &str, resources: &[Resource]) -> Self {
        let table = |it: &Resource| Some((*it, self.tables.get(namespace)?.get(it)?.clone()));
        let tables = [(namespace.into(), resources.iter().filter_map(table).collect())].into();
        Self { tables, ..Self::default() }
    }

    /// That [part](Self::part), with the reads in place of what it had. It copies only the tables that they change.
    pub fn with_reads(&self, namespace: &str, reads: &[Read]) -> Self {
        let mut part = self.part(namespace);
        for read in reads {
            match read {
                Read::One(resource, name, live) => {
                    let namespace = if resource.is_namespaced() { namespace } else { "" };
                    let is_current = match (self.get(*resource, namespace, name), live) {
                        (Some(Object::Node(known)), Some(Object::Node(live))) => {
                            known.decides_like(live)
                        }
                        (known, live) => {
                            known.map(|it| it.meta().version)
                                == live.as_ref().map(|it| it.meta().version)
                        }
                    };
                    if !is_current {
                        part.remove(*resource, namespace, name);
                        live.iter().for_each(|it| part.insert(it.clone()));
                    }
                }
                Read::All(resource, live) => {
                    part.clear(*resource, namespace);
                    live.iter().for_each(|it| part.insert(it.clone()));
                }
            }
        }
        part
    }

    /// `None` says that the node is gone.
    fn set_node(&mut self, name: &str, node: Option<Arc<Node>>) {
        let nodes = Arc::make_mut(&mut self.nodes);
        let minor = node.as_ref().and_then(|node| node.kubelet_minor);
        let earlier = match node {
            Some(node) => nodes.insert(name.into(), node),
            None => nodes.remove(name),
        };
        self.oldest_kubelet = match earlier {
            Some(earlier) if earlier.kubelet_minor != minor => {
                nodes.values().filter_map(|it| it.kubelet_minor).min()
            }
            _ => self.oldest_kubelet.into_iter().chain(minor).min(),
        };
    }

    /// Stores the object, unless a newer state of it is known.
    pub fn insert(&mut self, object: Object) {
        let (resource, meta) = (object.resource(), object.meta());
        let earlier = self.get(resource, &meta.namespace, &meta.name);
        if earlier.is_some_and(|it| it.meta().version > meta.version) {
            return;
        }
        if earlier.is_some_and(|it| it.parent() != object.parent()) {
            self.remove(resource, &meta.namespace, &meta.name);
        }
        if let Object::Node(node) = &object {
            self.set_node(&meta.name, Some(node.clone()));
        }
        let table =
            self.tables.entry(meta.namespace.clone()).or_default().entry(resource).or_default();
        let table = Arc::make_mut(table);

        let known = table.by_name.get_key_value(&*meta.name);
        let name = known.map_or_else(|| (&meta.name).into(), |(name, _)| name.clone());
        if let Some((_, parent)) = object.parent() {
            let siblings = table.by_parent_name.entry(parent.into()).or_default();
            siblings.insert(name.clone(), object.clone());
        }
        table.by_name.insert(name, object);
    }

    pub fn remove(&mut self, resource: Resource, namespace: &str, name: &str) -> Option<Object> {
        let table = Arc::make_mut(self.tables.get_mut(namespace)?.get_mut(&resource)?);
        let object = table.by_name.remove(name)?;
        if let Some((_, parent)) = object.parent()
            && let Some(siblings) = table.by_parent_name.get_mut(parent)
        {
            siblings.remove(name);
            if siblings.is_empty() {
                table.by_parent_name.remove(parent);
            }
        }
        if table.by_name.is_empty() {
            self.clear(resource, namespace);
        }
        if resource == Resource::Nodes {
            self.set_node(name, None);
        }
        Some(object)
    }

    pub fn clear(&mut self, resource: Resource, namespace: &str) {
        if let Some(tables) = self.tables.get_mut(namespace) {
            tables.remove(&resource);
            if tables.is_empty() {
                self.tables.remove(namespace);
            }
        }
    }

    fn table(&self, resource: Resource, namespace: &str) -> Option<&Table> {
        self.tables.get(namespace)?.get(&resource).map(Arc::as_ref)
    }

    pub fn get(&self, resource: Resource, namespace: &str, name: &str) -> Option<&Object> {
        self.table(resource, namespace)?.by_name.get(name)
    }

    /// In one namespace, or in all.
    pub fn list<'a>(
        &'a self,
        resource: Resource,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Object> {
        let range = namespace.map_or((Unbounded, Unbounded), |it| (Included(it), Included(it)));
        let tables =
            self.tables.range::<str, _>(range).filter_map(move |(_, tables)| tables.get(&resource));
        tables.flat_map(|table| table.by_name.values())
    }

    pub(super) fn starting_with<'a>(
        &'a self,
        resource: Resource,
        namespace: &str,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a Object> {
        let tables = self.table(resource, namespace).into_iter();
        let rest =
            tables.flat_map(move |it| it.by_name.range::<str, _>((Included(prefix), Unbounded)));
        rest.take_while(move |(name, _)| name.starts_with(prefix)).map(|(_, object)| object)
    }

    pub(super) fn native_workloads<'a>(
        &'a self,
        within: &'a str,
    ) -> impl Iterator<Item = &'a Object> {
        Kind::NATIVE
            .into_iter()
            .flat_map(move |it| self.list(Resource::Workloads(it), Some(within)))
    }

    pub(super) fn namespaces_with_pods(&self) -> impl Iterator<Item = &str> {
        self.tables.keys().map(String::as_str).filter(|it| self.table(Resource::Pods, it).is_some())
    }

    pub(super) fn nodes(&self) -> Nodes {
        Nodes { by_name: self.nodes.clone(), is_complete: self.server.is_some() }
    }

    pub(super) fn pullers(&self, namespace: &str, kind: &str, name: &str) -> Vec<Arc<Pod>> {
        let pods = self.children(Resource::Pods, namespace, (kind, name)).cloned();
        pods.filter_map(Object::into_pod).filter(|pod| pod.pulls_for.is_some()).collect()
    }

    /// The SidecarUpgrades that cover a namespace, oldest first.
    pub fn sidecars(&self, namespace: &str) -> Vec<Arc<Sidecar>> {
        let all = self.list(Resource::Sidecars, Some("")).cloned();
        let mut upgrades = Vec::from_iter(all.filter_map(Object::into_sidecar));
        upgrades.retain(|it| self.is_covered(namespace, it));
        upgrades.sort_by_key(|upgrade| upgrade.meta.created);
        upgrades
    }

    pub fn is_covered(&self, namespace: &str, upgrade: &Sidecar) -> bool {
        let labels = self.get(Resource::Namespaces, "", namespace).map(|it| &it.meta().labels);
        self.is_enabled(namespace)
            && labels.is_none_or(|labels| upgrade.spec.namespace_selector.matches(labels))
    }

    /// A budget's own count of expected pods moves with every lost or surge pod, so the workloads' sizes replace it.
    pub fn budgets(
        &self,
        namespace: &str,
        wanted: impl Fn(&DisruptionBudget) -> bool,
    ) -> Vec<Arc<DisruptionBudget>> {
        let all = self.list(Resource::Budgets, Some(namespace)).cloned();
        let mut budgets =
            Vec::from_iter(all.filter_map(Object::into_budget).filter(|it| wanted(it)));
        for budget in &mut budgets {
            let all = self.native_workloads(namespace).cloned().filter_map(Object::into_workload);
            let covered = all.filter(|it| budget.covers(namespace, &it.pod_labels));
            if let size @ 1.. = covered.map(|it| it.replicas).sum::<usize>() {
                Arc::make_mut(budget).expected = size;
            }
        }
        budgets
    }

    pub(super) fn children<'a>(
        &'a self,
        resource: Resource,
        namespace: &str,
        parent: (&'a str, &'a str),
    ) -> impl Iterator<Item = &'a Object> {
        let named = self.table(resource, namespace).and_then(|it| it.by_parent_name.get(parent.1));
        named.into_iter().flat_map(BTreeMap::values).filter(move |it| it.parent() == Some(parent))
    }

    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.nodes.get(name)
    }

    pub fn is_enabled(&self, namespace: &str) -> bool {
        let is_own =
            self.server.as_ref().is_some_and(|it| it.own_namespace.as_deref() == Some(namespace));
        match self.get(Resource::Namespaces, "", namespace) {
            Some(Object::Namespace(namespace)) => namespace.is_enabled() && !is_own,
            _ => self.server.is_none(),
        }
    }

    pub fn features(&self) -> Features {
        let server = self.server.as_ref();
        let minors = server.map(|it| it.minor).into_iter().chain(self.oldest_kubelet);
        Features::of(minors.min().unwrap_or(u32::MAX), server.is_none_or(|it| it.serves_resize))
    }

    /// Files are taken to be for a Pitstop that has them all.
    pub(super) fn rights(&self, ledger: Option<&Ledger>) -> Rights {
        let known =
            self.server.as_ref().and_then(|it| it.rights).or(ledger.map(|it| it.spec.rights));
        known.unwrap_or(if self.server.is_none() { Rights::ALL } else { Rights::default() })
    }

    /// The workload whose rollout the object is part of.
    pub fn workload_behind(&self, object: &Object) -> Option<WorkloadKey> {
        match object {
            Object::Pod(pod) if let Some(it) = &pod.pulls_for => {
                WorkloadKey::new(&pod.meta.namespace, &it.kind, &it.name)
            }
            Object::Policy(policy) => policy.target(),
            Object::Ledger(ledger) => ledger.workload(),
            Object::Workload(workload) => Some(workload.key()),
            Object::Revision(_) | Object::Pod(_) => self.any_controlling_workload(object.meta()),
            _ => None,
        }
    }

    /// Of Kubernetes' own kinds, whose pods Pitstop changes.
    pub fn controlling_workload(&self, meta: &Meta) -> Option<WorkloadKey> {
        self.any_controlling_workload(meta).filter(|key| key.kind.is_native())
    }

    fn any_controlling_workload(&self, meta: &Meta) -> Option<WorkloadKey> {
        let owner = meta.owner.as_ref()?;
        let key = |owner: &Owner| WorkloadKey::new(&meta.namespace, &owner.kind, &owner.name);
        if owner.kind != "ReplicaSet" {
            return key(owner);
        }
        match self.get(Resource::ReplicaSets, &meta.namespace, &owner.name) {
            Some(set) => key(set.meta().owner.as_ref()?),
            // A set that is too new to be known is named after its Deployment.
            None => WorkloadKey::new(&meta.namespace, "Deployment", owner.name.rsplit_once('-')?.0),
        }
    }

    pub fn workload(&self, key: &WorkloadKey) -> Option<&Arc<Workload>> {
        match self.get(Resource::Workloads(key.kind), &key.namespace, &key.name)? {
            Object::Workload(workload) => Some(workload),
            _ => None,
        }
    }
}

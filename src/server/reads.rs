//! What a review reads from the API server about one workload.

use futures::{future::try_join_all, try_join};
use kube::Result;

use super::live_review::Replica;
use crate::{
    admission::{Action, Freshness, Request},
    api::marks,
    cluster::{Extent, Reader},
    rollout::workload::config_limits::MOST_CONFIG_MAPS,
    snapshot::{Object, Read, Resource},
    template::Template,
    view::{Kind, Workload, WorkloadKey, is_object_name},
};

pub(super) struct Reads<'a, R> {
    replica: &'a R,
    request: &'a Request,
    pub objects: Vec<Read>,
    /// The request's own pod, and the few others that its verdict hangs on.
    pub pods: Vec<Object>,
    /// Once it has been read, with what it names.
    workload: Option<Option<Object>>,
}

impl<'a, R: Replica> Reads<'a, R> {
    pub fn new(replica: &'a R, request: &'a Request) -> Self {
        let pods = Vec::from_iter(request.stored_pod().cloned().map(Object::Pod));
        Self { replica, request, objects: Vec::new(), pods, workload: None }
    }

    fn namespace(&self) -> &'a str {
        &self.request.meta().namespace
    }

    async fn one(&self, resource: Resource, name: String) -> Result<Read> {
        let namespace = if resource.is_namespaced() { self.namespace() } else { "" };
        let object = self.replica.api().read_one(resource, namespace, &name).await?;
        Ok(Read::One(resource, name, object))
    }

    async fn all(&self, resource: Resource, selector: &str) -> Result<Read> {
        Ok(Read::All(
            resource,
            self.replica.api().read_list(resource, self.namespace(), selector, Extent::All).await?,
        ))
    }

    async fn add(&mut self, resource: Resource, name: String) -> Result<Option<Object>> {
        let read = self.one(resource, name).await?;
        let object = if let Read::One(_, _, object) = &read { object.clone() } else { None };
        self.objects.push(read);
        Ok(object)
    }

    /// With its Deployment's ledger.
    pub async fn add_set(&mut self, name: String) -> Result<()> {
        let set = self.add(Resource::ReplicaSets, name).await?;
        let Some(set) = set.and_then(Object::into_revision) else { return Ok(()) };
        if let Some(owner) = &set.meta.owner {
            self.add(Resource::Ledgers, owner.uid.clone()).await?;
        }
        match self.replica.cached(|it| it.controlling_workload(&set.meta)) {
            Some(key) => self.add_config_maps(&key, &set.template).await,
            None => Ok(()),
        }
    }

    /// A new pod or template goes with its ConfigMaps as they are now, if they are versioned.
    async fn add_config_maps(&mut self, key: &WorkloadKey, template: &Template) -> Result<()> {
        let (template, namespace) = match &self.request.action {
            Action::CreatePod(_) => (template, self.namespace()),
            Action::WriteWorkload { new, .. } => (&new.template, self.namespace()),
            _ => return Ok(()),
        };
        let is_versioned = self.replica.cached(|cached| {
            // A workload that the cache lacks may be selected.
            let selectors =
                cached.selectors(namespace).take_while(|_| cached.workload(key).is_none());
            let mut policies = cached.policies(key).into_iter().chain(selectors);
            cached.has_config_maps() && policies.any(|it| it.spec.config.versioned)
        });
        if !is_versioned {
            return Ok(());
        }
        // A volume may name anything, and the name becomes part of a path.
        let names = template
            .config_maps()
            .into_iter()
            .take(MOST_CONFIG_MAPS)
            .filter(|it| is_object_name(it));
        let reads = Vec::from_iter(names.map(|it| self.one(Resource::ConfigMaps, it.into())));
        let mut reads = try_join_all(reads).await?;
        if !self.replica.knows(namespace) {
            reads.push(self.all(Resource::Quotas, "").await?);
        }
        self.objects.extend(reads);
        Ok(())
    }

    pub async fn add_workload(&mut self, key: &WorkloadKey, freshness: Freshness) -> Result<()> {
        let is_first = self.workload.is_none();
        if is_first {
            self.workload = Some(self.add(Resource::Workloads(key.kind), key.name.clone()).await?);
        }
        let workload = self.workload.clone().flatten().and_then(Object::into_workload);
        if is_first {
            self.add_named(key, workload.as_deref(), freshness).await?;
            if let Some(workload) = &workload {
                self.add_config_maps(key, &workload.template).await?;
            }
        }
        if freshness == Freshness::Live {
            self.add_listed(key, workload.as_deref()).await?;
        }
        Ok(())
    }

    /// A list may be of thousands, so the policies are listed only if the cache knows none for the workload.
    async fn add_named(
        &mut self,
        key: &WorkloadKey,
        workload: Option<&Workload>,
        freshness: Freshness,
    ) -> Result<()> {
        let name = |it: &Object| (it.resource(), it.meta().name.clone());
        let (mut named, policy) = self.replica.cached(|cached| {
            (Vec::from_iter(cached.ledgers(key).map(name)), cached.policies(key).into_iter().next())
        });
        let own = workload.map(|it| (Resource::Ledgers, it.meta.uid.clone()));
        named.extend(own.filter(|it| !named.contains(it)));
        let node = match &self.request.action {
            Action::DeletePod { pod, .. } if key.kind == Kind::DaemonSet => pod.node.as_deref(),
            Action::CreatePod(pod) if workload.is_some_and(Workload::surges_per_node) => {
                pod.node.as_deref()
            }
            _ => None,
        };
        named.extend(node.map(|name| (Resource::Nodes, name.into())));
        let policies = async {
            match policy {
                _ if freshness == Freshness::Live => Ok(None),
                Some(it) => self.one(Resource::Policies, it.meta.name.clone()).await.map(Some),
                None => self.all(Resource::Policies, "").await.map(Some),
            }
        };
        let pods = async {
            let Some((workload, node)) = workload.zip(node) else { return Ok(Vec::new()) };
            let (api, selector) = (self.replica.api(), workload.selector.to_string());
            api.read_list(Resource::Pods, self.namespace(), &selector, Extent::OnNode(node)).await
        };
        let named =
            try_join_all(named.into_iter().map(|(resource, name)| self.one(resource, name)));
        let (named, policies, pods) = try_join!(named, policies, pods)?;
        self.objects.extend(named.into_iter().chain(policies));
        self.pods.extend(pods);
        Ok(())
    }

    /// It has no ledger, and revisions that are older than itself. The cache may not know the ledger of those.
    fn may_inherit(&self, Workload { kind, meta, .. }: &Workload) -> bool {
        let lacks_ledger =
            |it: &Read| matches!(it, Read::One(Resource::Ledgers, name, None) if *name == meta.uid);
        let has_older = |it: &Read| {
            matches!(it, Read::All(resource, all) if *resource == Resource::revisions_of(*kind)
                && all.iter().any(|it| it.meta().created < meta.created))
        };
        self.objects.iter().any(lacks_ledger) && self.objects.iter().any(has_older)
    }

    async fn add_listed(&mut self, key: &WorkloadKey, workload: Option<&Workload>) -> Result<()> {
        let (api, namespace, action) = (self.replica.api(), self.namespace(), &self.request.action);
        let selector = workload.map(|it| it.selector.to_string());
        let revisions = selector.iter().map(|it| self.all(Resource::revisions_of(key.kind), it));
        let lists = [Resource::Budgets, Resource::Policies].map(|it| self.all(it, ""));
        let (lists, own) = try_join!(
            try_join_all(revisions.chain(lists)),
            self.one(Resource::Namespaces, namespace.into())
        )?;
        self.objects.extend(lists.into_iter().chain([own]));
        let Some((workload, selector)) = workload.zip(selector) else { return Ok(()) };
        if self.may_inherit(workload) {
            self.objects.push(self.all(Resource::Ledgers, "").await?);
        }
        match action {
            // Until a namespace's first policy is stored, its pods are not watched, and a sample stands in for them.
            Action::WritePolicy { .. } | Action::WriteWorkload { .. } => {
                if !self.replica.has_pods(namespace) {
                    let routes = try_join_all(Resource::ROUTES.map(|it| self.all(it, "")));
                    let (pods, routes) = try_join!(
                        api.read_list(Resource::Pods, namespace, &selector, Extent::FirstPage),
                        routes
                    )?;
                    self.objects
                        .extend(routes.into_iter().chain([Read::All(Resource::Pods, pods)]));
                }
                return Ok(());
            }
            // The set may own a pod that has just been patched.
            Action::WriteReplicaSet { old: Some(old), new } if new.number > old.number => {
                let in_flight = format!("{selector},{}", marks::IN_FLIGHT);
                self.pods.extend(
                    api.read_list(Resource::Pods, namespace, &in_flight, Extent::All).await?,
                );
            }
            _ => {}
        }
        self.replica.await_pods(namespace).await;
        Ok(())
    }
}

//! The command line's view of a cluster. It asks for no more rights than the `view` role in a namespace gives.

use std::collections::BTreeSet;

use futures::future::{join_all, try_join_all};
use kube::{Client, Result};

use super::{
    Cache, api_at, describe_server, error::ErrorKind, get, live::list_served, watch::mirror,
};
use crate::{
    snapshot::{Resource, Snapshot},
    view::Kind,
};

#[derive(Default)]
pub struct Reading {
    pub snapshot: Snapshot,
    pub lists: Lists,
}

/// What was listed, in which API version and namespace.
#[derive(Default)]
pub struct Lists(Vec<(Resource, &'static str, String)>);

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// What the namespace's policies need.
    Policies,
    /// What the policies need, and what spans namespaces: a SidecarUpgrade's order and budget, and a SidecarSet's pods.
    Everything,
    /// Everything, even in the namespaces that have no policy yet.
    EveryNamespace,
}

impl Lists {
    /// Keeps a cache of the same up, for as long as it is polled.
    pub async fn follow(&self, client: &Client, cache: &Cache) {
        let watches = self.0.iter().map(|(resource, api_version, namespace)| {
            mirror(api_at(client, *resource, api_version, namespace), cache, *resource, namespace)
        });
        join_all(watches).await;
    }
}

impl Reading {
    /// For one namespace or, with an empty name, for all.
    pub async fn of(client: &Client, namespace: &str, reach: Reach) -> Result<Self> {
        let mut this = Self::default();
        this.require(client, &[Resource::Policies], namespace).await?;
        let sees_nodes = this.add_if_allowed(client, Resource::Nodes, "").await?;
        if !this.add_if_allowed(client, Resource::Namespaces, "").await? {
            get(client, Resource::Namespaces, "", namespace)
                .await?
                .into_iter()
                .for_each(|it| this.snapshot.insert(it));
        }
        let server = describe_server(client, None).await?;
        // Without a server, as with files, a node that is not there constrains nothing.
        this.snapshot.server = sees_nodes.then_some(server);
        this.add_if_allowed(client, Resource::Sidecars, "").await?;
        for kind in Kind::custom().filter(|kind| kind.owns_pods() || reach != Reach::Policies) {
            this.add_if_allowed(
                client,
                Resource::Workloads(kind),
                if kind.owns_pods() { namespace } else { "" },
            )
            .await?;
        }
        let namespaces = this.namespaces(namespace, reach);
        for namespace in &namespaces {
            this.require(
                client,
                &[&Resource::OF_WORKLOADS[..], &[Resource::Ledgers]].concat(),
                namespace,
            )
            .await?;
            for resource in Resource::ROUTES.into_iter().chain([Resource::Autoscalers]) {
                this.add_if_allowed(client, resource, namespace).await?;
            }
        }
        for other in namespaces.iter().filter(|it| !namespace.is_empty() && *it != namespace) {
            this.require(client, &[Resource::Policies], other).await?;
        }
        Ok(this)
    }

    /// Kubernetes' own objects, and the policies if Pitstop is installed.
    pub async fn of_workloads(client: &Client, namespace: &str) -> Result<Snapshot> {
        let mut this = Self::default();
        this.require(client, &Resource::OF_WORKLOADS, namespace).await?;
        match this.require(client, &[Resource::Policies], namespace).await {
            Err(error) if ErrorKind::of(&error) == ErrorKind::NotFound => {}
            outcome => {
                outcome?;
                this.add_if_allowed(client, Resource::ClusterPolicies, "").await?;
                this.add_if_allowed(client, Resource::Namespaces, "").await?;
            }
        }
        for resource in Resource::ROUTES.into_iter().chain([Resource::Autoscalers]) {
            this.add_if_allowed(client, resource, namespace).await?;
        }
        this.add_if_allowed(client, Resource::Nodes, "").await?;
        this.snapshot.server = Some(describe_server(client, None).await?);
        Ok(this.snapshot)
    }

    fn namespaces(&self, asked: &str, reach: Reach) -> BTreeSet<String> {
        let snapshot = &self.snapshot;
        let has_fleet = |namespace: &str| !snapshot.sidecars(namespace).is_empty();
        let spans = reach != Reach::Policies && (asked.is_empty() || has_fleet(asked));
        let all = snapshot.list(Resource::Namespaces, None).map(|it| &*it.meta().name);
        let custom = Kind::custom().flat_map(|kind| snapshot.list(Resource::Workloads(kind), None));
        // A SidecarSet has no namespace, and its pods can be in any.
        let named =
            snapshot.list(Resource::Policies, None).chain(custom).map(|it| &*it.meta().namespace);
        let own = Some(asked).filter(|it| !it.is_empty() || reach == Reach::EveryNamespace);
        let namespaces: BTreeSet<String> = all
            .filter(|it| spans && has_fleet(it))
            .chain(named)
            .chain(own)
            .map(Into::into)
            .collect();
        if namespaces.contains("") { [String::new()].into() } else { namespaces }
    }

    async fn require(
        &mut self,
        client: &Client,
        resources: &[Resource],
        namespace: &str,
    ) -> Result<()> {
        let lists =
            try_join_all(resources.iter().map(|it| list_served(client, *it, namespace, "")))
                .await?;
        for (resource, (api_version, objects)) in
            resources.iter().zip(lists).filter_map(|(it, list)| Some((*it, list?)))
        {
            objects.into_iter().for_each(|object| self.snapshot.insert(object));
            self.lists.0.push((resource, api_version, namespace.into()));
        }
        Ok(())
    }

    async fn add_if_allowed(
        &mut self,
        client: &Client,
        resource: Resource,
        namespace: &str,
    ) -> Result<bool> {
        match self.require(client, &[resource], namespace).await {
            Err(error) if ErrorKind::of(&error) == ErrorKind::Forbidden => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}

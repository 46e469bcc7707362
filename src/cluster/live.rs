//! Reads that go to the API server, for decisions that a cache may be too late for.

use std::collections::BTreeSet;

use futures::{future::try_join_all, try_join};
use kube::{Api, Client, Result, api::ListParams};

use super::{Raw, api_at};
use crate::{
    rollout::{Object, Resource, Server, Snapshot},
    workload::{Kind, WorkloadKey, minor_version},
};

const PAGE_SIZE: u32 = 500;

pub async fn describe_server(client: &Client, own_namespace: Option<String>) -> Result<Server> {
    let (version, core) =
        try_join!(client.apiserver_version(), client.list_core_api_resources("v1"))?;
    Ok(Server {
        minor: minor_version(&version.git_version).unwrap_or(0),
        serves_resize: core.resources.iter().any(|resource| resource.name == "pods/resize"),
        own_namespace,
    })
}

pub async fn get(
    client: &Client,
    resource: Resource,
    namespace: &str,
    name: &str,
) -> Result<Option<Object>> {
    for api_version in resource.api_versions() {
        if let Some(raw) = api_at(client, resource, api_version, namespace).get_opt(name).await? {
            return Ok(raw.read(resource));
        }
    }
    Ok(None)
}

/// A custom kind of workload whose CRD is not installed has no objects.
pub async fn list(
    client: &Client,
    resource: Resource,
    namespace: &str,
    selector: &str,
) -> Result<Vec<Object>> {
    for api_version in resource.api_versions() {
        match list_pages(api_at(client, resource, api_version, namespace), resource, selector).await
        {
            Err(kube::Error::Api(status))
                if status.code == 404 && matches!(resource, Resource::Workloads(_)) => {}
            outcome => return outcome,
        }
    }
    Ok(Vec::new())
}

async fn list_pages(api: Api<Raw>, resource: Resource, selector: &str) -> Result<Vec<Object>> {
    let mut params = ListParams::default().labels(selector).limit(PAGE_SIZE);
    let mut objects = Vec::new();
    loop {
        let page = api.list(&params).await?;
        objects.extend(page.items.iter().filter_map(|raw| raw.read(resource)));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

/// The workload, and the node if one is named.
pub async fn read_workload_only(
    client: &Client,
    key: &WorkloadKey,
    node: Option<&str>,
) -> Result<[Option<Object>; 2]> {
    let node = async {
        match node {
            Some(name) => get(client, Resource::Nodes, "", name).await,
            None => Ok(None),
        }
    };
    Ok(try_join!(get(client, Resource::Workloads(key.kind), &key.namespace, &key.name), node)?
        .into())
}

/// Adds everything else about a workload to a snapshot that has the workload itself, if it exists.
pub async fn read_workload(
    client: &Client,
    key: &WorkloadKey,
    snapshot: &mut Snapshot,
) -> Result<()> {
    let namespace = &key.namespace;
    let workload = snapshot.workload(key).cloned();
    let owned = async {
        let Some(workload) = &workload else { return Ok(Vec::new()) };
        let selector = workload.selector.to_string();
        // Pods first: a grant is stored, and a set exists, before any pod shows it.
        let pods = list(client, Resource::Pods, namespace, &selector).await?;
        let (revisions, ledger) = try_join!(
            list(client, Resource::revisions_of(key.kind), namespace, &selector),
            get(client, Resource::Ledgers, namespace, &workload.meta.uid),
        )?;
        Ok(pods.into_iter().chain(revisions).chain(ledger).collect())
    };
    let (owned, budgets, policies, namespace) = try_join!(
        owned,
        list(client, Resource::Budgets, namespace, ""),
        list(client, Resource::Policies, namespace, ""),
        get(client, Resource::Namespaces, "", namespace),
    )?;
    owned
        .into_iter()
        .chain(budgets)
        .chain(policies)
        .chain(namespace)
        .for_each(|object| snapshot.insert(object));
    Ok(())
}

/// Everything that a plan needs, for one namespace or, with an empty name, for all.
pub async fn read_namespaces(client: &Client, namespace: &str) -> Result<Snapshot> {
    let mut snapshot = Snapshot::default();
    snapshot.server = Some(describe_server(client, None).await?);
    let everywhere =
        [Resource::Nodes, Resource::Namespaces, Resource::Sidecars].map(|resource| (resource, ""));
    let wanted = everywhere.into_iter().chain([(Resource::Policies, namespace)]);
    let lists =
        try_join_all(wanted.map(|(resource, namespace)| list(client, resource, namespace, "")))
            .await?;
    lists.into_iter().flatten().for_each(|object| snapshot.insert(object));

    for kind in Kind::custom() {
        let scope = if kind.owns_pods() { namespace } else { "" };
        match list(client, Resource::Workloads(kind), scope, "").await {
            Err(kube::Error::Api(status)) if status.code == 403 => {}
            outcome => outcome?.into_iter().for_each(|object| snapshot.insert(object)),
        }
    }
    // A SidecarUpgrade's order and budget span all its namespaces.
    let all = snapshot.list(Resource::Namespaces, None).map(|it| &it.meta().name);
    let in_fleets = all.filter(|it| {
        !snapshot.sidecars(it).is_empty()
            && (namespace.is_empty() || !snapshot.sidecars(namespace).is_empty())
    });
    let with_policies =
        snapshot.list(Resource::Policies, None).map(|policy| &policy.meta().namespace);
    let custom = Kind::custom().flat_map(|kind| snapshot.list(Resource::Workloads(kind), None));
    // A SidecarSet has no namespace, and its pods can be in any.
    let with_custom = custom.map(|workload| &workload.meta().namespace);
    let namespaces: BTreeSet<_> =
        with_policies.chain(in_fleets).chain(with_custom).cloned().collect();
    for namespace in &namespaces {
        let resources =
            Resource::OF_WORKLOADS.into_iter().chain([Resource::Ledgers, Resource::Policies]);
        let lists =
            try_join_all(resources.map(|resource| list(client, resource, namespace, ""))).await?;
        lists.into_iter().flatten().for_each(|object| snapshot.insert(object));
    }
    Ok(snapshot)
}

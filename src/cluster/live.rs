//! Reads that go to the API server, for decisions that a cache may be too late for.

use std::{collections::BTreeMap, sync::Arc};

use futures::try_join;
use kube::{Api, Client, Result, api::ListParams};
use parking_lot::Mutex;

use super::{Raw, SharedRead, api, api_at, error::ErrorKind};
use crate::{
    snapshot::{Object, Resource, Server},
    view::minor_version,
};

const PAGE_SIZE: u32 = 500;
const SAMPLE_SIZE: u32 = 50;

pub async fn describe_server(client: &Client, own_namespace: Option<String>) -> Result<Server> {
    let (version, core) =
        try_join!(client.apiserver_version(), client.list_core_api_resources("v1"))?;
    Ok(Server {
        minor: minor_version(&version.git_version).unwrap_or(0),
        serves_resize: core.resources.iter().any(|resource| resource.name == "pods/resize"),
        own_namespace,
        rights: None,
        providers: None,
        receivers: None,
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
    Ok(list_served(client, resource, namespace, selector)
        .await?
        .map(|(_, objects)| objects)
        .unwrap_or_default())
}

/// With the API version that served them.
pub(super) async fn list_served(
    client: &Client,
    resource: Resource,
    namespace: &str,
    selector: &str,
) -> Result<Option<(&'static str, Vec<Object>)>> {
    for api_version in resource.api_versions() {
        match list_pages(api_at(client, resource, api_version, namespace), resource, selector).await
        {
            Err(error)
                if ErrorKind::of(&error) == ErrorKind::NotFound
                    && matches!(resource, Resource::Workloads(_)) => {}
            outcome => return Ok(Some((api_version, outcome?))),
        }
    }
    Ok(None)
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

/// How much of a list is read, and from where.
#[derive(Clone, Copy)]
pub enum Extent<'a> {
    All,
    /// All, from the API server's cache, as its controllers' lists are. An older etcd would be searched whole for each call.
    Cached,
    /// For what may be too many to read.
    FirstPage,
    /// The first page of the pods on that node.
    OnNode(&'a str),
}

/// What reviews and the driver read of the API server. The simulation has one of its own.
pub trait Reader {
    async fn read_one(
        &self,
        resource: Resource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Object>>;
    async fn read_list(
        &self,
        resource: Resource,
        namespace: &str,
        selector: &str,
        extent: Extent<'_>,
    ) -> Result<Vec<Object>>;
}

/// By resource, namespace and name.
type Reads = BTreeMap<(Resource, String, String), Arc<SharedRead<Option<Object>>>>;

pub struct LiveReader {
    client: Client,
    under_way: Mutex<Reads>,
}

impl LiveReader {
    pub fn new(client: Client) -> Self {
        Self { client, under_way: Mutex::default() }
    }
}

impl Reader for LiveReader {
    async fn read_one(
        &self,
        resource: Resource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Object>> {
        let shared = {
            let mut reads = self.under_way.lock();
            reads.retain(|_, it| Arc::strong_count(it) > 1);
            reads.entry((resource, namespace.into(), name.into())).or_default().clone()
        };
        shared.get(get(&self.client, resource, namespace, name)).await
    }

    async fn read_list(
        &self,
        resource: Resource,
        namespace: &str,
        selector: &str,
        extent: Extent<'_>,
    ) -> Result<Vec<Object>> {
        let params = ListParams::default().labels(selector);
        let params = match extent {
            Extent::All => return list(&self.client, resource, namespace, selector).await,
            Extent::Cached => params.match_any(),
            Extent::FirstPage => params.limit(SAMPLE_SIZE),
            Extent::OnNode(name) => {
                params.limit(SAMPLE_SIZE).fields(&format!("spec.nodeName={name}"))
            }
        };
        let page = api(&self.client, resource, namespace).list(&params).await?;
        Ok(page.items.iter().filter_map(|raw| raw.read(resource)).collect())
    }
}

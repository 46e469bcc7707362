//! Hands every workload back to Kubernetes. It needs nothing from the server, and can be run again.

use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch},
    runtime::events::EventType,
};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    apply::{self, unless_gone},
    bodies::{params, post},
    error::ApplyError,
    events,
    pod_write::write_pod,
};
use crate::{
    api::{LedgerWorkload, marks},
    cluster::{self, api},
    rollout::{Nudge, PartitionEdit, PodWrite},
    snapshot::{Object, Resource, Snapshot},
    view::{Kind, Pod, WorkloadKey},
};

/// Past the server's grace period. A replica on a dead node never confirms that it has stopped.
const STOP_WITHIN: Duration = Duration::from_secs(45);
const MOST_ROUNDS: usize = 20;

/// The chart gives its Deployment and both webhook configurations one name.
pub struct Installation {
    pub namespace: String,
    pub name: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HandedBack {
    pub gates_opened: usize,
    pub pods_deleted: usize,
    pub workloads: usize,
    /// The workloads whose pods have copies of ConfigMaps, which no edit reaches from then on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub to_restart: Vec<NamedWorkload>,
    /// Those with a held or failed release, which Kubernetes rolls out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub released: Vec<NamedWorkload>,
}

#[derive(Serialize)]
pub struct NamedWorkload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

fn followers(ledgers: &[Object]) -> impl Iterator<Item = (NamedWorkload, &str)> {
    ledgers.iter().filter_map(|it| {
        let Object::Ledger(ledger) = it else { return None };
        let LedgerWorkload { kind, name } = ledger.spec.workload.clone();
        let workload = NamedWorkload { namespace: ledger.meta.namespace.clone(), kind, name };
        ledger.spec.config.has_followers().then_some((workload, &*ledger.meta.name))
    })
}

async fn stopped_releases(client: &Client) -> Result<Vec<NamedWorkload>, HandBackError> {
    let policies = cluster::list(client, Resource::Policies, "", "")
        .await
        .map_err(step("list the policies"))?;
    let mut all = Vec::new();
    for policy in policies.into_iter().filter_map(Object::into_policy) {
        all.extend(policy.status.stopped_releases().map(|it| NamedWorkload {
            namespace: policy.meta.namespace.clone(),
            kind: it.kind.clone(),
            name: it.name.clone(),
        }));
    }
    Ok(all)
}

/// Nobody reads the output of an uninstall's hook.
async fn warn_of_copies(client: &Client, workload: &NamedWorkload, uid: &str) -> kube::Result<()> {
    let about = ObjectReference {
        api_version: Some("apps/v1".into()),
        kind: Some(workload.kind.clone()),
        namespace: Some(workload.namespace.clone()),
        name: Some(workload.name.clone()),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    };
    let (reason, note) = ("ConfigUnfollowed".into(), events::UNFOLLOWED.into());
    let event = events::event("hand-back", about, None, EventType::Warning, reason, note);
    Api::namespaced(client.clone(), &workload.namespace).create(&post(), &event).await.map(drop)
}

#[derive(Debug, thiserror::Error)]
pub enum HandBackError {
    #[error("cannot {step}: {cause}")]
    Step { step: &'static str, cause: String },
    #[error(
        "Deployment {name:?} is not in namespace {namespace:?}, but the webhooks call {elsewhere:?}; name that one with -n"
    )]
    WrongNamespace { name: String, namespace: String, elsewhere: String },
}

fn step<E: ToString>(step: &'static str) -> impl Fn(E) -> HandBackError {
    move |cause| HandBackError::Step { step, cause: cause.to_string() }
}

/// What [`hand_back`] would do just now.
pub async fn foresee(
    client: &Client,
    installation: &Installation,
) -> Result<HandedBack, HandBackError> {
    check_namespace(client, installation).await?;
    let count = async |resource, label, is_due: fn(&Object) -> bool| {
        let objects =
            cluster::list(client, resource, "", label).await.map_err(step("read the cluster"))?;
        Ok::<_, HandBackError>(objects.iter().filter(|it| is_due(it)).count())
    };
    let ledgers =
        cluster::list(client, Resource::Ledgers, "", "").await.map_err(step("read the cluster"))?;
    let mut workloads = ledgers.len();
    for kind in Kind::custom().filter(|kind| kind.owns_pods()) {
        workloads += count(
            Resource::Workloads(kind),
            "",
            |it| matches!(it, Object::Workload(it) if it.is_held_by_partition()),
        )
        .await?;
    }
    let is_shut = |it: &Object| matches!(it, Object::Pod(pod) if !pod.is_in_flight() && PodWrite::reopening(pod).is_some());
    Ok(HandedBack {
        released: stopped_releases(client).await?,
        workloads,
        to_restart: followers(&ledgers).map(|it| it.0).collect(),
        pods_deleted: count(
            Resource::Pods,
            marks::GATED,
            |it| matches!(it, Object::Pod(pod) if is_waiting(pod)),
        )
        .await?
            + count(
                Resource::Pods,
                marks::IN_FLIGHT,
                |it| matches!(it, Object::Pod(pod) if pod.is_live()),
            )
            .await?,
        gates_opened: count(Resource::Pods, marks::GATED, is_shut).await?,
    })
}

pub async fn hand_back(
    client: &Client,
    installation: &Installation,
) -> Result<HandedBack, HandBackError> {
    check_namespace(client, installation).await?;
    remove_webhooks(client, &installation.name)
        .await
        .map_err(step("remove the webhook configurations"))?;
    stop_server(client, installation).await.map_err(step("stop the server"))?;

    // One object that another webhook protects must not leave every other gate shut.
    let refused = &mut Vec::new();
    let delete = |pod: &Pod| PodWrite::removal(pod, PodWrite::Delete).filter(|_| pod.is_live());
    // These go first: with its gate open, a pod on an abandoned image would serve for a moment.
    let pods_deleted = settle_pods(client, refused, marks::IN_FLIGHT, delete)
        .await
        .map_err(step("delete the pods in flight"))?;
    let waiting = settle_pods(client, refused, marks::GATED, |pod| {
        is_waiting(pod).then_some(PodWrite::Delete)
    })
    .await
    .map_err(step("delete the pods that wait for copies"))?;
    settle_pods(client, refused, marks::PULLER, |pod| {
        pod.pulls_for.as_ref().map(|_| PodWrite::Delete)
    })
    .await
    .map_err(step("delete the image pullers"))?;
    let gates_opened = settle_pods(client, refused, marks::GATED, |pod| {
        if pod.is_in_flight() { None } else { PodWrite::reopening(pod) }
    })
    .await
    .map_err(step("open the gates"))?;

    let unmark =
        async |pod: &Object| Ok(apply::write_held(client, pod, false).await.map(|_| true)?);
    settle(client, refused, Resource::Pods, marks::HELD, unmark)
        .await
        .map_err(step("unmark the held pods"))?;
    let ledgers =
        cluster::list(client, Resource::Ledgers, "", "").await.map_err(step("list the ledgers"))?;
    for (workload, uid) in followers(&ledgers) {
        if let Err(error) = warn_of_copies(client, &workload, uid).await {
            tracing::warn!(namespace = workload.namespace, name = workload.name, %error, "event not recorded");
        }
    }
    for ledger in &ledgers {
        if let Some(key) = Snapshot::default().workload_behind(ledger) {
            wake(client, &key).await.map_err(step("wake a workload's controller"))?;
        }
        let api = api(client, Resource::Ledgers, &ledger.meta().namespace);
        unless_gone(api.delete(&ledger.meta().name, &DeleteParams::default()).await)
            .map_err(step("delete a ledger"))?;
    }
    let restored =
        restore_partitions(client, refused).await.map_err(step("give a partition back"))?;
    if !refused.is_empty() {
        return Err(step("hand these back, though the rest is done")(refused.join("; ")));
    }
    Ok(HandedBack {
        released: stopped_releases(client).await?,
        gates_opened,
        pods_deleted: pods_deleted + waiting,
        workloads: ledgers.len() + restored,
        to_restart: followers(&ledgers).map(|it| it.0).collect(),
    })
}

/// It has never run, and nobody would write its copies.
fn is_waiting(pod: &Pod) -> bool {
    pod.awaits_copies && pod.is_live() && !pod.is_in_flight()
}

async fn restore_partitions(
    client: &Client,
    refused: &mut Vec<String>,
) -> Result<usize, ApplyError> {
    let mut restored = 0;
    for kind in Kind::custom().filter(|kind| kind.owns_pods()) {
        restored += settle(client, refused, Resource::Workloads(kind), "", async |object| {
            let Object::Workload(workload) = object else { return Ok(false) };
            let Some(edit) = workload.custom.as_deref().and_then(PartitionEdit::releasing) else {
                return Ok(false);
            };
            Ok(apply::write_partition(client, workload, &edit).await.map(|_| true)?)
        })
        .await?;
    }
    Ok(restored)
}

async fn check_namespace(
    client: &Client,
    Installation { namespace, name }: &Installation,
) -> Result<(), HandBackError> {
    let failed = step::<kube::Error>("read the webhook configurations");
    let mutating = Api::<MutatingWebhookConfiguration>::all(client.clone());
    let webhooks = mutating
        .get_opt(name)
        .await
        .map_err(&failed)?
        .and_then(|it| it.webhooks)
        .unwrap_or_default();
    let mut namespaces =
        webhooks.into_iter().filter_map(|it| it.client_config.service).map(|it| it.namespace);
    if let Some(elsewhere) = namespaces.find(|it| it != namespace) {
        return Err(HandBackError::WrongNamespace {
            name: name.clone(),
            namespace: namespace.clone(),
            elsewhere,
        });
    }
    Ok(())
}

async fn remove_webhooks(client: &Client, name: &str) -> kube::Result<()> {
    let mutating = Api::<MutatingWebhookConfiguration>::all(client.clone());
    let first = format!("{}{name}", marks::FIRST_PREFIX);
    unless_gone(mutating.delete(&first, &DeleteParams::default()).await)?;
    unless_gone(mutating.delete(name, &DeleteParams::default()).await)?;
    let validating = Api::<ValidatingWebhookConfiguration>::all(client.clone());
    unless_gone(validating.delete(name, &DeleteParams::default()).await)
}

async fn stop_server(
    client: &Client,
    Installation { namespace, name }: &Installation,
) -> kube::Result<()> {
    let resource = Resource::Workloads(Kind::Deployment);
    let server =
        cluster::get(client, resource, namespace, name).await?.and_then(Object::into_workload);
    let Some(server) = server else { return Ok(()) };
    let none = Patch::Merge(json!({"spec": {"replicas": 0}}));
    api(client, resource, namespace).patch_subresource("scale", name, &params(), &none).await?;

    let deadline = Instant::now() + STOP_WITHIN;
    while Instant::now() < deadline {
        let pods =
            cluster::list(client, Resource::Pods, namespace, &server.selector.to_string()).await?;
        if pods.into_iter().filter_map(Object::into_pod).all(|pod| pod.is_finished()) {
            break;
        }
        sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

async fn settle_pods(
    client: &Client,
    refused: &mut Vec<String>,
    label: &str,
    needed: impl Fn(&Pod) -> Option<PodWrite>,
) -> Result<usize, ApplyError> {
    settle(client, refused, Resource::Pods, label, async |object| {
        let Object::Pod(pod) = object else { return Ok(false) };
        let Some(write) = needed(pod) else { return Ok(false) };
        write_pod(client, pod, &write).await.map(|_| true)
    })
    .await
}

/// Offers each object with `label` to `write`, until none has changed meanwhile, and counts those that it wrote to.
async fn settle(
    client: &Client,
    refused: &mut Vec<String>,
    resource: Resource,
    label: &str,
    write: impl AsyncFn(&Object) -> Result<bool, ApplyError>,
) -> Result<usize, ApplyError> {
    let mut written = 0;
    for _ in 0..MOST_ROUNDS {
        let mut settled = true;
        for object in cluster::list(client, resource, "", label).await? {
            match write(&object).await {
                Ok(wrote) => written += usize::from(wrote),
                Err(ApplyError::Stale) => settled = false,
                Err(ApplyError::Refused(_, why)) => refused.push(format!(
                    "{}/{}: {why}",
                    object.meta().namespace,
                    object.meta().name
                )),
                Err(error) => return Err(error),
            }
        }
        if settled {
            return Ok(written);
        }
    }
    Err(ApplyError::Stale)
}

async fn wake(client: &Client, key: &WorkloadKey) -> kube::Result<()> {
    let workload =
        cluster::get(client, Resource::Workloads(key.kind), &key.namespace, &key.name).await?;
    let Some(workload) = workload.and_then(Object::into_workload) else { return Ok(()) };
    let (resource, nudge): (_, fn(String) -> Nudge) = match key.kind {
        Kind::Deployment => (Resource::ReplicaSets, Nudge::ReplicaSet),
        _ => (Resource::Pods, Nudge::Pod),
    };
    let owned =
        cluster::list(client, resource, &key.namespace, &workload.selector.to_string()).await?;
    let own = workload.is_held.then(|| Object::Workload(workload.clone()));
    for held in own
        .iter()
        .chain(owned.iter().filter(|it| matches!(it, Object::Revision(set) if set.is_held)))
    {
        unless_gone(apply::write_held(client, held, false).await)?;
    }
    let owned = owned
        .iter()
        .map(Object::meta)
        .filter(|meta| meta.is_owned_by(&workload.meta) && !meta.terminating);
    // Each ReplicaSet has a controller of its own that may have been refused.
    for meta in owned.take(if key.kind == Kind::Deployment { usize::MAX } else { 1 }) {
        apply::nudge(client, &key.namespace, &nudge(meta.name.clone()), meta.version).await?;
    }
    Ok(())
}

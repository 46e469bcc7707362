//! Whether a quota that refuses one more pod would take one in another's place.

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::{cluster::ErrorKind, template::Quantity};

/// `refusal` names the first quota that is full. A resize is no concern here, since the API server charges that itself.
pub(super) async fn allows_a_successor(
    client: &Client,
    namespace: &str,
    refusal: &str,
) -> kube::Result<bool> {
    let api = Api::<ResourceQuota>::namespaced(client.clone(), namespace);
    let quotas = match api.list(&Default::default()).await {
        Err(error) if ErrorKind::of(&error) == ErrorKind::Forbidden => return Ok(false),
        answer => answer?.items,
    };
    // OpenShift has quotas that span namespaces, and they are not among these.
    let is_named = |quota: &ResourceQuota| {
        quota.metadata.name.as_ref().is_some_and(|it| refusal.contains(&format!("quota: {it},")))
    };
    Ok(quotas.iter().any(is_named) && !quotas.iter().any(|it| is_exceeded(&json!(it.status))))
}

/// The pods use more than it allows, as after it has been lowered.
fn is_exceeded(status: &Value) -> bool {
    let mut limits = status["hard"].as_object().into_iter().flatten();
    limits.any(|(resource, hard)| {
        let amounts = Quantity::from_json(&status["used"][resource]).zip(Quantity::from_json(hard));
        counts_pods(resource) && amounts.is_some_and(|(used, hard)| used > hard)
    })
}

fn counts_pods(resource: &str) -> bool {
    let is_prefixed =
        ["requests.", "limits.", "hugepages-"].iter().any(|it| resource.starts_with(it));
    ["pods", "count/pods", "cpu", "memory", "ephemeral-storage"].contains(&resource)
        || (is_prefixed && resource != "requests.storage")
}

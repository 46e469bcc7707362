//! The pod that pulls images to a node. Its start fails on purpose, so none of the image's code runs.

use k8s_openapi::api::core::v1::LimitRange;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::error::ApplyError;
use crate::{
    api::marks,
    change::Images,
    cluster::{ErrorKind, Raw, api},
    rollout::PULLER_CONTAINER,
    snapshot::Resource,
    template::{Quantity, items},
    view::{Owner, Pod},
};

pub(super) struct Puller<'a> {
    pub target: &'a Pod,
    pub name: &'a str,
    pub rollout: &'a Owner,
    pub images: &'a Images,
    pub secrets: &'a [String],
}

impl Puller<'_> {
    pub async fn create(&self, client: &Client) -> Result<(), ApplyError> {
        self.send(client).await.map_err(|error| match ErrorKind::of(&error) {
            // A refusal would give the pull up, which a busy API server is no reason for.
            ErrorKind::Busy => ApplyError::Unreachable(error),
            _ => error.into(),
        })
    }

    async fn send(&self, client: &Client) -> kube::Result<()> {
        let meta = &self.target.meta;
        let (pods, ranges) = (
            api(client, Resource::Pods, &meta.namespace),
            Api::<LimitRange>::namespaced(client.clone(), &meta.namespace),
        );
        let everything = Default::default();
        let target = async {
            if meta.name.is_empty() {
                return Ok(json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
            }
            pods.get(&meta.name).await.map(|pod| json!(pod))
        };
        let (target, ranges) = futures::try_join!(target, ranges.list(&everything))?;
        let mut manifest = self.manifest(&target["spec"], &json!(ranges.items));
        match pods.create(&Default::default(), &Raw::new(&manifest)?).await {
            // A webhook may give that account's pods a token, and most registries need no account.
            Err(error) if ErrorKind::of(&error).is_refusal() => {
                manifest["spec"]["serviceAccountName"].take();
                manifest["spec"]["securityContext"]["runAsUser"].take();
                pods.create(&Default::default(), &Raw::new(&manifest)?).await.map(drop)
            }
            outcome => outcome.map(drop),
        }
    }

    /// The chart's ValidatingAdmissionPolicy admits only this shape. It has no priority class, or it could
    /// preempt a running pod.
    fn manifest(&self, target: &Value, limit_ranges: &Value) -> Value {
        let amounts = least_resources(limit_ranges);
        let containers = self.images.iter().enumerate().map(|(index, (container, image))| {
            let mut own = items(&target["containers"]).chain(items(&target["initContainers"]));
            let policy = match own.find(|it| it["name"] == **container) {
                Some(own) => own["imagePullPolicy"].as_str(),
                // An image that the node has already would say nothing of the secrets.
                None => (!self.secrets.is_empty()).then_some("Always"),
            };
            json!({
                "name": format!("{PULLER_CONTAINER}{index}"),
                "image": image,
                "imagePullPolicy": policy,
                "command": ["/dev/null"],
                "resources": {"requests": amounts, "limits": amounts},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            })
        });
        let held: Vec<_> = items(&target["imagePullSecrets"]).cloned().collect();
        let added =
            self.secrets.iter().map(|name| json!({"name": name})).filter(|it| !held.contains(it));
        let meta = &self.target.meta;
        let owner = match meta.owner.as_ref().filter(|_| meta.name.is_empty()) {
            Some(it) => {
                json!({"apiVersion": Resource::Sidecars.names().0, "kind": it.kind, "name": it.name, "uid": it.uid})
            }
            None => json!({"apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid}),
        };
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": self.name,
                "labels": {marks::PULLER: "true", marks::IGNORE: "true", "sidecar.istio.io/inject": "false", "kuma.io/sidecar-injection": "disabled", "eks.amazonaws.com/skip-pod-identity-webhook": "true"},
                "annotations": {
                    marks::PULLS_FOR: format!("{}/{}", self.rollout.kind, self.rollout.name),
                    "linkerd.io/inject": "disabled",
                    "consul.hashicorp.com/connect-inject": "false",
                },
                // As its controller, the target would break a PodDisruptionBudget that selects every pod.
                "ownerReferences": [owner],
            },
            "spec": {
                "nodeName": self.target.node,
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 0,
                // The kubelet's credential providers go by it.
                "serviceAccountName": target["serviceAccountName"],
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "tolerations": target["tolerations"],
                "imagePullSecrets": Vec::from_iter(added.chain(held.clone())),
                "securityContext": {"runAsNonRoot": true, "runAsUser": user(target), "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": Vec::from_iter(containers),
            },
        })
    }
}

/// With no user, the kubelet refuses an image that runs as root, and reports no digest for it. OpenShift takes only
/// users of the namespace's range, so the target's own comes first, and with no target there is none.
fn user(target: &Value) -> Option<u64> {
    const NOBODY: u64 = 65534;
    let holders = items(&target["containers"]).chain([target]);
    let mut users = holders.filter_map(|it| it["securityContext"]["runAsUser"].as_u64());
    users.find(|it| *it != 0).or(target["containers"].is_array().then_some(NOBODY))
}

/// An explicit 0 fits any node and quota. Under a LimitRange's minimum, memory must be enough to create a container.
fn least_resources(limit_ranges: &Value) -> Value {
    let least = |resource: &str, floor: &str| {
        let limits = items(limit_ranges).flat_map(|range| items(&range["spec"]["limits"]));
        let minimum = limits
            .filter_map(|limit| limit["min"].get(resource))
            .max_by_key(|it| Quantity::from_json(it));
        minimum.map_or("0".into(), |it| {
            std::cmp::max_by_key(it.clone(), floor.into(), Quantity::from_json)
        })
    };
    json!({"cpu": least("cpu", "0"), "memory": least("memory", "16Mi")})
}

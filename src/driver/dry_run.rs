//! Asks the API server what pod it would create from a template.

use kube::{Api, Client, api::PostParams, core::Status};
use serde_json::{Value, json};

use crate::{
    api::{Creation, marks},
    change::Created,
    cluster::{Raw, api, creation, first_line, is_over_quota, lacks_service_account},
    snapshot::Resource,
    template::{Template, items},
    view::Pod,
};

const CONTROLLERS_LABELS: [&str; 5] = [
    marks::TEMPLATE_HASH,
    marks::REVISION_HASH,
    marks::TEMPLATE_GENERATION,
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Stands in for a pod's controller.
pub(super) struct Controller {
    pods: Api<Raw>,
    /// A running pod, which shows what the controller adds to a template.
    like: Value,
}

pub(super) type Answer = Result<Created, NotCreated>;

#[derive(Clone)]
pub(super) struct NotCreated {
    pub creation: Creation,
    pub message: String,
    pub lacks: Option<Lack>,
}

/// What the namespace does not have for the pod.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lack {
    Quota,
    ServiceAccount,
}

impl Controller {
    pub async fn of(client: &Client, pod: &Pod) -> kube::Result<Self> {
        let pods = api(client, Resource::Pods, &pod.meta.namespace);
        let like = json!(pods.get(&pod.meta.name).await?);
        Ok(Self { pods, like })
    }

    /// The outer error is for an API server that does not answer.
    pub async fn create(&self, template: &Template) -> kube::Result<Answer> {
        self.send(template, None).await
    }

    /// Gets the pod from Pitstop's own webhook, which the API server calls before it asks a quota.
    pub async fn echo(&self, template: &Template) -> kube::Result<Answer> {
        self.send(template, Some(marks::ECHO.into())).await
    }

    async fn send(
        &self,
        template: &Template,
        field_manager: Option<String>,
    ) -> kube::Result<Answer> {
        create(&self.pods, &manifest(template.json(), &self.like), field_manager).await
    }
}

/// Has the API server make the pod, and store nothing. The outer error is for one that does not answer.
pub(super) async fn create(
    pods: &Api<Raw>,
    pod: &Value,
    field_manager: Option<String>,
) -> kube::Result<Answer> {
    match pods.create(&PostParams { dry_run: true, field_manager }, &Raw::new(pod)?).await {
        Ok(pod) => Ok(Ok(Created::new(&json!(pod)))),
        Err(kube::Error::Api(status)) => Ok(echoed(&status).ok_or_else(|| NotCreated {
            creation: creation(&status),
            message: first_line(&status),
            lacks: if is_over_quota(&status) {
                Some(Lack::Quota)
            } else {
                lacks_service_account(&status).then_some(Lack::ServiceAccount)
            },
        })),
        Err(error) => Err(error),
    }
}

fn echoed(status: &Status) -> Option<Created> {
    let cause = status.details.as_ref()?.causes.iter().find(|it| it.field == marks::ECHO)?;
    let pod: Value = serde_json::from_str(&cause.message).ok()?;
    pod["spec"].is_object().then(|| Created::new(&pod))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn manifest(template: &Value, like: &Value) -> Value {
    let (own, theirs) = (&template["metadata"], &like["metadata"]);
    let mut labels = own["labels"].as_object().cloned().unwrap_or_default();
    for key in CONTROLLERS_LABELS {
        labels.extend(theirs["labels"].get(key).map(|value| (key.into(), value.clone())));
    }
    let owner = items(&theirs["ownerReferences"]).find(|it| it["controller"] == true);
    // With `blockOwnerDeletion`, some clusters would ask for a right on the owner.
    let owners = Vec::from_iter(owner.map(|it| {
        json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "name": it["name"], "uid": it["uid"], "controller": true})
    }));
    let owner = owner.unwrap_or(&Value::Null);
    let metadata = json!({
        "generateName": format!("{}-", owner["name"].as_str().unwrap_or(text(&theirs["name"]))),
        "labels": labels,
        "annotations": own["annotations"],
        "finalizers": own["finalizers"],
        "ownerReferences": owners,
    });
    let mut pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]});
    let added = match text(&owner["kind"]) {
        "StatefulSet" => stateful_parts(&template["spec"], like),
        "DaemonSet" => daemon_parts(&template["spec"], &like["spec"]),
        _ => return pod,
    };
    json_patch::merge(&mut pod, &added);
    pod
}

fn stateful_parts(own: &Value, like: &Value) -> Value {
    let (name, spec) = (text(&like["metadata"]["name"]), &like["spec"]);
    let is_claim = |volume: &&Value| {
        volume["persistentVolumeClaim"]["claimName"] == *format!("{}-{name}", text(&volume["name"]))
    };
    let claims = || items(&spec["volumes"]).filter(is_claim);
    let others =
        items(&own["volumes"]).filter(|it| claims().all(|claim| claim["name"] != it["name"]));
    // The pod's own name is taken. This one has the same ordinal for an injector, and no controller uses it.
    let name = name.rsplit_once('-').map(|(set, ordinal)| format!("{set}-0{ordinal}"));
    json!({
        "metadata": {"name": name},
        "spec": {
            "hostname": spec["hostname"],
            "subdomain": spec["subdomain"],
            "volumes": Vec::from_iter(claims().chain(others)),
        },
    })
}

fn daemon_parts(own: &Value, like: &Value) -> Value {
    let is_controllers = |it: &&Value| {
        text(&it["key"]).starts_with("node.kubernetes.io/")
            && it["tolerationSeconds"].is_null()
            && items(&own["tolerations"]).all(|own| own != *it)
    };
    let tolerations =
        items(&own["tolerations"]).chain(items(&like["tolerations"]).filter(is_controllers));
    json!({"spec": {
        "affinity": {"nodeAffinity": {REQUIRED: like["affinity"]["nodeAffinity"][REQUIRED]}},
        "tolerations": Vec::from_iter(tolerations),
    }})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod_of(kind: &str, spec: Value) -> Value {
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": "web", "uid": "1", "controller": true, "blockOwnerDeletion": true});
        let labels = json!({"app": "old", marks::REVISION_HASH: "a", marks::GATED: "true"});
        let like = json!({"metadata": {"name": "web-2", "labels": labels, "ownerReferences": [owner]}, "spec": spec});
        let volumes = json!([{"name": "data", "emptyDir": {}}, {"name": "cache", "emptyDir": {}}]);
        manifest(
            &json!({"metadata": {"labels": {"app": "web"}}, "spec": {"volumes": volumes}}),
            &like,
        )
    }

    #[test]
    fn a_pod_has_its_controllers_labels_and_nothing_else_of_the_running_one() {
        let pod = pod_of("ReplicaSet", json!({"nodeName": "node", "hostname": "old"}));
        let metadata = &pod["metadata"];
        assert_eq!(metadata["labels"], json!({"app": "web", marks::REVISION_HASH: "a"}));
        assert_eq!((&metadata["generateName"], &metadata["name"]), (&json!("web-"), &Value::Null));
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
        assert_eq!(metadata["ownerReferences"], json!([owner]));
        assert_eq!(Vec::from_iter(pod["spec"].as_object().unwrap().keys()), ["volumes"]);
    }

    #[test]
    fn a_stateful_sets_pod_has_its_claims_and_its_identity() {
        let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data-web-2"}});
        let injected = json!({"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}});
        let spec = json!({"hostname": "web-2", "subdomain": "peers", "volumes": [claim, injected]});
        let pod = pod_of("StatefulSet", spec);
        let volumes = json!([claim, {"name": "cache", "emptyDir": {}}]);
        assert_eq!(
            pod["spec"],
            json!({"hostname": "web-2", "subdomain": "peers", "volumes": volumes})
        );
        assert_eq!(pod["metadata"]["name"], "web-02");
    }

    #[test]
    fn a_daemon_sets_pod_is_bound_to_its_node() {
        let affinity = json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchFields": [{"values": ["node"]}]}]}}});
        let toleration = json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"});
        let spec = json!({"affinity": affinity, "tolerations": [toleration, {"key": "injected"}]});
        let spec = &pod_of("DaemonSet", spec)["spec"];
        assert_eq!((&spec["affinity"], &spec["tolerations"]), (&affinity, &json!([toleration])));
    }
}

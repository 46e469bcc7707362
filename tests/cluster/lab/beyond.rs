//! What lies outside the test's namespace.

use serde_json::{Value, json};

use super::{Lab, SYSTEM};

const ADMISSION: &str = "admissionregistration.k8s.io/v1";

impl Lab {
    /// For a cluster-scoped object that should go when the namespace does.
    pub async fn owned_metadata(&self) -> Value {
        let uid = &self.find("v1", "Namespace", &self.namespace).await.unwrap()["metadata"]["uid"];
        json!({"name": self.namespace, "ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", "name": self.namespace, "uid": uid}]})
    }

    /// Has the first worker offer so many of a device of this test's own, or none. Returns the device's name.
    pub async fn offer_device(&self, count: Option<&str>) -> String {
        let (node, device) =
            (self.workers().await.remove(0), format!("{}.example.com/gpu", self.namespace));
        let status = json!({"status": {"capacity": {&device: count}}});
        self.kubectl(&format!("patch node {node} --subresource=status -p {status}")).await;
        device
    }

    /// An admission policy for the namespace. `action` is `Deny` or `Warn`.
    pub async fn add_rule(&self, operation: &str, resource: &str, check: Value, action: &str) {
        let (api_version, metadata) = (ADMISSION, self.owned_metadata().await);
        let rules = json!([{"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource], "operations": [operation]}]);
        let spec = json!({"matchConstraints": {"resourceRules": rules}, "validations": [check]});
        self.apply(json!({"apiVersion": api_version, "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": spec})).await;
        let scope = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}}});
        let spec = json!({"policyName": self.namespace, "validationActions": [action], "matchResources": scope});
        self.apply(json!({"apiVersion": api_version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata, "spec": spec})).await;
    }

    /// By a rule on the namespace's pods. Returns once that refuses the kubectl command `probe`.
    pub async fn forbid(&self, tag: &str, operation: &str, probe: &str) {
        let message = format!("{tag} is not signed");
        let expression = format!("!object.spec.containers[0].image.endsWith('{tag}')");
        self.add_rule(
            operation,
            "pods",
            json!({"expression": expression, "message": message}),
            "Deny",
        )
        .await;
        self.until("it to bind", async || {
            let answer = self.try_kubectl(&format!("{probe} --dry-run=server")).await;
            answer.stderr.contains(&message)
        })
        .await;
    }

    pub async fn forbid_v2(&self, operation: &str, probe: &str) {
        self.forbid("v2", operation, probe).await;
    }

    pub async fn allow_v2(&self) {
        self.delete(ADMISSION, "ValidatingAdmissionPolicyBinding", &self.namespace).await;
    }

    /// To the webhook server, through the API server's proxy.
    pub async fn post_to_pitstop(&self, path: &str, body: &str) -> Value {
        let url = format!("/api/v1/namespaces/{SYSTEM}/services/https:pitstop:443/proxy/{path}");
        let request = axum::http::Request::post(url).header("content-type", "application/json");
        self.client.request(request.body(body.into()).unwrap()).await.unwrap()
    }

    /// The names of the nodes that take ordinary pods.
    pub async fn workers(&self) -> Vec<String> {
        let nodes = self
            .list("v1", "Node")
            .await
            .into_iter()
            .filter(|node| node["spec"]["taints"].is_null());
        nodes.map(|node| node["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    /// Sets or removes the label `NAMESPACE=picked`, which no other test looks at.
    pub async fn pick_node(&self, node: &str, picked: bool) {
        let labels = json!({"metadata": {"labels": {&self.namespace: picked.then_some("picked")}}});
        self.patch("v1", "Node", node, labels).await.unwrap();
    }

    /// Pitstop's requests about this namespace so far, such as `get deployments URI`, from the native cluster's audit log.
    pub fn requests(&self) -> Vec<String> {
        let log = std::fs::read_to_string(format!(
            "{}/log/audit",
            std::env::var("CLUSTER_STATE").unwrap()
        ))
        .unwrap();
        let events = log
            .lines()
            .filter(|line| line.contains(&self.namespace))
            .filter_map(|line| line.parse::<Value>().ok());
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        events
            .map(|it| {
                [&it["verb"], &it["objectRef"]["resource"], &it["requestURI"]].map(text).join(" ")
            })
            .collect()
    }
}

use serde_json::{Value, json};

use super::{Lab, and, container, image};

const API: &str = "pitstop.dev/v1alpha1";

/// A pod template with `app` and `proxy`, labelled for this lab's SidecarUpgrade.
pub fn meshed(lab: &Lab) -> Value {
    let metadata = json!({"labels": {"app": "web", "mesh": lab.namespace}});
    json!({"metadata": metadata, "spec": {"terminationGracePeriodSeconds": 2, "containers": [container("app", "v1"), container("proxy", "v1")]}})
}

impl Lab {
    /// Applies the SidecarUpgrade that is named after the namespace. `proxy` is merged into its container.
    pub async fn upgrade_proxy(&self, tag: &str, proxy: Value, spec: Value) {
        let proxy = and(json!({"name": "proxy", "image": image(tag)}), proxy);
        let base = json!({"selector": {"matchLabels": {"mesh": self.namespace}}, "containers": [proxy], "drain": {"seconds": 1}});
        let metadata = self.owned_metadata().await;
        self.apply(json!({"apiVersion": API, "kind": "SidecarUpgrade", "metadata": metadata, "spec": and(base, spec)})).await;
    }

    pub async fn sidecar_says(&self, phase: &str, text: &str) -> Value {
        self.poll(&format!("the SidecarUpgrade to be {phase} with {text:?}"), async || {
            let mut upgrade = self.find(API, "SidecarUpgrade", &self.namespace).await?;
            let status = upgrade["status"].take();
            let is_current = status["observedGeneration"] == upgrade["metadata"]["generation"];
            (is_current && status["phase"] == phase && status["message"].as_str()?.contains(text))
                .then_some(status)
        })
        .await
    }

    /// A PodDisruptionBudget over the workload. Returns once its controller has counted the pods.
    pub async fn protect(&self, spec: Value) {
        let spec = and(json!({"selector": {"matchLabels": {"app": "web"}}}), spec);
        self.apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec})).await;
        self.until("the budget's status", async || {
            self.budget().await["expectedPods"].as_u64() > Some(0)
        })
        .await;
    }

    pub async fn budget(&self) -> Value {
        self.find("policy/v1", "PodDisruptionBudget", "web").await.unwrap()["status"].take()
    }

    /// Whether the eviction was allowed.
    pub async fn evict(&self, pod: &str) -> bool {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        let pods = self.api("v1", "Pod");
        pods.create_subresource::<_, Value>("eviction", pod, &Default::default(), &eviction)
            .await
            .is_ok()
    }
}

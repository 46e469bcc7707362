use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Deployment,
    StatefulSet,
    DaemonSet,
}

/// A bare tag is one of the example application's.
pub fn image(tag: &str) -> String {
    if tag.contains('/') { tag.into() } else { format!("demo.local/app:{tag}") }
}

/// Any container but `app` listens on a port of its own. The probe's timeout allows for a busy machine.
pub fn container(name: &str, tag: &str) -> Value {
    let port = if name == "app" { 8080 } else { 9090 };
    json!({
        "name": name,
        "image": image(tag),
        "env": [{"name": "PORT", "value": port.to_string()}],
        "readinessProbe": {"httpGet": {"port": port}, "periodSeconds": 1, "timeoutSeconds": 10},
    })
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Deployment => "Deployment",
            Self::StatefulSet => "StatefulSet",
            Self::DaemonSet => "DaemonSet",
        }
    }

    pub fn manifest(self, overrides: Value) -> Value {
        let mut spec = json!({
            "replicas": (self != Self::DaemonSet).then_some(3),
            "selector": {"matchLabels": {"app": "web"}},
            "template": {
                "metadata": {"labels": {"app": "web"}},
                "spec": {"terminationGracePeriodSeconds": 2, "containers": [container("app", "v1")]},
            },
        });
        json_patch::merge(&mut spec, &overrides);
        spec.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        json!({"apiVersion": "apps/v1", "kind": self.name(), "metadata": {"name": "web"}, "spec": spec})
    }

    pub fn policy(self, overrides: Value) -> Value {
        let mut spec = json!({"targetRef": {"apiVersion": "apps/v1", "kind": self.name(), "name": "web"}, "drain": {"seconds": 1}});
        json_patch::merge(&mut spec, &overrides);
        json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": "UpgradePolicy", "metadata": {"name": "web"}, "spec": spec})
    }
}

/// A workload's spec whose only container is `app` on v1, with `fields` merged in.
pub fn app_with(fields: Value) -> Value {
    let mut app = container("app", "v1");
    json_patch::merge(&mut app, &fields);
    json!({"template": {"spec": {"containers": [app]}}})
}

/// Merges `more` into `base`.
pub fn and(mut base: Value, more: Value) -> Value {
    json_patch::merge(&mut base, &more);
    base
}

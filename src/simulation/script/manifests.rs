//! The manifests that a script starts from. An image is a bare tag, and `crash` and `typo` do as they say.

use serde_json::{Value, json};

use super::Script;
use crate::view::Kind;

/// What rolls out: a workload under an UpgradePolicy, or a SidecarUpgrade of the container `proxy` in a Deployment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Deployment,
    StatefulSet,
    DaemonSet,
    Sidecar,
}

impl Subject {
    pub fn kind(self) -> Kind {
        match self {
            Self::Deployment | Self::Sidecar => Kind::Deployment,
            Self::StatefulSet => Kind::StatefulSet,
            Self::DaemonSet => Kind::DaemonSet,
        }
    }

    /// The one whose image it changes.
    pub fn container(self) -> &'static str {
        if self == Self::Sidecar { "proxy" } else { "app" }
    }
}

/// Merges `more` into `base`, where `null` removes.
pub fn and(mut base: Value, more: Value) -> Value {
    json_patch::merge(&mut base, &more);
    base
}

fn container(name: &str, tag: &str) -> Value {
    let ports = json!([{"name": name, "containerPort": if name == "app" { 8080 } else { 9090 }}]);
    json!({"name": name, "image": tag, "ports": ports, "readinessProbe": {"httpGet": {"port": name}}})
}

/// A workload's spec whose only container is `app` on v1, with `fields` merged in.
pub fn app_with(fields: Value) -> Value {
    json!({"template": {"spec": {"containers": [and(container("app", "v1"), fields)]}}})
}

/// A workload's spec with `app` and `proxy`, whose pods the SidecarUpgrade selects.
pub fn meshed(replicas: usize) -> Value {
    let pod = json!({"containers": [container("app", "v1"), container("proxy", "v1")]});
    json!({"replicas": replicas, "template": {"metadata": {"labels": {"mesh": "on"}}, "spec": pod}})
}

impl Script {
    /// The workload, with `spec` merged into its own.
    pub fn manifest(&self, spec: Value) -> Value {
        let (kind, name) = (self.world.key.kind.name(), &self.world.key.name);
        let pod =
            json!({"terminationGracePeriodSeconds": 2, "containers": [container("app", "v1")]});
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
        let mut base = json!({"replicas": 3, "selector": {"matchLabels": {"app": name}}, "template": template});
        if self.subject == Subject::Sidecar {
            base = and(base, meshed(3));
        }
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": and(base, spec)})
    }

    /// What governs the subject, with `spec` merged into its own.
    pub fn policy(&self, spec: Value) -> Value {
        match self.subject {
            Subject::Sidecar => self.sidecar_upgrade("v1", spec),
            _ => self.upgrade_policy(spec),
        }
    }

    pub fn upgrade_policy(&self, spec: Value) -> Value {
        let (kind, name) = (self.world.key.kind.name(), &self.world.key.name);
        let target = json!({"apiVersion": "apps/v1", "kind": kind, "name": name});
        resource("UpgradePolicy", name, and(json!({"targetRef": target}), spec))
    }

    pub fn sidecar_upgrade(&self, tag: &str, spec: Value) -> Value {
        let base = json!({"selector": {"matchLabels": {"mesh": "on"}}, "containers": [{"name": "proxy", "image": tag}]});
        resource("SidecarUpgrade", "proxy", and(base, spec))
    }
}

fn resource(kind: &str, name: &str, spec: Value) -> Value {
    let spec = and(json!({"drain": {"seconds": 1}}), spec);
    json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// The policy, with a budget that lets a Deployment's own pod go first. With none, a stand-in would meet the release.
pub fn one_down(policy: Value) -> Value {
    and(json!({"updateStrategy": {"maxUnavailable": 1}}), policy)
}

//! What a SidecarUpgrade adds to the new pods that lack its containers.

use std::{borrow::Cow, collections::BTreeMap};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    ContainerPort, ContainerResizePolicy, EnvFromSource, Lifecycle, LocalObjectReference, Probe,
    SecurityContext, Volume, VolumeMount,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::is_default;

/// The rest of the container, for new pods that lack it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Inject {
    /// Always makes it a native sidecar. A Job's pods get only those.
    #[serde(skip_serializing_if = "is_default")]
    pub restart_policy: Option<RestartPolicy>,
    /// First, or Last by default: among the pod's containers, or for a native sidecar among its init containers.
    #[serde(skip_serializing_if = "is_default")]
    pub position: Position,
    /// Also mounts what the pod's own containers mount, at the same paths, but no token and nothing of another injector's.
    #[serde(skip_serializing_if = "is_default")]
    pub share_volume_mounts: bool,
    /// Env vars to copy from the pod's own containers. One that is not there is left out.
    #[serde(skip_serializing_if = "is_default")]
    pub copy_env: Vec<CopiedEnv>,
    /// As in a pod.
    #[serde(skip_serializing_if = "is_default")]
    pub command: Vec<String>,
    /// As in a pod.
    #[serde(skip_serializing_if = "is_default")]
    pub working_dir: Option<String>,
    /// Always or IfNotPresent. Under Never, one node's pull would prove nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub image_pull_policy: Option<PullPolicy>,
    /// As in a pod.
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Vec<ContainerPort>,
    /// As in a pod. Each names one of spec.volumes, or a volume of the pod's own.
    #[serde(skip_serializing_if = "is_default")]
    pub volume_mounts: Vec<VolumeMount>,
    /// As in a pod, but optional unless it says otherwise.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<AsInAPod>")]
    pub env_from: Vec<EnvFromSource>,
    /// As in a pod.
    #[serde(skip_serializing_if = "is_default")]
    pub resize_policy: Vec<ContainerResizePolicy>,
    /// As in a pod.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<AsInAPod>")]
    pub security_context: Option<SecurityContext>,
    /// As in a pod.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<AsInAPod>")]
    pub startup_probe: Option<Probe>,
    /// As in a pod.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<AsInAPod>")]
    pub readiness_probe: Option<Probe>,
    /// As in a pod.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<AsInAPod>")]
    pub liveness_probe: Option<Probe>,
    /// As in a pod.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<AsInAPod>")]
    pub lifecycle: Option<Lifecycle>,
    // The volumes, pull secrets and annotations are filled in from the spec's, so that a stored definition is whole.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub volumes: Vec<Volume>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub pod_annotations: BTreeMap<String, String>,
}

impl Inject {
    pub fn is_native(&self) -> bool {
        self.restart_policy.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RestartPolicy {
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Position {
    First,
    #[default]
    Last,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CopiedEnv {
    /// The container to copy from. By default the first that has each variable.
    #[serde(skip_serializing_if = "is_default")]
    pub container: Option<String>,
    /// The variables' names.
    pub names: Vec<String>,
}

/// Why a namespace's new pods are not injected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Withheld {
    /// The dry run's refusal, or the pod that is failing.
    pub message: String,
    /// A pod is injected all the same if its own securityContext has runAsNonRoot and a seccompProfile.
    #[serde(skip_serializing_if = "is_default")]
    pub unless_restricted: bool,
    /// After a failing pod: when new pods get the containers again.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
}

/// The schema of an object that the webhook checks. Spelt out, Kubernetes' own types would make the CRD too large
/// for `kubectl apply`.
pub(super) struct AsInAPod;

impl JsonSchema for AsInAPod {
    fn schema_name() -> Cow<'static, str> {
        "AsInAPod".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

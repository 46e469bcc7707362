use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{EnvVar, LocalObjectReference, Volume},
    apimachinery::pkg::{apis::meta::v1::Condition, util::intstr::IntOrString},
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Analysis, Drain, Hooks, Inject, Notices, Notify, OnFailure, PrePull, Probe, Progress, Pulls,
    Release, RollbackWindow, RolloutSpec, Selector, Stage, Step, Topology, UpdateStrategy, Window,
    Withheld, inject::AsInAPod, is_default,
};

/// Which containers are upgraded, and in which pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "pitstop.dev",
    version = "v1alpha1",
    kind = "SidecarUpgrade",
    doc = "Has a container upgraded in place in every matching pod, and can inject it into new ones.",
    status = "SidecarStatus",
    category = "pitstop",
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Pods","type":"integer","jsonPath":".status.pods"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.updated"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.ready"}"#,
    printcolumn = r#"{"name":"NotUpgradable","type":"integer","jsonPath":".status.notUpgradable"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.message"}"#
)]
#[serde(rename_all = "camelCase", default)]
pub struct SidecarSpec {
    /// Among the enabled namespaces. All of them by default.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace_selector: Selector,
    /// The pods. It must not be empty.
    #[serde(skip_serializing_if = "is_default")]
    pub selector: Selector,
    /// What the container or native sidecar of each name should have. What is left out stays as it is.
    #[serde(skip_serializing_if = "is_default")]
    pub containers: Vec<SidecarContainer>,
    /// As in a pod. An injected container brings those that it mounts. ConfigMaps and Secrets are optional unless they say otherwise.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<AsInAPod>")]
    pub volumes: Vec<Volume>,
    /// Added to each pod that a container is injected into. They must exist in its namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// Added to each pod that a container is injected into, unless the pod has that key already.
    #[serde(skip_serializing_if = "is_default")]
    pub pod_annotations: BTreeMap<String, String>,
    /// Here maxUnavailable counts across all matching pods, and is 1 by default.
    #[serde(skip_serializing_if = "is_default")]
    pub update_strategy: UpdateStrategy,
    /// Takes a pod out of its Services before a container stops.
    #[serde(skip_serializing_if = "is_default")]
    pub drain: Drain,
    /// Has a pod's node pull the images before the pod is touched.
    #[serde(skip_serializing_if = "is_default")]
    pub pre_pull: PrePull,
    /// Canary steps, which start afresh with each revision. The pods beyond the last one follow it.
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Vec<Step>,
    /// Finishes one domain, such as a zone, before the next.
    #[serde(skip_serializing_if = "is_default")]
    pub topology: Option<Topology>,
    /// Turns start only inside one of these. A rollback does not wait for one.
    #[serde(skip_serializing_if = "is_default")]
    pub windows: Vec<Window>,
    /// Who is told when a release waits for approval, is blocked or has been rolled back.
    #[serde(skip_serializing_if = "is_default")]
    pub notify: Vec<Notify>,
    /// A command or a request that succeeds on the leader. It is asked before each turn, and the leader goes last.
    #[serde(skip_serializing_if = "is_default")]
    pub leader: Option<Probe>,
    /// What each pod's turn waits for, besides Ready.
    #[serde(skip_serializing_if = "is_default")]
    pub hooks: Hooks,
    /// Checks that judge the upgraded pods at each step.
    #[serde(skip_serializing_if = "is_default")]
    pub analysis: Analysis,
    /// Block, the default, stops a failed release where it is. Rollback takes its pods back to the last completed version.
    #[serde(skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
    /// Going back to one of these earlier versions is a rollback too, and passes the holds and the analysis.
    #[serde(skip_serializing_if = "is_default")]
    pub rollback_window: RollbackWindow,
}

impl SidecarSpec {
    pub fn effective_steps(&self) -> &[Step] {
        super::release::effective_steps(&self.steps, &self.analysis)
    }

    pub fn rollout_spec(&self) -> RolloutSpec<'_> {
        let Self { update_strategy: strategy, drain, pre_pull, topology, hooks, .. } = self;
        RolloutSpec {
            strategy,
            drain,
            pre_pull,
            steps: self.effective_steps(),
            topology: topology.as_ref(),
            leader: self.leader.as_ref(),
            windows: &self.windows,
            notify: &self.notify,
            hooks,
            analysis: &self.analysis,
            on_failure: self.on_failure,
            rollback_window: self.rollback_window,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SidecarContainer {
    /// The container's or native sidecar's name.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// Changed in place.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// Only cpu and memory.
    #[serde(skip_serializing_if = "is_default")]
    pub resources: SidecarResources,
    /// Set by name, beside the container's others. New pods get them, and so do pods that a Restart rule has prepared.
    #[serde(skip_serializing_if = "is_default")]
    pub env: Vec<EnvVar>,
    /// New pods get them, and so do pods that a Restart rule has prepared.
    #[serde(skip_serializing_if = "is_default")]
    pub args: Option<Vec<String>>,
    /// The rest of the container. With this, a new pod that lacks the container gets it.
    #[serde(skip_serializing_if = "is_default")]
    pub inject: Option<Box<Inject>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SidecarResources {
    /// Quantities by resource: cpu or memory.
    #[serde(skip_serializing_if = "is_default")]
    pub requests: BTreeMap<String, IntOrString>,
    /// Quantities by resource: cpu or memory.
    #[serde(skip_serializing_if = "is_default")]
    pub limits: BTreeMap<String, IntOrString>,
}

/// How far the rollout has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SidecarStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    #[serde(flatten)]
    pub progress: Progress,
    /// The budget, resolved to a number of pods.
    pub max_unavailable: u32,
    /// Complete and Blocked.
    pub conditions: Vec<Condition>,
    /// The last completed containers, which new pods get.
    #[schemars(with = "Option<Vec<AsInAPod>>")]
    pub completed: Option<Vec<SidecarContainer>>,
    /// How many matching pods lack a container that new pods get. They count as notUpgradable too.
    #[serde(skip_serializing_if = "is_default")]
    pub not_injected: u32,
    /// The namespaces whose new pods are not injected, because they might not start.
    #[serde(skip_serializing_if = "is_default")]
    pub withheld: BTreeMap<String, Withheld>,
    /// Digests of those that were completed before, newest first.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier: Vec<String>,
    /// The latest releases, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub history: Vec<Release>,
    /// What the receivers are to be told.
    #[serde(skip_serializing_if = "is_default")]
    pub notices: Notices,
    /// The serial of each open turn, by pod UID. It changes by compare-and-swap, as a ledger does.
    pub turns: BTreeMap<String, u32>,
    /// What is known of the containers' images, by namespace and node.
    pub pulls: Pulls,
    /// How far the steps have come.
    pub stage: Option<Stage>,
}

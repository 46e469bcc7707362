use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CheckResult, is_default};

/// How far the rollouts have come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation of the policy that this status describes.
    pub observed_generation: Option<i64>,
    #[serde(flatten)]
    pub progress: Progress,
    /// Complete and Blocked.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// An entry for each workload that the policy covers, up to 500. Beyond that, those that most need attention.
    #[serde(default)]
    pub workloads: Vec<WorkloadStatus>,
    /// How many more it covers. `pitstop status` shows them all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unlisted: u32,
}

/// Where the policy is in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterPolicyStatus {
    /// The generation of the policy that this status describes.
    pub observed_generation: i64,
    /// How many namespaces have an up-to-date copy of it.
    pub namespaces: u32,
    /// Why some namespace has none, if that is so.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadStatus {
    /// The workload's kind.
    pub kind: String,
    /// The workload's name.
    pub name: String,
    /// The generation of the workload that this entry describes.
    pub observed_generation: i64,
    /// The budget, resolved to a number of pods.
    pub max_unavailable: u32,
    /// The first of the pods whose turn it is.
    #[serde(default)]
    pub next: Vec<String>,
    /// How many stand-ins cover for its pods just now.
    #[serde(default)]
    pub stand_ins: u32,
    /// Another policy that covers the workload, and which of the two governs it.
    pub overlap: Option<String>,
    #[serde(flatten)]
    pub progress: Progress,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Progress {
    /// Complete, Upgrading (in place), Recreating (pods are replaced), Held (as you asked) or Blocked (something is wrong).
    /// Absent while the workload does not exist.
    pub phase: Option<Phase>,
    /// What the rollout is doing or waiting for.
    pub message: String,
    /// How many pods there are, stand-ins aside.
    pub pods: u32,
    /// The pods that run the workload's template.
    pub updated: u32,
    /// How many of them are Ready.
    pub ready: u32,
    /// The old pods that Pitstop will not upgrade.
    pub not_upgradable: u32,
    /// Names this rollout, for the annotations that pause and promote it.
    pub revision: Option<String>,
    /// The step that it is in, from 1.
    pub step: Option<u32>,
    /// Why it is Blocked, if the release has failed for good: AnalysisFailed, RollingBack, RolledBack or Aborted.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<Reason>,
    /// What ends the hold, if it is Held: Approval, Data for its analysis, the end of a Soak, or a Window.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits: Option<Awaited>,
    /// A release is under way that `pitstop abort` would stop.
    #[serde(skip_serializing_if = "is_default")]
    pub can_abort: bool,
    /// The latest result of each check of the analysis.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<CheckResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    AnalysisFailed,
    RollingBack,
    RolledBack,
    // It is stopped, and some pod cannot be taken back.
    Aborted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Awaited {
    Approval,
    Data,
    Soak,
    Window,
}

impl PolicyStatus {
    /// The workloads with a release that is held, or has failed.
    pub fn stopped_releases(&self) -> impl Iterator<Item = &WorkloadStatus> {
        self.workloads.iter().filter(|WorkloadStatus { progress: it, .. }| {
            let is_unfinished = it.updated < it.pods || it.step.is_some() || it.reason.is_some();
            is_unfinished && matches!(it.phase, Some(Phase::Held | Phase::Blocked))
        })
    }
}

impl Progress {
    pub fn is_moving(&self) -> bool {
        matches!(self.phase, Some(Phase::Upgrading | Phase::Recreating | Phase::Held))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Complete,
    Upgrading,
    Held,
    Blocked,
    Recreating,
}

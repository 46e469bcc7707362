use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ConfigState, Count, Preview, Release, Slots, Stage, duration::Duration, is_default};

/// Every change to a ledger is a compare-and-swap, so a write that a former leader sends late spends no budget twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "pitstop.dev",
    version = "v1alpha1",
    kind = "UpgradeLedger",
    doc = "Pitstop's own record of one workload's rollout, named by the workload's UID. Do not edit it.",
    namespaced,
    printcolumn = r#"{"name":"Kind","type":"string","jsonPath":".spec.workload.kind"}"#,
    printcolumn = r#"{"name":"Workload","type":"string","jsonPath":".spec.workload.name"}"#,
    printcolumn = r#"{"name":"Stance","type":"string","jsonPath":".spec.stance"}"#,
    printcolumn = r#"{"name":"Completed","type":"string","jsonPath":".spec.completed"}"#
)]
#[serde(rename_all = "camelCase")]
// An earlier release that leads during an upgrade would write a field again and again if that were pruned.
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct LedgerSpec {
    /// The workload that this ledger is for.
    pub workload: LedgerWorkload,
    /// The workload's generation at the last write.
    pub generation: i64,
    #[serde(rename = "stance")]
    pub driven_by: DrivenBy,
    /// Since when a pod has been missing.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub missing_since: Option<Timestamp>,
    /// The readiness gate of a load balancer that ignores Ready, remembered for when no pod shows it.
    pub balancer: Option<String>,
    /// Only its leader was Ready when its pods were last all on one version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_standbys: bool,
    /// Two of its pods have been Ready together, so one that is not Ready is no standby.
    #[serde(default, skip_serializing_if = "is_default")]
    pub serves_together: bool,
    /// How long its pods have taken to become Ready, as of the last completed release.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start_times: Option<StartTimes>,
    /// Those that the driver has, for the command line to plan by.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub rights: super::Rights,
    /// The templates in use, by revision, because Kubernetes may prune them. Only as many as fit.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    pub templates: BTreeMap<String, Arc<Value>>,
    /// What is known of the ConfigMaps that its pods have copies of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub config: ConfigState,
    /// What the receivers are to be told.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notices: super::Notices,
    /// When to wake the workload's controller.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub nudges: Vec<Timestamp>,
    #[serde(flatten)]
    pub versions: Versions,
    #[serde(flatten)]
    pub grants: Grants,
    #[serde(flatten)]
    pub findings: TargetFindings,
    #[serde(flatten)]
    pub sets: SetState,
    #[serde(flatten)]
    pub order: OrderState,
}

// Which revision is which, and what has become of each release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Versions {
    /// The revision that the stance is about.
    pub target: Option<String>,
    /// The last revision that every pod ran.
    pub completed: Option<String>,
    /// Those that were completed before it, newest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier: Vec<String>,
    /// The latest releases, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Vec<Release>,
    /// How far the target's steps have come.
    pub stage: Option<Stage>,
    /// The revision of each ordinal or node that last ran another than the completed one.
    #[serde(default)]
    pub slots: Slots,
}

// The pods' shares of the budget.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Grants {
    /// The open turns, by pod UID.
    #[serde(default)]
    pub turns: BTreeMap<String, Grant>,
    /// The turns that SidecarUpgrades hold in the same budget, by pod UID.
    #[serde(default)]
    pub sidecar_turns: BTreeMap<String, SidecarTurn>,
}

// What has been found out about the target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetFindings {
    /// What is known of the target's images, by namespace and node.
    #[serde(default)]
    pub pulls: Pulls,
    /// What a new pod of the target would be, by the old revision that it was compared with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub previews: BTreeMap<String, Preview>,
    /// The pods that could not reach the target in place and are to be replaced, by UID.
    #[serde(default)]
    pub condemned: BTreeSet<String>,
    /// Set once in place has failed for the target.
    #[serde(default, skip_serializing_if = "is_default")]
    pub setback: Option<InPlaceFailure>,
    /// What InPlaceIfFaster has decided for the target.
    #[serde(default, skip_serializing_if = "is_default")]
    pub choice: Option<ModeChoice>,
}

// What only a Deployment's rollout has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SetState {
    /// When the driver took a Deployment's rollout up.
    #[schemars(with = "Option<String>")]
    pub seen_engaged: Option<Timestamp>,
    /// Since when Pitstop has been trying to create a Recreate Deployment's ReplicaSet.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub awaits_set: Option<Timestamp>,
    /// The pods beyond a Deployment's size that cover for those that restart or are replaced, by UID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stand_ins: BTreeMap<String, StandIn>,
    /// How many of those there should be, and since when the last one has been awaited.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stand_ins_wanted: Option<Count>,
}

// The workload's part in a workloadOrder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OrderState {
    /// Under a workloadOrder: the workload is in line to roll out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_line: Option<InLine>,
    /// Its group in that line, for while the workload is deleted without its pods and created again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<OrderGroup>,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LedgerWorkload {
    /// The workload's kind.
    pub kind: String,
    /// The workload's name.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InLine {
    /// It waits some seconds from then, for the other groups' templates.
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// It is a rollback, and goes ahead of the others.
    pub urgent: bool,
    /// Its release is held or has failed, so it reaches no good pod of a later group.
    pub stopped: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OrderGroup {
    /// The name of the policy that has the workloadOrder.
    pub policy: String,
    /// The value of the workload's label.
    pub value: Option<String>,
}

/// Who carries out the rollout: nobody at Rest, Kubernetes when Native, Pitstop when Engaged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DrivenBy {
    #[default]
    #[serde(rename = "Rest")]
    Nobody,
    #[serde(rename = "Native")]
    Kubernetes,
    #[serde(rename = "Engaged")]
    Pitstop,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct InPlaceFailure {
    /// What failed in place.
    pub why: String,
    /// It is not the release's fault, so every old pod is replaced. Until then one new pod is on trial.
    pub replaces_all: bool,
    /// How that new pod has failed. No other pod gets the target then, even once that one is gone.
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<String>,
}

/// Each is the median over the pods that showed it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StartTimes {
    /// From a pod's creation until it was Ready.
    pub new_pod: Duration,
    /// The part of that after its last container had started.
    pub first_start: Duration,
    /// The same part after a restart in place, once there has been one.
    pub restart: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModeChoice {
    /// A pod is replaced rather than restarted.
    pub replaces: bool,
    /// What the status gives as the reason.
    pub why: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StandIn {
    /// The pod's name.
    pub pod: String,
    pub duty: Duty,
}

/// A stand-in is Leaving in the ledger before it is deleted, so that no driver counts on it any more.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Duty {
    Covering,
    Leaving,
}

/// One pod's share of the budget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    /// The pod's name.
    pub pod: String,
    /// Counts the pod's turns, so that one that has ended cannot be taken up again.
    pub serial: u32,
    /// The revision that the pod goes to.
    pub revision: String,
    /// The pod's controller at the time of the grant.
    pub owner: String,
    /// The pod is expected to be deleted, so its successor belongs on that revision.
    pub replaces: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SidecarTurn {
    /// The pod's name.
    pub pod: String,
    /// Counts the pod's turns.
    pub serial: u32,
    /// The name of the SidecarUpgrade.
    pub upgrade: String,
}

pub type Pulls = BTreeMap<String, Pull>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pull {
    /// The images that the node has pulled.
    #[schemars(with = "Vec<String>")]
    pub images: BTreeSet<String>,
    /// By image, its digest on that node, if it has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub digests: BTreeMap<String, String>,
    /// The last pull, if it failed.
    pub failure: Option<PullFailure>,
    /// The UID of the puller that reported last.
    pub puller: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PullFailure {
    /// False if the puller could not even run.
    pub tried: bool,
    /// The registry's or the API server's error.
    pub message: String,
    /// When it failed.
    #[schemars(with = "String")]
    pub at: Timestamp,
}

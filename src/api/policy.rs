use jiff::SignedDuration;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Amount, Analysis, ChangeRule, Config, Hooks, Notify, OnFailure, PolicyStatus, Probe,
    RollbackWindow, Selector, Step, Topology, Window, duration::Duration, is_default,
};

/// How the pods of a workload are upgraded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "pitstop.dev",
    version = "v1alpha1",
    kind = "UpgradePolicy",
    doc = "Has the pods of a workload upgraded in place, in order and within a budget.",
    namespaced,
    status = "PolicyStatus",
    category = "pitstop",
    printcolumn = r#"{"name":"Kind","type":"string","jsonPath":".spec.targetRef.kind"}"#,
    printcolumn = r#"{"name":"Target","type":"string","jsonPath":".spec.targetRef.name"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Pods","type":"integer","jsonPath":".status.pods"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.updated"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.ready"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.message"}"#
)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicySpec {
    /// The workload, in the policy's namespace. It need not exist yet.
    #[serde(skip_serializing_if = "is_default")]
    pub target_ref: TargetRef,
    /// Instead: every Deployment, StatefulSet and DaemonSet of the namespace with these labels, each on its own budget.
    #[serde(skip_serializing_if = "is_default")]
    pub workload_selector: Option<Selector>,
    /// With workloadSelector: has groups of workloads roll out one after another.
    #[serde(skip_serializing_if = "is_default")]
    pub workload_order: Option<WorkloadOrder>,
    /// InPlaceIfPossible, the default, replaces pods for other changes. InPlaceOnly refuses them. InPlaceIfFaster also replaces pods that are quicker to replace.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// Who changes a pod in its turn. The default is Automatic, and Manual for an OnDelete workload.
    #[serde(skip_serializing_if = "is_default")]
    pub trigger: Option<Trigger>,
    /// Which pods go, in what order and how many at once.
    #[serde(skip_serializing_if = "is_default")]
    pub update_strategy: UpdateStrategy,
    /// Takes a pod out of its Services before a container stops.
    #[serde(skip_serializing_if = "is_default")]
    pub drain: Drain,
    /// Has a pod's node pull the images before the pod is touched.
    #[serde(skip_serializing_if = "is_default")]
    pub pre_pull: PrePull,
    /// What becomes of a pod that an in-place change cannot fix.
    #[serde(skip_serializing_if = "is_default")]
    pub fallback: Fallback,
    /// Moves template differences between classes. The first rule that covers a difference decides.
    #[serde(skip_serializing_if = "is_default")]
    pub change_rules: Vec<ChangeRule>,
    /// Has the workload's ConfigMaps released, held and taken back together with its template.
    #[serde(skip_serializing_if = "is_default")]
    pub config: Config,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WorkloadOrder {
    /// The workloads' own label whose values are the groups. They go alphabetically, and workloads without it go last.
    pub label: String,
}

/// How either resource takes its pods through an upgrade.
#[derive(Clone, Copy)]
pub struct RolloutSpec<'a> {
    pub strategy: &'a UpdateStrategy,
    pub drain: &'a Drain,
    pub pre_pull: &'a PrePull,
    pub steps: &'a [Step],
    pub topology: Option<&'a Topology>,
    pub leader: Option<&'a Probe>,
    pub windows: &'a [Window],
    pub notify: &'a [Notify],
    pub hooks: &'a Hooks,
    pub analysis: &'a Analysis,
    pub on_failure: OnFailure,
    pub rollback_window: RollbackWindow,
}

impl PolicySpec {
    pub fn effective_steps(&self) -> &[Step] {
        super::release::effective_steps(&self.steps, &self.analysis)
    }

    pub fn gives_copies(&self) -> bool {
        self.config.versioned || self.change_rules.iter().any(ChangeRule::prepares)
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
#[serde(rename_all = "camelCase", default)]
pub struct TargetRef {
    /// apps/v1, or that of a custom kind.
    #[serde(skip_serializing_if = "is_default")]
    pub api_version: String,
    /// Deployment, StatefulSet, DaemonSet, one of OpenKruise's, or a kind that the chart lists.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: String,
    /// The workload's name, in the policy's namespace. It need not exist yet.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[expect(clippy::enum_variant_names, reason = "they are the values that users write")]
pub enum Mode {
    #[default]
    InPlaceIfPossible,
    InPlaceOnly,
    InPlaceIfFaster,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Trigger {
    Automatic,
    Manual,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct UpdateStrategy {
    /// Starts no further pod.
    #[serde(skip_serializing_if = "is_default")]
    pub paused: bool,
    /// How many pods to leave on the old version: a count or a percentage.
    #[serde(skip_serializing_if = "is_default")]
    pub partition: Option<Amount>,
    /// How many pods may be unavailable: a count, or a percentage rounded up. The default is the workload's own, or 1 for a SidecarUpgrade.
    #[serde(skip_serializing_if = "is_default")]
    pub max_unavailable: Option<Amount>,
    /// How many stand-in pods cover for a Deployment's pods while they restart: a count, or a percentage rounded up. A SidecarUpgrade has none.
    #[serde(skip_serializing_if = "is_default")]
    pub max_surge: Option<Amount>,
    /// Upgrades only the pods that match.
    #[serde(skip_serializing_if = "is_default")]
    pub selector: Option<Selector>,
    /// Which pods go first: by weight or by order, not both.
    #[serde(skip_serializing_if = "is_default")]
    pub priority_strategy: PriorityStrategy,
    /// Spreads the pods with these labels evenly over the order.
    #[serde(skip_serializing_if = "is_default")]
    pub scatter_strategy: Vec<ScatterTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PriorityStrategy {
    /// The pods with the highest sum of matching weights go first.
    #[serde(skip_serializing_if = "is_default")]
    pub weight_priority: Vec<WeightTerm>,
    /// Pods go by the first of these labels that they carry, then by the number that ends its value, highest first.
    #[serde(skip_serializing_if = "is_default")]
    pub order_priority: Vec<OrderTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WeightTerm {
    /// From 0 to 100.
    #[serde(skip_serializing_if = "is_default")]
    pub weight: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub match_selector: Selector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OrderTerm {
    /// A label. Pods go by the number that ends its value, highest first.
    #[serde(skip_serializing_if = "is_default")]
    pub ordered_key: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScatterTerm {
    /// The label's name.
    #[serde(skip_serializing_if = "is_default")]
    pub key: String,
    /// A label value, or * for each value in turn.
    #[serde(skip_serializing_if = "is_default")]
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drain {
    /// True by default.
    pub enabled: Option<bool>,
    /// How long to wait once the pod shows as not Ready. By default that is 5 less its preStop sleep, and nothing if no Service selects it.
    pub seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PrePull {
    /// True by default.
    pub enabled: Option<bool>,
    /// Blocks where the pull cannot even be tried, as at a pod quota. False by default.
    pub required: Option<bool>,
}

impl PrePull {
    pub fn is_enabled(&self) -> bool {
        self.enabled.unwrap_or(true)
    }
}

impl Drain {
    /// For one pod, from when it shows as not Ready. Kubernetes would keep its containers for `at_least`.
    pub fn wait_for(
        &self,
        has_service: bool,
        at_least: SignedDuration,
        pre_stop_sleep: SignedDuration,
    ) -> SignedDuration {
        let wait = self.wait().unwrap_or_default();
        if self.seconds.is_some() {
            wait
        } else if has_service {
            (wait.max(at_least) - pre_stop_sleep).max(SignedDuration::ZERO)
        } else {
            SignedDuration::ZERO
        }
    }

    /// The longest that a pod waits. `None` when pods stay in service while they restart.
    pub fn wait(&self) -> Option<SignedDuration> {
        let seconds = self.seconds.unwrap_or(5);
        self.enabled.unwrap_or(true).then(|| SignedDuration::from_secs(seconds.into()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fallback {
    /// How long an in-place change may take, if the pod's own spec allows no more. 5m by default.
    pub after: Option<Duration>,
    /// Replace by default. InPlaceOnly implies Block.
    pub action: Option<FallbackAction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum FallbackAction {
    Replace,
    Block,
}

impl PolicySpec {
    /// How long an in-place change may take before its pod is replaced; `None` for ever.
    pub fn replace_after(&self) -> Option<SignedDuration> {
        let blocks =
            self.mode == Mode::InPlaceOnly || self.fallback.action == Some(FallbackAction::Block);
        (!blocks).then_some(self.fallback.wait())
    }
}

impl Fallback {
    pub fn wait(&self) -> SignedDuration {
        self.after.map_or(SignedDuration::from_mins(5), |after| after.0)
    }
}

impl UpdateStrategy {
    pub fn orders(&self) -> bool {
        !is_default(&self.priority_strategy) || !self.scatter_strategy.is_empty()
    }
}

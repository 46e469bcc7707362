//! The fields that make a release repeatable: canary steps, topology and hooks. Both resources have them.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amount, Analysis, CheckResult, Exec, HttpGet, Probe, duration::Duration, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Step {
    /// How many pods are upgraded by the end of this step: a count, or a percentage rounded up.
    #[serde(skip_serializing_if = "is_default")]
    pub upgrade: Option<Amount>,
    /// How long they must then stay ready, with no restart.
    #[serde(skip_serializing_if = "is_default")]
    pub soak: Option<Duration>,
    /// Waits for pitstop promote, after any soak.
    #[serde(skip_serializing_if = "is_default")]
    pub approval: bool,
}

/// Checks run only in a step. Where the user has listed none, they judge a first pod.
pub(super) fn effective_steps<'a>(listed: &'a [Step], analysis: &Analysis) -> &'a [Step] {
    const FIRST_POD: &[Step] =
        &[Step { upgrade: Some(Amount::Count(1)), soak: None, approval: false }];
    if listed.is_empty() && !analysis.checks.is_empty() { FIRST_POD } else { listed }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Topology {
    /// The node label whose values are the domains, such as topology.kubernetes.io/zone.
    #[serde(skip_serializing_if = "is_default")]
    pub node_label: String,
    /// These domains go first. The others follow alphabetically.
    #[serde(skip_serializing_if = "is_default")]
    pub order: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Hooks {
    /// An action that runs while the pod still serves. It cannot be a condition. With leader, it runs only on the leader, which must then step down.
    #[serde(skip_serializing_if = "is_default")]
    pub before_drain: Option<Hook>,
    /// Waited for after the drain, before any container stops.
    #[serde(skip_serializing_if = "is_default")]
    pub before_stop: Option<Hook>,
    /// Waited for once the pod is Ready again, before its turn ends.
    #[serde(skip_serializing_if = "is_default")]
    pub after_ready: Option<Hook>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Hook {
    /// Waits for a command to exit with 0. It needs the chart's value rights.exec.
    #[serde(skip_serializing_if = "is_default")]
    pub exec: Option<Exec>,
    /// Waits for a 2xx from the pod.
    #[serde(skip_serializing_if = "is_default")]
    pub http_get: Option<HttpGet>,
    /// Waits for this pod condition to turn True, in place of exec or httpGet.
    #[serde(skip_serializing_if = "is_default")]
    pub condition: Option<String>,
    /// After this the rollout is Blocked, and a pod that has not stopped goes back in service. 10m by default.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Block,
    Rollback,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RollbackWindow {
    /// How many of the versions before the last completed one, up to 10. 0 by default.
    #[serde(skip_serializing_if = "is_default")]
    pub revisions: u32,
}

impl RollbackWindow {
    pub const LONGEST: usize = 10;

    /// `earlier` has the versions before the last completed one, newest first.
    pub fn covers(self, earlier: &[String], target: &str) -> bool {
        earlier.iter().take(self.revisions as usize).any(|it| it == target)
    }

    /// That list once `new` has taken the place of `old`. Going back forgets the versions that were left, so that they
    /// are releases again.
    pub fn after(earlier: &[String], old: &str, new: &str) -> Vec<String> {
        match earlier.iter().position(|it| it == new) {
            Some(at) => earlier[at + 1..].to_vec(),
            None => [old.into()].iter().chain(earlier).take(Self::LONGEST).cloned().collect(),
        }
    }
}

impl Hooks {
    /// By their names in the spec, in the order in which they run.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, &Hook)> {
        let all = [
            ("beforeDrain", &self.before_drain),
            ("beforeStop", &self.before_stop),
            ("afterReady", &self.after_ready),
        ];
        all.into_iter().filter_map(|(name, hook)| Some((name, hook.as_ref()?)))
    }
}

impl Hook {
    pub fn probe(&self) -> Probe {
        Probe { exec: self.exec.clone(), http_get: self.http_get.clone() }
    }

    pub fn time_limit(&self) -> Duration {
        self.timeout.unwrap_or(Duration(SignedDuration::from_mins(10)))
    }
}

/// How far the rollout of one target has come through the steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct Stage {
    /// The version that is being released.
    pub target: String,
    /// A digest of its template, without the mark of kubectl rollout restart.
    #[serde(skip_serializing_if = "is_default")]
    pub digest: Option<String>,
    /// What pause and promote name. It is new even when an earlier template returns.
    #[serde(rename = "revision")]
    pub name: String,
    /// When this release began.
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// How many steps are behind it.
    pub passed: u32,
    /// The current step's soak, once that has begun.
    pub soak: Option<Soak>,
    /// The steps that it counts, so that an edit of the list loses none and passes none.
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Vec<Step>,
    /// The most pods that there were while a pause, a partition or a step kept one back.
    #[serde(skip_serializing_if = "is_default")]
    pub held_size: u32,
    /// As things stood when a hold that picks its pods, such as a selector, last kept one back.
    #[serde(skip_serializing_if = "is_default")]
    pub picked: Option<Picked>,
    /// Whether the policy's windows keep a pod back: Held or Passed.
    #[serde(skip_serializing_if = "is_default")]
    pub window: Option<super::WindowState>,
    /// The UIDs of the pods that led when they were last asked.
    #[serde(skip_serializing_if = "is_default")]
    pub leaders: Vec<String>,
    /// Set while Pitstop cannot tell which pod leads.
    #[serde(skip_serializing_if = "is_default")]
    pub leader_doubt: Option<Doubt>,
    /// The analysis so far.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<CheckResult>,
    /// Why the target is given up. The pods then go back to the last completed version, and stay there.
    #[serde(skip_serializing_if = "is_default")]
    pub aborted: Option<String>,
    /// The earlier releases that failed, newest first. One that is applied again stays stopped until it is retried.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_releases: Vec<FailedRelease>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FailedRelease {
    /// A digest of its template, without the mark of kubectl rollout restart.
    pub digest: String,
    /// Why it was given up, if it was.
    #[serde(skip_serializing_if = "is_default")]
    pub aborted: Option<String>,
    /// The checks that it failed.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<CheckResult>,
}

impl Stage {
    /// A hold has kept a pod back, and has not been lifted.
    pub fn is_held(&self) -> bool {
        self.held_size > 0 || self.picked.is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Picked {
    /// How many pods there were.
    pub size: u32,
    /// A digest of the selector.
    #[serde(skip_serializing_if = "is_default")]
    pub selector: Option<String>,
    /// Scaling has since removed the pods that it kept.
    #[serde(skip_serializing_if = "is_default")]
    pub scaled_away: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Count {
    /// How many.
    pub pods: u32,
    /// When they were counted.
    #[schemars(with = "String")]
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Soak {
    /// When it began, or last started over.
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// A digest of the upgraded pods' UIDs.
    pub pods: String,
    /// Their restarts in all, when it began.
    pub restarts: i64,
    /// The UID of a pod that has restarted since.
    pub crashed: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Doubt {
    /// When it arose.
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// What the pods have answered.
    pub why: String,
}

/// The words of `plan` and of the status.
mod words {
    use std::fmt::{Display, Formatter, Result};

    use super::{Hook, Step};

    impl Display for Step {
        fn fmt(&self, f: &mut Formatter<'_>) -> Result {
            self.upgrade.iter().try_for_each(|amount| write!(f, "upgrade {amount}"))?;
            self.soak.iter().try_for_each(|soak| write!(f, ", soak {soak}"))?;
            f.write_str(if self.approval { ", wait for approval" } else { "" })
        }
    }

    impl Display for Hook {
        fn fmt(&self, f: &mut Formatter<'_>) -> Result {
            match &self.condition {
                Some(condition) => write!(f, "the condition {condition:?}"),
                None => self.probe().fmt(f),
            }
        }
    }
}

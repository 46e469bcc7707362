//! Whether a pod can reach the target in place.

use std::{fmt, sync::Arc};

use serde_json::Value;

use super::classify::classify_beside;
use crate::{
    api::{Amount, Labels, Mode, marks::ALLOW_RECREATE},
    change::{Change, ChangeMode, Versions},
    snapshot::{WorkloadContext, with_restart_mark},
    template::Template,
    view::{Kind, OwnStrategy, is_balancer_gate},
};

pub const NO_GATE: &str = "they cannot be drained without the readiness gate that new pods get; set drain.enabled to false to restart them undrained";

#[derive(Clone, Debug, PartialEq)]
pub enum Method {
    InPlace(Arc<Change>),
    Replace(Arc<Cause>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Differences(Arc<Change>),
    UnknownRevision,
    RecreateStrategy,
    NoRightToCreateSets,
    SurgingDaemonSet,
    SingleReplica,
    StandInMightLead,
    NoUnavailability,
    /// With what shows it.
    Balancer(String),
    /// The path of a setting that a newer Kubernetes has.
    Unknown(String),
    DisruptionBudget(String),
    /// In place is not shown to end as a new pod would.
    NewPod(String),
    /// With the Service that would go on sending to a pod that has no readiness gate.
    NoGate(String),
    /// With why no puller could run.
    UntriedPull(String),
    /// This pod cannot take what others could.
    OwnState(String),
    /// Under `InPlaceIfFaster`, with why.
    Faster(String),
    /// In place has failed.
    Fallback(String),
}

impl Cause {
    /// The user has asked for new pods, so admission does not warn of them.
    pub fn is_asked_for(&self) -> bool {
        matches!(self, Self::Differences(it) if it.is_restart_request())
            || matches!(self, Self::Faster(_))
    }

    pub fn balancer_gate(gate: &str) -> Self {
        Self::Balancer(format!("readiness gate {gate:?}"))
    }
}

impl From<Cause> for Method {
    fn from(cause: Cause) -> Self {
        Self::Replace(cause.into())
    }
}

impl From<Arc<Change>> for Method {
    fn from(change: Arc<Change>) -> Self {
        if change.reasons.is_empty() {
            Self::InPlace(change)
        } else {
            Cause::Differences(change).into()
        }
    }
}

impl Method {
    pub fn in_place(&self) -> Option<&Change> {
        if let Self::InPlace(change) = self { Some(change) } else { None }
    }

    pub fn cause(&self) -> Option<&Cause> {
        if let Self::Replace(cause) = self { Some(cause) } else { None }
    }
}

impl WorkloadContext {
    /// How a pod made from `source` gets to `target`. `obstacle` is what its pods show that rules out a restart.
    pub fn method(&self, source: &Template, target: &Template, obstacle: Option<&Cause>) -> Method {
        self.method_of(self.change(source, target), obstacle)
    }

    pub fn method_of(&self, mut change: Change, obstacle: Option<&Cause>) -> Method {
        if let Some(init) = change.reruns.first().filter(|_| self.is_lone_recreate()) {
            change.notes.push(format!("init container {init:?} runs again while the old version still does, although the strategy is Recreate"));
        }
        let cause = self.native_cause(!change.restarts.is_empty(), obstacle);
        cause
            .filter(|_| change.reasons.is_empty())
            .map_or_else(|| Arc::new(change).into(), Method::from)
    }

    pub fn change(&self, old: &Template, new: &Template) -> Change {
        self.change_with(old, new, self.versions_between(old, new).as_ref())
    }

    pub fn change_with(
        &self,
        old: &Template,
        new: &Template,
        versions: Option<&Versions>,
    ) -> Change {
        // A restart of a template that was given up must not keep a pod from going back.
        let new =
            &if self.aborted().is_some() { with_restart_mark(new, Some(old)) } else { new.clone() };
        classify_beside(old, new, self.rules(), self.features, &self.injected(), versions)
    }

    /// An abort has nothing to restore in a pod of that revision.
    pub fn lacks_only_configuration(&self, revision: &str) -> bool {
        let (keys, target) = (self.aborted_checksums(), self.target_template());
        if keys.is_empty() {
            return false;
        }
        let of_target = |key: &str| target.json()["metadata"]["annotations"][key].clone();
        let checksums = Value::from_iter(keys.iter().map(|key| (key, of_target(key))));
        self.template(revision).is_some_and(|source| {
            let versions = self.versions_between(&source, target);
            let change =
                self.change_with(&source.with_annotations(checksums), target, versions.as_ref());
            change.mode() == ChangeMode::Unchanged
        })
    }

    /// Why a change that could go in place does not: it would add an outage that nobody asked for.
    pub fn native_cause(&self, restarts: bool, obstacle: Option<&Cause>) -> Option<Cause> {
        let workload = &self.workload;
        let own = self.policy.as_ref().and_then(|it| it.spec.update_strategy.max_unavailable);
        let unasked = restarts
            && workload.kind == Kind::Deployment
            && workload.strategy != OwnStrategy::Recreate
            && own.is_none_or(Amount::is_zero)
            && self.stand_in_surge() == 0;
        match workload.strategy {
            _ if let Some(path) = &workload.unknown => Some(Cause::Unknown(path.clone())),
            _ if self.rolls_whole() && self.is_lone_recreate() => Some(Cause::NoRightToCreateSets),
            _ if self.rolls_whole() => Some(Cause::RecreateStrategy),
            _ if workload.surges_per_node() => Some(Cause::SurgingDaemonSet),
            _ if unasked && self.has_leader() && self.max_unavailable_with_surge() == 0 => {
                Some(Cause::StandInMightLead)
            }
            _ if unasked && workload.replicas == 1 => Some(Cause::SingleReplica),
            OwnStrategy::Rolling { max_unavailable: its, .. } if unasked && its.is_zero() => {
                Some(Cause::NoUnavailability)
            }
            _ if !restarts => None,
            _ => {
                let gate = || workload.template.readiness_gates().find(|it| is_balancer_gate(it));
                let cause = obstacle.cloned().or_else(|| gate().map(Cause::balancer_gate));
                let cause = cause.or_else(|| self.balancer_of(&workload.pod_labels));
                // The hook is how such a pod is drained.
                cause.filter(|it| !(matches!(it, Cause::Balancer(_)) && self.runs_before_stop()))
            }
        }
    }

    /// By the Services and Ingresses.
    pub fn balancer_of(&self, pod_labels: &Labels) -> Option<Cause> {
        Some(Cause::Balancer(self.balancers.ignoring_ready(pod_labels)?.to_string()))
    }

    /// Why a pod that was replaced for that cause could not be taken back.
    pub fn no_way_back(&self, cause: &Cause) -> Option<&'static str> {
        let workload = &self.workload;
        let is_fixed = matches!(cause, Cause::Differences(change) if !change.can_be_restored(workload.kind))
            || *cause == Cause::UnknownRevision
            || workload.surges_per_node()
            || workload.strategy == OwnStrategy::OnDelete;
        if self.rolls_whole() {
            Some("it does not roll pod by pod")
        } else if workload.kind != Kind::Deployment && is_fixed {
            Some("its controller makes every new pod from the current template")
        } else {
            None
        }
    }

    /// `InPlaceOnly` stands in the way of replacing pods for this cause.
    pub fn forbids(&self, cause: &Cause) -> bool {
        let in_place_only =
            self.policy.as_ref().is_some_and(|it| it.spec.mode == Mode::InPlaceOnly);

        let overridden =
            || self.workload.allowed_recreate == Some(self.workload.template.fingerprint());
        in_place_only && !cause.is_asked_for() && !overridden()
    }
}

pub fn drain_is_off(service: impl fmt::Display) -> String {
    format!(
        "drain.enabled is false, so {service} goes on sending to a pod while it restarts, and requests fail that a rolling update would keep"
    )
}

pub fn forbidden(context: &WorkloadContext, cause: &Cause) -> String {
    let (governor, template) = (context.governor(), context.workload.template.fingerprint());
    let how = format!("to allow that once, annotate the workload with {ALLOW_RECREATE}={template}");
    format!("{governor} is InPlaceOnly, and pods would be recreated because {cause}; {how}")
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const OPT_IN: &str =
            "set maxUnavailable in the policy to accept that, or maxSurge for a stand-in";
        match self {
            Self::Differences(change) => {
                change.reasons.iter().take(1).try_for_each(|first| first.fmt(f))?;
                match change.reasons.len() {
                    0 | 1 => Ok(()),
                    count => write!(f, " (and {} more)", count - 1),
                }
            }
            Self::UnknownRevision => f.write_str("the template that they came from is gone"),
            Self::StandInMightLead => f.write_str("no pod may be down, and a stand-in could come to lead; set maxUnavailable in the policy to keep the pods"),
            Self::RecreateStrategy => f.write_str("the workload's strategy is Recreate"),
            Self::NoRightToCreateSets => f.write_str(
                "the workload's strategy is Recreate, and its one pod goes in place only with the chart's value rights.createReplicaSets",
            ),
            Self::Unknown(path) => write!(f, "Pitstop does not know what {path} does"),
            Self::SurgingDaemonSet => {
                f.write_str("the DaemonSet has a maxSurge, and a restart cannot surge")
            }
            Self::SingleReplica => {
                write!(f, "restarting the only replica would be an outage; {OPT_IN}")
            }
            Self::NoUnavailability => {
                let why = "the Deployment's maxUnavailable is 0, and a restart takes a pod down";
                write!(f, "{why}; {OPT_IN}")
            }
            Self::Balancer(sign) => write!(
                f,
                "they cannot be drained: their load balancer ignores Ready ({sign}), and no beforeStop hook waits for it"
            ),
            Self::DisruptionBudget(name) => {
                write!(f, "PodDisruptionBudget {name:?} allows no disruption even at full health")
            }
            Self::NoGate(service) => write!(f, "{service} sends to them, and {NO_GATE}"),
            Self::UntriedPull(why) => write!(f, "pre-pull could not be tried: {why}"),
            Self::NewPod(why) | Self::OwnState(why) | Self::Faster(why) | Self::Fallback(why) => f.write_str(why),
        }
    }
}

//! Whether a pod can reach the target in place.

use std::fmt;

use crate::{
    api::{
        Amount, DrivenBy, Labels, Mode, OnFailure, PolicySpec, is_default, marks::ALLOW_RECREATE,
    },
    change::{Change, ChangeMode, NewValue, classify},
    rollout::engine::record,
    snapshot::{WorkloadContext, with_restart_mark},
    template::Template,
    view::{Clock, Container, Kind, OwnStrategy, Pod, is_balancer_gate},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Method {
    InPlace(Change),
    Replace(Cause),
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a Method has room for a Change anyway")]
pub enum Cause {
    Differences(Change),
    UnknownRevision,
    RecreateStrategy,
    NoRightToCreateSets,
    SurgingDaemonSet,
    SingleReplica,
    NoUnavailability,
    /// With what shows it.
    Balancer(String),
    /// The path of a setting that a newer Kubernetes has.
    Unknown(String),
    DisruptionBudget(String),
    /// In place is not shown to end as a new pod would.
    NewPod(String),
    /// With why no puller could run.
    UntriedPull(String),
    /// This pod cannot take what others could.
    OwnState(String),
    /// In place has failed.
    Fallback(String),
}

impl Cause {
    pub fn balancer_gate(gate: &str) -> Self {
        Self::Balancer(format!("readiness gate {gate:?}"))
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
        let mut change = self.change(source, target);
        if let Some(init) = change.reruns.first().filter(|_| self.is_lone_recreate()) {
            change.notes.push(format!("init container {init:?} runs again while the old version still does, although the strategy is Recreate"));
        }
        if change.mode() == ChangeMode::Recreate {
            return Method::Replace(Cause::Differences(change));
        }
        match self.native_cause(!change.restarts.is_empty(), obstacle) {
            Some(cause) => Method::Replace(cause),
            None => Method::InPlace(change),
        }
    }

    pub fn change(&self, old: &Template, new: &Template) -> Change {
        // A restart of a template that was given up must not keep a pod from going back.
        let new =
            &if self.aborted().is_some() { with_restart_mark(new, Some(old)) } else { new.clone() };
        classify(old, new, self.rules(), self.features)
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

    /// Why this pod cannot take the values of `change`.
    pub fn unprepared(&self, pod: &Pod, change: &Change) -> Option<Cause> {
        let pending = pod.record.as_ref().filter(|_| pod.is_in_flight());
        for value @ NewValue { container, slot, old, new } in &change.values {
            let is_pending =
                || pending.is_some_and(|it| it.values_left.contains(&slot.annotation(container)));
            let can_take = |Container { settings, .. }: &Container| {
                settings.is_prepared(slot)
                    && (settings.has_value(slot, old)
                        || settings.has_value(slot, new)
                        || is_pending())
            };
            if !pod.container(container).is_some_and(can_take) && !self.claims_value(pod, value) {
                return Some(Cause::OwnState(format!(
                    "the pod was not prepared for a new {} of container {container:?}; only those that are created under the rule are",
                    slot.path()
                )));
            }
        }
        None
    }

    /// Why this pod cannot take the restarts and values of `change`.
    pub fn unfit(&self, pod: &Pod, change: &Change, clock: &Clock) -> Option<Cause> {
        let pulls = self.policy.as_ref().is_some_and(|it| it.spec.pre_pull.is_enabled());
        let unproven = |it: &Container| {
            (!pulls && pod.has_foreign_digest(it)).then(|| record::unproven_digest(it))
        };
        let obstacle = |it| record::restart(pod, it, clock).obstacle().or(unproven(it));
        let by_image = || keeping_their_image(pod, change).find_map(obstacle).map(Cause::OwnState);
        self.unprepared(pod, change).or_else(by_image)
    }

    /// How many stand-ins a Deployment may have. By default it has its own surge, where that is all that keeps it at
    /// full strength.
    pub fn stand_in_surge(&self) -> usize {
        let (workload, Some(policy)) = (&self.workload, &self.policy) else { return 0 };
        let strategy = &policy.spec.update_strategy;
        let rolls = workload.kind == Kind::Deployment && workload.strategy != OwnStrategy::Recreate;
        let is_at_full_strength = strategy.max_unavailable.is_none()
            && workload.replicas > 1
            && workload.max_unavailable() == 0;
        match strategy.max_surge {
            _ if !rolls || self.is_manual() => 0,
            Some(amount) => amount.rounded_up(workload.replicas.max(1)),
            None if is_at_full_strength => workload.max_surge(),
            None => 0,
        }
    }

    /// For replacing pods. A policy that lets none go down lends its own to a workload that has none.
    pub fn max_surge(&self) -> usize {
        match self.workload.max_surge() {
            0 if self.max_unavailable_with_surge() == 0 => self.stand_in_surge(),
            own => own,
        }
    }

    /// Why a pod that was replaced for that cause could not be taken back.
    pub fn no_way_back(&self, cause: &Cause) -> Option<&'static str> {
        let workload = &self.workload;
        let is_fixed = matches!(cause, Cause::Differences(change) if !change.can_be_restored())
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
        let requested = matches!(cause, Cause::Differences(change) if change.is_restart_request());
        let overridden =
            || self.workload.allowed_recreate == Some(self.workload.template.fingerprint());
        in_place_only && !requested && !overridden()
    }

    /// The user has asked for something that Kubernetes would not keep to while it replaces pods.
    pub fn steers_replacements(&self, is_rollback: bool) -> bool {
        let on_failure = self.policy.as_ref().map(|it| it.spec.on_failure);
        self.holds_or_orders(is_rollback)
            || (on_failure == Some(OnFailure::Rollback)
                && self.workload.strategy != OwnStrategy::Recreate)
    }

    /// The user has a say in which pod gets the release when.
    pub fn holds_or_orders(&self, is_rollback: bool) -> bool {
        let Some(policy) = &self.policy else { return false };
        let strategy = &policy.spec.update_strategy;
        // Kubernetes would scale both versions of a paused Deployment, so a rollout is not handed over then.
        let is_paused_midway = self.workload.paused && self.stored_driven_by() == DrivenBy::Pitstop;
        let is_stopped = || self.is_manual() || self.is_paused_by_hand() || is_paused_midway;
        match self.workload.strategy {
            OwnStrategy::OnDelete => true,
            OwnStrategy::Recreate => {
                is_stopped() || ((strategy.holds() || self.has_steps_left()) && !is_rollback)
            }
            OwnStrategy::Rolling { .. } => {
                let PolicySpec { topology, hooks, .. } = &policy.spec;
                let is_staged = !policy.spec.effective_steps().is_empty()
                    || topology.is_some()
                    || !is_default(hooks);
                is_stopped()
                    || strategy.holds()
                    || strategy.orders()
                    || is_staged
                    || policy.spec.workload_order.is_some()
            }
        }
    }
}

pub fn keeping_their_image<'a>(
    pod: &'a Pod,
    change: &Change,
) -> impl Iterator<Item = &'a Container> {
    let names = change.rereads.iter().filter(|name| !change.images.contains(name));
    names.filter_map(|name| pod.container(name))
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
            Self::UntriedPull(why) => write!(f, "pre-pull could not be tried: {why}"),
            Self::NewPod(why) | Self::OwnState(why) | Self::Fallback(why) => f.write_str(why),
        }
    }
}

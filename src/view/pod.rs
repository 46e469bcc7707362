use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use arcstr::ArcStr;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::{Copies, Injected, Meta, Owner, Record, Settings, Turn};
use crate::{
    api::{Labels, QosClass, marks},
    strategy::{PodPhase, Ranked, Vitals},
    template::{LISTS, Quantity, ResourceKey, Resources, Role, has_foreign_digest, plain_image},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub meta: Meta,
    /// Where the pod runs, or the one node that it is waiting for.
    pub node: Option<ArcStr>,
    pub scheduled: bool,
    pub phase: PodPhase,
    /// Absent on the host's network, where it would be the node's.
    pub own_ip: Option<IpAddr>,
    pub always_restarts: bool,
    pub termination_grace: SignedDuration,
    /// It has `activeDeadlineSeconds`.
    pub has_deadline: bool,
    /// Init containers first.
    pub containers: Box<[Container]>,
    /// What else of its spec decides how a change reaches those, as JSON.
    pub outline: Option<ArcStr>,
    /// Pitstop's ephemeral containers, oldest first.
    pub reruns: Box<[Rerun]>,
    pub ready: bool,
    pub ready_since: Option<Timestamp>,
    /// Nothing keeps the pod from being Ready, except perhaps Pitstop's gate.
    pub healthy: bool,
    /// It is not Ready only because it does not lead, and a plan takes it for Ready.
    pub is_standby: bool,
    /// When this process first saw the pod out of service. The node's clock would not do for a drain.
    pub seen_unready: Option<Timestamp>,
    /// The times in its status that another machine's clock had wrong, each with when this process first saw it.
    pub corrected_times: Box<[(Timestamp, Timestamp)]>,
    pub gate: Gate,
    /// The readiness gate of a load balancer that ignores Ready.
    pub balancer: Option<ArcStr>,
    /// Those that a hook may be waiting for.
    pub true_conditions: Box<[TrueCondition]>,
    /// The TCP ports that its containers declare.
    pub ports: Arc<[Port]>,
    pub pull_secrets: Arc<[String]>,
    pub qos_class: Option<QosClass>,
    pub turn: Option<Box<Turn>>,
    pub record: Option<Box<Record>>,
    pub copies: Option<Box<Copies>>,
    /// It is not scheduled until those are written.
    pub awaits_copies: bool,
    /// The kubelet has taken up the current spec. Before Kubernetes 1.34 it never says so.
    pub spec_observed: bool,
    /// Why the kubelet cannot finish a resize.
    pub resize_trouble: Option<ArcStr>,
    /// Kubernetes has marked the pod for eviction or clean-up.
    pub disrupted: bool,
    /// A SidecarUpgrade may touch it, though an operator controls it.
    pub is_allowed: bool,
    /// The rollout whose image puller it is.
    pub pulls_for: Option<Box<Owner>>,
    /// The text of the annotation that tells of injected containers.
    pub injected: Option<ArcStr>,
    pub sidecar_sets: Box<[SidecarSetHash]>,
    /// A JSON patch must create these before it adds to them.
    pub has_annotations: bool,
    pub has_readiness_gates: bool,
}

/// A run of an init container in a pod that was running already.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rerun {
    pub name: ArcStr,
    pub started: Option<Timestamp>,
    /// Its exit code, and when.
    pub exit: Option<(i32, Timestamp)>,
    /// Why it does not start.
    pub trouble: Option<ArcStr>,
}

/// Its number and its name.
pub type Port = (u16, String);

#[derive(Clone, Debug, PartialEq)]
pub struct TrueCondition {
    pub name: String,
    pub since: Option<Timestamp>,
}

/// The version of an OpenKruise SidecarSet that a pod has.
#[derive(Clone, Debug, PartialEq)]
pub struct SidecarSetHash {
    pub name: String,
    pub hash: String,
    pub without_image: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Gate {
    /// The pod was created without it.
    #[default]
    Absent,
    Unset,
    Open,
    Closed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    pub name: ArcStr,
    pub role: Role,
    /// Its place in its own list of the spec.
    pub index: usize,
    pub image: ArcStr,
    pub resources: Arc<Resources>,
    /// What else of its spec decides how a change reaches it, as JSON. Most containers have nothing of the kind.
    pub outline: Option<ArcStr>,
    pub configuration: ConfigurationUse,
    /// Its `imagePullPolicy`, which admission may have set.
    pub pulls_always: bool,
    /// Whether it has `resources.requests` and `resources.limits`, which a JSON patch must know.
    pub has_bounds: [bool; 2],
    pub settings: Arc<Settings>,
    pub has_readiness_probe: bool,
    /// The seconds that its readiness probe takes to notice a failure.
    pub time_to_fail: u32,
    /// How long its startup probe lets it take.
    pub startup_allowance: Option<SignedDuration>,
    /// The seconds for which its other probes leave it alone.
    pub probe_delay: u32,
    /// The seconds that its `preStop` sleeps for.
    pub pre_stop_sleep: u32,
    pub state: ContainerState,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerState {
    pub id: Option<ArcStr>,
    pub image: ArcStr,
    pub image_id: Option<ArcStr>,
    pub running_since: Option<Timestamp>,
    pub ready: bool,
    pub restarts: u32,
    /// Such as `CrashLoopBackOff` or `ErrImagePull`.
    pub trouble: Option<ArcStr>,
    /// The kubelet's words on that.
    pub detail: Option<ArcStr>,
    /// It waits for the init containers.
    pub initializing: bool,
    pub resources: Option<Arc<Resources>>,
}

/// How a container reads ConfigMaps and Secrets.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ConfigurationUse {
    #[default]
    None,
    /// The kubelet keeps its files up to date.
    Mounted,
    /// By a variable, by `subPath`, or as an init container.
    AtStart,
}

pub fn is_balancer_gate(condition: &str) -> bool {
    let prefixes = ["elbv2.k8s.aws/", "alb.ingress.k8s.aws/", "eks.amazonaws.com/"];
    condition
        .strip_prefix("target-health.")
        .is_some_and(|rest| prefixes.iter().any(|it| rest.starts_with(it)))
        || condition == "cloud.google.com/load-balancer-neg-ready"
}

impl Container {
    /// Its image is that one, however Pitstop has spelt it for a restart.
    pub fn has_image(&self, image: &str) -> bool {
        self.image == image || plain_image(&self.image) == image
    }
}

impl Pod {
    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| container.name == name)
    }

    /// The containers that run for as long as the pod does.
    pub fn long_running_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.role != Role::Init)
    }

    pub fn long_running_container(&self, name: &str) -> Option<&Container> {
        self.long_running_containers().find(|container| container.name == name)
    }

    /// How long all of the containers that `stop` go on serving once they are told to.
    pub fn pre_stop_sleep(&self, stop: impl Fn(&str) -> bool) -> SignedDuration {
        let sleeps =
            self.long_running_containers().filter(|it| stop(&it.name)).map(|it| it.pre_stop_sleep);
        SignedDuration::from_secs(sleeps.min().unwrap_or(0).into()).min(self.termination_grace)
    }

    /// Only a pull can show that the container's own repository has its digest too.
    pub fn has_foreign_digest(&self, Container { name, image, state, .. }: &Container) -> bool {
        // Just after a patch, the status is still about the image before.
        let replaced = self.record.as_ref().and_then(|record| record.runs.replaced.get(name));
        let is_behind = replaced.is_some_and(|old| old.id == state.id && old.image != *image);
        !is_behind && has_foreign_digest(image, state.image_id.as_deref())
    }

    /// The kubelet has accepted a resize and fails to apply it, as when a container uses more memory than its new
    /// limit. But each container that lacks it is being restarted, and starts with what was accepted.
    pub fn resizes_by_restart(&self) -> bool {
        let has_failed = self.resize_trouble.as_ref().is_some_and(|it| it.starts_with("Error"));
        let Some(record) = self.record.as_ref().filter(|_| has_failed) else { return false };
        let is_restarting = |Container { name, state, .. }: &Container| {
            record.left.images.contains(&**name)
                || record.left.rereads.contains(&**name)
                || record
                    .runs
                    .replaced
                    .get(name)
                    .is_some_and(|old| old.id == state.id || !state.ready)
        };
        let lacks_it =
            |it: &&Container| it.state.resources.as_ref().is_some_and(|has| *has != it.resources);
        self.long_running_containers().any(is_restarting)
            && self.long_running_containers().filter(lacks_it).all(is_restarting)
    }

    /// By container.
    pub fn injections(&self) -> BTreeMap<String, Injected> {
        self.injected.as_ref().and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default()
    }

    /// Its spec, as far as that decides how new images and resources reach its containers.
    pub fn as_template(&self) -> Value {
        let parse = |text: &Option<ArcStr>| {
            text.as_ref().and_then(|it| it.parse().ok()).unwrap_or(json!({}))
        };
        let mut spec = parse(&self.outline);
        for list in LISTS {
            let containers = self.containers.iter().filter(|it| it.role.list() == list);
            spec[list] = containers
                .map(|it| {
                    let mut json = parse(&it.outline);
                    (json["name"], json["image"]) = (json!(it.name), json!(plain_image(&it.image)));
                    json["imagePullPolicy"] =
                        if it.pulls_always { "Always" } else { "IfNotPresent" }.into();
                    for key in ResourceKey::ALL {
                        json["resources"][key.bound()][key.resource()] =
                            it.resources.get(key).map(Quantity::canonical).into();
                    }
                    json
                })
                .collect();
        }
        json!({"spec": spec})
    }

    /// The namespace and the node, which is what a pull is for.
    pub fn pull_key(&self) -> Option<String> {
        let node = self.node.as_deref().filter(|_| self.scheduled)?;
        Some(format!("{}/{node}", self.meta.namespace))
    }

    pub fn sidecar_set(&self, name: &str) -> Option<&SidecarSetHash> {
        self.sidecar_sets.iter().find(|it| it.name == name)
    }

    /// With its namespace, unless that is `within`.
    pub fn qualified_name(&self, within: &str) -> String {
        let Meta { namespace, name, .. } = &self.meta;
        if namespace == within { name.clone() } else { format!("{namespace}/{name}") }
    }

    pub fn is_running(&self) -> bool {
        self.long_running_containers().all(|it| it.state.running_since.is_some())
    }

    /// As its controller and its PodDisruptionBudgets see it.
    pub fn is_really_ready(&self) -> bool {
        self.ready && !self.is_standby
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    pub fn is_live(&self) -> bool {
        !self.meta.terminating && !self.is_finished()
    }

    pub fn is_in_a_set(&self) -> bool {
        self.meta.owner.as_ref().is_some_and(|it| it.kind == "ReplicaSet")
    }

    pub fn is_in_flight(&self) -> bool {
        self.meta.labels.contains_key(marks::IN_FLIGHT)
    }

    pub fn has_stale_checksums(&self) -> bool {
        self.record.as_ref().is_some_and(|record| !record.unlike.stale_checksums.is_empty())
    }

    /// It reads its ConfigMaps from copies of its own.
    pub fn is_versioned(&self) -> bool {
        self.copies.as_ref().is_some_and(|it| !it.config_maps.is_empty())
    }

    pub fn is_ignored(&self) -> bool {
        self.meta.label(marks::IGNORE) == Some("true")
    }

    pub fn open_turn(&self) -> Option<&Turn> {
        self.turn.as_deref().filter(|turn| turn.open)
    }

    /// An open turn in the workload's own rollout.
    pub fn own_turn(&self) -> Option<&Turn> {
        self.open_turn().filter(|turn| turn.sidecar.is_none())
    }

    pub fn has_ended(&self, serial: u32) -> bool {
        self.turn
            .as_ref()
            .is_some_and(|turn| turn.serial > serial || (turn.serial == serial && !turn.open))
    }

    /// The serial of its open turn, or of the one that it would get.
    pub fn next_serial(&self) -> u32 {
        self.turn.as_ref().map_or(1, |turn| turn.serial.saturating_add((!turn.open).into()))
    }

    pub fn vitals(&self) -> Vitals {
        let Self { scheduled, phase, ready, ready_since, .. } = *self;
        Vitals {
            scheduled,
            phase,
            ready,
            ready_since,
            restarts: self.restarts(),
            created: self.meta.created,
        }
    }

    pub fn ordinal(&self) -> Option<u32> {
        self.meta.name.rsplit_once('-')?.1.parse().ok()
    }

    pub fn restarts(&self) -> u32 {
        self.long_running_containers().map(|container| container.state.restarts).max().unwrap_or(0)
    }

    /// The restarts that no upgrade accounts for. It is one short between a patch and the restart that follows.
    pub fn crashes(&self) -> i64 {
        let all =
            self.long_running_containers().map(|container| i64::from(container.state.restarts));
        let upgrades = self.record.iter().flat_map(|record| record.runs.restarts.values());
        all.sum::<i64>() - upgrades.map(|count| i64::from(*count)).sum::<i64>()
    }

    /// From the start of its open turn until it was Ready again, if that turn restarted a container.
    pub fn time_down(&self) -> Option<SignedDuration> {
        let (turn, record) = self.open_turn().zip(self.record.as_ref())?;
        let restarted = record.turn == turn.serial && (record.disruptive || turn.sidecar.is_some());
        let starts =
            self.long_running_containers().filter_map(|container| container.state.running_since);
        let back = starts.chain(self.ready_since).max()?;
        (restarted && self.ready).then(|| back.duration_since(turn.since))
    }

    pub fn port(&self, wanted: &IntOrString) -> Option<u16> {
        let declared = self.ports.iter().find(|(number, name)| match wanted {
            IntOrString::Int(wanted) => i32::from(*number) == *wanted,
            IntOrString::String(wanted) => name == wanted,
        });
        declared.map(|(number, _)| *number)
    }

    pub fn trouble(&self) -> Option<(&str, &str)> {
        self.containers.iter().find_map(|it| Some((it.name.as_str(), it.state.trouble.as_deref()?)))
    }
}

impl Ranked for Pod {
    fn labels(&self) -> &Labels {
        &self.meta.labels
    }

    fn vitals(&self) -> Vitals {
        self.vitals()
    }

    fn ordinal(&self) -> Option<u32> {
        self.ordinal()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_resize_that_was_accepted_is_left_to_the_restart_of_those_that_lack_it() {
        let resizes = |condition: &str, reason: &str, restarting: &[&str]| {
            let limited =
                |name, memory| json!({"name": name, "resources": {"limits": {"memory": memory}}});
            let pod = json!({
                "metadata": {"annotations": {marks::RECORD: json!({"imagesLeft": restarting}).to_string()}},
                "spec": {"containers": [limited("app", "32Mi"), limited("logs", "64Mi")]},
                "status": {
                    "conditions": [{"type": condition, "status": "True", "reason": reason}],
                    "containerStatuses": [limited("app", "64Mi"), limited("logs", "64Mi")],
                },
            });
            serde_json::from_value::<Pod>(pod).unwrap().resizes_by_restart()
        };
        assert!(resizes("PodResizeInProgress", "Error", &["app"]));
        assert!(!resizes("PodResizeInProgress", "Error", &["logs"]));
        assert!(!resizes("PodResizeInProgress", "Error", &[]));
        assert!(!resizes("PodResizePending", "Deferred", &["app"]));
    }
}

//! A pod's JSON, as far as Pitstop reads it.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use arcstr::ArcStr;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::Value;

use super::{
    Container, ContainerState, Copies, Digests, Gate, Meta, Pod, Rerun, Settings, SidecarSetHash,
    TrueCondition, Turn, Variable, is_balancer_gate,
    meta::{WireCondition, WireMeta},
    outline::{Mount, Volume, Volumes},
    placement::Affinity,
    pre_stop::Lifecycle,
    rollout_spec,
};
use crate::{
    api::{QosClass, marks},
    strategy::PodPhase,
    template::{Amounts, Resources, Role},
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct WirePod {
    metadata: WireMeta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    node_name: ArcStr,
    affinity: Affinity,
    host_network: bool,
    restart_policy: Option<String>,
    termination_grace_period_seconds: Option<i64>,
    readiness_gates: Vec<ReadinessGate>,
    scheduling_gates: Vec<Named>,
    init_containers: Vec<ContainerSpec>,
    containers: Vec<ContainerSpec>,
    ephemeral_containers: Vec<Named>,
    active_deadline_seconds: Option<i64>,
    image_pull_secrets: Vec<Named>,
    volumes: Vec<Volume>,
    resources: Value,
    os: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReadinessGate {
    condition_type: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerSpec {
    name: ArcStr,
    image: ArcStr,
    image_pull_policy: String,
    restart_policy: Value,
    restart_policy_rules: Value,
    resources: Bounds,
    resize_policy: Value,
    ports: Vec<Port>,
    command: Vec<String>,
    args: Vec<String>,
    env: Vec<Variable>,
    env_from: Vec<IgnoredAny>,
    volume_mounts: Vec<Mount>,
    readiness_probe: Option<Probe>,
    liveness_probe: Option<Probe>,
    startup_probe: Option<Probe>,
    lifecycle: Option<Lifecycle>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Port {
    name: String,
    container_port: i32,
    protocol: Option<String>,
}

#[derive(Default, Deserialize)]
struct Bounds {
    requests: Option<Amounts>,
    limits: Option<Amounts>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Probe {
    initial_delay_seconds: Option<u32>,
    period_seconds: Option<u32>,
    success_threshold: Option<u32>,
    failure_threshold: Option<u32>,
}

impl Probe {
    /// The seconds that so many tries take.
    fn time_for(&self, tries: u32) -> u32 {
        let probing = self.period_seconds.unwrap_or(10).saturating_mul(tries);
        probing.saturating_add(self.initial_delay_seconds.unwrap_or(0))
    }

    fn time_to_fail(&self) -> u32 {
        let tries = self.failure_threshold.unwrap_or(3);
        self.period_seconds.unwrap_or(10).saturating_mul(tries)
    }

    fn time_to_pass(&self) -> u32 {
        self.time_for(self.success_threshold.unwrap_or(1).saturating_sub(1))
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    phase: PodPhase,
    #[serde(rename = "podIP")]
    pod_ip: String,
    qos_class: Option<QosClass>,
    observed_generation: i64,
    conditions: Vec<WireCondition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerStatus {
    name: String,
    #[serde(rename = "containerID")]
    id: ArcStr,
    image: ArcStr,
    #[serde(rename = "imageID")]
    image_id: ArcStr,
    state: State,
    ready: bool,
    restart_count: u32,
    resources: Option<Arc<Resources>>,
}

#[derive(Default, Deserialize)]
struct State {
    running: Option<Running>,
    waiting: Option<Stopped>,
    terminated: Option<Stopped>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Running {
    started_at: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Stopped {
    exit_code: i32,
    finished_at: Option<Timestamp>,
    reason: ArcStr,
    message: ArcStr,
}

fn non_empty(text: ArcStr) -> Option<ArcStr> {
    Some(text).filter(|text| !text.is_empty())
}

/// Capped, so that adding it to a time cannot overflow.
fn seconds(count: i64) -> SignedDuration {
    SignedDuration::from_secs(count.clamp(0, u32::MAX.into()))
}

impl ContainerStatus {
    fn take_state(&mut self) -> ContainerState {
        let name = mem::take(&mut self.name);
        let status = mem::replace(self, Self { name, ..Self::default() });
        let detail = status.state.waiting.as_ref().and_then(|it| non_empty(it.message.clone()));
        let stopped = status.state.waiting.or(status.state.terminated).map(|it| it.reason);
        let harmless = ["", "ContainerCreating", "PodInitializing", "Completed"];
        ContainerState {
            id: non_empty(status.id),
            image: status.image,
            image_id: non_empty(status.image_id),
            running_since: status.state.running.map(|it| it.started_at.unwrap_or_default()),
            ready: status.ready,
            restarts: status.restart_count,
            detail,
            initializing: stopped.as_deref() == Some("PodInitializing"),
            trouble: stopped.filter(|reason| !harmless.contains(&reason.as_str())),
            resources: status.resources,
        }
    }
}

fn containers<'a>(
    specs: Vec<ContainerSpec>,
    mut statuses: Vec<ContainerStatus>,
    in_init_list: bool,
    copies: Option<&'a Copies>,
    annotations: &'a Digests,
    volumes: &'a Volumes,
) -> impl Iterator<Item = Container> + 'a {
    statuses.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    specs.into_iter().enumerate().map(move |(index, spec)| {
        let status = statuses.binary_search_by(|status| (*status.name).cmp(&spec.name)).ok();
        let probes = spec.readiness_probe.iter().chain(&spec.liveness_probe);
        let (role, mounts) =
            (Role::of(in_init_list, spec.restart_policy.as_str()), &spec.volume_mounts);
        let copy = copies.and_then(|it| it.values.get(&*spec.name));
        let policies = [
            ("restartPolicy", spec.restart_policy),
            ("restartPolicyRules", spec.restart_policy_rules),
            ("resizePolicy", spec.resize_policy),
        ];
        Container {
            role,
            outline: volumes.container_outline(policies, &spec.env, mounts),
            configuration: volumes.configuration_use(
                role,
                spec.env_from.len() > usize::from(copy.is_some()),
                &spec.env,
                mounts,
            ),
            name: spec.name,
            index,
            image: spec.image,
            resources: Arc::new(Resources {
                requests: spec.resources.requests.unwrap_or_default(),
                limits: spec.resources.limits.unwrap_or_default(),
            }),
            has_bounds: [spec.resources.requests.is_some(), spec.resources.limits.is_some()],
            pulls_always: spec.image_pull_policy == "Always",
            settings: Settings::new(&spec.command, &spec.args, spec.env, copy, annotations).into(),
            has_readiness_probe: spec.readiness_probe.is_some(),
            time_to_fail: spec.readiness_probe.as_ref().map_or(0, Probe::time_to_fail),
            startup_allowance: spec
                .startup_probe
                .map(|probe| seconds(probe.time_for(probe.failure_threshold.unwrap_or(3)).into())),
            probe_delay: probes.map(Probe::time_to_pass).max().unwrap_or(0),
            pre_stop_sleep: spec.lifecycle.and_then(|it| it.pre_stop_sleep()).unwrap_or(0),
            state: status.map(|at| statuses[at].take_state()).unwrap_or_default(),
        }
    })
}

fn reruns(specs: &[Named], statuses: Vec<ContainerStatus>) -> Box<[Rerun]> {
    let mut by_name = BTreeMap::from_iter(statuses.into_iter().map(|it| (it.name.clone(), it)));
    let own = specs.iter().filter(|it| it.name.starts_with(marks::RERUN_PREFIX));
    let read = |Named { name }: &Named| {
        let mut status = by_name.remove(name).unwrap_or_default();
        let ended = status.state.terminated.as_ref();
        let exit = ended.map(|it| (it.exit_code, it.finished_at.unwrap_or_default()));
        let ContainerState { running_since: started, trouble, .. } = status.take_state();
        Rerun { name: name.into(), started, exit, trouble }
    };
    let mut reruns: Box<[Rerun]> = own.map(read).collect();
    // A strategic merge need not keep the list's order, so each name has its number.
    reruns.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
    reruns
}

fn sidecar_sets(metadata: &WireMeta) -> Box<[SidecarSetHash]> {
    #[derive(Deserialize)]
    struct Entry {
        #[serde(default)]
        hash: String,
    }
    let entries = |key| metadata.parsed::<BTreeMap<String, Entry>>(key).unwrap_or_default();
    let mut rest = entries(marks::SIDECAR_SET_HASH_WITHOUT_IMAGE);
    let hashes = entries(marks::SIDECAR_SET_HASH).into_iter().map(|(name, Entry { hash })| {
        SidecarSetHash { without_image: rest.remove(&name).map(|it| it.hash), name, hash }
    });
    hashes.collect()
}

impl<'de> Deserialize<'de> for Pod {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        WirePod::deserialize(json).map(Self::from)
    }
}

impl From<WirePod> for Pod {
    fn from(WirePod { mut metadata, spec, status }: WirePod) -> Self {
        let condition = |kind: &str| status.conditions.iter().find(|it| it.kind == kind);
        let holds = |kind: &str| condition(kind).is_some_and(WireCondition::holds);
        let gates = || spec.readiness_gates.iter().map(|gate| gate.condition_type.as_str());
        let gate = match condition(marks::GATE) {
            _ if gates().all(|gate| gate != marks::GATE) => Gate::Absent,
            None => Gate::Unset,
            Some(condition) if condition.holds() => Gate::Open,
            Some(_) => Gate::Closed,
        };
        let only_gated = gate != Gate::Absent && holds("ContainersReady") && {
            let holding = status.conditions.iter().filter(|it| it.holds());
            let holding = BTreeSet::from_iter(holding.map(|it| it.kind.as_str()));
            gates().all(|gate| gate == marks::GATE || holding.contains(gate))
        };
        let stalled = condition("PodResizePending")
            .or(condition("PodResizeInProgress").filter(|it| it.reason == "Error"));
        let record = metadata.parsed(marks::RECORD);
        let copies: Option<Box<Copies>> = metadata.parsed(marks::COPIES);
        let annotated = Settings::annotated(&metadata.annotations);
        let has_annotations = !metadata.annotations.is_empty();
        let (is_allowed, pulls_for) = (metadata.is_allowed(), metadata.pulls_for().map(Box::new));
        let sidecar_sets = sidecar_sets(&metadata);
        let annotations = mem::take(&mut metadata.annotations);
        let meta = Meta::from(metadata);
        let ports = spec.containers.iter().chain(&spec.init_containers).flat_map(|it| &it.ports);
        let ports = ports.filter(|port| port.protocol.as_ref().is_none_or(|it| it == "TCP"));
        let true_conditions =
            status.conditions.iter().filter(|it| it.holds() && !rollout_spec::is_taken(&it.kind));
        let volumes = Volumes::new(spec.volumes);
        Self {
            outline: volumes.pod_outline(spec.resources, spec.os),
            scheduled: !spec.node_name.is_empty(),
            phase: status.phase,
            own_ip: if spec.host_network { None } else { status.pod_ip.parse().ok() },
            always_restarts: spec.restart_policy.is_none_or(|policy| policy == "Always"),
            termination_grace: seconds(spec.termination_grace_period_seconds.unwrap_or(30)),
            has_deadline: spec.active_deadline_seconds.is_some(),
            reruns: reruns(&spec.ephemeral_containers, status.ephemeral_container_statuses),
            ready: holds("Ready"),
            ready_since: condition("Ready").and_then(|it| it.last_transition_time),
            healthy: holds("Ready") || only_gated,
            is_standby: false,
            seen_unready: None,
            corrected_times: Box::default(),
            gate,
            balancer: gates().find(|gate| is_balancer_gate(gate)).map(Into::into),
            true_conditions: true_conditions
                .map(|it| TrueCondition { name: it.kind.clone(), since: it.last_transition_time })
                .collect(),
            ports: ports
                .filter_map(|port| Some((port.container_port.try_into().ok()?, port.name.clone())))
                .collect(),
            pull_secrets: spec.image_pull_secrets.into_iter().map(|it| it.name).collect(),
            qos_class: status.qos_class,
            turn: condition(marks::TURN).and_then(|condition| {
                let turn = serde_json::from_str(&condition.message).ok()?;
                Some(Box::new(Turn {
                    open: condition.holds(),
                    at: condition.last_transition_time.unwrap_or_default(),
                    ..turn
                }))
            }),
            record,
            spec_observed: meta.generation > 0 && status.observed_generation >= meta.generation,
            resize_trouble: stalled.map(|it| arcstr::format!("{}: {}", it.reason, it.message)),
            disrupted: holds("DisruptionTarget"),
            is_allowed,
            pulls_for,
            injected: annotations
                .get(marks::INJECTED)
                .filter(|it| it.len() <= marks::LONGEST_ANNOTATION)
                .cloned(),
            sidecar_sets,
            has_annotations,
            has_readiness_gates: !spec.readiness_gates.is_empty(),
            node: non_empty(spec.node_name).or_else(|| spec.affinity.pinned_node().map(Into::into)),
            containers: containers(
                spec.init_containers,
                status.init_container_statuses,
                true,
                copies.as_deref(),
                &annotated,
                &volumes,
            )
            .chain(containers(
                spec.containers,
                status.container_statuses,
                false,
                copies.as_deref(),
                &annotated,
                &volumes,
            ))
            .collect(),
            awaits_copies: spec.scheduling_gates.iter().any(|it| it.name == marks::COPIES),
            copies,
            meta,
        }
    }
}

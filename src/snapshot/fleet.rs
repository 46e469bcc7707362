use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    balancers::Balancers,
    context::WorkloadContext,
    object::{Object, Resource},
    rollout::{Answers, Refusals, Replies},
    store::{Nodes, Snapshot},
};
use crate::{
    api::{Selector, SidecarContainer},
    template::Features,
    view::{DisruptionBudget, Kind, Meta, Pod, Sidecar, Version, Workload, WorkloadKey},
};

/// Each costs a dry run every few minutes.
const MOST_SAMPLES: usize = 10;

/// All that a SidecarUpgrade's plan is made from.
#[derive(Clone)]
pub struct Fleet {
    pub upgrade: Arc<Sidecar>,
    /// The upgrades that cover each namespace, oldest first. The older wins a container that two name.
    covering: BTreeMap<String, Vec<Arc<Sidecar>>>,
    pub groups: Vec<Group>,
    pub budgets: Vec<Arc<DisruptionBudget>>,
    pub pullers: Vec<Arc<Pod>>,
    pub nodes: Nodes,
    pub features: Features,
    pub refusals: Refusals,
    pub answers: Answers,
    pub replies: Option<Replies>,
    /// The namespaces that it covers, by name. Empty unless it injects.
    pub namespaces: BTreeMap<String, Covered>,
    /// The live pods that lack a container of its spec, each with its workload.
    pub uninjected: Vec<(Arc<Pod>, Option<WorkloadKey>)>,
    pub trials: Trials,
    /// The warning about an autoscaler that an injected container stops.
    pub stopped_autoscaler: Option<String>,
    pub is_offline: bool,
}

#[derive(Clone)]
pub struct Covered {
    pub version: Version,
    pub created: Option<Timestamp>,
    /// Workloads whose pods the upgrade selects.
    pub samples: Vec<Arc<Workload>>,
}

/// The driver's latest dry runs, by namespace and a digest of the containers.
pub type Trials = BTreeMap<(String, String), Tried>;

#[derive(Clone, Debug)]
pub struct Tried {
    /// The namespace's. Its labels may set a Pod Security level.
    pub version: Version,
    pub at: Timestamp,
    pub outcome: TrialOutcome,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TrialOutcome {
    Accepted,
    /// Only in a pod whose own security context the containers inherit. This is the other pod's refusal.
    AcceptedIfRestricted(String),
    Refused(String),
    Unavailable(String),
}

/// The pods that share a budget: a workload's, another controller's, or one that has no owner.
#[derive(Clone)]
pub struct Group {
    pub context: Option<WorkloadContext>,
    /// Those that the upgrade does not select too.
    pub pods: Vec<Arc<Pod>>,
    pub balancers: Balancers,
}

impl Fleet {
    /// Those that have a container which the upgrade claims, or lack one that it injects.
    pub fn pods(&self) -> Vec<Arc<Pod>> {
        let all = self.groups.iter().flat_map(|group| &group.pods);
        let claimed = all.filter(|pod| self.claimed(pod).next().is_some());
        claimed.chain(self.uninjected.iter().map(|(pod, _)| pod)).cloned().collect()
    }

    /// The first container of `version` that the pod would get if it were created now, and does not have.
    pub fn lacked<'a>(
        &self,
        pod: &Pod,
        version: &'a [SidecarContainer],
    ) -> Option<&'a SidecarContainer> {
        let due = self.upgrade.injected(
            version,
            self.covering(pod),
            &pod.meta.labels,
            pod.always_restarts,
        );
        due.into_iter().find(|it| pod.long_running_container(&it.name).is_none())
    }

    pub fn covering(&self, pod: &Pod) -> &[Arc<Sidecar>] {
        self.covering.get(&pod.meta.namespace).map_or(&[], Vec::as_slice)
    }

    /// The named containers of a pod that no older upgrade claims.
    pub fn claimed<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a SidecarContainer> {
        let older =
            || self.covering(pod).iter().take_while(|it| it.meta.name != self.upgrade.meta.name);
        self.upgrade.containers().iter().filter(move |wanted| {
            self.upgrade.selects(pod)
                && pod.long_running_container(&wanted.name).is_some()
                && !older().any(|it| it.selects(pod) && it.names(&wanted.name))
        })
    }

    /// The upgrade has work in the pod, or a turn to end.
    fn concerns(&self, pod: &Pod) -> bool {
        let sidecar = pod.open_turn().and_then(|turn| turn.sidecar.as_ref());
        self.claimed(pod).next().is_some()
            || sidecar.is_some_and(|it| it.name == self.upgrade.meta.name)
            || self.upgrade.status.turns.contains_key(&pod.meta.uid)
    }
}

impl Snapshot {
    /// The workloads, in the namespaces that it covers, whose pods it selects.
    pub fn selected_by(&self, upgrade: &Sidecar) -> Vec<Arc<Workload>> {
        let all =
            Kind::NATIVE.into_iter().flat_map(|kind| self.list(Resource::Workloads(kind), None));
        let all = all.cloned().filter_map(Object::into_workload);
        all.filter(|it| {
            upgrade.selects_labels(&it.pod_labels) && self.is_covered(&it.meta.namespace, upgrade)
        })
        .collect()
    }

    /// The warning about the first autoscaler that one of the injected containers would stop.
    pub fn stopped_autoscaler(&self, upgrade: &Sidecar) -> Option<String> {
        let autoscalers = self.list(Resource::Autoscalers, None).take_while(|_| upgrade.injects());
        autoscalers.cloned().filter_map(Object::into_autoscaler).find_map(|autoscaler| {
            let Meta { namespace, name, .. } = &autoscaler.meta;
            let workload = self.workload(&autoscaler.workload()?).filter(|_| self.is_covered(namespace, upgrade))?;
            let injected = upgrade.injected(&upgrade.spec.containers, &self.sidecars(namespace), &workload.pod_labels, true);
            let mut pairs = injected.into_iter().flat_map(|it| autoscaler.utilizations.iter().map(move |resource| (it, resource)));
            let (container, resource) = pairs.find(|(it, resource)| {
                // A limit serves as the request too.
                it.amounts().all(|(key, _)| key.resource() != *resource) && workload.template.container(&it.name).is_none()
            })?;
            Some(format!(
                "container {:?} has no {resource} request, which stops HorizontalPodAutoscaler \"{namespace}/{name}\" unless a LimitRange gives it one",
                container.name
            ))
        })
    }

    fn covered(&self, upgrade: &Sidecar) -> BTreeMap<String, Covered> {
        let namespaces = self.list(Resource::Namespaces, None).map(Object::meta);
        let covered = namespaces.filter(|it| !it.terminating && self.is_covered(&it.name, upgrade));
        let entry = |meta: &Meta| {
            let workloads =
                self.native_workloads(&meta.name).cloned().filter_map(Object::into_workload);
            let selected = workloads.filter(|it| upgrade.selects_labels(&it.pod_labels));
            let samples = selected.take(MOST_SAMPLES).collect();
            (meta.name.clone(), Covered { version: meta.version, created: meta.created, samples })
        };
        covered.map(entry).collect()
    }

    pub fn fleet(&self, upgrade: &Arc<Sidecar>) -> Fleet {
        let name = &upgrade.meta.name;
        let mut fleet = Fleet {
            upgrade: upgrade.clone(),
            covering: BTreeMap::new(),
            groups: Vec::new(),
            budgets: Vec::new(),
            pullers: Vec::new(),
            nodes: self.nodes(),
            features: self.features(),
            refusals: Refusals::new(),
            answers: Answers::new(),
            replies: None,
            namespaces: if upgrade.injects() { self.covered(upgrade) } else { BTreeMap::new() },
            uninjected: Vec::new(),
            trials: Trials::new(),
            stopped_autoscaler: self.stopped_autoscaler(upgrade),
            is_offline: self.server.is_none(),
        };
        for namespace in self.namespaces_with_pods() {
            fleet.pullers.extend(self.pullers(namespace, Sidecar::KIND, name));
            let covering = self.sidecars(namespace);
            if covering.iter().all(|it| it.meta.name != *name) {
                continue;
            }
            fleet.covering.insert(namespace.into(), covering);
            fleet.budgets.extend(self.budgets(namespace, |_| true));

            let mut by_owner: BTreeMap<_, Vec<Arc<Pod>>> = BTreeMap::new();
            let pods = self.list(Resource::Pods, Some(namespace));
            for pod in pods.cloned().filter_map(Object::into_pod) {
                let key =
                    self.controlling_workload(&pod.meta).filter(|it| self.workload(it).is_some());
                let is_mirror = pod.meta.owner.as_ref().is_some_and(|it| it.kind == "Node");
                if pod.is_live()
                    && !is_mirror
                    && fleet.lacked(&pod, &upgrade.spec.containers).is_some()
                {
                    fleet.uninjected.push((pod.clone(), key.clone()));
                }
                let own = || pod.meta.owner.as_ref().map_or(&pod.meta.uid, |it| &it.uid).clone();
                let name = pod.meta.owner.as_ref().map_or(&pod.meta.name, |it| &it.name);
                by_owner.entry(key.ok_or_else(|| (name.clone(), own()))).or_default().push(pod);
            }
            for (owner, pods) in by_owner {
                if pods.iter().any(|pod| fleet.concerns(pod)) {
                    let context = owner.ok().and_then(|key| self.context(&key));
                    let balancers = match &context {
                        Some(context) => context.balancers.clone(),
                        None => self.balancers(namespace, &Selector::default()),
                    };
                    fleet.groups.push(Group { context, pods, balancers });
                }
            }
        }
        fleet
    }
}

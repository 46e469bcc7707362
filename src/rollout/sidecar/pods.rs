//! Takes stock of a fleet's pods: what each lacks, and what stands in its way.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{definition::Definitions, difference::Difference};
use crate::{
    api::{SidecarContainer, SidecarTurn},
    rollout::{
        engine::{self, Input, Member, Need, Obstacle, ObstacleKind, TurnState, record},
        workload::{has_departed, owes_after_ready},
    },
    snapshot::{Fleet, Group, TrialOutcome},
    strategy::BaseOrder,
    view::{Clock, Meta, Node, Owner, Pod, Record, Sidecar, health},
};

pub struct Pods<'a> {
    pub input: Input<'a>,
    pub fleet: &'a Fleet,
    /// By a member's index.
    pub differences: Vec<Difference>,
}

impl<'a> Pods<'a> {
    pub fn new(fleet: &'a Fleet, clock: &'a Clock) -> Self {
        let Sidecar { meta, spec, status, steering, .. } = &*fleet.upgrade;
        let groups = fleet.groups.iter().enumerate();
        let mut all: Vec<_> =
            groups.flat_map(|(at, group)| group.live(clock).map(move |pod| (at, pod))).collect();
        all.sort_by_key(|(_, pod)| (&pod.meta.namespace, &pod.meta.name));
        let (mut members, mut differences) = (Vec::new(), Vec::new());
        let definitions = Definitions::of(fleet.upgrade.containers());
        for (group, pod) in all {
            if let Some((member, difference)) =
                member(fleet, &definitions, group, pod, members.len(), clock)
            {
                members.push(member);
                differences.push(difference);
            }
        }
        let target = fleet.upgrade.target();
        let is_on_record = status.observed_generation == Some(meta.generation)
            || status.stage.as_ref().is_some_and(|stage| stage.target == target);
        let is_rollback = status.completed.as_deref() == Some(fleet.upgrade.containers());
        let size = members.iter().filter(|member| !member.is_extra).count();
        let amount = spec.update_strategy.max_unavailable;
        let input = Input {
            clock,
            spec: spec.rollout_spec(),
            spec_version: meta.version,
            steering,
            is_manual: false,
            base_order: BaseOrder::LeastSettledFirst,
            stage: engine::stage_for(status.stage.as_ref(), meta, &target, steering, clock.now),
            has_target: true,
            is_rollback,
            passes_holds: is_rollback || spec.rollback_window.covers(&status.earlier, &target),
            can_abort: true,
            size,
            max_unavailable: amount.map_or(1, |amount| amount.rounded_up(size)).max(1),
            deadline: SignedDuration::ZERO,
            members,
            missing: fleet.groups.iter().map(|group| group.missing(clock)).sum(),
            returning: 0,
            growth_until_back: 0,
            has_vacancy: false,
            has_predecessor: false,
            max_surge: 0,
            own_holds: Vec::new(),
            broken_first: false,
            budgets: fleet.budgets.clone(),
            nodes: &fleet.nodes,
            refusals: &fleet.refusals,
            answers: &fleet.answers,
            owner: Owner::named(Sidecar::KIND, &meta.name),
            pullers: &fleet.pullers,
            pulls: is_on_record.then_some(&status.pulls),
        };
        Self { input, fleet, differences }
    }

    pub fn unavailable(&self) -> usize {
        self.input.members.iter().filter(|member| member.uses_budget()).count()
    }

    /// The named containers whose image is not known to work: no pod runs it, and it has not been completed before.
    /// Other pull secrets have to be tried too.
    pub fn untried(&self) -> Vec<&'a SidecarContainer> {
        let Sidecar { spec, status, .. } = &*self.fleet.upgrade;
        let is_untried = |wanted: &&SidecarContainer| {
            let runs_it = |member: &Member| {
                member.available
                    && member.pod.ready
                    && !self.lacks_image(member, wanted)
                    && self.fleet.claimed(member.pod).any(|it| it.name == wanted.name)
            };
            let completed = || status.completed.iter().flatten();
            let is_new = completed().all(|it| it.image != wanted.image)
                && !self.input.members.iter().any(runs_it);
            let has_new_secrets = wanted.inject.as_ref().is_some_and(|new| {
                let mut earlier = completed().filter_map(|it| it.inject.as_ref());
                earlier.any(|old| old.image_pull_secrets != new.image_pull_secrets)
            });
            wanted.image.is_some() && spec.pre_pull.is_enabled() && (is_new || has_new_secrets)
        };
        self.fleet.upgrade.containers().iter().filter(is_untried).collect()
    }

    pub fn lacks_image(&self, member: &Member, wanted: &SidecarContainer) -> bool {
        self.differences[member.index].images.contains_key(&wanted.name)
    }
}

/// No pod on Windows is injected.
pub fn can_prove(node: &Node) -> bool {
    node.ready && node.meta.label("kubernetes.io/os") != Some("windows")
}

/// It stands for the pods that are yet to be created, on a node that could pull for them.
pub fn newcomer(fleet: &Fleet) -> Option<Arc<Pod>> {
    let is_refused = |namespace: &String| {
        let mut tried = fleet.trials.iter().filter(|((name, _), _)| name == namespace);
        tried.any(|(_, it)| matches!(it.outcome, TrialOutcome::Refused(_)))
    };
    let namespace = fleet.namespaces.keys().find(|it| !is_refused(it))?.clone();
    let usable = fleet.nodes.values().filter(|it| can_prove(it));
    let node = usable.min_by_key(|it| (it.taints.len(), &it.meta.name))?;
    let upgrade = &fleet.upgrade.meta;
    let owner =
        Owner { kind: Sidecar::KIND.into(), name: upgrade.name.clone(), uid: upgrade.uid.clone() };
    let meta = Meta { namespace, owner: Some(owner.into()), ..Meta::default() };
    Some(
        Pod { meta, node: Some(node.meta.name.as_str().into()), scheduled: true, ..Pod::default() }
            .into(),
    )
}

fn member<'a>(
    fleet: &'a Fleet,
    definitions: &Definitions,
    group_index: usize,
    pod: &'a Arc<Pod>,
    index: usize,
    clock: &Clock,
) -> Option<(Member<'a>, Difference)> {
    let (group, name) = (&fleet.groups[group_index], &fleet.upgrade.meta.name);
    let copy = pod.open_turn().filter(|it| it.sidecar.as_ref().is_some_and(|it| it.name == *name));
    let in_ledger = group.entry(pod).filter(|it| it.upgrade == *name).map(|it| it.serial);
    let grant = in_ledger.max(granted(fleet, pod));
    let is_claimed = fleet.claimed(pod).next().is_some();
    if !is_claimed && copy.is_none() && grant.is_none() {
        return None;
    }
    let definition = definitions.first_difference(pod, fleet.claimed(pod));
    let rules = group.context.as_ref().map_or(&[][..], |it| it.rules());
    let difference =
        Difference { definition, ..Difference::between(pod, fleet.claimed(pod), rules) };
    let mut member = Member::new(pod, index, clock);
    if !difference.is_empty() {
        member.need = if difference.restarts(pod) { Need::Restart } else { Need::Edit };
    }
    member.name = pod.qualified_name("").into();
    member.group = group_index;
    member.is_extra = !is_claimed;
    member.stranded = fleet.nodes.strands(pod);
    member.obstacle = obstacle(fleet, &member, &difference, clock);
    (member.copy, member.serial) = (copy, grant.unwrap_or(member.serial));
    member.turn = match TurnState::of(pod, grant, copy, clock) {
        // A resize leaves no record.
        _ if copy.is_some() && !member.is_old() && !has_landed(fleet, pod) => TurnState::Changing,
        TurnState::Open | TurnState::Draining if !member.is_old() && resizes(fleet, pod) => {
            TurnState::Recovering
        }
        state => state,
    };
    member.is_granted_target = grant.is_some();
    member.is_busy = copy.is_none() && in_ledger.is_none() && group.has_turn(pod, clock);
    member.available = !pod.always_restarts || group.is_available(pod, clock);
    Some((member, difference))
}

/// The serial of the pod's grant in the upgrade's own status.
pub fn granted(fleet: &Fleet, pod: &Pod) -> Option<u32> {
    fleet.upgrade.status.turns.get(&pod.meta.uid).copied().filter(|it| !pod.has_ended(*it))
}

fn resizes(fleet: &Fleet, pod: &Pod) -> bool {
    fleet.claimed(pod).any(|container| container.amounts().next().is_some())
}

pub fn has_landed(fleet: &Fleet, pod: &Pod) -> bool {
    let keys = |it: &SidecarContainer| (it.name.clone(), it.amounts().map(|it| it.0).collect());
    let mut wanted =
        Record { resizes: fleet.claimed(pod).map(keys).collect(), ..Record::default() };
    wanted.resizes.retain(|_, keys| !keys.is_empty());
    record::resizes_landed(pod, &wanted)
}

fn obstacle(
    fleet: &Fleet,
    member: &Member,
    difference: &Difference,
    clock: &Clock,
) -> Option<Obstacle> {
    let (pod, restarts) = (member.pod, member.need == Need::Restart);
    let for_good = |why: String| Some(Obstacle { why, kind: ObstacleKind::ForGood });
    let for_now = |why: String| Some(Obstacle { why, kind: ObstacleKind::ForNow });
    let owner = pod.meta.owner.as_ref().map(|owner| &*owner.kind);
    let mut covering = fleet.budgets.iter().filter(|it| it.covers_pod(pod));
    if owner == Some("Node") {
        for_good("it is a mirror pod".into())
    } else if !pod.always_restarts || owner == Some("Job.batch") {
        let why = "it runs to completion, as a Job's pod does".into();
        Some(Obstacle { why, kind: ObstacleKind::ShortLived })
    } else if !member.is_old() {
        None
    } else if let Some(why) = difference.obstacle(pod, fleet.features, clock) {
        // The steps then stand, so that new pods get no definition that nobody has approved.
        if difference.definition.is_some() { for_now(why) } else { for_good(why) }
    } else if let Some(kind) = fleet.groups[member.group].foreign_owner(pod) {
        for_now(format!(
            "a {kind} controls it; to allow a restart, annotate its workload with pitstop.dev/allow=true"
        ))
    } else if restarts
        && fleet.upgrade.spec.hooks.before_stop.is_none()
        && let Some(sign) = fleet.groups[member.group].balancer_of(pod)
    {
        for_now(format!(
            "its load balancer ignores Ready ({sign}), and no beforeStop hook waits for it"
        ))
    } else if member.stranded {
        for_now("its node is missing or not ready".into())
    } else if restarts && let Some(strict) = covering.find(|it| it.allows_none()) {
        let name = &strict.meta.name;
        for_now(format!("PodDisruptionBudget {name:?} allows no disruption even at full health"))
    } else {
        None
    }
}

impl Group {
    /// The pod's entry in its workload's ledger, until that turn has ended on the pod.
    pub(super) fn entry(&self, pod: &Pod) -> Option<&SidecarTurn> {
        let entry = self.context.as_ref()?.stored()?.sidecar_turns.get(&pod.meta.uid);
        entry.filter(|entry| !pod.has_ended(entry.serial))
    }

    /// How many more of its pods may go down: by its policy, else by its PodDisruptionBudgets alone, else one.
    pub(super) fn room(&self, fleet: &Fleet, clock: &Clock) -> i64 {
        let is_covered = |pod: &Arc<Pod>| fleet.budgets.iter().any(|it| it.covers_pod(pod));
        let allowed = match &self.context {
            Some(context) if context.policy.is_some() => context.max_unavailable(),
            _ if self.live(clock).all(is_covered) => return i64::from(u32::MAX),
            _ => 1,
        };
        let down = self.live(clock).filter(|pod| {
            self.has_turn(pod, clock)
                || granted(fleet, pod).is_some()
                || !self.is_available(pod, clock)
        });
        allowed as i64 - (down.count() + self.missing(clock)) as i64
    }

    /// In any rollout. A replacement carries on its predecessor's until it has passed `afterReady`.
    fn has_turn(&self, pod: &Pod, clock: &Clock) -> bool {
        let in_workload = self.context.as_ref().and_then(|it| Some((it, it.stored()?)));
        let in_workload = in_workload.is_some_and(|(context, ledger)| {
            ledger.turns.get(&pod.meta.uid).is_some_and(|it| !pod.has_ended(it.serial))
                // One that is down may need this upgrade before it can pass.
                || (pod.healthy && owes_after_ready(context, pod, ledger.completed.as_deref(), clock))
        });
        in_workload || self.entry(pod).is_some() || pod.open_turn().is_some() || pod.is_in_flight()
    }

    fn is_available(&self, pod: &Pod, clock: &Clock) -> bool {
        let min_ready = self.context.as_ref().map(|it| it.workload.min_ready).unwrap_or_default();
        health::is_available(pod, min_ready, true, clock)
    }

    fn live<'a>(&'a self, clock: &'a Clock) -> impl Iterator<Item = &'a Arc<Pod>> {
        let has_left =
            |pod: &Pod| self.context.as_ref().is_some_and(|it| has_departed(it, pod, clock));
        self.pods.iter().filter(move |pod| pod.is_live() && !has_left(pod))
    }

    fn missing(&self, clock: &Clock) -> usize {
        let wanted = self.context.as_ref().map_or(0, |it| it.workload.replicas);
        wanted.saturating_sub(self.live(clock).count())
    }

    fn balancer_of(&self, pod: &Pod) -> Option<String> {
        let gate = pod.balancer.as_ref().map(|gate| format!("readiness gate {gate:?}"));
        gate.or_else(|| self.balancers.ignoring_ready(&pod.meta.labels).map(ToString::to_string))
    }

    /// Some operators answer any restart by recreating a whole group.
    fn foreign_owner<'a>(&'a self, pod: &'a Pod) -> Option<&'a str> {
        let native =
            ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController"];
        let owner = match &self.context {
            Some(context) if context.policy.is_some() || context.workload.is_allowed => None,
            Some(context) => context.workload.meta.owner.as_ref(),
            None if pod.is_allowed => None,
            None => pod.meta.owner.as_ref().filter(|it| !native.contains(&&*it.kind)),
        };
        owner.map(|it| &*it.kind)
    }
}

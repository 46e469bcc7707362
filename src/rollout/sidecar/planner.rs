//! Takes stock of a fleet's pods: what each lacks, and what stands in its way.

use std::{collections::BTreeSet, sync::Arc};

use jiff::SignedDuration;

use crate::{
    api::{SidecarContainer, SidecarTurn},
    change::{
        Cause, Direction, Goal, Method,
        claims::{self, Claims},
    },
    inject::Definitions,
    rollout::{
        engine::{
            self, Budget, Counts, Eligibility, Input, Member, Obstacle, ObstacleKind, Presence,
            Seen, StoredGrant, TurnState,
        },
        workload::owes_after_ready,
    },
    snapshot::{Fleet, Group, TrialOutcome},
    template::Template,
    view::{Clock, Meta, Node, Owner, Pod, Sidecar, health},
};

/// Each costs a puller.
const MOST_HOSTS: usize = 3;

pub struct FleetPlanner<'a> {
    pub input: Input<'a>,
    pub fleet: &'a Fleet,
    /// The UIDs of the pods that are available because another has proved their version.
    pub vouched_for: BTreeSet<&'a str>,
}

impl<'a> FleetPlanner<'a> {
    /// `template` has the containers that the pods are to have.
    pub fn new(fleet: &'a Fleet, template: &'a Template, clock: &'a Clock) -> Self {
        let Sidecar { meta, spec, status, steering, .. } = &*fleet.upgrade;
        let target = fleet.upgrade.target();
        let is_on_record = status.observed_generation == Some(meta.generation)
            || status.stage.as_ref().is_some_and(|stage| stage.target == target);
        let is_in_window = spec.rollback_window.covers(&status.earlier, &target);
        let direction = Direction::of(
            status.completed.as_deref(),
            Some(fleet.upgrade.containers()),
            is_in_window,
        );
        let pulls = is_on_record.then_some(&status.pulls);
        let Fleet { nodes, pullers, refusals, answers, replies, .. } = fleet;
        let missing = fleet.groups.iter().map(|group| group.missing()).sum();
        let mut input = Input {
            clock,
            owner: Owner::named(Sidecar::KIND, &meta.name),
            spec: spec.rollout_spec(),
            steering,
            goal: Goal { template, workload: None, revision: None, direction, pulls },
            stage: engine::stage_for(status.stage.as_ref(), meta, &target, steering, clock.now),
            members: Vec::new(),
            counts: Counts { missing, ..Counts::default() },
            budget: Budget { max_unavailable: 1, max_surge: 0, disruption: fleet.budgets.clone() },
            own_holds: Vec::new(),
            broken_first: false,
            seen: Seen { nodes, pullers, refusals, answers, replies: replies.as_ref() },
        };
        let groups = fleet.groups.iter().enumerate();
        let mut all =
            Vec::from_iter(groups.flat_map(|(at, group)| group.live().map(move |pod| (at, pod))));
        all.sort_by_key(|(_, pod)| (&pod.meta.namespace, &pod.meta.name));
        let (definitions, mut claims) =
            (Definitions::of(fleet.upgrade.containers()), Claims::new(fleet.features));
        for (group, pod) in all {
            input.members.extend(member(fleet, &input, &definitions, &mut claims, group, pod));
        }
        input.counts.wanted = input.kept().count();
        let amount = spec.update_strategy.max_unavailable;
        input.budget.max_unavailable =
            amount.map_or(1, |it| it.rounded_up(input.counts.wanted)).max(1);
        let vouched_for = engine::share_proof(&mut input, |it| fleet.groups[it.group].min_ready());
        Self { input, fleet, vouched_for }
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
                member.is_available()
                    && member.pod.ready
                    && !claims::lacks_image(member.pod, wanted)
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
}

/// Pods like those that are to be injected, on whose nodes to pull. Each is in another namespace, so that no one
/// namespace's quota or pull secret decides for all.
pub fn pods_to_pull_beside(fleet: &Fleet) -> Vec<Arc<Pod>> {
    // No pod on Windows is injected.
    let can_pull =
        |node: &Node| node.ready && node.meta.label("kubernetes.io/os") != Some("windows");
    let is_refused = |namespace: &String| {
        let mut tried = fleet.trials.iter().filter(|((name, _), _)| name == namespace);
        tried.any(|(_, it)| matches!(it.outcome, TrialOutcome::Refused(_)))
    };
    // A real pod has the pull secrets and the kind of node that new ones will.
    let node = |pod: &Pod| fleet.nodes.get(pod.node.as_deref()?);
    let uninjected = fleet.uninjected.iter().map(|(pod, _)| pod);
    let mut hosts = Vec::from_iter(
        uninjected.filter(|pod| pod.ready && node(pod).is_some_and(can_pull)).cloned(),
    );
    hosts.dedup_by(|a, b| a.meta.namespace == b.meta.namespace);
    hosts.truncate(MOST_HOSTS);
    let usable = fleet.nodes.values().filter(|it| can_pull(it));
    if let Some(node) =
        usable.min_by_key(|it| (it.taints.len(), &it.meta.name)).filter(|_| hosts.is_empty())
    {
        let upgrade = &fleet.upgrade.meta;
        let owner = Arc::new(Owner {
            kind: Sidecar::KIND.into(),
            name: upgrade.name.clone(),
            uid: upgrade.uid.clone(),
        });
        for namespace in fleet.namespaces.keys().filter(|it| !is_refused(it)).take(MOST_HOSTS) {
            let meta = Meta {
                namespace: namespace.clone(),
                owner: Some(owner.clone()),
                ..Meta::default()
            };
            hosts.push(
                Pod {
                    meta,
                    node: Some(node.meta.name.as_str().into()),
                    scheduled: true,
                    ..Pod::default()
                }
                .into(),
            );
        }
    }
    hosts
}

fn member<'a>(
    fleet: &'a Fleet,
    input: &Input,
    definitions: &Definitions,
    claims: &mut Claims,
    group_index: usize,
    pod: &'a Arc<Pod>,
) -> Option<Member<'a>> {
    let (group, name) = (&fleet.groups[group_index], &fleet.upgrade.meta.name);
    let copy = pod.open_turn().filter(|it| it.sidecar.as_ref().is_some_and(|it| it.name == *name));
    let in_ledger = group.entry(pod).filter(|it| it.upgrade == *name).map(|it| it.serial);
    let grant = in_ledger.max(granted(fleet, pod));
    let (claimed, clock) = (Vec::from_iter(fleet.claimed(pod)), input.clock);
    if claimed.is_empty() && copy.is_none() && grant.is_none() {
        return None;
    }
    let rules = group.context.as_ref().map_or(&[][..], |it| it.rules());
    let definition = definitions.first_difference(pod, claimed.iter().copied());
    let by_definition = definition.as_ref().map(|path| {
        Cause::OwnState(format!("{path} differs, and only a new pod can get that")).into()
    });
    let by_template = by_definition
        .or_else(|| claims.change(pod, &claimed, group_index, rules).map(Method::from));
    let is_available = !pod.always_restarts || group.is_available(pod, clock);
    let mut member = Member {
        name: pod.qualified_name("").into(),
        group: group_index,
        need: input.judge(&group.balancers).method(pod, by_template).into(),
        presence: if claimed.is_empty() { Presence::Extra } else { Presence::Kept },
        is_busy: copy.is_none() && in_ledger.is_none() && group.has_turn(pod, clock),
        ..Member::new(pod, input.members.len(), &fleet.nodes, is_available, clock)
    };
    let grant = grant.map(|serial| StoredGrant { serial, is_for_target: true });
    member.turn = TurnState::of(&input.goal, pod, member.is_old(), grant, copy, clock);
    if let Some((kind, why)) = obstacle(group, &member, definition.is_some()) {
        member.eligibility = Eligibility::Obstructed(Obstacle { why, kind });
    }
    Some(member)
}

/// The serial of the pod's grant in the upgrade's own status.
pub fn granted(fleet: &Fleet, pod: &Pod) -> Option<u32> {
    fleet.upgrade.status.turns.get(&pod.meta.uid).copied().filter(|it| !pod.has_ended(*it))
}

/// No pod is ever replaced, so one that would have to be is left alone.
fn obstacle(
    group: &Group,
    member: &Member,
    has_other_definition: bool,
) -> Option<(ObstacleKind, String)> {
    let pod = member.pod;
    let owner = pod.meta.owner.as_ref().map(|owner| &*owner.kind);
    Some(match member.need.cause() {
        _ if owner == Some("Node") => (ObstacleKind::ForGood, "it is a mirror pod".into()),
        _ if !pod.always_restarts || owner == Some("Job.batch") => {
            (ObstacleKind::ShortLived, "it runs to completion, as a Job's pod does".into())
        }
        _ if !member.is_old() => return None,
        // The steps then stand, so that new pods get no definition that nobody has approved.
        Some(cause) if has_other_definition => (ObstacleKind::ForNow, cause.to_string()),
        Some(cause @ (Cause::Differences(_) | Cause::OwnState(_))) => {
            (ObstacleKind::ForGood, cause.to_string())
        }
        _ if let Some(kind) = group.foreign_owner(pod) => (
            ObstacleKind::ForNow,
            format!(
                "a {kind} controls it; to allow a restart, annotate its workload with pitstop.dev/allow=true"
            ),
        ),
        _ if member.is_on_lost_node => {
            (ObstacleKind::ForNow, "its node is missing or not ready".into())
        }
        cause => (ObstacleKind::ForNow, cause?.to_string()),
    })
}

impl Group {
    /// The pod's entry in its workload's ledger, until that turn has ended on the pod.
    pub(super) fn entry(&self, pod: &Pod) -> Option<&SidecarTurn> {
        let entry = self.context.as_ref()?.stored()?.grants.sidecar_turns.get(&pod.meta.uid);
        entry.filter(|entry| !pod.has_ended(entry.serial))
    }

    /// How many more of its pods may go down: by its policy, else by its PodDisruptionBudgets alone, else one.
    pub(super) fn room(&self, fleet: &Fleet, vouched_for: &BTreeSet<&str>, clock: &Clock) -> i64 {
        let is_covered = |pod: &Arc<Pod>| fleet.budgets.iter().any(|it| it.covers_pod(pod));
        let allowed = match &self.context {
            Some(context) if context.policy.is_some() => context.max_unavailable(),
            _ if self.live().all(is_covered) => return i64::from(u32::MAX),
            _ => 1,
        };
        let down = self.live().filter(|pod| {
            self.has_turn(pod, clock)
                || granted(fleet, pod).is_some()
                || !(self.is_available(pod, clock) || vouched_for.contains(&*pod.meta.uid))
        });
        allowed as i64 - (down.count() + self.missing()) as i64
    }

    /// In any rollout. A replacement carries on its predecessor's until it has passed `afterReady`.
    fn has_turn(&self, pod: &Pod, clock: &Clock) -> bool {
        let in_workload = self.context.as_ref().and_then(|it| Some((it, it.stored()?)));
        let in_workload = in_workload.is_some_and(|(context, ledger)| {
            ledger.grants.turns.get(&pod.meta.uid).is_some_and(|it| !pod.has_ended(it.serial))
                // One that is down may need this upgrade before it can pass.
                || (pod.healthy && owes_after_ready(context, pod, ledger.versions.completed.as_deref(), clock))
        });
        in_workload || self.entry(pod).is_some() || pod.open_turn().is_some() || pod.is_in_flight()
    }

    fn is_available(&self, pod: &Pod, clock: &Clock) -> bool {
        health::is_available(pod, self.min_ready(), true, clock)
    }

    fn min_ready(&self) -> SignedDuration {
        self.context.as_ref().map(|it| it.workload.min_ready).unwrap_or_default()
    }

    fn live(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.iter().filter(|pod| pod.is_live())
    }

    fn missing(&self) -> usize {
        let wanted = self.context.as_ref().map_or(0, |it| it.workload.replicas);
        wanted.saturating_sub(self.live().count())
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

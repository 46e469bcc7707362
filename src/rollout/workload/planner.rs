//! Takes stock of a workload's pods: the revision each is on, what it needs, and whether it is available.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::SignedDuration;

use super::{input::input, recreate, stand_in_list::StandInList};
use crate::{
    api::{DrivenBy, Duty, Grant, Hold, InPlaceFailure, ModeChoice, Preview, marks},
    change::{Cause, Change, Method, Versions, forbidden, strict_budget},
    rollout::engine::{
        Eligibility, Input, Member, Need, Obstacle, ObstacleKind, Presence, StoredGrant, TurnState,
        hooks::Moment, share_proof,
    },
    snapshot::{Rollout, WorkloadContext},
    template::Template,
    view::{Clock, Fit, Kind, Placement, Pod, health},
};

/// A controller may replace a pod just before the driver sees the release.
const JUST_BEFORE: SignedDuration = SignedDuration::from_secs(5);
pub const FROM_BOTTOM: &str = "with no spec.updateStrategy.rollingUpdate, a StatefulSet's pods can be replaced only from the highest ordinal down; set its partition to 0";

pub struct WorkloadPlanner<'a> {
    pub input: Input<'a>,
    /// By a member's index.
    details: Vec<Detail<'a>>,
    pub rollout: &'a Rollout,
    pub context: &'a WorkloadContext,
    /// The last completed revision, before this plan.
    pub completed: Option<&'a str>,
    pub balancer: Option<&'a str>,
    /// What rules out restarting any of the pods.
    pub obstacle: Option<Cause>,
    /// Under `InPlaceIfFaster`.
    pub choice: Option<ModeChoice>,
    /// The old revisions in use, each with its way to the target.
    pub sources: BTreeMap<Option<&'a str>, Method>,
    /// The UIDs of a DaemonSet's pods that share their node with a more senior one.
    pub duplicates: BTreeSet<String>,
    /// The grants whose pods are no longer live, by UID.
    pub vacated: Vec<(&'a String, &'a Grant)>,
    pub stand_in_list: StandInList<'a>,
    /// The ledger's, by name.
    pub slots: BTreeMap<String, String>,
    /// How many stand-ins it may have.
    pub surge: usize,
    /// How many pods may be down with no stand-in to cover for them.
    pub budget: usize,
    /// Of the target's ConfigMaps, if they are versioned.
    target_digests: Option<Vec<String>>,
    own_methods: HashMap<(Template, Option<Versions>), Method>,
    /// A DaemonSet's.
    placement: Option<Placement>,
}

/// What the engine need not know of a member.
pub struct Detail<'a> {
    /// The revision that its controller takes it for.
    pub known_as: Option<&'a str>,
    pub revision: Option<&'a str>,
    pub grant: Option<&'a Grant>,
    /// A stand-in's.
    pub duty: Option<Duty>,
    fit: Fit,
}

impl<'a> WorkloadPlanner<'a> {
    pub fn new(rollout: &'a Rollout, clock: &'a Clock) -> Self {
        let context = &rollout.context;
        let live: Vec<_> = rollout.pods.iter().filter(|pod| pod.is_live()).collect();
        let stored = context.stored();
        let completed = stored.and_then(|it| it.versions.completed.as_deref());
        let completed = completed.or_else(|| infer_completed(context, &live));
        let balancer = if live.is_empty() {
            stored.and_then(|ledger| ledger.balancer.as_deref())
        } else {
            live.iter().find_map(|pod| pod.balancer.as_deref())
        };
        let vacated = find_vacated(context, &live);
        let stand_in_list =
            StandInList::new(context, &live, &Vec::from_iter(vacated.iter().map(|it| it.1)));
        let mut planner = Self {
            input: input(rollout, &live, completed, clock),
            details: Vec::with_capacity(live.len()),
            rollout,
            context,
            completed,
            balancer,
            obstacle: None,
            choice: context.choice(&rollout.pods),
            sources: BTreeMap::new(),
            duplicates: BTreeSet::new(),
            vacated,
            stand_in_list,
            slots: stored
                .map(|it| it.versions.slots.unpack(rollout.nodes.values().map(|it| &*it.meta.name)))
                .unwrap_or_default(),
            target_digests: context
                .is_versioned()
                .then(|| context.digests_of(context.target_template()))
                .flatten(),
            own_methods: HashMap::new(),
            surge: 0,
            budget: 0,
            placement: (context.workload.kind == Kind::DaemonSet)
                .then(|| Placement::of(&context.workload.template)),
        };
        // A Service may select one pod by a label of its own.
        let by_routes = || live.iter().find_map(|pod| context.balancer_of(&pod.meta.labels));
        planner.obstacle = match balancer.map(Cause::balancer_gate).or_else(by_routes) {
            Some(cause) if !context.runs_before_stop() => Some(cause),
            _ => strict_budget(
                &planner.input.budget.disruption,
                &context.workload.meta.namespace,
                &context.workload.pod_labels,
            ),
        };
        let faster = planner
            .choice
            .as_ref()
            .filter(|it| it.replaces)
            .map(|it| Cause::Faster(it.why.clone()));
        planner.obstacle = planner.obstacle.or(faster);
        live.into_iter().for_each(|pod| planner.add(pod));
        share_proof(&mut planner.input, |_| context.workload.min_ready);
        planner.add_empty_sets();
        if planner.goes_in_place() {
            planner.input.own_holds.retain(|hold| *hold != Hold::Whole);
        }
        if planner.placement.is_some() {
            planner.mark_duplicates();
        }
        if context.workload.counts_from_bottom {
            planner.mark_low_ordinals();
        }
        planner.count();
        planner.find_budget();
        planner
    }

    pub fn target_id(&self) -> Option<&'a str> {
        self.input.goal.id()
    }

    pub fn detail(&self, member: &Member) -> &Detail<'a> {
        &self.details[member.index]
    }

    pub fn stand_ins(&self, duty: Duty) -> impl Iterator<Item = &Member<'a>> {
        self.input.members.iter().filter(move |member| self.detail(member).duty == Some(duty))
    }

    /// How many stand-ins are available.
    pub fn covering(&self) -> usize {
        self.stand_ins(Duty::Covering).filter(|it| !it.uses_budget()).count()
    }

    /// Every pod of its own is still on the last completed revision.
    pub fn are_untouched(&self) -> bool {
        self.details.iter().all(|it| it.revision == self.completed || it.duty.is_some())
    }

    pub fn is_condemned(&self, pod: &Pod) -> bool {
        self.input
            .goal
            .ledger()
            .is_some_and(|ledger| ledger.findings.condemned.contains(&pod.meta.uid))
    }

    pub fn setback(&self) -> Option<&'a InPlaceFailure> {
        self.input.goal.ledger()?.findings.setback.as_ref()
    }

    /// Why the release is bad, unless a pod has since come to serve on it.
    pub fn failed_trial(&self) -> Option<&'a str> {
        self.setback()?.failure.as_deref().filter(|_| !self.input.target_serves())
    }

    /// Where only a leader is ever Ready, a new pod would not be either.
    pub fn has_standbys(&self) -> bool {
        self.input.counts.wanted > 1
            && self.input.kept().filter(|member| member.pod.healthy).count() <= 1
    }

    /// The dry runs of the target, beside each old revision in use.
    pub fn previews(&self) -> impl Iterator<Item = &'a Preview> {
        self.sources.keys().filter_map(|id| self.input.goal.preview((*id)?))
    }

    /// Its only pod can go in place, so a `Recreate` Deployment is not held whole.
    pub fn goes_in_place(&self) -> bool {
        !self.context.rolls_whole() && self.sources.values().all(|it| it.in_place().is_some())
    }

    /// Its controller deletes it for a reason other than its revision.
    pub fn is_unwanted(&self, pod: &Pod) -> bool {
        self.fit(pod) == Fit::Unwanted
    }

    fn add(&mut self, pod: &'a Arc<Pod>) {
        let (context, clock, uid) = (self.context, self.input.clock, &pod.meta.uid);
        let (workload, stored, target) = (&context.workload, context.stored(), self.target_id());
        let duty = self.stand_in_list.duties.get(&**uid).copied();
        let (revision, fit) =
            (context.revision_of(pod), duty.map_or(self.fit(pod), |_| Fit::Unwanted));
        let need = if fit == Fit::Unwanted { Need::Nothing } else { self.need(pod, revision) };
        let is_old = !matches!(need, Need::Nothing);

        let grant =
            stored.and_then(|it| it.grants.turns.get(uid)).filter(|it| !pod.has_ended(it.serial));
        let stored_grant = grant.map(|it| StoredGrant {
            serial: it.serial,
            is_for_target: Some(&*it.revision) == target,
        });
        let owes_hook = || {
            (fit != Fit::Unwanted || duty == Some(Duty::Covering))
                && owes_after_ready(context, pod, self.completed, clock)
        };
        let turn =
            match TurnState::of(&self.input.goal, pod, is_old, stored_grant, pod.own_turn(), clock)
            {
                TurnState::Idle if !is_old && owes_hook() => TurnState::CatchingUp,
                state => state,
            };
        let is_proven = self.completed.is_none() || revision == self.completed;
        let is_available = turn != TurnState::CatchingUp
            && health::is_available(pod, workload.min_ready, is_proven, clock);
        let member = Member::new(pod, self.details.len(), &self.rollout.nodes, is_available, clock);
        let presence = match fit {
            Fit::Unwanted if duty.is_some() && revision == target => Presence::StandIn,
            Fit::Unwanted => Presence::Extra,
            _ => Presence::Kept,
        };
        let sidecar_turn = stored.and_then(|ledger| ledger.grants.sidecar_turns.get(uid));
        let is_busy = sidecar_turn.is_some_and(|it| !pod.has_ended(it.serial))
            || pod.open_turn() != pod.own_turn();
        let mut member = Member { need, turn, presence, is_busy, is_proven, ..member };
        member.eligibility = self.eligibility(&member, revision);
        self.input.members.push(member);
        self.details.push(Detail { known_as: context.known_as(pod), revision, grant, duty, fit });
    }

    fn eligibility(&self, member: &Member, revision: Option<&str>) -> Eligibility {
        let (context, workload) = (self.context, &self.context.workload);
        let index = || member.pod.ordinal().and_then(|ordinal| workload.index_of(ordinal));
        let why = match member.need.cause() {
            _ if !member.is_old() => return Eligibility::Free,
            _ if member.is_on_lost_node => "its node is missing or not ready".into(),
            _ if revision.is_some_and(|id| {
                self.input.goal.is_rollback() && context.lacks_only_configuration(id)
            }) =>
            {
                "only its configuration differs".into()
            }
            Some(cause) if let Some(why) = context.aborted().and(context.no_way_back(cause)) => {
                format!("only an undo of the workload takes it back, since {why}")
            }
            Some(cause) if context.forbids(cause) => forbidden(context, cause),
            _ if workload.partition() > 0
                && index().is_some_and(|it| it < workload.partition()) =>
            {
                return Eligibility::Pinned;
            }
            _ => return Eligibility::Free,
        };
        Eligibility::Obstructed(Obstacle { why, kind: ObstacleKind::Blocks })
    }

    fn fit(&self, pod: &Pod) -> Fit {
        let (workload, nodes) = (&self.context.workload, &self.rollout.nodes);
        let is_out_of_range = || pod.ordinal().is_some_and(|it| workload.index_of(it).is_none());
        match (&self.placement, pod.node.as_deref()) {
            (Some(_), Some(node)) if nodes.is_gone(node) => Fit::Unwanted,
            (Some(placement), Some(node)) => {
                nodes.get(node).map_or(Fit::Wanted, |node| placement.fit(node))
            }
            _ if workload.kind == Kind::StatefulSet && is_out_of_range() => Fit::Unwanted,
            _ => Fit::Wanted,
        }
    }

    fn need(&mut self, pod: &Pod, revision: Option<&'a str>) -> Need {
        let context = self.context;
        // Such a pod's revision must not count as in use, or Kubernetes would be left to replace it.
        let by_revision = if self.is_condemned(pod) { None } else { self.method_from(revision) };
        let by_template = self.own_method(pod, revision, by_revision.is_some()).or(by_revision);
        match self.input.judge(&context.balancers).method(pod, by_template) {
            Some(Method::Replace(cause))
                if context.workload.surges_per_node() && revision != self.target_id() =>
            {
                Need::Successor(cause)
            }
            method => method.into(),
        }
    }

    /// For a pod whose configuration is not, or may not be, just that of its revision.
    fn own_method(&mut self, pod: &Pod, revision: Option<&'a str>, is_old: bool) -> Option<Method> {
        let (context, target) = (self.context, self.input.goal.template);
        let stale = context.stale_template(pod);
        if !pod.is_versioned() || !context.is_versioned() {
            return stale.map(|it| self.method_between(&it));
        }
        let own = context.template(revision?)?;
        (is_old || stale.is_some() || context.has_other_config(pod, &own)).then_some(())?;
        let versions = context.versions_for(pod, self.target_digests.as_deref());
        let key = (stale.unwrap_or(own), versions);
        if !self.own_methods.contains_key(&key) {
            let method = self.method_of(context.change_with(&key.0, target, key.1.as_ref()));
            self.own_methods.insert(key.clone(), method);
        }
        self.own_methods.get(&key).cloned()
    }

    fn method_from(&mut self, revision: Option<&'a str>) -> Option<Method> {
        if revision.is_some() && revision == self.target_id() {
            return None;
        }
        if !self.sources.contains_key(&revision) {
            let source = revision.and_then(|id| self.context.template(id));
            let method =
                source.map_or(Cause::UnknownRevision.into(), |it| self.method_between(&it));
            self.sources.insert(revision, method);
        }
        self.sources.get(&revision).cloned()
    }

    fn method_between(&self, source: &Template) -> Method {
        self.method_of(self.context.change(source, self.input.goal.template))
    }

    fn method_of(&self, change: Change) -> Method {
        match self.context.method_of(change, self.obstacle.as_ref()) {
            Method::InPlace(_)
                if let Some(cause) = recreate::lacks_set(self.context, self.input.clock) =>
            {
                cause.into()
            }
            method => method,
        }
    }

    /// Sets `surge` and `budget`. Only a stand-in can prove an image that was not pulled.
    fn find_budget(&mut self) {
        let (context, input) = (self.context, &self.input);
        let is_untried =
            input.kept().any(|it| matches!(it.need.cause(), Some(Cause::UntriedPull(_))));
        self.budget = if is_untried { 0 } else { context.max_unavailable_with_surge() };
        let of_pod = |member: &Member| match &member.need {
            Need::Replacement(_) if !self.is_broken_on_target(member) => context.max_surge(),
            Need::InPlace(change) if change.is_disruptive() => context.stand_in_surge(),
            Need::Nothing if member.is_restarting() => context.stand_in_surge(),
            _ => 0,
        };
        if context.workload.kind == Kind::Deployment && !context.is_manual() {
            self.surge = input.kept().map(of_pod).max().unwrap_or(0);
        }
    }

    /// Such a pod gets no successor beside it.
    pub(super) fn is_broken_on_target(&self, member: &Member) -> bool {
        !member.is_serving() && self.detail(member).revision == self.target_id()
    }

    /// How many more pods may be created on the target, which is as many as Kubernetes would have unavailable on it.
    pub(super) fn room_on_target(&self, surge: usize) -> usize {
        let is_at_risk = |it: &&Member| {
            !it.is_on_lost_node
                && if it.is_old() {
                    it.is_granted_target() && !it.is_replaced()
                } else {
                    !it.is_available()
                }
        };
        let at_risk = self.input.kept().filter(is_at_risk).count() + self.successors_to_come();
        (self.budget + surge).saturating_sub(at_risk)
    }

    /// Those of the pods that have gone in their turn.
    pub(super) fn successors_to_come(&self) -> usize {
        let grants = self.vacated.iter().map(|(_, grant)| grant);
        let replaced = grants.filter(|it| it.replaces && Some(&*it.revision) == self.target_id());
        replaced.count().min(self.input.counts.missing)
    }

    /// An old ReplicaSet that has lost its last pod still has a place, unless it may never have had one that worked.
    fn add_empty_sets(&mut self) {
        let context = self.context;
        let is_held = context.stored_driven_by() == DrivenBy::Pitstop
            || context.steers_replacements(self.input.goal.passes_holds());
        for set in context.revisions.iter().filter(|it| it.set.is_some_and(|set| set.size > 0)) {
            // A review goes without the pods, and a watch may have yet to show them.
            let has_unseen_pods = set.set.is_some_and(|it| it.counted > 0);
            if is_held || has_unseen_pods || self.completed == Some(&set.id) {
                self.method_from(Some(&set.id));
            }
        }
    }

    /// A DaemonSet keeps one pod a node, or one old and one new when it surges.
    fn mark_duplicates(&mut self) {
        let surges = self.context.workload.surges_per_node();
        let mut by_seniority: Vec<_> =
            self.input.members.iter_mut().filter(|it| it.pod.node.is_some()).collect();
        by_seniority.sort_by_key(|member| (!member.pod.scheduled, member.pod.meta.created));
        let mut taken = BTreeSet::new();
        for member in by_seniority {
            let (pod, detail): (&'a Pod, _) = (member.pod, &mut self.details[member.index]);
            if !taken.insert((&pod.node, surges && !member.is_old())) {
                (member.presence, member.need) = (Presence::Extra, Need::Nothing);
                (member.eligibility, detail.fit) = (Eligibility::Free, Fit::Unwanted);
                self.duplicates.insert(pod.meta.uid.clone());
            }
        }
    }

    /// Deleted now, these would be made again from the old template.
    fn mark_low_ordinals(&mut self) {
        let workload = &self.context.workload;
        let current =
            workload.current_revision.as_deref().filter(|id| Some(*id) != self.target_id());
        let on_current = self.details.iter().filter(|it| it.known_as == current).count();
        for (member, detail) in self.input.members.iter_mut().zip(&self.details) {
            let others = on_current - usize::from(detail.known_as == current);
            let index = member.pod.ordinal().and_then(|ordinal| workload.index_of(ordinal));
            if member.need.cause().is_some_and(|it| !matches!(it, Cause::Fallback(_)))
                && member.obstacle().is_none()
                && index.is_some_and(|index| (index as usize) < others)
            {
                member.eligibility = Eligibility::PassedOver(FROM_BOTTOM);
            }
        }
    }

    fn count(&mut self) {
        let has_lost_all = self.input.goal.has_predecessor() && self.input.kept().next().is_none();
        self.input.counts.has_vacancy = has_lost_all
            || (self.context.workload.kind == Kind::Deployment
                && self.vacated.iter().any(|(_, grant)| grant.replaces));
        let (context, input) = (self.context, &mut self.input);
        let present = self.details.iter().filter(|it| it.fit == Fit::Wanted).count();
        input.counts.missing = context.workload.replicas.saturating_sub(present);
        let is_daemon_set = context.workload.kind == Kind::DaemonSet;
        if is_daemon_set {
            // Its controller's count comes late, and leaves out the pods that it only tolerates.
            let nodes: BTreeSet<_> = input.kept().map(|member| &member.pod.node).collect();
            input.counts.wanted = input.counts.wanted.max(nodes.len());
        }
        let upgraded = self.slots.iter().filter(|(_, revision)| input.goal.id() == Some(revision));
        let mut returning: BTreeSet<_> = upgraded.map(|(slot, _)| slot).collect();
        returning.retain(|slot| !(is_daemon_set && input.seen.nodes.is_gone(slot)));
        if !returning.is_empty() {
            for slot in input.kept().filter_map(|member| context.slot(member.pod)) {
                returning.remove(&slot);
            }
        }
        input.counts.returning = returning.len();
        input.counts.growth_until_back = if is_daemon_set {
            returning.len().saturating_sub(input.counts.missing)
        } else {
            let first = context.workload.first_ordinal as usize;
            let last = returning.iter().filter_map(|slot| slot.parse::<usize>().ok()).max();
            last.map_or(0, |last| {
                last.saturating_add(1).saturating_sub(first + input.counts.wanted)
            })
        };
    }
}

fn find_vacated<'a>(
    context: &'a WorkloadContext,
    live: &[&Arc<Pod>],
) -> Vec<(&'a String, &'a Grant)> {
    let Some(ledger) = context.stored() else { return Vec::new() };
    let uids = live.iter().map(|pod| &pod.meta.uid);
    let live: BTreeSet<_> = uids.filter(|uid| ledger.grants.turns.contains_key(*uid)).collect();
    ledger.grants.turns.iter().filter(|(uid, _)| !live.contains(uid)).collect()
}

/// The pod was created on the target in mid-rollout, and has yet to pass the policy's `afterReady`.
pub fn owes_after_ready(
    context: &WorkloadContext,
    pod: &Pod,
    completed: Option<&str>,
    clock: &Clock,
) -> bool {
    if Moment::AfterReady.due(context.hooks(), pod).is_none() {
        return false;
    }
    let Some(target) = context.target().map(|it| &*it.id) else { return false };
    // In a rollback most pods have never left the target.
    let since = context.stage().map_or(clock.now, |stage| stage.since);
    let is_new = completed != Some(target)
        || pod.meta.created.is_some_and(|at| since.duration_since(at) < JUST_BEFORE);
    is_new
        && context.stored_driven_by() == DrivenBy::Pitstop
        && context.revision_of(pod) == Some(target)
        && pod.open_turn().is_none()
        && pod.record.as_ref().is_none_or(|record| record.to != target)
}

/// With nothing on record: the old revision with the most ready pods, else the target if it has any.
fn infer_completed<'a>(context: &'a WorkloadContext, pods: &[&'a Arc<Pod>]) -> Option<&'a str> {
    let target = context.target().map(|target| &*target.id);
    let mut ready: BTreeMap<&str, usize> = BTreeMap::new();
    let has_revision =
        |pod: &Pod| !pod.is_in_flight() && context.known_as(pod) != Some(marks::NO_REVISION);
    for pod in pods.iter().filter(|pod| pod.healthy && has_revision(pod)) {
        *ready.entry(context.known_as(pod).unwrap_or_default()).or_default() += 1;
    }
    let has_old_pods = pods.iter().any(|pod| context.known_as(pod) != target);
    let eligible = ready.into_iter().filter(|(id, _)| !has_old_pods || Some(*id) != target);
    let is_current = |id: &str| context.workload.current_revision.as_deref() == Some(id);
    eligible.max_by_key(|(id, count)| (is_current(id), *count)).map(|(id, _)| id)
}

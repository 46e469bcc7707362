//! Takes stock of a workload's pods: the revision each is on, what it needs, and whether it is available.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::SignedDuration;
use serde_json::json;

use super::{
    edit::strays,
    input::input,
    method::{Cause, Method, forbidden, keeping_their_image},
    new_pod, rerun,
    roster::Roster,
};
use crate::{
    api::{DrivenBy, Duty, Grant, Labels, LedgerSpec, Preview, Setback},
    change::Change,
    rollout::engine::{
        Hold, Input, Member, Need, Obstacle, ObstacleKind, TurnState, failure, hooks::Moment,
        record, slot,
    },
    snapshot::{Rollout, WorkloadContext},
    template::{Template, fingerprint},
    view::{Clock, Fit, Kind, Placement, Pod, Revision, WATCH_LAG, health},
};

/// Far longer than a watch lags.
pub const DEPARTURE_MEMORY: SignedDuration = SignedDuration::from_mins(2);
pub const FROM_BOTTOM: &str = "with no spec.updateStrategy.rollingUpdate, a StatefulSet's pods can be replaced only from the highest ordinal down; set its partition to 0";

pub struct Pods<'a> {
    pub input: Input<'a>,
    /// By a member's index.
    details: Vec<Detail<'a>>,
    pub rollout: &'a Rollout,
    pub context: &'a WorkloadContext,
    pub target: Option<&'a Revision>,
    /// The last completed revision, before this plan.
    pub completed: Option<&'a str>,
    pub balancer: Option<&'a str>,
    /// What rules out restarting any of the pods.
    pub obstacle: Option<Cause>,
    /// The old revisions in use, each with its way to the target.
    pub sources: BTreeMap<Option<&'a str>, Arc<Method>>,
    /// The UIDs of a DaemonSet's pods that share their node with a more senior one.
    pub duplicates: BTreeSet<String>,
    /// The grants whose pods are no longer live, by UID.
    pub vacated: Vec<(&'a String, &'a Grant)>,
    /// The checksums that an aborted release has changed.
    pub aborted_checksums: BTreeSet<String>,
    pub roster: Roster<'a>,
    /// How many stand-ins it may have.
    pub surge: usize,
    /// How many pods may be down with no stand-in to cover for them.
    pub budget: usize,
    /// A DaemonSet's.
    placement: Option<Placement>,
}

/// What the engine need not know of a member.
pub struct Detail<'a> {
    /// The revision that its controller takes it for.
    pub known_as: Option<&'a str>,
    pub revision: Option<&'a str>,
    /// Absent on the target.
    pub method: Option<Arc<Method>>,
    pub grant: Option<&'a Grant>,
    /// A stand-in's.
    pub duty: Option<Duty>,
    fit: Fit,
}

impl<'a> Pods<'a> {
    pub fn new(rollout: &'a Rollout, clock: &'a Clock) -> Self {
        let context = &rollout.context;
        let is_there = |pod: &&Arc<Pod>| pod.is_live() && !has_departed(context, pod, clock);
        let live: Vec<_> = rollout.pods.iter().filter(is_there).collect();
        let stored = context.stored();
        let completed = stored.and_then(|it| it.completed.as_deref());
        let completed = completed.or_else(|| infer_completed(context, &live));
        let balancer = if live.is_empty() {
            stored.and_then(|ledger| ledger.balancer.as_deref())
        } else {
            live.iter().find_map(|pod| pod.balancer.as_deref())
        };
        let vacated = find_vacated(context, &live);
        let roster = Roster::new(context, &live, &Vec::from_iter(vacated.iter().map(|it| it.1)));
        let mut pods = Self {
            input: input(rollout, &live, completed, clock),
            details: Vec::with_capacity(live.len()),
            rollout,
            context,
            target: context.target(),
            completed,
            balancer,
            obstacle: None,
            sources: BTreeMap::new(),
            duplicates: BTreeSet::new(),
            vacated,
            aborted_checksums: context.aborted_checksums(),
            roster,
            surge: 0,
            budget: 0,
            placement: (context.workload.kind == Kind::DaemonSet)
                .then(|| Placement::of(&context.workload.template)),
        };
        // A Service may select one pod by a label of its own.
        let by_routes = || live.iter().find_map(|pod| context.balancer_of(&pod.meta.labels));
        pods.obstacle = match balancer.map(Cause::balancer_gate).or_else(by_routes) {
            Some(cause) if !context.runs_before_stop() => Some(cause),
            _ => pods.strict_budget(&context.workload.pod_labels),
        };
        live.into_iter().for_each(|pod| pods.add(pod));
        pods.add_empty_sets();
        if pods.goes_in_place() {
            pods.input.own_holds.retain(|hold| *hold != Hold::Whole);
        }
        if pods.placement.is_some() {
            pods.mark_duplicates();
        }
        if context.workload.counts_from_bottom {
            pods.mark_low_ordinals();
        }
        pods.count();
        (pods.surge, pods.budget) = (pods.find_surge(), new_pod::max_unavailable(&pods));
        pods.join_the_line();
        pods
    }

    pub fn target_id(&self) -> Option<&'a str> {
        self.target.map(|target| &*target.id)
    }

    /// Names the pod's open turn, or its next one, together with the target.
    pub fn occasion(&self, pod: &Pod) -> String {
        fingerprint(&json!([self.target_id(), pod.next_serial()]))
    }

    pub fn detail(&self, member: &Member) -> &Detail<'a> {
        &self.details[member.index]
    }

    pub fn method(&self, member: &Member) -> Option<&Method> {
        self.detail(member).method.as_deref()
    }

    pub fn stand_ins(&self, duty: Duty) -> impl Iterator<Item = &Member<'a>> {
        self.input.members.iter().filter(move |member| self.detail(member).duty == Some(duty))
    }

    /// Every pod of its own is still on the last completed revision.
    pub fn are_untouched(&self) -> bool {
        self.details.iter().all(|it| it.revision == self.completed || it.duty.is_some())
    }

    /// The ledger, if it is about the current target.
    pub fn ledger(&self) -> Option<&'a LedgerSpec> {
        self.context.stored().filter(|ledger| ledger.target.as_deref() == self.target_id())
    }

    pub fn is_condemned(&self, pod: &Pod) -> bool {
        self.ledger().is_some_and(|ledger| ledger.condemned.contains(&pod.meta.uid))
    }

    pub fn setback(&self) -> Option<&'a Setback> {
        self.ledger()?.setback.as_ref()
    }

    /// Why the release is bad, unless a pod has since come to serve on it.
    pub fn failed_trial(&self) -> Option<&'a str> {
        self.setback()?.failure.as_deref().filter(|_| !self.input.target_serves())
    }

    /// Where only a leader is ever Ready, a new pod would not be either.
    pub fn has_standbys(&self) -> bool {
        self.input.size > 1 && self.input.kept().filter(|member| member.pod.healthy).count() <= 1
    }

    /// Of the target, beside that old revision.
    pub fn preview(&self, revision: &str) -> Option<&'a Preview> {
        let preview = self.context.stored()?.previews.get(revision);
        preview.filter(|it| Some(&*it.target) == self.target_id())
    }

    /// Its controller deletes it for a reason other than its revision.
    pub fn is_unwanted(&self, pod: &Pod) -> bool {
        self.fit(pod) == Fit::Unwanted
    }

    fn strict_budget(&self, labels: &Labels) -> Option<Cause> {
        let namespace = &self.context.workload.meta.namespace;
        let mut budgets = self.input.budgets.iter();
        let strict = budgets.find(|it| it.allows_none() && it.covers(namespace, labels));
        strict.map(|budget| Cause::DisruptionBudget(budget.meta.name.clone()))
    }

    fn add(&mut self, pod: &'a Arc<Pod>) {
        let (context, clock, uid) = (self.context, self.input.clock, &pod.meta.uid);
        let (workload, stored) = (&context.workload, context.stored());
        let duty = self.roster.duties.get(&**uid).copied();
        let (revision, fit) =
            (context.revision_of(pod), duty.map_or(self.fit(pod), |_| Fit::Unwanted));
        let method = if fit == Fit::Unwanted { None } else { self.method_for(pod, revision) };
        let grant = stored.and_then(|it| it.turns.get(uid)).filter(|it| !pod.has_ended(it.serial));
        let sidecar_turn = stored.and_then(|ledger| ledger.sidecar_turns.get(uid));
        let mut member = Member::new(pod, self.details.len(), clock);
        member.need = match method.as_deref() {
            None => Need::Nothing,
            Some(Method::Replace(_))
                if workload.surges_per_node() && revision != self.target_id() =>
            {
                Need::Successor
            }
            Some(Method::Replace(_)) => Need::Replacement,
            Some(Method::InPlace(change)) => {
                let has_strayed = strays(context, pod).next().is_some();
                // A migration should not run in every pod at once either.
                let is_paced =
                    has_strayed || !change.restarts.is_empty() || !change.reruns.is_empty();
                if is_paced { Need::Restart } else { Need::Edit }
            }
        };
        member.is_extra = fit == Fit::Unwanted;
        member.is_stand_in = duty.is_some() && revision == self.target_id();
        member.stranded = self.rollout.nodes.strands(pod);
        let why = match method.as_deref() {
            Some(_) if member.stranded => Some("its node is missing or not ready".into()),
            Some(_) if self.lacks_only_configuration(revision) => {
                Some("only its configuration differs".into())
            }
            Some(Method::Replace(cause))
                if context.aborted().is_some()
                    && let Some(why) = context.no_way_back(cause) =>
            {
                Some(format!("only an undo of the workload takes it back, since {why}"))
            }
            Some(Method::Replace(cause)) if context.forbids(cause) => {
                Some(forbidden(context, cause))
            }
            _ => None,
        };
        member.obstacle = why.map(|why| Obstacle { why, kind: ObstacleKind::Blocks });

        let owes_hook = (!member.is_extra || duty == Some(Duty::Covering))
            && owes_after_ready(context, pod, self.completed, clock);
        member.copy = pod.own_turn();
        member.turn = match TurnState::of(pod, grant.map(|it| it.serial), member.copy, clock) {
            _ if pod.is_in_flight() => TurnState::Changing,
            TurnState::Idle if owes_hook && !member.is_old() => TurnState::CatchingUp,
            state => state,
        };
        member.serial = grant.map_or(member.serial, |it| it.serial);
        member.is_granted_target = grant.is_some_and(|it| Some(&*it.revision) == self.target_id());
        member.is_busy = sidecar_turn.is_some_and(|it| !pod.has_ended(it.serial))
            || pod.open_turn() != pod.own_turn();
        member.is_proven = self.completed.is_none() || revision == self.completed;
        member.available = member.turn != TurnState::CatchingUp
            && health::is_available(pod, workload.min_ready, member.is_proven, clock);
        let index = || pod.ordinal().and_then(|ordinal| workload.index_of(ordinal));
        member.is_pinned =
            workload.partition() > 0 && index().is_some_and(|it| it < workload.partition());
        self.input.members.push(member);
        let known_as = context.known_as(pod);
        self.details.push(Detail { known_as, revision, method, grant, duty, fit });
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

    fn method_for(&mut self, pod: &Pod, revision: Option<&'a str>) -> Option<Arc<Method>> {
        let setback = self.setback();
        if self.is_condemned(pod) {
            let why = failure::of_resize(pod).map(|why| format!("it {why}"));
            let why = why.or(setback.map(|it| it.why.clone()));
            let why = why.unwrap_or_else(|| "the change did not take in place".into());
            return Some(Arc::new(Method::Replace(Cause::Fallback(why))));
        }
        let method = self.method_from(revision);
        let stale = self.stale_template(pod, revision);
        let method = stale.map(|source| Arc::new(self.method_between(&source))).or(method);
        if let Some(why) = rerun::mishap(self, pod)
            && method.as_ref().is_none_or(|it| it.in_place().is_some())
        {
            return Some(Arc::new(Method::Replace(Cause::OwnState(why))));
        }
        let method = method?;
        let Some(change) = method.in_place() else { return Some(method) };
        let cause = setback.filter(|it| it.replaces_all).map(|it| Cause::Fallback(it.why.clone()));
        let cause = cause.or_else(|| new_pod::doubt(self, pod, revision, change));
        let cause = cause.or_else(|| self.context.unfit(pod, change, self.input.clock));
        let cause = cause.or_else(|| self.unpulled_digest(pod, change));
        let cause = cause.or_else(|| self.context.back_off(pod, change, self.input.clock.now));
        let cause = cause.or_else(|| rerun::obstacle(self, pod, change).map(Cause::OwnState));
        // A budget can single out a pod by a label of its own, such as its role.
        let by_budget =
            || self.strict_budget(&pod.meta.labels).filter(|_| !change.restarts.is_empty());
        Some(cause.or_else(by_budget).map_or(method, |cause| Arc::new(Method::Replace(cause))))
    }

    /// Where the pod may not be replaced, the failed pull blocks the rollout instead.
    fn unpulled_digest(&self, pod: &Pod, change: &Change) -> Option<Cause> {
        let container = keeping_their_image(pod, change).find(|it| pod.has_foreign_digest(it))?;
        self.input.pulls?.get(&slot(pod)?)?.failure.as_ref()?;
        let cause = Cause::OwnState(record::unproven_digest(container));
        (!self.context.forbids(&cause)).then_some(cause)
    }

    fn method_from(&mut self, revision: Option<&'a str>) -> Option<Arc<Method>> {
        if revision.is_some() && revision == self.target_id() {
            return None;
        }
        if !self.sources.contains_key(&revision) {
            let source = revision.and_then(|id| self.context.template(id));
            let method = source
                .map_or(Method::Replace(Cause::UnknownRevision), |it| self.method_between(&it));
            self.sources.insert(revision, Arc::new(method));
        }
        self.sources.get(&revision).cloned()
    }

    fn method_between(&self, source: &Template) -> Method {
        match self.context.method(source, self.context.target_template(), self.obstacle.as_ref()) {
            Method::InPlace(_) if let Some(cause) = self.lacks_set() => Method::Replace(cause),
            method => method,
        }
    }

    /// An old ReplicaSet that has lost its last pod still has a place, unless it may never have had one that worked.
    fn add_empty_sets(&mut self) {
        let context = self.context;
        let is_held = context.stored_driven_by() == DrivenBy::Pitstop
            || context.steers_replacements(self.input.passes_holds);
        for set in context.revisions.iter().filter(|it| it.set.is_some_and(|set| set.size > 0)) {
            // With a first policy, the cache may have none of the set's pods yet.
            let has_unseen_pods =
                context.ledger.is_none() && set.set.is_some_and(|it| it.counted > 0);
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
                (member.is_extra, member.need, member.obstacle) = (true, Need::Nothing, None);
                (detail.fit, detail.method) = (Fit::Unwanted, None);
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
            if matches!(detail.method.as_deref(), Some(Method::Replace(cause)) if !matches!(cause, Cause::Fallback(_)))
                && index.is_some_and(|index| (index as usize) < others)
            {
                member.passed_over = Some(FROM_BOTTOM);
            }
        }
    }

    fn count(&mut self) {
        let has_lost_all = self.input.has_predecessor && self.input.kept().next().is_none();
        self.input.has_vacancy = has_lost_all
            || (self.context.workload.kind == Kind::Deployment
                && self.vacated.iter().any(|(_, grant)| grant.replaces));
        let (context, input) = (self.context, &mut self.input);
        let present = self.details.iter().filter(|it| it.fit == Fit::Wanted).count();
        input.missing = context.workload.replicas.saturating_sub(present);
        let is_daemon_set = context.workload.kind == Kind::DaemonSet;
        if is_daemon_set {
            // Its controller's count comes late, and leaves out the pods that it only tolerates.
            let nodes: BTreeSet<_> = input.kept().map(|member| &member.pod.node).collect();
            input.size = input.size.max(nodes.len());
        }
        let slots = context.stored().into_iter().flat_map(|ledger| &ledger.slots);
        let upgraded =
            slots.filter(|(_, revision)| self.target.is_some_and(|it| it.id == **revision));
        let mut returning: BTreeSet<_> = upgraded.map(|(slot, _)| slot).collect();
        returning.retain(|slot| !(is_daemon_set && input.nodes.is_gone(slot)));
        if !returning.is_empty() {
            for slot in input.kept().filter_map(|member| context.slot(member.pod)) {
                returning.remove(&slot);
            }
        }
        input.returning = returning.len();
        input.growth_until_back = if is_daemon_set {
            returning.len().saturating_sub(input.missing)
        } else {
            let first = context.workload.first_ordinal as usize;
            let last = returning.iter().filter_map(|slot| slot.parse::<usize>().ok()).max();
            last.map_or(0, |last| last.saturating_add(1).saturating_sub(first + input.size))
        };
    }
}

fn find_vacated<'a>(
    context: &'a WorkloadContext,
    live: &[&Arc<Pod>],
) -> Vec<(&'a String, &'a Grant)> {
    let Some(ledger) = context.stored() else { return Vec::new() };
    let uids = live.iter().map(|pod| &pod.meta.uid);
    let live: BTreeSet<_> = uids.filter(|uid| ledger.turns.contains_key(*uid)).collect();
    ledger.turns.iter().filter(|(uid, _)| !live.contains(uid)).collect()
}

/// Another driver has seen the pod go.
pub fn has_departed(context: &WorkloadContext, pod: &Pod, clock: &Clock) -> bool {
    let at = context.stored().and_then(|ledger| ledger.departed.get(&pod.meta.uid));
    at.is_some_and(|at| !clock.elapsed(*at, DEPARTURE_MEMORY))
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
        || pod.meta.created.is_some_and(|at| since.duration_since(at) < WATCH_LAG);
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
    for pod in pods.iter().filter(|pod| pod.healthy && !pod.is_in_flight()) {
        *ready.entry(context.known_as(pod).unwrap_or_default()).or_default() += 1;
    }
    let has_old_pods = pods.iter().any(|pod| context.known_as(pod) != target);
    let eligible = ready.into_iter().filter(|(id, _)| !has_old_pods || Some(*id) != target);
    let is_current = |id: &str| context.workload.current_revision.as_deref() == Some(id);
    eligible.max_by_key(|(id, count)| (is_current(id), *count)).map(|(id, _)| id)
}

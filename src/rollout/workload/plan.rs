use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use arcstr::ArcStr;
use jiff::{SignedDuration, Timestamp};

use super::{
    config,
    deployment::{self, Sets},
    fallback, ledger, missing, outage,
    planner::WorkloadPlanner,
    preview, recreate, report, stand_ins,
};
use crate::{
    api::{DrivenBy, LedgerSpec},
    change::{Cause, Method},
    rollout::{
        engine::{self, Eligibility, Holds, Member, Mode, Report, standbys},
        write::{PodWrite, SetGate, Work, Write},
    },
    snapshot::Rollout,
    view::{Clock, Kind, Policy, Workload, WorkloadKey, health},
};

/// No event tells of an orphan that is deleted instead of adopted.
const ADOPTION_POLL: SignedDuration = SignedDuration::from_secs(2);

pub type Plans = HashMap<WorkloadKey, Arc<Plan>>;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub basis: Basis,
    /// For the driver.
    pub work: Work,
    /// For reviews.
    pub admission: Admission,
    /// For the status, and for people.
    pub report: Report,
}

/// What a plan was made under.
#[derive(Clone, Debug, Default)]
pub struct Basis {
    /// Of the workload.
    pub generation: i64,
    /// The UID and generation of the first policy that covers it, in force or not.
    governor: Option<(String, i64)>,
}

impl Basis {
    pub fn note_governor(&mut self, policy: Option<&Arc<Policy>>) {
        self.governor = policy.map(|it| (it.meta.uid.clone(), it.meta.generation));
    }

    pub fn is_under(&self, Policy { meta, .. }: &Policy) -> bool {
        self.governor.as_ref().is_some_and(|it| it.0 == meta.uid && it.1 == meta.generation)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Admission {
    pub driven_by: DrivenBy,
    pub completed: Option<String>,
    /// Every pod is still on that revision.
    pub is_untouched: bool,
    /// What rules out restarting the pods.
    pub obstacle: Option<Cause>,
    /// How the pods of each old revision get to the target.
    pub methods: BTreeMap<String, Method>,
    /// The warning about pods without the readiness gate.
    pub undrained: Option<String>,
    /// How many more pods may go down.
    pub room: i64,
    /// The policy has a say in the rollout even where pods are replaced.
    pub is_steered: bool,
    /// The UIDs of a DaemonSet's pods that share their node with a more senior one.
    pub duplicates: BTreeSet<String>,
    /// The nodes on which a surging DaemonSet may not start a new pod yet.
    pub closed_nodes: BTreeSet<ArcStr>,
}

impl Plan {
    /// With nothing in it.
    pub fn of(workload: &Workload) -> Self {
        let basis = Basis { generation: workload.meta.generation, governor: None };
        Self { basis, ..Self::default() }
    }
}

pub fn plan(rollout: &Rollout, now: Timestamp) -> Plan {
    let (clock, context) = (Clock::new(now), &rollout.context);
    let has_leader = context.has_leader();
    let had_standbys = has_leader && context.stored().is_some_and(|it| it.has_standbys);
    let with_standbys = had_standbys.then(|| {
        let mut rollout = rollout.clone();
        standbys::take_for_ready(&mut rollout.pods, |_| true, &clock);
        rollout
    });
    let rollout = with_standbys.as_ref().unwrap_or(rollout);
    let mut planner = WorkloadPlanner::new(rollout, &clock);
    planner.wait_for_other_groups();
    let holds = Holds::new(&planner.input);
    let complete = is_complete(&planner, &holds);
    let wanted = who_should_drive(&planner, &holds, complete);
    let mode = match &context.policy {
        _ if wanted != DrivenBy::Pitstop => Mode::HandingBack,
        Some(policy) if policy.defect.is_none() => Mode::Running,
        _ => Mode::Stopped,
    };
    let mut decision = engine::decide(&planner.input, &planner, &holds, mode);
    let mut turns = BTreeMap::new();
    for (member, intent) in &decision.grants {
        turns.insert(member.pod.meta.uid.clone(), planner.grant(member, *intent));
    }

    let mut pod_writes = std::mem::take(&mut decision.pod_writes);
    pod_writes.extend(stand_ins::writes(&planner, mode));
    let sets = Sets::new(&planner, &holds, mode, &decision.queue, &pod_writes);
    turns.extend(sets.grants_to_keep(&planner));
    let is_aborting = decision.stage.aborted.is_some() && context.policy.is_some();
    let (missing_since, passed) =
        (missing::since(&planner), missing::slots_for_target(&planner, &holds));
    let awaits_target = missing_since.is_some()
        && wanted != DrivenBy::Kubernetes
        && passed.len() + planner.input.counts.returning > 0;
    let is_busy = wanted == DrivenBy::Pitstop
        || awaits_target
        || is_aborting
        || !turns.is_empty()
        || sets.need_the_driver(&context.workload);
    let driven_by = if is_busy { DrivenBy::Pitstop } else { wanted };
    let undrained = context.policy.as_ref().and_then(|_| report::undrained(&planner));
    let mut stand_ins = stand_ins::StandIns::default();
    if driven_by == DrivenBy::Pitstop {
        stand_ins = stand_ins::decide(&planner, &holds, &decision.queue, decision.pulled, mode);
    }
    let report = report::report(
        &planner,
        &holds,
        &decision,
        &stand_ins,
        wanted,
        complete,
        undrained.as_ref(),
    );

    let previews = preview::writes(&planner, &decision.queue);
    // A puller needs the pull secrets that a preview shows.
    let may_pull = previews.is_empty() && context.ledger.is_some();
    let mut writes = decision.writes;
    writes.retain(|write| may_pull || !matches!(write, Write::Pull { .. }));
    let due = pod_writes.into_iter().filter(|it| sets.are_ready_for(&planner, it));
    writes.extend(due.map(|(it, write)| write.to(it.pod)));
    let mut meanwhile = None;
    let new_set = recreate::set_to_create(context).filter(|_| planner.goes_in_place());
    let awaits_set = recreate::awaited_since(context).or(new_set.as_ref().map(|_| now));
    if driven_by == DrivenBy::Pitstop {
        meanwhile = deployment::extend_progress_deadline(&planner, &report.progress);
        writes.extend(meanwhile.take_if(|_| context.stored_driven_by() == DrivenBy::Pitstop));
        writes.extend(sets.writes(&planner, &report.progress));
        writes.extend(new_set);
    }
    let mut spec = LedgerSpec { driven_by, ..ledger::current(context) };
    (spec.grants.turns, spec.sets.awaits_set) = (turns, awaits_set);
    spec.missing_since = missing_since;
    spec.serves_together =
        has_leader && (spec.serves_together || standbys::serve_together(&rollout.pods, &clock));
    spec.has_standbys =
        has_leader && !spec.serves_together && has_standbys(&planner).unwrap_or(had_standbys);
    let (config, config_writes) = config::decide(&planner);
    spec.config = config;
    writes.extend(config_writes);
    if awaits_target && spec.nudges.is_empty() {
        spec.nudges.extend(missing::next_nudge(&planner));
    }
    spec.order.in_line = planner.place_in_line(&holds, &decision.queue);
    (spec.versions.stage, spec.findings.pulls) = (Some(decision.stage), decision.pulls);
    let fallback =
        if mode == Mode::Running { fallback::decide(&planner) } else { Default::default() };
    (spec.findings.condemned, spec.findings.setback) = (fallback.condemned, fallback.setback);
    (spec.sets.stand_ins, spec.sets.stand_ins_wanted) = (stand_ins.listed, stand_ins.wanted);
    spec.findings
        .previews
        .retain(|id, _| driven_by == DrivenBy::Pitstop && planner.input.goal.preview(id).is_some());
    // A preview would spoil the precondition of a write to the ledger.
    writes.extend(
        ledger::write(&planner, spec, passed, complete && !is_aborting, &report.progress)
            .map_or(previews, |write| vec![write]),
    );
    writes.extend(outage::writes(rollout, &writes));
    if rollout.is_adopting {
        clock.reached(now + ADOPTION_POLL);
    }
    if is_being_deleted(rollout) {
        // Its pods leave one by one, and the ledger stays as it is, for a successor.
        writes.retain(lets_go);
        if !context.workload.meta.terminating {
            writes.push(Write::ledger(context, ledger::current(context), None));
        }
    } else if rollout.is_adopting {
        writes.clear();
    }
    let admission = Admission { undrained, ..admission(&planner, driven_by, &report) };
    let work = Work {
        writes,
        meanwhile,
        questions: decision.questions,
        asks: decision.asks,
        wake_at: clock.wake_at(),
    };
    Plan { work, admission, report, ..Plan::of(&context.workload) }
}

/// It can be told only while no release has touched a pod, or one that the release has broken would look like a standby.
fn has_standbys(planner: &WorkloadPlanner) -> Option<bool> {
    let (pods, serving) = (&planner.rollout.pods, standbys::count_serving(&planner.rollout.pods));
    let can_tell = serving > 0
        && planner.are_untouched()
        && !planner.input.members.iter().any(Member::in_turn);
    can_tell.then(|| {
        serving == 1 && pods.iter().any(|it| standbys::may_be_standby(it, planner.input.clock))
    })
}

/// Beyond what the engine asks, no pod is missing or extra, and one has shown that the target works.
fn is_complete(planner: &WorkloadPlanner, holds: &Holds) -> bool {
    let input = &planner.input;
    holds.is_complete(input)
        // After a retry, the next plan is the first to have the template for its target again.
        && planner.context.aborted().is_none()
        && input.counts.missing == 0
        && planner.stand_in_list.duties.is_empty()
        && (input.kept().any(|it| !it.is_old() && !it.uses_budget()) || input.kept().next().is_none())
}

fn who_should_drive(planner: &WorkloadPlanner, holds: &Holds, complete: bool) -> DrivenBy {
    let context = planner.context;
    let Some(policy) = &context.policy else {
        return if planner.sources.is_empty() { DrivenBy::Nobody } else { DrivenBy::Kubernetes };
    };
    if planner.input.stage.aborted.is_some() || context.aborted().is_some() {
        return DrivenBy::Pitstop;
    }
    let needs_pitstop = |method: &Method| method.cause().is_none_or(|it| context.forbids(it));
    // Its controller sees no reason to touch such a pod.
    let is_overlooked =
        |it: &Member| it.is_old() && planner.detail(it).revision == planner.target_id();
    if planner.input.goal.revision.is_some() && planner.input.kept().any(is_overlooked) {
        DrivenBy::Pitstop
    } else if planner.sources.is_empty() {
        if planner.input.members.iter().any(Member::in_turn) || holds.stands() {
            DrivenBy::Pitstop
        } else if complete {
            DrivenBy::Nobody
        } else {
            context.stored_driven_by()
        }
    } else if policy.defect.is_some()
        || context.steers_replacements(planner.input.goal.passes_holds())
        || planner.sources.values().any(needs_pitstop)
        || has_left_a_pod_down(planner)
        // Handing back would stop such a pod whatever the budget says.
        || planner.input.kept().any(Member::awaits_restart)
    {
        DrivenBy::Pitstop
    } else {
        DrivenBy::Kubernetes
    }
}

/// A StatefulSet's controller would wait for ever for a pod that an abandoned release has taken down.
fn has_left_a_pod_down(planner: &WorkloadPlanner) -> bool {
    let was_pitstop = planner.context.stored_driven_by() == DrivenBy::Pitstop;
    let is_down = |it: &Member| {
        it.is_old()
            && !it.pod.healthy
            && (!it.is_proven || planner.completed.is_none())
            && (was_pitstop || health::is_broken(it.pod, planner.input.clock))
    };
    let may_go = |it: &Member| matches!(it.eligibility, Eligibility::Free);
    planner.context.workload.kind == Kind::StatefulSet
        && planner.input.kept().any(|member| is_down(member) && may_go(member))
}

/// By its ledger too, whose watch may be ahead.
fn is_being_deleted(Rollout { context, .. }: &Rollout) -> bool {
    context.workload.meta.terminating || context.ledger.as_ref().is_some_and(|it| it.is_orphan)
}

fn lets_go(write: &Write) -> bool {
    let Write::Pod(pod, write) = write else { return false };
    pod.pulls_for.is_some()
        || write.ends_the_turn()
        || matches!(**write, PodWrite::Mark { gate: Some(SetGate::Open), .. })
}

fn admission(planner: &WorkloadPlanner, driven_by: DrivenBy, report: &Report) -> Admission {
    let members = || planner.input.members.iter();
    let mut room = report.max_unavailable as i64 - report.unavailable as i64;
    for budget in planner.input.budget.disruption.iter().filter(|budget| !budget.allows_none()) {
        room = room.min(budget.allowed.unwrap_or(0).into());
    }
    let mut closed_nodes = BTreeSet::new();
    if planner.context.workload.surges_per_node() && driven_by == DrivenBy::Pitstop {
        let is_aborted = planner.context.aborted().is_some();
        let waiting =
            members().filter(|it| is_aborted || (it.is_old() && it.turn.copy().is_none()));
        closed_nodes.extend(waiting.filter_map(|member| member.pod.node.clone()));
    }
    let methods = planner.sources.iter().filter_map(|(id, it)| Some(((*id)?.into(), it.clone())));
    Admission {
        driven_by,
        completed: planner.completed.map(Into::into),
        is_untouched: planner.are_untouched(),
        obstacle: planner.obstacle.clone(),
        methods: methods.collect(),
        room,
        is_steered: planner.context.steers_replacements(planner.input.goal.passes_holds()),
        duplicates: planner.duplicates.clone(),
        closed_nodes,
        ..Admission::default()
    }
}

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde_json::json;

use super::{
    coverage,
    planner::{FleetPlanner, granted},
    trial::{Candidate, Trial},
};
use crate::{
    api::{RollbackWindow, SidecarContainer, SidecarStatus, SidecarTurn},
    change::{claims, drain_is_off},
    rollout::{
        engine::{
            self, Decision, Facts, Holds, Intent, Member, Mode, Place, Report, Situation, Source,
            Wait, failure,
        },
        workload::current_ledger,
        write::{Work, Write},
    },
    snapshot::Fleet,
    template::fingerprint,
    view::{Clock, Pod, Sidecar},
};

pub struct FleetPlan {
    /// As it should be stored, but for the conditions. Storing it is what grants a turn.
    pub status: SidecarStatus,
    pub work: Work,
    /// Its pods are named `namespace/name`.
    pub report: Report,
    pub trials: Vec<Trial>,
    /// The digests of the containers whose trials still matter.
    pub on_trial: Vec<String>,
}

/// A pod whose sidecars are ready has not been broken by them.
fn with_standbys(fleet: &Fleet, clock: &Clock) -> Fleet {
    let mut copy = fleet.clone();
    let are_ready = |pod: &Pod| {
        fleet.claimed(pod).all(|it| pod.container(&it.name).is_some_and(|it| it.state.ready))
    };
    for group in copy.groups.iter_mut().filter(|it| engine::standbys::count_serving(&it.pods) <= 1)
    {
        engine::standbys::take_for_ready(&mut group.pods, are_ready, clock);
    }
    copy
}

pub fn plan(fleet: &Fleet, now: Timestamp) -> FleetPlan {
    let (clock, upgrade) = (Clock::new(now), &fleet.upgrade);
    // A fleet remembers nothing of its workloads, so only a hand-over can show that another pod is able to serve.
    let hands_over = upgrade.spec.leader.is_some() && upgrade.spec.hooks.before_drain.is_some();
    let with_standbys = hands_over.then(|| with_standbys(fleet, &clock));
    let fleet = with_standbys.as_ref().unwrap_or(fleet);
    let template = claims::template(upgrade.containers());
    let planner = FleetPlanner::new(fleet, &template, &clock);
    let holds = Holds::new(&planner.input);
    let mode = if upgrade.defect.is_some() { Mode::Stopped } else { Mode::Running };
    let decision = engine::decide(&planner.input, &planner, &holds, mode);
    let target = Candidate::new(fleet, upgrade.containers()).filter(|_| mode == Mode::Running);
    let trial = target.as_ref().and_then(Candidate::wait);
    let may_complete = mode == Mode::Running && trial.is_none();
    let completed = if may_complete { completed(&planner, &holds, &decision) } else { None };
    let injected = || may_complete.then(|| first_injection(&planner, &holds, &decision))?;
    let for_new_pods =
        completed.clone().or_else(injected).or_else(|| upgrade.status.completed.clone());

    let given = for_new_pods.as_deref().unwrap_or_default();
    let (withheld, uninjected) =
        (coverage::withheld(fleet, given, &clock), coverage::uninjected(fleet, given));
    let mut candidates = Vec::from_iter(Candidate::new(fleet, given).into_iter().chain(target));
    candidates.dedup_by(|a, b| a.digest == b.digest);
    let trials = candidates.iter().flat_map(|it| it.due(&clock)).collect();
    let on_trial = candidates.into_iter().map(|it| it.digest).collect();

    let undrained = engine::undrained(&planner.input, decision.queue.order.iter().copied());
    let sent_to = |it: &&Member| planner.balancers(it).sending_to(&it.pod.meta.labels);
    let in_service =
        decision.queue.order.iter().take_while(|_| upgrade.spec.drain.wait().is_none());
    let undrained = undrained.or_else(|| {
        in_service.filter(|it| it.need.is_disruptive()).find_map(sent_to).map(drain_is_off)
    });
    let is_idle = holds.hold.is_none() && decision.queue.order.is_empty();
    let mut facts = Facts {
        warnings: undrained
            .into_iter()
            .chain(coverage::warning(&withheld))
            .chain(left_over(&planner))
            .chain(fleet.stopped_autoscaler.clone())
            .collect(),
        ..Facts::default()
    };
    let left_alone = left_alone(&decision, &uninjected);
    match (&upgrade.defect, trial) {
        (Some(it), _) => {
            facts.situation = Situation::Unable(format!("the SidecarUpgrade is invalid: {it}"))
        }
        _ if completed.is_some() => facts.situation = Situation::AtRest(Ok(summary(&left_alone))),
        (None, Some(Wait::Failed(why))) => facts.situation = Situation::Unable(why),
        (None, Some(Wait::For(what))) if is_idle => facts.pending = Some(what),
        _ => {}
    }
    let stage = (mode == Mode::Running).then(|| decision.stage.clone());
    let stage = stage.or_else(|| upgrade.status.stage.clone());
    let mut report = decision.report(&planner.input, &planner, &holds, facts);
    report.progress.revision = stage.as_ref().map(|it| it.name.clone());
    report.progress.pods += (left_alone.len() - decision.queue.not_upgradable.len()) as u32;
    (report.progress.not_upgradable, report.line.not_upgradable) =
        (left_alone.len() as u32, left_alone);

    let mut writes = ledger_writes(&planner, &decision);
    writes.extend(decision.writes);
    writes.extend(decision.pod_writes.into_iter().map(|(it, write)| write.to(it.pod)));
    let applied = claims::template(&upgrade.spec.containers);
    let before = || upgrade.status.completed.as_deref().map(claims::template);
    let course = engine::history::Course {
        applied: &applied,
        before: &before,
        complete: completed.is_some(),
        is_native: false,
    };
    let history = engine::history::follow(&planner.input, &upgrade.status.history, &course);
    let status = SidecarStatus {
        observed_generation: Some(upgrade.meta.generation),
        progress: report.progress.clone(),
        max_unavailable: report.max_unavailable.try_into().unwrap_or(u32::MAX),
        conditions: Vec::new(),
        notices: engine::notices::follow(
            &planner.input,
            &upgrade.status.notices,
            history.last(),
            &applied,
            &report.progress,
        ),
        history,
        earlier: earlier(upgrade, completed.as_deref()),
        completed: for_new_pods,
        not_injected: uninjected.len() as u32,
        withheld,
        turns: decision
            .grants
            .iter()
            .map(|(it, _)| (it.pod.meta.uid.clone(), it.serial()))
            .collect(),
        pulls: decision.pulls,
        stage,
    };
    FleetPlan {
        status,
        work: Work {
            asks: decision.asks.clone(),
            writes,
            meanwhile: None,
            questions: decision.questions,
            wake_at: clock.wake_at(),
        },
        report,
        trials,
        on_trial,
    }
}

/// The pods that cannot be upgraded, after those that lack a container and so take no part in the rollout.
fn left_alone(decision: &Decision, uninjected: &[Place]) -> Vec<Place> {
    let members = &decision.queue.not_upgradable;
    let listed = HashSet::<_>::from_iter(members.iter().map(|it| &*it.name));
    let others = uninjected.iter().filter(|it| !listed.contains(&*it.pod)).cloned();
    others.chain(members.iter().map(|it| Place::left_out(it))).collect()
}

fn left_over(planner: &FleetPlanner) -> Option<String> {
    planner.input.kept().find_map(|Member { pod, name, .. }| {
        pod.record.as_ref().filter(|it| !it.unlike.sidecar_settings.is_empty())?;
        let mut claimed = planner.fleet.claimed(pod);
        let what =
            claimed.find_map(|it| claims::left_over(pod, pod.container(&it.name)?, Some(it)))?;
        Some(format!("in pod {name:?}, {what}; set it again, or replace the pod"))
    })
}

fn earlier(upgrade: &Sidecar, completed: Option<&[SidecarContainer]>) -> Vec<String> {
    let (status, digest) = (&upgrade.status, |it| fingerprint(&json!(it)));
    match status.completed.as_deref().zip(completed) {
        Some((old, new)) if old != new => {
            RollbackWindow::after(&status.earlier, &digest(old), &digest(new))
        }
        _ => status.earlier.clone(),
    }
}

/// No hold applies, and the release has not been given up. A pause holds even a first version that no pod is waiting for.
fn is_released(planner: &FleetPlanner, holds: &Holds, decision: &Decision) -> bool {
    let is_held = holds.stands() || (holds.hold.is_some() && !planner.input.goal.passes_holds());
    !is_held && planner.fleet.upgrade.aborted().is_none() && decision.stage.aborted.is_none()
}

/// The containers whose image no pod runs and no node has pulled.
fn unproven<'a>(planner: &FleetPlanner<'a>, decision: &Decision) -> Vec<&'a SidecarContainer> {
    let is_pulled = |image: &String| decision.pulls.values().any(|it| it.images.contains(image));
    Vec::from_iter(
        planner.untried().into_iter().filter(|it| !it.image.as_ref().is_some_and(is_pulled)),
    )
}

/// What new pods get while the rollout is not done, if that has a container which has never been injected. A pod that
/// is down for reasons of its own says nothing about that container, and must not keep it from other namespaces.
fn first_injection(
    planner: &FleetPlanner,
    holds: &Holds,
    decision: &Decision,
) -> Option<Vec<SidecarContainer>> {
    let Sidecar { spec, status, .. } = &*planner.fleet.upgrade;
    let earlier = status.completed.as_deref().unwrap_or_default();
    let is_first = |it: &&SidecarContainer| {
        it.inject.is_some() && earlier.iter().all(|done| done.name != it.name)
    };
    let first = Vec::from_iter(spec.containers.iter().filter(is_first));
    let may_yet_fail = |it: &Member| {
        let was_up = it.pod.record.as_ref().is_some_and(|it| !it.was_down);
        (it.in_turn() && it.is_serving())
            || (was_up && planner.has_got_target(it) && !it.is_available())
    };
    let is_due = !first.is_empty()
        && is_released(planner, holds, decision)
        && !decision.queue.next.iter().any(|it| it.is_serving())
        && !planner.input.kept().any(may_yet_fail)
        && unproven(planner, decision).iter().all(|it| !first.contains(it));
    is_due.then(|| earlier.iter().chain(first).cloned().collect())
}

/// What new pods get, if the rollout is done. A container that no pod has yet keeps its earlier entry.
fn completed(
    planner: &FleetPlanner,
    holds: &Holds,
    decision: &Decision,
) -> Option<Vec<SidecarContainer>> {
    let (upgrade, input) = (&planner.fleet.upgrade, &planner.input);
    let is_done = holds.is_complete(input)
        && decision.grants.is_empty()
        && is_released(planner, holds, decision);
    if !is_done || failure::at_rest(input, planner).is_some() {
        return None;
    }
    let unproven = unproven(planner, decision);
    let is_needed = |it: &&SidecarContainer| {
        it.inject.is_some()
            || planner.input.kept().any(|member| claims::lacks_image(member.pod, it))
    };
    if unproven.iter().any(is_needed) {
        return None;
    }
    let earlier = |name: &str| upgrade.status.completed.iter().flatten().find(|it| it.name == name);
    let proven = |it| if unproven.contains(&it) { earlier(&it.name) } else { Some(it) };
    Some(upgrade.spec.containers.iter().filter_map(proven).cloned().collect())
}

fn summary(left_alone: &[Place]) -> String {
    let Some(first) = left_alone.first() else {
        return "every matching pod has the containers".into();
    };
    let (count, why) = (left_alone.len(), first.reasons());
    format!("{count} pods are left as they are, such as {:?}: {why}", first.pod)
}

/// A grant that is in the status goes into its workload's ledger next.
fn ledger_writes(planner: &FleetPlanner, decision: &Decision) -> Vec<Write> {
    let (fleet, mut ledgers) = (planner.fleet, BTreeMap::new());
    for (member, intent) in &decision.grants {
        let (pod, group, serial) = (member.pod, &fleet.groups[member.group], member.serial());
        if *intent == Intent::Start
            && granted(fleet, pod) == Some(serial)
            && group.entry(pod).is_none()
            && let Some(context) = &group.context
        {
            let (_, spec) =
                ledgers.entry(member.group).or_insert_with(|| (context, current_ledger(context)));
            let (name, upgrade) = (pod.meta.name.clone(), fleet.upgrade.meta.name.clone());
            let turn = SidecarTurn { pod: name, serial, upgrade };
            spec.grants.sidecar_turns.insert(pod.meta.uid.clone(), turn);
        }
    }
    let write = |(context, spec)| Write::ledger(context, spec, None);
    ledgers.into_values().map(write).collect()
}

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde_json::json;

use super::{
    coverage,
    pods::{Pods, granted},
    trial::{Candidate, Trial},
};
use crate::{
    api::{Phase, Progress, Release, RollbackWindow, SidecarContainer, SidecarStatus, SidecarTurn},
    rollout::{
        engine::{
            self, Decision, Holds, Intent, Member, Mode, Place, Report, Source, Wait, failure,
        },
        workload::current_ledger,
        write::{Work, Write},
    },
    snapshot::Fleet,
    template::fingerprint,
    view::{Clock, Sidecar, Turn, health},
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

pub fn plan(fleet: &Fleet, now: Timestamp) -> FleetPlan {
    let (clock, upgrade) = (Clock::new(now), &fleet.upgrade);
    let pods = Pods::new(fleet, &clock);
    let holds = Holds::new(&pods.input);
    let mode = if upgrade.defect.is_some() { Mode::Stopped } else { Mode::Running };
    let mut decision = engine::decide(&pods.input, &pods, &holds, mode);
    let target = Candidate::new(fleet, upgrade.containers()).filter(|_| mode == Mode::Running);
    let trial = target.as_ref().and_then(Candidate::wait);
    let may_complete = mode == Mode::Running && trial.is_none();
    let completed = if may_complete { completed(&pods, &holds, &decision) } else { None };

    let given = completed.as_deref().or(upgrade.status.completed.as_deref()).unwrap_or_default();
    let withheld = coverage::withheld(fleet, given, &clock);
    let not_injected = add_uninjected(&mut decision, coverage::uninjected(fleet, given));
    let mut candidates = Vec::from_iter(Candidate::new(fleet, given).into_iter().chain(target));
    candidates.dedup_by(|a, b| a.digest == b.digest);
    let trials = candidates.iter().flat_map(|it| it.due(&clock)).collect();
    let on_trial = candidates.into_iter().map(|it| it.digest).collect();

    let undrained = engine::undrained(&pods.input, decision.queue.order.iter().copied());
    let mut warnings = Vec::from_iter(decision.pull_warning.iter().cloned().chain(undrained));
    warnings.extend(coverage::warning(&withheld));
    let is_idle = decision.progress.phase == Some(Phase::Upgrading)
        && decision.queue.order.is_empty()
        && decision.grants.is_empty();
    let (phase, message) = match (&upgrade.defect, &completed, trial) {
        (Some(it), ..) => (Some(Phase::Blocked), format!("the SidecarUpgrade is invalid: {it}")),
        (None, Some(_), _) => (Some(Phase::Complete), completion(&decision)),
        (None, None, Some(Wait::Failed(why))) => (Some(Phase::Blocked), why),
        (None, None, Some(Wait::For(what))) if is_idle => (Some(Phase::Upgrading), what),
        (None, None, _) => (decision.progress.phase, decision.progress.message.clone()),
    };
    let stage = (mode == Mode::Running).then(|| decision.stage.clone());
    let stage = stage.or_else(|| upgrade.status.stage.clone());
    let mut progress = Progress {
        phase,
        message: [&[message], &warnings[..]].concat().join("; "),
        revision: stage.as_ref().map(|it| it.revision.clone()),
        ..decision.progress.clone()
    };
    engine::abort::report(&pods.input, &mut progress);

    let mut writes = ledger_writes(&pods, &decision);
    writes.extend(decision.writes);
    writes.extend(decision.pod_writes.into_iter().map(|(it, write)| write.to(it.pod)));
    // Another driver has acted on a newer spec, or on an abort.
    let is_ahead = |turn: &Turn| {
        let own = turn.sidecar.as_ref().filter(|it| it.uid == upgrade.meta.uid);
        own.is_some_and(|it| {
            it.generation > upgrade.meta.generation || turn.abort_version > upgrade.meta.version
        })
    };
    if pods.input.members.iter().filter_map(|it| it.pod.turn.as_deref()).any(is_ahead) {
        writes.clear();
    }
    let (max_unavailable, unavailable) = (pods.input.max_unavailable, pods.unavailable());
    let mut status = SidecarStatus {
        observed_generation: Some(upgrade.meta.generation),
        progress: progress.clone(),
        max_unavailable: max_unavailable.try_into().unwrap_or(u32::MAX),
        conditions: Vec::new(),
        history: history(&pods, completed.is_some()),
        earlier: earlier(upgrade, completed.as_deref()),
        completed: completed.or_else(|| upgrade.status.completed.clone()),
        not_injected,
        withheld,
        turns: decision.grants.iter().map(|(it, _)| (it.pod.meta.uid.clone(), it.serial)).collect(),
        pulls: decision.pulls,
        stage,
    };
    if misses_a_pod_in_turn(fleet) {
        writes.clear();
        status = SidecarStatus { conditions: Vec::new(), ..upgrade.status.clone() };
    }
    let report = Report {
        progress,
        warnings,
        max_unavailable,
        unavailable,
        line: decision.line,
        ..Report::default()
    };
    FleetPlan {
        status,
        work: Work {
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

/// They are left alone like any pod that cannot be upgraded, and take no part in the rollout. Returns how many they are.
fn add_uninjected(decision: &mut Decision, mut uninjected: Vec<Place>) -> u32 {
    let count = uninjected.len() as u32;
    let listed =
        HashSet::<_>::from_iter(decision.line.not_upgradable.iter().map(|it| it.pod.clone()));
    uninjected.retain(|it| !listed.contains(&it.pod));
    decision.progress.pods += uninjected.len() as u32;
    decision.progress.not_upgradable += uninjected.len() as u32;
    decision.line.not_upgradable.splice(..0, uninjected);
    count
}

fn history(pods: &Pods, complete: bool) -> Vec<Release> {
    let Sidecar { spec, status, .. } = &*pods.fleet.upgrade;
    let images = || {
        spec.containers.iter().filter_map(|it| Some((it.name.clone(), it.image.clone()?))).collect()
    };
    let is_new = status.completed.as_ref().is_some_and(|it| *it != spec.containers);
    engine::history::follow(&pods.input, &status.history, images, is_new, complete)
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

/// The pod may be too new for the cache. If it is gone, the workload's driver finds that out and ends its turn.
fn misses_a_pod_in_turn(fleet: &Fleet) -> bool {
    let granted = &fleet.upgrade.status.turns;
    fleet.groups.iter().any(|group| {
        let ledger = group.context.as_ref().and_then(|context| context.ledger.as_ref());
        let mut uids = ledger.into_iter().flat_map(|it| it.spec.sidecar_turns.keys());
        uids.any(|uid| {
            granted.contains_key(uid) && group.pods.iter().all(|pod| pod.meta.uid != *uid)
        })
    })
}

/// What new pods get, if the rollout is done. A container that no pod has yet keeps its earlier entry.
fn completed(pods: &Pods, holds: &Holds, decision: &Decision) -> Option<Vec<SidecarContainer>> {
    let (upgrade, queue) = (&pods.fleet.upgrade, &decision.queue);
    // A pause holds even a first version that no pod is waiting for.
    let is_held = holds.stands() || (holds.hold.is_some() && !pods.input.passes_holds);
    let is_aborted = upgrade.aborted().is_some() || decision.stage.aborted.is_some();
    if is_held || is_aborted || !queue.order.is_empty() || !decision.grants.is_empty() {
        return None;
    }
    if pods.input.kept().any(|member| has_failed(pods, member)) {
        return None;
    }
    let is_pulled = |image: &String| decision.pulls.values().any(|it| it.images.contains(image));
    let mut unproven = pods.untried();
    unproven.retain(|container| !container.image.as_ref().is_some_and(is_pulled));
    let is_needed = |it: &&SidecarContainer| {
        it.inject.is_some() || pods.input.kept().any(|member| pods.lacks_image(member, it))
    };
    if unproven.iter().any(is_needed) {
        return None;
    }
    let earlier = |name: &str| upgrade.status.completed.iter().flatten().find(|it| it.name == name);
    let proven = |it| if unproven.contains(&it) { earlier(&it.name) } else { Some(it) };
    Some(upgrade.spec.containers.iter().filter_map(proven).cloned().collect())
}

/// Through one of the containers, or through their change. A large fleet always has pods that fail for other reasons.
fn has_failed(pods: &Pods, member: &Member) -> bool {
    let (pod, clock) = (member.pod, pods.input.clock);
    let is_foreign = |name: &str| pods.is_foreign(pod, name);
    let is_own = pod.trouble().is_some_and(|(name, _)| !is_foreign(name))
        || pod.turn.as_ref().is_some_and(|it| it.sidecar.is_some())
            && health::is_down_since_change(pod);
    is_own
        && !member.is_old()
        && member.obstacle.is_none()
        && failure::at_rest(pod, clock).is_some()
}

fn completion(decision: &Decision) -> String {
    let left_alone = &decision.line.not_upgradable;
    let Some(first) = left_alone.first() else {
        return "every matching pod has the containers".into();
    };
    let (count, why) = (left_alone.len(), first.reasons());
    format!("{count} pods are left as they are, such as {:?}: {why}", first.pod)
}

/// A grant that is in the status goes into its workload's ledger next.
fn ledger_writes(pods: &Pods, decision: &Decision) -> Vec<Write> {
    let (fleet, mut ledgers) = (pods.fleet, BTreeMap::new());
    for (member, intent) in &decision.grants {
        let (pod, group, serial) = (member.pod, &fleet.groups[member.group], member.serial);
        if *intent == Intent::Start
            && granted(fleet, pod) == Some(serial)
            && group.entry(pod).is_none()
            && let Some(context) = &group.context
        {
            let (_, spec) =
                ledgers.entry(member.group).or_insert_with(|| (context, current_ledger(context)));
            let (name, upgrade) = (pod.meta.name.clone(), fleet.upgrade.meta.name.clone());
            let turn = SidecarTurn { pod: name, serial, upgrade };
            spec.sidecar_turns.insert(pod.meta.uid.clone(), turn);
        }
    }
    let write = |(context, spec)| Write::ledger(context, spec, Vec::new(), None);
    ledgers.into_values().map(write).collect()
}

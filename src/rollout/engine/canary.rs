//! Canary steps: upgrade so many pods, then soak or wait for approval, then go on.

use jiff::Timestamp;
use serde_json::json;

use super::{
    analysis::{self, Judgement},
    input::Input,
    member::Member,
    tally::{Allowance, Tally},
};
use crate::{
    api::{Hold, Soak, Stage, Steering, WindowState, release_name},
    strategy::{self, Applied, step_size},
    template::fingerprint,
    view::{Container, Meta, Pod},
};

#[derive(Default)]
pub struct Stepping {
    /// As it should be stored.
    pub stage: Stage,
    /// By the current step.
    pub allowed: Option<Allowance>,
    /// The release has had old pods, and is not complete before the step is over.
    pub stands: bool,
    /// Absent while the step's own pods are still being upgraded.
    pub hold: Option<Hold>,
    pub failure: Option<StepFailure>,
    pub judgement: Judgement,
}

pub struct StepFailure {
    pub why: String,
    /// The index of the pod that has failed, if it is not the analysis.
    pub member: Option<usize>,
}

/// The stored stage if it is about what is applied, or else a first one. A hold that stands passes on to a newer
/// release, and a release that has failed before starts out failed.
pub fn stage_for(
    stored: Option<&Stage>,
    owner: &Meta,
    applied: &impl Applied,
    steering: &Steering,
    now: Timestamp,
) -> Stage {
    let (mut stored, target) = (stored.cloned().unwrap_or_default(), applied.revision());
    let seed = if stored.name.is_empty() || !strategy::is_about(&stored, applied, steering) {
        json!([owner.uid, owner.generation, target])
    } else if steering.retried.contains(release_name(&stored.name)) {
        // Under a new name, nothing that was asked of the first try applies.
        json!(stored.name)
    } else {
        stored.digest.get_or_insert_with(|| applied.digest().into());
        if !target.is_empty() {
            stored.target = target.into();
        }
        return stored;
    };
    let failure = strategy::earlier_failure(&stored, applied).cloned().unwrap_or_default();
    Stage {
        name: format!("{}-{}", owner.name, fingerprint(&seed)),
        target: target.into(),
        digest: Some(applied.digest().into()),
        since: now,
        aborted: failure.aborted,
        checks: failure.checks,
        failed_releases: strategy::failed_releases(&stored, applied),
        held_size: stored.held_size,
        picked: stored.picked,
        window: stored.window.filter(|it| *it == WindowState::Held),
        ..Stage::default()
    }
}

/// The steps count only the pods that can be upgraded. A rollback skips them.
pub fn advance(input: &Input, tally: &Tally) -> Stepping {
    let (clock, spec, returning) = (input.clock, input.spec, input.counts.returning);
    let size = input.counts.wanted.saturating_sub(tally.left_alone);
    if input.goal.passes_holds() || input.stage.aborted.is_some() {
        return Stepping { stage: input.stage.clone(), ..Stepping::default() };
    }
    let mut stage = strategy::stage_under(&input.stage, spec.steps, input.steering);
    while let Some(step) = stage.steps.get(stage.passed as usize).cloned() {
        let number = stage.passed + 1;
        let stands = tally.largest > 0 || (input.goal.has_predecessor() && size > 0);
        if tally.upgradable == 0 && !stands {
            break;
        }
        let with_returning = size + input.counts.growth_until_back;
        let wanted =
            step_size(&step, size).min(step_size(&step, with_returning).saturating_sub(returning));
        let kept = size - wanted;
        // A scale-down's surplus is waited for before a soak, and does not start one over.
        let is_timed = step.soak.is_some() || !spec.analysis.checks.is_empty();
        let awaits_stand_ins = is_timed && input.members.iter().any(|it| it.is_stand_in());
        let is_filled = tally.upgraded.len() >= wanted.max(1)
            && ((tally.upgradable <= kept && !awaits_stand_ins) || stage.soak.is_some());
        // A crash is remembered for as long as its pod is there.
        if stage.soak.as_ref().is_none_or(|soak| crashed(soak, input).is_none()) {
            stage.soak = watch(stage.soak.take(), is_filled, tally, clock.now);
        }
        let new = wanted as i64 - (tally.upgraded.len() + tally.promised) as i64;
        let allowed = Some(Allowance { old: tally.upgradable.saturating_sub(kept), new });
        let waiting =
            |stage, hold| Stepping { stage, allowed, stands, hold, ..Stepping::default() };
        // Not even a scale-up gives the version to another pod.
        let failed = |stage, why, member| Stepping {
            allowed: Some(Allowance { old: 0, new: 0 }),
            failure: Some(StepFailure { why, member }),
            ..waiting(stage, None)
        };
        if let Some(why) = analysis::failed_check(spec.analysis, &stage) {
            return failed(stage, why, None);
        }
        let Some(soak) = &stage.soak else {
            let hold = if step.approval { Hold::Approval } else { Hold::NoCanary };
            return waiting(
                stage,
                (wanted == 0 && tally.upgraded.is_empty()).then(|| hold(number)),
            );
        };
        if let Some((member, what)) = fault(soak, input, tally) {
            let why = format!("pod {:?} {what} in step {number}", member.name);
            return failed(stage, why, Some(member.index));
        }
        // It counts only from when the last of them became ready.
        let ready = tally.upgraded.iter().filter_map(|it| it.pod.ready_since);
        let since = ready.fold(soak.since, Timestamp::max);
        let until = step.soak.map(|length| since.checked_add(length.0).unwrap_or(Timestamp::MAX));
        let judgement = analysis::judge(input, tally, &mut stage, since);
        if let Some(why) = analysis::failed_check(spec.analysis, &stage) {
            return failed(stage, why, None);
        }
        let hold = match until.filter(|until| !clock.reached(*until)) {
            Some(until) => Some(Hold::Soak { step: number, until }),
            None if step.approval => Some(Hold::Approval(number)),
            None => judgement.wait.as_ref().map(|_| Hold::Analysis(number)),
        };
        if hold.is_some() {
            return Stepping { judgement, ..waiting(stage, hold) };
        }
        (stage.passed, stage.soak) = (number, None);
    }
    Stepping { stage, ..Stepping::default() }
}

/// A soak lasts for one set of pods.
fn watch(stored: Option<Soak>, is_filled: bool, tally: &Tally, now: Timestamp) -> Option<Soak> {
    let pods = || tally.upgraded.iter().map(|member| &**member.pod);
    if !is_filled {
        return None;
    }
    let digest = fingerprint(&pods().map(|pod| &*pod.meta.uid).collect());
    let restarts = pods().map(Pod::crashes).sum();
    match stored.filter(|soak| soak.pods == digest) {
        Some(soak) if restarts > soak.restarts => {
            let since = |it: &Container| it.state.running_since.unwrap_or(Timestamp::MAX);
            let started = |pod: &&Pod| pod.long_running_containers().map(since).max();
            let latest = pods().filter(|pod| pod.crashes() > 0).max_by_key(started);
            Some(Soak { crashed: latest.map(|pod| pod.meta.uid.clone()), ..soak })
        }
        Some(soak) => Some(soak),
        None if tally.upgraded.iter().any(|it| it.uses_budget()) => None,
        None => Some(Soak { since: now, pods: digest, restarts, crashed: None }),
    }
}

/// After `kubectl rollout restart`, that pod counts as an old one.
fn crashed<'s, 'a>(soak: &Soak, input: &'s Input<'a>) -> Option<&'s Member<'a>> {
    let uid = soak.crashed.as_ref()?;
    input.kept().find(|it| it.pod.meta.uid == *uid && it.obstacle().is_none())
}

fn fault<'s, 'a>(
    soak: &Soak,
    input: &'s Input<'a>,
    tally: &Tally<'s, 'a>,
) -> Option<(&'s Member<'a>, &'static str)> {
    let unready = tally.upgraded.iter().find(|it| !it.pod.ready && !it.is_busy);
    let restarted = crashed(soak, input).map(|it| (it, "restarted"));
    restarted.or(unready.map(|it| (*it, "stopped being ready")))
}

//! Canary steps: upgrade so many pods, then soak or wait for approval, then go on.

use jiff::Timestamp;
use serde_json::json;

use super::{clock::Clock, queue::Hold};
use crate::{
    api::{Soak, Stage, Steering, Step},
    change::fingerprint,
    workload::{Meta, Pod},
};

/// The pods that the steps count.
pub struct Census<'a> {
    /// How many there are at full size.
    pub total: usize,
    pub old: usize,
    /// Each with whether it is available and out of its turn.
    pub upgraded: Vec<(&'a Pod, bool)>,
}

#[derive(Default)]
pub struct Stepping {
    /// As it should be stored.
    pub stage: Stage,
    /// How many pods stay on the old version for now.
    pub kept: usize,
    /// The number of the step that the rollout is in, from 1.
    pub step: Option<u32>,
    /// Absent while the step's own pods are still being upgraded.
    pub hold: Option<Hold>,
    pub failure: Option<String>,
}

/// The stored stage if it is about `target`, or else a first one.
pub fn stage_for(stored: Option<&Stage>, owner: &Meta, target: &str, now: Timestamp) -> Stage {
    stored.filter(|stage| stage.target == target).cloned().unwrap_or_else(|| Stage {
        revision: format!(
            "{}-{}",
            owner.name,
            fingerprint(&json!([owner.uid, owner.generation, target]))
        ),
        target: target.into(),
        since: now,
        ..Stage::default()
    })
}

pub fn advance(
    steps: &[Step],
    mut stage: Stage,
    steering: &Steering,
    census: &Census,
    clock: &Clock,
) -> Stepping {
    let promoted = steering.steps_passed(&stage.revision, steps.len());
    if promoted > stage.passed {
        (stage.passed, stage.soak) = (promoted, None);
    }
    while let Some(step) = steps.get(stage.passed as usize).filter(|_| census.old > 0) {
        let number = stage.passed + 1;
        let wanted =
            step.upgrade.map_or(1, |amount| amount.rounded_up(census.total)).min(census.total);
        let kept = census.total - wanted;
        let is_filled = census.old <= kept && census.upgraded.len() >= wanted;
        stage.soak = watch(stage.soak.take(), is_filled, census, clock.now);
        let waiting =
            |stage, hold, failure| Stepping { stage, kept, step: Some(number), hold, failure };
        let Some(soak) = &stage.soak else { return waiting(stage, None, None) };
        if let Some((pod, what)) = fault(soak, census) {
            let failure = format!(
                "pod {:?} {what} in step {number}; undo the release, or promote it to go on",
                pod.meta.name
            );
            // Not even a scale-up gives the version to another pod.
            return Stepping { kept: census.old, ..waiting(stage, None, Some(failure)) };
        }
        // It counts only from when the last of them became ready.
        let since = census
            .upgraded
            .iter()
            .filter_map(|(pod, _)| pod.ready_since)
            .fold(soak.since, Timestamp::max);
        let until = step.soak.map(|length| since.checked_add(length.0).unwrap_or(Timestamp::MAX));
        if let Some(until) = until.filter(|until| !clock.reached(*until)) {
            return waiting(stage, Some(Hold::Soak { step: number, until }), None);
        }
        if step.approval {
            return waiting(stage, Some(Hold::Approval { step: number }), None);
        }
        (stage.passed, stage.soak) = (number, None);
    }
    Stepping { stage, ..Stepping::default() }
}

/// A soak lasts for one set of pods. A crash is remembered for as long as its pod is there.
fn watch(stored: Option<Soak>, is_filled: bool, census: &Census, now: Timestamp) -> Option<Soak> {
    let pods = || census.upgraded.iter().map(|(pod, _)| *pod);
    if let Some(crashed) = stored.as_ref().and_then(|soak| soak.crashed.as_ref())
        && pods().any(|pod| pod.meta.uid == *crashed)
    {
        return stored;
    }
    if !is_filled {
        return None;
    }
    let digest = fingerprint(&pods().map(|pod| &*pod.meta.uid).collect());
    let restarts = pods().map(Pod::crashes).sum();
    match stored.filter(|soak| soak.pods == digest) {
        Some(soak) if restarts > soak.restarts => {
            let started = |pod: &&Pod| {
                pod.lasting_containers()
                    .map(|it| it.state.running_since.unwrap_or(Timestamp::MAX))
                    .max()
            };
            let latest = pods().filter(|pod| pod.crashes() > 0).max_by_key(started);
            Some(Soak { crashed: latest.map(|pod| pod.meta.uid.clone()), ..soak })
        }
        Some(soak) => Some(soak),
        None => census.upgraded.iter().all(|(_, is_settled)| *is_settled).then_some(Soak {
            since: now,
            pods: digest,
            restarts,
            crashed: None,
        }),
    }
}

fn fault<'a>(soak: &Soak, census: &Census<'a>) -> Option<(&'a Pod, &'static str)> {
    let pods = || census.upgraded.iter().map(|(pod, _)| *pod);
    let crashed = pods().find(|pod| Some(&pod.meta.uid) == soak.crashed.as_ref());
    let unready = || pods().find(|pod| !pod.ready).map(|pod| (pod, "stopped being ready"));
    crashed.map(|pod| (pod, "restarted")).or_else(unready)
}

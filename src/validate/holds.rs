//! Warns of an edit that does to a release under way what its author may not mean.

use std::sync::Arc;

use crate::{
    api::{DrivenBy, Hold, PolicySpec, Stage, Steering, Step, Trigger},
    snapshot::{Rollout, Snapshot},
    strategy,
    view::{Policy, Sidecar},
};

/// For one policy, which may cover hundreds of workloads.
const MOST_WARNINGS: usize = 5;

pub fn check_policy_edit(
    old: Option<&Policy>,
    new: &Arc<Policy>,
    snapshot: &Snapshot,
) -> Vec<String> {
    let adds_hold = limits_pods(&new.spec)
        && old.is_none_or(|old| !limits_pods(&old.spec) && !old.spec.update_strategy.paused);
    if !adds_hold && old.is_none_or(|old| old.spec.effective_steps() == new.spec.effective_steps())
    {
        return Vec::new();
    }
    let warning = |rollout: Rollout| {
        let (context, key) = (&rollout.context, rollout.context.workload.key());
        let is_overridden = new.target().is_none()
            && context.policy.as_ref().is_some_and(|it| it.meta.name != new.meta.name);
        if is_overridden || !key.kind.is_native() {
            return None;
        }
        if adds_hold {
            return has_begun(&rollout).then(|| format!(
                "a release of {key} has already begun, so more pods may get it than this policy allows; apply a policy before the release that it is to hold"
            ));
        }
        let ledger = context.stored().filter(|it| it.driven_by == DrivenBy::Pitstop)?;
        let step = passed_approval(
            ledger.versions.stage.as_ref()?,
            old?.spec.effective_steps(),
            new.spec.effective_steps(),
            &new.steering,
        )?;
        Some(format!("for {key}, {}", passes(step)))
    };
    let rollouts = snapshot.covered_by(new).into_iter().filter_map(|key| snapshot.rollout(&key));
    rollouts.filter_map(warning).take(MOST_WARNINGS).collect()
}

pub fn check_sidecar_edit(old: &Sidecar, new: &Sidecar) -> Option<String> {
    let stage = old.status.stage.as_ref().filter(|stage| stage.target == new.target())?;
    passed_approval(stage, old.spec.effective_steps(), new.spec.effective_steps(), &new.steering)
        .map(passes)
}

fn passes(step: u32) -> String {
    format!(
        "this edit passes step {step}, which waits for approval, and more pods get the release with nobody approving"
    )
}

fn limits_pods(spec: &PolicySpec) -> bool {
    spec.trigger == Some(Trigger::Manual)
        || spec.rollout_spec().holds().any(|it| it != Hold::Paused)
}

/// By the workload's status too, since the pods of a namespace with no policy are not known.
fn has_begun(Rollout { context, pods, .. }: &Rollout) -> bool {
    let (workload, target) = (&context.workload, context.target().map(|it| &*it.id));
    let is_rolling = !workload.is_observed() || workload.counts.updated < workload.counts.replicas;
    (workload.meta.generation > 1 && is_rolling)
        || pods.iter().any(|pod| pod.is_live() && context.revision_of(pod) != target)
}

/// The number of the step that the rollout is in, if that asks for approval, and no step of `new` does by then.
fn passed_approval(stage: &Stage, old: &[Step], new: &[Step], steering: &Steering) -> Option<u32> {
    let before = strategy::stage_under(stage, old, steering);
    let after = strategy::stage_under(&before, new, steering);
    let pods = |step: &Step| strategy::step_size(step, stage.held_size as usize);
    let waiting = before.steps.get(before.passed as usize)?;
    let mut ahead = after.steps.iter().skip(after.passed as usize);
    let is_kept = ahead.any(|step| step.approval && pods(step) <= pods(waiting));
    (stage.is_held() && waiting.approval && !is_kept).then_some(before.passed + 1)
}

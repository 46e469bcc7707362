//! What the engine is told of a workload, apart from its pods.

use std::sync::{Arc, LazyLock};

use crate::{
    api::{Hold, PolicySpec, Steering},
    change::Goal,
    rollout::engine::{self, Budget, Counts, Input, Seen},
    snapshot::{Rollout, WorkloadContext},
    view::{Clock, DisruptionBudget, OwnStrategy, Owner, Pod},
};

static NO_POLICY: LazyLock<(PolicySpec, Steering)> = LazyLock::new(Default::default);

/// With no members yet.
pub fn input<'a>(
    rollout: &'a Rollout,
    live: &[&Arc<Pod>],
    completed: Option<&str>,
    clock: &'a Clock,
) -> Input<'a> {
    let context = &rollout.context;
    let (workload, stored, policy) = (&context.workload, context.stored(), context.policy.as_ref());
    let (spec, steering) =
        policy.map_or((&NO_POLICY.0, &NO_POLICY.1), |it| (&it.spec, &it.steering));
    let goal = Goal::of_workload(context, completed);
    let is_whole = workload.strategy == OwnStrategy::Recreate
        && context.steers_replacements(goal.passes_holds());
    let own_holds = [
        workload.paused.then_some(Hold::DeploymentPaused),
        is_whole.then_some(Hold::Whole),
        (workload.partition() > 0).then(|| Hold::OwnPartition(workload.partition())),
    ];
    let stage = stored.and_then(|it| it.versions.stage.as_ref());
    let Rollout { nodes, pullers, refusals, answers, replies, .. } = rollout;
    Input {
        clock,
        owner: Owner::named(workload.kind.name(), &workload.meta.name),
        spec: spec.rollout_spec(),
        steering,
        goal,
        stage: engine::stage_for(stage, &workload.meta, context, steering, clock.now),
        members: Vec::with_capacity(live.len()),
        counts: Counts { wanted: workload.replicas, ..Counts::default() },
        budget: Budget {
            max_unavailable: context.max_unavailable(),
            max_surge: if workload.surges_per_node() { workload.max_surge() } else { 0 },
            disruption: rollout.budgets.iter().map(|it| at_full_size(it, context, live)).collect(),
        },
        own_holds: own_holds.into_iter().flatten().collect(),
        broken_first: false,
        seen: Seen { nodes, pullers, refusals, answers, replies: replies.as_ref() },
    }
}

/// Where a budget goes by pods' own labels, a missing pod may be one of them, and must not make it look strict.
fn at_full_size(
    budget: &Arc<DisruptionBudget>,
    context: &WorkloadContext,
    pods: &[&Arc<Pod>],
) -> Arc<DisruptionBudget> {
    if budget.covers(&context.workload.meta.namespace, &context.workload.pod_labels) {
        return budget.clone();
    }
    let covered = pods.iter().filter(|pod| budget.covers_pod(pod)).count();
    let expected =
        budget.expected.max(covered + context.workload.replicas.saturating_sub(pods.len()));
    Arc::new(DisruptionBudget { expected, ..DisruptionBudget::clone(budget) })
}

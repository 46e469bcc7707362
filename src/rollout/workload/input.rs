//! What the engine is told of a workload, apart from its pods.

use std::sync::{Arc, LazyLock};

use crate::{
    api::{PolicySpec, Steering},
    rollout::engine::{self, Hold, Input},
    snapshot::{Rollout, WorkloadContext},
    strategy::BaseOrder,
    view::{Clock, DisruptionBudget, Kind, OwnStrategy, Owner, Pod},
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
    let target = context.target().map(|it| &*it.id);
    let is_rollback = completed.is_some() && completed == target;
    let passes_holds =
        is_rollback || (context.is_in_rollback_window() && context.aborted().is_none());
    let is_whole =
        workload.strategy == OwnStrategy::Recreate && context.steers_replacements(passes_holds);
    let own_holds = [
        workload.paused.then_some(Hold::DeploymentPaused),
        is_whole.then_some(Hold::Whole),
        (workload.partition() > 0).then(|| Hold::OwnPartition(workload.partition())),
    ];
    let (is_manual, stage) = (context.is_manual(), stored.and_then(|it| it.stage.as_ref()));
    Input {
        clock,
        spec: spec.rollout_spec(),
        spec_version: policy.map(|it| it.meta.version).unwrap_or_default(),
        steering,
        is_manual,
        base_order: match workload.kind {
            Kind::StatefulSet => BaseOrder::HighestOrdinalFirst,
            _ => BaseOrder::LeastSettledFirst,
        },
        stage: engine::stage_for(stage, &workload.meta, context, steering, clock.now),
        has_target: target.is_some(),
        is_rollback,
        has_predecessor: completed.is_some() && !is_rollback,
        passes_holds,
        can_abort: policy.is_some() && completed.is_some() && !context.rolls_whole(),
        members: Vec::with_capacity(live.len()),
        size: workload.replicas,
        missing: 0,
        has_vacancy: false,
        returning: 0,
        growth_until_back: 0,
        max_unavailable: context.max_unavailable(),
        deadline: workload.own_deadline().unwrap_or_default(),
        max_surge: if workload.surges_per_node() { workload.max_surge() } else { 0 },
        own_holds: own_holds.into_iter().flatten().collect(),
        broken_first: false,
        budgets: rollout.budgets.iter().map(|it| at_full_size(it, context, live)).collect(),
        nodes: &rollout.nodes,
        refusals: &rollout.refusals,
        answers: &rollout.answers,
        owner: Owner::named(workload.kind.name(), &workload.meta.name),
        pullers: &rollout.pullers,
        pulls: stored.filter(|it| it.target.as_deref() == target).map(|it| &it.pulls),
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

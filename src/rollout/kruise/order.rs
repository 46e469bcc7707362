//! The order in which a custom workload's own controller takes its pods.

use std::cmp::Reverse;

use crate::{
    api::{UpdateStrategy, marks},
    rollout::{
        engine::{Place, QueueReport},
        workload::Plan,
    },
    snapshot::Rollout,
    strategy::{self, BaseOrder, Cost, Wildcards},
    view::{Counts, Custom, OwnStrategy, Pod, Shape, Workload},
};

const LIFECYCLE: &str = "lifecycle.apps.kruise.io/state";

fn is_updated(workload: &Workload, custom: &Custom, pod: &Pod) -> bool {
    let revision = match custom.shape {
        Shape::SidecarSet => pod.sidecar_set(&workload.meta.name).map(|it| &*it.hash),
        _ => pod.meta.label(marks::REVISION_HASH),
    };
    let wanted = workload.update_revision.as_deref();
    revision.is_some()
        && (revision == wanted || revision == wanted.and_then(|it| it.rsplit('-').next()))
}

fn live(rollout: &Rollout) -> impl Iterator<Item = &Pod> {
    rollout.pods.iter().map(AsRef::as_ref).filter(|pod: &&Pod| pod.is_live())
}

/// For a workload that has no status to go by.
pub(super) fn count(rollout: &Rollout, custom: &Custom) -> Counts {
    let updated = || live(rollout).filter(|pod| is_updated(&rollout.context.workload, custom, pod));
    let ready = live(rollout).filter(|pod| pod.ready).count();
    Counts {
        replicas: live(rollout).count(),
        ready,
        available: ready,
        updated: updated().count(),
        updated_ready: updated().filter(|pod| pod.ready).count(),
    }
}

pub(super) fn line_up(rollout: &Rollout, custom: &Custom) -> Plan {
    let (workload, rolling) = (&rollout.context.workload, &custom.strategy.rolling);
    let all: Vec<_> = live(rollout).collect();
    let is_selected = |pod: &Pod| {
        custom.shape != Shape::SidecarSet
            || rolling.selector.as_ref().is_none_or(|it| it.matches(&pod.meta.labels))
    };
    let needs_new_pod = |pod: &&Pod| {
        let rest = pod.sidecar_set(&workload.meta.name).and_then(|it| it.without_image.as_ref());
        rest.zip(custom.hash_without_image.as_ref()).is_some_and(|(its, wanted)| its != wanted)
    };
    let old =
        all.iter().copied().filter(|pod| !is_updated(workload, custom, pod) && is_selected(pod));
    let (stuck, mut order): (Vec<_>, Vec<_>) = old.partition(needs_new_pod);

    let unordered = rolling.unordered_update.as_ref();
    let priority = unordered.map_or(&rolling.priority_strategy, |it| &it.priority_strategy);
    let strategy = UpdateStrategy {
        priority_strategy: priority.clone(),
        scatter_strategy: rolling.scatter_strategy.clone(),
        ..UpdateStrategy::default()
    };
    let mut kept = workload.partition() as usize;
    let by = |base, wildcards, pods| strategy::order(&strategy, base, wildcards, &all, pods);
    match custom.shape {
        Shape::CloneSet => {
            order = by(BaseOrder::LeastSettledFirst, Wildcards::Literal, order);
            order.sort_by_key(|pod| pod.meta.label(LIFECYCLE) != Some("PreparingUpdate"));
        }
        Shape::SidecarSet => order = by(BaseOrder::LeastSettledFirst, Wildcards::Expanded, order),
        Shape::AdvancedStatefulSet if unordered.is_some() => {
            order = by(BaseOrder::HighestOrdinalFirst, Wildcards::Literal, order);
        }
        Shape::AdvancedStatefulSet => {
            order.sort_by_key(|pod| Reverse(pod.ordinal()));
            let first_free = workload.first_ordinal.saturating_add(workload.partition());
            kept = order.iter().filter(|pod| pod.ordinal() < Some(first_free)).count();
        }
        Shape::AdvancedDaemonSet | Shape::Listed => {}
    }
    let stands_still = workload.paused || workload.strategy == OwnStrategy::OnDelete;
    let released = if stands_still { 0 } else { order.len().saturating_sub(kept) };

    let budget = workload.max_unavailable().max(1);
    let down = workload.replicas.max(all.len()) - all.iter().filter(|pod| pod.ready).count();
    let room = budget as i64 - down as i64;
    let name = |pod: &Pod| pod.qualified_name(&workload.meta.namespace);
    let cost = |pod: &Pod| if pod.ready { Cost::OnePod } else { Cost::Free };
    let priced = order[..released].iter().map(|pod| (name(pod), cost(pod)));
    let place = |pod: &Pod, why: Option<&str>| Place::new(&name(pod), why);
    let mut explain = strategy::explainer(&strategy);
    let more_than_images = Some("more than its images differs, and only a new pod can get that");
    let mut plan = Plan::of(workload);
    (plan.report.max_unavailable, plan.report.unavailable) = (budget, down);
    plan.report.line = QueueReport {
        next: strategy::take(priced, room),
        order: order.iter().map(|pod| place(pod, explain(&pod.meta.labels).as_deref())).collect(),
        not_upgradable: stuck.iter().map(|pod| place(pod, more_than_images)).collect(),
        is_unordered: matches!(custom.shape, Shape::AdvancedDaemonSet | Shape::Listed),
        released,
        ..QueueReport::default()
    };
    plan
}

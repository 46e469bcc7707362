//! What the ledger should say after a plan.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{outage, planner::WorkloadPlanner};
use crate::{
    api::{DrivenBy, LedgerSpec, LedgerWorkload, Progress, RollbackWindow, Slots},
    change::start_times,
    rollout::{
        engine::{
            history::{self, Course},
            notices,
        },
        write::{Nudge, Write},
    },
    snapshot::{HEAVIEST, WorkloadContext, is_too_heavy},
    view::{Kind, Pod, Workload},
};

const SURGE_NUDGE: SignedDuration = SignedDuration::from_secs(1);
/// etcd takes 1.5 MiB, and the rest of the ledger needs room too.
const MOST_TEMPLATE_BYTES: usize = 900 << 10;
/// Pitstop must be able to read the ledger again, with the `managedFields` that it gains.
const MOST_TEMPLATE_WEIGHT: usize = HEAVIEST / 2;

/// The stored ledger, or a first one.
pub fn current(context: &WorkloadContext) -> LedgerSpec {
    let Workload { kind, meta, .. } = &*context.workload;
    let workload = LedgerWorkload { kind: kind.name().into(), name: meta.name.clone() };
    context.stored().cloned().unwrap_or(LedgerSpec { workload, ..LedgerSpec::default() })
}

/// `spec` has what the plan decided, and this adds what follows from that. `passed` has the empty ordinals or nodes
/// that go to the target.
pub fn write(
    planner: &WorkloadPlanner,
    mut spec: LedgerSpec,
    passed: Vec<String>,
    complete: bool,
    progress: &Progress,
) -> Option<Write> {
    let (context, now) = (planner.context, planner.input.clock.now);
    let stored = context.ledger.as_ref().map(|ledger| &ledger.spec);
    if stored.is_none() && context.policy.is_none() {
        return None;
    }

    // A SidecarUpgrade only adds its turns, since it may be deleted, or lose sight of the workload, at any time.
    spec.grants.sidecar_turns.retain(|uid, turn| {
        planner
            .input
            .members
            .iter()
            .any(|it| it.pod.meta.uid == *uid && !it.pod.has_ended(turn.serial))
    });
    // Reviews may have refused the controller while they went by the ledger as it was.
    let has_changed = spec.driven_by != context.stored_driven_by()
        || ((stored.is_some() || !complete)
            && spec.versions.target.as_deref() != planner.target_id())
        || (spec.driven_by == DrivenBy::Kubernetes
            && spec.generation != context.workload.meta.generation);
    if has_changed && spec.driven_by != DrivenBy::Pitstop {
        spec.nudges = vec![now];
    }
    let holds_sets =
        spec.driven_by == DrivenBy::Pitstop && context.workload.kind == Kind::Deployment;
    spec.sets.seen_engaged = holds_sets.then(|| spec.sets.seen_engaged.unwrap_or(now));
    spec.versions.target = planner.target_id().map(Into::into);
    spec.versions.completed =
        if complete { spec.versions.target.clone() } else { planner.completed.map(Into::into) };
    if let Some((old, new)) =
        planner.completed.zip(spec.versions.completed.as_deref()).filter(|(old, new)| old != new)
    {
        spec.versions.earlier = RollbackWindow::after(&spec.versions.earlier, old, new);
    }

    spec.balancer = planner.balancer.map(Into::into);
    spec.order.group = spec.order.in_line.and_then(|_| context.order_group());
    // In the plan after a retry, the target is still the way back.
    if context.aborted().is_none() || planner.input.stage.aborted.is_some() {
        let of_pods = planner.input.kept().filter_map(|it| planner.detail(it).revision);
        let mut others = planner
            .completed
            .into_iter()
            .chain(of_pods)
            .filter(|id| context.applied().is_none_or(|it| it.id != *id));
        let before = others.next();
        let (applied, is_native) =
            (&context.workload.template, spec.driven_by == DrivenBy::Kubernetes);
        let course = Course { applied, before: &|| context.template(before?), complete, is_native };
        spec.versions.history = history::follow(&planner.input, &spec.versions.history, &course);
        spec.notices = notices::follow(
            &planner.input,
            &spec.notices,
            spec.versions.history.last(),
            applied,
            progress,
        );
    }
    spec.rights = context.features.rights;
    spec.findings.choice = planner.choice.clone().filter(|_| spec.driven_by != DrivenBy::Nobody);
    if spec.start_times.is_none() && context.chooses_the_faster() {
        spec.start_times = start_times(&planner.rollout.pods, None);
    }

    let slots = slots(planner, &spec, passed, complete);
    let in_slots = BTreeSet::from_iter(slots.values().cloned());
    let is_by_node = context.workload.kind == Kind::DaemonSet;
    spec.versions.slots = if is_by_node { Slots::of_nodes(slots) } else { Slots::named(slots) };
    let nudge = schedule_nudges(planner, &mut spec);

    if context.policy.is_none()
        && spec.driven_by != DrivenBy::Pitstop
        && spec.nudges.is_empty()
        && nudge.is_none()
        && spec.grants.sidecar_turns.is_empty()
        && planner.rollout.pullers.is_empty()
        && !(spec.config.has_copies && context.enabled)
        && context.config_maps.as_ref().is_none_or(|it| it.kept().next().is_none())
        && !outage::has_marks(planner.rollout)
    {
        return context.ledger.clone().map(Write::DropLedger);
    }
    if stored == Some(&spec) && !has_changed {
        return None;
    }
    // A pod's status tells only when it last turned Ready, so they are taken as a release ends.
    if complete && (spec.start_times.is_none() || context.stored_driven_by() != DrivenBy::Nobody) {
        spec.start_times = start_times(&planner.rollout.pods, spec.start_times);
    }
    keep_templates(planner, &mut spec, &in_slots);
    spec.generation = context.workload.meta.generation;
    Some(Write::ledger(context, spec, nudge))
}

/// A slot changes with the grant, before the pod does, so that old code never follows new.
fn slots(
    planner: &WorkloadPlanner,
    spec: &LedgerSpec,
    passed: Vec<String>,
    complete: bool,
) -> BTreeMap<String, String> {
    if spec.driven_by != DrivenBy::Pitstop || planner.context.aborted().is_some() {
        return BTreeMap::new();
    }
    let mut slots = if complete { BTreeMap::new() } else { planner.slots.clone() };
    let context = planner.context;
    // A pod that is scaled away before it has used its grant comes back as it was. Under Manual that cannot wait
    // for its last state, which no plan may see, or the scale-down would stand in for the user's patch.
    let had_grant =
        |pod: &Pod| context.stored().is_some_and(|it| it.grants.turns.contains_key(&pod.meta.uid));
    let is_final = |pod: &Pod| {
        planner.input.goal.is_manual()
            || pod.meta.terminating
            || !spec.grants.turns.contains_key(&pod.meta.uid)
    };
    let leaving = planner
        .rollout
        .pods
        .iter()
        .filter(|it| had_grant(it) && is_final(it) && planner.is_unwanted(it));
    let leaving = leaving.map(|pod| (pod, context.revision_of(pod)));
    let kept = planner.input.kept().map(|member| {
        let granted = spec.grants.turns.get(&member.pod.meta.uid).map(|grant| &*grant.revision);
        (member.pod, granted.or(planner.detail(member).revision))
    });
    let filled = leaving.chain(kept).filter_map(|(pod, revision)| context.slot(pod).zip(revision));
    for (slot, revision) in
        filled.chain(passed.into_iter().filter_map(|it| Some((it, planner.target_id()?))))
    {
        if spec.versions.completed.as_deref() == Some(revision) {
            slots.remove(&slot);
        } else {
            slots.insert(slot, revision.into());
        }
    }
    slots
}

/// As many as fit, the way back first. A pod whose template is neither here nor in a revision is replaced.
fn keep_templates(planner: &WorkloadPlanner, spec: &mut LedgerSpec, in_slots: &BTreeSet<String>) {
    spec.templates.clear();
    if spec.driven_by != DrivenBy::Pitstop {
        return;
    }
    let of_pods = planner.input.members.iter().filter_map(|member| planner.detail(member).revision);
    let named = in_slots.iter().chain(&spec.versions.target).map(String::as_str);
    let mut others = BTreeSet::from_iter(of_pods.chain(named));
    others.retain(|id| spec.versions.completed.as_deref() != Some(id));
    let mut kept = String::new();
    for id in spec.versions.completed.as_deref().into_iter().chain(others) {
        let Some(template) = planner.context.template(id) else { continue };
        let with_it = format!("{kept}{}", template.json());
        // The API server spells each of these in six bytes.
        let escaped = memchr::memchr3_iter(b'<', b'>', b'&', with_it.as_bytes()).count();
        if with_it.len() + 5 * escaped <= MOST_TEMPLATE_BYTES
            && !is_too_heavy(&with_it, MOST_TEMPLATE_WEIGHT)
        {
            spec.templates.insert(id.into(), template.json().clone());
            kept = with_it;
        }
    }
}

/// A controller that has been refused waits up to 1,000 s before it tries again, unless something changes.
fn schedule_nudges(planner: &WorkloadPlanner, spec: &mut LedgerSpec) -> Option<Nudge> {
    let (context, clock) = (planner.context, planner.input.clock);
    let nudge = match context.workload.kind {
        Kind::Deployment => {
            context.revisions.first().map(|set| Nudge::ReplicaSet(set.meta.name.clone()))
        }
        _ => {
            let outdated = planner.input.members.iter().find(|member| member.is_old());
            // A newer template may be on its way, and once the ledger is gone nobody would see to that.
            let takes_any = context.policy.is_none() || planner.input.counts.missing > 0;
            let any = planner.input.members.first().filter(|_| takes_any);
            outdated.or(any).map(|member| Nudge::Pod(member.name.to_string()))
        }
    };
    if nudge.is_none() {
        spec.nudges.clear();
    }
    let is_due = context.stored().is_some_and(|it| it.nudges == spec.nudges)
        && spec.nudges.first().is_some_and(|at| clock.reached(*at));
    if is_due {
        spec.nudges.remove(0);
    }
    // A surging DaemonSet's controller tries the nodes at random, until it hits the one whose turn it is.
    if context.workload.surges_per_node() && spec.nudges.is_empty() {
        let has_successor =
            |node| planner.input.members.iter().any(|it| !it.is_old() && it.pod.node == node);
        let mut in_turn = planner.input.members.iter().filter(|it| it.is_old() && it.in_turn());
        if !context.is_manual() && in_turn.any(|member| !has_successor(member.pod.node.clone())) {
            spec.nudges.push(clock.now + SURGE_NUDGE);
        }
    }
    if is_due { nudge } else { None }
}

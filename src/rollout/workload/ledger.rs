//! What the ledger should say after a plan.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::{
    outage,
    planner::{DEPARTURE_MEMORY, WorkloadPlanner},
};
use crate::{
    api::{DrivenBy, LedgerSpec, LedgerWorkload, RollbackWindow},
    rollout::{
        engine::history,
        write::{Nudge, Write},
    },
    snapshot::{HEAVIEST, WorkloadContext, is_too_heavy},
    view::{Kind, Pod, WATCH_LAG, Workload},
};

/// For a replica whose cache and plan were behind, and which refused the controller once more.
const LATE_NUDGE: SignedDuration = SignedDuration::from_secs(WATCH_LAG.as_secs() + 2);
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

/// `spec` has what the plan decided, and this adds what follows from that.
pub fn write(planner: &WorkloadPlanner, mut spec: LedgerSpec, complete: bool) -> Option<Write> {
    let (context, now) = (planner.context, planner.input.clock.now);
    let stored = context.ledger.as_ref().map(|ledger| &ledger.spec);
    if stored.is_none() && context.policy.is_none() {
        return None;
    }

    let ended =
        planner.vacated.iter().copied().filter(|(uid, _)| !spec.grants.turns.contains_key(*uid));
    let mut departures: Vec<_> =
        ended.map(|(uid, grant)| (uid.clone(), grant.pod.clone())).collect();
    for (uid, stand_in) in stored.iter().flat_map(|it| &it.sets.stand_ins) {
        if planner.input.members.iter().all(|member| member.pod.meta.uid != *uid) {
            departures.push((uid.clone(), stand_in.pod.clone()));
        }
    }
    // A SidecarUpgrade only adds its turns, since it may be deleted, or lose sight of the workload, at any time.
    spec.grants.sidecar_turns.retain(|uid, turn| {
        let Some(member) = planner.input.members.iter().find(|it| it.pod.meta.uid == *uid) else {
            departures.push((uid.clone(), turn.pod.clone()));
            return false;
        };
        !member.pod.has_ended(turn.serial)
    });
    let mut presumed_gone = Vec::new();
    for (uid, name) in departures {
        if planner.rollout.pods.iter().all(|pod| pod.meta.uid != uid) {
            presumed_gone.push(name);
        }
        spec.grants.departed.insert(uid, now);
    }
    let was_pitstop = context.stored_driven_by() == DrivenBy::Pitstop;
    let has_changed = spec.driven_by != context.stored_driven_by()
        || spec.versions.target.as_deref() != planner.target_id();
    match spec.driven_by {
        DrivenBy::Pitstop => {}
        _ if was_pitstop => spec.nudges = vec![now, now + LATE_NUDGE],
        DrivenBy::Kubernetes if has_changed => spec.nudges = vec![now + LATE_NUDGE],
        _ => {}
    }
    // The write that engages cannot tell the time itself, as it may be stored long after it was planned.
    let holds_sets = stored.is_some_and(|it| it.driven_by == DrivenBy::Pitstop)
        && spec.driven_by == DrivenBy::Pitstop
        && context.workload.kind == Kind::Deployment;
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
        spec.versions.history = history::follow(
            &planner.input,
            &spec.versions.history,
            &context.workload.template,
            complete,
        );
    }
    spec.rights = context.features.rights;

    note_slots(planner, &mut spec, complete);
    let nudge = schedule_nudges(planner, &mut spec);

    if context.policy.is_none()
        && spec.driven_by != DrivenBy::Pitstop
        && spec.nudges.is_empty()
        && nudge.is_none()
        && spec.grants.sidecar_turns.is_empty()
        && planner.rollout.pullers.is_empty()
        && !outage::has_marks(planner.rollout)
    {
        return context.ledger.clone().map(Write::DropLedger);
    }
    if stored == Some(&spec) {
        return None;
    }
    keep_templates(planner, &mut spec);
    spec.generation = context.workload.meta.generation;
    spec.grants.departed.retain(|_, at| now.duration_since(*at) < DEPARTURE_MEMORY);
    Some(Write::ledger(context, spec, presumed_gone, nudge))
}

/// A slot changes with the grant, before the pod does, so that old code never follows new.
fn note_slots(planner: &WorkloadPlanner, spec: &mut LedgerSpec, complete: bool) {
    if spec.driven_by != DrivenBy::Pitstop || planner.context.aborted().is_some() {
        return spec.versions.slots.clear();
    } else if complete {
        spec.versions.slots.clear();
    }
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
    for (pod, revision) in leaving.chain(kept) {
        let Some((slot, revision)) = context.slot(pod).zip(revision) else { continue };
        if spec.versions.completed.as_deref() == Some(revision) {
            spec.versions.slots.remove(&slot);
        } else {
            spec.versions.slots.insert(slot, revision.into());
        }
    }
}

/// As many as fit, the way back first. A pod whose template is neither here nor in a revision is replaced.
fn keep_templates(planner: &WorkloadPlanner, spec: &mut LedgerSpec) {
    spec.templates.clear();
    if spec.driven_by != DrivenBy::Pitstop {
        return;
    }
    let of_pods = planner.input.members.iter().filter_map(|member| planner.detail(member).revision);
    let named = spec.versions.slots.values().chain(&spec.versions.target).map(String::as_str);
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

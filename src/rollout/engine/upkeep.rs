//! The writes to a pod that take no turn forward: giving up a change that cannot be finished, and keeping the record right.

use std::ops::ControlFlow::{self, Break, Continue};

use jiff::SignedDuration;

use super::{
    edit,
    input::{Input, Mode},
    member::Member,
    pod_config, record,
    source::Source,
};
use crate::{
    api::marks,
    change::{Goal, reload_target, runs},
    rollout::write::{PodEdit, PodWrite},
    snapshot::WorkloadContext,
    template::Template,
    view::{Kind, Pod, Record, health},
};

/// How long a change in flight that cannot go on is waited for, besides the pod's grace period.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);

/// For a pod that the rollout has no turn to see to.
pub(super) fn write(input: &Input, source: &dyn Source, member: &Member) -> Option<PodWrite> {
    source
        .end_of_stale_turn(member)
        .or_else(|| give_up(input, member))
        .or_else(|| {
            let context = input.goal.workload.filter(|_| !member.is_busy)?;
            pod_config::put_right(context, member.pod, input.clock.now).map(PodWrite::Edit)
        })
        .or_else(|| reload(&input.goal, member.pod))
        .or_else(|| note_stale_checksums(input, member.pod))
}

/// Continues with the template that a pod in flight is going to. Breaks if its change cannot go on.
pub(super) fn template_in_flight(
    input: &Input,
    context: &WorkloadContext,
    member: &Member,
    mode: Mode,
) -> ControlFlow<Option<PodWrite>, Template> {
    let (pod, clock, is_handing_back) = (member.pod, input.clock, mode == Mode::HandingBack);
    let kind = context.workload.kind;
    let Some(record) = pod.record.as_deref() else { return Break(abandon(pod, kind)) };
    let is_out_of_time = || clock.elapsed(record.at, pod.termination_grace + PATIENCE);
    let needs_move = kind == Kind::Deployment && context.known_as(pod) != Some(&record.to);
    let is_for_target = input.goal.id() == Some(&record.to);
    // The revision may be gone, or only not in the cache yet.
    let has_home = !needs_move || context.revision(&record.to).is_some();
    // The record is only an annotation, so it cannot by itself send the pod to some earlier revision's images.
    let is_granted = is_for_target
        || record.left.images.is_empty()
        || member.turn.copy().is_some_and(|it| it.revision == record.to);
    let template = match context.template(&record.to) {
        Some(template) if has_home && is_granted => template,
        _ if is_out_of_time() => return Break(abandon(pod, kind)),
        _ => return Break(None),
    };
    // A StatefulSet's controller would wait for ever for an unready pod, even on a template that was given up.
    let is_in_the_way = is_handing_back && !pod.healthy && !is_for_target;
    if is_in_the_way && kind == Kind::StatefulSet && !input.goal.is_manual() {
        return Break(Some(given_up()));
    }
    // The time may have gone on a late watch, and then the pod has only to be handed over.
    let is_made = record.left.images.is_empty()
        && record::has_landed(pod, &record.left.resizes)
        && edit::resizes_left(pod, record, &template).is_empty()
        && pod.healthy
        && health::old_containers_gone(pod, clock);
    // Without the webhooks, nothing would keep the sets' controllers still during a move.
    if (needs_move && !context.enabled) || (is_handing_back && !is_made && is_out_of_time()) {
        return Break(abandon(pod, kind));
    }
    Continue(template)
}

/// With no policy, Kubernetes would take a pod that is between two versions, or down since its restart, for a new one.
pub(super) fn give_up(input: &Input, member: &Member) -> Option<PodWrite> {
    let (context, pod) = (input.goal.workload?, member.pod);
    if context.policy.is_some() || context.known_as(pod) != input.goal.id() {
        return None;
    }
    if member.is_restarting() && !pod.healthy {
        return PodWrite::removal(pod, given_up());
    }
    runs::between_versions(&input.goal, pod)?;
    abandon(pod, context.workload.kind)
}

fn given_up() -> PodWrite {
    PodWrite::Replace { successor: None, why: "its change in place was given up halfway".into() }
}

/// Leaves a half-changed pod to be replaced.
fn abandon(pod: &Pod, kind: Kind) -> Option<PodWrite> {
    // A StatefulSet's controller would wait for an unready pod first.
    if kind == Kind::Deployment || (kind == Kind::StatefulSet && !pod.healthy) {
        return PodWrite::removal(pod, given_up());
    }
    let mut edit = PodEdit::default();
    edit.label(marks::IN_FLIGHT, None);
    edit.label(marks::REVISION_HASH, Some(marks::NO_REVISION));
    Some(PodWrite::Edit(edit))
}

/// Sends a setting to a container that does not have it: not yet, or not since a restart brought the old back.
pub(super) fn reload(goal: &Goal, pod: &Pod) -> Option<PodWrite> {
    let record = pod.record.as_deref().filter(|record| !record.runs.reloads.is_empty())?;
    let context = goal.workload?;
    let rules = &context.policy.as_ref()?.spec.change_rules;
    let template = context.template(context.revision_of(pod)?)?;
    record.runs.reloads.iter().find_map(|(name, sent_to)| {
        let target = reload_target(rules, name, &template)?;
        let state = &pod.container(&target.container)?.state;
        (state.ready && state.id != *sent_to).then(|| {
            let mut record: Record = record.clone();
            record.runs.reloads.insert(name.clone(), state.id.clone());
            PodWrite::Reload(target, PodEdit { record: Some(record), ..PodEdit::default() })
        })
    })
}

/// For a pod of another revision that was created, or has restarted a container, since the template was applied.
fn note_stale_checksums(input: &Input, pod: &Pod) -> Option<PodWrite> {
    let context = input.goal.workload?;
    let applied = context.applied().map(|it| &*it.id);
    let revision = context.revision_of(pod).filter(|id| Some(*id) != applied)?;
    let starts = pod.long_running_containers().filter_map(|it| it.state.running_since);
    let started = starts.chain(pod.meta.created).max()?;
    if context.policy.is_none() || started.as_second() < input.stage.since.as_second() {
        return None;
    }
    let keys = context.checksums_for(pod, &context.template(revision)?, &context.workload.template);
    let mut record: Record = pod.record.as_deref().cloned().unwrap_or_default();
    if keys.is_subset(&record.unlike.stale_checksums) {
        return None;
    }
    record.unlike.stale_checksums.extend(keys);
    Some(PodWrite::Edit(PodEdit { record: Some(record), ..PodEdit::default() }))
}

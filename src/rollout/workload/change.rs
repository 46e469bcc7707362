//! The writes that take one pod to the target, in place or by replacing it.

use std::ops::ControlFlow::{self, Break, Continue};

use jiff::SignedDuration;

use super::{
    edit::{self, Pace},
    method::Method,
    pods::Pods,
    preview, refresh, rerun,
};
use crate::{
    api::marks,
    change::{Change, reload_target},
    rollout::{
        engine::{Member, Mode, Need, Task, hooks::Moment, record},
        write::{PodEdit, PodWrite},
    },
    view::{Gate, Kind, Pod, Record, Revision, health},
};

/// How long a change in flight that cannot go on is waited for, besides the pod's grace period.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);

pub fn task(pods: &Pods, member: &Member) -> Task {
    let (input, pod) = (&pods.input, member.pod);
    let undrained = |write| Task { restarts: member.need != Need::Edit, write, ..Task::default() };
    let Some((target, method)) = pods.target.zip(pods.method(member)) else {
        return Task::default();
    };
    match method {
        // The trigger became Manual during a drain.
        _ if input.is_manual && pod.gate == Gate::Closed && !pod.is_in_flight() => {
            undrained(Some(PodWrite::open_gate()))
        }
        Method::InPlace(change) if input.is_manual => {
            undrained(done_by_hand(pods, member, target, change).map(PodWrite::Edit))
        }
        Method::InPlace(change) => in_place(pods, member, target, change),
        // Its controller deletes it, once the successor is up and the hook has passed.
        Method::Replace(_) if member.need == Need::Successor => {
            let is_relieved =
                input.kept().any(|it| !it.is_old() && it.pod.node == pod.node && it.pod.ready);
            let call = is_relieved.then(|| input.hooks().run(Moment::BeforeStop, pod));
            undrained(call.and_then(ControlFlow::break_value).flatten())
        }
        Method::Replace(_) if input.is_manual => undrained(None),
        Method::Replace(cause) => {
            let is_relieved = input.judged().count() > input.size && input.target_serves();
            let confirms = !is_relieved && preview::can_confirm_successor(pods, member);
            let successor = confirms.then(|| target.template.clone());
            let write = PodWrite::Replace { successor, why: cause.to_string() };
            Task { drains: pods.context.runs_before_stop(), ..undrained(Some(write)) }
        }
    }
}

fn in_place(pods: &Pods, member: &Member, target: &Revision, change: &Change) -> Task {
    let (context, pod) = (pods.context, member.pod);
    let begin = |pace| edit::begin(context, pod, target, change, pace, pods.input.clock.now);
    let (first, mut rehearsal) = (begin(Pace::Staged), begin(Pace::AtOnce));
    let Some(record) = &first.record else { return Task::default() };
    rehearsal.resources = edit::resizes_left(pod, record, &target.template);
    let preparation = match refresh::request(pods, pod, change) {
        Some(write) => Break(Some(write)),
        None => rerun::run(pods, member, change),
    };
    if let Break(write) = preparation {
        return Task {
            restarts: record.disruptive,
            drains: false,
            rehearsal: Some(rehearsal),
            write,
        };
    }
    let resizes = !record.resizes.is_empty();
    // A resize that restarts nothing goes first and undrained, because it may never land.
    let resizes_first = resizes && !change.resize_restarts && !context.runs_before_stop();
    // A newer template may have nothing left to restart in a pod that is back in service.
    let has_work = resizes || !first.images.is_empty() || !record.images_left.is_empty();
    Task {
        restarts: record.disruptive,
        drains: record.disruptive && has_work && !resizes_first,
        rehearsal: Some(rehearsal),
        write: refresh::is_over(pods, pod, change).then_some(PodWrite::Edit(first)),
    }
}

/// The bookkeeping, if the user has already made the whole change.
fn done_by_hand(
    pods: &Pods,
    member: &Member,
    target: &Revision,
    change: &Change,
) -> Option<PodEdit> {
    let pod = member.pod;
    let edit = edit::begin(pods.context, pod, target, change, Pace::AtOnce, pods.input.clock.now);
    let is_done = edit.images.is_empty()
        && edit.annotations.is_empty()
        && change.rereads.is_empty()
        && change.labels.iter().all(|(key, value)| pod.meta.label(key) == value.as_deref())
        && edit::resizes_left(pod, edit.record.as_ref()?, &target.template).is_empty();
    is_done.then_some(edit)
}

pub fn rest(pods: &Pods, member: &Member, mode: Mode) -> ControlFlow<Option<PodWrite>> {
    if member.pod.is_in_flight() {
        return Break(in_flight(pods, member, mode == Mode::HandingBack));
    }
    if let Some(write) = give_up(pods, member) {
        return Break(Some(write));
    }
    let may_reload =
        mode != Mode::HandingBack && member.is_changed() && member.pod.gate != Gate::Closed;
    match pending_reload(pods, member) {
        Some(reload) if may_reload => Break(Some(reload)),
        _ => Continue(()),
    }
}

fn in_flight(pods: &Pods, member: &Member, is_handing_back: bool) -> Option<PodWrite> {
    let (context, pod, clock) = (pods.context, member.pod, pods.input.clock);
    let kind = context.workload.kind;
    let Some(record) = pod.record.as_deref() else { return abandon(pod, kind) };
    let is_out_of_time = || clock.elapsed(record.at, pod.termination_grace + PATIENCE);
    let needs_move = kind == Kind::Deployment && context.known_as(pod) != Some(&record.to);
    let is_for_target = pods.target_id() == Some(&record.to);
    // The revision may be gone, or only not in the cache yet.
    let has_home = !needs_move || context.revision(&record.to).is_some();
    // The record is only an annotation, so it cannot by itself send the pod to some earlier revision's images.
    let is_granted = is_for_target
        || record.images_left.is_empty()
        || member.copy.is_some_and(|it| it.revision == record.to);
    let template = match context.template(&record.to) {
        Some(template) if has_home && is_granted => template,
        _ if is_out_of_time() => return abandon(pod, kind),
        _ => return None,
    };
    // A StatefulSet's controller would wait for ever for an unready pod, even on a template that was given up.
    let is_in_the_way = is_handing_back && !pod.healthy && !is_for_target;
    if is_in_the_way && kind == Kind::StatefulSet && !pods.input.is_manual {
        return Some(given_up());
    }
    // Without the webhooks, nothing would keep the sets' controllers still during a move.
    if (needs_move && !context.enabled) || (is_handing_back && is_out_of_time()) {
        return abandon(pod, kind);
    }

    let resizes = edit::resizes_left(pod, record, &template);
    if !resizes.is_empty() {
        return Some(PodWrite::Resize(resizes));
    }
    if !record::resizes_landed(pod, record) {
        return None;
    }
    if !record.images_left.is_empty() {
        if pod.gate != Gate::Absent
            && !pods.input.is_manual
            && let Some(wait) = pods.input.spec.drain.wait()
        {
            if pod.gate != Gate::Closed {
                return Some(PodWrite::close_gate());
            } else if !health::is_drained(pod, wait, clock) {
                return None;
            }
        }
        let due = record::due_images(pod, record, clock);
        let mut keeping = record.restarts_left.iter().filter_map(|name| pod.container(name));
        if let Some(why) = keeping.find_map(|it| record::restart(pod, it, clock).obstacle()) {
            return Some(PodWrite::Replace { successor: None, why });
        }
        let edit = edit::with_images(
            context,
            PodEdit::default(),
            pod,
            record.clone(),
            &due,
            &template,
            clock.now,
        );
        return (!due.is_empty()).then_some(PodWrite::Edit(edit));
    }
    if !health::old_containers_gone(pod, clock) {
        return None;
    }
    if pod.gate == Gate::Closed {
        return Some(PodWrite::open_gate());
    }
    if !is_handing_back && let Some(reload) = pending_reload(pods, member) {
        return Some(reload);
    }
    // A Deployment's pod moves even if it crashes: in the old set, an undo without Pitstop would leave it be.
    // A SidecarUpgrade's container is not waited for, since its repair needs this turn to end.
    let is_up = health::patched(pod)
        .all(|(it, _)| it.state.ready || context.claim(pod, &it.name).is_some());
    (is_up || kind == Kind::Deployment || is_handing_back)
        .then(|| PodWrite::Edit(edit::hand_over(context, pod, &record.to)))
}

/// With no policy, Kubernetes would take a pod that is between two versions, or down since its restart, for a new one.
pub fn give_up(pods: &Pods, member: &Member) -> Option<PodWrite> {
    let (context, pod) = (pods.context, member.pod);
    if context.policy.is_some() || pods.detail(member).known_as != pods.target_id() {
        return None;
    }
    if member.is_restarting() && !pod.healthy {
        return PodWrite::removal(pod, given_up());
    }
    rerun::mishap(pods, pod)?;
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
pub fn pending_reload(pods: &Pods, member: &Member) -> Option<PodWrite> {
    let record = member.pod.record.as_deref().filter(|record| !record.reloads.is_empty())?;
    let rules = &pods.context.policy.as_ref()?.spec.change_rules;
    let template = pods.context.template(pods.detail(member).revision?)?;
    record.reloads.iter().find_map(|(name, sent_to)| {
        let target = reload_target(rules, name, &template)?;
        let state = &member.pod.container(&target.container)?.state;
        (state.ready && state.id != *sent_to).then(|| {
            let mut record: Record = record.clone();
            record.reloads.insert(name.clone(), state.id.clone());
            PodWrite::Reload(target, PodEdit { record: Some(record), ..PodEdit::default() })
        })
    })
}

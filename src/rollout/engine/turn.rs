//! Takes one pod's turn a step further.

use std::ops::ControlFlow::{Break, Continue};

use jiff::SignedDuration;

use super::{
    action,
    drain::{drain, while_stopping},
    edit::{self, Pace},
    grants::Intent,
    hooks::{self, Moment},
    input::{Input, Mode},
    member::{Member, Need},
    pod_config, proof, record,
    source::Source,
    state::{TurnState, unrecorded_resizes},
    steps::{self, TurnStep},
    upkeep,
};
use crate::{
    change::{Goal, preview, runs, spelling},
    rollout::write::{Next, PodEdit, PodWrite, SetGate},
    template::Template,
    view::{Copies, Gate, Kind, Record, health},
};

const RETRY_REFUSED: SignedDuration = SignedDuration::from_secs(5);
/// How long a pod on a dead node is waited for to pass `afterReady`. Kubernetes waits as long before it evicts one.
const NODE_PATIENCE: SignedDuration = SignedDuration::from_mins(5);

/// The pod's next write. With `Intent::Start`, its grant is stored and it is reserved in its PodDisruptionBudgets.
pub fn advance(
    input: &Input,
    source: &dyn Source,
    member: &Member,
    intent: Option<Intent>,
    mode: Mode,
) -> Option<PodWrite> {
    let (pod, goal) = (member.pod, &input.goal);
    let turn =
        PodTurn { input, source, member, mode, first: None, record: None, template: goal.template };
    let write = match (intent, member.turn) {
        // A restart asks more of the budget and of the hooks, so it gets a turn of its own.
        (_, TurnState::Open(..)) if has_failed_its_reload(member) => Some(PodWrite::Mark {
            turn: Some(source.copy(member, false)),
            gate: Some(SetGate::Open),
            dry_run: None,
        }),
        (Some(Intent::Wait), _) => None,
        (Some(Intent::Start), _) => return turn.start(),
        (_, TurnState::CatchingUp) if pod.ready && !member.is_busy => {
            return input.hooks().run(Moment::AfterReady, pod).break_value().flatten();
        }
        (_, TurnState::Idle | TurnState::CatchingUp) => upkeep::write(input, source, member),
        _ if let Some(context) = goal.workload.filter(|_| pod.is_in_flight()) => {
            match upkeep::template_in_flight(input, context, member, mode) {
                Continue(template) => {
                    PodTurn { record: pod.record.as_deref(), template: &template, ..turn }.finish()
                }
                Break(write) => write,
            }
        }
        _ => upkeep::give_up(input, member)
            .filter(|_| !member.is_on_lost_node)
            .or_else(|| turn.finish()),
    };
    let is_hook = |write: &PodWrite| matches!(write, PodWrite::Hook { .. });
    write.filter(|write| {
        !write.tries_the_change() || is_hook(write) || !is_backing_off(input, member)
    })
}

fn has_failed_its_reload(member: &Member) -> bool {
    member.pod.copies.as_ref().is_some_and(|it| it.failed_reload == Some(member.serial()))
}

fn is_backing_off(input: &Input, member: &Member) -> bool {
    let refusal = input.seen.refusals.get(&member.pod.meta.uid);
    refusal.is_some_and(|refusal| !input.clock.elapsed(refusal.latest, RETRY_REFUSED))
}

#[derive(Clone, Copy)]
struct PodTurn<'s> {
    input: &'s Input<'s>,
    source: &'s dyn Source,
    member: &'s Member<'s>,
    mode: Mode,
    /// The edit that would begin the change.
    first: Option<&'s PodEdit>,
    /// What is left to do, and the template to do it by.
    record: Option<&'s Record>,
    template: &'s Template,
}

impl PodTurn<'_> {
    fn start(self) -> Option<PodWrite> {
        let Self { input, member, template, .. } = self;
        let (pod, hooks, is_manual) = (member.pod, input.hooks(), input.goal.is_manual());
        let begin = |pace| {
            Some(edit::begin(&input.goal, pod, member.need.change()?, pace, input.clock.now))
        };
        let first = begin(if is_manual { Pace::AtOnce } else { Pace::Staged });
        let record = first.as_ref().and_then(|it| it.record.as_ref());
        // Another webhook may refuse the change, which is to show before the pod leaves service.
        let whole = record.filter(|_| !is_manual);
        let dry_run = || {
            Some(PodEdit {
                resources: edit::resizes_left(pod, whole?, template),
                ..begin(Pace::AtOnce)?
            })
        };
        if is_backing_off(input, member) {
            let is_intact = !pod.is_in_flight() && health::old_containers_gone(pod, input.clock);
            return (pod.gate == Gate::Closed && is_intact && whole.is_some())
                .then(PodWrite::open_gate);
        }
        let turn = PodTurn { first: first.as_ref(), record, ..self };
        let write = turn.next_write(steps::to_start(input, member, turn.first));

        let (copy, restarts) = (
            self.source.copy(member, true),
            whole.map_or(member.need.is_disruptive(), |it| it.disruptive),
        );
        let is_copied = member.turn.copy().is_some_and(|it| {
            (it.serial, &it.revision, &it.sidecar) == (copy.serial, &copy.revision, &copy.sidecar)
        });
        let closing = match write {
            Some(PodWrite::Mark { gate, .. }) => gate.filter(|it| *it != SetGate::Open),
            _ => None,
        };
        if is_copied && closing.is_none() && !(restarts && hooks.has_passed_too_early(pod)) {
            return write;
        }
        // One write copies the grant to the pod and closes its gate.
        let turn = Some(hooks.opening(copy, pod, restarts));
        Some(PodWrite::Mark { turn, gate: closing, dry_run: dry_run() })
    }

    fn finish(self) -> Option<PodWrite> {
        self.next_write(steps::to_finish(self.input, self.record))
    }

    /// The write of the first step which is not done.
    fn next_write(self, steps: Vec<TurnStep>) -> Option<PodWrite> {
        steps.into_iter().try_for_each(|step| self.take(step)).break_value().flatten()
    }

    fn take(self, step: TurnStep) -> Next {
        let Self { input, source, member, mode, .. } = self;
        let (pod, goal, clock) = (member.pod, &input.goal, input.clock);
        let until = |is_done| if is_done { Continue(()) } else { Break(None) };
        let unless =
            |write: Option<PodWrite>| write.map_or(Continue(()), |write| Break(Some(write)));
        // No container stops on a dead node. Only a pod in flight is waited for, as its controller goes by that.
        let is_left_as_it_is =
            self.record.is_none() && (member.is_on_lost_node || mode == Mode::HandingBack);
        match step {
            TurnStep::RefreshVolumes => self.refresh_volumes(),
            TurnStep::RestoreCopies => {
                let context = goal
                    .workload
                    .filter(|_| pod.copies.as_ref().is_some_and(|it| it.ahead.is_some()));
                let edit = context.and_then(|it| pod_config::put_right(it, pod, clock.now));
                let before_a_restart =
                    |it| edit::giving_the_kubelet_time(it, pod, String::new(), clock.now);
                let edit = if self.record.is_some() { edit.map(before_a_restart) } else { edit };
                unless(edit.map(PodWrite::Edit))
            }
            TurnStep::Rerun => self.rerun(),
            TurnStep::Drain => drain(input, source, member),
            TurnStep::BeforeDrain => action::run(input, member),
            TurnStep::BeforeStop => {
                // A pod whose successor is up was never drained, and its controller deletes it.
                let drain = input.spec.drain.wait().unwrap_or_default();
                unless(
                    input
                        .hooks()
                        .give_up(pod, drain)
                        .filter(|_| !matches!(member.need, Need::Successor(_))),
                )?;
                input.hooks().run(Moment::BeforeStop, pod)
            }
            TurnStep::Begin => self.begin(),
            TurnStep::Resize => self.resize(),
            TurnStep::Restart => self.restart(),
            TurnStep::AwaitOldContainers if is_left_as_it_is => Continue(()),
            TurnStep::AwaitOldContainers if !health::old_containers_gone(pod, clock) => {
                let has_landed =
                    pod.record.as_ref().is_some_and(|it| record::has_landed(pod, &it.left.resizes));
                let turn = member.turn.copy().filter(|_| has_landed && !member.is_busy);
                Break(turn.and_then(|turn| while_stopping(input, pod, turn)))
            }
            TurnStep::AwaitOldContainers => until(self.record.is_some() || !member.is_changing()),
            TurnStep::OpenGate if member.is_busy && self.record.is_none() => {
                Break(upkeep::write(input, source, member))
            }
            TurnStep::OpenGate => unless((pod.gate == Gate::Closed).then(PodWrite::open_gate)),
            TurnStep::Reload
                if is_left_as_it_is || mode == Mode::HandingBack || !member.is_changed() =>
            {
                Continue(())
            }
            TurnStep::Reload => unless(upkeep::reload(goal, pod)),
            TurnStep::HandOver => Break(self.hand_over()),
            TurnStep::End => Break(self.end()),
            // The trigger may have become Manual during a drain.
            TurnStep::AwaitUser if pod.gate == Gate::Closed && !pod.is_in_flight() => {
                Break(Some(PodWrite::open_gate()))
            }
            TurnStep::AwaitUser => Break(self.done_by_hand()),
            TurnStep::AwaitSuccessor => until(
                input.kept().any(|it| !it.is_old() && it.pod.node == pod.node && it.pod.ready),
            ),
            TurnStep::Delete => Break(self.delete()),
        }
    }

    fn refresh_volumes(self) -> Next {
        let (pod, goal) = (self.member.pod, &self.input.goal);
        let Some(change) = self.member.need.change() else { return Continue(()) };
        if pod.is_versioned() && goal.workload.is_some_and(|it| it.awaits_version()) {
            return Break(None);
        }
        let edit = edit::refresh_volumes(goal, pod, change, self.input.clock.now);
        // A container that an earlier patch is about to start would read the copies of this change.
        let may_write = pod.copies.is_none() || health::old_containers_gone(pod, self.input.clock);
        edit.map_or(Continue(()), |edit| Break(may_write.then_some(PodWrite::Edit(edit))))
    }

    /// The kubelet has had time to refresh the volumes, if the change needs that.
    fn has_fresh_volumes(self) -> bool {
        let until = self.member.pod.record.as_ref().and_then(|it| it.left.not_before);
        let is_ahead = self.member.pod.copies.as_ref().is_some_and(|it| it.ahead.is_some());
        self.member.need.change().is_none_or(|it| !it.refreshes_volumes && !is_ahead)
            || until.is_none_or(|at| self.input.clock.reached(at))
    }

    fn rerun(self) -> Next {
        let Some(change) = self.member.need.change() else { return Continue(()) };
        let run = runs::next(&self.input.goal, self.member.pod, change, self.input.clock);
        run.map_break(|run| run.filter(|_| self.has_fresh_volumes()).map(PodWrite::Rerun))
    }

    fn begin(self) -> Next {
        let (pod, write) = (self.member.pod, || self.first.cloned().map(PodWrite::Edit));
        if !self.has_fresh_volumes() {
            return Break(None);
        }
        if self.input.goal.workload.is_some() {
            return Break(self.reload_config().or_else(write));
        }
        // A SidecarUpgrade's pod shows what it lacks, but not which container has to restart for a resize, or has.
        let restarts = self.member.need.change().is_some_and(|change| {
            change
                .resizes
                .keys()
                .any(|it| change.rereads.contains(it) || change.resize_restarts.contains(it))
        });
        let both = pod.record.as_deref().zip(self.record);
        let is_recorded = both
            .is_some_and(|(has, due)| has.turn == due.turn && has.left.resizes == due.left.resizes);
        if restarts && !is_recorded { Break(write()) } else { Continue(()) }
    }

    fn reload_config(self) -> Option<PodWrite> {
        let pod = self.member.pod;
        self.member.need.change().filter(|it| it.reloads_config)?;
        let copies = Copies { failed_reload: Some(self.member.serial()), ..*pod.copies.clone()? };
        Some(PodWrite::ReloadConfig {
            call: self.input.goal.workload?.config_reload(pod)?,
            begun: self.first?.clone(),
            failed: PodEdit { copies: Some(copies), ..PodEdit::default() }.into(),
        })
    }

    fn resize(self) -> Next {
        let (pod, Some(record)) = (self.member.pod, self.record) else { return Continue(()) };
        let left = edit::resizes_left(pod, record, self.template);
        if !left.is_empty() {
            return Break(Some(PodWrite::Resize(left)));
        }
        let resizes = [&record.left.resizes, &unrecorded_resizes(&self.input.goal)];
        if resizes.iter().all(|it| record::has_landed(pod, it)) {
            Continue(())
        } else {
            Break(None)
        }
    }

    fn restart(self) -> Next {
        let (pod, clock) = (self.member.pod, self.input.clock);
        if let Some(first) = self.first.filter(|it| !it.images.is_empty()) {
            return Break(Some(PodWrite::Edit(first.clone())));
        }
        let Some(record) = self.record else { return Continue(()) };
        let mut keeping = record.left.restarts.iter().filter_map(|name| pod.container(name));
        if let Some(why) = keeping.find_map(|it| spelling::restart(pod, it, clock).obstacle()) {
            return Break(
                self.input.goal.workload.map(|_| PodWrite::Replace { successor: None, why }),
            );
        }
        let (due, goal) = (
            record::due_images(pod, record, clock),
            Goal { template: self.template, ..self.input.goal },
        );
        let edit =
            || edit::with_images(&goal, PodEdit::default(), pod, record.clone(), &due, clock.now);
        Break((!due.is_empty()).then(edit).map(PodWrite::Edit))
    }

    fn hand_over(self) -> Option<PodWrite> {
        let (pod, context) = (self.member.pod, self.input.goal.workload?);
        // A SidecarUpgrade's container is not waited for, since its repair needs this turn to end.
        let is_up = health::patched(pod)
            .all(|(it, _)| it.state.ready || self.source.is_foreign(pod, &it.name));
        // A Deployment's pod moves even if it crashes: in the old set, an undo without Pitstop would leave it be.
        let is_due =
            is_up || context.workload.kind == Kind::Deployment || self.mode == Mode::HandingBack;
        is_due.then_some(PodWrite::Edit(edit::hand_over(context, pod, &self.record?.to)))
    }

    fn end(self) -> Option<PodWrite> {
        let Self { input, source, member, .. } = self;
        let (pod, copy) = (member.pod, member.turn.copy());
        let is_awaited =
            member.is_changed() && !member.is_extra() && self.mode != Mode::HandingBack;
        let hook = copy
            .filter(|_| is_awaited)
            .and_then(|_| input.hooks().run(Moment::AfterReady, pod).break_value());
        let was_restarted = copy.is_some_and(|it| it.sidecar.is_some()) || member.is_restarting();
        let is_over = if member.is_on_lost_node {
            let changed = pod.record.as_ref().map(|record| record.at);
            let since = copy.map(|turn| turn.at).max(changed).max(pod.ready_since);
            hook.is_none() || input.clock.elapsed(since.unwrap_or_default(), NODE_PATIENCE)
        } else if let Some(call) = hook.filter(|_| member.is_available()) {
            return call;
        } else if is_awaited && was_restarted {
            // The other rollout needs a turn to fix its container.
            member.is_available()
                || (health::is_kept_down_by(pod, |name| source.is_foreign(pod, name))
                    && health::is_broken(pod, input.clock))
        } else if is_awaited && let Some(record) = pod.record.as_ref().filter(|it| it.reloaded) {
            pod.ready && proof::has_survived_its_reload(input, pod, record.at)
        } else {
            pod.ready || !pod.healthy
        };
        is_over.then(|| PodWrite::set_turn(hooks::ending(source.copy(member, false), member)))
    }

    /// The bookkeeping, if the user has already made the whole change.
    fn done_by_hand(self) -> Option<PodWrite> {
        let (pod, change, edit) = (self.member.pod, self.member.need.change()?, self.first?);
        let is_done = edit.images.is_empty()
            && edit.annotations.is_empty()
            && change.rereads.is_empty()
            && change.labels.iter().all(|(key, value)| pod.meta.label(key) == value.as_deref())
            && edit::resizes_left(pod, self.record?, self.template).is_empty();
        is_done.then(|| PodWrite::Edit(edit.clone()))
    }

    fn delete(self) -> Option<PodWrite> {
        let Self { input, member, .. } = self;
        let has_successor = input.judged().count() > input.counts.wanted && input.target_serves();
        let can_confirm = !input.goal.preview_for(member.pod).is_some_and(preview::refuses_both);
        let successor = (can_confirm && !has_successor).then(|| self.template.clone());
        Some(PodWrite::Replace { successor, why: member.need.cause()?.to_string() })
    }
}

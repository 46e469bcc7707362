//! One pass of the engine over a rollout.

use super::{
    abort,
    disruption::Reservations,
    exposure,
    grants::{self, Intent},
    holds::Holds,
    hooks,
    input::{Input, Mode, Wait},
    leader,
    member::Member,
    phase::{Facts, phase},
    pull::pre_pull,
    queue::Queue,
    report::{QueueReport, Report},
    source::Source,
    turn,
};
use crate::{
    api::{Hold, Phase, Progress, Pulls, Reason, Stage},
    rollout::write::{Ask, PodWrite, Question, Write},
};

pub struct Decision<'s, 'a> {
    pub mode: Mode,
    /// Empty unless the rollout is running.
    pub queue: Queue<'s, 'a>,
    /// The grants, the stage and the pulls are for the rollout to store.
    pub grants: Vec<(&'s Member<'a>, Intent)>,
    pub stage: Stage,
    pub pulls: Pulls,
    pub pod_writes: Vec<(&'s Member<'a>, PodWrite)>,
    /// The writes for pullers and PodDisruptionBudgets.
    pub writes: Vec<Write>,
    pub questions: Vec<Question>,
    pub asks: Vec<Ask>,
    /// How many of the chosen pods have their images.
    pub pulled: usize,
    /// What the first chosen pod that gets no grant waits for.
    wait: Option<Wait>,
    pull_warning: Option<String>,
}

pub fn decide<'s, 'a>(
    input: &'s Input<'a>,
    source: &dyn Source,
    holds: &Holds,
    mode: Mode,
) -> Decision<'s, 'a> {
    let is_running = mode == Mode::Running;
    let mut reservations = Reservations::new(&input.budget.disruption, input.clock);
    let (mut queue, mut without_room, mut overdrawn) = (Queue::default(), Vec::new(), Vec::new());
    if is_running {
        let room = source.room();
        without_room = grants::without_room(input, room.all - room.awaited as i64);
        overdrawn = grants::overdrawn(input, &room);
        queue = Queue::new(input, room, holds, &mut reservations);
    }
    let mut pulling = pre_pull(input, &source.pulls(), &mut queue);
    let aborted = if mode == Mode::Stopped { None } else { abort::cause(input, source, holds) };
    if aborted.is_some() {
        queue.cleared = 0;
    }
    let (mut wait, pulled) = (pulling.wait.take(), queue.cleared);
    let chosen = Vec::from_iter(queue.chosen());
    let waits = [
        source.first_to_wait(&chosen),
        exposure::first_beyond(input, source, &chosen, queue.at_risk),
        chosen.iter().enumerate().find_map(|(place, member)| {
            Some((place, hooks::after_timeout(input, source, member)?))
        }),
    ];
    let first = waits.into_iter().flatten().min_by_key(|(place, _)| *place);
    // The pods are asked last, so that their answers are fresh.
    let survey =
        leader::survey(input, &queue, &chosen[..first.as_ref().map_or(chosen.len(), |it| it.0)]);
    if let Some((place, why)) = survey.wait.or(first) {
        queue.cleared = place;
        wait = wait.filter(|it| matches!(it, Wait::Failed(_))).or(Some(why));
    }

    let (mut grants, mut pod_writes) = (Vec::new(), Vec::new());
    for (member, intent) in input.members.iter().zip(grants::intents(input, &queue)) {
        reservations.release_spent(member.pod);
        if member.in_turn() {
            reservations.renew(member.pod);
        }
        let has_room = without_room.binary_search(&member.index).is_err();
        let may_write = match intent {
            Some(Intent::Start) if !has_room && member.need.is_disruptive() => false,
            Some(Intent::Start) if overdrawn.binary_search(&member.index).is_ok() => false,
            Some(Intent::Start) => source.is_grant_stored(member) && reservations.secure(member),
            _ => has_room,
        };
        let write = may_write.then(|| turn::advance(input, source, member, intent, mode)).flatten();
        let write =
            write.or_else(|| member.turn.copy().and_then(|_| input.hooks().rearm(member.pod)));
        grants.extend(intent.map(|intent| (member, intent)));
        pod_writes.extend(write.map(|write| (member, write)));
    }
    // A place under a hold that a new pod is about to fill is not for a pod that goes in place.
    if holds.allowed.new < i64::MAX
        && let expected @ 1.. = source.new_pods(holds, mode, &queue, &pod_writes)
    {
        let line = input.places_in(queue.chosen());
        grants.sort_by_key(|(member, _)| line[member.index]);
        grants::limit(&mut grants, holds.allowed.new.saturating_sub(expected as i64));
    }

    let mut stage = if mode == Mode::Stopped { input.stage.clone() } else { holds.stage.clone() };
    stage.aborted = stage.aborted.or(aborted);
    (stage.leaders, stage.leader_doubt) = (survey.leaders, survey.doubt);
    Decision {
        mode,
        stage,
        questions: if is_running { holds.judgement.questions.clone() } else { Vec::new() },
        asks: survey.asks,
        queue,
        grants,
        pulls: pulling.record,
        pod_writes,
        writes: pulling.writes.into_iter().chain(reservations.writes()).collect(),
        pulled,
        wait,
        pull_warning: pulling.warning,
    }
}

impl Decision<'_, '_> {
    pub fn report(
        &self,
        input: &Input,
        source: &dyn Source,
        holds: &Holds,
        mut facts: Facts,
    ) -> Report {
        let count = |holds: fn(&Member) -> bool| input.kept().filter(|it| holds(it)).count();
        let (phase, message) = phase(input, source, holds, &self.queue, self.wait.as_ref(), &facts);
        let mut progress = Progress {
            phase: Some(phase),
            message,
            pods: count(|_| true) as u32,
            updated: count(|it| !it.is_old() && !it.is_changing()) as u32,
            ready: count(|it| it.pod.is_really_ready()) as u32,
            not_upgradable: self.queue.not_upgradable.len() as u32,
            can_abort: input.can_abort()
                && !input.goal.is_rollback()
                && input.stage.aborted.is_none(),
            ..Progress::default()
        };
        let mut line = QueueReport::default();
        if self.mode == Mode::Running {
            line = QueueReport::new(input, &self.queue, holds.hold);
            (progress.step, progress.checks) = (holds.step, holds.stage.checks.clone());
            progress.awaits = holds.hold.and_then(Hold::awaits).filter(|_| phase == Phase::Held);
            let has_failed_check = holds.failure.as_ref().is_some_and(|it| it.member.is_none());
            progress.reason = has_failed_check.then_some(Reason::AnalysisFailed);
        }
        line.standbys =
            input.kept().filter(|it| it.pod.is_standby).map(|it| it.name.to_string()).collect();
        if input.goal.workload.is_none_or(|it| it.policy.is_some()) {
            abort::report(input, &mut progress);
        }
        facts.warnings.extend(self.pull_warning.clone());
        let held_by = facts.held_by.filter(|_| progress.phase == Some(Phase::Held));
        let leader = leader::note(input, &self.stage.leaders);
        for note in held_by.iter().chain(&leader).chain(&facts.warnings) {
            progress.message = format!("{}; {note}", progress.message);
        }
        Report {
            progress,
            warnings: facts.warnings,
            max_unavailable: input.budget.max_unavailable,
            unavailable: count(|it| it.uses_budget()),
            line,
            ..Report::default()
        }
    }
}

//! When a release is given up, and what is said of it from then on. The way back is an ordinary rollback.

use jiff::SignedDuration;

use super::{
    failure::{self, Failure},
    holds::Holds,
    input::Input,
    member::Member,
    phase::hook_wait,
    source::Source,
};
use crate::{
    api::{BY_HAND, OnFailure, Phase, Progress, Reason, release_name},
    change::runs,
    view::health,
};

/// How long the pods of a node that has come back are left to start.
const AFTER_A_REBOOT: SignedDuration = SignedDuration::from_mins(5);

/// Why the release is to be given up now.
pub fn cause(input: &Input, source: &dyn Source, holds: &Holds) -> Option<String> {
    if input.goal.is_rollback() || !input.goal.exists() || !input.can_abort() {
        return None;
    }
    if input.steering.aborted.contains(release_name(&input.stage.name)) {
        return Some(BY_HAND.into());
    }
    if input.spec.on_failure != OnFailure::Rollback {
        return None;
    }
    // A node's trouble, a refusal or another rollout says nothing about this release.
    let node_is_back = |it: &Member| input.seen.nodes.get(it.pod.node.as_deref()?)?.ready_since;
    let is_telling = |it: &&Member| {
        let is_foreign = || health::is_kept_down_by(it.pod, |name| source.is_foreign(it.pod, name));
        let is_recovering = || {
            node_is_back(it).is_some_and(|at| {
                it.pod.meta.created < Some(at) && !input.clock.elapsed(at, AFTER_A_REBOOT)
            })
        };
        !it.is_on_lost_node && !it.is_busy && it.pod.scheduled && !is_foreign() && !is_recovering()
    };
    let broke_the_soak = |member: &Member| {
        let Some(soak) = &holds.stage.soak else { return false };
        // A silent node's pod is marked unready while its containers still show as ready.
        let is_unready = member.pod.long_running_containers().any(|it| !it.state.ready);
        let has_crashed = soak.crashed.is_some() && node_is_back(member) < Some(soak.since);
        is_telling(&member) && (is_unready || has_crashed)
    };
    let of_step = holds
        .failure
        .as_ref()
        .filter(|it| it.member.is_none_or(|index| broke_the_soak(&input.members[index])));
    let of_pod = |member: &Member| {
        let timed_out = hook_wait(input, member).filter(|(phase, _)| *phase == Phase::Blocked);
        timed_out
            .map(|(_, why)| why)
            .or_else(|| Some(format!("pod {:?} {}", member.name, fault(input, source, member)?)))
    };
    of_step.map(|it| it.why.clone()).or_else(|| input.judged().filter(is_telling).find_map(of_pod))
}

/// Unlike the phase, this gives a slow pod as long as Kubernetes would.
fn fault(input: &Input, source: &dyn Source, member: &Member) -> Option<String> {
    if member.is_old() {
        return runs::failure(&input.goal, member.pod, input.clock).filter(|_| member.in_turn());
    }
    if member.pod.healthy || !source.has_got_target(member) {
        return None;
    }
    match failure::of_member(
        input,
        source,
        member,
        Some(failure::start_patience(input, member.pod)),
    )? {
        Failure::Late(_) => Some("does not become ready".into()),
        // Those restarts may be an earlier version's, and the pod may only be slow.
        Failure::Restarts(None) | Failure::DownSinceChange => None,
        failure => Some(failure.to_string()),
    }
}

/// Puts the abort in front of what the way back has to say for itself.
pub fn report(input: &Input, progress: &mut Progress) {
    let Some(why) = &input.stage.aborted else { return };
    let is_away = |it: &&Member| it.is_old() || it.in_turn();
    let mut away = input.kept().filter(is_away).peekable();
    let has_extra_pods = input.members.iter().any(|it| it.is_extra() && !it.is_proven);
    let next = "apply a fix, or run `pitstop retry`";
    let (reason, message) = if let Some(key) =
        input.goal.workload.and_then(|it| it.aborted_checksums().pop_first())
    {
        let what = format!(
            "it changed configuration ({key}), which cannot go back by a restart, so only the rest is restored"
        );
        let next = "revert the template together with its ConfigMaps and Secrets, or apply a fix";
        (Reason::Aborted, format!("the release is stopped, because {why}; {what}; {next}"))
    } else if !input.goal.is_rollback() {
        let what = "there is no completed version to go back to";
        (Reason::Aborted, format!("the release is stopped, because {why}; {what}, so {next}"))
    } else if away.peek().is_none() && !has_extra_pods {
        (Reason::RolledBack, format!("the release was taken back, because {why}; {next}"))
    } else if away.peek().is_some() && away.all(|it| it.obstacle().is_some()) {
        (Reason::Aborted, format!("the release is stopped, because {why}; {}", progress.message))
    } else {
        (
            Reason::RollingBack,
            format!("taking the release back, because {why}; {}", progress.message),
        )
    };
    // The pods that count as done are those that have left the template.
    if input.goal.is_rollback() {
        progress.updated = input.kept().filter(|it| it.is_old()).count() as u32;
    }
    (progress.phase, progress.reason, progress.message) =
        (Some(Phase::Blocked), Some(reason), message);
    (progress.step, progress.awaits) = (None, None);
}

//! What becomes of a pod that has not come through its turn.
//!
//! A pod that stays broken does not tell whether the release is bad or only its way there. So one is replaced, once.
//! If the new pod works, the rest are replaced too. If it fails as well, nothing more is tried.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::planner::WorkloadPlanner;
use crate::{
    api::InPlaceFailure,
    rollout::engine::{
        Member,
        failure::{self, Failure, Since},
        record,
    },
    snapshot::RefusalKind,
    view::health,
};

/// As the ledger should have it.
#[derive(Default)]
pub struct Fallback {
    /// The UIDs of the pods that are to be replaced.
    pub condemned: BTreeSet<String>,
    pub setback: Option<InPlaceFailure>,
}

/// What is to blame.
enum Fault {
    /// The pod's node has no room for its resize.
    Node,
    InPlace(String),
    InPlaceOrRelease(String),
}

pub fn decide(planner: &WorkloadPlanner) -> Fallback {
    let Some(after) = planner.context.policy.as_ref().and_then(|it| it.spec.replace_after()) else {
        return Fallback::default();
    };
    let has_recovered = |member: &Member| {
        planner.detail(member).revision == planner.target_id()
            && member.is_available()
            && !member.pod.is_in_flight()
    };
    let condemned =
        planner.input.kept().filter(|it| planner.is_condemned(it.pod) && !has_recovered(it));
    let mut condemned: BTreeSet<_> = condemned.map(|it| it.pod.meta.uid.clone()).collect();

    let release_works = new_pods(planner).any(|member| member.is_available());
    let mut may_try = !is_on_trial(planner) && planner.failed_trial().is_none();
    let lasts = release_works || !may_try;
    let mut setback = planner.setback().filter(|it| it.replaces_all || lasts).cloned();
    if let Some(setback) = setback.as_mut().filter(|it| !it.replaces_all) {
        let earlier = planner.failed_trial().map(String::from);
        setback.failure = earlier.or_else(|| failure_of_trial(planner));
    }
    let mut note = |why: String, replaces_all: bool| {
        setback.get_or_insert(InPlaceFailure { why, replaces_all, failure: None }).replaces_all |=
            replaces_all;
    };
    for member in planner.input.kept() {
        match fault(planner, member, after) {
            Some(Fault::Node) => {}
            Some(Fault::InPlace(why)) => note(why, true),
            Some(Fault::InPlaceOrRelease(why)) if release_works || may_try => {
                note(why, false);
                may_try = false;
            }
            _ => continue,
        }
        condemned.insert(member.pod.meta.uid.clone());
    }
    setback.iter_mut().for_each(|it| it.replaces_all |= release_works);
    Fallback { condemned, setback }
}

/// Those that were created on the target.
fn new_pods<'s, 'a>(planner: &'s WorkloadPlanner<'a>) -> impl Iterator<Item = &'s Member<'a>> {
    let was_changed =
        |it: &Member| it.pod.record.as_ref().is_some_and(|it| Some(&*it.to) == planner.target_id());
    planner.input.judged().filter(move |it| !it.is_old() && !was_changed(it) && !it.is_on_lost_node)
}

/// A new pod is on its way, or has yet to work.
pub fn is_on_trial(planner: &WorkloadPlanner) -> bool {
    planner.input.counts.missing > 0
        || planner.input.kept().any(|member| planner.is_condemned(member.pod))
        || new_pods(planner).any(|member| !member.is_available())
}

fn failure_of_trial(planner: &WorkloadPlanner) -> Option<String> {
    let has_failed = |Member { pod, .. }: &&Member| {
        let patience = Some(failure::start_patience(&planner.input, pod));
        pod.scheduled
            && failure::of_pod(pod, Since::Start, patience, |_| false, planner.input.clock)
                .is_some()
    };
    Some(format!("the new pod {:?} failed too", new_pods(planner).find(has_failed)?.name))
}

fn fault(planner: &WorkloadPlanner, member: &Member, after: SignedDuration) -> Option<Fault> {
    let (Member { pod, name, .. }, clock) = (member, planner.input.clock);
    let is_ours = member.in_turn() && !member.is_replaced() && !planner.input.goal.is_manual();
    // A new pod could not pull the image either, unless a puller could or a mirror would give it another.
    let is_missing = health::cannot_pull(pod) && !planner.input.spec.pre_pull.is_enabled();
    if !is_ours || member.is_on_lost_node || is_missing {
        return None;
    }
    let is_through = !member.is_old() && !member.is_changed();
    if let Some(refusal) = planner.input.seen.refusals.get(&pod.meta.uid).filter(|_| !is_through) {
        let is_final = match refusal.kind {
            RefusalKind::Impossible => true,
            RefusalKind::Denied | RefusalKind::Unavailable => clock.elapsed(refusal.first, after),
        };
        let why = format!("the change to pod {name:?} was refused: {}", refusal.message);
        return is_final.then_some(Fault::InPlace(why));
    }
    let record = pod.record.as_ref().filter(|_| !member.is_old() && member.is_changed())?;
    if pod.is_in_flight() && !record::has_landed(pod, &record.left.resizes) {
        let is_infeasible =
            pod.resize_trouble.as_ref().is_some_and(|it| it.starts_with("Infeasible"));
        return (is_infeasible || clock.elapsed(record.at, after)).then_some(Fault::Node);
    }
    if pod.healthy {
        return None;
    }
    let has_started = health::patched(pod).all(|(container, _)| container.state.ready);
    let patience = if has_started { after } else { failure::start_patience(&planner.input, pod) };
    let why = match failure::of_pod(pod, Since::Change, Some(patience), |_| false, clock)? {
        Failure::Late(_) if record.was_down && planner.has_standbys() => return None,
        Failure::Late(_) => "did not become ready".into(),
        failure => clock.elapsed(record.at, after).then(|| failure.to_string())?,
    };
    Some(Fault::InPlaceOrRelease(format!("after its change in place, pod {name:?} {why}")))
}

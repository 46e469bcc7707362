//! A template is not a pod. Before a turn starts, dry runs show what the API server would make of the target.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::{config, planner::WorkloadPlanner};
use crate::{
    api::{ConfigMapState, Preview},
    change::preview::{inconclusive, is_refused, refuses_both, stands_in_the_way},
    rollout::{
        engine::{Member, Queue, Wait},
        write::Write,
    },
};

/// A hold can outlast a change to a ServiceAccount or to a webhook.
const GOOD_FOR: SignedDuration = SignedDuration::from_mins(2);
const RETRY: SignedDuration = SignedDuration::from_secs(15);
/// For a controller to create a pod, once it may.
const TO_CREATE: SignedDuration = SignedDuration::from_secs(10);

fn missing_config_map<'a>(
    planner: &'a WorkloadPlanner,
    preview: &'a Preview,
    has_copies: bool,
) -> Option<&'a str> {
    let mut shared = planner.input.goal.shared_config_maps(preview, has_copies);
    Some(&shared.find(|it| it.state == ConfigMapState::Missing)?.name)
}

fn is_stale(planner: &WorkloadPlanner, preview: &Preview) -> bool {
    let may_improve = inconclusive(&planner.input.goal, preview).is_some()
        || is_refused(preview)
        || missing_config_map(planner, preview, true).is_some();
    planner.input.clock.elapsed(preview.at, if may_improve { RETRY } else { GOOD_FOR })
}

/// The revision to compare the target with, if its template is known.
fn source<'a>(planner: &WorkloadPlanner<'a>, member: &Member) -> Option<&'a str> {
    let is_other = |id: &&str| Some(*id) != planner.target_id() || member.pod.has_stale_checksums();
    let revision = planner.detail(member).revision.filter(is_other);
    revision.filter(|id| member.is_old() && planner.context.template(id).is_some())
}

pub fn wait(planner: &WorkloadPlanner, member: &Member) -> Option<Wait> {
    if member.is_granted_target() {
        return None;
    }
    config::wait(planner).or_else(|| wait_for_preview(planner, member))
}

fn wait_for_preview(planner: &WorkloadPlanner, member: &Member) -> Option<Wait> {
    match planner.input.goal.preview(source(planner, member)?) {
        Some(preview) if stands_in_the_way(&planner.input.goal, preview) => {
            Some(Wait::Failed(format!("a new pod could not be created: {}", preview.message)))
        }
        Some(preview)
            if member.is_replaced() && is_refused(preview) && planner.input.counts.missing > 0 =>
        {
            Some(Wait::For(format!(
                "waiting for a missing pod to be created, since a dry run is refused: {}",
                preview.message
            )))
        }
        Some(preview)
            if member.is_serving()
                && let Some(name) = missing_config_map(
                    planner,
                    preview,
                    member.pod.is_versioned() || member.is_replaced(),
                ) =>
        {
            Some(config::missing(name))
        }
        Some(preview) if !is_stale(planner, preview) => None,
        _ if planner.rollout.is_offline => None,
        _ => Some(Wait::For("asking the API server what a new pod would be".into())),
    }
}

/// The refusal of both versions, once the controller has had its chance and has created no pod of the target either.
pub fn confirmed_refusal(planner: &WorkloadPlanner) -> Option<String> {
    let input = &planner.input;
    let mut previews = planner.previews();
    let why = &previews.find(|it| refuses_both(it))?.message;
    let is_waiting =
        input.members.iter().all(|it| planner.detail(it).revision != planner.target_id())
            && planner.rollout.pods.iter().all(|pod| !pod.meta.terminating)
            && input.clock.elapsed(input.stage.since, TO_CREATE);
    is_waiting.then(|| format!("a new pod could not be created: {why}"))
}

/// One for each old revision that has none yet, or whose next pod needs a fresh one.
pub fn writes(planner: &WorkloadPlanner, queue: &Queue) -> Vec<Write> {
    let context = planner.context;
    let Some((ledger, target)) = context.ledger.as_ref().zip(planner.input.goal.revision) else {
        return Vec::new();
    };
    let mut due = BTreeMap::new();
    let next = queue.next.iter().chain(&queue.overtaking).filter(|it| !it.is_granted_target());
    for member in next.chain(queue.not_upgradable.iter().filter(|it| !it.is_on_lost_node)) {
        let id = source(planner, member);
        if let Some(id) =
            id.filter(|id| planner.input.goal.preview(id).is_none_or(|it| is_stale(planner, it)))
        {
            due.entry(id).or_insert(member.pod);
        }
    }
    for member in &queue.order {
        let id =
            planner.detail(member).revision.filter(|id| planner.input.goal.preview(id).is_none());
        if let Some(id) = id.filter(|id| !due.contains_key(id) && source(planner, member).is_some())
        {
            due.insert(id, member.pod);
        }
    }
    let writes = due.into_iter().filter_map(|(id, like)| {
        let template = context.stale_template(like).or_else(|| context.template(id))?;
        Some(Write::Preview {
            ledger: ledger.clone(),
            like: like.clone(),
            change: context.change(&template, &target.template).into(),
            old: (id.into(), template),
            target: context.revision(&target.id)?.clone(),
        })
    });
    writes.collect()
}

//! Leaves evictions their share of a PodDisruptionBudget. A rollout watches the budget and takes a disruption as
//! soon as it comes free, while `kubectl drain` only asks every 5 s.

use jiff::{SignedDuration, Timestamp};

use super::{input::Input, member::Member};
use crate::view::{DisruptionBudget, Pod};

/// Two tries of a drain.
const EVICTION_WINDOW: SignedDuration = SignedDuration::from_secs(11);
/// How long an unused manual turn keeps its place in a PodDisruptionBudget, and how long evictions then have.
const MANUAL_RESERVATION: SignedDuration = SignedDuration::from_secs(100);
const MANUAL_WINDOW: SignedDuration = SignedDuration::from_secs(20);
/// Of a cordon, the cluster autoscaler and Karpenter.
const DRAIN_TAINTS: [&str; 3] = [
    "node.kubernetes.io/unschedulable",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
];

pub struct EvictionWindow<'s, 'a> {
    input: &'s Input<'a>,
    /// The budgets that are left to evictions just now.
    budgets: Vec<&'s DisruptionBudget>,
}

impl<'s, 'a> EvictionWindow<'s, 'a> {
    /// `room` is how many more pods the rollout would take.
    pub fn new(input: &'s Input<'a>, room: i64) -> Self {
        let is_scarce = |it: &&DisruptionBudget| i64::from(it.allowed.unwrap_or(0)) <= room;
        let scarce = input.budget.disruption.iter().map(|it| &**it).filter(is_scarce);
        Self { input, budgets: scarce.filter(|it| is_due(input, it)).collect() }
    }

    pub fn allows(&self, member: &Member) -> Result<(), String> {
        let starts = member.is_serving() && !member.in_turn();
        if starts && self.budgets.iter().any(|it| it.covers_pod(member.pod)) {
            Err("it is giving way to evictions for a moment".into())
        } else if self.is_unused_for_long(member) {
            Err("its unused turn is giving way to evictions for a moment".into())
        } else {
            Ok(())
        }
    }

    /// A manual turn that nobody uses would otherwise block a drain for ever.
    fn is_unused_for_long(&self, member: &Member) -> bool {
        let (input, pod) = (self.input, member.pod);
        let is_unused = input.goal.is_manual() && member.is_serving() && !member.is_changed();
        match &pod.turn {
            _ if !is_unused || !input.budget.disruption.iter().any(|it| it.covers_pod(pod)) => {
                false
            }
            Some(turn) if turn.open => input.clock.elapsed(turn.at, MANUAL_RESERVATION),
            turn => turn.as_ref().is_some_and(|it| !input.clock.elapsed(it.at, MANUAL_WINDOW)),
        }
    }
}

/// After every pod while a node is being drained. Nothing shows other evictions, so they get one a minute.
fn is_due(input: &Input, budget: &DisruptionBudget) -> bool {
    let covered = || input.kept().filter(|member| budget.covers_pod(member.pod));
    let is_draining = covered().any(|member| is_on_draining_node(input, member.pod));
    let minute = |at: Timestamp| at.as_second() / 60;
    let drain = input.spec.drain.wait().unwrap_or_default();
    covered().filter_map(|member| last_outage(member.pod, drain)).any(|(from, until)| {
        let is_in_rollout = until > input.stage.since;
        is_in_rollout
            && (is_draining || minute(from) != minute(until))
            && !input.clock.elapsed(until, EVICTION_WINDOW)
    })
}

fn is_on_draining_node(input: &Input, pod: &Pod) -> bool {
    let node = pod.node.as_deref().and_then(|name| input.seen.nodes.get(name));
    node.is_some_and(|node| node.taints.iter().any(|it| DRAIN_TAINTS.contains(&&*it.key)))
}

/// When a pod that is back began and ceased to use the budget: in its last turn, if that was used, or as a replacement.
fn last_outage(pod: &Pod, drain: SignedDuration) -> Option<(Timestamp, Timestamp)> {
    match &pod.turn {
        Some(turn) if turn.open => None,
        Some(turn) => {
            let record = pod.record.as_ref().filter(|it| it.turn == turn.serial)?;
            Some((record.at.checked_sub(drain).ok()?, turn.at))
        }
        None => pod.meta.created.zip(pod.ready_since).filter(|_| pod.ready),
    }
}

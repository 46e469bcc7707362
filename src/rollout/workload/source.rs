//! A workload's answers to the engine.

use std::collections::BTreeSet;

use super::{
    deployment::Sets, planner::WorkloadPlanner, preview, recreate::awaits_termination, stand_ins,
};
use crate::{
    api::{Duty, Grant},
    rollout::{
        engine::{Holds, Intent, Member, Mode, PullNeeds, Queue, Room, Source, Wait},
        write::PodWrite,
    },
    snapshot::Balancers,
    template::items,
    view::{Gate, Kind, Pod, Turn, health},
};

impl WorkloadPlanner<'_> {
    /// No pod is Ready, and those that have the target have had time to start and do not fail.
    fn awaits_a_quorum(&self) -> bool {
        let input = &self.input;
        let is_waiting = |Member { pod, .. }: &Member| {
            let since = pod.meta.created.max(pod.record.as_ref().map(|record| record.at));
            let allowed = health::startup_allowance(pod);
            pod.trouble().is_none() && since.is_some_and(|at| input.clock.elapsed(at, allowed))
        };
        let upgraded = || input.kept().filter(|it| !it.is_old());
        input.kept().all(|it| !it.pod.healthy) && upgraded().any(is_waiting)
    }

    /// Pods that surge are the workload's own risk, and successors that are still to be created count already.
    fn most_at_risk(&self) -> usize {
        let (input, budget) = (&self.input, self.budget);
        let most = if self.surge == 0 && self.awaits_a_quorum() {
            // As many as Kubernetes would give it to.
            let workload = &self.context.workload;
            let native = workload.max_unavailable() + workload.max_surge();
            if workload.kind == Kind::DaemonSet {
                input.counts.wanted
            } else {
                native.max(budget).max(1)
            }
        } else if self.surge > 0 {
            // A stand-in of an earlier target keeps one of this from being created.
            budget + self.stand_ins(Duty::Covering).filter(|it| !it.is_stand_in()).count()
        } else {
            let surplus = input.kept().count().saturating_sub(input.counts.wanted);
            (budget + surplus.min(input.budget.max_surge)).max(1)
        };
        // Any place that a Deployment has empty may pass to the target.
        let is_deployment = self.context.workload.kind == Kind::Deployment;
        most.saturating_sub(if is_deployment {
            input.counts.missing
        } else {
            self.successors_to_come()
        })
    }

    /// The SidecarUpgrade may be gone, or only too new for the cache. So its grant ends on the pod, where
    /// a former leader might use it.
    fn end_of_orphaned_grant(&self, pod: &Pod) -> Option<PodWrite> {
        let grant = self.context.stored()?.grants.sidecar_turns.get(&pod.meta.uid)?;
        let is_kept_up = self.context.sidecars.iter().any(|it| it.meta.name == grant.upgrade);
        if is_kept_up || pod.has_ended(grant.serial) || pod.open_turn().is_some() {
            return None;
        }
        let turn =
            Turn { serial: grant.serial, ..pod.turn.as_deref().cloned().unwrap_or_default() };
        Some(PodWrite::Mark { turn: Some(turn), gate: None, dry_run: None })
    }

    /// As the ledger should have it.
    pub fn grant(&self, member: &Member, intent: Intent) -> Grant {
        let detail = self.detail(member);
        // A record is only an annotation, so it cannot by itself have a successor start on some earlier revision.
        let is_vouched_for = detail.revision == self.target_id()
            || member.turn.copy().is_some_and(|turn| Some(&*turn.revision) == detail.revision);
        let revision = match (intent, detail.grant) {
            // It keeps its revision until the turn has ended on the pod, where a former leader might use it.
            (Intent::Finish, Some(grant)) => return grant.clone(),
            (Intent::Finish, None) if is_vouched_for => detail.revision,
            (Intent::Finish, None) => detail.known_as,
            _ => self.target_id(),
        };
        Grant {
            pod: member.name.to_string(),
            serial: member.serial(),
            revision: revision.unwrap_or_default().into(),
            replaces: member.is_replaced() || self.input.goal.is_manual(),
            owner: member.pod.meta.owner.as_ref().map(|it| it.name.clone()).unwrap_or_default(),
        }
    }
}

impl Source for WorkloadPlanner<'_> {
    /// As if the stand-ins were there. A pod then waits for its own.
    fn room(&self) -> Room {
        let (workload, input) = (&self.context.workload, &self.input);
        let allowed = if workload.surges_per_node() {
            workload.max_surge()
        } else {
            (self.budget + self.surge).max(1)
        };
        let down = input.kept().filter(|it| it.uses_budget()).count();
        let all = allowed as i64 - (down + input.counts.missing.max(self.vacated.len())) as i64;
        let awaited = self.surge.saturating_sub(self.covering());
        let lost = self.context.losses_beyond(&self.rollout.pods);
        let unseen = vec![if lost > 0 { (lost + awaited) as i64 } else { 0 }];
        Room { all, awaited, groups: vec![all], unseen, at_risk: self.most_at_risk() }
    }

    fn new_pods(
        &self,
        holds: &Holds,
        mode: Mode,
        queue: &Queue,
        writes: &[(&Member, PodWrite)],
    ) -> usize {
        Sets::new(self, holds, mode, queue, writes).expected(self.target_id())
    }

    fn balancers(&self, _: &Member) -> &Balancers {
        &self.context.balancers
    }

    fn pulls(&self) -> PullNeeds {
        let mut secrets =
            BTreeSet::from_iter(self.previews().flat_map(|it| it.pull_secrets.clone()));
        // The template's tree takes room, and a workload at rest pulls nothing.
        if self.input.members.iter().any(Member::is_old) {
            let own = items(&self.input.goal.template.json()["spec"]["imagePullSecrets"]);
            secrets.extend(own.filter_map(|it| Some(it["name"].as_str()?.into())));
        }
        PullNeeds { secrets: secrets.into_iter().collect(), ..PullNeeds::default() }
    }

    fn first_to_wait(&self, chosen: &[&Member]) -> Option<(usize, Wait)> {
        if let Some(why) = self.failed_trial()
            && let Some(place) = chosen.iter().position(|member| !member.is_granted_target())
        {
            let why = format!("the release is bad, since {why}; undo it, or apply a new template");
            return Some((place, Wait::Failed(why)));
        }
        if awaits_termination(self.rollout, None) && chosen.first().is_some_and(|it| !it.in_turn())
        {
            return Some((0, Wait::For("waiting for a pod to finish terminating".into())));
        }
        let mut places = chosen.iter().enumerate();
        let unseen = places.find_map(|(place, member)| Some((place, preview::wait(self, member)?)));
        let waits = unseen.into_iter().chain(stand_ins::first_uncovered(self, chosen));
        waits.chain(self.first_out_of_line(chosen)).min_by_key(|(place, _)| *place)
    }

    fn is_grant_stored(&self, member: &Member) -> bool {
        self.detail(member).grant == Some(&self.grant(member, Intent::Start))
    }

    fn copy(&self, member: &Member, open: bool) -> Turn {
        let grant = self.grant(member, if open { Intent::Start } else { Intent::Finish });
        Turn { open, serial: grant.serial, revision: grant.revision.into(), ..Turn::default() }
    }

    fn end_of_stale_turn(&self, member: &Member) -> Option<PodWrite> {
        let pod = member.pod;
        // It was drained as a stand-in, and is an ordinary pod again.
        let is_left_drained = pod.gate == Gate::Closed
            && pod.open_turn().is_none()
            && self.detail(member).duty != Some(Duty::Leaving);
        if is_left_drained || pod.has_orphaned_turn(&self.context.sidecars) {
            return PodWrite::reopening(pod);
        }
        self.end_of_orphaned_grant(pod)
    }

    fn is_foreign(&self, pod: &Pod, container: &str) -> bool {
        self.context.claim(pod, container).is_some()
    }
}

//! A fleet's answers to the engine. Its pods' controllers never see a change, so no pod is ever in flight.

use std::sync::Arc;

use jiff::SignedDuration;

use super::planner::{FleetPlanner, granted, pods_to_pull_beside};
use crate::{
    api::DrivenBy,
    change::{Images, claims},
    rollout::{
        engine::{Member, PullNeeds, Room, Source},
        write::PodWrite,
    },
    snapshot::{Balancers, Group},
    view::{Pod, Turn},
};

/// Long enough for the workload's driver to see a PodDisruptionBudget come free, and to take it.
const GIVES_WAY_FOR: SignedDuration = SignedDuration::from_secs(10);

impl FleetPlanner<'_> {
    /// Its turn has just ended unused while its workload rolls out too. Granted together again, each rollout
    /// could take what the other needs, such as the zone or the PodDisruptionBudget, for ever.
    fn gives_way(&self, member: &Member) -> bool {
        let Some(turn) = member.pod.turn.as_ref().filter(|turn| !turn.open) else { return false };
        let context = self.fleet.groups[member.group].context.as_ref();
        member.is_old()
            && context.is_some_and(|it| it.stored_driven_by() == DrivenBy::Pitstop)
            && turn.sidecar == Some(self.fleet.upgrade.reference())
            && !self.input.clock.elapsed(turn.at, GIVES_WAY_FOR)
    }
}

impl Source for FleetPlanner<'_> {
    fn room(&self) -> Room {
        let groups = self
            .fleet
            .groups
            .iter()
            .map(|it| it.room(self.fleet, &self.vouched_for, self.input.clock));
        let mut groups = Vec::from_iter(groups);
        for member in self.input.members.iter().filter(|it| self.gives_way(it)) {
            groups[member.group] = groups[member.group].min(0);
        }
        let lost = |it: &Group| {
            it.context.as_ref().map_or(0, |context| context.losses_beyond(&it.pods) as i64)
        };
        let (unseen, at_risk) =
            (self.fleet.groups.iter().map(lost).collect(), self.input.budget.max_unavailable);
        let unready = |it: &Group| Some(it.context.as_ref()?.unready_beyond(&it.pods));
        let unready: usize = self.fleet.groups.iter().filter_map(unready).sum();
        Room {
            all: at_risk as i64 - (self.unavailable() + unready) as i64,
            awaited: 0,
            groups,
            unseen,
            at_risk,
        }
    }

    fn balancers(&self, member: &Member) -> &Balancers {
        &self.fleet.groups[member.group].balancers
    }

    /// A node has to prove each image before new pods get it.
    fn pulls(&self) -> PullNeeds {
        let (fleet, untried) = (self.fleet, self.untried());
        let left_alone = || self.input.kept().filter(|it| it.obstacle().is_some() && it.pod.ready);
        let (mut beside, mut to_inject) = (Vec::new(), Images::new());
        for wanted in &untried {
            match left_alone().find(|it| claims::lacks_image(it.pod, wanted)) {
                Some(member) => beside.push((member.pod.clone(), self.input.images(member))),
                None if wanted.inject.is_some() => {
                    to_inject.extend(wanted.image.clone().map(|it| (wanted.name.clone(), it)))
                }
                None => {}
            }
        }
        // A node has one puller at a time.
        if let Some((_, images)) = beside.first_mut() {
            images.extend(to_inject);
        } else if !to_inject.is_empty() {
            beside
                .extend(pods_to_pull_beside(fleet).into_iter().map(|pod| (pod, to_inject.clone())));
        }
        let secrets =
            fleet.upgrade.spec.image_pull_secrets.iter().map(|it| it.name.clone()).collect();
        PullNeeds { secrets, is_proven: untried.is_empty(), beside }
    }

    fn is_grant_stored(&self, member: &Member) -> bool {
        let group = &self.fleet.groups[member.group];
        granted(self.fleet, member.pod) == Some(member.serial())
            && (group.context.is_none() || group.entry(member.pod).is_some())
    }

    fn copy(&self, member: &Member, open: bool) -> Turn {
        let sidecar = Some(self.fleet.upgrade.reference());
        let caught_up = member.pod.turn.as_ref().is_some_and(|turn| turn.has_caught_up());
        Turn { open, serial: member.serial(), sidecar, caught_up, ..Turn::default() }
    }

    /// A large fleet always has pods that fail for other reasons.
    fn has_got_target(&self, member: &Member) -> bool {
        let last =
            member.pod.turn.as_ref().and_then(|turn| turn.sidecar.as_ref().map(|it| (turn.at, it)));
        member.obstacle().is_none()
            && last.is_some_and(|(at, it)| {
                it.uid == self.fleet.upgrade.meta.uid
                    && (member.in_turn() || at >= self.input.stage.since)
            })
    }

    fn end_of_stale_turn(&self, member: &Member) -> Option<PodWrite> {
        let is_orphaned = member.pod.has_orphaned_turn(self.fleet.covering(member.pod));
        if is_orphaned { PodWrite::reopening(member.pod) } else { None }
    }

    fn is_foreign(&self, _: &Pod, container: &str) -> bool {
        !self.fleet.upgrade.names(container)
    }

    fn neighbours(&self, member: &Member) -> &[Arc<Pod>] {
        &self.fleet.groups[member.group].pods
    }
}

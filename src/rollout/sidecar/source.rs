//! A fleet's answers to the engine. Its pods' controllers never see a change, so no pod is ever in flight.

use std::{
    collections::BTreeSet,
    ops::ControlFlow::{self, Break, Continue},
    sync::Arc,
};

use jiff::SignedDuration;

use super::{
    difference::Difference,
    pods::{Pods, can_prove, granted, has_landed, newcomer},
};
use crate::{
    api::DrivenBy,
    rollout::{
        engine::{
            Member, Mode, Need, Room, Source, Task, TurnState,
            record::{self, Restart},
        },
        write::{Images, PodEdit, PodWrite},
    },
    view::{Clock, Pod, Record, Turn, health},
};

/// Long enough for the workload's driver to see a PodDisruptionBudget come free, and to take it.
const RECESS: SignedDuration = SignedDuration::from_secs(10);

impl Pods<'_> {
    /// Its turn has just ended unused while its workload rolls out too. Granted together again, each rollout
    /// could take what the other needs, such as the zone or the PodDisruptionBudget, for ever.
    fn gives_way(&self, member: &Member) -> bool {
        let Some(turn) = member.pod.turn.as_ref().filter(|turn| !turn.open) else { return false };
        let context = self.fleet.groups[member.group].context.as_ref();
        member.is_old()
            && context.is_some_and(|it| it.stored_driven_by() == DrivenBy::Pitstop)
            && turn.sidecar == Some(self.fleet.upgrade.reference())
            && !self.input.clock.elapsed(turn.at, RECESS)
    }
}

impl Source for Pods<'_> {
    fn room(&self) -> Room {
        let groups = self.fleet.groups.iter().map(|it| it.room(self.fleet, self.input.clock));
        let mut groups = Vec::from_iter(groups);
        for member in self.input.members.iter().filter(|it| self.gives_way(it)) {
            groups[member.group] = groups[member.group].min(0);
        }
        Room { all: self.input.max_unavailable as i64 - self.unavailable() as i64, groups }
    }

    fn images(&self, member: &Member) -> Images {
        self.differences[member.index].images.clone()
    }

    fn has_proven_images(&self) -> bool {
        self.untried().is_empty()
    }

    /// A node has to prove each image before new pods get it.
    fn provers(&self) -> Vec<(Arc<Pod>, Images)> {
        let left_alone = || self.input.kept().filter(|it| it.obstacle.is_some() && it.pod.ready);
        let (mut provers, mut to_inject) = (Vec::new(), Images::new());
        for wanted in self.untried() {
            match left_alone().find(|it| self.lacks_image(it, wanted)) {
                Some(member) => provers.push((member.pod.clone(), self.images(member))),
                None if wanted.inject.is_some() => {
                    to_inject.extend(wanted.image.clone().map(|it| (wanted.name.clone(), it)))
                }
                None => {}
            }
        }
        if to_inject.is_empty() {
            return provers;
        }
        // A real pod has the pull secrets and the kind of node that new ones will.
        let mut uninjected = self.fleet.uninjected.iter().map(|(pod, _)| pod);
        let node = |pod: &Pod| self.fleet.nodes.get(pod.node.as_deref()?);
        let like = uninjected
            .find(|pod| pod.ready && node(pod).is_some_and(can_prove))
            .cloned()
            .or_else(|| newcomer(self.fleet));
        // A node has one puller at a time.
        if let Some(like) = like {
            match provers.first_mut() {
                Some((_, images)) => images.extend(to_inject),
                None => provers.push((like, to_inject)),
            }
        }
        provers
    }

    fn pull_secrets(&self) -> Vec<String> {
        self.fleet.upgrade.spec.image_pull_secrets.iter().map(|it| it.name.clone()).collect()
    }

    fn is_grant_stored(&self, member: &Member) -> bool {
        let group = &self.fleet.groups[member.group];
        granted(self.fleet, member.pod) == Some(member.serial)
            && (group.context.is_none() || group.entry(member.pod).is_some())
    }

    fn copy(&self, member: &Member, open: bool) -> Turn {
        let sidecar = Some(self.fleet.upgrade.reference());
        let caught_up = member.pod.turn.as_ref().is_some_and(|turn| turn.has_caught_up());
        let abort_version = self
            .fleet
            .upgrade
            .aborted()
            .map(|_| self.fleet.upgrade.meta.version)
            .unwrap_or_default();
        Turn { open, serial: member.serial, sidecar, caught_up, abort_version, ..Turn::default() }
    }

    /// A large fleet always has pods that fail for other reasons.
    fn has_got_target(&self, member: &Member) -> bool {
        let last =
            member.pod.turn.as_ref().and_then(|turn| turn.sidecar.as_ref().map(|it| (turn.at, it)));
        member.obstacle.is_none()
            && last.is_some_and(|(at, it)| {
                it.uid == self.fleet.upgrade.meta.uid
                    && (member.in_turn() || at >= self.input.stage.since)
            })
    }

    fn task(&self, member: &Member) -> Task {
        let (pod, difference, clock) =
            (member.pod, &self.differences[member.index], self.input.clock);
        let mut record = pod.record.as_deref().cloned().unwrap_or_default();
        (record.turn, record.at, record.not_before) = (member.serial, clock.now, None);
        record::note_health(&mut record, pod);
        record.images_left = difference.patched().cloned().collect();
        record.restarts_left = difference.keeping_their_image().cloned().collect();
        let (all, due) = (record.images_left.clone(), record::due_images(pod, &record, clock));

        // A resize that restarts nothing goes first and undrained, because it may never land.
        let resizes = difference.resources.clone();
        let (drains, write) = if !difference.rereads.is_subset(&record.rereads_left) {
            // After the resize, nothing else would show that the container started under its old limit.
            let mut noted = pod.record.as_deref().cloned().unwrap_or_default();
            noted.rereads_left.extend(difference.rereads.iter().cloned());
            (false, Some(PodWrite::Edit(PodEdit { record: Some(noted), ..PodEdit::default() })))
        } else if !resizes.is_empty() {
            (difference.resize_restarts(pod), Some(PodWrite::Resize(resizes.clone())))
        } else if !has_landed(self.fleet, pod) && !pod.resizes_by_restart() {
            (false, None)
        } else {
            (
                true,
                (!due.is_empty())
                    .then(|| PodWrite::Edit(edit(pod, record.clone(), difference, &due))),
            )
        };
        let rehearsal = PodEdit { resources: resizes, ..edit(pod, record, difference, &all) };
        Task { restarts: member.need == Need::Restart, drains, rehearsal: Some(rehearsal), write }
    }

    fn rest_of_change(&self, member: &Member, _: Mode) -> ControlFlow<Option<PodWrite>> {
        let is_made = member.turn != TurnState::Changing
            && health::old_containers_gone(member.pod, self.input.clock);
        if is_made { Continue(()) } else { Break(None) }
    }

    fn upkeep(&self, member: &Member) -> Option<PodWrite> {
        let is_orphaned = member.pod.has_orphaned_turn(self.fleet.covering(member.pod));
        if is_orphaned { PodWrite::reopening(member.pod) } else { None }
    }

    fn is_foreign(&self, _: &Pod, container: &str) -> bool {
        !self.fleet.upgrade.names(container)
    }

    fn neighbours(&self, member: &Member) -> &[Arc<Pod>] {
        &self.fleet.groups[member.group].pods
    }

    fn idle_message(&self) -> &'static str {
        "waiting for a matching pod on whose node to pull the images"
    }
}

/// Restarts the containers `names` with all that they lack.
fn edit(
    pod: &Pod,
    mut record: Record,
    difference: &Difference,
    names: &BTreeSet<String>,
) -> PodEdit {
    let (now, mut edit) = (record.at, PodEdit::default());
    for container in names.iter().filter_map(|name| pod.container(name)) {
        let name = container.name.to_string();
        let image =
            match (difference.images.get(&name), record::restart(pod, container, &Clock::new(now)))
            {
                (Some(image), _) => {
                    record.hotfixed.remove(&name);
                    record.sidecars.insert(name.clone(), image.clone());
                    Some(image.clone())
                }
                (None, Restart::As(image)) => Some(image),
                (None, Restart::Needless) => None,
                (None, Restart::Later | Restart::Never(_)) => continue,
            };
        record.rereads_left.remove(&name);
        edit.annotations.extend(difference.values.get(&name).cloned().unwrap_or_default());
        if let Some(image) = image {
            record::note_replacement(&mut record, container, now);
            edit.images.insert(name, image);
        }
    }
    record.images_left.clear();
    record.restarts_left.clear();
    PodEdit { record: Some(record), ..edit }
}

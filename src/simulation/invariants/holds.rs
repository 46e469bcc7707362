//! No pod gets the target beyond what the holds allow: not by a turn, a patch or a replacement, nor by being added.

use std::{collections::BTreeSet, sync::Arc};

use jiff::SignedDuration;

use super::{
    Check,
    asked::{Asked, Stored, Subject},
    release::UNLIMITED,
};
use crate::{
    api::{DrivenBy, LedgerSpec},
    simulation::{
        replica::Planned,
        user::{CRASHING, INJECTED},
        world::World,
    },
    view::{Kind, Pod},
};

/// It has started on another release's configuration, so it has yet to get this one.
fn is_stale(asked: &Asked, pod: &Pod) -> bool {
    asked.subject == Subject::Workload
        && pod.record.as_ref().is_some_and(|it| !it.unlike.stale_checksums.is_empty())
}

impl World {
    /// How many pods have the target.
    fn upgraded(&self, asked: &Asked, planned: &Planned, pods: &[&Arc<Pod>]) -> usize {
        // Another injector has given it that proxy.
        let is_excused = |pod: &Pod| {
            asked.subject == Subject::Fleet
                && asked.target == INJECTED
                && asked.completed.is_none()
                && planned.seen.pods.iter().all(|it| it.meta.uid != pod.meta.uid)
        };
        // A node that is gone takes its pod along.
        let has_node =
            |pod: &Pod| pod.node.as_deref().is_some_and(|it| planned.seen.nodes.get(it).is_some());
        let upgraded = pods.iter().filter(|pod| {
            asked.is_upgraded(pod)
                && !asked.is_scaled_away(pod)
                && has_node(pod)
                && !is_stale(asked, pod)
                && !is_excused(pod)
        });
        let upgraded = Vec::from_iter(upgraded.map(|pod| &***pod));
        let is_own = asked.subject == Subject::Workload;
        upgraded.len() - if is_own { self.stand_ins_among(&upgraded, asked) } else { 0 }
    }

    /// `gaining` more pods must fit, also once the ordinals and nodes that keep their version have pods again.
    fn require_room(&mut self, check: Check, asked: &Asked, planned: &Planned, gaining: usize) {
        let (seen, live) = (&planned.seen, self.live_pods());
        let returning = asked.returning(seen);
        let is_returning =
            |pod: &Pod| seen.context.slot(pod).is_some_and(|it| returning.contains(&it));
        let others = Vec::from_iter(live.iter().filter(|pod| !is_returning(pod)));
        // The size from which each counts. A node that the size does not cover yet comes after those with a pod.
        let returning = if asked.workload.kind == Kind::DaemonSet {
            Vec::from_iter((asked.staying(seen).len() + 1..).take(returning.len()))
        } else {
            Vec::from_iter(returning.iter().map(|it| it.parse::<usize>().unwrap() + 1))
        };
        let mut largest = returning.iter().copied().fold(asked.size, usize::max);
        if largest > asked.size {
            largest = largest.max(self.release_of(asked.subject, &asked.target).largest);
        }
        for size in BTreeSet::from([asked.size, largest]) {
            let limit = self.limit(asked, size);
            if limit != UNLIMITED {
                let back = returning.iter().filter(|from| **from <= size).count();
                let count = self.upgraded(asked, planned, &others) + back + gaining;
                self.require(check, count <= limit, || {
                    format!(
                        "{count} of {size} pods get {}, and the holds allow {limit}",
                        asked.target
                    )
                });
            }
        }
    }

    fn require_leave(&mut self, check: Check, asked: &Asked, planned: &Planned, pods: &[&Pod]) {
        for pod in pods {
            if asked.holding_spec().is_some_and(|spec| spec.strategy.selector.is_some()) {
                self.require(check, asked.is_selected(pod), || {
                    format!("{} gets {} against the selector", pod.meta.name, asked.target)
                });
            }
        }
        // A Deployment's successor may be there already. It is judged when it is created.
        let has_successor = |pod: &&&Pod| {
            asked.subject == Subject::Workload
                && asked.workload.kind == Kind::Deployment
                && self.is_replaced(pod, planned)
        };
        let replaced = pods.iter().filter(has_successor).count();
        if replaced < pods.len() {
            self.require_room(check, asked, planned, pods.len() - replaced);
        }
        let limit = self.limit(asked, asked.size);
        if replaced > 0 && limit != UNLIMITED {
            let old = asked
                .staying(&planned.seen)
                .into_iter()
                .filter(|it| !asked.is_upgraded(it) || is_stale(asked, it));
            let (left, kept) = (old.count().saturating_sub(replaced), asked.size - limit);
            self.require(check, left >= kept, || {
                format!("{left} old pods would be left, and the holds keep {kept}")
            });
        }
    }

    /// `new` and `open` have the UIDs of the pods that get a turn for the target, and of those that had one.
    pub(super) fn check_turns_against_holds(
        &mut self,
        asked: &Asked,
        planned: &Planned,
        new: &[&String],
        open: &[&String],
    ) {
        let seen = &planned.seen;
        let old_among = |uids: &[&String]| {
            let pods = seen.pods.iter().filter(|pod| uids.contains(&&pod.meta.uid));
            Vec::from_iter(pods.filter(|pod| !asked.is_upgraded(pod)).map(|pod| &**pod))
        };
        // A turn for a pod that has moved on since can never be used.
        let mut granted = old_among(new);
        granted.retain(|pod| {
            self.pod(&pod.meta.name).is_some_and(|it| {
                it.meta.uid == pod.meta.uid && it.turn == pod.turn && !asked.is_upgraded(&it)
            })
        });
        // A fleet stores a grant again to end a turn that is open on the pod. Its patch is still checked.
        granted.retain(|pod| asked.subject == Subject::Workload || pod.open_turn().is_none());
        self.require_leave(Check::HoldOnTurn, asked, planned, &granted);

        let live = self.live_pods();
        let has_turn = |uid: &String| new.contains(&uid) || open.contains(&uid);
        let entitled = Vec::from_iter(
            live.iter().filter(|pod| asked.is_upgraded(pod) || has_turn(&pod.meta.uid)),
        );
        let vacated = new
            .iter()
            .chain(open)
            .filter(|uid| live.iter().all(|pod| pod.meta.uid != ***uid))
            .count();
        let release = self.release_of(asked.subject, &asked.target);
        release.most = release.most.max(entitled.len() + vacated);
        let turned =
            seen.pods.iter().filter(|pod| has_turn(&pod.meta.uid) || asked.is_upgraded(pod));
        release.slots.extend(turned.chain(entitled).filter_map(|pod| seen.context.slot(pod)));
    }

    pub(super) fn check_patch_against_holds(
        &mut self,
        asked: &Asked,
        planned: &Planned,
        before: &Pod,
        after: &Pod,
    ) {
        let is_deleted = !after.is_live() && asked.spec().is_some();
        if asked.is_upgraded(before) || !(asked.is_upgraded(after) || is_deleted) {
            return;
        }
        self.require_leave(Check::HoldOnPatch, asked, planned, &[before]);
    }

    /// An empty ordinal or node that passes to the target has had its turn.
    pub(super) fn check_passed_slots(
        &mut self,
        asked: &Asked,
        planned: &Planned,
        after: &LedgerSpec,
    ) {
        let (seen, mut passed) = (&planned.seen, asked.returning_under(after, &planned.seen));
        let before = asked.returning(seen);
        passed.retain(|slot| {
            !before.contains(slot)
                && seen.pods.iter().all(|it| seen.context.slot(it).as_ref() != Some(slot))
        });
        if !passed.is_empty() {
            self.require_room(Check::HoldOnTurn, asked, planned, passed.len());
            self.release_of(asked.subject, &asked.target).slots.extend(passed);
        }
    }

    pub(super) fn check_new_pod_against_holds(&mut self, pod: &Pod) {
        if self.upgrade().is_some() {
            let image = Subject::Fleet.version_of(pod);
            let is_completed =
                self.lately(self.lag).any(|it| it.proxy.as_deref().unwrap_or(INJECTED) == image);
            // A namespace goes without a completed container that crashes.
            let is_withheld = image.is_empty()
                && self
                    .lately(SignedDuration::from_mins(10))
                    .any(|it| it.proxy.as_deref() == Some(CRASHING));
            self.require(Check::ProxyOfNewPod, is_completed || is_withheld, || {
                format!(
                    "{} starts on the proxy {image}, which is not the completed one",
                    pod.meta.name
                )
            });
        }
        let version = Subject::Workload.version_of(pod);
        let limit = self.recent_limit(&version);
        let mut peers = self.live_pods();
        peers.retain(|it| Subject::Workload.version_of(it) == version);
        let count = (peers.len() + 1).saturating_sub(self.most_stand_ins());
        let context = self.stored.context(&self.key).unwrap();
        let slot = context.slot(pod);
        // The hold came when no pod was left for it to keep back.
        let is_too_late = peers.len() == self.live_pods().len()
            && context.stored_driven_by() != DrivenBy::Pitstop;
        let release = self.release_of(Subject::Workload, &version);
        let is_successor = match &slot {
            Some(slot) => release.slots.contains(slot),
            None => count <= release.most,
        };
        release.most = release.most.max(count);
        release.slots.extend(slot);
        if limit != UNLIMITED && !is_too_late {
            self.require(Check::HoldOnNewPod, is_successor || count <= limit, || {
                format!(
                    "{} makes {count} pods on {version}, and the holds allow {limit}",
                    pod.meta.name
                )
            });
        }
    }

    /// A StatefulSet's or a DaemonSet's controller replaces a pod by deleting it.
    pub(super) fn check_replacement_against_holds(&mut self, pod: &Pod) {
        let is_free = |stored: &Stored| self.recent_limit(&stored.asked.target) == UNLIMITED;
        let was_free = self.lately(self.controllers_lag()).any(is_free);
        self.require(Check::HoldOnDelete, was_free, || {
            format!("its controller replaces {} under a hold", pod.meta.name)
        });
        // That was its turn.
        let context = self.stored.context(&self.key).unwrap();
        let target = Asked::of_workload(&context).target;
        self.release_of(Subject::Workload, &target).slots.extend(context.slot(pod));
    }
}

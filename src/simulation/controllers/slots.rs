//! The controllers of StatefulSets and DaemonSets. A slot is an ordinal, or a node.

use std::sync::Arc;

use super::{Sync, owner};
use crate::{
    simulation::{api::Failure, world::World},
    snapshot::{Object, Resource, Rollout},
    view::{Kind, OwnStrategy, Pod, Revision},
};

fn slots(view: &Rollout) -> Vec<String> {
    let workload = &view.context.workload;
    if workload.kind == Kind::StatefulSet {
        return (workload.first_ordinal..)
            .take(workload.replicas)
            .map(|it| it.to_string())
            .collect();
    }
    view.nodes
        .values()
        .filter(|node| node.taints.is_empty())
        .map(|it| it.meta.name.clone())
        .collect()
}

fn controller(view: &Rollout) -> &'static str {
    if view.context.workload.kind == Kind::StatefulSet { "statefulset" } else { "daemon-set" }
}

impl World {
    pub(super) fn sync_slots(&mut self, view: &Rollout) -> Sync {
        let (context, workload) = (&view.context, &view.context.workload);
        let Some(target) = context.applied() else {
            let revision = self.new_revision(view);
            let Revision { meta, .. } = &revision;
            if self.stored.get(Resource::ControllerRevisions, &meta.namespace, &meta.name).is_none()
            {
                self.put(Object::Revision(revision.into()));
            }
            return Err(Failure::Transient);
        };
        let slots = slots(view);
        if workload.kind == Kind::DaemonSet
            && self.report_status(workload, |it| &mut it.replicas, slots.len())
        {
            self.disturb();
        }
        let pods_in = |slot: &String| {
            Vec::from_iter(view.pods.iter().filter(|pod| context.slot(pod).as_ref() == Some(slot)))
        };
        // Below its own partition a StatefulSet keeps its current revision.
        let kept = &slots[..slots.len().min(workload.partition() as usize)];
        if let Some(slot) = slots.iter().find(|slot| pods_in(slot).is_empty()) {
            let current = workload.current_revision.as_ref().and_then(|id| context.revision(id));
            let revision = match current {
                Some(current) if kept.contains(slot) => current,
                _ => target,
            };
            return self.fill(view, slot, revision);
        }

        let live = || view.pods.iter().filter(|pod| pod.is_live());
        let surplus = live().filter(|pod| !slots.contains(&context.slot(pod).unwrap()));
        if let Some(surplus) = surplus.max_by_key(|pod| pod.ordinal()) {
            return self.delete_pod(controller(view), &surplus.meta.name);
        }
        let is_outdated = |pod: &&Arc<Pod>| context.known_as(pod) != Some(&target.id);
        let all_ready = view.pods.iter().all(|pod| pod.ready && pod.is_live());
        if self.staging.is_scripted
            && workload.kind == Kind::StatefulSet
            && all_ready
            && !live().any(|pod| is_outdated(&pod))
        {
            self.report_status(workload, |it| &mut it.current_revision, Some(target.id.clone()));
        }
        if workload.strategy == OwnStrategy::OnDelete {
            return Ok(());
        }
        let outdated = live().filter(is_outdated);
        let outdated = outdated.filter(|pod| !kept.contains(&context.slot(pod).unwrap()));
        if workload.surges_per_node() {
            let (alone, paired): (Vec<_>, Vec<_>) =
                outdated.partition(|pod| pods_in(&context.slot(pod).unwrap()).len() == 1);
            let has_successor = |old: &&&Arc<Pod>| {
                live().any(|new| new.node == old.node && new.ready && !is_outdated(&new))
            };
            if let Some(old) = paired.iter().find(has_successor) {
                return self.delete_pod(controller(view), &old.meta.name);
            }
            if paired.len() < workload.max_surge() {
                alone
                    .iter()
                    .find(|pod| self.fill(view, &context.slot(pod).unwrap(), target).is_ok());
            }
            return Ok(());
        }
        // A StatefulSet goes from the top. In a random run it tries any pod, which asks more of the webhook.
        let is_ordered = self.staging.is_scripted && workload.kind == Kind::StatefulSet;
        let is_due = |pod: &&Arc<Pod>| {
            let mut above = view.pods.iter().filter(|it| it.ordinal() > pod.ordinal());
            !is_ordered || above.all(|it| it.ready && it.is_live() && !is_outdated(&it))
        };
        let victims = outdated.filter(|pod| all_ready || !pod.ready).filter(is_due);
        let victim = victims.max_by_key(|pod| pod.ordinal());
        victim.map_or(Ok(()), |pod| self.delete_pod(controller(view), &pod.meta.name))
    }

    fn fill(&mut self, view: &Rollout, slot: &str, revision: &Revision) -> Sync {
        let workload = &view.context.workload;
        let (name, node) = match workload.kind {
            Kind::StatefulSet => (format!("{}-{slot}", workload.meta.name), self.schedule()),
            _ => (format!("{}-p{}", workload.meta.name, self.next_version()), slot.into()),
        };
        let owner = owner(workload.kind.name(), &workload.meta);
        self.create_pod(controller(view), revision, owner, &name, &node)
    }
}

//! Once nothing is in the way, every rollout ends.

use std::sync::Arc;

use super::{describe, is_up};
use crate::{
    api::DrivenBy,
    simulation::{controllers::ENV, user::name_of, world::World},
    snapshot::WorkloadContext,
    view::Pod,
};

impl World {
    /// A pod on a dead node whose turn should end. One in flight to another revision has to be waited for.
    pub fn stranded_turn(&self) -> Option<String> {
        let mut pods = self.live_pods().into_iter();
        let pod = pods.find(|pod| {
            self.is_on_dead_node(pod) && pod.open_turn().is_some() && !pod.is_in_flight()
        })?;
        Some(format!("the turn of {} stays open", describe(&pod)))
    }

    /// What keeps the world from being at rest.
    pub fn unrest(&self) -> Option<String> {
        let rollout = self.rollout();
        let WorkloadContext { workload, revisions, policy, ledger, .. } = &rollout.context;
        let (template, id) = (&workload.template, name_of(&workload.template));
        let is_done = |pod: &Arc<Pod>| {
            is_up(pod)
                && pod.containers[0].has_image(template.image("app").unwrap())
                && (!self.books.restarts_for_version
                    || self.books.started_on.get(&pod.meta.uid).map(String::as_str)
                        == template.label("version"))
                && ["version", ENV]
                    .iter()
                    .all(|key| pod.meta.labels.get(*key).map(|it| &**it) == template.label(key))
                && rollout.context.known_as(pod) == Some(&id)
                && self.upgrade().is_none_or(|it| {
                    pod.containers[1].has_image(it.spec.containers[0].image.as_ref().unwrap())
                })
                && !pod.is_in_flight()
                && pod.open_turn().is_none()
        };
        if let Some(pod) = self.pods().iter().find(|pod| !is_done(pod)) {
            return Some(describe(pod).to_string());
        }
        if !self.pullers().is_empty() {
            return Some("a puller is left".into());
        }
        let share = |set: &str| if set == id { self.wanted() } else { 0 };
        if rollout.pods.len() != self.wanted()
            || revisions.iter().any(|it| it.set.is_some_and(|set| set.size != share(&it.id)))
        {
            return Some("the counts are wrong".into());
        }
        let is_at_rest = match (policy, ledger) {
            (Some(_), Some(ledger)) => {
                ledger.spec.driven_by == DrivenBy::Nobody
                    && ledger.spec.versions.completed == Some(id)
            }
            (policy, ledger) => policy.is_none() && ledger.is_none(),
        };
        (!is_at_rest).then(|| format!("the ledger says {:?}", ledger.as_ref().map(|it| &it.spec)))
    }
}

//! Once nothing is in the way, every rollout ends.

use std::sync::Arc;

use serde::Deserialize;

use super::{describe, is_up};
use crate::{
    api::DrivenBy,
    simulation::{
        controllers::ENV,
        user::{CONFIG_MAP, Feature, OTHER, name_of},
        world::World,
    },
    snapshot::{Rollout, WorkloadContext},
    template::Resources,
    view::{Kind, Pod, WorkloadKey},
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

    /// By what its containers were started with.
    fn started_version(&self, pod: &Pod) -> Option<String> {
        match self.books.feature {
            Feature::Checksum => self.books.started_on.get(&pod.meta.uid).cloned(),
            Feature::Resize => ["1", "2"].into_iter().map(String::from).find(|version| {
                let template = Feature::Resize.template("", "", version, "");
                let wanted =
                    Resources::deserialize(&template.json()["spec"]["containers"][0]["resources"]);
                self.last_start(pod, "app").is_some_and(|it| it.resources == wanted.unwrap())
            }),
            Feature::Value => Some(self.last_start(pod, "app")?.env[0].1.clone()),
            Feature::Config => {
                let start = self.last_start(pod, "app")?;
                let version = start.config.get(CONFIG_MAP)?;
                (start.env == [(format!("ONLY_IN_{version}"), "yes".into())])
                    .then(|| version.clone())
            }
            Feature::Rerun => Some(pod.container("migrate")?.image.to_string()),
            _ => pod.meta.label("version").map(Into::into),
        }
    }

    /// What keeps the world from being at rest.
    pub fn unrest(&self) -> Option<String> {
        let other = WorkloadKey { name: OTHER.into(), ..self.key.clone() };
        self.unrest_of(self.rollout()).or_else(|| self.unrest_of(self.stored.rollout(&other)?))
    }

    fn unrest_of(&self, rollout: Rollout) -> Option<String> {
        let WorkloadContext { workload, revisions, policy, ledger, .. } = &rollout.context;
        let (template, id) = (&workload.template, name_of(&workload.template));
        let is_done = |pod: &Arc<Pod>| {
            is_up(pod)
                && pod.container("app").unwrap().has_image(template.image("app").unwrap())
                && self.started_version(pod).as_deref() == template.label("version")
                && ["version", ENV]
                    .iter()
                    .all(|key| pod.meta.labels.get(*key).map(|it| &**it) == template.label(key))
                && rollout.context.known_as(pod) == Some(&id)
                && self.upgrade().is_none_or(|it| {
                    pod.container("proxy").is_none_or(|own| {
                        own.has_image(it.spec.containers[0].image.as_ref().unwrap())
                    })
                })
                && !pod.is_in_flight()
                && pod.open_turn().is_none()
        };
        let is_own = |pod: &Pod| pod.meta.label("app") == Some(&workload.meta.name);
        if let Some(pod) = self.pods().iter().find(|pod| is_own(pod) && !is_done(pod)) {
            return Some(describe(pod).to_string());
        }
        if !self.pullers().is_empty() {
            return Some("a puller is left".into());
        }
        let wanted =
            if workload.kind == Kind::DaemonSet { self.wanted() } else { workload.replicas };
        let share = |set: &str| if set == id { wanted } else { 0 };
        if rollout.pods.len() != wanted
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

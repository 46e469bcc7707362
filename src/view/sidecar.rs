use std::{collections::HashSet, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Meta, Pod, SidecarRef, policy::WireResource};
use crate::{
    api::{Labels, SidecarContainer, SidecarSpec, SidecarStatus, Steering, Violation, marks},
    strategy,
    template::{Quantity, ResourceKey, fingerprint},
};

/// A SidecarUpgrade, with everything that is wrong with it.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WireResource")]
pub struct Sidecar {
    pub meta: Meta,
    pub spec: SidecarSpec,
    pub status: SidecarStatus,
    pub steering: Steering,
    pub violations: Vec<Violation>,
    /// The first of them that leaves the user's intent in doubt. A stored upgrade with one touches nothing.
    pub defect: Option<Violation>,
}

impl Sidecar {
    pub const KIND: &str = "SidecarUpgrade";

    pub fn names(&self, container: &str) -> bool {
        self.spec.containers.iter().any(|it| it.name == container)
    }

    /// What its steps are about.
    pub fn target(&self) -> String {
        fingerprint(&json!(self.spec.containers))
    }

    /// Why its containers were given up, if they were.
    pub fn aborted(&self) -> Option<&str> {
        let stage = self.status.stage.as_ref()?;
        if stage.aborted.is_none() && stage.failed_releases.is_empty() {
            return None;
        }
        crate::strategy::aborted(stage, &self.target(), &self.steering)
    }

    /// What the pods are to have.
    pub fn containers(&self) -> &[SidecarContainer] {
        match &self.status.completed {
            Some(completed) if self.aborted().is_some() => completed,
            _ => &self.spec.containers,
        }
    }

    pub fn reference(&self) -> Box<SidecarRef> {
        Box::new(SidecarRef {
            name: self.meta.name.clone(),
            uid: self.meta.uid.clone(),
            generation: self.meta.generation,
        })
    }

    /// Its namespace aside.
    pub fn selects(&self, pod: &Pod) -> bool {
        self.selects_labels(&pod.meta.labels)
    }

    pub fn selects_labels(&self, labels: &Labels) -> bool {
        !self.spec.selector.is_empty()
            && self.spec.selector.matches(labels)
            && labels.get(marks::IGNORE).is_none_or(|it| it != "true")
    }

    pub fn injects(&self) -> bool {
        self.spec.containers.iter().any(|it| it.inject.is_some())
    }

    /// Those of `version` that a pod with these labels gets, if it lacks them. `covering` are the upgrades of its
    /// namespace, oldest first. Taking `inject` out of the spec has its effect at once.
    pub fn injected<'a>(
        &self,
        version: &'a [SidecarContainer],
        covering: &[Arc<Sidecar>],
        labels: &Labels,
        always_restarts: bool,
    ) -> Vec<&'a SidecarContainer> {
        if !self.injects()
            || !self.selects_labels(labels)
            || labels.get(marks::INJECT).is_some_and(|it| it == "false")
        {
            return Vec::new();
        }
        let older = || covering.iter().take_while(|it| it.meta.name != self.meta.name);
        let is_due = |it: &&SidecarContainer| {
            it.inject.as_ref().is_some_and(|it| always_restarts || it.is_native())
                && self
                    .spec
                    .containers
                    .iter()
                    .any(|own| own.name == it.name && own.inject.is_some())
                && !older().any(|older| older.selects_labels(labels) && older.names(&it.name))
        };
        version.iter().filter(is_due).collect()
    }

    /// A container that both could claim in one pod.
    pub fn contests<'a>(&'a self, other: &Self) -> Option<&'a str> {
        let overlaps = self.spec.selector.overlaps(&other.spec.selector)
            && self.spec.namespace_selector.overlaps(&other.spec.namespace_selector);
        self.spec.containers.iter().map(|it| &*it.name).find(|name| overlaps && other.names(name))
    }
}

impl Pod {
    /// It is in the turn of a SidecarUpgrade that is not among those that cover it.
    pub fn has_orphaned_turn(&self, covering: &[Arc<Sidecar>]) -> bool {
        let sidecar = self.open_turn().and_then(|turn| turn.sidecar.as_ref());
        sidecar.is_some_and(|sidecar| covering.iter().all(|it| it.meta.name != sidecar.name))
    }
}

impl SidecarContainer {
    pub fn amounts(&self) -> impl Iterator<Item = (ResourceKey, Value)> {
        ResourceKey::ALL.into_iter().filter_map(|key| {
            let bound = if key.bound() == "limits" {
                &self.resources.limits
            } else {
                &self.resources.requests
            };
            Some((key, json!(bound.get(key.resource())?)))
        })
    }
}

fn check_containers(containers: &[SidecarContainer]) -> Vec<Violation> {
    let mut found = Vec::from_iter(
        containers.is_empty().then(|| Violation::new("spec.containers", "must not be empty")),
    );
    if let Err(why) = strategy::check_length(containers.len()) {
        return vec![Violation::new("spec.containers", why)];
    }
    let mut names = HashSet::new();
    for (index, container) in containers.iter().enumerate() {
        let mut add = |field: &str, message: &str| {
            found.push(Violation::new(format!("spec.containers[{index}].{field}"), message))
        };
        if container.name.is_empty() || !names.insert(&container.name) {
            add("name", "must be given, and differ from the others");
        }
        if container
            .image
            .as_ref()
            .is_some_and(|it| it.is_empty() || !it.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            add("image", "must be an image name, with no spaces");
        }
        if *container
            == (SidecarContainer { name: container.name.clone(), ..SidecarContainer::default() })
        {
            add("image", "or resources, env or args must be given");
        }
        for (bound, amounts) in
            [("requests", &container.resources.requests), ("limits", &container.resources.limits)]
        {
            for (resource, amount) in amounts {
                if !["cpu", "memory"].contains(&resource.as_str())
                    || Quantity::from_json(&json!(amount)).is_none()
                {
                    add(
                        &format!("resources.{bound}.{resource}"),
                        "must be a quantity of cpu or memory",
                    );
                }
            }
        }
        for (index, variable) in container.env.iter().enumerate() {
            if variable.name.is_empty()
                || (variable.value.is_some() && variable.value_from.is_some())
            {
                add(
                    &format!("env[{index}]"),
                    "needs a name, and takes value or valueFrom, not both",
                );
            }
        }
    }
    found
}

impl From<WireResource> for Sidecar {
    fn from(wire: WireResource) -> Self {
        let essential = |spec: &SidecarSpec| {
            let namespaces = Some(&spec.namespace_selector).filter(|it| !it.is_empty());
            let mut found = strategy::validate_selector(&spec.selector, "spec.selector");
            found.extend(
                namespaces
                    .into_iter()
                    .flat_map(|it| strategy::validate_selector(it, "spec.namespaceSelector")),
            );
            found.extend(check_containers(&spec.containers));
            found.extend(super::inject::check(spec));
            found.dedup();
            found
        };
        let further = |spec: &SidecarSpec| {
            let mut found = super::rollout_spec::check(spec.rollout_spec());
            found.extend(super::rollout_spec::needless_surge(&spec.update_strategy));
            found
        };
        let super::policy::Checked { meta, mut spec, status, steering, violations, defect } =
            wire.check(essential, further);
        if defect.is_none() {
            super::inject::complete(&mut spec);
        }
        Self { meta, spec, status, steering, violations, defect }
    }
}

//! What a pod lacks of a SidecarUpgrade's containers.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::json;

use crate::{
    api::{ChangeRule, SidecarContainer},
    change::{Entries, may_show, qos_of},
    rollout::{
        engine::record,
        write::{Images, PodEdit, ResourceEdit, SettingEdit},
    },
    template::{
        Features, Quantity, ResourceKey, Resources, Role, Slot, TemplateContainer, can_move,
    },
    view::{Clock, Container, Pod, Sidecar, Variable},
};

#[derive(Default)]
pub struct Difference {
    pub images: Images,
    pub resources: Vec<ResourceEdit>,
    /// Only a new pod can get these.
    pub settings: Vec<SettingEdit>,
    /// By container, the annotations of the values that the pod was prepared for.
    pub values: BTreeMap<String, Entries>,
    /// The containers that are to restart once they have their new limits.
    pub rereads: BTreeSet<String>,
    /// The path of a field that the container was injected otherwise with.
    pub definition: Option<String>,
}

impl Difference {
    /// `rules` are those of the pod's policy.
    pub fn between<'a>(
        pod: &Pod,
        wanted: impl Iterator<Item = &'a SidecarContainer>,
        rules: &[ChangeRule],
    ) -> Self {
        let Self { mut images, mut resources, mut settings, mut values, mut rereads, definition } =
            Self::default();
        for wanted in wanted {
            let Some(has) = pod.lasting_container(&wanted.name) else { continue };
            let name = || wanted.name.clone();
            if let Some(image) = wanted.image.as_ref().filter(|it| !has_image(pod, has, it)) {
                images.insert(name(), image.clone());
            }
            let (mut misses_limit, mut by_kubelet) = (false, false);
            for (key, amount) in wanted.amounts() {
                if has.resources.get(key) != Quantity::from_json(&amount) {
                    resources.push(ResourceEdit { container: name(), key, amount: Some(amount) });
                    misses_limit |= has.would_miss(key);
                    by_kubelet |= has.restarts_for(key);
                }
            }
            let noted = pod.record.as_ref().filter(|_| !pod.is_in_flight());
            if (misses_limit && !by_kubelet)
                || noted.is_some_and(|it| it.rereads_left.contains(&wanted.name))
            {
                rereads.insert(name());
            }
            let json = LazyCell::new(|| json!({"args": wanted.args}));
            let mut moves = |slot: Slot, text: &str| {
                let own = || TemplateContainer { name: &has.name, role: has.role, json: &json };
                let is_prepared = has.settings.is_prepared(&slot)
                    && can_move(text)
                    && may_show(rules, own(), &slot, text);
                if is_prepared {
                    values
                        .entry(name())
                        .or_default()
                        .insert(slot.annotation(&has.name), Some(text.into()));
                }
                is_prepared
            };
            if let Some(args) = wanted.args.clone().filter(|args| !has.settings.has_args(args)) {
                let mut slots =
                    args.iter().enumerate().map(|(index, text)| (Slot::Args(index), text));
                if args.len() != has.settings.count_of_args()
                    || !slots.all(|(slot, text)| {
                        has.settings.has_value(&slot, text) || moves(slot, text)
                    })
                {
                    settings.push(SettingEdit::Args { container: name(), args });
                }
            }
            for it in wanted.env.iter().filter(|it| !has.settings.has(Variable::of(it))) {
                let text = it.value.as_deref().unwrap_or_default();
                if it.value_from.is_none() && moves(Slot::Env(it.name.clone()), text) {
                    continue;
                }
                let (container, name, variable) = (name(), it.name.clone(), json!(it));
                settings.push(SettingEdit::Env { container, name, variable });
            }
        }
        Self { images, resources, settings, values, rereads, definition }
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty()
            && self.resources.is_empty()
            && self.settings.is_empty()
            && self.values.is_empty()
            && self.rereads.is_empty()
            && self.definition.is_none()
    }

    pub fn resize_restarts(&self, pod: &Pod) -> bool {
        self.resources.iter().any(|it| {
            pod.container(&it.container).is_some_and(|container| container.restarts_for(it.key))
        })
    }

    pub fn restarts(&self, pod: &Pod) -> bool {
        self.patched().next().is_some() || self.resize_restarts(pod)
    }

    /// The containers that restart by a patch of their image.
    pub fn patched(&self) -> impl Iterator<Item = &String> {
        self.images.keys().chain(self.keeping_their_image())
    }

    pub fn keeping_their_image(&self) -> impl Iterator<Item = &String> {
        let others = self.rereads.iter().filter(|name| !self.values.contains_key(*name));
        self.values.keys().chain(others).filter(|name| !self.images.contains_key(*name))
    }

    /// Why the difference cannot be closed while the pod runs.
    pub fn obstacle(&self, pod: &Pod, features: Features, clock: &Clock) -> Option<String> {
        let path = |name: &str, field: &str| {
            let role = pod.container(name).map_or(Role::Regular, |it| it.role);
            format!("spec.{}[{name}].{field}", role.list())
        };
        let setting = self.settings.first().map(|setting| match setting {
            SettingEdit::Command { container, .. } => path(container, "command"),
            SettingEdit::Args { container, .. } => path(container, "args"),
            SettingEdit::Env { container, name, .. } => path(container, &format!("env[{name}]")),
        });
        if let Some(path) = self.definition.clone().or(setting) {
            return Some(format!("{path} differs, and only a new pod can get that"));
        }
        let mut keeping = self.keeping_their_image().filter_map(|name| pod.container(name));
        let unproven =
            |it: &Container| pod.has_foreign_digest(it).then(|| record::unproven_digest(it));
        if let Some(why) =
            keeping.find_map(|it| record::restart(pod, it, clock).obstacle().or(unproven(it)))
        {
            return Some(why);
        }
        let is_native =
            |name: &&String| pod.container(name).is_some_and(|it| it.role == Role::Sidecar);
        if !features.restarts_sidecars
            && let Some(name) = self.patched().find(is_native)
        {
            let why = "a native sidecar restarts only from Kubernetes 1.32";
            return Some(format!("{} differs, and {why}", path(name, "image")));
        }
        let is_stopped = |it: &&Container| {
            self.patched().any(|name| *name == it.name)
                || self
                    .resources
                    .iter()
                    .any(|edit| edit.container == it.name && it.restarts_for(edit.key))
        };
        if let Some(it) =
            pod.containers.iter().filter(is_stopped).find(|it| it.has_own_restart_rules)
        {
            let why = "restartPolicyRules or restartPolicy may answer its stop by restarting the whole pod, or nothing";
            return Some(format!("container {:?} differs, and its {why}", it.name));
        }
        let first = self.resources.first()?;
        let resized = pod.containers.iter().map(|container| resized(container, &self.resources));
        let tightens = |edit: &ResourceEdit| {
            let container = pod.container(&edit.container).filter(|it| !it.restarts_for(edit.key));
            let wanted = edit.amount.as_ref().and_then(Quantity::from_json);
            let lowers =
                |it: &Container| it.resources.get(edit.key).is_none_or(|at| wanted < Some(at));
            edit.key == ResourceKey::MemoryLimit && container.is_some_and(lowers)
        };
        let why = if !features.resizes
            || (!features.lowers_memory_limits && self.resources.iter().any(tightens))
        {
            "this Kubernetes cannot make that resize"
        } else if !resized.clone().all(Resources::is_within_limits) {
            "a request would be above its limit"
        } else if qos_of(resized) != qos_of(pod.containers.iter().map(|it| *it.resources)) {
            "that would change the pod's QoS class"
        } else {
            return None;
        };
        Some(format!("{} differs, and {why}", path(&first.container, "resources")))
    }
}

/// Another webhook may have put a mirror in front of the image that was asked for, or pinned it to a digest.
/// A hotfix stays until the next image is.
fn has_image(pod: &Pod, container: &Container, wanted: &String) -> bool {
    let record =
        pod.record.as_ref().filter(|record| record.sidecars.get(&*container.name) == Some(wanted));
    let is_rewritten = container.image.rsplit('/').next() == wanted.rsplit('/').next()
        || container.image.contains('@');
    container.has_image(wanted)
        || record.is_some_and(|it| is_rewritten || it.hotfixed.contains(&*container.name))
}

fn resized(container: &Container, edits: &[ResourceEdit]) -> Resources {
    let mut resources = *container.resources;
    for edit in edits.iter().filter(|edit| edit.container == container.name) {
        *resources.entry(edit.key) = edit.amount.as_ref().and_then(Quantity::from_json);
    }
    resources
}

/// Gives a pod that is being created the last completed containers. `upgrades` cover its namespace, oldest first.
pub fn for_new_pod(upgrades: &[Arc<Sidecar>], pod: &Pod, edit: &mut PodEdit) {
    let selecting: Vec<_> = upgrades.iter().filter(|upgrade| upgrade.selects(pod)).collect();
    for (seniority, upgrade) in selecting.iter().enumerate() {
        let is_free = |name: &str| !selecting[..seniority].iter().any(|older| older.names(name));
        let claims = |it: &&SidecarContainer| upgrade.names(&it.name) && is_free(&it.name);
        let completed = || upgrade.status.completed.iter().flatten().filter(claims);
        // Whatever else was to be done to these containers, the SidecarUpgrade wins.
        for container in completed() {
            edit.images.retain(|name, _| *name != container.name || container.image.is_none());
            edit.resources.retain(|it| {
                it.container != container.name || container.amounts().all(|(key, _)| key != it.key)
            });
        }
        let Difference { images, resources, settings, values, .. } =
            Difference::between(pod, completed(), &[]);
        if !images.is_empty() {
            let own = || pod.record.as_deref().cloned().unwrap_or_default();
            edit.record.get_or_insert_with(own).sidecars.extend(images.clone());
        }
        edit.images.extend(images);
        // The API server would refuse the pod.
        let fits = |it: &Container| resized(it, &resources).is_within_limits();
        let is_valid = |it: &&ResourceEdit| pod.container(&it.container).is_some_and(fits);
        edit.resources.extend(resources.iter().filter(is_valid).cloned());
        edit.settings.extend(settings);
        edit.annotations.extend(values.into_values().flatten());
    }
}

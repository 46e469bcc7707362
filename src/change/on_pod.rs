//! Fits a change between two of a workload's templates to one pod, whose containers need not be as its template has them.

use std::sync::Arc;

use super::{
    actions::{Change, NewValue},
    claims,
    difference::Difference,
    fixed::restart_rules,
};
use crate::{
    snapshot::WorkloadContext,
    template::{Role, Slot, Template},
    view::{ConfigurationUse, Container, Pod},
};

impl WorkloadContext {
    /// `change` without what a SidecarUpgrade sets, and with what the pod's other containers need. Most pods share it.
    pub fn on_pod(&self, pod: &Pod, change: &Arc<Change>) -> Arc<Change> {
        let mut change = change.clone();
        if !self.sidecars.is_empty() {
            self.leave_out_claims(pod, &mut change);
        }
        for name in self.with_other_images(pod) {
            let change = Arc::make_mut(&mut change);
            change.images.retain(|it| it != name);
            change.images.push(name.into());
            change.restarts.insert(name.into());
        }
        if let Some(left_over) = self.left_by_sidecar_upgrade(pod) {
            Arc::make_mut(&mut change).reasons.push(left_over);
        }
        if change.refreshes_volumes {
            self.restart_injected(pod, &mut change);
        }
        change
    }

    pub fn left_by_sidecar_upgrade(&self, pod: &Pod) -> Option<Difference> {
        pod.record.as_ref().filter(|it| !it.unlike.sidecar_settings.is_empty())?;
        pod.containers.iter().find_map(|it| claims::left_over(pod, it, self.claim(pod, &it.name)))
    }

    /// The containers whose image was set by hand, or by a SidecarUpgrade that no longer claims them.
    pub fn with_other_images<'a>(&self, pod: &'a Pod) -> impl Iterator<Item = &'a str> {
        pod.record.iter().flat_map(move |record| {
            let hotfixed = record
                .unlike
                .hotfixed
                .iter()
                .filter(move |name| self.claim(pod, name).is_none_or(|it| it.image.is_none()));
            let released =
                record.unlike.sidecars.keys().filter(move |name| self.claim(pod, name).is_none());
            let differs = move |name: &&String| {
                let images = pod.container(name).zip(self.target_template().image(name));
                images.is_some_and(|(container, wanted)| !container.has_image(wanted))
            };
            hotfixed.chain(released).filter(differs).map(String::as_str)
        })
    }

    /// A SidecarUpgrade sets that value, so the template has no say in it.
    pub fn claims_value(&self, pod: &Pod, NewValue { container, slot, .. }: &NewValue) -> bool {
        self.claim(pod, container).is_some_and(|claim| match slot {
            Slot::Env(name) => claim.env.iter().any(|it| it.name == *name),
            Slot::Command(_) => false,
            Slot::Args(_) => claim.args.is_some(),
        })
    }

    fn leave_out_claims(&self, pod: &Pod, change: &mut Arc<Change>) {
        for Container { name, .. } in pod.long_running_containers() {
            let is_changed =
                change.restarts.contains(&**name) || change.resizes.contains_key(&**name);
            let Some(claim) = is_changed.then(|| self.claim(pod, name)).flatten() else { continue };
            let (change, name) = (Arc::make_mut(change), name.as_str());
            change.images.retain(|it| it != name || claim.image.is_none());
            change.values.retain(|it| !self.claims_value(pod, it));
            if let Some(keys) = change.resizes.get_mut(name) {
                keys.retain(|key| claim.amounts().all(|(claimed, _)| claimed != *key));
            }
            change.resizes.retain(|_, keys| !keys.is_empty());
            change.resize_restarts.retain(|it| change.resizes.contains_key(it));
            let restarts_anyway = change.images.iter().any(|it| it == name)
                || change.resize_restarts.contains(name)
                || change.rereads.contains(name);
            // A new checksum went in place only because the container was to restart.
            if !restarts_anyway && change.restarts.remove(name) && change.refreshes_volumes {
                change.reread(name);
            }
        }
    }

    /// New configuration has to reach the injected containers that read any, and those that a rule names.
    fn restart_injected(&self, pod: &Pod, change: &mut Arc<Change>) {
        let (template, mut has_restarts) = (self.target_template(), false);
        for container in pod.containers.iter().filter(|it| template.container(&it.name).is_none()) {
            let Container { name, role, configuration, .. } = container;
            let is_named =
                *role != Role::Init && change.injected.iter().any(|it| it == "*" || it == name);
            // What another injector's container mounts is that injector's own, such as a mesh's root certificate.
            let reads = *configuration == ConfigurationUse::AtStart
                || (*configuration == ConfigurationUse::Mounted
                    && pod.injections().contains_key(&**name));
            if !is_named && !reads {
                continue;
            }
            let (change, path) = (Arc::make_mut(change), format!("spec.{}[{name}]", role.list()));
            if *role == Role::Init || (*role == Role::Sidecar && !self.features.restarts_sidecars) {
                let why = "was injected, and only a new pod starts it on the new configuration";
                change.reasons.push(Difference::new(path, why));
            } else {
                change.reread(name);
                has_restarts = true;
            }
        }
        if has_restarts
            && let Some(obstacle) = restart_rules(&Template::new(pod.as_template()), change)
        {
            Arc::make_mut(change).reasons.push(obstacle);
        }
    }
}

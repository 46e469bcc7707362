//! Gives the containers of a pod that is being created what their SidecarUpgrades have last completed.

use std::sync::Arc;

use serde_json::json;

use crate::{
    api::SidecarContainer,
    change::claims,
    rollout::write::{PodEdit, ResourceEdit, SettingEdit},
    template::Quantity,
    view::{Pod, Sidecar, Variable},
};

/// `upgrades` cover the pod's namespace, oldest first.
pub fn for_new_pod(upgrades: &[Arc<Sidecar>], pod: &Pod, edit: &mut PodEdit) {
    let selecting: Vec<_> = upgrades.iter().filter(|upgrade| upgrade.selects(pod)).collect();
    for (seniority, upgrade) in selecting.iter().enumerate() {
        let is_free = |name: &str| !selecting[..seniority].iter().any(|older| older.names(name));
        let claims = |it: &&SidecarContainer| upgrade.names(&it.name) && is_free(&it.name);
        for wanted in upgrade.status.completed.iter().flatten().filter(claims) {
            set(pod, wanted, edit);
        }
    }
}

fn set(pod: &Pod, wanted: &SidecarContainer, edit: &mut PodEdit) {
    let Some(has) = pod.long_running_container(&wanted.name) else { return };
    let name = || wanted.name.clone();
    // Whatever else was to be done to the container, the SidecarUpgrade wins.
    edit.images.retain(|name, _| *name != wanted.name || wanted.image.is_none());
    edit.resources
        .retain(|it| it.container != wanted.name || wanted.amounts().all(|(key, _)| key != it.key));
    if let Some(image) = wanted.image.clone().filter(|_| claims::lacks_image(pod, wanted)) {
        let own = || pod.record.as_deref().cloned().unwrap_or_default();
        edit.record.get_or_insert_with(own).unlike.sidecars.insert(name(), image.clone());
        edit.images.insert(name(), image);
    }
    let (mut resized, mut resizes) = (*has.resources, Vec::new());
    for (key, amount) in
        wanted.amounts().filter(|(key, it)| has.resources.get(*key) != Quantity::from_json(it))
    {
        *resized.entry(key) = Quantity::from_json(&amount);
        resizes.push(ResourceEdit { container: name(), key, amount: Some(amount) });
    }
    // The API server would refuse a pod with a request above its limit.
    edit.resources.extend(resizes.into_iter().filter(|_| resized.is_within_limits()));
    let args = wanted.args.clone().filter(|args| !has.settings.has_args(args));
    edit.settings.extend(args.map(|args| SettingEdit::Args { container: name(), args }));
    for it in wanted.env.iter().filter(|it| !has.settings.has(Variable::of(it))) {
        edit.settings.push(SettingEdit::Env {
            container: name(),
            name: it.name.clone(),
            variable: json!(it),
        });
    }
}

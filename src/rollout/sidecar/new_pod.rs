//! Gives a pod that is being created what its SidecarUpgrades have last completed.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    api::{SidecarContainer, Withheld, marks},
    change::claims,
    inject::{Host, digests, is_restricted},
    rollout::write::{PodEdit, ResourceEdit, SettingEdit},
    template::{Quantity, Template, items},
    view::{Injected, Pod, Sidecar, Variable},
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
    let own = || pod.record.as_deref().cloned().unwrap_or_default();
    let mut record = edit.record.clone().unwrap_or_else(own);
    claims::note_settings(pod, wanted, &mut record);
    if record != own() {
        edit.record = Some(record);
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

/// Gives the pod the last completed containers that it lacks. `upgrades` cover its namespace, oldest first.
/// Its whole JSON and its workload's template are asked for only if it lacks any.
pub fn inject(
    upgrades: &[Arc<Sidecar>],
    pod: &Pod,
    json: impl FnOnce() -> Value,
    template: impl FnOnce() -> Option<Template>,
    edit: &mut PodEdit,
) {
    let lacked = |upgrade: &Arc<Sidecar>| {
        let completed = upgrade.status.completed.as_deref().unwrap_or_default();
        let mut due = upgrade.injected(completed, upgrades, &pod.meta.labels, pod.always_restarts);
        due.retain(|it| pod.long_running_container(&it.name).is_none());
        (!due.is_empty()).then(|| {
            (
                upgrade.status.withheld.get(&pod.meta.namespace).cloned(),
                Vec::from_iter(due.into_iter().cloned()),
            )
        })
    };
    let due = Vec::from_iter(upgrades.iter().filter_map(lacked));
    if due.is_empty() {
        return;
    }
    let (mut json, mut notes) = (json(), pod.injections());
    if !json["spec"].is_object() {
        return;
    }
    set_variables(&mut json["spec"], edit);
    let mut host = Host::of_pod(&json["spec"], template().as_ref(), &notes);
    for (withheld, containers) in due {
        let refusal = withheld.filter(|it| !(it.unless_restricted && is_restricted(&json["spec"])));
        let outcome = match refusal {
            Some(Withheld { message, .. }) => Err(message),
            None => host.take(&Vec::from_iter(&containers)),
        };
        for container in &containers {
            let note =
                outcome.clone().map_or_else(Injected::Not, |()| Injected::With(digests(container)));
            notes.insert(container.name.clone(), note);
            if outcome.is_ok()
                && let Some(image) = &container.image
            {
                let own = || pod.record.as_deref().cloned().unwrap_or_default();
                edit.record
                    .get_or_insert_with(own)
                    .unlike
                    .sidecars
                    .insert(container.name.clone(), image.clone());
            }
        }
    }
    for (key, value) in host.annotations(&json["metadata"]["annotations"]) {
        edit.annotations.entry(key).or_insert(Some(value));
    }
    if notes != pod.injections() {
        edit.annotations.insert(marks::INJECTED.into(), Some(json!(notes).to_string()));
    }
    edit.additions = host.additions;
}

/// A pod that is put back to an earlier version is to have that version's values copied.
fn set_variables(spec: &mut Value, edit: &PodEdit) {
    let mut edits = edit.last_settings();
    for own in spec["containers"].as_array_mut().into_iter().flatten() {
        let Some(edits) = own["name"].as_str().and_then(|name| edits.remove(name)) else {
            continue;
        };
        let variables = edits.into_iter().filter_map(|it| match it {
            SettingEdit::Env { variable, .. } => Some(variable),
            _ => None,
        });
        own["env"] = items(&own["env"]).chain(variables).cloned().collect();
    }
}

//! The values of a pod that is being created. Those that a rule covers move to annotations, so that they can change later.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::SidecarContainer,
    change::{Change, is_too_large, values_to_prepare},
    rollout::{
        engine::edit::{note_reloads, relabel},
        write::{PodEdit, ResourceEdit, SettingEdit},
    },
    snapshot::WorkloadContext,
    template::{Slot, Template, TemplateContainer, items, set_values},
    view::{Container, Injected, Pod, Record},
};

/// A quarter of what a pod's annotations may hold, since the values may grow.
const MOST_BYTES: usize = 64 << 10;

/// `template` is the one that the pod is made from, and `edit` has all else that is to be done to it.
pub fn prepare(context: &WorkloadContext, template: &Template, pod: &Pod, edit: &mut PodEdit) {
    // Any change to such a template replaces the pod.
    if is_too_large(template) {
        return;
    }
    let selecting = context.sidecars.iter().filter(|upgrade| upgrade.selects(pod));
    let mut claims = BTreeMap::new();
    for claim in selecting.flat_map(|upgrade| upgrade.status.completed.iter().flatten()) {
        claims.entry(&*claim.name).or_insert(claim);
    }
    let (mut room, mut settings, mut annotations) = (MOST_BYTES, Vec::new(), Vec::new());
    let (injected, mut edits) = (pod.injections(), edit.last_settings());
    // The webhook's first call does not see those that it injects, and a second is to add nothing.
    let is_own = |it: &&Container| !matches!(injected.get(&*it.name), Some(Injected::With(_)));
    for container in pod.containers.iter().filter(is_own) {
        let (name, role) = (&*container.name, container.role);
        let edits = edits.remove(name).unwrap_or_default();
        let json = known_settings(template.container(name), claims.remove(name), &edits);
        let (has, mut arguments) = (has_as_written(container, &json, &edits), Vec::new());
        let known = TemplateContainer { name, role, json: &json };
        for (slot, text) in values_to_prepare(context.rules(), known) {
            let annotation = slot.annotation(name);
            let Some(left) = room.checked_sub(annotation.len() + text.len()) else { continue };
            if container.settings.is_prepared(&slot) || !has(&slot, text) {
                continue;
            }
            room = left;
            let variable = slot.reference(&annotation);
            annotations.push((annotation, Some(text.into())));
            settings.push(SettingEdit::Env {
                container: name.into(),
                name: slot.variable(),
                variable,
            });
            if !matches!(slot, Slot::Env(_)) {
                arguments.push((format!("$({})", slot.variable()), slot));
            }
        }
        let arguments = Vec::from_iter(arguments.iter().map(|(text, slot)| (slot, &**text)));
        settings.extend(edits_for(known, &arguments));
    }
    edit.annotations.extend(annotations);
    edit.settings.extend(settings);
}

/// Gives the pod the old values of `change`, which leads to `template`. `None` if another webhook has changed one.
fn put_back(
    context: &WorkloadContext,
    pod: &Pod,
    template: &Template,
    change: &Change,
    edit: &mut PodEdit,
) -> Option<()> {
    let mut by_container = BTreeMap::<_, Vec<_>>::new();
    for value in change.values.iter().filter(|it| !context.claims_value(pod, it)) {
        by_container.entry(&*value.container).or_default().push(value);
    }
    for (name, values) in by_container {
        let own = template.container(name)?;
        let has = has_as_written(pod.container(name)?, own.json, &[]);
        values.iter().all(|it| has(&it.slot, &it.new)).then_some(())?;
        let old = Vec::from_iter(values.iter().map(|it| (&it.slot, &*it.old)));
        edit.settings.extend(edits_for(own, &old));
    }
    Some(())
}

/// Tells whether the container has a value as `json` does, or gets it by `edits`. Another webhook may have changed
/// it, or for an argument anything in its list.
fn has_as_written<'a>(
    Container { settings, .. }: &'a Container,
    json: &Value,
    edits: &[&'a SettingEdit],
) -> impl Fn(&Slot, &str) -> bool + use<'a> {
    let mut has_command = settings.has_command(&texts(&json["command"]));
    let mut has_args = settings.has_args(&texts(&json["args"]));
    let mut edited = BTreeSet::new();
    for edit in edits {
        match edit {
            SettingEdit::Command { .. } => has_command = true,
            SettingEdit::Args { .. } => has_args = true,
            SettingEdit::Env { name, .. } => drop(edited.insert(name)),
        }
    }
    move |slot, text| match slot {
        Slot::Env(name) => edited.contains(name) || settings.has_value(slot, text),
        Slot::Command(_) => has_command,
        Slot::Args(_) => has_args,
    }
}

fn texts(list: &Value) -> Vec<String> {
    Vec::deserialize(list).unwrap_or_default()
}

/// The edits that give the container those values.
fn edits_for(own: TemplateContainer, values: &[(&Slot, &str)]) -> Vec<SettingEdit> {
    let (container, mut edits) = (|| own.name.to_owned(), Vec::new());
    let mut lists = json!({"command": own.json["command"], "args": own.json["args"]});
    set_values(&mut lists, values.iter().copied());
    let sets = |field| values.iter().any(|(slot, _)| slot.field() == field);
    if sets("command") {
        edits.push(SettingEdit::Command {
            container: container(),
            command: texts(&lists["command"]),
        });
    }
    if sets("args") {
        edits.push(SettingEdit::Args { container: container(), args: texts(&lists["args"]) });
    }
    for (slot, text) in values {
        if let Slot::Env(name) = slot {
            let variable = json!({"name": name, "value": text});
            edits.push(SettingEdit::Env { container: container(), name: name.clone(), variable });
        }
    }
    edits
}

/// A review keeps only digests of a pod's values, so the values come from wherever the pod has them from.
fn known_settings(
    own: Option<TemplateContainer>,
    claim: Option<&SidecarContainer>,
    edits: &[&SettingEdit],
) -> Value {
    let mut json = own.map(|it| it.json.clone()).filter(Value::is_object).unwrap_or(json!({}));
    let mut variables = BTreeMap::new();
    if let Some(claim) = claim {
        claim.args.iter().for_each(|args| json["args"] = json!(args));
        variables.extend(claim.env.iter().map(|it| (&*it.name, json!(it))));
    }
    for edit in edits {
        match edit {
            SettingEdit::Command { command, .. } => json["command"] = json!(command),
            SettingEdit::Args { args, .. } => json["args"] = json!(args),
            SettingEdit::Env { name, variable, .. } => {
                drop(variables.insert(name, variable.clone()))
            }
        }
    }
    if !variables.is_empty() {
        let is_kept =
            |it: &&Value| it["name"].as_str().is_none_or(|it| !variables.contains_key(it));
        let kept = Vec::from_iter(items(&json["env"]).filter(is_kept).cloned());
        json["env"] = kept.into_iter().chain(variables.into_values()).collect();
    }
    json
}

/// Turns a pod that is being created from `target` into one of `revision`, whose template is `source`.
/// `change` leads from `source` to `target`. `None` if it takes more than the edits that go in place.
pub fn patch_back(
    context: &WorkloadContext,
    pod: &Pod,
    revision: &str,
    source: &Template,
    target: &Template,
    change: &Change,
) -> Option<PodEdit> {
    change.reasons.is_empty().then_some(())?;
    let mut edit = PodEdit::default();
    put_back(context, pod, target, change, &mut edit)?;
    let value = |map: &str, key: &String| {
        (key.clone(), source.json()["metadata"][map][key].as_str().map(Into::into))
    };
    edit.labels = change.labels.keys().map(|key| value("labels", key)).collect();
    edit.annotations = change.annotations.keys().map(|key| value("annotations", key)).collect();
    // An init container's too, where a rule accepts its change: it may be the one that migrates the data.
    for name in target.containers().map(|container| container.name) {
        if let Some(image) = source.image(name).filter(|image| Some(*image) != target.image(name)) {
            edit.images.insert(name.into(), image.into());
        }
    }
    for (container, keys) in &change.resizes {
        for &key in keys {
            let amount = source.resource(container, key).cloned();
            edit.resources.push(ResourceEdit { container: container.clone(), key, amount });
        }
    }
    if !change.reloads.is_empty() {
        let mut record = Record::default();
        note_reloads(
            context.rules(),
            &context.change(target, source),
            source,
            &mut record,
            &mut edit,
        );
        edit.record = Some(record);
    }
    relabel(context, revision, &mut edit);
    Some(edit)
}

//! Points a pod that is being created at copies of its own: of its ConfigMaps, and of the values that a rule covers.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::config_limits;
use crate::{
    api::{SidecarContainer, marks},
    change::{Change, is_too_large, values_to_prepare},
    rollout::{
        engine::edit::{note_reloads, relabel},
        write::{PodEdit, ResourceEdit, SettingEdit},
    },
    snapshot::WorkloadContext,
    template::{
        Reference, Slot, Template, TemplateContainer, digest, items, references, set_values,
    },
    view::{Clock, Container, Copies, Digests, Injected, Pod, Read, Record},
};

/// Of one pod's values. Their names also go into an annotation, and a pod's annotations have 256 KiB in all.
const MOST_BYTES: usize = 64 << 10;
/// What a digest takes there.
const BYTES_PER_VALUE: usize = 24;

pub struct NewPod<'a> {
    pub pod: &'a Pod,
    pub manifest: &'a Value,
    /// The one that it is made from.
    pub template: &'a Template,
    /// With a new ID, unless an earlier call for this pod has begun them.
    pub copies: Copies,
}

/// `edit` has all else that is to be done to the pod.
pub fn prepare(context: &WorkloadContext, mut new: NewPod, clock: &Clock, edit: &mut PodEdit) {
    // Any change to a template that is too large replaces the pod.
    if is_too_large(new.template)
        || config_limits::against_copies(context, new.template, clock).is_some()
    {
        return;
    }
    let before = new.copies.clone();
    if before.config_maps.is_empty() {
        copy_config_maps(context, &mut new, edit);
    }
    move_values(context, &mut new, edit);
    if new.copies != before {
        if !new.pod.awaits_copies {
            edit.fields.push(appended(
                new.manifest,
                "/spec/schedulingGates",
                json!({"name": marks::COPIES}),
            ));
        }
        edit.copies = Some(new.copies);
    }
}

fn appended(manifest: &Value, list: &str, entry: Value) -> (String, Value) {
    match manifest.pointer(list) {
        Some(Value::Array(_)) => (format!("{list}/-"), entry),
        _ => (list.into(), json!([entry])),
    }
}

fn copy_config_maps(context: &WorkloadContext, new: &mut NewPod, edit: &mut PodEdit) -> Option<()> {
    let template = new.template;
    (context.is_versioned() && config_limits::against_versions(context, template).is_none())
        .then_some(())?;
    let mut digests = context.digests_of(template)?;
    if *template == context.workload.template && !context.awaits_version() {
        // Without Pitstop, a new pod would start on an edit at once.
        for (digest, (name, now)) in
            digests.iter_mut().zip(context.config_maps.as_ref()?.current(template))
        {
            *digest =
                now.filter(|_| context.pending_edit(name).is_some()).unwrap_or(digest.clone());
        }
    }
    let (names, own) = (template.config_maps(), references(template.json()));
    let own = BTreeSet::from_iter(own.iter().map(|it| (it.holder, it.name)));
    let theirs = references(new.manifest);
    // Another webhook has changed one of them, so the pod would not follow its template.
    (own.is_subset(&theirs.iter().map(|it| (it.holder, it.name)).collect())).then_some(())?;
    for Reference { at, name, .. } in
        theirs.into_iter().filter(|it| own.contains(&(it.holder, it.name)))
    {
        let number = names.iter().position(|it| *it == name)?;
        edit.fields.push((at, new.copies.of_config_map(number).into()));
    }
    new.copies.config_maps = digests.into_iter().map(Read::Content).collect();
    Some(())
}

fn move_values(context: &WorkloadContext, new: &mut NewPod, edit: &mut PodEdit) {
    let NewPod { pod, manifest, template, copies } = new;
    let selecting = context.sidecars.iter().filter(|upgrade| upgrade.selects(pod));
    let mut claims = BTreeMap::new();
    for claim in selecting.flat_map(|upgrade| upgrade.status.completed.iter().flatten()) {
        claims.entry(&*claim.name).or_insert(claim);
    }
    let (mut room, mut settings, mut fields) = (MOST_BYTES, Vec::new(), Vec::new());
    let (injected, mut edits) = (pod.injections(), edit.last_settings());
    // The webhook's first call does not see those that it injects, and a second is to add nothing.
    let is_own = |it: &&Container| !matches!(injected.get(&*it.name), Some(Injected::With(_)));
    for container in pod.containers.iter().filter(is_own) {
        let (name, role) = (&*container.name, container.role);
        let edits = edits.remove(name).unwrap_or_default();
        let (own, claim) = (template.container(name), claims.remove(name));
        let json = known_settings(own, claim, &edits);
        let known = TemplateContainer { name, role, json: &json };
        let is_due = (own.is_some() || claim.is_some()) && !copies.values.contains_key(name);
        let Some(values) = values_to_prepare(context.rules(), known).filter(|_| is_due) else {
            continue;
        };
        let (has, copy) = (has_as_written(container, &json, &edits), copies.of_values(name));
        let (mut moved, mut arguments) = (Digests::new(), Vec::new());
        for (slot, text) in values.into_iter().filter(|(slot, text)| has(slot, text)) {
            let key = slot.variable();
            let Some(left) = room.checked_sub(key.len() + text.len() + BYTES_PER_VALUE) else {
                continue;
            };
            room = left;
            moved.insert(key.clone(), digest(text));
            if matches!(slot, Slot::Env(_)) {
                // The entry stays, so that a later webhook sees that the variable is set. Its key may go.
                let source =
                    json!({"configMapKeyRef": {"name": copy, "key": key, "optional": true}});
                let variable = json!({"name": key, "valueFrom": source});
                settings.push(SettingEdit::Env { container: name.into(), name: key, variable });
            } else {
                arguments.push((format!("$({key})"), slot));
            }
        }
        let arguments = Vec::from_iter(arguments.iter().map(|(text, slot)| (slot, &**text)));
        settings.extend(edits_for(known, &arguments));
        let list = format!("/spec/{}/{}/envFrom", role.list(), container.index);
        fields.push(appended(manifest, &list, json!({"configMapRef": {"name": copy}})));
        copies.values.insert(name.into(), moved);
    }
    edit.fields.extend(fields);
    edit.settings.extend(settings);
}

/// Gives the pod the old values of `change`, which leads to `template`. `None` if one comes or goes, or another webhook has changed it.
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
        let old = values
            .iter()
            .map(|it| has(&it.slot, it.new.as_ref()?).then_some((&it.slot, it.old.as_deref()?)));
        let old: Vec<_> = old.collect::<Option<_>>()?;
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
    set_values(&mut lists, values.iter().map(|(slot, text)| (*slot, Some(*text))));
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
    (change.reasons.is_empty() && change.renamed.is_empty()).then_some(())?;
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

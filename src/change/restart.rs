//! Applies the rules that restart a container on the image that it has.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    NewValue,
    comparison::Comparison,
    configuration::reads_configuration,
    defaults::pull_policy,
    metadata,
    rerun::{follow_configuration, followers, rerun},
    values::{can_take_values, may_show},
};
use crate::{
    api::ChangeRule,
    template::{
        Map, RESTARTED_AT, Role, Slot, TemplateContainer, entries, is_pinned, movable_values,
        set_values, variables,
    },
};

pub(super) fn take_annotations(rule: &ChangeRule, comparison: &mut Comparison) {
    let wanted =
        |key: &str| rule.selects(key) && (key != RESTARTED_AT || rule.takes_restart_requests());
    let keys = metadata::take_keys(comparison, Map::Annotations, wanted);
    let Some(first) = keys.first() else { return };
    let (path, new) = (format!("metadata.annotations[{first}]"), comparison.new);
    let named = rule.restart.as_ref().map_or(&[][..], |it| &it.containers);
    let is_named = |it: &TemplateContainer| match named {
        [] => it.role == Role::Regular,
        _ => it.role != Role::Init && named.iter().any(|name| name == "*" || name == it.name),
    };
    let others = named.iter().filter(|name| new.container(name).is_none());
    comparison.change.injected.extend(others.cloned());
    let injected = named.iter().filter(|name| comparison.injected.contains(&name.as_str()));
    comparison.change.restarts.extend(injected.clone().cloned());
    if !new.containers().any(|it| is_named(&it)) && injected.count() == 0 {
        comparison
            .refuse(&path, "changes, and the template has no container that its rule restarts");
    }
    for container in new.containers() {
        if is_named(&container) {
            restart(container, &path, comparison);
        } else if named.is_empty()
            && container.role == Role::Sidecar
            && reads_configuration(new, container)
        {
            comparison.change.notes.push(format!(
                "native sidecar {:?} reads a ConfigMap or Secret and does not restart; name it in the rule's restart.containers",
                container.name
            ));
        }
    }
    comparison.change.refreshes_volumes = true;
    let of_configuration = keys.iter().find(|key| *key != RESTARTED_AT);
    let obstacle = follow_configuration(comparison);
    if let Some((key, obstacle)) = of_configuration.zip(obstacle) {
        comparison
            .refuse(format!("metadata.annotations[{key}]"), format!("changes, and {obstacle}"));
    }
}

/// For a `Restart` rule that covers the container.
pub(super) fn take_values(
    rule: &ChangeRule,
    [before, after]: [TemplateContainer; 2],
    comparison: &mut Comparison,
) {
    let rules = comparison.rules;
    let is_same = before.json[&rule.field] == after.json[&rule.field];
    if is_same || before.role != after.role || !can_take_values(rules, after) {
        return;
    }
    let Some([old_rest, new_rest]) = comparison.rest_of(after) else { return };
    let [old_values, new_values] = [before.json, after.json].map(movable_values);
    let [old_left, new_left] = [&*old_rest, &*new_rest].map(movable_values);
    let (entries_of, mut found) = ([before.json, after.json].map(variables), Vec::new());
    for slot in BTreeSet::from_iter(old_values.keys().chain(new_values.keys())) {
        let sides = [&old_values, &new_values].map(|it| it.get(slot).copied());
        // An earlier rule may have taken the entry, or others before it.
        let length = |side: &Value| entries(&side[slot.field()]).len();
        let is_in_line = match slot {
            Slot::Env(name) => {
                (0..2).all(|it| sides[it].is_some() || !entries_of[it].contains_key(&**name))
            }
            _ => {
                let mut lists = [&*old_rest, &*new_rest, after.json].into_iter();
                !sides.contains(&None) && lists.all(|it| length(it) == length(before.json))
            }
        };
        let is_left = [&old_left, &new_left].map(|it| it.get(slot).copied()) == sides;
        let is_selected = sides.iter().flatten().all(|it| rule.selects_value(slot, it));
        if sides[0] != sides[1] && is_in_line && is_left && is_selected {
            let [old, new] = sides.map(|it| it.map(Into::into));
            found.push(NewValue { container: after.name.into(), slot: slot.clone(), old, new });
        }
    }
    let Some(first) = found.first() else { return };
    for rest in [old_rest, new_rest] {
        set_values(rest, found.iter().map(|it| (&it.slot, it.keeps_its_entry().then_some(""))));
    }
    let path = |value: &NewValue| format!("{}.{}", after.path(), value.path());
    let is_secret = |NewValue { slot, old, new, .. }: &&NewValue| {
        let is_hidden = |side, text: &Option<String>| {
            text.as_ref().is_some_and(|it| !may_show(rules, side, slot, it))
        };
        is_hidden(before, old) || is_hidden(after, new)
    };
    if let Some(secret) = found.iter().find(is_secret) {
        let why =
            "changes, and looks like a secret, which goes in place only if a rule names it exactly";
        comparison.refuse(path(secret), why);
    } else if !comparison.features.rights.pod_config_maps {
        let why = "changes, which goes in place only with the chart's value rights.podConfigMaps";
        comparison.refuse(path(first), why);
    }
    restart(after, &path(first), comparison);
    comparison.change.values.extend(found);
}

/// An init container runs again instead.
pub(super) fn restart(container: TemplateContainer, path: &str, comparison: &mut Comparison) {
    if container.role == Role::Init {
        return rerun(container, comparison);
    }
    if container.role == Role::Sidecar && !comparison.features.restarts_sidecars {
        comparison.refuse(path, "changes, and a native sidecar restarts only from Kubernetes 1.32");
    }
    comparison.change.reread(container.name);
}

/// Has the containers start again that may have read what a rerun writes.
pub(super) fn follow_reruns(comparison: &mut Comparison) {
    for (container, _) in followers(comparison.new, &comparison.change.reruns) {
        let has_new_image = comparison.change.images.iter().any(|it| it == container.name);
        if !has_new_image && can_take_values(comparison.rules, container) {
            restart(container, &container.path(), comparison);
        }
    }
}

/// A restart ties a container to the digest that it runs. Under `Always` a new pod gets what the tag names now, and
/// the kubelet asks the registry at every start, for a digest that it may have dropped.
pub(super) fn refuse_stale_images(comparison: &mut Comparison) {
    for container @ TemplateContainer { name, json, .. } in comparison.new.containers() {
        let (change, image) = (&comparison.change, json["image"].as_str().unwrap_or_default());
        let keeps_image =
            change.rereads.contains(name) && !change.images.iter().any(|it| it == name);
        let policy = json["imagePullPolicy"].as_str().unwrap_or(pull_policy(image));
        if keeps_image && policy == "Always" && !is_pinned(image) {
            comparison.refuse(
                format!("{}.imagePullPolicy", container.path()),
                "is Always, and a restart would keep the image that runs; only a new pod pulls the tag again",
            );
        }
    }
}

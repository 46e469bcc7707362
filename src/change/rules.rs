//! Applies a policy's `changeRules`.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;

use super::{
    Difference,
    actions::Reload,
    comparison::Comparison,
    difference::differences,
    metadata, rerun, restart,
    selection::{lookup, pointer},
};
use crate::{
    api::{ChangeRule, HttpMethod, Only, Treatment, marks},
    template::{Map, Role, Slot, Template, TemplateContainer, drop_absent, entries},
};

pub(super) fn apply(rule: &ChangeRule, comparison: &mut Comparison) {
    if rule.containers.is_empty() && rule.init_containers.is_empty() {
        return apply_to_template(rule, comparison);
    }
    let (old, new) = (comparison.old, comparison.new);
    for container in new.containers().filter(|container| rule.covers(*container)) {
        let Some(before) = old.container(container.name) else { continue };
        if !rule.applies_to([before.json, container.json]) {
            continue;
        }
        if rule.prepares() {
            restart::take_values(rule, [before, container], comparison);
            continue;
        }
        if rule.treat_as == Some(Treatment::Rerun) {
            if rule.reruns(before) && rule.reruns(container) {
                rerun::take_image(container, comparison);
            }
            continue;
        }
        let reload = rule.reload(container);
        if rule.treat_as == Some(Treatment::Reload) && reload.is_none() {
            continue;
        }
        let path = format!("{}.{}", container.path(), rule.field);
        let found = comparison.rest_of(container).map(|sides| take(rule, &path, sides));
        match (reload, found.unwrap_or_default()) {
            (_, found) if found.is_empty() => {}
            (None, found) => record(rule, found, comparison),
            (Some(reload), _) => match unreachable_because(rule, new, container) {
                Some(why) => comparison.refuse(path, format!("changes, and {why}")),
                None => comparison.change.reloads.push(reload),
            },
        }
    }
}

fn apply_to_template(rule: &ChangeRule, comparison: &mut Comparison) {
    if !rule.applies_to([comparison.old.json(), comparison.new.json()]) {
        return;
    }
    if let (Some(Treatment::InPlace), Some(map)) = (rule.treat_as, Map::at(&rule.field)) {
        metadata::take_keys(comparison, map, |key| rule.selects(key));
    } else if rule.treat_as == Some(Treatment::Restart)
        && Map::at(&rule.field) == Some(Map::Annotations)
    {
        restart::take_annotations(rule, comparison);
    } else {
        let found = take(rule, &rule.field, comparison.rest.each_mut());
        record(rule, found, comparison);
    }
}

fn record(rule: &ChangeRule, found: Vec<Difference>, comparison: &mut Comparison) {
    if rule.treat_as == Some(Treatment::Silent) {
        return comparison.change.silent.extend(found);
    }
    for Difference { path, message } in found {
        comparison.refuse(path, format!("{message}, and a change rule says to recreate"));
    }
}

/// Takes the rule's part out of both sides, if it differs in the way that the rule asks for.
fn take(rule: &ChangeRule, path: &str, sides: [&mut Value; 2]) -> Vec<Difference> {
    let wholes = sides.each_ref().map(|side| lookup(side, &rule.field));
    let [(old, old_rest), (new, new_rest)] = wholes.map(|whole| rule.split(whole));
    let is_empty =
        |part: &Value| part.is_null() || part.as_object().is_some_and(|it| it.is_empty());
    let found = match rule.only {
        None => differences(path, &old, &new),
        Some(Only::Removed) if new.is_null() => differences(path, &old, &new),
        Some(Only::EmptyOrAbsent) if is_empty(&old) && is_empty(&new) => {
            differences(path, &old, &new)
        }
        Some(Only::Reordered)
            if old.is_array()
                && wholes[0] != wholes[1]
                && unordered(&rule.field, &old) == unordered(&rule.field, &new) =>
        {
            // Without a difference of their own here, the entries are left for later rules.
            let moved = old != new || old_rest == new_rest;
            moved.then(|| Difference::new(path, "is reordered")).into_iter().collect()
        }
        Some(_) => Vec::new(),
    };
    if !found.is_empty() {
        for (side, rest) in sides.into_iter().zip([old_rest, new_rest]) {
            if let Some(field) = side.pointer_mut(&pointer(&rule.field)) {
                *field = rest;
            }
            drop_emptied_parents(side, &rule.field);
            drop_absent(side);
        }
    }
    found
}

/// Otherwise adding `a.b` would leave an empty `a` behind, which differs from none.
fn drop_emptied_parents(value: &mut Value, field: &str) {
    let (Some((parent, rest)), Some(fields)) = (field.split_once('.'), value.as_object_mut())
    else {
        return;
    };
    let Some(inner) = fields.get_mut(parent) else { return };
    drop_emptied_parents(inner, rest);
    if inner.as_object().is_some_and(|inner| inner.values().all(Value::is_null)) {
        fields.remove(parent);
    }
}

/// An argument is its own name, and an `envFrom` entry has its source's.
fn name_of(entry: &Value) -> Option<&str> {
    let names =
        [entry, &entry["name"], &entry["configMapRef"]["name"], &entry["secretRef"]["name"]];
    names.into_iter().find_map(Value::as_str)
}

/// A list without its order. Of env entries with one name only the last counts, as it does for Kubernetes.
fn unordered(field: &str, list: &Value) -> Vec<String> {
    let keyed = entries(list).iter().enumerate().map(|(index, entry)| {
        let name = if ["env", "envFrom"].contains(&field) { name_of(entry) } else { None };
        (name.ok_or(index), entry.to_string())
    });
    let mut entries: Vec<_> = keyed.collect::<BTreeMap<_, _>>().into_values().collect();
    entries.sort();
    entries
}

impl ChangeRule {
    /// The names of the entries that it could pick in the template.
    pub fn entries_in<'a>(&self, template: &'a Template) -> Vec<&'a str> {
        let is_for_containers = !self.containers.is_empty() || !self.init_containers.is_empty();
        let containers = template.containers().filter(|it| self.covers(*it)).map(|it| it.json);
        let roots = containers.chain((!is_for_containers).then(|| &**template.json()));
        let names = roots.map(|it| lookup(it, &self.field)).flat_map(|whole| {
            let keys = whole.as_object().into_iter().flat_map(|it| it.keys().map(String::as_str));
            keys.chain(entries(whole).iter().filter_map(name_of))
        });
        names.collect()
    }

    /// The part of a field that the rule is about, and the rest. An empty side is `Null`.
    fn split(&self, whole: &Value) -> (Value, Value) {
        fn or_null<T: Into<Value>>(is_empty: bool, collection: T) -> Value {
            if is_empty { Value::Null } else { collection.into() }
        }
        match whole {
            _ if !self.narrows() => (whole.clone(), Value::Null),
            Value::Array(items) => {
                let selected = |item: &Value| name_of(item).is_some_and(|name| self.selects(name));
                let (part, rest): (Vec<_>, Vec<_>) = items.iter().cloned().partition(selected);
                (or_null(part.is_empty(), part), or_null(rest.is_empty(), rest))
            }
            Value::Object(fields) => {
                let (part, rest): (serde_json::Map<_, _>, serde_json::Map<_, _>) =
                    fields.clone().into_iter().partition(|(key, _)| self.selects(key));
                (or_null(part.is_empty(), part), or_null(rest.is_empty(), rest))
            }
            _ => (Value::Null, whole.clone()),
        }
    }

    /// The container's value of the setting, one entry a line. `None` if the kubelet has a part in it, or it
    /// looks like a secret.
    fn reload(&self, container: TemplateContainer) -> Option<Reload> {
        let name = self.reload.as_ref()?.name.clone();
        let (part, _) = self.split(lookup(container.json, &self.field));
        if self.selects_a_secret(container.json) {
            return None;
        }
        let names_one = self.names.len() == 1 && self.prefixes.is_empty();
        let text = container.json.to_string();
        let expanded = text.split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        let expanded = BTreeSet::from_iter(expanded);
        let lines = entries(&part).iter().map(|entry| {
            let (name, value) = (name_of(entry)?, entry["value"].as_str().unwrap_or_default());
            match entry {
                Value::String(argument) => Some(argument.clone()),
                _ if entry["valueFrom"].is_object() || expanded.contains(name) => None,
                _ if names_one => Some(value.into()),
                _ => Some(format!("{name}={value}")),
            }
        });
        let value = lines.collect::<Option<Vec<_>>>()?.join("\n");
        if value.contains("$(") || value.len() > marks::LONGEST_ANNOTATION {
            return None;
        }
        Some(Reload { container: container.name.into(), name, value })
    }

    fn selects_a_secret(&self, container: &Value) -> bool {
        entries(&container[&self.field]).iter().enumerate().any(|(index, entry)| {
            let Some(name) = name_of(entry).filter(|it| self.selects(it)) else { return false };
            let (slot, text) = match &*self.field {
                "command" => (Slot::Command(index), name),
                "args" => (Slot::Args(index), name),
                _ => (Slot::Env(name.into()), entry["value"].as_str().unwrap_or_default()),
            };
            !self.may_show(container, &slot, text)
        })
    }

    fn declared_port(&self, container: TemplateContainer) -> Option<u16> {
        let wanted = self.reload.as_ref()?.http.as_ref()?.port.as_ref()?;
        let port = entries(&container.json["ports"]).iter().find(|port| match wanted {
            IntOrString::Int(number) => port["containerPort"] == *number,
            IntOrString::String(name) => port["name"] == **name,
        })?;
        port["containerPort"].as_u64()?.try_into().ok()
    }
}

fn unreachable_because(
    rule: &ChangeRule,
    template: &Template,
    container: TemplateContainer,
) -> Option<&'static str> {
    let sends = rule.reload.as_ref().is_some_and(|reload| reload.http.is_some());
    if container.role == Role::Init {
        Some("an init container runs only in a new pod")
    } else if sends && template.json()["spec"]["hostNetwork"] == true {
        Some("a reload is never sent to a hostNetwork pod")
    } else if sends && rule.declared_port(container).is_none() {
        Some("the container does not declare the port of its reload rule")
    } else {
        None
    }
}

/// A request that gives a running container the template's value of a setting.
#[derive(Clone, Debug, PartialEq)]
pub struct ReloadTarget {
    pub container: String,
    pub method: HttpMethod,
    pub port: u16,
    pub path: String,
    pub body: String,
}

/// It is made from the policy and the template alone, so nothing written on a pod can steer it.
pub fn reload_target(
    rules: &[ChangeRule],
    name: &str,
    template: &Template,
) -> Option<ReloadTarget> {
    let rule = rules.iter().find(|rule| rule.reload.as_ref().is_some_and(|it| it.name == name))?;
    let request = rule.reload.as_ref()?.http.as_ref()?;
    let container = template.containers().find(|container| rule.covers(*container))?;
    Some(ReloadTarget {
        container: container.name.into(),
        method: request.method,
        port: rule.declared_port(container)?,
        path: request.path.clone(),
        body: rule.reload(container)?.value,
    })
}

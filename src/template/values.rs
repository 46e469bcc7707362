//! The literal values of a container's `env`, `command` and `args`. Those are fixed in a pod's spec, so a pod is
//! prepared as it is created: each value moves to a ConfigMap of the pod's own, which the kubelet reads at every start.

use std::{collections::BTreeMap, hash::Hasher};

use serde_json::{Value, json};

use super::json::entries;

const LONGEST_VALUE: usize = 8 << 10;

/// It is stored, so it never changes for the same text.
pub fn digest(text: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(text.as_bytes());
    hasher.finish()
}

/// Where in a container a value is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Env(String),
    Command(usize),
    Args(usize),
}

impl Slot {
    pub fn field(&self) -> &'static str {
        match self {
            Self::Env(_) => "env",
            Self::Command(_) => "command",
            Self::Args(_) => "args",
        }
    }

    /// From the container, as a difference has it.
    pub fn path(&self) -> String {
        match self {
            Self::Env(name) => format!("env[{name}].value"),
            _ => self.field().into(),
        }
    }

    /// The env var that has the value in a prepared pod.
    pub fn variable(&self) -> String {
        match self {
            Self::Env(name) => name.clone(),
            Self::Command(index) => format!("PITSTOP_COMMAND_{index}"),
            Self::Args(index) => format!("PITSTOP_ARGS_{index}"),
        }
    }

    /// What a rule picks the value by. An argument is its own name.
    pub fn name<'a>(&'a self, text: &'a str) -> &'a str {
        if let Self::Env(name) = self { name } else { text }
    }

    /// What says what the value is: its variable's name, or the argument before it.
    pub fn label<'a>(&'a self, container: &'a Value) -> &'a str {
        let before = match self {
            Self::Env(name) => return name,
            Self::Command(0) => None,
            Self::Args(0) => entries(&container["command"]).last(),
            Self::Command(index) | Self::Args(index) => container[self.field()].get(index - 1),
        };
        before.and_then(Value::as_str).unwrap_or_default()
    }
}

/// A container's, by name. Of two with one name, the last counts.
pub fn variables(container: &Value) -> BTreeMap<&str, &Value> {
    let mut found = BTreeMap::new();
    found.extend(
        entries(&container["env"]).iter().filter_map(|it| Some((it["name"].as_str()?, it))),
    );
    found
}

/// A variable with no text is removed, and one that the container lacks is added.
pub fn set_values<'a>(
    container: &mut Value,
    values: impl Iterator<Item = (&'a Slot, Option<&'a str>)>,
) {
    let mut variables = BTreeMap::new();
    for (slot, text) in values {
        match slot {
            Slot::Env(name) => drop(variables.insert(name.as_str(), text)),
            Slot::Command(index) | Slot::Args(index) => {
                if let Some(entry) =
                    container.get_mut(slot.field()).and_then(|it| it.get_mut(index))
                {
                    *entry = text.into();
                }
            }
        }
    }
    if variables.is_empty() {
        return;
    }
    let literal = |(name, text): (&str, Option<&str>)| match text? {
        "" => Some(json!({"name": name})),
        text => Some(json!({"name": name, "value": text})),
    };
    let mut env = Vec::new();
    for entry in entries(&container["env"]) {
        let new = entry["name"].as_str().and_then(|name| variables.remove_entry(name));
        env.extend(new.map_or_else(|| Some(entry.clone()), literal));
    }
    container["env"] = env.into_iter().chain(variables.into_iter().filter_map(literal)).collect();
}

/// The kubelet expands `$(NAME)` and `$$` in a literal, and not in what it reads from a ConfigMap.
fn can_move(text: &str) -> bool {
    text.len() <= LONGEST_VALUE && !text.contains("$(") && !text.contains("$$")
}

/// A ConfigMap can have it as a key, and every kubelet takes it from `envFrom`.
fn is_plain_name(name: &str) -> bool {
    name.len() <= 253
        && name.starts_with(|first: char| first == '_' || first.is_ascii_alphabetic())
        && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it))
}

fn expanded_names(text: &str) -> impl Iterator<Item = &str> {
    text.split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0))
}

/// The values that would be the same to the container if it read them from a ConfigMap.
pub fn movable_values(container: &Value) -> BTreeMap<Slot, &str> {
    let mut values = BTreeMap::new();
    for (field, slot) in [("command", Slot::Command as fn(usize) -> Slot), ("args", Slot::Args)] {
        let texts = entries(&container[field]).iter().enumerate();
        values.extend(texts.filter_map(|(index, text)| Some((slot(index), text.as_str()?))));
    }
    let mut by_name: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
    let mut fixed = Vec::new();
    for entry in entries(&container["env"]) {
        // `envFrom` would define the variable before an entry that so far has come too early to expand it.
        let expanded = expanded_names(entry["value"].as_str().unwrap_or_default());
        fixed.extend(expanded.filter(|name| !by_name.contains_key(name)));
        by_name.entry(entry["name"].as_str().unwrap_or_default()).or_default().push(entry);
    }
    // A probe's command is expanded from literals alone.
    let probes = ["startupProbe", "readinessProbe", "livenessProbe"];
    let commands = probes.iter().flat_map(|it| entries(&container[it]["exec"]["command"]));
    for name in commands.filter_map(Value::as_str).flat_map(expanded_names).chain(fixed) {
        by_name.remove(name);
    }
    for (name, entries) in by_name {
        if let [entry] = entries[..]
            && is_plain_name(name)
            && entry["valueFrom"].is_null()
            && let Some(text) = entry.get("value").map_or(Some(""), Value::as_str)
        {
            values.insert(Slot::Env(name.into()), text);
        }
    }
    values.retain(|_, text| can_move(text));
    values
}

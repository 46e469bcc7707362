//! The literal values of a container's `env`, `command` and `args`. Those are fixed in a pod's spec, so a pod is
//! prepared as it is created: each value moves to an annotation, which the kubelet reads at every start.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::json::{entries, fingerprint};
use crate::api::marks;

/// A pod's annotations have 256 KiB in all.
const LONGEST_VALUE: usize = 8 << 10;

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

    pub fn annotation(&self, container: &str) -> String {
        format!("{}{}", marks::VALUE_PREFIX, fingerprint(&json!([container, self.variable()])))
    }

    /// The variable that reads the value from that annotation.
    pub fn reference(&self, annotation: &str) -> Value {
        let path = format!("metadata.annotations['{annotation}']");
        json!({"name": self.variable(), "valueFrom": {"fieldRef": {"fieldPath": path}}})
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

/// Passes over the entries that the container does not have.
pub fn set_values<'a>(container: &mut Value, values: impl Iterator<Item = (&'a Slot, &'a str)>) {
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
    for entry in container.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten() {
        match entry["name"].as_str().and_then(|name| variables.remove_entry(name)) {
            Some((name, "")) => *entry = json!({"name": name}),
            Some((name, text)) => *entry = json!({"name": name, "value": text}),
            None => {}
        }
    }
}

/// The kubelet expands `$(NAME)` and `$$` in a literal, and not in what it reads from an annotation.
pub fn can_move(text: &str) -> bool {
    text.len() <= LONGEST_VALUE && !text.contains("$(") && !text.contains("$$")
}

/// The values that would be the same to the container if it read them from annotations.
pub fn movable_values(container: &Value) -> BTreeMap<Slot, &str> {
    let mut values = BTreeMap::new();
    for (field, slot) in [("command", Slot::Command as fn(usize) -> Slot), ("args", Slot::Args)] {
        let texts = entries(&container[field]).iter().enumerate();
        values.extend(texts.filter_map(|(index, text)| Some((slot(index), text.as_str()?))));
    }
    let mut by_name: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
    for entry in entries(&container["env"]) {
        by_name.entry(entry["name"].as_str().unwrap_or_default()).or_default().push(entry);
    }
    // A probe's command is expanded from literals alone.
    let probes = ["startupProbe", "readinessProbe", "livenessProbe"];
    let commands = probes.iter().flat_map(|it| entries(&container[it]["exec"]["command"]));
    for rest in commands.filter_map(Value::as_str).flat_map(|it| it.split("$(").skip(1)) {
        by_name.remove(rest.split_once(')').map_or("", |(name, _)| name));
    }
    for (name, entries) in by_name {
        if let [entry] = entries[..]
            && entry["valueFrom"].is_null()
            && let Some(text) = entry.get("value").map_or(Some(""), Value::as_str)
        {
            values.insert(Slot::Env(name.into()), text);
        }
    }
    values.retain(|_, text| can_move(text));
    values
}

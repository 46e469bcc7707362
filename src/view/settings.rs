use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{Labels, marks},
    template::{Slot, can_move},
};

/// A container's command, arguments and env, small enough to keep for every pod and with no secret left in it.
/// A value that has moved to an annotation counts as if it were still in its place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Settings {
    command: Box<[u64]>,
    args: Box<[u64]>,
    /// Sorted.
    env: Box<[Entry]>,
    /// The digests of the names of the variables that read Pitstop's annotations, sorted.
    prepared: Box<[u64]>,
}

/// A variable, by the digests of its name and value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Entry {
    name: u64,
    /// In the spec.
    index: usize,
    value: u64,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Variable {
    pub(super) name: String,
    value: String,
    pub(super) value_from: Value,
}

fn digest(it: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    it.hash(&mut hasher);
    hasher.finish()
}

impl Variable {
    pub fn of(variable: &impl serde::Serialize) -> Self {
        Self::deserialize(json!(variable)).unwrap_or_default()
    }

    fn digests(mut self) -> (u64, u64) {
        // The API server fills these in.
        for source in self.value_from.as_object_mut().into_iter().flat_map(|it| it.values_mut()) {
            let is_default = |key: &str, value: &Value| {
                key == "apiVersion" || (key == "divisor" && value == "0")
            };
            source
                .as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|key, value| !is_default(key, value)));
        }
        (digest(self.name), digest((self.value, self.value_from)))
    }
}

impl Settings {
    pub fn new(
        command: &[String],
        args: &[String],
        env: Vec<Variable>,
        annotations: &Labels,
    ) -> Self {
        let mut moved = BTreeMap::new();
        for variable in &env {
            let Some(key) = prepared_from(&variable.value_from) else { continue };
            // A pod may name one long annotation many times. What stands for it equals no value that has moved.
            let value = annotations.get(key).map_or("", |it| if can_move(it) { it } else { "$$" });
            moved.insert(variable.name.clone(), value);
        }
        let argument = |text: &String| {
            let name = text.strip_prefix("$(PITSTOP_").and_then(|_| text[2..].strip_suffix(')'));
            digest(name.and_then(|name| moved.get(name).copied()).unwrap_or(text))
        };
        let variable = |it: Variable| match moved
            .get(&it.name)
            .filter(|_| prepared_from(&it.value_from).is_some())
        {
            Some(value) => {
                Variable { name: it.name, value: (*value).into(), value_from: Value::Null }
                    .digests()
            }
            None => it.digests(),
        };
        let entry = |(index, (name, value))| Entry { name, index, value };
        let mut env: Box<[Entry]> = env.into_iter().map(variable).enumerate().map(entry).collect();
        let mut prepared: Box<[u64]> = moved.keys().map(digest).collect();
        env.sort_unstable();
        prepared.sort_unstable();
        Self {
            command: command.iter().map(argument).collect(),
            args: args.iter().map(argument).collect(),
            env,
            prepared,
        }
    }

    pub fn has_command(&self, command: &[String]) -> bool {
        command.iter().map(digest).eq(self.command.iter().copied())
    }

    pub fn has_args(&self, args: &[String]) -> bool {
        args.iter().map(digest).eq(self.args.iter().copied())
    }

    pub fn has_env(&self) -> bool {
        !self.env.is_empty()
    }

    pub fn count_of_args(&self) -> usize {
        self.args.len()
    }

    /// The last one of that name, which is the one that counts.
    fn entry(&self, name: u64) -> Option<&Entry> {
        let end = self.env.partition_point(|it| it.name <= name);
        self.env[..end].last().filter(|it| it.name == name)
    }

    /// The index of the entry that counts for the name.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.entry(digest(name)).map(|it| it.index)
    }

    pub fn has(&self, variable: Variable) -> bool {
        let (name, value) = variable.digests();
        self.entry(name).is_some_and(|it| it.value == value)
    }

    pub fn has_value(&self, slot: &Slot, text: &str) -> bool {
        match slot {
            Slot::Env(name) => self.has(Variable {
                name: name.clone(),
                value: text.into(),
                value_from: Value::Null,
            }),
            Slot::Command(index) => self.command.get(*index) == Some(&digest(text)),
            Slot::Args(index) => self.args.get(*index) == Some(&digest(text)),
        }
    }

    /// That value can change while the pod runs.
    pub fn is_prepared(&self, slot: &Slot) -> bool {
        self.prepared.binary_search(&digest(slot.variable())).is_ok()
    }
}

/// The annotation of Pitstop's that a variable's `valueFrom` reads.
pub fn prepared_from(source: &Value) -> Option<&str> {
    let path = source["fieldRef"]["fieldPath"].as_str()?;
    let key = path.strip_prefix("metadata.annotations['")?.strip_suffix("']")?;
    key.starts_with(marks::VALUE_PREFIX).then_some(key)
}

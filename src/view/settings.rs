use serde::Deserialize;
use serde_json::{Value, json};

use super::Digests;
use crate::{
    api::{Labels, marks},
    template::{Slot, digest},
};

/// The value of an entry that reads the pod's copy, where that has no such key any more.
const REMOVED: u64 = 0;

/// A container's command, arguments and env, small enough to keep for every pod and with no secret left in it.
/// A value that has moved to the pod's copy counts as if it were still in its place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Settings {
    command: Box<[u64]>,
    args: Box<[u64]>,
    /// Sorted.
    env: Box<[Entry]>,
    /// The digests of the names and values in the pod's copy, sorted.
    prepared: Box<[(u64, u64)]>,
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
        let value = match self.value_from {
            Value::Null => digest(&self.value),
            source => !digest(&source.to_string()),
        };
        (digest(&self.name), value)
    }

    pub(super) fn reads_a_copy(&self) -> bool {
        let name = self.value_from["configMapKeyRef"]["name"].as_str();
        name.is_some_and(|it| it.starts_with(marks::COPY_PREFIX) && it.contains("-env-"))
    }

    /// The annotation that it reads its value from, in a pod of an earlier release.
    fn annotation(&self) -> Option<&str> {
        let path = self.value_from["fieldRef"]["fieldPath"].as_str()?;
        let key = path.strip_prefix("metadata.annotations['")?.strip_suffix("']")?;
        key.starts_with(marks::VALUE_PREFIX).then_some(key)
    }
}

impl Settings {
    pub fn new(
        command: &[String],
        args: &[String],
        env: Vec<Variable>,
        copy: Option<&Digests>,
        annotations: &Digests,
    ) -> Self {
        let annotated =
            env.iter().filter_map(|it| Some((&it.name, annotations.get(it.annotation()?)?)));
        let in_copy = || copy.into_iter().flatten();
        let moved = Digests::from_iter(
            annotated
                .map(|(name, it)| (name.clone(), *it))
                .chain(in_copy().map(|(name, it)| (name.clone(), *it))),
        );
        let argument = |text: &String| {
            let name = text.strip_prefix("$(PITSTOP_").and_then(|_| text[2..].strip_suffix(')'));
            name.and_then(|name| moved.get(name).copied()).unwrap_or_else(|| digest(text))
        };
        let variable = |it: Variable| match it.reads_a_copy() || it.annotation().is_some() {
            true => (digest(&it.name), moved.get(&it.name).copied().unwrap_or(REMOVED)),
            false => it.digests(),
        };
        let entry = |(index, (name, value))| Entry { name, index, value };
        let mut env: Box<[Entry]> = env.into_iter().map(variable).enumerate().map(entry).collect();
        let mut prepared: Box<[_]> = in_copy().map(|(name, it)| (digest(name), *it)).collect();
        env.sort_unstable();
        prepared.sort_unstable();
        Self {
            command: command.iter().map(argument).collect(),
            args: args.iter().map(argument).collect(),
            env,
            prepared,
        }
    }

    /// The digests of the annotations from which the pods of earlier releases read their values.
    pub(super) fn annotated(annotations: &Labels) -> Digests {
        let values = annotations.iter().filter(|(key, _)| key.starts_with(marks::VALUE_PREFIX));
        values.map(|(key, text)| (key.to_string(), digest(text))).collect()
    }

    pub fn has_command(&self, command: &[String]) -> bool {
        command.iter().map(|it| digest(it)).eq(self.command.iter().copied())
    }

    pub fn has_args(&self, args: &[String]) -> bool {
        args.iter().map(|it| digest(it)).eq(self.args.iter().copied())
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
        self.entry(name).map(|it| it.value).or_else(|| self.in_copy(name)) == Some(value)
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

    fn in_copy(&self, name: u64) -> Option<u64> {
        let at = self.prepared.binary_search_by_key(&name, |it| it.0).ok()?;
        Some(self.prepared[at].1)
    }

    /// That value can change while the pod runs.
    pub fn is_prepared(&self, slot: &Slot) -> bool {
        let name = digest(&slot.variable());
        self.in_copy(name).is_some_and(|it| self.entry(name).is_none_or(|own| own.value == it))
    }

    /// No entry of the pod's own would hide the variable, if the copy gained it.
    pub fn has_room_for(&self, slot: &Slot) -> bool {
        self.entry(digest(&slot.variable())).is_none_or(|it| it.value == REMOVED)
    }
}

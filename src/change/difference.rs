use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Serialize;
use serde_json::Value;

use crate::{api::clipped, template::Template};

/// Of one part of a template. Nobody reads more, and a hostile one could have millions.
pub(super) const MOST_DIFFERENCES: usize = 200;
pub(super) const ADDED: &str = "is added";
pub(super) const CHANGES: &str = "changes";
pub(super) const REMOVED: &str = "is removed";

/// It never quotes a value, because env values and arguments can be secrets.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    /// From the template's root, such as `spec.containers[app].env[MODE].value`.
    pub path: String,
    pub message: String,
}

impl Difference {
    pub(super) fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { path: clipped(path.into()), message: clipped(message.into()) }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.path, self.message)
    }
}

pub fn changed_paths(old: &Template, new: &Template) -> Vec<String> {
    differences("", old.json(), new.json()).into_iter().map(|it| it.path).collect()
}

/// Every place under `path` where the two differ. `Null` stands for absent.
pub(super) fn differences(path: &str, old: &Value, new: &Value) -> Vec<Difference> {
    if old == new {
        return Vec::new();
    }
    let is_map = ["labels", "annotations", "nodeSelector"].iter().any(|map| path.ends_with(map));
    // These are looked into even when one side lacks them, to name the entry.
    let is_holder = is_map
        || ["metadata", "resources", "requests", "limits"].iter().any(|it| path.ends_with(it));
    if (old.is_object() && new.is_object()) || (is_holder && (old.is_null() || new.is_null())) {
        let sides = [old, new].into_iter().filter_map(Value::as_object);
        let keys: BTreeSet<&String> = sides.flat_map(|fields| fields.keys()).collect();
        let found = keys.into_iter().flat_map(|key| {
            let path = match path {
                "" => key.clone(),
                _ if is_map => format!("{path}[{key}]"),
                _ => format!("{path}.{key}"),
            };
            differences(&clipped(path), &old[key], &new[key])
        });
        let found: Vec<_> = found.take(MOST_DIFFERENCES).collect();
        if !found.is_empty() {
            return found;
        }
    }
    if let (Some(old), Some(new)) = (by_name(old), by_name(new)) {
        let mut pairs: BTreeMap<&str, [&Value; 2]> = BTreeMap::new();
        for (side, entries) in [&old, &new].into_iter().enumerate() {
            for (name, entry) in entries {
                pairs.entry(name).or_insert([&Value::Null; 2])[side] = entry;
            }
        }
        let found = pairs.iter().flat_map(|(name, [old, new])| {
            differences(&clipped(format!("{path}[{name}]")), old, new)
        });
        let mut found: Vec<_> = found.take(MOST_DIFFERENCES).collect();
        let is_shared = |name: &&str| pairs[name].iter().all(|side| !side.is_null());
        let [before, after] =
            [&old, &new].map(|side| side.iter().map(|entry| entry.0).filter(is_shared));
        if before.ne(after) {
            found.push(Difference::new(path, "is reordered"));
        }
        if !found.is_empty() {
            return found;
        }
    }
    let message = match (old, new) {
        (Value::Null, _) => ADDED,
        (_, Value::Null) => REMOVED,
        _ => CHANGES,
    };
    vec![Difference::new(path, message)]
}

/// The entries of a list in which each has a name of its own.
fn by_name(list: &Value) -> Option<Vec<(&str, &Value)>> {
    let items = if list.is_null() { &[][..] } else { list.as_array()? };
    let mut seen = BTreeSet::new();
    let named = items.iter().map(|item| {
        let name = item["name"].as_str()?;
        seen.insert(name).then_some((name, item))
    });
    named.collect()
}

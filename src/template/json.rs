use std::{
    hash::{Hash, Hasher},
    sync::{Arc, OnceLock},
};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::Value;

use super::{amounts::ResourceKey, quantity::Quantity};
use crate::api::marks;

pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// The API server gives each pod's token volume a random ending.
pub const TOKEN_VOLUME: &str = "kube-api-access-";
pub const LISTS: [&str; 2] = ["initContainers", "containers"];

/// A pod template as raw JSON. Two are equal when a workload's controller takes them for the same.
#[derive(Clone, Debug, Default)]
pub struct Template(Arc<Forms>);

/// Each is made from the other when it is first needed.
#[derive(Debug, Default)]
struct Forms {
    json: OnceLock<Arc<Value>>,
    text: OnceLock<Box<str>>,
}

impl From<Arc<Value>> for Template {
    fn from(json: Arc<Value>) -> Self {
        Self(Arc::new(Forms { json: json.into(), text: OnceLock::new() }))
    }
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Eq for Template {}

impl Hash for Template {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.text().hash(hasher);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    Init,
    Sidecar,
    #[default]
    Regular,
}

impl Role {
    pub fn of(in_init_list: bool, restart_policy: Option<&str>) -> Self {
        match (in_init_list, restart_policy) {
            (false, _) => Self::Regular,
            (true, Some("Always")) => Self::Sidecar,
            (true, _) => Self::Init,
        }
    }

    /// The field of the pod's spec that holds such containers.
    pub fn list(self) -> &'static str {
        LISTS[usize::from(self == Self::Regular)]
    }
}

#[derive(Clone, Copy)]
pub struct TemplateContainer<'a> {
    pub name: &'a str,
    pub role: Role,
    pub json: &'a Value,
}

impl Template {
    /// A null removes its annotation.
    pub fn with_annotations(&self, annotations: Value) -> Self {
        let mut json = Value::clone(self.json());
        json_patch::merge(
            &mut json,
            &serde_json::json!({"metadata": {"annotations": annotations}}),
        );
        Self::new(json)
    }

    /// Drops what a controller adds when it stores a template as a revision.
    pub fn new(mut json: Value) -> Self {
        if let Some(root) = json.as_object_mut() {
            root.remove("$patch");
        }
        if let Some(Value::Object(labels)) = json.pointer_mut("/metadata/labels") {
            labels.remove(marks::TEMPLATE_HASH);
        }
        drop_absent(&mut json);
        Arc::new(json).into()
    }

    pub fn json(&self) -> &Arc<Value> {
        let parse = || self.0.text.get().and_then(|text| text.parse().ok()).unwrap_or_default();
        self.0.json.get_or_init(|| Arc::new(parse()))
    }

    /// With its keys sorted.
    fn text(&self) -> &str {
        self.0.text.get_or_init(|| self.json().to_string().into())
    }

    /// The text takes a tenth of the room, and most templates in a cache are only ever compared.
    pub fn compact(&mut self) {
        self.0 =
            Arc::new(Forms { json: OnceLock::new(), text: OnceLock::from(Box::from(self.text())) });
    }

    pub fn has_other_holders(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Init containers first, as they start.
    pub fn containers(&self) -> impl Iterator<Item = TemplateContainer<'_>> {
        LISTS.into_iter().flat_map(|list| {
            entries(&self.json()["spec"][list]).iter().filter_map(move |json| {
                let role = Role::of(list == LISTS[0], json["restartPolicy"].as_str());
                Some(TemplateContainer { name: json["name"].as_str()?, role, json })
            })
        })
    }

    pub fn container(&self, name: &str) -> Option<TemplateContainer<'_>> {
        self.containers().find(|container| container.name == name)
    }

    pub fn image(&self, container: &str) -> Option<&str> {
        self.container(container)?.json["image"].as_str()
    }

    pub fn resource(&self, container: &str, key: ResourceKey) -> Option<&Value> {
        key.effective(&self.container(container)?.json["resources"])
    }

    #[cfg(test)]
    pub fn label(&self, key: &str) -> Option<&str> {
        self.json()["metadata"]["labels"][key].as_str()
    }

    pub fn readiness_gates(&self) -> impl Iterator<Item = &str> {
        let gates = entries(&self.json()["spec"]["readinessGates"]);
        gates.iter().filter_map(|gate| gate["conditionType"].as_str())
    }

    /// Short enough to type, and different for each template.
    pub fn fingerprint(&self) -> String {
        fingerprint_of(self.text())
    }

    /// A working copy in which equal quantities are spelt alike.
    pub fn comparable(&self) -> Value {
        let mut json = Value::clone(self.json());
        respell_quantities(&mut json, false);
        json
    }
}

/// It is stored and typed, so it never changes for the same JSON.
pub fn fingerprint(json: &Value) -> String {
    fingerprint_of(&json.to_string())
}

fn fingerprint_of(text: &str) -> String {
    let hash = digest(&SHA256, text.as_bytes());
    hash.as_ref().iter().take(5).map(|byte| format!("{byte:02x}")).collect()
}

/// Anything but a list has none.
pub fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    entries(list).iter()
}

pub fn entries(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn has_sub_path(mount: &Value) -> bool {
    ["subPath", "subPathExpr"].iter().any(|it| mount[it].as_str().is_some_and(|it| !it.is_empty()))
}

/// An empty object often means something (`emptyDir`, a selector), so only these are the same as none.
const MEANINGLESS_WHEN_EMPTY: [&str; 7] =
    ["metadata", "labels", "annotations", "resources", "requests", "limits", "nodeSelector"];

pub fn drop_absent(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_absent),
        Value::Object(fields) => fields.retain(|key, value| {
            drop_absent(value);
            match value {
                Value::Null => false,
                Value::Array(items) => !items.is_empty(),
                Value::Object(inner) if inner.is_empty() => {
                    !MEANINGLESS_WHEN_EMPTY.contains(&key.as_str())
                }
                _ => true,
            }
        }),
        _ => {}
    }
}

fn respell_quantities(value: &mut Value, holds_quantities: bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| respell_quantities(item, false)),
        Value::Object(fields) => {
            for (key, value) in fields {
                match key.as_str() {
                    // Their keys are the user's own.
                    "metadata" | "nodeSelector" | "matchLabels" | "volumeAttributes"
                    | "options" => {}
                    "requests" | "limits" | "overhead" => respell_quantities(value, true),
                    "sizeLimit" | "divisor" => respell_quantities(value, true),
                    _ => respell_quantities(value, holds_quantities),
                }
            }
        }
        _ if holds_quantities => {
            if let Some(quantity) = Quantity::from_json(value) {
                *value = quantity.canonical();
            }
        }
        _ => {}
    }
}

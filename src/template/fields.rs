//! The fields that a pod template has, by Kubernetes' schema.

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::api::core::v1::PodTemplateSpec;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::api::nearest;

enum Shape {
    Fields(BTreeMap<String, Shape>),
    List(Box<Shape>),
    /// A map, with any keys.
    Open,
}

static TEMPLATE: LazyLock<Shape> = LazyLock::new(|| {
    let settings = SchemaSettings::openapi3().with(|it| it.inline_subschemas = true);
    Shape::of(settings.into_generator().into_root_schema_for::<PodTemplateSpec>().as_value())
});

impl Shape {
    fn of(schema: &Value) -> Self {
        if schema["items"].is_object() {
            return Self::List(Self::of(&schema["items"]).into());
        }
        if schema["additionalProperties"].is_object() {
            return Self::Open;
        }
        let fields = schema["properties"].as_object().into_iter().flatten();
        Self::Fields(fields.map(|(name, schema)| (name.clone(), Self::of(schema))).collect())
    }
}

/// Why the dotted path leads nowhere in a template, or in a container.
pub(super) fn unknown_field(path: &str, in_container: bool) -> Option<String> {
    let start = if in_container { &["spec", "containers", "0"][..] } else { &[] };
    let mut shape = &*TEMPLATE;
    for step in start.iter().copied().chain(path.split('.')) {
        shape = match shape {
            Shape::Open => return None,
            Shape::List(entry) if step.parse::<usize>().is_ok() => entry,
            Shape::List(_) => {
                return Some(format!("{step:?} follows a list; pick its entries with names"));
            }
            Shape::Fields(fields) => match fields.get(step) {
                Some(shape) => shape,
                None => {
                    let hint = nearest(step, fields.keys().map(String::as_str));
                    return Some(format!("Pitstop knows no field {step:?} there{hint}"));
                }
            },
        };
    }
    None
}

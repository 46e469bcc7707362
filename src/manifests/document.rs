//! Reads a document. Each item of a list is made compact as soon as it has been read, so the tree of a whole
//! cluster's dump never exists.

use std::{fmt, marker::PhantomData, sync::LazyLock};

use parking_lot::Mutex;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::{kinds, origin::scalars, placeholder};
use crate::{
    snapshot::{Object, Resource},
    template::fingerprint,
    view::SharedValues,
};

/// The parser takes no state from one document to the next.
static VALUES: LazyLock<Mutex<SharedValues>> = LazyLock::new(Mutex::default);

/// What is kept of an object's JSON.
pub trait Kept {
    fn of(json: Value) -> Self;
}

impl Kept for () {
    fn of(_: Value) {}
}

impl Kept for Value {
    fn of(json: Value) -> Self {
        json
    }
}

pub(super) enum Parsed<J> {
    Object {
        line: u64,
        object: Object,
        json: J,
        doubt: Option<String>,
    },
    /// An object of a kind that Pitstop has no use for.
    Unused(Option<Box<Foreign>>),
    ConfigMap(Box<ConfigMap>),
    Encrypted,
    Faulty(Box<Fault>),
    List(Vec<Self>),
    /// Its list may yet say what it is.
    Kindless {
        line: u64,
        json: Box<str>,
        /// It has most of what an object has, unlike a chart's values or its `Chart.yaml`.
        resembles_object: bool,
    },
    Sequence(Vec<Self>),
    Scalar,
}

impl<J> Parsed<J> {
    pub fn is_meant_as_object(&self) -> bool {
        match self {
            Self::Kindless { resembles_object, .. } => *resembles_object,
            Self::Sequence(items) => items.iter().any(Self::is_meant_as_object),
            Self::Scalar => false,
            _ => true,
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ConfigMap {
    pub name: String,
    pub is_immutable: bool,
    /// The fingerprint of its namespace and its data.
    content: String,
}

impl ConfigMap {
    fn of(json: &Value) -> Self {
        let metadata = &json["metadata"];
        Self {
            name: metadata["name"].as_str().unwrap_or_default().into(),
            is_immutable: json["immutable"] == true,
            content: fingerprint(&serde_json::json!([
                metadata["namespace"],
                json["data"],
                json["binaryData"]
            ])),
        }
    }
}

/// A workload whose pods another controller replaces, such as an Argo Rollout.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Foreign {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The fingerprint of its pod template.
    pub template: String,
}

impl Foreign {
    /// A Job's pods end by themselves.
    pub fn of(json: &Value) -> Option<Self> {
        let (template, text) =
            (&json["spec"]["template"], |it: &Value| it.as_str().unwrap_or_default().into());
        (template["spec"]["containers"].is_array() && json["kind"] != "Job").then(|| Self {
            kind: text(&json["kind"]),
            namespace: text(&json["metadata"]["namespace"]),
            name: text(&json["metadata"]["name"]),
            template: fingerprint(template),
        })
    }
}

pub(super) struct Fault {
    pub line: u64,
    /// Its kind and name.
    pub object: String,
    pub field: String,
    pub cause: String,
}

/// `list` has the fields of the enclosing list that have been read so far.
struct Reader<'a, J> {
    list: &'a Value,
    kept: PhantomData<J>,
}

impl<'a, J> Reader<'a, J> {
    fn within(list: &'a Value) -> Self {
        Self { list, kept: PhantomData }
    }
}

impl<'de, J: Kept> Deserialize<'de> for Parsed<J> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Reader::within(&Value::Null).deserialize(deserializer)
    }
}

impl<'de, J: Kept> DeserializeSeed<'de> for Reader<'_, J> {
    type Value = Parsed<J>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Parsed<J>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, J: Kept> Visitor<'de> for Reader<'_, J> {
    type Value = Parsed<J>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any node")
    }

    scalars!(Parsed::Scalar);

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Parsed<J>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = entries.next_element_seed(Reader::within(self.list))? {
            items.push(item);
        }
        Ok(Parsed::Sequence(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Parsed<J>, A::Error> {
        let (mut json, mut items, mut line) = (Value::Object(Default::default()), None, None);
        while let Some(key) = fields.next_key::<Spanned<String>>()? {
            line.get_or_insert(key.referenced.line());
            if key.value == "items" {
                items = Some(fields.next_value_seed(Reader::within(&json))?);
            } else {
                json[key.value] = fields.next_value()?;
            }
        }
        let Some(Parsed::Sequence(mut items)) = items.filter(|_| item_kind(&json).is_some()) else {
            return Ok(read(json, self.list, line.unwrap_or_default()));
        };
        for item in &mut items {
            if let Parsed::Kindless { line, json: text, .. } = item {
                *item = read(text.parse().unwrap_or_default(), &json, *line);
            }
        }
        Ok(Parsed::List(items))
    }
}

fn item_kind(list: &Value) -> Option<&str> {
    list["kind"].as_str()?.strip_suffix("List")
}

fn read<J: Kept>(mut json: Value, list: &Value, line: u64) -> Parsed<J> {
    drop_nulls(&mut json);
    // The API server's own lists state these only once.
    if let Some(kind) = item_kind(list).filter(|it| !it.is_empty())
        && let Some((fields, version)) = json.as_object_mut().zip(list.get("apiVersion"))
    {
        fields.entry("kind").or_insert(kind.into());
        fields.entry("apiVersion").or_insert(version.clone());
    }
    let (Some(api_version), Some(kind)) =
        (json["apiVersion"].as_str(), json["kind"].as_str().filter(|it| !it.is_empty()))
    else {
        let parts = ["apiVersion", "kind", "metadata", "spec"].map(|it| !json[it].is_null());
        let resembles_object = parts.into_iter().filter(|it| *it).count() > 1;
        return Parsed::Kindless { line, json: json.to_string().into(), resembles_object };
    };
    match object(api_version, kind, &json) {
        Ok(Some(mut object)) => {
            object.shrink(&mut VALUES.lock());
            let doubt = placeholder::in_images(&json).map(|what| format!("in an image, {what}"));
            Parsed::Object { line, object, json: J::of(json), doubt }
        }
        Ok(None) if json["sops"].is_object() => Parsed::Encrypted,
        Ok(None) if kind == "ConfigMap" => Parsed::ConfigMap(ConfigMap::of(&json).into()),
        Ok(None) => Parsed::Unused(Foreign::of(&json).map(Box::new)),
        Err((field, mut cause)) => {
            let pointer = format!("/{}", field.replace(['.', '['], "/").replace(']', ""));
            if let Some(what) =
                json.pointer(&pointer).and_then(|it| placeholder::find(it.as_str()?))
            {
                cause = format!("{cause}; {what}");
            }
            let name = json["metadata"]["name"].as_str().unwrap_or_default();
            Parsed::Faulty(Fault { line, object: format!("{kind} {name:?}"), field, cause }.into())
        }
    }
}

/// The error is a field and what is wrong with it.
fn object(api_version: &str, kind: &str, json: &Value) -> Result<Option<Object>, (String, String)> {
    let Some(resource) = Resource::of(api_version, kind) else {
        return kinds::mistake(api_version, kind).map_or(Ok(None), |why| Err(("kind".into(), why)));
    };
    let metadata = &json["metadata"];
    if Resource::WRITTEN.contains(&resource)
        && metadata["name"].as_str().is_none_or(str::is_empty)
        && !metadata["generateName"].is_string()
    {
        return Err(("metadata".into(), "metadata.name is required".into()));
    }
    let mut track = serde_path_to_error::Track::new();
    match Object::read(resource, serde_path_to_error::Deserializer::new(json, &mut track)) {
        Ok(object) => Ok(Some(object)),
        // They only add to what is known, and are not Pitstop's to check.
        Err(_) if Resource::ROUTES.contains(&resource) => Ok(None),
        Err(cause) => Err(match track.path() {
            // A custom workload is read in two steps, and its cause starts with the path.
            path if path.iter().len() == 0 => {
                let cause = cause.to_string();
                (cause.split(':').next().unwrap_or_default().into(), cause)
            }
            path => (path.to_string(), format!("{path}: {cause}")),
        }),
    }
}

/// To Kubernetes a key with no value is no key.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

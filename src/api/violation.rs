use std::{cell::LazyCell, fmt};

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use serde_path_to_error::Segment;

/// Bounds the work that one broken document can cause.
const MOST_REPAIRS: usize = 100;
const UNKNOWN: &str = "unknown field";
const LONGEST_TEXT: usize = 600;

/// A message or a path may quote what a user wrote, which can be megabytes long.
pub fn clipped(text: String) -> String {
    if text.len() <= LONGEST_TEXT {
        return text;
    }
    // The cause comes after the quotation.
    let start = &text[..text.floor_char_boundary(LONGEST_TEXT / 2)];
    format!("{start}…{}", &text[text.ceil_char_boundary(text.len() - LONGEST_TEXT / 2)..])
}

/// From 0 to 1.
pub fn likeness(one: &str, other: &str) -> f64 {
    let [one, other] = [one, other].map(|it| clipped(it.to_lowercase()));
    strsim::jaro_winkler(&one, &other)
}

/// The end of a message about a name that is not among the `known` ones.
pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let best =
        known.map(|it| (likeness(it, name), it)).max_by(|left, right| left.0.total_cmp(&right.0));
    best.map(|(_, it)| format!("; the nearest is {it:?}")).unwrap_or_default()
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Violation {
    pub field: String,
    pub message: String,
}

impl Violation {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: clipped(field.into()), message: clipped(message.into()) }
    }

    /// For the field `name` under `parent`, which has the fields `known`.
    pub fn unknown<'a>(parent: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let name = &clipped(name.into());
        let hint = nearest(name, known);
        let field = if parent.is_empty() { name.into() } else { format!("{parent}.{name}") };
        Self::new(field, format!("{UNKNOWN}{hint}"))
    }

    pub fn is_unknown_field(&self) -> bool {
        self.message.starts_with(UNKNOWN)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

pub struct Lenient<T> {
    pub value: T,
    pub unreadable: Vec<Violation>,
    pub unknown: Vec<Violation>,
}

/// Reads the value at `root`, reporting every unreadable or unknown field and going on without it.
pub fn read_leniently<T: DeserializeOwned + Default + JsonSchema>(
    root: &str,
    mut value: Value,
) -> Lenient<T> {
    let mut violations: Vec<Violation> = Vec::new();
    let schema = LazyCell::new(|| {
        let settings = SchemaSettings::openapi3().with(|it| it.inline_subschemas = true);
        settings.into_generator().into_root_schema_for::<T>().to_value()
    });
    for _ in 0..MOST_REPAIRS {
        let mut unknown = Vec::new();
        let mut note = |path: serde_ignored::Path| {
            if let serde_ignored::Path::Map { parent, key } = path
                && unknown.len() < MOST_REPAIRS
            {
                let (parent, schema) = follow(root, &schema, parent);
                let known = schema["properties"].as_object().into_iter().flat_map(|it| it.keys());
                unknown.push(Violation::unknown(&parent, &key, known.map(String::as_str)));
            }
        };
        let reader = serde_ignored::Deserializer::new(&value, &mut note);
        let error = match serde_path_to_error::deserialize(reader) {
            Ok(value) => return Lenient { value, unreadable: violations, unknown },
            Err(error) => error,
        };
        let path: Vec<&Segment> = error.path().iter().collect();
        let field = if path.is_empty() { root.into() } else { format!("{root}.{}", error.path()) };
        if violations.iter().all(|known| known.field != field) {
            violations.push(Violation::new(field, error.inner().to_string()));
        }
        if blank_out(&mut value, &path).is_none() {
            break;
        }
    }
    Lenient { value: T::default(), unreadable: violations, unknown: Vec::new() }
}

/// A list entry is emptied, not removed, so that its neighbours keep their paths.
fn blank_out(value: &mut Value, path: &[&Segment]) -> Option<()> {
    match path {
        [Segment::Map { key }] => drop(value.as_object_mut()?.remove(key)?),
        [Segment::Seq { index }] => {
            let entry = value.get_mut(index)?;
            let empty = Value::Object(Default::default());
            *entry = if *entry == empty { "".into() } else { empty };
        }
        [Segment::Map { key }, rest @ ..] => blank_out(value.get_mut(key)?, rest)?,
        [Segment::Seq { index }, rest @ ..] => blank_out(value.get_mut(index)?, rest)?,
        _ => return None,
    }
    Some(())
}

/// The path as text, and the schema of what is there.
fn follow<'a>(root: &str, schema: &'a Value, path: &serde_ignored::Path) -> (String, &'a Value) {
    use serde_ignored::Path;
    match path {
        Path::Root => (root.into(), schema),
        Path::Seq { parent, index } => {
            let (at, schema) = follow(root, schema, parent);
            (format!("{at}[{index}]"), &schema["items"])
        }
        Path::Map { parent, key } => {
            let (at, schema) = follow(root, schema, parent);
            (format!("{at}.{key}"), &schema["properties"][key])
        }
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => follow(root, schema, parent),
    }
}

use std::fmt;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use serde_path_to_error::Segment;

/// Bounds the work that one broken document can cause.
const MOST_REPAIRS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Violation {
    pub field: String,
    pub message: String,
}

impl Violation {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

/// Reads the value at `root`, reporting every unreadable or unknown field and going on without it.
pub fn read_leniently<T: DeserializeOwned + Default>(
    root: &str,
    mut value: Value,
) -> (T, Vec<Violation>) {
    let mut violations: Vec<Violation> = Vec::new();
    for _ in 0..MOST_REPAIRS {
        let mut unknown = Vec::new();
        let mut note = |path: serde_ignored::Path| unknown.push(field_path(root, &path));
        let reader = serde_ignored::Deserializer::new(&value, &mut note);
        let error = match serde_path_to_error::deserialize(reader) {
            Ok(read) => {
                violations
                    .extend(unknown.into_iter().map(|at| Violation::new(at, "unknown field")));
                return (read, violations);
            }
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
    (T::default(), violations)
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

fn field_path(root: &str, path: &serde_ignored::Path) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => root.into(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_path(root, parent)),
        Path::Map { parent, key } => format!("{}.{key}", field_path(root, parent)),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => field_path(root, parent),
    }
}

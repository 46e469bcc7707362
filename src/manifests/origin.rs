//! A file's text, and where in it an object or a field is. A field's line is worked out only when it is asked for.

use std::{
    borrow::Cow,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

/// An outline takes ten times the room of its text. In a larger file, an object's first line has to do.
const LARGEST_OUTLINED: usize = 1 << 20;
/// What aliases may add to a file, beyond as much again as it has.
const ALIASED_BYTES: usize = 16 << 20;
const ALIASED_EVENTS: usize = 200_000;

pub(super) struct Source {
    pub name: String,
    /// Within the folder that was given.
    path: PathBuf,
    bytes: Vec<u8>,
    outline: OnceLock<Vec<Spanned<Outline>>>,
}

#[derive(Clone)]
pub struct Origin {
    source: Arc<Source>,
    document: usize,
    /// From the document to the object, through any lists.
    path: String,
    line: Option<u64>,
}

/// The keys and list entries of a node, each with its line.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

impl Source {
    pub fn new(name: String, path: PathBuf, bytes: Vec<u8>) -> Self {
        Self { name, path, bytes, outline: OnceLock::new() }
    }

    pub fn text(&self) -> Cow<'_, str> {
        encoding_rs::UTF_8.decode(&self.bytes).0
    }

    /// Of a text that does not parse. UTF-16 with no byte-order mark has a zero beside each letter.
    pub fn mentions_a_kind(&self) -> bool {
        let text = self.text().replace('\0', "");
        text.lines().any(|it| it.starts_with("kind:"))
            || (text.contains("kind") && text.contains("apiVersion"))
    }

    /// Once it has been parsed, its text is only for finding lines.
    pub fn for_lines(mut self) -> Arc<Self> {
        if self.bytes.len() > LARGEST_OUTLINED {
            self.bytes = Vec::new();
        }
        self.into()
    }

    pub fn malformed_line(&self) -> Option<usize> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&self.bytes);
        if !is_malformed {
            return None;
        }
        Some(text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER))? + 1)
    }

    /// JSON is YAML too.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<Vec<T>, String> {
        let text = self.text();
        let options = serde_saphyr::options! {
            // The limit on depth stays. Those on size would refuse a dump of a large cluster, so they grow with it.
            budget: serde_saphyr::budget! {
                max_documents: usize::MAX,
                max_events: usize::MAX,
                max_nodes: usize::MAX,
                max_total_scalar_bytes: 2 * text.len() + ALIASED_BYTES,
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! {
                max_total_replayed_events: text.len() / 16 + ALIASED_EVENTS,
            },
            // Both as kubectl reads them.
            legacy_octal_numbers: true,
            duplicate_keys: DuplicateKeyPolicy::LastWins,
            // The lines around an error may hold a secret.
            with_snippet: false,
        };
        serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| {
            let cause = error.to_string();
            // The parser has only its text for an error that arises in an alias.
            if ["ScalarBytes", "alias replay limit"].iter().any(|it| cause.contains(it)) {
                return format!("its aliases expand to far more than the file holds ({cause})");
            }
            cause
        })
    }
}

impl Origin {
    pub(super) fn new(source: &Arc<Source>, document: usize) -> Self {
        Self { source: source.clone(), document, path: String::new(), line: None }
    }

    pub(super) fn at(self, line: u64) -> Self {
        Self { line: Some(line), ..self }
    }

    pub(super) fn item(&self, index: usize) -> Self {
        Self { path: format!("{}.items[{index}]", self.path), ..self.clone() }
    }

    /// Its file or kustomize folder, from the folder that was given. Empty if that is the path itself.
    pub fn file(&self) -> &Path {
        &self.source.path
    }

    /// Such as `web.yaml, line 7`. For a field that is absent it is the line of the nearest parent.
    pub fn place(&self, field: &str) -> String {
        let Source { name, bytes, outline, .. } = &*self.source;
        if bytes.is_empty() {
            return self.line.map_or(name.clone(), |line| format!("{name}, line {line}"));
        }
        let documents = outline.get_or_init(|| self.source.parse().unwrap_or_default());
        let Some(root) = documents.get(self.document) else { return name.clone() };
        let path = format!("{}.{field}", self.path);
        let (mut rest, mut line, mut node) = (&*path, root.referenced.line(), &root.value);
        let ends_a_step = |rest: &&str| rest.is_empty() || rest.starts_with(['.', '[']);
        while let Some(found) = node.0.iter().rev().find_map(|(step, line, child)| {
            Some((rest.strip_prefix(&**step).filter(ends_a_step)?, *line, child))
        }) {
            (rest, line, node) = found;
        }
        format!("{name}, line {line}")
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

/// The methods of a visitor that makes the same of every scalar.
macro_rules! scalars {
    ($value:expr) => {
        scalars!($value; visit_unit(), visit_none(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));
    };
    ($value:expr; $($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E: Error>(self $(, _: $kind)?) -> Result<Self::Value, E> { Ok($value) })*
    };
}
pub(super) use scalars;

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any node")
    }

    scalars!(Self::default());

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_element::<Spanned<Self>>()? {
            self.0.push((format!("[{}]", self.0.len()), entry.referenced.line(), entry.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = fields.next_entry::<Spanned<String>, Self>()? {
            self.0.push((format!(".{}", key.value), key.referenced.line(), value));
        }
        Ok(self)
    }
}

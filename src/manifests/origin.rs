//! Where in a file an object, or a field of it, is. Lines are worked out only when one is asked for.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

pub(super) struct Source {
    name: String,
    pub text: String,
    outline: OnceLock<Vec<Spanned<Outline>>>,
}

#[derive(Clone)]
pub struct Origin {
    source: Arc<Source>,
    document: usize,
    /// From the document to the object, through any lists.
    path: String,
}

/// The keys and list entries of a node, each with its line.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

impl Source {
    pub fn new(name: String, text: String) -> Arc<Self> {
        Arc::new(Self { name, text, outline: OnceLock::new() })
    }
}

impl Origin {
    pub(super) fn new(source: &Arc<Source>, document: usize) -> Self {
        Self { source: source.clone(), document, path: String::new() }
    }

    pub(super) fn item(&self, index: usize) -> Self {
        Self { path: format!("{}.items[{index}]", self.path), ..self.clone() }
    }

    /// Such as `web.yaml, line 7`. For a field that is absent it is the line of the nearest parent.
    pub fn place(&self, field: &str) -> String {
        let Source { name, text, outline } = &*self.source;
        let documents = outline.get_or_init(|| super::read::parse(text).unwrap_or_default());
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

macro_rules! leaves {
    ($($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E: Error>(self $(, _: $kind)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any node")
    }

    leaves!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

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

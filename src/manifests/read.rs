//! From paths to Kubernetes objects.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::{
    document::{ConfigMap, Foreign, Kept, Parsed},
    inputs::{self, Input},
    kustomize,
    origin::{Origin, Source},
    placeholder,
    problem::Problem,
};
use crate::snapshot::Object;

const NO_OBJECT: &str = "this is not a Kubernetes object: it needs a kind and an apiVersion";

/// An object of a kind that Pitstop reads. Its JSON is kept only if `J` is `Value`, since that takes ten times its text.
#[derive(Clone)]
pub struct Document<J = ()> {
    pub origin: Origin,
    pub object: Object,
    pub json: J,
}

pub struct Contents<J> {
    pub documents: Vec<Document<J>>,
    pub foreign: Vec<Foreign>,
    pub config_maps: Vec<ConfigMap>,
    /// Of any kind.
    objects: usize,
}

/// Each path is a file, a folder or `-`. `notes` gets what is passed over or doubtful.
pub fn read<J: Kept>(paths: &[PathBuf], notes: &mut Vec<Problem>) -> Result<Contents<J>, Problem> {
    let mut contents = Contents {
        documents: Vec::new(),
        foreign: Vec::new(),
        config_maps: Vec::new(),
        objects: 0,
    };
    for path in paths {
        for input in inputs::find(path, notes)? {
            let source = source(&input, path)?;
            let all = parse(&source);
            let has_no_manifest = match &all {
                Ok(all) => !all.is_empty() && !all.iter().any(Parsed::is_meant_as_object),
                Err(_) => !source.mentions_a_kind(),
            };
            if has_no_manifest && matches!(input, Input::Found(_)) {
                notes.push(Problem::passed_over(&source.name, "it is no manifest"));
                continue;
            }
            let source = source.for_lines();
            for (index, parsed) in all?.into_iter().enumerate() {
                contents.add(Origin::new(&source, index), parsed, notes)?;
            }
        }
    }
    if contents.objects == 0 {
        let paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        return Err(Problem::new(paths.join(", "), "the input holds no object"));
    }
    Ok(contents)
}

/// `root` is the path that was given.
fn source(input: &Input, root: &Path) -> Result<Source, Problem> {
    let text = |error: io::Error| error.to_string();
    let (name, path, bytes) = match input {
        Input::Stdin => {
            let mut bytes = Vec::new();
            let read = io::stdin().read_to_end(&mut bytes);
            ("standard input".into(), root, read.map(|_| bytes).map_err(text))
        }
        Input::Named(file) | Input::Found(file) => {
            (file.display().to_string(), &**file, fs::read(file).map_err(text))
        }
        Input::Kustomize(folder) => {
            let bytes =
                kustomize::build(folder).map_err(|it| Problem::new(folder.display(), it))?;
            (format!("the build of {}", folder.display()), &**folder, Ok(bytes))
        }
    };
    let bytes = bytes.map_err(|cause| Problem::new(&name, cause))?;
    Ok(Source::new(name, path.strip_prefix(root).unwrap_or(Path::new("")).into(), bytes))
}

fn parse<J: Kept>(source: &Source) -> Result<Vec<Parsed<J>>, Problem> {
    let at = |line| format!("{}, line {line}", source.name);
    if let Some(line) = source.malformed_line() {
        let cause = "the text is not UTF-8, nor UTF-16 with a byte-order mark";
        return Err(Problem::new(at(line), cause));
    }
    source.parse().map_err(|cause| {
        let text = source.text();
        let mut lines = (1..).zip(text.lines()).filter(|(_, it)| it.contains("{{"));
        match lines.find_map(|(number, it)| Some((number, placeholder::find(it)?))) {
            Some((line, what)) => Problem::new(
                &source.name,
                format!("{cause}; on line {line}, {what}, so render the file first"),
            ),
            None => Problem::new(&source.name, cause),
        }
    })
}

impl<J> Contents<J> {
    fn add(
        &mut self,
        origin: Origin,
        parsed: Parsed<J>,
        notes: &mut Vec<Problem>,
    ) -> Result<(), Problem> {
        match parsed {
            Parsed::List(items) => {
                let mut items = items.into_iter().enumerate();
                return items
                    .try_for_each(|(index, item)| self.add(origin.item(index), item, notes));
            }
            Parsed::Unused(foreign) => self.foreign.extend(foreign.map(|it| *it)),
            Parsed::ConfigMap(config_map) => self.config_maps.push(*config_map),
            Parsed::Encrypted => {
                notes.push(Problem::passed_over(origin.place(""), "it is encrypted"))
            }
            Parsed::Object { line, object, json, doubt } => {
                let origin = origin.at(line);
                notes.extend(doubt.map(|what| Problem::new(origin.place(""), what)));
                self.documents.push(Document { origin, object, json });
            }
            Parsed::Faulty(fault) => {
                let place = origin.at(fault.line).place(&fault.field);
                return Err(Problem::new(format!("{place} ({})", fault.object), fault.cause));
            }
            Parsed::Kindless { line, .. } => {
                return Err(Problem::new(origin.at(line).place(""), NO_OBJECT));
            }
            Parsed::Sequence(_) | Parsed::Scalar => {
                return Err(Problem::new(origin.place(""), NO_OBJECT));
            }
        }
        self.objects += 1;
        Ok(())
    }
}

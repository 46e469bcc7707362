//! A kustomize folder says nothing until it is built, and only kustomize can do that.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use serde_json::Value;

use super::origin::Source;

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub(super) struct Kustomization {
    /// It is only ever built as a part of others.
    pub is_component: bool,
    /// The canonical paths of the folders and files that it builds on.
    pub parts: Vec<PathBuf>,
}

impl Kustomization {
    /// If the file is one. One that is broken is left for kustomize to explain.
    pub fn read(file: &Path) -> Option<Self> {
        file.file_name().filter(|name| FILE_NAMES.iter().any(|it| it == name))?;
        let source = Source::new(String::new(), file.into(), std::fs::read(file).ok()?);
        let json = source.parse::<Value>().unwrap_or_default().pop().unwrap_or_default();
        // Flux has a resource of that name.
        if json["apiVersion"].as_str().is_some_and(|it| it.contains("fluxcd.io")) {
            return None;
        }
        let lists = ["resources", "bases", "components"].map(|it| json[it].as_array());
        let names = lists.into_iter().flatten().flatten().filter_map(Value::as_str);
        Some(Self {
            is_component: json["kind"] == "Component",
            parts: names.filter_map(|it| file.with_file_name(it).canonicalize().ok()).collect(),
        })
    }
}

/// The error ends with the command to run by hand.
pub(super) fn build(folder: &Path) -> Result<Vec<u8>, String> {
    let run = |program, verb| -> io::Result<Output> {
        // An absolute path is taken for neither an option nor a URL.
        let folder = folder.canonicalize()?;
        Command::new(program).arg(verb).arg(folder).stdin(Stdio::null()).output()
    };
    let output = match run("kubectl", "kustomize") {
        Err(error) if error.kind() == ErrorKind::NotFound => run("kustomize", "build"),
        output => output,
    };
    let why = match output {
        Ok(output) if output.status.success() => return Ok(output.stdout),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => format!("neither kubectl nor kustomize runs: {error}"),
    };
    Err(format!(
        "this kustomize folder could not be built ({why}); give Pitstop the output of `kubectl kustomize {}`",
        folder.display()
    ))
}

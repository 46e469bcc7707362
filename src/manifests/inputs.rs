//! From a path on the command line to the files to read and the folders to build.

use std::{
    collections::{BTreeMap, HashSet},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use super::{kustomize::Kustomization, problem::Problem};

pub(super) enum Input {
    Stdin,
    /// It has to be a manifest.
    Named(PathBuf),
    /// It is passed over if it is no manifest.
    Found(PathBuf),
    Kustomize(PathBuf),
}

/// `notes` gets what is passed over.
pub(super) fn find(path: &Path, notes: &mut Vec<Problem>) -> Result<Vec<Input>, Problem> {
    if path == Path::new("-") {
        return Ok(vec![Input::Stdin]);
    }
    if !path.is_dir() {
        let folder = Kustomization::read(path).map(|_| path.with_file_name("."));
        return Ok(vec![folder.map_or(Input::Named(path.into()), Input::Kustomize)]);
    }
    let files = files_in(path, notes)?;
    let kustomizations: BTreeMap<_, _> =
        files.iter().filter_map(|it| Some((it.parent()?, Kustomization::read(it)?))).collect();
    let parts = HashSet::<&PathBuf>::from_iter(kustomizations.values().flat_map(|it| &it.parts));
    let mut inputs = Vec::new();
    for (&folder, kustomization) in &kustomizations {
        // A base is judged through the overlays that build on it.
        if folder != path && folder.canonicalize().is_ok_and(|it| parts.contains(&it)) {
            continue;
        }
        if kustomization.is_component && folder != path {
            notes.push(Problem::passed_over(folder.display(), "it is an unused component"));
        } else {
            inputs.push(Input::Kustomize(folder.into()));
        }
    }
    let is_manifest = |file: &&PathBuf| {
        let extension = file.extension().unwrap_or_default();
        ["yaml", "yml", "json"].iter().any(|it| extension.eq_ignore_ascii_case(it))
            && !file.ancestors().any(|it| kustomizations.contains_key(it))
    };
    inputs.extend(files.iter().filter(is_manifest).cloned().map(Input::Found));
    if inputs.is_empty() {
        return Err(Problem::new(path.display(), "the folder holds no .yaml, .yml or .json file"));
    }
    Ok(inputs)
}

fn files_in(folder: &Path, notes: &mut Vec<Problem>) -> Result<Vec<PathBuf>, Problem> {
    let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in walk.filter_entry(|it| it.depth() == 0 || it.file_name() != ".git") {
        let error = match entry {
            Ok(entry) => {
                files.extend(entry.file_type().is_file().then(|| entry.into_path()));
                continue;
            }
            Err(error) => error,
        };
        let place = error.path().unwrap_or(folder).display();
        match error.io_error() {
            None => notes.push(Problem::passed_over(place, "it links to a folder above it")),
            Some(cause) if cause.kind() == ErrorKind::NotFound => {
                notes.push(Problem::passed_over(place, "it links to nothing"))
            }
            Some(cause) => return Err(Problem::new(place, cause)),
        }
    }
    Ok(files)
}

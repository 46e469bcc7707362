//! The project's Markdown, and the manifests in it. The cluster's tests use this too.

use std::path::PathBuf;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use serde_json::{Value, json};

fn files(root: &str) -> impl Iterator<Item = PathBuf> + use<> {
    walkdir::WalkDir::new(root)
        .into_iter()
        .map(|it| it.unwrap().into_path())
        .filter(|it| it.is_file())
}

fn read(path: PathBuf) -> (PathBuf, String) {
    let text = std::fs::read_to_string(&path).unwrap();
    (path, text)
}

pub fn pages() -> Vec<(PathBuf, String)> {
    let all = ["README.md", "CHANGELOG.md", "docs", "certs", "tests"].into_iter().flat_map(files);
    all.filter(|it| it.extension().is_some_and(|it| it == "md")).map(read).collect()
}

/// Each fenced block's language and text.
pub fn blocks(page: &str) -> Vec<(String, String)> {
    let (mut events, mut all) = (Parser::new(page), Vec::new());
    while let Some(event) = events.next() {
        if let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) = event
            && let Some(Event::Text(text)) = events.next()
        {
            all.push((language.to_string(), text.to_string()));
        }
    }
    all
}

/// Those of the pages and of `examples`, each with its file.
pub fn manifests() -> Vec<(PathBuf, String)> {
    // The first is a dump, with pods and their status, and the second a chart.
    let is_manifest = |it: &PathBuf| {
        !it.starts_with("examples/standalone")
            && (!it.starts_with("examples/nginx") || it.ends_with("policy.yaml"))
    };
    let mut all = Vec::from_iter(files("examples").filter(is_manifest).map(read));
    for (path, page) in pages() {
        for (language, text) in blocks(&page) {
            let in_script = text.split_once("<<YAML\n").and_then(|it| it.1.split_once("YAML\n"));
            let yaml = in_script.map(|it| it.0).or((language == "yaml").then_some(&text));
            all.extend(yaml.map(|it| (path.clone(), whole(it))));
        }
    }
    all
}

/// A block with no kind is part of a policy's spec.
fn whole(yaml: &str) -> String {
    let mut block: Value = serde_saphyr::from_str(yaml).unwrap();
    if block["kind"].is_null() {
        block["targetRef"] = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        block = json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": "UpgradePolicy", "metadata": {"name": "web"}, "spec": block});
    }
    block.to_string()
}

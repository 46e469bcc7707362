//! Comparing two templates looks each of some parts up among others, so their numbers are bounded.

use serde_json::Value;

use super::Difference;
use crate::template::{Template, entries};

pub fn is_too_large(template: &Template) -> bool {
    excess(template).is_some()
}

/// What the template has too many of, far beyond any real pod's needs.
pub(super) fn excess(template: &Template) -> Option<Difference> {
    let (metadata, spec) = (&template.json()["metadata"], &template.json()["spec"]);
    let keys = |map: &str| metadata[map].as_object().map_or(0, |it| it.len());
    let containers = || entries(&spec["containers"]).iter().chain(entries(&spec["initContainers"]));
    let sources = || {
        let volumes = entries(&spec["volumes"]).iter();
        volumes.flat_map(|it| entries(&it["projected"]["sources"]).iter().chain([it]))
    };
    let name = |container: &Value| container["name"].as_str().map_or(0, str::len);
    let mounts = |container: &Value| entries(&container["volumeMounts"]).len();
    let files = |source: &Value| entries(&source["downwardAPI"]["items"]).len();
    let parts = [
        ("metadata", "labels and annotations", keys("labels") + keys("annotations"), 1000),
        ("spec", "containers", containers().count(), 100),
        ("spec", "bytes in a container's name", containers().map(name).max().unwrap_or(0), 253),
        ("spec", "volume mounts", containers().map(mounts).sum(), 1000),
        ("spec", "volumes and their sources", sources().count(), 1000),
        ("spec", "downward API files", sources().map(files).sum(), 100),
    ];
    let (path, what, _, most) = parts.into_iter().find(|(.., count, most)| count > most)?;
    Some(Difference::new(path, format!("has over {most} {what}, more than Pitstop compares")))
}

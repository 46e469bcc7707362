//! The page of the docs that lists each resource's fields, in the words of `kubectl explain`.

use serde_json::{Map, Value, json};

const INTRODUCTION: &str = "<!-- Generated from src/api by: UPDATE_CRDS=1 cargo test --lib crds -->
# Fields

Each resource has the `apiVersion` `pitstop.dev/v1alpha1`. `kubectl explain upgradepolicy.spec.drain` gives the same descriptions. \
An entry of `status.workloads` also has the fields of `status` that describe a rollout.
";

/// Kubernetes' own types, and what Pitstop stores for itself.
const NOT_EXPANDED: [&str; 16] = [
    "completed",
    "conditions",
    "env",
    "history",
    "imagePullSecrets",
    "matchSelector",
    "namespaceSelector",
    "notices",
    "pulls",
    "resources",
    "selector",
    "stage",
    "turns",
    "volumes",
    "withheld",
    "workloadSelector",
];

struct Row {
    path: String,
    kind: String,
    description: String,
}

fn kind(field: &Value) -> String {
    if let Some(values) = field["enum"].as_array() {
        let names = values.iter().filter_map(Value::as_str).map(|it| format!("`{it}`"));
        return Vec::from_iter(names).join(", ");
    }
    match field["type"].as_str() {
        Some("array") => "list".into(),
        Some(other) => other.into(),
        None => "integer or string".into(),
    }
}

/// `expanded` has the objects whose fields are listed already, with their paths.
fn rows<'a>(prefix: &str, object: &'a Value, expanded: &mut Vec<(&'a Value, String)>) -> Vec<Row> {
    let mut all = Vec::new();
    for (name, field) in object["properties"].as_object().into_iter().flatten() {
        let (path, entry) = (format!("{prefix}{name}"), field.get("items").unwrap_or(field));
        let words = Vec::from_iter(field["description"].as_str().unwrap().split_whitespace());
        let (mut description, mut own) = (words.join(" "), Vec::new());
        let is_expanded =
            !NOT_EXPANDED.contains(&&**name) && !description.starts_with("As in a pod");
        if let Some(properties) = entry.get("properties").filter(|_| is_expanded) {
            if let Some((_, first)) = expanded.iter().find(|it| it.0 == properties) {
                description += &format!(" Its fields are those of `{first}`.");
            } else {
                expanded.push((properties, path.clone()));
                own = rows(
                    &format!("{path}{}.", if entry == field { "" } else { "[]" }),
                    entry,
                    expanded,
                );
            }
        }
        all.push(Row { path, kind: kind(field), description });
        all.extend(own);
    }
    all
}

fn table(part: &str, object: &Value) -> String {
    let mut text = format!("\n| Field of `{part}` | Type | Description |\n|---|---|---|\n");
    let all = rows("", object, &mut Vec::new());
    for Row { path, kind, description } in &all {
        let is_repeated = all.iter().any(|it| {
            *path == format!("workloads[].{}", it.path) && description.starts_with(&it.description)
        });
        if !is_repeated {
            text += &format!("| `{path}` | {kind} | {description} |\n");
        }
    }
    text
}

/// Only names the fields that `common` has too.
fn table_beside(part: &str, object: &Value, common: &Value) -> String {
    let fields = object["properties"].as_object().unwrap().clone().into_iter();
    let (same, mut own): (Map<_, _>, Map<_, _>) =
        fields.partition(|(name, field)| common["properties"][name] == *field);
    for (name, field) in &mut own {
        if field["properties"] == common["properties"][name]["properties"] {
            field.as_object_mut().unwrap().remove("properties");
        }
    }
    let mut text = table(part, &json!({"properties": own}));
    if !same.is_empty() {
        let names = Vec::from_iter(same.keys().map(|it| format!("`{it}`"))).join(", ");
        text += &format!("\nIt also has an UpgradePolicy's {names}.\n");
    }
    text
}

/// For the schemas of UpgradePolicy, ClusterUpgradePolicy and SidecarUpgrade.
pub fn page([policy, cluster_policy, sidecar]: &[Value; 3]) -> String {
    let (mut text, parts) = (format!("{INTRODUCTION}\n## UpgradePolicy\n"), ["spec", "status"]);
    text.extend(parts.map(|it| table(it, &policy["properties"][it])));
    for (name, schema) in [("ClusterUpgradePolicy", cluster_policy), ("SidecarUpgrade", sidecar)] {
        text += &format!("\n## {name}\n");
        text.extend(
            parts.map(|it| table_beside(it, &schema["properties"][it], &policy["properties"][it])),
        );
    }
    text
}

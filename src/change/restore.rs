//! Turns a pod that is being created from one template into a pod of another, and keeps what admission has added.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Change;
use crate::template::{Template, items};

/// Admission derives nothing from these, as it does a priority from its class.
const RESTORABLE: [&str; 4] =
    ["spec.containers", "spec.initContainers", "spec.volumes", "metadata.annotations"];

impl Change {
    /// Whether [`restored`] undoes it.
    pub fn can_be_restored(&self) -> bool {
        self.reasons.iter().all(|it| RESTORABLE.iter().any(|path| it.path.starts_with(path)))
    }
}

/// `pod` was made from `given`.
pub fn restored(pod: &Value, given: &Template, wanted: &Template) -> Value {
    let (given, wanted, mut restored) = (given.json(), wanted.json(), pod.clone());
    let parts = [
        ("metadata", &["labels", "annotations"][..]),
        ("spec", &["containers", "initContainers", "volumes"]),
    ];
    for (part, fields) in parts {
        let Some(own) = restored.get_mut(part).and_then(Value::as_object_mut) else { continue };
        for &field in fields {
            match merge(field, &pod[part][field], &given[part][field], &wanted[part][field]) {
                Value::Null => own.remove(field),
                value => own.insert(field.into(), value),
            };
        }
    }
    restored
}

/// `Null` stands for absent.
fn merge(field: &str, own: &Value, given: &Value, wanted: &Value) -> Value {
    if given == wanted {
        return own.clone();
    }
    let key = match field {
        _ if own == given => return wanted.clone(),
        "containers" | "initContainers" | "volumes" | "env" => "name",
        "volumeMounts" => "mountPath",
        "labels" | "annotations" | "container" if own.is_object() => {
            let mut fields = own.as_object().cloned().unwrap_or_default();
            let sides = [given, wanted].into_iter().filter_map(Value::as_object);
            for name in sides.flat_map(|it| it.keys()) {
                fields.insert(name.clone(), merge(name, &own[name], &given[name], &wanted[name]));
            }
            fields.retain(|_, value| !value.is_null());
            return fields.into();
        }
        _ => return wanted.clone(),
    };
    let by_key = |list| items(list).map(|it| (it[key].as_str(), it)).collect();
    let [owns, givens, wanteds]: [BTreeMap<_, _>; 3] = [own, given, wanted].map(by_key);
    let is_added = |it: &&Value| {
        !givens.contains_key(&it[key].as_str()) && !wanteds.contains_key(&it[key].as_str())
    };
    let entry = if field.ends_with("ontainers") { "container" } else { "" };
    let merged = items(wanted).map(|it| {
        match owns.get(&it[key].as_str()).zip(givens.get(&it[key].as_str())) {
            Some((own, given)) => merge(entry, own, given, it),
            None => it.clone(),
        }
    });
    // An injected init container may have to stay first.
    let first = items(own).take_while(is_added).cloned();
    let last = items(own).skip_while(is_added).filter(is_added).cloned();
    json!(Vec::from_iter(first.chain(merged).chain(last)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_admission_has_added_stays() {
        let pod = |init: Value, app: Value, volumes: Value| json!({"metadata": {}, "spec": {"initContainers": init, "containers": [app], "volumes": volumes}});
        let variable = |name| json!({"name": name, "value": "1"});
        let volume = |name, source| json!({"name": name, "configMap": {"name": source}});
        let (mesh, setup) =
            (json!({"name": "mesh"}), |image| json!({"name": "setup", "image": image}));
        let wanted = pod(
            json!([setup("v1")]),
            json!({"name": "app", "env": [variable("OLD")], "resources": {"limits": {"cpu": 1}}}),
            json!([volume("config", "a")]),
        );
        let given = pod(
            json!([setup("v2")]),
            json!({"name": "app", "args": ["-x"], "env": [variable("NEW")], "resources": {"limits": {"cpu": 2}}}),
            json!([volume("config", "b")]),
        );
        let defaulted = json!({"limits": {"cpu": 2}, "requests": {"cpu": 2}});
        let admitted = pod(
            json!([mesh, setup("v2")]),
            json!({"name": "app", "args": ["-x"], "env": [variable("NEW"), variable("ROLE")], "resources": defaulted, "tty": true}),
            json!([volume("config", "b"), volume("token", "t")]),
        );
        let expected = pod(
            json!([mesh, setup("v1")]),
            json!({"name": "app", "env": [variable("OLD"), variable("ROLE")], "resources": {"limits": {"cpu": 1}}, "tty": true}),
            json!([volume("config", "a"), volume("token", "t")]),
        );
        assert_eq!(restored(&admitted, &Template::new(given), &Template::new(wanted)), expected);
    }
}

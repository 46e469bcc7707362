//! Turns a pod that is being created from one template into a pod of another, and keeps what admission has added.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Change;
use crate::{
    template::{Template, items},
    view::Kind,
};

/// What admission derives from a field. It runs again after a webhook's patch.
const DERIVED: [(&str, &[&str]); 3] = [
    ("priorityClassName", &["priority", "preemptionPolicy"]),
    ("runtimeClassName", &["overhead", "nodeSelector", "tolerations"]),
    ("serviceAccountName", &["imagePullSecrets"]),
];
const TOKEN_VOLUME: &str = "kube-api-access-";

/// The pod's controller adds to these for its ordinal or its node, or picks the nodes by them.
fn set_by_controller(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::DaemonSet => &[
            "affinity",
            "hostNetwork",
            "nodeName",
            "nodeSelector",
            "runtimeClassName",
            "tolerations",
        ],
        _ => &["hostname", "subdomain"],
    }
}

impl Change {
    /// Whether [`restored`] undoes all of it.
    pub fn can_be_restored(&self, kind: Kind) -> bool {
        let mut fields = self.reasons.iter().filter_map(|it| it.path.strip_prefix("spec."));
        !fields.any(|path| set_by_controller(kind).iter().any(|field| path.starts_with(field)))
    }
}

/// `pod` was made from `given`.
pub fn restored(pod: &Value, given: &Template, wanted: &Template) -> Value {
    let (given, wanted, mut restored) = (given.json(), wanted.json(), pod.clone());
    let differs = |field: &str| given["spec"][field] != wanted["spec"][field];
    let mut set = |part: &str, field: &str, value: Value| {
        if let Some(own) = restored.get_mut(part).and_then(Value::as_object_mut) {
            if value.is_null() {
                own.remove(field)
            } else {
                own.insert(field.into(), value)
            };
        }
    };
    let specs = [given, wanted].map(|it| it["spec"].as_object()).into_iter().flatten();
    let fields = specs.flat_map(|it| it.keys()).map(|field| ("spec", field.as_str()));
    for (part, field) in
        fields.chain(["labels", "annotations", "finalizers"].map(|it| ("metadata", it)))
    {
        set(
            part,
            field,
            merge(field, &pod[part][field], &given[part][field], &wanted[part][field]),
        );
    }
    for field in DERIVED.into_iter().filter(|(from, _)| differs(from)).flat_map(|(_, it)| it) {
        set("spec", field, wanted["spec"][field].clone());
    }
    if differs("serviceAccountName") || differs("automountServiceAccountToken") {
        restored.get_mut("spec").into_iter().for_each(remove_token);
    }
    restored
}

/// Admission mounts one again if the other ServiceAccount is to have it.
fn remove_token(spec: &mut Value) {
    let remove_from = |owner: &mut Value, list| {
        if let Some(list) = owner.get_mut(list).and_then(Value::as_array_mut) {
            list.retain(|it| !it["name"].as_str().is_some_and(|it| it.starts_with(TOKEN_VOLUME)));
        }
    };
    remove_from(spec, "volumes");
    for list in ["containers", "initContainers"] {
        let containers = spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        containers.for_each(|it| remove_from(it, "volumeMounts"));
    }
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

    #[test]
    fn what_admission_derived_from_the_newer_template_goes() {
        let template = |name: &str| {
            let spec = json!({"serviceAccountName": name, "priorityClassName": name, "nodeSelector": {"pool": name}});
            Template::new(json!({"spec": spec}))
        };
        let token = json!([{"name": "kube-api-access-x"}]);
        let admitted = json!({"spec": {
            "serviceAccountName": "new", "priorityClassName": "new", "nodeSelector": {"pool": "new"},
            "priority": 7, "imagePullSecrets": [{"name": "new"}], "volumes": token, "containers": [{"volumeMounts": token}],
        }});
        let expected = json!({"spec": {
            "serviceAccountName": "old", "priorityClassName": "old", "nodeSelector": {"pool": "old"},
            "volumes": [], "containers": [{"volumeMounts": []}],
        }});
        assert_eq!(restored(&admitted, &template("new"), &template("old")), expected);
    }
}

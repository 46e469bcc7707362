//! The objects that Pitstop derives from stored ones: a Deployment's ReplicaSet, and an init container's ephemeral
//! twin. The chart's admission policies admit only these shapes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{api::marks, template::fingerprint, view::prepared_from};

/// All that an ephemeral container may have of another's fields.
const EPHEMERAL_FIELDS: [&str; 11] = [
    "image",
    "imagePullPolicy",
    "command",
    "args",
    "workingDir",
    "env",
    "envFrom",
    "volumeMounts",
    "volumeDevices",
    "securityContext",
    "terminationMessagePolicy",
];

/// Its controller takes any set with an equal template for its own, and numbers it.
pub(super) fn replica_set(deployment: &Value) -> Value {
    let (metadata, mut spec) = (&deployment["metadata"], deployment["spec"].clone());
    let hash = fingerprint(&json!([spec["template"], metadata["uid"]]));
    spec["template"]["metadata"]["labels"][marks::TEMPLATE_HASH] = hash.as_str().into();
    spec["selector"]["matchLabels"][marks::TEMPLATE_HASH] = hash.as_str().into();
    let owner = metadata["name"].as_str().unwrap_or_default();
    let stem = &owner[..owner.floor_char_boundary(252 - hash.len())];
    json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {
            "name": format!("{stem}-{hash}"),
            "labels": spec["template"]["metadata"]["labels"],
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": owner, "uid": metadata["uid"], "controller": true, "blockOwnerDeletion": true}],
        },
        "spec": {"replicas": 0, "minReadySeconds": spec["minReadySeconds"], "selector": spec["selector"], "template": spec["template"]},
    })
}

/// From the pod's own init container, so that it has whatever other webhooks gave that. The annotations keep the old
/// values for now, so the new ones are written out.
pub(super) fn rerun(
    init: &Value,
    name: &str,
    image: Option<&str>,
    values: &BTreeMap<String, String>,
) -> Value {
    let kept = EPHEMERAL_FIELDS.iter().filter_map(|field| Some((*field, init.get(field)?.clone())));
    let mut container = Value::from_iter(kept.chain([("name", name.into())]));
    if let Some(image) = image {
        container["image"] = image.into();
    }
    for variable in container.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(value) = prepared_from(&variable["valueFrom"]).and_then(|key| values.get(key)) {
            *variable = json!({"name": variable["name"], "value": value});
        }
    }
    container
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::template::Slot;

    #[test]
    fn a_rerun_has_the_new_image_and_values_and_no_resources() {
        let slots = [Slot::Env("TO".into()), Slot::Args(0)];
        let env = slots.each_ref().map(|slot| slot.reference(&slot.annotation("migrate")));
        let init = json!({"name": "migrate", "image": "app:1", "args": ["$(PITSTOP_ARGS_0)"], "env": env, "resources": {"limits": {"cpu": 1}}});
        let values = [(slots[0].annotation("migrate"), "2".into())].into();
        let expected = json!({"name": "run", "image": "app:2", "args": init["args"], "env": [{"name": "TO", "value": "2"}, env[1]]});
        assert_eq!(rerun(&init, "run", Some("app:2"), &values), expected);
    }
}

//! The objects that Pitstop derives from stored ones: a Deployment's ReplicaSet, and an init container's ephemeral
//! twin. The chart's admission policies admit only these shapes.

use serde_json::{Value, json};

use crate::{api::marks, template::fingerprint};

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

/// From the pod's own init container, so that it has whatever other webhooks gave that.
pub(super) fn rerun(init: &Value, name: &str, image: Option<&str>) -> Value {
    let kept = EPHEMERAL_FIELDS.iter().filter_map(|field| Some((*field, init.get(field)?.clone())));
    let mut container = Value::from_iter(kept.chain([("name", name.into())]));
    if let Some(image) = image {
        container["image"] = image.into();
    }
    container
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rerun_has_the_new_image_and_no_resources() {
        let env = json!([{"configMapRef": {"name": "copy"}}]);
        let init = json!({"name": "migrate", "image": "app:1", "envFrom": env, "resources": {"limits": {"cpu": 1}}});
        let expected = json!({"name": "run", "image": "app:2", "envFrom": env});
        assert_eq!(rerun(&init, "run", Some("app:2")), expected);
    }
}

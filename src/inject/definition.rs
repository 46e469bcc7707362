//! An injected container's definition, and what of it a running pod cannot be given.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    api::SidecarContainer,
    template::fingerprint,
    view::{Injected, Pod},
};

/// The fields of `inject` that are not a container's.
const OURS: [&str; 6] =
    ["podAnnotations", "position", "shareVolumeMounts", "copyEnv", "volumes", "imagePullSecrets"];

/// As it goes into a pod, but for what it shares with the pod's own containers.
pub(super) fn manifest(container: &SidecarContainer) -> Value {
    let mut manifest = json!(container.inject);
    json_patch::merge(
        &mut manifest,
        &json!(SidecarContainer { inject: None, ..container.clone() }),
    );
    json_patch::merge(&mut manifest, &OURS.into_iter().map(|it| (it, Value::Null)).collect());
    manifest
}

/// By field. The pod itself shows its image, resources and values, but not which of them were asked for.
pub fn digests(container: &SidecarContainer) -> BTreeMap<String, String> {
    let mut fields = json!(container.inject).as_object().cloned().unwrap_or_default();
    // It says nothing of how the container runs.
    fields.remove("position");
    let names = BTreeSet::from_iter(container.env.iter().map(|it| &it.name));
    fields.extend((!names.is_empty()).then(|| ("env".into(), json!(names))));
    fields.extend(container.args.as_ref().map(|_| ("args".into(), true.into())));
    fields.into_iter().map(|(field, value)| (field, fingerprint(&value))).collect()
}

/// The digests of each injected container of one version.
pub struct Definitions<'a>(BTreeMap<&'a str, BTreeMap<String, String>>);

impl<'a> Definitions<'a> {
    pub fn of(version: &'a [SidecarContainer]) -> Self {
        Self(
            version
                .iter()
                .filter(|it| it.inject.is_some())
                .map(|it| (&*it.name, digests(it)))
                .collect(),
        )
    }

    /// The path of the first field that the pod was injected otherwise with. One that has the container from
    /// elsewhere has no such field.
    pub fn first_difference<'c>(
        &self,
        pod: &Pod,
        mut claimed: impl Iterator<Item = &'c SidecarContainer>,
    ) -> Option<String> {
        if self.0.is_empty() {
            return None;
        }
        let injected = pod.injections();
        claimed.find_map(|SidecarContainer { name, .. }| {
            let (wanted, Injected::With(has)) = (self.0.get(&**name)?, injected.get(name)?) else {
                return None;
            };
            let field =
                wanted.keys().chain(has.keys()).find(|it| wanted.get(*it) != has.get(*it))?;
            Some(match &**field {
                "volumes" | "imagePullSecrets" => format!("spec.{field}"),
                "podAnnotations" => "metadata.annotations".into(),
                _ => format!("spec.{}[{name}].{field}", pod.container(name)?.role.list()),
            })
        })
    }
}

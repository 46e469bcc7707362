//! The few parts of a pod's spec, besides images and resources, that decide how a change reaches it. A cache has no
//! room for whole specs.

use arcstr::ArcStr;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{pod::ConfigurationUse, settings::Variable};
use crate::template::{Role, TOKEN_VOLUME, drop_absent};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Volume {
    name: String,
    config_map: Option<IgnoredAny>,
    secret: Option<IgnoredAny>,
    #[serde(rename = "downwardAPI")]
    downward_api: Files,
    empty_dir: Value,
    projected: Projection,
}

/// Each source has the fields of a volume of its kind.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Projection {
    sources: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Files {
    items: Vec<File>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct File {
    path: String,
    resource_field_ref: Value,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Mount {
    name: String,
    sub_path: String,
    sub_path_expr: String,
}

impl Volume {
    fn sources(&self) -> impl Iterator<Item = &Self> {
        self.projected.sources.iter().chain([self])
    }

    fn resource_files(&self) -> impl Iterator<Item = &File> {
        let files = self.sources().flat_map(|it| &it.downward_api.items);
        files.filter(|it| it.resource_field_ref.is_object())
    }

    fn holds_configuration(&self) -> bool {
        !self.name.starts_with(TOKEN_VOLUME)
            && self.sources().any(|it| it.config_map.is_some() || it.secret.is_some())
    }
}

/// A pod's volumes, by name.
pub struct Volumes(Vec<Volume>);

impl Volumes {
    pub fn new(mut volumes: Vec<Volume>) -> Self {
        volumes.retain(|it| {
            it.holds_configuration()
                || it.resource_files().next().is_some()
                || it.empty_dir["medium"] == "Memory"
        });
        volumes.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Self(volumes)
    }

    fn of(&self, mount: &Mount) -> Option<&Volume> {
        self.0.binary_search_by(|it| it.name.cmp(&mount.name)).ok().map(|index| &self.0[index])
    }

    pub fn pod_outline(&self, resources: Value, os: Value) -> Option<ArcStr> {
        let volumes = Vec::from_iter(self.0.iter().filter_map(|it| {
            let files = Vec::from_iter(it.resource_files());
            (!files.is_empty() || it.empty_dir.is_object())
                .then(|| json!({"name": it.name, "emptyDir": it.empty_dir, "downwardAPI": {"items": files}}))
        }));
        let is_plain = volumes.is_empty() && resources.is_null() && os.is_null();
        (!is_plain).then(|| text(json!({"volumes": volumes, "resources": resources, "os": os})))
    }

    /// `policies` are the container's own for restarts and resizes, by field.
    pub fn container_outline(
        &self,
        policies: [(&str, Value); 3],
        env: &[Variable],
        mounts: &[Mount],
    ) -> Option<ArcStr> {
        let env = Vec::from_iter(env.iter().filter_map(|it| {
            Some(json!({"name": it.name, "valueFrom": {"resourceFieldRef": it.value_from.get("resourceFieldRef")?}}))
        }));
        let shows_resources =
            |it: &&Mount| self.of(it).is_some_and(|it| it.resource_files().next().is_some());
        let mounts = Vec::from_iter(mounts.iter().filter(shows_resources));
        if env.is_empty() && mounts.is_empty() && policies.iter().all(|(_, it)| it.is_null()) {
            return None;
        }
        Some(text(
            policies
                .into_iter()
                .chain([("env", json!(env)), ("volumeMounts", json!(mounts))])
                .collect(),
        ))
    }

    pub fn configuration_use(
        &self,
        role: Role,
        has_env_from: bool,
        env: &[Variable],
        mounts: &[Mount],
    ) -> ConfigurationUse {
        let is_reference = |it: &Variable| {
            ["configMapKeyRef", "secretKeyRef"].iter().any(|kind| it.value_from[kind].is_object())
                && !it.reads_a_copy()
        };
        let mounts =
            || mounts.iter().filter(|it| self.of(it).is_some_and(Volume::holds_configuration));
        let is_read_once = |it: &Mount| {
            role == Role::Init || !it.sub_path.is_empty() || !it.sub_path_expr.is_empty()
        };
        if has_env_from || env.iter().any(is_reference) || mounts().any(is_read_once) {
            ConfigurationUse::AtStart
        } else if mounts().next().is_some() {
            ConfigurationUse::Mounted
        } else {
            ConfigurationUse::None
        }
    }
}

fn text(mut json: Value) -> ArcStr {
    drop_absent(&mut json);
    json.to_string().into()
}

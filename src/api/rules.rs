use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// Says how to treat the differences in one part of the pod template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ChangeRule {
    /// The containers that the rule covers; * is all of them.
    #[serde(skip_serializing_if = "is_default")]
    pub containers: Vec<String>,
    /// The init containers and native sidecars that the rule covers; * is all of them.
    #[serde(skip_serializing_if = "is_default")]
    pub init_containers: Vec<String>,
    /// A dotted path: in each of those containers (env), or with none named in the template (metadata.labels).
    /// A Rerun rule has none.
    #[serde(skip_serializing_if = "is_default")]
    pub field: String,
    /// Narrows a list or a map to the entries with these names.
    #[serde(skip_serializing_if = "is_default")]
    pub names: Vec<String>,
    /// Narrows a list or a map to the entries whose names start like this.
    #[serde(skip_serializing_if = "is_default")]
    pub prefixes: Vec<String>,
    /// Narrows the rule to one kind of difference.
    #[serde(skip_serializing_if = "is_default")]
    pub only: Option<Only>,
    /// Applies the rule only where this holds both before and after the change.
    #[serde(skip_serializing_if = "is_default")]
    pub when: Option<When>,
    /// Required. Silent (only new pods get it), Recreate, InPlace (labels and annotations), Restart (annotations, env, command
    /// and args), Rerun (named init containers) or Reload (command, args or env).
    #[serde(skip_serializing_if = "is_default")]
    pub treat_as: Option<Treatment>,
    /// How the new value reaches a running pod. Required with treatAs Reload.
    #[serde(skip_serializing_if = "is_default")]
    pub reload: Option<ReloadRule>,
    /// With treatAs Restart for annotations, which containers restart.
    #[serde(skip_serializing_if = "is_default")]
    pub restart: Option<RestartRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RestartRule {
    /// Containers and native sidecars, by name. By default every regular container.
    #[serde(skip_serializing_if = "is_default")]
    pub containers: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Only {
    Reordered,
    Removed,
    EmptyOrAbsent,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct When {
    /// A dotted path from the same place as the rule's own. A number picks an entry of a list.
    #[serde(skip_serializing_if = "is_default")]
    pub field: String,
    /// The value that it must have, both before and after.
    #[serde(skip_serializing_if = "is_default")]
    pub equals: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Treatment {
    Silent,
    InPlace,
    Reload,
    Restart,
    Rerun,
    Recreate,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReloadRule {
    /// The value goes to the pod annotation reload.pitstop.dev/NAME.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// Also sends the value to the pod, as the body of a request.
    #[serde(skip_serializing_if = "is_default")]
    pub http: Option<ReloadRequest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReloadRequest {
    /// The name or number of a port that the container declares.
    #[serde(skip_serializing_if = "is_default")]
    pub port: Option<k8s_openapi::apimachinery::pkg::util::intstr::IntOrString>,
    /// Starts with a slash.
    #[serde(skip_serializing_if = "is_default")]
    pub path: String,
    /// POST by default.
    #[serde(skip_serializing_if = "is_default")]
    pub method: HttpMethod,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum HttpMethod {
    #[default]
    Post,
    Put,
}

impl ChangeRule {
    pub fn narrows(&self) -> bool {
        !self.names.is_empty() || !self.prefixes.is_empty()
    }

    pub fn selects(&self, name: &str) -> bool {
        !self.narrows()
            || self.names.iter().any(|wanted| wanted == name)
            || self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// It lets some container's values change in place.
    pub fn prepares(&self) -> bool {
        self.treat_as == Some(Treatment::Restart) && !self.field.starts_with("metadata.")
    }
}

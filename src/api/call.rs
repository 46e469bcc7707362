//! The two ways to ask a pod something: a command and an HTTP request.

use std::fmt;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Probe {
    /// Succeeds by exit code 0. It needs the chart's value rights.exec.
    #[serde(skip_serializing_if = "is_default")]
    pub exec: Option<Exec>,
    /// Succeeds by a 2xx from the pod.
    #[serde(skip_serializing_if = "is_default")]
    pub http_get: Option<HttpGet>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Exec {
    /// The first regular container by default.
    #[serde(skip_serializing_if = "is_default")]
    pub container: Option<String>,
    /// The program and its arguments. No shell reads them.
    #[serde(skip_serializing_if = "is_default")]
    pub command: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HttpGet {
    /// The name or number of a port that one of the pod's containers declares.
    #[serde(skip_serializing_if = "is_default")]
    pub port: Option<IntOrString>,
    /// Starts with a slash.
    #[serde(skip_serializing_if = "is_default")]
    pub path: String,
    /// HTTP by default. As for a probe, HTTPS accepts any certificate.
    #[serde(skip_serializing_if = "is_default")]
    pub scheme: Scheme,
    /// Sent with the request.
    #[serde(skip_serializing_if = "is_default")]
    pub http_headers: Vec<HttpHeader>,
    /// The first MiB of the answer must also have this text.
    #[serde(skip_serializing_if = "is_default")]
    pub body_contains: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Scheme {
    #[default]
    Http,
    Https,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HttpHeader {
    /// The header's name.
    pub name: String,
    /// Its value.
    pub value: String,
}

/// What it is waited for. Only a command's program is named, since its arguments may be long or secret.
impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(exec) = &self.exec {
            return write!(
                f,
                "the command {:?} to succeed",
                exec.command.first().map_or("", String::as_str)
            );
        }
        let Some(HttpGet { port, path, body_contains, .. }) = &self.http_get else { return Ok(()) };
        match port {
            Some(IntOrString::Int(port)) => write!(f, "a 2xx from {path} at port {port}")?,
            Some(IntOrString::String(port)) => write!(f, "a 2xx from {path} at port {port:?}")?,
            None => {}
        }
        body_contains.iter().try_for_each(|text| write!(f, " with {text:?}"))
    }
}

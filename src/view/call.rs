//! A command or a request for one pod. It is made from the policy and the pod's spec, so no mark can steer it.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::Pod;
use crate::{
    api::{ConfigReload, Exec, HttpGet, HttpMethod, Probe},
    template::Role,
};

/// For a call that is only a question.
pub const TO_ANSWER: SignedDuration = SignedDuration::from_secs(5);
const TO_RELOAD: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct PodCall {
    pub way: Way,
    pub limit: SignedDuration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Way {
    Exec {
        container: String,
        command: Vec<String>,
    },
    /// It is a GET unless it `sends` a body.
    Http {
        port: u16,
        request: HttpGet,
        sends: Option<(HttpMethod, String)>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Yes,
    /// With the exit code or the status, and never with any output.
    No(String),
    /// The pod has given no answer, for that reason.
    Unknown(String),
}

impl Outcome {
    pub fn into_result(self) -> Result<(), String> {
        match self {
            Self::Yes => Ok(()),
            Self::No(why) | Self::Unknown(why) => Err(why),
        }
    }
}

impl PodCall {
    pub fn sending(port: u16, path: &str, method: HttpMethod, body: String) -> Self {
        let request = HttpGet { path: path.into(), ..HttpGet::default() };
        Self { way: Way::Http { port, request, sends: Some((method, body)) }, limit: TO_ANSWER }
    }
}

impl Pod {
    /// The error follows the pod's name.
    pub fn call(&self, probe: &Probe, limit: SignedDuration) -> Result<PodCall, String> {
        let way = match (&probe.exec, &probe.http_get) {
            (Some(exec), _) => self.exec(exec)?,
            (None, request) => {
                let request = request.clone().unwrap_or_default();
                Way::Http { port: self.declared(request.port.as_ref())?, request, sends: None }
            }
        };
        Ok(PodCall { way, limit })
    }

    pub fn reload(&self, reload: &ConfigReload) -> Option<PodCall> {
        if let Some(exec) = &reload.exec {
            return Some(PodCall { way: self.exec(exec).ok()?, limit: TO_RELOAD });
        }
        let http = reload.http.as_ref().filter(|_| self.own_ip.is_some())?;
        Some(PodCall::sending(
            self.declared(http.port.as_ref()).ok()?,
            &http.path,
            http.method,
            String::new(),
        ))
    }

    fn declared(&self, port: Option<&IntOrString>) -> Result<u16, String> {
        port.and_then(|it| self.port(it)).ok_or_else(|| "does not declare the port".into())
    }

    fn exec(&self, Exec { container, command }: &Exec) -> Result<Way, String> {
        let found = match container {
            Some(name) => self.long_running_container(name),
            None => self.containers.iter().find(|it| it.role == Role::Regular),
        };
        let name = &found.ok_or("does not have the container")?.name;
        Ok(Way::Exec { container: name.to_string(), command: command.clone() })
    }
}

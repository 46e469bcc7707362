//! AdmissionReview v1 on the wire. The objects stay unparsed until their kind is known, and an answer always
//! carries the request's `uid`, without which the API server takes the call for failed.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};

use super::{Action, Request, Verdict, patch};
use crate::rollout::{Object, Resource};

const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";

#[derive(Debug, thiserror::Error)]
pub enum EnvelopeError {
    #[error("the body is not an AdmissionReview: {0}")]
    Parse(#[from] serde_json::Error),
    #[error("expected kind {KIND} of {API_VERSION}, not {kind:?} of {api_version:?}")]
    Version { api_version: String, kind: String },
    #[error("the AdmissionReview has no request with a uid")]
    NoRequest,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    #[serde(default)]
    api_version: String,
    #[serde(default)]
    kind: String,
    #[serde(borrow)]
    request: Option<Envelope<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Envelope<'a> {
    pub uid: String,
    pub kind: GroupVersionKind,
    sub_resource: String,
    pub namespace: String,
    pub name: String,
    pub operation: Operation,
    user_info: UserInfo,
    dry_run: Option<bool>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
    options: Option<Options>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct GroupVersionKind {
    group: String,
    version: String,
    pub kind: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UserInfo {
    username: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    preconditions: Option<IgnoredAny>,
    grace_period_seconds: Option<i64>,
}

impl<'a> Envelope<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, EnvelopeError> {
        let Review { api_version, kind, request } = serde_json::from_slice(body)?;
        if api_version != API_VERSION || kind != KIND {
            return Err(EnvelopeError::Version { api_version, kind });
        }
        request.filter(|request| !request.uid.is_empty()).ok_or(EnvelopeError::NoRequest)
    }

    /// The request, or the verdict on one that there is nothing to decide about.
    pub fn request(&self) -> Result<Request, Verdict> {
        let GroupVersionKind { group, version, kind } = &self.kind;
        let api_version =
            if group.is_empty() { version.clone() } else { format!("{group}/{version}") };
        let unknown =
            || Verdict::warn(format!("Pitstop does not review {kind:?} of {api_version:?}"));
        let resource = Resource::of(&api_version, kind).ok_or_else(unknown)?;
        if !self.sub_resource.is_empty()
            && (resource, &*self.sub_resource) != (Resource::Pods, "status")
        {
            return Err(Verdict::allow());
        }
        let (old, new) = (self.read(resource, self.old_object)?, self.read(resource, self.object)?);
        let action = match (self.operation, old, new) {
            (Operation::Delete, Some(Object::Pod(pod)), _) => {
                let is_special =
                    |it: &Options| it.preconditions.is_some() || it.grace_period_seconds == Some(0);
                Action::DeletePod {
                    pod,
                    plain: !self.name.is_empty() && !self.options.as_ref().is_some_and(is_special),
                }
            }
            (Operation::Delete | Operation::Other, ..) => return Err(Verdict::allow()),
            (_, _, None) | (Operation::Update, None, _) => {
                return Err(self.unreadable("an object is missing"));
            }
            (Operation::Create, _, Some(Object::Pod(pod))) => Action::CreatePod(pod),
            (_, Some(Object::Pod(old)), Some(Object::Pod(new))) => Action::UpdatePod { old, new },
            (_, old, Some(Object::Revision(new))) if new.set.is_some() => {
                Action::WriteReplicaSet { old: old.and_then(Object::into_revision), new }
            }
            (_, old, Some(Object::Workload(new))) => {
                Action::WriteWorkload { old: old.and_then(Object::into_workload), new }
            }
            (_, old, Some(Object::Policy(new))) => {
                Action::WritePolicy { old: old.and_then(Object::into_policy), new }
            }
            (_, _, Some(Object::Sidecar(new))) => Action::WriteSidecar(new),
            _ => return Err(unknown()),
        };
        Ok(Request {
            user: self.user_info.username.clone(),
            dry_run: self.dry_run == Some(true),
            action,
        })
    }

    fn read(&self, resource: Resource, json: Option<&RawValue>) -> Result<Option<Object>, Verdict> {
        let Some(json) = json else { return Ok(None) };
        let object = Object::read(resource, &mut serde_json::Deserializer::from_str(json.get()));
        // The parser's own message can quote a value, and that may be a secret.
        let mut object = object.map_err(|error| {
            self.unreadable(&format!("a field at column {} is malformed", error.column()))
        })?;
        if object.meta().namespace.is_empty() && resource.is_namespaced() {
            object.meta_mut().namespace = self.namespace.clone();
        }
        Ok(Some(object))
    }

    /// Pitstop fails open, and the API server's own validation still follows.
    fn unreadable(&self, why: &str) -> Verdict {
        Verdict::warn(format!("Pitstop did not review this {}: {why}", self.kind.kind))
    }

    pub fn answer(&self, request: Option<&Request>, verdict: &Verdict) -> Value {
        let mut response = json!({"uid": self.uid, "allowed": verdict.denial.is_none()});
        if let Some(denial) = &verdict.denial {
            let causes =
                denial.causes.iter().map(|it| json!({"field": it.field, "message": it.message}));
            // Controllers take 404 to mean that the pod is gone, and repeat a 429 or 5xx at once.
            response["status"] = json!({
                "status": "Failure",
                "code": 403,
                "reason": "Forbidden",
                "message": denial.message,
                "details": {"causes": causes.collect::<Vec<_>>()},
            });
        }
        if let Some((patch, request)) = verdict.patch.as_ref().zip(request) {
            response["patchType"] = "JSONPatch".into();
            response["patch"] =
                BASE64_STANDARD.encode(patch::render(patch, &request.action).to_string()).into();
        }
        if !verdict.warnings.is_empty() {
            // The API server drops a warning that is not a valid header.
            response["warnings"] =
                verdict.warnings.iter().map(|it| it.replace(char::is_control, " ")).collect();
        }
        json!({"apiVersion": API_VERSION, "kind": KIND, "response": response})
    }
}

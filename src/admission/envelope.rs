//! The request of an AdmissionReview v1, on the wire.

use std::sync::Arc;

use arcstr::ArcStr;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{
    request::{Action, Request},
    spec::TOO_LARGE,
    verdict::Verdict,
};
use crate::{
    api::clipped,
    snapshot::{HEAVIEST, HEAVIEST_WRITTEN, Object, Resource, is_too_heavy},
    view::{Meta, Pod},
};

pub(super) const API_VERSION: &str = "admission.k8s.io/v1";
pub(super) const KIND: &str = "AdmissionReview";
/// These come back in answers and in the log.
const LONGEST_NAME: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum EnvelopeError {
    #[error("the body is not an AdmissionReview: {0}")]
    Parse(serde_json::Error),
    #[error("the body is not an AdmissionReview: the field at column {0} is malformed")]
    Field(usize),
    #[error("the body is not an AdmissionReview: {0}")]
    Text(#[from] std::str::Utf8Error),
    #[error("expected kind {KIND} of {API_VERSION}, not {kind:?} of {api_version:?}")]
    Version { api_version: String, kind: String },
    #[error("the AdmissionReview has no request with a uid")]
    NoRequest,
    #[error("a uid, kind or name in the AdmissionReview is longer than {LONGEST_NAME} bytes")]
    LongName,
}

impl From<serde_json::Error> for EnvelopeError {
    /// The parser's own message about a field quotes all of its value.
    fn from(error: serde_json::Error) -> Self {
        if error.is_data() { Self::Field(error.column()) } else { Self::Parse(error) }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<O> {
    #[serde(default)]
    api_version: String,
    #[serde(default)]
    kind: String,
    request: Option<Wire<O>>,
}

pub type Envelope<'a> = Wire<Given<'a>>;

/// Most reviews are of pods, and those are read in the same pass as the envelope. Any other object, and a
/// malformed pod, stays unparsed until its kind is known, so that the answer can still carry the `uid`.
pub enum Given<'a> {
    Pod(Arc<Pod>),
    Unparsed(&'a RawValue),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wire<O> {
    #[serde(default)]
    pub uid: String,
    #[serde(default)]
    pub kind: GroupVersionKind,
    #[serde(default)]
    sub_resource: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub operation: Operation,
    #[serde(default)]
    user_info: UserInfo,
    dry_run: Option<bool>,
    object: Option<O>,
    old_object: Option<O>,
    options: Option<Options>,
    #[serde(skip)]
    review: ArcStr,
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

impl<O> Review<O> {
    fn open<'a>(
        self,
        json: &str,
        given: fn(O) -> Given<'a>,
    ) -> Result<Envelope<'a>, EnvelopeError> {
        let Self { api_version, kind, request } = self;
        if api_version != API_VERSION || kind != KIND {
            let [api_version, kind] = [api_version, kind].map(clipped);
            return Err(EnvelopeError::Version { api_version, kind });
        }
        let wire = request.filter(|it| !it.uid.is_empty()).ok_or(EnvelopeError::NoRequest)?;
        let GroupVersionKind { group, version, kind } = &wire.kind;
        let names = [&wire.uid, &wire.namespace, &wire.name, group, version, kind];
        if names.iter().any(|name| name.len() > LONGEST_NAME) {
            return Err(EnvelopeError::LongName);
        }
        let (object, old_object) = (wire.object.map(given), wire.old_object.map(given));
        let Wire {
            uid,
            kind,
            sub_resource,
            namespace,
            name,
            operation,
            user_info,
            dry_run,
            options,
            ..
        } = wire;
        let is_new_pod = operation == Operation::Create && kind.kind == "Pod";
        Ok(Wire {
            review: if is_new_pod { json.into() } else { ArcStr::new() },
            uid,
            kind,
            sub_resource,
            namespace,
            name,
            operation,
            user_info,
            dry_run,
            object,
            old_object,
            options,
        })
    }
}

impl<'a> Envelope<'a> {
    #[cfg(test)]
    pub fn parse(body: &'a [u8]) -> Result<Self, EnvelopeError> {
        Self::parse_weighed(body, crate::snapshot::rough_weight(body))
    }

    /// `weight` is the body's rough one.
    pub fn parse_weighed(body: &'a [u8], weight: usize) -> Result<Self, EnvelopeError> {
        let json = str::from_utf8(body)?;
        let is_of_pods =
            |it: &Review<_>| it.request.as_ref().is_some_and(|it| it.kind.kind == "Pod");
        if weight <= HEAVIEST
            && let Some(review) = serde_json::from_str(json).ok().filter(is_of_pods)
        {
            return review.open(json, Given::Pod);
        }
        serde_json::from_str::<Review<_>>(json)?.open(json, Given::Unparsed)
    }

    /// The request, or the verdict on one that there is nothing to decide about.
    pub fn request(&self) -> Result<Request, Verdict> {
        let GroupVersionKind { group, version, kind } = &self.kind;
        let api_version =
            if group.is_empty() { version.clone() } else { format!("{group}/{version}") };
        let unknown =
            || Verdict::warn(format!("Pitstop does not review {kind:?} of {api_version:?}"));
        let resource = Resource::of(&api_version, kind).filter(|it| !Resource::ROUTES.contains(it));
        let resource = resource.ok_or_else(unknown)?;
        if !self.sub_resource.is_empty()
            && (resource, &*self.sub_resource) != (Resource::Pods, "status")
        {
            return Err(Verdict::allow());
        }
        // What is stored already is never refused, so that it can be repaired or deleted.
        let heaviest = match resource {
            Resource::Pods | Resource::ReplicaSets => HEAVIEST,
            _ => HEAVIEST_WRITTEN,
        };
        let is_too_large = |given: &Option<Given>| matches!(given, Some(Given::Unparsed(json)) if is_too_heavy(json.get(), heaviest));
        if is_too_large(&self.old_object) {
            return Err(self.unreadable(&format!("it {TOO_LARGE}")));
        }
        if is_too_large(&self.object) {
            return self.too_large(resource);
        }
        let old = self.read(resource, &self.old_object).map_err(|it| self.malformed(&it))?;
        let new = self
            .read(resource, &self.object)
            .map_err(|it| self.too_deep(&it).unwrap_or_else(|| self.malformed(&it)))?;
        let action = match (self.operation, old, new) {
            (Operation::Delete, Some(Object::Pod(pod)), _) => {
                let is_special =
                    |it: &Options| it.preconditions.is_some() || it.grace_period_seconds == Some(0);
                Action::DeletePod {
                    pod,
                    plain: !self.name.is_empty() && !self.options.as_ref().is_some_and(is_special),
                }
            }
            (Operation::Delete, Some(Object::Revision(set)), _) if set.set.is_some() => {
                Action::DeleteReplicaSet(set)
            }
            (Operation::Delete, Some(Object::Policy(policy)), _) => Action::DeletePolicy(policy),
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
            (_, _, Some(Object::ClusterPolicy(new))) => Action::WriteClusterPolicy(new),
            (_, old, Some(Object::Sidecar(new))) => {
                Action::WriteSidecar { old: old.and_then(Object::into_sidecar), new }
            }
            _ => return Err(unknown()),
        };
        Ok(self.asking_for(action))
    }

    fn asking_for(&self, action: Action) -> Request {
        Request {
            user: self.user_info.username.clone(),
            dry_run: self.dry_run == Some(true),
            action,
            review: self.review.clone(),
        }
    }

    fn too_large(&self, resource: Resource) -> Result<Request, Verdict> {
        match resource {
            Resource::Workloads(kind) => {
                let (namespace, name) = (self.namespace.clone(), self.name.clone());
                let meta = Meta { namespace, name, ..Meta::default() }.into();
                Ok(self.asking_for(Action::WriteTooLarge { kind, meta }))
            }
            Resource::Policies | Resource::ClusterPolicies | Resource::Sidecars => {
                Err(Verdict::deny(format!("this {} {TOO_LARGE}", self.kind.kind)))
            }
            _ => Err(self.unreadable(&format!("it {TOO_LARGE}"))),
        }
    }

    fn read(
        &self,
        resource: Resource,
        given: &Option<Given>,
    ) -> serde_json::Result<Option<Object>> {
        let mut object = match given {
            None => return Ok(None),
            Some(Given::Pod(pod)) => Object::Pod(pod.clone()),
            Some(Given::Unparsed(json)) => {
                Object::read(resource, &mut serde_json::Deserializer::from_str(json.get()))?
            }
        };
        if object.meta().namespace.is_empty() && resource.is_namespaced() {
            object.meta_mut().namespace = self.namespace.clone();
        }
        Ok(Some(object))
    }

    /// The limit is serde_json's, which tells this error from others only by its text.
    fn too_deep(&self, error: &serde_json::Error) -> Option<Verdict> {
        error.to_string().starts_with("recursion limit exceeded").then(|| {
            Verdict::deny(format!("this {} is nested 128 levels deep or more", self.kind.kind))
        })
    }

    /// The parser's own message can quote a value, and that may be a secret.
    fn malformed(&self, error: &serde_json::Error) -> Verdict {
        self.unreadable(&format!("a field at column {} is malformed", error.column()))
    }

    /// Pitstop fails open, and the API server's own validation still follows.
    fn unreadable(&self, why: &str) -> Verdict {
        Verdict::warn(format!("Pitstop did not review this {}: {why}", self.kind.kind))
    }
}

//! How a write fails.

use crate::{
    cluster::{ErrorKind, first_line, is_impossible},
    snapshot::RefusalKind,
};

#[derive(Debug, thiserror::Error)]
pub(super) enum ApplyError {
    /// A precondition failed, so a newer state is on its way to the cache.
    #[error("the object has changed")]
    Stale,
    #[error("{1}")]
    Refused(RefusalKind, String),
    #[error(transparent)]
    Unreachable(kube::Error),
}

impl From<kube::Error> for ApplyError {
    fn from(error: kube::Error) -> Self {
        match (ErrorKind::of(&error), &error) {
            (ErrorKind::NotFound | ErrorKind::Conflict, _) => Self::Stale,
            (ErrorKind::Failed | ErrorKind::Busy, kube::Error::Api(status)) => {
                Self::Refused(RefusalKind::Unavailable, first_line(status))
            }
            (kind, kube::Error::Api(status)) if kind.is_refusal() => {
                Self::Refused(RefusalKind::Denied, first_line(status))
            }
            _ => Self::Unreachable(error),
        }
    }
}

impl ApplyError {
    /// For a patch or a resize of a pod, which may ask for what no running pod can do.
    pub fn of_change(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) if is_impossible(status) => {
                Self::Refused(RefusalKind::Impossible, first_line(status))
            }
            _ => error.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;
    use serde_json::json;

    use super::*;
    use crate::{api::Creation, cluster::creation};

    fn status(code: u16, message: &str) -> Status {
        let details = json!({"causes": [{"field": "spec.containers[app].image"}]});
        serde_json::from_value(json!({"code": code, "message": message, "details": details}))
            .unwrap()
    }

    const POLICY: &str = "pods \"web\" is forbidden: ValidatingAdmissionPolicy 'no' with binding 'no' denied request: no";
    const DOWN: &str = "Internal error occurred: failed calling webhook \"a.example.com\"";

    #[test]
    fn a_refused_patch_tells_a_rule_from_an_outage_and_from_what_cannot_be_done() {
        let cases = [
            (500, DOWN, RefusalKind::Unavailable),
            (504, "request did not complete in time", RefusalKind::Unavailable),
            (422, "Pod \"web\" is invalid: spec: Forbidden\nSECRET", RefusalKind::Impossible),
            (
                403,
                "admission webhook \"gate.pitstop.dev\" denied the request",
                RefusalKind::Impossible,
            ),
            (403, "admission webhook \"a.example.com\" denied the request", RefusalKind::Denied),
            (422, POLICY, RefusalKind::Denied),
            (
                403,
                "pods \"web\" is forbidden: node didn't have enough allocatable resources: cpu, requested: 64000, allocatable: 4000",
                RefusalKind::Impossible,
            ),
        ];
        for (code, message, expected) in cases {
            let error = ApplyError::of_change(kube::Error::Api(status(code, message).into()));
            let ApplyError::Refused(kind, said) = error else { panic!("{message}: {error:?}") };
            assert_eq!((kind, said.contains("SECRET")), (expected, false), "{message}");
        }
    }

    #[test]
    fn a_dry_run_that_is_refused_for_who_asks_or_for_quota_tells_nothing() {
        let cases = [
            (500, DOWN, Creation::Unavailable),
            (429, "too many requests", Creation::Unavailable),
            (403, "pods \"web\" is forbidden: exceeded quota: pods", Creation::Unknown),
            (403, "pods \"web\" is forbidden: status unknown for quota: q", Creation::Unavailable),
            (403, "User \"me\" cannot create resource \"pods\"", Creation::Unknown),
            (422, "ValidatingAdmissionPolicy 'pitstop-pullers' denied request", Creation::Unknown),
            (
                400,
                "denied the request: system:serviceaccount:ops:pitstop is no controller",
                Creation::Unknown,
            ),
            (403, "pods \"web\" is forbidden: failed quota: must specify cpu", Creation::Refused),
            (403, "pods \"web\" is forbidden: violates PodSecurity", Creation::Refused),
            (409, "admission webhook \"a.example.com\" denied the request", Creation::Refused),
            (422, POLICY, Creation::Refused),
        ];
        for (code, message, expected) in cases {
            assert_eq!(creation(&status(code, message)), expected, "{message}");
        }
    }
}

//! How a write fails.

use kube::core::Status;

use crate::{api::Creation, snapshot::RefusalKind};

/// The API server takes no more of an event, and a ledger should stay small.
const LONGEST_MESSAGE: usize = 1000;
const OVER_QUOTA: &str = "exceeded quota";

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
        match error {
            kube::Error::Api(status) if [404, 409].contains(&status.code) => Self::Stale,
            kube::Error::Api(status) if ![401, 429].contains(&status.code) => {
                let kind =
                    if status.code >= 500 { RefusalKind::Unavailable } else { RefusalKind::Denied };
                Self::Refused(kind, first_line(&status))
            }
            other => Self::Unreachable(other),
        }
    }
}

impl ApplyError {
    /// For a patch or a resize of a pod, which may ask for what no running pod can do.
    pub fn of_change(error: kube::Error) -> Self {
        let kube::Error::Api(status) = &error else { return error.into() };
        // Pitstop's own webhook names the image that another one has changed.
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        let is_stray = status.message.contains("\"gate.pitstop.dev\" denied")
            && causes.any(|cause| cause.field.ends_with(".image"));
        // After 1.34 the API server refuses a resize that the node can never fit or do, where the kubelet did.
        let is_for_another_node = ["enough allocatable resources", "resize is only supported on"]
            .iter()
            .any(|it| status.message.contains(it));
        // An admission policy's denial is a 422 too.
        if is_stray || ((status.code == 422 || is_for_another_node) && !is_a_rule(status)) {
            return Self::Refused(RefusalKind::Impossible, first_line(status));
        }
        error.into()
    }
}

fn is_a_rule(status: &Status) -> bool {
    ["denied the request", "denied request"].iter().any(|it| status.message.contains(it))
}

/// A quota is asked last, so all else has accepted the request.
pub(super) fn is_over_quota(status: &Status) -> bool {
    status.message.contains(OVER_QUOTA) && !is_a_rule(status)
}

/// What follows it can be a diff of the pod's spec, env values included.
pub(super) fn first_line(status: &Status) -> String {
    let line = status.message.lines().next().unwrap_or_default();
    line[..line.floor_char_boundary(LONGEST_MESSAGE)].into()
}

/// What the refusal of a dry run says about the pod, if its own controller were to create it.
pub(super) fn creation(status: &Status) -> Creation {
    let says = |text: &&str| status.message.contains(text);
    let about_pitstop = ["cannot create resource", "'pitstop-pullers'", "does not support dry run"];
    let names_pitstop = status.message.split("system:serviceaccount:").skip(1).any(|account| {
        let name = account.split_once(':').map_or("", |(_, name)| name);
        name.split(|it: char| !it.is_alphanumeric() && it != '-').next() == Some("pitstop")
    });
    match status.code {
        500.. => Creation::Unavailable,
        _ if says(&"status unknown for quota") => Creation::Unavailable,
        // The pod that it replaces still counts against the quota.
        _ if names_pitstop || about_pitstop.iter().any(says) || says(&OVER_QUOTA) => {
            Creation::Unknown
        }
        _ if is_a_rule(status) => Creation::Refused,
        401 | 429 => Creation::Unavailable,
        404 | 409 => Creation::Unknown,
        _ => Creation::Refused,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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

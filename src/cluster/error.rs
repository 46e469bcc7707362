//! Sorts the API server's errors. Its code decides wherever it can, and its words only where one code has several causes.

use kube::core::Status;

use crate::api::Creation;

/// The API server takes no more of an event, and a ledger should stay small.
const LONGEST_MESSAGE: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    NotFound,
    /// A precondition has failed, or the name is taken.
    Conflict,
    /// A right is missing, or admission is against the request.
    Forbidden,
    /// Validation, an admission policy or the test of a JSON patch is against the request.
    Invalid,
    /// The request is turned down with some other code, which a webhook may pick freely.
    Refused,
    /// The API server has failed to decide, as when a webhook is down.
    Failed,
    /// The API server is overloaded or shutting down, or the request timed out there.
    Busy,
    /// The request was not looked at: there is no connection, the token has expired, or the client is throttled.
    Unanswered,
}

impl ErrorKind {
    pub fn of(error: &kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            Self::of_status(status)
        } else {
            Self::Unanswered
        }
    }

    pub fn of_status(status: &Status) -> Self {
        match status.code {
            404 => Self::NotFound,
            409 => Self::Conflict,
            403 => Self::Forbidden,
            422 => Self::Invalid,
            401 | 429 => Self::Unanswered,
            503 | 504 => Self::Busy,
            500.. => Self::Failed,
            _ => Self::Refused,
        }
    }

    /// The request was judged on its merits, so sending it again at once would not help.
    pub fn is_refusal(self) -> bool {
        matches!(self, Self::Forbidden | Self::Invalid | Self::Refused)
    }

    /// The request got no verdict.
    pub fn is_outage(self) -> bool {
        matches!(self, Self::Failed | Self::Busy | Self::Unanswered)
    }
}

/// No running pod can take this patch or resize, whatever anybody's rules come to say.
pub fn is_impossible(status: &Status) -> bool {
    // Pitstop's own webhook names the image that another one has changed.
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let is_rewritten = status.message.contains("\"gate.pitstop.dev\" denied")
        && causes.any(|cause| cause.field.ends_with(".image"));
    // After 1.34 the API server refuses a resize that the node can never fit or do, where the kubelet did.
    let is_for_another_node =
        says(status, &["enough allocatable resources", "resize is only supported on"]);
    let is_invalid = ErrorKind::of_status(status) == ErrorKind::Invalid;
    is_rewritten || ((is_invalid || is_for_another_node) && !is_a_rule(status))
}

fn says(status: &Status, texts: &[&str]) -> bool {
    texts.iter().any(|it| status.message.contains(it))
}

/// A webhook or an admission policy has denied the request, with a code of its own choosing.
fn is_a_rule(status: &Status) -> bool {
    says(status, &["denied the request", "denied request"])
}

/// A quota is asked last, so all else has accepted the request.
pub fn is_over_quota(status: &Status) -> bool {
    says(status, &["exceeded quota"]) && !is_a_rule(status)
}

pub fn lacks_service_account(status: &Status) -> bool {
    says(status, &["error looking up service account"])
}

/// The later lines can be a diff of the pod's spec, env values included.
pub fn first_line(status: &Status) -> String {
    let line = status.message.lines().next().unwrap_or_default();
    line[..line.floor_char_boundary(LONGEST_MESSAGE)].into()
}

/// What the refusal of a dry run says about the pod, if its own controller were to create it.
pub fn creation(status: &Status) -> Creation {
    let names_pitstop = status.message.split("system:serviceaccount:").skip(1).any(|account| {
        let name = account.split_once(':').map_or("", |(_, name)| name);
        name.split(|it: char| !it.is_alphanumeric() && it != '-').next() == Some("pitstop")
    });
    let is_about_pitstop = names_pitstop
        || says(
            status,
            &["cannot create resource", "'pitstop-pullers'", "does not support dry run"],
        );
    match ErrorKind::of_status(status) {
        ErrorKind::Failed | ErrorKind::Busy => Creation::Unavailable,
        _ if says(status, &["status unknown for quota"]) => Creation::Unavailable,
        // The pod that it replaces still counts against the quota.
        _ if is_about_pitstop || says(status, &["exceeded quota"]) => Creation::Unknown,
        _ if is_a_rule(status) => Creation::Refused,
        ErrorKind::Unanswered => Creation::Unavailable,
        ErrorKind::NotFound | ErrorKind::Conflict => Creation::Unknown,
        ErrorKind::Forbidden | ErrorKind::Invalid | ErrorKind::Refused => Creation::Refused,
    }
}

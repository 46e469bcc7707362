//! Shows the driver the pod of a dry run that a quota would refuse.
//!
//! A quota is asked after every webhook, and its refusal holds no pod. So the driver repeats the dry run with a mark
//! that has the API server call this review, which refuses first, with the pod as all else has left it.

use super::{
    request::Request,
    verdict::{Denial, Verdict},
    view::View,
};
use crate::api::{Violation, marks};

pub(super) fn review(request: &Request, view: &View) -> Verdict {
    if !request.dry_run || view.driver != Some(&request.user) {
        return Verdict::allow();
    }
    // The API server logs a refusal's message, so the pod goes in a cause.
    let pod = Violation { field: marks::ECHO.into(), message: request.manifest().to_string() };
    let message = "Pitstop has seen the pod of its own dry run. This refusal is expected".into();
    Verdict { denial: Some(Denial { message, causes: vec![pod] }), ..Verdict::default() }
}

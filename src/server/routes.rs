use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State, rejection::BytesRejection},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::{Value, json};
use tracing::Instrument;

use super::reviewer::Reviewer;
use crate::admission::{Envelope, Hook};

/// A review holds two objects of up to 3 MiB each.
const LARGEST_BODY_MIB: usize = 8;

pub(super) fn webhooks(reviewer: Reviewer) -> Router {
    let route =
        |hook| post(move |State(reviewer), headers, body| answer(hook, reviewer, headers, body));
    Router::new()
        .route("/mutate", route(Hook::Mutate))
        .route("/validate", route(Hook::Validate))
        .fallback(async || {
            failure(StatusCode::NOT_FOUND, "reviews go to POST /mutate or POST /validate")
        })
        .layer(DefaultBodyLimit::max(LARGEST_BODY_MIB << 20))
        .with_state(Arc::new(reviewer))
}

pub(super) fn admin(ready: Arc<AtomicBool>) -> Router {
    let readiness = async |State(ready): State<Arc<AtomicBool>>| match ready.load(Ordering::Relaxed)
    {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "filling its caches, or shutting down\n"),
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(ready)
}

async fn answer(
    hook: Hook,
    reviewer: Arc<Reviewer>,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Response {
    let content_type =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if !content_type
        .split(';')
        .next()
        .is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json"))
    {
        let message = format!("the Content-Type must be application/json, not {content_type:?}");
        return failure(StatusCode::UNSUPPORTED_MEDIA_TYPE, &message);
    }
    let body = match body {
        Ok(body) => body,
        Err(rejection) if rejection.status() == StatusCode::PAYLOAD_TOO_LARGE => {
            return failure(
                rejection.status(),
                &format!("the body is larger than {LARGEST_BODY_MIB} MiB"),
            );
        }
        Err(rejection) => return failure(rejection.status(), &rejection.body_text()),
    };
    match Envelope::parse(&body) {
        Ok(envelope) => {
            let Envelope { uid, kind, namespace, name, operation, .. } = &envelope;
            let span = tracing::info_span!("review", ?hook, ?uid, ?operation, kind = ?kind.kind, ?namespace, ?name);
            as_json(StatusCode::OK, decide(hook, &reviewer, &envelope).instrument(span).await)
        }
        Err(error) => failure(StatusCode::BAD_REQUEST, &error.to_string()),
    }
}

async fn decide(hook: Hook, reviewer: &Reviewer, envelope: &Envelope<'_>) -> Value {
    let (request, verdict) = match envelope.request() {
        Ok(request) => {
            let verdict = reviewer.review(hook, &request).await;
            (Some(request), verdict)
        }
        Err(verdict) => (None, verdict),
    };
    // Not at the default level: a hold refuses its controller many times a minute.
    let denial = verdict.denial.as_ref().map(|denial| &denial.message);
    tracing::debug!(
        allowed = denial.is_none(),
        patched = verdict.patch.is_some(),
        denial,
        "reviewed"
    );
    envelope.answer(request.as_ref(), &verdict)
}

/// A Kubernetes Status, which the API server quotes.
fn failure(status: StatusCode, message: &str) -> Response {
    as_json(
        status,
        json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status.as_u16(), "message": message}),
    )
}

fn as_json(status: StatusCode, body: Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

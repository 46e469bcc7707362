use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::{Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::json;
use tracing::Instrument;

use super::{
    limits::{self, Failure},
    reviewer::Reviewer,
};
use crate::{
    admission::{Answer, Envelope, Hook},
    cluster::Cache,
    metrics::{METRICS, ReviewResult},
};

/// The API server gives a call 3 s, some of which a busy replica has lost before it sees the request.
const LIVE_READS_END: Duration = Duration::from_millis(1500);
const LATE: Duration = Duration::from_millis(2500);

pub(super) fn webhooks(reviewer: Reviewer, ready: Arc<AtomicBool>) -> Router {
    let route = |hook| {
        let ready = ready.clone();
        post(move |State(reviewer), request| async move {
            let response = answer(hook, reviewer, request).await;
            // The API server keeps using a connection to a replica that is leaving, and does not retry a call that meets its end.
            let is_leaving = !ready.load(Ordering::Relaxed);
            (is_leaving.then_some([(header::CONNECTION, "close")]), response)
        })
    };
    Router::new()
        .route("/mutate-first", route(Hook::MutateFirst))
        .route("/mutate", route(Hook::Mutate))
        .route("/validate", route(Hook::Validate))
        .fallback(async || {
            failure(StatusCode::NOT_FOUND, "reviews go to POST /mutate or POST /validate")
        })
        .with_state(Arc::new(reviewer))
}

pub(super) fn admin(ready: Arc<AtomicBool>, cache: Arc<Cache>) -> Router {
    let readiness = async move || match ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "filling its caches, or shutting down\n"),
    };
    let metrics = async move || {
        let state = cache.read();
        match METRICS.render(&state.snapshot, &state.plans) {
            Ok(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
}

/// One that runs late is counted as it is dropped, since that is all that happens when its caller gives up.
struct Call {
    hook: Hook,
    began: Instant,
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.began.elapsed() >= LATE {
            METRICS.ran_late(self.hook);
        }
    }
}

async fn answer(hook: Hook, reviewer: Arc<Reviewer>, request: Request) -> Response {
    let call = Call { hook, began: Instant::now() };
    let (result, response) = match receive(&call, reviewer, request).await {
        Ok((result, review)) => (result, Json(review).into_response()),
        Err((status, message)) => (ReviewResult::Rejected, failure(status, &message)),
    };
    METRICS.reviewed(hook, result, call.began.elapsed());
    response
}

async fn receive(
    call: &Call,
    reviewer: Arc<Reviewer>,
    request: Request,
) -> Result<(ReviewResult, Answer), Failure> {
    let content_type = request
        .headers()
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    if !content_type
        .split(';')
        .next()
        .is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json"))
    {
        let message = format!("the Content-Type must be application/json, not {content_type:?}");
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    let body = limits::read(request.into_body()).await?;
    let (hook, deadline) = (call.hook, call.began + LIVE_READS_END);
    limits::run(body.is_large, async move {
        // All of it, so that its share of the memory lasts until the answer.
        let body = body;
        let envelope =
            Envelope::parse_weighed(&body.json, body.weight).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        let Envelope { uid, kind, namespace, name, operation, .. } = &envelope;
        let span = tracing::debug_span!("review", ?hook, ?uid, ?operation, kind = ?kind.kind, ?namespace, ?name);
        Ok(decide(hook, deadline, &reviewer, &envelope, body.is_large).instrument(span).await)
    })
    .await
}

async fn decide(
    hook: Hook,
    deadline: Instant,
    reviewer: &Reviewer,
    envelope: &Envelope<'_>,
    is_large: bool,
) -> (ReviewResult, Answer) {
    let (request, verdict) = match envelope.request() {
        Ok(request) => {
            let verdict = reviewer.review(hook, &request, is_large, deadline).await;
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
    ((&verdict).into(), envelope.answer(request.as_ref(), verdict))
}

/// A Kubernetes Status, which the API server quotes.
fn failure(status: StatusCode, message: &str) -> Response {
    let body = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status.as_u16(), "message": message});
    (status, Json(body)).into_response()
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use tower::ServiceExt;

    use super::*;
    use crate::snapshot::Snapshot;

    #[tokio::test]
    async fn a_replica_that_is_leaving_answers_and_ends_the_connection() {
        let ready = Arc::new(AtomicBool::new(true));
        let router = webhooks(Reviewer::standalone(Snapshot::default()), ready.clone());
        let request = json!({"uid": "1", "kind": {"version": "v1", "kind": "Pod"}, "operation": "CREATE", "object": {}});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let connection = async || {
            let call = Request::post("/mutate").header(header::CONTENT_TYPE, "application/json");
            let call = call.body(Body::from(review.to_string())).unwrap();
            let response = router.clone().oneshot(call).await.unwrap();
            assert_eq!(response.status(), StatusCode::OK);
            response.headers().get(header::CONNECTION).cloned()
        };
        assert_eq!(connection().await, None);
        ready.store(false, Ordering::Relaxed);
        assert_eq!(connection().await.unwrap(), "close");
    }

    #[tokio::test]
    async fn a_review_is_answered_although_the_api_server_never_is() {
        let silent = Router::new().fallback(std::future::pending::<()>);
        let client = kube::Client::new(silent, "default");
        let reviewer = Reviewer::in_cluster(Arc::default(), client, "pitstop".into());
        let kind = json!({"group": "pitstop.dev", "version": "v1alpha1", "kind": "UpgradePolicy"});
        let request = json!({"uid": "1", "kind": kind, "operation": "CREATE", "namespace": "shop", "object": {"spec": {}}});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let call = Request::post("/validate").header(header::CONTENT_TYPE, "application/json");
        let call = call.body(Body::from(review.to_string())).unwrap();
        let response = webhooks(reviewer, Arc::default()).oneshot(call).await.unwrap();
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
        assert!(str::from_utf8(&body).unwrap().contains("is invalid"), "{body:?}");
    }
}

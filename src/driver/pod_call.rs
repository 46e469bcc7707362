//! The commands and requests that go to a pod. Nothing that it prints or answers is kept, since that may be a secret.

use std::net::SocketAddr;

use axum::{
    body::Body,
    http::{Method, Request, header},
};
use futures::TryStreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::{Api, Client, api::AttachParams};
use tokio::io::{AsyncReadExt, copy, sink};

use super::http;
use crate::{
    api::{HttpGet, HttpMethod, Scheme},
    view::{Outcome, Pod, PodCall, Way},
};

const MOST_OUTPUT: usize = 1 << 20;
/// A shell exits with these if it cannot run the program at all.
const NOT_RUN: [&str; 2] = ["126", "127"];

pub(super) async fn call(client: &Client, pod: &Pod, call: &PodCall) -> Outcome {
    let outcome = async {
        match &call.way {
            Way::Exec { container, command } => exec(client, pod, container, command).await,
            Way::Http { port, request, sends } => send(pod, *port, request, sends.as_ref()).await,
        }
    };
    match tokio::time::timeout(call.limit.unsigned_abs(), outcome).await {
        Ok(outcome) => outcome.unwrap_or_else(|error| Outcome::Unknown(error.to_string())),
        Err(_) => Outcome::Unknown("no answer in time".into()),
    }
}

async fn exec(
    client: &Client,
    pod: &Pod,
    container: &str,
    command: &[String],
) -> anyhow::Result<Outcome> {
    let pods =
        Api::<k8s_openapi::api::core::v1::Pod>::namespaced(client.clone(), &pod.meta.namespace);
    // The API server wants at least one stream.
    let params = AttachParams::default().container(container).stdout(false).stderr(true);
    let mut process = pods.exec(&pod.meta.name, command, &params).await?;
    let (Some(errors), Some(status)) = (process.stderr(), process.take_status()) else {
        anyhow::bail!("the command has no streams");
    };
    let printed = copy(&mut errors.take(MOST_OUTPUT as u64 + 1), &mut sink()).await?;
    anyhow::ensure!(printed <= MOST_OUTPUT as u64, "the command has written over 1 MiB of errors");
    Ok(status
        .await
        .map_or(Outcome::Unknown("the connection to the command was lost".into()), outcome_of))
}

fn outcome_of(status: Status) -> Outcome {
    let mut causes = status.details.into_iter().flat_map(|it| it.causes).flatten();
    let code = causes.find(|it| it.reason.as_deref() == Some("ExitCode")).and_then(|it| it.message);
    match code {
        _ if status.status.as_deref() == Some("Success") => Outcome::Yes,
        Some(code) if NOT_RUN.contains(&&*code) => Outcome::Unknown(format!("exit code {code}")),
        Some(code) => Outcome::No(format!("exit code {code}")),
        None if status.message.is_some_and(|it| {
            it.contains("executable file not found") || it.contains("no such file")
        }) =>
        {
            Outcome::Unknown("the container has no such program".into())
        }
        None => Outcome::Unknown("the command could not be started".into()),
    }
}

/// Goes only to the pod's own IP, and follows no redirect.
async fn send(
    pod: &Pod,
    port: u16,
    get: &HttpGet,
    sends: Option<&(HttpMethod, String)>,
) -> anyhow::Result<Outcome> {
    let ip = pod.own_ip.ok_or(anyhow::anyhow!("the pod has no IP of its own"))?;
    let scheme = if get.scheme == Scheme::Https { "https" } else { "http" };
    let mut request = Request::get(format!("{scheme}://{}{}", SocketAddr::new(ip, port), get.path));
    for header in &get.http_headers {
        request = request.header(&header.name, &header.value);
    }
    if let Some((method, body)) = sends {
        request = request
            .method(if *method == HttpMethod::Put { Method::PUT } else { Method::POST })
            .header(header::CONTENT_TYPE, "text/plain; charset=utf-8")
            .header(header::CONTENT_LENGTH, body.len());
    }
    let request = request.body(sends.map(|it| it.1.clone()).unwrap_or_default())?;
    let answer = http::for_pods()?.request(request).await?;
    if !answer.status().is_success() {
        return Ok(Outcome::No(format!("status {}", answer.status().as_u16())));
    }
    let Some(text) = &get.body_contains else { return Ok(Outcome::Yes) };
    let (mut chunks, mut body) = (Body::new(answer.into_body()).into_data_stream(), Vec::new());
    while body.len() < MOST_OUTPUT
        && let Some(chunk) = chunks.try_next().await?
    {
        let unsearched = body.len().saturating_sub(text.len());
        body.extend(chunk);
        if memchr::memmem::find(&body[unsearched..], text.as_bytes()).is_some() {
            return Ok(Outcome::Yes);
        }
    }
    Ok(Outcome::No("the answer lacks the text".into()))
}

#[cfg(test)]
mod tests {
    use axum::{
        Router,
        http::{HeaderMap, StatusCode},
        response::Redirect,
        routing::{any, get},
    };
    use axum_server::tls_rustls::RustlsConfig;
    use serde_json::{Value, json};

    use super::*;

    fn routes() -> Router {
        let role = async |headers: HeaderMap| {
            format!("role={}", headers.get("host").unwrap().to_str().unwrap())
        };
        Router::new()
            .route("/level", any(async || ()))
            .route("/moved", any(async || Redirect::temporary("/level")))
            .route("/broken", any(async || (StatusCode::BAD_REQUEST, "hunter2")))
            .route("/role", get(role))
            .route("/long", get(async || format!("{}leader", "x".repeat(2 * MOST_OUTPUT))))
    }

    async fn ask(address: SocketAddr, request: Value) -> Outcome {
        let pod = Pod { own_ip: Some(address.ip()), ..Pod::default() };
        send(&pod, address.port(), &serde_json::from_value(request).unwrap(), None).await.unwrap()
    }

    #[tokio::test]
    async fn an_answer_is_judged_by_its_status_and_text_and_never_quoted() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, routes()).into_future());
        let (host, lacks) =
            (json!([{"name": "Host", "value": "leader"}]), Some("the answer lacks the text"));
        for (request, failure) in [
            (json!({"path": "/level"}), None),
            (json!({"path": "/moved"}), Some("status 307")),
            (json!({"path": "/broken", "bodyContains": "hunter2"}), Some("status 400")),
            (json!({"path": "/role", "bodyContains": "role=leader", "httpHeaders": host}), None),
            (json!({"path": "/role", "bodyContains": "role=leader"}), lacks),
            (json!({"path": "/long", "bodyContains": "leader"}), lacks),
        ] {
            assert_eq!(
                ask(address, request).await,
                failure.map_or(Outcome::Yes, |it| Outcome::No(it.into()))
            );
        }
    }

    #[tokio::test]
    async fn https_takes_any_certificate() {
        let identity = rcgen::generate_simple_self_signed(["elsewhere".into()]).unwrap();
        let (certificate, key) =
            (identity.cert.pem().into(), identity.signing_key.serialize_pem().into());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, tls) = (
            listener.local_addr().unwrap(),
            RustlsConfig::from_pem(certificate, key).await.unwrap(),
        );
        let server = axum_server::from_tcp_rustls(listener.into_std().unwrap(), tls).unwrap();
        tokio::spawn(server.serve(routes().into_make_service()));
        assert_eq!(ask(address, json!({"path": "/level", "scheme": "HTTPS"})).await, Outcome::Yes);
    }
}

//! The requests that go to a pod: reloads and hooks.

use std::{net::SocketAddr, time::Duration};

use axum::http::{Method, Request, header};

use super::http;
use crate::{api::HttpMethod, change::ReloadTarget, view::Pod};

const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn reload(pod: &Pod, target: &ReloadTarget) -> Result<(), String> {
    let method = match target.method {
        HttpMethod::Post => Method::POST,
        HttpMethod::Put => Method::PUT,
    };
    let sent = send(pod, method, target.port, &target.path, target.body.clone()).await;
    sent.map_err(|why| format!("the reload at port {} failed: {why}", target.port))
}

pub(super) async fn hook(pod: &Pod, port: u16, path: &str) -> Result<(), String> {
    send(pod, Method::GET, port, path, String::new()).await
}

/// Goes only to the pod's own IP, follows no redirect and never reads the answer's body.
async fn send(
    pod: &Pod,
    method: Method,
    port: u16,
    path: &str,
    body: String,
) -> Result<(), String> {
    let ip = pod.own_ip.ok_or("the pod has no IP of its own")?;
    let request = Request::builder()
        .method(method)
        .uri(format!("http://{}{path}", SocketAddr::new(ip, port)))
        .header(header::CONTENT_TYPE, "text/plain; charset=utf-8")
        .header(header::CONTENT_LENGTH, body.len())
        .body(body)
        .map_err(|error| error.to_string())?;
    let client = http::shared().map_err(|error| error.to_string())?;
    let answer = tokio::time::timeout(TIMEOUT, client.request(request)).await;
    let status =
        answer.map_err(|_| "no answer in time")?.map_err(|error| error.to_string())?.status();
    if status.is_success() { Ok(()) } else { Err(format!("status {}", status.as_u16())) }
}

#[cfg(test)]
mod tests {
    use axum::{Router, http::StatusCode, response::Redirect, routing::post};

    use super::*;

    #[tokio::test]
    async fn a_redirect_or_an_error_fails_with_its_status_and_never_its_body() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let routes = Router::new()
            .route("/level", post(async || ()))
            .route("/moved", post(async || Redirect::temporary("/level")))
            .route("/broken", post(async || (StatusCode::BAD_REQUEST, "hunter2")));
        tokio::spawn(axum::serve(listener, routes).into_future());

        let pod = Pod { own_ip: Some(address.ip()), ..Pod::default() };
        for (path, status) in [("/level", None), ("/moved", Some(307)), ("/broken", Some(400))] {
            let (port, path, body) = (address.port(), path.into(), "debug".into());
            let target = ReloadTarget {
                container: "app".into(),
                method: HttpMethod::Post,
                port,
                path,
                body,
            };
            let failure = status.map(|it| format!("the reload at port {port} failed: status {it}"));
            assert_eq!(reload(&pod, &target).await.err(), failure);
        }
    }
}

use std::{net::SocketAddr, time::Duration};

use axum::http::{Method, Request, header};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};

use crate::{api::HttpMethod, change::ReloadTarget, workload::Pod};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Goes only to the pod's own IP, follows no redirect and never reads the answer's body.
pub(super) async fn send(pod: &Pod, target: &ReloadTarget) -> Result<(), String> {
    let ip = pod.own_ip.ok_or("the pod has no IP of its own to send a reload to")?;
    let method = match target.method {
        HttpMethod::Post => Method::POST,
        HttpMethod::Put => Method::PUT,
    };
    let failed =
        |why: &dyn std::fmt::Display| format!("the reload at port {} failed: {why}", target.port);
    let request = Request::builder()
        .method(method)
        .uri(format!("http://{}{}", SocketAddr::new(ip, target.port), target.path))
        .header(header::CONTENT_TYPE, "text/plain; charset=utf-8")
        .header(header::CONTENT_LENGTH, target.body.len())
        .body(target.body.clone())
        .map_err(|error| failed(&error))?;
    let client = Client::builder(TokioExecutor::new()).build_http();
    let answer = tokio::time::timeout(TIMEOUT, client.request(request)).await;
    let status =
        answer.map_err(|_| failed(&"no answer in time"))?.map_err(|error| failed(&error))?.status();
    if status.is_success() { Ok(()) } else { Err(failed(&format!("status {}", status.as_u16()))) }
}

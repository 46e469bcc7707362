//! A proxy between Pitstop and the API server, which can hold back what its watches tell.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::header::HOST,
};
use axum_server::tls_rustls::RustlsConfig;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{SYSTEM, client, run, system::kubectl};

/// The native cluster's own address, which only its pods can reach.
const ADDRESS: &str = "10.96.0.1";

#[derive(Clone, Default)]
pub struct Proxy {
    delay: Arc<Mutex<Duration>>,
}

impl Proxy {
    /// Returns once every replica goes through it, with its own token.
    pub async fn install() -> Self {
        let mut config = kube::Config::infer().await.unwrap();
        config.auth_info = Default::default();
        let client = client::connect(config).unwrap();
        let proxy = Self::default();
        let own = proxy.clone();
        let forward = async move |request: Request| {
            let is_watch = request.uri().query().is_some_and(|it| it.contains("watch=true"));
            let (mut head, body) = request.into_parts();
            head.headers.remove(HOST);
            let body = to_bytes(body, usize::MAX).await.unwrap();
            let answer = client.send(Request::from_parts(head, body.into())).await.unwrap();
            answer.map(Body::new).map(|body| if is_watch { own.delayed(body) } else { body })
        };
        let identity = rcgen::generate_simple_self_signed([ADDRESS.into()]).unwrap();
        let (certificate, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
        let ca = BASE64_STANDARD.encode(&certificate);
        let tls = RustlsConfig::from_pem(certificate.into(), key.into()).await.unwrap();
        let listener = tokio::net::TcpListener::bind((ADDRESS, 0)).await.unwrap();
        let server = format!("https://{}", listener.local_addr().unwrap());
        let serving = axum_server::from_tcp_rustls(listener.into_std().unwrap(), tls).unwrap();
        tokio::spawn(serving.serve(Router::new().fallback(forward).into_make_service()));

        let token = "/var/run/secrets/kubernetes.io/serviceaccount/token";
        let kubeconfig = json!({
            "clusters": [{"name": "late", "cluster": {"server": server, "certificate-authority-data": ca}}],
            "users": [{"name": "late", "user": {"tokenFile": token}}],
            "contexts": [{"name": "late", "context": {"cluster": "late", "user": "late", "namespace": SYSTEM}}],
            "current-context": "late",
        });
        let create = format!("-n {SYSTEM} create configmap late --from-file=config=/dev/stdin");
        run("kubectl", &create, &kubeconfig.to_string()).await.assert_success();
        let container = json!({
            "name": "pitstop",
            "env": [{"name": "KUBECONFIG", "value": "/late/config"}],
            "volumeMounts": [{"name": "late", "mountPath": "/late"}],
        });
        let spec = json!({"containers": [container], "volumes": [{"name": "late", "configMap": {"name": "late"}}]});
        roll(&format!(
            "patch deployment/pitstop -p {}",
            json!({"spec": {"template": {"spec": spec}}})
        ))
        .await;
        proxy
    }

    pub fn delay_by(&self, delay: Duration) {
        *self.delay.lock() = delay;
    }

    pub async fn remove(self) {
        self.delay_by(Duration::ZERO);
        roll("rollout undo deployment/pitstop").await;
        kubectl("delete configmap late").await;
    }

    fn delayed(&self, body: Body) -> Body {
        let ((sender, receiver), delay) = (mpsc::unbounded_channel(), self.delay.clone());
        tokio::spawn(async move {
            let mut chunks = body.into_data_stream();
            while let Some(chunk) = chunks.next().await
                && sender.send((Instant::now() + *delay.lock(), chunk)).is_ok()
            {}
        });
        Body::from_stream(stream::unfold(receiver, async |mut receiver| {
            let (due, chunk) = receiver.recv().await?;
            sleep_until(due).await;
            Some((chunk, receiver))
        }))
    }
}

async fn roll(command: &str) {
    kubectl(command).await;
    kubectl("rollout status deployment/pitstop --timeout={patience}").await;
    super::system::await_old_replicas().await;
}

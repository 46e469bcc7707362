//! A webhook that decides nothing and always adds the gate: what any mutating webhook costs the API server.

use axum::{Json, Router, routing::post};
use axum_server::{
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::json;

use crate::site::Site;

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
}

/// It serves from this process, for the pods that are created in the site's namespace.
pub async fn install(site: &Site) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (certificate, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
    let tls = RustlsConfig::from_pem(certificate.clone().into(), key.into()).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = json!({"url": format!("https://{}/", listener.local_addr().unwrap()), "caBundle": BASE64_STANDARD.encode(certificate)});

    let patch = json!([{"op": "add", "path": "/spec/readinessGates", "value": [{"conditionType": "example.com/ready"}]}]);
    let patch = BASE64_STANDARD.encode(patch.to_string());
    let answer = async move |Json(Review { request })| {
        let response =
            json!({"uid": request.uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Json(
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
        )
    };
    let server = axum_server::from_tcp(listener.into_std().unwrap()).unwrap();
    let server = server.acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor::new()));
    tokio::spawn(server.serve(Router::new().route("/", post(answer)).into_make_service()));

    let webhook = json!({
        "name": "floor.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": client,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
    });
    let configuration = json!({"metadata": {"name": "floor"}, "webhooks": [webhook]});
    site.apply("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", configuration)
        .await;
}

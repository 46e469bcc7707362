//! The watches and the client, against a scripted API server.

use std::{
    future::pending,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    http::{StatusCode, Uri},
    response::{IntoResponse, Response},
};
use axum_server::tls_rustls::RustlsConfig;
use futures::stream;
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Cache, api, connect, follow, list, watch::mirror};
use crate::{
    api::{LedgerSpec, LedgerWorkload},
    snapshot::Resource,
};

const PATIENCE: Duration = Duration::from_secs(60);

fn listing(version: &str, items: impl IntoIterator<Item = Value>) -> Response {
    let items = Value::from_iter(items);
    Json(json!({"metadata": {"resourceVersion": version}, "items": items})).into_response()
}

fn is_watch(uri: &Uri) -> bool {
    uri.query().is_some_and(|it| it.contains("watch=true"))
}

#[tokio::test]
async fn a_panic_in_any_watch_ends_the_following() {
    for broken in ["/namespaces/shop/pods", "/nodes", "/clonesets"] {
        let serve = async move |uri: Uri| match uri.path() {
            path if path.ends_with(broken) => {
                // It is the watch's own task that reads the body.
                let panics = |_: &mut Context| -> Poll<Option<Result<Bytes, axum::Error>>> {
                    panic!("on purpose")
                };
                Body::from_stream(stream::poll_fn(panics)).into_response()
            }
            _ if is_watch(&uri) => pending().await,
            path if path.ends_with("/upgradeledgers") => {
                let workload = LedgerWorkload { kind: "Deployment".into(), name: "web".into() };
                let spec = LedgerSpec { workload, ..LedgerSpec::default() };
                listing(
                    "1",
                    [json!({"metadata": {"name": "1", "namespace": "shop"}, "spec": spec})],
                )
            }
            path if path.ends_with("/customresourcedefinitions") => {
                let spec = json!({"versions": [{"name": "v1alpha1", "served": true}]});
                listing("1", [json!({"metadata": {"name": "any"}, "spec": spec})])
            }
            _ => listing("1", []),
        };
        let client = Client::new(Router::new().fallback(serve), "shop");
        let following = tokio::spawn(follow(client, Arc::default()));
        assert!(timeout(PATIENCE, following).await.is_ok(), "{broken}");
    }
}

#[tokio::test]
async fn after_a_restore_of_etcd_the_cache_has_what_was_restored() {
    let (lists, watches) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let serve = async move |uri: Uri| {
        if is_watch(&uri) {
            // The first meets the outage. One from a version that is yet to come stays silent.
            if watches.fetch_add(1, SeqCst) > 0 {
                return pending().await;
            }
            let status = json!({"status": "Failure", "code": 503});
            return (StatusCode::SERVICE_UNAVAILABLE, Json(status)).into_response();
        }
        let pod = |name, version| json!({"metadata": {"name": name, "namespace": "shop", "resourceVersion": version}});
        match lists.fetch_add(1, SeqCst) {
            0 => listing("900", [pod("kept", "800"), pod("newer", "900")]),
            _ => listing("100", [pod("kept", "100")]),
        }
    };
    let pods = api(&Client::new(Router::new().fallback(serve), "shop"), Resource::Pods, "shop");
    let cache = Cache::default();
    let known = || {
        let snapshot = &cache.read().snapshot;
        let pods = snapshot.list(Resource::Pods, None).map(|it| it.meta());
        Vec::from_iter(pods.map(|it| (it.name.clone(), it.version.0)))
    };
    let restored = async {
        while known() != [("kept".into(), 100)] {
            sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        () = mirror(pods, &cache, Resource::Pods, "shop") => panic!("the watch has ended"),
        outcome = timeout(PATIENCE, restored) => assert!(outcome.is_ok(), "{:?}", known()),
    }
}

#[tokio::test]
async fn a_client_that_pins_its_server_tries_again_when_that_is_busy() {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let certificate = params.self_signed(&key).unwrap().der().to_vec();
    let tls = RustlsConfig::from_der(vec![certificate.clone()], key.serialize_der()).await.unwrap();

    let calls = Arc::new(AtomicUsize::new(0));
    let routes = Router::new().fallback(async move || match calls.fetch_add(1, SeqCst) {
        0 => StatusCode::TOO_MANY_REQUESTS.into_response(),
        1 => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        _ => listing("1", [json!({"metadata": {"name": "node"}})]),
    });
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap()).parse().unwrap();
    let server = axum_server::from_tcp_rustls(listener.into_std().unwrap(), tls).unwrap();
    tokio::spawn(server.serve(routes.into_make_service()));

    let mut config = Config::new(url);
    config.root_cert = Some(vec![certificate]);
    let nodes = list(&connect(config).unwrap(), Resource::Nodes, "", "").await.unwrap();
    assert_eq!(nodes.len(), 1);
}

//! The client for every request that does not go to the API server. It follows no redirect.

use std::sync::{Arc, LazyLock};

use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs};

pub(super) type Client = legacy::Client<HttpsConnector<HttpConnector>, String>;

/// It trusts the public authorities.
pub(super) fn shared() -> Result<Client, rustls::Error> {
    static CLIENT: LazyLock<Result<Client, rustls::Error>> =
        LazyLock::new(|| trusting(RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.into() }));
    CLIENT.clone()
}

pub(super) fn trusting(roots: RootCertStore) -> Result<Client, rustls::Error> {
    let tls = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
    // A connection that was kept could lead to a container that has been restarted since.
    Ok(legacy::Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector))
}

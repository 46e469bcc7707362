//! TLS settings, and certificates that come as mounted files.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::task::JoinSet;

use super::authority;
use crate::metrics::{Certificate, METRICS};

/// The files are read again, not watched, because a Secret's volume changes by swapping a symlink.
const REREAD: Duration = Duration::from_secs(2);

/// Who may connect.
#[derive(Clone)]
pub(super) struct Callers(Arc<dyn ClientCertVerifier>);

impl Callers {
    /// Those with a certificate from one of the CAs in the file, or else anyone.
    pub fn trusting(file: Option<&Path>) -> anyhow::Result<Self> {
        let Some(file) = file else { return Ok(Self(WebPkiClientVerifier::no_client_auth())) };
        let load = || {
            let mut roots = RootCertStore::empty();
            for certificate in CertificateDer::pem_file_iter(file)? {
                roots.add(certificate?)?;
            }
            anyhow::Ok(
                WebPkiClientVerifier::builder_with_provider(
                    roots.into(),
                    aws_lc_rs::default_provider().into(),
                )
                .build()?,
            )
        };
        load()
            .map(Self)
            .with_context(|| format!("cannot use {} as the clients' CA", file.display()))
    }

    fn config(&self, chain_pem: &[u8], key: &[u8]) -> anyhow::Result<Arc<ServerConfig>> {
        let chain = CertificateDer::pem_slice_iter(chain_pem)
            .collect::<Result<_, _>>()
            .context("the certificate is not PEM")?;
        let key =
            PrivateKeyDer::from_pem_slice(key).context("the key is not a private key in PEM")?;
        let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let config = builder
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(self.0.clone())
            .with_single_cert(chain, key);
        let mut config = config.context("the certificate and the key do not make a pair")?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        authority::facts(chain_pem)
            .into_iter()
            .for_each(|it| METRICS.expires(Certificate::Serving, it.expires));
        Ok(config.into())
    }
}

#[derive(Clone)]
pub(super) struct Tls {
    callers: Callers,
    pub live: RustlsConfig,
}

impl Tls {
    pub fn new(callers: Callers, chain: &[u8], key: &[u8]) -> anyhow::Result<Self> {
        Ok(Self { live: RustlsConfig::from_config(callers.config(chain, key)?), callers })
    }

    pub fn reload(&self, chain: &[u8], key: &[u8]) {
        match self.callers.config(chain, key) {
            Ok(config) => {
                self.live.reload_from_config(config);
                tracing::info!("serving a new certificate");
            }
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "keeping the old certificate")
            }
        }
    }
}

#[derive(Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl TlsFiles {
    /// Loads the files now, and adds a task that takes up their changes.
    pub(super) fn follow(&self, callers: Callers, tasks: &mut JoinSet<()>) -> anyhow::Result<Tls> {
        let mut seen = self.read()?;
        let context =
            || format!("cannot use {} and {}", self.certificate.display(), self.key.display());
        let tls = Tls::new(callers, &seen[0], &seen[1]).with_context(context)?;
        let (files, live) = (self.clone(), tls.clone());
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(REREAD).await;
                let current = files.read().unwrap_or_default();
                if current != seen {
                    live.reload(&current[0], &current[1]);
                    seen = current;
                }
            }
        });
        Ok(tls)
    }

    fn read(&self) -> anyhow::Result<[Vec<u8>; 2]> {
        let read = |path: &PathBuf| {
            fs::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok([read(&self.certificate)?, read(&self.key)?])
    }
}

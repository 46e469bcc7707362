//! TLS settings, and certificates that come as mounted files.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::task::JoinSet;

/// The files are read again, not watched, because a Secret's volume changes by swapping a symlink.
const REREAD: Duration = Duration::from_secs(2);

pub(super) fn config(chain: &[u8], key: &[u8]) -> anyhow::Result<Arc<ServerConfig>> {
    let chain = CertificateDer::pem_slice_iter(chain)
        .collect::<Result<_, _>>()
        .context("the certificate is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).context("the key is not a private key in PEM")?;
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    let mut config = config.context("the certificate and the key do not make a pair")?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(config.into())
}

#[derive(Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl TlsFiles {
    /// Loads the files now, and adds a task that takes up their changes.
    pub(super) fn follow(&self, tasks: &mut JoinSet<()>) -> anyhow::Result<RustlsConfig> {
        let mut seen = self.read()?;
        let context =
            || format!("cannot use {} and {}", self.certificate.display(), self.key.display());
        let tls = RustlsConfig::from_config(config(&seen[0], &seen[1]).with_context(context)?);
        let (files, live) = (self.clone(), tls.clone());
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(REREAD).await;
                let current = files.read().unwrap_or_default();
                if current != seen {
                    reload(&live, &current[0], &current[1]);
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

pub(super) fn reload(tls: &RustlsConfig, chain: &[u8], key: &[u8]) {
    match config(chain, key) {
        Ok(config) => {
            tls.reload_from_config(config);
            tracing::info!("serving a new certificate");
        }
        Err(error) => tracing::warn!(error = format!("{error:#}"), "keeping the old certificate"),
    }
}

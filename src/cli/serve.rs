use std::{
    io::{self, IsTerminal},
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
};

use clap::Args;
use tracing_subscriber::EnvFilter;

use super::{Common, Format, block_on};
use crate::{
    api::{Providers, Receivers, Rights},
    driver::Installation,
    server::{self, Options, TlsFiles},
};

#[derive(Args)]
pub(super) struct Arguments {
    /// Where the webhooks listen [default: 0.0.0.0:10250, or 127.0.0.1:8443 standalone]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where /healthz, /readyz and /metrics listen [default: 0.0.0.0:8080, or 127.0.0.1:8080 standalone]
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<SocketAddr>,
    /// Serve this certificate chain, and leave the caBundles to whoever made it
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Admit only callers with a client certificate from one of these CAs
    #[arg(long, value_name = "FILE")]
    client_ca: Option<PathBuf>,
    /// The name of Pitstop's Service, Lease and webhook configurations
    #[arg(long, default_value = "pitstop")]
    name: String,
    /// This replica's name in the Lease
    #[arg(long, env = "HOSTNAME", default_value = "pitstop")]
    identity: String,
    /// Upgrade a Recreate Deployment's only pod in place, which needs the right to create ReplicaSets
    #[arg(long)]
    create_replica_sets: bool,
    /// Follow Rerun rules, which needs the right to add ephemeral containers
    #[arg(long)]
    rerun_init_containers: bool,
    /// Give pods copies of the ConfigMaps that they refer to, which needs the rights to read and write ConfigMaps
    #[arg(long)]
    pod_config_maps: bool,
    /// Say that the service account may run commands in pods
    #[arg(long)]
    exec: bool,
    /// The providers of analyses, as a JSON map from each name to its type, url and folder of credentials
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = json::<Providers>)]
    analysis_providers: Providers,
    /// The receivers of notices, as a JSON map of the same form
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = json::<Receivers>)]
    receivers: Receivers,
    /// Answer reviews on loopback from the state in files, with no cluster and no driver
    #[arg(long, requires = "files")]
    standalone: bool,
    /// A file, a folder or - with that state
    #[arg(short = 'f', long = "filename", value_name = "PATH", requires = "standalone")]
    files: Vec<PathBuf>,
    /// Write the standalone server's CA certificate here, for clients to trust
    #[arg(long, value_name = "FILE", requires = "standalone", conflicts_with = "tls_cert")]
    ca_out: Option<PathBuf>,
    /// A level, or a filter such as info,pitstop=debug
    #[arg(long, env = "PITSTOP_LOG", default_value = "info", value_name = "FILTER")]
    log: String,
}

fn json<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
}

pub(super) fn run(arguments: Arguments, common: &Common) -> anyhow::Result<ExitCode> {
    let Arguments {
        listen,
        admin_listen,
        tls_cert,
        tls_key,
        client_ca,
        name,
        identity,
        create_replica_sets,
        rerun_init_containers,
        pod_config_maps,
        exec,
        analysis_providers,
        receivers,
        standalone,
        files,
        ca_out,
        log,
    } = arguments;
    let logs =
        tracing_subscriber::fmt().with_env_filter(EnvFilter::try_new(log)?).with_writer(io::stderr);
    match common.output {
        Format::Text | Format::Yaml => logs.with_ansi(io::stderr().is_terminal()).init(),
        Format::Json => logs.json().init(),
    }

    let (host, port) =
        if standalone { (Ipv4Addr::LOCALHOST, 8443) } else { (Ipv4Addr::UNSPECIFIED, 10250) };
    let options = Options {
        listen: listen.unwrap_or((host, port).into()),
        admin_listen: admin_listen.unwrap_or((host, 8080).into()),
        client_ca,
        providers: analysis_providers.into(),
        receivers: receivers.into(),
        rights: Rights { create_replica_sets, rerun_init_containers, pod_config_maps, exec },
        tls_files: tls_cert.zip(tls_key).map(|(certificate, key)| TlsFiles { certificate, key }),
    };
    block_on(async {
        if standalone {
            let manifests = common.load::<()>(&files, None)?;
            manifests.warnings.values().for_each(|warning| tracing::warn!(warning));
            return server::serve_standalone(manifests.snapshot, ca_out, options).await;
        }
        let (client, namespace) = common.connect().await?;
        server::serve(client, Installation { namespace, name }, &identity, options).await
    })?;
    Ok(ExitCode::SUCCESS)
}

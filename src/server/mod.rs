//! The HTTPS server, its certificates and its life cycle.

mod authority;
mod limits;
pub mod live_review;
mod reads;
mod reviewer;
mod routes;
mod secret;
mod tls;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, bail};
use axum_server::{Handle, tls_rustls::RustlsAcceptor};
use hyper_util::rt::TokioTimer;
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{sleep, timeout},
};

pub use tls::TlsFiles;

use self::{
    authority::Credentials,
    limits::Doorman,
    reviewer::Reviewer,
    tls::{Callers, Tls},
};
use crate::{
    api::{Providers, Rights},
    cluster::{self, Cache},
    driver::{self, Installation, Lease},
    snapshot::{Server, Snapshot},
};

/// The API server goes on calling a replica until it has seen its endpoint go.
const ENDPOINT_LAG: Duration = Duration::from_secs(5);
const LONGEST_FAREWELL: Duration = Duration::from_secs(10);

pub struct Options {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub tls_files: Option<TlsFiles>,
    pub client_ca: Option<PathBuf>,
    pub rights: Rights,
    pub providers: Arc<Providers>,
    pub receivers: Arc<crate::api::Receivers>,
}

pub async fn serve(
    client: Client,
    installation: Installation,
    identity: &str,
    options: Options,
) -> anyhow::Result<()> {
    let server = cluster::describe_server(&client, Some(installation.namespace.clone())).await;
    let mut snapshot = Snapshot::default();
    let server = server.context("cannot reach the API server")?;
    snapshot.server = Some(Server {
        rights: Some(options.rights),
        providers: Some(options.providers.clone()),
        receivers: Some(options.receivers.clone()),
        ..server
    });
    let cache = Arc::new(Cache::new(snapshot));
    let reviewer = Reviewer::in_cluster(cache.clone(), client.clone(), own_user(&client).await?);
    let lease =
        Arc::new(Lease::new(client.clone(), &installation.namespace, &installation.name, identity));

    let mut tasks = JoinSet::new();
    cluster::set_clock(&client).await;
    tasks.spawn(cluster::follow_clock(client.clone()));
    let callers = Callers::trusting(options.client_ca.as_deref())?;
    let tls = match &options.tls_files {
        Some(files) => files.follow(callers, &mut tasks)?,
        None => secret::follow(client.clone(), installation, callers, &mut tasks).await?,
    };
    tasks.spawn(cluster::follow(client.clone(), cache.clone()));
    tasks.spawn(driver::drive(client, cache.clone(), lease.clone()));
    let ready = Arc::new(AtomicBool::new(false));
    let mut candidacy = JoinSet::new();
    candidacy.spawn({
        let (ready, lease) = (ready.clone(), lease.clone());
        async move {
            cache.until_filled().await;
            ready.store(true, Ordering::Relaxed);
            lease.compete(&cache).await;
        }
    });

    let farewell = async {
        candidacy.shutdown().await;
        let (resigned, ()) =
            tokio::join!(timeout(ENDPOINT_LAG, lease.resign()), sleep(ENDPOINT_LAG));
        if !matches!(resigned, Ok(Ok(()))) {
            tracing::warn!(?resigned, "the Lease is left to expire");
        }
    };
    listen(&options, tls, reviewer, ready, tasks, farewell).await
}

/// Serves the webhooks over a fixed state and with no cluster.
pub async fn serve_standalone(
    snapshot: Snapshot,
    ca_out: Option<PathBuf>,
    options: Options,
) -> anyhow::Result<()> {
    if let Some(open) =
        [options.listen, options.admin_listen].iter().find(|it| !it.ip().is_loopback())
    {
        bail!("--standalone listens on loopback only, not on {open}");
    }
    let mut tasks = JoinSet::new();
    let callers = Callers::trusting(options.client_ca.as_deref())?;
    let tls = match &options.tls_files {
        Some(files) => files.follow(callers, &mut tasks)?,
        None => {
            let issued = Credentials::issue(
                &["localhost".into(), options.listen.ip().to_string()],
                Timestamp::now(),
            )?;
            if let Some(path) = ca_out {
                std::fs::write(&path, &issued.bundle)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
            Tls::new(callers, issued.certificate.as_bytes(), issued.key.as_bytes())?
        }
    };
    listen(&options, tls, Reviewer::standalone(snapshot), Arc::new(true.into()), tasks, async {})
        .await
}

/// Serves until a signal comes. Then it turns unready, waits for `farewell` and finishes the open requests.
async fn listen(
    options: &Options,
    tls: Tls,
    reviewer: Reviewer,
    ready: Arc<AtomicBool>,
    mut tasks: JoinSet<()>,
    farewell: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let bind = async |address| {
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
    };
    let (webhooks, admin) = (bind(options.listen).await?, bind(options.admin_listen).await?);
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tracing::info!(webhooks = %webhooks.local_addr()?, admin = %admin.local_addr()?, "listening");

    let handle = Handle::new();
    let mut admin =
        axum_server::from_tcp(admin.into_std()?)?.acceptor(Doorman::default()).http1_only();
    admin
        .http_builder()
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::HANDSHAKE)
        .max_buf_size(limits::LARGEST_BUFFER);
    let admin =
        admin.serve(routes::admin(ready.clone(), reviewer.cache.clone()).into_make_service());
    let acceptor = RustlsAcceptor::new(tls.live)
        .handshake_timeout(limits::HANDSHAKE)
        .acceptor(Doorman::default());
    let mut webhooks = axum_server::from_tcp(webhooks.into_std()?)?
        .acceptor(acceptor)
        .handle(handle.clone())
        .http1_only();
    webhooks
        .http_builder()
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::HEADERS)
        .max_buf_size(limits::LARGEST_BUFFER);
    let webhooks = webhooks.serve(routes::webhooks(reviewer, ready.clone()).into_make_service());
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
        ready.store(false, Ordering::Relaxed);
        farewell.await;
        handle.graceful_shutdown(Some(LONGEST_FAREWELL));
        std::future::pending().await
    };
    tokio::select! {
        outcome = webhooks => outcome.context("the webhook server failed"),
        outcome = admin => outcome.context("the admin server failed"),
        // A replica with a dead watch would answer from a frozen cache.
        Some(outcome) = tasks.join_next() => bail!("a background task ended: {outcome:?}"),
        never = shutdown => never,
    }
}

async fn own_user(client: &Client) -> anyhow::Result<String> {
    let review = Api::<SelfSubjectReview>::all(client.clone())
        .create(&Default::default(), &Default::default())
        .await;
    let status = review.context("cannot ask the API server who we are")?.status;
    status
        .and_then(|status| status.user_info?.username)
        .context("the API server names no user for us")
}

//! Pitstop's own certificates: kept in a Secret that all replicas share, and trusted through the `caBundle`s.

use std::{pin::pin, time::Duration};

use anyhow::Context;
use futures::{StreamExt, future::try_join_all, stream};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, Patch},
    runtime::watcher::Config,
};
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    authority::{self, Credentials},
    tls::{Callers, Tls},
};
use crate::{
    api::marks,
    cluster::{self, ErrorKind},
    driver::Installation,
    metrics::{Certificate, METRICS},
};

const RETRY: Duration = Duration::from_secs(2);
/// For every API server to have taken up a new `caBundle`.
const SPREADING: Duration = Duration::from_secs(10);
/// A timer stands still while a machine is suspended, so the clock is read again at least this often.
const LONGEST_WAIT: Duration = Duration::from_hours(1);

struct Keeper {
    hosts: Vec<String>,
    secret_name: String,
    secrets: Api<Secret>,
    /// Each with its name.
    configurations: [(Api<DynamicObject>, String); 3],
    /// The bundle that the configurations were last seen to have, and since when.
    trusted: Option<(String, Instant)>,
}

/// Sets all of that up now, and adds a task that renews it and repairs it.
pub(super) async fn follow(
    client: Client,
    Installation { name, namespace }: Installation,
    callers: Callers,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Tls> {
    let mut keeper = Keeper {
        hosts: vec![format!("{name}.{namespace}.svc")],
        secret_name: format!("{name}-tls"),
        secrets: Api::namespaced(client.clone(), &namespace),
        configurations: [("Mutating", marks::FIRST_PREFIX), ("Mutating", ""), ("Validating", "")]
            .map(|(kind, prefix)| {
                let kind = GroupVersionKind::gvk(
                    "admissionregistration.k8s.io",
                    "v1",
                    &format!("{kind}WebhookConfiguration"),
                );
                (
                    Api::all_with(client.clone(), &ApiResource::from_gvk(&kind)),
                    format!("{prefix}{name}"),
                )
            }),
        trusted: None,
    };
    let serving = keeper.reconcile().await?;
    let tls = Tls::new(callers, serving.certificate.as_bytes(), serving.key.as_bytes())?;
    tasks.spawn(keeper.keep(tls.clone(), serving));
    Ok(tls)
}

fn is_conflict(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(ErrorKind::of) == Some(ErrorKind::Conflict)
}

impl Keeper {
    async fn keep(mut self, tls: Tls, mut serving: Credentials) {
        let named = |name: &str| Config::default().fields(&format!("metadata.name={name}"));
        let configurations = self
            .configurations
            .clone()
            .map(|(api, name)| Box::pin(cluster::events(api, named(&name)).map(drop)));
        let secret = cluster::events(self.secrets.clone(), named(&self.secret_name)).map(drop);
        let mut changes =
            pin!(stream::select(secret, stream::select_all(configurations)).ready_chunks(16));
        loop {
            let left = serving
                .due_at()
                .ok()
                .and_then(|at| at.duration_since(cluster::now()).try_into().ok());
            let wait = left.unwrap_or(RETRY);
            if timeout(wait.min(LONGEST_WAIT), changes.next()).await.is_err() && wait > LONGEST_WAIT
            {
                continue;
            }
            let stored = loop {
                match self.reconcile().await {
                    Ok(stored) => break stored,
                    Err(error) => {
                        tracing::warn!(error = format!("{error:#}"), "certificates not reconciled")
                    }
                }
                sleep(RETRY).await;
            };
            if stored.certificate != serving.certificate {
                tls.reload(stored.certificate.as_bytes(), stored.key.as_bytes());
            }
            serving = stored;
        }
    }

    /// Every write is a compare-and-swap, and the loser of a race starts again from the winner's.
    async fn reconcile(&mut self) -> anyhow::Result<Credentials> {
        for _ in 0..20 {
            match self.step().await {
                Ok(Some(settled)) => return Ok(settled),
                Err(error) if !is_conflict(&error) => return Err(error),
                _ => {}
            }
        }
        anyhow::bail!("Secret {:?} or the webhook configurations keep changing", self.secret_name)
    }

    /// `None` after a write to the Secret.
    async fn step(&mut self) -> anyhow::Result<Option<Credentials>> {
        // These are read first, so that a bundle older than theirs can never be written over them.
        let configurations =
            try_join_all(self.configurations.iter().map(|(api, name)| api.get_opt(name))).await?;
        let (name, now) = (&self.secret_name, cluster::now());
        let Some(secret) = self
            .secrets
            .get_opt(name)
            .await
            .with_context(|| format!("cannot read Secret {name:?}"))?
        else {
            let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
            self.secrets
                .create(
                    &Default::default(),
                    &to_secret(metadata, Credentials::issue(&self.hosts, now)?),
                )
                .await?;
            return Ok(None);
        };
        let unusable = || format!("Secret {name:?} is unusable; delete it to get a new one");
        let stored = from_secret(&secret).with_context(unusable)?;
        METRICS.expires(
            Certificate::Authority,
            authority::facts(stored.bundle.as_bytes()).with_context(unusable)?.expires,
        );

        self.trusted.take_if(|(bundle, _)| *bundle != stored.bundle);
        // A configuration that does not exist, yet or any more, is left at that.
        for ((api, name), configuration) in self.configurations.iter().zip(configurations) {
            if let Some(patch) = configuration.and_then(|it| trusting(&it, &stored.bundle)) {
                self.trusted = None;
                api.patch(name, &Default::default(), &patch)
                    .await
                    .context("cannot fill in a caBundle")?;
            }
        }
        let (_, since) =
            self.trusted.get_or_insert_with(|| (stored.bundle.clone(), Instant::now()));
        match stored
            .renewed(&self.hosts, since.elapsed() >= SPREADING, now)
            .with_context(unusable)?
        {
            None => Ok(Some(stored)),
            Some(next) => {
                self.secrets
                    .replace(name, &Default::default(), &to_secret(secret.metadata, next))
                    .await?;
                Ok(None)
            }
        }
    }
}

fn from_secret(secret: &Secret) -> anyhow::Result<Credentials> {
    let text = |key: &str| {
        let bytes = secret
            .data
            .as_ref()
            .and_then(|data| data.get(key))
            .with_context(|| format!("it has no {key}"))?;
        anyhow::Ok(String::from_utf8(bytes.0.clone())?)
    };
    Ok(Credentials {
        bundle: text("ca.crt")?,
        ca_key: text("ca.key")?,
        certificate: text("tls.crt")?,
        key: text("tls.key")?,
    })
}

fn to_secret(
    metadata: ObjectMeta,
    Credentials { bundle, ca_key, certificate, key }: Credentials,
) -> Secret {
    let data = [("ca.crt", bundle), ("ca.key", ca_key), ("tls.crt", certificate), ("tls.key", key)];
    Secret {
        metadata,
        type_: Some("kubernetes.io/tls".into()),
        data: Some(data.map(|(key, pem)| (key.into(), ByteString(pem.into()))).into()),
        ..Secret::default()
    }
}

/// The patch that gives every webhook the bundle, unless all have it.
fn trusting(configuration: &DynamicObject, bundle: &str) -> Option<Patch<serde_json::Value>> {
    let (bundle, webhooks) =
        (json!(ByteString(bundle.into())), configuration.data["webhooks"].as_array()?);
    webhooks.iter().any(|webhook| webhook["clientConfig"]["caBundle"] != bundle).then(|| {
        let webhooks: Vec<_> = webhooks.iter().map(|it| json!({"name": it["name"], "clientConfig": {"caBundle": bundle}})).collect();
        Patch::Strategic(json!({"metadata": {"resourceVersion": configuration.metadata.resource_version}, "webhooks": webhooks}))
    })
}

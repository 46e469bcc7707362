//! Pitstop's own certificates: kept in a Secret that all replicas share, and trusted through the `caBundle`s.

use std::{pin::pin, time::Duration};

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;
use futures::{StreamExt, stream};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, Patch},
    runtime::watcher::Config,
};
use serde_json::json;
use tokio::task::JoinSet;

use super::{authority, tls};
use crate::{cluster, driver::Installation};

const RETRY: Duration = Duration::from_secs(2);

struct Keeper {
    installation: Installation,
    secret_name: String,
    secrets: Api<Secret>,
    configurations: [Api<DynamicObject>; 2],
}

#[derive(PartialEq)]
struct Stored {
    ca: ByteString,
    certificate: ByteString,
    key: ByteString,
}

/// Sets all of that up now, and adds a task that repairs it when any part changes.
pub(super) async fn follow(
    client: Client,
    installation: Installation,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<RustlsConfig> {
    let keeper = Keeper {
        secret_name: format!("{}-tls", installation.name),
        secrets: Api::namespaced(client.clone(), &installation.namespace),
        configurations: ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"].map(
            |kind| {
                let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind);
                Api::all_with(client.clone(), &ApiResource::from_gvk(&kind))
            },
        ),
        installation,
    };
    let mut serving = keeper.reconcile().await?;
    let tls = RustlsConfig::from_config(tls::config(&serving.certificate.0, &serving.key.0)?);
    let live = tls.clone();
    tasks.spawn(async move {
        let named = |name: &str| Config::default().fields(&format!("metadata.name={name}"));
        let [mutating, validating] = keeper
            .configurations
            .clone()
            .map(|api| cluster::events(api, named(&keeper.installation.name)).map(drop));
        let secret = cluster::events(keeper.secrets.clone(), named(&keeper.secret_name)).map(drop);
        let mut changes =
            pin!(stream::select(secret, stream::select(mutating, validating)).ready_chunks(16));
        while changes.next().await.is_some() {
            let stored = loop {
                match keeper.reconcile().await {
                    Ok(stored) => break stored,
                    Err(error) => {
                        tracing::warn!(error = format!("{error:#}"), "certificates not reconciled")
                    }
                }
                tokio::time::sleep(RETRY).await;
            };
            if stored != serving {
                tls::reload(&live, &stored.certificate.0, &stored.key.0);
                serving = stored;
            }
        }
    });
    Ok(tls)
}

impl Keeper {
    async fn reconcile(&self) -> anyhow::Result<Stored> {
        let name = &self.secret_name;
        let secret = self
            .read_or_create()
            .await
            .with_context(|| format!("cannot read or create Secret {name:?}"))?;
        let mut data = secret.data.unwrap_or_default();
        let mut take = |key| {
            data.remove(key).with_context(|| {
                format!("Secret {name:?} has no {key}; delete it to get a new one")
            })
        };
        let stored =
            Stored { ca: take("ca.crt")?, certificate: take("tls.crt")?, key: take("tls.key")? };
        for api in &self.configurations {
            self.trust(api, &stored.ca).await.context("cannot fill in a caBundle")?;
        }
        Ok(stored)
    }

    async fn read_or_create(&self) -> anyhow::Result<Secret> {
        if let Some(secret) = self.secrets.get_opt(&self.secret_name).await? {
            return Ok(secret);
        }
        let Installation { name, namespace } = &self.installation;
        let issued = authority::issue(vec![format!("{name}.{namespace}.svc")])?;
        let data = [
            ("ca.crt", issued.ca_certificate),
            ("ca.key", issued.ca_key),
            ("tls.crt", issued.certificate),
            ("tls.key", issued.key),
        ];
        let secret = Secret {
            metadata: ObjectMeta { name: Some(self.secret_name.clone()), ..ObjectMeta::default() },
            type_: Some("kubernetes.io/tls".into()),
            data: Some(data.map(|(key, pem)| (key.into(), ByteString(pem.into()))).into()),
            ..Secret::default()
        };
        match self.secrets.create(&Default::default(), &secret).await {
            // Another replica won the race, and everyone serves the winner's.
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                Ok(self.secrets.get(&self.secret_name).await?)
            }
            outcome => Ok(outcome?),
        }
    }

    /// A configuration that does not exist, yet or any more, is left at that.
    async fn trust(&self, api: &Api<DynamicObject>, ca: &ByteString) -> kube::Result<()> {
        let name = &self.installation.name;
        let Some(configuration) = api.get_opt(name).await? else { return Ok(()) };
        let (bundle, webhooks) = (json!(ca), configuration.data["webhooks"].as_array());
        let webhooks = webhooks.into_iter().flatten();
        if webhooks.clone().all(|webhook| webhook["clientConfig"]["caBundle"] == bundle) {
            return Ok(());
        }
        let webhooks: Vec<_> = webhooks
            .map(|it| json!({"name": it["name"], "clientConfig": {"caBundle": bundle}}))
            .collect();
        api.patch(name, &Default::default(), &Patch::Strategic(json!({"webhooks": webhooks})))
            .await
            .map(drop)
    }
}

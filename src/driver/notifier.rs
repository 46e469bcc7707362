//! Sends the stored notices, and takes each off its list once its receiver has it. No rollout waits for this.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, ensure};
use axum::http::{Request, StatusCode, header};
use futures::future::join_all;
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{bodies::params, http, pacing::Pacing, provider::read_secret, shared::Driver};
use crate::{
    api::{Notices, Receiver, ReceiverKind},
    cluster::api,
    report::{Addressed, slack_message},
    snapshot::{Object, Resource, Snapshot},
    view::Sidecar,
};

/// Slack takes one message a second, so each has many notices.
const ROUND: Duration = Duration::from_secs(1);
const MOST_IN_A_ROUND: usize = 10;
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(10);
/// The receiver will never take that body, which must not keep the later ones back.
const UNACCEPTABLE: [StatusCode; 3] =
    [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY];

struct Due {
    holder: Object,
    /// Its place in the holder's list.
    index: usize,
    addressed: Addressed,
}

pub(super) async fn run(driver: &Driver) {
    let receivers = driver
        .cache
        .read()
        .snapshot
        .server
        .as_ref()
        .and_then(|it| it.receivers.clone())
        .unwrap_or_default();
    join_all(receivers.iter().map(|(name, receiver)| serve(driver, name, receiver))).await;
}

async fn serve(driver: &Driver, name: &str, receiver: &Receiver) {
    let (mut pacing, mut wait) = (Pacing::new(driver), ROUND);
    // The IDs of those that are still listed, though the receiver has them.
    let mut sent = HashSet::new();
    loop {
        sleep(wait).await;
        if !pacing.is_leader() {
            continue;
        }
        let due = due(&driver.cache.read().snapshot, name, receiver);
        let listed = HashSet::<_>::from_iter(due.iter().map(|it| &it.addressed.notice.id));
        sent.retain(|id| listed.contains(id));
        let unsent = due.iter().map(|it| &it.addressed).filter(|it| !sent.contains(&it.notice.id));
        let batch = Vec::from_iter(unsent.take(MOST_IN_A_ROUND));
        let outcome = deliver(receiver, &batch, &mut sent).await;
        wait = if outcome.is_ok() { ROUND } else { LONGEST_RETRY.min(wait * 2) };
        if let Err(error) = outcome {
            tracing::warn!(receiver = name, error = format!("{error:#}"), "notice not delivered");
        }
        // From the back, so that the places of the others stay right.
        for done in due.iter().rev().filter(|it| sent.contains(&it.addressed.notice.id)) {
            if let Err(error) = take_off(driver, done).await {
                tracing::debug!(receiver = name, %error, "notice still listed");
            }
        }
    }
}

/// Oldest first.
fn due(snapshot: &Snapshot, name: &str, receiver: &Receiver) -> Vec<Due> {
    let mut all = Vec::new();
    for holder in
        snapshot.list(Resource::Ledgers, None).chain(snapshot.list(Resource::Sidecars, None))
    {
        let (kind, about, Notices { due, .. }) = match holder {
            Object::Ledger(it) => {
                (&*it.spec.workload.kind, &it.spec.workload.name, &it.spec.notices)
            }
            Object::Sidecar(it) => (Sidecar::KIND, &it.meta.name, &it.status.notices),
            _ => continue,
        };
        let namespace = &holder.meta().namespace;
        let is_open = || {
            let labels =
                snapshot.get(Resource::Namespaces, "", namespace).map(|it| &it.meta().labels);
            (namespace.is_empty() || labels.is_some()) && receiver.is_open_to(labels)
        };
        let own = due.iter().enumerate().filter(|(_, it)| it.receiver == name && is_open());
        all.extend(own.map(|(index, notice)| Due {
            holder: holder.clone(),
            index,
            addressed: Addressed {
                kind: kind.into(),
                namespace: namespace.clone(),
                name: about.clone(),
                notice: notice.clone(),
            },
        }));
    }
    all.sort_by_key(|it| it.addressed.notice.at);
    all
}

async fn deliver(
    receiver: &Receiver,
    batch: &[&Addressed],
    sent: &mut HashSet<String>,
) -> anyhow::Result<()> {
    let each = if receiver.kind == ReceiverKind::Slack { MOST_IN_A_ROUND } else { 1 };
    for part in batch.chunks(each) {
        let (media_type, body) = match receiver.kind {
            ReceiverKind::Slack => ("application/json", slack_message(part)),
            ReceiverKind::Webhook => ("application/cloudevents+json", part[0].cloud_event()),
        };
        let status = timeout(TIMEOUT, post(receiver, media_type, &body))
            .await
            .context("the receiver did not answer in time")??;
        if UNACCEPTABLE.contains(&status) {
            tracing::warn!(id = part[0].notice.id, %status, "notice refused, and given up");
        } else {
            ensure!(status.is_success(), "the receiver answered {status}");
        }
        sent.extend(part.iter().map(|it| it.notice.id.clone()));
    }
    Ok(())
}

/// No error has the URL, which for Slack is the credential.
async fn post(receiver: &Receiver, media_type: &str, body: &Value) -> anyhow::Result<StatusCode> {
    let url = match (&receiver.url, &receiver.folder) {
        (Some(url), _) => url.clone(),
        (None, folder) => {
            let file =
                folder.as_ref().context("the receiver has neither a url nor a Secret")?.join("url");
            tokio::fs::read_to_string(file).await.context("the receiver's Secret has no url")?
        }
    };
    let mut request = Request::post(url.trim())
        .header(header::CONTENT_TYPE, media_type)
        .body(body.to_string())?;
    let mut roots = None;
    if let Some(folder) = &receiver.folder {
        roots = read_secret(folder, request.headers_mut())
            .await
            .context("the receiver's Secret is unusable")?;
    }
    let client = roots.map_or_else(http::shared, http::trusting)?;
    Ok(client.request(request).await.context("the receiver is unreachable")?.status())
}

async fn take_off(driver: &Driver, Due { holder, index, addressed }: &Due) -> kube::Result<()> {
    let (meta, is_ledger) = (holder.meta(), matches!(holder, Object::Ledger(_)));
    let path = format!("/{}/notices/due/{index}", if is_ledger { "spec" } else { "status" });
    let patch = json!([{"op": "test", "path": path, "value": addressed.notice}, {"op": "remove", "path": path}]);
    let patch = Patch::<()>::Json(serde_json::from_value(patch).map_err(kube::Error::SerdeError)?);
    if is_ledger {
        api(&driver.client, Resource::Ledgers, &meta.namespace)
            .patch(&meta.name, &params(), &patch)
            .await?;
    } else {
        api(&driver.client, Resource::Sidecars, "")
            .patch_status(&meta.name, &params(), &patch)
            .await?;
    }
    Ok(())
}

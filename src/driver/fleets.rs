//! The loop of one SidecarUpgrade.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use kube::api::PostParams;
use serde_json::json;
use tokio::sync::Notify;

use super::{
    confirm::Assumptions,
    error::ApplyError,
    events,
    pacing::{Pacing, Pass},
    shared::Driver,
    status::{self, Writings},
    tasks::Tasks,
    trials,
    writer::Writer,
};
use crate::{
    api::SidecarStatus,
    cluster::{self, Raw, api},
    rollout::sidecar,
    snapshot::{Resource, Trials},
    view::Sidecar,
};

/// Any pod in scope can matter, so a busy cluster would otherwise keep this planning.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// `Cache::changed` wakes only one waiter, so this passes it on to each loop.
pub(super) async fn supervise(driver: &Arc<Driver>) {
    let mut tasks = Tasks::new();
    loop {
        let uids: Vec<_> = {
            let snapshot = &driver.cache.read().snapshot;
            snapshot.list(Resource::Sidecars, None).map(|it| it.meta().uid.clone()).collect()
        };
        tasks.retain(|uid| uids.contains(uid));
        for uid in uids {
            tasks.wake(uid.clone(), |wake| run(driver.clone(), uid, wake));
        }
        driver.cache.changed.notified().await;
    }
}

async fn run(driver: Arc<Driver>, uid: String, wake: Arc<Notify>) {
    let mut pacing = Pacing::new(&driver);
    // The containers are those that the writer's refusals are about.
    let (mut containers, mut writer) = (Vec::new(), Writer::new(&wake));
    let (mut trials, mut writings) = (Trials::new(), Writings::default());
    loop {
        let mut outcome = Pass::default();
        if pacing.is_leader()
            && let Some(upgrade) = plannable(&driver, &uid)
        {
            if containers != upgrade.containers() {
                (containers, writer) = (upgrade.containers().to_vec(), Writer::new(&wake));
            }
            outcome = pass(&driver, &upgrade, &mut writer, &mut trials, &mut writings).await;
        }
        tokio::time::sleep(SHORTEST_INTERVAL).await;
        pacing.wait(outcome, &wake).await;
    }
}

fn plannable(driver: &Driver, uid: &str) -> Option<Arc<Sidecar>> {
    let state = driver.cache.read();
    let upgrade = state.snapshot.list(Resource::Sidecars, None).find(|it| it.meta().uid == uid)?;
    if state.is_filled() { upgrade.clone().into_sidecar() } else { None }
}

async fn pass(
    driver: &Driver,
    upgrade: &Arc<Sidecar>,
    writer: &mut Writer,
    tried: &mut Trials,
    writings: &mut Writings,
) -> Pass {
    let mut fleet = driver.cache.read().snapshot.fleet(upgrade);
    fleet.refusals = writer.refusals(|uid| upgrade.status.turns.contains_key(uid));
    fleet.answers = writer.questions.answers();
    fleet.replies = Some(writer.asks.replies());
    fleet.trials = std::mem::take(tried);
    let sidecar::FleetPlan { status, work, trials, on_trial, .. } =
        sidecar::plan(&fleet, cluster::now());
    *tried = std::mem::take(&mut fleet.trials);
    tried.retain(|(namespace, digest), _| {
        on_trial.contains(digest) && fleet.namespaces.contains_key(namespace)
    });
    let wake_at = if trials.is_empty() { work.wake_at } else { Some(cluster::now()) };
    let trials = join_all(trials.into_iter().map(|trial| trials::run(&driver.client, trial)));
    writer.questions.ask(&driver.provider_permits, &work.questions, &fleet.answers, None);
    work.asks.iter().for_each(|it| writer.asks.send(&driver.client, it.clone()));
    let pods = fleet.groups.iter().map(|group| group.pods.len()).sum();
    let conditions =
        status::conditions(&upgrade.meta, &upgrade.status.conditions, &status.progress);
    let status = SidecarStatus { conditions, ..status };
    let (status, put_off) = unless_too_soon(upgrade, status, writings);
    let wake_at = wake_at.into_iter().chain(put_off).min();

    let confirmed =
        driver.confirm(Assumptions::of_fleet(&fleet, &work.writes, status != upgrade.status)).await;
    if let Err(error) = &confirmed {
        tracing::warn!(sidecar_upgrade = upgrade.meta.name, %error, "plan not confirmed");
    }
    if !confirmed.unwrap_or(false) {
        return Pass { failed: true, wake_at, pods };
    }
    let about = events::reference(Resource::Sidecars, &upgrade.meta);
    let (applied, stored, outcomes) = tokio::join!(
        writer.apply(driver, &about, &work.writes),
        store(driver, upgrade, status),
        trials
    );
    tried.extend(outcomes);
    if let Some(error) = stored.as_ref().err().filter(|error| !matches!(error, ApplyError::Stale)) {
        tracing::warn!(sidecar_upgrade = upgrade.meta.name, %error, "status not written");
    }
    Pass { failed: !applied || stored.is_err(), wake_at, pods }
}

/// The status to store now, and when to plan again if that is the old one. Only its `progress` can wait.
fn unless_too_soon(
    upgrade: &Sidecar,
    status: SidecarStatus,
    writings: &mut Writings,
) -> (SidecarStatus, Option<Timestamp>) {
    let stored = &upgrade.status;
    if status == *stored {
        return (status, None);
    }
    let rest = SidecarStatus {
        progress: stored.progress.clone(),
        conditions: stored.conditions.clone(),
        ..status.clone()
    };
    let is_news = rest != *stored || status::is_news(&stored.progress, &status.progress);
    match writings.allow(&upgrade.meta, is_news, cluster::now()) {
        Ok(()) => (status, None),
        Err(until) => (rest, Some(until)),
    }
}

async fn store(
    driver: &Driver,
    upgrade: &Sidecar,
    status: SidecarStatus,
) -> Result<(), ApplyError> {
    if status == upgrade.status {
        return Ok(());
    }
    let ((api_version, kind, _), meta) = (Resource::Sidecars.names(), &upgrade.meta);
    let metadata = json!({"name": meta.name, "resourceVersion": meta.version.to_string()});
    let body = Raw::new(
        &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "status": status}),
    )?;
    let upgrades = api(&driver.client, Resource::Sidecars, "");
    let stored = upgrades.replace_status(&meta.name, &PostParams::default(), &body).await?;
    events::announce_phase(
        &driver.recorder,
        events::reference(Resource::Sidecars, meta),
        &upgrade.status.progress,
        &status.progress,
    );
    stored.read(Resource::Sidecars).into_iter().for_each(|object| driver.cache.refresh(object));
    Ok(())
}

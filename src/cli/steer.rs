//! `pause`, `resume`, `promote`, `abort` and `retry`. Each writes an annotation that names the current revision.

use std::{process::ExitCode, time::Duration};

use anyhow::{bail, ensure};
use clap::Args;
use kube::{Client, api::Patch};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Common, block_on, governor::Governor};
use crate::{
    api::{Awaited, Phase, Progress, Promotion, Reason, Steering, release_name},
    cluster::{self, ErrorKind},
};

/// For the status to show a release that was applied a moment ago.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Args)]
pub(super) struct Arguments {
    /// A workload such as deployment/web, a policy's name, or sidecarupgrade/NAME
    name: String,
    /// Only this one of the policy's workloads
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Command {
    Pause,
    Resume,
    Promote { full: bool },
    Abort,
    Retry,
}

#[derive(Serialize)]
struct Report {
    rollouts: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    kind: String,
    name: String,
    revision: Option<String>,
    changed: bool,
    message: String,
}

pub(super) fn run(
    command: Command,
    arguments: Arguments,
    common: &Common,
) -> anyhow::Result<ExitCode> {
    let rollouts = block_on(async {
        let (client, namespace) = common.connect().await?;
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let (governor, key) = Governor::find(&client, &namespace, &arguments.name).await?;
            let governor = governor.with_every_workload(&client).await?;
            let is_picked = |kind: &str, name: &str| {
                arguments.workload.as_ref().is_none_or(|it| it == name)
                    && key
                        .as_ref()
                        .is_none_or(|it| (it.kind.short_name(), &*it.name) == (kind, name))
            };
            // A hold can be lifted on any status, but one must not be put on the previous release.
            if (command == Command::Resume || governor.is_current(&client, is_picked).await?)
                && let Some(outcomes) = steer(&client, &governor, command, is_picked).await?
            {
                return Ok(outcomes);
            }
            sleep(Duration::from_millis(200)).await;
        }
        bail!(
            "the status of {:?} does not show the latest release; is Pitstop running?",
            arguments.name
        )
    })?;
    common.output.print(&Report { rollouts }, |report| {
        let lines = report
            .rollouts
            .iter()
            .filter(|it| it.changed || report.rollouts.iter().all(|it| !it.changed));
        lines.map(|it| format!("{} {}: {}", it.kind, it.name, it.message)).collect()
    })?;
    Ok(ExitCode::SUCCESS)
}

/// `None` if the object changed meanwhile.
async fn steer(
    client: &Client,
    governor: &Governor,
    command: Command,
    is_picked: impl Fn(&str, &str) -> bool,
) -> anyhow::Result<Option<Vec<Outcome>>> {
    let rollouts = governor.rollouts();
    let mut steering = governor.steering().clone();
    let revisions = || rollouts.iter().filter_map(|(.., it)| it.revision.as_ref());
    for names in [&mut steering.paused, &mut steering.aborted, &mut steering.retried] {
        names.retain(|name| revisions().any(|it| release_name(it) == name));
    }
    steering.promoted.retain(|revision, _| revisions().any(|it| it == revision));
    let picked = rollouts.iter().filter(|(kind, name, _)| is_picked(kind, name));
    let outcomes = picked.map(|&(kind, name, progress)| {
        let outcome = apply(command, progress, &mut steering);
        let (kind, name, revision) = (kind.into(), name.into(), progress.revision.clone());
        Outcome {
            kind,
            name,
            revision,
            changed: outcome.is_ok(),
            message: outcome.unwrap_or_else(Into::into),
        }
    });
    let outcomes: Vec<_> = outcomes.collect();
    let (resource, meta) = governor.identity();
    ensure!(!outcomes.is_empty(), "{:?} governs no such workload", meta.name);
    if outcomes.iter().all(|outcome| !outcome.changed) {
        return Ok(Some(outcomes));
    }
    let Some(version) = governor.latest_version(client).await? else { return Ok(None) };
    let patch = json!({"metadata": {"resourceVersion": version.to_string(), "annotations": steering.annotations()}});
    match cluster::api(client, resource, &meta.namespace)
        .patch(&meta.name, &Default::default(), &Patch::Merge(patch))
        .await
    {
        Err(error) if ErrorKind::of(&error) == ErrorKind::Conflict => Ok(None),
        outcome => Ok(outcome.map(|_| Some(outcomes))?),
    }
}

/// What was done, or why there was nothing to do.
fn apply(
    command: Command,
    progress: &Progress,
    steering: &mut Steering,
) -> Result<String, &'static str> {
    let revision = match &progress.revision {
        Some(revision) if progress.phase != Some(Phase::Complete) => revision.clone(),
        _ => return Err("no rollout is under way"),
    };
    let release = release_name(&revision);
    match command {
        Command::Pause => {
            steering.paused.insert(release.into()).then(|| "paused".into()).ok_or("already paused")
        }
        Command::Resume => steering
            .paused
            .remove(release)
            .then(|| "resumed".into())
            .ok_or("not paused by pitstop pause"),
        Command::Abort if progress.reason.is_some_and(|it| it != Reason::AnalysisFailed) => {
            Err("already aborted")
        }
        Command::Abort if !progress.can_abort => {
            Err("there is nothing that Pitstop could take back; undo the release instead")
        }
        Command::Abort => steering
            .aborted
            .insert(release.into())
            .then(|| "aborted".into())
            .ok_or("already aborted"),
        Command::Retry if progress.reason.is_none() => {
            Err("the release has not been aborted, and no analysis has failed")
        }
        Command::Retry => steering
            .retried
            .insert(release.into())
            .then(|| "starts afresh".into())
            .ok_or("already retried"),
        Command::Promote { full: true }
            if progress.step.is_none() && progress.awaits == Some(Awaited::Window) =>
        {
            steering.promoted.insert(revision, Promotion::Full);
            Ok("promoted past the closed window".into())
        }
        Command::Promote { full: false }
            if progress.step.is_none() && progress.awaits == Some(Awaited::Window) =>
        {
            Err("it waits for a window, which only --full passes")
        }
        Command::Promote { full } => {
            let step = progress.step.ok_or("no step is left to promote it past")?;
            let (promotion, past) = if full {
                (Promotion::Full, "every step".into())
            } else {
                (Promotion::Past(step), format!("step {step}"))
            };
            let still = if steering.is_paused(&revision) { ", and still paused" } else { "" };
            if steering.promoted.get(&revision) < Some(&promotion) {
                steering.promoted.insert(revision, promotion);
            }
            Ok(format!("promoted past {past}{still}"))
        }
    }
}

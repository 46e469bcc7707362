//! `pitstop status`. The phase and its reason are the driver's own, from the status. The rows are planned here.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{sleep, timeout};

use super::{
    Common, FAILED_ON, REFUSED, block_on,
    governor::Governor,
    screen::{Report, Screen, Standing},
};
use crate::{
    api::{DrivenBy, Phase, Progress},
    cluster::{Cache, Reach, Reading},
    report::{PodStep, Row, pod_rows},
    rollout::{self, sidecar},
    snapshot::{Resource, Snapshot},
    template::plain_image,
    view::{Container, Pod, Policy, WorkloadKey},
};

const SHORTEST_FRAME: Duration = Duration::from_millis(200);

#[derive(Args)]
pub(super) struct Arguments {
    /// A workload such as deployment/web, a policy's name, or sidecarupgrade/NAME. Without one, all in the namespace
    name: Option<String>,
    /// Show every namespace
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
    /// Follow until every rollout is complete
    #[arg(short, long)]
    watch: bool,
    /// Give up watching after this long, such as 10m, and exit 1
    #[arg(long, requires = "watch", value_name = "DURATION", value_parser = positive)]
    timeout: Option<Duration>,
    /// Exit 3 as soon as a rollout is in this phase. An aborted release is blocked too
    #[arg(long, value_name = "PHASE")]
    fail_on: Option<FailOn>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FailOn {
    Blocked,
}

fn positive(text: &str) -> Result<Duration, &'static str> {
    let length = text.parse::<SignedDuration>().ok().filter(|it| it.is_positive());
    length
        .map(SignedDuration::unsigned_abs)
        .ok_or("expected a length of time above 0, such as 90s or 10m")
}

pub(super) fn run(arguments: Arguments, common: &Common) -> anyhow::Result<ExitCode> {
    block_on(async {
        let outcome =
            timeout(arguments.timeout.unwrap_or(Duration::MAX), show(&arguments, common)).await;
        outcome.unwrap_or_else(|_| {
            eprintln!("pitstop: timed out before every rollout was complete");
            Ok(REFUSED.into())
        })
    })
}

async fn show(arguments: &Arguments, common: &Common) -> anyhow::Result<ExitCode> {
    let (client, current) = common.connect().await?;
    let (named, workload) = match &arguments.name {
        Some(name) => {
            Governor::find(&client, &current, name).await.map(|(it, key)| (Some(it), key))?
        }
        None => (None, None),
    };
    let (namespace, reach) = match &named {
        Some(Governor::Policy(_)) => (&*current, Reach::Policies),
        None if !arguments.all_namespaces => (&*current, Reach::Everything),
        _ => ("", Reach::Everything),
    };
    let Reading { snapshot, lists } =
        Reading::of(&client, namespace, reach).await.context("cannot read the cluster")?;
    let cache = Cache::new(snapshot);
    let look = || {
        let snapshot = &cache.read().snapshot;
        // The same release may bring it a policy of its own.
        if let Some(key) = &workload {
            let policy = snapshot
                .policies(key)
                .into_iter()
                .next()
                .with_context(|| format!("no policy covers {key} any more"))?;
            let whole = || positions(&Governor::Policy(policy.clone()), snapshot);
            return Ok(Report {
                rollouts: of_workload(&policy, key, snapshot, Timestamp::now())
                    .map_or_else(whole, |it| vec![it]),
            });
        }
        let governors = governors(snapshot, namespace, named.as_ref());
        ensure!(
            !governors.is_empty() || !arguments.watch,
            "there is no UpgradePolicy or SidecarUpgrade to watch"
        );
        Ok(Report { rollouts: governors.iter().flat_map(|it| positions(it, snapshot)).collect() })
    };
    let mut screen = Screen::new(common.output, arguments.watch);
    let follow = async {
        loop {
            let report = look()?;
            let is_complete =
                report.rollouts.iter().all(|it| it.progress.phase == Some(Phase::Complete));
            let is_blocked =
                report.rollouts.iter().any(|it| it.progress.phase == Some(Phase::Blocked));
            screen.show(report)?;
            if is_blocked && arguments.fail_on.is_some() {
                return Ok(FAILED_ON.into());
            }
            if is_complete || !arguments.watch {
                return anyhow::Ok(ExitCode::SUCCESS);
            }
            sleep(SHORTEST_FRAME).await;
            // Time alone moves some pods on, and the window may have been resized.
            timeout(Duration::from_secs(1), cache.changed.notified()).await.ok();
        }
    };
    tokio::select! {
        biased;
        outcome = follow => outcome,
        () = lists.follow(&client, &cache) => anyhow::bail!("the watches ended"),
    }
}

fn governors(snapshot: &Snapshot, namespace: &str, named: Option<&Governor>) -> Vec<Governor> {
    match named.map(Governor::identity) {
        Some((resource, meta)) => snapshot
            .get(resource, &meta.namespace, &meta.name)
            .and_then(Governor::of)
            .into_iter()
            .collect(),
        None if namespace.is_empty() => {
            let all = snapshot
                .list(Resource::Policies, None)
                .chain(snapshot.list(Resource::Sidecars, None));
            all.filter_map(Governor::of).collect()
        }
        None => {
            let policies =
                snapshot.list(Resource::Policies, Some(namespace)).filter_map(Governor::of);
            policies
                .chain(snapshot.sidecars(namespace).into_iter().map(Governor::Sidecar))
                .collect()
        }
    }
}

fn positions(governor: &Governor, snapshot: &Snapshot) -> Vec<Standing> {
    let (now, (resource, meta)) = (Timestamp::now(), governor.identity());
    let own = |progress: &Progress| Standing {
        kind: resource.names().1,
        namespace: meta.namespace.clone(),
        name: meta.name.clone(),
        progress: if governor.describes(snapshot) {
            progress.clone()
        } else {
            not_taken_up(progress)
        },
        ..Standing::default()
    };
    match governor {
        Governor::Sidecar(upgrade) => {
            let fleet = snapshot.fleet(upgrade);
            let report = sidecar::plan(&fleet, now).report;
            let version =
                |pod: &Pod| images(fleet.claimed(pod).filter_map(|it| pod.container(&it.name)));
            let rows =
                pod_rows(&report.line, &fleet.pods(), &fleet.pullers, "", false, version, now);
            let stored = &upgrade.status.progress;
            let progress = if upgrade.steering.is_ahead_of(stored) {
                not_taken_up(stored)
            } else {
                stored.clone()
            };
            vec![own(&progress).with(&report, rows)]
        }
        Governor::Policy(policy) => {
            let covered = snapshot.covered_by(policy);
            let governed: Vec<_> =
                covered.iter().filter_map(|key| of_workload(policy, key, snapshot, now)).collect();
            // A selector that governs no workload has nothing to wait for.
            let is_idle = policy.target().is_none() && policy.status.progress.phase.is_none();
            let phase = if is_idle { Some(Phase::Complete) } else { policy.status.progress.phase };
            if governed.is_empty() {
                vec![own(&Progress { phase, ..policy.status.progress.clone() })]
            } else {
                governed
            }
        }
    }
}

fn of_workload(
    policy: &Policy,
    key: &WorkloadKey,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Option<Standing> {
    let rollout = snapshot.rollout(key)?;
    rollout
        .context
        .policy
        .as_ref()
        .filter(|it| it.meta.uid == policy.meta.uid && it.defect.is_none())?;
    let plan = rollout::plan(&rollout, now);
    let is_current = policy.status.observed_generation == Some(policy.meta.generation);
    let entry = if is_current { policy.status_of(&rollout.context.workload) } else { None };
    let entry = entry.filter(|it| !policy.steering.is_ahead_of(&it.progress));
    let is_listed = || {
        policy
            .status
            .workloads
            .iter()
            .any(|it| (&*it.kind, &it.name) == (key.kind.short_name(), &key.name))
    };
    let progress = match entry {
        Some(entry) => entry.progress.clone(),
        // The status has no room for it, which it would have if the driver saw it blocked.
        None if is_current && policy.status.unlisted > 0 && !is_listed() => {
            plan.report.progress.clone()
        }
        None => not_taken_up(&plan.report.progress),
    };
    let standing = Standing {
        kind: key.kind.short_name(),
        namespace: key.namespace.clone(),
        name: key.name.clone(),
        progress,
        ..Standing::default()
    };
    let version = |pod: &Pod| {
        let (context, images) = (&rollout.context, images(pod.long_running_containers()));
        match context.revision_of(pod).and_then(|id| context.revision(id)) {
            Some(revision) => format!("revision {} ({images})", revision.number),
            None => images,
        }
    };
    let is_native = plan.admission.driven_by == DrivenBy::Kubernetes;
    let rows = pod_rows(
        &plan.report.line,
        &rollout.pods,
        &rollout.pullers,
        &key.namespace,
        is_native,
        version,
        now,
    );
    Some(standing.with(&plan.report, rows))
}

/// Without their registries and folders, to fit a line.
fn images<'a>(containers: impl Iterator<Item = &'a Container>) -> String {
    let short = |it: &Container| plain_image(&it.image).rsplit('/').next().map(String::from);
    Vec::from_iter(containers.filter_map(short)).join(" ")
}

fn not_taken_up(progress: &Progress) -> Progress {
    Progress {
        phase: None,
        message: "waiting for Pitstop to take up the latest change".into(),
        ..progress.clone()
    }
}

impl Standing {
    fn with(mut self, report: &rollout::Report, rows: Vec<Row>) -> Self {
        // The stored words can be a second old. They may also say more, as what a hook has answered.
        let is_in_turn = |it: &Row| {
            matches!(it.step, PodStep::Draining | PodStep::Restarting | PodStep::Settling)
        };
        let (stored, planned) = (&mut self.progress, &report.progress);
        if matches!(stored.phase, Some(Phase::Upgrading | Phase::Recreating))
            && stored.phase == planned.phase
            && rows.iter().any(is_in_turn)
        {
            (stored.updated, stored.ready) = (planned.updated, planned.ready);
            if !stored.message.starts_with(&planned.message) {
                stored.message.clone_from(&planned.message);
            }
        }
        Self {
            max_unavailable: report.max_unavailable,
            unavailable: report.unavailable,
            warnings: Vec::from_iter(
                report
                    .warnings
                    .iter()
                    .filter(|it| self.progress.message.contains(&format!("; {it}")))
                    .cloned(),
            ),
            rows,
            ..self
        }
    }
}

use std::{path::PathBuf, process::ExitCode};

use anyhow::Context;
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    Common, block_on,
    output::{printable, warning_lines},
};
use crate::{
    api::Phase,
    cluster,
    rollout::{self, Place, Plan, Resource, Snapshot},
    workload::{Kind, WorkloadKey},
};

#[derive(Args)]
pub(super) struct Arguments {
    /// Plan from a file, a folder or -, and contact no cluster
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Plan every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

#[derive(Serialize)]
struct Report {
    rollouts: Vec<Rollout>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rollout {
    kind: Kind,
    namespace: String,
    name: String,
    phase: Option<Phase>,
    message: String,
    max_unavailable: usize,
    order: Vec<PodEntry>,
    next: Vec<PodEntry>,
    overtaking: Vec<PodEntry>,
    not_upgradable: Vec<PodEntry>,
    warnings: Vec<String>,
    #[serde(skip)]
    plan: Plan,
}

#[derive(Serialize)]
struct PodEntry {
    namespace: String,
    name: String,
}

pub(super) fn run(arguments: Arguments, common: &Common) -> anyhow::Result<ExitCode> {
    let (snapshot, guesses) = if arguments.files.is_empty() {
        let snapshot = block_on(async {
            let (client, namespace) = common.connect().await?;
            let namespace = if arguments.all_namespaces { "" } else { &namespace };
            cluster::read_namespaces(&client, namespace).await.context("cannot read the cluster")
        })?;
        (snapshot, Default::default())
    } else {
        let manifests = common.load(&arguments.files)?;
        (manifests.snapshot, manifests.warnings)
    };

    let namespace = common.namespace.as_deref().filter(|_| !arguments.all_namespaces);
    let now = Timestamp::now();
    let plan = |key| {
        let mut plan = rollout::plan(&snapshot.rollout(&key)?, now);
        plan.warnings.extend(guesses.get(&key).cloned());
        Some(describe(plan, key))
    };
    let rollouts = snapshot.managed(namespace).into_iter().filter_map(plan).collect();
    policy_notes(&snapshot, namespace)
        .for_each(|note| eprintln!("pitstop: warning: {}", printable(&note)));
    common.output.print(&Report { rollouts }, text)?;
    Ok(ExitCode::SUCCESS)
}

fn policy_notes<'a>(
    snapshot: &'a Snapshot,
    namespace: Option<&'a str>,
) -> impl Iterator<Item = String> {
    snapshot.list(Resource::Policies, namespace).filter_map(|object| {
        let policy = object.clone().into_policy()?;
        let why = match policy.target() {
            Some(key)
                if snapshot
                    .policies(&key)
                    .first()
                    .is_some_and(|it| it.meta.name != policy.meta.name) =>
            {
                format!("an earlier policy names {key}")
            }
            Some(key) if snapshot.workload(&key).is_some() => {
                let violation = policy.violations.first()?;
                return Some(format!(
                    "UpgradePolicy {:?} is invalid: {violation}",
                    policy.meta.name
                ));
            }
            Some(key) => format!("{key} was not found"),
            None => policy.violations.first()?.to_string(),
        };
        Some(format!("UpgradePolicy {:?} plans nothing: {why}", policy.meta.name))
    })
}

fn describe(plan: Plan, key: WorkloadKey) -> Rollout {
    let entry = |name: &String| PodEntry { namespace: key.namespace.clone(), name: name.clone() };
    let entries = |places: &[Place]| places.iter().map(|place| entry(&place.pod)).collect();
    Rollout {
        phase: plan.progress.phase,
        message: plan.progress.message.clone(),
        max_unavailable: plan.budget,
        order: entries(&plan.order),
        next: plan.next.iter().map(entry).collect(),
        overtaking: plan.overtaking.iter().map(entry).collect(),
        not_upgradable: entries(&plan.not_upgradable),
        warnings: plan.warnings.clone(),
        kind: key.kind,
        namespace: key.namespace,
        name: key.name,
        plan,
    }
}

fn text(report: &Report) -> Vec<String> {
    if report.rollouts.is_empty() {
        return vec!["No workload is under an UpgradePolicy.".into()];
    }
    let mut lines = Vec::new();
    for Rollout { kind, namespace, name, plan, .. } in &report.rollouts {
        let progress = &plan.progress;
        let phase = progress.phase.map(|phase| format!("{phase:?}")).unwrap_or_default();
        lines.push(format!("{} {namespace}/{name}: {phase}: {}", kind.name(), progress.message));
        lines.push(format!(
            "  {} of {} pods updated, maxUnavailable {}",
            progress.updated, progress.pods, plan.budget
        ));
        lines.extend(table(plan));
        lines.extend(warning_lines(&plan.warnings));
    }
    lines
}

/// Later batches assume that every pod is available again by then.
fn table(plan: &Plan) -> Vec<String> {
    let width = plan
        .order
        .iter()
        .chain(&plan.not_upgradable)
        .map(|place| place.pod.len())
        .max()
        .unwrap_or(0);
    let row = |when: &str, place: &Place| {
        let row = format!(
            "  {when:<14}  {:<width$}  {}",
            place.pod,
            place.why.as_deref().unwrap_or_default()
        );
        row.trim_end().to_owned()
    };
    let now: std::collections::HashSet<_> = plan.next.iter().chain(&plan.overtaking).collect();
    let mut later = 0;
    let waiting = plan.order.iter().enumerate().map(|(index, place)| {
        if index >= plan.released {
            row("held", place)
        } else if now.contains(&place.pod) {
            row("now", place)
        } else {
            later += 1;
            row(
                &format!(
                    "batch {}",
                    usize::from(!now.is_empty()) + usize::div_ceil(later, plan.budget)
                ),
                place,
            )
        }
    });
    waiting.chain(plan.not_upgradable.iter().map(|place| row("not upgradable", place))).collect()
}

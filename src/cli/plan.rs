use std::{path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::Context;
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    Common, block_on,
    output::{printable, qualified, warning_lines},
};
use crate::{
    api::Phase,
    cluster,
    rollout::{self, Object, Place, Plan, Resource, Snapshot, fleet},
    workload::{Sidecar, WorkloadKey},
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
    kind: &'static str,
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
    let mut namespace = common.namespace.clone();
    let (snapshot, guesses) = if arguments.files.is_empty() {
        let snapshot = block_on(async {
            let (client, current) = common.connect().await?;
            let scope = if arguments.all_namespaces { "" } else { namespace.insert(current) };
            cluster::read_namespaces(&client, scope).await.context("cannot read the cluster")
        })?;
        (snapshot, Default::default())
    } else {
        let manifests = common.load(&arguments.files)?;
        (manifests.snapshot, manifests.warnings)
    };

    let namespace = namespace.as_deref().filter(|_| !arguments.all_namespaces);
    let now = Timestamp::now();
    let plan = |key: WorkloadKey| {
        let mut plan = rollout::plan(&snapshot.rollout(&key)?, now);
        plan.warnings.extend(guesses.get(&key).cloned());
        Some(describe(plan, key.kind.name(), key.namespace, key.name))
    };
    let covering = |upgrade: &Arc<Sidecar>| {
        namespace.is_none_or(|it| {
            snapshot.sidecars(it).iter().any(|it| it.meta.name == upgrade.meta.name)
        })
    };
    let upgrades = snapshot
        .list(Resource::Sidecars, None)
        .cloned()
        .filter_map(Object::into_sidecar)
        .filter(covering);
    let fleets = upgrades.map(|it| {
        describe(
            fleet::plan(&snapshot.fleet(&it), now).plan,
            fleet::KIND,
            String::new(),
            it.meta.name.clone(),
        )
    });
    let rollouts = snapshot.managed(namespace).into_iter().filter_map(plan).chain(fleets).collect();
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

fn describe(plan: Plan, kind: &'static str, namespace: String, name: String) -> Rollout {
    let entry = |pod: &String| {
        let (namespace, name) = pod.split_once('/').unwrap_or((&namespace, pod));
        PodEntry { namespace: namespace.into(), name: name.into() }
    };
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
        kind,
        namespace,
        name,
        plan,
    }
}

fn text(report: &Report) -> Vec<String> {
    if report.rollouts.is_empty() {
        return vec!["No workload is under an UpgradePolicy or a SidecarUpgrade.".into()];
    }
    let mut lines = Vec::new();
    for Rollout { kind, namespace, name, plan, .. } in &report.rollouts {
        let progress = &plan.progress;
        let phase = progress.phase.map(|phase| format!("{phase:?}")).unwrap_or_default();
        lines.push(format!("{kind} {}: {phase}: {}", qualified(namespace, name), progress.message));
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

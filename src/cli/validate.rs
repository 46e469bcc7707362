use std::{path::PathBuf, process::ExitCode, sync::Arc};

use clap::Args;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    Common, REFUSED,
    output::{qualified, warning_lines},
};
use crate::{
    api::Violation,
    manifests::Document,
    snapshot::Object,
    validate::{
        Findings, Injection, check_cluster_policy, check_new_values, check_policy, check_sidecar,
        check_workload, injections,
    },
};

#[derive(Args)]
pub(super) struct Arguments {
    /// A file, a folder or -
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true)]
    files: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    results: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    kind: &'static str,
    namespace: String,
    name: String,
    allowed: bool,
    violations: Vec<Placed>,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    injections: Vec<Injection>,
}

#[derive(Serialize)]
struct Placed {
    #[serde(flatten)]
    violation: Violation,
    /// The file and the line.
    place: String,
}

pub(super) fn run(arguments: Arguments, common: &Common) -> anyhow::Result<ExitCode> {
    let manifests = common.load::<()>(&arguments.files, None)?;
    let (snapshot, now) = (&manifests.snapshot, Timestamp::now());
    let results = manifests.documents.iter().filter_map(|Document { object, origin, .. }| {
        let Findings { violations, warnings } = match object {
            Object::Policy(policy) => check_policy(policy, snapshot, now),
            Object::ClusterPolicy(policy) => check_cluster_policy(policy, snapshot),
            Object::Sidecar(upgrade) => check_sidecar(upgrade, snapshot),
            Object::Workload(workload)
                if !workload.kind.is_native() || snapshot.is_managed(&workload.key()) =>
            {
                let mut workload = workload.clone();
                if let Some(sized) =
                    snapshot.workload(&workload.key()).filter(|_| !workload.states_replicas)
                {
                    Arc::make_mut(&mut workload).replicas = sized.replicas;
                }
                let mut context = snapshot.context_for(workload);
                context.copy_templates();
                let mut found = check_workload(&context, None);
                found.add(check_new_values(&context, &snapshot.pods_to_prepare(&context)));
                found
            }
            _ => return None,
        };
        let (meta, (_, kind, _)) = (object.meta().clone(), object.resource().names());
        Some(Outcome {
            kind,
            namespace: meta.namespace,
            name: meta.name,
            allowed: violations.is_empty(),
            violations: violations
                .into_iter()
                .map(|violation| Placed { place: origin.place(&violation.field), violation })
                .collect(),
            warnings,
            injections: object
                .clone()
                .into_sidecar()
                .map(|it| injections(&it, snapshot))
                .unwrap_or_default(),
        })
    });
    let report = Report { results: results.collect() };
    common.output.print(&report, text)?;
    Ok(if report.results.iter().all(|result| result.allowed) {
        ExitCode::SUCCESS
    } else {
        REFUSED.into()
    })
}

fn text(report: &Report) -> Vec<String> {
    if report.results.is_empty() {
        return vec!["The input holds no UpgradePolicy, SidecarUpgrade or custom workload.".into()];
    }
    let mut lines = Vec::new();
    for Outcome { kind, namespace, name, allowed, violations, warnings, injections } in
        &report.results
    {
        lines.push(format!(
            "{kind} {}: {}",
            qualified(namespace, name),
            if *allowed { "allowed" } else { "refused" }
        ));
        lines.extend(
            violations.iter().map(|Placed { violation, place }| format!("  {violation} ({place})")),
        );
        lines.extend(injections.iter().map(|it| format!("  {it}")));
        lines.extend(warning_lines(warnings));
    }
    lines
}

//! `pitstop assess`.

use std::{collections::HashSet, fmt, path::PathBuf, process::ExitCode};

use anyhow::Context;
use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::{
    Common, block_on,
    output::{self, note, qualified},
};
use crate::{
    cluster::Reading,
    report::{Assessment, Choice, assess},
    snapshot::{Object, Resource, Snapshot},
    view::{Kind, Workload, WorkloadKey},
};

/// Of each list, in the text.
const MOST_SHOWN: usize = 5;

#[derive(Args)]
pub(super) struct Arguments {
    /// Assess every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// A file, a folder or - with workloads and their ReplicaSets or ControllerRevisions, instead of a cluster
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Print only the policies, for kubectl apply
    #[arg(long, conflicts_with = "output")]
    policies: bool,
}

#[derive(Default, Serialize)]
struct Report {
    workloads: Vec<Assessment>,
    covered: Vec<Covered>,
}

#[derive(Serialize)]
struct Covered {
    kind: &'static str,
    namespace: String,
    name: String,
    /// Its kind and name.
    policy: String,
}

impl fmt::Display for Covered {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { kind, namespace, name, policy } = self;
        write!(f, "{kind} {} is left out, since {policy} covers it", qualified(namespace, name))
    }
}

pub(super) fn run(arguments: Arguments, common: &Common) -> anyhow::Result<ExitCode> {
    let snapshot = if arguments.files.is_empty() {
        block_on(async {
            let (client, current) = common.connect().await?;
            let namespace = if arguments.all_namespaces { "" } else { &current };
            Reading::of_workloads(&client, namespace).await.context("cannot read the cluster")
        })?
    } else {
        common.load::<()>(&arguments.files, None)?.snapshot
    };
    let report = report(&snapshot);
    if !arguments.policies {
        common.output.print(&report, text)?;
        return Ok(ExitCode::SUCCESS);
    }
    report.covered.iter().for_each(note);
    for it @ Assessment { kind, namespace, name, choices, .. } in &report.workloads {
        let workload = format!("{kind} {}", qualified(namespace, name));
        if it.is_controlled {
            note(format!("{workload} is left out, since another controller owns it"));
            continue;
        }
        choices.iter().for_each(|it| note(format!("{workload} has a choice: {}", describe(it))));
        output::Format::Yaml.print(&it.policy, |_| Vec::new())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn report(snapshot: &Snapshot) -> Report {
    let objects =
        Kind::NATIVE.into_iter().flat_map(|kind| snapshot.list(Resource::Workloads(kind), None));
    let policies = snapshot.list(Resource::Policies, None).map(Object::meta);
    let mut taken = HashSet::from_iter(policies.map(|it| (it.namespace.clone(), it.name.clone())));
    let mut report = Report::default();
    for mut rollout in objects.filter_map(|it| snapshot.rollout(&snapshot.workload_behind(it)?)) {
        let key = rollout.context.workload.key();
        if is_pitstop(&rollout.context.workload) {
            continue;
        }
        if let Some(policy) = snapshot.covering(&rollout.context.workload) {
            let WorkloadKey { namespace, kind, name } = key;
            report.covered.push(Covered { kind: kind.short_name(), namespace, name, policy });
            continue;
        }
        rollout.context.copy_templates();
        report.workloads.push(assess(rollout, free_name(&key, &mut taken), snapshot));
    }
    report.workloads.sort_by_key(|it| (it.namespace.clone(), it.name.clone()));
    report
}

/// By the chart's label. No policy has any effect in Pitstop's own namespace.
fn is_pitstop(workload: &Workload) -> bool {
    workload.template.json()["metadata"]["labels"]["app.kubernetes.io/name"] == "pitstop"
}

/// Applying a policy under another's name would erase that one. `taken` has namespaces and names.
fn free_name(key: &WorkloadKey, taken: &mut HashSet<(String, String)>) -> String {
    let stem = match key.kind {
        Kind::Deployment => key.name.clone(),
        kind => format!("{}-{}", key.name, kind.short_name().to_lowercase()),
    };
    let mut names =
        [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
    names.find(|name| taken.insert((key.namespace.clone(), name.clone()))).unwrap_or(stem.clone())
}

fn describe(Choice { rule, risk }: &Choice) -> String {
    format!("add the rule {}, but {risk}", json!(rule))
}

fn text(Report { workloads, covered }: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for Assessment {
        kind,
        namespace,
        name,
        releases,
        estimate,
        decision,
        obstacles,
        caveats,
        policy,
        choices,
        ..
    } in workloads
    {
        let counts = match releases.seen {
            0 => "no earlier revision is stored".into(),
            seen => format!(
                "{} of {seen} releases in place, {} with the policy below",
                releases.in_place, releases.in_place_with_rules
            ),
        };
        lines.push(format!("{kind} {}: {counts}", qualified(namespace, name)));
        let is_in_reason =
            |times: &String| decision.as_ref().is_some_and(|it| it.why.contains(times));
        lines.extend(decision.as_ref().map(|it| {
            format!(
                "  the pods would be {}, because {}",
                if it.replaces { "replaced" } else { "kept" },
                it.why
            )
        }));
        lines.extend(
            estimate
                .map(|it| it.to_string())
                .filter(|it| !is_in_reason(it))
                .map(|it| format!("  {it}")),
        );
        for (word, list) in [("in the way", obstacles), ("caveat", caveats)] {
            lines.extend(list.iter().take(MOST_SHOWN).map(|it| format!("  {word}: {it}")));
            lines.extend(
                (list.len() > MOST_SHOWN)
                    .then(|| format!("  and {} more", list.len() - MOST_SHOWN)),
            );
        }
        lines.extend(choices.iter().map(|it| format!("  choice: {}", describe(it))));
        lines.push("  policy:".into());
        lines.extend(
            serde_saphyr::to_string(policy)
                .unwrap_or_default()
                .lines()
                .map(|line| format!("    {line}")),
        );
        lines.push(String::new());
    }
    lines.extend(covered.iter().map(ToString::to_string));
    let sum = |count: fn(&Assessment) -> usize| workloads.iter().map(count).sum::<usize>();
    let (seen, plain, ruled) = (
        sum(|it| it.releases.seen),
        sum(|it| it.releases.in_place),
        sum(|it| it.releases.in_place_with_rules),
    );
    let is_quicker_to_replace = |it: &Assessment| {
        it.estimate.is_some() && it.decision.as_ref().is_some_and(|it| it.replaces)
    };
    let gaining = workloads
        .iter()
        .filter(|it| it.releases.in_place_with_rules > 0 && !is_quicker_to_replace(it))
        .count();
    lines.push(format!("Workloads that would have gained: {gaining} of {}", workloads.len()));
    let untried = sum(|it| usize::from(it.releases.seen == 0));
    lines.extend(
        (untried > 0).then(|| format!("Workloads with no earlier release to judge: {untried}")),
    );
    lines.push(format!(
        "Releases in place: {plain} of {seen} with an empty policy, {ruled} with those above"
    ));
    lines
}

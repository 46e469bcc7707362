//! `pitstop history`.

use std::process::ExitCode;

use clap::Args;
use jiff::SignedDuration;
use serde::Serialize;

use super::{
    Common, block_on,
    governor::Governor,
    output::{qualified, table},
};
use crate::{
    api::Release,
    cluster,
    snapshot::{Object, Resource},
    view::Sidecar,
};

#[derive(Args)]
pub(super) struct Arguments {
    /// A workload such as deployment/web, a policy's name, or sidecarupgrade/NAME. Without one, every workload of the namespace
    name: Option<String>,
}

#[derive(Serialize)]
struct Report {
    rollouts: Vec<History>,
}

#[derive(Serialize)]
struct History {
    kind: String,
    namespace: String,
    name: String,
    releases: Vec<Release>,
}

pub(super) fn run(arguments: Arguments, common: &Common) -> anyhow::Result<ExitCode> {
    let rollouts = block_on(async {
        let (client, namespace) = common.connect().await?;
        let named = match &arguments.name {
            Some(name) => match Governor::find(&client, &namespace, name).await? {
                (governor, None) => Some((governor.with_every_workload(&client).await?, None)),
                of_workload => Some(of_workload),
            },
            None => None,
        };
        if let Some((Governor::Sidecar(upgrade), _)) = named {
            let (name, releases) =
                (upgrade.meta.name.clone(), shown(upgrade.status.history.clone()));
            return Ok(vec![History {
                kind: Sidecar::KIND.into(),
                namespace: String::new(),
                name,
                releases,
            }]);
        }
        let is_asked_for = |kind: &str, name: &str| match &named {
            None => true,
            Some((_, Some(key))) => (key.kind.name(), &*key.name) == (kind, name),
            Some((governor, None)) => {
                governor.rollouts().iter().any(|it| (it.0, it.1) == (kind, name))
            }
        };
        let ledgers = cluster::list(&client, Resource::Ledgers, &namespace, "").await?;
        let specs = ledgers.into_iter().filter_map(Object::into_ledger).map(|it| it.spec.clone());
        let mut all = Vec::from_iter(
            specs.filter(|it| is_asked_for(&it.workload.kind, &it.workload.name)).map(|it| {
                History {
                    kind: it.workload.kind,
                    namespace: namespace.clone(),
                    name: it.workload.name,
                    releases: shown(it.versions.history),
                }
            }),
        );
        all.sort_by_key(|it| (it.name.clone(), it.kind.clone()));
        Ok(all)
    })?;
    common.output.print(&Report { rollouts }, text)?;
    Ok(ExitCode::SUCCESS)
}

fn shown(releases: Vec<Release>) -> Vec<Release> {
    releases.into_iter().map(Release::into_shown).collect()
}

fn text(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for History { kind, namespace, name, releases } in
        report.rollouts.iter().filter(|it| !it.releases.is_empty())
    {
        lines.push(format!("{kind} {}", qualified(namespace, name)));
        let head = ["REVISION", "STARTED", "TOOK", "OUTCOME", "METHOD", "LONGEST DOWN", "IMAGES"];
        let mut rows = table(head, releases.iter().map(row)).into_iter();
        lines.extend(rows.next());
        for (row, release) in rows.zip(releases) {
            lines.push(row);
            lines.extend(details(release).map(|it| format!("    {it}")));
        }
    }
    if lines.is_empty() {
        lines.push("No release has been made under a policy yet.".into());
    }
    lines
}

fn details(release: &Release) -> impl Iterator<Item = String> {
    let notes = [
        release.changed.first().map(|_| format!("changed {}", release.changed.join(", "))),
        release.replaced_because.as_ref().map(|why| format!("pods were replaced, because {why}")),
        (!release.message.is_empty()).then(|| format!("stopped, because {}", release.message)),
    ];
    let commands = release.steered.iter().map(|it| {
        format!("{} by {} at {:.0}", format!("{:?}", it.command).to_lowercase(), it.by, it.at)
    });
    notes.into_iter().flatten().chain(commands)
}

fn row(release: &Release) -> [String; 7] {
    let length = |seconds: Option<i64>| {
        seconds.map_or("-".into(), |it| {
            format!("{:#}", SignedDuration::from_secs(it)).replace(' ', "")
        })
    };
    [
        release.number.map_or("-".into(), |it| it.to_string()),
        format!("{:.0}", release.started),
        length(release.ended.map(|at| at.duration_since(release.started).as_secs())),
        format!("{:?}", release.outcome),
        release.method.map_or("-".into(), |it| format!("{it:?}")),
        length(release.longest_down_seconds.map(Into::into)),
        Vec::from_iter(release.images.iter().map(|(name, image)| format!("{name}={image}")))
            .join(" "),
    ]
}

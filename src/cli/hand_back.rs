use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::ensure;
use clap::Args;

use super::{Common, block_on};
use crate::driver::{self, HandedBack, Installation};

#[derive(Args)]
pub(super) struct Arguments {
    /// The name of Pitstop's Deployment and webhook configurations
    #[arg(long, default_value = "pitstop")]
    pub name: String,
    /// Count what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask for confirmation on a terminal
    #[arg(short, long)]
    pub yes: bool,
}

pub(super) fn run(
    Arguments { name, dry_run, yes }: Arguments,
    common: &Common,
) -> anyhow::Result<ExitCode> {
    let counts = block_on(async {
        let (client, namespace) = common.connect().await?;
        let installation = Installation { namespace, name };
        if dry_run {
            return Ok(driver::foresee(&client, &installation).await?);
        }
        if !yes && io::stdin().is_terminal() {
            eprintln!("{}", text(&driver::foresee(&client, &installation).await?, true).join("\n"));
            eprint!(
                "This stops Pitstop in the whole cluster, and Kubernetes finishes every release, held or not. Go on? [y/N] "
            );
            let mut answer = String::new();
            io::stdin().read_line(&mut answer)?;
            ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was changed");
        }
        Ok(driver::hand_back(&client, &installation).await?)
    })?;
    common.output.print(&counts, |it| text(it, dry_run))?;
    Ok(ExitCode::SUCCESS)
}

fn text(counts: &HandedBack, is_foreseen: bool) -> Vec<String> {
    let would = if is_foreseen { " that would be" } else { "" };
    let mut lines = vec![
        format!("Workloads{would} handed back to Kubernetes: {}", counts.workloads),
        format!("Pods{would} deleted in mid-upgrade: {}", counts.pods_deleted),
        format!("Readiness gates{would} opened: {}", counts.gates_opened),
    ];
    let rolls = if is_foreseen { "would roll" } else { "now rolls" };
    for it in &counts.released {
        lines.push(format!(
            "Kubernetes {rolls} out the held or failed release of {} {}/{}",
            it.kind, it.namespace, it.name
        ));
    }
    if !counts.to_restart.is_empty() {
        lines.push("These workloads' pods have copies of their ConfigMaps, which no edit reaches without Pitstop. Restart them:".into());
    }
    for it in &counts.to_restart {
        lines.push(format!(
            "  kubectl -n {} rollout restart {}/{}",
            it.namespace,
            it.kind.to_lowercase(),
            it.name
        ));
    }
    lines
}

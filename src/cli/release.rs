use std::process::ExitCode;

use clap::Args;

use super::{Common, block_on};
use crate::driver::{self, Installation};

#[derive(Args)]
pub(super) struct Arguments {
    /// The name of Pitstop's Deployment and webhook configurations
    #[arg(long, default_value = "pitstop")]
    name: String,
}

pub(super) fn run(Arguments { name }: Arguments, common: &Common) -> anyhow::Result<ExitCode> {
    let released = block_on(async {
        let (client, namespace) = common.connect().await?;
        Ok(driver::release(&client, &Installation { namespace, name }).await?)
    })?;
    common.output.print(&released, |it| {
        vec![
            format!("Workloads handed back to Kubernetes: {}", it.workloads),
            format!("Pods deleted in mid-upgrade: {}", it.pods_deleted),
            format!("Readiness gates opened: {}", it.gates_opened),
        ]
    })?;
    Ok(ExitCode::SUCCESS)
}

//! The command line.

mod assess;
mod diff;
mod governor;
mod hand_back;
mod history;
mod output;
mod plan;
mod preview;
mod screen;
mod serve;
mod status;
mod steer;
mod validate;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use jiff::Timestamp;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use self::output::{Format, note};
use crate::{
    manifests::{self, Contents, Kept, Manifests},
    view::{CustomKind, is_object_name},
};

const REFUSED: u8 = 1;
const UNUSABLE: u8 = 2;
const FAILED_ON: u8 = 3;

/// Upgrades the containers of Kubernetes workloads in place, in order and within a budget.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 on success, 1 if validate refuses an object or status times out, 2 for unusable input or a failure, 3 for what --fail-on names."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Show which workloads would gain, and the policy for each. It only reads, and needs nothing installed
    Assess(assess::Arguments),
    /// Run the webhooks and the driver
    Serve(Box<serve::Arguments>),
    /// Show which pods would be upgraded, in what order, and what blocks them
    Plan(plan::Arguments),
    /// Show whether the change between two manifests can go in place
    Diff(diff::Arguments),
    /// Check policies, the workloads that they name and OpenKruise's strategies, without a cluster
    Validate(validate::Arguments),
    /// Show where each pod of a rollout stands, and what it waits for
    Status(status::Arguments),
    /// Show what became of the latest releases
    History(history::Arguments),
    /// Start no further pod of the current release
    Pause(steer::Arguments),
    /// Go on with a release that `pause` has stopped
    Resume(steer::Arguments),
    /// Take the current release past its canary step
    Promote {
        #[command(flatten)]
        arguments: steer::Arguments,
        /// Past every step
        #[arg(long)]
        full: bool,
    },
    /// Take the current release back, and hold it until a new one or `retry`
    Abort(steer::Arguments),
    /// Start a release that has failed or was aborted afresh
    Retry(steer::Arguments),
    /// Stop Pitstop and hand every workload back to Kubernetes
    HandBack(hand_back::Arguments),
    /// Print the completion script for a shell
    Completions { shell: Shell },
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
struct Common {
    /// The namespace to work in, and that of objects in files that name none
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The format of results, and of the server's log
    #[arg(short, long, global = true, default_value = "text")]
    output: Format,
    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    context: Option<String>,
    /// A further kind of workload that is shaped like a StatefulSet, as in example.com/v1/Database/databases
    #[arg(
        long = "custom-workload",
        global = true,
        env = "PITSTOP_CUSTOM_WORKLOADS",
        value_delimiter = ',',
        value_name = "GROUP/VERSION/KIND/RESOURCE"
    )]
    custom_workloads: Vec<CustomKind>,
}

impl Common {
    /// `current` is the namespace of a cluster's context.
    fn load<J: Kept>(
        &self,
        paths: &[PathBuf],
        current: Option<&str>,
    ) -> anyhow::Result<Manifests<J>> {
        let namespace = self.namespace.as_deref().or(current).unwrap_or("default");
        Ok(manifests::load(read(paths)?.documents, namespace, Timestamp::now()))
    }

    /// The client, and the namespace to work in.
    async fn connect(&self) -> anyhow::Result<(Client, String)> {
        let options =
            KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await.context("no cluster is configured")?,
        };
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        ensure!(is_object_name(&namespace), "{namespace:?} is not the name of a namespace");
        Ok((crate::cluster::connect(config)?, namespace))
    }
}

/// What is passed over is named even if the rest turns out to be unusable.
fn read<J: Kept>(paths: &[PathBuf]) -> anyhow::Result<Contents<J>> {
    let mut notes = Vec::new();
    let contents = manifests::read(paths, &mut notes);
    notes.iter().for_each(note);
    Ok(contents?)
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // Each thread costs memory, and a node can have a hundred cores.
    let threads = std::thread::available_parallelism()?.get().clamp(2, 4);
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()?
        .block_on(work)
}

fn complete(shell: Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "pitstop", &mut script);
    output::write(String::from_utf8(script)?.trim_end())?;
    Ok(ExitCode::SUCCESS)
}

/// Runs the `pitstop` command with the process's arguments.
pub fn run() -> ExitCode {
    let Cli { command, common } = Cli::parse();
    CustomKind::list(common.custom_workloads.clone());
    let outcome = match command {
        Command::Serve(arguments) => serve::run(*arguments, &common),
        Command::Plan(arguments) => plan::run(arguments, &common),
        Command::Diff(arguments) => diff::run(arguments, &common),
        Command::Validate(arguments) => validate::run(arguments, &common),
        Command::Status(arguments) => status::run(arguments, &common),
        Command::Completions { shell } => complete(shell),
        Command::Pause(arguments) => steer::run(steer::Command::Pause, arguments, &common),
        Command::Resume(arguments) => steer::run(steer::Command::Resume, arguments, &common),
        Command::Abort(arguments) => steer::run(steer::Command::Abort, arguments, &common),
        Command::Retry(arguments) => steer::run(steer::Command::Retry, arguments, &common),
        Command::Promote { arguments, full } => {
            steer::run(steer::Command::Promote { full }, arguments, &common)
        }
        Command::Assess(arguments) => assess::run(arguments, &common),
        Command::History(arguments) => history::run(arguments, &common),
        Command::HandBack(arguments) => hand_back::run(arguments, &common),
    };
    outcome.unwrap_or_else(|error| {
        note(format!("{error:#}"));
        UNUSABLE.into()
    })
}

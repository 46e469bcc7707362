//! Pitstop upgrades the containers of Kubernetes workloads in place. The interface is the `pitstop` command.
//!
//! Data flows one way: from watches or files to a snapshot, to a plan, to a verdict, writes or print. Each module
//! uses only those listed before it, and the first ten have no client, clock or async.

mod api;

mod strategy;

mod template;

mod view;

mod snapshot;

mod change;

mod rollout;

mod validate;

mod report;

mod admission;

mod inject;
mod manifests;

mod cluster;

mod metrics;

mod driver;

mod server;

mod cli;

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod simulation;

pub use cli::run;

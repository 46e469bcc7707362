//! Tests against a real cluster with the chart installed, each in a namespace of its own. `scripts/test` sets that up.
//!
//! Those in `disruptive` disturb nodes or Pitstop itself, and run one at a time, as do the longer ones in
//! `faults`, which `scripts/faults` runs. `scripts/upgrade` runs `upgrade`, and `scripts/stories` runs `stories`.
//! Those named `on_host_…` need the native cluster, for its network, its registry or its audit log.

/// Turns async functions into tests that plain `cargo test` names as ignored.
macro_rules! cluster_tests {
    ($($name:ident),* $(,)?) => {
        mod cases {
            $(cluster_tests!(@case $name, super::$name());)*
        }
    };
    (for $($module:ident: $kind:ident),* => $names:tt) => {
        $(cluster_tests!(@kind $module, $kind, $names);)*
    };
    (@kind $module:ident, $kind:ident, [$($name:ident),* $(,)?]) => {
        mod $module {
            $(cluster_tests!(@case $name, super::$name(crate::lab::Kind::$kind));)*
        }
    };
    (@case $name:ident, $run:expr) => {
        #[tokio::test]
        #[ignore = "needs a cluster: run scripts/test"]
        async fn $name() {
            crate::lab::network::leave_unless_on_host(concat!(module_path!(), "::", stringify!($name)));
            $run.await
        }
    };
}

mod admission;
mod adoption;
mod bad_releases;
mod budgets;
mod canary;
mod changes;
mod custom;
mod daemon_sets;
mod databases;
mod deployments;
mod disruptive;
mod doubts;
mod every_kind;
mod faults;
mod floor;
mod following;
mod gitops;
mod holds;
mod hooks;
mod injection;
mod lab;
mod leaders;
mod mirrors;
mod new_pods;
mod notices;
#[path = "../cli/pages.rs"]
mod pages;
mod pulls;
mod releases;
mod restarts;
mod rights;
mod rollbacks;
mod security;
mod sidecars;
mod stand_ins;
mod stateful_sets;
mod stories;
mod turns;
mod upgrade;
mod versions;
mod waits;

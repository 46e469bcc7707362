//! What needs a real cluster with the chart installed. `scripts/bench` sets that up, and passes its arguments on:
//! the names of the parts to run, or none for all.

mod audit;
#[path = "../../src/cluster/client.rs"]
mod client;
mod config;
mod creates;
mod fleet;
mod floor;
mod kubelet;
mod registry;
mod releases;
mod rollouts;
mod scale;
mod servers;
mod site;
mod watchers;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if std::env::var_os("CLUSTER_STATE").is_none() {
        return println!("The benchmarks on a cluster are run by scripts/bench.");
    }
    let parts: Vec<_> = std::env::args().skip(1).collect();
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|it| it == part);
    if wants("creates") {
        creates::run().await;
    }
    if wants("rollouts") {
        rollouts::run().await;
    }
    releases::run(wants).await;
    if wants("config") {
        config::starts().await;
        config::rollouts().await;
    }
    if wants("templates") {
        scale::templates().await;
    }
    for pods in [500, 5000].into_iter().filter(|pods| wants(&pods.to_string())) {
        scale::run(pods).await;
    }
    for count in [300, 3000].into_iter().filter(|count| wants(&format!("fleet-{count}"))) {
        fleet::run(count).await;
    }
}

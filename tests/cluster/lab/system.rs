//! Pitstop's own installation.

use std::cell::Cell;

use super::{Kind, Lab, SYSTEM, run};

pub async fn kubectl(arguments: &str) -> String {
    run("kubectl", &format!("-n {SYSTEM} {arguments}"), "").await.assert_success().stdout
}

pub async fn installed_values() -> String {
    run("helm", &format!("get values pitstop -n {SYSTEM} -o json"), "")
        .await
        .assert_success()
        .stdout
}

/// Returns once only the new replicas run, and they answer.
pub async fn install(values: &str) {
    let arguments = format!(
        "upgrade --install pitstop charts/pitstop -n {SYSTEM} --wait --force-conflicts -f -"
    );
    run("helm", &arguments, values).await.assert_success();
    await_old_replicas().await;
}

pub async fn await_old_replicas() {
    let lab = Lab::empty(Kind::Deployment).await;
    let replicas = async || {
        kubectl("get pods -l app.kubernetes.io/component=server -o name").await.lines().count()
    };
    lab.until("the old replicas to go", async || replicas().await == 2).await;
}

pub async fn kill_server(lab: &Lab) {
    kubectl("scale deployment pitstop --replicas=0").await;
    kubectl("delete pods -l app.kubernetes.io/component=server --grace-period=1").await;
    lab.until("the webhooks to fail open", async || {
        lab.rehearse_pod().await["spec"]["readinessGates"].is_null()
    })
    .await;
}

/// Asserts that every pod create is answered while `work` goes on. One that failed open would lack the gate.
pub async fn while_admitting(lab: &Lab, work: impl Future<Output = ()>) {
    let is_done = Cell::new(false);
    let creates = async {
        for count in 0..10_000 {
            let was_done = is_done.get();
            assert!(
                lab.rehearse_pod().await["spec"]["readinessGates"].is_array(),
                "call {count} failed open"
            );
            if was_done {
                return println!("{count} calls were answered");
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::join!(creates, async {
        work.await;
        is_done.set(true);
    });
}

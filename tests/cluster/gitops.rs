//! What docs/reference/gitops.md says of Helm 3, and its health checks for Argo CD and Flux, on real statuses.

use serde_json::{Value, json};

use crate::lab::{Kind, Lab, run};

cluster_tests![
    helm_3_stops_waiting_within_max_unavailable_and_helm_4_does_not,
    the_health_checks_read_real_statuses_rightly,
];

const PAGE: &str = include_str!("../../docs/reference/gitops.md");
const POLICIES: &str = "pitstop.dev/v1alpha1";

async fn helm_3_stops_waiting_within_max_unavailable_and_helm_4_does_not() {
    let lab = Lab::empty(Kind::Deployment).await;
    let helm = async |program: &str, version: &str, timeout: &str| {
        let values = format!("--set kind=Deployment,version={version} --timeout {timeout}");
        let release = format!("upgrade --install web tests/fixtures/web -n {}", lab.namespace);
        run(program, &format!("{release} --wait {values}"), "").await
    };
    helm("helm3", "v1", "{patience}").await.assert_success();
    lab.edit(json!({"strategy": {"rollingUpdate": {"maxUnavailable": 1}}})).await;
    lab.steer(json!({"partition": 1})).await;
    lab.phase("Complete").await;
    lab.forget().await;

    helm("helm3", "v2", "{patience}").await.assert_success();
    assert_eq!(lab.tags().await, ["v1", "v2", "v2"]);
    lab.phase("Held").await;
    helm("helm", "v2", "5s").await.assert_refused("deadline exceeded");
    lab.steer(json!({"partition": 0})).await;
    lab.finishes_in_place_on("v2", 1).await;
}

fn snippet(holding: &str) -> Value {
    let block = PAGE.split("```").skip(1).step_by(2).find(|it| it.contains(holding)).unwrap();
    serde_saphyr::from_str(block.split_once('\n').unwrap().1).unwrap()
}

fn as_lua(json: &Value) -> String {
    match json {
        Value::Null => "nil".into(),
        Value::Array(items) => {
            format!("{{{}}}", String::from_iter(items.iter().map(|it| as_lua(it) + ",")))
        }
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, it)| format!("[{}]={},", json!(key), as_lua(it)));
            format!("{{{}}}", String::from_iter(fields))
        }
        scalar => scalar.to_string(),
    }
}

/// The phase that the check shows. Argo CD runs Lua 5.1 too.
async fn argo_health(policy: &Value) -> String {
    let check = snippet("argocd-cm")["data"].as_object().unwrap().values().next().unwrap().clone();
    let (policy, check) = (as_lua(policy), check.as_str().unwrap());
    let program = format!(
        "obj = {policy}\nhealth = (function()\n{check}\nend)()\nio.write(health.status, ' ', health.message)"
    );
    let health = run("lua5.1", "-", &program).await.assert_success().stdout;
    // Any other would keep a fix out.
    health.strip_prefix("Healthy ").unwrap().split(':').next().unwrap().into()
}

/// The API server has the CEL library that Flux has, and is made to warn where the policy is not current.
async fn install_flux_check(lab: &Lab) {
    let check = &snippet("healthCheckExprs")["healthCheckExprs"][0];
    assert!(check["failed"].is_null());
    let current = check["current"].as_str().unwrap();
    let expression =
        format!("[object.status].all(status, [object.metadata].all(metadata, {current}))");
    let check = json!({"expression": expression, "message": "not current"});
    lab.add_rule("UPDATE", "upgradepolicies", check, "Warn").await;
}

/// Of the policy as it would be with `patch`.
async fn health(lab: &Lab, patch: Value) -> (String, bool) {
    let dry_run =
        format!("patch upgradepolicy web --type=merge --dry-run=server -o json -p {patch}");
    let answer = lab.kubectl(&dry_run).await;
    assert!(answer.stderr.lines().all(|it| !it.contains("resulted in error")), "{answer:?}");
    (argo_health(&answer.stdout.parse().unwrap()).await, !answer.stderr.contains("not current"))
}

async fn the_health_checks_read_real_statuses_rightly() {
    let lab = Lab::empty(Kind::StatefulSet).await;
    install_flux_check(&lab).await;
    let now = async || health(&lab, json!({"metadata": {"labels": {"asked": "yes"}}})).await;
    let edited = json!({"spec": {"drain": {"seconds": 2}}});
    lab.apply(lab.kind.policy(json!({"updateStrategy": {"paused": true}}))).await;
    let stored = async || lab.find(POLICIES, "UpgradePolicy", "web").await.unwrap();
    lab.until("a status", async || stored().await["status"].is_object()).await;
    let is_unseen = async || !health(&lab, edited.clone()).await.1;
    lab.until("the check to find an edit unseen", is_unseen).await;
    assert!(now().await.1, "with no workload");

    lab.deploy(json!({"replicas": 1})).await;
    lab.phase("Complete").await;
    assert_eq!(now().await, ("Complete".into(), true));
    lab.set_image("v2").await;
    lab.phase("Held").await;
    assert_eq!(now().await, ("Held".into(), false));
    lab.enable(false).await;
    lab.until("the block", async || stored().await["status"]["phase"] == "Blocked").await;
    assert_eq!(now().await, ("Blocked".into(), false));
}

//! Versioned configuration, on real kubelets.

use std::collections::BTreeSet;

use axum::{Json, Router, http::StatusCode, routing::post};
use serde_json::{Value, json};

use crate::{
    lab::{
        Kind::{Deployment, StatefulSet},
        Lab, Pod, SYSTEM, and, app_with, run,
    },
    pulls::publish,
};

cluster_tests![
    on_host_a_bad_nginx_config_reaches_one_pod_and_is_taken_back,
    on_host_a_reload_restarts_nothing_and_a_failed_one_does,
    on_host_a_kustomize_folder_goes_in_place_and_back_after_its_config_map_is_pruned,
    an_edit_with_no_template_reaches_the_files_with_a_policy_or_without,
    nobody_forges_a_copy_and_pitstop_writes_nothing_else,
    pods_start_where_copies_are_refused_or_a_quota_is_tight,
];

fn versioned(policy: Value) -> Value {
    and(json!({"config": {"versioned": true}, "updateStrategy": {"maxUnavailable": 1}}), policy)
}

async fn write_config(lab: &Lab, greeting: &str) {
    lab.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "data": {"greeting": greeting}})).await;
}

fn mounting(app: Value) -> Value {
    let app = and(app, json!({"volumeMounts": [{"name": "config", "mountPath": "/config"}]}));
    let volumes = json!([{"name": "config", "configMap": {"name": "web"}}]);
    and(app_with(app), json!({"replicas": 2, "template": {"spec": {"volumes": volumes}}}))
}

async fn start_with(lab: &Lab, app: Value, policy: Value) {
    write_config(lab, "one").await;
    lab.apply(lab.kind.policy(versioned(policy))).await;
    lab.deploy(mounting(app)).await;
    lab.phase("Complete").await;
    lab.forget().await;
}

/// Two pods that mount the ConfigMap `web`, each its own copy.
pub async fn start(lab: &Lab, tag: &str, policy: Value) {
    start_with(lab, json!({"image": crate::lab::image(tag)}), policy).await;
    assert!(lab.pods().await.iter().all(has_copies));
}

fn has_copies(pod: &Pod) -> bool {
    pod.0["spec"].to_string().contains("pitstop-copy-")
}

async fn get(pod: &Pod) -> String {
    run("curl", &format!("-s --noproxy * -m 5 -w %{{http_code}} {}:8080", pod.ip()), "")
        .await
        .stdout
}

/// The provider `smoke`: it passes if every upgraded pod answers 200.
async fn serve_smoke_test(pods: Vec<Pod>) {
    let check = async move |Json(facts): Json<Value>| {
        for pod in pods
            .iter()
            .filter(|pod| facts["upgraded"].as_array().unwrap().contains(&pod.name().into()))
        {
            if !get(pod).await.ends_with("200") {
                return StatusCode::EXPECTATION_FAILED;
            }
        }
        StatusCode::OK
    };
    let listener = tokio::net::TcpListener::bind("10.96.0.1:9091").await.unwrap();
    tokio::spawn(axum::serve(listener, Router::new().route("/check", post(check))).into_future());
}

async fn on_host_a_bad_nginx_config_reaches_one_pod_and_is_taken_back() {
    let lab = Lab::empty(Deployment).await;
    run("scripts/cluster.d/images", "nginx:v1 0 nginx", "").await.assert_success();
    let helm = async |answer: &str| {
        let values = json!({"image": "localhost:5000/nginx:v1", "answer": answer});
        let upgrade = format!("upgrade --install web examples/nginx -n {} -f -", lab.namespace);
        run("helm", &upgrade, &values.to_string()).await.assert_success();
    };
    lab.kubectl("apply -f examples/nginx/policy.yaml").await;
    helm("200 \"v1\\n\"").await;
    serve_smoke_test(lab.rolled_out().await).await;
    let analysis = json!({"interval": "1s", "checks": [{"name": "smoke", "provider": "smoke"}]});
    lab.amend(json!({"steps": [{"upgrade": 1, "soak": "3s"}], "analysis": analysis, "onFailure": "Rollback", "drain": {"seconds": 3}})).await;
    lab.phase("Complete").await;
    lab.start_client().await;
    lab.forget().await;

    helm("500").await;
    lab.says("Blocked", "was taken back").await;
    let requests =
        async || Vec::from_iter(lab.kubectl("logs client").await.stdout.lines().map(String::from));
    let (history, before) = (lab.history().await, requests().await.len());
    history.assert_in_place();
    let mut restarts = Vec::from_iter(history.current().iter().map(|pod| pod.restarts("app")));
    restarts.sort();
    assert_eq!(restarts, [0, 0, 2]);

    helm("200 \"v2\\n\"").await;
    lab.finishes_in_place_on("v1", 1).await;
    let since = BTreeSet::from_iter(requests().await.split_off(before));
    assert_eq!(Vec::from_iter(since), ["v1", "v2"]);
}

/// nginx, beside a web server whose one script has it reload.
const RELOADING: &str = r#"mkdir -p /var/lib/nginx /www/cgi-bin
printf '#!/bin/sh\nnginx -e stderr -c /config/greeting -s reload && printf "\\r\\n" || printf "Status: 500\\r\\n\\r\\n"' >/www/cgi-bin/reload
chmod +x /www/cgi-bin/reload; httpd -p 9090 -h /www; exec nginx -e stderr -c /config/greeting"#;

async fn on_host_a_reload_restarts_nothing_and_a_failed_one_does() {
    let lab = Lab::empty(StatefulSet).await;
    run("scripts/cluster.d/images", "nginx:reloading 0 nginx", "").await.assert_success();
    let write = async |answer: &str| {
        let server = format!("server {{ listen 8080; return 200 \"{answer}\\n\"; }}");
        write_config(&lab, &format!("daemon off; user root; pid /tmp/pid; events {{}} http {{ access_log off; {server} }}")).await;
    };
    let release = async |answer: &str| {
        write(answer).await;
        lab.edit(json!({"template": {"metadata": {"annotations": {"checksum/config": answer}}}}))
            .await;
    };
    write("v1").await;
    let reload = |path| json!({"config": {"reload": {"http": {"port": 9090, "path": path}}}});
    lab.apply(
        lab.kind
            .policy(versioned(and(reload("/cgi-bin/reload"), json!({"drain": {"seconds": 3}})))),
    )
    .await;
    let app = json!({"image": "localhost:5000/nginx:reloading", "command": ["sh", "-c", RELOADING], "ports": [{"containerPort": 9090}]});
    lab.deploy(mounting(app)).await;
    lab.phase("Complete").await;
    lab.start_client().await;
    lab.forget().await;

    release("v2").await;
    let history = lab.finishes_in_place_on("reloading", 0).await;
    history.assert_restarts("app", 0);
    assert!(!history.states().any(Pod::is_gated));
    for pod in lab.pods().await {
        lab.until("the new answer", async || get(&pod).await == "v2\n200").await;
    }

    lab.amend(reload("/nowhere")).await;
    release("v3").await;
    lab.finishes_in_place_on("reloading", 1).await.assert_restarts("app", 1);
    assert_eq!(lab.answers().await, ["v1", "v2", "v3"]);
    assert!(
        lab.events("ReloadFailed")
            .await
            .iter()
            .any(|it| it.contains("status 50") || it.contains("status 404"))
    );
}

async fn on_host_a_kustomize_folder_goes_in_place_and_back_after_its_config_map_is_pruned() {
    let (lab, folder) = (Lab::empty(Deployment).await, tempfile::tempdir().unwrap());
    let from =
        |key: &str| json!({"configMapKeyRef": {"name": "web", "key": key, "optional": true}});
    let app = json!({
        "image": publish(&lab, "v1").await,
        "envFrom": [{"prefix": "ALL_", "configMapRef": {"name": "web"}}, {"configMapRef": {"name": "absent", "optional": true}}],
        "env": [{"name": "EXTRA", "valueFrom": from("extra")}],
        "volumeMounts": [{"name": "some", "mountPath": "/some"}, {"name": "all", "mountPath": "/one", "subPath": "greeting"}],
    });
    let items = json!([{"key": "greeting", "path": "first"}, {"key": "extra", "path": "second"}]);
    let volumes = json!([
        {"name": "some", "configMap": {"name": "web", "optional": true, "items": items}},
        {"name": "all", "projected": {"sources": [{"configMap": {"name": "web"}}]}},
    ]);
    let workload = lab.kind.manifest(and(
        app_with(app),
        json!({"replicas": 2, "template": {"spec": {"volumes": volumes}}}),
    ));
    std::fs::write(folder.path().join("web.json"), workload.to_string()).unwrap();
    let apply = async |literals: &[&str]| {
        let generator = json!([{"name": "web", "literals": literals, "options": {"immutable": true, "labels": {"generated": "true"}}}]);
        let kustomization = json!({"resources": ["web.json"], "configMapGenerator": generator});
        std::fs::write(folder.path().join("kustomization.yaml"), kustomization.to_string())
            .unwrap();
        lab.kubectl(&format!("apply -k {}", folder.path().display())).await;
    };
    let script = "echo $ALL_greeting $EXTRA $(cat /one /some/*)";
    lab.apply(lab.kind.policy(versioned(json!({"mode": "InPlaceOnly"})))).await;
    apply(&["greeting=a"]).await;
    lab.finishes_on("v1").await;
    lab.forget().await;

    apply(&["greeting=b", "extra=x"]).await;
    lab.finishes_in_place_on("v1", 1).await.assert_restarts("app", 1);
    assert_eq!(lab.exec_in_all(script).await, ["b x bbx"; 2]);

    lab.kubectl("delete configmaps -l generated").await;
    lab.kubectl("rollout undo {web}").await;
    lab.finishes_in_place_on("v1", 1).await.assert_restarts("app", 2);
    lab.kubectl("scale {web} --replicas=3").await;
    lab.rolled_out().await;
    assert_eq!(lab.exec_in_all(script).await, ["a aa"; 3]);
}

async fn an_edit_with_no_template_reaches_the_files_with_a_policy_or_without() {
    let lab = Lab::empty(Deployment).await;
    start(&lab, "v1", json!({})).await;
    for greeting in ["two", "three"] {
        write_config(&lab, greeting).await;
        lab.until("the files", async || {
            lab.exec_in_all("cat /config/greeting").await == [greeting; 2]
        })
        .await;
        lab.kubectl("delete upgradepolicy web --ignore-not-found").await;
    }
    lab.history().await.assert_restarts("app", 0);
    lab.enable(false).await;
    lab.until("the warning", async || !lab.events("ConfigUnfollowed").await.is_empty()).await;
}

async fn nobody_forges_a_copy_and_pitstop_writes_nothing_else() {
    let (lab, disabled) = (Lab::empty(StatefulSet).await, Lab::disabled(StatefulSet).await);
    start(&lab, "v1", json!({})).await;
    let copies = lab.kubectl("get configmaps -l pitstop.dev/copy=pod -o name").await.stdout;
    let (copy, refusal) = (copies.lines().next().unwrap(), "only Pitstop writes the ConfigMaps");
    lab.try_kubectl(&format!(r#"patch {copy} -p {{"data":{{"greeting":"mine"}}}}"#))
        .await
        .assert_refused(refusal);
    lab.try_kubectl("create configmap pitstop-copy-mine").await.assert_refused(refusal);

    let as_pitstop = format!("--as system:serviceaccount:{SYSTEM}:pitstop");
    for command in [
        "create configmap other",
        "delete configmap web",
        "label configmap web pitstop.dev/copy=pod",
    ] {
        lab.try_kubectl(&format!("{command} {as_pitstop}"))
            .await
            .assert_refused("only its own copies");
    }
    let metadata = json!({"name": "pitstop-copy-1", "labels": {"pitstop.dev/copy": "pod"}});
    let own = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}).to_string();
    disabled
        .kubectl_with(&format!("create -f - {as_pitstop}"), &own)
        .await
        .assert_refused("only in enabled namespaces");

    lab.kubectl(&format!("delete {copy}")).await;
    lab.until("the copy to be back", async || {
        lab.try_kubectl(&format!("get {copy}")).await.success
    })
    .await;
    lab.kubectl("delete {web}").await;
    lab.until("the copies to go", async || {
        lab.kubectl("get configmaps -l pitstop.dev/copy -o name").await.stdout.is_empty()
    })
    .await;
}

async fn pods_start_where_copies_are_refused_or_a_quota_is_tight() {
    let (refusing, tight) = (Lab::empty(Deployment).await, Lab::empty(Deployment).await);
    start(&refusing, "v1", json!({})).await;
    let rule = json!({"expression": "object.metadata.?labels[?'team'].hasValue()", "message": "name your team"});
    refusing.add_rule("CREATE", "configmaps", rule, "Deny").await;
    refusing
        .until("it to bind", async || {
            !refusing.try_kubectl("create configmap x --dry-run=server").await.success
        })
        .await;
    refusing.kubectl("scale {web} --replicas=4").await;
    assert_eq!(refusing.rolled_out().await.iter().filter(|pod| has_copies(pod)).count(), 2);
    refusing.says("Complete", "name your team").await;

    tight.kubectl("create quota objects --hard=configmaps=4").await;
    tight
        .until("the quota to count", async || {
            tight.try_kubectl("create configmap x --dry-run=server").await.success
        })
        .await;
    start_with(&tight, json!({}), json!({})).await;
    tight.says("Complete", "ResourceQuota \"objects\"").await;
    tight.kubectl("create configmap next").await;
    assert!(!tight.pods().await.iter().any(has_copies));
}

//! Who may do what.

use serde_json::{Value, json};

use crate::lab::{Kind, Lab, SYSTEM, image, run, system};

cluster_tests![
    others_cannot_edit_the_bookkeeping_and_a_forged_review_changes_nothing,
    a_forged_record_brings_back_no_earlier_image,
    writing_a_policy_needs_the_right_to_patch_its_workloads,
    pitstops_own_writes_stay_in_enabled_namespaces,
    an_unreadable_ledger_blocks_no_other_workload,
    a_test_that_runs_on_kind_reaches_only_the_api_server,
];

async fn others_cannot_edit_the_bookkeeping_and_a_forged_review_changes_nothing() {
    let lab = Lab::start_with(
        Kind::StatefulSet,
        json!({"replicas": 1}),
        json!({"updateStrategy": {"paused": true}}),
    )
    .await;
    lab.set_image("v2").await;
    lab.phase("Held").await;
    let pod = lab.pod_where("its mark", |pod| pod.label("pitstop.dev/held") == "true").await;
    let edits = [
        r#"annotate pod web-0 pitstop.dev/upgrade={"to":"other","imagesLeft":["app"]}"#,
        "label pod web-0 pitstop.dev/in-flight=true",
        "label pod web-0 pitstop.dev/held-",
        "label pod web-0 pitstop.dev/added=1",
        r#"patch pod web-0 --subresource=status -p {"status":{"conditions":[{"type":"pitstop.dev/turn","status":"True","message":"{}"}]}}"#,
        r#"patch pod web-0 --subresource=status -p {"status":{"conditions":[{"type":"pitstop.dev/ready","status":"False"}]}}"#,
    ];
    for edit in edits {
        lab.try_kubectl(edit).await.assert_refused("Pitstop's own bookkeeping");
    }

    let mut forged = pod.0.clone();
    forged["spec"]["containers"][0]["image"] = image("v2").into();
    let user = json!({"username": format!("system:serviceaccount:{SYSTEM}:pitstop")});
    let request = json!({"uid": "1", "kind": {"version": "v1", "kind": "Pod"}, "operation": "UPDATE", "userInfo": user, "oldObject": pod.0, "object": forged});
    let review =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
            .to_string();
    let ledger =
        async || lab.list("pitstop.dev/v1alpha1", "UpgradeLedger").await[0]["spec"]["turns"].take();
    for path in ["mutate", "validate"] {
        let answer = lab.post_to_pitstop(path, &review).await;
        assert_eq!(answer["response"]["uid"], "1");
    }
    assert!(lab.patch_pod("web-0", "v2").await.unwrap_err().contains("is held"));
    assert_eq!((ledger().await, lab.pods().await[0].version()), (json!({}), pod.version()));
}

async fn a_forged_record_brings_back_no_earlier_image() {
    let lab = Lab::start_with(Kind::StatefulSet, json!({"replicas": 1}), json!({})).await;
    let earlier = lab.pods().await[0].label("controller-revision-hash").clone();
    lab.set_image("v2").await;
    lab.finishes_on("v2").await;
    lab.forget().await;

    // The webhooks are not called for an ignored pod, just as in an outage.
    let record = json!({"to": earlier, "imagesLeft": ["app"], "turn": 1, "disruptive": true});
    lab.kubectl("label pod web-0 pitstop.dev/ignore=true").await;
    lab.kubectl(&format!("annotate pod web-0 --overwrite pitstop.dev/upgrade={record}")).await;
    lab.kubectl("label pod web-0 pitstop.dev/in-flight=true").await;
    lab.kubectl("label pod web-0 pitstop.dev/ignore-").await;
    let is_dealt_with = async || lab.pods().await.iter().all(|pod| !pod.is_in_flight());
    lab.until("the driver to deal with it", is_dealt_with).await;
    lab.finishes_on("v2").await;
    let history = lab.history().await;
    assert!(history.states().all(|pod| pod.tag() == "v2"), "{}", history.timeline());
}

async fn writing_a_policy_needs_the_right_to_patch_its_workloads() {
    let lab = Lab::disabled(Kind::Deployment).await;
    lab.kubectl("create role policies --verb=* --resource=upgradepolicies.pitstop.dev").await;
    lab.kubectl("create role web --verb=patch --resource=deployments --resource-name=web").await;
    for role in ["policies", "web"] {
        lab.kubectl(&format!("create rolebinding {role} --role={role} --user=tenant")).await;
    }
    lab.until("the rights", async || {
        lab.try_kubectl("auth can-i patch deployments/web --as tenant").await.success
    })
    .await;
    let apply = async |spec: Value| {
        lab.kubectl_with("apply --as tenant -f -", &lab.kind.policy(spec).to_string()).await
    };
    apply(json!({"targetRef": {"name": "other"}}))
        .await
        .assert_refused("the right to patch Deployment other");
    apply(json!({"targetRef": null, "workloadSelector": {}}))
        .await
        .assert_refused("the right to patch all deployments");
    apply(json!({})).await.assert_success();

    lab.amend(json!({"targetRef": {"name": "other"}})).await;
    for edit in ["annotate upgradepolicy web pitstop.dev/pause=x", "delete upgradepolicy web"] {
        lab.try_kubectl(&format!("{edit} --as tenant"))
            .await
            .assert_refused("the right to patch Deployment other");
    }
    let aggregated = lab.kubectl("get clusterroles admin edit view -o json").await.stdout;
    assert!(aggregated.contains("upgradepolicies") && !aggregated.contains("sidecarupgrades"));
}

async fn pitstops_own_writes_stay_in_enabled_namespaces() {
    let lab = Lab::disabled(Kind::Deployment).await;
    lab.deploy(json!({"replicas": 1})).await;
    let pod = &lab.pods().await[0];
    let (name, set) = (pod.name(), pod.owner());
    // Unlike Pitstop, kubectl reads before it patches.
    lab.kubectl("create role reader --verb=get --resource=pods/status").await;
    lab.kubectl(&format!(
        "create rolebinding reader --role=reader --serviceaccount={SYSTEM}:pitstop"
    ))
    .await;
    let write = async |command: &str| {
        lab.try_kubectl(&format!("{command} --as system:serviceaccount:{SYSTEM}:pitstop")).await
    };
    let condition = |status: &str| {
        format!(
            r#"patch pod {name} --subresource=status -p {{"status":{{"conditions":[{{"type":"pitstop.dev/ready","status":"{status}"}}]}}}}"#
        )
    };
    let refused = [
        format!("set image pod/{name} app=other"),
        format!("delete pod {name}"),
        format!("label pod {name} pitstop.dev/in-flight=true"),
        format!("label pod {name} app-"),
        format!(r#"patch replicaset {set} -p {{"spec":{{"replicas":0}}}}"#),
        condition("False"),
    ];
    for command in refused {
        write(&command).await.assert_refused("outside enabled namespaces");
    }
    write(&condition("True")).await.assert_success();
    write(&format!("label replicaset {set} pitstop.dev/nudge=1")).await.assert_success();
    lab.enable(true).await;
    for workload in ["deployment/web".into(), format!("replicaset/{set}")] {
        write(&format!("set image {workload} app=other"))
            .await
            .assert_refused("never changes a workload's template");
    }
}

async fn an_unreadable_ledger_blocks_no_other_workload() {
    let lab = Lab::empty(Kind::StatefulSet).await;
    let spec = json!({"workload": {"kind": "Deployment", "name": "other"}, "generation": 1, "stance": "Rest", "missingSince": "never"});
    lab.apply(json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": "UpgradeLedger", "metadata": {"name": "broken"}, "spec": spec})).await;
    lab.deploy(json!({"replicas": 1})).await;
    lab.govern(json!({})).await;
    lab.set_image("v2").await;
    lab.finishes_in_place_on("v2", 1).await;
}

async fn a_test_that_runs_on_kind_reaches_only_the_api_server() {
    let ip = system::kubectl("get service pitstop -o jsonpath={.spec.clusterIP}").await;
    // On kind that address would lead out of the machine.
    if std::env::var_os("CLUSTER_OUTSIDE").is_some() {
        let call = format!("-sSk --noproxy * -m 5 https://{ip}/");
        run("curl", &call, "").await.assert_refused("connect");
    }
}

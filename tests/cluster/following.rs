//! Following a rollout: `status`, `plan --live`, the metrics, and the examples of the docs.

use serde_json::{Value, json};

use crate::lab::{Kind, Lab, and, app_with, image, run, system};

cluster_tests![
    status_follows_a_rollout_to_its_end_and_plan_previews_it,
    a_terminal_of_80_columns_shows_500_pods_around_the_next_one,
    every_example_is_accepted,
    the_commands_cover_more_workloads_than_a_status_lists,
];

async fn status_follows_a_rollout_to_its_end_and_plan_previews_it() {
    let lab = Lab::start_with(
        Kind::StatefulSet,
        json!({"replicas": 2}),
        json!({"steps": [{"upgrade": 1, "approval": true}]}),
    )
    .await;
    let release = and(app_with(json!({"image": image("v2")})), json!({"replicas": 2}));
    let preview = lab
        .try_pitstop("plan -f - --live", &lab.kind.manifest(release).to_string())
        .await
        .assert_success()
        .stdout;
    assert!(
        preview.contains("now             web-1") && preview.contains("held            web-0"),
        "{preview}"
    );
    assert_eq!(lab.workload().await["metadata"]["generation"], 1);

    lab.set_image("v2").await;
    let steer = async {
        lab.phase("Held").await;
        lab.try_pitstop("status web --watch --timeout 1s", "").await.assert_refused("timed out");
        let held = lab.pitstop("status web").await.stdout;
        assert!(held.contains("done        web-1") && held.contains("held        web-0"), "{held}");
        lab.kubectl(
            "create rolebinding viewer --clusterrole=view --serviceaccount=default:default",
        )
        .await;
        let token = run("kubectl", "create token default -n default", "").await.stdout;
        let mut config: Value =
            lab.kubectl("config view --raw -o json").await.stdout.parse().unwrap();
        config["users"][0]["user"] = json!({"token": token.trim()});
        let as_viewer = async || {
            lab.try_pitstop("status -o json --kubeconfig /dev/stdin", &config.to_string()).await
        };
        let report = lab
            .poll("the viewer's rights", async || as_viewer().await.stdout.parse::<Value>().ok())
            .await;
        assert_eq!(
            (&report["rollouts"][0]["phase"], &report["rollouts"][0]["step"]),
            (&json!("Held"), &json!(1))
        );
        lab.pitstop("promote web").await;
    };
    let (watch, ()) = tokio::join!(lab.pitstop("status web --watch --timeout {patience}"), steer);
    // Which of the pod's steps a frame catches is a matter of timing.
    let has_moved = ["draining    ", "restarting  ", "done        "]
        .iter()
        .any(|step| watch.stdout.contains(&format!("{step}web-0")));
    assert!(has_moved && !watch.stdout.contains('\u{1b}'), "{watch:?}");
    assert!(watch.stdout.lines().last().unwrap().contains("Complete, 2 of 2 updated"), "{watch:?}");

    let leader = system::kubectl("get lease pitstop -o jsonpath={.spec.holderIdentity}").await;
    let metrics = system::kubectl(&format!(
        "get --raw /api/v1/namespaces/pitstop-system/pods/{leader}:8080/proxy/metrics"
    ))
    .await;
    run("promtool", "check metrics", &metrics).await.assert_success();
    for series in [
        "pitstop_pod_down_seconds_count",
        "pitstop_leader",
        r#"pitstop_rollouts{kind="StatefulSet",phase="Complete"}"#,
    ] {
        assert!(
            metrics.lines().any(|it| it.starts_with(series) && !it.ends_with(" 0")),
            "{series} in {metrics}"
        );
    }
    let mut named = metrics.lines().filter(|it| it.contains(&lab.namespace)).peekable();
    assert!(
        named.peek().is_some() && named.all(|it| it.starts_with("pitstop_workload_")),
        "{metrics}"
    );
}

async fn a_terminal_of_80_columns_shows_500_pods_around_the_next_one() {
    // Pods that no node takes cost little, and no controller serves this kind, so the test makes them itself.
    let lab = crate::custom::Custom::with_pods(500, 200).await;
    let folder = tempfile::tempdir().unwrap();
    let tmux = async |command: &str| {
        run("tmux", &format!("-u -S {}/socket {command}", folder.path().display()), "").await
    };
    let watch = format!(
        "{} status web -n {} --watch --timeout {{patience}}",
        env!("CARGO_BIN_EXE_kubectl-pitstop"),
        lab.namespace
    );
    for (setting, is_coloured) in [("-u NO_COLOR", true), ("NO_COLOR=1", false)] {
        let session = format!("-t {is_coloured}");
        tmux(&format!("new-session -d -s {is_coloured} -x 80 -y 24 env {setting} {watch}"))
            .await
            .assert_success();
        let shown = async || {
            Some(tmux(&format!("capture-pane -p -S - {session}")).await.stdout)
                .filter(|it| it.contains("200 of 500") && it.trim().ends_with("more"))
        };
        let screen = lab.poll("the view", shown).await;
        println!("{screen}");
        assert!(
            screen.lines().count() == 24 && screen.starts_with("StatefulSet test-"),
            "it has scrolled or wrapped"
        );
        assert!(screen.contains("more done") && screen.contains("web-299"));
        assert_eq!(
            tmux(&format!("capture-pane -p -e {session}")).await.stdout.contains('\u{1b}'),
            is_coloured
        );
    }
    tmux("kill-server").await.assert_success();
}

async fn every_example_is_accepted() {
    let lab = Lab::empty(Kind::Deployment).await;
    for (_, manifest) in crate::pages::manifests() {
        lab.kubectl_with("apply --dry-run=server -f -", &manifest).await.assert_success();
    }
}

async fn the_commands_cover_more_workloads_than_a_status_lists() {
    let lab = Lab::empty(Kind::Deployment).await;
    lab.deploy(json!({"replicas": 2})).await;
    for name in (0..500).map(|number| format!("idle-{number}")).chain(["zone".into()]) {
        let labels = json!({"app": name});
        let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
        lab.apply(and(lab.kind.manifest(spec), json!({"metadata": {"name": name}}))).await;
    }
    let own = lab.kind.policy(json!({"targetRef": {"name": "zone"}}));
    lab.apply(and(own, json!({"metadata": {"name": "zone"}}))).await;
    let steps = json!([{"upgrade": 1, "approval": true}]);
    lab.apply(lab.kind.policy(json!({"targetRef": null, "workloadSelector": {}, "steps": steps})))
        .await;
    let status = lab.phase("Complete").await;
    assert_eq!(
        (status["workloads"].as_array().unwrap().len(), &status["unlisted"]),
        (500, &json!(2))
    );
    let shown = lab.pitstop("status --watch --timeout 2m").await.stdout;
    assert_eq!(shown.matches(": Complete").count(), 502, "{shown}");

    lab.set_image("v2").await;
    lab.phase("Held").await;
    let promoted = lab.pitstop("promote web").await.stdout;
    assert_eq!(promoted.trim(), "Deployment web: promoted past step 1");
    lab.pitstop("status deployment/web --watch --timeout 2m").await;
    assert_eq!(lab.tags().await, ["v2", "v2"]);
}

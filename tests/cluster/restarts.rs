//! Containers that restart on the image that they run, and init containers that run again. The images come from the
//! native cluster's registry, since that gives them a digest.

use serde_json::{Value, json};

use crate::{
    lab::{Kind::Deployment, Lab, Pod, run},
    pulls::publish,
};

cluster_tests![
    on_host_ten_configurations_in_a_row_are_fresh_with_no_back_off,
    on_host_a_container_sees_the_values_of_its_template,
    on_host_a_stock_chart_with_a_sidecar_and_a_migration_is_upgraded_twice,
];

/// Applies an example, and returns once its pods are up. Its policy is in force before they are created.
pub async fn apply_example(lab: &Lab, name: &str, replacements: &[(&str, &str)]) {
    let text = std::fs::read_to_string(format!("examples/{name}.yaml")).unwrap();
    let text = replacements.iter().fold(text, |text, (old, new)| text.replace(old, new));
    lab.kubectl_with("apply -f -", &text).await.assert_success();
    lab.rolled_out().await;
    lab.amend(json!({"drain": {"seconds": 1}})).await;
    lab.phase("Complete").await;
    lab.forget().await;
}

async fn on_host_ten_configurations_in_a_row_are_fresh_with_no_back_off() {
    let lab = Lab::empty(Deployment).await;
    let image = publish(&lab, "v1").await;
    apply_example(&lab, "config", &[("demo.local/app:v1", &image), ("replicas: 3", "replicas: 1")])
        .await;
    for release in 1..=10 {
        let greeting = format!("hello-{release}");
        lab.patch("v1", "ConfigMap", "web", json!({"data": {"GREETING": greeting}})).await.unwrap();
        lab.edit(json!({"template": {"metadata": {"annotations": {"checksum/config": greeting}}}}))
            .await;
        let pod = lab.rolled_out().await.remove(0);
        let seen =
            lab.exec(pod.name(), "echo $GREETING $(cat /config/GREETING) $(cat /greeting)").await;
        assert_eq!((seen, pod.restarts("app")), ([&*greeting; 3].join(" "), release));
    }
    lab.kubectl("rollout restart {web}").await;
    let history = lab.finishes_in_place_on("v1", 1).await;
    history.assert_restarts("app", 11);
    let backs_off =
        |pod: &Pod| pod.status_of("app")["state"]["waiting"]["reason"] == "CrashLoopBackOff";
    assert!(!history.states().any(backs_off));
}

async fn on_host_a_container_sees_the_values_of_its_template() {
    let lab = Lab::empty(Deployment).await;
    let (first, second) = (publish(&lab, "v1").await, publish(&lab, "v2").await);
    apply_example(&lab, "values", &[("demo.local/app:v1", &first)]).await;
    let seen = async |pod: &Pod| {
        let text = lab.exec(pod.name(), "cat /proc/1/cmdline /proc/1/environ").await;
        let own = text.split('\0').filter(|it| {
            ["--", "GIT_SHA", "RELEASE", "STAKATER"].iter().any(|own| it.starts_with(own))
        });
        let mut own = Vec::from_iter(own.map(String::from));
        own[2..].sort();
        own
    };

    lab.kubectl("set env {web} STAKATER_WEB_CONFIGMAP=7d793037").await;
    lab.finishes_in_place_on("v1", 1).await.assert_restarts("app", 1);
    let (sha, args) = ("\"4d5e\"\n$6f", ["--level=", "--release=$(RELEASE)"]);
    lab.edit_app(
        json!({"image": second, "args": args, "env": [{"name": "GIT_SHA", "value": sha}]}),
    )
    .await;
    lab.finishes_in_place_on("v2", 1).await.assert_restarts("app", 2);
    let expected = [
        "--level=".into(),
        format!("--release=web@{sha}"),
        format!("GIT_SHA={sha}"),
        format!("RELEASE=web@{sha}"),
        "STAKATER_WEB_CONFIGMAP=7d793037".into(),
    ];
    for pod in lab.pods().await {
        assert_eq!(seen(&pod).await, expected);
        assert!(!pod.0["metadata"].to_string().contains("7d793037"));
        let forgery = format!("annotate pod {} --overwrite pitstop.dev/copies={{}}", pod.name());
        lab.try_kubectl(&forgery).await.assert_refused("Pitstop's own bookkeeping");
    }

    lab.kubectl("set env {web} STAKATER_WEB_CONFIGMAP- STAKATER_OTHER=new").await;
    lab.finishes_in_place_on("v2", 1).await.assert_restarts("app", 3);
    for pod in lab.pods().await {
        assert_eq!(seen(&pod).await[4..], ["STAKATER_OTHER=new"]);
    }
}

async fn on_host_a_stock_chart_with_a_sidecar_and_a_migration_is_upgraded_twice() {
    let (lab, folder) = (Lab::empty(Deployment).await, tempfile::tempdir().unwrap());
    let chart = folder.path().join("web");
    run("helm", &format!("create {}", chart.display()), "").await.assert_success();
    let config = "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {LEVEL: {{ .Values.level }} }}";
    std::fs::write(chart.join("templates/config.yaml"), config).unwrap();
    let additions = r#"
      initContainers:
        - name: migrate
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag }}"
          command: [sh, -c, 'echo $LEVEL $(cat /www/index.html) >>/data/log']
          envFrom: [{configMapRef: {name: web}}]
          volumeMounts: [{name: data, mountPath: /data}]
          resources: {limits: {memory: 64Mi}}
      containers:
        - name: logs
          image: "{{ .Values.image.repository }}:v1"
          env: [{name: PORT, value: "9090"}]
          envFrom: [{configMapRef: {name: web}}]
          volumeMounts: [{name: data, mountPath: /data}]
"#;
    let checksum = r#"{{- with dict "checksum/config" (include (print $.Template.BasePath "/config.yaml") . | sha256sum) }}"#;
    let path = chart.join("templates/deployment.yaml");
    let text = std::fs::read_to_string(&path).unwrap();
    let text = text
        .replace("\n      containers:\n", additions)
        .replace("{{- with .Values.podAnnotations }}", checksum);
    std::fs::write(path, text.replace("- name: {{ .Chart.Name }}", "- name: app")).unwrap();

    let restart =
        json!({"field": "metadata.annotations", "prefixes": ["checksum/"], "treatAs": "Restart"});
    let rules = json!([restart, {"initContainers": ["migrate"], "treatAs": "Rerun"}]);
    lab.apply(lab.kind.policy(json!({"changeRules": rules, "mode": "InPlaceOnly"}))).await;
    let release = async |tag: &str, level: &str| {
        let image = publish(&lab, tag).await;
        let probe = json!({"periodSeconds": 1, "timeoutSeconds": 10});
        let values: Value = json!({
            "replicaCount": 2, "level": level, "podLabels": {"app": "web"}, "service": {"port": 8080},
            "image": {"repository": image.rsplit_once(':').unwrap().0, "tag": tag},
            "volumes": [{"name": "data", "emptyDir": {}}], "readinessProbe": probe, "livenessProbe": {"timeoutSeconds": 10},
        });
        let upgrade = format!(
            "upgrade --install web {} -n {} --wait --timeout {{patience}} -f -",
            chart.display(),
            lab.namespace
        );
        run("helm", &upgrade, &values.to_string()).await.assert_success();
    };
    release("v1", "info").await;
    lab.phase("Complete").await;
    lab.forget().await;

    let mut log = "info localhost:5000/app:v1".to_owned();
    for (restarts, (tag, level)) in (1..).zip([("v2", "debug"), ("v2", "warn")]) {
        release(tag, level).await;
        log += &format!("\n{level} localhost:5000/app:{tag}");
        for pod in lab.pods().await {
            let read = format!("exec -i {} -c logs -- sh", pod.name());
            let seen = lab.kubectl_with(&read, "cat /data/log; echo $LEVEL").await.stdout;
            // A turn that is withdrawn, as when a stand-in misses a probe, has its run repeated by the next one.
            let mut lines = Vec::from_iter(seen.lines());
            lines.dedup();
            assert_eq!(lines.join("\n"), format!("{log}\n{level}"));
        }
        let history = lab.finishes_in_place_on(tag, 1).await;
        history.assert_restarts("app", restarts);
        history.assert_restarts("logs", restarts);
    }
}

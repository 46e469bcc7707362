//! Input as people really have it.

use std::fs;

use serde_json::json;

use crate::{STATE, merged, pitstop, policy};

#[test]
fn a_file_as_people_save_it_gives_the_clean_files_result() {
    let clean = fs::read_to_string(STATE).unwrap();
    let expected = pitstop("plan -f - -o json", &clean);
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let unrelated = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {mode: 0644, a: 1, a: 2}\n---\n";
    let variants = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        format!("---\n# Source: empty.yaml\n---\n{clean}\n---\n").into_bytes(),
        format!("{}{clean}", unrelated.repeat(1500)).into_bytes(),
        clean
            .replace(
                "metadata: {name: web}",
                "metadata: {name: web, labels: , creationTimestamp: null}",
            )
            .into_bytes(),
    ];
    assert_eq!(expected.json(0)["rollouts"][0]["next"][0]["name"], "web-1-b");
    for variant in variants {
        assert_eq!(pitstop("plan -f - -o json", variant), expected);
    }
}

#[test]
fn a_folder_is_read_whole() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("nested")).unwrap();
    fs::write(folder.path().join("README.md"), "not: [yaml").unwrap();
    for (index, document) in fs::read_to_string(STATE).unwrap().split("---").enumerate() {
        fs::write(folder.path().join(format!("nested/{index}.yml")), document).unwrap();
    }
    assert_eq!(
        pitstop(&format!("plan -f {}", folder.path().display()), ""),
        pitstop(&format!("plan -f {STATE}"), "")
    );
}

#[test]
fn unusable_input_names_the_place_and_the_cause() {
    let cases: [(&[u8], &str); 7] = [
        (b"# nothing\n---\n", "holds no object"),
        (b"kind: Pod\nmetadata: [unclosed\nspec: {}\n", "line 3"),
        (b"name: caf\xe9\n", "not UTF-8"),
        (b"replicaCount: 2\n", "line 1: this is not a Kubernetes object"),
        (b"{apiVersion: pitstop.dev/v1, kind: UpgradePolicy}", "a policy is UpgradePolicy of pitstop.dev/v1alpha1"),
        (b"{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: many}}", "(Deployment \"web\"): spec.replicas: invalid type"),
        (b"{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, labels: [app]}}", "metadata.labels: invalid type: sequence, expected a map"),
    ];
    for (input, cause) in cases {
        pitstop("validate -f -", input).assert_unusable(cause);
    }
    pitstop("plan -f missing.yaml", "").assert_unusable("missing.yaml: No such file");
}

#[test]
fn text_from_a_file_cannot_steer_the_terminal() {
    let hostile = merged(
        policy("Deployment", json!({"\u{1b}[2J": 1})),
        json!({"metadata": {"name": "a\u{1b}[31m\nb"}}),
    );
    let run = pitstop("validate -f -", hostile.to_string());
    assert!(
        run.code == 1 && !run.stdout.contains('\u{1b}') && run.stdout.lines().count() == 2,
        "{run:?}"
    );
}

#[test]
fn a_fault_is_given_with_its_line_and_a_misspelt_field_with_the_nearest_name() {
    let text = "\
# Source: empty.yaml
---
apiVersion: v1
kind: List
items:
- apiVersion: pitstop.dev/v1alpha1
  kind: UpgradePolicy
  metadata: &web {name: web}
  spec:
    targetRef: {<<: *web, apiVersion: apps/v1, kind: Deployment}
    steps:
    - upgrade: 1
      sook: 2m
";
    let cause = r#"spec.steps[0].sook: unknown field; the nearest is "soak""#;
    pitstop("plan -f -", text).assert_unusable(&format!("standard input, line 13: {cause}"));
    let refused = pitstop("validate -f -", text);
    assert!(
        refused.code == 1 && refused.stdout.contains(&format!("{cause} (standard input, line 13)")),
        "{refused:?}"
    );

    let mistyped =
        format!("{text}---\n---\nkind: Pod\napiVersion: v1\nspec:\n  containers:\n  - name: [a]\n");
    pitstop("validate -f -", mistyped)
        .assert_unusable("line 20 (Pod \"\"): spec.containers[0].name: invalid type");
}

#[test]
fn results_come_as_yaml_too_and_shells_get_completions() {
    let yaml = pitstop(&format!("plan -f {STATE} -o yaml"), "").stdout;
    let json = pitstop(&format!("plan -f {STATE} -o json"), "").json(0);
    assert_eq!(serde_saphyr::from_str::<serde_json::Value>(&yaml).unwrap(), json);
    assert!(pitstop("completions bash", "").stdout.contains("--all-namespaces"));
}

#[test]
fn a_slip_that_would_hide_a_workload_is_named() {
    let web = |api_version: &str, kind: &str, replicas: &str, image: &str| {
        format!(
            "apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: web}}\nspec:\n  replicas: {replicas}\n  template:\n    spec:\n      containers:\n      - name: app\n        image: {image}\n"
        )
    };
    for (text, cause) in [
        (web("apps/v1", "deployment", "2", "app"), r#""deployment" is spelt "Deployment""#),
        (web("apps/v1", "Deploymnet", "2", "app"), r#"the nearest is "Deployment""#),
        (web("extensions/v1beta1", "Deployment", "2", "app"), r#""extensions/v1beta1" is retired"#),
        (web("apps/v1", "Deployment", "2", "{{IMAGE}}"), "{{IMAGE}} is an unfilled placeholder"),
        (
            web("apps/v1", "Deployment", "2", "{{ .Values.image }}:1"),
            "{{ .Values.image }} is an unfilled",
        ),
        (web("apps/v1", "Deployment", "${SIZE}", "app"), "${SIZE} is an unfilled placeholder"),
    ] {
        pitstop("validate -f -", text).assert_unusable(cause);
    }
    let run = pitstop("validate -f -", web("apps/v1", "Deployment", "2", "app:$TAG"));
    assert!(run.code == 0 && run.stderr.contains("$TAG is an unfilled placeholder"), "{run:?}");
    assert_eq!(
        pitstop("validate -f -", web("serving.knative.dev/v1", "Service", "2", "app")).code,
        0
    );
}

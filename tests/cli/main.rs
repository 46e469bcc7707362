//! The `pitstop` command, with no cluster.

mod assess;
mod custom;
mod diff;
mod docs;
mod files;
mod folders;
mod injection;
mod memory;
mod pages;
mod pipelines;
mod plan;
mod real_changes;
mod standalone;
mod validate;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

const STATE: &str = "examples/standalone/state.yaml";

#[derive(Debug, PartialEq)]
struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Run {
    #[track_caller]
    fn json(&self, code: i32) -> Value {
        assert_eq!(self.code, code, "{self:#?}");
        self.stdout.parse().unwrap()
    }

    #[track_caller]
    fn assert_unusable(&self, cause: &str) {
        assert!(
            self.code == 2 && self.stdout.is_empty() && self.stderr.contains(cause),
            "{self:#?}"
        );
    }
}

fn run(program: &str, arguments: &[&str], input: impl AsRef<[u8]>) -> Run {
    run_command(Command::new(program).args(arguments), input)
}

fn run_command(command: &mut Command, input: impl AsRef<[u8]>) -> Run {
    command.env("KUBECONFIG", "/nonexistent").env_remove("KUBERNETES_SERVICE_HOST");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

fn pitstop(arguments: &str, input: impl AsRef<[u8]>) -> Run {
    run(env!("CARGO_BIN_EXE_pitstop"), &arguments.split_whitespace().collect::<Vec<_>>(), input)
}

fn list(items: impl IntoIterator<Item = Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)}).to_string()
}

fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

fn policy(kind: &str, spec: Value) -> Value {
    let target = json!({"targetRef": {"apiVersion": "apps/v1", "kind": kind, "name": "web"}});
    json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": "UpgradePolicy", "metadata": {"name": "web"}, "spec": merged(target, spec)})
}

fn diff(old: &Value, new: &Value, options: &str) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, old.to_string()).unwrap();
    pitstop(&format!("diff {} - {options}", file.path().display()), new.to_string())
}

/// Its template is on the image `app:2`.
fn workload(kind: &str, spec: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "app", "image": "app:2"}]}});
    let base =
        json!({"replicas": 3, "selector": {"matchLabels": {"app": "web"}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "web"}, "spec": merged(base, spec)})
}

/// It takes the container `app` of the pods labelled `app=web` to `app:2`.
fn sidecar(name: &str, spec: Value) -> Value {
    let base = json!({"selector": {"matchLabels": {"app": "web"}}, "containers": [{"name": "app", "image": "app:2"}]});
    json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": "SidecarUpgrade", "metadata": {"name": name}, "spec": merged(base, spec)})
}

fn json_lines(path: &str) -> Vec<Value> {
    std::fs::read_to_string(path).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

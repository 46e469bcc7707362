//! Folders as repositories really have them.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
};

use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Run, list, merged, pitstop, policy, run_command, workload};

fn folder(files: &[(&str, String)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn web(app: Value) -> Value {
    let app = merged(json!({"name": "app", "image": "app:1"}), app);
    workload("Deployment", json!({"template": {"spec": {"containers": [app]}}}))
}

fn with_level(level: &str) -> Value {
    web(json!({"env": [{"name": "LEVEL", "value": level}]}))
}

fn gate(old: &TempDir, new: &TempDir) -> Run {
    pitstop(
        &format!("diff {} {} --fail-on recreate", old.path().display(), new.path().display()),
        "",
    )
}

/// Runs with nothing on the PATH but that folder.
fn with_tools(tools: &Path, command: &str, paths: &[&Path]) -> Run {
    let mut pitstop = Command::new(env!("CARGO_BIN_EXE_pitstop"));
    run_command(pitstop.args(command.split(' ')).args(paths).env("PATH", tools), "")
}

fn overlays(built: &Value) -> TempDir {
    folder(&[
        ("base/kustomization.yaml", "resources: [web.yaml]".into()),
        ("base/web.yaml", web(json!({})).to_string()),
        (
            "prod/kustomization.yaml",
            "\u{feff}resources: [../base]\npatches: [{path: patch.yaml}]".into(),
        ),
        ("prod/patch.yaml", "- {op: add, path: /spec/template/spec/containers/0/env}".into()),
        ("prod/built", built.to_string()),
    ])
}

#[test]
fn a_kustomize_folder_is_judged_only_as_it_is_built() {
    let (old, new) = (overlays(&web(json!({}))), overlays(&with_level("debug")));
    for (program, verb) in [("kubectl", "kustomize"), ("kustomize", "build")] {
        let script = format!("#!/bin/sh\n[ \"$1\" = {verb} ] && exec /bin/cat \"$2/built\"\n");
        let tools = folder(&[(program, script)]);
        fs::set_permissions(tools.path().join(program), fs::Permissions::from_mode(0o755)).unwrap();
        for part in ["", "prod", "prod/kustomization.yaml"] {
            let paths = [&old, &new].map(|it| it.path().join(part));
            let run = with_tools(tools.path(), "diff --fail-on recreate", &[&paths[0], &paths[1]]);
            assert!(run.code == 3 && run.stdout.contains("env[LEVEL] is added"), "{run:?}");
        }
        with_tools(tools.path(), "validate -f", &[&new.path().join("base")])
            .assert_unusable("base/built");
    }

    let (no_tools, command) =
        (folder(&[]), format!("`kubectl kustomize {}/prod`", new.path().display()));
    with_tools(no_tools.path(), "diff", &[new.path(), old.path()]).assert_unusable(&command);
    for verb in ["assess -f", "plan -f", "validate -f"] {
        with_tools(no_tools.path(), verb, &[new.path()]).assert_unusable(&command);
    }
}

#[test]
fn workloads_of_one_name_are_paired_by_path_and_keep_their_own_policies() {
    let rule =
        json!({"changeRules": [{"containers": ["app"], "field": "env", "treatAs": "Restart"}]});
    let environments = |prod: &str, staging: &str| {
        folder(&[
            (".git/web.yaml", "kind: [".into()),
            (".k8s/prod/web.yaml", with_level(prod).to_string()),
            (".k8s/staging/policy.yaml", policy("Deployment", rule.clone()).to_string()),
            (".k8s/staging/web.yaml", with_level(staging).to_string()),
        ])
    };
    let old = environments("info", "info");
    let run = gate(&old, &environments("debug", "info"));
    assert!(
        run.code == 3
            && run.stdout.starts_with("Deployment default/web in .k8s/prod/web.yaml: Recreate"),
        "{run:?}"
    );
    let run = gate(&old, &environments("info", "debug"));
    assert!(run.code == 0 && run.stdout.contains("staging/web.yaml: InPlace"), "{run:?}");

    let [info, debug] = ["info", "debug"].map(with_level);
    let moved = folder(&[("a.yaml", info.to_string()), ("b.yaml", debug.to_string())]);
    gate(&old, &moved).assert_unusable("compare each on its own");
    gate(&old, &folder(&[("all.yaml", list([info, debug]))])).assert_unusable("is there twice");
}

#[test]
fn what_is_no_manifest_is_named_and_passed_over() {
    let others = [
        ("values.yaml", "kind: DaemonSet\nreplicaCount: 2"),
        ("Chart.yaml", "apiVersion: v2\nname: web"),
        ("vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n6162"),
        ("sops.yaml", "{apiVersion: v1, kind: Secret, sops: {version: 3}}"),
        (".github/ci.yml", "on: [unclosed"),
        ("package.json", "[1, 2]"),
    ];
    let repository = folder(&others.map(|(name, text)| (name, text.into())));
    let write = |name, bytes: &[u8]| fs::write(repository.path().join(name), bytes).unwrap();
    write("web.yaml", web(json!({})).to_string().as_bytes());
    write("crypt.yaml", b"\0GITCRYPT\0\xfe\x80");
    symlink("nowhere", repository.path().join("link.yaml")).unwrap();
    let run = gate(&repository, &repository);
    assert_eq!((run.code, &*run.stdout), (0, "Unchanged: the templates are the same\n"), "{run:?}");
    for name in others.map(|it| it.0).into_iter().chain(["crypt.yaml", "link.yaml"]) {
        assert!(
            run.stderr.lines().any(|it| it.contains(name) && it.contains("passed over")),
            "{name}: {run:?}"
        );
    }

    let by_name = format!("validate -f {}/values.yaml", repository.path().display());
    pitstop(&by_name, "").assert_unusable("not a Kubernetes object");
    for broken in [
        "kind: Deployment\nspec: [",
        "kind: Deployment\nmetadata: {name: a}",
        "Kind: Pod\napiVersion: v1\nspec: {}",
    ] {
        write("broken.yaml", broken.as_bytes());
        gate(&repository, &repository).assert_unusable("broken.yaml");
    }
}

/// A workload and its policy, before and after a change of one kind.
fn release(name: &str, rng: &mut Rng) -> [Vec<Value>; 2] {
    let kind = rng.choice(["Deployment", "StatefulSet"]).unwrap();
    let old = merged(with_level("info"), json!({"kind": kind, "metadata": {"name": name}}));
    let rules =
        rng.bool().then(|| json!([{"containers": ["app"], "field": "env", "treatAs": "Restart"}]));
    let policy = policy(kind, json!({"targetRef": {"name": name}, "changeRules": rules}));
    let policy =
        Vec::from_iter(rng.bool().then(|| merged(policy, json!({"metadata": {"name": name}}))));
    let (mut new, mut new_policy) = (old.clone(), policy.clone());
    let app = &mut new["spec"]["template"]["spec"]["containers"][0];
    app["image"] = rng.choice(["app:1", "app:2"]).into();
    match rng.u8(..12) {
        0 | 1 => app["env"][0]["value"] = "debug".into(),
        2 => new["spec"]["replicas"] = 1.into(),
        3 => new["spec"]["selector"]["matchLabels"]["more"] = "yes".into(),
        4 => new["metadata"]["namespace"] = "other".into(),
        5 => new_policy.clear(),
        _ => {}
    }
    [[vec![old], policy].concat(), [vec![new], new_policy].concat()]
}

#[test]
fn folders_pass_only_if_each_workload_passes_alone() {
    let mut passed = 0;
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let mut releases = Vec::new();
        for (place, name) in
            ["prod", ".k8s/staging", "prod/eu"].into_iter().flat_map(|it| [(it, "web"), (it, "db")])
        {
            if releases.is_empty() || rng.bool() {
                releases.push((format!("{place}/{name}"), release(name, rng)));
            }
        }
        let passes = |releases: &[(String, [Vec<Value>; 2])]| {
            let [old, new] = [0, 1].map(|side| {
                let files = releases.iter().flat_map(|(stem, sides)| {
                    sides[side]
                        .iter()
                        .enumerate()
                        .map(move |(at, it)| (format!("{stem}-{at}.yaml"), it.to_string()))
                });
                let files = Vec::from_iter(files);
                folder(&Vec::from_iter(files.iter().map(|(name, text)| (&**name, text.clone()))))
            });
            let (old, new) = (old.path().display(), new.path().display());
            pitstop(&format!("diff {old} {new} --fail-on recreate -n default"), "").code == 0
        };
        if passes(&releases) {
            assert!(releases.chunks(1).all(passes), "seed {seed}: {releases:?}");
            passed += 1;
        }
    }
    assert!(passed >= 10, "only {passed} passed");
}

//! Makes a default that is written out the same as one that is left out.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::template::{LISTS, drop_absent, entries};

/// Fields by dotted path, with a value. `*` is each entry of a list.
type Table = Vec<(String, Value)>;

fn table<const N: usize>(parents: &[&str], fields: [(&str, Value); N]) -> Table {
    let under = |parent| fields.clone().map(|(field, it)| (format!("{parent}.{field}"), it));
    parents.iter().flat_map(under).collect()
}

const POD: &[&str] = &["spec"];
const CONTAINERS: &[&str] = &["spec.initContainers.*", "spec.containers.*"];
const VOLUMES: &[&str] = &["spec.volumes.*"];

fn in_containers<const N: usize>(parents: &[&str], fields: [(&str, Value); N]) -> Table {
    let parents = table(parents, fields);
    let under = |list| parents.iter().map(move |(path, it)| (format!("{list}.{path}"), it.clone()));
    CONTAINERS.iter().flat_map(under).collect()
}

const PROBES: &[&str] = &["livenessProbe", "readinessProbe", "startupProbe"];
const HANDLERS: &[&str] = &[
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
    "lifecycle.postStart",
    "lifecycle.preStop",
];
const DOWNWARD: &[&str] = &[
    "spec.initContainers.*.env.*.valueFrom",
    "spec.containers.*.env.*.valueFrom",
    "spec.volumes.*.downwardAPI.items.*",
    "spec.volumes.*.projected.sources.*.downwardAPI.items.*",
];

/// What the API server writes into a template that leaves it out.
static STORED: LazyLock<Table> = LazyLock::new(|| {
    let pod = [
        ("restartPolicy", json!("Always")),
        ("dnsPolicy", json!("ClusterFirst")),
        ("schedulerName", json!("default-scheduler")),
        ("terminationGracePeriodSeconds", json!(30)),
    ];
    let container = [
        ("terminationMessagePath", json!("/dev/termination-log")),
        ("terminationMessagePolicy", json!("File")),
        ("ports.*.protocol", json!("TCP")),
    ];
    let probe = [
        ("timeoutSeconds", json!(1)),
        ("periodSeconds", json!(10)),
        ("successThreshold", json!(1)),
        ("failureThreshold", json!(3)),
        ("grpc.service", json!("")),
    ];
    let volume = [
        ("configMap.defaultMode", json!(0o644)),
        ("secret.defaultMode", json!(0o644)),
        ("downwardAPI.defaultMode", json!(0o644)),
        ("projected.defaultMode", json!(0o644)),
        ("projected.sources.*.serviceAccountToken.expirationSeconds", json!(3600)),
        ("hostPath.type", json!("")),
        ("ephemeral.volumeClaimTemplate.spec.volumeMode", json!("Filesystem")),
    ];
    [
        table(POD, pod),
        table(CONTAINERS, container),
        in_containers(PROBES, probe),
        in_containers(HANDLERS, [("httpGet.path", json!("/")), ("httpGet.scheme", json!("HTTP"))]),
        table(VOLUMES, volume),
        table(DOWNWARD, [("fieldRef.apiVersion", json!("v1"))]),
    ]
    .concat()
});

/// What means the same as nothing. Quantities are spelt in thousandths.
static IMPLIED: LazyLock<Table> = LazyLock::new(|| {
    let pod = [
        ("serviceAccountName", json!("default")),
        ("serviceAccountName", json!("")),
        ("priorityClassName", json!("")),
        ("enableServiceLinks", json!(true)),
        ("hostUsers", json!(true)),
        ("hostNetwork", json!(false)),
        ("hostPID", json!(false)),
        ("hostIPC", json!(false)),
        ("shareProcessNamespace", json!(false)),
        ("setHostnameAsFQDN", json!(false)),
        ("securityContext.fsGroupChangePolicy", json!("Always")),
        ("tolerations.*.operator", json!("Equal")),
        ("tolerations.*.value", json!("")),
    ];
    let no_restart = |resource| json!({"resourceName": resource, "restartPolicy": "NotRequired"});
    let container = [
        ("stdin", json!(false)),
        ("stdinOnce", json!(false)),
        ("tty", json!(false)),
        ("workingDir", json!("")),
        ("env.*.value", json!("")),
        ("env.*.valueFrom.configMapKeyRef.optional", json!(false)),
        ("env.*.valueFrom.secretKeyRef.optional", json!(false)),
        ("envFrom.*.configMapRef.optional", json!(false)),
        ("envFrom.*.secretRef.optional", json!(false)),
        ("volumeMounts.*.readOnly", json!(false)),
        ("volumeMounts.*.subPath", json!("")),
        ("volumeMounts.*.mountPropagation", json!("None")),
        ("securityContext.privileged", json!(false)),
        ("securityContext.readOnlyRootFilesystem", json!(false)),
        ("securityContext.procMount", json!("Default")),
        ("resizePolicy.*", no_restart("cpu")),
        ("resizePolicy.*", no_restart("memory")),
    ];
    let volume = [
        ("configMap.optional", json!(false)),
        ("secret.optional", json!(false)),
        ("emptyDir.medium", json!("")),
        ("persistentVolumeClaim.readOnly", json!(false)),
    ];
    let divisors = ["0m", "1000m"].map(|it| ("resourceFieldRef.divisor", json!(it)));
    [
        table(POD, pod),
        table(CONTAINERS, container),
        in_containers(PROBES, [("initialDelaySeconds", json!(0))]),
        table(VOLUMES, volume),
        table(DOWNWARD, divisors),
    ]
    .concat()
});

/// Calls `visit` with each existing parent of the field at `path`, and that field's name.
fn visit_parents(value: &mut Value, path: &str, visit: &mut impl FnMut(&mut Value, &str)) {
    match (path.split_once('.'), value) {
        (None, parent) => visit(parent, path),
        (Some(("*", rest)), Value::Array(items)) => {
            items.iter_mut().for_each(|item| visit_parents(item, rest, visit));
        }
        (Some((name, rest)), value) => {
            if let Some(inner) = value.get_mut(name) {
                visit_parents(inner, rest, visit);
            }
        }
    }
}

/// Makes two templates what the API server would store.
pub(super) fn fill_in(sides: &mut [Value; 2]) {
    for side in sides.iter_mut() {
        for (path, default) in STORED.iter() {
            visit_parents(side, path, &mut |parent, name| {
                if let Some(fields) = parent.as_object_mut() {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
            });
        }
        // It is an old name of `serviceAccountName`, which wins.
        if let Some(spec) = side.get_mut("spec").and_then(Value::as_object_mut)
            && let Some(account) = spec.remove("serviceAccount")
        {
            spec.entry("serviceAccountName").or_insert(account);
        }
    }
    let [old, new] = sides;
    fill_in_pull_policies(old, new);
    fill_in_pull_policies(new, old);
}

/// Of two that are filled in. Every stored template has a `securityContext`, if only an empty one.
pub(super) fn are_stored_alike(sides: &[Value; 2]) -> bool {
    let [mut old, mut new] = sides.clone();
    drop_empty(&mut old);
    drop_empty(&mut new);
    old == new
}

/// Only where the other side has one: when neither does, an apply keeps the stored one whatever the new tag is.
fn fill_in_pull_policies(side: &mut Value, other: &Value) {
    for list in LISTS {
        let others = entries(&other["spec"][list]);
        visit_parents(side, &format!("spec.{list}.*.imagePullPolicy"), &mut |container, field| {
            let is_written = |it: &Value| it["name"] == container["name"] && it[field].is_string();
            if container.is_object() && container[field].is_null() && others.iter().any(is_written)
            {
                let image = container["image"].as_str().unwrap_or_default();
                container[field] = pull_policy(image).into();
            }
        });
    }
}

pub(super) fn pull_policy(image: &str) -> &'static str {
    let name = image.split('@').next().unwrap_or_default();
    match name.rsplit('/').next().and_then(|last| last.split_once(':')) {
        Some((_, "latest")) => "Always",
        None if name == image => "Always",
        _ => "IfNotPresent",
    }
}

pub(super) fn drop_implied(template: &mut Value) {
    for (path, implied) in IMPLIED.iter() {
        visit_parents(template, path, &mut |parent, name| match parent {
            Value::Array(items) if name == "*" => items.retain(|item| item != implied),
            Value::Object(fields) if fields.get(name) == Some(implied) => drop(fields.remove(name)),
            _ => {}
        });
    }
    drop_absent(template);
}

/// This comes after the rules, since `EmptyOrAbsent` is there to speak of these.
pub(super) fn drop_empty(template: &mut Value) {
    let of_containers = CONTAINERS.iter().flat_map(|container| {
        ["securityContext", "lifecycle"].map(|field| format!("{container}.{field}"))
    });
    for path in of_containers.chain(["spec.securityContext".into(), "spec.affinity".into()]) {
        visit_parents(template, &path, &mut |parent, name| {
            if let Some(fields) = parent.as_object_mut()
                && fields.get(name) == Some(&json!({}))
            {
                fields.remove(name);
            }
        });
    }
}

use super::*;
use crate::change::actions::ActionKind;
use crate::template::{Features, RESTARTED_AT, Template};

const LIMIT: &str = "spec.containers[app].resources.limits.memory";

fn field(path: &str) -> Value {
    json!({"fieldRef": {"fieldPath": path}})
}

fn new_app() -> (&'static str, Value) {
    new_images().remove(0)
}

/// The app mounts a volume whose file `it` has `source`.
fn file(mut source: Value, sub_path: Option<&str>) -> [(&'static str, Value); 2] {
    source["path"] = "it".into();
    let volume =
        json!({"name": "info", "projected": {"sources": [{"downwardAPI": {"items": [source]}}]}});
    [
        ("/spec", json!({"volumes": [volume]})),
        (APP, json!({"volumeMounts": [{"name": "info", "subPath": sub_path}]})),
    ]
}

fn warnings(setup: &[(&str, Value)], edits: &[(&str, Value)]) -> Vec<String> {
    change(setup, edits).warnings(&Template::new(edited(edited(base(), setup), edits)))
}

#[test]
fn a_memory_backed_volume_would_keep_its_size() {
    let volume = |size: Option<&str>| {
        [(
            "/spec",
            json!({"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}}]}),
        )]
    };
    for (size, to) in
        [(None, "1Gi"), (None, "100Mi"), (Some("512Mi"), "1Gi"), (Some("120Mi"), "100Mi")]
    {
        assert_recreates(
            change(&volume(size), &[limit(to)]),
            LIMIT,
            "\"shm\" would keep its old size",
        );
    }
    assert_eq!(change(&volume(Some("128Mi")), &[limit("1Gi")]).mode(), ChangeMode::InPlace);
    let request = (APP, json!({"resources": {"requests": {"memory": "100Mi"}}}));
    assert_eq!(change(&volume(None), &[request, new_app()]).mode(), ChangeMode::InPlace);
}

#[test]
fn a_reader_of_its_controllers_labels_is_replaced_although_it_restarts() {
    for label in ["pod-template-hash", "controller-revision-hash", "pod-template-generation"] {
        let (source, path) =
            (field(&format!("metadata.labels['{label}']")), format!("metadata.labels[{label}]"));
        let env = [(APP, json!({"env": [{"name": "IT", "valueFrom": source}]}))];
        assert_recreates(change(&env, &[new_app()]), &path, "\"app\" reads it");
        assert_recreates(change(&env, &[limit("1Gi")]), &path, "\"app\" reads it");
        assert_eq!(change(&env, &[]), Change::default());
        assert_recreates(
            change(&file(source.clone(), Some("it")), &[new_app()]),
            &path,
            "reads it",
        );
        assert_eq!(
            change(&file(source.clone(), Some("other")), &[new_app()]).mode(),
            ChangeMode::InPlace
        );
        let [warning] = &warnings(&file(source, None), &[new_app()])[..] else { panic!("{label}") };
        assert!(warning.contains(label), "{warning}");
    }
    let all = |sub_path| change(&file(field("metadata.labels"), sub_path), &[new_app()]).mode();
    assert_eq!((all(Some("it")), all(None)), (ChangeMode::Recreate, ChangeMode::InPlace));
}

#[test]
fn a_restart_stays_a_restart_for_such_a_reader() {
    let env = [(
        APP,
        json!({"env": [{"name": "IT", "valueFrom": field("metadata.labels['pod-template-hash']")}]}),
    )];
    assert!(
        change(&env, &[("/metadata/annotations", json!({RESTARTED_AT: "now"}))])
            .is_restart_request()
    );
}

#[test]
fn a_file_by_sub_path_is_fresh_only_after_a_restart() {
    let cases = [
        (
            field("metadata.labels['version']"),
            ("/metadata/labels", json!({"version": "2"})),
            "metadata.labels[version]",
        ),
        (
            json!({"resourceFieldRef": {"containerName": "app", "resource": "limits.memory"}}),
            limit("1Gi"),
            LIMIT,
        ),
    ];
    for (source, edit, path) in cases {
        let [by_sub_path, whole] = [Some("it"), None]
            .map(|sub_path| [&file(source.clone(), sub_path)[..], &[resizes_live()]].concat());
        let edits = [edit, new_app()];
        assert_recreates(change(&by_sub_path, &edits[..1]), path, "does not restart");
        assert_eq!(change(&whole, &edits[..1]).mode(), ChangeMode::InPlace);
        for setup in [by_sub_path, whole] {
            let change = change(&setup, &edits);
            assert!(
                change.mode() == ChangeMode::InPlace && change.is_shown_in_a_volume,
                "{change:?}"
            );
        }
    }
}

#[test]
fn an_init_container_reads_a_file_only_once() {
    let [volume, (_, mount)] = file(field("metadata.labels['version']"), None);
    let edits = [("/metadata/labels", json!({"version": "2"})), new_app()];
    assert_recreates(
        change(&[volume, (SETUP, mount)], &edits),
        "metadata.labels[version]",
        "\"setup\" reads it",
    );
}

#[test]
fn no_rule_moves_an_annotation_that_the_network_plugin_reads_in_place() {
    let key = "kubernetes.io/egress-bandwidth";
    let new = edited(base(), &[("/metadata/annotations", json!({key: "1M"}))]);
    let rules = json!([{"field": "metadata.annotations", "treatAs": "InPlace"}]);
    let change = compare(&base(), &new, rules, Features::default());
    assert_recreates(change, &format!("metadata.annotations[{key}]"), "only when a pod is created");
}

#[test]
fn an_anti_affinity_to_other_revisions_would_turn_against_its_own() {
    let mode = |keys: &str| {
        let terms = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{keys: ["pod-template-hash"]}]});
        change(&[("/spec", json!({"affinity": {"podAntiAffinity": terms}}))], &[new_app()]).mode()
    };
    assert_eq!(
        (mode("mismatchLabelKeys"), mode("matchLabelKeys")),
        (ChangeMode::Recreate, ChangeMode::InPlace)
    );
}

#[test]
fn a_new_limit_restarts_its_container_unless_that_is_written_to_be_needless() {
    let policy = |resource, it| {
        [(APP, json!({"resizePolicy": [{"resourceName": resource, "restartPolicy": it}]}))]
    };
    let actions = |setup: &[(&str, Value)], edits: &[(&str, Value)]| {
        Vec::from_iter(change(setup, edits).actions().iter().map(|it| it.kind))
    };
    let (resize, restart) = (ActionKind::Resize, ActionKind::Restart);
    let cpu = |bound: &str| (APP, json!({"resources": {bound: {"cpu": "1"}}}));
    assert_eq!(actions(&[], &[limit("100Mi")]), [resize, restart]);
    assert_eq!(actions(&[], &[cpu("limits")]), [resize, restart]);
    assert_eq!(actions(&policy("cpu", "NotRequired"), &[limit("1Gi")]), [resize, restart]);
    assert_eq!(actions(&[], &[limit("1Gi"), new_app()]), [resize, ActionKind::Image]);

    assert_eq!(actions(&[], &[cpu("requests")]), [resize]);
    assert_eq!(actions(&policy("memory", "NotRequired"), &[limit("1Gi")]), [resize]);
    let [written] = policy("memory", "NotRequired");
    assert_eq!(actions(&[], &[limit("1Gi"), written]), [resize]);
    // The kubelet's restart serves for both limits.
    let by_kubelet = change(&policy("memory", "RestartContainer"), &[limit("1Gi"), cpu("limits")]);
    assert!(!by_kubelet.resize_restarts.is_empty() && by_kubelet.rereads.is_empty());
}

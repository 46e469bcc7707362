use super::*;
use crate::template::Features;

fn app(fields: Value) -> (&'static str, Value) {
    (APP, fields)
}

#[test]
fn a_default_that_is_written_out_is_no_difference() {
    let bare = [app(json!({
        "ports": [{"containerPort": 80}],
        "readinessProbe": {"httpGet": {"port": 80}},
        "env": [{"name": "EMPTY"}, {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "volumeMounts": [{"name": "config", "mountPath": "/etc"}],
    }))];
    let probe = json!({
        "httpGet": {"port": 80, "path": "/", "scheme": "HTTP"},
        "initialDelaySeconds": 0, "timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3,
    });
    let field = json!({"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}});
    let written = [
        app(json!({"ports": [{"containerPort": 80, "protocol": "TCP"}]})),
        app(json!({"readinessProbe": probe})),
        app(json!({"env": [{"name": "EMPTY", "value": ""}, {"name": "POD", "valueFrom": field}]})),
        app(json!({"volumeMounts": [{"name": "config", "mountPath": "/etc", "readOnly": false}]})),
        app(json!({"imagePullPolicy": "IfNotPresent", "terminationMessagePolicy": "File"})),
        app(json!({"securityContext": {"privileged": false}})),
        app(json!({"resizePolicy": [{"resourceName": "cpu", "restartPolicy": "NotRequired"}]})),
        ("/spec/volumes/0", json!({"configMap": {"defaultMode": 420}})),
        (
            "/spec",
            json!({"restartPolicy": "Always", "terminationGracePeriodSeconds": 30, "securityContext": {}}),
        ),
        (
            "/spec",
            json!({"serviceAccount": "default", "enableServiceLinks": true, "hostNetwork": false}),
        ),
    ];
    for edit in written {
        let old = edited(base(), &bare);
        let new = edited(old.clone(), std::slice::from_ref(&edit));
        for (from, to) in [(&old, &new), (&new, &old)] {
            assert_eq!(
                compare(from, to, json!([]), Features::default()),
                Change::default(),
                "{edit:?}"
            );
        }
    }
}

#[test]
fn any_other_value_is_a_difference() {
    let bare = [app(
        json!({"ports": [{"containerPort": 80}], "readinessProbe": {"tcpSocket": {"port": 80}}}),
    )];
    let cases = [
        (
            app(json!({"ports": [{"containerPort": 80, "protocol": "UDP"}]})),
            "spec.containers[app].ports",
        ),
        (
            app(json!({"readinessProbe": {"failureThreshold": 4}})),
            "spec.containers[app].readinessProbe.failureThreshold",
        ),
        (app(json!({"imagePullPolicy": "Always"})), "spec.containers[app].imagePullPolicy"),
        (("/spec", json!({"enableServiceLinks": false})), "spec.enableServiceLinks"),
        (("/spec", json!({"serviceAccount": "other"})), "spec.serviceAccountName"),
    ];
    for (edit, path) in cases {
        assert_recreates(change(&bare, &[edit]), path, "");
    }
}

#[test]
fn the_default_pull_policy_goes_by_the_tag() {
    let defaults = [
        ("app", "Always"),
        ("registry:5000/app", "Always"),
        ("app:latest", "Always"),
        ("app:latest@sha256:1", "Always"),
        ("app@sha256:1", "IfNotPresent"),
        ("registry:5000/app:2", "IfNotPresent"),
    ];
    for (image, policy) in defaults {
        let written =
            change(&[app(json!({"image": image}))], &[app(json!({"imagePullPolicy": policy}))]);
        assert_eq!(written.mode(), ChangeMode::Unchanged, "{image}");
    }
    assert_eq!(change(&[], &[app(json!({"image": "app:latest"}))]).mode(), ChangeMode::InPlace);
}

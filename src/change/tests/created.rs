use super::*;
use crate::{
    api::{QosClass, marks},
    template::{Features, Template},
};

/// Takes a template, and a number that differs for each request.
type Injector = fn(&Value, u32) -> Vec<(&'static str, Value)>;

fn create(template: &Value, request: u32, inject: Injector) -> Created {
    let token = format!("kube-api-access-{request}");
    let mut pod = edited(template.clone(), &[(APP, json!({"volumeMounts": [{"name": token}]}))]);
    pod["spec"]["volumes"].as_array_mut().unwrap().push(json!({"name": token, "projected": {}}));
    pod["metadata"]["name"] = format!("web-{request}").into();
    Created::new(&edited(pod, &inject(template, request)))
}

/// Before and after the noise is taken out.
fn found(edits: &[(&str, Value)], inject: Injector) -> [Vec<String>; 2] {
    let (change, target) = (change(&[], edits), edited(base(), edits));
    assert_eq!(change.mode(), ChangeMode::InPlace);
    let (old, new) = (create(&base(), 1, inject), create(&target, 2, inject));
    let all = old.differences(&new, &change, &Template::new(target));
    let real = old.without_noise(&create(&base(), 3, inject), all.clone());
    [all, real].map(|found| found.iter().map(ToString::to_string).collect())
}

fn image(template: &Value) -> &str {
    template["spec"]["containers"][0]["image"].as_str().unwrap()
}

fn version() -> (&'static str, Value) {
    ("/metadata/labels", json!({"version": "2"}))
}

#[test]
fn the_change_itself_a_mirror_and_pitstops_marks_need_no_second_look() {
    let edits = [new_images(), vec![limit("1Gi"), version()]].concat();
    let inject: Injector = |template, request| {
        // Pitstop's own webhook fails open for one of the two.
        let gates = (request == 1).then(|| json!([{"conditionType": marks::GATE}]));
        vec![
            (APP, json!({"image": format!("mirror/{}", image(template))})),
            ("/metadata/labels", json!({marks::GATED: gates.as_ref().map(|_| "true")})),
            ("/spec", json!({"readinessGates": gates})),
        ]
    };
    assert_eq!(found(&edits, inject)[0], [""; 0]);
}

#[test]
fn a_value_that_is_derived_from_the_image_is_named_and_never_quoted() {
    let inject: Injector = |template, request| {
        let env = json!([{"name": "VERSION", "value": image(template)}, {"name": "NOW", "value": request.to_string()}]);
        vec![(APP, json!({"env": env}))]
    };
    assert_eq!(
        found(&new_images(), inject)[1],
        ["spec.containers[app].env[VERSION].value changes"]
    );
}

#[test]
fn random_values_and_names_are_noise() {
    let inject: Injector = |_, request| {
        let env = json!([{"name": format!("ID_{request}")}, {"name": "NOW", "value": request.to_string()}]);
        vec![
            (APP, json!({"env": env})),
            ("/metadata/annotations", json!({"at": request.to_string()})),
        ]
    };
    let [all, real] = found(&new_images(), inject);
    assert_eq!((all.len(), real.len()), (4, 0), "{real:?}");
}

#[test]
fn an_injected_container_may_come_with_a_label_or_read_it() {
    fn with(template: &Value, container: Value) -> Vec<(&'static str, Value)> {
        vec![("/spec", json!({"containers": [template["spec"]["containers"][0], container]}))]
    }
    let comes: Injector = |template, _| match template["metadata"]["labels"]["version"].as_str() {
        Some("2") => with(template, json!({"name": "mesh"})),
        _ => vec![("/spec", json!({"containers": template["spec"]["containers"]}))],
    };
    assert_eq!(found(&[version()], comes)[1], ["spec.containers[mesh] is added"]);
    let reads: Injector = |template, _| {
        let source = json!({"fieldRef": {"fieldPath": "metadata.labels['version']"}});
        with(template, json!({"name": "mesh", "env": [{"name": "IT", "valueFrom": source}]}))
    };
    let stale =
        "metadata.labels[version] changes, and container \"mesh\" reads it but does not restart";
    assert_eq!(found(&[version()], reads)[1], [stale]);
}

#[test]
fn a_resize_must_end_where_a_new_pod_would() {
    let derived: Injector = |template, _| {
        let memory = &template["spec"]["containers"][0]["resources"]["limits"]["memory"];
        vec![(PROXY, json!({"resources": {"limits": {"memory": memory}}}))]
    };
    assert_eq!(
        found(&[limit("1Gi")], derived)[1],
        ["spec.initContainers[proxy].resources.limits.memory changes"]
    );
    let capped: Injector = |template, _| {
        let is_large = template["spec"]["containers"][0]["resources"]["limits"]["memory"] == "1Gi";
        Vec::from_iter(is_large.then(|| limit("512Mi")))
    };
    assert_eq!(
        found(&[limit("1Gi")], capped)[1],
        ["spec.containers[app].resources.limits.memory changes"]
    );
}

#[test]
fn an_injected_memory_volume_counts_only_where_the_workload_mounts_it() {
    fn mounted_by(container: &'static str) -> Vec<(&'static str, Value)> {
        let volumes = json!([{"name": "shm", "emptyDir": {"medium": "Memory"}}]);
        vec![
            ("/spec", json!({"volumes": volumes})),
            (container, json!({"volumeMounts": [{"name": "shm"}]})),
        ]
    }
    assert!(
        found(&[limit("1Gi")], |_, _| mounted_by(APP))[1][0].contains("would keep its old size")
    );
    let own: Injector = |_, _| [mounted_by(SETUP), vec![(SETUP, json!({"name": "mesh"}))]].concat();
    assert_eq!(found(&[limit("1Gi")], own)[1], [""; 0]);
}

#[test]
fn an_annotation_that_a_patch_brings_along_is_kept_right() {
    let inject: Injector =
        |template, _| vec![("/metadata/annotations", json!({"verified": image(template)}))];
    let target = edited(base(), &new_images());
    let (old, new) = (create(&base(), 1, inject), create(&target, 2, inject));
    let found = old.differences(&new, &change(&[], &new_images()), &Template::new(target.clone()));
    assert_eq!(found[0].path, "metadata.annotations[verified]");
    assert_eq!(new.left_in(&old, found.clone()), found);
    assert_eq!(new.left_in(&create(&target, 3, inject), found), []);
}

#[test]
fn the_outcome_of_a_change_leaves_out_only_what_is_silent() {
    for_random_pairs(|_, old, new| {
        let change = compare(&old, &new, lenient_rules(), Features::default());
        if change.mode() != ChangeMode::Recreate {
            let outcome = change.outcome(&Template::new(old), &Template::new(new.clone()));
            let rest = compare(outcome.json(), &new, lenient_rules(), Features::default());
            assert_eq!(rest, Change { silent: change.silent, ..Change::default() });
        }
    });
}

#[test]
fn a_created_pod_shows_its_pull_secrets_and_its_class() {
    let pod = json!({"spec": {"imagePullSecrets": [{"name": "registry"}]}, "status": {"qosClass": "Guaranteed"}});
    let pod = Created::new(&pod);
    assert_eq!(
        (pod.pull_secrets(), pod.qos_class),
        (vec!["registry".into()], Some(QosClass::Guaranteed))
    );
    for odd in [
        json!(null),
        json!({"metadata": [], "spec": 1}),
        json!({"spec": {"containers": [1], "volumes": [1]}}),
    ] {
        assert_eq!(Created::new(&odd).pull_secrets(), [""; 0]);
    }
}

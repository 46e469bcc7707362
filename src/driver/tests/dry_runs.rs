//! What the driver learns from dry runs, and what it then leaves undone.

use std::sync::Arc;

use serde_json::{Value, json};

use super::mock::{Admission, Cluster, NAMESPACE};
use crate::{
    api::{ConfigMapState, Creation, Preview, Rights},
    change::classify,
    driver::{config_maps, error::ApplyError, pod_write::write_pod, preview::preview},
    rollout::{PodEdit, PodWrite},
    snapshot::RefusalKind,
    template::{Features, Template},
    view::{Pod, Revision},
};

fn template(image: &str) -> Value {
    json!({"spec": {"containers": [{"name": "app", "image": image}, {"name": "logs", "image": "logs:1"}]}})
}

fn is_new(pod: &Value) -> bool {
    pod["spec"]["containers"][0]["image"] == "app:2"
}

fn running_pod(admission: Admission) -> (Arc<Cluster>, Pod) {
    let cluster = Arc::new(Cluster::default());
    cluster.admit_by(admission);
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": template("app:1")["spec"]});
    let pod = serde_json::from_value(cluster.put(pod)).unwrap();
    (cluster, pod)
}

async fn preview_of(target: Value, rules: Value, admission: Admission) -> Preview {
    let (cluster, pod) = running_pod(admission);
    preview_in(&cluster, &pod, target, rules).await
}

async fn preview_in(cluster: &Arc<Cluster>, pod: &Pod, target: Value, rules: Value) -> Preview {
    let revision = json!({"metadata": {"name": "b"}, "data": {"spec": {"template": target}}});
    let (old, target): (_, Revision) =
        (Template::new(template("app:1")), serde_json::from_value(revision).unwrap());
    let rules: Vec<_> = serde_json::from_value(rules).unwrap();
    let change = classify(&old, &target.template, &rules, Features::default());
    preview(&cluster.client(), pod, &old, &target, &change, Rights::ALL).await.unwrap()
}

async fn preview_under(admission: Admission) -> Preview {
    preview_of(template("app:2"), json!([]), admission).await
}

#[tokio::test]
async fn a_preview_names_what_an_injector_derives_and_not_what_it_draws() {
    let preview = preview_under(|mut pod| {
        let app = &mut pod["spec"]["containers"][0];
        app["env"] = json!([{"name": "IMAGE", "value": app["image"]}, {"name": "NONCE", "value": fastrand::u64(..).to_string()}]);
        pod["spec"]["imagePullSecrets"] = json!([{"name": "key"}]);
        Ok(pod)
    });
    let Preview { target, old, new, differences, pull_secrets, .. } = preview.await;
    assert_eq!((&*target, old, new), ("b", Creation::Accepted, Creation::Accepted));
    assert_eq!(differences, ["spec.containers[app].env[IMAGE].value changes"]);
    assert_eq!(pull_secrets, ["key"]);
}

#[tokio::test]
async fn a_preview_has_the_config_maps_that_an_injected_container_reads_at_its_start() {
    let preview = preview_under(|mut pod| {
        let mounts = json!([{"name": "root", "mountPath": "/root"}]);
        let agent = json!({"name": "agent", "envFrom": [{"configMapRef": {"name": "agent"}}], "volumeMounts": mounts});
        pod["spec"]["containers"].as_array_mut().unwrap().push(agent);
        pod["spec"]["volumes"] = json!([{"name": "root", "configMap": {"name": "root"}}]);
        Ok(pod)
    });
    let seen = preview.await.config_maps.into_iter().map(|it| (it.name, it.read_once_by));
    assert_eq!(Vec::from_iter(seen), [("agent".into(), ["agent".into()].into())]);
}

#[tokio::test]
async fn a_preview_is_made_whatever_the_api_server_answers() {
    use Creation::{Accepted, Refused, Unavailable, Unknown};
    let cases: [(Admission, _, _); 5] = [
        (
            |pod| if is_new(&pod) { Err((403, "unsigned")) } else { Ok(pod) },
            (Accepted, Refused),
            "unsigned",
        ),
        (
            |pod| if is_new(&pod) { Ok(pod) } else { Err((403, "unsigned")) },
            (Refused, Accepted),
            "",
        ),
        (
            |pod| if is_new(&pod) { Ok(pod) } else { Err((500, "down")) },
            (Unavailable, Unavailable),
            "down",
        ),
        (|_| Err((500, "down")), (Unavailable, Unavailable), "down"),
        (|_| Err((403, "exceeded quota")), (Unknown, Unknown), "exceeded quota"),
    ];
    for (admission, creations, message) in cases {
        let preview = preview_under(admission).await;
        assert_eq!(((preview.old, preview.new), &*preview.message), (creations, message));
    }
}

async fn preview_at_quota(status: Value, admission: Admission) -> Preview {
    let (cluster, pod) = running_pod(admission);
    cluster.fill_quota(status);
    preview_in(&cluster, &pod, template("app:2"), json!([])).await
}

#[tokio::test]
async fn a_full_quota_hides_neither_the_pods_nor_another_refusal() {
    let full = json!({"hard": {"pods": "1"}, "used": {"pods": "1"}});
    let preview = preview_at_quota(full.clone(), |mut pod| {
        let app = &mut pod["spec"]["containers"][0];
        app["env"] = json!([{"name": "IMAGE", "value": app["image"]}]);
        pod["spec"]["imagePullSecrets"] = json!([{"name": "key"}]);
        Ok(pod)
    });
    let Preview { old, new, message, past_quota, differences, pull_secrets, .. } = preview.await;
    assert_eq!((old, new, past_quota), (Creation::Unknown, Creation::Unknown, true));
    assert!(message.starts_with("exceeded quota"), "{message}");
    assert_eq!(differences, ["spec.containers[app].env[IMAGE].value changes"]);
    assert_eq!(pull_secrets, ["key"]);

    let bans_new: Admission = |pod| if is_new(&pod) { Err((403, "unsigned")) } else { Ok(pod) };
    let preview = preview_at_quota(full.clone(), bans_new).await;
    assert_eq!((preview.new, preview.past_quota), (Creation::Refused, false));
    let bans_old: Admission = |pod| if is_new(&pod) { Ok(pod) } else { Err((403, "unsigned")) };
    let preview = preview_at_quota(full, bans_old).await;
    assert_eq!((preview.old, preview.past_quota), (Creation::Refused, false));
}

#[tokio::test]
async fn a_quota_that_is_exceeded_already_allows_no_successor() {
    let cases = [
        ("requests.nvidia.com/gpu", "1", "1", true),
        ("requests.nvidia.com/gpu", "1", "2", false),
        ("requests.memory", "1Gi", "1024Mi", true),
        ("limits.cpu", "1", "1100m", false),
        ("count/pods", "0", "1", false),
        ("secrets", "1", "2", true),
        ("requests.storage", "1Gi", "2Gi", true),
    ];
    for (resource, hard, used, allows) in cases {
        let status = json!({"hard": {resource: hard}, "used": {resource: used}});
        assert_eq!(preview_at_quota(status, Ok).await.past_quota, allows, "{resource} {used}");
    }
}

#[tokio::test]
async fn the_config_maps_that_a_pod_needs_are_read_only_with_the_right() {
    use ConfigMapState::{Absent, Immutable, Missing, Mutable, Unread};
    let (cluster, _) = running_pod(Ok);
    let metadata = json!({"creationTimestamp": "2026-01-01T00:00:00Z"});
    for (name, immutable) in [("env", false), ("files", true), ("keys", false)] {
        let object = json!({"metadata": metadata, "immutable": immutable, "data": {"a": ""}});
        cluster.add_config_map(name, object);
    }
    let key = |name, key| json!({"name": "A", "valueFrom": {"configMapKeyRef": {"name": name, "key": key}}});
    let app = json!({
        "name": "app",
        "env": [key("env", "a"), key("keys", "b")],
        "envFrom": [{"configMapRef": {"name": "gone"}}, {"configMapRef": {"name": "spare", "optional": true}}],
        "volumeMounts": [{"name": "all"}, {"name": "odd"}],
    });
    let volumes = json!([
        {"name": "all", "projected": {"sources": [{"configMap": {"name": "files", "items": [{"key": "a"}]}}]}},
        {"name": "odd", "configMap": {"name": "../configmaps/env"}},
        {"name": "unmounted", "configMap": {"name": "unused"}},
    ]);
    let template = Template::new(json!({"spec": {"containers": [app], "volumes": volumes}}));
    let read = async |rights| {
        config_maps::read(
            &cluster.client(),
            NAMESPACE,
            &crate::view::ConfigMapUse::all_in(&template),
            rights,
        )
        .await
        .unwrap()
    };

    let seen = read(Rights::ALL).await;
    assert_eq!(
        Vec::from_iter(seen.iter().map(|it| (&*it.name, it.state))),
        [
            ("../configmaps/env", Missing),
            ("env", Mutable),
            ("files", Immutable),
            ("gone", Missing),
            ("keys", Missing),
            ("spare", Absent)
        ]
    );
    assert_eq!(json!(seen[1].created), metadata["creationTimestamp"]);
    assert_eq!(
        Vec::from_iter(read(Rights::default()).await.iter().map(|it| it.state)),
        [Unread; 6]
    );
}

#[tokio::test]
async fn an_annotation_counts_only_if_a_patch_would_not_bring_it() {
    fn annotate(mut pod: Value) -> Value {
        pod["metadata"]["annotations"]["verified"] = pod["spec"]["containers"][0]["image"].clone();
        pod
    }
    assert_eq!(preview_under(|pod| Ok(annotate(pod))).await.differences, [""; 0]);
    let on_create =
        |pod: Value| Ok(if pod["metadata"]["uid"].is_null() { annotate(pod) } else { pod });
    assert_eq!(
        preview_under(on_create).await.differences,
        ["metadata.annotations[verified] changes"]
    );
}

#[tokio::test]
async fn what_follows_from_a_silent_difference_is_silent() {
    let mut target = template("app:2");
    target["spec"]["priorityClassName"] = "high".into();
    let rules = json!([{"field": "spec.priorityClassName", "treatAs": "Silent"}]);
    let preview = preview_of(target, rules, |mut pod| {
        pod["spec"]["priority"] = u32::from(pod["spec"]["priorityClassName"] == "high").into();
        Ok(pod)
    });
    assert_eq!(preview.await.differences, [""; 0]);
}

async fn refusal(
    cluster: &Arc<Cluster>,
    pod: &Pod,
    write: PodWrite,
) -> Option<(RefusalKind, String)> {
    match write_pod(&cluster.client(), pod, &write).await {
        Ok(_) => None,
        Err(ApplyError::Refused(kind, message)) => Some((kind, message)),
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test]
async fn a_pod_is_deleted_only_if_nothing_speaks_against_its_successor() {
    let cases: [(Admission, _); 4] = [
        (Ok, None),
        (|_| Err((403, "exceeded quota")), None),
        (|_| Err((403, "no")), Some(RefusalKind::Denied)),
        (|_| Err((500, "no")), Some(RefusalKind::Unavailable)),
    ];
    for (admission, kind) in cases {
        let (cluster, pod) = running_pod(admission);
        let write = PodWrite::Replace {
            successor: Some(Template::new(template("app:2"))),
            why: String::new(),
        };
        let expected = kind.map(|kind| (kind, "its successor could not be created: no".into()));
        assert_eq!(refusal(&cluster, &pod, write).await, expected);
        assert_eq!(cluster.get("pods", "web").is_some(), kind.is_some());
    }
}

#[tokio::test]
async fn a_rehearsal_finds_an_image_that_another_webhook_would_change() {
    let (cluster, pod) = running_pod(|mut pod| {
        for container in pod["spec"]["containers"].as_array_mut().unwrap() {
            container["image"] = format!("mirror/{}", container["image"].as_str().unwrap()).into();
        }
        Ok(pod)
    });
    let dry_run_edit = |names: &[&str]| {
        let images = names.iter().map(|name| (name.to_string(), "new".into())).collect();
        let dry_run = Some(PodEdit { images, ..PodEdit::default() });
        PodWrite::Mark { turn: None, gate: Some(crate::rollout::SetGate::Close), dry_run }
    };
    let (kind, message) = refusal(&cluster, &pod, dry_run_edit(&["app"])).await.unwrap();
    assert!(kind == RefusalKind::Impossible && message.contains("\"logs\""), "{message}");
    assert!(cluster.get("pods", "web").unwrap()["status"].is_null());
    assert_eq!(refusal(&cluster, &pod, dry_run_edit(&["app", "logs"])).await, None);
}

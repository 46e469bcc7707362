//! Injection. The model's pods have no volumes, so these tests plan and review on JSON, and play the driver themselves.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    admission::{self, Envelope, Hook, View},
    api::{
        Phase::{Blocked, Complete, Held, Upgrading},
        SidecarStatus, marks,
    },
    rollout::{PodWrite, Write, sidecar},
    simulation::{
        script::Subject,
        script::{Script, and},
    },
    snapshot::{Object, Resource, Server, Snapshot, TrialOutcome, Trials, Tried},
    view::{Kind, Sidecar},
};

struct Cluster {
    snapshot: Snapshot,
    trials: Trials,
    /// How a dry run ends, by namespace and pod.
    dry_run: fn(&str, &Value) -> TrialOutcome,
    now: Timestamp,
}

impl Cluster {
    fn new() -> Self {
        let mut snapshot = Snapshot::default();
        snapshot.server = Some(Server {
            minor: 34,
            serves_resize: true,
            own_namespace: None,
            rights: None,
            providers: None,
            receivers: None,
        });
        let mut this = Self {
            snapshot,
            trials: Trials::new(),
            dry_run: |_, _| TrialOutcome::Accepted,
            now: Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1),
        };
        for name in ["bank", "shop"] {
            this.add(
                Resource::Namespaces,
                json!({"metadata": {"name": name, "labels": {marks::ENABLED: "true"}}}),
            );
        }
        this.add(Resource::Nodes, json!({"metadata": {"name": "node"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
        this
    }

    fn injecting(inject: Value, spec: Value) -> Self {
        let mut this = Self::new();
        assert_eq!(this.apply("logs:1", inject, spec).progress.phase, Some(Complete));
        this
    }

    fn add(&mut self, resource: Resource, json: Value) {
        self.snapshot.insert(Object::read(resource, json).unwrap());
    }

    fn upgrade(&self) -> Option<Arc<Sidecar>> {
        self.snapshot.get(Resource::Sidecars, "", "logs")?.clone().into_sidecar()
    }

    fn apply(&mut self, image: &str, inject: Value, spec: Value) -> SidecarStatus {
        let base = json!({"selector": {"matchLabels": {"app": "web"}}, "containers": [{"name": "logs", "image": image, "inject": inject}]});
        let (generation, status) =
            self.upgrade().map(|it| (it.meta.generation, it.status.clone())).unwrap_or_default();
        let metadata = json!({"name": "logs", "uid": "1", "generation": generation + 1});
        self.add(
            Resource::Sidecars,
            json!({"metadata": metadata, "spec": and(base, spec), "status": status}),
        );
        assert_eq!(self.upgrade().unwrap().violations, []);
        self.settle()
    }

    /// A puller fails only for a typo in an image or a secret.
    fn settle(&mut self) -> SidecarStatus {
        for round in 0..8 {
            let upgrade = self.upgrade().unwrap();
            let mut fleet = self.snapshot.fleet(&upgrade);
            fleet.trials = self.trials.clone();
            let plan = sidecar::plan(&fleet, self.now);
            self.trials.retain(|(_, digest), _| plan.on_trial.contains(digest));
            for trial in plan.trials {
                let outcome = (self.dry_run)(&trial.key.0, &trial.pods[0].with);
                self.trials
                    .insert(trial.key, Tried { version: trial.version, at: self.now, outcome });
            }
            for write in plan.work.writes {
                match write {
                    Write::Pull { pod, name, images, secrets, .. } => {
                        let is_typo = images.values().chain(&secrets).any(|it| it.contains("typo"));
                        let state = if is_typo {
                            json!({"state": {"waiting": {"reason": "ErrImagePull"}}})
                        } else {
                            json!({"imageID": "1"})
                        };
                        let metadata = json!({"name": name, "namespace": pod.meta.namespace, "uid": format!("{round}{}", self.now), "labels": {marks::PULLER: "true"}, "annotations": {marks::PULLS_FOR: "SidecarUpgrade/logs"}});
                        let status =
                            json!({"containerStatuses": [and(json!({"name": "pull-0"}), state)]});
                        self.add(Resource::Pods, json!({"metadata": metadata, "spec": {"nodeName": "node", "containers": [{"name": "pull-0"}]}, "status": status}));
                    }
                    Write::Pod(pod, write) if matches!(*write, PodWrite::Delete) => {
                        self.snapshot.remove(Resource::Pods, &pod.meta.namespace, &pod.meta.name);
                    }
                    _ => {}
                }
            }
            let status = serde_json::from_value(json!(plan.status)).unwrap();
            self.snapshot
                .insert(Object::Sidecar(Sidecar { status, ..Sidecar::clone(&upgrade) }.into()));
        }
        self.upgrade().unwrap().status.clone()
    }

    fn wait(&mut self, minutes: i64) -> SidecarStatus {
        self.now += SignedDuration::from_mins(minutes);
        self.settle()
    }

    /// The pod as the webhook leaves it, which a second call must not change.
    fn create(&self, more: Value) -> Value {
        let admit = |mut pod: Value| {
            let request = json!({"uid": "1", "kind": {"version": "v1", "kind": "Pod"}, "operation": "CREATE", "object": pod});
            let body = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string();
            let request = Envelope::parse(body.as_bytes()).unwrap().request().unwrap();
            let view = View::of(&self.snapshot, Some("pitstop"), self.now);
            let patch = admission::review(Hook::Mutate, &request, &view).or_allow().patch;
            patch.iter().for_each(|it| {
                json_patch::patch(&mut pod, &admission::render(it, &request.action)).unwrap()
            });
            (pod, patch.is_some())
        };
        let metadata =
            json!({"name": "web", "namespace": "shop", "uid": "web", "labels": {"app": "web"}});
        let (pod, _) = admit(and(
            json!({"metadata": metadata, "spec": {"containers": [{"name": "app", "image": "app:1"}]}}),
            more,
        ));
        assert!(!admit(pod.clone()).1);
        pod
    }

    fn new_pods_image(&self, namespace: &str) -> Value {
        self.create(json!({"metadata": {"namespace": namespace}}))["spec"]["containers"][1]["image"]
            .clone()
    }

    /// `logs` is merged into that container's status.
    fn run(&mut self, pod: Value, logs: Value) {
        let running = |name| json!({"name": name, "ready": true, "state": {"running": {"startedAt": Timestamp::UNIX_EPOCH}}});
        let ready = if logs["ready"] == false { "False" } else { "True" };
        let conditions = [("Ready", ready), (marks::GATE, "True")]
            .map(|(it, status)| json!({"type": it, "status": status}));
        let status = json!({"phase": "Running", "conditions": conditions, "containerStatuses": [running("app"), and(running("logs"), logs)]});
        self.add(Resource::Pods, and(pod, json!({"spec": {"nodeName": "node"}, "status": status})));
    }
}

#[track_caller]
fn assert_says(status: &SidecarStatus, phase: crate::api::Phase, text: &str) {
    assert!(
        status.progress.phase == Some(phase) && status.progress.message.contains(text),
        "{status:?}"
    );
}

#[test]
fn a_pod_gets_the_container_with_its_volumes_secrets_and_what_it_shares() {
    let inject = json!({"position": "First", "shareVolumeMounts": true, "copyEnv": [{"container": "app", "names": ["LIMIT", "ABSENT"]}], "volumeMounts": [{"name": "config", "mountPath": "/etc/logs"}]});
    let spec = json!({"volumes": [{"name": "config", "configMap": {"name": "logs"}}], "imagePullSecrets": [{"name": "registry"}]});
    let limit =
        json!({"name": "LIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}});
    let (name, data) = (
        json!({"name": "POD", "value": "web"}),
        json!({"name": "data", "mountPath": "/data", "subPathExpr": "$(POD)"}),
    );
    let mounts = json!([and(data.clone(), json!({"mountPropagation": "Bidirectional"})), {"name": "data", "mountPath": "/etc/logs"}]);
    let app = json!({"name": "app", "image": "app:1", "env": [name, limit, {"name": "OTHER", "value": "1"}], "volumeMounts": mounts});
    let volume = json!({"name": "data", "emptyDir": {}});
    let pod = Cluster::injecting(inject, spec)
        .create(json!({"spec": {"containers": [app], "volumes": [volume]}}));

    let env = json!([
        and(limit, json!({"valueFrom": {"resourceFieldRef": {"containerName": "app"}}})),
        name
    ]);
    let mounts = json!([{"name": "config", "mountPath": "/etc/logs"}, and(data, json!({"mountPropagation": "HostToContainer"}))]);
    assert_eq!(
        pod["spec"]["containers"],
        json!([{"name": "logs", "image": "logs:1", "env": env, "volumeMounts": mounts}, app])
    );
    assert_eq!(
        pod["spec"]["volumes"],
        json!([volume, {"name": "config", "configMap": {"name": "logs", "optional": true}}])
    );
    assert_eq!(pod["spec"]["imagePullSecrets"], json!([{"name": "registry"}]));
    assert_eq!(pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"], "app");
}

#[test]
fn a_jobs_pod_gets_only_a_native_sidecar_and_a_label_opts_out() {
    let job = json!({"spec": {"restartPolicy": "Never"}});
    let (regular, native) = (
        Cluster::injecting(json!({}), json!({})),
        Cluster::injecting(json!({"restartPolicy": "Always"}), json!({})),
    );
    assert_eq!(regular.create(job.clone()), Cluster::new().create(job.clone()));
    let spec = &native.create(job)["spec"];
    assert_eq!(
        spec["initContainers"],
        json!([{"name": "logs", "image": "logs:1", "restartPolicy": "Always"}])
    );
    assert!(spec["readinessGates"].is_null());
    let unwilling = json!({"metadata": {"labels": {marks::INJECT: "false"}}});
    assert_eq!(native.create(unwilling.clone()), Cluster::new().create(unwilling));
}

#[test]
fn a_clash_leaves_the_pod_as_it_is_and_is_reported() {
    let inject = json!({"ports": [{"name": "metrics", "containerPort": 9090}], "volumeMounts": [{"name": "buffer", "mountPath": "/buffer"}, {"name": "data", "mountPath": "/data"}]});
    let mut cluster =
        Cluster::injecting(inject, json!({"volumes": [{"name": "buffer", "emptyDir": {}}]}));
    let [data, buffer] = ["data", "buffer"].map(|name| json!({"name": name, "emptyDir": {}}));
    let with_port = |port| json!({"containers": [{"name": "app", "ports": [port]}]});
    for (spec, why) in [
        (json!({"initContainers": [{"name": "logs"}]}), "an init container \"logs\" of its own"),
        (
            json!({"volumes": [data, {"name": "buffer", "hostPath": {"path": "/"}}]}),
            "another volume \"buffer\"",
        ),
        (json!({"volumes": null}), "no volume \"data\""),
        (with_port(json!({"name": "metrics", "containerPort": 1})), "a port \"metrics\""),
        (with_port(json!({"containerPort": 9090, "protocol": "TCP"})), "a port 9090"),
    ] {
        let own = json!({"spec": and(json!({"volumes": [data]}), spec)});
        let pod = cluster.create(own.clone());
        assert_eq!(pod["spec"], Cluster::new().create(own)["spec"]);
        cluster.run(pod, json!({}));
        assert_says(&cluster.settle(), Complete, why);
    }
    let spec = &cluster.create(json!({"spec": {"volumes": [data, buffer]}}))["spec"];
    assert_eq!(
        (&spec["containers"][1]["name"], &spec["volumes"]),
        (&json!("logs"), &json!([data, buffer]))
    );
}

#[test]
fn a_definition_reaches_pods_only_once_it_is_pulled_and_accepted() {
    let mut cluster = Cluster::new();
    assert_says(&cluster.apply("typo", json!({}), json!({})), Blocked, "cannot pull an image");
    assert!(cluster.new_pods_image("shop").is_null());

    cluster.dry_run = |_, _| TrialOutcome::Unavailable("a webhook is down".into());
    assert_says(&cluster.apply("logs:1", json!({}), json!({})), Upgrading, "a webhook is down");
    assert!(cluster.new_pods_image("shop").is_null());

    cluster.dry_run = |namespace, pod| match pod["spec"]["containers"][1]["workingDir"].is_null()
        || namespace == "bank"
    {
        true => TrialOutcome::Accepted,
        false => TrialOutcome::Refused("no".into()),
    };
    assert_says(&cluster.wait(1), Complete, "");
    let good = cluster.create(json!({}));
    assert_eq!(good["spec"]["containers"][1]["image"], "logs:1");
    for (image, inject, why) in [
        ("typo", json!({}), "cannot pull"),
        ("logs:2", json!({"workingDir": "/"}), "refused in namespace \"shop\": no"),
    ] {
        assert_says(&cluster.apply(image, inject, json!({})), Blocked, why);
        assert_eq!(cluster.create(json!({})), good);
    }
    assert_says(
        &cluster.apply("logs:2", json!({}), json!({"steps": [{"upgrade": 1, "approval": true}]})),
        Complete,
        "",
    );
    assert_eq!(cluster.new_pods_image("shop"), "logs:2");

    cluster.apply("typo", Value::Null, json!({"updateStrategy": {"paused": true}}));
    assert!(cluster.new_pods_image("shop").is_null());
}

#[test]
fn a_namespace_that_refuses_the_container_goes_without_until_it_accepts_it() {
    let mut cluster = Cluster::new();
    cluster.dry_run = |namespace, _| match namespace {
        "bank" => TrialOutcome::Refused("no".into()),
        _ => TrialOutcome::AcceptedIfRestricted("runAsNonRoot".into()),
    };
    assert_says(
        &cluster.apply("logs:1", json!({}), json!({})),
        Complete,
        "namespace \"bank\" are not injected",
    );
    // A new leader has made no dry run yet.
    cluster.trials.clear();
    cluster.dry_run = |_, _| TrialOutcome::Unavailable(String::new());
    cluster.settle();
    assert!(cluster.new_pods_image("bank").is_null() && cluster.new_pods_image("shop").is_null());
    let context = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    assert_eq!(
        cluster.create(json!({"spec": {"securityContext": context}}))["spec"]["containers"][1]["name"],
        "logs"
    );

    cluster.dry_run = |_, _| TrialOutcome::Accepted;
    assert!(cluster.wait(1).withheld.is_empty());
    assert_eq!(cluster.new_pods_image("bank"), "logs:1");
}

#[test]
fn a_container_that_fails_in_a_namespace_is_kept_from_its_next_pods() {
    let mut cluster = Cluster::injecting(json!({}), json!({}));
    let pod = cluster.create(json!({}));
    cluster.run(pod.clone(), json!({"ready": false, "state": {"running": null, "waiting": {"reason": "ImagePullBackOff"}}}));
    assert!(cluster.wait(0).progress.message.contains(
        "not injected, because container \"logs\" of pod \"web\" is in ImagePullBackOff"
    ));
    cluster.wait(20);
    cluster.snapshot.remove(Resource::Pods, "shop", "web");
    cluster.wait(2);
    assert!(cluster.new_pods_image("shop").is_null());
    assert_eq!(cluster.new_pods_image("bank"), "logs:1");
    cluster.run(pod, json!({}));
    cluster.settle();
    assert_eq!(cluster.new_pods_image("shop"), "logs:1");
}

#[test]
fn running_pods_that_lack_the_container_or_a_field_of_it_are_named() {
    let mut cluster = Cluster::new();
    cluster.add(Resource::Workloads(crate::view::Kind::StatefulSet), json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db", "namespace": "shop", "uid": "db"}, "spec": {"template": {}}}));
    let owners = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": true}]);
    cluster.run(
        cluster.create(
            json!({"metadata": {"name": "db-0", "uid": "db-0", "ownerReferences": owners}}),
        ),
        json!({}),
    );
    let status = cluster.apply("logs:1", json!({}), json!({}));
    assert_says(
        &status,
        Complete,
        "\"shop/db-0\": it was created without container \"logs\"; `kubectl -n shop rollout restart statefulset/db`",
    );
    assert_eq!(
        (status.not_injected, status.progress.not_upgradable, status.progress.pods),
        (1, 1, 1)
    );

    cluster.snapshot.remove(Resource::Pods, "shop", "db-0");
    cluster.run(cluster.create(json!({})), json!({}));
    assert_says(&cluster.settle(), Complete, "every matching pod has the containers");
    let status = cluster.apply("logs:2", json!({"command": ["ship"]}), json!({}));
    assert_says(
        &status,
        Complete,
        "spec.containers[logs].command differs, and only a new pod can get that",
    );
    assert_eq!((status.turns.len(), cluster.new_pods_image("shop")), (0, json!("logs:2")));
    assert_eq!(cluster.apply("logs:2", json!({}), json!({})).turns.len(), 1);
}

#[test]
fn a_container_that_never_gets_ready_or_never_starts_is_kept_from_the_next_pods() {
    let mut cluster = Cluster::injecting(json!({}), json!({}));
    let pod = cluster.create(json!({"metadata": {"creationTimestamp": cluster.now}}));
    cluster.add(Resource::Pods, pod.clone());
    assert!(cluster.wait(2).withheld.is_empty());
    assert_says(&cluster.wait(2), Complete, "container \"logs\" of pod \"web\" has not started");

    // That another workload's pod runs it is no help to this one.
    cluster.run(cluster.create(json!({"metadata": {"namespace": "bank"}})), json!({}));
    assert!(cluster.wait(6).withheld.is_empty());
    cluster.run(cluster.create(json!({"metadata": {"name": "other", "uid": "other"}})), json!({}));
    cluster.run(pod, json!({"ready": false}));
    assert_says(&cluster.settle(), Complete, "of pod \"web\" does not become ready");
    assert!(cluster.new_pods_image("shop").is_null());
}

#[test]
fn a_definition_that_no_running_pod_can_take_still_waits_for_approval() {
    let mut cluster = Cluster::injecting(json!({}), json!({}));
    for name in ["one", "two"] {
        cluster.run(cluster.create(json!({"metadata": {"name": name, "uid": name}})), json!({}));
    }
    let steps = json!({"steps": [{"upgrade": 1, "approval": true}]});
    assert_says(&cluster.apply("logs:2", json!({"command": ["ship"]}), steps), Held, "step 1");
    assert_eq!(cluster.new_pods_image("shop"), "logs:1");
    assert_eq!(cluster.apply("logs:2", json!({"position": "First"}), json!({})).turns.len(), 1);
}

#[test]
fn other_pull_secrets_are_tried_before_new_pods_get_them() {
    let secrets = |name| json!({"imagePullSecrets": [{"name": name}]});
    let mut cluster = Cluster::injecting(json!({}), secrets("registry"));
    cluster.run(cluster.create(json!({})), json!({}));
    assert_says(&cluster.apply("logs:1", json!({}), secrets("typo")), Blocked, "cannot pull");
    assert_eq!(cluster.create(json!({}))["spec"]["imagePullSecrets"][0]["name"], "registry");
    assert_says(&cluster.apply("logs:1", json!({}), secrets("mirror")), Complete, "");
}

#[test]
fn one_tenants_failing_pod_keeps_the_container_from_no_other_namespace() {
    let crashing = json!({"ready": false, "state": {"running": null, "waiting": {"reason": "CrashLoopBackOff"}}});
    for image in ["logs:1", "their-own:1"] {
        let mut cluster = Cluster::new();
        for name in ["one", "two"] {
            let containers =
                json!([{"name": "app", "image": "app:1"}, {"name": "logs", "image": image}]);
            let metadata = json!({"name": name, "uid": name});
            cluster.run(
                cluster.create(json!({"metadata": metadata, "spec": {"containers": containers}})),
                crashing.clone(),
            );
        }
        let status = cluster.apply("logs:1", json!({}), json!({}));
        assert_ne!(status.progress.phase, Some(Complete), "{image}");
        assert_eq!(cluster.new_pods_image("bank"), "logs:1", "{image}");
    }
}

#[test]
fn a_pod_gets_the_annotations_that_it_lacks_and_its_empty_dirs_are_safe_to_evict() {
    const SAFE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
    let cluster = Cluster::injecting(
        json!({"volumeMounts": [{"name": "buffer", "mountPath": "/buffer"}]}),
        json!({"volumes": [{"name": "buffer", "emptyDir": {}}], "podAnnotations": {"a": "ours", "b": "ours"}}),
    );
    let annotations = |own: Value| {
        let pod = cluster.create(json!({"metadata": {"annotations": own}}));
        ["a", "b", SAFE].map(|key| pod["metadata"]["annotations"][key].clone())
    };
    assert_eq!(annotations(Value::Null), ["ours", "ours", "buffer"]);
    assert_eq!(annotations(json!({"a": "own", SAFE: "cache"})), ["own", "ours", "cache,buffer"]);
    // The app's own data may be in a volume that the pod had already.
    let own = cluster.create(json!({"spec": {"volumes": [{"name": "buffer", "emptyDir": {}}]}}));
    assert!(own["metadata"]["annotations"][SAFE].is_null());
}

#[test]
fn shared_mounts_have_no_token_and_nothing_of_another_injectors() {
    let mut cluster = Cluster::injecting(json!({"shareVolumeMounts": true}), json!({}));
    let container = |name: &str, volumes: &[&str]| {
        let mounts = Vec::from_iter(volumes.iter().map(|it| json!({"name": it, "mountPath": it})));
        json!({"name": name, "image": "app:1", "volumeMounts": mounts})
    };
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container("app", &["data"])]}});
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
    cluster.add(
        Resource::Workloads(Kind::StatefulSet),
        json!({"metadata": {"name": "web", "namespace": "shop", "uid": "1"}, "spec": spec}),
    );
    let owners = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "uid": "1", "controller": true}]);
    let token = json!({"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}});
    for (other, owner, also) in
        [("linkerd-proxy", Value::Null, "secrets"), ("any-agent", owners.clone(), "data")]
    {
        let containers = [
            container(other, &["identity", "secrets", also]),
            container(
                "app",
                &["data", "token", "secrets", "/var/run/secrets/kubernetes.io/serviceaccount"],
            ),
        ];
        let pod = cluster.create(json!({"metadata": {"ownerReferences": owner}, "spec": {"containers": containers, "volumes": [token]}}));
        assert_eq!(
            pod["spec"]["containers"][2]["volumeMounts"],
            json!([{"name": "data", "mountPath": "data"}]),
            "{other}"
        );
    }

    // The workload's template has since renamed that container.
    let earlier = json!({"metadata": {"ownerReferences": owners}, "spec": {"containers": [container("server", &["data"])]}});
    let mounts = &cluster.create(earlier)["spec"]["containers"][1]["volumeMounts"];
    assert_eq!(*mounts, json!([{"name": "data", "mountPath": "data"}]));
}

#[test]
fn a_container_with_no_request_is_said_to_stop_an_autoscaler() {
    let mut script = Script::start_with(
        Subject::Deployment,
        json!({"template": {"metadata": {"labels": {"mesh": "on"}}}}),
        json!({}),
    );
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let metrics = json!([{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization"}}}]);
    script.apply(json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": {"scaleTargetRef": target, "metrics": metrics}}));
    let upgrade = |script: &Script, resources: Value| {
        script.sidecar_upgrade("", json!({"containers": [{"name": "proxy", "image": "v1", "inject": {}, "resources": resources}]}))
    };
    let words = "no cpu request, which stops HorizontalPodAutoscaler \"shop/web\"";
    script.try_apply(upgrade(&script, json!({"requests": {"memory": "1Gi"}}))).assert_warns(words);
    script.sidecar_says(Complete, words);
    script.apply(upgrade(&script, json!({"limits": {"cpu": "1"}})));
    script.wait("1m");
    assert!(!script.sidecar_says(Complete, "").message.contains(words));
}

//! Custom workloads, under small CRDs of our own. No controller serves them, so the tests write their status.

use kube::api::Patch;
use serde_json::{Value, json};

use crate::lab::{Kind, Lab, and, app_with, image};

cluster_tests![
    each_kind_is_held_lowered_and_given_back,
    a_hold_survives_a_reapply_and_lets_a_rollback_pass,
    opting_out_gives_the_partition_back,
    on_delete_is_left_alone_and_a_bad_strategy_is_refused,
];

const ALPHA: &str = "apps.kruise.io/v1alpha1";
const BETA: &str = "apps.kruise.io/v1beta1";
const HOLD: &str = "pitstop.dev/partition";

pub struct Custom {
    lab: Lab,
    api_version: &'static str,
    kind: &'static str,
}

/// With no conversion webhook to move its partition, a CloneSet can have only one version here.
async fn define(lab: &Lab, api_version: &str, kind: &str) {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group,
        "names": {"kind": kind, "plural": plural},
        "scope": if kind == "SidecarSet" { "Cluster" } else { "Namespaced" },
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
    });
    let metadata = json!({"name": format!("{plural}.{group}")});
    lab.apply(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})).await;
    lab.until("the CRD", async || {
        lab.api(api_version, kind).list(&Default::default()).await.is_ok()
    })
    .await;
}

impl Custom {
    /// Ten pods on v1, under a policy with that strategy.
    async fn start(
        api_version: &'static str,
        kind: &'static str,
        spec: Value,
        strategy: Value,
    ) -> Self {
        let this = Self { lab: Lab::empty(Kind::Deployment).await, api_version, kind };
        define(&this.lab, api_version, kind).await;
        this.apply(spec).await;
        this.report(10, "a").await;
        let spec = json!({"targetRef": {"apiVersion": api_version, "kind": kind}, "drain": null, "updateStrategy": strategy});
        this.lab.apply(this.lab.kind.policy(spec)).await;
        this.phase("Complete").await;
        this
    }

    /// A StatefulSet with a partition of 1 that a paused policy holds at 10.
    pub async fn held() -> Self {
        let own = json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}});
        let this = Self::start(BETA, "StatefulSet", own, json!({"paused": true})).await;
        assert_eq!(this.partition_of(&this.set_image("v2").await), 10);
        this
    }

    /// A held StatefulSet whose pods are never scheduled. The highest `updated` are ready on the new revision.
    pub async fn with_pods(count: usize, updated: usize) -> Lab {
        let this =
            Self::start(BETA, "StatefulSet", json!({}), json!({"partition": count - updated}))
                .await;
        let stored = this.edit(json!({"replicas": count, "updateStrategy": {"rollingUpdate": {"partition": count - updated}}})).await;
        let owner = json!({"apiVersion": BETA, "kind": "StatefulSet", "name": "web", "uid": stored["metadata"]["uid"], "controller": true});
        let lab = &this.lab;
        for ordinal in 0..count {
            let (name, is_new) = (format!("web-{ordinal}"), ordinal >= count - updated);
            let labels = json!({"controller-revision-hash": if is_new { "b" } else { "a" }, "pitstop.dev/ignore": "true"});
            let spec = json!({"schedulerName": "none", "automountServiceAccountToken": false, "containers": [{"name": "app", "image": "app"}]});
            lab.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]}, "spec": spec})).await;
            if is_new {
                lab.set_condition(&name, "Ready", true).await;
            }
        }
        let status = json!({"observedGeneration": stored["metadata"]["generation"], "replicas": count, "readyReplicas": updated, "updatedReplicas": updated, "updatedReadyReplicas": updated, "updateRevision": "b"});
        lab.api(BETA, "StatefulSet")
            .patch_status("web", &Default::default(), &Patch::Merge(json!({"status": status})))
            .await
            .unwrap();
        this.lab
    }

    pub async fn assert_given_back(&self) {
        let stored = self
            .stored_where("the hold to end", |it| it["metadata"]["annotations"][HOLD].is_null())
            .await;
        assert_eq!(self.partition_of(&stored), 1);
    }

    fn manifest(&self, spec: Value) -> String {
        let manifest = Kind::Deployment.manifest(and(json!({"replicas": 10}), spec));
        and(manifest, json!({"apiVersion": self.api_version, "kind": self.kind})).to_string()
    }

    async fn apply(&self, spec: Value) -> crate::lab::Output {
        self.lab
            .kubectl_with("apply --validate=false -f -", &self.manifest(spec))
            .await
            .assert_success()
    }

    /// The object as that very write stored it.
    async fn edit(&self, spec: Value) -> Value {
        let (api, patch) =
            (self.lab.api(self.api_version, self.kind), Patch::Merge(json!({"spec": spec})));
        json!(api.patch("web", &Default::default(), &patch).await.unwrap())
    }

    async fn set_image(&self, tag: &str) -> Value {
        self.edit(app_with(json!({"image": image(tag)}))).await
    }

    /// As the controller would, with so many of the pods on `revision`.
    async fn report(&self, updated: u32, revision: &str) {
        let mut status = match self.kind {
            "DaemonSet" => {
                json!({"desiredNumberScheduled": 10, "currentNumberScheduled": 10, "numberReady": 10, "updatedNumberScheduled": updated})
            }
            _ => {
                json!({"replicas": 10, "readyReplicas": 10, "updatedReplicas": updated, "updateRevision": revision, "currentRevision": if updated == 10 { revision } else { "a" }})
            }
        };
        status["observedGeneration"] =
            self.stored_where("it", |_| true).await["metadata"]["generation"].take();
        let api = self.lab.api(self.api_version, self.kind);
        api.patch_status("web", &Default::default(), &Patch::Merge(json!({"status": status})))
            .await
            .unwrap();
    }

    fn partition_of(&self, object: &Value) -> Value {
        let strategy = &object["spec"]["updateStrategy"];
        (if self.kind == "CloneSet" { strategy } else { &strategy["rollingUpdate"] })["partition"]
            .clone()
    }

    async fn stored_where(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.lab
            .poll(what, async || {
                self.lab.find(self.api_version, self.kind, "web").await.filter(&holds)
            })
            .await
    }

    async fn partition_becomes(&self, wanted: Value) {
        self.stored_where(&format!("partition {wanted}"), |it| self.partition_of(it) == wanted)
            .await;
    }

    async fn steer(&self, strategy: Value) {
        self.lab.amend(json!({"updateStrategy": strategy})).await;
    }

    async fn phase(&self, phase: &str) {
        let policy =
            async || self.lab.find("pitstop.dev/v1alpha1", "UpgradePolicy", "web").await.unwrap();
        self.lab.until(phase, async || policy().await["status"]["phase"] == phase).await;
    }
}

async fn each_kind_is_held_lowered_and_given_back() {
    let kinds = [
        (ALPHA, "CloneSet", json!("100%")),
        (BETA, "StatefulSet", json!(10)),
        (ALPHA, "DaemonSet", json!("100%")),
        ("example.com/v1", "Database", json!(10)),
    ];
    let runs = kinds.map(async |(api_version, kind, all)| {
        let web = Custom::start(api_version, kind, json!({}), json!({"partition": "70%"})).await;
        assert_eq!(web.partition_of(&web.set_image("v2").await), all, "{kind}");
        web.partition_becomes(json!(7)).await;
        web.report(3, "b").await;
        web.phase("Held").await;

        web.steer(json!({"partition": null})).await;
        web.partition_becomes(json!(0)).await;
        web.report(6, "b").await;
        web.steer(json!({"paused": true})).await;
        web.partition_becomes(json!(4)).await;
        web.steer(json!({"paused": false})).await;
        web.partition_becomes(json!(0)).await;

        web.report(10, "b").await;
        let stored =
            web.stored_where("the end", |it| it["metadata"]["annotations"][HOLD].is_null()).await;
        assert_eq!(web.partition_of(&stored), Value::Null, "{kind}");
    });
    futures::future::join_all(runs).await;
}

async fn a_hold_survives_a_reapply_and_lets_a_rollback_pass() {
    let own = json!({"updateStrategy": {"partition": 0}});
    let web = Custom::start(ALPHA, "CloneSet", own.clone(), json!({"paused": true})).await;
    let release = and(own, app_with(json!({"image": image("v2")})));
    for _ in 0..2 {
        web.apply(release.clone()).await.assert_warns("server-side apply will conflict");
        assert_eq!(web.partition_of(&web.stored_where("it", |_| true).await), "100%");
    }
    web.report(0, "b").await;
    assert_eq!(web.partition_of(&web.set_image("v3").await), "100%");
    assert_eq!(web.partition_of(&web.set_image("v1").await), 0);
    web.report(10, "a").await;
    let stored =
        web.stored_where("the end", |it| it["metadata"]["annotations"][HOLD].is_null()).await;
    assert_eq!(web.partition_of(&stored), 0);
}

async fn opting_out_gives_the_partition_back() {
    let (deleted, unlabelled) = tokio::join!(Custom::held(), Custom::held());
    deleted.lab.delete("pitstop.dev/v1alpha1", "UpgradePolicy", "web").await;
    unlabelled.lab.enable(false).await;
    tokio::join!(deleted.assert_given_back(), unlabelled.assert_given_back());
}

async fn on_delete_is_left_alone_and_a_bad_strategy_is_refused() {
    let on_delete = json!({"updateStrategy": {"type": "OnDelete"}});
    let web = Custom::start(BETA, "StatefulSet", on_delete.clone(), json!({"paused": true})).await;
    assert_eq!(web.set_image("v2").await["spec"]["updateStrategy"], on_delete["updateStrategy"]);

    let lab = &web.lab;
    let bad = web.manifest(json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": 2}}}));
    lab.kubectl_with("apply --validate=false -f -", &bad)
        .await
        .assert_refused("spec.updateStrategy.rollingUpdate.maxUnavailable: other than 1 needs");

    define(lab, BETA, "SidecarSet").await;
    let create = async |strategy: Value| {
        let set = json!({"apiVersion": BETA, "kind": "SidecarSet", "metadata": {"name": "x"}, "spec": {"updateStrategy": strategy}});
        lab.kubectl_with("create --validate=false --dry-run=server -f -", &set.to_string()).await
    };
    create(json!({"partition": "3"})).await.assert_refused("spec.updateStrategy.partition");
    create(json!({"maxUnavailable": 0})).await.assert_warns("no ready pod is ever upgraded");
}

//! A namespace with the recorded Deployment, `web`.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    time::{Duration, Instant},
};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, ServiceAccount},
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};

/// The template's own.
pub const OLD_IMAGE: &str = "demo.local/app:v1";
pub const NEW_IMAGE: &str = "demo.local/app:v2";
const PATIENCE: Duration = Duration::from_mins(30);

pub struct Site {
    pub client: Client,
    pub namespace: String,
}

pub async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    poll(what, Duration::from_millis(100), holds).await;
}

/// For a question that is costly to answer.
pub async fn until_slowly(what: &str, holds: impl AsyncFn() -> bool) {
    poll(what, Duration::from_secs(2), holds).await;
}

async fn poll(what: &str, interval: Duration, holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        tokio::time::sleep(interval).await;
    }
}

pub async fn run(program: &str, arguments: &str) -> String {
    let mut command = tokio::process::Command::new(program);
    let output = command.args(arguments.split(' ')).output().await.unwrap();
    assert!(output.status.success(), "{program} {arguments}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub fn template() -> Value {
    let review: Value =
        include_str!("../../tests/vectors/reviews/deployment-update.json").parse().unwrap();
    review["request"]["oldObject"]["spec"]["template"].clone()
}

/// Merges `more` into `base`, where `null` removes.
pub fn and(mut base: Value, more: Value) -> Value {
    json_patch::merge(&mut base, &more);
    base
}

pub fn image_patch(image: &str) -> Value {
    json!({"spec": {"containers": [{"name": "app", "image": image}]}})
}

impl Site {
    pub async fn new(is_enabled: bool) -> Self {
        let client = crate::client::connect(kube::Config::infer().await.unwrap()).unwrap();
        let site = Self { client, namespace: format!("bench-{:08x}", fastrand::u32(..)) };
        let labels = json!({"pitstop.dev/enabled": is_enabled.to_string()});
        site.apply(
            "v1",
            "Namespace",
            json!({"metadata": {"name": site.namespace, "labels": labels}}),
        )
        .await;
        site.apply("v1", "ConfigMap", json!({"metadata": {"name": "web"}})).await;
        let accounts = Api::<ServiceAccount>::namespaced(site.client.clone(), &site.namespace);
        until("the service account", async || accounts.get("default").await.is_ok()).await;
        site
    }

    pub fn api(&self, api_version: &str, kind: &str) -> Api<DynamicObject> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        match kind {
            "Namespace" | "Node" | "MutatingWebhookConfiguration" => {
                Api::all_with(self.client.clone(), &resource)
            }
            _ => Api::namespaced_with(self.client.clone(), &self.namespace, &resource),
        }
    }

    pub fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn pod_uids(&self) -> BTreeSet<String> {
        let pods = self.pods().list_metadata(&ListParams::default().labels("app=web")).await;
        pods.unwrap().into_iter().filter_map(|pod| pod.metadata.uid).collect()
    }

    fn deployments(&self) -> Api<Deployment> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn apply(&self, api_version: &str, kind: &str, mut object: Value) {
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        let (name, params) =
            (object["metadata"]["name"].as_str().unwrap(), PatchParams::apply("bench"));
        self.api(api_version, kind).patch(name, &params, &Patch::Apply(&object)).await.unwrap();
    }

    pub async fn deploy(&self, replicas: usize, budget: usize, template: Value) {
        let spec = json!({
            "replicas": replicas,
            "selector": {"matchLabels": {"app": "web"}},
            "strategy": {"rollingUpdate": {"maxUnavailable": budget, "maxSurge": 0}},
            "template": template,
        });
        self.apply("apps/v1", "Deployment", json!({"metadata": {"name": "web"}, "spec": spec}))
            .await;
        self.rolled_out().await;
    }

    pub async fn govern(&self, spec: Value) {
        let spec = and(
            json!({"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}),
            spec,
        );
        let policy = json!({"metadata": {"name": "web"}, "spec": spec});
        self.apply("pitstop.dev/v1alpha1", "UpgradePolicy", policy).await;
        self.at_rest().await;
    }

    pub async fn at_rest(&self) {
        let ledgers = self.api("pitstop.dev/v1alpha1", "UpgradeLedger");
        until("the ledger to rest", async || {
            let ledgers = ledgers.list(&Default::default()).await.unwrap();
            let mut specs = ledgers.iter().map(|ledger| &ledger.data["spec"]);
            specs.any(|it| it["stance"] == "Rest" && it["nudges"][0].is_null())
        })
        .await;
    }

    /// No pod is on its way out, and no ledger has a rollout.
    pub async fn settled(&self) {
        let ledgers = self.api("pitstop.dev/v1alpha1", "UpgradeLedger");
        until("the release to end", async || {
            let pods = self.pods().list_metadata(&Default::default()).await.unwrap();
            let ledgers = ledgers.list(&Default::default()).await.unwrap();
            pods.iter().all(|it| it.metadata.deletion_timestamp.is_none())
                && ledgers.iter().all(|it| it.data["spec"]["stance"] == "Rest")
        })
        .await;
    }

    /// A Service for the pods of that `app`.
    pub async fn expose(&self, app: &str) -> SocketAddr {
        let spec = json!({"selector": {"app": app}, "ports": [{"port": 8080}]});
        self.apply("v1", "Service", json!({"metadata": {"name": app}, "spec": spec})).await;
        let service = self.api("v1", "Service").get(app).await.unwrap();
        SocketAddr::new(service.data["spec"]["clusterIP"].as_str().unwrap().parse().unwrap(), 8080)
    }

    pub async fn kubectl(&self, arguments: &str) {
        run("kubectl", &format!("-n {} {arguments}", self.namespace)).await;
    }

    pub async fn edit(&self, spec: Value) {
        self.edit_workload("Deployment", spec).await;
    }

    pub async fn edit_workload(&self, kind: &str, spec: Value) {
        let patch = Patch::Strategic(json!({"spec": spec}));
        self.api("apps/v1", kind).patch("web", &Default::default(), &patch).await.unwrap();
    }

    /// What `kubectl rollout status` waits for.
    pub async fn rolled_out(&self) {
        until("the rollout", async || {
            let Deployment { metadata, spec, status } =
                self.deployments().get("web").await.unwrap();
            let (wanted, status) = (spec.unwrap().replicas, status.unwrap());
            let counts = [status.replicas, status.updated_replicas, status.available_replicas];
            status.observed_generation == metadata.generation
                && counts.iter().all(|count| count.or(Some(0)) == wanted)
        })
        .await;
    }

    /// In seconds.
    pub async fn time_a_release(&self, image: &str) -> f64 {
        let began = Instant::now();
        self.edit(json!({"template": image_patch(image)})).await;
        self.rolled_out().await;
        began.elapsed().as_secs_f64()
    }

    /// Waits, so that the next figure is taken on a quiet machine.
    pub async fn remove(self) {
        run("kubectl", &format!("delete namespace {} --timeout=20m", self.namespace)).await;
    }
}

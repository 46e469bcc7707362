//! A namespace with one workload, `web`, and the means to act on it as a user would.

mod beyond;
#[path = "../../../src/cluster/client.rs"]
mod client;
mod history;
pub mod late_watches;
pub mod network;
mod pod;
mod service;
mod shell;
mod sidecar;
pub mod system;
pub mod webhook;
mod workload;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, LogParams, Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::{
    history::History,
    pod::Pod,
    shell::{Output, run},
    sidecar::meshed,
    workload::{Kind, and, app_with, container, image},
};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_mins(5);
pub const SYSTEM: &str = "pitstop-system";

pub struct Lab {
    pub kind: Kind,
    pub namespace: String,
    client: Client,
    history: Arc<Mutex<History>>,
}

impl Lab {
    /// An enabled namespace with nothing in it.
    pub async fn empty(kind: Kind) -> Self {
        let lab = Self::disabled(kind).await;
        lab.enable(true).await;
        lab
    }

    pub async fn disabled(kind: Kind) -> Self {
        let client = client::connect(kube::Config::infer().await.unwrap()).unwrap();
        let namespace = format!("test-{:08x}", fastrand::u32(..));
        println!("namespace {namespace}");
        let lab = Self { kind, namespace, client, history: Arc::default() };
        lab.apply(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": lab.namespace}}),
        )
        .await;
        lab.until("the service account", async || {
            lab.find("v1", "ServiceAccount", "default").await.is_some()
        })
        .await;
        history::record(lab.api("v1", "Pod"), lab.history.clone()).await;
        history::record_stand_ins(
            lab.api("pitstop.dev/v1alpha1", "UpgradeLedger"),
            lab.history.clone(),
        );
        lab
    }

    /// Three ready pods on v1, under a policy.
    pub async fn start(kind: Kind, policy: Value) -> Self {
        Self::start_with(kind, json!({}), policy).await
    }

    /// `spec` is merged into the workload's, and `policy` into the policy's.
    pub async fn start_with(kind: Kind, spec: Value, policy: Value) -> Self {
        let lab = Self::empty(kind).await;
        lab.deploy(spec).await;
        lab.govern(policy).await;
        lab
    }

    pub async fn deploy(&self, spec: Value) {
        self.apply(self.kind.manifest(spec)).await;
        self.rolled_out().await;
    }

    pub async fn govern(&self, policy: Value) {
        self.apply(self.kind.policy(policy)).await;
        self.phase("Complete").await;
        self.forget().await;
    }

    /// Returns once the API server has taken the label up.
    pub async fn enable(&self, enabled: bool) {
        let label =
            json!({"metadata": {"labels": {"pitstop.dev/enabled": enabled.then_some("true")}}});
        self.patch("v1", "Namespace", &self.namespace, label).await.unwrap();
        let gates = async || self.rehearse_pod().await["spec"]["readinessGates"].is_array();
        self.until("the namespace's label to count", async || gates().await == enabled).await;
    }

    /// The pod that a create would store.
    pub async fn rehearse_pod(&self) -> Value {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "rehearsal"}, "spec": {"containers": [container("app", "v1")]}});
        let (params, pod) = (PatchParams::apply("test").dry_run(), Patch::Apply(pod));
        self.api("v1", "Pod").patch("rehearsal", &params, &pod).await.map(|pod| json!(pod)).unwrap()
    }

    pub fn api(&self, api_version: &str, kind: &str) -> Api<DynamicObject> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        if ["Namespace", "Node", "SidecarUpgrade", "SidecarSet", "CustomResourceDefinition"]
            .contains(&kind)
            || group.starts_with("admissionregistration")
        {
            Api::all_with(self.client.clone(), &resource)
        } else {
            Api::namespaced_with(self.client.clone(), &self.namespace, &resource)
        }
    }

    pub async fn apply(&self, object: Value) {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap();
        let api = self.api(text("/apiVersion"), text("/kind"));
        api.patch(
            text("/metadata/name"),
            &PatchParams::apply("test").force(),
            &Patch::Apply(&object),
        )
        .await
        .unwrap();
    }

    pub async fn find(&self, api_version: &str, kind: &str, name: &str) -> Option<Value> {
        self.api(api_version, kind).get_opt(name).await.unwrap().map(|object| json!(object))
    }

    pub async fn list(&self, api_version: &str, kind: &str) -> Vec<Value> {
        self.api(api_version, kind)
            .list(&Default::default())
            .await
            .unwrap()
            .iter()
            .map(|it| json!(it))
            .collect()
    }

    /// A strategic merge, or a plain one for custom resources. The error is the API server's message.
    pub async fn patch(
        &self,
        api_version: &str,
        kind: &str,
        name: &str,
        body: Value,
    ) -> Result<(), String> {
        let patch =
            if api_version.contains('.') { Patch::Merge(body) } else { Patch::Strategic(body) };
        match self.api(api_version, kind).patch(name, &Default::default(), &patch).await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) => Err(status.message),
            Err(error) => panic!("{error}"),
        }
    }

    pub async fn workload(&self) -> Value {
        self.find("apps/v1", self.kind.name(), "web").await.unwrap()
    }

    pub async fn workload_status(&self, count: &str) -> u64 {
        self.workload().await["status"][count].as_u64().unwrap_or(0)
    }

    /// The workload's.
    pub async fn condition(&self, kind: &str) -> Value {
        let conditions = self.workload().await["status"]["conditions"].take();
        conditions.as_array().unwrap().iter().find(|it| it["type"] == kind).unwrap().clone()
    }

    pub async fn edit(&self, spec: Value) {
        self.patch("apps/v1", self.kind.name(), "web", json!({"spec": spec})).await.unwrap();
    }

    /// Merges into the container `app`.
    pub async fn edit_app(&self, mut fields: Value) {
        fields["name"] = "app".into();
        self.edit(json!({"template": {"spec": {"containers": [fields]}}})).await;
    }

    pub async fn set_image(&self, tag: &str) {
        self.edit_app(json!({"image": image(tag)})).await;
    }

    /// Returns once the driver has seen it.
    pub async fn steer(&self, strategy: Value) {
        self.amend(json!({"updateStrategy": strategy})).await;
        self.status_where("the new policy to be seen", |_| true).await;
    }

    /// Merges into the policy's spec.
    pub async fn amend(&self, spec: Value) {
        self.patch("pitstop.dev/v1alpha1", "UpgradePolicy", "web", json!({"spec": spec}))
            .await
            .unwrap();
    }

    /// As the pod's own software would.
    pub async fn set_condition(&self, pod: &str, kind: &str, holds: bool) {
        let condition = json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": jiff::Timestamp::now()});
        let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
        self.api("v1", "Pod").patch_status(pod, &Default::default(), &patch).await.unwrap();
    }

    pub async fn try_pitstop(&self, arguments: &str, input: &str) -> Output {
        run(env!("CARGO_BIN_EXE_pitstop"), &format!("{arguments} -n {}", self.namespace), input)
            .await
    }

    pub async fn pitstop(&self, arguments: &str) -> Output {
        self.try_pitstop(arguments, "").await.assert_success()
    }

    pub async fn patch_pod(&self, name: &str, tag: &str) -> Result<(), String> {
        self.patch(
            "v1",
            "Pod",
            name,
            json!({"spec": {"containers": [{"name": "app", "image": image(tag)}]}}),
        )
        .await
    }

    pub async fn label_pod(&self, name: &str, key: &str, value: &str) {
        self.patch("v1", "Pod", name, json!({"metadata": {"labels": {key: value}}})).await.unwrap();
    }

    pub async fn delete(&self, api_version: &str, kind: &str, name: &str) {
        self.api(api_version, kind).delete(name, &Default::default()).await.unwrap();
    }

    /// The workload's pods that are not on their way out, by name.
    pub async fn pods(&self) -> Vec<Pod> {
        self.list("v1", "Pod").await.into_iter().map(Pod).filter(Pod::is_live_member).collect()
    }

    pub async fn tags(&self) -> Vec<String> {
        let mut tags: Vec<_> = self.pods().await.iter().map(|pod| pod.tag().to_owned()).collect();
        tags.sort();
        tags
    }

    /// Waits for the pods, as the watch shows them, to meet a condition.
    pub async fn pods_where(&self, what: &str, holds: impl Fn(&[Pod]) -> bool) -> Vec<Pod> {
        self.poll(what, async || Some(self.history.lock().current()).filter(|pods| holds(pods)))
            .await
    }

    pub async fn pod_where(&self, what: &str, holds: impl Fn(&Pod) -> bool) -> Pod {
        self.pods_where(what, |pods| pods.iter().any(&holds))
            .await
            .into_iter()
            .find(&holds)
            .unwrap()
    }

    /// Waits until the pods are ready and run exactly these tags, in any order.
    pub async fn running(&self, tags: &[&str]) -> Vec<Pod> {
        self.pods_where(&format!("ready pods on {tags:?}"), |pods| {
            let mut running: Vec<_> = pods.iter().map(Pod::tag).collect();
            running.sort();
            running == tags && pods.iter().all(Pod::is_up)
        })
        .await
    }

    /// What the watch has seen of the workload's own pods since `forget`, up to now.
    pub async fn history(&self) -> History {
        self.history_with_stand_ins().await.without_stand_ins()
    }

    pub async fn history_with_stand_ins(&self) -> History {
        let pods = self.list("v1", "Pod").await;
        self.until("the watch to catch up", async || self.history.lock().has_seen(&pods)).await;
        self.history.lock().clone()
    }

    pub async fn forget(&self) {
        self.history().await;
        self.history.lock().forget();
    }

    /// The policy's status, once it is about the current policy and workload and meets a condition.
    pub async fn status_where(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let generation = self.workload().await["metadata"]["generation"].as_i64();
        self.poll(what, async || {
            let policy = self.find("pitstop.dev/v1alpha1", "UpgradePolicy", "web").await?;
            let status = &policy["status"];
            let is_current = status["observedGeneration"] == policy["metadata"]["generation"]
                && status["workloads"][0]["observedGeneration"].as_i64() >= generation;
            (is_current && holds(status)).then(|| status.clone())
        })
        .await
    }

    pub async fn phase(&self, phase: &str) -> Value {
        self.says(phase, "").await
    }

    pub async fn says(&self, phase: &str, text: &str) -> Value {
        let holds = |status: &Value| {
            status["phase"] == phase && status["message"].as_str().unwrap().contains(text)
        };
        self.status_where(&format!("phase {phase} with {text:?}"), holds).await
    }

    pub async fn events(&self, reason: &str) -> Vec<String> {
        let events =
            self.list("v1", "Event").await.into_iter().filter(|event| event["reason"] == reason);
        events.map(|event| event["message"].as_str().unwrap().to_owned()).collect()
    }

    /// `kubectl rollout status`, and the pods as they are the moment it returns.
    pub async fn rolled_out(&self) -> Vec<Pod> {
        let outcome = self.try_kubectl("rollout status {web} --timeout={patience}").await;
        if !outcome.success {
            self.fail(&format!("kubectl rollout status: {}{}", outcome.stdout, outcome.stderr))
                .await;
        }
        self.pods().await
    }

    /// Asserts that `kubectl rollout status` returns only when every pod runs `tag`, and waits for the last turn to end.
    pub async fn finishes_on(&self, tag: &str) -> Vec<Pod> {
        let pods = self.rolled_out().await;
        self.assert_all_run(tag, &pods).await;
        self.phase("Complete").await;
        pods
    }

    /// A Deployment's stand-in may serve for one that has just restarted, or be on its way out.
    pub async fn assert_all_run(&self, tag: &str, pods: &[Pod]) {
        let wanted = self.workload().await["spec"]["replicas"].as_u64();
        let up = pods.iter().filter(|pod| pod.is_up()).count();
        let is_done = pods.iter().all(|pod| pod.tag() == tag)
            && up >= wanted.map_or(pods.len(), |it| it as usize);
        assert!(is_done, "it returned over {:?}", Vec::from_iter(pods.iter().map(|it| &it.0)));
    }

    /// Like `finishes_on`, and that no pod but a stand-in came or went and at most `budget` were down at once.
    pub async fn finishes_in_place_on(&self, tag: &str, budget: usize) -> History {
        self.finishes_on(tag).await;
        let history = self.history().await;
        history.assert_in_place();
        assert_eq!(self.pods().await.len(), history.current().len(), "a stand-in is left");
        assert!(history.most_down() <= budget, "{} pods were down at once", history.most_down());
        history
    }

    /// `{web}` stands for the workload.
    pub async fn try_kubectl(&self, arguments: &str) -> Output {
        self.kubectl_with(arguments, "").await
    }

    pub async fn kubectl_with(&self, arguments: &str, input: &str) -> Output {
        let arguments = arguments.replace("{web}", &format!("{}/web", self.kind.name()));
        run("kubectl", &format!("-n {} {arguments}", self.namespace), input).await
    }

    pub async fn kubectl(&self, arguments: &str) -> Output {
        self.try_kubectl(arguments).await.assert_success()
    }

    pub async fn exec(&self, pod: &str, script: &str) -> String {
        self.kubectl_with(&format!("exec -i {pod} -c app -- sh"), script)
            .await
            .assert_success()
            .stdout
            .trim()
            .into()
    }

    /// What the script prints in each pod, sorted.
    pub async fn exec_in_all(&self, script: &str) -> Vec<String> {
        let mut printed = Vec::new();
        for pod in self.pods().await {
            printed.push(self.exec(pod.name(), script).await);
        }
        printed.sort();
        printed
    }

    /// What the pod's running `app` has printed.
    pub async fn log(&self, pod: &str) -> String {
        let pods = Api::<k8s_openapi::api::core::v1::Pod>::namespaced(
            self.client.clone(),
            &self.namespace,
        );
        let params = LogParams { container: Some("app".into()), ..LogParams::default() };
        pods.logs(pod, &params).await.unwrap().trim().into()
    }

    pub async fn until(&self, what: &str, holds: impl AsyncFn() -> bool) {
        self.poll(what, async || holds().await.then_some(())).await;
    }

    pub async fn poll<T>(&self, what: &str, attempt: impl AsyncFn() -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(found) = attempt().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(400)).await;
        }
        self.fail(&format!("timed out waiting for {what}")).await
    }

    async fn fail(&self, why: &str) -> ! {
        let state = self
            .try_kubectl(
                "get pods,replicasets,pdb,upgradepolicies,upgradeledgers,sidecarupgrades -o wide",
            )
            .await;
        let events = self.try_kubectl("events --types=Warning").await;
        panic!("{why}\n{}\n{}", state.stdout, events.stdout)
    }
}

impl Drop for Lab {
    /// A failed test leaves its namespace to be looked at.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let arguments = ["delete", "namespace", &self.namespace, "--wait=false"];
            std::process::Command::new("kubectl").args(arguments).output().unwrap();
        }
    }
}

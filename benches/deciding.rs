//! Planning and the gate, with no network. docs/performance.md has the ratios that these are read as.

/// The library exports only `run`, so these modules are compiled in here.
#[path = "../src"]
#[allow(dead_code, unused_imports, clippy::wrong_self_convention)]
mod product {
    pub mod admission;
    pub mod api;
    #[path = "cluster/cache.rs"]
    pub mod cache;
    pub mod change;
    #[path = "cluster/clock.rs"]
    mod clock;
    use clock::now;
    pub mod inject;
    pub mod manifests;
    pub mod rollout;
    pub mod snapshot;
    pub mod strategy;
    pub mod template;
    pub mod validate;
    pub mod view;
}

use std::{
    hint::black_box,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use divan::Bencher;
use jiff::{SignedDuration, Timestamp};
use product::{
    admission, api, cache::Cache, change, inject, manifests, rollout, snapshot, strategy, template,
    validate, view,
};
use serde::Deserialize;
use serde_json::{Value, json};

use self::{
    admission::{Action, Decision, Envelope, Hook, Request, View},
    snapshot::{Object, Resource, Snapshot},
    strategy::{BaseOrder, Wildcards},
    view::{Pod, Policy, SharedValues, WorkloadKey},
};

fn main() {
    divan::main();
}

fn real_pod() -> String {
    let review: Value = include_str!("../tests/vectors/reviews/pod-update.json").parse().unwrap();
    review["request"]["oldObject"].to_string()
}

/// Copies of a real pod, as a cache holds them, which became ready in no particular order.
fn pods(count: usize, zones: usize) -> Vec<Pod> {
    let (original, mut rng) =
        (serde_json::from_str::<Pod>(&real_pod()).unwrap(), fastrand::Rng::with_seed(1));
    let mut values = SharedValues::default();
    let copies = (0..count).map(|index| {
        let mut pod = original.clone();
        (pod.meta.name, pod.meta.uid) = (format!("web-{index:06}"), index.to_string());
        pod.ready_since =
            Some(Timestamp::UNIX_EPOCH + SignedDuration::from_secs(rng.i64(0..1 << 20)));
        let labels = [("zone", rng.usize(..zones)), ("tier", rng.usize(..4))];
        pod.meta.labels.extend(labels.map(|(key, value)| (key.into(), value.to_string().into())));
        values.share(&mut pod);
        pod
    });
    copies.collect()
}

fn weights_and_scatter() -> Value {
    let weights = [0, 1, 2].map(|tier| json!({"weight": 10 * (tier + 1), "matchSelector": {"matchLabels": {"tier": tier.to_string()}}}));
    json!({"priorityStrategy": {"weightPriority": weights}, "scatterStrategy": [{"key": "zone", "value": "*"}]})
}

/// The recorded Deployment, under a policy with that spec.
fn governed(mut spec: Value) -> (Snapshot, WorkloadKey) {
    let files = ["tests/vectors/reviews/state.json".into()];
    let documents = manifests::read::<()>(&files, &mut Vec::new()).unwrap().documents;
    let mut snapshot = manifests::load(documents, "bench", Timestamp::now()).snapshot;
    spec["targetRef"] = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let policy = Policy::deserialize(
        json!({"metadata": {"name": "web", "namespace": "bench"}, "spec": spec}),
    );
    snapshot.insert(Object::Policy(policy.unwrap().into()));
    (snapshot, WorkloadKey::new("bench", "Deployment", "web").unwrap())
}

/// That Deployment, with that many pods and a new image.
fn rollout_of(count: usize) -> (Snapshot, WorkloadKey) {
    let (mut snapshot, key) = governed(json!({"updateStrategy": weights_and_scatter()}));
    snapshot.clear(Resource::Pods, "bench");
    pods(count, 3).into_iter().for_each(|pod| snapshot.insert(Object::Pod(pod.into())));
    let mut workload = Arc::unwrap_or_clone(snapshot.workload(&key).unwrap().clone());
    let mut template = Value::clone(workload.template.json());
    template["spec"]["containers"][0]["image"] = "demo.local/app:next".into();
    workload.template = template::Template::new(template);
    workload.replicas = count;
    snapshot.insert(Object::Workload(workload.into()));
    manifests::add_target(&mut snapshot, &key);
    (snapshot, key)
}

#[divan::bench(args = [100_000], sample_count = 3)]
fn read_pods(bencher: Bencher, count: usize) {
    let json = real_pod();
    bencher.bench(|| {
        (0..count)
            .for_each(|_| drop(black_box(serde_json::from_str::<Pod>(black_box(&json)).unwrap())))
    });
}

#[divan::bench(args = [10_000, 100_000], sample_count = 9)]
fn plan(bencher: Bencher, count: usize) {
    let (snapshot, key) = rollout_of(count);
    let (rollout, now) = (snapshot.rollout(&key).unwrap(), Timestamp::now());
    assert_eq!(rollout::plan(&rollout, now).report.line.order.len(), count);
    bencher.bench(|| rollout::plan(&rollout, now).report.line.order.len());
}

fn order(bencher: Bencher, pods: &[Pod], strategy: Value) {
    let (strategy, all) =
        (api::UpdateStrategy::deserialize(strategy).unwrap(), Vec::from_iter(pods));
    bencher.bench(|| {
        strategy::order(
            &strategy,
            BaseOrder::LeastSettledFirst,
            Wildcards::Expanded,
            &all,
            all.clone(),
        )
    });
}

#[divan::bench(args = [10_000, 100_000], sample_count = 15)]
fn order_by_weights_and_zone(bencher: Bencher, count: usize) {
    order(bencher, &pods(count, 3), weights_and_scatter());
}

#[divan::bench]
fn order_10_000_by_default(bencher: Bencher) {
    order(bencher, &pods(10_000, 1000), json!({}));
}

#[divan::bench]
fn order_10_000_over_1000_values(bencher: Bencher) {
    order(
        bencher,
        &pods(10_000, 1000),
        json!({"scatterStrategy": [{"key": "zone", "value": "*"}]}),
    );
}

/// The cache of a rollout, and a request to upgrade the last pod in its line.
fn out_of_turn(count: usize) -> (Cache, WorkloadKey, Request) {
    let (snapshot, key) = rollout_of(count);
    let plan = rollout::plan(&snapshot.rollout(&key).unwrap(), Timestamp::now());
    let last = snapshot.get(Resource::Pods, "bench", &plan.report.line.order[count - 1].pod);
    let old = last.cloned().and_then(Object::into_pod).unwrap();
    let mut new = Pod::clone(&old);
    new.containers[0].image = "demo.local/app:next".into();
    let action = Action::UpdatePod { old, new: new.into() };
    let cache = Cache::new(snapshot);

    (
        cache,
        key,
        Request { user: "someone".into(), dry_run: false, action, review: Default::default() },
    )
}

fn refuse(bencher: Bencher, cache: &Cache, request: &Request) {
    let decide = || {
        let (state, now) = (cache.read(), Timestamp::now());
        let view = View::of(&state.snapshot, Some("pitstop"), now);
        admission::review(Hook::Validate, request, &view)
    };
    let Decision::Verdict(verdict) = decide() else { panic!("the cache was not enough") };
    assert!(verdict.denial.unwrap().message.contains("in line"));
    bencher.bench(decide);
}

#[divan::bench(args = [100, 10_000], min_time = 2)]
fn refuse_the_last_pod(bencher: Bencher, count: usize) {
    let (cache, _, request) = out_of_turn(count);
    refuse(bencher, &cache, &request);
}

/// Another thread stores a pod every millisecond, and plans again after each hundred.
#[divan::bench(args = [100, 10_000], min_time = 2)]
fn refuse_it_while_events_stream_in(bencher: Bencher, count: usize) {
    let ((cache, key, request), is_done) = (out_of_turn(count), AtomicBool::new(false));
    let events =
        pods(count, 3).into_iter().cycle().take_while(|_| !is_done.load(Ordering::Relaxed));
    thread::scope(|scope| {
        scope.spawn(|| {
            for (number, pod) in events.enumerate() {
                cache.store(Object::Pod(pod.into()));
                if number % 100 == 0 {
                    let rollout = cache.read().snapshot.rollout(&key).unwrap();
                    cache.publish(&key, Some(rollout::plan(&rollout, Timestamp::now()).into()));
                }
                thread::sleep(Duration::from_millis(1));
            }
        });
        refuse(bencher, &cache, &request);
        is_done.store(true, Ordering::Relaxed);
    });
}

fn variables(count: usize, version: &str) -> Value {
    let variable =
        |index| json!({"name": format!("SETTING_{index}"), "value": format!("{version}-{index}")});
    (0..count).map(variable).collect()
}

/// From the review's text to the answer's, where a `Restart` rule covers each of `count` variables.
fn review_values(bencher: Bencher, count: usize, hook: Hook, review: &Value) {
    let rule = json!({"containers": ["app"], "field": "env", "treatAs": "Restart"});
    let (mut snapshot, key) = governed(json!({"changeRules": [rule]}));
    let context = snapshot.context(&key).unwrap();
    let mut template = Value::clone(context.workload.template.json());
    template["spec"]["containers"][0]["env"] = variables(count, "old");
    let template = template::Template::new(template);
    let (mut workload, mut set) = (context.workload, context.revisions[0].clone());
    Arc::make_mut(&mut workload).template = template.clone();
    Arc::make_mut(&mut set).template = template;
    snapshot.insert(Object::Workload(workload));
    snapshot.insert(Object::Revision(set));
    let (now, text) = (Timestamp::now(), review.to_string());
    let view = View::of(&snapshot, Some("pitstop"), now);
    let answer = || {
        let envelope = Envelope::parse(text.as_bytes()).unwrap();
        let request = envelope.request().unwrap();
        let verdict = admission::review(hook, &request, &view).or_allow();
        serde_json::to_string(&envelope.answer(Some(&request), verdict)).unwrap()
    };
    let expected = if hook == Hook::Mutate {
        answer().len() > 100 * count.min(1000)
    } else {
        answer().contains("prepared")
    };
    assert!(expected, "{}", answer());
    bencher.bench(answer);
}

#[divan::bench(args = [100, 1000, 4000], sample_count = 15)]
fn review_a_release_of_variables(bencher: Bencher, count: usize) {
    let mut review: Value =
        include_str!("../tests/vectors/reviews/deployment-update.json").parse().unwrap();
    review["request"]["object"]["spec"] = review["request"]["oldObject"]["spec"].clone();
    for (side, version) in [("oldObject", "old"), ("object", "new")] {
        review["request"][side]["spec"]["template"]["spec"]["containers"][0]["env"] =
            variables(count, version);
    }
    review_values(bencher, count, Hook::Validate, &review);
}

#[divan::bench(args = [100, 1000, 4000], sample_count = 15)]
fn review_a_new_pod_with_variables(bencher: Bencher, count: usize) {
    let mut review: Value =
        include_str!("../tests/vectors/reviews/pod-create.json").parse().unwrap();
    review["request"]["object"]["spec"]["containers"][0]["env"] = variables(count, "old");
    review_values(bencher, count, Hook::Mutate, &review);
}

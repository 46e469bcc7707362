//! Seeded stories, each told with a policy and with none, side by side. Whenever both are at rest, their containers
//! must report the same image, values, limit, configuration and files. `scripts/stories` runs them.

mod story;

use std::{collections::BTreeSet, ops::Range, panic::AssertUnwindSafe, time::Instant};

use futures::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};

use self::story::{CRASH_CODE, Event, Pace, Story, Version};
use crate::lab::{Kind, Lab, Pod};

cluster_tests![on_host_containers_report_the_same_with_a_policy_and_without];

/// A story mostly waits.
const AT_ONCE: usize = 8;

fn seeds() -> Range<u64> {
    let seeds = std::env::var("STORIES").unwrap_or("0..30".into());
    let number = |text: &str| text.parse().expect("STORIES is a seed, or a range such as 0..30");
    match seeds.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&seeds)..number(&seeds) + 1,
    }
}

async fn on_host_containers_report_the_same_with_a_policy_and_without() {
    let told = stream::iter(Vec::from_iter(seeds().map(failure)));
    let outcomes: Vec<_> = told.buffer_unordered(AT_ONCE).collect().await;
    let failed = Vec::from_iter(outcomes.into_iter().flatten());
    for seed in &failed {
        println!("story {seed} was {:#?}", Story::draw(*seed));
    }
    assert!(failed.is_empty(), "these stories failed: {failed:?}");
}

async fn failure(seed: u64) -> Option<u64> {
    AssertUnwindSafe(compare(seed)).catch_unwind().await.err().map(|_| seed)
}

async fn compare(seed: u64) {
    let (story, began) = (Story::draw(seed), Instant::now());
    let (governed, native) = tokio::join!(Lab::empty(story.kind), Lab::disabled(story.kind));
    println!(
        "story {seed} has its policy in {}, and none in {}",
        governed.namespace, native.namespace
    );
    let (with, without) = tokio::join!(
        Run::new(&story, &governed, true).tell(),
        Run::new(&story, &native, false).tell()
    );
    assert_eq!(with, without, "story {seed}, with its policy and without");
    let mut created = Vec::new();
    for lab in [&governed, &native] {
        created.push(lab.history().await.order_of(|_| true).len());
    }
    println!(
        "story {seed} passed in {} s: {} rests, {} pods with its policy and {} without, last {:?}",
        began.elapsed().as_secs(),
        with.len(),
        created[0],
        created[1],
        with[with.len() - 1][0],
    );
}

/// One side of a story.
struct Run<'a> {
    story: &'a Story,
    lab: &'a Lab,
    has_policy: bool,
    replicas: usize,
}

impl<'a> Run<'a> {
    fn new(story: &'a Story, lab: &'a Lab, has_policy: bool) -> Self {
        Self { story, lab, has_policy, replicas: story.replicas }
    }

    /// Returns the containers' reports at each rest.
    async fn tell(mut self) -> Vec<Vec<String>> {
        let (story, lab) = (self.story, self.lab);
        let policy = self.has_policy.then(|| story.kind.policy(story.policy.clone()));
        if let Some(policy) = policy.clone().filter(|_| story.is_policy_first) {
            lab.apply(policy).await;
        }
        self.release(&Version::first()).await;
        lab.until("the first pods", async || self.pods_at_rest().await.is_some()).await;
        if let Some(policy) = policy {
            lab.apply(policy).await;
        }
        let mut reports = vec![self.rest().await];
        for (event, pace) in &story.events {
            self.act(event).await;
            match pace {
                Pace::AtRest => reports.push(self.rest().await),
                Pace::Midway => {
                    lab.until("a first pod", async || {
                        self.counts().await.is_some_and(|it| it.updated > 0)
                    })
                    .await
                }
            }
        }
        reports
    }

    async fn act(&mut self, event: &Event) {
        let lab = self.lab;
        match event {
            Event::Release(version) => self.release(version).await,
            Event::Crash { bad, then } => {
                let earlier = crashes(lab).await;
                self.release(bad).await;
                lab.until("a crash", async || crashes(lab).await != earlier).await;
                if self.has_policy && self.story.policy["onFailure"] == "Rollback" {
                    lab.phase("Blocked").await;
                }
                self.release(then).await;
            }
            Event::Evict => {
                let evict = async || match lab.pods().await.first() {
                    Some(pod) => lab.evict(pod.name()).await,
                    None => false,
                };
                lab.until("an eviction", evict).await;
            }
            Event::Scale(replicas) => {
                self.replicas = *replicas;
                lab.edit(json!({"replicas": replicas})).await;
            }
        }
    }

    /// The ConfigMap first, as Helm does.
    async fn release(&self, version: &Version) {
        let data = json!({"GREETING": version.greeting});
        self.lab.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "data": data})).await;
        self.lab.apply(self.story.manifest(version, self.replicas)).await;
    }

    /// Approves what waits for that, and returns what each container has reported.
    async fn rest(&self) -> Vec<String> {
        let lab = self.lab;
        let at_rest = async || {
            if self.has_policy {
                let status = lab.status_where("a status", |_| true).await;
                if status["message"].as_str()?.contains("waits for approval") {
                    lab.try_pitstop("promote web", "").await;
                }
                (status["phase"] == "Complete").then_some(())?;
            }
            self.pods_at_rest().await
        };
        let mut reports = Vec::new();
        for pod in lab.poll("the workload to be at rest", at_rest).await {
            let report = lab.log(pod.name()).await;
            assert!(report.contains("config="), "{} reports {report:?}", pod.name());
            reports.push(report);
        }
        reports.sort();
        reports
    }

    async fn pods_at_rest(&self) -> Option<Vec<Pod>> {
        let Counts { wanted, updated, all } = self.counts().await?;
        let pods = self.lab.pods().await;
        let are_ready = pods.iter().all(|pod| pod.condition("Ready") == Some(true));
        (wanted > 0 && [updated, all, pods.len() as u64] == [wanted; 3] && are_ready)
            .then_some(pods)
    }

    /// Once the controller has seen the spec.
    async fn counts(&self) -> Option<Counts> {
        let workload = self.lab.workload().await;
        let (status, count) = (&workload["status"], |it: &Value| it.as_u64().unwrap_or(0));
        let [wanted, updated, all] = match self.story.kind {
            Kind::DaemonSet => {
                ["desiredNumberScheduled", "updatedNumberScheduled", "currentNumberScheduled"]
                    .map(|it| &status[it])
            }
            _ => [&workload["spec"]["replicas"], &status["updatedReplicas"], &status["replicas"]],
        }
        .map(count);
        (status["observedGeneration"] == workload["metadata"]["generation"]).then_some(Counts {
            wanted,
            updated,
            all,
        })
    }
}

/// The IDs of the containers that have crashed so far.
async fn crashes(lab: &Lab) -> BTreeSet<String> {
    let history = lab.history_with_stand_ins().await;
    let ends = history
        .states()
        .flat_map(|pod| ["state", "lastState"].map(|it| &pod.status_of("app")[it]["terminated"]));
    ends.filter(|it| it["exitCode"] == CRASH_CODE).map(|it| it["containerID"].to_string()).collect()
}

struct Counts {
    wanted: u64,
    updated: u64,
    all: u64,
}

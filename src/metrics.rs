//! Prometheus metrics. Only the `workload_…` series have objects' names as labels, and those are capped.

use std::{sync::LazyLock, time::Duration};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder, core::Collector, exponential_buckets,
};

use crate::{
    admission::{Hook, Verdict},
    api::{Phase, Progress},
    report::unlisted,
    rollout::Plans,
    snapshot::{Object, Resource, Snapshot},
    view::{Kind, Sidecar},
};

pub static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| Metrics::new().expect("the names are valid and distinct"));

const PHASES: [Phase; 5] =
    [Phase::Complete, Phase::Upgrading, Phase::Held, Phase::Blocked, Phase::Recreating];

/// Each has three series.
const MOST_NAMED: usize = 1000;

pub struct Metrics {
    /// Locked for a scrape, which counts the rollouts afresh.
    registry: Mutex<Registry>,
    reviews: IntCounterVec,
    review_time: HistogramVec,
    late_reviews: IntCounterVec,
    live_reads: IntCounterVec,
    rollouts: IntGaugeVec,
    pods: IntGaugeVec,
    workload_phase: IntGaugeVec,
    workload_pods: IntGaugeVec,
    unnamed: IntGauge,
    down_time: Histogram,
    expiry: IntGaugeVec,
    leader: IntGauge,
}

#[derive(Clone, Copy)]
pub enum ReviewResult {
    Allowed,
    Patched,
    Denied,
    /// The request was no review, or was past a limit.
    Rejected,
}

#[derive(Clone, Copy)]
pub enum Certificate {
    Serving,
    Authority,
}

impl From<&Verdict> for ReviewResult {
    fn from(verdict: &Verdict) -> Self {
        match (&verdict.denial, &verdict.patch) {
            (Some(_), _) => Self::Denied,
            (None, Some(_)) => Self::Patched,
            (None, None) => Self::Allowed,
        }
    }
}

fn label(hook: Hook) -> &'static str {
    if hook == Hook::Validate { "validate" } else { "mutate" }
}

fn added<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: C,
) -> prometheus::Result<C> {
    registry.register(Box::new(collector.clone())).map(|()| collector)
}

impl Metrics {
    fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("pitstop".into()), None)?;
        let counter = |name, help, labels| {
            added(&registry, IntCounterVec::new(Opts::new(name, help), labels)?)
        };
        let gauge =
            |name, help, labels| added(&registry, IntGaugeVec::new(Opts::new(name, help), labels)?);
        let review_time =
            HistogramOpts::new("review_duration_seconds", "Time to answer an admission review.");
        let down_time = HistogramOpts::new(
            "pod_down_seconds",
            "Time from the start of a pod's turn until it was Ready again.",
        );
        let late_reviews = counter(
            "late_reviews_total",
            "Reviews that took so long that the API server may have gone on without them.",
            &["hook"],
        )?;
        // An alert on an increase would miss a series that starts at 1.
        for hook in [Hook::Mutate, Hook::Validate] {
            late_reviews.with_label_values(&[label(hook)]);
        }
        Ok(Self {
            late_reviews,
            reviews: counter(
                "reviews_total",
                "Admission reviews, by result.",
                &["hook", "result"],
            )?,
            live_reads: counter(
                "live_reads_total",
                "Reviews that had to ask the API server.",
                &["result"],
            )?,
            rollouts: gauge(
                "rollouts",
                "Workloads under a policy, and SidecarUpgrades, by phase.",
                &["kind", "phase"],
            )?,
            pods: gauge(
                "rollout_pods",
                "Pods of the rollouts that are not complete.",
                &["kind", "state"],
            )?,
            workload_phase: gauge(
                "workload_phase",
                "1 for the phase that a workload or SidecarUpgrade is in.",
                &["namespace", "kind", "workload", "phase"],
            )?,
            workload_pods: gauge(
                "workload_pods",
                "Its updated and outdated pods.",
                &["namespace", "kind", "workload", "state"],
            )?,
            unnamed: added(
                &registry,
                IntGauge::new(
                    "unnamed_workloads",
                    "Those that are beyond the cap, and have no series of their own.",
                )?,
            )?,
            expiry: gauge(
                "certificate_expiry_timestamp_seconds",
                "When a certificate in use expires.",
                &["certificate"],
            )?,
            review_time: added(
                &registry,
                HistogramVec::new(
                    review_time.buckets(exponential_buckets(0.0001, 3.0, 11)?),
                    &["hook"],
                )?,
            )?,
            down_time: added(
                &registry,
                Histogram::with_opts(down_time.buckets(exponential_buckets(1.0, 2.0, 11)?))?,
            )?,
            leader: added(&registry, IntGauge::new("leader", "1 on the replica that writes.")?)?,
            registry: registry.into(),
        })
    }

    pub fn reviewed(&self, hook: Hook, result: ReviewResult, took: Duration) {
        let hook = label(hook);
        let result = ["allowed", "patched", "denied", "rejected"][result as usize];
        self.reviews.with_label_values(&[hook, result]).inc();
        self.review_time.with_label_values(&[hook]).observe(took.as_secs_f64());
    }

    pub fn ran_late(&self, hook: Hook) {
        self.late_reviews.with_label_values(&[label(hook)]).inc();
    }

    pub fn read_live(&self, succeeded: bool) {
        self.live_reads.with_label_values(&[if succeeded { "ok" } else { "failed" }]).inc();
    }

    pub fn pod_was_down(&self, length: SignedDuration) {
        self.down_time.observe(length.as_secs_f64().max(0.0));
    }

    pub fn expires(&self, certificate: Certificate, at: Timestamp) {
        self.expiry
            .with_label_values(&[["serving", "ca"][certificate as usize]])
            .set(at.as_second());
    }

    pub fn leads(&self, leads: bool) {
        self.leader.set(leads.into());
    }

    /// The rollouts are counted from their stored status, so every replica reports the same.
    /// Those that it has no room for are counted from their plans.
    pub fn render(&self, snapshot: &Snapshot, plans: &Plans) -> prometheus::Result<String> {
        let registry = self.registry.lock();
        [&self.rollouts, &self.pods, &self.workload_phase, &self.workload_pods]
            .into_iter()
            .for_each(IntGaugeVec::reset);
        for kind in Kind::NATIVE.map(Kind::name).into_iter().chain([Sidecar::KIND]) {
            PHASES.into_iter().for_each(|phase| {
                self.rollouts.with_label_values(&[kind, &format!("{phase:?}")]).set(0)
            });
        }
        let mut all = rollouts(snapshot, plans);
        all.retain(|(_, progress)| progress.phase.is_some());
        all.sort_by_key(|(_, it)| {
            (it.phase != Some(Phase::Blocked), it.phase == Some(Phase::Complete))
        });
        self.unnamed.set(all.len().saturating_sub(MOST_NAMED) as i64);
        for (index, ([namespace, kind, name], progress)) in all.into_iter().enumerate() {
            let phase = progress.phase.map(|it| format!("{it:?}")).unwrap_or_default();
            self.rollouts.with_label_values(&[kind, &phase]).inc();
            if index < MOST_NAMED {
                self.workload_phase.with_label_values(&[namespace, kind, name, &phase]).set(1);
            }
            for (state, count) in [
                ("updated", progress.updated),
                ("outdated", progress.pods.saturating_sub(progress.updated)),
            ] {
                if progress.phase != Some(Phase::Complete) {
                    self.pods.with_label_values(&[kind, state]).add(count.into());
                }
                if index < MOST_NAMED {
                    self.workload_pods
                        .with_label_values(&[namespace, kind, name, state])
                        .set(count.into());
                }
            }
        }
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}

/// Each with its namespace, kind and name. A policy with no workload stands for itself.
fn rollouts<'a>(snapshot: &'a Snapshot, plans: &'a Plans) -> Vec<([&'a str; 3], &'a Progress)> {
    let mut all = Vec::new();
    for object in
        snapshot.list(Resource::Policies, None).chain(snapshot.list(Resource::Sidecars, None))
    {
        let (namespace, name) = (&*object.meta().namespace, &*object.meta().name);
        match object {
            Object::Sidecar(upgrade) => {
                all.push(([namespace, Sidecar::KIND, name], &upgrade.status.progress))
            }
            Object::Policy(policy) if policy.status.workloads.is_empty() => {
                let target = policy
                    .target_kind()
                    .map(|kind| [namespace, kind.name(), &policy.spec.target_ref.name]);
                all.push((
                    target.unwrap_or([namespace, "UpgradePolicy", name]),
                    &policy.status.progress,
                ));
            }
            Object::Policy(policy) => {
                all.extend(policy.status.workloads.iter().filter_map(|entry| {
                    let kind = policy.target_kind().or(Kind::named(&entry.kind))?;
                    Some(([namespace, kind.name(), &entry.name], &entry.progress))
                }));
                let planned = unlisted(policy, snapshot)
                    .into_iter()
                    .filter_map(|key| plans.get_key_value(&key));
                all.extend(planned.map(|(key, plan)| {
                    ([namespace, key.kind.name(), &key.name], &plan.report.progress)
                }));
            }
            _ => {}
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn beyond_the_cap_the_blocked_workloads_keep_their_series() {
        let entry = |number| {
            let phase = if number == MOST_NAMED { "Blocked" } else { "Complete" };
            json!({"kind": "Deployment", "name": format!("web-{number}"), "observedGeneration": 1, "maxUnavailable": 1, "phase": phase})
        };
        let status = json!({"workloads": Vec::from_iter((0..=MOST_NAMED).map(entry))});
        let policy = json!({"metadata": {"name": "all", "namespace": "shop"}, "spec": {"workloadSelector": {}}, "status": status});
        let mut snapshot = Snapshot::default();
        snapshot.insert(Object::read(Resource::Policies, policy).unwrap());
        let text = Metrics::new().unwrap().render(&snapshot, &Plans::new()).unwrap();
        assert_eq!(text.matches("pitstop_workload_phase{").count(), MOST_NAMED);
        assert!(text.contains(
            r#"{kind="Deployment",namespace="shop",phase="Blocked",workload="web-1000"} 1"#
        ));
        assert!(text.contains("pitstop_unnamed_workloads 1\n"));
    }
}

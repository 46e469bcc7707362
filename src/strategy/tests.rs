use jiff::Timestamp;
use serde::Deserialize;

use super::*;
use crate::api::{Amount, Labels, UpdateStrategy};

#[derive(Deserialize)]
struct Case {
    id: String,
    strategy: UpdateStrategy,
    pods: Vec<CasePod>,
    expect: Expected,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CasePod {
    name: String,
    labels: Labels,
    node: String,
    phase: PodPhase,
    ready: bool,
    ready_since: Option<Timestamp>,
    restarts: u32,
    created: Timestamp,
    updated: bool,
    upgradable: bool,
    consistent: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Expected {
    order: Vec<String>,
    next: Vec<String>,
    pitstop_next: Option<Vec<String>>,
    not_upgradable: Vec<String>,
}

impl Ranked for CasePod {
    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn vitals(&self) -> Vitals {
        Vitals {
            scheduled: !self.node.is_empty(),
            phase: self.phase,
            ready: self.ready,
            ready_since: self.ready_since,
            restarts: self.restarts,
            created: Some(self.created),
        }
    }

    fn ordinal(&self) -> Option<u32> {
        None
    }
}

fn names(pods: &[&CasePod]) -> Vec<String> {
    pods.iter().map(|pod| pod.name.clone()).collect()
}

#[test]
fn reproduces_every_sidecar_order_of_openkruise() {
    let cases = include_str!("../../tests/vectors/order.jsonl").lines();
    let cases = cases.filter(|line| line.contains(r#""kind":"sidecar""#));
    assert_eq!(cases.clone().count(), 240);
    for line in cases {
        let Case { id, strategy, pods, expect } = serde_json::from_str(line).unwrap();
        let selector = strategy.selector.clone().unwrap_or_default();
        let old = pods.iter().filter(|pod| !pod.updated && selector.matches(&pod.labels));
        let (waiting, stuck): (Vec<_>, Vec<_>) =
            old.partition(|pod| pod.upgradable && pod.consistent);
        let line = order(
            &strategy,
            BaseOrder::LeastSettledFirst,
            Wildcards::Expanded,
            &Vec::from_iter(&pods),
            waiting,
        );
        assert_eq!(names(&line), expect.order, "{id}");

        let kept = partition(strategy.partition, pods.len()).saturating_sub(stuck.len());
        let budget = strategy.max_unavailable.map_or(1, |amount| amount.rounded_up(pods.len()));
        let used = pods.iter().filter(|pod| !pod.ready || pod.updated && !pod.consistent).count();
        let candidates = line[..line.len().saturating_sub(kept)].iter();
        let priced =
            candidates.map(|pod| (*pod, if pod.ready { Cost::OnePod } else { Cost::Free }));
        let next = take(priced, budget.max(1) as i64 - used as i64);
        assert_eq!(names(&next), expect.pitstop_next.unwrap_or(expect.next), "{id}");

        let refused: Vec<_> = stuck.into_iter().filter(|pod| !pod.upgradable).collect();
        assert_eq!(names(&refused), expect.not_upgradable, "{id}");
    }
}

/// One pass of a scatter in its plainest form, for when every pod is waiting. An entry is a pod and its value.
fn spread_plainly(line: Vec<(usize, usize)>, value: usize) -> Vec<(usize, usize)> {
    let (mut matching, others): (Vec<_>, Vec<_>) = line.iter().partition(|it| it.1 == value);
    if matching.len() < 2 {
        return line;
    }
    let last = matching.pop();
    let groups = matching.len();
    let gap = (others.len() as f64 / groups as f64).round() as usize;
    let (mut others, mut spread) = (others.into_iter(), Vec::new());
    for entry in matching {
        spread.push(entry);
        spread.extend(others.by_ref().take(gap));
    }
    spread.into_iter().chain(others).chain(last).collect()
}

#[test]
fn a_scatter_over_1000_values_is_one_plain_pass_for_each() {
    let mut cases = include_str!("../../tests/vectors/order.jsonl").lines();
    let model = &cases.find_map(|line| serde_json::from_str::<Case>(line).ok()).unwrap().pods[0];
    let mut random = fastrand::Rng::with_seed(1);
    let line = Vec::from_iter((0..10_000).map(|pod| (pod, random.usize(..1000))));
    let pods = Vec::from_iter(line.iter().map(|(pod, value)| CasePod {
        name: pod.to_string(),
        labels: Labels::from_iter([("zone".into(), value.to_string().into())]),
        ..model.clone()
    }));
    let strategy = serde_json::json!({"scatterStrategy": [{"key": "zone", "value": "*"}]});
    let (strategy, all) = (UpdateStrategy::deserialize(strategy).unwrap(), Vec::from_iter(&pods));
    let ordered =
        order(&strategy, BaseOrder::LeastSettledFirst, Wildcards::Expanded, &all, all.clone());

    let mut values = Vec::from_iter(0..1000);
    values.sort_by_cached_key(|value| {
        let is_carrier = |entry: &(usize, usize)| entry.1 == *value;
        let carriers = line.iter().filter(|it| is_carrier(it)).count();
        (std::cmp::Reverse(carriers), line.iter().position(is_carrier))
    });
    let expected = values.into_iter().fold(line, spread_plainly);
    assert_eq!(names(&ordered), Vec::from_iter(expected.iter().map(|(pod, _)| pod.to_string())));
}

#[test]
fn a_partition_below_100_percent_upgrades_at_least_one_pod() {
    let upgraded = [99, 100, 1, 0].map(|percent| 3 - partition(Some(Amount::Percent(percent)), 3));
    assert_eq!(upgraded, [1, 0, 2, 3]);
}

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
};

use arcstr::ArcStr;

use crate::api::{Labels, PriorityStrategy, ScatterTerm, UpdateStrategy, WeightTerm};

/// A pod's priority. The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    weight: Reverse<i64>,
    level: Option<usize>,
    number: Reverse<i64>,
}

pub fn rank(priority: &PriorityStrategy, labels: &Labels) -> Rank {
    let ordered = ordered_label(priority, labels);
    Rank {
        weight: Reverse(matching(priority, labels).map(|term| i64::from(term.weight)).sum()),
        level: ordered.map(|(level, ..)| level),
        number: Reverse(ordered.map_or(0, |(.., value)| trailing_number(value))),
    }
}

/// Says why a pod has its place, such as `weight 100: role=follower`, if the strategy has a say in that.
/// Pods that agree on the strategy's labels share one text.
pub fn explainer<'a>(strategy: &'a UpdateStrategy) -> impl FnMut(&'a Labels) -> Option<ArcStr> {
    let PriorityStrategy { weight_priority, order_priority } = &strategy.priority_strategy;
    let keys: BTreeSet<&str> = weight_priority
        .iter()
        .flat_map(|term| term.match_selector.keys())
        .chain(order_priority.iter().map(|term| &*term.ordered_key))
        .chain(strategy.scatter_strategy.iter().map(|term| &*term.key))
        .collect();
    let (mut known, mut values) = (HashMap::new(), Vec::new());
    move |labels| {
        values.clear();
        values.extend(keys.iter().map(|key| labels.get(*key)));
        known.get(&values).cloned().unwrap_or_else(|| {
            let why = explain(strategy, labels).map(ArcStr::from);
            known.insert(values.clone(), why.clone());
            why
        })
    }
}

fn explain(strategy: &UpdateStrategy, labels: &Labels) -> Option<String> {
    let scattered = strategy.scatter_strategy.iter().filter_map(|ScatterTerm { key, value }| {
        labels
            .get(&**key)
            .filter(|own| value == "*" || *own == value)
            .map(|own| format!("spread out as {key}={own}"))
    });
    let reasons: Vec<_> =
        explain_rank(&strategy.priority_strategy, labels).into_iter().chain(scattered).collect();
    (!reasons.is_empty()).then(|| reasons.join("; "))
}

fn explain_rank(priority: &PriorityStrategy, labels: &Labels) -> Option<String> {
    if let Some((_, key, value)) = ordered_label(priority, labels) {
        return Some(format!("{key}={value}"));
    }
    let terms: Vec<_> =
        matching(priority, labels).map(|term| term.match_selector.to_string()).collect();
    let weight = || rank(priority, labels).weight.0;
    (!terms.is_empty()).then(|| format!("weight {}: {}", weight(), terms.join("; ")))
}

/// Such a pod goes first, which surprises people.
pub fn lacks_ordered_keys(priority: &PriorityStrategy, labels: &Labels) -> bool {
    !priority.order_priority.is_empty() && ordered_label(priority, labels).is_none()
}

fn matching<'a>(
    priority: &'a PriorityStrategy,
    labels: &'a Labels,
) -> impl Iterator<Item = &'a WeightTerm> {
    priority.weight_priority.iter().filter(|term| term.match_selector.matches(labels))
}

fn ordered_label<'a>(
    priority: &'a PriorityStrategy,
    labels: &'a Labels,
) -> Option<(usize, &'a str, &'a str)> {
    priority.order_priority.iter().enumerate().find_map(|(level, term)| {
        Some((level, &*term.ordered_key, labels.get(&*term.ordered_key)?.as_str()))
    })
}

fn trailing_number(value: &str) -> i64 {
    let stem = value.trim_end_matches(|character: char| character.is_ascii_digit());
    value[stem.len()..].parse().unwrap_or(0)
}

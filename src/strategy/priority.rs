use std::cmp::Reverse;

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

/// Why a pod has its place, such as `weight 100: role=follower`, if the strategy has a say in that.
pub fn explain(strategy: &UpdateStrategy, labels: &Labels) -> Option<String> {
    let scattered = strategy.scatter_strategy.iter().filter_map(|ScatterTerm { key, value }| {
        labels
            .get(key)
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
    priority: &PriorityStrategy,
    labels: &'a Labels,
) -> Option<(usize, &'a str, &'a str)> {
    priority.order_priority.iter().enumerate().find_map(|(level, term)| {
        let (key, value) = labels.get_key_value(&term.ordered_key)?;
        Some((level, key.as_str(), value.as_str()))
    })
}

fn trailing_number(value: &str) -> i64 {
    let stem = value.trim_end_matches(|character: char| character.is_ascii_digit());
    value[stem.len()..].parse().unwrap_or(0)
}

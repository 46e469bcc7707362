//! Spreads the pods that carry a label evenly over the order. The arithmetic, float widths included, is
//! chosen to give exactly the order that OpenKruise gives.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use super::{Ranked, Wildcards};
use crate::api::ScatterTerm;

type Term<'a> = (&'a str, &'a str);

pub(super) fn scatter<'a, P: Ranked>(
    terms: &[ScatterTerm],
    wildcards: Wildcards,
    all: &[&'a P],
    mut waiting: Vec<&'a P>,
) -> Vec<&'a P> {
    let mut terms = expand(terms, wildcards, all);
    if terms.len() > 1 {
        let carriers = count_carriers(&terms, &waiting);
        terms.retain(|term| carriers.contains_key(term));
        terms.sort_by_key(|term| Reverse(carriers.get(term)));
    }
    for term in terms {
        waiting = spread(term, all, waiting);
    }
    waiting
}

fn expand<'a, P: Ranked>(
    terms: &'a [ScatterTerm],
    wildcards: Wildcards,
    all: &[&'a P],
) -> Vec<Term<'a>> {
    let mut expanded = Vec::new();
    for ScatterTerm { key, value } in terms {
        if value == "*" && wildcards == Wildcards::Expanded {
            let values = all.iter().filter_map(|pod| pod.labels().get(key));
            expanded.extend(values.map(|value| (key.as_str(), value.as_str())));
        } else {
            expanded.push((key.as_str(), value.as_str()));
        }
    }
    let mut seen = HashSet::new();
    expanded.retain(|term| seen.insert(*term));
    expanded
}

fn count_carriers<'a, P: Ranked>(terms: &[Term<'a>], pods: &[&'a P]) -> HashMap<Term<'a>, usize> {
    let mut counts = HashMap::new();
    for key in terms.iter().map(|(key, _)| *key).collect::<HashSet<_>>() {
        for value in pods.iter().filter_map(|pod| pod.labels().get(key)) {
            *counts.entry((key, value.as_str())).or_default() += 1;
        }
    }
    counts
}

fn spread<'a, P: Ranked>((key, value): Term, all: &[&P], waiting: Vec<&'a P>) -> Vec<&'a P> {
    let matches = |pod: &P| pod.labels().get(key).map_or("", String::as_str) == value;
    let (mut matching, others): (Vec<&P>, Vec<&P>) = waiting.iter().partition(|pod| matches(pod));
    if matching.len() < 2 || others.len() < 2 {
        return waiting;
    }
    let last = matching.pop();
    let all_matching = all.iter().filter(|pod| matches(pod)).count();
    let whole = Sizes { matching: all_matching - 1, others: all.len() - all_matching };
    let left = Sizes { matching: matching.len(), others: others.len() };

    let (groups, group, lead) = if whole.ratio() >= left.ratio() {
        (left.matching.min(left.others), left.group(), 0)
    } else {
        let group = whole.group();
        let groups = (left.matching / group.matching).min(left.others / group.others);
        (groups, group, left.others - groups * group.others)
    };

    let (mut matching, mut others) = (matching.into_iter(), others.into_iter());
    let mut spread = Vec::with_capacity(waiting.len());
    spread.extend(others.by_ref().take(lead));
    for _ in 0..groups {
        spread.extend(matching.by_ref().take(group.matching));
        spread.extend(others.by_ref().take(group.others));
    }
    spread.extend(matching.chain(others).chain(last));
    spread
}

/// Both are at least 1.
#[derive(Clone, Copy)]
struct Sizes {
    matching: usize,
    others: usize,
}

impl Sizes {
    fn ratio(self) -> f32 {
        self.others as f32 / self.matching as f32
    }

    /// The sizes of one group, when there are as many groups as the rarer kind has pods.
    fn group(self) -> Self {
        let groups = self.matching.min(self.others) as f64;
        let each = |count: usize| (count as f64 / groups).round() as usize;
        Self { matching: each(self.matching), others: each(self.others) }
    }
}

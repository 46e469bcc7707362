//! Spreads the pods that carry a label evenly over the order. The arithmetic, float widths included, is
//! chosen to give exactly the order that OpenKruise gives.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use super::{Ranked, Wildcards};
use crate::api::ScatterTerm;

type Term<'a> = (&'a str, &'a str);

/// A wildcard makes one pass over the line for each value, so the passes work on numbers, not on labels.
#[derive(Clone, Copy)]
struct Entry {
    /// Its index among the waiting pods.
    pod: u32,
    /// The number of its value for the key at hand.
    value: u32,
}

/// One label key, read once.
struct Column<'a> {
    numbers: HashMap<&'a str, u32>,
    of_waiting: Vec<u32>,
    /// By number: the pods that match the value, which an absent label does when it is empty.
    matching: Vec<usize>,
    /// By number: the waiting pods that really carry it.
    carriers: Vec<usize>,
    /// By first appearance.
    values: Vec<&'a str>,
}

impl<'a> Column<'a> {
    fn read<P: Ranked>(key: &str, all: &[&'a P], waiting: &[&'a P]) -> Self {
        let (mut numbers, mut matching, mut values) =
            (HashMap::from([("", 0)]), vec![0], Vec::new());
        let mut has_empty = false;
        for value in all.iter().map(|pod| pod.labels().get(key)) {
            let text = value.map_or("", |it| it);
            let number = *numbers.entry(text).or_insert_with(|| {
                values.push(text);
                matching.push(0);
                matching.len() as u32 - 1
            });
            if number == 0 && value.is_some() && !std::mem::replace(&mut has_empty, true) {
                values.push("");
            }
            matching[number as usize] += 1;
        }
        let mut carriers = vec![0; matching.len()];
        let of_waiting = waiting.iter().map(|pod| {
            let number = pod.labels().get(key).and_then(|value| numbers.get(&**value)).copied();
            number.inspect(|number| carriers[*number as usize] += 1).unwrap_or(0)
        });
        Self { of_waiting: of_waiting.collect(), numbers, matching, carriers, values }
    }

    fn carriers_of(&self, value: &str) -> usize {
        self.numbers.get(value).map_or(0, |number| self.carriers[*number as usize])
    }
}

/// `waiting` is among `all`.
pub(super) fn scatter<'a, P: Ranked>(
    terms: &[ScatterTerm],
    wildcards: Wildcards,
    all: &[&'a P],
    waiting: Vec<&'a P>,
) -> Vec<&'a P> {
    let keys: HashSet<_> = terms.iter().map(|term| &*term.key).collect();
    let columns: HashMap<_, _> =
        keys.into_iter().map(|key| (key, Column::read(key, all, &waiting))).collect();
    let mut line: Vec<_> = (0..waiting.len() as u32).map(|pod| Entry { pod, value: 0 }).collect();
    let (mut loaded, mut others) = (None, Vec::new());
    for (key, value) in passes(terms, wildcards, &columns) {
        let column = &columns[key];
        if loaded.replace(key) != Some(key) {
            line.iter_mut().for_each(|entry| entry.value = column.of_waiting[entry.pod as usize]);
        }
        if let Some(&number) = column.numbers.get(value) {
            spread(&mut line, &mut others, number, column.matching[number as usize], all.len());
        }
    }
    line.into_iter().map(|entry| waiting[entry.pod as usize]).collect()
}

fn passes<'a>(
    terms: &'a [ScatterTerm],
    wildcards: Wildcards,
    columns: &HashMap<&str, Column<'a>>,
) -> Vec<Term<'a>> {
    let mut passes = Vec::new();
    for ScatterTerm { key, value } in terms {
        if value == "*" && wildcards == Wildcards::Expanded {
            passes.extend(columns[&**key].values.iter().map(|value| (&**key, *value)));
        } else {
            passes.push((&**key, &**value));
        }
    }
    let mut seen = HashSet::new();
    passes.retain(|term| seen.insert(*term));
    if passes.len() > 1 {
        let carriers = |(key, value): &Term| columns[key].carriers_of(value);
        passes.retain(|term| carriers(term) > 0);
        passes.sort_by_cached_key(|term| Reverse(carriers(term)));
    }
    passes
}

/// Returns the entries with that value, and leaves the rest in `others`.
fn separate(line: &[Entry], others: &mut Vec<Entry>, value: u32) -> Vec<Entry> {
    const BLOCK: usize = 32;
    let (mut matching, mut copied) = (Vec::new(), 0);
    others.clear();
    for (block, entries) in line.chunks(BLOCK).enumerate() {
        // With no early exit this compiles to vector instructions.
        if entries.iter().fold(false, |found, entry| found | (entry.value == value)) {
            for (at, entry) in
                (block * BLOCK..).zip(entries).filter(|(_, entry)| entry.value == value)
            {
                others.extend_from_slice(&line[copied..at]);
                matching.push(*entry);
                copied = at + 1;
            }
        }
    }
    others.extend_from_slice(&line[copied..]);
    matching
}

fn spread(
    line: &mut Vec<Entry>,
    others: &mut Vec<Entry>,
    value: u32,
    all_matching: usize,
    all: usize,
) {
    let mut matching = separate(line, others, value);
    if matching.len() < 2 || others.len() < 2 {
        return;
    }
    let last = matching.pop();
    let whole = Sizes { matching: all_matching - 1, others: all - all_matching };
    let left = Sizes { matching: matching.len(), others: others.len() };
    let (groups, group, lead) = if whole.ratio() >= left.ratio() {
        (left.matching.min(left.others), left.group(), 0)
    } else {
        let group = whole.group();
        let groups = (left.matching / group.matching).min(left.others / group.others);
        (groups, group, left.others - groups * group.others)
    };

    line.clear();
    let (mut matching, mut others) = (&matching[..], &others[..]);
    let mut take = |from: &mut &[Entry], count: usize| {
        let (taken, rest) = from.split_at(count.min(from.len()));
        line.extend_from_slice(taken);
        *from = rest;
    };
    take(&mut others, lead);
    for _ in 0..groups {
        take(&mut matching, group.matching);
        take(&mut others, group.others);
    }
    take(&mut matching, usize::MAX);
    take(&mut others, usize::MAX);
    line.extend(last);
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

//! Never worse than Kubernetes alone: the same seeded events, with a policy and with none.
//!
//! `STORIES=0..2000 cargo test --lib differential` runs more, and `STORIES=7 … -- --nocapture` shows each step of one.

mod compare;
mod outcome;
mod run;
mod story;
mod version;

use std::{collections::BTreeMap, ops::Range, panic::catch_unwind, sync::Mutex};

use self::{
    run::Run,
    story::{Story, VERSIONED},
};
use crate::simulation::{for_each_seed, seeds_in};

const DEFAULT_STORIES: Range<u64> = 0..60;

/// The first way in which the story goes worse with its policy.
fn fault(seed: u64, verbose: bool) -> Option<String> {
    let story = Story::new(seed);
    if verbose {
        println!("{story:?}");
    }
    let [alone, ours] = [false, true].map(|has_policy| Run::through(&story, has_policy, verbose));
    compare::first_fault(&alone, &ours).map(|fault| format!("{fault} | {}", story.setup))
}

#[test]
fn a_policy_is_never_worse_than_none() {
    let seeds = seeds_in("STORIES")
        .unwrap_or_else(|| DEFAULT_STORIES.chain(VERSIONED..VERSIONED + 30).collect());
    let faults = Mutex::new(BTreeMap::new());
    for_each_seed(&seeds, |seed| {
        let fault = catch_unwind(|| fault(seed, seeds.len() == 1)).unwrap_or_else(|panic| {
            let why = panic.downcast_ref::<String>().map_or("", String::as_str);
            Some(format!("it panicked: {why} | {}", Story::new(seed).setup))
        });
        faults.lock().unwrap().extend(fault.map(|fault| (seed, fault)));
        true
    });
    let faults = faults.into_inner().unwrap();
    let lines = Vec::from_iter(faults.iter().map(|(seed, fault)| format!("story {seed}: {fault}")));
    assert!(lines.is_empty(), "{} of {} fail:\n{}", lines.len(), seeds.len(), lines.join("\n"));
}

//! What `pitstop pause`, `promote`, `abort` and `retry` ask for. It is kept in annotations, so that no `spec` changes, and
//! each entry names a revision, so that it says nothing about the next release.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Awaited, Labels, Progress, Reason, clipped, marks};

/// The history has taken an entry over long before so many more follow.
const MOST_LOGGED: usize = 10;
/// With the names of releases, so that the annotations stay within what Kubernetes allows.
const MOST_LOGGED_BYTES: usize = marks::LONGEST_ANNOTATION / 4;

/// A release that is paused, aborted or retried is listed by its [`release_name`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steering {
    pub paused: BTreeSet<String>,
    pub aborted: BTreeSet<String>,
    pub retried: BTreeSet<String>,
    /// By revision.
    pub promoted: BTreeMap<String, Promotion>,
    /// Oldest first.
    pub log: Vec<Logged>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Logged {
    #[serde(flatten)]
    pub what: Steered,
    pub releases: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Steered {
    /// Promoted, Paused, Resumed, Aborted or Retried.
    pub command: Command,
    /// The user, as the API server has named them.
    pub by: String,
    /// When.
    #[schemars(with = "String")]
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Promoted,
    Paused,
    Resumed,
    Aborted,
    Retried,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Promotion {
    /// Past that many steps.
    Past(u32),
    Full,
}

/// A rollout's revision without its suffix. That counts the edits that left a promotion naming another step.
pub fn release_name(revision: &str) -> &str {
    revision.split_once('_').map_or(revision, |(name, _)| name)
}

/// The revision with its next suffix. A pause still names it, and no promotion does.
pub fn renumbered(revision: &str) -> String {
    let edits = revision.split_once('_').and_then(|(_, edits)| edits.parse::<u32>().ok());
    format!("{}_{}", release_name(revision), edits.unwrap_or(0).wrapping_add(1))
}

impl Steering {
    pub fn is_paused(&self, revision: &str) -> bool {
        self.paused.contains(release_name(revision))
    }

    /// A retry or a promotion asks for more than the status shows. An annotation raises no generation.
    pub fn is_ahead_of(&self, progress: &Progress) -> bool {
        let Some(revision) = &progress.revision else { return false };
        let is_promoted = progress.reason.is_none_or(|it| it == Reason::AnalysisFailed)
            && progress.step.is_some_and(|step| self.steps_passed(revision, step as usize) == step);
        let passes_window = progress.awaits == Some(Awaited::Window)
            && self.promoted.get(revision) == Some(&Promotion::Full);
        is_promoted || passes_window || self.retried.contains(release_name(revision))
    }

    /// The log once `user` has made this of `old`. No two entries have the same time.
    pub fn log_after(&self, old: &Self, user: &str, now: Timestamp) -> Vec<Logged> {
        let added = |new: &BTreeSet<String>, old| Vec::from_iter(new.difference(old).cloned());
        let promoted =
            self.promoted.iter().filter(|(name, it)| old.promoted.get(*name) < Some(*it));
        let commands = [
            (Command::Paused, added(&self.paused, &old.paused)),
            (Command::Resumed, added(&old.paused, &self.paused)),
            (Command::Promoted, promoted.map(|(name, _)| release_name(name).into()).collect()),
            (Command::Aborted, added(&self.aborted, &old.aborted)),
            (Command::Retried, added(&self.retried, &old.retried)),
        ];
        let mut log = old.log.clone();
        for (command, releases) in commands.into_iter().filter(|it| !it.1.is_empty()) {
            let earliest = log
                .last()
                .and_then(|it| it.what.at.checked_add(SignedDuration::from_micros(1)).ok());
            let what = Steered {
                command,
                by: clipped(user.into()),
                at: earliest.map_or(now, |at| at.max(now)),
            };
            log.push(Logged { what, releases });
        }
        log.drain(..log.len().saturating_sub(MOST_LOGGED));
        while log.iter().flat_map(|it| &it.releases).map(String::len).sum::<usize>()
            > MOST_LOGGED_BYTES
        {
            log.remove(0);
        }
        log
    }

    pub fn read(annotations: &Labels) -> Self {
        let entries = |key| {
            let list = annotations.get(key).map_or("", |it| it);
            list.split(',').map(str::trim).filter(|entry| !entry.is_empty())
        };
        let promoted = entries(marks::PROMOTE).filter_map(|entry| {
            let (revision, step) = entry.rsplit_once(':')?;
            let promotion =
                if step == "full" { Promotion::Full } else { Promotion::Past(step.parse().ok()?) };
            Some((revision.into(), promotion))
        });
        let releases = |key| entries(key).map(|revision| release_name(revision).into()).collect();
        Self {
            paused: releases(marks::PAUSE),
            aborted: releases(marks::ABORT),
            retried: releases(marks::RETRY),
            promoted: promoted.collect(),
            log: annotations
                .get(marks::STEERED)
                .and_then(|it| serde_json::from_str(it).ok())
                .unwrap_or_default(),
        }
    }

    /// `None` removes the annotation.
    pub fn annotations(&self) -> BTreeMap<&'static str, Option<String>> {
        let promoted = self.promoted.iter().map(|(revision, promotion)| match promotion {
            Promotion::Past(step) => format!("{revision}:{step}"),
            Promotion::Full => format!("{revision}:full"),
        });
        let list = |entries: Vec<String>| (!entries.is_empty()).then(|| entries.join(","));
        [
            (marks::PAUSE, list(self.paused.iter().cloned().collect())),
            (marks::ABORT, list(self.aborted.iter().cloned().collect())),
            (marks::RETRY, list(self.retried.iter().cloned().collect())),
            (marks::PROMOTE, list(promoted.collect())),
        ]
        .into()
    }

    /// How many of `steps` the revision has been promoted past.
    pub fn steps_passed(&self, revision: &str, steps: usize) -> u32 {
        match self.promoted.get(revision) {
            None => 0,
            Some(Promotion::Past(step)) => (*step).min(steps as u32),
            Some(Promotion::Full) => steps as u32,
        }
    }
}

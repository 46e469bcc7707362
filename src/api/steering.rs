//! What `pitstop pause`, `promote`, `abort` and `retry` ask for. It is kept in annotations, so that no `spec` changes, and
//! each entry names a revision, so that it says nothing about the next release.

use std::collections::{BTreeMap, BTreeSet};

use super::{Labels, Progress, Reason, marks};

/// A release that is paused, aborted or retried is listed by its [`release_name`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steering {
    pub paused: BTreeSet<String>,
    pub aborted: BTreeSet<String>,
    pub retried: BTreeSet<String>,
    /// By revision.
    pub promoted: BTreeMap<String, Promotion>,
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
        is_promoted || self.retried.contains(release_name(revision))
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

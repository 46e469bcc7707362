//! What `pitstop pause` and `pitstop promote` ask for. It is kept in annotations, so that no `spec` changes, and
//! each entry names a revision, so that it says nothing about the next release.

use std::collections::{BTreeMap, BTreeSet};

use super::{Labels, marks};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steering {
    pub paused: BTreeSet<String>,
    pub promoted: BTreeMap<String, Promotion>,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Promotion {
    /// Past that many steps.
    Past(u32),
    Full,
}

impl Steering {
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
        Self {
            paused: entries(marks::PAUSE).map(Into::into).collect(),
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

//! What one run shows, from one time of rest to the next.

use std::{collections::BTreeSet, fmt};

use crate::{api::Progress, template::Amounts};

/// What a container has started with.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Started {
    pub is_init: bool,
    pub digest: String,
    pub config: Option<String>,
    /// Those of its variables, then its arguments.
    pub values: Vec<String>,
}

impl Started {
    /// As if its tag had never been pushed again.
    pub fn by_tag(&self) -> Self {
        Self { digest: self.digest.trim_end_matches('+').into(), ..self.clone() }
    }
}

impl fmt::Debug for Started {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.digest.trim_start_matches("sha256:"))?;
        self.config.iter().try_for_each(|config| write!(f, " config={config}"))?;
        self.values.iter().try_for_each(|value| write!(f, " {value}"))
    }
}

/// What a pod's app runs with.
#[derive(Clone, PartialEq)]
pub struct Contents {
    pub app: Started,
    pub limits: Amounts,
    /// The runs of the init container whose files it found at its start, and has now.
    pub files: [Option<Started>; 2],
}

impl Contents {
    pub fn by_tag(&self) -> Self {
        Self { app: self.app.by_tag(), ..self.clone() }
    }

    pub fn difference(&self, wanted: &Self) -> String {
        if self.app != wanted.app {
            format!("[{:?}], not [{:?}]", self.app, wanted.app)
        } else if self.files != wanted.files {
            format!("the files of {:?}, not {:?}", self.files, wanted.files[0])
        } else {
            "the limits that it started under".into()
        }
    }
}

/// It is gathered step by step.
#[derive(Default)]
pub struct Course {
    pub fewest_serving: usize,
    /// The most pods that were on a bad release at once.
    pub hurt: usize,
    /// The most pods on a bad release at once, without those that were down when it came.
    pub newly_hurt: usize,
    pub started: BTreeSet<Started>,
    /// By anyone, of any object.
    pub writes: usize,
    /// What the applied templates start, unless admission refuses their pods.
    pub asked_for: BTreeSet<Started>,
    /// The story has added a pod, or taken a pod or a container down.
    pub is_disturbed: bool,
    /// The policy or the user has taken a release back.
    pub has_abort: bool,
    /// What is wrong whatever Kubernetes alone does.
    pub faults: Vec<String>,
}

pub struct Outcome {
    pub title: String,
    pub course: Course,
    /// The policy has steps.
    pub has_hold: bool,
    /// As `kubectl rollout status` has it.
    pub is_finished: bool,
    /// It has been so at some time, and may have lost a pod since.
    pub was_rolled_out: bool,
    pub has_exceeded_deadline: bool,
    pub status: Option<Progress>,
    pub pods: Vec<Contents>,
    pub serving: usize,
    /// Each pod's images, and whether it serves.
    pub states: Vec<(Vec<String>, bool)>,
    /// What a pod would have that was created now.
    pub new_pod: Contents,
    /// The pods as they were when this template was last complete, if no other has been since.
    pub completed_pods: Vec<Contents>,
}

impl Outcome {
    /// The next event meets the same pods in both, so what it does to them can be compared.
    pub fn is_level_with(&self, other: &Self) -> bool {
        let count =
            |pods: &[Contents], like: &Contents| pods.iter().filter(|it| *it == like).count();
        let are_alike = self.states == other.states
            && self.pods.iter().all(|it| count(&self.pods, it) == count(&other.pods, it));
        let is_stopped = other.status.as_ref().is_some_and(|it| it.reason.is_some());
        !is_stopped && (are_alike || (self.is_finished && other.is_finished))
    }
}

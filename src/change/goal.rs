//! What the pods of a rollout should become.

use std::collections::BTreeMap;

use crate::{
    api::{LedgerSpec, Pull, Pulls},
    snapshot::WorkloadContext,
    template::Template,
    view::{Pod, Revision},
};

/// The images of a pod, by container.
pub type Images = BTreeMap<String, String>;

#[derive(Clone, Copy)]
pub struct Goal<'a> {
    /// A SidecarUpgrade's has only its own containers, with only what it sets.
    pub template: &'a Template,
    /// Absent for a SidecarUpgrade, whose changes no controller sees, and which replaces no pod.
    pub workload: Option<&'a WorkloadContext>,
    /// The workload's revision of the template, once its controller has made one.
    pub revision: Option<&'a Revision>,
    pub direction: Direction,
    /// What is on record of the template's images.
    pub pulls: Option<&'a Pulls>,
}

/// Where the goal is, seen from the last completed version.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    /// No version has been completed.
    First,
    Forward,
    /// It is an earlier version within the rollback window.
    Earlier,
    /// It is the last completed version.
    Rollback,
}

impl Direction {
    pub fn of<T: PartialEq>(completed: Option<T>, target: Option<T>, is_in_window: bool) -> Self {
        match completed {
            None => Self::First,
            Some(_) if completed == target => Self::Rollback,
            Some(_) if is_in_window => Self::Earlier,
            Some(_) => Self::Forward,
        }
    }
}

impl<'a> Goal<'a> {
    pub fn of_workload(context: &'a WorkloadContext, completed: Option<&str>) -> Self {
        let revision = context.target();
        let target = revision.map(|it| &*it.id);
        let is_in_window = context.is_in_rollback_window() && context.aborted().is_none();
        Self {
            template: context.target_template(),
            workload: Some(context),
            revision,
            direction: Direction::of(completed, target, is_in_window),
            pulls: context
                .stored()
                .filter(|it| it.versions.target.as_deref() == target)
                .map(|it| &it.findings.pulls),
        }
    }

    /// No turn starts until a workload's controller has made the revision.
    pub fn exists(&self) -> bool {
        self.workload.is_none() || self.revision.is_some()
    }

    pub fn id(&self) -> Option<&'a str> {
        self.revision.map(|it| &*it.id)
    }

    pub fn is_rollback(&self) -> bool {
        self.direction == Direction::Rollback
    }

    pub fn passes_holds(&self) -> bool {
        matches!(self.direction, Direction::Earlier | Direction::Rollback)
    }

    /// A workload has completed another version, and may have lost every pod of it.
    pub fn has_predecessor(&self) -> bool {
        self.workload.is_some() && matches!(self.direction, Direction::Forward | Direction::Earlier)
    }

    /// The user changes each pod in its turn.
    pub fn is_manual(&self) -> bool {
        self.workload.is_some_and(WorkloadContext::is_manual)
    }

    /// The workload's ledger, if that is about this goal.
    pub fn ledger(&self) -> Option<&'a LedgerSpec> {
        self.workload?.stored().filter(|ledger| ledger.versions.target.as_deref() == self.id())
    }

    pub fn pull_for(&self, pod: &Pod) -> Option<&'a Pull> {
        self.pulls.filter(|it| !it.is_empty())?.get(&pod.pull_key()?)
    }

    /// A SidecarUpgrade sets the container's image, so a workload's template has no say in it.
    pub fn is_image_claimed(&self, pod: &Pod, container: &str) -> bool {
        self.workload.and_then(|it| it.claim(pod, container)).is_some_and(|it| it.image.is_some())
    }
}

//! Which release a stored stage is about.
//!
//! A revision object can be deleted or renamed, and `kubectl rollout restart` makes a new one of the same release.
//! So a release that has stopped is known by a digest of its template.

use crate::api::{CheckResult, CheckVerdict, FailedRelease, Stage, Steering};

const MOST_FAILED_RELEASES: usize = 20;

/// What the user has applied: a workload's template, or a SidecarUpgrade's containers.
pub trait Applied {
    /// Empty until the workload's controller has made one.
    fn revision(&self) -> &str;

    fn digest(&self) -> &str;

    /// For a stage that was stored without a digest.
    fn is_same_release_as(&self, revision: &str) -> bool {
        self.revision() == revision
    }
}

/// A SidecarUpgrade's target is a digest already.
impl Applied for String {
    fn revision(&self) -> &str {
        self
    }

    fn digest(&self) -> &str {
        self
    }
}

pub fn is_about(stage: &Stage, applied: &impl Applied, steering: &Steering) -> bool {
    let revision = applied.revision();
    if !revision.is_empty() && stage.target == revision {
        return true;
    }
    let lacks_revision = revision.is_empty() || stage.target.is_empty();
    let is_stopped = has_failed(stage)
        || stage.soak.as_ref().is_some_and(|soak| soak.crashed.is_some())
        || steering.is_paused(&stage.name);
    if !lacks_revision && !is_stopped {
        return false;
    }
    match &stage.digest {
        Some(digest) => digest == applied.digest(),
        None => applied.is_same_release_as(&stage.target),
    }
}

/// How the applied release failed before another took its place, if it did.
pub fn earlier_failure<'a>(stage: &'a Stage, applied: &impl Applied) -> Option<&'a FailedRelease> {
    stage.failed_releases.iter().find(|it| it.digest == applied.digest())
}

/// Why the applied release is given up, whether it is the stage's own or has been applied again.
pub fn aborted<'a>(
    stage: &'a Stage,
    applied: &impl Applied,
    steering: &Steering,
) -> Option<&'a str> {
    if is_about(stage, applied, steering) {
        stage.aborted.as_deref()
    } else {
        earlier_failure(stage, applied)?.aborted.as_deref()
    }
}

/// What the next stage remembers of the releases before it.
pub fn failed_releases(stage: &Stage, next: &impl Applied) -> Vec<FailedRelease> {
    let own = stage.digest.clone().filter(|_| has_failed(stage)).map(|digest| FailedRelease {
        digest,
        aborted: stage.aborted.clone(),
        checks: failed_checks(stage).cloned().collect(),
    });
    let all = own.into_iter().chain(stage.failed_releases.iter().cloned());
    all.filter(|it| it.digest != next.digest()).take(MOST_FAILED_RELEASES).collect()
}

fn has_failed(stage: &Stage) -> bool {
    stage.aborted.is_some() || (stage.is_held() && failed_checks(stage).next().is_some())
}

fn failed_checks(stage: &Stage) -> impl Iterator<Item = &CheckResult> {
    stage.checks.iter().filter(|check| check.verdict == CheckVerdict::Failed)
}

//! Notes who steers a release, and warns whoever deletes the policy that holds one.

use jiff::Timestamp;

use super::verdict::{Patch, Verdict};
use crate::{api::Steering, view::Policy};

/// Only the API server knows who asks, so whatever the object brings in the log's place is overwritten.
pub(super) fn note(old: Option<&Steering>, new: &Steering, user: &str, now: Timestamp) -> Verdict {
    let log = new.log_after(old.unwrap_or(&Steering::default()), user, now);
    // With no steering at all, there may be no annotations to patch.
    let is_due = log != new.log && *new != Steering::default();
    Verdict { patch: is_due.then_some(Patch::SteeringLog(log)), ..Verdict::allow() }
}

pub(super) fn review_deletion(policy: &Policy) -> Verdict {
    let warnings = policy.status.stopped_releases().map(|it| {
        format!("{} {:?} has a held or failed release, which Kubernetes now rolls out unless another policy holds it", it.kind, it.name)
    });
    Verdict { warnings: warnings.collect(), ..Verdict::allow() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{Command, Promotion};

    fn after(old: &Steering, user: &str, edit: impl FnOnce(&mut Steering)) -> Steering {
        let mut new = old.clone();
        edit(&mut new);
        if let Some(Patch::SteeringLog(log)) =
            note(Some(old), &new, user, Timestamp::UNIX_EPOCH).patch
        {
            new.log = log;
        }
        new
    }

    #[test]
    fn each_command_is_noted_under_its_users_name_and_none_can_be_forged() {
        let paused = after(&Steering::default(), "one", |it| it.paused = ["web-1".into()].into());
        let promoted = after(&paused, "two", |it| {
            it.paused.clear();
            it.promoted.insert("web-1_2".into(), Promotion::Full);
        });
        let said = Vec::from_iter(
            promoted.log.iter().map(|it| (it.what.command, &*it.what.by, &*it.releases[0])),
        );
        assert_eq!(
            said,
            [
                (Command::Paused, "one", "web-1"),
                (Command::Resumed, "two", "web-1"),
                (Command::Promoted, "two", "web-1")
            ]
        );
        assert!(promoted.log.is_sorted_by(|a, b| a.what.at < b.what.at));
        assert_eq!(after(&promoted, "three", |it| it.log[0].what.by = "other".into()), promoted);
    }
}

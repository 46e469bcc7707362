//! What the dry runs of a new pod have shown.

use super::goal::Goal;
use crate::{
    api::{Creation, Preview, SeenConfigMap},
    view::Pod,
};

pub fn is_refused(preview: &Preview) -> bool {
    matches!(preview.new, Creation::Refused | Creation::Unavailable)
}

/// The refusal may be about who asks, so only the controller's own attempt can tell.
pub fn refuses_both(preview: &Preview) -> bool {
    (preview.old, preview.new) == (Creation::Refused, Creation::Refused)
}

/// Kubernetes alone would not get the target's pods either. A rollback must not wait for that.
pub fn stands_in_the_way(goal: &Goal, preview: &Preview) -> bool {
    is_refused(preview) && !refuses_both(preview) && !goal.is_rollback()
}

/// Why the dry runs do not show what a pod in place would lack. A rollback goes on in place, since a pod that it
/// deleted might not come back.
pub fn inconclusive(goal: &Goal, preview: &Preview) -> Option<String> {
    if preview.past_quota || goal.is_rollback() || stands_in_the_way(goal, preview) {
        None
    } else if preview.new != Creation::Accepted {
        Some(format!("a dry run could not show what a new pod would be: {}", preview.message))
    } else if preview.old != Creation::Accepted {
        Some(
            "a dry run of their own version is refused, so a new pod cannot be compared with them"
                .into(),
        )
    } else {
        None
    }
}

impl<'a> Goal<'a> {
    /// Of the goal, beside that old revision.
    pub fn preview(&self, revision: &str) -> Option<&'a Preview> {
        let preview = self.workload?.stored()?.findings.previews.get(revision);
        preview.filter(|it| Some(&*it.target) == self.id())
    }

    /// Those that a pod reads itself. If it `has_copies`, that is only for its injected containers.
    pub fn shared_config_maps<'s>(
        &'s self,
        preview: &'s Preview,
        has_copies: bool,
    ) -> impl Iterator<Item = &'s SeenConfigMap> {
        let is_versioned = has_copies && self.workload.is_some_and(|it| it.is_versioned());
        let copied = if is_versioned { self.template.config_maps() } else { Vec::new() };
        preview.config_maps.iter().filter(move |it| {
            !copied.contains(&&*it.name)
                || it.read_once_by.iter().any(|it| self.template.container(it).is_none())
        })
    }

    pub fn preview_for(&self, pod: &Pod) -> Option<&'a Preview> {
        self.preview(self.workload?.revision_of(pod)?)
    }
}

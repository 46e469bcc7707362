//! What a workload's release is known by, whatever becomes of its revision object.

use serde_json::Value;

use super::context::WorkloadContext;
use crate::{
    strategy::Applied,
    template::{RESTARTED_AT, Template},
};

/// `template` with the mark of `kubectl rollout restart` that `other` has, or with none.
pub fn with_restart_mark(template: &Template, other: Option<&Template>) -> Template {
    let mark = |it: &Template| it.json()["metadata"]["annotations"][RESTARTED_AT].clone();
    let wanted = other.map_or(Value::Null, mark);
    if mark(template) == wanted {
        return template.clone();
    }
    template.with_annotations(serde_json::json!({RESTARTED_AT: wanted}))
}

impl WorkloadContext {
    /// The mark counts only where it is all that sets the template apart from the last completed one. Otherwise
    /// one failed restart would stop the undo, and every later restart.
    fn digest_of(&self, template: &Template) -> String {
        let unmarked = with_restart_mark(template, None);
        let completed = self.stored().and_then(|it| self.template(it.versions.completed.as_ref()?));
        let is_restart = completed.is_some_and(|it| with_restart_mark(&it, None) == unmarked);
        if is_restart { template.fingerprint() } else { unmarked.fingerprint() }
    }
}

impl Applied for WorkloadContext {
    fn revision(&self) -> &str {
        self.applied().map_or("", |it| &it.id)
    }

    fn digest(&self) -> &str {
        self.digest.get_or_init(|| self.digest_of(&self.workload.template))
    }

    fn is_same_release_as(&self, revision: &str) -> bool {
        match self.template(revision) {
            Some(template) => self.digest_of(&template) == self.digest(),
            None => self.stored().is_some_and(|it| it.generation == self.workload.meta.generation),
        }
    }
}

//! Validates the update strategy of a custom workload, and holds it by its partition.

use std::sync::Arc;

use super::{
    request::Request,
    spec::verdict,
    verdict::{Patch, Verdict},
    view::{Outcome, View},
};
use crate::{rollout::kruise, validate::check_strategy, view::Workload};

pub(super) fn hold(request: &Request, old: &Workload, new: &Arc<Workload>, view: &View) -> Outcome {
    if view.driver == Some(&request.user) {
        return Ok(Verdict::allow());
    }
    if old.template != new.template {
        // The same apply may have just brought the policy.
        view.require_policies()?;
    }
    let edit = kruise::on_write(&view.snapshot.context_for(new.clone()), old);
    let holds = edit.as_ref().is_some_and(|edit| edit.hold.is_some());
    Ok(Verdict {
        warnings: if holds { Vec::from_iter(kruise::applied_partition(new)) } else { Vec::new() },
        patch: edit.map(|edit| Patch::Partition(edit.into())),
        denial: None,
    })
}

pub(super) fn validate(old: Option<&Workload>, new: &Workload) -> Verdict {
    let mut found = check_strategy(new);
    // What is stored already must not stand in the way of scaling, or of giving a partition back.
    if let Some(known) = old.map(check_strategy) {
        found.violations.retain(|it| !known.violations.contains(it));
        found.warnings.retain(|it| !known.warnings.contains(it));
    }
    verdict(format!("{} is refused", new.key()), found)
}

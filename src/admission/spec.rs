//! Validates what people apply: policies, and the workloads that they name.

use std::{cell::LazyCell, sync::Arc};

use super::{
    freshness::Freshness,
    verdict::{Denial, Verdict},
    view::{Outcome, View},
};
use crate::{
    validate::{
        Findings, check_claims, check_cluster_policy, check_failed_release, check_new_values,
        check_policy, check_policy_edit, check_sidecar, check_sidecar_edit, check_sidecar_release,
        check_template_change, check_workload,
    },
    view::{ClusterPolicy, Kind, Meta, Policy, Sidecar, Workload, WorkloadKey},
};

pub(super) const TOO_LARGE: &str = "has more fields or text than Pitstop reads";
const MOST_CAUSES: usize = 100;

pub(super) fn review_policy(old: Option<&Policy>, new: &Arc<Policy>, view: &View) -> Outcome {
    // Whatever is wrong with it, its finalizers must stay removable.
    if old.is_some_and(|old| old.spec == new.spec && old.violations == new.violations) {
        return Ok(Verdict::allow());
    }
    match new.target() {
        Some(key) => view.require(Freshness::Live, &key)?,
        None => view.require_policies()?,
    }
    let mut found = check_policy(new, view.snapshot, view.now);
    // These come first, since the API server cuts long lists short.
    found.warnings.splice(..0, check_policy_edit(old, new, view.snapshot));
    Ok(verdict(format!("UpgradePolicy {:?} is invalid", new.meta.name), found))
}

pub(super) fn review_cluster_policy(new: &ClusterPolicy, view: &View) -> Verdict {
    verdict(
        format!("{} {:?} is invalid", ClusterPolicy::KIND, new.meta.name),
        check_cluster_policy(new, view.snapshot),
    )
}

pub(super) fn review_sidecar(old: Option<&Sidecar>, new: &Sidecar, view: &View) -> Outcome {
    view.require_policies()?;
    let mut found = check_sidecar(new, view.snapshot);
    found.warnings.extend(check_sidecar_release(old, new));
    found.warnings.extend(old.and_then(|old| check_sidecar_edit(old, new)));
    Ok(verdict(format!("SidecarUpgrade {:?} is invalid", new.meta.name), found))
}

pub(super) fn review_workload(old: Option<&Workload>, new: &Arc<Workload>, view: &View) -> Outcome {
    let key = new.key();
    let context = view.snapshot.context_for(new.clone());
    let claims = old.map(|old| check_claims(&context, &old.template)).unwrap_or_default();
    if context.policy.is_none() {
        return Ok(Verdict { warnings: claims, ..Verdict::allow() });
    }
    let plan = LazyCell::new(|| view.snapshot.workload(&key).map(|_| view.plan(&key)));
    let mut found = Findings::default();
    if old.is_none_or(|old| old.strategy != new.strategy || old.unknown != new.unknown) {
        found = check_workload(&context, plan.as_ref().map(|it| &it.admission));
    }
    let is_new_template = old.is_none_or(|old| old.template != new.template);
    if is_new_template && let Some(warning) = check_failed_release(&context) {
        found.warnings.push(warning);
    } else if let Some(old) = old.filter(|old| is_new_template && old.replicas > 0) {
        found.add(check_template_change(
            &context,
            &old.template,
            plan.as_ref().map(|it| &it.admission),
        ));
        found.add(check_new_values(&context, &view.snapshot.pods_to_prepare(&context)));
    }
    found.warnings.extend(claims);
    if !found.violations.is_empty() {
        // The same apply may have just relaxed the policy.
        view.require(Freshness::Live, &key)?;
    }
    Ok(verdict(format!("{key} is refused"), found))
}

/// Pitstop would lose sight of the workload, and its holds with it.
pub(super) fn review_too_large(kind: Kind, meta: &Meta, view: &View) -> Verdict {
    let key = WorkloadKey { namespace: meta.namespace.clone(), kind, name: meta.name.clone() };
    match view.snapshot.policies(&key).first() {
        Some(policy) if view.snapshot.is_enabled(&key.namespace) => Verdict::deny(format!(
            "{key} {TOO_LARGE}; make it smaller, or take it out of UpgradePolicy {:?}",
            policy.meta.name
        )),
        _ => Verdict::warn(format!("{key} {TOO_LARGE}, so no policy will apply to it")),
    }
}

pub(super) fn verdict(headline: String, findings: Findings) -> Verdict {
    let Findings { mut violations, warnings } = findings;
    let unlisted = violations.len().saturating_sub(MOST_CAUSES);
    violations.truncate(MOST_CAUSES);
    let mut lines: Vec<_> = violations.iter().map(|violation| format!("\n* {violation}")).collect();
    if unlisted > 0 {
        lines.push(format!("\n* and {unlisted} more"));
    }
    let message = format!("{headline}:{}", lines.concat());
    Verdict {
        denial: (!violations.is_empty()).then_some(Denial { message, causes: violations }),
        patch: None,
        warnings,
    }
}

//! What the user should know of analysis and of the way back, before a release needs them.

use super::findings::Findings;
use crate::{
    api::{ConfigReload, OnFailure, RolloutSpec, Stage, Steering, Violation},
    change::{Cause, Method},
    rollout::engine,
    snapshot::{Resource, Snapshot, WorkloadContext},
    strategy::Applied,
    view::{Meta, Sidecar, Workload},
};

/// Those of providers and receivers. `namespace` is that of a tenant's policy.
pub(super) fn check_addresses(
    spec: RolloutSpec,
    namespace: Option<&str>,
    snapshot: &Snapshot,
    found: &mut Findings,
) {
    let namespace = namespace.and_then(|it| snapshot.get(Resource::Namespaces, "", it));
    if let Some(receivers) = snapshot.server.as_ref().and_then(|it| it.receivers.as_ref()) {
        let open =
            receivers.iter().filter(|(_, it)| it.is_open_to(namespace.map(|it| &it.meta().labels)));
        let open = Vec::from_iter(open.map(|(name, _)| name));
        for (index, name) in spec
            .notify
            .iter()
            .map(|it| &it.receiver)
            .enumerate()
            .filter(|(_, it)| !it.is_empty() && !open.contains(it))
        {
            let why = format!(
                "{name:?} is not among the chart's notifications.receivers for this namespace, {open:?}"
            );
            found.violations.push(Violation::new(format!("spec.notify[{index}].receiver"), why));
        }
    }
    let checks = &spec.analysis.checks;
    let Some(providers) = snapshot.server.as_ref().and_then(|it| it.providers.as_ref()) else {
        return;
    };
    for (index, check) in checks.iter().enumerate().filter(|(_, it)| !it.provider.is_empty()) {
        let field = format!("spec.analysis.checks[{index}].provider");
        let misfit = check.misfit(providers, namespace.map(|it| &it.meta().labels));
        found.violations.extend(misfit.map(|why| Violation::new(field, why)));
    }
}

/// `reload` is a policy's.
pub(super) fn check_commands(
    spec: RolloutSpec,
    reload: Option<&ConfigReload>,
    snapshot: &Snapshot,
    found: &mut Findings,
) {
    if snapshot.server.as_ref().and_then(|it| it.rights).is_none_or(|it| it.exec) {
        return;
    }
    let hooks =
        spec.hooks.named().filter(|it| it.1.exec.is_some()).map(|it| format!("hooks.{}", it.0));
    let others = [
        ("leader", spec.leader.and_then(|it| it.exec.as_ref())),
        ("config.reload", reload.and_then(|it| it.exec.as_ref())),
    ];
    for field in
        hooks.chain(others.into_iter().filter_map(|(field, exec)| exec.map(|_| field.into())))
    {
        found.violations.push(Violation::new(
            format!("spec.{field}.exec"),
            "needs the chart's value rights.exec",
        ));
    }
}

/// `cause` is why pods are replaced.
pub(super) fn no_way_back(context: &WorkloadContext, cause: &Cause) -> Option<String> {
    context.policy.as_ref().filter(|it| it.spec.on_failure == OnFailure::Rollback)?;
    let (key, why) = (context.workload.key(), context.no_way_back(cause)?);
    Some(format!("onFailure cannot take a replaced pod of {key} back, since {why}"))
}

/// For a template that has failed, whether it is applied again or only restarted.
pub fn check_failed_release(context: &WorkloadContext) -> Option<String> {
    let (policy, ledger) = context.policy.as_ref().zip(context.stored())?;
    let Workload { kind, meta, .. } = &*context.workload;
    let name = format!("{}/{}", kind.name().to_lowercase(), meta.name);
    let spec = policy.spec.rollout_spec();
    let warning =
        stays_stopped(ledger.versions.stage.as_ref()?, context, spec, &policy.steering, &name)?;
    let completed =
        context.revisions.iter().find(|it| Some(&it.id) == ledger.versions.completed.as_ref());
    let undo = completed.map(|it| {
        format!(
            "; to restart the pods, first run `kubectl rollout undo --to-revision={}`",
            it.number
        )
    });
    Some(warning + &undo.unwrap_or_default())
}

/// `name` is what the command line calls the rollout.
fn stays_stopped(
    stored: &Stage,
    applied: &impl Applied,
    spec: RolloutSpec,
    steering: &Steering,
    name: &str,
) -> Option<String> {
    let stage = engine::stage_for(Some(stored), &Meta::default(), applied, steering, stored.since);
    let failed = stage.aborted.clone().or_else(|| engine::failed_check(spec.analysis, &stage));
    let (why, command) = match failed {
        Some(why) => (why, "retry"),
        None if stage.soak?.crashed.is_some() => ("a pod restarted in its soak".into(), "promote"),
        None => return None,
    };
    Some(format!(
        "no pod restarts for this or gets it, since this release has failed: {why}; apply a fix, or run `pitstop {command} {name}`"
    ))
}

/// For a new template.
pub(super) fn check_release(
    context: &WorkloadContext,
    forth: &Method,
    back: impl FnOnce() -> Method,
) -> Vec<String> {
    let Some(policy) = &context.policy else { return Vec::new() };
    let mut warnings = Vec::from_iter(forth.cause().and_then(|cause| no_way_back(context, cause)));
    if forth.in_place().is_some()
        && policy.spec.on_failure == OnFailure::Rollback
        && let Some(cause) = back().cause()
        && (context.no_way_back(cause).is_some() || context.forbids(cause))
    {
        warnings
            .push(format!("onFailure cannot take this change back in place, because then {cause}"));
    }
    let Some((ledger, applied)) = context.stored().zip(context.applied()) else { return warnings };
    let is_earlier = ledger.versions.earlier.contains(&applied.id);
    if is_earlier
        && !context.is_in_rollback_window()
        && has_steps_or_windows(policy.spec.rollout_spec())
    {
        warnings.push(waits_in_steps(&policy.meta.name));
    }
    warnings
}

pub fn check_sidecar_release(old: Option<&Sidecar>, new: &Sidecar) -> Vec<String> {
    if old.is_some_and(|old| old.spec.containers == new.spec.containers) {
        return Vec::new();
    }
    let (spec, status, mut warnings) = (&new.spec, old.map(|it| &it.status), Vec::new());
    let name = format!("sidecarupgrade/{}", new.meta.name);
    if let Some(stage) = status.and_then(|it| it.stage.as_ref())
        && let Some(warning) =
            stays_stopped(stage, &new.target(), spec.rollout_spec(), &new.steering, &name)
    {
        return vec![warning];
    }
    let completed = || status.and_then(|it| it.completed.as_ref()).into_iter().flatten();
    let mut untried =
        spec.containers.iter().filter(|it| completed().all(|done| done.name != it.name));
    if let Some(container) = untried.next().filter(|_| spec.on_failure == OnFailure::Rollback) {
        let name = &container.name;
        warnings.push(format!("onFailure can stop this release but not take container {name:?} back, since no version of it has been completed; apply the version that the pods run first"));
    }
    if let Some(earlier) = status.map(|it| &it.earlier)
        && earlier.contains(&new.target())
        && !spec.rollback_window.covers(earlier, &new.target())
        && has_steps_or_windows(spec.rollout_spec())
    {
        warnings.push(waits_in_steps(&name));
    }
    warnings
}

fn has_steps_or_windows(spec: RolloutSpec) -> bool {
    !spec.steps.is_empty() || !spec.windows.is_empty()
}

fn waits_in_steps(name: &str) -> String {
    format!(
        "this goes back to an earlier version, and waits in the steps or for a window like a new release; run `pitstop promote {name} --full` to skip them, or set rollbackWindow"
    )
}

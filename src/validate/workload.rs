use serde_json::json;

use super::{
    findings::Findings,
    kruise::check_strategy,
    releases::{check_release, no_way_back},
};
use crate::{
    api::{Hold, Mode, OnFailure, Treatment, Trigger, Violation, marks},
    change::{Cause, Difference, Method, drain_is_off, forbidden},
    rollout::{Admission, kruise::applied_partition, workload::FROM_BOTTOM},
    snapshot::WorkloadContext,
    template::{Role, Template},
    view::{Kind, OwnStrategy, Workload},
};

/// Checks a workload's own update strategy against its policy.
pub fn check_workload(context: &WorkloadContext, plan: Option<&Admission>) -> Findings {
    if !context.workload.kind.is_native() {
        let mut found = check_strategy(&context.workload);
        found.warnings.extend(surprises(context, None));
        return found;
    }
    let violation = conflict(context).map(|cause| {
        let strategy = context.workload.strategy_path();
        let field = match &cause {
            Cause::Unknown(path) => path.clone(),
            Cause::RecreateStrategy | Cause::NoRightToCreateSets => format!("{strategy}.type"),
            _ => format!("{strategy}.rollingUpdate.maxSurge"),
        };
        let message = format!(
            "{} is InPlaceOnly, but every change would replace pods, because {cause}",
            context.governor()
        );
        Violation::new(field, message)
    });
    let warnings = surprises(context, plan.and_then(|plan| plan.obstacle.as_ref()));
    Findings { violations: violation.into_iter().collect(), warnings }
}

/// Checks the step from `old` to the workload's template.
pub fn check_template_change(
    context: &WorkloadContext,
    old: &Template,
    plan: Option<&Admission>,
) -> Findings {
    let mut found = Findings::default();
    let completed =
        plan.filter(|it| it.is_untouched).and_then(|it| context.template(it.completed.as_ref()?));
    if completed.as_ref() == Some(&context.workload.template) {
        return found;
    }
    let obstacle = plan.and_then(|plan| plan.obstacle.as_ref());
    let method = context.method(old, &context.workload.template, obstacle);
    found.warnings = check_release(context, &method, || {
        context.method(&context.workload.template, old, obstacle)
    });
    found.warnings.extend(configuration_warnings(context, old, plan));
    match method {
        Method::InPlace(change) => {
            if !change.restarts.is_empty() {
                found.warnings.extend(plan.and_then(|plan| plan.undrained.clone()));
            }
            found.warnings.extend(change.warnings(&context.workload.template));
        }
        Method::Replace(cause) if context.forbids(&cause) => {
            let reasons = if let Cause::Differences(it) = &*cause { &it.reasons[..] } else { &[] };
            for Difference { path, message, .. } in reasons {
                found.violations.push(Violation::new(format!("spec.template.{path}"), message));
            }
            found.violations.push(Violation::new("spec.template", forbidden(context, &cause)));
        }
        Method::Replace(cause) if cause.is_asked_for() => {}
        Method::Replace(cause) => {
            let is_ordered = context.steers_replacements(false);
            let by = if is_ordered { "in the policy's order" } else { "natively" };
            let what = format!("this change recreates the pods {by}, not in place");
            found.warnings.push(format!("{what}, because {cause}"));
            let is_held = context.holds().any(|it| !matches!(it, Hold::Manual | Hold::Order));
            if let Some(why) =
                context.no_way_back(&cause).filter(|_| is_held && !context.rolls_whole())
            {
                found.warnings.push(format!(
                    "a pod that is lost during the hold comes back with this change, since {why}"
                ));
            }
        }
    }
    found
}

/// The old ConfigMaps and Secrets are gone once a release has edited them.
fn configuration_warnings(
    context: &WorkloadContext,
    old: &Template,
    plan: Option<&Admission>,
) -> Vec<String> {
    let (new, mut warnings) = (&context.workload.template, Vec::new());
    let completed = plan.and_then(|it| context.template(it.completed.as_ref()?));
    let checksums = context.checksums_between(completed.as_ref().unwrap_or(old), new);
    let Some((policy, key)) = context.policy.as_ref().zip(checksums.first()) else {
        return warnings;
    };
    let (spec, what) = (&policy.spec, format!("this release changes configuration ({key})"));
    if spec.on_failure == OnFailure::Rollback || !spec.effective_steps().is_empty() {
        warnings.push(format!("{what}, which cannot go back by a restart: a rollback restores only the rest, until you revert the template and its ConfigMaps and Secrets"));
    }
    if context.holds().any(|it| it != Hold::Order) {
        let how = if spec.effective_steps().is_empty() {
            "lift the hold".into()
        } else {
            format!("run `pitstop promote {} --full`", policy.meta.name)
        };
        warnings.push(format!("{what}, and held pods keep the old one; if that stops working, as a rotated Secret does, {how} to renew them"));
    }
    warnings
}

pub(super) fn conflict(context: &WorkloadContext) -> Option<Cause> {
    let in_place_only =
        context.policy.as_ref().is_some_and(|policy| policy.spec.mode == Mode::InPlaceOnly);
    if in_place_only { context.native_cause(false, None) } else { None }
}

/// What is legal, but probably not what the user expects.
pub(super) fn surprises(context: &WorkloadContext, obstacle: Option<&Cause>) -> Vec<String> {
    let Some(policy) = &context.policy else { return Vec::new() };
    let workload: &Workload = &context.workload;
    let key = workload.key();
    if !key.kind.is_native() {
        let on_delete = (workload.strategy == OwnStrategy::OnDelete)
            .then(|| format!("{key} is OnDelete, so the policy has no effect"));
        return on_delete.or(applied_partition(workload)).into_iter().collect();
    }
    let (spec, pods, budget) = (&policy.spec, workload.replicas, context.max_unavailable());
    let waits_for_stand_ins =
        context.max_unavailable_with_surge() == 0 && context.stand_in_surge() > 0;
    let mut warnings = Vec::new();
    let mut warn = |holds: bool, warning: String| warnings.extend(holds.then_some(warning));
    match context.native_cause(true, obstacle) {
        Some(cause) if cause.is_asked_for() => {}
        Some(cause) => warn(
            true,
            format!("image changes to {key} will roll natively, not in place, because {cause}"),
        ),
        None => warn(
            pods > 0 && budget >= pods && !context.is_lone_recreate() && !waits_for_stand_ins,
            format!(
                "maxUnavailable is {budget} of {pods} pods, so an upgrade takes every pod of {key} down at once"
            ),
        ),
    }
    // With one pod and no surge, Kubernetes has an outage too.
    let keeps_serving =
        workload.strategy != OwnStrategy::Recreate && (pods > 1 || workload.max_surge() > 0);
    if let Some(service) =
        context.balancers.sending_to(&workload.pod_labels).filter(|_| keeps_serving)
    {
        warn(spec.drain.wait().is_none() && !context.is_manual(), drain_is_off(service));
    }
    let labelled = format!("the pods of {key} are labelled {}=true", marks::IGNORE);
    warn(workload.opts_out(), format!("{labelled}, so the policy has no effect"));
    for (index, rule) in spec.change_rules.iter().enumerate() {
        let regular = rule.containers.iter().map(|name| ("containers", name));
        for (list, name) in
            regular.chain(rule.init_containers.iter().map(|it| ("initContainers", it)))
        {
            warn(
                workload.template.container(name).is_some_and(|it| it.role.list() != list),
                format!(
                    "changeRules[{index}] does not cover {name:?}, which is not among the {list} of {key}"
                ),
            );
        }
    }
    for (index, rule) in spec.change_rules.iter().enumerate() {
        let role = |name| workload.template.container(name).map(|it| it.role);
        for name in rule.restart.iter().flat_map(|it| &it.containers).filter(|it| *it != "*") {
            warn(
                role(name).is_none_or(|role| role == Role::Init),
                format!(
                    "changeRules[{index}] restarts {name:?}, which is no container or native sidecar of {key}"
                ),
            );
        }
        let reruns = rule.treat_as == Some(Treatment::Rerun)
            && rule.init_containers.iter().any(|name| role(name).is_some());
        warn(
            reruns && !context.features.rights.rerun_init_containers,
            format!(
                "changeRules[{index}] has no effect on {key} without the chart's value rights.rerunInitContainers"
            ),
        );
    }
    let strategy = &spec.update_strategy;
    let picks = strategy.orders() || strategy.selector.is_some() || spec.topology.is_some();
    warn(workload.counts_from_bottom && picks, FROM_BOTTOM.into());
    let hooks = || spec.hooks.named().map(|it| it.1);
    let probes = Vec::from_iter(hooks().map(|it| it.probe()).chain(spec.leader.clone()));
    let commands = probes
        .iter()
        .filter_map(|it| it.exec.as_ref())
        .chain(spec.config.reload.iter().filter_map(|it| it.exec.as_ref()));
    for name in commands.filter_map(|it| it.container.as_deref()) {
        let is_there =
            workload.template.container(name).is_some() || context.injected().contains(&name);
        warn(!is_there, format!("{key} has no container {name:?} to run a command in"));
    }
    for port in probes.iter().filter_map(|it| Some(json!(it.http_get.as_ref()?.port.as_ref()?))) {
        let declared = workload.template.containers().filter_map(|it| it.json["ports"].as_array());
        warn(
            !declared.flatten().any(|it| it["name"] == port || it["containerPort"] == port),
            format!("no container of {key} declares the port {port} that a hook calls"),
        );
    }
    let skips_hook = spec.hooks.before_stop.is_some() && context.is_manual();
    warn(skips_hook, format!("beforeStop does not run for {key}, whose trigger is Manual"));
    let skips_action = spec.hooks.before_drain.is_some() && context.is_manual();
    warn(skips_action, format!("beforeDrain does not run for {key}, whose trigger is Manual"));
    let is_recreate = context.rolls_whole();
    let whole = if workload.unknown.is_some() { "rolls natively" } else { "is Recreate" };
    warn(
        is_recreate && key.kind == Kind::StatefulSet && context.steers_replacements(false),
        format!("{key} {whole}, so while a release is held its controller may create no pod"),
    );
    warn(
        is_recreate
            && (!spec.effective_steps().is_empty()
                || spec.topology.is_some()
                || !probes.is_empty()),
        format!(
            "{key} {whole}, so steps hold it whole until it is promoted past them all, and topology and hooks do not apply"
        ),
    );
    if let Some(warning) =
        context.native_cause(false, None).and_then(|it| no_way_back(context, &it))
    {
        warn(true, warning);
    }
    if let Some(order) = &spec.workload_order {
        warn(
            is_recreate,
            format!("{key} {whole}, so it does not wait for its place in the workloadOrder"),
        );
        warn(
            workload.meta.label(&order.label).is_none(),
            format!("{key} has no label {:?}, so it goes last", order.label),
        );
    }
    let own = workload.partition();
    warn(
        own > 0,
        format!("the {own} lowest ordinals stay as they are, by the own partition of {key}"),
    );
    warn(
        workload.strategy == OwnStrategy::OnDelete && spec.trigger.is_none(),
        format!("{key} is OnDelete, so the trigger is Manual unless the policy says Automatic"),
    );
    warn(
        is_recreate && spec.trigger == Some(Trigger::Manual),
        format!("{key} {whole}, so the Manual trigger holds it whole until that is lifted"),
    );
    warnings
}

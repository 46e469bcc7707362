use std::sync::Arc;

use jiff::SignedDuration;

use super::{
    findings::Findings,
    releases::{check_addresses, check_commands},
    rules::{unmatched, unprepared},
    workload::{conflict, surprises},
};
use crate::{
    api::{Amount, Step, Violation},
    rollout::{self, workload::not_enabled},
    snapshot::{Object, Resource, Snapshot},
    template::rule_warnings,
    view::{ClusterPolicy, Policy},
};

/// It leaves a minute for the upgrade itself.
const LONGEST_SAFE_SOAK: SignedDuration = SignedDuration::from_mins(4);
/// The API server cuts them short at 4,096 characters in all.
const MOST_WARNINGS: usize = 15;

pub fn check_policy(policy: &Arc<Policy>, snapshot: &Snapshot, now: jiff::Timestamp) -> Findings {
    let mut found = check_alone(policy, snapshot);
    if !snapshot.is_enabled(&policy.meta.namespace) {
        found.warnings.insert(0, not_enabled(&policy.meta.namespace));
    }
    let covered = snapshot.covered_by(policy);
    let templates = covered.iter().filter_map(|key| Some(snapshot.workload(key)?.template.clone()));
    let upgrades = snapshot.sidecars(&policy.meta.namespace);
    let injected =
        upgrades.iter().flat_map(|it| &it.spec.containers).filter(|it| it.inject.is_some());
    let injected = Vec::from_iter(injected.map(|it| &*it.name));
    found.warnings.extend(unmatched(
        &policy.spec.change_rules,
        &Vec::from_iter(templates),
        &injected,
    ));
    let Some(key) = policy.target() else {
        found.warnings.extend(selector_warnings(policy, snapshot));
        return found;
    };
    let first = snapshot.policies(&key).into_iter().next().filter(|it| it.target().is_some());
    if let Some(first) = first.filter(|first| first.meta.name != policy.meta.name) {
        let message = format!("{key} is already the target of UpgradePolicy {:?}", first.meta.name);
        found.violations.push(Violation::new("spec.targetRef", message));
    }
    let rollout = snapshot.rollout(&key);
    let has_pods = rollout.as_ref().is_some_and(|it| it.context.workload.replicas > 0);
    if !has_pods
        && matches!(policy.spec.update_strategy.max_unavailable, Some(Amount::Percent(100..)))
    {
        found.warnings.push("maxUnavailable 100% takes every pod down at once".into());
    }
    // In files, another workload of that kind suggests a slip in the name or the namespace.
    let mut of_its_kind = snapshot.list(Resource::Workloads(key.kind), None);
    let is_unclaimed =
        |it: &Object| snapshot.workload_behind(it).is_some_and(|it| !snapshot.is_managed(&it));
    if rollout.is_none() && snapshot.server.is_none() && of_its_kind.any(is_unclaimed) {
        let missing = format!("{key} of namespace {:?}", key.namespace);
        found.warnings.push(format!("{missing} is not in the files, though another is"));
    }
    let Some(mut rollout) = rollout else { return found };
    rollout.context.copy_templates();
    rollout.context.policy = Some(policy.clone());
    let plan = rollout::plan(&rollout, now);
    if let Some(cause) = conflict(&rollout.context) {
        let message = format!("cannot be InPlaceOnly for {key}, because {cause}");
        found.violations.push(Violation::new("spec.mode", message));
    }
    found.warnings.extend(surprises(&rollout.context, plan.admission.obstacle.as_ref()));
    found.warnings.extend(unprepared(&rollout.context, &rollout.pods));
    found.warnings.extend(plan.report.warnings);
    found
}

pub fn check_cluster_policy(new: &ClusterPolicy, snapshot: &Snapshot) -> Findings {
    let mut found = check_alone(&new.policy, snapshot);
    let selectors =
        |it: &ClusterPolicy| it.policy.spec.workload_selector.clone().unwrap_or_default();
    for other in
        snapshot.cluster_policies().filter(|it| it.meta.name != new.meta.name).take(MOST_WARNINGS)
    {
        if other.namespace_selector.overlaps(&new.namespace_selector)
            && selectors(&other).overlaps(&selectors(new))
        {
            let other = format!("{} {:?}", ClusterPolicy::KIND, other.meta.name);
            found.warnings.push(format!(
                "a workload could match {other} too; the first by name then governs it"
            ));
        }
    }
    found
}

/// Whatever its workloads are.
fn check_alone(policy: &Policy, snapshot: &Snapshot) -> Findings {
    let mut found = Findings { violations: policy.violations.clone(), warnings: Vec::new() };
    let strategy = &policy.spec.update_strategy;
    let amounts = [("partition", strategy.partition), ("maxUnavailable", strategy.max_unavailable)];
    for (field, amount) in amounts {
        if let Some(amount @ Amount::Percent(101..)) = amount {
            found.warnings.push(format!("{field} {amount} is the same as 100%"));
        }
    }
    // A refused copy would leave the namespace with no default at all.
    let namespace = policy.copy_of().is_none().then_some(&*policy.meta.namespace);
    check_addresses(policy.spec.rollout_spec(), namespace, snapshot, &mut found);
    check_commands(
        policy.spec.rollout_spec(),
        policy.spec.config.reload.as_ref(),
        snapshot,
        &mut found,
    );
    found.warnings.extend(rule_warnings(&policy.spec.change_rules));
    found.warnings.extend(outlasts_clients(&policy.spec.steps));
    found
}

fn outlasts_clients(steps: &[Step]) -> Option<String> {
    let soaks: SignedDuration = steps.iter().filter_map(|step| Some(step.soak?.0)).sum();
    (steps.iter().any(|step| step.approval) || soaks >= LONGEST_SAFE_SOAK).then(|| {
        "these steps can outlast the five minutes that Helm and Flux wait by default; raise their timeout, or they fail the release and may roll it back".into()
    })
}

fn selector_warnings(policy: &Arc<Policy>, snapshot: &Snapshot) -> Vec<String> {
    let (Some(selector), []) = (&policy.spec.workload_selector, &policy.violations[..]) else {
        return Vec::new();
    };
    let overlaps = |other: &Arc<Policy>| {
        other.meta.name != policy.meta.name
            && other.copy_of().or(policy.copy_of()).is_none()
            && other.spec.workload_selector.as_ref().is_some_and(|it| it.overlaps(selector))
    };
    let rivals = snapshot.selectors(&policy.meta.namespace).filter(overlaps).map(|other| {
        let other = format!("UpgradePolicy {:?}", other.meta.name);
        format!("a workload could match {other} too; the older of the two then governs it")
    });
    let contexts = snapshot.covered_by(policy).into_iter().filter_map(|key| snapshot.context(&key));
    let governed = contexts.filter(|it| it.policy.as_ref().is_none_or(|it| it.target().is_none()));
    let of_workloads = governed.flat_map(|mut context| {
        context.policy = Some(policy.clone());
        let pods = snapshot.pods_to_prepare(&context);
        surprises(&context, None).into_iter().chain(unprepared(&context, &pods))
    });
    rivals.chain(of_workloads).take(MOST_WARNINGS).collect()
}

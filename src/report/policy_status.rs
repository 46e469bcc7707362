//! A policy's status, from the plans of the workloads that it covers.

use std::{collections::HashSet, sync::Arc};

use crate::{
    api::{Phase, PolicyStatus, Progress, WorkloadStatus},
    rollout::Plans,
    rollout::workload::not_enabled,
    snapshot::Snapshot,
    view::{Policy, WorkloadKey},
};

const MOST_NAMED: usize = 20;
/// So that the policy stays far below what etcd takes.
const MOST_LISTED: usize = 500;

/// The status without its conditions. `None` until every plan has been made under the policy as it is now.
pub fn policy_status(policy: &Policy, snapshot: &Snapshot, plans: &Plans) -> Option<PolicyStatus> {
    let (progress, mut workloads) = progress(policy, snapshot, plans)?;
    let unlisted = workloads.len().saturating_sub(MOST_LISTED) as u32;
    if unlisted > 0 {
        let needy_first = [Phase::Blocked, Phase::Held, Phase::Upgrading, Phase::Recreating];
        workloads.sort_by_key(|it| {
            needy_first.iter().take_while(|phase| it.progress.phase != Some(**phase)).count()
        });
        workloads.truncate(MOST_LISTED);
    }
    let observed_generation = Some(policy.meta.generation);
    Some(PolicyStatus {
        observed_generation,
        progress,
        conditions: Vec::new(),
        workloads,
        unlisted,
    })
}

/// The workloads that it governs, and that its status had no room for.
pub fn unlisted(policy: &Policy, snapshot: &Snapshot) -> Vec<WorkloadKey> {
    if policy.status.unlisted == 0 {
        return Vec::new();
    }
    let listed =
        HashSet::<_>::from_iter(policy.status.workloads.iter().map(|it| (&*it.kind, &*it.name)));
    let mut keys = snapshot.covered_by(policy);
    keys.retain(|key| {
        !listed.contains(&(key.kind.short_name(), &*key.name))
            && snapshot.policies(key).first().is_some_and(|it| it.meta.uid == policy.meta.uid)
    });
    keys
}

fn progress(
    policy: &Policy,
    snapshot: &Snapshot,
    plans: &Plans,
) -> Option<(Progress, Vec<WorkloadStatus>)> {
    let alone =
        |phase, message| Some((Progress { phase, message, ..Progress::default() }, Vec::new()));
    let (covered, target) = (snapshot.covered_by(policy), policy.target());
    if !snapshot.is_enabled(&policy.meta.namespace) {
        return alone(Some(Phase::Blocked), not_enabled(&policy.meta.namespace));
    }
    if let Some(key) = &target
        && let Some(first) = snapshot.policies(key).first()
        && first.meta.uid != policy.meta.uid
    {
        let why = format!("{key} is already the target of UpgradePolicy {:?}", first.meta.name);
        return alone(Some(Phase::Blocked), why);
    }
    if covered.is_empty() {
        return match (target, policy.violations.first()) {
            (Some(key), _) => alone(None, format!("{key} does not exist yet")),
            (None, Some(fault)) => {
                alone(Some(Phase::Blocked), format!("the policy is invalid: {fault}"))
            }
            (None, None) => alone(None, "no workload matches".into()),
        };
    }
    let entries = covered.iter().map(|key| entry(policy, key, snapshot, plans));
    let entries: Vec<_> = entries.collect::<Option<_>>()?;
    let progress = if target.is_some() { entries[0].progress.clone() } else { sum_up(&entries) };
    Some((progress, entries))
}

fn entry(
    policy: &Policy,
    key: &WorkloadKey,
    snapshot: &Snapshot,
    plans: &Plans,
) -> Option<WorkloadStatus> {
    let policies = snapshot.policies(key);
    let (governor, plan) = (policies.first()?, plans.get(key)?);
    let mut entry = WorkloadStatus {
        kind: key.kind.short_name().into(),
        name: key.name.clone(),
        observed_generation: plan.basis.generation,
        overlap: overlap(policy, &policies),
        ..WorkloadStatus::default()
    };
    if governor.meta.uid == policy.meta.uid {
        plan.basis.is_under(policy).then_some(())?;
        entry.max_unavailable = plan.report.max_unavailable.try_into().unwrap_or(u32::MAX);
        entry.next = plan.report.line.granted.iter().take(MOST_NAMED).cloned().collect();
        entry.stand_ins = plan.report.line.stand_ins.len() as u32;
        entry.progress = plan.report.progress.clone();
    }
    Some(entry)
}

/// `policies` are all that cover the workload, the governing one first.
fn overlap(policy: &Policy, policies: &[Arc<Policy>]) -> Option<String> {
    match policies {
        [first, ..] if first.meta.uid != policy.meta.uid => {
            let why = match (first.target(), first.copy_of(), policy.copy_of()) {
                (Some(_), ..) => "names it",
                (_, None, Some(_)) => "is the namespace's own",
                (_, Some(_), _) => "selects it too, and is first by name",
                _ => "selects it too, and is older",
            };
            Some(format!("governed by UpgradePolicy {:?}, which {why}", first.meta.name))
        }
        [first, second, ..] if first.target().is_none() && second.copy_of().is_none() => {
            Some(format!(
                "also selected by UpgradePolicy {:?}, which is newer and has no effect on it",
                second.meta.name
            ))
        }
        _ => None,
    }
}

/// The phase that most needs attention, and the counts of all.
fn sum_up(entries: &[WorkloadStatus]) -> Progress {
    let urgent_first =
        [Phase::Blocked, Phase::Upgrading, Phase::Recreating, Phase::Held, Phase::Complete];
    let in_phase = |phase| entries.iter().filter(move |it| it.progress.phase == Some(phase));
    let phase = urgent_first.into_iter().find(|phase| in_phase(*phase).next().is_some());
    let governed = entries.iter().filter(|it| it.progress.phase.is_some()).count();
    let summary = phase.and_then(|phase| {
        let WorkloadStatus { kind, name, progress, .. } = in_phase(phase).next()?;
        let count = format!("{} of {governed} workloads are {phase:?}", in_phase(phase).count());
        let example = format!("; {kind} {name:?}: {}", progress.message);
        Some(if phase == Phase::Complete { count } else { count + &example })
    });
    let overlap = entries.iter().find_map(|WorkloadStatus { kind, name, overlap, .. }| {
        Some(format!("{kind} {name:?} is {}", overlap.as_ref()?))
    });
    let sum = |count: fn(&Progress) -> u32| entries.iter().map(|it| count(&it.progress)).sum();
    Progress {
        phase,
        reason: entries.iter().find_map(|it| it.progress.reason),
        message: Vec::from_iter(summary.into_iter().chain(overlap)).join("; "),
        pods: sum(|it| it.pods),
        updated: sum(|it| it.updated),
        ready: sum(|it| it.ready),
        not_upgradable: sum(|it| it.not_upgradable),
        ..Progress::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        rollout::Plan,
        snapshot::{Object, Resource},
        view::Kind,
    };

    #[test]
    fn a_large_policy_counts_every_workload_and_lists_the_needy_ones() {
        let (mut snapshot, mut plans) = (Snapshot::default(), Plans::new());
        let policy = json!({"metadata": {"name": "all", "namespace": "shop"}, "spec": {"workloadSelector": {}}});
        let policy: Arc<Policy> = serde_json::from_value(policy).unwrap();
        snapshot.insert(Object::Policy(policy.clone()));
        for number in 0..MOST_LISTED + 2 {
            let metadata = json!({"name": format!("web-{number:03}"), "namespace": "shop"});
            let workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": {}}});
            let object = Object::read(Resource::Workloads(Kind::Deployment), workload).unwrap();
            let mut plan = Plan::default();
            plan.basis.note_governor(Some(&policy));
            plan.report.progress.phase =
                Some(if number < MOST_LISTED { Phase::Complete } else { Phase::Held });
            plans.insert(snapshot.workload_behind(&object).unwrap(), plan.into());
            snapshot.insert(object);
        }
        let status = policy_status(&policy, &snapshot, &plans).unwrap();
        assert!(status.progress.message.starts_with("2 of 502 workloads are Held"));
        assert_eq!(
            (status.workloads.len(), status.unlisted, &*status.workloads[1].name),
            (500, 2, "web-501")
        );
        let rest = unlisted(&Policy { status, ..Policy::clone(&policy) }, &snapshot);
        assert_eq!(Vec::from_iter(rest.into_iter().map(|it| it.name)), ["web-498", "web-499"]);
    }
}

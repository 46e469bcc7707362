//! Keeps each policy's status in line with the plan.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::Patch;
use serde_json::json;

use super::{Driver, apply, events};
use crate::{
    api::{Phase, PolicyStatus, Progress, WorkloadStatus},
    cluster::api,
    rollout::{Plan, Resource, not_enabled},
    workload::{Meta, Policy, WorkloadKey},
};

const MOST_NAMED: usize = 20;

/// `policies` are all that name the workload, the governing one first.
pub(super) async fn report(
    driver: &Driver,
    key: &WorkloadKey,
    policies: &[Arc<Policy>],
    plan: Option<&Plan>,
    is_enabled: bool,
) -> kube::Result<()> {
    let blocked =
        |message| Progress { phase: Some(Phase::Blocked), message, ..Progress::default() };
    for (rank, policy) in policies.iter().enumerate() {
        let plan = plan.filter(|_| rank == 0 && is_enabled);
        let progress = match plan {
            Some(plan) => plan.progress.clone(),
            None if !is_enabled => blocked(not_enabled(&key.namespace)),
            None if rank > 0 => blocked(format!(
                "{key} is already the target of UpgradePolicy {:?}",
                policies[0].meta.name
            )),
            None => {
                Progress { message: format!("{key} does not exist yet"), ..Progress::default() }
            }
        };
        let workload = plan.map(|plan| WorkloadStatus {
            kind: key.kind.short_name().into(),
            name: key.name.clone(),
            observed_generation: plan.generation,
            max_unavailable: plan.budget.try_into().unwrap_or(u32::MAX),
            next: plan.granted.iter().take(MOST_NAMED).cloned().collect(),
            progress: progress.clone(),
        });
        let status = PolicyStatus {
            observed_generation: Some(policy.meta.generation),
            conditions: conditions(&policy.meta, &policy.status.conditions, &progress),
            workloads: workload.into_iter().collect(),
            progress,
        };
        if status != policy.status {
            write(driver, policy, status).await?;
        }
    }
    Ok(())
}

pub(super) fn conditions(meta: &Meta, stored: &[Condition], progress: &Progress) -> Vec<Condition> {
    [Phase::Complete, Phase::Blocked].map(|phase| condition(meta, stored, phase, progress)).into()
}

fn condition(meta: &Meta, stored: &[Condition], phase: Phase, progress: &Progress) -> Condition {
    let holds = progress.phase == Some(phase);
    let (type_, status) = (format!("{phase:?}"), if holds { "True" } else { "False" }.to_owned());
    let unchanged = stored.iter().find(|it| it.type_ == type_ && it.status == status);
    Condition {
        last_transition_time: unchanged
            .map_or(Time(Timestamp::now()), |it| it.last_transition_time.clone()),
        observed_generation: Some(meta.generation),
        reason: progress.phase.map_or("NoWorkload".into(), |phase| format!("{phase:?}")),
        message: if holds { progress.message.clone() } else { String::new() },
        type_,
        status,
    }
}

async fn write(driver: &Driver, policy: &Policy, status: PolicyStatus) -> kube::Result<()> {
    let policies = api(&driver.client, Resource::Policies, &policy.meta.namespace);
    let patch = Patch::Merge(json!({"status": status}));
    let answer = policies.patch_status(&policy.meta.name, &apply::params(), &patch).await;
    if let Some(stored) = answer.as_ref().ok().and_then(|raw| raw.read(Resource::Policies)) {
        events::announce_phase(
            driver,
            events::reference(Resource::Policies, &policy.meta),
            &policy.status.progress,
            &status.progress,
        );
        driver.cache.refresh(stored);
    }
    apply::unless_gone(answer)
}

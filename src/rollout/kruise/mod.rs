//! OpenKruise's workloads and others like them. Their own controllers change the pods, so Pitstop checks their
//! strategies, holds them by their partition, and says in which order the pods will go.

mod hold;
mod order;

pub use hold::{applied_partition, on_write};

use super::{
    engine::{QueueReport, first_and_more},
    workload::Plan,
    write::Write,
};
use crate::{
    api::{Phase, Progress},
    snapshot::Rollout,
    view::{Custom, OwnStrategy},
};

pub(super) fn plan(rollout: &Rollout, custom: &Custom) -> Plan {
    let context = &rollout.context;
    let mut plan = order::line_up(rollout, custom);
    plan.report.progress = progress(rollout, custom, &plan.report.line);
    let edit = hold::next(context, custom);
    plan.work.writes.extend(edit.map(|edit| Write::Partition(context.workload.clone(), edit)));
    plan
}

fn progress(rollout: &Rollout, custom: &Custom, line: &QueueReport) -> Progress {
    let (context, workload) = (&rollout.context, &rollout.context.workload);
    let has_status = workload.observed_generation > 0;
    let counts = if has_status { workload.counts } else { order::count(rollout, custom) };
    let old = workload.replicas.saturating_sub(counts.updated);
    let held = line.order.get(line.released).map_or_else(
        || format!("{} pods", if workload.is_observed() { old } else { workload.replicas }),
        |first| first_and_more(&first.pod, line.order.len() - line.released - 1),
    );
    let has_stopped = if workload.is_observed() {
        old <= workload.partition() as usize && counts.updated_ready >= counts.updated
    } else {
        workload.partition() as usize >= workload.replicas
    };
    let policy = context.policy.as_ref();
    let (phase, message) = if let Some(defect) = policy.and_then(|it| it.defect.as_ref()) {
        (Phase::Blocked, format!("the policy is invalid: {defect}"))
    } else if workload.is_observed() && old == 0 && counts.updated_ready >= workload.replicas {
        (Phase::Complete, "every pod runs the workload's template".into())
    } else if workload.strategy == OwnStrategy::OnDelete {
        (Phase::Held, format!("its controller leaves {held} alone, by its own strategy"))
    } else if workload.paused {
        (Phase::Held, format!("holding {held}, because the workload is paused"))
    } else if has_stopped {
        (Phase::Held, format!("holding {held}, because {}", hold::why(context)))
    } else if workload.is_observed() {
        (Phase::Upgrading, "its own controller is upgrading the pods".into())
    } else {
        (Phase::Upgrading, "waiting for the workload's controller".into())
    };
    Progress {
        phase: Some(phase),
        message,
        pods: counts.replicas as u32,
        updated: counts.updated as u32,
        ready: counts.ready as u32,
        not_upgradable: line.not_upgradable.len() as u32,
        revision: context.rollout_name(),
        step: None,
        ..Progress::default()
    }
}

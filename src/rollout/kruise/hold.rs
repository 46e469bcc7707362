//! The hold by partition. The webhook raises it in the very write that changes the template, and the driver
//! lowers it from there. The user's own value travels beside it, in an annotation.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::{
    api::{Amount, Hold},
    rollout::write::PartitionEdit,
    snapshot::WorkloadContext,
    strategy,
    view::{Custom, OwnStrategy, PartitionHold, Shape, Workload},
};

impl PartitionEdit {
    /// Gives the user's own value back, if Pitstop has it.
    pub fn releasing(custom: &Custom) -> Option<Self> {
        Self { partition: custom.own_partition(custom.hold.as_ref()), hold: None }
            .unless_stored(custom)
    }

    fn holding(hold: PartitionHold) -> Self {
        Self { partition: hold.held.clone(), hold: Some(hold) }
    }

    fn unless_stored(self, custom: &Custom) -> Option<Self> {
        (self.partition.as_ref() != custom.partition() || self.hold != custom.hold).then_some(self)
    }
}

/// For someone else's write, which turns `old` into the context's workload.
pub fn on_write(context: &WorkloadContext, old: &Workload) -> Option<PartitionEdit> {
    let new = &context.workload;
    let (custom, earlier) = (new.custom.as_ref()?, old.custom.as_ref()?.hold.as_ref());
    let has_changed = old.template != new.template;
    if context.policy.is_none() || (earlier.is_none() && !has_changed) {
        return None;
    }
    let own = custom.own_partition(custom.hold.as_ref().or(earlier));
    let stable = match earlier {
        Some(hold) if !has_changed || !is_finished(old, 0) => hold.stable.clone(),
        _ => (!is_mid_rollout(old)).then(|| old.template.fingerprint()),
    };
    let is_rollback = is_stable(context, old, stable.as_ref());
    if new.strategy == OwnStrategy::OnDelete || (is_rollback && earlier.is_none()) {
        return PartitionEdit { partition: own, hold: None }.unless_stored(custom);
    }
    let held = match earlier {
        _ if is_rollback => own.clone(),
        Some(hold) if !has_changed => hold.held.clone(),
        _ if matches!(custom.shape, Shape::CloneSet | Shape::AdvancedDaemonSet) => {
            Some(IntOrString::String("100%".into()))
        }
        _ => Some(count(old.replicas.max(new.replicas))),
    };
    PartitionEdit::holding(PartitionHold { own, held, stable }).unless_stored(custom)
}

/// The driver's next write.
pub(super) fn next(context: &WorkloadContext, custom: &Custom) -> Option<PartitionEdit> {
    let workload = &context.workload;
    let own = custom.own_partition(custom.hold.as_ref());
    let own_count = strategy::partition(own.as_ref().map(Amount::lenient), workload.replicas);
    // The user's own partition may be lowered at any time, so it does not end a hold of the policy's.
    let is_asked = kept(context).is_some() || context.is_paused_by_hand();
    let is_over = workload.strategy == OwnStrategy::OnDelete
        || is_finished(workload, if is_asked { 0 } else { own_count });
    if context.policy.is_none() || is_over {
        return PartitionEdit::releasing(custom);
    }
    let stable = custom.hold.as_ref().and_then(|hold| hold.stable.clone());
    let is_rollback = is_stable(context, workload, stable.as_ref());
    let by_hand = context.is_paused_by_hand().then_some(workload.replicas);
    let (current, kept) =
        (workload.partition() as usize, by_hand.or(if is_rollback { None } else { kept(context) }));
    // A hold that comes mid-rollout, or after the webhook failed open, begins here.
    if custom.hold.is_none() && !(is_mid_rollout(workload) && kept > Some(current)) {
        return None;
    }
    let held = match kept {
        None if is_rollback => own.clone(),
        None => own.clone().or(Some(count(0))),
        Some(kept) => {
            // Above the number of old pods, a CloneSet may take upgraded ones back.
            let old = workload.replicas.saturating_sub(workload.counts.updated);
            let wanted = kept.max(own_count).min(current.max(old));
            if wanted == current { custom.partition().cloned() } else { Some(count(wanted)) }
        }
    };
    PartitionEdit::holding(PartitionHold { own, held, stable }).unless_stored(custom)
}

/// How many pods the policy keeps on the old version, if it asks for a hold at all.
fn kept(context: &WorkloadContext) -> Option<usize> {
    let (policy, replicas) = (context.policy.as_ref()?, context.workload.replicas);
    if policy.spec.update_strategy.paused || policy.defect.is_some() {
        return Some(replicas);
    }
    let partition = policy.spec.update_strategy.partition.filter(|it| !it.is_zero());
    partition.map(|amount| strategy::partition(Some(amount), replicas))
}

pub(super) fn why(context: &WorkloadContext) -> String {
    let partition = context.policy.as_ref().and_then(|it| it.spec.update_strategy.partition);
    let is_ours = kept(context) >= Some(context.workload.partition() as usize);
    match partition {
        _ if context.is_paused_by_hand() => Hold::PausedByHand.to_string(),
        _ if context.policy.as_ref().is_some_and(|it| it.spec.update_strategy.paused) => {
            Hold::Paused.to_string()
        }
        Some(amount) if is_ours => Hold::Partition(amount).to_string(),
        _ => format!("the workload's partition is {}", context.workload.partition()),
    }
}

/// The warning for a manifest that has the field which Pitstop writes.
pub fn applied_partition(workload: &Workload) -> Option<String> {
    let custom = workload.custom.as_ref().filter(|custom| custom.partition_is_applied)?;
    Some(format!(
        "the manifest sets {}.partition, which Pitstop writes during a rollout, so server-side apply will conflict; set the policy's partition instead",
        custom.rolling_path().join(".")
    ))
}

/// Whether the context's template is the stable one, by the record or by the status of `stored`.
fn is_stable(context: &WorkloadContext, stored: &Workload, recorded: Option<&String>) -> bool {
    let template = &context.workload.template;
    let is_current = |name| Some(name) == stored.current_revision.as_ref();
    let mut named = context.revisions.iter().filter(|it| is_current(&it.meta.name));
    match recorded {
        Some(fingerprint) => *fingerprint == template.fingerprint(),
        None => named.any(|revision| revision.template == *template),
    }
}

fn is_mid_rollout(workload: &Workload) -> bool {
    let has_one_revision = workload.current_revision.is_some()
        && workload.current_revision == workload.update_revision;
    !has_one_revision && workload.counts.updated < workload.counts.replicas
}

fn is_finished(workload: &Workload, left_old: usize) -> bool {
    let counts = workload.counts;
    workload.is_observed()
        && counts.replicas.saturating_sub(counts.updated) <= left_old
        && counts.updated_ready + left_old >= workload.replicas
}

fn count(pods: usize) -> IntOrString {
    IntOrString::Int(pods.try_into().unwrap_or(i32::MAX))
}

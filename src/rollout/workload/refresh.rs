//! A container that restarts just after its ConfigMap has changed can still find the old files. Any new annotation has
//! the kubelet refresh a pod's volumes, so the pod gets one first. It stays as it is meanwhile, and may still lose its turn.

use super::{edit::VOLUME_REFRESH, pods::Pods};
use crate::{
    change::Change,
    rollout::write::{PodEdit, PodWrite},
    view::{Pod, Record},
};

/// Unless the pod has had it in this turn, or needs none.
pub fn request(pods: &Pods, pod: &Pod, change: &Change) -> Option<PodWrite> {
    if !change.refreshes_volumes {
        return None;
    }
    let (record, refreshed_for) =
        (pod.record.as_deref().cloned().unwrap_or_default(), pods.occasion(pod));
    if record.refreshed_for == refreshed_for {
        return None;
    }
    let not_before = pods.input.clock.now.checked_add(VOLUME_REFRESH).ok();
    let record = Some(Record { refreshed_for, not_before, ..record });
    Some(PodWrite::Edit(PodEdit { record, ..PodEdit::default() }))
}

pub fn is_over(pods: &Pods, pod: &Pod, change: &Change) -> bool {
    let until = pod.record.as_ref().and_then(|record| record.not_before);
    !change.refreshes_volumes || until.is_none_or(|at| pods.input.clock.reached(at))
}

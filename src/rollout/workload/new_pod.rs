//! Whether a pod that goes in place would end as a new one does.

use super::method::Cause;
use crate::{api::Preview, change::Change, workload::Pod};

/// What a new pod would have, and this one cannot get by `change`.
pub fn unlike_a_new_pod(preview: Option<&Preview>, pod: &Pod, change: &Change) -> Option<Cause> {
    let preview = preview?;
    let pulls = !change.images.is_empty() || !change.init_images.is_empty();
    let mut secrets = preview.pull_secrets.iter().filter(|_| pulls);
    let why = if let Some(difference) = preview.differences.first() {
        format!("in a new pod, {difference}")
    } else if let Some(secret) = secrets.find(|it| !pod.pull_secrets.contains(it)) {
        format!("a new pod gets the pull secret {secret:?}, which the running ones lack")
    } else {
        let (old, new) = pod.qos_class.zip(preview.qos_class).filter(|(old, new)| old != new)?;
        format!("the QoS class of a new pod is {new:?}, not {old:?}")
    };
    Some(Cause::NewPod(why))
}

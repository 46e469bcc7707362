//! What a review is about.

use std::sync::Arc;

use arcstr::ArcStr;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::template::fingerprint;
use crate::view::{ClusterPolicy, Kind, Meta, Pod, Policy, Revision, Sidecar, Workload};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    /// For a new pod, ahead of the webhooks of meshes and other injectors.
    MutateFirst,
    Mutate,
    Validate,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub user: String,
    pub dry_run: bool,
    pub action: Action,
    /// For a pod's creation, the text of the whole review. Few need more of the pod than the action has.
    pub review: ArcStr,
}

#[derive(Clone, Debug)]
pub enum Action {
    CreatePod(Arc<Pod>),
    UpdatePod {
        old: Arc<Pod>,
        new: Arc<Pod>,
    },
    /// `plain` is a delete by name with no precondition or forced grace, as workload controllers send.
    DeletePod {
        pod: Arc<Pod>,
        plain: bool,
    },
    WriteReplicaSet {
        old: Option<Arc<Revision>>,
        new: Arc<Revision>,
    },
    DeleteReplicaSet(Arc<Revision>),
    WriteWorkload {
        old: Option<Arc<Workload>>,
        new: Arc<Workload>,
    },
    WritePolicy {
        old: Option<Arc<Policy>>,
        new: Arc<Policy>,
    },
    DeletePolicy(Arc<Policy>),
    WriteClusterPolicy(Arc<ClusterPolicy>),
    WriteSidecar {
        old: Option<Arc<Sidecar>>,
        new: Arc<Sidecar>,
    },
    /// Of a workload that is not read. Only its name is known.
    WriteTooLarge {
        kind: Kind,
        meta: Arc<Meta>,
    },
}

/// Without per-controller credentials, every controller is this user.
pub(super) const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";

impl Request {
    pub fn meta(&self) -> &Meta {
        match &self.action {
            Action::CreatePod(pod)
            | Action::UpdatePod { new: pod, .. }
            | Action::DeletePod { pod, .. } => &pod.meta,
            Action::WriteReplicaSet { new: set, .. } | Action::DeleteReplicaSet(set) => &set.meta,
            Action::WriteWorkload { new, .. } => &new.meta,
            Action::WritePolicy { new: policy, .. } | Action::DeletePolicy(policy) => &policy.meta,
            Action::WriteClusterPolicy(new) => &new.meta,
            Action::WriteSidecar { new, .. } => &new.meta,
            Action::WriteTooLarge { meta, .. } => meta,
        }
    }

    /// The pod that is being created, whole.
    pub(super) fn manifest(&self) -> Value {
        #[derive(Deserialize)]
        struct Review {
            request: Given,
        }
        #[derive(Deserialize)]
        struct Given {
            object: Value,
        }
        serde_json::from_str(&self.review).map(|it: Review| it.request.object).unwrap_or_default()
    }

    /// For a pod's creation. Each review has a UID of its own, and the pod has no name or UID yet.
    pub(super) fn unique_id(&self) -> String {
        [0, 1].map(|half| fingerprint(&json!([half, self.review, self.meta().uid]))).concat()
    }

    /// The pod as the API server has it now.
    pub fn stored_pod(&self) -> Option<&Arc<Pod>> {
        match &self.action {
            Action::UpdatePod { old: pod, .. } | Action::DeletePod { pod, .. } => Some(pod),
            _ => None,
        }
    }

    pub(super) fn is_from(&self, controller: &str) -> bool {
        self.user == CONTROLLER_MANAGER
            || self.user.strip_prefix("system:serviceaccount:kube-system:") == Some(controller)
    }

    pub(super) fn is_from_pod_controller(&self, kind: Kind) -> bool {
        self.is_from(match kind {
            Kind::Deployment => "replicaset-controller",
            Kind::StatefulSet => "statefulset-controller",
            Kind::DaemonSet => "daemon-set-controller",
            Kind::Custom(_) => return false,
        })
    }
}

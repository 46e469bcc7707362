//! The kinds of object that a snapshot holds.

use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use crate::view::{
    Autoscaler, ClusterPolicy, ConfigMap, DisruptionBudget, Ingress, Kind, Ledger, Meta, Namespace,
    Node, Pod, Policy, Quota, Revision, Service, SharedValues, Sidecar, Workload,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Namespaces,
    Nodes,
    Policies,
    ClusterPolicies,
    Sidecars,
    Ledgers,
    Budgets,
    Autoscalers,
    Workloads(Kind),
    ControllerRevisions,
    ReplicaSets,
    Pods,
    Services,
    Ingresses,
    ConfigMaps,
    Quotas,
}

impl Resource {
    /// What a rollout is made of, besides the policy and the ledger.
    pub const OF_WORKLOADS: [Self; 7] = [
        Self::Budgets,
        Self::Workloads(Kind::Deployment),
        Self::Workloads(Kind::StatefulSet),
        Self::Workloads(Kind::DaemonSet),
        Self::ControllerRevisions,
        Self::ReplicaSets,
        Self::Pods,
    ];
    /// They tell of load balancers.
    pub const ROUTES: [Self; 2] = [Self::Services, Self::Ingresses];
    /// Watched only in the namespaces whose pods get copies.
    pub const FOR_COPIES: [Self; 2] = [Self::ConfigMaps, Self::Quotas];
    pub const CLUSTER_WIDE: [Self; 6] = [
        Self::ClusterPolicies,
        Self::Sidecars,
        Self::Namespaces,
        Self::Nodes,
        Self::Policies,
        Self::Ledgers,
    ];

    /// Pitstop's own that people write.
    pub const WRITTEN: [Self; 3] = [Self::Policies, Self::ClusterPolicies, Self::Sidecars];

    /// What is watched in a namespace that has rollouts.
    pub fn in_a_namespace() -> impl Iterator<Item = Self> {
        Self::OF_WORKLOADS.into_iter().chain(Self::ROUTES).chain([Self::Autoscalers])
    }

    /// The API version, kind and plural.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Namespaces => ("v1", "Namespace", "namespaces"),
            Self::Nodes => ("v1", "Node", "nodes"),
            Self::ConfigMaps => ("v1", "ConfigMap", "configmaps"),
            Self::Quotas => ("v1", "ResourceQuota", "resourcequotas"),
            Self::Pods => ("v1", "Pod", "pods"),
            Self::Services => ("v1", "Service", "services"),
            Self::Ingresses => ("networking.k8s.io/v1", "Ingress", "ingresses"),
            Self::Policies => ("pitstop.dev/v1alpha1", "UpgradePolicy", "upgradepolicies"),
            Self::ClusterPolicies => {
                ("pitstop.dev/v1alpha1", ClusterPolicy::KIND, "clusterupgradepolicies")
            }
            Self::Sidecars => ("pitstop.dev/v1alpha1", "SidecarUpgrade", "sidecarupgrades"),
            Self::Budgets => ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
            Self::Autoscalers => {
                ("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
            }
            Self::Ledgers => ("pitstop.dev/v1alpha1", "UpgradeLedger", "upgradeledgers"),
            Self::Workloads(kind) => (kind.api_versions()[0], kind.short_name(), kind.plural()),
            Self::ControllerRevisions => ("apps/v1", "ControllerRevision", "controllerrevisions"),
            Self::ReplicaSets => ("apps/v1", "ReplicaSet", "replicasets"),
        }
    }

    pub fn of(api_version: &str, kind: &str) -> Option<Self> {
        if kind == Self::Autoscalers.names().1 && api_version.starts_with("autoscaling/") {
            return Some(Self::Autoscalers);
        }
        let mut all = Self::in_a_namespace().chain(Self::CLUSTER_WIDE);
        all.find(|resource| (resource.names().0, resource.names().1) == (api_version, kind))
            .or_else(|| Kind::of(api_version, kind).map(Self::Workloads))
    }

    /// A cluster may serve any of them.
    pub fn api_versions(self) -> Vec<&'static str> {
        let Self::Workloads(kind) = self else { return vec![self.names().0] };
        kind.api_versions().into()
    }

    pub fn revisions_of(kind: Kind) -> Self {
        if kind == Kind::Deployment { Self::ReplicaSets } else { Self::ControllerRevisions }
    }

    pub fn is_namespaced(self) -> bool {
        match self {
            Self::Workloads(kind) => kind.owns_pods(),
            _ => !matches!(
                self,
                Self::Namespaces | Self::Nodes | Self::Sidecars | Self::ClusterPolicies
            ),
        }
    }
}

/// The parent of the policies that have a `workloadSelector`.
pub(super) const ANY_WORKLOAD: (&str, &str) = ("*", "*");

/// Declares [`Object`], with a method that unwraps each variant that names one.
macro_rules! objects {
    ($($variant:ident($view:ty) $($into:ident)?,)*) => {
        #[derive(Clone, Debug)]
        pub enum Object { $($variant(Arc<$view>),)* }

        impl Object {
            pub fn meta(&self) -> &Meta {
                match self { $(Self::$variant(it) => &it.meta,)* }
            }

            pub fn meta_mut(&mut self) -> &mut Meta {
                match self { $(Self::$variant(it) => &mut Arc::make_mut(it).meta,)* }
            }

            $($(pub fn $into(self) -> Option<Arc<$view>> {
                if let Self::$variant(it) = self { Some(it) } else { None }
            })?)*
        }
    };
}

objects! {
    Namespace(Namespace),
    Node(Node),
    Policy(Policy) into_policy,
    ClusterPolicy(ClusterPolicy) into_cluster_policy,
    Sidecar(Sidecar) into_sidecar,
    Ledger(Ledger) into_ledger,
    Budget(DisruptionBudget) into_budget,
    Autoscaler(Autoscaler) into_autoscaler,
    Workload(Workload) into_workload,
    Revision(Revision) into_revision,
    Pod(Pod) into_pod,
    Service(Service),
    Ingress(Ingress),
    ConfigMap(ConfigMap),
    Quota(Quota),
}

impl Object {
    pub fn read<'de, D: Deserializer<'de>>(resource: Resource, json: D) -> Result<Self, D::Error> {
        Ok(match resource {
            Resource::Namespaces => Self::Namespace(Arc::deserialize(json)?),
            Resource::Nodes => Self::Node(Arc::deserialize(json)?),
            Resource::Policies => Self::Policy(Arc::deserialize(json)?),
            Resource::ClusterPolicies => Self::ClusterPolicy(Arc::deserialize(json)?),
            Resource::Sidecars => Self::Sidecar(Arc::deserialize(json)?),
            Resource::Budgets => Self::Budget(Arc::deserialize(json)?),
            Resource::Autoscalers => Self::Autoscaler(Arc::deserialize(json)?),
            Resource::Ledgers => Self::Ledger(Arc::deserialize(json)?),
            Resource::Workloads(kind) => Self::Workload(Workload::read(kind, json)?.into()),
            Resource::ControllerRevisions | Resource::ReplicaSets => {
                Self::Revision(Arc::deserialize(json)?)
            }
            Resource::Pods => Self::Pod(Arc::deserialize(json)?),
            Resource::ConfigMaps => Self::ConfigMap(Arc::deserialize(json)?),
            Resource::Quotas => Self::Quota(Arc::deserialize(json)?),
            Resource::Services => Self::Service(Arc::deserialize(json)?),
            Resource::Ingresses => Self::Ingress(Arc::deserialize(json)?),
        })
    }

    /// For one that is to be kept among many.
    pub fn shrink(&mut self, values: &mut SharedValues) {
        match self {
            Self::Pod(pod) => values.share(Arc::make_mut(pod)),
            Self::Workload(workload) => {
                values.share_template(&mut Arc::make_mut(workload).template)
            }
            Self::Revision(revision) => {
                values.share_template(&mut Arc::make_mut(revision).template)
            }
            _ => {}
        }
    }

    pub fn resource(&self) -> Resource {
        match self {
            Self::Namespace(_) => Resource::Namespaces,
            Self::Node(_) => Resource::Nodes,
            Self::Policy(_) => Resource::Policies,
            Self::ClusterPolicy(_) => Resource::ClusterPolicies,
            Self::Sidecar(_) => Resource::Sidecars,
            Self::Budget(_) => Resource::Budgets,
            Self::Autoscaler(_) => Resource::Autoscalers,
            Self::Ledger(_) => Resource::Ledgers,
            Self::Workload(workload) => Resource::Workloads(workload.kind),
            Self::Revision(revision) if revision.set.is_some() => Resource::ReplicaSets,
            Self::Revision(_) => Resource::ControllerRevisions,
            Self::Pod(_) => Resource::Pods,
            Self::ConfigMap(_) => Resource::ConfigMaps,
            Self::Quota(_) => Resource::Quotas,
            Self::Service(_) => Resource::Services,
            Self::Ingress(_) => Resource::Ingresses,
        }
    }

    /// What the object is looked up under: a policy's target, or anything else's controller.
    pub(super) fn parent(&self) -> Option<(&str, &str)> {
        match self {
            Self::Policy(it) => match it.target_kind() {
                Some(kind) => Some((kind.name(), &it.spec.target_ref.name)),
                None => it.spec.workload_selector.as_ref().map(|_| ANY_WORKLOAD),
            },
            Self::Ledger(it) => Some((&it.spec.workload.kind, &it.spec.workload.name)),
            Self::Pod(pod) if let Some(it) = &pod.pulls_for => Some((&it.kind, &it.name)),
            _ => self.meta().owner.as_ref().map(|owner| (&*owner.kind, &*owner.name)),
        }
    }
}

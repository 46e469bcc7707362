//! Compact views of the Kubernetes objects that Pitstop reads. Each deserializes straight from the object's
//! JSON and keeps only what a decision needs.

mod autoscaler;
mod call;
mod clock;
mod cluster_policy;
mod config_maps;
mod copies;
mod custom;
mod custom_wire;
mod disruption_budget;
mod first_sight;
pub mod health;
mod inject;
mod kind;
mod kruise;
mod ledger;
mod meta;
mod node;
mod outline;
mod placement;
mod pod;
mod pod_wire;
mod policy;
mod pre_stop;
mod record;
mod revision;
mod rollout_spec;
mod routes;
mod settings;
mod sharing;
mod sidecar;
mod workload;
mod workload_wire;

pub use autoscaler::Autoscaler;
pub use call::{Outcome, PodCall, TO_ANSWER, Way};
pub use clock::{CLOCK_SAMPLES, Clock, clock_offset};
pub use cluster_policy::ClusterPolicy;
pub use config_maps::ConfigMapUse;
pub use copies::{ConfigMap, Copies, Digests, Quota, Read};
pub use custom::{Custom, PartitionHold};
pub use disruption_budget::DisruptionBudget;
pub use kind::{CustomKind, Kind, Shape, WorkloadKey};
pub use kruise::{KruiseStrategy, Rolling, StrategyType};
pub use ledger::Ledger;
pub use meta::{Meta, Owner, Version};
pub use node::{Namespace, Node, minor_version};
pub use placement::{Fit, Placement};
pub use pod::{
    ConfigurationUse, Container, ContainerState, Gate, Pod, Port, Rerun, SidecarSetHash,
    TrueCondition, is_balancer_gate,
};
pub use policy::{Policy, is_object_name};
pub use record::{
    ActionState, Failures, HookState, Injected, Instance, Record, Remaining, SidecarRef, Starts,
    Turn,
};
pub use revision::{ReplicaSet, Revision};
pub use routes::{Ingress, Service, Targets};
pub use settings::{Settings, Variable};
pub use sharing::SharedValues;
pub use sidecar::Sidecar;
pub use workload::{Counts, OwnStrategy, Summary, Workload};

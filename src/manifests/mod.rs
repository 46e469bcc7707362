//! From files to a snapshot.

mod document;
mod infer;
mod inputs;
mod kinds;
mod kustomize;
mod origin;
mod placeholder;
mod problem;
mod read;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::{
    snapshot::{Object, Resource, Snapshot},
    view::WorkloadKey,
};

pub use document::{Foreign, Kept, drop_nulls};
pub use infer::{add_target, copy_cluster_policies, count_budgets};
pub use problem::Problem;
pub use read::{Contents, Document, read};

pub struct Manifests<J = ()> {
    /// The objects of the kinds that Pitstop reads, in input order.
    pub documents: Vec<Document<J>>,
    pub snapshot: Snapshot,
    /// What had to be guessed about a workload.
    pub warnings: BTreeMap<WorkloadKey, String>,
}

impl<J> Manifests<J> {
    /// Going on without a misspelt field would show something that its author did not mean.
    pub fn check_spelling(&self) -> Result<(), Problem> {
        for Document { object, origin, .. } in &self.documents {
            let violations = match object {
                Object::Policy(policy) => &policy.violations,
                Object::ClusterPolicy(it) => &it.policy.violations,
                Object::Sidecar(upgrade) => &upgrade.violations,
                _ => continue,
            };
            if let Some(unknown) = violations.iter().find(|it| it.is_unknown_field()) {
                return Err(Problem::new(origin.place(&unknown.field), unknown));
            }
        }
        Ok(())
    }
}

/// Objects that name no namespace are in `namespace`.
pub fn load<J>(mut documents: Vec<Document<J>>, namespace: &str, now: Timestamp) -> Manifests<J> {
    let mut snapshot = Snapshot::default();
    for (index, Document { object, .. }) in documents.iter_mut().enumerate() {
        let resource = object.resource();
        let meta = object.meta_mut();
        if !resource.is_namespaced() {
            meta.namespace.clear();
        } else if meta.namespace.is_empty() {
            meta.namespace = namespace.into();
        }
        if [Resource::Policies, Resource::Sidecars].contains(&resource) {
            // Of two policies for one workload, the one that would be applied first counts.
            meta.created.get_or_insert(now + SignedDuration::from_nanos(index as i64));
        }
        if resource == Resource::Pods && meta.uid.is_empty() {
            meta.uid = format!("{}/{}", meta.namespace, meta.name);
        }
        // As with `kubectl apply`, a later document replaces an earlier one.
        snapshot.remove(resource, &meta.namespace, &meta.name);
        snapshot.insert(object.clone());
    }
    infer::copy_cluster_policies(&mut snapshot);
    infer::size_by_autoscalers(&mut snapshot);
    let warnings = infer::fill_in_all(&mut snapshot);
    infer::adopt_bare_pods(&mut snapshot);
    infer::count_budgets(&mut snapshot);
    Manifests { documents, snapshot, warnings }
}

//! From files to a snapshot.

mod infer;
mod read;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

pub use read::{Document, ReadError, read};

use crate::{
    rollout::{Object, Resource, Snapshot},
    workload::WorkloadKey,
};

pub struct Manifests {
    /// The objects of the kinds that Pitstop reads, in input order.
    pub objects: Vec<Object>,
    pub snapshot: Snapshot,
    /// What had to be guessed about a workload.
    pub warnings: BTreeMap<WorkloadKey, String>,
}

/// Objects that name no namespace are in `namespace`.
pub fn load(
    documents: &[Document],
    namespace: &str,
    now: Timestamp,
) -> Result<Manifests, ReadError> {
    let mut objects = Vec::new();
    let mut snapshot = Snapshot::default();
    for document in documents {
        let Some(mut object) = document.object()? else { continue };
        let resource = object.resource();
        let meta = object.meta_mut();
        if !resource.is_namespaced() {
            meta.namespace.clear();
        } else if meta.namespace.is_empty() {
            meta.namespace = namespace.into();
        }
        if [Resource::Policies, Resource::Sidecars].contains(&resource) {
            // Of two policies for one workload, the one that would be applied first counts.
            meta.created.get_or_insert(now + SignedDuration::from_nanos(objects.len() as i64));
        }
        if resource == Resource::Pods && meta.uid.is_empty() {
            meta.uid = format!("{}/{}", meta.namespace, meta.name);
        }
        // As with `kubectl apply`, a later document replaces an earlier one.
        snapshot.remove(resource, &meta.namespace, &meta.name);
        snapshot.insert(object.clone());
        objects.push(object);
    }
    let warnings = snapshot
        .managed(None)
        .into_iter()
        .filter(|key| key.kind.is_native())
        .filter_map(|key| infer::fill_in(&mut snapshot, &key).map(|it| (key, it)))
        .collect();
    infer::adopt_bare_pods(&mut snapshot);
    infer::count_budgets(&mut snapshot);
    Ok(Manifests { objects, snapshot, warnings })
}

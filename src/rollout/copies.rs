//! Keeps a copy of each ClusterUpgradePolicy in the namespaces that it selects.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    api::ClusterPolicyStatus,
    snapshot::{Object, Resource, Snapshot},
    view::{ClusterPolicy, Policy},
};

pub enum CopyWrite {
    /// `stored` is what it takes the place of.
    Put {
        copy: Box<Policy>,
        stored: Option<Arc<Policy>>,
    },
    Delete(Arc<Policy>),
    Status(Arc<ClusterPolicy>, ClusterPolicyStatus),
}

/// The garbage collector deletes the copies of one that is gone.
pub fn plan(snapshot: &Snapshot) -> Vec<CopyWrite> {
    let mut writes = Vec::new();
    for original in snapshot.cluster_policies().filter(|it| !it.meta.terminating) {
        let mut status = ClusterPolicyStatus {
            observed_generation: original.meta.generation,
            ..Default::default()
        };
        if let Some(violation) = original.policy.violations.first() {
            status.message =
                format!("the policy is invalid, so its copies stay as they are: {violation}");
        } else {
            for namespace in snapshot.list(Resource::Namespaces, None) {
                writes.extend(in_namespace(
                    snapshot,
                    &original,
                    &namespace.meta().name,
                    &mut status,
                ));
            }
        }
        if status != original.status {
            writes.push(CopyWrite::Status(original, status));
        }
    }
    // A namespace that moves to another default is never without one, or Kubernetes would roll a held release out.
    let awaiting = BTreeSet::from_iter(writes.iter().filter_map(|write| match write {
        CopyWrite::Put { copy, stored: None } => Some(copy.meta.namespace.clone()),
        _ => None,
    }));
    writes.retain(
        |it| !matches!(it, CopyWrite::Delete(copy) if awaiting.contains(&copy.meta.namespace)),
    );
    writes
}

fn in_namespace(
    snapshot: &Snapshot,
    original: &ClusterPolicy,
    namespace: &str,
    status: &mut ClusterPolicyStatus,
) -> Option<CopyWrite> {
    let mut copy = original.copy_for(namespace);
    let stored = snapshot
        .get(Resource::Policies, namespace, &copy.meta.name)
        .cloned()
        .and_then(Object::into_policy);
    let is_another = stored.as_ref().is_some_and(|it| it.copy_of() != copy.copy_of());
    if !snapshot.is_default_in(original, namespace) {
        return stored.filter(|it| !is_another && !it.meta.terminating).map(CopyWrite::Delete);
    }
    if is_another {
        status.message = format!(
            "namespace {namespace:?} has an UpgradePolicy {:?} of its own, which leaves no room for the copy",
            copy.meta.name
        );
        return None;
    }
    if stored.as_ref().is_some_and(|it| it.spec == copy.spec && it.meta.owner == copy.meta.owner) {
        status.namespaces += 1;
        return None;
    }
    if status.message.is_empty() {
        status.message = format!(
            "the copy in namespace {namespace:?} is yet to be written; if that lasts, Pitstop's log says why"
        );
    }
    // It may take workloads over from another copy, on which the team has paused a release.
    let others = snapshot.selectors(namespace).filter(|it| it.copy_of().is_some());
    copy.steering.paused = others.flat_map(|it| it.steering.paused.clone()).collect();
    Some(CopyWrite::Put { copy: copy.into(), stored })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn add(snapshot: &mut Snapshot, resource: Resource, json: Value) {
        snapshot.insert(Object::read(resource, json).unwrap());
    }

    fn owner(name: &str) -> Value {
        json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": ClusterPolicy::KIND, "name": name, "uid": "1", "controller": true})
    }

    #[test]
    fn a_namespace_that_moves_to_another_default_keeps_its_pause_and_is_never_without_a_copy() {
        let mut snapshot = Snapshot::default();
        for name in ["new", "old"] {
            let spec = json!({"namespaceSelector": {"matchLabels": {"default": name}}});
            add(
                &mut snapshot,
                Resource::ClusterPolicies,
                json!({"metadata": {"name": name, "uid": "1"}, "spec": spec}),
            );
        }
        let labels = json!({"default": "new", "pitstop.dev/enabled": "true"});
        add(
            &mut snapshot,
            Resource::Namespaces,
            json!({"metadata": {"name": "shop", "labels": labels}}),
        );
        let metadata = json!({"name": "cluster-old", "namespace": "shop", "ownerReferences": [owner("old")], "annotations": {"pitstop.dev/pause": "web-1"}});
        add(
            &mut snapshot,
            Resource::Policies,
            json!({"metadata": metadata, "spec": {"workloadSelector": {}}}),
        );
        let next = |snapshot: &Snapshot| {
            let mut writes = plan(snapshot);
            writes.retain(|it| !matches!(it, CopyWrite::Status(..)));
            assert_eq!(writes.len(), 1);
            writes.remove(0)
        };
        let CopyWrite::Put { copy, .. } = next(&snapshot) else {
            panic!("expected the new copy first")
        };
        assert!(copy.steering.is_paused("web-1"));
        snapshot.insert(Object::Policy(Arc::from(copy)));
        assert!(
            matches!(next(&snapshot), CopyWrite::Delete(old) if old.meta.name == "cluster-old")
        );
    }

    #[test]
    fn only_its_own_copies_are_made_corrected_and_deleted() {
        let mut snapshot = Snapshot::default();
        let spec = json!({"workloadSelector": {}, "mode": "InPlaceOnly"});
        let original = json!({"metadata": {"name": "all", "uid": "1"}, "spec": {"namespaceSelector": {"matchLabels": {"tier": "web"}}, "mode": "InPlaceOnly"}});
        add(&mut snapshot, Resource::ClusterPolicies, original);
        let owners = json!([owner("all")]);
        for (name, tier, enabled, stored) in [
            ("current", "web", true, Some((&owners, spec.clone()))),
            ("disabled", "web", false, Some((&owners, spec.clone()))),
            ("edited", "web", true, Some((&owners, json!({"workloadSelector": {}})))),
            ("lacking", "web", true, None),
            ("other", "db", true, Some((&json!([]), spec.clone()))),
            ("taken", "web", true, Some((&json!([]), spec.clone()))),
        ] {
            let labels = json!({"tier": tier, "pitstop.dev/enabled": enabled.to_string()});
            add(
                &mut snapshot,
                Resource::Namespaces,
                json!({"metadata": {"name": name, "labels": labels}}),
            );
            if let Some((owners, spec)) = stored {
                let metadata =
                    json!({"name": "cluster-all", "namespace": name, "ownerReferences": owners});
                add(&mut snapshot, Resource::Policies, json!({"metadata": metadata, "spec": spec}));
            }
        }
        let said = plan(&snapshot).into_iter().map(|write| match write {
            CopyWrite::Put { copy, .. } => format!("put {}", copy.meta.namespace),
            CopyWrite::Delete(copy) => format!("delete {}", copy.meta.namespace),
            CopyWrite::Status(_, status) => {
                format!("{} {}", status.namespaces, &status.message[..17])
            }
        });
        assert_eq!(
            Vec::from_iter(said),
            ["delete disabled", "put edited", "put lacking", "1 namespace \"taken\""]
        );
    }
}

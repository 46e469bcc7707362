use std::{
    collections::{BTreeSet, HashSet},
    mem,
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use crate::{
    api::is_default,
    rollout::{Plan, Plans},
    snapshot::{Object, Resource, Snapshot},
    view::{Meta, SharedValues, WorkloadKey},
};

/// The snapshot that the watches keep up, and in the leader the last plan for each workload.
#[derive(Default)]
pub struct Cache {
    state: RwLock<State>,
    stale: Mutex<BTreeSet<WorkloadKey>>,
    has_stale: Notify,
    /// Anything at all has changed.
    pub changed: Notify,
    /// The status of a policy may be due for a change.
    pub replanned: Notify,
    /// A policy of either kind, or a namespace.
    pub policies_changed: Notify,
    /// The set of namespaces to watch may have changed.
    pub(super) scope_changed: Notify,
    /// Every watch is to start over with a list.
    pub(super) restarts: watch::Sender<()>,
}

#[derive(Default)]
pub struct State {
    pub snapshot: Snapshot,
    pub plans: Plans,
    values: SharedValues,
    /// The watches whose list is complete. The namespace is empty for one across the cluster.
    listed: HashSet<(Resource, String)>,
    /// Those of them that have yet to list again.
    restarting: HashSet<(Resource, String)>,
}

impl State {
    pub fn has_listed(&self, resources: &[Resource], namespace: &str) -> bool {
        resources.iter().all(|resource| self.listed.contains(&(*resource, namespace.into())))
    }

    pub fn knows_cluster(&self) -> bool {
        self.has_listed(&Resource::CLUSTER_WIDE, "")
    }

    pub fn knows(&self, namespace: &str) -> bool {
        self.knows_cluster()
            && self.has_listed(&Resource::OF_WORKLOADS, namespace)
            && self.has_listed(&Resource::ROUTES, namespace)
    }

    /// The namespaces whose workloads and pods matter.
    pub fn scope(&self) -> BTreeSet<String> {
        let namespaces =
            |resource| self.snapshot.list(resource, None).map(|object| &object.meta().namespace);
        let in_force =
            namespaces(Resource::Policies).filter(|namespace| self.snapshot.is_enabled(namespace));
        let all =
            self.snapshot.list(Resource::Namespaces, None).map(|namespace| &namespace.meta().name);
        let in_fleets = all.filter(|namespace| !self.snapshot.sidecars(namespace).is_empty());
        in_force.chain(in_fleets).chain(namespaces(Resource::Ledgers)).cloned().collect()
    }

    pub fn is_filled(&self) -> bool {
        self.knows_cluster() && self.scope().iter().all(|namespace| self.knows(namespace))
    }
}

impl Cache {
    pub fn new(snapshot: Snapshot) -> Self {
        Self { state: RwLock::new(State { snapshot, ..State::default() }), ..Self::default() }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    pub fn store(&self, object: Object) {
        self.store_in(&mut self.state.write(), object);
    }

    /// What a list shows is so, even if a higher version is known: etcd may have been restored since.
    pub fn store_listed(&self, object: Object) {
        let (state, meta) = (&mut *self.state.write(), object.meta());
        let earlier = state.snapshot.get(object.resource(), &meta.namespace, &meta.name);
        if let Some(undone) = earlier.filter(|it| it.meta().version > meta.version).cloned() {
            self.mark_behind(&state.snapshot, &undone);
            state.snapshot.remove(object.resource(), &meta.namespace, &meta.name);
        }
        self.store_in(state, object);
    }

    /// Stores the answer to our own write or read ahead of its watch event, unless the object has gone meanwhile.
    pub fn refresh(&self, object: Object) {
        let (state, meta) = (&mut *self.state.write(), object.meta());
        let earlier = state.snapshot.get(object.resource(), &meta.namespace, &meta.name);
        if earlier.is_some_and(|earlier| earlier.meta().uid == meta.uid) {
            self.store_in(state, object);
        }
    }

    fn store_in(&self, State { snapshot, values, .. }: &mut State, mut object: Object) {
        let earlier =
            snapshot.get(object.resource(), &object.meta().namespace, &object.meta().name).cloned();
        match (&mut object, &earlier) {
            (Object::Node(node), Some(Object::Node(earlier))) if node.decides_like(earlier) => {
                return;
            }
            // Its status changes with every pod.
            (Object::Quota(new), Some(Object::Quota(old)))
                if new.config_maps == old.config_maps =>
            {
                return;
            }
            (Object::Pod(pod), _) => {
                let earlier = earlier.clone().and_then(Object::into_pod);
                Arc::make_mut(pod).observe(earlier.as_deref(), super::now());
            }
            _ => {}
        }
        object.shrink(values);
        snapshot.insert(object.clone());
        // A SidecarUpgrade's status changes at every step of a turn, and only its spec matters to others.
        if let (Object::Sidecar(new), Some(Object::Sidecar(old))) = (&object, &earlier)
            && new.spec == old.spec
            && new.containers() == old.containers()
        {
            return self.changed.notify_one();
        }
        // Nor does a plan go by its policy's status, which any one of thousands of workloads can change.
        // But under a `workloadOrder`, nothing else tells the others that one of them has left the policy.
        if let (Object::Policy(new), Some(Object::Policy(old))) = (&object, &earlier)
            && new.spec.workload_order.is_none()
            && (&new.spec, &new.steering, &new.violations)
                == (&old.spec, &old.steering, &old.violations)
            && new.meta == (Meta { version: new.meta.version, ..old.meta.clone() })
        {
            self.replanned.notify_one();
            self.policies_changed.notify_one();
            return self.changed.notify_one();
        }
        let has_copies = |it: &Object| match it {
            Object::Policy(it) => it.spec.gives_copies(),
            Object::Ledger(it) => !is_default(&it.spec.config),
            _ => false,
        };
        if earlier.as_ref().is_none_or(|it| has_copies(it) != has_copies(&object))
            || [Resource::Namespaces, Resource::Sidecars].contains(&object.resource())
        {
            self.review_scope(object.resource());
        }
        earlier.iter().chain([&object]).for_each(|object| self.mark_behind(snapshot, object));
    }

    pub fn forget(&self, resource: Resource, namespace: &str, name: &str) {
        let snapshot = &mut self.state.write().snapshot;
        if let Some(object) = snapshot.remove(resource, namespace, name) {
            self.review_scope(resource);
            self.mark_behind(snapshot, &object);
        }
    }

    pub(super) fn forget_all(&self, resource: Resource) {
        let known: Vec<_> = self.read().snapshot.list(resource, None).cloned().collect();
        for meta in known.iter().map(Object::meta) {
            self.forget(resource, &meta.namespace, &meta.name);
        }
    }

    fn review_scope(&self, changed: Resource) {
        if Resource::CLUSTER_WIDE.contains(&changed) {
            self.scope_changed.notify_one();
        }
    }

    fn mark_behind(&self, snapshot: &Snapshot, object: &Object) {
        self.changed.notify_one();
        if [Resource::Policies, Resource::ClusterPolicies, Resource::Namespaces]
            .contains(&object.resource())
        {
            self.replanned.notify_one();
            self.policies_changed.notify_one();
        }
        self.mark(match object {
            Object::Policy(policy) if policy.target().is_none() => {
                snapshot.covered_by(policy).into_iter().collect()
            }
            Object::Node(_) | Object::Sidecar(_) => snapshot.managed(None),
            // Each of thousands of workloads may have its own, and a budget changes with every turn.
            Object::Budget(it) => {
                snapshot.managed_with(&it.meta.namespace, |pods| it.may_cover(pods))
            }
            Object::ConfigMap(it) => snapshot.behind_config_map(&it.meta),
            Object::Quota(it) => snapshot.managed(Some(&it.meta.namespace)),
            Object::Service(_) => snapshot.behind_service(object),
            Object::Ingress(it) => {
                let get =
                    |name: &String| snapshot.get(Resource::Services, &it.meta.namespace, name);
                it.services
                    .iter()
                    .filter_map(get)
                    .flat_map(|it| snapshot.behind_service(it))
                    .collect()
            }
            Object::Namespace(namespace) => snapshot.managed(Some(&namespace.meta.name)),
            _ => {
                let key = snapshot.workload_behind(object);
                key.iter().flat_map(|key| snapshot.in_line_with(key)).chain(key.clone()).collect()
            }
        });
    }

    pub async fn until_filled(&self) {
        while !self.read().is_filled() || !self.read().restarting.is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Ends once the cache has all that was stored when it began. Reviews go on from what it has meanwhile.
    pub async fn list_again(&self) {
        {
            let state = &mut *self.state.write();
            // A custom workload's rollout rests on that one object, which is confirmed.
            let is_custom =
                |resource| matches!(resource, Resource::Workloads(kind) if !kind.is_native());
            state.restarting = state.listed.iter().filter(|it| !is_custom(it.0)).cloned().collect();
            self.restarts.send_replace(());
        }
        self.until_filled().await;
    }

    pub fn set_listed(&self, resource: Resource, namespace: &str, listed: bool) {
        let mut state = self.state.write();
        if listed {
            state.listed.insert((resource, namespace.into()));
            state.restarting.remove(&(resource, namespace.into()));
            self.replanned.notify_one();
            self.policies_changed.notify_one();
            self.changed.notify_one();
            self.mark(state.snapshot.managed(Some(namespace).filter(|it| !it.is_empty())));
            self.review_scope(resource);
        } else {
            state.listed.remove(&(resource, namespace.into()));
        }
    }

    pub(super) fn drop_watches(&self, namespace: &str, resources: impl Iterator<Item = Resource>) {
        let mut state = self.state.write();
        for resource in resources {
            state.listed.remove(&(resource, namespace.into()));
            state.restarting.remove(&(resource, namespace.into()));
            state.snapshot.clear(resource, namespace);
        }
        self.mark(state.snapshot.managed(Some(namespace)));
    }

    pub fn publish(&self, key: &WorkloadKey, plan: Option<Arc<Plan>>) {
        let mut state = self.state.write();
        let earlier = match plan {
            Some(plan) if state.snapshot.is_managed(key) => state.plans.insert(key.clone(), plan),
            _ => state.plans.remove(key),
        };
        // Reviews need not wait while a large plan is freed.
        drop(state);
        drop(earlier);
        self.replanned.notify_one();
    }

    pub fn mark(&self, keys: BTreeSet<WorkloadKey>) {
        if !keys.is_empty() {
            self.stale.lock().extend(keys);
            self.has_stale.notify_one();
        }
    }

    /// Waits for workloads that need a new plan.
    pub async fn stale_workloads(&self) -> BTreeSet<WorkloadKey> {
        self.has_stale.notified().await;
        mem::take(&mut self.stale.lock())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::view::Kind;

    /// The names of the workloads that it makes stale.
    fn store(cache: &Cache, resource: Resource, name: &str, spec: Value) -> Vec<String> {
        let ((api_version, kind, _), metadata) =
            (resource.names(), json!({"name": name, "namespace": "shop"}));
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        cache.store(Object::read(resource, object).unwrap());
        mem::take(&mut *cache.stale.lock()).into_iter().map(|key| key.name).collect()
    }

    #[test]
    fn a_budget_or_a_service_has_only_those_replanned_whose_pods_it_may_select() {
        let cache = Cache::default();
        store(&cache, Resource::Policies, "all", json!({"workloadSelector": {}}));
        for name in ["db", "web"] {
            let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": {}});
            store(&cache, Resource::Workloads(Kind::Deployment), name, spec);
        }
        let budget = |name, labels| {
            store(&cache, Resource::Budgets, name, json!({"selector": {"matchLabels": labels}}))
        };
        assert_eq!(budget("one", json!({"app": "web"})), ["web"]);
        // The workload that it has left is no longer bound by it.
        assert_eq!(budget("one", json!({"app": "db"})), ["db", "web"]);
        assert_eq!(budget("leaders", json!({"role": "leader"})), ["db", "web"]);
        let service =
            |name, labels| store(&cache, Resource::Services, name, json!({"selector": labels}));
        assert_eq!(service("db", json!({"app": "db", "role": "leader"})), ["db"]);
        assert_eq!(service("leaders", json!({"role": "leader"})), ["db", "web"]);
        let ingress =
            json!({"ingressClassName": "alb", "defaultBackend": {"service": {"name": "db"}}});
        assert_eq!(store(&cache, Resource::Ingresses, "shop", ingress), ["db"]);
    }

    #[test]
    fn a_policys_status_has_its_workloads_replanned_only_if_they_wait_for_each_other() {
        let ordered = json!({"workloadSelector": {}, "workloadOrder": {"label": "zone"}});
        for (spec, replanned) in [(json!({"workloadSelector": {}}), 0), (ordered, 1)] {
            let cache = Cache::default();
            store(&cache, Resource::Workloads(Kind::StatefulSet), "db", json!({"template": {}}));
            assert_eq!(store(&cache, Resource::Policies, "all", spec.clone()), ["db"]);
            assert_eq!(store(&cache, Resource::Policies, "all", spec).len(), replanned);
        }
    }
}

//! Kubernetes' own controllers. They act on a stale cache, and apart from the ReplicaSet's they are taken to be
//! in endless back-off: after a refusal only an event wakes them.

mod conditions;
mod deployment;
mod ownership;
mod slots;

use std::{rc::Rc, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    api::Failure,
    invariants::describe,
    user::{Feature, INJECTED, name_of},
    world::{Watcher, World},
};
use crate::{
    admission::Action,
    api::marks,
    snapshot::{Object, Resource, Rollout, Snapshot},
    view::{DisruptionBudget, Gate, Kind, Meta, Owner, Pod, Revision, Version, Workload},
};

/// Stands in for the parts of a pod's spec that cannot change in place.
pub const ENV: &str = "model/env";

pub struct Controllers {
    pub watcher: Watcher,
    /// Made from the cache when first needed after a change.
    views: Option<Rc<[Rollout]>>,
    is_awake: bool,
    /// When a back-off that has only just begun runs out.
    pub retries_at: Option<Timestamp>,
    /// They wait to see their own last write to a pod.
    expected: Version,
}

impl Controllers {
    pub fn new(cache: Snapshot) -> Self {
        Self {
            watcher: Watcher::new(cache),
            views: None,
            is_awake: true,
            retries_at: None,
            expected: Version::default(),
        }
    }

    pub fn deliver(&mut self, now: Timestamp, until: impl FnMut(Resource) -> Timestamp) {
        let delivered = self.watcher.deliver(now, until);
        if delivered.is_empty() {
            return;
        }
        self.views = None;
        let has = |resource| self.watcher.cache.list(resource, None).next().is_some();
        let has_slots = has(Resource::ControllerRevisions) || !has(Resource::ReplicaSets);
        self.is_awake |= delivered.iter().any(|resource| match resource {
            Resource::Policies | Resource::Ledgers | Resource::Budgets => false,
            Resource::Pods => has_slots,
            _ => true,
        });
    }
}

type Sync = Result<(), Failure>;

fn owner(kind: &str, meta: &Meta) -> Option<Arc<Owner>> {
    Some(Owner { kind: kind.into(), name: meta.name.clone(), uid: meta.uid.clone() }.into())
}

pub fn account(controller: &str) -> String {
    format!("system:serviceaccount:kube-system:{controller}-controller")
}

impl World {
    pub fn run_controllers(&mut self) {
        let (now, rng, is_prompt) = (self.now, &mut self.rng, self.staging.is_scripted);
        self.controllers.deliver(now, |_| {
            now - SignedDuration::from_millis(if is_prompt || rng.bool() {
                0
            } else {
                rng.i64(0..1000)
            })
        });
        let Controllers { views, watcher, is_awake, retries_at, expected } = &mut self.controllers;
        *is_awake |= retries_at.take_if(|at| *at < now).is_some();
        let sees_its_pods = watcher.has_seen(Resource::Pods, *expected);
        let views = views.get_or_insert_with(|| {
            watcher.workloads().iter().filter_map(|key| watcher.cache.rollout(key)).collect()
        });
        let (views, was_awake) = (views.clone(), std::mem::take(is_awake));
        for view in views.iter() {
            self.sync_budget(view);
            let is_deployment = view.context.workload.kind == Kind::Deployment;
            if is_deployment && sees_its_pods {
                view.context.revisions.iter().for_each(|set| self.sync_replica_set(view, set));
            }
            if was_awake {
                let may_sync = sees_its_pods || is_deployment;
                let goes_on =
                    !may_sync || matches!(self.sync_workload(view), Err(Failure::Transient));
                self.controllers.is_awake |= goes_on;
            }
            if is_deployment {
                self.report_progress(view);
            } else {
                self.report_counts(view);
            }
        }
    }

    fn sync_workload(&mut self, view: &Rollout) -> Sync {
        let workload = &view.context.workload;
        if workload.meta.terminating {
            self.orphan_one(workload);
            return Err(Failure::Transient);
        }
        self.adopt(workload)?;
        let outcome = match workload.kind {
            Kind::Deployment => self.sync_deployment(view),
            _ => self.sync_slots(view),
        };
        if !workload.is_observed() {
            self.report_status(
                workload,
                |it| &mut it.observed_generation,
                workload.meta.generation,
            );
        }
        self.prune(view);
        outcome
    }

    /// A reserved pod is not healthy, and its reservation goes when it does.
    fn sync_budget(&mut self, view: &Rollout) {
        let seen = view.budgets.first().map(|budget| budget.meta.version);
        let Some(stored) = self.budget().filter(|it| Some(it.meta.version) == seen) else { return };
        self.note_budget_count();
        let mut budget = DisruptionBudget {
            expected: view.context.workload.replicas,
            ..DisruptionBudget::clone(&stored)
        };
        let live = || view.pods.iter().filter(|pod| pod.is_live());
        budget.disrupted.retain(|name, at| {
            self.now.duration_since(*at).as_mins() < 2 && live().any(|pod| pod.meta.name == *name)
        });
        let healthy = live()
            .filter(|pod| pod.ready && !budget.disrupted.contains_key(&pod.meta.name))
            .count();
        budget.allowed = Some(healthy.saturating_sub(budget.must_stay_up()) as u32);
        if (budget.allowed, budget.expected, &budget.disrupted)
            != (stored.allowed, stored.expected, &stored.disrupted)
        {
            self.put(Object::Budget(budget.into()));
        }
    }

    pub(super) fn new_revision(&mut self, view: &Rollout) -> Revision {
        let workload = &view.context.workload;
        let id = name_of(&workload.template);
        let mut meta = Meta {
            owner: owner(workload.kind.name(), &workload.meta),
            labels: workload.pod_labels.clone(),
            ..self.new_meta(&format!("{}-{id}", workload.meta.name))
        };
        meta.labels.insert(marks::TEMPLATE_HASH.into(), (&id).into());
        let number = view.context.revisions.iter().map(|it| it.number).max().unwrap_or(0) + 1;
        Revision {
            meta,
            id,
            number,
            template: workload.template.clone(),
            set: None,
            is_held: false,
            refusal: None,
        }
    }

    fn create_pod(
        &mut self,
        controller: &str,
        revision: &Revision,
        owner: Option<Arc<Owner>>,
        name: &str,
        node: &str,
    ) -> Sync {
        let mut pod = Pod::deserialize(&**revision.template.json()).unwrap();
        pod.meta = Meta { owner, labels: pod.meta.labels, ..self.new_meta(name) };
        let hash = if revision.set.is_some() { marks::TEMPLATE_HASH } else { marks::REVISION_HASH };
        pod.meta.labels.insert(hash.into(), (&revision.id).into());
        (pod.node, pod.scheduled) = (Some(node.into()), true);
        pod.own_ip = Some([10, 0, 0, 1].into());
        let gets_proxy = self.books.has_proxy && self.books.feature != Feature::Injection;
        let mut spec = Value::clone(revision.template.json());
        if gets_proxy {
            let proxy = json!({"name": "proxy", "image": INJECTED, "readinessProbe": {"tcpSocket": {"port": 90}}});
            spec["spec"]["containers"].as_array_mut().unwrap().push(proxy);
        }
        let uid = pod.meta.uid.clone();
        self.staging.specs.insert(uid.clone(), spec);
        self.follow_spec(&mut pod);
        let admitted = self.admit(&account(controller), Action::CreatePod(pod.into()));
        if !self.has_manifests() {
            self.staging.specs.remove(&uid);
        }
        let Action::CreatePod(mut pod) = admitted? else { unreachable!() };
        if !self.books.gates_pods {
            let ungated = Arc::make_mut(&mut pod);
            ungated.gate = Gate::Absent;
            ungated.meta.labels.remove(marks::GATED);
        }
        self.admit_new(Arc::make_mut(&mut pod)).map_err(Failure::Denied)?;
        if self.pod(name).is_some() {
            return Err(Failure::Transient);
        }
        self.note(format_args!("{controller} creates {}", describe(&pod)));
        if self.checks(&pod.meta) {
            self.check_create(&pod);
        }
        self.controllers.expected = self.put(Object::Pod(pod)).meta().version;
        Ok(())
    }

    /// By name, whatever has become of the pod.
    fn delete_pod(&mut self, controller: &str, name: &str) -> Sync {
        let pod = self.pod(name).filter(|pod| pod.is_live()).ok_or(Failure::Transient)?;
        self.admit(&account(controller), Action::DeletePod { pod: pod.clone(), plain: true })?;
        self.note(format_args!("{controller} deletes {name}"));
        if self.checks(&pod.meta) {
            self.check_delete(&pod);
        }
        self.controllers.expected = self.terminate(pod).meta().version;
        Ok(())
    }

    /// Sets one field of the workload's status, and returns whether that changed it.
    fn report_status<T: PartialEq>(
        &mut self,
        seen: &Workload,
        field: fn(&mut Workload) -> &mut T,
        value: T,
    ) -> bool {
        let mut workload = Workload::clone(self.stored.workload(&seen.key()).unwrap());
        let changes = *field(&mut workload) != value;
        if changes {
            *field(&mut workload) = value;
            self.put(Object::Workload(workload.into()));
        }
        changes
    }
}

//! What happens around the workload: to its namespace, its nodes and its pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value, json};

use super::{Script, Subject, and};
use crate::{
    api::{LedgerSpec, Phase, marks},
    simulation::{
        nodes::ZONE,
        staging::{AdmissionRule, Conduct, CreationRule},
        world::NAMESPACE,
    },
    snapshot::{Object, RefusalKind, Resource},
    view::{Container, DisruptionBudget, Node, Pod, TrueCondition},
};

impl Script {
    pub fn enable(&mut self, enabled: bool) {
        let metadata = json!({"name": NAMESPACE, "labels": {marks::ENABLED: enabled.to_string()}});
        self.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
    }

    /// A PodDisruptionBudget over the workload. Returns once its controller has counted the pods.
    #[track_caller]
    pub fn protect(&mut self, spec: Value) {
        let spec = and(json!({"selector": {"matchLabels": {"app": self.world.key.name}}}), spec);
        self.apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec}));
        self.until("the budget's status", |it| it.budget().allowed.is_some());
    }

    pub fn budget(&self) -> Arc<DisruptionBudget> {
        self.world.budget().unwrap()
    }

    /// Whether the eviction was allowed.
    pub fn evict(&mut self, pod: &str) -> bool {
        self.world.evict(pod)
    }

    /// As `kubectl delete --cascade=orphan`. Returns once the workload is gone.
    #[track_caller]
    pub fn orphan(&mut self) {
        self.begin_to_orphan();
        self.until("the workload to go", |it| it.world.stored.workload(&it.world.key).is_none());
    }

    pub fn begin_to_orphan(&mut self) {
        self.world.note(format_args!("USER deletes {} and orphans its pods", self.world.key));
        let mut workload = Object::Workload(self.world.workload());
        workload.meta_mut().terminating = true;
        self.world.put(workload);
    }

    /// Removes the ledger's owner reference, as only a hand could while the workload stays.
    pub fn disown_ledger(&mut self) {
        let ledger = self.world.stored.ledgers(&self.world.key).next().cloned();
        let mut ledger = ledger.and_then(Object::into_ledger).expect("a ledger");
        Arc::make_mut(&mut ledger).is_orphan = true;
        self.world.put(Object::Ledger(ledger));
    }

    /// Leaves a DaemonSet that many nodes. The others stay, with a taint.
    pub(super) fn offer_nodes(&mut self, count: usize) {
        (self.world.nodes().count()..count).for_each(|index| self.world.add_node(index));
        for (index, node) in Vec::from_iter(self.world.nodes().cloned()).into_iter().enumerate() {
            let mut taints = Vec::new();
            if index >= count {
                taints = serde_json::from_value(json!([{"key": "spare", "effect": "NoExecute"}]))
                    .unwrap();
            }
            if taints != node.taints {
                self.world.put(Object::Node(Node { taints, ..Node::clone(&node) }.into()));
            }
        }
        self.world.disturb();
    }

    pub fn kill_node(&mut self, node: &str) {
        self.world.kill_node(node);
    }

    pub fn revive_node(&mut self, node: &str) {
        self.world.revive_node(node);
    }

    pub fn delete_node(&mut self, node: &str) {
        self.delete(Resource::Nodes, node);
    }

    pub fn zone_of(&self, node: &str) -> String {
        self.world.stored.node(node).unwrap().meta.label(ZONE).unwrap().into()
    }

    /// What every container does from now on, also one that is running.
    pub fn containers(&mut self, rule: impl Fn(&Pod, &Container) -> Conduct + 'static) {
        self.world.staging.conduct = Some(Box::new(rule));
        self.world.disturb();
    }

    /// Someone else's admission rule for the pods that Pitstop creates or changes.
    pub fn refuse(&mut self, rule: AdmissionRule) {
        self.world.staging.refuses = Some(rule);
    }

    /// Has Pitstop's writes to pods refused for another reason than a rule.
    pub fn refuse_as(&mut self, kind: RefusalKind, rule: AdmissionRule) {
        self.world.staging.refusal_kind = Some(kind);
        self.refuse(rule);
    }

    /// What the API server makes of a new pod from now on.
    pub fn creates(&mut self, rule: CreationRule) {
        self.world.staging.creates = Some(rule);
    }

    /// Containers that start from now on report no repository digest.
    pub fn load_images_onto_nodes(&mut self) {
        self.world.staging.image_id_prefix = Some("");
    }

    /// They report another repository's, which their own may lack.
    pub fn share_images_with_another_repository(&mut self, is_in_both: bool) {
        self.world.staging.image_id_prefix = Some("elsewhere@");
        self.world.staging.lacks_digests = !is_in_both;
    }

    /// As when a volume cannot be mounted.
    pub fn fail_syncs(&mut self, fail: bool) {
        self.world.staging.syncs_fail = fail;
    }

    pub fn refuse_new_replica_sets(&mut self) {
        self.world.staging.refuses_sets = true;
    }

    /// How many objects have been written since `forget`.
    pub fn writes(&self) -> usize {
        self.world.staging.log.len() - self.remembers_from
    }

    /// The most images of `app` that pods have had at once, terminating ones included.
    pub fn most_versions(&self) -> usize {
        let mut images = BTreeMap::new();
        let counts = self.world.staging.log.iter().map(|(object, exists)| {
            match object.clone().into_pod().filter(|pod| pod.pulls_for.is_none()) {
                Some(pod) if *exists => {
                    images.insert(pod.meta.uid.clone(), pod.container("app").unwrap().image.clone())
                }
                Some(pod) => images.remove(&pod.meta.uid),
                None => None,
            };
            BTreeSet::from_iter(images.values()).len()
        });
        counts.max().unwrap()
    }

    /// Deleted pods are gone only after that time.
    pub fn terminate_slowly(&mut self, time: &str) {
        self.world.staging.termination = time.parse().unwrap();
    }

    /// As if no node had ever had room for it.
    pub fn unschedule(&mut self, pod: &str) {
        let mut pod = Arc::unwrap_or_clone(self.world.pod(pod).unwrap());
        pod.containers.iter_mut().for_each(|it| it.state = Default::default());
        (pod.scheduled, pod.healthy, pod.ready) = (false, false, false);
        self.world.put(Object::Pod(pod.into()));
        self.world.disturb();
    }

    pub fn cordon(&mut self, node: &str) {
        let taints = json!([{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]);
        let taints = serde_json::from_value(taints).unwrap();
        let node = Node { taints, ..Node::clone(self.world.stored.node(node).unwrap()) };
        self.world.put(Object::Node(node.into()));
    }

    /// The kubelet's reason for leaving the pod's resize undone.
    pub fn stall_resize(&mut self, pod: &str, reason: &str) {
        let mut pod = self.world.pod(pod).unwrap();
        Arc::make_mut(&mut pod).resize_trouble = Some(reason.into());
        self.world.put(Object::Pod(pod));
    }

    /// The container `app` exits once, and is started again.
    pub fn crash_once(&mut self, pod: &str) {
        self.world.crash_container(pod, "app");
    }

    /// The subject's container has had one more start on the image that it last ran.
    pub fn count_restart(&mut self, pod: &str) {
        let mut pod = self.world.pod(pod).unwrap();
        let mut containers = Arc::make_mut(&mut pod).containers.iter_mut();
        containers.find(|it| it.name == self.subject.container()).unwrap().state.restarts += 1;
        self.world.put(Object::Pod(pod));
    }

    /// Once deleted, the pod stays on as terminating.
    pub fn linger(&mut self, pod: &str) {
        self.world.staging.lingering.insert(pod.into());
    }

    /// From now on the pod answers 2xx at that path, where it answered 404.
    pub fn answer(&mut self, pod: &str, path: &str) {
        self.world.note(format_args!("{pod} answers at {path}"));
        let uid = self.world.pod(pod).unwrap().meta.uid.clone();
        self.world.staging.answers.insert((uid, path.into()));
    }

    /// As the pod's own software would.
    pub fn set_condition(&mut self, pod: &str, name: &str, holds: bool) {
        self.world.note(format_args!("{pod} sets {name} to {holds}"));
        let mut pod = self.world.pod(pod).unwrap();
        let mut conditions = pod.true_conditions.to_vec();
        conditions.retain(|it| it.name != name);
        if holds {
            conditions.push(TrueCondition { name: name.into(), since: Some(self.world.now) });
        }
        Arc::make_mut(&mut pod).true_conditions = conditions.into();
        self.world.put(Object::Pod(pod));
    }

    pub fn ledgers(&self) -> Vec<LedgerSpec> {
        let ledgers = self.world.stored.list(Resource::Ledgers, None);
        let specs = ledgers.filter_map(|object| match object {
            Object::Ledger(ledger) => Some(ledger.spec.clone()),
            _ => None,
        });
        specs.collect()
    }

    /// The size and the revision number of the ReplicaSet on that tag.
    pub fn replica_set(&self, tag: &str) -> Option<(usize, i64)> {
        let sets = self.world.rollout().context.revisions;
        let revision = sets.iter().find(|it| it.template.image("app") == Some(tag))?;
        Some((revision.set?.size, revision.number))
    }

    /// How many pullers there have been.
    pub fn pulls(&self) -> usize {
        let log = self.world.staging.log.iter();
        let pods = log.filter_map(|(object, _)| object.clone().into_pod());
        BTreeSet::from_iter(
            pods.filter(|pod| pod.pulls_for.is_some()).map(|pod| pod.meta.uid.clone()),
        )
        .len()
    }

    /// Whether Pitstop has refused anyone, controllers included, with these words.
    pub fn has_refused(&self, text: &str) -> bool {
        self.world.staging.denials.iter().any(|it| it.contains(text))
    }

    /// Every phase that the subject has had since `forget`, with its message.
    pub fn phases(&self) -> Vec<(Phase, String)> {
        let log = self.world.staging.log[self.remembers_from..].iter();
        let statuses =
            log.filter_map(|(object, _)| match (object, self.subject == Subject::Sidecar) {
                (Object::Policy(it), false) => Some(&it.status.progress),
                (Object::Sidecar(it), true) => Some(&it.status.progress),
                _ => None,
            });
        statuses.filter_map(|it| Some((it.phase?, it.message.clone()))).collect()
    }

    /// How many reviews have read from the API server.
    pub fn live_reads(&self) -> usize {
        self.world.staging.live_reads
    }

    /// The Deployment's `Progressing` condition says that its release has failed.
    pub fn is_marked_failed(&self) -> bool {
        self.world.workload().is_marked_failed
    }

    /// The Deployment has the mark that keeps a hold through an outage.
    pub fn is_marked_held(&self) -> bool {
        self.world.stored.workload(&self.world.key).unwrap().is_held
    }
}

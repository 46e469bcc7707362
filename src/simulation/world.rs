//! The stored state, and the watches that lag behind it.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    sync::Arc,
};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::{
    Guard, WITH_CONFIG, WITH_FEATURES,
    clocks::Clocks,
    controllers::Controllers,
    invariants::Books,
    replica::Replica,
    staging::Staging,
    user::{Feature, OTHER, User},
};
use crate::{
    api::Rights,
    snapshot::{Object, Resource, Rollout, Server, Snapshot},
    view::{Kind, Meta, Pod, Version, Workload, WorkloadKey},
};

/// How late one of Pitstop's watch events can be, and how long a replica can be stopped, by seed.
const LAGS: [SignedDuration; 5] = [
    SignedDuration::from_millis(300),
    SignedDuration::from_millis(1500),
    CONTROLLERS_LAG,
    SignedDuration::from_secs(30),
    SignedDuration::from_mins(2),
];
/// The most for Kubernetes' own controllers.
const CONTROLLERS_LAG: SignedDuration = SignedDuration::from_secs(5);
pub const NAMESPACE: &str = "shop";

pub struct World {
    pub rng: Rng,
    pub now: Timestamp,
    /// The longest that a watch event takes.
    pub lag: SignedDuration,
    pub key: WorkloadKey,
    pub stored: Snapshot,
    pub replicas: Vec<Replica>,
    /// The one that holds the Lease.
    pub leader: usize,
    pub controllers: Controllers,
    pub user: User,
    pub books: Books,
    pub staging: Staging,
    pub without: Option<Guard>,
    /// Replicas crash and writes get lost.
    pub is_eventful: bool,
    pub broken: Option<String>,
    version: u64,
    verbose: bool,
}

/// Someone's cache. Each resource arrives in order, but the resources overtake each other.
#[derive(Clone)]
pub struct Watcher {
    pub cache: Snapshot,
    pending: BTreeMap<Resource, VecDeque<Event>>,
    pub clocks: Clocks,
}

#[derive(Clone)]
struct Event {
    at: Timestamp,
    object: Object,
    exists: bool,
}

impl Watcher {
    pub fn new(cache: Snapshot) -> Self {
        Self { cache, pending: BTreeMap::new(), clocks: Clocks::default() }
    }

    pub fn store(&mut self, object: Object, now: Timestamp) {
        let object = self.clocks.observed(&self.cache, object, now);
        self.cache.insert(object);
    }

    /// For a list, which replaces what was `known`.
    pub fn store_after(&mut self, known: &Snapshot, object: Object, now: Timestamp) {
        self.cache.insert(self.clocks.observed(known, object, now));
    }

    /// Delivers each resource's events up to the time that `until` picks, and returns the resources that had any.
    pub fn deliver(
        &mut self,
        now: Timestamp,
        mut until: impl FnMut(Resource) -> Timestamp,
    ) -> Vec<Resource> {
        let mut due = Vec::new();
        for (resource, events) in self.pending.iter_mut().filter(|(_, events)| !events.is_empty()) {
            let until = until(*resource);
            due.extend(events.drain(..events.partition_point(|event| event.at <= until)));
        }
        let resources = due.iter().map(|event| event.object.resource()).collect();
        for Event { object, exists, .. } in due {
            match exists {
                true => self.store(object, now),
                false => drop(self.cache.remove(
                    object.resource(),
                    &object.meta().namespace,
                    &object.meta().name,
                )),
            }
        }
        resources
    }

    pub fn workloads(&self) -> Vec<WorkloadKey> {
        let of_kind = |kind| self.cache.list(Resource::Workloads(kind), None);
        let all = Kind::NATIVE.into_iter().flat_map(of_kind);
        all.filter_map(|workload| self.cache.workload_behind(workload)).collect()
    }

    /// Everything up to that version of the resource has arrived.
    pub fn has_seen(&self, resource: Resource, version: Version) -> bool {
        self.pending
            .get(&resource)
            .and_then(VecDeque::front)
            .is_none_or(|next| next.object.meta().version > version)
    }
}

impl World {
    /// Not set up yet.
    pub fn new(seed: u64, without: Option<Guard>, verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let kind = *rng
            .choice(&[Kind::Deployment, Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet])
            .unwrap();
        let feature = match seed {
            WITH_CONFIG.. => Feature::Config,
            WITH_FEATURES.. => {
                Feature::WITH_MANIFESTS[seed as usize % Feature::WITH_MANIFESTS.len()]
            }
            _ if seed % 8 == 5 => Feature::Checksum,
            _ => Feature::None,
        };
        let kind = if feature == Feature::Recreate { Kind::Deployment } else { kind };
        let replicas = rng.usize(2..=3);
        let mut world = Self::empty(rng.get_seed(), kind, replicas, without, verbose);
        world.lag = *world.rng.choice(&LAGS).unwrap();
        if world.rng.bool() {
            let nodes = world.rng.u64(..);
            for replica in &mut world.replicas {
                replica.watcher.clocks = Clocks::wrong(nodes, &mut world.rng, world.now);
            }
        }
        world.books.feature = feature;
        if world.has_manifests() {
            world.grant(Rights::ALL);
        }
        world
    }

    pub fn empty(
        seed: u64,
        kind: Kind,
        replicas: usize,
        without: Option<Guard>,
        verbose: bool,
    ) -> Self {
        let mut stored = Snapshot::default();
        stored.server = Some(Server {
            minor: 34,
            serves_resize: true,
            own_namespace: None,
            rights: Some(Rights { pod_config_maps: true, ..Rights::default() }),
            providers: None,
            receivers: None,
        });
        Self {
            now: Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1),
            key: WorkloadKey { namespace: NAMESPACE.into(), kind, name: "web".into() },
            replicas: (0..replicas).map(|index| Replica::new(stored.clone(), index == 0)).collect(),
            leader: 0,
            controllers: Controllers::new(stored.clone()),
            lag: SignedDuration::ZERO,
            user: User::default(),
            books: Books::default(),
            staging: Staging::default(),
            is_eventful: false,
            broken: None,
            version: 0,
            rng: Rng::with_seed(seed),
            stored,
            without,
            verbose,
        }
    }

    /// As the chart's values do. Only before the first workload.
    pub fn grant(&mut self, rights: Rights) {
        let caches = self.replicas.iter_mut().map(|it| &mut it.watcher.cache);
        for snapshot in caches.chain([&mut self.stored]) {
            snapshot.server.as_mut().unwrap().rights = Some(rights);
        }
    }

    pub fn has_manifests(&self) -> bool {
        self.staging.is_scripted
            || Feature::WITH_MANIFESTS.contains(&self.books.feature)
            || self.books.feature == Feature::Config
    }

    /// The invariants know of one workload: `web` in a random run, and a script's if it has no other.
    pub fn is_checked(&self) -> bool {
        let count = |kind| self.stored.list(Resource::Workloads(kind), None).count();
        let is_known = match self.staging.is_scripted {
            true => Kind::NATIVE.map(count).iter().sum::<usize>() == 1,
            false => self.key.name != OTHER,
        };
        is_known && self.stored.workload(&self.key).is_some()
    }

    /// For a workload, a revision or a pod.
    pub fn checks(&self, meta: &Meta) -> bool {
        self.is_checked() && !self.is_in_other_group(meta)
    }

    pub fn is_in_other_group(&self, meta: &Meta) -> bool {
        !self.staging.is_scripted && meta.name.starts_with(OTHER)
    }

    /// A toss of a coin, which in a script always fails.
    pub fn by_chance(&mut self) -> bool {
        !self.staging.is_scripted && self.rng.bool()
    }

    pub fn note(&self, what: fmt::Arguments) {
        if self.verbose {
            println!("{:8.2} {what}", self.now.as_millisecond() as f64 / 1000.0 - 3600.0);
        }
    }

    pub fn controllers_lag(&self) -> SignedDuration {
        self.lag.min(CONTROLLERS_LAG)
    }

    pub fn lacks(&self, guard: Guard) -> bool {
        self.without == Some(guard)
    }

    pub fn new_meta(&mut self, name: &str) -> Meta {
        let (name, uid) = (name.into(), format!("uid-{}", self.next_version()));
        Meta {
            name,
            uid,
            namespace: NAMESPACE.into(),
            generation: 1,
            created: Some(self.now),
            ..Meta::default()
        }
    }

    pub fn next_version(&mut self) -> Version {
        self.version += 1;
        Version(self.version)
    }

    pub fn put(&mut self, mut object: Object) -> Object {
        object.meta_mut().version = self.next_version();
        self.note_change(&object);
        self.stored.insert(object.clone());
        self.announce(&object, true);
        object
    }

    pub fn erase(&mut self, mut object: Object) {
        object.meta_mut().version = self.next_version();
        self.stored.remove(object.resource(), &object.meta().namespace, &object.meta().name);
        self.announce(&object, false);
    }

    fn announce(&mut self, object: &Object, exists: bool) {
        if self.staging.is_scripted {
            self.staging.log.push((object.clone(), exists));
        }
        if !matches!(object, Object::Pod(_) | Object::Revision(_) | Object::Node(_)) {
            self.extend_history();
        }
        if matches!(object, Object::Workload(_) | Object::Node(_)) && self.is_checked() {
            self.count_scaling();
        }
        let event = Event { at: self.now, object: object.clone(), exists };
        for watcher in self
            .replicas
            .iter_mut()
            .map(|it| &mut it.watcher)
            .chain([&mut self.controllers.watcher])
        {
            watcher.pending.entry(object.resource()).or_default().push_back(event.clone());
        }
    }

    pub fn workload(&self) -> Arc<Workload> {
        self.stored.workload(&self.key).unwrap().clone()
    }

    pub fn rollout(&self) -> Rollout {
        self.stored.rollout(&self.key).unwrap()
    }

    pub fn pod(&self, name: &str) -> Option<Arc<Pod>> {
        self.stored.get(Resource::Pods, NAMESPACE, name).cloned()?.into_pod()
    }

    fn pods_where(&self, holds: impl Fn(&Pod) -> bool) -> Vec<Arc<Pod>> {
        let pods = self.stored.list(Resource::Pods, Some(NAMESPACE));
        let wanted = pods.filter(|it| matches!(it, Object::Pod(pod) if holds(pod)));
        wanted.cloned().filter_map(Object::into_pod).collect()
    }

    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.pods_where(|pod| pod.pulls_for.is_none())
    }

    pub fn pullers(&self) -> Vec<Arc<Pod>> {
        self.pods_where(|pod| pod.pulls_for.is_some())
    }

    pub fn live_pods(&self) -> Vec<Arc<Pod>> {
        self.pods_where(|pod| {
            pod.pulls_for.is_none() && pod.is_live() && !self.is_in_other_group(&pod.meta)
        })
    }
}

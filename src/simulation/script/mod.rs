//! Scripts the world for one test: given this workload and policy, do this, expect that.
//!
//! Nothing is random, and no watch lags unasked. An action goes through admission and takes no time. Time passes while the
//! script waits, and the clock jumps whenever nothing happens. A test that fails prints every step.

mod cluster;
mod driver;
mod history;
mod manifests;
mod pods;
mod steering;
mod surroundings;
mod user;
mod waiting;

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::world::World;
use crate::{
    api::{Phase, Rights},
    snapshot::Resource,
    view::Kind,
};

pub use self::{
    history::{History, PodState},
    manifests::{Subject, and, app_with, meshed, one_down},
    waiting::Clock,
};
pub use super::{
    configuration::ConfigKind,
    specs::{CHECKSUM, Start},
    staging::Conduct,
};

/// What takes a step in turn.
#[derive(Clone, Copy, PartialEq)]
pub enum Actor {
    Driver,
    Controllers,
    Kubelet,
}

/// A namespace with the workload `web`, and the means to act on it as a user would.
pub struct Script {
    pub subject: Subject,
    pub(super) world: World,
    driver: driver::Driver,
    /// What the user last applied, by resource and name.
    applied: BTreeMap<(Resource, String), Value>,
    /// The workload's templates, or a SidecarUpgrade's containers, before the current ones.
    earlier: Vec<Value>,
    stalled: Vec<Actor>,
    /// Where in the world's log the history begins.
    remembers_from: usize,
}

impl Script {
    /// An enabled namespace with nothing in it, on three nodes in a zone each.
    pub fn empty(subject: Subject) -> Self {
        Self::empty_with_log(subject, true)
    }

    /// It prints every step only if `verbose`.
    pub fn empty_with_log(subject: Subject, verbose: bool) -> Self {
        let mut world = World::empty(0, subject.kind(), 1, None, verbose);
        world.staging.is_scripted = true;
        world.books.gates_pods = true;
        (0..3).for_each(|index| world.add_node(index));
        let mut script = Self {
            subject,
            world,
            driver: driver::Driver::default(),
            applied: BTreeMap::new(),
            earlier: Vec::new(),
            stalled: Vec::new(),
            remembers_from: 0,
        };
        script.enable(true);
        script
    }

    pub fn note(&self, what: std::fmt::Arguments) {
        self.world.note(what);
    }

    /// Three ready pods on v1. `policy` is merged into the spec of the policy, or of the SidecarUpgrade.
    pub fn start(subject: Subject, policy: Value) -> Self {
        Self::start_with(subject, json!({}), policy)
    }

    /// `spec` is merged into the workload's. A DaemonSet gets a node for each of its `replicas`.
    pub fn start_with(subject: Subject, spec: Value, policy: Value) -> Self {
        let mut script = Self::empty(subject);
        script.deploy(spec);
        script.govern(policy);
        script
    }

    pub fn deploy(&mut self, spec: Value) {
        self.apply(self.manifest(spec));
        self.rolled_out();
        self.forget();
    }

    /// Applies the policy, or a SidecarUpgrade for the image that the pods have, and lets all come to rest.
    pub fn govern(&mut self, policy: Value) {
        self.apply(self.policy(policy));
        self.phase(Phase::Complete);
        self.wait("30s");
        self.forget();
    }

    /// From here on, "the workload" and "the pods" are this one's. It need not exist yet.
    pub fn turn_to(&mut self, kind: Kind, name: &str) -> &mut Self {
        (self.world.key.kind, self.world.key.name) = (kind, name.into());
        self
    }

    /// From now on Pitstop's watch of that resource is so late.
    pub fn lag(&mut self, resource: Resource, time: &str) {
        self.driver.lags.insert(resource, time.parse().unwrap());
    }

    /// While `steps` run, every live read takes too long.
    pub fn with_a_slow_api_server(&mut self, steps: impl FnOnce(&mut Self)) {
        self.world.staging.is_api_slow = true;
        steps(self);
        self.world.staging.is_api_slow = false;
    }

    /// While `steps` run, every live read takes too long and Pitstop has no time for a new plan. It still answers.
    pub fn starved(&mut self, steps: impl FnOnce(&mut Self)) {
        self.world.staging.is_starved = true;
        self.with_a_slow_api_server(|it| it.without(Actor::Driver, steps));
        self.world.staging.is_starved = false;
        self.driver.wake_at = Some(self.world.now);
    }

    /// Pitstop is dead while `steps` run, and every webhook fails open.
    pub fn in_an_outage(&mut self, steps: impl FnOnce(&mut Self)) {
        self.world.note(format_args!("Pitstop dies"));
        self.world.staging.is_down = true;
        self.world.extend_history();
        self.world.controllers.retries_at = Some(self.world.now + SignedDuration::from_secs(1));
        self.without(Actor::Driver, steps);
        self.world.staging.is_down = false;
        self.world.extend_history();
        self.world.note(format_args!("Pitstop is back"));
    }

    /// As the chart's values do. Only before the first workload.
    pub fn grant(&mut self, rights: Rights) {
        self.world.grant(rights);
    }

    /// The policy is there before the pods, so they are prepared by its rules. Pitstop has every right.
    pub fn start_prepared(subject: Subject, spec: Value, policy: Value) -> Self {
        let mut script = Self::empty(subject);
        script.grant(Rights::ALL);
        script.apply(script.policy(policy.clone()));
        script.deploy(spec);
        script.govern(policy);
        script
    }

    /// The actor does nothing while `steps` run.
    pub fn without(&mut self, actor: Actor, steps: impl FnOnce(&mut Self)) {
        self.stalled.push(actor);
        steps(self);
        self.stalled.pop();
    }
}

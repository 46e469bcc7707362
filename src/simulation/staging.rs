//! What a script has arranged in the world, and what it wants to be told. A random run leaves all of it empty.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    back_off::BackOff, configuration::Configs, creation::CreationRules, registry::Registry,
    specs::Start,
};
use crate::{
    api::Preview,
    snapshot::{Object, RefusalKind},
    view::{Container, Pod},
};

/// What a container does once it is started.
#[derive(Clone, Copy, PartialEq)]
pub enum Conduct {
    Serves,
    KeepsStarting,
    /// It serves once it has run for so many seconds.
    Takes(i64),
    Crashes,
    CannotPull,
}

impl Conduct {
    /// What the kubelet then reports.
    pub fn trouble(self) -> Option<&'static str> {
        match self {
            Self::Crashes => Some("CrashLoopBackOff"),
            Self::CannotPull => Some("ImagePullBackOff"),
            _ => None,
        }
    }
}

pub type ContainerRule = Box<dyn Fn(&Pod, &Container) -> Conduct>;
pub type ProgramRule = Box<dyn Fn(&Start) -> Conduct>;
/// Someone else's admission rule: why it refuses that state of a pod.
pub type AdmissionRule = fn(&Pod) -> Option<&'static str>;
/// What a dry run shows of a pod whose `app` has that image. A real one gets its pull secrets and QoS class.
pub type CreationRule = fn(&str) -> Preview;

#[derive(Default)]
pub struct Staging {
    /// The UIDs of the pods whose latest answer was that they lead.
    pub leaders: Vec<String>,
    /// Nothing is left to chance.
    pub is_scripted: bool,
    /// No webhook is called.
    pub is_down: bool,
    /// What comes before the digest in every image ID, if not the image's own repository.
    pub image_id_prefix: Option<&'static str>,
    /// No pull by digest succeeds.
    pub lacks_digests: bool,
    pub refuses_sets: bool,
    /// The kubelet reports a pod's status, and fails before it stops or starts a container.
    pub syncs_fail: bool,
    /// Every live read fails.
    pub is_api_slow: bool,
    /// The replica takes its watches in, and makes no new plan.
    pub is_starved: bool,
    pub conduct: Option<ContainerRule>,
    pub program: Option<ProgramRule>,
    pub refuses: Option<AdmissionRule>,
    /// Of what that refuses, if not `Denied`.
    pub refusal_kind: Option<RefusalKind>,
    pub creates: Option<CreationRule>,
    pub creation: CreationRules,
    pub registry: Registry,
    pub configs: Configs,
    /// Without it, a container starts again at once.
    pub back_off: Option<BackOff>,
    /// If Deployments report their progress, the UIDs of the ReplicaSets whose creation has counted as that.
    pub progressed_sets: Option<BTreeSet<String>>,
    /// The paths that answer 2xx, each with its pod's UID.
    pub answers: BTreeSet<(String, String)>,
    /// The pods, by name, that a finalizer keeps once they are deleted.
    pub lingering: BTreeSet<String>,
    /// How long any other takes to go, and since when each has been going, by UID.
    pub termination: SignedDuration,
    pub terminating: BTreeMap<String, Timestamp>,
    /// `revisionHistoryLimit`, by workload.
    pub history_limits: BTreeMap<String, usize>,

    /// Each pod's manifest, by UID.
    pub specs: BTreeMap<String, Value>,
    /// What each ephemeral container runs, by its pod's UID and its name.
    pub reruns: BTreeMap<(String, String), Container>,
    /// The message of each ReplicaSet's `ReplicaFailure` condition, by UID.
    pub replica_failures: BTreeMap<String, String>,
    pub starts: Vec<Start>,
    /// By pod UID and init container, its latest run.
    pub init_runs: BTreeMap<(String, String), Arc<Start>>,
    /// Each write, and whether the object exists after it.
    pub log: Vec<(Object, bool)>,
    /// Pitstop's, to anyone.
    pub warnings: Vec<String>,
    pub denials: BTreeSet<String>,
    pub live_reads: usize,
    pub has_seen_an_abort: bool,
    /// Why the driver's latest write was refused.
    pub refusal: Option<(RefusalKind, String)>,
}

//! Pitstop's bookkeeping on a pod. These formats are stored JSON: add fields with defaults, and change none.

use std::collections::{BTreeMap, BTreeSet};

use arcstr::ArcStr;
use jiff::{SignedDuration, Timestamp};
use litemap::LiteMap;
use serde::{Deserialize, Serialize};

use crate::{api::is_default, template::Resizes};

/// The pod's copy of its grant, as the message of a status condition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Turn {
    /// The condition's status.
    #[serde(skip)]
    pub open: bool,
    /// The condition's transition time.
    #[serde(skip)]
    pub at: Timestamp,
    pub serial: u32,
    pub revision: ArcStr,
    /// The SidecarUpgrade whose turn this is, if it is not the workload's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sidecar: Option<Box<SidecarRef>>,
    /// When it opened, or was given its latest target.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub before_drain: ActionState,
    /// The turns for this target that have ended because `beforeStop` timed out.
    #[serde(skip_serializing_if = "is_default")]
    pub timeouts: Option<Failures>,
    #[serde(skip_serializing_if = "is_default")]
    pub before_stop: HookState,
    #[serde(skip_serializing_if = "is_default")]
    pub after_ready: HookState,
    /// In a SidecarUpgrade's turn: the pod had passed its workload's `afterReady` before.
    #[serde(skip_serializing_if = "is_default")]
    pub caught_up: bool,
    /// The gate was opened while an old container was to stop, and that has not happened.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_to_stop: bool,
}

impl Turn {
    /// The pod has passed its workload's `afterReady`, whatever turn a SidecarUpgrade has given it since.
    pub fn has_caught_up(&self) -> bool {
        self.caught_up || (self.sidecar.is_none() && self.after_ready == HookState::Passed)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum HookState {
    #[default]
    Due,
    /// Its condition was True when the turn opened, with this transition time, and must turn again.
    TrueSince(Timestamp),
    /// The hook has passed, or does not apply to this turn.
    Passed,
}

/// It is stored before the action starts, so that a new leader does not start it again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ActionState {
    #[default]
    Due,
    Running {
        since: Timestamp,
        failures: u32,
    },
    Failed(Failures),
    /// The pod has yet to show that it no longer leads.
    Succeeded {
        at: Timestamp,
    },
    /// It is done, or does not apply to this turn.
    Passed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failures {
    pub count: u32,
    /// Of the latest.
    pub at: Timestamp,
    pub why: String,
}

impl Failures {
    /// How long to wait before the next try.
    pub fn wait(&self, first: SignedDuration) -> SignedDuration {
        (first * (1 << self.count.saturating_sub(1).min(10))).min(SignedDuration::from_mins(5))
    }
}

/// A SidecarUpgrade as the driver saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SidecarRef {
    pub name: String,
    pub uid: String,
    pub generation: i64,
}

/// The latest in-place change, as an annotation. Anyone who can edit the pod can write it, so it names
/// containers and revisions, and values always come from the templates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    /// The revision that the pod's controller knew it by when the change began.
    pub from: ArcStr,
    pub to: ArcStr,
    pub at: Timestamp,
    /// The serial of the turn that made the change.
    pub turn: u32,
    /// The change restarts a container.
    pub disruptive: bool,
    /// The change has had it reload its configuration.
    #[serde(skip_serializing_if = "is_default")]
    pub reloaded: bool,
    /// The pod was unready before, and through no earlier change.
    #[serde(skip_serializing_if = "is_default")]
    pub was_down: bool,
    /// Its workload's strategy is `Recreate`.
    #[serde(skip_serializing_if = "is_default")]
    pub runs_alone: bool,
    /// The turn and target for which the volumes were last refreshed.
    #[serde(skip_serializing_if = "is_default")]
    pub refreshed_for: String,
    #[serde(flatten)]
    pub left: Remaining,
    #[serde(flatten)]
    pub runs: ContainerRuns,
    #[serde(flatten)]
    pub unlike: UnlikeTemplate,
}

/// What the change has yet to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Remaining {
    /// The containers whose image is yet to be patched.
    #[serde(rename = "imagesLeft", skip_serializing_if = "BTreeSet::is_empty")]
    pub images: BTreeSet<String>,
    /// The containers among `images` that must restart, even if a newer template brings their image back.
    #[serde(rename = "rereadsLeft", skip_serializing_if = "BTreeSet::is_empty")]
    pub rereads: BTreeSet<String>,
    /// The containers among `rereads` that keep their image, and get another spelling of it.
    #[serde(rename = "restartsLeft", skip_serializing_if = "BTreeSet::is_empty")]
    pub restarts: BTreeSet<String>,
    /// Only an earlier release writes this: the annotations that were to get a new value with their container's image.
    #[serde(rename = "valuesLeft", skip_serializing_if = "BTreeSet::is_empty")]
    pub values: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resizes: Resizes,
    /// No image is patched earlier, so that the kubelet refreshes the volumes first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
}

/// What the pod's containers have run, which tells an upgrade from a crash.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ContainerRuns {
    /// What each container was running when its image was patched.
    #[serde(skip_serializing_if = "LiteMap::is_empty")]
    pub replaced: LiteMap<ArcStr, Instance>,
    /// How many reruns the pod had had by then. Any later ones were for a change that has not been made.
    #[serde(skip_serializing_if = "is_default")]
    pub reruns: usize,
    /// If the change came with reruns: a digest of the kubelet's own runs of the init containers by then.
    #[serde(skip_serializing_if = "is_default")]
    pub first_runs: Option<String>,
    /// By a digest of container and image, what the kubelet may have counted towards a back-off.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub starts: BTreeMap<String, Starts>,
    /// By container, how many restarts in the pod's whole life were in-place changes. The rest were crashes.
    #[serde(skip_serializing_if = "LiteMap::is_empty")]
    pub restarts: LiteMap<ArcStr, u32>,
    /// By reload rule, the ID of the container that has been sent the current value.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub reloads: BTreeMap<String, Option<ArcStr>>,
}

/// How the pod may differ from the template of its revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UnlikeTemplate {
    /// The checksum annotations that may not tell which configuration its containers have started with.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub stale_checksums: BTreeSet<String>,
    /// The path of the latest difference that a Silent rule has kept from the pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silenced: Option<ArcStr>,
    /// The containers that someone gave an image of their own choosing.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub hotfixed: BTreeSet<String>,
    /// By container, the image that a SidecarUpgrade asked for. Another webhook may have rewritten it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sidecars: BTreeMap<String, String>,
    /// By container, the paths of the amounts and values that a SidecarUpgrade has changed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sidecar_settings: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Starts {
    pub count: u32,
    /// Of the latest.
    pub at: Timestamp,
}

/// One run of a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Instance {
    pub id: Option<ArcStr>,
    /// The image in the spec that it was started from.
    pub image: ArcStr,
    /// Absent when another image may have started unseen, so that a different ID proves nothing.
    pub image_id: Option<ArcStr>,
    pub restarts: u32,
    /// It was not ready, so it may have been in a crash loop.
    #[serde(skip_serializing_if = "is_default")]
    pub was_failing: bool,
    /// Its successor is to read new settings too, so the patch must not be undone before it has stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub must_stop: bool,
    pub patched_at: Timestamp,
}

/// What became of a container that a new pod was to get. The pod's annotation has one for each, by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Injected {
    /// A digest of each field that only a new pod can get.
    With(BTreeMap<String, String>),
    /// Why it was left out.
    Not(String),
}

//! What a change does to a running pod.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::difference::{Difference, REMOVED};
use crate::template::{RESTARTED_AT, Resizes, Slot};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum ChangeMode {
    Unchanged,
    Silent,
    InPlace,
    Recreate,
}

/// New values by key; `None` removes the key.
pub type Entries = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    /// The containers whose image changes, native sidecars first.
    pub images: Vec<String>,
    pub resizes: Resizes,
    /// The containers that the kubelet restarts for their resize.
    pub resize_restarts: BTreeSet<String>,
    /// The containers that restart, for whatever reason.
    pub restarts: BTreeSet<String>,
    /// Those that must restart to read something new, even if their image stays.
    pub rereads: BTreeSet<String>,
    /// The containers that a `Restart` rule names and the template lacks. A pod may have been injected with them.
    pub injected: BTreeSet<String>,
    pub values: Vec<NewValue>,
    /// Under versioned configuration: the ConfigMaps that may hold something else, by their new names.
    pub config_maps: BTreeSet<String>,
    /// By its new name, the old one of each that is renamed.
    pub renamed: BTreeMap<String, String>,
    /// The pod is told to read its files again, and the containers that mount them keep running.
    pub reloads_config: bool,
    /// The init containers that run again, in order, and those among them whose image changes.
    pub reruns: Vec<String>,
    pub init_images: Vec<String>,
    /// What may surprise.
    pub notes: Vec<String>,
    pub labels: Entries,
    pub annotations: Entries,
    /// A checksum changes, so the kubelet must refresh the volumes before a container restarts.
    pub refreshes_volumes: bool,
    /// A container that restarts reads the new metadata or resources from a file, so those come first.
    pub is_shown_in_a_volume: bool,
    pub reloads: Vec<Reload>,
    /// The differences that a rule accepts.
    pub silent: Vec<Difference>,
    /// The differences that force a recreate.
    pub reasons: Vec<Difference>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewValue {
    pub container: String,
    pub slot: Slot,
    /// Absent for a variable that is added.
    pub old: Option<String>,
    /// Absent for one that is removed.
    pub new: Option<String>,
}

impl NewValue {
    pub fn keeps_its_entry(&self) -> bool {
        self.old.is_some() && self.new.is_some()
    }

    /// From the container, as a difference has it.
    pub fn path(&self) -> String {
        let path = self.slot.path();
        if self.keeps_its_entry() { path } else { path.trim_end_matches(".value").into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reload {
    pub container: String,
    pub name: String,
    pub value: String,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Action<'a> {
    #[serde(rename = "type")]
    pub kind: ActionKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ActionKind {
    Rerun,
    Metadata,
    Resize,
    Image,
    Restart,
    Reload,
}

impl Change {
    pub fn mode(&self) -> ChangeMode {
        if !self.reasons.is_empty() {
            ChangeMode::Recreate
        } else if !self.actions().is_empty() {
            ChangeMode::InPlace
        } else if !self.silent.is_empty() {
            ChangeMode::Silent
        } else {
            ChangeMode::Unchanged
        }
    }

    /// In the order in which they are carried out. A recreate has none.
    pub fn actions<'a>(&'a self) -> Vec<Action<'a>> {
        if !self.reasons.is_empty() {
            return Vec::new();
        }
        let metadata = !self.labels.is_empty() || !self.annotations.is_empty();
        let metadata = metadata.then_some(Action { kind: ActionKind::Metadata, container: None });
        let resizes = self.resizes.keys().map(|name| (ActionKind::Resize, name));
        let images = self.images.iter().map(|name| (ActionKind::Image, name));
        let reloads = self.reloads.iter().map(|reload| (ActionKind::Reload, &reload.container));
        let restarts = self.rereads.iter().filter(|name| !self.images.contains(name));
        let restarts = restarts.map(|name| (ActionKind::Restart, name));
        let action = |(kind, name): (_, &'a String)| Action { kind, container: Some(name) };
        let reruns = self.reruns.iter().map(|name| (ActionKind::Rerun, name)).map(action);
        let on_containers = resizes.chain(images).chain(restarts).chain(reloads).map(action);
        let reload =
            self.reloads_config.then_some(Action { kind: ActionKind::Reload, container: None });
        reruns.chain(metadata).chain(on_containers).chain(reload).collect()
    }

    /// It takes the pod's place in the budget: a container stops, or a migration runs.
    pub fn is_disruptive(&self) -> bool {
        !self.restarts.is_empty() || !self.reruns.is_empty()
    }

    pub fn rewrites_copies(&self) -> bool {
        !self.config_maps.is_empty() || !self.values.is_empty()
    }

    pub(super) fn reread(&mut self, container: &str) {
        self.rereads.insert(container.into());
        self.restarts.insert(container.into());
    }

    /// The recreate is the one that `kubectl rollout restart` asks for, and no other.
    pub fn is_restart_request(&self) -> bool {
        let path = format!("metadata.annotations[{RESTARTED_AT}]");
        matches!(&self.reasons[..], [only] if only.path == path && only.message != REMOVED)
    }
}

//! Compares two pod templates and says how a running pod can get from one to the other.
//!
//! It works on raw JSON, so that a field from a newer Kubernetes is a difference like any other. Each step takes
//! the parts that it can account for out of both templates, and whatever still differs forces a recreate.

mod bounds;
mod classify;
mod comparison;
mod configuration;
mod created;
mod defaults;
mod difference;
mod fixed;
mod metadata;
mod rerun;
mod resources;
mod restart;
mod restore;
mod rules;
mod secrets;
#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::template::{RESTARTED_AT, ResourceKey};

pub use bounds::is_too_large;
pub use classify::classify;
pub use configuration::{checksums_between, readers_left_running};
pub use created::Created;
pub use difference::Difference;
pub use resources::qos_of;
pub use restore::restored;
pub use rules::{ReloadTarget, reload_target};
pub use values::{NewValue, may_show, values_to_prepare};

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
    pub resizes: BTreeMap<String, BTreeSet<ResourceKey>>,
    pub resize_restarts: bool,
    /// The containers that restart, for whatever reason.
    pub restarts: BTreeSet<String>,
    /// Those that must restart to read something new, even if their image stays.
    pub rereads: BTreeSet<String>,
    pub values: Vec<NewValue>,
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
        reruns.chain(metadata).chain(on_containers).collect()
    }

    /// The recreate is the one that `kubectl rollout restart` asks for, and no other.
    pub fn is_restart_request(&self) -> bool {
        let path = format!("metadata.annotations[{RESTARTED_AT}]");
        matches!(&self.reasons[..], [only] if only.path == path && only.message != difference::REMOVED)
    }
}

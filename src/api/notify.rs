//! Who is told what about a release, and the notices that are still to be sent.

use std::{collections::BTreeMap, path::PathBuf};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, Selector, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Notify {
    /// One of the chart's notifications.receivers.
    #[serde(skip_serializing_if = "is_default")]
    pub receiver: String,
    /// AwaitingApproval, Blocked and RolledBack by default. There are also Started and Complete.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>")]
    pub events: Vec<Event>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Event {
    Started,
    AwaitingApproval,
    Blocked,
    RolledBack,
    Complete,
}

impl Notify {
    pub fn wants(&self, event: Event) -> bool {
        let is_default =
            matches!(event, Event::AwaitingApproval | Event::Blocked | Event::RolledBack);
        self.events.contains(&event) || (self.events.is_empty() && is_default)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Notices {
    /// The release that `said` is about.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: String,
    /// By event, how far the release had come at its latest notice.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "BTreeMap<String, u32>")]
    pub said: BTreeMap<Event, u32>,
    /// Those that their receivers have yet to take, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub due: Vec<Notice>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    /// The same each time that it is sent.
    pub id: String,
    /// Whom it is for.
    pub receiver: String,
    /// What has happened.
    pub event: Event,
    /// When.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// The release's name.
    pub revision: String,
    /// The release's images, by container.
    pub images: BTreeMap<String, String>,
    /// The status's message.
    pub cause: String,
}

/// By name. They are the only addresses that a notice can go to.
pub type Receivers = BTreeMap<String, Receiver>;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Receiver {
    #[serde(rename = "type")]
    pub kind: ReceiverKind,
    /// Without one, the Secret has it under `url`.
    pub url: Option<String>,
    /// A mounted Secret, as a provider's.
    pub folder: Option<PathBuf>,
    #[serde(default)]
    pub namespace_selector: Selector,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum ReceiverKind {
    Slack,
    Webhook,
}

impl Receiver {
    /// `namespace` has the labels of a policy's. A SidecarUpgrade has none, and may use any.
    pub fn is_open_to(&self, namespace: Option<&Labels>) -> bool {
        namespace.is_none_or(|labels| self.namespace_selector.matches(labels))
    }
}

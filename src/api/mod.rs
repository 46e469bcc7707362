//! What Pitstop stores in a cluster: its custom resources, and its marks on other objects.

mod amount;
mod analysis;
mod call;
mod config;
#[cfg(test)]
mod crds;
mod duration;
#[cfg(test)]
mod field_tables;
mod history;
mod hold;
mod inject;
mod ledger;
pub mod marks;
mod notify;
mod policy;
mod preview;
mod release;
mod rights;
mod rules;
mod selector;
mod sidecar;
mod slots;
mod status;
mod steering;
mod violation;
mod window;

pub use amount::Amount;
pub use analysis::*;
pub use call::{Exec, HttpGet, HttpHeader, Probe, Scheme};
pub use config::{
    Config, ConfigReload, ConfigSource, ConfigState, ConfigVersion, CopyRefusal, KeptConfigMap,
};
pub use duration::Duration;
pub use history::{BY_HAND, Outcome, Release, ReleaseMethod};
pub use hold::Hold;
pub use inject::{Inject, Position, Withheld};
pub use ledger::{
    DrivenBy, Duty, Grant, InLine, InPlaceFailure, LedgerSpec, LedgerWorkload, ModeChoice,
    OrderGroup, OrderState, Pull, PullFailure, Pulls, SidecarTurn, StandIn, StartTimes,
};
pub use notify::{Event, Notice, Notices, Notify, Receiver, ReceiverKind, Receivers};
pub use policy::{PrePull, RolloutSpec, *};
pub use preview::{ConfigMapState, Creation, Preview, QosClass, SeenConfigMap};
pub use release::{OnFailure, Stage, *};
pub use rights::Rights;
pub use rules::{ChangeRule, Treatment, *};
pub use selector::{Labels, Operator, Selector};
pub use sidecar::{SidecarContainer, SidecarSpec, SidecarStatus};
pub use status::{Phase, Progress, Reason, *};
#[cfg(test)]
pub use steering::Command;
pub use steering::{Logged, Promotion, Steered, Steering, release_name, renumbered};
pub use violation::{Lenient, Violation, clipped, likeness, nearest, read_leniently};
pub use window::{Opening, Window, WindowState, opening};

/// Keeps defaults out of the CRD, so that the stored spec is the applied one.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
pub use slots::Slots;

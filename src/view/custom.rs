//! What only a custom workload has: an update strategy that may be anything, and a partition that Pitstop writes.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};

use super::{KruiseStrategy, Shape};

#[derive(Clone, Debug)]
pub struct Custom {
    pub shape: Shape,
    pub api_version: String,
    pub strategy: KruiseStrategy,
    /// `podManagementPolicy: Parallel`.
    pub is_parallel: bool,
    pub hold: Option<PartitionHold>,
    /// Someone's manifest has the partition, as opposed to a default or Pitstop having put it there.
    pub partition_is_applied: bool,
    /// How many steps of the partition's path exist, which a JSON patch must know.
    pub partition_depth: usize,
    pub has_annotations: bool,
    /// A SidecarSet's hash of all but its images.
    pub hash_without_image: Option<String>,
}

/// Stored as an annotation, in the same write as the partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionHold {
    /// The user's own value.
    pub own: Option<IntOrString>,
    /// The value that Pitstop set. Any other is the user's newer one.
    pub held: Option<IntOrString>,
    /// The fingerprint of the last template that every pod ran.
    pub stable: Option<String>,
}

impl Custom {
    pub fn is_alpha(&self) -> bool {
        self.api_version.ends_with("/v1alpha1")
    }

    /// From the object's root to the block that has the partition and the budget.
    pub fn rolling_path(&self) -> &'static [&'static str] {
        rolling_path(self.shape, self.is_alpha())
    }

    pub fn partition(&self) -> Option<&IntOrString> {
        self.strategy.rolling.partition.as_ref()
    }

    /// What the partition would be without Pitstop, given the hold that is on record.
    pub fn own_partition(&self, hold: Option<&PartitionHold>) -> Option<IntOrString> {
        match hold.filter(|hold| hold.held.as_ref() == self.partition()) {
            Some(hold) => hold.own.clone(),
            None => self.partition().cloned(),
        }
    }
}

pub(super) fn rolling_path(shape: Shape, is_alpha: bool) -> &'static [&'static str] {
    let is_flat = shape == Shape::SidecarSet || (shape == Shape::CloneSet && is_alpha);
    &["spec", "updateStrategy", "rollingUpdate"][..if is_flat { 2 } else { 3 }]
}

//! What only a custom workload has: an update strategy that may be anything, and a partition that Pitstop writes.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;

use super::{Kind, KruiseStrategy, OwnStrategy, Shape, StrategyType, Workload, kruise};
use crate::api::{Amount, marks};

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

fn rolling_path(shape: Shape, is_alpha: bool) -> &'static [&'static str] {
    let is_flat = shape == Shape::SidecarSet || (shape == Shape::CloneSet && is_alpha);
    &["spec", "updateStrategy", "rollingUpdate"][..if is_flat { 2 } else { 3 }]
}

pub(super) fn read<'de, D: Deserializer<'de>>(
    kind: Kind,
    shape: Shape,
    json: D,
) -> Result<Workload, D::Error> {
    let mut json = Value::deserialize(json)?;
    let api_version = json["apiVersion"].as_str().unwrap_or(kind.api_versions()[0]).to_owned();
    let is_alpha = api_version.ends_with("/v1alpha1");
    let path = rolling_path(shape, is_alpha);
    let parents = path.iter().scan(&json, |at, key| {
        *at = &at[key];
        at.is_object().then_some(())
    });
    let partition_depth = parents.count();
    let raw = json["spec"].as_object().and_then(|spec| spec.get("updateStrategy")).cloned();
    if let Some(Value::Object(spec)) = json.get_mut("spec") {
        spec.retain(|key, _| key != "updateStrategy" && key != "strategy");
    }
    let strategy = kruise::read_strategy(shape, is_alpha, path, raw.unwrap_or_default());

    let mut track = serde_path_to_error::Track::new();
    let common =
        Workload::read_common(kind, serde_path_to_error::Deserializer::new(&json, &mut track));
    let mut workload =
        common.map_err(|error| D::Error::custom(format!("{}: {error}", track.path())))?;

    let (metadata, status) = (&json["metadata"], &json["status"]);
    let annotation = |key: &str| metadata["annotations"][key].as_str().map(String::from);
    match shape {
        Shape::SidecarSet => workload.update_revision = annotation(marks::SIDECAR_SET_HASH),
        Shape::AdvancedDaemonSet if is_alpha => {
            workload.update_revision = status["daemonSetHash"].as_str().map(Into::into);
        }
        _ => {}
    }
    workload.paused |= strategy.rolling.paused;
    workload.strategy = own_strategy(shape, &strategy);
    workload.custom = Some(Box::new(Custom {
        is_parallel: json["spec"]["podManagementPolicy"] == "Parallel",
        hold: annotation(marks::PARTITION_HOLD).and_then(|text| serde_json::from_str(&text).ok()),
        partition_is_applied: strategy.rolling.partition.is_some() && is_applied(metadata, path),
        has_annotations: metadata["annotations"].is_object(),
        hash_without_image: annotation(marks::SIDECAR_SET_HASH_WITHOUT_IMAGE),
        shape,
        api_version,
        strategy,
        partition_depth,
    }));
    Ok(workload)
}

fn is_applied(metadata: &Value, rolling_path: &[&str]) -> bool {
    let pointer: String =
        rolling_path.iter().chain(&["partition"]).map(|key| format!("/f:{key}")).collect();
    metadata["managedFields"].as_array().is_none_or(|entries| {
        let mut others = entries.iter().filter(|entry| entry["manager"] != marks::FIELD_MANAGER);
        others.any(|entry| entry["fieldsV1"].pointer(&pointer).is_some())
    })
}

fn own_strategy(shape: Shape, strategy: &KruiseStrategy) -> OwnStrategy {
    let stands_still = match strategy.kind {
        None | Some(StrategyType::RollingUpdate) => false,
        Some(StrategyType::OnDelete) => true,
        Some(_) => shape == Shape::SidecarSet,
    };
    if stands_still {
        return OwnStrategy::OnDelete;
    }
    let rolling = &strategy.rolling;
    let budget = if shape == Shape::CloneSet { Amount::Percent(20) } else { Amount::Count(1) };
    OwnStrategy::Rolling {
        max_unavailable: rolling.max_unavailable.as_ref().map_or(budget, Amount::lenient),
        max_surge: rolling.max_surge.as_ref().map_or(Amount::Count(0), Amount::lenient),
        partition: rolling.partition.as_ref().map_or(Amount::Count(0), Amount::lenient),
    }
}

//! Reads what a custom workload has besides.

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

use super::{
    Custom, Kind, KruiseStrategy, OwnStrategy, Shape, StrategyType, Workload, custom::rolling_path,
    kruise,
};
use crate::api::{Amount, marks};

impl Workload {
    /// The kind is given, because the items of a list do not state theirs.
    pub fn read<'de, D: Deserializer<'de>>(kind: Kind, json: D) -> Result<Self, D::Error> {
        match kind.shape() {
            Some(shape) => read_custom(kind, shape, json),
            None => Self::read_common(kind, json),
        }
    }
}

fn read_custom<'de, D: Deserializer<'de>>(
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

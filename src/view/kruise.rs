//! OpenKruise's update strategies, read so that a wrong field loses nothing but itself.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Shape;
use crate::api::{Lenient, PriorityStrategy, ScatterTerm, Selector, Violation, read_leniently};

#[derive(Clone, Debug, Default)]
pub struct KruiseStrategy {
    pub kind: Option<StrategyType>,
    pub rolling: Rolling,
    /// The manifest has a `rollingUpdate`, even an empty one.
    pub has_block: bool,
    pub unreadable: Vec<Violation>,
    pub unknown: Vec<Violation>,
}

/// The values of `type`, `podUpdatePolicy` and `rollingUpdateType`. Each of those takes only some.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum StrategyType {
    RollingUpdate,
    OnDelete,
    NotUpdate,
    ReCreate,
    InPlaceIfPossible,
    InPlaceOnly,
    Standard,
    Surging,
    #[serde(untagged)]
    Other(String),
}

/// The fields of every kind together.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rolling {
    pub paused: bool,
    pub partition: Option<IntOrString>,
    pub max_unavailable: Option<IntOrString>,
    pub max_surge: Option<IntOrString>,
    pub min_ready_seconds: i32,
    pub pod_update_policy: Option<StrategyType>,
    pub rolling_update_type: Option<StrategyType>,
    pub selector: Option<Selector>,
    pub priority_strategy: PriorityStrategy,
    pub scatter_strategy: Vec<ScatterTerm>,
    pub unordered_update: Option<Unordered>,
    pub in_place_update_strategy: InPlace,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Unordered {
    pub priority_strategy: PriorityStrategy,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct InPlace {
    #[serde(rename = "gracePeriodSeconds")]
    _grace_period_seconds: i32,
    pub image_pre_download_parallelism: Option<IntOrString>,
    pub image_pre_download_timeout_seconds: Option<IntOrString>,
    pub image_pre_download_min_updated_ready_pods: Option<IntOrString>,
}

fn rolling_fields(shape: Shape, is_alpha: bool) -> Vec<&'static str> {
    let own = match shape {
        Shape::CloneSet if is_alpha => {
            "type maxSurge priorityStrategy scatterStrategy inPlaceUpdateStrategy"
        }
        Shape::CloneSet => {
            "podUpdatePolicy maxSurge priorityStrategy scatterStrategy inPlaceUpdateStrategy"
        }
        Shape::AdvancedStatefulSet => {
            "podUpdatePolicy minReadySeconds unorderedUpdate inPlaceUpdateStrategy"
        }
        Shape::AdvancedDaemonSet => "rollingUpdateType maxSurge selector",
        Shape::SidecarSet => "type selector priorityStrategy scatterStrategy",
        Shape::Listed => "",
    };
    own.split_whitespace().chain(["paused", "partition", "maxUnavailable"]).collect()
}

pub(super) fn read_strategy(
    shape: Shape,
    is_alpha: bool,
    rolling_path: &[&str],
    raw: Value,
) -> KruiseStrategy {
    const ROOT: &str = "spec.updateStrategy";
    let mut strategy = KruiseStrategy::default();
    let mut fields = strategy.object(ROOT, raw);
    if let Some(kind) = fields.remove("type") {
        let read: Lenient<Option<StrategyType>> = read_leniently(&format!("{ROOT}.type"), kind);
        strategy.kind = read.value;
        strategy.unreadable.extend(read.unreadable);
    }
    let at = rolling_path.join(".");
    if at != ROOT {
        strategy.keep_known(ROOT, &mut fields, &["type", "rollingUpdate"]);
        let block = fields.remove("rollingUpdate");
        strategy.has_block = block.is_some();
        fields = strategy.object(&at, block.unwrap_or_default());
    }
    strategy.keep_known(&at, &mut fields, &rolling_fields(shape, is_alpha));
    let read = read_leniently(&at, fields.into());
    strategy.rolling = read.value;
    strategy.unreadable.extend(read.unreadable);
    strategy.unknown.extend(read.unknown);
    strategy
}

impl KruiseStrategy {
    fn object(&mut self, at: &str, value: Value) -> Map<String, Value> {
        match value {
            // To OpenKruise an empty type is none.
            Value::Object(fields) => {
                let is_type =
                    |key: &str| ["type", "podUpdatePolicy", "rollingUpdateType"].contains(&key);
                let is_given = |(key, value): &(String, Value)| {
                    !(value.is_null() || value == "" && is_type(key))
                };
                return fields.into_iter().filter(is_given).collect();
            }
            Value::Null => {}
            _ => self.unreadable.push(Violation::new(at, "must be an object")),
        }
        Map::new()
    }

    fn keep_known(&mut self, at: &str, fields: &mut Map<String, Value>, known: &[&str]) {
        fields.retain(|key, _| {
            let is_known = known.contains(&key.as_str());
            let unknown = || Violation::unknown(at, key, known.iter().copied());
            self.unknown.extend((!is_known).then(unknown));
            is_known
        });
    }
}

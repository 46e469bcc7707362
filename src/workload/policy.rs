use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    Kind, WorkloadKey,
    meta::{Meta, WireMeta},
};
use crate::{
    api::{FallbackAction, LedgerSpec, Mode, PolicySpec, PolicyStatus, Violation, read_leniently},
    change, strategy,
};

const LONGEST_DRAIN_SECONDS: u32 = 3600;

/// An UpgradePolicy, with everything that is wrong with it.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WirePolicy")]
pub struct Policy {
    pub meta: Meta,
    pub spec: PolicySpec,
    pub status: PolicyStatus,
    pub violations: Vec<Violation>,
    /// The first of them that leaves the user's intent in doubt. A stored policy with one holds everything.
    pub defect: Option<Violation>,
}

impl Policy {
    pub fn target(&self) -> Option<WorkloadKey> {
        let target = &self.spec.target_ref;
        let key = WorkloadKey::new(&self.meta.namespace, &target.kind, &target.name);
        key.filter(|key| target.api_version == "apps/v1" && is_object_name(&key.name))
    }
}

fn is_object_name(name: &str) -> bool {
    let allowed =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    name.len() <= 253
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(allowed)
}

fn validate(spec: &PolicySpec) -> Vec<Violation> {
    let target = &spec.target_ref;
    let checks = [
        (
            target.api_version == "apps/v1",
            "targetRef.apiVersion",
            format!("must be apps/v1, not {:?}", target.api_version),
        ),
        (
            Kind::named(&target.kind).is_some(),
            "targetRef.kind",
            format!("must be Deployment, StatefulSet or DaemonSet, not {:?}", target.kind),
        ),
        (
            is_object_name(&target.name),
            "targetRef.name",
            format!("must be the name of a workload in this namespace, not {:?}", target.name),
        ),
        (
            spec.drain.seconds.is_none_or(|seconds| seconds <= LONGEST_DRAIN_SECONDS),
            "drain.seconds",
            format!("must be at most {LONGEST_DRAIN_SECONDS}"),
        ),
        (
            spec.mode != Mode::InPlaceOnly || spec.fallback.action != Some(FallbackAction::Replace),
            "fallback.action",
            "cannot be Replace with mode InPlaceOnly".into(),
        ),
    ];
    let failed = checks.into_iter().filter(|(holds, ..)| !holds);
    failed
        .map(|(_, field, message)| Violation::new(format!("spec.{field}"), message))
        .chain(strategy::validate(&spec.update_strategy, "spec.updateStrategy"))
        .collect()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WirePolicy {
    metadata: WireMeta,
    spec: Option<Value>,
    status: Value,
    #[serde(flatten)]
    rest: BTreeMap<String, IgnoredAny>,
}

impl From<WirePolicy> for Policy {
    fn from(wire: WirePolicy) -> Self {
        let spec = wire.spec.unwrap_or(Value::Object(Default::default()));
        let (spec, mut violations): (PolicySpec, _) = read_leniently("spec", spec);
        let strays = wire.rest.keys().filter(|key| !["apiVersion", "kind"].contains(&key.as_str()));
        violations.extend(
            strays.map(|key| Violation::new(key, "unknown field; does it belong under spec?")),
        );
        let of_rules = change::validate_rules(&spec.change_rules, "spec.changeRules");
        let defect = violations.first().or(of_rules.first()).cloned();
        // A field that could not be read has no further faults worth naming.
        let is_new = |found: &Violation| {
            violations.iter().all(|known| {
                let rest = found.field.strip_prefix(&known.field);
                !rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
            })
        };
        let further: Vec<_> = validate(&spec).into_iter().chain(of_rules).filter(is_new).collect();
        violations.extend(further);
        let status = PolicyStatus::deserialize(wire.status).unwrap_or_default();
        Self { meta: wire.metadata.into(), spec, status, violations, defect }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WireLedger")]
pub struct Ledger {
    pub meta: Meta,
    pub spec: LedgerSpec,
}

impl Ledger {
    pub fn workload(&self) -> Option<WorkloadKey> {
        WorkloadKey::new(&self.meta.namespace, &self.spec.workload.kind, &self.spec.workload.name)
    }
}

#[derive(Deserialize)]
struct WireLedger {
    metadata: WireMeta,
    spec: LedgerSpec,
}

impl From<WireLedger> for Ledger {
    fn from(wire: WireLedger) -> Self {
        Self { meta: wire.metadata.into(), spec: wire.spec }
    }
}

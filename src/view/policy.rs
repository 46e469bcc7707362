use std::collections::BTreeMap;

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::{
    Kind, Workload, WorkloadKey,
    meta::{Meta, WireMeta},
    rollout_spec,
};
use crate::{
    api::{
        Config, FallbackAction, Lenient, Mode, PolicySpec, PolicyStatus, Steering, Trigger,
        Violation, WorkloadStatus, is_default, read_leniently,
    },
    strategy,
    template::{check_reload_request, validate_rules},
};

/// An UpgradePolicy, with everything that is wrong with it.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WireResource")]
pub struct Policy {
    pub meta: Meta,
    pub spec: PolicySpec,
    pub status: PolicyStatus,
    pub steering: Steering,
    pub violations: Vec<Violation>,
    /// The first of them that leaves the user's intent in doubt. A stored policy with one holds everything.
    pub defect: Option<Violation>,
}

impl Policy {
    pub fn target_kind(&self) -> Option<Kind> {
        target_kind(&self.spec)
    }

    /// Another controller's workload is left out unless it says otherwise: some operators answer any restart by
    /// recreating a whole group.
    pub fn selects(&self, workload: &Workload) -> bool {
        self.target_kind().is_none()
            && self
                .spec
                .workload_selector
                .as_ref()
                .is_some_and(|it| it.matches(&workload.meta.labels))
            && workload.kind.is_native()
            && (workload.meta.owner.is_none() || workload.is_allowed)
    }

    /// The workload's entry, if it is about the workload as it is now.
    pub fn status_of(&self, workload: &Workload) -> Option<&WorkloadStatus> {
        self.status.workloads.iter().find(|entry| {
            (&*entry.kind, &entry.name) == (workload.kind.short_name(), &workload.meta.name)
                && entry.observed_generation >= workload.meta.generation
        })
    }

    pub fn target(&self) -> Option<WorkloadKey> {
        let (namespace, name) = (self.meta.namespace.clone(), self.spec.target_ref.name.clone());
        Some(WorkloadKey { namespace, kind: self.target_kind()?, name })
            .filter(|key| is_object_name(&key.name))
    }
}

fn target_kind(spec: &PolicySpec) -> Option<Kind> {
    Kind::of(&spec.target_ref.api_version, &spec.target_ref.kind).filter(|kind| kind.owns_pods())
}

/// A custom workload's own controller changes its pods, so a policy can only hold it.
fn inapplicable(spec: &PolicySpec) -> Vec<Violation> {
    let Some(kind) = target_kind(spec).filter(|kind| !kind.is_native()) else { return Vec::new() };
    let strategy = &spec.update_strategy;
    let fields = [
        ("mode", spec.mode != Mode::default()),
        ("trigger", spec.trigger == Some(Trigger::Manual)),
        ("updateStrategy.maxUnavailable", strategy.max_unavailable.is_some()),
        ("updateStrategy.selector", strategy.selector.is_some()),
        ("updateStrategy.priorityStrategy", !is_default(&strategy.priority_strategy)),
        ("updateStrategy.scatterStrategy", !strategy.scatter_strategy.is_empty()),
        ("drain", !is_default(&spec.drain)),
        ("prePull", !is_default(&spec.pre_pull)),
        ("fallback", !is_default(&spec.fallback)),
        ("changeRules", !spec.change_rules.is_empty()),
        ("config", !is_default(&spec.config)),
        ("steps", !spec.steps.is_empty()),
        ("topology", spec.topology.is_some()),
        ("leader", spec.leader.is_some()),
        ("windows", !spec.windows.is_empty()),
        ("notify", !spec.notify.is_empty()),
        ("hooks", !is_default(&spec.hooks)),
        ("analysis", !is_default(&spec.analysis)),
        ("onFailure", !is_default(&spec.on_failure)),
        ("rollbackWindow", !is_default(&spec.rollback_window)),
    ];
    let message = format!(
        "does not apply to a {}, whose own controller and updateStrategy decide that; only paused and partition do",
        kind.name()
    );
    let set = fields.into_iter().filter(|(_, is_set)| *is_set);
    set.map(|(field, _)| Violation::new(format!("spec.{field}"), &message)).collect()
}

pub fn is_object_name(name: &str) -> bool {
    let allowed =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    name.len() <= 253
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(allowed)
}

fn validate(spec: &PolicySpec) -> Vec<Violation> {
    let mut found = check_target(spec);
    if spec.mode == Mode::InPlaceOnly && spec.fallback.action == Some(FallbackAction::Replace) {
        found.push(Violation::new(
            "spec.fallback.action",
            "cannot be Replace with mode InPlaceOnly",
        ));
    }
    for (name, _) in spec
        .hooks
        .named()
        .filter(|it| it.0 != "afterReady" && spec.trigger == Some(Trigger::Manual))
    {
        let why = "cannot run with trigger Manual, where you stop the pods";
        found.push(Violation::new(format!("spec.hooks.{name}"), why));
    }
    if let Some(order) = &spec.workload_order {
        let outcome = match spec.workload_selector {
            Some(_) => strategy::check_label_key(&order.label),
            None => Err("goes only with a workloadSelector".into()),
        };
        found.extend(outcome.err().map(|why| Violation::new("spec.workloadOrder.label", why)));
    }
    if !spec.target_ref.kind.is_empty() && target_kind(spec) != Some(Kind::Deployment) {
        found.extend(rollout_spec::needless_surge(&spec.update_strategy));
    }
    [
        found,
        check_config(&spec.config),
        inapplicable(spec),
        rollout_spec::check(spec.rollout_spec()),
    ]
    .concat()
}

fn check_config(config: &Config) -> Vec<Violation> {
    let Some(reload) = &config.reload else { return Vec::new() };
    let mut found = Vec::new();
    let mut add = |field: &str, why: &str| {
        found.push(Violation::new(format!("spec.config.reload{field}"), why));
    };
    if !config.versioned {
        add("", "goes only with versioned: true");
    }
    match (&reload.http, &reload.exec) {
        (Some(http), None) => {
            check_reload_request(http, &mut |field, why| add(&format!(".{field}"), why))
        }
        (None, Some(exec)) => rollout_spec::check_exec(exec, &mut |field, outcome| {
            outcome.err().iter().for_each(|why| add(field, why))
        }),
        _ => add("", "takes one of exec and http"),
    }
    found
}

fn check_target(spec: &PolicySpec) -> Vec<Violation> {
    const SELECTOR: &str = "spec.workloadSelector";
    let target = &spec.target_ref;
    match &spec.workload_selector {
        Some(_) if !is_default(target) => {
            return vec![Violation::new(SELECTOR, "takes the place of targetRef; give only one")];
        }
        Some(selector) if selector.is_empty() => return Vec::new(),
        Some(selector) => return strategy::validate_selector(selector, SELECTOR),
        None => {}
    }
    let is_served = |kind: Kind| kind.api_versions().contains(&&*target.api_version);
    let is_known_version = Kind::NATIVE.into_iter().chain(Kind::custom()).any(is_served);
    let is_native_name = Kind::NATIVE.iter().any(|kind| kind.name() == target.kind);
    let checks = [
        (
            is_known_version,
            "targetRef.apiVersion",
            format!(
                "must be apps/v1, OpenKruise's or one in the chart's customWorkloads, not {:?}",
                target.api_version
            ),
        ),
        (
            target_kind(spec).is_some() || (!is_known_version && is_native_name),
            "targetRef.kind",
            format!(
                "must be Deployment, StatefulSet or DaemonSet, or a custom workload of that apiVersion, not {:?}",
                target.kind
            ),
        ),
        (
            is_object_name(&target.name),
            "targetRef.name",
            format!("must be the name of a workload in this namespace, not {:?}", target.name),
        ),
    ];
    let failed = checks.into_iter().filter(|(holds, ..)| !holds);
    failed.map(|(_, field, message)| Violation::new(format!("spec.{field}"), message)).collect()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WireResource {
    metadata: WireMeta,
    pub spec: Option<Value>,
    pub status: Value,
    #[serde(flatten)]
    rest: BTreeMap<String, IgnoredAny>,
}

pub(super) struct Checked<Spec, Status> {
    pub meta: Meta,
    pub spec: Spec,
    pub status: Status,
    pub steering: Steering,
    pub violations: Vec<Violation>,
    pub defect: Option<Violation>,
}

impl From<WireResource> for Policy {
    fn from(wire: WireResource) -> Self {
        let of_rules = |spec: &PolicySpec| validate_rules(&spec.change_rules, "spec.changeRules");
        let Checked { meta, spec, status, steering, violations, defect } =
            wire.check(of_rules, validate);
        Self { meta, spec, status, steering, violations, defect }
    }
}

const MOST_STRAYS: usize = 100;

impl WireResource {
    /// An unreadable field is a defect, and so is whatever `essential` finds.
    pub(super) fn check<
        Spec: DeserializeOwned + Default + schemars::JsonSchema,
        Status: DeserializeOwned + Default,
    >(
        self,
        essential: impl Fn(&Spec) -> Vec<Violation>,
        further: impl Fn(&Spec) -> Vec<Violation>,
    ) -> Checked<Spec, Status> {
        let Lenient { value: spec, unreadable: mut violations, unknown } =
            read_leniently("spec", self.spec.unwrap_or(Value::Object(Default::default())));
        violations.extend(unknown);
        let strays = self.rest.keys().filter(|key| !["apiVersion", "kind"].contains(&key.as_str()));
        violations.extend(strays.take(MOST_STRAYS).map(|key| {
            let Violation { field, message } =
                Violation::unknown("", key, ["metadata", "spec"].into_iter());
            Violation::new(field, format!("{message}, or it belongs under spec"))
        }));
        let essential = essential(&spec);
        let defect = violations.first().or(essential.first()).cloned();
        // A field that could not be read has no further faults worth naming.
        let is_new = |found: &Violation| {
            violations.iter().all(|known| {
                let rest = found.field.strip_prefix(&known.field);
                !rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
            })
        };
        let further: Vec<_> = further(&spec).into_iter().chain(essential).filter(is_new).collect();
        violations.extend(further);
        let status = Status::deserialize(self.status).unwrap_or_default();
        let steering = Steering::read(&self.metadata.annotations);
        Checked { meta: self.metadata.into(), spec, status, steering, violations, defect }
    }
}

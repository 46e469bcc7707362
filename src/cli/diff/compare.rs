//! What a release does to one workload's pods, by its template and by what else has changed.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::bail;
use serde_json::{Value, json};

use super::{
    pairing::Pair,
    side::{Side, Subject},
};
use crate::{
    api::ChangeRule,
    change::{Change, ChangeMode, Difference, classify, readers_left_running},
    report::{Forecast, forecast},
    snapshot::{Object, Resource, Snapshot},
    template::{Features, Quantity, items},
    view::{ConfigMapUse, Policy, Workload},
};

pub struct Sides<'a> {
    pub old: &'a Side,
    pub new: &'a Side,
    /// It applies whatever it names.
    pub only_policy: Option<Arc<Policy>>,
    /// By name, with whether it is immutable.
    pub edited_config_maps: BTreeMap<String, bool>,
    pub has_given_namespace: bool,
}

/// The workload, with the size that an autoscaler gives it, and the policy that covers it.
fn governed(
    subject: &Subject,
    snapshot: &Snapshot,
) -> (Option<Arc<Workload>>, Option<Arc<Policy>>) {
    let Object::Workload(workload) = &subject.document.object else { return (None, None) };
    let key = workload.key();
    (snapshot.workload(&key).cloned(), snapshot.policies(&key).into_iter().next())
}

impl Sides<'_> {
    pub fn compare(&self, &Pair { old, new, .. }: &Pair) -> anyhow::Result<Forecast> {
        let after = self.new.around(new)?;
        let (workload, covering) = governed(new, &after);
        let policy = self.only_policy.clone().or(covering);
        if let Some(policy) = policy.as_ref().filter(|it| !it.violations.is_empty()) {
            let violations = Vec::from_iter(policy.violations.iter().map(ToString::to_string));
            bail!("the policy {:?} is invalid: {}", policy.meta.name, violations.join("; "));
        }
        let mut forecast = forecast(
            &old.template,
            &new.template,
            workload,
            policy.clone(),
            &self.edited_config_maps,
            &after,
        );
        let reasons = beyond_the_template(old, new);
        if !reasons.is_empty() {
            (forecast.in_place, forecast.warnings) = (false, Vec::new());
            forecast.change.reasons.splice(..0, reasons);
        }
        if old.is_stored() != new.is_stored() {
            let doubt = "only one side comes from a cluster, so what the cluster has added may show as differences";
            forecast.warnings.insert(0, doubt.into());
        }
        let mut obstacle = self.other_workload(old, new);
        if obstacle.is_none()
            && forecast.in_place
            && old.template != new.template
            && self.only_policy.is_none()
        {
            let before = self.old.around(old)?;
            let is_enabled = |it: &Snapshot| it.is_enabled(new.identity().1);
            obstacle = governed(old, &before).1.filter(|_| is_enabled(&before)).and_then(|earlier| {
                if policy.is_none() || !is_enabled(&after) {
                    return Some("the release takes the workload's policy away, so Kubernetes replaces its pods");
                }
                if !forecast.change.config_maps.is_empty() && !earlier.spec.config.versioned {
                    return Some("config.versioned comes with this release, so no running pod has copies of its ConfigMaps");
                }
                let prepared = classify(&old.template, &new.template, &earlier.spec.change_rules, Features::default());
                let is_unprepared = forecast.change.values.iter().any(|it| !prepared.values.contains(it));
                is_unprepared.then_some("the rule for these values comes with them, so no running pod is prepared for it")
            });
        }
        let mut obstacle = obstacle.map(String::from);
        if obstacle.is_none() && forecast.in_place && old.template != new.template {
            let rules = policy.as_ref().map_or(&[][..], |it| &it.spec.change_rules);
            let is_versioned = policy.as_ref().is_some_and(|it| it.spec.config.versioned);
            obstacle = self.unread_edit(new, &forecast.change, rules).filter(|_| !is_versioned);
            if policy.is_none() {
                obstacle = obstacle.or_else(|| self.new.policy_that_misses(new));
            }
        }
        if let Some(why) = obstacle {
            forecast.warnings.insert(0, why);
            forecast.in_place = false;
        }
        Ok(forecast)
    }

    fn unread_edit(&self, new: &Subject, change: &Change, rules: &[ChangeRule]) -> Option<String> {
        ConfigMapUse::all_in(&new.template).iter().find_map(|ConfigMapUse { name, read_once_by, .. }| {
            if *self.edited_config_maps.get(name)? && change.mode() == ChangeMode::InPlace {
                return Some(format!("ConfigMap {name:?} changes and is immutable, so only new pods get it"));
            }
            let container = readers_left_running(read_once_by, change, &new.template, rules).next()?;
            Some(format!("ConfigMap {name:?} changes, and container {container:?} would not start again to read it"))
        })
    }

    /// Why the two are not, or may not be, one object in the cluster.
    fn other_workload(&self, old: &Subject, new: &Subject) -> Option<&'static str> {
        let names_namespace = |it: &Subject| it.document.json["metadata"]["namespace"].is_string();
        let is_known = self.has_given_namespace || old.is_stored() || new.is_stored();
        if old.identity().0 != new.identity().0 {
            Some("the two are of different kinds")
        } else if old.identity().2 != new.identity().2
            && old.document.object.resource() != Resource::Pods
        {
            Some("the two have different names, and a workload with a new name has new pods")
        } else if names_namespace(old) != names_namespace(new) && !is_known {
            Some(
                "only one of the two names its namespace; if the other is applied there too, say so with -n",
            )
        } else {
            None
        }
    }
}

fn beyond_the_template(old: &Subject, new: &Subject) -> Vec<Difference> {
    let mut found = Vec::new();
    let mut add = |path: &str, message: &str| {
        found.push(Difference { path: path.into(), message: message.into() })
    };
    if old.identity().1 != new.identity().1 {
        add("metadata.namespace", "of the workload changes, and no pod can move to another");
    }
    let (Object::Workload(before), Object::Workload(after)) =
        (&old.document.object, &new.document.object)
    else {
        return found;
    };
    let refused = "of the workload changes, which Kubernetes refuses unless it is deleted first";
    if before.selector != after.selector {
        add("spec.selector", refused);
    } else if !after.selector.matches(&after.pod_labels) && before.pod_labels != after.pod_labels {
        add("metadata.labels", "no longer match the workload's selector, which Kubernetes refuses");
    }
    let [before, after] = [old, new].map(|it| immutable_fields(&it.document.json["spec"]));
    for ((path, before), (_, after)) in before.into_iter().zip(after) {
        if before != after {
            add(path, refused);
        }
    }
    found
}

/// A StatefulSet's, without what the API server fills in.
fn immutable_fields(spec: &Value) -> [(&'static str, Value); 3] {
    let or = |value: &Value, default: &str| json!(value.as_str().unwrap_or(default));
    let claims = items(&spec["volumeClaimTemplates"]).map(|claim| {
        let (metadata, mut spec) = (&claim["metadata"], claim["spec"].clone());
        let size = spec.pointer_mut("/resources/requests/storage").map(Value::take);
        let size =
            size.map(|it| Quantity::from_json(&it).map_or(it.to_string(), |it| format!("{it:?}")));
        let mode = spec.as_object_mut().and_then(|it| it.remove("volumeMode")).unwrap_or_default();
        let maps = ["labels", "annotations"]
            .map(|it| metadata[it].as_object().cloned().unwrap_or_default());
        json!([metadata["name"], maps, size, or(&mode, "Filesystem"), spec])
    });
    [
        ("spec.serviceName", or(&spec["serviceName"], "")),
        ("spec.podManagementPolicy", or(&spec["podManagementPolicy"], "OrderedReady")),
        ("spec.volumeClaimTemplates", claims.collect()),
    ]
}

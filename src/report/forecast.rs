//! What one change of a template would do, for `diff` and `assess`. Pitstop is taken to have its optional rights.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    api::Rights,
    change::{Cause, Change, ChangeMode, Method, Versions, classify_beside},
    snapshot::Snapshot,
    template::{Features, Template},
    view::{Policy, Workload},
};

pub struct Forecast {
    pub change: Change,
    /// No pod would be replaced.
    pub in_place: bool,
    /// What has them replaced although the change itself could go in place.
    pub obstacle: Option<String>,
    pub warnings: Vec<String>,
}

/// With no workload, the templates are a pod's. `edited` has the ConfigMaps that are known to change, by name.
pub fn forecast(
    old: &Template,
    new: &Template,
    workload: Option<Arc<Workload>>,
    policy: Option<Arc<Policy>>,
    edited: &BTreeMap<String, bool>,
    snapshot: &Snapshot,
) -> Forecast {
    let features = Features { rights: Rights::ALL, ..snapshot.features() };
    let versions =
        policy.as_ref().map(|it| &it.spec.config).filter(|it| it.versioned).map(|config| {
            let names = old.config_maps().into_iter().zip(new.config_maps()).enumerate();
            let changed = names.filter(|(_, (old, new))| old != new || edited.contains_key(*new));
            Versions {
                edited: Some(changed.map(|it| it.0).collect()),
                can_reload: config.reload.is_some(),
            }
        });
    let rules = policy.as_ref().map_or(&[][..], |it| &it.spec.change_rules);
    let change =
        classify_beside(old, new, rules, features, &[], versions.as_ref().filter(|_| old != new));
    let (mut obstacle, mut warnings, mut caveats) = (None, Vec::new(), change.warnings(new));
    let mut in_place = change.mode() != ChangeMode::Recreate;
    if let Some(workload) = workload.filter(|_| old != new) {
        let (namespace, labels) = (&workload.meta.namespace, &workload.pod_labels);
        let strict = snapshot
            .budgets(namespace, |it| it.covers(namespace, labels))
            .into_iter()
            .find(|it| it.allows_none());
        let strict = strict.map(|it| Cause::DisruptionBudget(it.meta.name.clone()));
        let mut context = snapshot.context_for(workload);
        (context.policy, context.features) = (policy, features);
        let faster = context.choice(&[]).filter(|it| it.replaces).map(|_| {
            Cause::Faster(
                "the mode is InPlaceIfFaster, unless the cluster shows that a restart is quicker"
                    .into(),
            )
        });
        match context
            .method_of(context.change_with(old, new, versions.as_ref()), strict.or(faster).as_ref())
        {
            _ if context.workload.opts_out() => {
                obstacle = Some("they are labelled pitstop.dev/ignore=true".into())
            }
            Method::InPlace(change) => {
                caveats = change.warnings(new);
                caveats.extend(
                    context.is_lone_recreate().then(|| assumed("rights.createReplicaSets")),
                );
            }
            Method::Replace(cause) => {
                if context.forbids(&cause) {
                    warnings.push(format!(
                        "{} is InPlaceOnly, so this change would be refused",
                        context.governor()
                    ));
                }
                obstacle = in_place.then(|| cause.to_string());
            }
        }
    }
    in_place &= obstacle.is_none();
    if in_place {
        warnings.extend(caveats);
        warnings.extend((!change.reruns.is_empty()).then(|| assumed("rights.rerunInitContainers")));
        if !change.values.is_empty() {
            warnings.push("a pod that was created before its rule is not prepared for new values, and is replaced".into());
        }
    } else if warnings.is_empty() {
        warnings.extend(
            obstacle.iter().map(|why| format!("the pods will still roll natively, because {why}")),
        );
    }
    Forecast { change, in_place, obstacle, warnings }
}

pub(super) fn assumed(value: &str) -> String {
    format!("this assumes that the chart's value {value} is set; without it the pods are replaced")
}

//! Which labels and annotations may change on a running pod.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    comparison::Comparison, configuration::mounts_by_sub_path, difference::differences,
    rerun::follow_configuration,
};
use crate::{
    api::marks,
    template::{Map, RESERVED, RESTARTED_AT, Role},
};

const VERSION_LABELS: [&str; 5] = [
    "app.kubernetes.io/version",
    "helm.sh/chart",
    "version",
    "chart",
    "tags.datadoghq.com/version",
];

/// No rule may swallow the pods' opting out, and only one that names it takes `kubectl rollout restart`.
pub(super) fn take_requests(comparison: &mut Comparison) {
    let templates = [comparison.old, comparison.new].map(|it| &**it.json());
    let is_ruled =
        comparison.rules.iter().any(|it| it.takes_restart_requests() && it.applies_to(templates));
    for (map, key) in [(Map::Annotations, RESTARTED_AT), (Map::Labels, marks::IGNORE)] {
        if is_ruled && key == RESTARTED_AT {
            continue;
        }
        let [old, new] = remove(comparison, map, key).map(Option::unwrap_or_default);
        if old != new {
            let path = format!("{}[{key}]", map.path());
            comparison.change.reasons.extend(differences(&path, &old, &new));
        }
    }
}

fn remove(comparison: &mut Comparison, map: Map, key: &str) -> [Option<Value>; 2] {
    comparison
        .rest
        .each_mut()
        .map(|side| side.get_mut("metadata")?.get_mut(map.name())?.as_object_mut()?.remove(key))
}

/// Runs last, because it depends on which containers restart.
pub(super) fn take(comparison: &mut Comparison) {
    take_keys(comparison, Map::Labels, |key| VERSION_LABELS.contains(&key));
    let checksums = take_keys(comparison, Map::Annotations, |key| key.starts_with("checksum/"));
    if checksums.is_empty() {
        return;
    }
    comparison.change.refreshes_volumes = true;
    if let Some(obstacle) = checksum_obstacle(comparison) {
        for key in checksums {
            comparison
                .refuse(format!("metadata.annotations[{key}]"), format!("changes, and {obstacle}"));
        }
    }
}

/// Makes the differing keys that are `wanted` part of the change, and returns them.
pub(super) fn take_keys(
    comparison: &mut Comparison,
    map: Map,
    wanted: impl Fn(&str) -> bool,
) -> BTreeSet<String> {
    let [old, new] = comparison.rest.each_ref().map(|side| &side["metadata"][map.name()]);
    let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|side| side.keys());
    let keys = keys.filter(|key| wanted(key) && old[key] != new[key]);
    let keys = keys.filter(|key| !RESERVED.iter().any(|prefix| key.starts_with(prefix)));
    let keys: BTreeSet<String> = keys.cloned().collect();

    for key in &keys {
        let [_, value] = remove(comparison, map, key);
        let entries = match map {
            Map::Labels => &mut comparison.change.labels,
            Map::Annotations => &mut comparison.change.annotations,
        };
        entries.insert(key.clone(), value.as_ref().and_then(Value::as_str).map(Into::into));
    }
    keys
}

/// What would keep new configuration from reaching the whole pod without a recreate.
fn checksum_obstacle(comparison: &mut Comparison) -> Option<String> {
    let (template, of_init) = (comparison.new, follow_configuration(comparison));
    let mut long_running = template.containers().filter(|it| it.role != Role::Init);
    of_init.or_else(|| {
        long_running.find_map(|container| {
            let name = container.name;
            if !comparison.change.restarts.contains(name) {
                return Some(format!(
                    "container {name:?} would not restart to read the new configuration"
                ));
            }
            mounts_by_sub_path(template, container)
                .then(|| format!("container {name:?} mounts a ConfigMap or Secret by subPath"))
        })
    })
}

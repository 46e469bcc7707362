//! Passing over a misspelt kind would report that all is well.

use crate::{api::nearest, snapshot::Resource, view::Kind};

/// What is wrong, if the object is meant to be of a kind that Pitstop reads and is of none.
pub(super) fn mistake(api_version: &str, kind: &str) -> Option<String> {
    let group = group_of(api_version).to_lowercase();
    // The group of a custom resource has a dot.
    let is_built_in = !group.contains('.');
    let known = || {
        let others = Kind::custom().map(Resource::Workloads).chain([Resource::Autoscalers]);
        Resource::in_a_namespace().chain(Resource::CLUSTER_WIDE).chain(others).map(Resource::names)
    };
    let is_ours = api_version.starts_with("pitstop.dev")
        || (is_built_in
            && Resource::WRITTEN.iter().any(|it| it.names().1.eq_ignore_ascii_case(kind)));
    if is_ours {
        let (own_version, own_kind, _) = Resource::Policies.names();
        return Some(format!(
            "{kind:?} of {api_version:?} is unknown; a policy is {own_kind} of {own_version}, as is a SidecarUpgrade or a ClusterUpgradePolicy"
        ));
    }
    let meant = known().find(|(version, name, _)| {
        name.eq_ignore_ascii_case(kind) && (is_built_in || group_of(version) == group)
    });
    match meant {
        Some((_, name, _)) if name != kind => Some(format!("the kind {kind:?} is spelt {name:?}")),
        Some((version, ..)) => Some(format!(
            "the apiVersion {api_version:?} is retired or unknown for a {kind}, which is of {version}"
        )),
        // Pitstop reads every kind of that group.
        None if group == "apps" => {
            let names = known().filter(|it| group_of(it.0) == group).map(|it| it.1);
            Some(format!("the kind {kind:?} is unknown{}", nearest(kind, names)))
        }
        None => None,
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

use serde_json::Value;

use super::{
    Change, Difference, bounds,
    comparison::Comparison,
    defaults,
    difference::differences,
    fixed, metadata, resources, restart, rules,
    versions::{self, Versions},
};
use crate::{
    api::ChangeRule,
    template::{Features, RESTARTED_AT, Role, Template, drop_absent},
};

pub fn classify(
    old: &Template,
    new: &Template,
    rules: &[ChangeRule],
    features: Features,
) -> Change {
    classify_beside(old, new, rules, features, &[], None)
}

/// For templates whose pods also get the `injected` containers, and may have `versions` of their ConfigMaps.
pub fn classify_beside(
    old: &Template,
    new: &Template,
    rules: &[ChangeRule],
    features: Features,
    injected: &[&str],
    versions: Option<&Versions>,
) -> Change {
    if let Some(excess) = bounds::excess(new).or_else(|| bounds::excess(old)) {
        return Change {
            reasons: Vec::from_iter((old != new).then_some(excess)),
            ..Change::default()
        };
    }
    let mut rest = [old.comparable(), new.comparable()];
    defaults::fill_in(&mut rest);
    let is_new_revision = !defaults::are_stored_alike(&rest);
    rest.iter_mut().for_each(defaults::drop_implied);
    let mut comparison = Comparison {
        old,
        new,
        rules,
        features,
        injected,
        versions,
        rest,
        change: Change::default(),
    };
    versions::take_names(&mut comparison);
    metadata::take_requests(&mut comparison);
    // Before any rule that would take it along with other annotations.
    let first = rules.iter().filter(|it| it.takes_restart_requests());
    let for_requests = first.map(|rule| ChangeRule {
        names: vec![RESTARTED_AT.into()],
        prefixes: Vec::new(),
        ..ChangeRule::clone(rule)
    });
    for rule in Vec::from_iter(for_requests).iter().chain(rules) {
        rules::apply(rule, &mut comparison);
    }
    take_images(&mut comparison);
    resources::take(&mut comparison);
    versions::take(&mut comparison);
    metadata::take(&mut comparison);
    restart::follow_reruns(&mut comparison);
    restart::refuse_stale_images(&mut comparison);

    let Comparison { mut rest, mut change, .. } = comparison;
    rest.iter_mut().for_each(drop_absent);
    rest.iter_mut().for_each(defaults::drop_empty);
    change.reasons.extend(differences("", &rest[0], &rest[1]));
    if is_new_revision && change.reasons.is_empty() {
        change.reasons = fixed::obstacles(old, new, &change);
    }
    if change.reasons.is_empty() && versions.is_some() && old.config_layout() != new.config_layout()
    {
        let why = "refers to ConfigMaps in other places than a pod's copies are for";
        change.reasons.push(Difference::new("spec", why));
    }
    change.is_shown_in_a_volume = fixed::is_read_from_a_volume(new, &change);
    change.reasons.sort_by(|left, right| left.path.cmp(&right.path));
    change
}

fn take_images(comparison: &mut Comparison) {
    for container in comparison.new.containers() {
        let Some(sides) = comparison.rest_of(container) else { continue };
        if sides[0]["image"] == sides[1]["image"] || !sides[1]["image"].is_string() {
            continue;
        }
        for side in sides.into_iter().filter_map(Value::as_object_mut) {
            side.remove("image");
        }
        let path = format!("{}.image", container.path());
        match container.role {
            Role::Init => {
                comparison.refuse(path, "changes, and an init container runs only in a new pod")
            }
            Role::Sidecar if !comparison.features.restarts_sidecars => {
                comparison.refuse(
                    path,
                    "changes, and a native sidecar restarts only from Kubernetes 1.32",
                );
            }
            Role::Sidecar | Role::Regular => {
                comparison.change.images.push(container.name.into());
                comparison.change.restarts.insert(container.name.into());
            }
        }
    }
}

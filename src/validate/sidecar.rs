use super::{
    findings::Findings,
    injections,
    releases::{check_addresses, check_commands},
};
use crate::{
    api::{SidecarContainer, Violation},
    snapshot::{Object, Resource, Snapshot},
    view::Sidecar,
};

pub fn check_sidecar(upgrade: &Sidecar, snapshot: &Snapshot) -> Findings {
    let mut violations = upgrade.violations.clone();
    let others = snapshot.list(Resource::Sidecars, None).cloned().filter_map(Object::into_sidecar);
    for other in others.filter(|it| it.meta.name != upgrade.meta.name && upgrade.defect.is_none()) {
        // In files the earlier of two counts, as it would once it is applied.
        let is_later = snapshot.server.is_none() && other.meta.created > upgrade.meta.created;
        if !is_later && let Some(container) = upgrade.contests(&other) {
            let message = format!(
                "SidecarUpgrade {:?} claims container {container:?} too, and one pod could match both selectors",
                other.meta.name
            );
            violations.push(Violation::new("spec.containers", message));
        }
    }
    let needs_new_pods = upgrade
        .spec
        .containers
        .iter()
        .filter(|it| it.inject.is_none() && (it.args.is_some() || !it.env.is_empty()));
    let warning = |it: &SidecarContainer| {
        let name = &it.name;
        format!(
            "a running pod whose container {name:?} has other env or args is left as it is, unless a policy's Restart rule has prepared it"
        )
    };
    let mut found = Findings { violations, warnings: needs_new_pods.map(warning).collect() };
    found.warnings.extend(injections::warnings(upgrade, snapshot));
    check_addresses(upgrade.spec.rollout_spec(), None, snapshot, &mut found);
    check_commands(upgrade.spec.rollout_spec(), None, snapshot, &mut found);
    found
}

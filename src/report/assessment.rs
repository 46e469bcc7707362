//! What Pitstop would have made of a workload's stored revisions.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    forecast::{assumed, forecast},
    suggestion::rules_for,
};
use crate::{
    api::{Amount, ChangeRule, PolicySpec, Rights, TargetRef, Treatment},
    change::Role,
    rollout::Cause,
    snapshot::{Resource, Rollout, Snapshot, WorkloadContext},
    validate::caveats,
    workload::{Kind, Meta, Policy, Workload},
};

#[derive(Serialize)]
pub struct Assessment {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub releases: Releases,
    /// What has had pods replaced, or would, under a policy that asks for nothing.
    pub obstacles: Vec<String>,
    pub caveats: Vec<String>,
    /// The one that would have done best.
    pub policy: Value,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Releases {
    pub seen: usize,
    pub in_place: usize,
    pub in_place_with_rules: usize,
}

pub fn assess(mut rollout: Rollout, snapshot: &Snapshot) -> Assessment {
    rollout.context.features.rights = Rights::ALL;
    let workload = rollout.context.workload.clone();
    let mut revisions = rollout.context.revisions.clone();
    revisions.sort_by_key(|it| (it.number, it.meta.created));
    let mut templates =
        Vec::from_iter(revisions.iter().map(|it| &it.template).chain([&workload.template]));
    templates.dedup();
    let releases = Vec::from_iter(templates.windows(2).map(|pair| (pair[0], pair[1])));

    let (api_version, kind, _) = Resource::Workloads(workload.kind).names();
    let target_ref = TargetRef {
        api_version: api_version.into(),
        kind: kind.into(),
        name: workload.meta.name.clone(),
    };
    let empty = PolicySpec { target_ref, ..PolicySpec::default() };
    let under = |spec: &PolicySpec| {
        let forecasts = releases.iter().map(|(old, new)| {
            forecast(old, new, Some(workload.clone()), Some(policy(&workload, spec)), snapshot)
        });
        Vec::from_iter(forecasts)
    };
    rollout.context.policy = Some(policy(&workload, &empty));
    let standing = rollout.context.native_cause(true, None);
    let mut best = PolicySpec { change_rules: rules_for(&releases), ..empty.clone() };
    best.change_rules.iter_mut().for_each(|rule| name_sidecars_rightly(rule, &workload));
    // A stand-in costs no capacity.
    if matches!(standing, Some(Cause::SingleReplica | Cause::NoUnavailability)) {
        best.update_strategy.max_surge = Some(Amount::Count(1));
    }
    let (plain, ruled) = (under(&empty), under(&best));

    let of_releases = plain.iter().flat_map(|it| {
        it.change.reasons.iter().map(ToString::to_string).chain(it.obstacle.clone())
    });
    let obstacles = BTreeSet::from_iter(of_releases.chain(standing.map(|it| it.to_string())));
    rollout.context.policy = Some(policy(&workload, &best));
    let of_releases = ruled.iter().filter(|it| it.in_place).flat_map(|it| it.warnings.clone());
    let caveats = BTreeSet::from_iter(
        of_releases.chain(caveats(&rollout, snapshot)).chain(own_caveats(&rollout.context)),
    );
    let Meta { namespace, name, .. } = workload.meta.clone();
    // Two kinds may share a name.
    let policy_name = if workload.kind == Kind::Deployment {
        name.clone()
    } else {
        format!("{name}-{}", kind.to_lowercase())
    };
    let (api_version, policy_kind, _) = Resource::Policies.names();
    let [in_place, in_place_with_rules] =
        [plain, ruled].map(|all| all.iter().filter(|it| it.in_place).count());
    Assessment {
        policy: json!({"apiVersion": api_version, "kind": policy_kind, "metadata": {"name": policy_name, "namespace": namespace}, "spec": best}),
        releases: Releases { seen: releases.len(), in_place, in_place_with_rules },
        obstacles: Vec::from_iter(obstacles),
        caveats: Vec::from_iter(caveats),
        kind,
        namespace,
        name,
    }
}

fn policy(workload: &Workload, spec: &PolicySpec) -> Arc<Policy> {
    let meta = Meta { name: workload.meta.name.clone(), ..Meta::default() };
    Arc::new(Policy {
        meta,
        spec: spec.clone(),
        status: Default::default(),
        steering: Default::default(),
        violations: Vec::new(),
        defect: None,
    })
}

fn name_sidecars_rightly(rule: &mut ChangeRule, workload: &Workload) {
    let is_sidecar = |name: &mut String| {
        workload.template.container(name).is_some_and(|it| it.role == Role::Sidecar)
    };
    rule.init_containers.extend(rule.containers.extract_if(.., is_sidecar));
}

fn own_caveats(context: &WorkloadContext) -> Vec<String> {
    let mut found = Vec::new();
    if let Some(owner) = &context.workload.meta.owner {
        found.push(format!(
            "a {} controls it, and some operators answer a restart by recreating pods",
            owner.kind
        ));
    }
    if context.is_lone_recreate() {
        found.push(assumed("rights.createReplicaSets"));
    }
    for name in context
        .rules()
        .iter()
        .filter(|it| it.treat_as == Some(Treatment::Rerun))
        .flat_map(|it| &it.init_containers)
    {
        found.push(format!("keep the Rerun rule only if init container {name:?} can run beside the old version, over its own files"));
    }
    found
}

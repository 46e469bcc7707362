//! What Pitstop would have made of a workload's stored revisions.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    forecast::{assumed, forecast},
    suggestion::{risk, rules_for},
};
use crate::{
    api::{Amount, ChangeRule, Mode, ModeChoice, PolicySpec, Rights, TargetRef},
    change::{Cause, Estimate},
    snapshot::{Resource, Rollout, Snapshot, WorkloadContext},
    template::Role,
    validate::caveats,
    view::{Meta, Policy, Workload},
};

#[derive(Serialize)]
pub struct Assessment {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub releases: Releases,
    /// For a release that restarts containers, if its pods show how long a new one takes.
    pub estimate: Option<Estimate>,
    /// What the policy would do with such a release.
    pub decision: Option<ModeChoice>,
    /// What has had pods replaced, or would, under a policy that asks for nothing.
    pub obstacles: Vec<String>,
    pub caveats: Vec<String>,
    /// The one that would have done best, with no rule that has a risk.
    pub policy: Value,
    pub choices: Vec<Choice>,
    /// Another controller owns the workload, so even that policy is not for applying unread.
    #[serde(skip)]
    pub is_controlled: bool,
}

/// A rule that would have put more releases in place.
#[derive(Serialize)]
pub struct Choice {
    pub rule: ChangeRule,
    pub risk: &'static str,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Releases {
    pub seen: usize,
    pub in_place: usize,
    pub in_place_with_rules: usize,
}

pub fn assess(mut rollout: Rollout, policy_name: String, snapshot: &Snapshot) -> Assessment {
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
            forecast(
                old,
                new,
                Some(workload.clone()),
                Some(policy(&workload, spec)),
                &Default::default(),
                snapshot,
            )
        });
        Vec::from_iter(forecasts)
    };
    rollout.context.policy = Some(policy(&workload, &empty));
    let standing = rollout.context.native_cause(true, None);
    let (mut best, mut choices) = (empty.clone(), Vec::new());
    for mut rule in rules_for(&releases) {
        name_sidecars_rightly(&mut rule, &workload);
        match risk(&rule, &workload.template) {
            Some(risk) => choices.push(Choice { rule, risk }),
            None => best.change_rules.push(rule),
        }
    }
    // A stand-in costs no capacity.
    if matches!(standing, Some(Cause::SingleReplica | Cause::NoUnavailability)) {
        best.update_strategy.max_surge = Some(Amount::Count(1));
    }
    let (plain, ruled) = (under(&empty), under(&best));
    best.mode = Mode::InPlaceIfFaster;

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
    let (api_version, policy_kind, _) = Resource::Policies.names();
    let [in_place, in_place_with_rules] =
        [plain, ruled].map(|all| all.iter().filter(|it| it.in_place).count());
    Assessment {
        policy: json!({"apiVersion": api_version, "kind": policy_kind, "metadata": {"name": policy_name, "namespace": namespace}, "spec": best}),
        releases: Releases { seen: releases.len(), in_place, in_place_with_rules },
        estimate: rollout.context.estimate(&rollout.pods),
        decision: rollout.context.choice(&rollout.pods),
        obstacles: Vec::from_iter(obstacles),
        caveats: Vec::from_iter(caveats),
        choices,
        is_controlled: workload.meta.owner.is_some(),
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
    found
}

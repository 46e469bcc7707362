//! What a workload's report says besides what the engine knows of its pods.

use std::{collections::BTreeMap, sync::Arc};

use jiff::SignedDuration;
use serde_json::json;

use super::{
    config, fallback, missing,
    planner::WorkloadPlanner,
    preview,
    stand_ins::{self, StandIns},
};
use crate::{
    api::{DrivenBy, Duty, marks},
    change::{Cause, Method, NO_GATE},
    rollout::engine::{
        self, Decision, Facts, Holds, Member, Mode, Place, Queue, Report, Situation, some_pods,
    },
    strategy::{self, Ranked},
    template::Quantity,
    view::{Kind, Pod, health},
};

/// For a deleted pod, beyond its grace period.
const TO_LEAVE: SignedDuration = SignedDuration::from_mins(2);

/// `wanted` is who should carry the rollout out.
pub fn report(
    planner: &WorkloadPlanner,
    holds: &Holds,
    decision: &Decision,
    stand_ins: &StandIns,
    wanted: DrivenBy,
    complete: bool,
    undrained: Option<&String>,
) -> Report {
    let (context, input) = (planner.context, &planner.input);
    let lack = context
        .policy
        .as_ref()
        .and_then(|_| stand_ins::trouble(planner).or_else(|| missing::trouble(planner)));
    let leaving = stand_ins.listed.values().find(|it| it.duty == Duty::Leaving);
    let is_running = decision.mode == Mode::Running && !planner.rollout.is_adopting;
    let facts = Facts {
        situation: if is_running {
            Situation::Running
        } else {
            situation(planner, wanted, complete)
        },
        refusal: preview::confirmed_refusal(planner),
        fault: fault(planner),
        pending: leaving.map(|it| format!("removing stand-in {:?}", it.pod)),
        is_stalled: is_stalled(planner, lack.is_some()),
        held_by: planner.wait_in_line(),
        warnings: undrained
            .cloned()
            .into_iter()
            .chain(lack)
            .chain(config::warnings(planner))
            .collect(),
    };
    let mut report = decision.report(input, planner, holds, facts);
    let is_chosen = |method: &Method| match method {
        Method::InPlace(change) => !change.restarts.is_empty(),
        Method::Replace(cause) => matches!(**cause, Cause::Faster(_)),
    };
    let message = &mut report.progress.message;
    if let Some(choice) = planner
        .choice
        .as_ref()
        .filter(|it| !message.contains(&it.why) && planner.sources.values().any(is_chosen))
    {
        let verb = if choice.replaces { "replaced" } else { "kept" };
        *message += &format!("; the pods are {verb}, because {}", choice.why);
    }
    if decision.mode != Mode::Running {
        let replaced = input.kept().filter_map(|it| Some((&it.name, it.need.cause()?)));
        report.progress.not_upgradable = replaced.clone().count() as u32;
        let places = replaced.map(|(name, cause)| Place::new(name, Some(&cause.to_string())));
        report.line.not_upgradable.extend(places.take_while(|_| context.policy.is_some()));
    }
    report.line.stand_ins = stand_ins.listed.values().map(|it| Place::new(&it.pod, None)).collect();
    report.progress.revision = context.rollout_name();
    report.warnings.extend(surprises(planner, &decision.queue));
    report.unavailable += input.counts.missing;
    report.max_surge = context.stand_in_surge();
    report.batch = (context.max_unavailable_with_surge() + report.max_surge).max(1);
    report
}

/// The warning about the pods that have no readiness gate, and are not being replaced already.
pub fn undrained(planner: &WorkloadPlanner) -> Option<String> {
    let judge = planner.input.judge(&planner.context.balancers);
    let is_selected = |it: &&Member| judge.without_gate(it.pod).is_some();
    let (selected, others): (Vec<_>, Vec<_>) =
        planner.input.kept().filter(|it| !it.is_replaced()).partition(is_selected);
    if selected.is_empty() {
        return engine::undrained(&planner.input, others.into_iter());
    }
    let which = some_pods(&selected);
    Some(format!(
        "{which} will be replaced once instead of restarted, since a Service sends to them, and {NO_GATE}"
    ))
}

/// `lacks_a_pod` says that one which is due has not come.
fn is_stalled(planner: &WorkloadPlanner, lacks_a_pod: bool) -> bool {
    let (workload, input) = (&planner.context.workload, &planner.input);
    let is_overdue =
        |at| input.clock.elapsed(input.stage.since.max(at), workload.progress_deadline);
    let is_starting = |it: &Member| !it.is_old() && health::is_starting(it.pod, input.clock);
    // Only a Deployment's controller says when it last got on.
    let by_pods = || {
        let times = input.kept().filter_map(|it| it.pod.meta.created.max(it.pod.ready_since));
        times.max().filter(|_| planner.context.stored_driven_by() == DrivenBy::Kubernetes)
    };
    (lacks_a_pod && !input.kept().any(|it| it.in_turn() || is_starting(it)))
        || (planner.context.policy.is_some()
            && !planner.sources.is_empty()
            && workload.last_progress.or_else(by_pods).is_some_and(is_overdue))
}

fn fault(planner: &WorkloadPlanner) -> Option<String> {
    let (input, clock) = (&planner.input, planner.input.clock);
    let is_stuck = |pod: &&Arc<Pod>| {
        let is_overdue = |at| clock.elapsed(at, pod.termination_grace + TO_LEAVE);
        pod.meta.terminating
            && (input.seen.nodes.has_lost_node_of(pod)
                || (!pod.ready && pod.ready_since.is_some_and(is_overdue)))
    };
    // A ReplicaSet does not wait for a pod to be gone.
    let awaits_place =
        input.counts.missing > 0 && planner.context.workload.kind != Kind::Deployment;
    if let Some(setback) =
        planner.setback().filter(|it| !it.replaces_all && fallback::is_on_trial(planner))
    {
        return Some(format!("{}; trying once with a new pod", setback.why));
    }
    let stuck = awaits_place.then(|| planner.rollout.pods.iter().find(is_stuck))??;
    Some(format!("pod {:?} does not finish terminating", stuck.meta.name))
}

/// For when the engine gives no turns.
fn situation(planner: &WorkloadPlanner, wanted: DrivenBy, complete: bool) -> Situation {
    let (context, workload) = (planner.context, &planner.context.workload);
    match &context.policy {
        _ if workload.opts_out() => Situation::Unable(
            "the pods are labelled pitstop.dev/ignore=true, so the policy has no effect".into(),
        ),
        None if !context.enabled => Situation::Unable(not_enabled(&workload.meta.namespace)),
        None if workload.meta.terminating => {
            Situation::Waiting("the workload is being deleted".into())
        }
        None => Situation::Unmanaged("no UpgradePolicy covers it".into()),
        Some(policy) if let Some(violation) = &policy.defect => {
            Situation::Unable(format!("the policy is invalid: {violation}"))
        }
        _ if planner.rollout.is_adopting => {
            Situation::Waiting("waiting for the workload's controller to adopt its pods".into())
        }
        _ if wanted == DrivenBy::Kubernetes => Situation::Native(replacement_cause(planner)),
        _ if complete || planner.input.goal.is_rollback() => Situation::AtRest(summary(planner)),
        _ => Situation::Settling,
    }
}

/// What the pods run, or which of them runs something else.
fn summary(planner: &WorkloadPlanner) -> Result<String, String> {
    for Member { pod, name, .. } in planner.input.kept().filter(|member| !member.is_on_lost_node) {
        if let Some(left_over) = planner.context.left_by_sidecar_upgrade(pod) {
            return Err(format!(
                "in pod {name:?}, {left_over}; the next release or `kubectl rollout restart` ends that"
            ));
        }
        if let Some(container) = planner.context.with_other_images(pod).next() {
            let how = "set by hand or by a SidecarUpgrade that has let go; the next release or `kubectl rollout restart` ends that";
            return Err(format!(
                "container {container:?} of pod {name:?} runs another image than the template's, {how}"
            ));
        }
    }
    let exceptions = [claimed(planner), silenced(planner)].into_iter().flatten();
    let exceptions = String::from_iter(exceptions.map(|it| format!(", but for {it}")));
    Ok(format!("every pod runs the workload's template{exceptions}"))
}

/// The first thing that a SidecarUpgrade has made unlike the template.
fn claimed(planner: &WorkloadPlanner) -> Option<String> {
    let template = &planner.context.workload.template;
    planner.context.sidecars.iter().find_map(|upgrade| {
        let selected =
            || planner.input.kept().filter(|it| !it.is_on_lost_node && upgrade.selects(it.pod));
        selected().next()?;
        upgrade.containers().iter().find_map(|claim| {
            let (name, own) = (&claim.name, template.container(&claim.name)?.json);
            let runs_another = |it: &Member| {
                it.pod
                    .container(name)
                    .is_some_and(|it| template.image(name).is_none_or(|own| !it.has_image(own)))
            };
            let is_resized = |(key, amount)| {
                template.resource(name, key).and_then(Quantity::from_json)
                    != Quantity::from_json(&amount)
            };
            let lacks = |it| own["env"].as_array().is_none_or(|env| !env.contains(&json!(it)));
            let field = if claim.image.is_some() && selected().any(runs_another) {
                "image"
            } else if claim.amounts().any(is_resized) {
                "resources"
            } else if claim.env.iter().any(lacks) {
                "env"
            } else {
                claim.args.as_ref().filter(|args| own["args"] != json!(args)).map(|_| "args")?
            };
            Some(format!(
                "container {name:?}, whose {field} SidecarUpgrade {:?} sets",
                upgrade.meta.name
            ))
        })
    })
}

fn silenced(planner: &WorkloadPlanner) -> Option<String> {
    planner.input.kept().find_map(|Member { pod, name, .. }| {
        let path = pod.record.as_ref()?.unlike.silenced.as_ref()?;
        Some(format!("a change of {path}, which a Silent rule has kept from pod {name:?}"))
    })
}

pub fn not_enabled(namespace: &str) -> String {
    format!(
        "namespace {namespace:?} is not enabled, so the policy has no effect; label it {}=true",
        marks::ENABLED
    )
}

fn replacement_cause(planner: &WorkloadPlanner) -> Option<String> {
    let of_pods = || planner.input.kept().find_map(|member| member.need.cause());
    planner
        .sources
        .values()
        .find_map(|method| method.cause())
        .or_else(of_pods)
        .map(ToString::to_string)
}

fn surprises(planner: &WorkloadPlanner, queue: &Queue) -> Vec<String> {
    let Some(policy) = &planner.context.policy else { return Vec::new() };
    let mut warnings = Vec::new();
    let mut warn = |members: Vec<&Member>, text: &str| {
        if !members.is_empty() {
            warnings.push(format!("{} {text}", some_pods(&members)));
        }
    };
    let waiting = || queue.order.iter().copied();
    let priority = &policy.spec.update_strategy.priority_strategy;
    warn(
        waiting().filter(|it| strategy::lacks_ordered_keys(priority, it.labels())).collect(),
        "will go first, for want of any orderedKey label",
    );
    warn(
        with_rewritten_images(planner, waiting()),
        "got another image than the template names, as from a mirror; that is lost unless its webhook also acts on updates",
    );
    let pulls_always = |member: &&Member| {
        let (images, template) = (planner.input.images(member), planner.context.target_template());
        let mut containers = images.keys().filter_map(|name| template.container(name));
        policy.spec.pre_pull.is_enabled()
            && containers.any(|it| it.json["imagePullPolicy"] == "Always")
    };
    warn(
        waiting().take(1).filter(pulls_always).collect(),
        "has imagePullPolicy Always, so even with its image pulled it goes down if the registry does",
    );
    let forbidden = queue.not_upgradable.iter().find(|member| !member.is_on_lost_node);
    warnings.extend(match forbidden.and_then(|member| member.obstacle()) {
        Some(obstacle) => Some(obstacle.why.clone()),
        None => {
            replacement_cause(planner).map(|cause| format!("pods are replaced, because {cause}"))
        }
    });
    warnings
}

fn with_rewritten_images<'s>(
    planner: &'s WorkloadPlanner<'s>,
    members: impl Iterator<Item = &'s Member<'s>>,
) -> Vec<&'s Member<'s>> {
    let mut sources = BTreeMap::new();
    let is_rewritten = |member: &&Member<'s>| {
        let (pod, context) = (member.pod, planner.context);
        let (Some(change), Some(revision), None) =
            (member.need.change(), planner.detail(member).revision, &pod.record)
        else {
            return false;
        };
        let source = sources.entry(revision).or_insert_with(|| context.template(revision));
        change.images.iter().filter_map(|name| pod.container(name)).any(|container| {
            let old = source.as_ref().and_then(|it| it.image(&container.name));
            old.is_some_and(|old| !container.has_image(old))
        })
    };
    let rewritten = planner.input.places_in(planner.input.members.iter().filter(is_rewritten));
    members.filter(|member| rewritten[member.index].is_some()).collect()
}

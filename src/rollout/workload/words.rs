//! A workload's report: the phases in which the engine does not run, and what may surprise.

use std::{collections::BTreeMap, sync::Arc};

use jiff::SignedDuration;
use serde_json::json;

use super::{
    edit::strays,
    fallback,
    method::Method,
    missing,
    pods::Pods,
    preview,
    stand_ins::{self, StandIns},
};
use crate::{
    api::{DrivenBy, Duty, Phase, marks},
    rollout::engine::{self, Decision, Member, Place, Queue, Report, Source, failure, some_pods},
    strategy::{self, Ranked},
    template::Quantity,
    view::{Kind, Pod, health},
};

/// For a deleted pod, beyond its grace period.
const TO_LEAVE: SignedDuration = SignedDuration::from_mins(2);

/// `wanted` is who should carry the rollout out.
pub fn report(
    pods: &Pods,
    decision: &mut Decision,
    stand_ins: &StandIns,
    wanted: DrivenBy,
    complete: bool,
    undrained: Option<&String>,
) -> Report {
    let (context, input) = (pods.context, &pods.input);
    let (mut progress, mut line) = (decision.progress.clone(), std::mem::take(&mut decision.line));
    if progress.phase.is_none() {
        let replaced = input.kept().filter(|member| member.is_replaced());
        progress.not_upgradable = replaced.clone().count() as u32;
        if context.policy.is_some() {
            let place = |it: &Member| Place::new(&it.name, pods.why_replaced(it).as_deref());
            line.not_upgradable = replaced.map(place).collect();
        }
    }
    if progress.phase.is_none() || pods.rollout.is_adopting {
        let (phase, message) = phase(pods, wanted, complete);
        (progress.phase, progress.message) = (Some(phase), message);
    }
    if let Some(more_telling) = progress.phase.and_then(|it| beyond_the_engine(pods, stand_ins, it))
    {
        (progress.phase, progress.message) = (Some(more_telling.0), more_telling.1);
    }
    if context.policy.is_some() {
        engine::abort::report(input, &mut progress);
        pods.report_configuration(&mut progress);
    }
    line.stand_ins = stand_ins.listed.values().map(|it| Place::new(&it.pod, None)).collect();
    if let Some(why) = pods.wait_in_line().filter(|_| progress.phase == Some(Phase::Held)) {
        progress.message = format!("{}; {why}", progress.message);
    }
    let uncovered = stand_ins::trouble(pods).or_else(|| missing::trouble(pods));
    let uncovered = uncovered.filter(|_| context.policy.is_some());
    if progress.phase != Some(Phase::Held) && is_stalled(pods, uncovered.is_some()) {
        progress.phase = Some(Phase::Blocked);
    }
    let notes = [decision.pull_warning.take(), uncovered];
    for note in undrained.into_iter().chain(notes.iter().flatten()) {
        progress.message = format!("{}; {note}", progress.message);
    }
    progress.revision = context.rollout_name();
    let mut warnings = Vec::from_iter(undrained.cloned());
    warnings.extend(surprises(pods, &decision.queue));
    warnings.extend(notes.into_iter().flatten());
    Report {
        progress,
        warnings,
        max_unavailable: input.max_unavailable,
        batch: (context.max_unavailable_with_surge() + context.stand_in_surge()).max(1),
        unavailable: input.kept().filter(|it| it.uses_budget()).count() + input.missing,
        max_surge: context.stand_in_surge(),
        line,
    }
}

/// `lacks_a_pod` says that one which is due has not come.
fn is_stalled(pods: &Pods, lacks_a_pod: bool) -> bool {
    let (workload, input) = (&pods.context.workload, &pods.input);
    let is_overdue =
        |at| input.clock.elapsed(input.stage.since.max(at), workload.progress_deadline);
    let is_starting = |it: &Member| !it.is_old() && health::is_starting(it.pod, input.clock);
    // Only a Deployment's controller says when it last got on.
    let by_pods = || {
        let times = input.kept().filter_map(|it| it.pod.meta.created.max(it.pod.ready_since));
        times.max().filter(|_| pods.context.stored_driven_by() == DrivenBy::Kubernetes)
    };
    (lacks_a_pod && !input.kept().any(|it| it.in_turn() || is_starting(it)))
        || (pods.context.policy.is_some()
            && !pods.sources.is_empty()
            && workload.last_progress.or_else(by_pods).is_some_and(is_overdue))
}

/// What the engine, which has said `phase`, does not know of.
fn beyond_the_engine(pods: &Pods, stand_ins: &StandIns, phase: Phase) -> Option<(Phase, String)> {
    let (input, clock) = (&pods.input, pods.input.clock);
    let is_stuck = |pod: &&Arc<Pod>| {
        let is_overdue = |at| clock.elapsed(at, pod.termination_grace + TO_LEAVE);
        pod.meta.terminating
            && (input.nodes.strands(pod) || (!pod.ready && pod.ready_since.is_some_and(is_overdue)))
    };
    // A ReplicaSet does not wait for a pod to be gone.
    let awaits_place = input.missing > 0 && pods.context.workload.kind != Kind::Deployment;
    if phase == Phase::Blocked || phase == Phase::Complete {
        None
    } else if phase != Phase::Held
        && let Some(why) = preview::confirmed_refusal(pods)
    {
        Some((Phase::Blocked, why))
    } else if let Some(setback) =
        pods.setback().filter(|it| !it.replaces_all && fallback::is_on_trial(pods))
    {
        Some((Phase::Blocked, format!("{}; trying once with a new pod", setback.why)))
    } else if awaits_place && let Some(pod) = pods.rollout.pods.iter().find(is_stuck) {
        Some((Phase::Blocked, format!("pod {:?} does not finish terminating", pod.meta.name)))
    } else {
        let leaving = stand_ins.listed.values().find(|it| it.duty == Duty::Leaving)?;
        let is_all = input.kept().all(|member| !member.in_turn());
        is_all.then(|| (Phase::Upgrading, format!("removing stand-in {:?}", leaving.pod)))
    }
}

fn phase(pods: &Pods, wanted: DrivenBy, complete: bool) -> (Phase, String) {
    let workload = &pods.context.workload;
    let waiting = || engine::waiting_for(&pods.input, pods);
    let is_at_rest = wanted != DrivenBy::Kubernetes && (complete || pods.input.is_rollback);
    if workload.opts_out() {
        let why = "the pods are labelled pitstop.dev/ignore=true, so the policy has no effect";
        return (Phase::Blocked, why.into());
    }
    let Some(policy) = &pods.context.policy else {
        return match pods.context.enabled {
            true if workload.meta.terminating => {
                (Phase::Upgrading, "the workload is being deleted".into())
            }
            true => (Phase::Complete, "no UpgradePolicy covers it".into()),
            false => (Phase::Blocked, not_enabled(&workload.meta.namespace)),
        };
    };
    if let Some(violation) = &policy.defect {
        (Phase::Blocked, format!("the policy is invalid: {violation}"))
    } else if pods.rollout.is_adopting {
        (Phase::Upgrading, "waiting for the workload's controller to adopt its pods".into())
    } else if is_at_rest {
        at_rest(pods)
    } else if let Some(why) = failure::of_rollout(&pods.input, pods) {
        (Phase::Blocked, why)
    } else if wanted == DrivenBy::Kubernetes {
        let why = |cause| format!("Kubernetes is replacing the pods, because {cause}");
        (Phase::Recreating, replacement_cause(pods).map_or_else(waiting, why))
    } else {
        (Phase::Upgrading, waiting())
    }
}

/// No rollout is under way.
fn at_rest(pods: &Pods) -> (Phase, String) {
    let (context, clock) = (pods.context, pods.input.clock);
    let members = || pods.input.kept().filter(|member| !member.stranded);
    let failing =
        |it: &Member| Some(format!("pod {:?} {}", it.name, failure::at_rest(it.pod, clock)?));
    if let Some(why) = members().filter(|it| !it.is_busy).find_map(failing) {
        return (Phase::Blocked, why);
    }
    if let Some((member, container)) =
        members().find_map(|it| Some((it, strays(context, it.pod).next()?)))
    {
        let what = format!(
            "container {container:?} of pod {:?} runs another image than the template's",
            member.name
        );
        let how = "set by hand or by a SidecarUpgrade that has let go; the next release or `kubectl rollout restart` ends that";
        return (Phase::Held, format!("{what}, {how}"));
    }
    let exceptions = [claimed(pods), silenced(pods)].into_iter().flatten();
    let exceptions = String::from_iter(exceptions.map(|it| format!(", but for {it}")));
    (Phase::Complete, format!("every pod runs the workload's template{exceptions}"))
}

/// The first thing that a SidecarUpgrade has made unlike the template.
fn claimed(pods: &Pods) -> Option<String> {
    let template = &pods.context.workload.template;
    pods.context.sidecars.iter().find_map(|upgrade| {
        let selected = || pods.input.kept().filter(|it| !it.stranded && upgrade.selects(it.pod));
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

fn silenced(pods: &Pods) -> Option<String> {
    pods.input.kept().find_map(|Member { pod, name, .. }| {
        let path = pod.record.as_ref()?.silenced.as_ref()?;
        Some(format!("a change of {path}, which a Silent rule has kept from pod {name:?}"))
    })
}

pub fn not_enabled(namespace: &str) -> String {
    format!(
        "namespace {namespace:?} is not enabled, so the policy has no effect; label it {}=true",
        marks::ENABLED
    )
}

fn replacement_cause(pods: &Pods) -> Option<String> {
    let of_pods = || pods.input.kept().find_map(|member| pods.method(member)?.cause());
    pods.sources
        .values()
        .find_map(|method| method.cause())
        .or_else(of_pods)
        .map(ToString::to_string)
}

fn surprises(pods: &Pods, queue: &Queue) -> Vec<String> {
    let Some(policy) = &pods.context.policy else { return Vec::new() };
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
        with_rewritten_images(pods, waiting()),
        "got another image than the template names, as from a mirror; that is lost unless its webhook also acts on updates",
    );
    let pulls_always = |member: &&Member| {
        let (images, template) = (pods.images(member), pods.context.target_template());
        let mut containers = images.keys().filter_map(|name| template.container(name));
        policy.spec.pre_pull.is_enabled()
            && containers.any(|it| it.json["imagePullPolicy"] == "Always")
    };
    warn(
        waiting().take(1).filter(pulls_always).collect(),
        "has imagePullPolicy Always, so even with its image pulled it goes down if the registry does",
    );
    let forbidden = queue.not_upgradable.iter().find(|member| !member.stranded);
    warnings.extend(match forbidden.and_then(|member| member.obstacle.as_ref()) {
        Some(obstacle) => Some(obstacle.why.clone()),
        None => replacement_cause(pods).map(|cause| format!("pods are replaced, because {cause}")),
    });
    warnings
}

fn with_rewritten_images<'s>(
    pods: &'s Pods<'s>,
    members: impl Iterator<Item = &'s Member<'s>>,
) -> Vec<&'s Member<'s>> {
    let mut old_images = BTreeMap::new();
    let is_rewritten = |member: &&Member<'s>| {
        let (pod, context) = (member.pod, pods.context);
        let (Some(Method::InPlace(change)), Some(revision), None) =
            (pods.method(member), pods.detail(member).revision, &pod.record)
        else {
            return false;
        };
        let images: &Option<Vec<_>> = old_images.entry(revision).or_insert_with(|| {
            let source = context.template(revision)?;
            Some(change.images.iter().map(|name| source.image(name).map(String::from)).collect())
        });
        change.images.iter().zip(images.iter().flatten()).any(|(name, old)| {
            pod.container(name).is_some_and(|it| old.as_ref().is_none_or(|old| !it.has_image(old)))
                && context.claim(pod, name).is_none()
        })
    };
    let rewritten = pods.input.places_in(pods.input.members.iter().filter(is_rewritten));
    members.filter(|member| rewritten[member.index].is_some()).collect()
}

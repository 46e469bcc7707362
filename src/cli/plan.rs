use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, ensure};
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    Common, block_on,
    output::{printable, qualified, warning_lines},
    preview,
};
use crate::{
    api::{Hooks, Phase, Progress, RolloutSpec, Step, Topology},
    cluster::{Reach, Reading},
    manifests::Manifests,
    rollout::{self, Place, QueueReport, sidecar},
    snapshot::{Object, Resource, Snapshot},
    validate::{Injection, injections},
    view::{Kind, Pod, Sidecar, Summary, WorkloadKey},
};

#[derive(Args)]
pub(super) struct Arguments {
    /// Plan from a file, a folder or -, and contact no cluster without --live
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Show what applying the files to the cluster would do. It makes dry runs, so it needs the right to update
    #[arg(long, requires = "files")]
    live: bool,
    /// Plan every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

#[derive(Serialize)]
struct Report {
    rollouts: Vec<Rollout>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rollout {
    kind: String,
    namespace: String,
    name: String,
    phase: Option<Phase>,
    message: String,
    max_unavailable: usize,
    /// How many stand-ins it may have, and those that it has.
    max_surge: usize,
    stand_ins: Vec<PodEntry>,
    order: Vec<PodEntry>,
    next: Vec<PodEntry>,
    overtaking: Vec<PodEntry>,
    not_upgradable: Vec<PodEntry>,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workload: Option<Summary>,
    step: Option<u32>,
    steps: Vec<Step>,
    topology: Option<Topology>,
    hooks: Hooks,
    /// The policy that governs the workload.
    policy: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    injections: Vec<Injection>,
    #[serde(skip)]
    plan: rollout::Report,
}

impl Rollout {
    fn under(self, RolloutSpec { steps, topology, hooks, .. }: RolloutSpec) -> Self {
        Self { steps: steps.into(), topology: topology.cloned(), hooks: hooks.clone(), ..self }
    }

    fn rollout_spec_lines(&self) -> impl Iterator<Item = String> {
        let steps = (1..).zip(&self.steps).map(|(number, step)| {
            format!(
                "  step {number}: {step}{}",
                if Some(number) == self.step { " (now)" } else { "" }
            )
        });
        let topology =
            self.topology.iter().map(|it| format!("  topology: one {} at a time", it.node_label));
        let hooks = self.hooks.named().map(|(name, hook)| {
            format!("  {name}: waits for {hook}, for up to {}", hook.time_limit())
        });
        steps.chain(topology).chain(hooks)
    }
}

#[derive(Serialize)]
struct PodEntry {
    namespace: String,
    name: String,
}

/// The state to plan from, and the namespace to show of it.
fn gather(arguments: &Arguments, common: &Common) -> anyhow::Result<(Manifests, Option<String>)> {
    fn checked<J>(manifests: Manifests<J>) -> anyhow::Result<Manifests<J>> {
        manifests.check_spelling()?;
        Ok(manifests)
    }
    if !arguments.files.is_empty() && !arguments.live {
        let shown = if arguments.all_namespaces { None } else { common.namespace.clone() };
        return Ok((checked(common.load(&arguments.files, None)?)?, shown));
    }
    block_on(async {
        let (client, current) = common.connect().await?;
        let mut documents = Vec::new();
        if arguments.live {
            documents = checked(common.load(&arguments.files, Some(&current))?)?.documents;
        }
        let mut named =
            documents.iter().map(|it| &it.object.meta().namespace).filter(|it| !it.is_empty());
        let only = named.next().unwrap_or(&current);
        let has_fleet = documents.iter().any(|it| it.object.resource() == Resource::Sidecars);
        let is_one = !arguments.all_namespaces && !has_fleet && named.all(|it| it == only);
        let shown = is_one.then(|| only.clone());
        let scope = shown.as_deref().unwrap_or_default();
        let reach = if arguments.live && shown.is_none() {
            Reach::EveryNamespace
        } else {
            Reach::Everything
        };
        let mut snapshot =
            Reading::of(&client, scope, reach).await.context("cannot read the cluster")?.snapshot;
        let refusals = preview::overlay(&client, &mut snapshot, &documents).await?;
        ensure!(refusals.is_empty(), "{}", refusals.join("; "));
        Ok((Manifests { snapshot, warnings: BTreeMap::new(), documents: Vec::new() }, shown))
    })
}

pub(super) fn run(arguments: Arguments, common: &Common) -> anyhow::Result<ExitCode> {
    let (Manifests { snapshot, warnings: guesses, documents }, namespace) =
        gather(&arguments, common)?;
    let namespace = namespace.as_deref();
    let now = Timestamp::now();
    let pods = || documents.iter().filter_map(|it| it.object.clone().into_pod());
    let plan = |key: WorkloadKey| {
        let mut rollout = snapshot.rollout(&key)?;
        rollout.context.copy_templates();
        let mut plan = rollout::plan(&rollout, now).report;
        plan.warnings.extend(
            crate::validate::caveats(&rollout, &snapshot)
                .into_iter()
                .chain(guesses.get(&key).cloned()),
        );
        if plan.line.is_unordered {
            keep_given_order(
                &mut plan.line,
                pods().filter(|pod| pod.meta.namespace == key.namespace),
            );
            plan.warnings.push(GIVEN_ORDER.into());
        }
        let workload = Some(rollout.context.workload.summary());
        let described =
            Rollout { workload, ..describe(plan, key.kind.short_name(), key.namespace, key.name) };
        Some(match &rollout.context.policy {
            Some(policy) => Rollout {
                policy: Some(policy.meta.name.clone()),
                ..described.under(policy.spec.rollout_spec())
            },
            None => described,
        })
    };
    let custom = Kind::custom().flat_map(|kind| {
        snapshot.list(Resource::Workloads(kind), if kind.owns_pods() { namespace } else { None })
    });
    let mut keys = snapshot.managed(namespace);
    keys.extend(custom.filter_map(|workload| snapshot.workload_behind(workload)));
    let strays =
        strays(&snapshot, pods().filter(|pod| namespace.is_none_or(|it| it == pod.meta.namespace)));
    let covering = |upgrade: &Arc<Sidecar>| {
        namespace.is_none_or(|it| {
            snapshot.sidecars(it).iter().any(|it| it.meta.name == upgrade.meta.name)
        })
    };
    let upgrades = snapshot
        .list(Resource::Sidecars, None)
        .cloned()
        .filter_map(Object::into_sidecar)
        .filter(covering);
    let fleets = upgrades.map(|it| {
        let report = sidecar::plan(&snapshot.fleet(&it), now).report;
        let described = describe(report, Sidecar::KIND, String::new(), it.meta.name.clone());
        let mut injections = injections(&it, &snapshot);
        injections.retain(|it| namespace.is_none_or(|shown| shown == it.namespace));
        Rollout { injections, ..described.under(it.spec.rollout_spec()) }
    });
    let rollouts = keys.into_iter().filter_map(plan).chain(fleets).chain(strays).collect();
    policy_notes(&snapshot, namespace)
        .for_each(|note| eprintln!("pitstop: warning: {}", printable(&note)));
    common.output.print(&Report { rollouts }, text)?;
    Ok(ExitCode::SUCCESS)
}

const GIVEN_ORDER: &str =
    "the order of its controller is not known, so the pods are listed as given";

fn keep_given_order(line: &mut QueueReport, given: impl Iterator<Item = Arc<Pod>>) {
    let places: HashMap<_, _> =
        given.enumerate().map(|(index, pod)| (pod.meta.name.clone(), index)).collect();
    line.order.sort_by_key(|place| places.get(&*place.pod));
    line.next =
        line.order.iter().take(line.next.len()).map(|place| place.pod.to_string()).collect();
}

/// The pods whose owner is a custom resource that Pitstop does not know, or that the files leave out.
fn strays(snapshot: &Snapshot, pods: impl Iterator<Item = Arc<Pod>>) -> Vec<Rollout> {
    let mut by_owner: BTreeMap<_, Vec<Place>> = BTreeMap::new();
    for pod in pods.filter(|pod| pod.is_live()) {
        let Some(owner) = &pod.meta.owner else { continue };
        let key = WorkloadKey::new(&pod.meta.namespace, &owner.kind, &owner.name);
        let custom = owner.kind.split_once('.').filter(|(_, group)| group.contains('.'));
        if let Some((kind, _)) = custom
            && key.is_none_or(|key| snapshot.workload(&key).is_none())
        {
            let places =
                by_owner.entry((pod.meta.namespace.clone(), kind.to_owned(), owner.name.clone()));
            places.or_default().push(Place { pod: (&pod.meta.name).into(), ..Place::default() });
        }
    }
    let rollouts = by_owner.into_iter().map(|((namespace, kind, name), order)| {
        let message = format!("it is of an unknown kind, or not in the files; {GIVEN_ORDER}");
        let progress = Progress { message, pods: order.len() as u32, ..Progress::default() };
        let line = QueueReport { released: order.len(), order, ..QueueReport::default() };
        describe(
            rollout::Report { line, max_unavailable: 1, progress, ..Default::default() },
            &kind,
            namespace,
            name,
        )
    });
    rollouts.collect()
}

fn policy_notes<'a>(
    snapshot: &'a Snapshot,
    namespace: Option<&'a str>,
) -> impl Iterator<Item = String> {
    snapshot.list(Resource::Policies, namespace).filter_map(|object| {
        let policy = object.clone().into_policy()?;
        let why = match policy.target() {
            Some(key)
                if snapshot
                    .policies(&key)
                    .first()
                    .is_some_and(|it| it.meta.name != policy.meta.name) =>
            {
                format!("an earlier policy names {key}")
            }
            Some(key) if snapshot.workload(&key).is_some() => {
                let violation = policy.violations.first()?;
                return Some(format!(
                    "UpgradePolicy {:?} is invalid: {violation}",
                    policy.meta.name
                ));
            }
            Some(key) => format!("{key} was not found"),
            None => match policy.violations.first() {
                Some(violation) => {
                    return Some(format!(
                        "UpgradePolicy {:?} is invalid: {violation}",
                        policy.meta.name
                    ));
                }
                None => {
                    snapshot.covered_by(&policy).is_empty().then(|| "no workload matches".into())?
                }
            },
        };
        Some(format!("UpgradePolicy {:?} plans nothing: {why}", policy.meta.name))
    })
}

fn describe(plan: rollout::Report, kind: &str, namespace: String, name: String) -> Rollout {
    let entry = |pod: &str| {
        let (namespace, name) = pod.split_once('/').unwrap_or((&namespace, pod));
        PodEntry { namespace: namespace.into(), name: name.into() }
    };
    let line = &plan.line;
    let entries = |places: &[Place]| places.iter().map(|place| entry(&place.pod)).collect();
    Rollout {
        phase: plan.progress.phase,
        message: plan.progress.message.clone(),
        max_unavailable: plan.max_unavailable,
        max_surge: plan.max_surge,
        stand_ins: entries(&line.stand_ins),
        order: entries(&line.order),
        next: line.next.iter().map(|pod| entry(pod)).collect(),
        overtaking: line.overtaking.iter().map(|pod| entry(pod)).collect(),
        not_upgradable: entries(&line.not_upgradable),
        warnings: plan.warnings.clone(),
        workload: None,
        step: plan.progress.step,
        steps: Vec::new(),
        topology: None,
        hooks: Hooks::default(),
        policy: None,
        injections: Vec::new(),
        kind: kind.into(),
        namespace,
        name,
        plan,
    }
}

fn text(report: &Report) -> Vec<String> {
    if report.rollouts.is_empty() {
        return vec!["No workload is under an UpgradePolicy or a SidecarUpgrade.".into()];
    }
    let mut lines = Vec::new();
    for rollout @ Rollout { kind, namespace, name, plan, .. } in &report.rollouts {
        let progress = &plan.progress;
        let phase = progress.phase.map(|phase| format!("{phase:?}: ")).unwrap_or_default();
        lines.push(format!("{kind} {}: {phase}{}", qualified(namespace, name), progress.message));
        lines.push(format!(
            "  {} of {} pods updated, maxUnavailable {}",
            progress.updated, progress.pods, plan.max_unavailable
        ));
        if plan.max_surge > 0 {
            lines.push(format!(
                "  stand-ins: up to {}, on the new version, while pods restart",
                plan.max_surge
            ));
        }
        lines.extend(
            rollout
                .rollout_spec_lines()
                .chain(table(&plan.line, plan.batch.max(plan.max_unavailable))),
        );
        lines.extend(rollout.injections.iter().map(|it| format!("  {it}")));
        lines.extend(warning_lines(&plan.warnings));
    }
    lines
}

/// Later batches assume that every pod is available again by then.
fn table(line: &QueueReport, max_unavailable: usize) -> Vec<String> {
    let width = line
        .order
        .iter()
        .chain(&line.not_upgradable)
        .chain(&line.stand_ins)
        .map(|place| place.pod.len())
        .max()
        .unwrap_or(0);
    let row = |when: &str, place: &Place| {
        let row = format!("  {when:<14}  {:<width$}  {}", place.pod, place.reasons());
        row.trim_end().to_owned()
    };
    let now: std::collections::HashSet<_> =
        line.next.iter().chain(&line.overtaking).map(String::as_str).collect();
    let (mut batch, mut room, mut domain) = (usize::from(!now.is_empty()), 0, &None);
    let waiting = line.order.iter().enumerate().map(|(index, place)| {
        if index >= line.released {
            return row("held", place);
        } else if now.contains(&*place.pod) {
            return row("now", place);
        } else if room == 0 || *domain != place.domain {
            (batch, room, domain) = (batch + 1, max_unavailable.max(1), &place.domain);
        }
        room -= 1;
        row(&format!("batch {batch}"), place)
    });
    let left_out = line.not_upgradable.iter().map(|place| row("not upgradable", place));
    waiting.chain(left_out).chain(line.stand_ins.iter().map(|it| row("stand-in", it))).collect()
}

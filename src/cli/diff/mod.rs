//! `pitstop diff`. It pairs the workloads of two inputs, and compares each pair. What it has not understood, it does
//! not pass.

mod compare;
mod pairing;
mod side;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::ExitCode,
    slice,
};

use anyhow::ensure;
use clap::{Args, ValueEnum};
use serde::Serialize;
use serde_json::Value;

use self::{
    compare::Sides,
    pairing::{Pairing, pair},
    side::{Side, Subject, is_subject},
};
use super::{
    Common, FAILED_ON,
    output::{qualified, warning_lines},
    read,
};
use crate::{
    change::{Action, ChangeMode, Difference},
    manifests::{Contents, Document, Foreign},
    report::Forecast,
    snapshot::{Object, Resource},
};

#[derive(Args)]
pub(super) struct Arguments {
    /// A file or folder with Deployments, StatefulSets, DaemonSets or Pods, such as the output of helm template, or -
    old: PathBuf,
    /// The file or folder after the change, or -
    new: PathBuf,
    /// A file with the policies whose change rules and budgets apply, besides those in NEW
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Exit 3 if any pod would be replaced
    #[arg(long, value_name = "MODE")]
    fail_on: Option<FailOn>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FailOn {
    Recreate,
}

#[derive(Serialize)]
struct Report<'a> {
    /// Of all the workloads together.
    #[serde(flatten)]
    whole: Verdict<'a>,
    workloads: Vec<Entry<'a>>,
    /// The warnings about workloads that only one side has, or that Pitstop does not upgrade.
    #[serde(skip)]
    unpaired: Vec<String>,
}

#[derive(Serialize)]
struct Entry<'a> {
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    /// If another has that name too.
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(flatten)]
    verdict: Verdict<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Verdict<'a> {
    mode: ChangeMode,
    /// No pod would be replaced.
    in_place: bool,
    actions: Vec<Action<'a>>,
    reasons: Vec<&'a Difference>,
    silent: Vec<&'a Difference>,
    warnings: Vec<String>,
}

pub(super) fn run(arguments: Arguments, common: &Common) -> anyhow::Result<ExitCode> {
    let Arguments { old, new, policy, fail_on } = &arguments;
    ensure!(
        [old, new].iter().any(|it| it.as_os_str() != "-"),
        "only one side can be standard input"
    );
    let (before, after) = (read(slice::from_ref(old))?, read(slice::from_ref(new))?);
    let policies = policy.as_deref().map(read_policies).transpose()?.unwrap_or_default();
    let foreign = foreign_changes(&before, &after);
    let config_maps = [&before, &after].map(|it| BTreeSet::from_iter(&it.config_maps));
    let edited =
        config_maps[1].difference(&config_maps[0]).map(|it| (it.name.clone(), it.is_immutable));
    let edited_config_maps = edited.collect();
    // A chart names the namespace in some of its objects and not in others.
    let subjects = after.documents.iter().chain(&before.documents).filter(|it| is_subject(it));
    let objects = subjects.map(|it| &it.object).chain(policies.iter().map(|it| &it.object));
    let named =
        objects.chain(after.documents.iter().map(|it| &it.object)).map(|it| &it.meta().namespace);
    let namespace = common.namespace.iter().chain(named).find(|it| !it.is_empty());
    let namespace = namespace.cloned().unwrap_or("default".into());
    let (old, new) = (
        Side::new(old, before.documents, &[], &namespace)?,
        Side::new(new, after.documents, &policies, &namespace)?,
    );
    let Pairing { pairs, added, removed } = pair(&old.subjects, &new.subjects)?;
    let sides = Sides {
        old: &old,
        new: &new,
        only_policy: match (&policies[..], &pairs[..]) {
            ([only], [_]) => only.object.clone().into_policy(),
            _ => None,
        },
        edited_config_maps,
        has_given_namespace: common.namespace.is_some(),
    };
    let forecasts = pairs.iter().map(|it| sides.compare(it)).collect::<anyhow::Result<Vec<_>>>()?;

    let entries = pairs.iter().zip(&forecasts).map(|(pair, forecast)| {
        let (kind, namespace, name) = pair.new.identity();
        let file = pair.has_twin.then(|| pair.new.file().display().to_string());
        Entry { kind, namespace, name, file, verdict: verdict(slice::from_ref(forecast)) }
    });
    let say = |subject: &Subject, what: &str| {
        let (kind, namespace, name) = subject.identity();
        format!("{kind} {} is {what}", qualified(namespace, name))
    };
    let mut whole = verdict(&forecasts);
    // A new name or namespace shows as one that is added and one that is removed.
    whole.in_place &= foreign.is_empty() && (added.is_empty() || removed.is_empty());
    let added = added.iter().map(|it| say(it, "new"));
    let removed = removed.iter().map(|it| say(it, "removed, with its pods"));
    let unpaired = Vec::from_iter(added.chain(removed).chain(foreign));
    whole.warnings.extend(unpaired.clone());
    let report = Report { whole, workloads: entries.collect(), unpaired };
    common.output.print(&report, text)?;
    Ok(if fail_on.is_some() && !report.whole.in_place {
        FAILED_ON.into()
    } else {
        ExitCode::SUCCESS
    })
}

/// A warning for each workload of another controller's that has a new template.
fn foreign_changes(before: &Contents<Value>, after: &Contents<Value>) -> Vec<String> {
    let [before, after] = [before, after].map(|Contents { documents, foreign, .. }| {
        let is_custom = |it: &&Document<Value>| matches!(&it.object, Object::Workload(it) if !it.kind.is_native());
        let custom = documents.iter().filter(is_custom).filter_map(|it| Foreign::of(&it.json));
        BTreeSet::from_iter(custom.chain(foreign.iter().cloned()))
    });
    let known = BTreeSet::from_iter(before.iter().map(|it| (&it.kind, &it.name)));
    let changed = after.difference(&before).filter(|it| known.contains(&(&it.kind, &it.name)));
    let warning = |Foreign { kind, namespace, name, .. }: &Foreign| {
        let name = qualified(namespace, name);
        format!(
            "{kind} {name} has a new template, and Pitstop cannot tell what its controller does to the pods"
        )
    };
    changed.map(warning).collect()
}

fn verdict(all: &[Forecast]) -> Verdict<'_> {
    let changes = || all.iter().map(|it| &it.change);
    Verdict {
        mode: changes().map(|it| it.mode()).max().unwrap_or(ChangeMode::Unchanged),
        in_place: all.iter().all(|it| it.in_place),
        actions: changes().flat_map(|it| it.actions()).collect(),
        reasons: changes().flat_map(|it| &it.reasons).collect(),
        silent: changes().flat_map(|it| &it.silent).collect(),
        warnings: all.iter().flat_map(|it| it.warnings.clone()).collect(),
    }
}

fn read_policies(path: &Path) -> anyhow::Result<Vec<Document>> {
    let mut documents = read(&[path.into()])?.documents;
    documents.retain(|it| {
        [Resource::Policies, Resource::ClusterPolicies].contains(&it.object.resource())
    });
    ensure!(!documents.is_empty(), "{}: expected an UpgradePolicy, found 0", path.display());
    Ok(documents)
}

fn text(report: &Report) -> Vec<String> {
    if report.workloads.len() == 1 && report.unpaired.is_empty() {
        return lines("", &report.whole);
    }
    let changed = report
        .workloads
        .iter()
        .filter(|it| it.verdict.mode != ChangeMode::Unchanged || !it.verdict.in_place);
    let each = changed.clone().flat_map(|it| {
        let file = it.file.as_ref().map(|file| format!(" in {file}")).unwrap_or_default();
        lines(&format!("{} {}{file}: ", it.kind, qualified(it.namespace, it.name)), &it.verdict)
    });
    let (count, in_place) =
        (changed.clone().count(), changed.filter(|it| it.verdict.in_place).count());
    let (replaced, unchanged) = (count - in_place, report.workloads.len() - count);
    let summary = format!(
        "Workloads in place: {in_place}, with their pods replaced: {replaced}, unchanged: {unchanged}"
    );
    each.chain([summary]).chain(warning_lines(&report.unpaired)).collect()
}

fn lines(title: &str, verdict: &Verdict) -> Vec<String> {
    let headline = match verdict.mode {
        ChangeMode::Recreate => "Recreate: every pod is replaced, because",
        _ if !verdict.in_place => {
            "Replaced: the change alone could go in place, but see the warning"
        }
        ChangeMode::Unchanged => "Unchanged: the templates are the same",
        ChangeMode::Silent => "Silent: running pods stay as they are, and new ones get the change",
        ChangeMode::InPlace => "InPlace: every pod stays, and is changed in this order",
    };
    let actions = verdict.actions.iter().map(|Action { kind, container }| {
        let kind = format!("{kind:?}").to_lowercase();
        container.map_or(format!("  {kind}"), |name| format!("  {kind} of container {name:?}"))
    });
    [format!("{title}{headline}")]
        .into_iter()
        .chain(actions)
        .chain(verdict.reasons.iter().map(|reason| format!("  {reason}")))
        .chain(
            verdict.silent.iter().map(|difference| format!("  accepted by a rule: {difference}")),
        )
        .chain(warning_lines(&verdict.warnings))
        .collect()
}

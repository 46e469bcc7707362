//! Whether a policy's change rules fit its workloads and their running pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::findings::Findings;
use crate::{
    api::{ChangeRule, Violation, likeness, nearest},
    change::{self, Method, forbidden, values_to_prepare},
    rollout::engine::first_and_more,
    snapshot::WorkloadContext,
    template::Template,
    view::Pod,
};

/// A name that no template has yet may be meant for a later one, unless it is this like one that is there.
const MISSPELT: f64 = 0.93;
/// Each is compared with every name in the templates, and the API server cuts a list of warnings short anyway.
const MOST_COMPARED: usize = 10;

/// `templates` are those of all the workloads that the policy covers, and `injected` what SidecarUpgrades add to their pods.
pub(super) fn unmatched(
    rules: &[ChangeRule],
    templates: &[Template],
    injected: &[&str],
) -> Vec<String> {
    let containers = templates.iter().flat_map(|it| it.containers().map(|it| it.name));
    let containers = BTreeSet::from_iter(containers.chain(injected.iter().copied()));
    let (mut warnings, mut compared) = (Vec::new(), 0);
    for (index, rule) in rules.iter().enumerate().filter(|_| !templates.is_empty()) {
        let mut warn = |what: &str, name: &str, hint: String| {
            warnings.push(format!("changeRules[{index}] can match nothing with {name:?}: there is no such {what}{hint}"))
        };
        let named = rule.containers.iter().chain(&rule.init_containers);
        let unknown = named.filter(|it| *it != "*" && !containers.contains(it.as_str()));
        for name in unknown.take(MOST_COMPARED - compared) {
            compared += 1;
            warn("container", name, nearest(name, containers.iter().copied()));
        }
        if rule.names.is_empty() || compared == MOST_COMPARED {
            continue;
        }
        let entries = BTreeSet::from_iter(templates.iter().flat_map(|it| rule.entries_in(it)));
        let unknown = rule.names.iter().filter(|it| !entries.contains(it.as_str()));
        for name in unknown.take(MOST_COMPARED - compared) {
            compared += 1;
            let alike =
                entries.iter().filter(|it| !rule.selects(it) && likeness(it, name) > MISSPELT);
            let hint = nearest(name, alike.copied());
            if !hint.is_empty() {
                warn(&format!("entry in {}", rule.field), name, hint);
            }
        }
    }
    warnings
}

/// For the policy in `context`, whatever the next release is.
pub(super) fn unprepared(context: &WorkloadContext, pods: &[Arc<Pod>]) -> Option<String> {
    let containers = context.workload.template.containers();
    let wanted = Vec::from_iter(
        containers.filter_map(|it| Some((it.name, values_to_prepare(context.rules(), it)?))),
    );
    let is_versioned =
        context.is_versioned() && !context.workload.template.config_maps().is_empty();
    let mut cure = "`kubectl rollout restart` does that now".to_owned();
    if let Some(policy) = context.policy.as_ref().filter(|it| !it.spec.effective_steps().is_empty())
    {
        cure += &format!(
            ", and `pitstop promote {} --full` takes that past the steps",
            policy.meta.name
        );
    }
    let mut unversioned =
        pods.iter().filter(|pod| is_versioned && pod.is_live() && !pod.is_versioned());
    if let Some(first) = unversioned.next() {
        let which = first_and_more(&first.meta.name, unversioned.count());
        return Some(format!(
            "{which} came before config.versioned and still read the ConfigMaps themselves, so no hold keeps an edit from them and the first change of configuration replaces them; {cure}"
        ));
    }
    let lacks_one = |pod: &&Arc<Pod>| {
        wanted.iter().any(|(name, values)| {
            pod.container(name)
                .is_some_and(|it| values.keys().any(|slot| !it.settings.is_prepared(slot)))
        })
    };
    let mut pods = pods.iter().filter(|pod| pod.is_live()).filter(lacks_one);
    let which = first_and_more(&pods.next()?.meta.name, pods.count());
    Some(format!(
        "{which} came before a rule for values and cannot be prepared for it, so the first change to such a value replaces them once; {cure}"
    ))
}

/// Checks the workload's template against its running pods.
pub fn check_new_values(context: &WorkloadContext, pods: &[Arc<Pod>]) -> Findings {
    let (mut found, mut methods) = (Findings::default(), BTreeMap::new());
    let mut causes = pods.iter().filter(|pod| pod.is_live()).filter_map(|pod| {
        let revision = context.revision_of(pod)?;
        let method = methods.entry(revision).or_insert_with(|| {
            Some(context.method(&context.template(revision)?, &context.workload.template, None))
        });
        let Some(Method::InPlace(change)) = method else { return None };
        Some((pod, change::unprepared(pod, &context.on_pod(pod, change))?))
    });
    let Some((pod, cause)) = causes.next() else { return found };
    if context.forbids(&cause) {
        found.violations.push(Violation::new("spec.template", forbidden(context, &cause)));
    } else {
        let which = first_and_more(&pod.meta.name, causes.count());
        found.warnings.push(format!("{which} will be replaced once, because {cause}"));
    }
    found
}

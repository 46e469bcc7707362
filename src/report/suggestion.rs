//! The change rules that would have put a workload's past releases in place.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    api::{ChangeRule, Treatment},
    change::{Change, ChangeMode, NewValue, classify},
    template::{Features, RESTARTED_AT, Role, Slot, Template, validate_rules},
};

pub(super) fn rules_for(releases: &[(&Template, &Template)]) -> Vec<ChangeRule> {
    let mut needs = Needs::default();
    for (old, new) in releases {
        let [plain, ruled] = [Vec::new(), widest(old, new)]
            .map(|rules| classify(old, new, &rules, Features::default()));
        if plain.mode() == ChangeMode::Recreate && ruled.mode() != ChangeMode::Recreate {
            needs.add(new, &plain, &ruled);
        }
    }
    needs.rules()
}

/// What can go wrong under the rule, if only the workload's owner can rule that out.
pub(super) fn risk(rule: &ChangeRule, template: &Template) -> Option<&'static str> {
    let is_init = |name: &String| template.container(name).is_none_or(|it| it.role == Role::Init);
    if rule.treat_as == Some(Treatment::Rerun) {
        Some(
            "it runs beside the old version and over its own earlier files, so a step such as `cp -n` keeps the old ones; this needs the chart's value rights.rerunInitContainers",
        )
    } else if rule.prepares() && !rule.narrows() {
        Some(
            "every such value moves to a pod annotation, which log shippers copy, so none may be a secret",
        )
    } else {
        let needs_rerun = rule.init_containers.iter().any(is_init);
        needs_rerun.then_some("it has an effect only beside a Rerun rule for that init container")
    }
}

fn rule(field: &str, treatment: Treatment, names: impl IntoIterator<Item = String>) -> ChangeRule {
    ChangeRule {
        field: field.into(),
        treat_as: Some(treatment),
        names: Vec::from_iter(names),
        ..ChangeRule::default()
    }
}

/// All that a rule could take of the change, short of naming a secret. `kubectl rollout restart` is left to ask for
/// new pods.
fn widest(old: &Template, new: &Template) -> Vec<ChangeRule> {
    let mut rules = Vec::new();
    for (map, treatment) in [("labels", Treatment::InPlace), ("annotations", Treatment::Restart)] {
        let keys = [old, new]
            .into_iter()
            .filter_map(|it| it.json()["metadata"][map].as_object())
            .flatten();
        let keys = BTreeSet::from_iter(keys.map(|(key, _)| key).filter(|key| *key != RESTARTED_AT));
        let each =
            keys.into_iter().map(|key| rule(&format!("metadata.{map}"), treatment, [key.clone()]));
        rules.extend(each.filter(|it| validate_rules(std::slice::from_ref(it), "").is_empty()));
    }
    rules.extend(["env", "command", "args"].map(|field| ChangeRule {
        containers: vec!["*".into()],
        init_containers: vec!["*".into()],
        ..rule(field, Treatment::Restart, [])
    }));
    let init_containers =
        new.containers().filter(|it| it.role == Role::Init).map(|it| it.name.into()).collect();
    rules.push(ChangeRule { init_containers, ..rule("", Treatment::Rerun, []) });
    rules
}

#[derive(Default)]
struct Needs {
    labels: BTreeSet<String>,
    annotations: BTreeSet<String>,
    reruns: BTreeSet<String>,
    /// By the container's list and name, and the field: the variables' names, or how the arguments start.
    values: BTreeMap<(&'static str, String, &'static str), BTreeSet<String>>,
}

impl Needs {
    fn add(&mut self, template: &Template, plain: &Change, ruled: &Change) {
        self.labels
            .extend(ruled.labels.keys().filter(|key| !plain.labels.contains_key(*key)).cloned());
        self.annotations.extend(ruled.annotations.keys().cloned());
        self.reruns.extend(ruled.reruns.iter().cloned());
        for NewValue { container, slot, old, new } in &ruled.values {
            let flag = || {
                let (old, new) = old.as_ref().zip(new.as_ref())?;
                new.split_inclusive('=')
                    .next()
                    .filter(|it| it.ends_with('=') && old.starts_with(it))
            };
            let name = if let Slot::Env(name) = slot { name } else { flag().unwrap_or_default() };
            let list = template.container(container).map_or(Role::Regular, |it| it.role).list();
            self.values
                .entry((list, container.clone(), slot.field()))
                .or_default()
                .insert(name.into());
        }
    }

    fn rules(self) -> Vec<ChangeRule> {
        let mut rules = vec![
            rule("metadata.labels", Treatment::InPlace, self.labels),
            rule("metadata.annotations", Treatment::Restart, self.annotations),
        ];
        rules.retain(|it| !it.names.is_empty());
        for ((list, container, field), mut names) in self.values {
            let mut own = rule(field, Treatment::Restart, []);
            if list == Role::Regular.list() {
                own.containers.push(container);
            } else {
                own.init_containers.push(container);
            }
            let for_all = names.remove("").then(|| own.clone());
            if field == "env" { &mut own.names } else { &mut own.prefixes }.extend(names);
            rules.extend(own.narrows().then_some(own).into_iter().chain(for_all));
        }
        if !self.reruns.is_empty() {
            rules.push(ChangeRule {
                init_containers: Vec::from_iter(self.reruns),
                ..rule("", Treatment::Rerun, [])
            });
        }
        rules
    }
}

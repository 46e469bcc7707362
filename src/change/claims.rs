//! What a pod lacks of a SidecarUpgrade's containers, as a change between two templates.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use arcstr::ArcStr;
use serde_json::{Value, json};

use super::{
    actions::{Change, ChangeMode},
    classify::classify,
    difference::{ADDED, CHANGES, Difference, REMOVED},
};
use crate::{
    api::{ChangeRule, SidecarContainer, Treatment},
    template::{Features, Quantity, Resources, Slot, Template, items},
    view::{Container, Pod, Record, Settings, Variable},
};

/// Stands for a value of the pod's, of which the cache keeps only a digest.
pub(super) const UNKNOWN_VALUE: &str = "\0";

/// A template with those containers, and with only what a SidecarUpgrade sets on them.
pub fn template(containers: &[SidecarContainer]) -> Template {
    Template::new(json!({"spec": {"containers": containers}}))
}

/// Another webhook may have put a mirror in front of the image that was asked for, or pinned it to a digest.
/// A hotfix stays until the next image is.
pub fn lacks_image(pod: &Pod, wanted: &SidecarContainer) -> bool {
    let Some((container, image)) =
        pod.long_running_container(&wanted.name).zip(wanted.image.as_ref())
    else {
        return false;
    };
    let record =
        pod.record.as_ref().filter(|it| it.unlike.sidecars.get(&wanted.name) == Some(image));
    let is_rewritten = container.image.rsplit('/').next() == image.rsplit('/').next()
        || container.image.contains('@');
    !container.has_image(image)
        && record.is_none_or(|it| !is_rewritten && !it.unlike.hotfixed.contains(&wanted.name))
}

pub fn lacks_anything(pod: &Pod, wanted: &SidecarContainer) -> bool {
    pod.long_running_container(&wanted.name).is_some_and(
        |Container { resources, settings, .. }| {
            lacks_image(pod, wanted)
                || wanted
                    .amounts()
                    .any(|(key, amount)| resources.get(key) != Quantity::from_json(&amount))
                || wanted.args.as_ref().is_some_and(|args| !settings.has_args(args))
                || wanted.env.iter().any(|it| !settings.has(Variable::of(it)))
                || awaits_restart(pod, wanted)
        },
    )
}

/// The container has its new limit, and has yet to restart for it.
fn awaits_restart(pod: &Pod, wanted: &SidecarContainer) -> bool {
    !pod.is_in_flight()
        && pod.record.as_ref().is_some_and(|it| it.left.rereads.contains(&wanted.name))
}

/// The paths of the amounts and values that it sets, each with whether `container` differs in that.
fn settings<'a>(
    wanted: &'a SidecarContainer,
    container: &'a Container,
) -> impl Iterator<Item = (String, bool)> {
    let Container { resources, settings, .. } = container;
    let amounts = wanted.amounts().map(|(key, amount)| {
        (
            format!("resources.{}.{}", key.bound(), key.resource()),
            resources.get(key) != Quantity::from_json(&amount),
        )
    });
    let env =
        wanted.env.iter().map(|it| (format!("env[{}]", it.name), !settings.has(Variable::of(it))));
    amounts
        .chain(env)
        .chain(wanted.args.iter().map(|args| ("args".into(), !settings.has_args(args))))
}

/// Records the amounts and values that the pod is about to get, since nothing else tells them from its own.
pub fn note_settings(pod: &Pod, wanted: &SidecarContainer, record: &mut Record) {
    let Some(container) = pod.long_running_container(&wanted.name) else { return };
    for (path, _) in settings(wanted, container).filter(|(_, differs)| *differs) {
        record.unlike.sidecar_settings.entry(wanted.name.clone()).or_default().insert(path);
    }
}

/// The first amount or value of the container that is from a SidecarUpgrade which no longer sets it. Only a new pod is rid of it.
pub fn left_over(
    pod: &Pod,
    container: &Container,
    claim: Option<&SidecarContainer>,
) -> Option<Difference> {
    let Container { name, role, .. } = container;
    let is_set = |path: &String| {
        claim.is_some_and(|it| settings(it, container).any(|(own, _)| own == *path))
    };
    let path =
        pod.record.as_ref()?.unlike.sidecar_settings.get(&**name)?.iter().find(|it| !is_set(it))?;
    let why = "is from a SidecarUpgrade that no longer sets it";
    Some(Difference::new(format!("spec.{}[{name}].{path}", role.list()), why))
}

/// Judges the pods of one fleet. Those of a workload are alike, so it compares their templates once.
pub struct Claims {
    features: Features,
    known: HashMap<Likeness, Arc<Change>>,
}

/// The group, and all that the two templates are made from.
type Likeness = (usize, Option<ArcStr>, Vec<ContainerLikeness>);
type ContainerLikeness = (ArcStr, ArcStr, Option<ArcStr>, Arc<Resources>, Arc<Settings>, [bool; 4]);

impl Claims {
    pub fn new(features: Features) -> Self {
        Self { features, known: HashMap::new() }
    }

    /// `None` if the pod has all of `wanted`. `rules` are those of the policy that the pods of `group` are under.
    pub fn change(
        &mut self,
        pod: &Pod,
        wanted: &[&SidecarContainer],
        group: usize,
        rules: &[ChangeRule],
    ) -> Option<Arc<Change>> {
        if !wanted.iter().any(|it| lacks_anything(pod, it)) {
            return None;
        }
        let containers = pod.containers.iter().map(|it| {
            let claim = wanted.iter().find(|wanted| wanted.name == it.name);
            let lacks =
                |test: fn(&Pod, &SidecarContainer) -> bool| claim.is_some_and(|it| test(pod, it));
            let flags =
                [claim.is_some(), it.pulls_always, lacks(lacks_image), lacks(awaits_restart)];
            (
                it.name.clone(),
                it.image.clone(),
                it.outline.clone(),
                it.resources.clone(),
                it.settings.clone(),
                flags,
            )
        });
        let known = self.known.entry((group, pod.outline.clone(), containers.collect()));
        let change = known.or_insert_with(|| compare(pod, wanted, rules, self.features).into());
        (change.mode() != ChangeMode::Unchanged).then(|| change.clone())
    }
}

fn compare(
    pod: &Pod,
    wanted: &[&SidecarContainer],
    rules: &[ChangeRule],
    features: Features,
) -> Change {
    let mut sides = [pod.as_template(), pod.as_template()];
    for wanted in wanted {
        let Some(container) = pod.long_running_container(&wanted.name) else { continue };
        let [old, new] =
            sides.each_mut().map(|it| &mut it["spec"][container.role.list()][container.index]);
        if lacks_image(pod, wanted) {
            new["image"] = json!(wanted.image);
        }
        json_patch::merge(new, &json!({"resources": wanted.resources}));
        set_values(&container.settings, wanted, old, new);
    }
    // The policy's own rules say which values may be shown although they look like secrets.
    let any_value = ["env", "args"].map(|field| ChangeRule {
        containers: vec!["*".into()],
        init_containers: vec!["*".into()],
        field: field.into(),
        treat_as: Some(Treatment::Restart),
        ..ChangeRule::default()
    });
    let rules = Vec::from_iter(
        any_value.into_iter().chain(rules.iter().filter(|it| it.prepares()).cloned()),
    );
    let [old, new] = sides.map(Template::new);
    let mut change = classify(&old, &new, &rules, features);
    change.reasons.iter_mut().for_each(name_only_the_variable);
    change.reasons.dedup();
    wanted.iter().filter(|it| awaits_restart(pod, it)).for_each(|it| change.reread(&it.name));
    change
}

/// Of the pod's own variable, nothing is known but that it is not the wanted one.
fn name_only_the_variable(Difference { path, message }: &mut Difference) {
    let Some((list, rest)) = path.split_once(".env[") else { return };
    let Some((name, _)) = rest.split_once("].value") else { return };
    *path = format!("{list}.env[{name}]");
    let detail = [ADDED, CHANGES, REMOVED].iter().find_map(|it| message.strip_prefix(it));
    *message = detail.map_or(message.clone(), |it| format!("differs{it}"));
}

/// Gives `old` and `new` the values that differ.
fn set_values(settings: &Settings, wanted: &SidecarContainer, old: &mut Value, new: &mut Value) {
    if let Some(args) = wanted.args.as_ref().filter(|args| !settings.has_args(args)) {
        let own = |index| {
            let known =
                args.get(index).filter(|it: &&String| settings.has_value(&Slot::Args(index), it));
            known.map_or(UNKNOWN_VALUE, String::as_str)
        };
        (old["args"], new["args"]) =
            ((0..settings.count_of_args()).map(own).collect(), json!(args));
    }
    let lacking = Vec::from_iter(wanted.env.iter().filter(|it| !settings.has(Variable::of(it))));
    let unknown = lacking.iter().map(|it| json!({"name": it.name, "value": UNKNOWN_VALUE}));
    let names = BTreeSet::from_iter(lacking.iter().map(|it| &*it.name));
    let kept = Vec::from_iter(
        items(&old["env"])
            .filter(|it| it["name"].as_str().is_none_or(|it| !names.contains(it)))
            .cloned(),
    );
    old["env"] = kept.iter().cloned().chain(unknown).collect();
    new["env"] = kept.into_iter().chain(lacking.iter().map(|it| json!(it))).collect();
}

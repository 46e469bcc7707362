use serde_json::Value;

use super::{
    Change, Difference, Features, Role, Template,
    difference::differences,
    metadata, resources, rules,
    template::{TemplateContainer, drop_absent},
};
use crate::api::ChangeRule;

pub fn classify(
    old: &Template,
    new: &Template,
    rules: &[ChangeRule],
    features: Features,
) -> Change {
    let mut comparison = Comparison {
        old,
        new,
        features,
        rest: [old.comparable(), new.comparable()],
        change: Change::default(),
    };
    metadata::take_requests(&mut comparison);
    for rule in rules {
        rules::apply(rule, &mut comparison);
    }
    comparison.take_images();
    resources::take(&mut comparison);
    metadata::take(&mut comparison);

    let Comparison { mut rest, mut change, .. } = comparison;
    rest.iter_mut().for_each(drop_absent);
    change.reasons.extend(differences("", &rest[0], &rest[1]));
    change.reasons.sort_by(|left, right| left.path.cmp(&right.path));
    change
}

pub(super) struct Comparison<'a> {
    pub old: &'a Template,
    pub new: &'a Template,
    pub features: Features,
    /// What no step has accounted for yet, of the old template and of the new.
    pub rest: [Value; 2],
    pub change: Change,
}

impl<'a> Comparison<'a> {
    pub fn refuse(&mut self, path: impl Into<String>, why: impl Into<String>) {
        self.change.reasons.push(Difference::new(path, why));
    }

    /// The rest of one container, if both templates have it.
    pub fn rest_of(&mut self, container: TemplateContainer) -> Option<[&mut Value; 2]> {
        let [old, new] = self.rest.each_mut().map(|template| {
            let list = template.get_mut("spec")?.get_mut(container.role.list())?.as_array_mut()?;
            list.iter_mut().find(|entry| entry["name"] == container.name)
        });
        Some([old?, new?])
    }

    fn take_images(&mut self) {
        for container in self.new.containers() {
            let Some(sides) = self.rest_of(container) else { continue };
            if sides[0]["image"] == sides[1]["image"] || !sides[1]["image"].is_string() {
                continue;
            }
            for side in sides.into_iter().filter_map(Value::as_object_mut) {
                side.remove("image");
            }
            let path = format!("{}.image", container.path());
            match container.role {
                Role::Init => {
                    self.refuse(path, "changes, and an init container runs only in a new pod")
                }
                Role::Sidecar if !self.features.restarts_sidecars => {
                    self.refuse(
                        path,
                        "changes, and a native sidecar restarts only from Kubernetes 1.32",
                    );
                }
                Role::Sidecar | Role::Regular => {
                    self.change.images.push(container.name.into());
                    self.change.restarts.insert(container.name.into());
                }
            }
        }
    }

    /// A container that would go on with a stale value in an env var for which `reads` holds.
    pub fn stale_reader(&self, reads: impl Fn(&str, &Value) -> bool) -> Option<&'a str> {
        let staying = self.new.containers().filter(|it| !self.change.restarts.contains(it.name));
        let mut readers = staying.filter(|container| {
            let env = super::template::entries(&container.json["env"]);
            env.iter().any(|variable| reads(container.name, &variable["valueFrom"]))
        });
        readers.next().map(|container| container.name)
    }
}

impl TemplateContainer<'_> {
    pub(super) fn path(&self) -> String {
        format!("spec.{}[{}]", self.role.list(), self.name)
    }
}

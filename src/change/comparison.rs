use serde_json::Value;

use super::{Change, Difference, Versions};
use crate::{
    api::ChangeRule,
    template::{Features, ResourceKey, Template, TemplateContainer},
};

pub(super) struct Comparison<'a> {
    pub old: &'a Template,
    pub new: &'a Template,
    pub rules: &'a [ChangeRule],
    pub features: Features,
    /// The containers that SidecarUpgrades add to the pods of these templates.
    pub injected: &'a [&'a str],
    /// Absent unless the configuration is versioned.
    pub versions: Option<&'a Versions>,
    /// What no step has accounted for yet, of the old template and of the new.
    pub rest: [Value; 2],
    pub change: Change,
}

impl Comparison<'_> {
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
}

impl TemplateContainer<'_> {
    pub(super) fn path(&self) -> String {
        format!("spec.{}[{}]", self.role.list(), self.name)
    }

    pub(super) fn resource_path(&self, key: ResourceKey) -> String {
        format!("{}.resources.{}.{}", self.path(), key.bound(), key.resource())
    }
}

//! What a user does to single pods.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Script, user::Answer};
use crate::{
    admission::Action,
    simulation::controllers::account,
    snapshot::{Object, Resource},
    template::Resources,
    view::{Container, Pod},
};

fn app(pod: &mut Pod) -> &mut Container {
    pod.containers.iter_mut().find(|it| it.name == "app").unwrap()
}

impl Script {
    pub fn delete_pod(&mut self, name: &str) {
        self.delete(Resource::Pods, name);
    }

    /// Whether admission would let that controller delete the pod, as one with a stale cache might try to.
    pub fn may_delete(&mut self, controller: &str, name: &str) -> bool {
        let pod = self.world.pod(name).unwrap();
        self.world.admit(&account(controller), Action::DeletePod { pod, plain: true }).is_ok()
    }

    fn try_edit_pod(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) -> Answer {
        let old = self.world.pod(name).unwrap();
        let mut new = old.clone();
        edit(Arc::make_mut(&mut new));
        self.submit(Action::UpdatePod { old, new })
    }

    /// Sets the image of `app` in one pod.
    pub fn try_patch_pod(&mut self, name: &str, tag: &str) -> Answer {
        self.world.note(format_args!("USER patches {name} to {tag}"));
        self.try_edit_pod(name, |pod| {
            app(pod).image = tag.into();
            pod.spec_observed = false;
        })
    }

    pub fn label_pod(&mut self, name: &str, key: &str, value: &str) {
        self.world.note(format_args!("USER labels {name} {key}={value}"));
        self.try_edit_pod(name, |pod| drop(pod.meta.labels.insert(key.into(), value.into())))
            .assert_success();
    }

    /// With no review, as in an outage.
    pub fn forge_pod(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) {
        let mut pod = self.world.pod(name).unwrap();
        edit(Arc::make_mut(&mut pod));
        self.world.put(Object::Pod(pod));
    }

    /// Gives `app` the `resources` in `fields`.
    pub fn resize_pod(&mut self, name: &str, fields: Value) {
        let resources = Resources::deserialize(&fields["resources"]).unwrap();
        self.world.note(format_args!("USER resizes {name} to {fields}"));
        self.try_edit_pod(name, |pod| app(pod).resources = resources.into()).assert_success();
    }

    /// Has the pods go in the order second, first, third by name, which is no kind's default. Returns that order.
    pub fn rank_pods(&mut self) -> Vec<String> {
        let pods = self.pods();
        let order: Vec<String> = [1, 0, 2].map(|index| pods[index].name().into()).into();
        self.label_pod(&order[0], "role", "canary");
        self.label_pod(&order[1], "role", "follower");
        let weight = |weight, role| json!({"weight": weight, "matchSelector": {"matchLabels": {"role": role}}});
        self.steer(json!({"priorityStrategy": {"weightPriority": [weight(100, "canary"), weight(50, "follower")]}}));
        order
    }
}

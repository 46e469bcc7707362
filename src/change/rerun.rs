//! Which init containers run again, and which containers have to follow them.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{comparison::Comparison, configuration::reads_configuration};
use crate::template::{Role, Template, TemplateContainer, entries, has_sub_path};

/// The kubelet mounts these read-only, whatever the mount says.
const READ_ONLY: [&str; 5] = ["configMap", "secret", "downwardAPI", "projected", "image"];

/// For a container that a `Rerun` rule names.
pub(super) fn take_image(container: TemplateContainer, comparison: &mut Comparison) {
    let Some([old, new]) = comparison.rest_of(container) else { return };
    if new["image"].is_string() && old["image"] != new["image"] {
        old["image"] = new["image"].clone();
        comparison.change.init_images.push(container.name.into());
        rerun(container, comparison);
    }
}

pub(super) fn rerun(container: TemplateContainer, comparison: &mut Comparison) {
    if comparison.change.reruns.iter().any(|name| name == container.name) {
        return;
    }
    if !comparison.features.rights.rerun_init_containers {
        let why =
            "would have to run again, which needs the chart's value rights.rerunInitContainers";
        comparison.refuse(container.path(), why);
    } else if let Some(what) = beyond_an_ephemeral_container(container.json) {
        comparison.refuse(
            container.path(),
            format!("would have to run again, and only a new pod gives it {what}"),
        );
    }
    let position = |name: &String| comparison.new.containers().position(|it| it.name == name);
    comparison.change.reruns.push(container.name.into());
    comparison.change.reruns.sort_by_key(position);
}

/// Has the init containers that read configuration run again. Returns why one of them will not.
pub(super) fn follow_configuration(comparison: &mut Comparison) -> Option<String> {
    let (new, mut obstacle) = (comparison.new, None);
    for container in new.containers().filter(|it| it.role == Role::Init) {
        if !reads_configuration(new, container) {
            continue;
        }
        if comparison.rules.iter().any(|it| it.reruns(container)) {
            rerun(container, comparison);
        } else {
            obstacle.get_or_insert(format!(
                "init container {:?} reads a ConfigMap or Secret",
                container.name
            ));
        }
    }
    obstacle
}

fn beyond_an_ephemeral_container(container: &Value) -> Option<&'static str> {
    let (mounts, resources) = (entries(&container["volumeMounts"]), &container["resources"]);
    let asked = ["requests", "limits"].iter().filter_map(|it| resources[it].as_object()).flatten();
    let mut asked = asked.map(|(name, _)| name.as_str());
    let reads_own = |it: &Value| it["valueFrom"]["resourceFieldRef"].is_object();
    if mounts.iter().any(has_sub_path) {
        Some("its subPath mount")
    } else if resources["claims"].is_array()
        || asked.any(|name| !["cpu", "memory", "ephemeral-storage"].contains(&name))
    {
        Some("its devices")
    } else if entries(&container["env"]).iter().any(reads_own) {
        Some("the resources that it reads")
    } else {
        container.get("restartPolicy").map(|_| "its restartPolicy")
    }
}

/// The containers that in a new pod start after one of `reruns` has written to a volume of theirs, or after another
/// of these containers has. Each comes with that volume's name.
pub(super) fn followers<'a>(
    template: &'a Template,
    reruns: &[String],
) -> Vec<(TemplateContainer<'a>, &'a str)> {
    let (mut found, mut written) = (Vec::new(), BTreeSet::new());
    for container in template.containers().filter(|_| !reruns.is_empty()) {
        let variables = entries(&container.json["env"]).iter();
        let files = variables.map(|it| &it["valueFrom"]["fileKeyRef"]["volumeName"]);
        let used = mounts(container).map(|it| &it["name"]).chain(files);
        let volume = used.filter_map(Value::as_str).find(|it| written.contains(it));
        found.extend(volume.map(|volume| (container, volume)));
        let runs_again = volume.is_some() || reruns.iter().any(|it| it == container.name);
        if container.role == Role::Init && runs_again {
            written.extend(template.written_volumes(container.name));
        }
    }
    found
}

fn mounts(container: TemplateContainer<'_>) -> impl Iterator<Item = &Value> {
    entries(&container.json["volumeMounts"]).iter().chain(entries(&container.json["volumeDevices"]))
}

impl Template {
    /// The names of those that the container can leave something in.
    pub fn written_volumes(&self, container: &str) -> Vec<&str> {
        let volumes = entries(&self.json()["spec"]["volumes"]).iter();
        let read_only = volumes.filter(|volume| READ_ONLY.iter().any(|it| volume[it].is_object()));
        let read_only = BTreeSet::from_iter(read_only.filter_map(|it| it["name"].as_str()));
        let own = self.container(container).into_iter().flat_map(mounts);
        let names = own.filter(|it| it["readOnly"] != true).filter_map(|it| it["name"].as_str());
        names.filter(|name| !read_only.contains(name)).collect()
    }
}

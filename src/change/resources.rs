//! Which cpu and memory changes Kubernetes can make to a running pod.

use serde_json::Value;

use super::{comparison::Comparison, restart::restart};
use crate::{
    api::QosClass,
    template::{Quantity, ResourceKey, Resources, Role, Template, TemplateContainer, entries},
};

fn amount(template: &Template, container: &str, key: ResourceKey) -> Option<Quantity> {
    Quantity::from_json(template.resource(container, key)?)
}

fn resources(template: &Template, container: &str) -> Resources {
    let mut resources = Resources::default();
    for key in ResourceKey::ALL {
        *resources.entry(key) = amount(template, container, key);
    }
    resources
}

fn qos(template: &Template) -> QosClass {
    let containers = template.containers().map(|it| resources(template, it.name));
    let positive = |resources: Resources| {
        ResourceKey::ALL.map(|key| resources.get(key).filter(|it| *it > Quantity::ZERO))
    };
    let amounts: Vec<_> = containers.map(positive).collect();
    let is_fixed = |pair: &[Option<Quantity>]| pair[0].is_some() && pair[0] == pair[1];
    if amounts.iter().flatten().all(Option::is_none) {
        QosClass::BestEffort
    } else if amounts.iter().all(|container| container.chunks(2).all(is_fixed)) {
        QosClass::Guaranteed
    } else {
        QosClass::Burstable
    }
}

pub(super) fn take(comparison: &mut Comparison) {
    let mut resized = Vec::new();
    for container in comparison.new.containers() {
        let Some(mut sides) = comparison.rest_of(container) else { continue };
        let differs = |key: &ResourceKey| {
            key.effective(&sides[0]["resources"]) != key.effective(&sides[1]["resources"])
        };
        resized.extend(ResourceKey::ALL.into_iter().filter(differs).map(|key| (container, key)));
        for side in &mut sides {
            for key in ResourceKey::ALL {
                let bound = side.get_mut("resources").and_then(|it| it.get_mut(key.bound()));
                bound.and_then(Value::as_object_mut).and_then(|it| it.remove(key.resource()));
            }
        }
    }
    for (container, key) in &resized {
        comparison.change.resizes.entry(container.name.into()).or_default().insert(*key);
        // A running pod keeps the policy that it was created with.
        let before = comparison.old.container(container.name);
        if before.into_iter().chain([*container]).any(|it| restarts_on_resize(it, *key)) {
            comparison.change.restarts.insert(container.name.into());
            comparison.change.resize_restarts.insert(container.name.into());
        }
    }
    for (container, key) in &resized {
        // A program may read its limits only once, as a JVM does.
        let is_unseen = key.bound() == "limits" && policy(*container, *key) != Some("NotRequired");
        let by_kubelet = comparison.old.container(container.name).is_some_and(|before| {
            comparison.change.resizes[container.name]
                .iter()
                .any(|key| restarts_on_resize(before, *key))
        });
        if is_unseen && !by_kubelet && container.role != Role::Init {
            restart(*container, &container.resource_path(*key), comparison);
        }
    }
    for (container, key) in resized {
        if let Some(why) = obstacle(comparison, container, key) {
            comparison.refuse(container.resource_path(key), why);
        }
    }
}

/// As it is written. The API server gives a template no default.
fn policy(container: TemplateContainer<'_>, key: ResourceKey) -> Option<&str> {
    let mut policies = entries(&container.json["resizePolicy"]).iter();
    policies.find(|it| it["resourceName"] == key.resource())?["restartPolicy"].as_str()
}

fn restarts_on_resize(container: TemplateContainer, key: ResourceKey) -> bool {
    policy(container, key) == Some("RestartContainer")
}

fn obstacle(
    comparison: &Comparison,
    container: TemplateContainer,
    key: ResourceKey,
) -> Option<String> {
    let Comparison { old, new, features, .. } = comparison;
    let Some(wanted) = amount(new, container.name, key) else {
        return Some("is removed or is no quantity, which a resize cannot apply".into());
    };
    let tightens = amount(old, container.name, key).is_none_or(|before| wanted < before);
    let spec = &new.json()["spec"];

    let why = if !features.resizes {
        "this cluster cannot resize a pod, which takes Kubernetes 1.33".into()
    } else if container.role == Role::Init {
        "an init container cannot be resized".into()
    } else if spec["resources"].is_object() || spec["os"]["name"] == "windows" {
        "a Windows pod, or one with pod-level resources, cannot be resized".into()
    } else if !resources(new, container.name).is_within_limits() {
        "a request would be above its limit".into()
    } else if qos(old) != qos(new) {
        format!("the QoS class goes from {:?} to {:?}", qos(old), qos(new))
    } else if key == ResourceKey::MemoryLimit
        && tightens
        && !features.lowers_memory_limits
        && !restarts_on_resize(container, key)
    {
        "a memory limit can be lowered without a restart only from Kubernetes 1.34".into()
    } else {
        return None;
    };
    Some(format!("changes, and {why}"))
}

//! Which cpu and memory changes Kubernetes can make to a running pod.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Quantity, Role, Template,
    classify::Comparison,
    template::{TemplateContainer, entries},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ResourceKey {
    CpuRequest,
    CpuLimit,
    MemoryRequest,
    MemoryLimit,
}

impl ResourceKey {
    pub const ALL: [Self; 4] =
        [Self::CpuRequest, Self::CpuLimit, Self::MemoryRequest, Self::MemoryLimit];

    pub fn bound(self) -> &'static str {
        match self {
            Self::CpuRequest | Self::MemoryRequest => "requests",
            Self::CpuLimit | Self::MemoryLimit => "limits",
        }
    }

    pub fn resource(self) -> &'static str {
        match self {
            Self::CpuRequest | Self::CpuLimit => "cpu",
            Self::MemoryRequest | Self::MemoryLimit => "memory",
        }
    }

    /// A pod's request defaults to its limit, though a template's does not show it.
    pub(super) fn effective(self, resources: &Value) -> Option<&Value> {
        [self.bound(), "limits"].iter().find_map(|bound| resources[bound].get(self.resource()))
    }
}

/// A container's cpu and memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Amounts,
    pub limits: Amounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Amounts {
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
}

impl Resources {
    pub fn get(mut self, key: ResourceKey) -> Option<Quantity> {
        *self.entry(key)
    }

    pub fn is_within_limits(self) -> bool {
        let pairs =
            [(self.requests.cpu, self.limits.cpu), (self.requests.memory, self.limits.memory)];
        pairs.iter().all(|(request, limit)| limit.is_none() || request <= limit)
    }

    pub fn entry(&mut self, key: ResourceKey) -> &mut Option<Quantity> {
        match key {
            ResourceKey::CpuRequest => &mut self.requests.cpu,
            ResourceKey::CpuLimit => &mut self.limits.cpu,
            ResourceKey::MemoryRequest => &mut self.requests.memory,
            ResourceKey::MemoryLimit => &mut self.limits.memory,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Qos {
    BestEffort,
    Burstable,
    Guaranteed,
}

fn amount(template: &Template, container: &str, key: ResourceKey) -> Option<Quantity> {
    Quantity::from_json(template.resource(container, key)?)
}

fn qos(template: &Template) -> Qos {
    qos_of(template.containers().map(|container| {
        let mut resources = Resources::default();
        for key in ResourceKey::ALL {
            *resources.entry(key) = amount(template, container.name, key);
        }
        resources
    }))
}

pub fn qos_of(containers: impl Iterator<Item = Resources>) -> Qos {
    let positive = |resources: Resources| {
        ResourceKey::ALL.map(|key| resources.get(key).filter(|it| *it > Quantity::ZERO))
    };
    let amounts: Vec<_> = containers.map(positive).collect();
    let is_fixed = |pair: &[Option<Quantity>]| pair[0].is_some() && pair[0] == pair[1];
    if amounts.iter().flatten().all(Option::is_none) {
        Qos::BestEffort
    } else if amounts.iter().all(|container| container.chunks(2).all(is_fixed)) {
        Qos::Guaranteed
    } else {
        Qos::Burstable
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
            comparison.change.resize_restarts = true;
        }
    }
    for (container, key) in resized {
        if let Some(why) = obstacle(comparison, container, key) {
            let path = format!("{}.resources.{}.{}", container.path(), key.bound(), key.resource());
            comparison.refuse(path, why);
        }
    }
}

fn restarts_on_resize(container: TemplateContainer, key: ResourceKey) -> bool {
    entries(&container.json["resizePolicy"]).iter().any(|policy| {
        policy["resourceName"] == key.resource() && policy["restartPolicy"] == "RestartContainer"
    })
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
    let resource = format!("{}.{}", key.bound(), key.resource());
    let reads = |reader: &str, source: &Value| {
        let reference = &source["resourceFieldRef"];
        let owner = reference["containerName"].as_str().filter(|name| !name.is_empty());
        reference["resource"] == *resource && owner.unwrap_or(reader) == container.name
    };

    let why = if !features.resizes {
        "this cluster cannot resize a pod, which takes Kubernetes 1.33".into()
    } else if container.role == Role::Init {
        "an init container cannot be resized".into()
    } else if spec["resources"].is_object() || spec["os"]["name"] == "windows" {
        "a Windows pod, or one with pod-level resources, cannot be resized".into()
    } else if qos(old) != qos(new) {
        format!("the QoS class goes from {:?} to {:?}", qos(old), qos(new))
    } else if key == ResourceKey::MemoryLimit
        && tightens
        && !features.lowers_memory_limits
        && !restarts_on_resize(container, key)
    {
        "a memory limit can be lowered without a restart only from Kubernetes 1.34".into()
    } else {
        format!("container {:?} reads it but does not restart", comparison.stale_reader(reads)?)
    };
    Some(format!("changes, and {why}"))
}

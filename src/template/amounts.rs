use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::quantity::Quantity;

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
    pub fn effective(self, resources: &Value) -> Option<&Value> {
        [self.bound(), "limits"].iter().find_map(|bound| resources[bound].get(self.resource()))
    }
}

/// By container, the amounts that change.
pub type Resizes = BTreeMap<String, BTreeSet<ResourceKey>>;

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

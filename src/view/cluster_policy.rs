//! A ClusterUpgradePolicy acts through copies of itself, one UpgradePolicy in each namespace. So a team follows and
//! steers its workloads with the rights that it has.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Meta, Owner, Policy, policy::WireResource};
use crate::{
    api::{ClusterPolicyStatus, Selector, Violation, read_leniently},
    strategy,
};

const COPY_PREFIX: &str = "cluster-";
/// As an `Owner` spells it.
const OWNER_KIND: &str = "ClusterUpgradePolicy.pitstop.dev";
const LONGEST_NAME: usize = 253 - COPY_PREFIX.len();

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WireResource")]
pub struct ClusterPolicy {
    pub meta: Meta,
    pub namespace_selector: Selector,
    pub status: ClusterPolicyStatus,
    /// What each copy is, but for its metadata. Its violations are the whole object's.
    pub policy: Policy,
}

impl ClusterPolicy {
    pub const KIND: &str = "ClusterUpgradePolicy";

    pub fn copy_for(&self, namespace: &str) -> Policy {
        let owner = Owner {
            kind: OWNER_KIND.into(),
            name: self.meta.name.clone(),
            uid: self.meta.uid.clone(),
        };
        let name = format!("{COPY_PREFIX}{}", self.meta.name);
        let meta = Meta {
            name,
            namespace: namespace.into(),
            owner: Some(Arc::new(owner)),
            ..Meta::default()
        };
        Policy { meta, steering: Default::default(), ..self.policy.clone() }
    }
}

impl Policy {
    /// The name of the ClusterUpgradePolicy that it is a copy of.
    pub fn copy_of(&self) -> Option<&str> {
        self.meta.owner.as_ref().filter(|it| it.kind == OWNER_KIND).map(|it| &*it.name)
    }
}

impl From<WireResource> for ClusterPolicy {
    fn from(mut wire: WireResource) -> Self {
        const SELECTOR: &str = "spec.namespaceSelector";
        let (mut selector, mut found) = (json!({}), Vec::new());
        if let Value::Object(spec) = wire.spec.get_or_insert(json!({})) {
            selector = spec.remove("namespaceSelector").unwrap_or(selector);
            if spec.remove("targetRef").is_some() {
                found.push(Violation::new(
                    "spec.targetRef",
                    "is for an UpgradePolicy; select workloads by workloadSelector",
                ));
            }
            spec.entry("workloadSelector").or_insert(json!({}));
        }
        let status = ClusterPolicyStatus::deserialize(wire.status.take()).unwrap_or_default();
        let read = read_leniently::<Selector>(SELECTOR, selector);
        found.extend(read.unreadable.into_iter().chain(read.unknown));
        if !read.value.is_empty() {
            found.extend(strategy::validate_selector(&read.value, SELECTOR));
        }
        let mut policy = Policy::from(wire);
        if policy.meta.name.len() > LONGEST_NAME {
            found.push(Violation::new(
                "metadata.name",
                format!("must have at most {LONGEST_NAME} characters"),
            ));
        }
        policy.violations.extend(found);
        Self { meta: policy.meta.clone(), namespace_selector: read.value, status, policy }
    }
}

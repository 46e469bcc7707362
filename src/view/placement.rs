//! Where a DaemonSet's controller wants a pod. Its deletes give no reason, so Pitstop works the reason out.

use serde::Deserialize;

use super::node::{Node, Taint};
use crate::{api::Labels, template::Template};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit {
    Wanted,
    /// A running pod stays, but the controller does not count it.
    Tolerated,
    Unwanted,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Placement {
    node_name: Option<String>,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    host_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NodeSelector {
    node_selector_terms: Vec<Term>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Placement {
    pub fn of(template: &Template) -> Self {
        Self::deserialize(&template.json()["spec"]).unwrap_or_default()
    }

    pub fn fit(&self, node: &Node) -> Fit {
        let untolerated = |effect: &str| {
            node.taints.iter().any(|taint| taint.effect == effect && !self.tolerates(taint))
        };
        let labels = &node.meta.labels;
        let required = self.affinity.node_affinity.required.as_ref();
        let selected = self.node_name.as_ref().is_none_or(|name| *name == node.meta.name)
            && self.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
            && required
                .is_none_or(|it| it.node_selector_terms.iter().any(|term| term.matches(node)));
        if !selected || untolerated("NoExecute") {
            Fit::Unwanted
        } else if untolerated("NoSchedule") {
            Fit::Tolerated
        } else {
            Fit::Wanted
        }
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        let condition = taint.key.strip_prefix("node.kubernetes.io/").unwrap_or_default();
        let by_controller = match (condition, taint.effect.as_str()) {
            ("not-ready" | "unreachable", "NoExecute") => true,
            (
                "disk-pressure" | "memory-pressure" | "pid-pressure" | "unschedulable",
                "NoSchedule",
            ) => true,
            ("network-unavailable", "NoSchedule") => self.host_network,
            _ => false,
        };
        by_controller
            || self.tolerations.iter().any(|it| {
                (it.effect.is_empty() || it.effect == taint.effect)
                    && (it.key.is_empty() || it.key == taint.key)
                    && (it.operator == "Exists" || it.value == taint.value)
            })
    }
}

impl Affinity {
    /// An unscheduled pod of a DaemonSet names its node only here.
    pub(super) fn pinned_node(self) -> Option<String> {
        let terms = self.node_affinity.required?.node_selector_terms;
        let mut fields = terms.into_iter().flat_map(|term| term.match_fields);
        fields.find(|it| it.key == "metadata.name" && it.operator == "In")?.values.pop()
    }
}

impl Term {
    fn matches(&self, node: &Node) -> bool {
        let is_empty = self.match_expressions.is_empty() && self.match_fields.is_empty();
        !is_empty
            && self.match_expressions.iter().all(|it| it.holds(node.meta.label(&it.key)))
            && self.match_fields.iter().all(|it| it.holds(Some(&node.meta.name)))
    }
}

impl Requirement {
    fn holds(&self, value: Option<&str>) -> bool {
        let listed = value.is_some_and(|value| self.values.iter().any(|it| it == value));
        let number = |text: Option<&str>| text?.parse::<i64>().ok();
        let numbers = number(value).zip(number(self.values.first().map(String::as_str)));
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn fit(spec: Value, taints: Value) -> Fit {
        let node = json!({"metadata": {"name": "n1", "labels": {"cores": "8"}}, "spec": {"taints": taints}});
        Placement::of(&Template::new(json!({"spec": spec}))).fit(&Node::deserialize(node).unwrap())
    }

    #[test]
    fn taints_count_unless_the_template_or_the_controller_tolerates_them() {
        let taint = |key: &str, effect: &str| json!([{"key": key, "value": "x", "effect": effect}]);
        let tolerant = json!({"tolerations": [{"key": "gpu", "value": "x"}]});
        assert_eq!(fit(json!({}), taint("gpu", "NoExecute")), Fit::Unwanted);
        assert_eq!(fit(json!({}), taint("gpu", "NoSchedule")), Fit::Tolerated);
        assert_eq!(fit(json!({}), taint("gpu", "PreferNoSchedule")), Fit::Wanted);
        assert_eq!(fit(tolerant, taint("gpu", "NoExecute")), Fit::Wanted);
        assert_eq!(
            fit(json!({}), taint("node.kubernetes.io/unschedulable", "NoSchedule")),
            Fit::Wanted
        );
    }

    #[test]
    fn one_matching_affinity_term_is_enough() {
        let requiring = |terms: Value| {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            fit(json!({"affinity": {"nodeAffinity": required}}), json!([]))
        };
        let cores = |operator: &str| json!({"matchExpressions": [{"key": "cores", "operator": operator, "values": ["4"]}]});
        assert_eq!(requiring(json!([cores("Lt"), cores("Gt")])), Fit::Wanted);
        assert_eq!(requiring(json!([cores("Lt"), cores("In"), {}])), Fit::Unwanted);
    }
}

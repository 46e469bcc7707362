use std::{collections::BTreeMap, fmt};

use arcstr::ArcStr;
use litemap::LiteMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Flat, and with text that can be shared, since every tracked pod has one.
pub type Labels = LiteMap<ArcStr, ArcStr>;

/// A Kubernetes label selector.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Selector {
    /// Labels that must all have these values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that must all be met.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Requirement {
    /// The label's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<Operator>,
    /// For In and NotIn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    /// kube's matching takes only a `BTreeMap` of its own strings, so it would copy each pod's labels in every plan.
    pub fn matches(&self, labels: &Labels) -> bool {
        let label = |key: &str| labels.get(key).map(ArcStr::as_str);
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(|term| term.holds(label(&term.key)))
    }

    /// Whether some set of labels would match both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let pairs = self.match_labels.iter().chain(&other.match_labels);
        let pairs = pairs.map(|(key, value)| Requirement {
            key: key.clone(),
            operator: Some(Operator::In),
            values: vec![value.clone()],
        });
        let terms: Vec<_> = pairs
            .chain(self.match_expressions.iter().chain(&other.match_expressions).cloned())
            .collect();
        // No term can list this, since it is no label value.
        let unlisted = " ";
        terms.iter().all(|term| {
            let on_key = || terms.iter().filter(|it| it.key == term.key);
            let mut values = on_key()
                .flat_map(|it| &it.values)
                .map(|it| Some(&**it))
                .chain([None, Some(unlisted)]);
            values.any(|value| on_key().all(|it| it.holds(value)))
        })
    }

    /// Whatever has these labels does not match. Quick, since it leaves the expressions aside.
    pub fn rules_out<'a>(&self, mut labels: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
        labels.any(|(key, value)| self.match_labels.get(key).is_some_and(|it| it != value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let terms = self.match_expressions.iter().map(|term| &term.key);
        self.match_labels.keys().chain(terms).map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }
}

impl Requirement {
    fn holds(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|it| it == value));
        match self.operator {
            Some(Operator::In) => listed(),
            Some(Operator::NotIn) => !listed(),
            Some(Operator::Exists) => value.is_some(),
            Some(Operator::DoesNotExist) => value.is_none(),
            None => false,
        }
    }
}

/// The syntax of `kubectl --selector`.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let terms =
            self.match_expressions.iter().map(
                |Requirement { key, operator, values }| match operator {
                    Some(Operator::In) => format!("{key} in ({})", values.join(",")),
                    Some(Operator::NotIn) => format!("{key} notin ({})", values.join(",")),
                    Some(Operator::DoesNotExist) => format!("!{key}"),
                    Some(Operator::Exists) | None => key.clone(),
                },
            );
        f.write_str(&pairs.chain(terms).collect::<Vec<_>>().join(","))
    }
}

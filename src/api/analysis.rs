//! The checks that judge a canary, and who answers them.

use std::{collections::BTreeMap, path::PathBuf};

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, Selector, duration::Duration, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Analysis {
    /// How often each check runs, and how long after a step's pods are upgraded it first does. 30s by default.
    #[serde(skip_serializing_if = "is_default")]
    pub interval: Option<Duration>,
    /// How often one check may fail in a release. 0 by default.
    #[serde(skip_serializing_if = "is_default")]
    pub failure_limit: u32,
    /// How long a check may stay inconclusive before the rollout is Blocked. It goes on asking. 15m by default.
    #[serde(skip_serializing_if = "is_default")]
    pub inconclusive_after: Option<Duration>,
    /// A step ends only once each of these has passed.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
}

impl Analysis {
    pub const SHORTEST_INTERVAL: SignedDuration = SignedDuration::from_secs(1);

    pub fn interval(&self) -> SignedDuration {
        self.interval.map_or(SignedDuration::from_secs(30), |it| it.0).max(Self::SHORTEST_INTERVAL)
    }

    pub fn inconclusive_after(&self) -> SignedDuration {
        self.inconclusive_after.map_or(SignedDuration::from_mins(15), |it| it.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Check {
    /// What the status calls it.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// One of the chart's analysis.providers.
    #[serde(skip_serializing_if = "is_default")]
    pub provider: String,
    /// For a Prometheus provider: a query for one number. It can use $namespace, $workload, $upgraded, $baseline and $window.
    #[serde(skip_serializing_if = "is_default")]
    pub query: Option<String>,
    /// The lowest number that passes.
    #[serde(skip_serializing_if = "is_default")]
    pub min: Option<f64>,
    /// The highest number that passes.
    #[serde(skip_serializing_if = "is_default")]
    pub max: Option<f64>,
}

/// In bytes, with the variables filled in. VictoriaMetrics takes no more.
pub const LONGEST_SENT_QUERY: usize = 16 << 10;
pub const QUERY_VARIABLES: [&str; 5] = ["namespace", "workload", "upgraded", "baseline", "window"];

/// Each piece of plain text, with the name of the variable that follows it. `$1` and a final `$` are plain text.
pub fn query_pieces(query: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let mut rest = Some(query);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let is_letter = |it: char| it.is_ascii_alphabetic();
        let Some((at, _)) =
            text.match_indices('$').find(|(at, _)| text[at + 1..].starts_with(is_letter))
        else {
            return Some((text, None));
        };
        let after = text[at + 1..].trim_start_matches(is_letter);
        rest = Some(after);
        Some((&text[..at], Some(&text[at + 1..text.len() - after.len()])))
    })
}

/// The latest run of a check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CheckResult {
    /// The check's.
    pub name: String,
    /// Passed, Failed or Inconclusive.
    pub verdict: CheckVerdict,
    /// The number that the query gave.
    #[serde(skip_serializing_if = "is_default")]
    pub value: Option<f64>,
    /// What was found, or why nothing was.
    pub message: String,
    /// How often it has failed in this release.
    pub failures: u32,
    /// When it ran.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// Since when every run has been inconclusive.
    #[schemars(with = "Option<String>")]
    #[serde(rename = "inconclusiveSince", skip_serializing_if = "is_default")]
    pub inconclusive_since: Option<Timestamp>,
    /// A digest of the check and of the pods that it judged.
    pub about: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum CheckVerdict {
    Passed,
    Failed,
    #[default]
    Inconclusive,
}

/// By name. They are the only addresses that a check can have Pitstop call.
pub type Providers = BTreeMap<String, Provider>;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Provider {
    #[serde(rename = "type")]
    pub kind: ProviderKind,
    pub url: String,
    /// A mounted Secret, with any of `ca.crt`, `token` and `header.NAME`.
    pub folder: Option<PathBuf>,
    /// Whose policies may use it.
    #[serde(default)]
    pub namespace_selector: Selector,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum ProviderKind {
    Prometheus,
    #[serde(rename = "HTTP")]
    Http,
}

impl Check {
    /// Why none of `providers` can answer it. `namespace` has the labels of its policy's, if that has one.
    pub fn misfit(&self, providers: &Providers, namespace: Option<&Labels>) -> Option<String> {
        let name = &self.provider;
        let is_open =
            |it: &Provider| namespace.is_none_or(|labels| it.namespace_selector.matches(labels));
        match (providers.get(name).map(|it| it.kind), &self.query) {
            _ if providers.get(name).is_some_and(|it| !is_open(it)) => Some(format!(
                "the namespaceSelector of provider {name:?} leaves this namespace out"
            )),
            (None, _) => {
                let open = providers.iter().filter(|(_, it)| is_open(it));
                let known = Vec::from_iter(open.map(|(name, _)| name));
                Some(format!("{name:?} is not among the chart's analysis.providers, {known:?}"))
            }
            (Some(ProviderKind::Prometheus), None) => {
                Some(format!("{name:?} is a Prometheus provider, and needs a query"))
            }
            (Some(ProviderKind::Http), Some(_)) => {
                Some(format!("{name:?} is an HTTP provider, and takes no query"))
            }
            _ => None,
        }
    }
}

//! Services and Ingresses, as far as they show a cloud's load balancer that sends straight to pods.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::meta::{Meta, WireMeta};
use crate::api::{Labels, Selector};

const NLB_TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-type";
const NLB_TARGETS: &str = "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type";
const ALB_PREFIX: &str = "alb.ingress.kubernetes.io/";
const ALB_TARGETS: &str = "alb.ingress.kubernetes.io/target-type";
const NEG: &str = "cloud.google.com/neg";
const NEG_STATUS: &str = "cloud.google.com/neg-status";

/// What a cloud's load balancer sends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Targets {
    /// Whose own routing follows Ready. It is the same with no such balancer.
    Nodes,
    /// A default of its controller decides.
    Unknown,
    Pods,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WireService")]
pub struct Service {
    pub meta: Meta,
    pub selector: Labels,
    /// Of a balancer that it has with no Ingress.
    pub targets: Targets,
    /// It overrides an Ingress's.
    alb_targets: Option<Targets>,
    has_negs_for_ingress: bool,
}

impl Service {
    /// Some pod that `pods` selects. Its other labels may be its own, or its version's.
    pub fn may_select(&self, pods: &Selector) -> bool {
        let terms = self.selector.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        !self.selector.is_empty() && !pods.rules_out(terms)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WireIngress")]
pub struct Ingress {
    pub meta: Meta,
    /// Empty unless it is a cloud's.
    pub services: BTreeSet<String>,
    controller: Controller,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Controller {
    Aws(Targets),
    Google,
    Other,
}

impl Ingress {
    pub fn targets_for(&self, service: &Service) -> Targets {
        match self.controller {
            Controller::Aws(own) => service.alb_targets.unwrap_or(own),
            Controller::Google if service.has_negs_for_ingress => Targets::Pods,
            Controller::Google | Controller::Other => Targets::Nodes,
        }
    }
}

fn aws_targets(metadata: &WireMeta, annotation: &str) -> Option<Targets> {
    let is_ip = metadata.annotations.get(annotation)? == "ip";
    Some(if is_ip { Targets::Pods } else { Targets::Nodes })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireService {
    metadata: WireMeta,
    spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ServiceSpec {
    /// Files have numbers here that Kubernetes would refuse, and those are no business of Pitstop's.
    selector: Value,
    load_balancer_class: String,
}

impl From<WireService> for Service {
    fn from(WireService { metadata, spec }: WireService) -> Self {
        let text = |key| metadata.annotations.get(key).map_or("", |it| it.as_str());
        let [neg, status] =
            [NEG, NEG_STATUS].map(|key| metadata.parsed(key).unwrap_or(Value::Null));
        // The groups of port 0 hold nodes, for a passthrough balancer.
        let has_groups = [&neg["exposed_ports"], &status["network_endpoint_groups"]]
            .iter()
            .any(|ports| ports.as_object().is_some_and(|it| it.keys().any(|port| port != "0")));
        let targets = match (text(NLB_TYPE), &*spec.load_balancer_class) {
            _ if has_groups => Targets::Pods,
            ("nlb-ip", _) => Targets::Pods,
            // EKS Auto Mode.
            (_, "eks.amazonaws.com/nlb") => {
                aws_targets(&metadata, NLB_TARGETS).unwrap_or(Targets::Pods)
            }
            ("external", _) | (_, "service.k8s.aws/nlb") => {
                aws_targets(&metadata, NLB_TARGETS).unwrap_or(Targets::Unknown)
            }
            // The controller's webhook gives a Service its class, so a manifest may have none.
            _ => aws_targets(&metadata, NLB_TARGETS).unwrap_or(Targets::Nodes),
        };
        Self {
            selector: Labels::deserialize(&spec.selector).unwrap_or_default(),
            targets,
            alb_targets: aws_targets(&metadata, ALB_TARGETS),
            has_negs_for_ingress: neg["ingress"] == true,
            meta: Meta { labels: Labels::new(), ..metadata.into() },
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireIngress {
    metadata: WireMeta,
    spec: Value,
}

impl From<WireIngress> for Ingress {
    fn from(WireIngress { metadata, spec }: WireIngress) -> Self {
        let annotated = metadata.annotations.get("kubernetes.io/ingress.class");
        let class = annotated.map(|it| it.as_str()).or(spec["ingressClassName"].as_str());
        let controller = if class == Some("alb")
            || metadata.annotations.keys().any(|key| key.starts_with(ALB_PREFIX))
        {
            Controller::Aws(aws_targets(&metadata, ALB_TARGETS).unwrap_or(Targets::Unknown))
        } else if matches!(class, None | Some("gce" | "gce-internal")) {
            Controller::Google
        } else {
            Controller::Other
        };
        let rules = spec["rules"].as_array().into_iter().flatten();
        let paths = rules.filter_map(|rule| rule["http"]["paths"].as_array()).flatten();
        let backends = paths.map(|path| &path["backend"]).chain([&spec["defaultBackend"]]);
        let mut services = BTreeSet::new();
        if controller != Controller::Other {
            let names = backends.filter_map(|backend| backend["service"]["name"].as_str());
            services.extend(names.map(String::from).chain(forwarded_to(&metadata)));
        }
        Self { services, controller, meta: Meta { labels: Labels::new(), ..metadata.into() } }
    }
}

/// The Services that an ALB's actions name.
fn forwarded_to(metadata: &WireMeta) -> Vec<String> {
    let mut services = Vec::new();
    for key in metadata.annotations.keys() {
        if key.strip_prefix(ALB_PREFIX).is_some_and(|it| it.starts_with("actions.")) {
            let action = metadata.parsed(key).unwrap_or(Value::Null);
            let groups = action["forwardConfig"]["targetGroups"].as_array().into_iter().flatten();
            services.extend(groups.filter_map(|it| it["serviceName"].as_str()).map(String::from));
        }
    }
    services
}

//! What a random run has beyond images and holds, and what that adds to its manifests.

use serde_json::{Value, json};

use crate::{
    simulation::{controllers::ENV, specs::CHECKSUM},
    template::Template,
};

/// The label that `workloadOrder` goes by.
pub const GROUP: &str = "group";

pub const CONFIG_MAP: &str = "settings";

/// With each of the first five, a new version label brings a change of that kind.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Feature {
    Checksum,
    Resize,
    Value,
    Rerun,
    /// A versioned ConfigMap, and a variable that comes and goes.
    Config,
    /// A Deployment of one pod with that strategy.
    Recreate,
    /// The policy has a second workload, in another group.
    WorkloadOrder,
    /// The SidecarUpgrade adds the proxy itself.
    Injection,
    #[default]
    None,
}

impl Feature {
    /// Their pods have whole manifests, as a script's do.
    pub const WITH_MANIFESTS: [Self; 6] = [
        Self::Resize,
        Self::Value,
        Self::Rerun,
        Self::Recreate,
        Self::WorkloadOrder,
        Self::Injection,
    ];

    pub fn has_copies(self) -> bool {
        matches!(self, Self::Value | Self::Config)
    }

    pub fn template(self, name: &str, image: &str, version: &str, env: &str) -> Template {
        let mut app = json!({
            "name": "app",
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "ports": [{"containerPort": 80}],
            "readinessProbe": {"tcpSocket": {"port": 80}},
        });
        let labels = json!({"app": name, "version": version, ENV: env});
        let mut metadata = json!({"labels": labels, "annotations": null});
        let mut spec = json!({"terminationGracePeriodSeconds": 0});
        match self {
            Self::Checksum => metadata["annotations"] = json!({CHECKSUM: version}),
            Self::Resize => {
                app["resources"] = json!({"limits": {"memory": format!("{version}Gi")}, "requests": {"memory": "1Mi"}})
            }
            Self::Value => app["env"] = json!([{"name": "VERSION", "value": version}]),
            Self::Config => {
                metadata["annotations"] = json!({CHECKSUM: version});
                app["envFrom"] = json!([{"configMapRef": {"name": CONFIG_MAP}}]);
                app["env"] = json!([{"name": format!("ONLY_IN_{version}"), "value": "yes"}]);
            }
            Self::Rerun => {
                let init =
                    json!({"name": "migrate", "image": version, "imagePullPolicy": "IfNotPresent"});
                spec["initContainers"] = json!([init]);
            }
            _ => {}
        }
        spec["containers"] = json!([app]);
        Template::new(json!({"metadata": metadata, "spec": spec}))
    }

    /// To merge into the policy's spec.
    pub fn policy(self) -> Value {
        let rule = match self {
            Self::Value => {
                json!({"containers": ["app"], "field": "env", "names": ["VERSION"], "treatAs": "Restart"})
            }
            Self::Rerun => json!({"initContainers": ["migrate"], "treatAs": "Rerun"}),
            Self::Config => {
                let rule = json!({"containers": ["app"], "field": "env", "treatAs": "Restart"});
                return json!({"config": {"versioned": true}, "changeRules": [rule]});
            }
            Self::WorkloadOrder => {
                return json!({"targetRef": null, "workloadSelector": {}, "workloadOrder": {"label": GROUP}});
            }
            _ => {
                json!({"field": "metadata.annotations", "names": [CHECKSUM], "treatAs": "Restart"})
            }
        };
        json!({"changeRules": [rule]})
    }
}

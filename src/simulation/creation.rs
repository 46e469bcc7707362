//! What the API server's own admission makes of a script's new pod: ServiceAccounts, a ban on images, and quotas.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    configuration::ConfigKind,
    world::{NAMESPACE, World},
};
use crate::{
    api::{ConfigMapState, Creation, Preview, SeenConfigMap},
    template::{Template, items, plain_image},
    view::{ConfigMapUse, Pod, Revision},
};

#[derive(Default)]
pub struct CreationRules {
    /// The pull secrets of each ServiceAccount, or `None` if it is missing. Any other exists, and has none.
    pub accounts: BTreeMap<String, Option<Vec<String>>>,
    /// No pod with one of these images can be created.
    pub banned: BTreeSet<String>,
    /// The words of a rule that lets only controllers create pods.
    pub only_controllers: Option<&'static str>,
    /// The most pods that there may be.
    pub most_pods: Option<usize>,
    /// The most that they may request together, in thousandths of a core.
    pub most_cpu: Option<u64>,
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["spec"]["initContainers"]).chain(items(&pod["spec"]["containers"]))
}

pub fn millicores(amount: &str) -> u64 {
    match amount.strip_suffix('m') {
        Some(thousandths) => thousandths.parse().unwrap(),
        None => (amount.parse::<f64>().unwrap() * 1000.0) as u64,
    }
}

/// The model's init containers request nothing.
fn cpu_request(pod: &Value) -> u64 {
    let request = |container: &Value| {
        let resources = &container["resources"];
        let cpu = resources["requests"].get("cpu").or(resources["limits"].get("cpu"))?;
        Some(cpu.as_str().map_or_else(|| millicores(&cpu.to_string()), millicores))
    };
    items(&pod["spec"]["containers"]).filter_map(request).sum()
}

fn failed(new: Creation, message: String) -> Preview {
    Preview { new, message, ..Preview::default() }
}

impl World {
    /// What the driver makes of its dry runs and of the ConfigMaps.
    pub fn preview(&self, old: &Template, target: &Revision) -> Preview {
        let (before, mut after) = (self.dry_run(old.json()), self.dry_run(target.template.json()));
        let is_shown = |it: &Preview| it.new == Creation::Accepted || it.past_quota;
        after.past_quota =
            (before.past_quota || after.past_quota) && is_shown(&before) && is_shown(&after);
        after.config_maps.extend(self.read_config_maps(&target.template));
        Preview { target: target.id.clone(), at: self.now, old: before.new, ..after }
    }

    fn read_config_maps(&self, template: &Template) -> Vec<SeenConfigMap> {
        let rights = self.stored.server.as_ref().and_then(|it| it.rights).unwrap_or_default();
        let read = |used: &ConfigMapUse| {
            if !rights.pod_config_maps {
                return Some(used.unread());
            }
            let key = (ConfigKind::ConfigMap, used.name.clone());
            let Some(config) = self.staging.configs.stored.get(&key)? else {
                return Some(used.seen(None));
            };
            let state = if config.is_immutable {
                ConfigMapState::Immutable
            } else {
                ConfigMapState::Mutable
            };
            let (created, written) = (Some(config.created), Some(config.written));
            Some(SeenConfigMap { state, created, written, ..used.unread() })
        };
        ConfigMapUse::all_in(template).iter().filter_map(read).collect()
    }

    /// What Pitstop's dry run shows of that manifest.
    pub fn dry_run(&self, pod: &Value) -> Preview {
        match self.staging.creation.only_controllers {
            Some(words) => failed(Creation::Refused, words.into()),
            None => self.creation(pod),
        }
    }

    fn creation(&self, pod: &Value) -> Preview {
        let rules = &self.staging.creation;
        let account = pod["spec"]["serviceAccountName"].as_str().unwrap_or("default");
        let mut pull_secrets = match rules.accounts.get(account) {
            Some(None) => {
                let why = format!(
                    "pods is forbidden: error looking up service account {NAMESPACE}/{account}: serviceaccount {account:?} not found"
                );
                return failed(Creation::Refused, why);
            }
            Some(Some(secrets)) => secrets.clone(),
            None => Vec::new(),
        };
        if let Some(own) = pod["spec"]["imagePullSecrets"].as_array() {
            pull_secrets =
                own.iter().filter_map(|it| it["name"].as_str()).map(Into::into).collect();
        }
        let mut images = containers(pod).filter_map(|it| it["image"].as_str()).map(plain_image);
        if let Some(image) = images.find(|image| rules.banned.contains(&**image)) {
            let why = format!(
                "admission webhook \"images.example.com\" denied the request: the image {image} is banned"
            );
            return failed(Creation::Refused, why);
        }
        let app = containers(pod).find(|it| it["name"] == "app");
        let preview = match self.staging.creates.zip(app.and_then(|it| it["image"].as_str())) {
            Some((rule, image)) => rule(image),
            None => Preview { new: Creation::Accepted, pull_secrets, ..Preview::default() },
        };
        match self.check_quota(1, cpu_request(pod)) {
            Err(message) if preview.new == Creation::Accepted => Preview {
                new: Creation::Unknown,
                message,
                past_quota: self.is_within_quota(),
                ..preview
            },
            _ => preview,
        }
    }

    fn is_within_quota(&self) -> bool {
        let CreationRules { most_pods, most_cpu, .. } = self.staging.creation;
        most_pods.is_none_or(|most| self.used_pods() <= most)
            && most_cpu.is_none_or(|most| self.used_cpu() <= most)
    }

    fn used_pods(&self) -> usize {
        self.pods().len() + self.pullers().len()
    }

    fn used_cpu(&self) -> u64 {
        let pods = self.pods();
        pods.iter().filter_map(|pod| self.staging.specs.get(&pod.meta.uid)).map(cpu_request).sum()
    }

    /// Whether there is room for that much more. A pod counts until it is gone.
    fn check_quota(&self, more_pods: usize, more_cpu: u64) -> Result<(), String> {
        let CreationRules { most_pods, most_cpu, .. } = self.staging.creation;
        let exceeded = |resource, more, used, most| {
            Err(format!(
                "pods is forbidden: exceeded quota: {NAMESPACE}, requested: {resource}={more}, used: {resource}={used}, limited: {resource}={most}"
            ))
        };
        if let Some(most) = most_pods.filter(|_| more_pods > 0) {
            let used = self.used_pods();
            if used + more_pods > most {
                return exceeded("pods", more_pods.to_string(), used.to_string(), most.to_string());
            }
        }
        if let Some(most) = most_cpu.filter(|_| more_cpu > 0) {
            let used = self.used_cpu();
            if used + more_cpu > most {
                let [more, used, most] = [more_cpu, used, most].map(|it| format!("{it}m"));
                return exceeded("requests.cpu", more, used, most);
            }
        }
        Ok(())
    }

    /// Whether the quota lets the pod be resized to that manifest.
    pub fn admit_resize(&self, pod: &Pod, resized: &Value) -> Result<(), String> {
        let before = cpu_request(&self.staging.specs[&pod.meta.uid]);
        self.check_quota(0, cpu_request(resized).saturating_sub(before))
    }

    /// For a pod that is really created, once Pitstop has had its say.
    pub fn admit_new(&self, pod: &mut Pod) -> Result<(), String> {
        let Some(spec) = self.staging.specs.get(&pod.meta.uid) else { return Ok(()) };
        let outcome =
            if pod.pulls_for.is_some() { self.dry_run(spec) } else { self.creation(spec) };
        let Preview { new, message, pull_secrets, qos_class, .. } = outcome;
        (pod.pull_secrets, pod.qos_class) = (pull_secrets.into(), qos_class);
        if new == Creation::Accepted { Ok(()) } else { Err(message) }
    }
}

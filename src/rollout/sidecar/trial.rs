//! Before new pods get an injected container, a pod with it is created in each namespace, as a dry run.

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{
    api::{SidecarContainer, marks},
    inject::{Host, is_restricted},
    rollout::engine::Wait,
    snapshot::{Covered, Fleet, Resource, TrialOutcome},
    template::{fingerprint, items},
    view::{Clock, Version},
};

/// A quota or a rule can arrive at any time.
const GOOD_FOR: SignedDuration = SignedDuration::from_mins(5);
const RETRY_REFUSED: SignedDuration = SignedDuration::from_secs(30);
const RETRY_UNAVAILABLE: SignedDuration = SignedDuration::from_secs(2);
/// By then a namespace has its default ServiceAccount.
const SETTLED: SignedDuration = SignedDuration::from_secs(30);
/// The fleet's turns wait meanwhile.
const MOST_AT_ONCE: usize = 16;

/// A dry run that is due.
pub struct Trial {
    /// The namespace, and a digest of the containers.
    pub key: (String, String),
    pub version: Version,
    pub is_new_namespace: bool,
    /// Plain ones, of which one has to be accepted, and then real ones, of which none may be refused for the containers.
    pub pods: Vec<TrialPod>,
}

pub struct TrialPod {
    pub with: Value,
    pub without: Value,
    /// It is made from a workload's template.
    pub is_real: bool,
    /// Its containers inherit a restricted security context.
    pub is_restricted: bool,
}

fn injected(version: &[SidecarContainer]) -> Vec<&SidecarContainer> {
    version.iter().filter(|it| it.inject.is_some()).collect()
}

pub(super) struct Candidate<'a> {
    fleet: &'a Fleet,
    containers: Vec<&'a SidecarContainer>,
    pub digest: String,
}

impl<'a> Candidate<'a> {
    /// `None` if that version injects nothing.
    pub fn new(fleet: &'a Fleet, version: &'a [SidecarContainer]) -> Option<Self> {
        let containers = injected(version);
        (!containers.is_empty()).then(|| Self {
            fleet,
            digest: fingerprint(&json!(containers)),
            containers,
        })
    }

    pub fn outcome(&self, namespace: &str) -> Option<&'a TrialOutcome> {
        self.fleet.trials.get(&(namespace.into(), self.digest.clone())).map(|it| &it.outcome)
    }

    /// What keeps it from becoming the completed version. A namespace that never had the containers may refuse them, and
    /// then goes without. One that has them must not lose them to a typo.
    pub fn wait(&self) -> Option<Wait> {
        let Fleet { namespaces, upgrade, is_offline, .. } = self.fleet;
        let completed = injected(upgrade.status.completed.as_deref().unwrap_or_default());
        if *is_offline || completed == self.containers {
            return None;
        }
        let (mut wait, mut refusal, mut is_accepted) = (None, None, false);
        for namespace in namespaces.keys() {
            let trying = || {
                format!("trying the injected containers in namespace {namespace:?}, in a dry run")
            };
            match self.outcome(namespace) {
                None => wait = wait.or_else(|| Some(trying())),
                Some(TrialOutcome::Unavailable(why)) => wait = Some(format!("{}: {why}", trying())),
                Some(TrialOutcome::Accepted | TrialOutcome::AcceptedIfRestricted(_)) => {
                    is_accepted = true
                }
                Some(TrialOutcome::Refused(why)) => {
                    let why = format!(
                        "a pod with the injected containers would be refused in namespace {namespace:?}: {why}"
                    );
                    if !completed.is_empty()
                        && upgrade
                            .status
                            .withheld
                            .get(namespace)
                            .is_none_or(|it| it.unless_restricted)
                    {
                        return Some(Wait::Failed(why));
                    }
                    refusal.get_or_insert(why);
                }
            }
        }
        match (wait, refusal) {
            (Some(what), _) => Some(Wait::For(what)),
            _ if is_accepted => None,
            (None, Some(why)) => Some(Wait::Failed(why)),
            (None, None) => Some(Wait::For(
                "waiting for an enabled namespace in which to try the injected containers".into(),
            )),
        }
    }

    pub fn due(&self, clock: &Clock) -> Vec<Trial> {
        let is_due = |(name, namespace): &(&String, &Covered)| {
            self.fleet.trials.get(&((*name).clone(), self.digest.clone())).is_none_or(|tried| {
                let life = match tried.outcome {
                    TrialOutcome::Accepted | TrialOutcome::AcceptedIfRestricted(_) => GOOD_FOR,
                    TrialOutcome::Refused(_) => RETRY_REFUSED,
                    TrialOutcome::Unavailable(_) => RETRY_UNAVAILABLE,
                };
                tried.version != namespace.version || clock.elapsed(tried.at, life)
            })
        };
        let mut due = Vec::from_iter(self.fleet.namespaces.iter().filter(is_due));
        due.sort_by_key(|(name, _)| self.outcome(name).is_some());
        let trial = |(name, namespace): (&String, &Covered)| Trial {
            key: (name.clone(), self.digest.clone()),
            version: namespace.version,
            is_new_namespace: namespace
                .created
                .is_some_and(|at| clock.now.duration_since(at) < SETTLED),
            pods: self.pods(namespace),
        };
        due.into_iter().take(MOST_AT_ONCE).map(trial).collect()
    }

    fn pods(&self, namespace: &Covered) -> Vec<TrialPod> {
        let amounts = json!({"cpu": "100m", "memory": "128Mi"});
        let inherited = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
        let mut context =
            json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        json_patch::merge(&mut context, &inherited);
        let app = json!({"name": "pitstop-trial", "image": self.containers[0].image, "securityContext": context, "resources": {"requests": amounts, "limits": amounts}});
        let plain = [
            json!({"spec": {"containers": [app]}}),
            json!({"spec": {"containers": [app], "securityContext": inherited}}),
        ];
        let real =
            namespace.samples.iter().map(|it| self.pod(Value::clone(it.template.json()), true));
        plain.into_iter().map(|template| self.pod(template, false)).chain(real).flatten().collect()
    }

    fn pod(&self, mut template: Value, is_real: bool) -> Option<TrialPod> {
        // A mount may name a StatefulSet's claim, or a volume that only the real pods have.
        let injects = || self.containers.iter().filter_map(|it| it.inject.as_ref());
        let own_annotations = template["metadata"]["annotations"].clone();
        let spec = template.get_mut("spec").filter(|it| it.is_object())?;
        let own = items(&spec["containers"])
            .chain(items(&spec["initContainers"]))
            .flat_map(|it| items(&it["volumeMounts"]));
        let mounts = own
            .filter_map(|it| it["name"].as_str())
            .chain(injects().flat_map(|it| &it.volume_mounts).map(|it| &*it.name));
        let mut volumes = Vec::from_iter(items(&spec["volumes"]).cloned());
        for name in
            mounts.filter(|name| injects().flat_map(|it| &it.volumes).all(|it| it.name != *name))
        {
            if volumes.iter().all(|it| it["name"] != name) {
                volumes.push(json!({"name": name, "emptyDir": {}}));
            }
        }
        spec["volumes"] = volumes.into();
        let mut host = Host::new(spec);
        host.take(&self.containers).ok()?;

        let ((api_version, kind, _), meta) = (Resource::Sidecars.names(), &self.fleet.upgrade.meta);
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": meta.name, "uid": meta.uid, "controller": true});
        let metadata = json!({"generateName": "pitstop-trial-", "labels": {marks::IGNORE: "true"}, "ownerReferences": [owner]});
        let annotations = json!({"metadata": {"annotations": host.annotations(&own_annotations)}});
        let (is_restricted, spec) = (is_restricted(&host.spec), host.spec);
        json_patch::merge(
            &mut template,
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}),
        );
        let mut with = template.clone();
        with["spec"] = spec;
        json_patch::merge(&mut with, &annotations);
        Some(TrialPod { with, without: template, is_real, is_restricted })
    }
}

//! The policy or SidecarUpgrade that a command names.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use kube::Client;

use crate::{
    api::{Progress, Steering, WorkloadStatus},
    cluster::{self, ErrorKind, Reach, Reading},
    report::unlisted,
    rollout::{Plan, plan},
    snapshot::{Object, Resource, Snapshot},
    view::{Kind, Meta, Policy, Sidecar, Version, WorkloadKey},
};

#[derive(Clone)]
pub(super) enum Governor {
    Policy(Arc<Policy>),
    Sidecar(Arc<Sidecar>),
}

impl Governor {
    pub fn of(object: &Object) -> Option<Self> {
        match object {
            Object::Policy(policy) => Some(Self::Policy(policy.clone())),
            Object::Sidecar(upgrade) => Some(Self::Sidecar(upgrade.clone())),
            _ => None,
        }
    }

    /// With the workload, if `reference` names one.
    pub async fn find(
        client: &Client,
        namespace: &str,
        reference: &str,
    ) -> anyhow::Result<(Self, Option<WorkloadKey>)> {
        let (kind, name) = reference.split_once('/').unwrap_or(("", reference));
        if let Some(kind) = workload_kind(kind) {
            let key = WorkloadKey { namespace: namespace.into(), kind, name: name.into() };
            return Ok((Self::of_workload(client, &key).await?, Some(key)));
        }
        let (policy, sidecar) = ((Resource::Policies, namespace), (Resource::Sidecars, ""));
        let mut places = match &*kind.to_lowercase() {
            "" => vec![policy, sidecar],
            "upgradepolicy" | "upgradepolicies" => vec![policy],
            "sidecarupgrade" | "sidecarupgrades" => vec![sidecar],
            _ => {
                bail!(
                    "expected NAME, or KIND/NAME of a workload, an upgradepolicy or a sidecarupgrade, not {reference:?}"
                )
            }
        };
        // The name becomes part of a URL.
        if !crate::view::is_object_name(name) {
            places.clear();
        }
        for (resource, namespace) in places {
            match cluster::get(client, resource, namespace, name).await {
                Ok(None) => {}
                Err(error)
                    if ErrorKind::of(&error) == ErrorKind::Forbidden
                        && (resource, kind) == (Resource::Sidecars, "") => {}
                found => {
                    let found = found?.as_ref().and_then(Self::of);
                    return Ok((found.context("the object is unreadable")?, None));
                }
            }
        }
        bail!("{reference:?} is no UpgradePolicy in namespace {namespace:?}, and no SidecarUpgrade")
    }

    async fn of_workload(client: &Client, key: &WorkloadKey) -> anyhow::Result<Self> {
        let WorkloadKey { namespace, kind, name } = key;
        ensure!(crate::view::is_object_name(name), "{name:?} is not the name of a workload");
        let workload = cluster::get(client, Resource::Workloads(*kind), namespace, name).await?;
        let mut snapshot = Snapshot::default();
        snapshot.insert(
            workload.with_context(|| format!("there is no {key} in namespace {namespace:?}"))?,
        );
        cluster::list(client, Resource::Policies, namespace, "")
            .await?
            .into_iter()
            .for_each(|it| snapshot.insert(it));
        let policy = snapshot.policies(key).into_iter().next();
        policy
            .map(Self::Policy)
            .with_context(|| format!("no policy covers {key} in namespace {namespace:?}"))
    }

    /// With an entry, planned here, for each workload that its status has no room for.
    pub async fn with_every_workload(self, client: &Client) -> kube::Result<Self> {
        let mut policy = match self {
            Self::Policy(policy) if policy.status.unlisted > 0 => Arc::unwrap_or_clone(policy),
            whole => return Ok(whole),
        };
        let snapshot = Reading::of(client, &policy.meta.namespace, Reach::Policies).await?.snapshot;
        for key in unlisted(&policy, &snapshot) {
            let Some(rollout) = snapshot.rollout(&key) else { continue };
            let Plan { basis, report, .. } = plan(&rollout, Timestamp::now());
            policy.status.workloads.push(WorkloadStatus {
                kind: key.kind.short_name().into(),
                name: key.name,
                observed_generation: basis.generation,
                progress: report.progress,
                ..WorkloadStatus::default()
            });
        }
        Ok(Self::Policy(policy.into()))
    }

    /// Its present version, unless more than its status has changed. That of a large policy changes all the time.
    pub async fn latest_version(&self, client: &Client) -> kube::Result<Option<Version>> {
        let (resource, meta) = self.identity();
        let latest = cluster::get(client, resource, &meta.namespace, &meta.name).await?;
        Ok(latest.as_ref().and_then(Self::of).and_then(|latest| {
            let (_, now) = latest.identity();
            let is_same = (&now.uid, now.generation) == (&meta.uid, meta.generation)
                && latest.steering() == self.steering();
            is_same.then_some(now.version)
        }))
    }

    pub fn identity(&self) -> (Resource, &Meta) {
        match self {
            Self::Policy(policy) => (Resource::Policies, &policy.meta),
            Self::Sidecar(upgrade) => (Resource::Sidecars, &upgrade.meta),
        }
    }

    pub fn steering(&self) -> &Steering {
        match self {
            Self::Policy(policy) => &policy.steering,
            Self::Sidecar(upgrade) => &upgrade.steering,
        }
    }

    /// The kind, the name and the reported progress of each rollout that it governs.
    pub fn rollouts(&self) -> Vec<(&str, &str, &Progress)> {
        match self {
            Self::Policy(policy) => {
                let governed =
                    policy.status.workloads.iter().filter(|it| it.progress.phase.is_some());
                governed.map(|it| (&*it.kind, &*it.name, &it.progress)).collect()
            }
            Self::Sidecar(upgrade) => {
                vec![(Sidecar::KIND, &upgrade.meta.name, &upgrade.status.progress)]
            }
        }
    }

    /// Whether its status is about its own spec and those of its workloads, as the snapshot has them.
    pub fn describes(&self, snapshot: &Snapshot) -> bool {
        match self {
            Self::Sidecar(upgrade) => {
                upgrade.status.observed_generation == Some(upgrade.meta.generation)
            }
            Self::Policy(policy) => {
                let covered = snapshot.covered_by(policy);
                let is_shown = |key| {
                    let entry =
                        snapshot.workload(key).and_then(|workload| policy.status_of(workload));
                    // A paused Deployment's new template gets no revision until it is resumed.
                    let is_paused = snapshot.workload(key).is_some_and(|workload| workload.paused);
                    entry.is_some_and(|it| {
                        it.progress.revision.is_some() || !it.progress.is_moving() || is_paused
                    })
                };
                // A long list may leave out one that another policy governs.
                let is_left_out = |key| {
                    policy.status.unlisted > 0
                        && snapshot
                            .policies(key)
                            .first()
                            .is_some_and(|it| it.meta.uid != policy.meta.uid)
                };
                // With no entries its own phase says why, as for a namespace that is not enabled.
                let stands_alone =
                    policy.status.workloads.is_empty() && policy.status.progress.phase.is_some();
                policy.status.observed_generation == Some(policy.meta.generation)
                    && (stands_alone || covered.iter().all(|key| is_left_out(key) || is_shown(key)))
            }
        }
    }

    /// Whether the status is up to date for the workloads that are picked by their kind and name.
    pub async fn is_current(
        &self,
        client: &Client,
        is_picked: impl Fn(&str, &str) -> bool,
    ) -> kube::Result<bool> {
        let mut snapshot = Snapshot::default();
        if let Self::Policy(policy) = self {
            for kind in policy.target_kind().map_or(Kind::NATIVE.to_vec(), |kind| vec![kind]) {
                let workloads =
                    cluster::list(client, Resource::Workloads(kind), &policy.meta.namespace, "");
                let picked = workloads
                    .await?
                    .into_iter()
                    .filter(|it| is_picked(kind.short_name(), &it.meta().name));
                picked.for_each(|it| snapshot.insert(it));
            }
            if policy.status.unlisted > 0 {
                let policies =
                    cluster::list(client, Resource::Policies, &policy.meta.namespace, "");
                policies.await?.into_iter().for_each(|it| snapshot.insert(it));
            }
        }
        Ok(self.describes(&snapshot))
    }
}

/// In any of the ways that kubectl takes.
fn workload_kind(text: &str) -> Option<Kind> {
    let text = text.to_lowercase();
    let word = match text.split('.').next()? {
        "deploy" => "deployment",
        "sts" => "statefulset",
        "ds" => "daemonset",
        word => word,
    };
    let mut kinds = Kind::NATIVE.into_iter().chain(Kind::custom().filter(|it| it.owns_pods()));
    kinds.find(|kind| kind.short_name().eq_ignore_ascii_case(word) || kind.plural() == word)
}

use std::sync::{Arc, OnceLock};

use super::{balancers::Balancers, config_maps::ConfigMaps};
use crate::{
    api::{
        ChangeRule, DrivenBy, Hooks, LedgerSpec, SidecarContainer, Stage, Steering, Trigger, marks,
    },
    strategy,
    template::{Features, Template},
    view::{Gate, Kind, Ledger, OwnStrategy, Pod, Policy, Revision, Sidecar, Workload},
};

static NO_HOOKS: Hooks = Hooks { before_drain: None, before_stop: None, after_ready: None };

/// A workload with everything about it but its pods, so that a review can afford to look it up.
#[derive(Clone, Debug)]
pub struct WorkloadContext {
    pub workload: Arc<Workload>,
    /// Absent when none is in force, and Pitstop only has to let go.
    pub policy: Option<Arc<Policy>>,
    pub revisions: Vec<Arc<Revision>>,
    /// The workload's template among those.
    pub(super) applied: Option<Arc<Revision>>,
    /// The digest of that template, made when it is first needed.
    pub(super) digest: OnceLock<String>,
    /// The last completed revision as the ledger has kept it, in case its ControllerRevision is gone.
    pub(super) pruned: OnceLock<Option<Arc<Revision>>>,
    pub ledger: Option<Arc<Ledger>>,
    /// Until it has a ledger: what a held workload of its name, deleted without its pods, had come to.
    pub(super) inherited: Option<Arc<LedgerSpec>>,
    /// The SidecarUpgrades that cover its namespace.
    pub sidecars: Vec<Arc<Sidecar>>,
    /// Those that may send to its pods.
    pub balancers: Balancers,
    /// The namespace's, if its pods have or get copies, and this is Pitstop's own server.
    pub config_maps: Option<ConfigMaps>,
    /// The webhooks are called for this workload.
    pub enabled: bool,
    pub features: Features,
}

impl WorkloadContext {
    /// The revision of the workload's template, once its controller has made one.
    pub fn applied(&self) -> Option<&Revision> {
        self.applied.as_deref()
    }

    /// Where the pods are going: to that, or after an abort back to the last completed one.
    pub fn target(&self) -> Option<&Revision> {
        let home =
            self.aborted().and_then(|_| self.revision(self.stored()?.versions.completed.as_ref()?));
        home.map(Arc::as_ref).or(self.applied())
    }

    /// Why the workload's template was given up, if it was.
    pub fn aborted(&self) -> Option<&str> {
        let steering = &self.policy.as_ref()?.steering;
        strategy::aborted(self.stored()?.versions.stage.as_ref()?, self, steering)
    }

    /// Going to the template is a rollback, by the policy's window.
    pub fn is_in_rollback_window(&self) -> bool {
        let Some(((policy, ledger), applied)) =
            self.policy.as_ref().zip(self.stored()).zip(self.applied())
        else {
            return false;
        };
        policy.spec.rollback_window.covers(&ledger.versions.earlier, &applied.id)
    }

    /// What the pods are to run.
    pub fn target_template(&self) -> &Template {
        self.target().map_or(&self.workload.template, |target| &target.template)
    }

    pub fn add_revision(&mut self, revision: Arc<Revision>) {
        self.revisions.push(revision);
        self.applied = Self::find_target(&self.workload, &self.revisions).cloned();
    }

    /// A template keeps its tree once that has been needed. After this, those trees go when the context does.
    pub fn copy_templates(&mut self) {
        Arc::make_mut(&mut self.workload).template.compact();
        self.revisions.iter_mut().for_each(|it| Arc::make_mut(it).template.compact());
        self.applied = Self::find_target(&self.workload, &self.revisions).cloned();
    }

    pub(super) fn find_target<'a>(
        workload: &Workload,
        revisions: &'a [Arc<Revision>],
    ) -> Option<&'a Arc<Revision>> {
        let revisions = || revisions.iter();
        let equal = revisions().filter(|revision| revision.template == workload.template);
        let named = |revision: &Revision| workload.update_revision.as_ref() == Some(&revision.id);
        match workload.kind {
            Kind::Deployment => equal.min_by_key(|set| (set.meta.created, &set.meta.name)),
            Kind::DaemonSet => equal.max_by_key(|revision| revision.number),
            // A newer Kubernetes may have added defaults to the template, and still keep the revision.
            Kind::StatefulSet | Kind::Custom(_) => equal
                .max_by_key(|revision| (named(revision), revision.number))
                .or_else(|| revisions().find(|revision| workload.is_observed() && named(revision))),
        }
    }

    pub fn revision(&self, id: &str) -> Option<&Arc<Revision>> {
        let stored = self.revisions.iter().find(|revision| revision.id == id);
        stored.or_else(|| self.pruned().filter(|revision| revision.id == id))
    }

    /// Only a Deployment's pods need the revision's object to go back to it.
    fn pruned(&self) -> Option<&Arc<Revision>> {
        let from_ledger = || {
            let ledger = self.stored().filter(|_| self.workload.kind != Kind::Deployment)?;
            let id = ledger.versions.completed.clone()?;
            let template = ledger.templates.get(&id)?.clone().into();
            Some(Arc::new(Revision { id, template, ..Revision::default() }))
        };
        self.pruned.get_or_init(from_ledger).as_ref()
    }

    pub fn template(&self, id: &str) -> Option<Template> {
        let kept = || self.stored()?.templates.get(id).cloned().map(Template::from);
        self.revision(id).map(|revision| revision.template.clone()).or_else(kept)
    }

    /// The revision that the pod's controller takes it for.
    pub fn known_as<'a>(&'a self, pod: &'a Pod) -> Option<&'a str> {
        let mut sets = self.revisions.iter();
        match self.workload.kind {
            Kind::Deployment => sets.find(|set| pod.meta.is_owned_by(&set.meta)).map(|it| &*it.id),
            _ => pod.meta.label(marks::REVISION_HASH),
        }
    }

    /// The revision that the pod's spec follows.
    pub fn revision_of<'a>(&'a self, pod: &'a Pod) -> Option<&'a str> {
        if pod.is_in_flight() { pod.record.as_ref().map(|it| &*it.to) } else { self.known_as(pod) }
    }

    /// What a pod's successor has in common with it: the ordinal or the node.
    pub fn slot(&self, pod: &Pod) -> Option<String> {
        match self.workload.kind {
            Kind::Deployment | Kind::Custom(_) => None,
            Kind::StatefulSet => pod.ordinal().map(|ordinal| ordinal.to_string()),
            Kind::DaemonSet => pod.node.as_deref().map(Into::into),
        }
    }

    /// What a SidecarUpgrade sets on one of the pod's containers, which the template then has no say in.
    pub fn claim(&self, pod: &Pod, container: &str) -> Option<&SidecarContainer> {
        let selecting = self.sidecars.iter().filter(|upgrade| upgrade.selects(pod));
        selecting.flat_map(|upgrade| upgrade.containers()).find(|it| it.name == container)
    }

    /// The names of the containers that SidecarUpgrades add to its new pods.
    pub fn injected(&self) -> Vec<&str> {
        let labels = &self.workload.pod_labels;
        let containers = self
            .sidecars
            .iter()
            .flat_map(|it| it.injected(&it.spec.containers, &self.sidecars, labels, true));
        containers.map(|it| &*it.name).collect()
    }

    /// How many of the pods that seem to serve their controller does not count as Ready. Either watch may be late.
    pub fn losses_beyond(&self, pods: &[Arc<Pod>]) -> usize {
        let serving = pods
            .iter()
            .filter(|it| it.is_live() && it.is_really_ready() && it.gate != Gate::Closed)
            .count();
        let Workload { kind, replicas, counts, observed_generation, .. } = &*self.workload;
        match kind {
            // A manifest has no status.
            _ if *observed_generation == 0 => 0,
            Kind::Deployment => serving
                .saturating_sub(self.revisions.iter().filter_map(|it| Some(it.set?.ready)).sum()),
            _ => serving.min(*replicas).saturating_sub(counts.ready),
        }
    }

    /// How many pods their controller counts that are not Ready, and that the watch has yet to show at all.
    pub fn unready_beyond(&self, pods: &[Arc<Pod>]) -> usize {
        let sets = || self.revisions.iter().filter_map(|it| it.set);
        let (counted, ready): (usize, usize) = match self.workload.kind {
            Kind::Deployment => {
                (sets().map(|it| it.counted).sum(), sets().map(|it| it.ready).sum())
            }
            _ => (self.workload.counts.replicas, self.workload.counts.ready),
        };
        counted.saturating_sub(ready.max(pods.len()))
    }

    pub fn stored(&self) -> Option<&LedgerSpec> {
        self.ledger.as_ref().map(|ledger| &ledger.spec).or(self.inherited.as_deref())
    }

    pub fn stored_driven_by(&self) -> DrivenBy {
        self.stored().map_or(DrivenBy::Nobody, |ledger| ledger.driven_by)
    }

    pub fn rules(&self) -> &[ChangeRule] {
        self.policy.as_ref().map_or(&[], |policy| &policy.spec.change_rules)
    }

    /// With one replica, a restart stops the old version before the new one starts, just as `Recreate` asks.
    pub fn is_lone_recreate(&self) -> bool {
        let Workload { kind, strategy, replicas, unknown, .. } = &*self.workload;
        (*kind, *strategy, *replicas) == (Kind::Deployment, OwnStrategy::Recreate, 1)
            && unknown.is_none()
    }

    /// No change to it goes pod by pod.
    pub fn rolls_whole(&self) -> bool {
        self.workload.strategy == OwnStrategy::Recreate
            && !(self.is_lone_recreate() && self.features.rights.create_replica_sets)
    }

    pub fn is_manual(&self) -> bool {
        let on_delete = self.workload.strategy == OwnStrategy::OnDelete;
        let trigger = self.policy.as_ref().and_then(|policy| policy.spec.trigger);
        trigger.map_or(on_delete, |trigger| trigger == Trigger::Manual)
    }

    /// The stored stage, if it is about the current template.
    pub fn stage(&self) -> Option<&Stage> {
        let none = Steering::default();
        let steering = self.policy.as_ref().map_or(&none, |policy| &policy.steering);
        self.stored()?
            .versions
            .stage
            .as_ref()
            .filter(|stage| strategy::is_about(stage, self, steering))
    }

    /// What `pause` and `promote` call the current rollout.
    pub fn rollout_name(&self) -> Option<String> {
        let Workload { kind, meta, template, .. } = &*self.workload;
        match kind {
            Kind::Custom(_) => Some(format!("{}-{}", meta.name, template.fingerprint())),
            _ => self.stage().map(|stage| stage.name.clone()),
        }
    }

    pub fn hooks(&self) -> &Hooks {
        self.policy.as_ref().map_or(&NO_HOOKS, |policy| &policy.spec.hooks)
    }

    pub fn runs_before_stop(&self) -> bool {
        self.hooks().before_stop.is_some() && !self.is_manual()
    }

    /// For messages, such as `UpgradePolicy "web"`.
    pub fn governor(&self) -> String {
        match &self.policy {
            Some(policy) => format!("UpgradePolicy {:?}", policy.meta.name),
            None => "a policy that no longer applies".into(),
        }
    }
}

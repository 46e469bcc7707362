//! Writes as data, so that the driver, the webhooks and the simulation act on the same decisions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;

use crate::{
    api::{Check, LedgerSpec, marks},
    change::{Change, Entries, Images, ReloadTarget, runs::Run},
    inject::Addition,
    snapshot::{Object, Purpose, WorkloadContext},
    template::{ResourceKey, Template},
    view::{
        ActionState, Copies, DisruptionBudget, Gate, Ledger, Meta, Owner, PartitionHold, Pod,
        PodCall, Record, Revision, Turn, Version, Workload,
    },
};

/// What a driver is to do about a plan.
#[derive(Clone, Debug, Default)]
pub struct Work {
    pub writes: Vec<Write>,
    /// The one to send instead, if those have to wait for other rollouts.
    pub meanwhile: Option<Write>,
    pub questions: Vec<Question>,
    pub asks: Vec<Ask>,
    /// When to plan again, if nothing changes before.
    pub wake_at: Option<Timestamp>,
}

/// A call whose reply a later plan gets.
#[derive(Clone, Debug)]
pub struct Ask {
    pub pod: Arc<Pod>,
    pub purpose: Purpose,
    pub call: PodCall,
}

#[derive(Clone, Debug)]
pub enum Write {
    /// Holds only if the ledger is still `stored`.
    Ledger {
        workload: Arc<Workload>,
        stored: Option<Arc<Ledger>>,
        spec: Box<LedgerSpec>,
        /// Sent first.
        nudge: Option<Nudge>,
    },
    /// Holds only if the ledger is unchanged.
    DropLedger(Arc<Ledger>),
    /// Holds only if the pod is unchanged.
    Pod(Arc<Pod>, Box<PodWrite>),
    /// Sizes a ReplicaSet, and opens or closes it. Holds only if its spec is unchanged, and to open it, its status too.
    Scale { workload: Arc<Workload>, set: Arc<Revision>, size: usize, open: bool },
    /// Creates the ReplicaSet of a Deployment's template, with no pods. Holds only if the template is unchanged.
    CreateSet(Arc<Workload>),
    /// Has a Deployment's tools report the failure that it names, as if the progress deadline had run out.
    ReportFailure(Arc<Workload>, String),
    /// Restarts a Deployment's progress deadline.
    ReportProgress(Arc<Workload>),
    /// Holds only if the custom workload is unchanged.
    Partition(Arc<Workload>, PartitionEdit),
    /// Sets or removes the mark that keeps a hold through an outage.
    Held(Object, bool),
    /// Takes disruptions from a PodDisruptionBudget, and sets or removes reservations by pod name. Holds only if
    /// the budget is unchanged.
    Reserve {
        budget: Arc<DisruptionBudget>,
        taken: u32,
        entries: BTreeMap<String, Option<Timestamp>>,
    },
    /// Creates a puller on the pod's node. A pod with no name stands for one that is yet to be created. Holds only if none of that name exists.
    Pull { pod: Arc<Pod>, name: String, rollout: Owner, images: Images, secrets: Vec<String> },
    /// Keeps what the ConfigMap `source` holds under `name`. Holds only if that still has the digest.
    Keep { workload: Arc<Workload>, source: String, name: String, digest: String },
    /// Holds only if that ConfigMap is unchanged.
    DropKept(Box<Meta>),
    /// Has the API server make a pod of each template in a dry run, and merges what that shows into the ledger.
    Preview {
        ledger: Arc<Ledger>,
        /// A pod of `old`. It shows what the controller adds to a template.
        like: Arc<Pod>,
        /// A revision, with its template.
        old: (String, Template),
        target: Arc<Revision>,
        /// What goes in place between the two.
        change: Box<Change>,
    },
}

impl Write {
    pub(super) fn ledger(
        context: &WorkloadContext,
        spec: LedgerSpec,

        nudge: Option<Nudge>,
    ) -> Self {
        let (workload, stored) = (context.workload.clone(), context.ledger.clone());
        Self::Ledger { workload, stored, spec: spec.into(), nudge }
    }

    /// What is to be started once this write is stored.
    pub fn action(&self) -> Option<Ask> {
        let Self::Pod(pod, write) = self else { return None };
        let PodWrite::Act { call, started } = &**write else { return None };
        let ActionState::Running { since, .. } = started.before_drain else { return None };
        Some(Ask { pod: pod.clone(), purpose: Purpose::Action(since), call: call.clone() })
    }

    /// What is written instead if the pod fails the call that this one starts with.
    pub fn after_failed_call(&self) -> Option<Self> {
        let Self::Pod(pod, write) = self else { return None };
        let PodWrite::ReloadConfig { failed, .. } = &**write else { return None };
        Some(PodWrite::Edit(*failed.clone()).to(pod))
    }

    /// What a refusal of this write is remembered under, for the next plan. Its success lifts one.
    pub fn refusal_key(&self) -> Option<String> {
        match self {
            Self::Pod(pod, write) if matches!(**write, PodWrite::Hook { .. }) => {
                Some(hook_refusal_key(pod))
            }
            Self::Pod(pod, write) if write.tries_the_change() => Some(pod.meta.uid.clone()),
            Self::Pull { name, .. } => Some(name.clone()),
            Self::Keep { .. } => Some(KEEP_REFUSAL_KEY.into()),
            _ => None,
        }
    }
}

pub(super) const KEEP_REFUSAL_KEY: &str = "config/keep";

/// What a failed call to a hook is remembered under.
pub(super) fn hook_refusal_key(pod: &Pod) -> String {
    format!("hook/{}", pod.meta.uid)
}

/// What a custom workload's partition and its annotation should be. `None` removes.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionEdit {
    pub partition: Option<IntOrString>,
    pub hold: Option<PartitionHold>,
}

/// An object to touch, by name, so that a controller in back-off looks again.
#[derive(Clone, Debug)]
pub enum Nudge {
    Pod(String),
    ReplicaSet(String),
}

#[derive(Clone, Debug)]
pub enum PodWrite {
    /// Sets Pitstop's conditions, if a dry run of the edit passes.
    Mark {
        turn: Option<Turn>,
        gate: Option<SetGate>,
        dry_run: Option<PodEdit>,
    },
    Edit(PodEdit),
    Resize(Vec<ResourceEdit>),
    Rerun(Run),
    /// Calls the pod, and on a success stores its turn as `passed`.
    Hook {
        call: PodCall,
        passed: Turn,
    },
    /// Stores the turn, which says that the action runs, and only then starts it.
    Act {
        call: PodCall,
        started: Turn,
    },
    /// Sends the request, then notes that on the pod.
    Reload(ReloadTarget, PodEdit),
    /// Has the pod read its files again. On a success its change begins, and otherwise it notes the failure.
    ReloadConfig {
        call: PodCall,
        begun: PodEdit,
        failed: Box<PodEdit>,
    },
    /// Deletes the pod in its turn, unless a dry run shows that one of `successor` could not be created.
    Replace {
        successor: Option<Template>,
        why: String,
    },
    Delete,
    /// Has the kubelet end the pod. Unlike after a delete, its controller makes no other until it has ended.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SetGate {
    Open,
    Close,
    /// Also says that the pod is not Ready, for a change that follows at once. The kubelet would otherwise spend a
    /// sync on that, and take the change up a second later.
    CloseUnready,
}

/// Continues if a step is done. Otherwise it breaks, with the write that the step takes, or with none while it waits.
pub type Next = std::ops::ControlFlow<Option<PodWrite>>;

impl PodWrite {
    pub(super) fn to(self, pod: &Arc<Pod>) -> Write {
        Write::Pod(pod.clone(), self.into())
    }

    pub fn set_gate(gate: SetGate) -> Self {
        Self::Mark { turn: None, gate: Some(gate), dry_run: None }
    }

    pub fn set_turn(turn: Turn) -> Self {
        Self::Mark { turn: Some(turn), gate: None, dry_run: None }
    }

    pub fn open_gate() -> Self {
        Self::set_gate(SetGate::Open)
    }

    /// Ends whatever turn the pod is in and puts it back in service, if it needs that.
    pub fn reopening(pod: &Pod) -> Option<Self> {
        let turn = pod.open_turn().map(|turn| Turn { open: false, ..turn.clone() });
        let gate = matches!(pod.gate, Gate::Unset | Gate::Closed).then_some(SetGate::Open);
        let is_needed = pod.is_live() && (turn.is_some() || gate.is_some());
        is_needed.then_some(Self::Mark { turn, gate, dry_run: None })
    }

    /// For a pod in flight whose change will not be finished. Its set would start the old version beside the new.
    pub fn removal(pod: &Pod, delete: Self) -> Option<Self> {
        match pod.record.as_ref() {
            Some(record) if record.runs_alone => (!pod.has_deadline).then_some(Self::Stop),
            _ => Some(delete),
        }
    }

    /// The edit of a running pod that it makes, if all goes well.
    pub fn edit(&self) -> Option<&PodEdit> {
        match self {
            Self::Edit(edit) | Self::Reload(_, edit) | Self::ReloadConfig { begun: edit, .. } => {
                Some(edit)
            }
            _ => None,
        }
    }

    /// It changes how many pods a ReplicaSet has.
    pub fn moves_or_removes(&self) -> bool {
        matches!(
            self,
            Self::Replace { .. }
                | Self::Delete
                | Self::Stop
                | Self::Edit(PodEdit { owner: Some(_), .. })
        )
    }

    pub fn ends_the_turn(&self) -> bool {
        matches!(self, Self::Mark { turn: Some(turn), .. } if !turn.open)
    }

    /// A refusal of this write is a refusal of the upgrade.
    pub fn tries_the_change(&self) -> bool {
        !matches!(self, Self::Mark { dry_run: None, .. })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodEdit {
    pub labels: Entries,
    pub annotations: Entries,
    pub record: Option<Record>,
    pub copies: Option<Copies>,
    /// These go first, and the pod is edited only once all are stored.
    pub copy_writes: Vec<CopyWrite>,
    /// By container.
    pub images: BTreeMap<String, String>,
    /// On a running pod these go through `pods/resize`, apart from the rest.
    pub resources: Vec<ResourceEdit>,
    /// The ReplicaSet that takes the pod over.
    pub owner: Option<Owner>,
    pub add_gate: bool,
    /// Only for a pod that is being created. Of two that set the same, the later one counts.
    pub settings: Vec<SettingEdit>,
    /// Only for a pod that is being created: values to add, by JSON pointer. They come first.
    pub fields: Vec<(String, Value)>,
    /// Only for a pod that is being created. They come last, since they move the entries of their lists.
    pub additions: Vec<Addition>,
}

/// Writes one of a pod's own ConfigMaps.
#[derive(Clone, Debug, PartialEq)]
pub enum CopyWrite {
    /// Holds only if there is none of that name.
    Create { name: String, content: Content },
    /// Holds only if it is at that version.
    Replace { name: String, version: Version, content: Content },
    /// Leaves its other keys alone. With a version, it holds only at that one.
    Merge { name: String, version: Option<Version>, values: Entries },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Values(BTreeMap<String, String>),
    /// That of the first of these ConfigMaps that exists.
    Of(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum SettingEdit {
    Command { container: String, command: Vec<String> },
    Args { container: String, args: Vec<String> },
    Env { container: String, name: String, variable: Value },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceEdit {
    pub container: String,
    pub key: ResourceKey,
    /// As the template spells it; `None` removes it.
    pub amount: Option<Value>,
}

impl SettingEdit {
    /// The container, and the field or variable that it sets.
    fn subject(&self) -> (&str, &str, &str) {
        match self {
            Self::Command { container, .. } => (container, "command", ""),
            Self::Args { container, .. } => (container, "args", ""),
            Self::Env { container, name, .. } => (container, "env", name),
        }
    }
}

impl PodEdit {
    /// The settings that count, by container. Each has the place of the first one that set the same.
    pub fn last_settings(&self) -> BTreeMap<&str, Vec<&SettingEdit>> {
        let mut last = BTreeMap::new();
        for edit in &self.settings {
            last.insert(edit.subject(), edit);
        }
        let mut by_container = BTreeMap::<_, Vec<_>>::new();
        for edit in self.settings.iter().filter_map(|it| last.remove(&it.subject())) {
            by_container.entry(edit.subject().0).or_default().push(edit);
        }
        by_container
    }

    pub fn label(&mut self, key: &str, value: Option<&str>) {
        self.labels.insert(key.into(), value.map(Into::into));
    }

    /// With the record and the mark of the copies among them.
    pub fn all_annotations(&self) -> Entries {
        let record = self.record.as_ref().map(|it| (marks::RECORD, serde_json::to_string(it)));
        let copies = self.copies.as_ref().map(|it| (marks::COPIES, serde_json::to_string(it)));
        let marks = record
            .into_iter()
            .chain(copies)
            .filter_map(|(key, json)| Some((key.into(), Some(json.ok()?))));
        self.annotations.clone().into_iter().chain(marks).collect()
    }
}

/// A check that is due.
#[derive(Clone, Debug)]
pub struct Question {
    /// Its query has the variables filled in.
    pub check: Check,
    pub facts: CheckFacts,
    pub about: String,
    pub at: Timestamp,
}

/// What an HTTP provider is sent.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckFacts {
    pub check: String,
    pub kind: String,
    pub workload: String,
    pub namespaces: BTreeSet<String>,
    pub revision: String,
    pub step: u32,
    pub upgraded: BTreeSet<String>,
    pub baseline: BTreeSet<String>,
    pub window_seconds: i64,
}

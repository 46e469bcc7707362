//! What must hold, judged from the stored state and from what the user has asked for. None of it uses the
//! engine's arithmetic. docs/contributing.md lists the allowances.

mod aborts;
mod asked;
mod budget;
mod holds;
mod hooks;
mod order;
mod pods;
mod progress;
mod release;
mod rest;
mod stand_ins;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::Timestamp;

use self::{
    aborts::Abort,
    asked::{Asked, History, Subject},
    hooks::Debt,
    progress::Progress,
};
use super::{replica::Planned, user::Feature, world::World};
use crate::{
    api::{DrivenBy, LedgerSpec, SidecarStatus},
    snapshot::Object,
    view::{Gate, Ledger, Pod, Version},
};

#[derive(Default)]
pub struct Books {
    /// By pod UID, the images that the kubelet would back off from.
    restarted_on: BTreeSet<(String, String)>,
    pub gates_pods: bool,
    pub pre_pulls: bool,
    /// Pods get a second container, which a SidecarUpgrade manages.
    pub has_proxy: bool,
    pub feature: Feature,
    /// By pod UID, its version when `app` last started.
    pub started_on: BTreeMap<String, String>,
    /// What scaling, evictions and replacements have asked for.
    pub may_create: usize,
    pub may_delete: usize,
    /// The generations that brought a new template.
    pub releases: Vec<i64>,
    /// How often each check had something to judge.
    pub evaluated: BTreeMap<Check, u64>,
    /// The user aborts and retries releases.
    pub has_aborts: bool,
    /// The UIDs of the pods that were up when a turn stopped them, until it ends.
    stopped: BTreeSet<String>,
    /// The size when it was last noted.
    wanted: usize,
    /// A script's targets for which a plan has said that pods are replaced.
    said_to_replace: BTreeSet<String>,

    aborts: BTreeMap<Subject, Abort>,
    history: History,
    progress: BTreeMap<Subject, Progress>,
    /// By pod UID, container and whether a fleet did it, the release or generation for which its image was last patched.
    pub patched_for: BTreeMap<(String, usize, bool), i64>,

    /// By pod UID, its version just before someone else last took it down, and when that was.
    lost: BTreeMap<String, (Version, Timestamp)>,
    /// By pod UID, the hook that it has yet to pass.
    debts: BTreeMap<String, Debt>,
    /// The UIDs of the pods that were created after the first release, and of those that a ledger has listed as stand-ins.
    added: BTreeSet<String>,
    stand_ins: BTreeSet<String>,
    /// When the size last changed, or a pod went down past the PodDisruptionBudget.
    disturbed: Timestamp,
    /// By pod name, when it was reserved in the PodDisruptionBudget, whatever the renewals.
    pub reserved: BTreeMap<String, Timestamp>,
    /// When the PodDisruptionBudget's controller first counted after it must have seen that.
    recounted: Option<Timestamp>,
}

/// Each counts only where it could have failed: the holds, for one, only under a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Current,
    Abort,
    Budget,
    FleetBudget,
    DisruptionBudget,
    HoldOnTurn,
    HoldOnPatch,
    HoldOnNewPod,
    HoldOnDelete,
    HoldOnCompletion,
    ProxyOfNewPod,
    Priority,
    Ordinal,
    Domain,
    OneDomainDown,
    OneGroupDown,
    OneVersion,
    BeforeStop,
    AfterReady,
    Creation,
    Deletion,
    Restart,
    Rerun,
    StandIn,
    TurnOnDeadNode,
}

impl Check {
    pub const COUNT: usize = Self::TurnOnDeadNode as usize + 1;
}

/// Taking requests, on the image of its spec.
fn is_up(pod: &Pod) -> bool {
    pod.is_live()
        && pod.ready
        && pod.gate != Gate::Closed
        && pod.long_running_containers().all(|it| it.state.image == it.image)
}

/// Lazy, because only a replay prints it.
pub fn describe(pod: &Pod) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let (images, owner) = (
            Vec::from_iter(pod.containers.iter().map(|it| (&it.image, &it.state.image))),
            pod.meta.owner.as_ref().map(|owner| &owner.name),
        );
        let turn = pod.turn.as_ref().map(|turn| (turn.open, turn.serial, &turn.revision));
        let labels: Vec<_> = pod.meta.labels.values().collect();
        let (name, live, gate, ready) = (&pod.meta.name, pod.is_live(), pod.gate, pod.ready);
        let node = pod.node.as_deref().unwrap_or_default();
        write!(
            f,
            "{name} {images:?} live={live} ready={ready} gate={gate:?} turn={turn:?} {owner:?} {node} {labels:?}"
        )
    })
}

/// What the model calls, each just before it stores the change.
impl World {
    pub fn disturb(&mut self) {
        (self.books.disturbed, self.books.recounted) = (self.now, None);
    }

    pub fn note_budget_count(&mut self) {
        if self.books.disturbed + self.controllers_lag() < self.now {
            self.books.recounted.get_or_insert(self.now);
        }
    }

    /// Someone other than Pitstop takes the pod down.
    pub fn note_loss(&mut self, pod: &Pod) {
        let stored = self.pod(&pod.meta.name).map_or(pod.meta.version, |it| it.meta.version);
        self.books.lost.insert(pod.meta.uid.clone(), (stored, self.now));
    }

    pub fn note_change(&mut self, object: &Object) {
        let is_others =
            matches!(object, Object::Ledger(it) if it.spec.workload.name != self.key.name);
        if !self.checks(object.meta()) || is_others {
            return;
        }
        self.note_abort(object);
        match object {
            Object::Policy(policy) => {
                self.note_promotions(Subject::Workload, &policy.steering, &policy.spec.steps)
            }
            Object::Sidecar(upgrade) => {
                self.note_promotions(Subject::Fleet, &upgrade.steering, &upgrade.spec.steps)
            }
            Object::Revision(set) => self.note_set_size(set),
            Object::Pod(pod) if pod.pulls_for.is_none() => self.note_readiness(pod),
            _ => {}
        }
    }

    pub fn note_ledger(&mut self, before: Option<&Ledger>, after: &LedgerSpec, planned: &Planned) {
        self.note_stand_ins(after, planned);
        if planned.upgrade.is_some() {
            return;
        }
        self.check_order_of_stand_ins(after, planned);
        let mut asked = Asked::of(planned);
        asked.stand_ins.extend(after.sets.stand_ins.keys().cloned());
        self.forgive(&asked, after.driven_by == DrivenBy::Pitstop);
        if after.versions.target.is_none() {
            return;
        }
        self.check_progress(&asked, planned, after.versions.completed.as_deref());
        let had =
            |uid, grant| before.is_some_and(|it| it.spec.grants.turns.get(uid) == Some(grant));
        let for_target =
            after.grants.turns.iter().filter(|(_, grant)| grant.revision == asked.target);
        let (old, new): (Vec<_>, Vec<_>) = for_target.partition(|(uid, grant)| had(*uid, *grant));
        let [old, new] = [old, new].map(|it| Vec::from_iter(it.into_iter().map(|(uid, _)| uid)));
        self.check_turns_against_holds(&asked, planned, &new, &old);
        self.check_passed_slots(&asked, planned, after);
        self.check_order(&asked, planned, &new);
    }

    pub fn note_status(
        &mut self,
        before: &SidecarStatus,
        after: &SidecarStatus,
        planned: &Planned,
    ) {
        let asked = Asked::of(planned);
        self.forgive(&asked, true);
        self.check_progress(&asked, planned, asked::completed_proxy(after));
        let is_new = |(uid, serial): &(&String, &u32)| before.turns.get(*uid) != Some(serial);
        let new = Vec::from_iter(after.turns.iter().filter(is_new).map(|(uid, _)| uid));
        self.check_turns_against_holds(&asked, planned, &new, &[]);
        self.check_order(&asked, planned, &new);
    }

    pub fn check_own_write(&mut self, planned: &Planned, before: &Pod, after: &Pod) {
        self.check_restarts(planned, before, after);
        self.check_one_version(after);
        self.check_against_aborts(Some(before), after);
        let is_drained = before.gate != Gate::Closed && after.gate == Gate::Closed;
        if is_drained && after.open_turn().is_none() && !after.is_in_flight() {
            let name = &after.meta.name;
            self.require(Check::StandIn, self.books.stand_ins.contains(&after.meta.uid), || {
                format!("{name} is drained without a turn")
            });
            return self.check_cover(planned, before);
        }
        if (before.is_live() && !after.is_live()) || before.has_deadline != after.has_deadline {
            if self.books.stand_ins.contains(&before.meta.uid) {
                return self.check_dismissal(planned, before);
            }
            self.check_own_delete(planned, before);
        }
        let asked = Asked::of(planned);
        self.forgive(&asked, true);
        self.check_hooks(&asked, planned, before, after);
        self.check_patch_against_holds(&asked, planned, before, after);
        self.check_domains(&asked, planned, before, after);
        if before.open_turn().is_some()
            && after.open_turn().is_none()
            && self.is_on_dead_node(before)
        {
            self.count(Check::TurnOnDeadNode);
        }
        let has_gained = asked.is_upgraded(after) && !asked.is_upgraded(before);
        if has_gained || (is_up(before) && !is_up(after)) {
            self.require(Check::Current, planned.is_current, || {
                format!("{} is changed on a plan that was out of date", after.meta.name)
            });
        }
        if is_up(before) && !is_up(after) {
            self.check_budgets(planned, before);
        }
    }

    pub fn check_create(&mut self, pod: &Pod) {
        self.count_creation(pod);
        self.check_one_version(pod);
        self.check_against_aborts(None, pod);
        if !self.books.releases.is_empty() {
            self.books.added.insert(pod.meta.uid.clone());
        }
        self.check_new_pod_against_holds(pod);
        self.note_successor(pod);
    }

    pub fn check_delete(&mut self, pod: &Pod) {
        self.count_deletion(pod);
        self.note_loss(pod);
        self.disturb();
    }

    fn count(&mut self, check: Check) {
        *self.books.evaluated.entry(check).or_default() += 1;
    }

    fn require(&mut self, check: Check, holds: bool, otherwise: impl FnOnce() -> String) {
        self.count(check);
        if !holds {
            self.note(format_args!("BROKEN: {check:?}"));
            self.broken.get_or_insert_with(|| format!("{check:?}: {}", otherwise()));
        }
    }
}

//! Shares PodDisruptionBudgets with evictions. Kubernetes does not apply them to in-place changes, and their
//! counts lag, so a pod is reserved as an eviction reserves it: by compare-and-swap on the budget's status.
//!
//! A reservation is given back only after its turn has ended on the pod, and serves no later turn. So a driver
//! whose cache still shows it cannot use it.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::member::{Member, Need};
use crate::{
    rollout::write::Write,
    view::{Clock, DisruptionBudget, Meta, Pod},
};

/// Kubernetes drops a reservation after two minutes.
const RENEWAL: SignedDuration = SignedDuration::from_mins(1);
/// Kubernetes stores times in whole seconds.
const TICK: SignedDuration = SignedDuration::from_secs(1);

pub struct Reservations<'a> {
    accounts: Vec<Account<'a>>,
    clock: &'a Clock,
}

struct Account<'a> {
    budget: &'a Arc<DisruptionBudget>,
    /// What is left once the pods chosen so far are reserved.
    unspent: u32,
    taken: u32,
    /// By pod name; `None` releases.
    entries: BTreeMap<String, Option<Timestamp>>,
}

fn last_end(pod: &Pod) -> Option<Timestamp> {
    pod.turn.as_ref().filter(|turn| !turn.open).map(|turn| turn.at)
}

fn is_spent(reserved: Timestamp, pod: &Pod) -> bool {
    last_end(pod).is_some_and(|end| reserved <= end)
}

impl<'a> Reservations<'a> {
    pub fn new(budgets: &'a [Arc<DisruptionBudget>], clock: &'a Clock) -> Self {
        let account = |budget: &'a Arc<DisruptionBudget>| Account {
            budget,
            unspent: budget.allowed.unwrap_or(0),
            taken: 0,
            entries: BTreeMap::new(),
        };
        Self { accounts: budgets.iter().map(account).collect(), clock }
    }

    fn covering(&mut self, pod: &Pod) -> impl Iterator<Item = &mut Account<'a>> {
        self.accounts.iter_mut().filter(|it| it.budget.covers_pod(pod))
    }

    /// Those that count the pod as healthy and hold no reservation for it.
    fn lacking(&mut self, member: &Member) -> Vec<&mut Account<'a>> {
        let pod = member.pod;
        let binds = |budget: &DisruptionBudget| match &member.need {
            Need::InPlace(change) => member.is_serving() && change.is_disruptive(),
            // Like Kubernetes' own rollouts, this ignores a budget that could never allow it.
            Need::Replacement(_) => member.is_serving() && !budget.allows_none(),
            Need::Nothing | Need::Successor(_) => false,
        };
        let lacks = |budget: &DisruptionBudget| {
            pod.healthy
                && !pod.is_standby
                && budget.disrupted.get(&pod.meta.name).is_none_or(|at| is_spent(*at, pod))
        };
        self.covering(pod).filter(|it| binds(it.budget) && lacks(it.budget)).collect()
    }

    /// Sets a disruption aside for the pod in each of its budgets, or names one that has none left.
    pub fn allot(&mut self, member: &Member) -> Result<(), String> {
        let lacking = self.lacking(member);
        if let Some(spent) = lacking.iter().find(|account| account.unspent == 0) {
            let budget = format!("PodDisruptionBudget {:?}", spent.budget.meta.name);
            return Err(format!("{budget} allows no disruption for pod {:?} now", member.name));
        }
        lacking.into_iter().for_each(|account| account.unspent -= 1);
        Ok(())
    }

    /// Whether the pod is reserved. If it is not, this asks for that; the pod must have its allotment.
    pub fn secure(&mut self, member: &Member) -> bool {
        let (clock, pod) = (self.clock, member.pod);
        let lacking = self.lacking(member);
        let is_reserved = lacking.is_empty();
        if is_reserved || last_end(pod).is_some_and(|end| !clock.elapsed(end, TICK)) {
            return is_reserved;
        }
        for account in lacking {
            account.taken += 1;
            account.entries.insert(pod.meta.name.clone(), Some(clock.now));
        }
        false
    }

    pub fn renew(&mut self, pod: &Pod) {
        let clock = self.clock;
        for account in self.covering(pod) {
            let reserved = account.budget.disrupted.get(&pod.meta.name);
            if reserved.is_some_and(|at| !is_spent(*at, pod) && clock.elapsed(*at, RENEWAL)) {
                account.entries.insert(pod.meta.name.clone(), Some(clock.now));
            }
        }
    }

    pub fn release_spent(&mut self, pod: &Pod) {
        let Meta { namespace, name, .. } = &pod.meta;
        for Account { budget, entries, .. } in &mut self.accounts {
            let reserved = budget.disrupted.get(name);
            if budget.meta.namespace == *namespace && reserved.is_some_and(|at| is_spent(*at, pod))
            {
                entries.insert(name.clone(), None);
            }
        }
    }

    pub fn writes(self) -> impl Iterator<Item = Write> {
        let changed = self.accounts.into_iter().filter(|account| !account.entries.is_empty());
        changed.map(|it| Write::Reserve {
            budget: it.budget.clone(),
            taken: it.taken,
            entries: it.entries,
        })
    }
}

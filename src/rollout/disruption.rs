//! Shares PodDisruptionBudgets with evictions. Kubernetes does not apply them to in-place changes, and their
//! counts lag, so a pod is reserved as an eviction reserves it: by compare-and-swap on the budget's status.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{Write, clock::Clock};
use crate::workload::{Budget, Pod};

/// Kubernetes drops a reservation after two minutes.
const RENEWAL: SignedDuration = SignedDuration::from_mins(1);

pub struct Reservations<'a> {
    accounts: Vec<Account<'a>>,
    clock: &'a Clock,
}

struct Account<'a> {
    budget: &'a Arc<Budget>,
    /// What is left once the pods chosen so far are reserved.
    unspent: u32,
    taken: u32,
    /// By pod name; `None` releases.
    entries: BTreeMap<String, Option<Timestamp>>,
}

/// How a pod goes down.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    Restart,
    /// Like Kubernetes' own rollouts, this ignores a budget that could never allow it.
    Replacement,
}

impl<'a> Reservations<'a> {
    pub fn new(budgets: &'a [Arc<Budget>], clock: &'a Clock) -> Self {
        let account = |budget: &'a Arc<Budget>| Account {
            budget,
            unspent: budget.allowed.unwrap_or(0),
            taken: 0,
            entries: BTreeMap::new(),
        };
        Self { accounts: budgets.iter().map(account).collect(), clock }
    }

    fn covering(&mut self, pod: &Pod) -> impl Iterator<Item = &mut Account<'a>> {
        self.accounts
            .iter_mut()
            .filter(|it| it.budget.covers(&pod.meta.namespace, &pod.meta.labels))
    }

    /// Those that count the pod as healthy and hold no reservation for it.
    fn lacking(&mut self, pod: &Pod, stop: Stop) -> Vec<&mut Account<'a>> {
        let binds = |budget: &Budget| stop == Stop::Restart || !budget.allows_none();
        let lacks = |budget: &Budget| pod.healthy && !budget.disrupted.contains_key(&pod.meta.name);
        self.covering(pod).filter(|it| binds(it.budget) && lacks(it.budget)).collect()
    }

    /// Sets a disruption aside for the pod in each of its budgets, or names one that has none left.
    pub fn allot(&mut self, pod: &Pod, stop: Stop) -> Result<(), String> {
        let lacking = self.lacking(pod, stop);
        if let Some(spent) = lacking.iter().find(|account| account.unspent == 0) {
            let (budget, pod) = (&spent.budget.meta.name, &pod.meta.name);
            return Err(format!(
                "PodDisruptionBudget {budget:?} allows no disruption for pod {pod:?} now"
            ));
        }
        lacking.into_iter().for_each(|account| account.unspent -= 1);
        Ok(())
    }

    /// Whether the pod is reserved. If it is not, this asks for that; the pod must have its allotment.
    pub fn secure(&mut self, pod: &Pod, stop: Stop) -> bool {
        let now = self.clock.now;
        let lacking = self.lacking(pod, stop);
        let is_reserved = lacking.is_empty();
        for account in lacking {
            account.taken += 1;
            account.entries.insert(pod.meta.name.clone(), Some(now));
        }
        is_reserved
    }

    pub fn renew(&mut self, pod: &Pod) {
        let clock = self.clock;
        for account in self.covering(pod) {
            if account
                .budget
                .disrupted
                .get(&pod.meta.name)
                .is_some_and(|at| clock.elapsed(*at, RENEWAL))
            {
                account.entries.insert(pod.meta.name.clone(), Some(clock.now));
            }
        }
    }

    /// Whether the pod holds no reservation. If it does, this gives it back.
    pub fn release(&mut self, pod: &Pod) -> bool {
        let held = self.covering(pod).filter(|it| it.budget.disrupted.contains_key(&pod.meta.name));
        held.map(|account| account.entries.insert(pod.meta.name.clone(), None)).count() == 0
    }

    pub fn writes(self) -> impl Iterator<Item = Write> {
        let changed = self.accounts.into_iter().filter(|account| !account.entries.is_empty());
        changed.map(|Account { budget, taken, entries, .. }| Write::Reserve {
            budget: budget.clone(),
            taken,
            entries,
        })
    }
}

//! Where a pod stands in its turn. Nothing stores this: it follows from the grant and from the marks on the pod.

use std::collections::BTreeSet;

use super::record;
use crate::{
    change::Goal,
    template::{Resizes, ResourceKey, TemplateContainer},
    view::{Clock, Pod, Turn, health},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TurnState<'a> {
    Idle,
    /// The pod has no turn of its own. It took the place of a pod that had, and has yet to pass `afterReady`.
    CatchingUp,
    /// The grant is stored, and not on the pod yet.
    Granted(StoredGrant),
    /// The pod has its copy of the grant, and is unchanged.
    Open(Option<StoredGrant>, &'a Turn),
    /// The change has begun, and a part of it or an old container is left.
    Changing(Option<StoredGrant>, Option<&'a Turn>),
    /// The change is made, and the pod has yet to be available and to pass `afterReady`.
    Recovering(Option<StoredGrant>, Option<&'a Turn>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoredGrant {
    pub serial: u32,
    /// It is for the current target, so a former leader may be using it.
    pub is_for_target: bool,
}

impl<'a> TurnState<'a> {
    /// Either the grant or its copy is enough, since the caches of the two can each be behind.
    pub fn of(
        goal: &Goal,
        pod: &Pod,
        is_old: bool,
        grant: Option<StoredGrant>,
        copy: Option<&'a Turn>,
        clock: &Clock,
    ) -> Self {
        if goal.workload.is_some() && pod.is_in_flight() {
            return Self::Changing(grant, copy);
        }
        let serial = grant.map(|it| it.serial).or(copy.map(|it| it.serial));
        let is_recorded = pod.record.as_ref().is_some_and(|it| Some(it.turn) == serial);
        // A SidecarUpgrade's resize that restarts nothing leaves no record.
        let resizes =
            if copy.is_some() && !is_old { unrecorded_resizes(goal) } else { Resizes::new() };
        if is_recorded || !resizes.is_empty() {
            let is_made =
                health::old_containers_gone(pod, clock) && record::has_landed(pod, &resizes);
            return if is_made {
                Self::Recovering(grant, copy)
            } else {
                Self::Changing(grant, copy)
            };
        }
        match (grant, copy) {
            (_, Some(copy)) => Self::Open(grant, copy),
            (Some(grant), None) => Self::Granted(grant),
            (None, None) => Self::Idle,
        }
    }

    pub fn grant(self) -> Option<StoredGrant> {
        match self {
            Self::Idle | Self::CatchingUp => None,
            Self::Granted(grant) => Some(grant),
            Self::Open(grant, _) | Self::Changing(grant, _) | Self::Recovering(grant, _) => grant,
        }
    }

    pub fn copy(self) -> Option<&'a Turn> {
        match self {
            Self::Idle | Self::CatchingUp | Self::Granted(_) => None,
            Self::Open(_, copy) => Some(copy),
            Self::Changing(_, copy) | Self::Recovering(_, copy) => copy,
        }
    }
}

/// Every amount that a SidecarUpgrade sets, since its pods do not show which of them were new.
pub(super) fn unrecorded_resizes(goal: &Goal) -> Resizes {
    let containers = goal.template.containers().filter(|_| goal.workload.is_none());
    let keys = containers.map(|TemplateContainer { name, json, .. }| {
        let is_set = |key: &ResourceKey| !json["resources"][key.bound()][key.resource()].is_null();
        (name.to_owned(), BTreeSet::from_iter(ResourceKey::ALL.into_iter().filter(is_set)))
    });
    keys.filter(|(_, keys)| !keys.is_empty()).collect()
}

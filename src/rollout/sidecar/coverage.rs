//! Who goes without an injected container: running pods that lack it, and namespaces whose new pods are kept from it.

use std::{collections::BTreeMap, sync::Arc};

use jiff::SignedDuration;

use super::trial::Candidate;
use crate::{
    api::{SidecarContainer, Withheld, clipped},
    change::claims,
    inject::Definitions,
    rollout::engine::{
        Place,
        failure::{self, Failure, Since},
    },
    snapshot::{Fleet, TrialOutcome},
    view::{Clock, Container, Injected, Pod, WorkloadKey, health},
};

/// Long enough for the pod that replaces a failing one to start without the container.
const WITHHELD_FOR: SignedDuration = SignedDuration::from_mins(5);
const STEADY_AFTER: SignedDuration = SignedDuration::from_secs(30);
/// Beyond what a pod's probes allow it.
const PATIENCE: SignedDuration = SignedDuration::from_mins(2);
/// So that the status stays small.
const MOST_EXPLAINED: usize = 20;

/// Each with what would give it the container.
pub(super) fn uninjected(fleet: &Fleet, completed: &[SidecarContainer]) -> Vec<Place> {
    let place = |(pod, workload): &(Arc<Pod>, Option<WorkloadKey>)| {
        let name = &fleet.lacked(pod, completed)?.name;
        let why = match pod.injections().remove(name) {
            Some(Injected::Not(why)) => {
                format!("container {name:?} was not injected, because {}", clipped(why))
            }
            _ => format!("it was created without container {name:?}"),
        };
        let cure = match workload.as_ref().filter(|it| it.kind.is_native()) {
            Some(WorkloadKey { namespace, kind, name }) => {
                format!(
                    "`kubectl -n {namespace} rollout restart {}/{name}` makes new pods",
                    kind.name().to_lowercase()
                )
            }
            None => "only a new pod can get it".into(),
        };
        Some(Place::new(&pod.qualified_name(""), Some(&format!("{why}; {cure}"))))
    };
    fleet.uninjected.iter().filter_map(place).collect()
}

pub(super) fn withheld(
    fleet: &Fleet,
    completed: &[SidecarContainer],
    clock: &Clock,
) -> BTreeMap<String, Withheld> {
    let Some(candidate) = Candidate::new(fleet, completed) else { return BTreeMap::new() };
    let status = &fleet.upgrade.status;
    let is_same_version = status.completed.as_deref() == Some(completed);
    let health = health(fleet, completed, clock);
    let mut all = BTreeMap::new();
    for namespace in fleet.namespaces.keys() {
        let stored = status.withheld.get(namespace).filter(|_| is_same_version);
        let unexpired = stored.filter(|it| it.until.is_some_and(|until| !clock.reached(until)));
        let failing = match health.get(&**namespace) {
            Some(Health::Steady) => None,
            Some(Health::Failing(message)) => {
                let lasts = unexpired.filter(|it| {
                    it.until.is_some_and(|until| !clock.reached(until - WITHHELD_FOR / 2))
                });
                let renewed = || Withheld {
                    message: message.clone(),
                    until: Some(clock.now + WITHHELD_FOR),
                    unless_restricted: false,
                };
                Some(lasts.cloned().unwrap_or_else(renewed))
            }
            None => unexpired.cloned(),
        };
        let refused = |why: &String, unless_restricted| {
            let message = format!("a dry run with it was refused: {}", clipped(why.clone()));
            Some(Withheld { message, unless_restricted, until: None })
        };
        let refusal = match candidate.outcome(namespace) {
            Some(TrialOutcome::Accepted) => None,
            Some(TrialOutcome::AcceptedIfRestricted(why)) => refused(why, true),
            Some(TrialOutcome::Refused(why)) => refused(why, false),
            Some(TrialOutcome::Unavailable(_)) | None => {
                stored.filter(|it| it.until.is_none()).cloned()
            }
        };
        if let Some(mut entry) = failing.or(refusal) {
            if all.len() >= MOST_EXPLAINED {
                entry.message = "it might not start in this namespace".into();
            }
            all.insert(namespace.clone(), entry);
        }
    }
    all
}

/// The first namespace whose new pods all go without.
pub(super) fn warning(withheld: &BTreeMap<String, Withheld>) -> Option<String> {
    let mut closed = withheld.iter().filter(|(_, it)| !it.unless_restricted);
    let (namespace, Withheld { message, .. }) = closed.next()?;
    let more = match closed.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Some(format!("new pods in namespace {namespace:?}{more} are not injected, because {message}"))
}

enum Health {
    Steady,
    Failing(String),
}

/// Of the completed containers, by namespace. No dry run shows a missing pull secret or a misspelt command.
fn health<'a>(
    fleet: &'a Fleet,
    completed: &[SidecarContainer],
    clock: &Clock,
) -> BTreeMap<&'a str, Health> {
    let definitions = Definitions::of(completed);
    let has_them = |pod: &&Arc<Pod>| {
        pod.is_live()
            && pod.injected.is_some()
            // Until its turn ends, the status may be that of the version before.
            && pod.open_turn().is_none()
            && !injected(pod, completed).is_empty()
            && !completed.iter().any(|it| claims::lacks_anything(pod, it))
            && definitions.first_difference(pod, completed.iter()).is_none()
    };
    let is_steady = |pod: &&Arc<Pod>| {
        injected(pod, completed).iter().all(|Container { state, .. }| {
            state.ready && state.running_since.is_some_and(|at| clock.elapsed(at, STEADY_AFTER))
        })
    };
    let groups = Vec::from_iter(
        fleet.groups.iter().map(|it| Vec::from_iter(it.pods.iter().filter(has_them))),
    );
    let is_proven = groups.iter().flatten().any(is_steady);
    let mut all = BTreeMap::new();
    // What works in one workload's pods can fail in another's.
    for pods in groups {
        let fault = |pod: &'a Arc<Pod>| {
            Some((pod, fault(pod, &injected(pod, completed), is_proven, clock)?))
        };
        if let Some(pod) = pods.iter().copied().find(is_steady) {
            all.entry(&*pod.meta.namespace).or_insert(Health::Steady);
        } else if let Some((pod, why)) = pods.into_iter().find_map(fault) {
            all.insert(&*pod.meta.namespace, Health::Failing(why));
        }
    }
    all
}

fn injected<'a>(pod: &'a Pod, version: &[SidecarContainer]) -> Vec<&'a Container> {
    let injected = version.iter().filter(|it| it.inject.is_some());
    injected.filter_map(|it| pod.long_running_container(&it.name)).collect()
}

/// How the `injected` containers keep the pod from working. `is_proven` says that they work in some other pod.
fn fault(pod: &Pod, injected: &[&Container], is_proven: bool, clock: &Clock) -> Option<String> {
    let is_foreign = |name: &str| injected.iter().all(|it| it.name != name);
    let patience = Some(health::startup_allowance(pod) + PATIENCE);
    let is_app_fine = || {
        pod.long_running_containers()
            .all(|it| it.state.ready || it.state.initializing || !is_foreign(&it.name))
    };
    // As when their requests fit no node, or a volume cannot be mounted.
    let is_stuck = || {
        !is_proven
            && pod.containers.iter().all(|it| it.state.id.is_none() && it.state.trouble.is_none())
    };
    let (name, what) = match failure::of_pod(pod, Since::Start, patience, is_foreign, clock)? {
        Failure::Container { name, reason } => (name, format!("is in {reason}")),
        Failure::Late(_) if is_stuck() => (&*injected.first()?.name, "has not started".into()),
        Failure::Late(_) if is_app_fine() => {
            let unready =
                injected.iter().find(|it| !it.state.ready && it.state.running_since.is_some())?;
            (&*unready.name, "does not become ready".into())
        }
        _ => return None,
    };
    Some(format!("container {name:?} of pod {:?} {what}", pod.meta.name))
}

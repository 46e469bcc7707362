//! Whether one pod can take a change in place, from the pod as it is. In doubt it is replaced, which for a
//! SidecarUpgrade means that it is left alone.

use std::sync::Arc;

use super::{
    actions::{Change, NewValue},
    back_off,
    claims::UNKNOWN_VALUE,
    goal::{Goal, Images},
    method::{Cause, Method},
    new_pod, runs,
    spelling::{self, Restart, keeping_their_image, unproven_digest},
};
use crate::{
    api::{Labels, PrePull, RolloutSpec},
    snapshot::{Balancers, WorkloadContext},
    strategy::PodPhase,
    view::{Clock, DisruptionBudget, Gate, Pod, Settings, health},
};

pub struct Judge<'a> {
    pub goal: Goal<'a>,
    pub spec: RolloutSpec<'a>,
    pub budgets: &'a [Arc<DisruptionBudget>],
    /// Those that may send to the pod.
    pub balancers: &'a Balancers,
    pub clock: &'a Clock,
}

impl Judge<'_> {
    /// `by_template` is how the pod's template gets to the goal's, and absent if it is that one. So is the result.
    pub fn method(&self, pod: &Pod, by_template: Option<Method>) -> Option<Method> {
        let setback = self.goal.ledger().and_then(|it| it.findings.setback.as_ref());
        if self.goal.ledger().is_some_and(|it| it.findings.condemned.contains(&pod.meta.uid)) {
            let why = health::resize_failure(pod).map(|why| format!("it {why}"));
            let why = why.or(setback.map(|it| it.why.clone()));
            return Some(
                Cause::Fallback(why.unwrap_or_else(|| "the change did not take in place".into()))
                    .into(),
            );
        }
        if by_template.as_ref().is_none_or(|it| it.in_place().is_some())
            && let Some(why) = runs::between_versions(&self.goal, pod)
                .or_else(|| mixed_config(self.goal.workload?, pod, by_template.is_some()))
        {
            return Some(Cause::OwnState(why).into());
        }
        let method = match (by_template?, self.goal.workload) {
            (Method::InPlace(change), Some(context)) => context.on_pod(pod, &change).into(),
            (method, _) => method,
        };
        let cause = method.in_place().and_then(|change| {
            let has_failed = setback.filter(|it| it.replaces_all);
            has_failed.map(|it| Cause::Fallback(it.why.clone())).or_else(|| self.cause(pod, change))
        });
        Some(cause.map_or(method, Method::from))
    }

    fn cause(&self, pod: &Pod, change: &Change) -> Option<Cause> {
        let Self { goal, spec, clock, .. } = self;
        let restarts = !change.restarts.is_empty();
        // A missing pull, a pending start or a back-off is a reason only where the pod may be replaced.
        let may_replace = |cause: &Cause| goal.workload.is_some_and(|it| !it.forbids(cause));
        let unpulled = || unpulled_digest(goal, pod, change).filter(may_replace);
        let backs_off = || back_off::wait(goal, spec.pre_pull, pod, change, clock.now);
        let by_hand = || {
            Cause::OwnState(
                "the trigger is Manual, and no patch of a pod rewrites its copies".into(),
            )
        };
        new_pod::by_preview(goal, pod, change)
            .or_else(|| restarts.then(|| self.without_gate(pod))?)
            .or_else(|| new_pod::moved_tag(goal, spec.pre_pull, pod, change))
            .or_else(|| new_pod::untried_pull(goal, spec.pre_pull, pod))
            .or_else(|| unfit(pod, change, spec.pre_pull, clock))
            .or_else(|| (goal.is_manual() && change.rewrites_copies()).then(by_hand))
            .or_else(unpulled)
            .or_else(|| about_to_start(pod, change).filter(may_replace))
            .or_else(|| backs_off().filter(|it| may_replace(it) && !goal.is_manual()))
            .or_else(|| runs::obstacle(goal, pod, change, clock).map(Cause::OwnState))
            .or_else(|| restarts.then(|| self.against_any_restart(pod))?)
    }

    /// A Service would go on sending to the pod while it restarts.
    pub fn without_gate(&self, pod: &Pod) -> Option<Cause> {
        if pod.gate != Gate::Absent || self.goal.is_manual() || self.spec.drain.wait().is_none() {
            return None;
        }
        Some(Cause::NoGate(self.balancers.sending_to(&pod.meta.labels)?.to_string()))
    }

    /// A load balancer or a budget can single out a pod by a label of its own, such as its role.
    fn against_any_restart(&self, pod: &Pod) -> Option<Cause> {
        let by_routes =
            || Some(Cause::Balancer(self.balancers.ignoring_ready(&pod.meta.labels)?.to_string()));
        let balancer = pod.balancer.as_deref().map(Cause::balancer_gate).or_else(by_routes);
        let has_hook = self.spec.hooks.before_stop.is_some() && !self.goal.is_manual();
        balancer
            .filter(|_| !has_hook)
            .or_else(|| strict_budget(self.budgets, &pod.meta.namespace, &pod.meta.labels))
    }
}

pub fn strict_budget(
    budgets: &[Arc<DisruptionBudget>],
    namespace: &str,
    labels: &Labels,
) -> Option<Cause> {
    let strict = budgets.iter().find(|it| it.allows_none() && it.covers(namespace, labels))?;
    Some(Cause::DisruptionBudget(strict.meta.name.clone()))
}

/// Why this pod cannot take the values and ConfigMaps of `change`.
pub fn unprepared(pod: &Pod, change: &Change) -> Option<Cause> {
    let has_copy =
        |container: &str| pod.copies.as_ref().is_some_and(|it| it.values.contains_key(container));
    let can_take = |NewValue { container, slot, old, new }: &&NewValue| {
        // Another webhook may have given the pod a value of its own.
        let has = |settings: &Settings, text: &Option<String>| match text.as_deref() {
            Some(text) => {
                settings.is_prepared(slot)
                    && (text == UNKNOWN_VALUE || settings.has_value(slot, text))
            }
            None => {
                has_copy(container) && !settings.is_prepared(slot) && settings.has_room_for(slot)
            }
        };
        pod.container(container).is_some_and(|it| has(&it.settings, old) || has(&it.settings, new))
    };
    if let Some(name) = change.config_maps.first().filter(|_| !pod.is_versioned()) {
        return Some(Cause::OwnState(format!(
            "the pod has no copy of ConfigMap {name:?}; only those that are created under config.versioned have one"
        )));
    }
    let value = change.values.iter().find(|it| !can_take(it))?;
    Some(Cause::OwnState(format!(
        "the pod was not prepared for a new {} of container {:?}; only those that are created under the rule are",
        value.slot.path(),
        value.container
    )))
}

/// Why the pod, whichever version it is on, does not have just that version's configuration.
fn mixed_config(context: &WorkloadContext, pod: &Pod, has_change: bool) -> Option<String> {
    let has_old_values =
        pod.is_in_flight() && pod.record.as_ref().is_some_and(|it| !it.left.values.is_empty());
    if pod.copies.as_ref().is_some_and(|it| it.is_mixed) {
        Some(
            "a container may have started on the configuration of a change that was not made"
                .into(),
        )
    } else if has_old_values {
        Some("its values are in annotations, and its change has yet to reach them".into())
    } else if pod.is_versioned() {
        (has_change && !context.is_versioned())
            .then(|| "they have copies of ConfigMaps that are no longer versioned".into())
    } else {
        // Its successor would be no better.
        context.config().filter(|it| it.obstacle.is_none())?;
        let name = context.outdated_source()?;
        Some(format!(
            "they read ConfigMap {name:?} itself, which no longer holds what their version goes with"
        ))
    }
}

/// Why this pod cannot take the restarts and values of `change`.
pub fn unfit(pod: &Pod, change: &Change, pre_pull: &PrePull, clock: &Clock) -> Option<Cause> {
    let unproven =
        |it| (!pre_pull.is_enabled() && pod.has_foreign_digest(it)).then(|| unproven_digest(it));
    let obstacle = |it| spelling::restart(pod, it, clock).obstacle().or(unproven(it));
    let by_image = || keeping_their_image(pod, change).find_map(obstacle).map(Cause::OwnState);
    unprepared(pod, change).or_else(by_image)
}

/// Copies are written before the image is, and a container that starts in between has a mix of both versions.
fn about_to_start(pod: &Pod, change: &Change) -> Option<Cause> {
    (pod.phase == PodPhase::Pending && change.rewrites_copies()).then(|| {
        Cause::OwnState(
            "it is still starting, and could read new configuration on its old image".into(),
        )
    })
}

fn unpulled_digest(goal: &Goal, pod: &Pod, change: &Change) -> Option<Cause> {
    let container = keeping_their_image(pod, change).find(|it| pod.has_foreign_digest(it))?;
    goal.pull_for(pod)?.failure.as_ref()?;
    Some(Cause::OwnState(unproven_digest(container)))
}

/// What the pod's node has to pull before its turn. `change` is absent if the pod is replaced: its successor may land
/// on another node, but a pull here still proves that the images exist.
pub fn images_to_pull(goal: &Goal, pod: &Pod, change: Option<&Change>, clock: &Clock) -> Images {
    let left = pod.record.as_ref().filter(|_| goal.workload.is_some() && pod.is_in_flight());
    let is_new = |name: &str| {
        change.is_none_or(|it| it.images.iter().chain(&it.init_images).any(|it| it == name))
            || left
                .is_some_and(|it| it.left.images.contains(name) && !it.left.restarts.contains(name))
    };
    let mut images = Images::new();
    for name in goal.template.containers().map(|it| it.name).filter(|name| is_new(name)) {
        if let Some(image) = goal.template.image(name)
            && !goal.is_image_claimed(pod, name)
            && pod.container(name).is_none_or(|it| !it.has_image(image))
        {
            images.insert(name.into(), image.into());
        }
    }
    let Some(change) = change else { return images };
    for container in keeping_their_image(pod, change).filter(|it| pod.has_foreign_digest(it)) {
        if let Restart::As(image) = spelling::restart(pod, container, clock) {
            images.insert(container.name.to_string(), image);
        }
    }
    let tags = new_pod::following_a_tag(goal, pod, change);
    images.extend(tags.map(|it| (it.name.to_string(), it.image.to_string())));
    images
}

//! Keeps each policy's status in line with the plans.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use json_patch::{AddOperation, PatchOperation, jsonptr::PointerBuf};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    apply, bodies, events,
    pacing::{Pacing, Pass},
    shared::Driver,
};
use crate::{
    api::{Phase, PolicyStatus, Progress},
    cluster::{self, api},
    report::policy_status,
    snapshot::{Object, Resource},
    view::{Meta, Policy},
};

const CONCURRENT_WRITES: usize = 16;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// Between two writes of a status that differ only in their counts and words.
const BETWEEN_DETAILS: SignedDuration = SignedDuration::from_secs(1);

/// When each status was last written, by its object's UID.
#[derive(Default)]
pub(super) struct Writings(HashMap<String, Timestamp>);

impl Writings {
    /// Notes a write, or says until when it waits. Tools wait for a phase, so a new one is written at once.
    pub fn allow(&mut self, meta: &Meta, is_news: bool, now: Timestamp) -> Result<(), Timestamp> {
        self.0.retain(|_, at| now < *at + BETWEEN_DETAILS);
        if let Some(at) = self.0.get(&meta.uid).filter(|_| !is_news) {
            return Err(*at + BETWEEN_DETAILS);
        }
        self.0.insert(meta.uid.clone(), now);
        Ok(())
    }
}

pub(super) fn is_news(stored: &Progress, new: &Progress) -> bool {
    (stored.phase, stored.reason) != (new.phase, new.reason)
}

pub(super) async fn run(driver: &Driver) {
    let (mut pacing, mut writings) = (Pacing::new(driver), Writings::default());
    loop {
        let (began, mut waits) = (Instant::now(), Vec::new());
        let mut due = if pacing.is_leader() { outdated(driver) } else { Vec::new() };
        due.retain(|(policy, status)| {
            let is_news = is_news(&policy.status.progress, &status.progress)
                || policy.status.observed_generation != status.observed_generation;
            let outcome = writings.allow(&policy.meta, is_news, cluster::now());
            outcome.map_err(|until| waits.push(until)).is_ok()
        });
        let writes = stream::iter(due).map(|(policy, status)| async move {
            let (namespace, name) = (&policy.meta.namespace, &policy.meta.name);
            let outcome = write(driver, &policy, status).await;
            outcome
                .inspect_err(
                    |error| tracing::warn!(namespace, policy = name, %error, "status not written"),
                )
                .is_err()
        });
        let failures: Vec<_> = writes.buffer_unordered(CONCURRENT_WRITES).collect().await;
        // However many policies there are, or however large, this takes at most a fifth of the time.
        sleep((began.elapsed() * 4).clamp(SHORTEST_INTERVAL, SHORTEST_INTERVAL * 50)).await;
        let pass =
            Pass { failed: failures.contains(&true), wake_at: waits.into_iter().min(), pods: 0 };
        pacing.wait(pass, &driver.cache.replanned).await;
    }
}

fn outdated(driver: &Driver) -> Vec<(Arc<Policy>, PolicyStatus)> {
    let state = driver.cache.read();
    let snapshot = &state.snapshot;
    let is_known = |namespace: &str| {
        state.knows_cluster() && (state.knows(namespace) || !snapshot.is_enabled(namespace))
    };
    let policies = snapshot.list(Resource::Policies, None).cloned().filter_map(Object::into_policy);
    let statuses =
        policies.filter(|policy| is_known(&policy.meta.namespace)).filter_map(|policy| {
            let mut status = policy_status(&policy, snapshot, &state.plans)?;
            status.conditions =
                conditions(&policy.meta, &policy.status.conditions, &status.progress);
            (status != policy.status).then_some((policy, status))
        });
    statuses.collect()
}

pub(super) fn conditions(meta: &Meta, stored: &[Condition], progress: &Progress) -> Vec<Condition> {
    [Phase::Complete, Phase::Blocked].map(|phase| condition(meta, stored, phase, progress)).into()
}

fn condition(meta: &Meta, stored: &[Condition], phase: Phase, progress: &Progress) -> Condition {
    let holds = progress.phase == Some(phase);
    let (type_, status) = (format!("{phase:?}"), if holds { "True" } else { "False" }.to_owned());
    let unchanged = stored.iter().find(|it| it.type_ == type_ && it.status == status);
    Condition {
        last_transition_time: unchanged
            .map_or(Time(cluster::now()), |it| it.last_transition_time.clone()),
        observed_generation: Some(meta.generation),
        reason: match (progress.reason, progress.phase) {
            (Some(reason), _) => format!("{reason:?}"),
            (None, Some(phase)) => format!("{phase:?}"),
            (None, None) => "NoWorkload".into(),
        },
        message: if holds { progress.message.clone() } else { String::new() },
        type_,
        status,
    }
}

/// A merge would keep the fields that have gone.
pub(super) fn whole_status(value: Value) -> Patch<()> {
    let add = AddOperation { path: PointerBuf::from_tokens(["status"]), value };
    Patch::Json(json_patch::Patch(vec![PatchOperation::Add(add)]))
}

async fn write(driver: &Driver, policy: &Policy, status: PolicyStatus) -> kube::Result<()> {
    let policies = api(&driver.client, Resource::Policies, &policy.meta.namespace);
    let patch = whole_status(json!(status));
    let answer = policies.patch_status(&policy.meta.name, &bodies::params(), &patch).await;
    if let Some(stored) = answer.as_ref().ok().and_then(|raw| raw.read(Resource::Policies)) {
        events::announce_phase(
            &driver.recorder,
            events::reference(Resource::Policies, &policy.meta),
            &policy.status.progress,
            &status.progress,
        );
        driver.cache.refresh(stored);
    }
    apply::unless_gone(answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn details_are_written_once_a_second_and_a_new_phase_at_once() {
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        let [web, db] = ["web", "db"].map(|uid| Meta { uid: uid.into(), ..Meta::default() });
        let mut writings = Writings::default();
        assert_eq!(writings.allow(&web, false, at(0)), Ok(()));
        assert_eq!(writings.allow(&web, false, at(300)), Err(at(1000)));
        assert_eq!(writings.allow(&db, false, at(300)), Ok(()));
        assert_eq!(writings.allow(&web, true, at(400)), Ok(()));
        assert_eq!(writings.allow(&web, false, at(1400)), Ok(()));
    }
}

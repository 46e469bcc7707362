//! Kubernetes events: a pod's steps on its workload, and phases on the policy.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    runtime::events::{Event, EventType, Recorder, Reporter},
};

use super::Driver;
use crate::{
    api::{Phase, Progress, marks},
    metrics::METRICS,
    rollout::{PodWrite, Resource, Write},
    workload::Meta,
};

/// The API server takes at most 1 KiB.
const LONGEST_NOTE: usize = 1000;

pub(super) fn recorder(client: Client, identity: &str) -> Recorder {
    Recorder::new(
        client,
        Reporter { controller: "pitstop".into(), instance: Some(identity.into()) },
    )
}

pub(super) fn announce_write(driver: &Driver, about: &ObjectReference, write: &Write) {
    let Write::Pod(pod, write) = write else { return };
    if write.ends_the_turn()
        && let Some(length) = pod.time_down()
    {
        METRICS.pod_was_down(length);
    }
    let (reason, what) = match &**write {
        PodWrite::Mark { turn: Some(turn), .. }
            if turn.open && pod.open_turn().is_none_or(|it| it.since != turn.since) =>
        {
            ("TurnGranted", "has its turn")
        }
        PodWrite::Edit(edit) if edit.labels.get(marks::IN_FLIGHT) == Some(&None) => {
            ("Upgraded", "was changed in place")
        }
        PodWrite::Delete if pod.pulls_for.is_none() => ("Replacing", "was deleted in its turn"),
        _ => return,
    };

    let note = format!("pod {:?} {what}", pod.meta.name);
    publish(
        driver,
        about.clone(),
        Some(reference(Resource::Pods, &pod.meta)),
        EventType::Normal,
        reason.into(),
        note,
    );
}

pub(super) fn announce_phase(
    driver: &Driver,
    about: ObjectReference,
    before: &Progress,
    progress: &Progress,
) {
    let Some(phase) = progress.phase.filter(|phase| Some(*phase) != before.phase) else {
        return;
    };
    let kind = if phase == Phase::Blocked { EventType::Warning } else { EventType::Normal };
    publish(driver, about, None, kind, format!("{phase:?}"), progress.message.clone());
}

pub(super) fn reference(resource: Resource, meta: &Meta) -> ObjectReference {
    let (api_version, kind, _) = resource.names();
    ObjectReference {
        api_version: Some(api_version.into()),
        kind: Some(kind.into()),
        namespace: resource.is_namespaced().then(|| meta.namespace.clone()),
        name: Some(meta.name.clone()),
        uid: Some(meta.uid.clone()),
        ..ObjectReference::default()
    }
}

/// In the background: a rollout does not wait for its events.
fn publish(
    driver: &Driver,
    regarding: ObjectReference,
    secondary: Option<ObjectReference>,
    type_: EventType,
    reason: String,
    mut note: String,
) {
    tracing::info!(
        namespace = regarding.namespace,
        kind = regarding.kind,
        name = regarding.name,
        reason,
        note
    );
    note.truncate(note.floor_char_boundary(LONGEST_NOTE));
    let event = Event { type_, reason, note: Some(note), action: "Upgrade".into(), secondary };
    let recorder = driver.recorder.clone();
    tokio::spawn(async move {
        if let Err(error) = recorder.publish(&event, &regarding).await {
            tracing::debug!(%error, "event not recorded");
        }
    });
}

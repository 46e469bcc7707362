//! Kubernetes events: a pod's steps on its workload, and phases on the policy.

use std::time::Duration;

use jiff::SignedDuration;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, Client, runtime::events::EventType};
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval, timeout},
};

use crate::{
    api::{Phase, Progress, marks},
    cluster,
    metrics::METRICS,
    rollout::{PodWrite, Write},
    snapshot::Resource,
    template::plain_image,
    view::{Clock, Meta, Pod, health},
};

/// The API server takes at most 1 KiB.
const LONGEST_NOTE: usize = 1000;
/// A large rollout would otherwise send the API server thousands of events a minute. The log has them all.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_WRITE: Duration = Duration::from_secs(5);
const MOST_WAITING: usize = 200;

/// kube's own would give a second event of one reason the first one's note for six minutes, such as the cause of an
/// earlier `Blocked`, and it cannot name an event about an object with a long name.
pub(super) struct Recorder {
    identity: String,
    waiting: mpsc::Sender<Event>,
}

/// The future sends the events, for as long as it is polled. A rollout does not wait for them.
pub(super) fn recorder(client: Client, identity: String) -> (Recorder, impl Future<Output = ()>) {
    let (waiting, mut events) = mpsc::channel::<Event>(MOST_WAITING);
    let sending = async move {
        let mut pace = interval(SHORTEST_INTERVAL);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while let Some(event) = events.recv().await {
            pace.tick().await;
            let namespace = event.metadata.namespace.as_deref().unwrap_or("default");
            let api = Api::namespaced(client.clone(), namespace);
            let outcome = timeout(LONGEST_WRITE, api.create(&Default::default(), &event)).await;
            if !matches!(outcome, Ok(Ok(_))) {
                tracing::debug!(?outcome, "event not recorded");
            }
        }
    };
    (Recorder { identity, waiting }, sending)
}

pub(super) const UNFOLLOWED: &str = "its pods have copies of its ConfigMaps, which no edit reaches any more; `kubectl rollout restart` gives it pods that read the ConfigMaps themselves";

pub(super) fn announce_failed_reload(
    recorder: &Recorder,
    about: &ObjectReference,
    write: &Write,
    why: &str,
) {
    let Write::Pod(pod, _) = write else { return };
    let note = format!("pod {:?} is to restart instead, because {why}", pod.meta.name);
    let pod = Some(reference(Resource::Pods, &pod.meta));
    publish(recorder, about.clone(), pod, EventType::Warning, "ReloadFailed".into(), note);
}

pub(super) fn announce_write(recorder: &Recorder, about: &ObjectReference, write: &Write) {
    if matches!(write, Write::DropLedger(it) if it.spec.config.has_followers()) {
        publish(
            recorder,
            about.clone(),
            None,
            EventType::Warning,
            "ConfigUnfollowed".into(),
            UNFOLLOWED.into(),
        );
    }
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
            ("TurnGranted", "has its turn".into())
        }
        _ if write.ends_the_turn() && is_upgraded(pod) => {
            let down =
                pod.time_down().map(|it| format!(", and was down for {}s", it.as_secs().max(0)));
            ("Upgraded", format!("was changed in place{}{}", images(pod), down.unwrap_or_default()))
        }
        PodWrite::Replace { why, .. } => {
            ("Replacing", format!("was deleted in its turn, because {why}"))
        }
        PodWrite::Delete if pod.is_in_flight() && pod.is_live() => {
            ("Replacing", "was deleted, because its change in place could not be finished".into())
        }
        PodWrite::Stop => {
            ("Replacing", "was ended, because its change in place could not be finished".into())
        }
        _ => return,
    };

    let note = format!("pod {:?} {what}", pod.meta.name);
    publish(
        recorder,
        about.clone(),
        Some(reference(Resource::Pods, &pod.meta)),
        EventType::Normal,
        reason.into(),
        note,
    );
}

/// Of the containers that have restarted in its turn.
fn images(pod: &Pod) -> String {
    let named = Vec::from_iter(
        health::patched(pod).map(|(it, _)| format!("{}={}", it.name, plain_image(&it.image))),
    );
    if named.is_empty() { String::new() } else { format!(" to {}", named.join(", ")) }
}

/// Its turn has changed it, and it is up on that version.
fn is_upgraded(pod: &Pod) -> bool {
    let (Some(turn), Some(record)) = (pod.open_turn(), &pod.record) else { return false };
    record.turn == turn.serial
        && !pod.is_in_flight()
        && pod.meta.label(marks::REVISION_HASH) != Some(marks::NO_REVISION)
        && pod.trouble().is_none()
        && health::is_available(pod, SignedDuration::ZERO, true, &Clock::new(cluster::now()))
}

pub(super) fn announce_phase(
    recorder: &Recorder,
    about: ObjectReference,
    before: &Progress,
    progress: &Progress,
) {
    let is_news = (progress.phase, progress.reason) != (before.phase, before.reason);
    let Some(phase) = progress.phase.filter(|_| is_news) else { return };
    let reason = progress.reason.map_or(format!("{phase:?}"), |it| format!("{it:?}"));
    let kind = if phase == Phase::Blocked { EventType::Warning } else { EventType::Normal };
    publish(recorder, about, None, kind, reason, progress.message.clone());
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

fn publish(
    recorder: &Recorder,
    regarding: ObjectReference,
    pod: Option<ObjectReference>,
    type_: EventType,
    reason: String,
    note: String,
) {
    tracing::info!(
        namespace = regarding.namespace,
        kind = regarding.kind,
        name = regarding.name,
        reason,
        note
    );
    let Recorder { identity, waiting } = recorder;
    // The pods' steps leave room for the phases.
    if pod.is_some() && waiting.capacity() < MOST_WAITING / 2 {
        return;
    }
    waiting.try_send(event(identity, regarding, pod, type_, reason, note)).ok();
}

pub(super) fn event(
    identity: &str,
    regarding: ObjectReference,
    pod: Option<ObjectReference>,
    type_: EventType,
    reason: String,
    mut note: String,
) -> Event {
    note.truncate(note.floor_char_boundary(LONGEST_NOTE));
    Event {
        metadata: ObjectMeta {
            generate_name: regarding.name.as_ref().map(|name| format!("{name}-")),
            namespace: regarding.namespace.clone(),
            ..ObjectMeta::default()
        },
        event_time: Some(MicroTime(cluster::now())),
        reporting_controller: Some("pitstop".into()),
        reporting_instance: Some(identity.into()),
        action: Some("Upgrade".into()),
        type_: Some(format!("{type_:?}")),
        reason: Some(reason),
        note: Some(note),
        regarding: Some(regarding),
        related: pod,
        ..Event::default()
    }
}

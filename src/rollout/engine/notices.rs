//! Which notices a plan adds. They are stored with what they tell of, so no change of leader loses one.

use super::input::Input;
use crate::{
    api::{Awaited, Event, Notice, Notices, Outcome, Phase, Progress, Reason, Release, clipped},
    template::{Template, items},
};

/// While a receiver is down, older ones make room.
const MOST_DUE: usize = 20;
/// Shorter ones, such as `true`, are words of any message.
const SHORTEST_SECRET: usize = 6;

/// `release` is the latest, and `applied` its template.
pub fn follow(
    input: &Input,
    stored: &Notices,
    release: Option<&Release>,
    applied: &Template,
    progress: &Progress,
) -> Notices {
    let (notify, now) = (input.spec.notify, input.clock.now);
    let Some(release) = release.filter(|_| !notify.is_empty()) else { return Notices::default() };
    let mut notices = stored.clone();
    if notices.revision != release.revision {
        (notices.revision, notices.said) = (release.revision.clone(), Default::default());
    }
    let is_complete = release.outcome == Outcome::Complete;
    let is_blocked = progress.phase == Some(Phase::Blocked) && !is_complete;
    // Each is said again only with a higher number, so a rollout that is blocked on and off is reported once.
    let events = [
        (Event::Started, release.started == now, 0),
        (
            Event::AwaitingApproval,
            progress.awaits == Some(Awaited::Approval),
            progress.step.unwrap_or(0),
        ),
        (
            Event::Blocked,
            is_blocked
                && !matches!(progress.reason, Some(Reason::RollingBack | Reason::RolledBack)),
            progress.updated,
        ),
        (Event::RolledBack, progress.reason == Some(Reason::RolledBack), 0),
        (Event::Complete, is_complete && release.ended == Some(now), 0),
    ];
    for (event, has_happened, number) in events {
        if !has_happened || notices.said.get(&event) >= Some(&number) {
            continue;
        }
        notices.said.insert(event, number);
        notices.due.extend(notify.iter().filter(|it| it.wants(event)).map(|it| Notice {
            id: format!("{}.{event:?}.{number}", release.revision),
            receiver: it.receiver.clone(),
            event,
            at: now,
            revision: release.revision.clone(),
            images: release.images.clone(),
            cause: clipped(without_values(&progress.message, applied)),
        }));
    }
    notices.due.retain(|notice| notify.iter().any(|it| it.receiver == notice.receiver));
    let surplus = notices.due.len().saturating_sub(MOST_DUE * notify.len());
    notices.due.drain(..surplus);
    notices
}

/// Pitstop quotes none itself, but it passes on the words of other webhooks.
fn without_values(message: &str, template: &Template) -> String {
    let values = template
        .containers()
        .flat_map(|it| items(&it.json["env"]))
        .filter_map(|it| it["value"].as_str());
    values
        .filter(|it| it.len() >= SHORTEST_SECRET)
        .fold(message.into(), |text, value| text.replace(value, "…"))
}

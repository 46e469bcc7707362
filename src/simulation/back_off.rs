//! The kubelet's crash back-off. It counts every start of a container but the first, whatever stopped the one before.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::view::{Container, Pod};

const FIRST: SignedDuration = SignedDuration::from_secs(10);
const LONGEST: SignedDuration = SignedDuration::from_mins(5);
const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default)]
pub struct BackOff {
    /// By pod UID, container and the text of its image: how long the next start waits, and the time of the last.
    delays: BTreeMap<(String, String, String), (SignedDuration, Timestamp)>,
    /// By pod UID and container, when it last stopped.
    stops: BTreeMap<(String, String), Timestamp>,
}

fn key(pod: &Pod, container: &Container, image: &str) -> (String, String, String) {
    (pod.meta.uid.clone(), container.name.to_string(), image.into())
}

impl BackOff {
    pub fn note_stop(&mut self, pod: &Pod, container: &Container, at: Timestamp) {
        self.stops.insert((pod.meta.uid.clone(), container.name.to_string()), at);
    }

    pub fn note_restart(&mut self, pod: &Pod, container: &Container, image: &str, at: Timestamp) {
        let key = key(pod, container, image);
        let recent = self.delays.get(&key).filter(|(_, last)| at <= *last + FORGOTTEN_AFTER);
        self.delays.insert(key, (recent.map_or(FIRST, |(delay, _)| LONGEST.min(*delay * 2)), at));
    }

    /// Counts the tries of a container that keeps crashing, which the model does not play out.
    pub fn note_crash_loop(&mut self, pod: &Pod, container: &Container, now: Timestamp) {
        let image = &container.state.image;
        while let Some(at) = self.end_for(pod, container, image, now).filter(|at| *at < now) {
            self.note_restart(pod, container, image, at);
            self.note_stop(pod, container, at);
        }
    }

    /// When the container may start on the image of its spec. One that still runs would be stopped `now`.
    pub fn end(&self, pod: &Pod, container: &Container, now: Timestamp) -> Option<Timestamp> {
        self.end_for(pod, container, &container.image, now)
    }

    fn end_for(
        &self,
        pod: &Pod,
        container: &Container,
        image: &str,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let stopped = match container.state.running_since {
            Some(_) => now,
            None => *self.stops.get(&(pod.meta.uid.clone(), container.name.to_string()))?,
        };
        let delay = self.delays.get(&key(pod, container, image));
        let recent = delay.filter(|(_, last)| stopped <= *last + FORGOTTEN_AFTER);
        Some(recent.map_or(stopped, |(delay, _)| stopped + *delay))
    }
}

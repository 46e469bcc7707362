//! A pod's status has the times of other machines' clocks. A wait that counts from one starts when that was first seen.

use jiff::Timestamp;

use super::{Pod, clock::CLOCK_TOLERANCE};

impl Pod {
    /// Those that its kubelet or another controller has written.
    pub fn reported_times(&mut self) -> impl Iterator<Item = &mut Timestamp> {
        let starts = self.containers.iter_mut().flat_map(|it| &mut it.state.running_since);
        let reruns = self
            .reruns
            .iter_mut()
            .flat_map(|it| it.started.iter_mut().chain(it.exit.as_mut().map(|it| &mut it.1)));
        let conditions = self.true_conditions.iter_mut().flat_map(|it| &mut it.since);
        self.ready_since.iter_mut().chain(starts).chain(reruns).chain(conditions)
    }

    fn has_time(&self, at: Timestamp) -> bool {
        self.ready_since == Some(at)
            || self.containers.iter().any(|it| it.state.running_since == Some(at))
            || self
                .reruns
                .iter()
                .any(|it| it.started == Some(at) || it.exit.is_some_and(|it| it.1 == at))
            || self.true_conditions.iter().any(|it| it.since == Some(at))
    }

    /// For a pod as the API server has it, with what was noted of its `earlier` state.
    pub fn observe(&mut self, earlier: Option<&Pod>, now: Timestamp) {
        let earlier = earlier.filter(|earlier| earlier.meta.uid == self.meta.uid);
        self.seen_unready =
            (!self.ready).then(|| earlier.and_then(|it| it.seen_unready).unwrap_or(now));
        // A process that has just started cannot tell when it happened, so a turn's waits start over.
        let is_news = earlier.is_some() || (self.ready && self.open_turn().is_some());
        let created = self.meta.created.unwrap_or_default();
        let mut corrected = Vec::new();
        for at in self.reported_times() {
            let known = earlier.and_then(|earlier| {
                let correction = earlier.corrected_times.iter().find(|it| it.0 == *at);
                correction.map(|it| it.1).or(earlier.has_time(*at).then_some(*at))
            });
            let is_wrong = *at > now || (is_news && now.duration_since(*at) > CLOCK_TOLERANCE);
            let seen = known.unwrap_or(if is_wrong {
                now
            } else if is_news {
                *at
            } else {
                created.max(*at)
            });
            corrected.extend((seen != *at).then_some((*at, seen)));
            *at = seen;
        }
        self.corrected_times = corrected.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn ready_since(second: i64) -> Pod {
        Pod { ready: true, ready_since: Some(at(second)), ..Pod::default() }
    }

    #[test]
    fn a_time_from_a_wrong_clock_counts_from_first_sight_and_stays() {
        for (reported, expected) in [(700, 1000), (1300, 1000), (999, 999)] {
            let (mut first, mut second) = (ready_since(reported), ready_since(reported));
            first.observe(Some(&Pod::default()), at(1000));
            second.observe(Some(&first), at(2000));
            assert_eq!([first.ready_since, second.ready_since], [Some(at(expected)); 2]);
        }
    }

    #[test]
    fn a_list_leaves_the_past_as_it_is_but_for_a_pod_in_its_turn() {
        let turn = Some(Box::new(crate::view::Turn { open: true, ..Default::default() }));
        for (mut pod, expected) in
            [(ready_since(700), 700), (Pod { turn, ..ready_since(700) }, 1000)]
        {
            pod.observe(None, at(1000));
            assert_eq!(pod.ready_since, Some(at(expected)));
        }
    }
}

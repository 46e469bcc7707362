use std::cell::Cell;

use jiff::{SignedDuration, Timestamp};

/// How far behind a cache is taken to be at most, where nothing else can tell.
pub const WATCH_LAG: SignedDuration = SignedDuration::from_secs(5);

/// The time of a plan. It remembers the earliest deadline still ahead, which is when to plan again.
pub struct Clock {
    pub now: Timestamp,
    wake_at: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn new(now: Timestamp) -> Self {
        Self { now, wake_at: Cell::new(None) }
    }

    pub fn elapsed(&self, since: Timestamp, wait: SignedDuration) -> bool {
        if wait.is_zero() {
            // Even if `since` comes from a clock that runs ahead.
            return true;
        }
        self.reached(since.checked_add(wait).unwrap_or(Timestamp::MAX))
    }

    pub fn reached(&self, deadline: Timestamp) -> bool {
        if deadline > self.now {
            self.wake_at.set(Some(self.wake_at.get().map_or(deadline, |at| at.min(deadline))));
        }
        deadline <= self.now
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.wake_at.get()
    }
}

use std::{cell::Cell, ops::Range};

use jiff::{SignedDuration, Timestamp};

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

/// Kubernetes stores whole seconds, and a status takes a moment to arrive. A time that is this recent is believed.
pub const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(2);

/// How often a replica asks for the API server's time when it starts, and how far apart. That time comes in whole
/// seconds, so this is how close the replicas' clocks get.
pub const CLOCK_SAMPLES: (u32, SignedDuration) = (10, SignedDuration::from_millis(110));

/// What to add to this machine's clock from now on: as before, if the API server's answer to a call that lasted
/// for `call` agrees with that.
pub fn clock_offset(
    offset: SignedDuration,
    call: Range<Timestamp>,
    server: Timestamp,
) -> SignedDuration {
    let least = server.duration_since(call.end);
    let most = server.duration_since(call.start) + SignedDuration::from_secs(1);
    offset.max(least).min(most)
}

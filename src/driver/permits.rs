//! How many workloads write at once. Thousands can change together, and an API server that is flooded with their
//! writes lets the webhooks fail open.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, SemaphorePermit, SetOnce},
    task::JoinSet,
    time::sleep,
};

/// Rollouts start no faster than the others can be seen through, so no drained pod waits behind those that have not begun.
const STARTING: usize = 2;
const UNDER_WAY: usize = 16;
const ASIDE: usize = 2;
/// Then the next in line goes too, so that a slow webhook in one namespace does not stop the others.
const LONGEST_STAY: Duration = Duration::from_secs(3);

pub(super) struct WritePermits {
    starting: Arc<Semaphore>,
    under_way: Arc<Semaphore>,
    aside: Semaphore,
    longest_stay: Duration,
}

impl Default for WritePermits {
    fn default() -> Self {
        Self {
            starting: Semaphore::new(STARTING).into(),
            under_way: Semaphore::new(UNDER_WAY).into(),
            aside: Semaphore::new(ASIDE),
            longest_stay: LONGEST_STAY,
        }
    }
}

/// It waits for its turn to write, and gives that up when it is dropped.
pub(super) struct WritePermit {
    reached: Arc<SetOnce<()>>,
    _holder: JoinSet<()>,
}

impl WritePermit {
    pub fn may_write(&self) -> bool {
        self.reached.initialized()
    }
}

impl WritePermits {
    /// Room for one write by a rollout that is in line. They get it in the order in which they ask.
    pub async fn aside(&self) -> Option<SemaphorePermit<'_>> {
        self.aside.acquire().await.ok()
    }

    /// If it has to wait, `wake` is notified when it may write.
    pub fn join(&self, is_under_way: bool, wake: Arc<Notify>) -> WritePermit {
        let pool = if is_under_way { &self.under_way } else { &self.starting }.clone();
        let free = pool.clone().try_acquire_owned().ok();
        let reached = Arc::new(SetOnce::new_with(free.is_some().then_some(())));
        let mut holder = JoinSet::new();
        holder.spawn(stay(pool, free, reached.clone(), wake, self.longest_stay));
        WritePermit { reached, _holder: holder }
    }
}

async fn stay(
    pool: Arc<Semaphore>,
    mut permit: Option<OwnedSemaphorePermit>,
    reached: Arc<SetOnce<()>>,
    wake: Arc<Notify>,
    longest: Duration,
) {
    if permit.is_none() {
        permit = pool.acquire_owned().await.ok();
        reached.set(()).ok();
        wake.notify_one();
    }
    sleep(longest).await;
    drop(permit);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_start_waits_for_a_free_permit_and_keeps_no_other_rollout_back() {
        let (write_permits, wake) = (
            WritePermits { longest_stay: Duration::from_hours(1), ..WritePermits::default() },
            Arc::new(Notify::new()),
        );
        let mut permits =
            Vec::from_iter((0..STARTING + 2).map(|_| write_permits.join(false, wake.clone())));
        let writing = |permits: &[WritePermit]| permits.iter().filter(|it| it.may_write()).count();
        assert_eq!(writing(&permits), STARTING);
        assert!(write_permits.join(true, wake.clone()).may_write());
        permits.remove(0);
        wake.notified().await;
        assert_eq!(writing(&permits), STARTING);
    }

    #[tokio::test]
    async fn those_that_stay_too_long_let_the_next_one_go() {
        let (write_permits, wake) = (
            WritePermits { longest_stay: Duration::ZERO, ..WritePermits::default() },
            Arc::new(Notify::new()),
        );
        let permits =
            Vec::from_iter((0..=STARTING).map(|_| write_permits.join(false, wake.clone())));
        wake.notified().await;
        assert!(permits.iter().all(WritePermit::may_write));
    }
}

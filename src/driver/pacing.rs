//! When a loop makes its next plan.

use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Notify, watch};

use super::shared::Driver;
use crate::cluster;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// Several times what planning takes.
const REST_FOR_100_PODS: Duration = Duration::from_millis(2);
const IDLE: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct Pass {
    pub failed: bool,
    pub wake_at: Option<Timestamp>,
    /// How many its plan went through.
    pub pods: usize,
}

pub(super) struct Pacing {
    leads: watch::Receiver<bool>,
    retry: Duration,
}

impl Pacing {
    pub fn new(driver: &Driver) -> Self {
        Self { leads: driver.lease.leads(), retry: FIRST_RETRY }
    }

    pub fn is_leader(&mut self) -> bool {
        *self.leads.borrow_and_update()
    }

    pub async fn wait(&mut self, Pass { failed, wake_at, pods }: Pass, changed: &Notify) {
        // A large rollout changes all the time, and would keep a core busy with plans.
        if pods >= 100 {
            tokio::time::sleep(REST_FOR_100_PODS * (pods / 100) as u32).await;
        }
        let until =
            |at: Timestamp| at.duration_since(cluster::now()).try_into().unwrap_or_default();
        let wait = wake_at.map_or(IDLE, until).min(if failed { self.retry } else { IDLE });
        self.retry = if failed { LONGEST_RETRY.min(self.retry * 2) } else { FIRST_RETRY };
        tokio::select! {
            () = changed.notified() => {}
            Ok(()) = self.leads.changed() => {}
            () = tokio::time::sleep(wait) => {}
        }
    }
}

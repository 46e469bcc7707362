//! The calls whose replies go into a later plan: which pod leads, and how an action has ended.

use std::sync::Arc;

use kube::Client;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::pod_call;
use crate::{
    cluster,
    rollout::Ask,
    snapshot::{Answered, Replies, Reply},
};

/// So that one rollout's pods cannot take every permit.
const MOST_FOR_A_ROLLOUT: usize = 16;
static IN_ALL: Semaphore = Semaphore::const_new(256);

/// One rollout's.
pub(super) struct Asks {
    replies: Arc<Mutex<Replies>>,
    permits: Arc<Semaphore>,
    wake: Arc<Notify>,
}

impl Asks {
    pub fn new(wake: Arc<Notify>) -> Self {
        Self { replies: Arc::default(), permits: Semaphore::new(MOST_FOR_A_ROLLOUT).into(), wake }
    }

    pub fn replies(&self) -> Replies {
        self.replies.lock().clone()
    }

    /// Does nothing while that pod is being asked the same.
    pub fn send(&self, client: &Client, Ask { pod, purpose, call }: Ask) {
        let key = (pod.meta.uid.clone(), purpose);
        if std::mem::replace(
            &mut self.replies.lock().entry(key.clone()).or_default().is_running,
            true,
        ) {
            return;
        }
        let (client, replies, permits, wake) =
            (client.clone(), self.replies.clone(), self.permits.clone(), self.wake.clone());
        tokio::spawn(async move {
            let _permits = (permits.acquire().await, IN_ALL.acquire().await);
            let outcome = pod_call::call(&client, &pod, &call).await;
            let latest = Some(Answered { at: cluster::now(), outcome });
            replies.lock().insert(key, Reply { is_running: false, latest });
            wake.notify_one();
        });
    }
}

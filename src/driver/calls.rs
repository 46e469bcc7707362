//! Hooks and reloads, sent in the background because a pod may take seconds to answer.
//!
//! An answer is kept until a plan asks for the same call again. That plan's write records it, so it rests on the
//! pod as it is then, and an answer that no plan wants any more is never recorded.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use arcstr::ArcStr;
use jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::pod_call;
use crate::{
    change::ReloadTarget,
    rollout::{PodWrite, Write},
    view::{HookState, Pod, PodCall, Turn},
};

const MOST_IN_ALL: usize = 256;
/// So that one rollout's pods cannot take every permit.
const MOST_FOR_A_ROLLOUT: usize = 16;
const REMEMBERED_FOR: Duration = Duration::from_mins(1);

type Answer = Result<(), String>;

/// The pods that any rollout is calling, by UID.
#[derive(Default)]
pub(super) struct CallPermits(Arc<Mutex<HashSet<String>>>);

struct CallPermit {
    call_permits: CallPermits,
    uid: String,
}

impl CallPermits {
    fn open(&self, uid: &str) -> Option<CallPermit> {
        let mut busy = self.0.lock();
        let is_free = busy.len() < MOST_IN_ALL && busy.insert(uid.into());
        is_free.then(|| CallPermit { call_permits: Self(self.0.clone()), uid: uid.into() })
    }
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        self.call_permits.0.lock().remove(&self.uid);
    }
}

/// An answer to one of two equal requests will do for the other.
#[derive(Clone, PartialEq)]
enum Request {
    Hook { call: PodCall, turn: Turn, is_before_stop: bool },
    Reload { target: ReloadTarget, container_id: Option<ArcStr> },
    ReloadConfig { call: PodCall, files_since: Option<Timestamp> },
}

impl Request {
    fn of(write: &Write) -> Option<(&Arc<Pod>, Self)> {
        let Write::Pod(pod, write) = write else { return None };
        let request = match &**write {
            PodWrite::Hook { call, passed } => {
                let is_before_stop =
                    pod.turn.as_ref().is_some_and(|it| it.before_stop != passed.before_stop);
                // These change within a turn.
                let (at, before_stop, after_ready) =
                    (Default::default(), HookState::Due, HookState::Due);
                let turn = Turn { at, before_stop, after_ready, ..passed.clone() };
                Self::Hook { call: call.clone(), turn, is_before_stop }
            }
            PodWrite::Reload(target, _) => Self::Reload {
                target: target.clone(),
                container_id: pod.container(&target.container).and_then(|it| it.state.id.clone()),
            },
            PodWrite::ReloadConfig { call, .. } => Self::ReloadConfig {
                call: call.clone(),
                files_since: pod.record.as_ref().and_then(|it| it.left.not_before),
            },
            _ => return None,
        };
        Some((pod, request))
    }

    async fn send(&self, client: &Client, pod: &Pod) -> Answer {
        let answer = async |call| pod_call::call(client, pod, call).await.into_result();
        match self {
            Self::Hook { call, .. } => answer(call).await,
            Self::ReloadConfig { call, .. } => {
                answer(call).await.map_err(|why| format!("its reload failed: {why}"))
            }
            Self::Reload { target: ReloadTarget { method, port, path, body, .. }, .. } => {
                let call = PodCall::sending(*port, path, *method, body.clone());
                let outcome = pod_call::call(client, pod, &call).await;
                outcome
                    .into_result()
                    .map_err(|why| format!("the reload at port {port} failed: {why}"))
            }
        }
    }
}

struct Call {
    request: Request,
    refusal_key: Option<String>,
    began: Instant,
    answer: Arc<OnceLock<(Instant, Answer)>>,
    /// Its answer has been used.
    is_settled: bool,
}

impl Call {
    fn is_running(&self) -> bool {
        self.answer.get().is_none()
    }

    fn serves(&self, request: &Request) -> bool {
        !self.is_settled && self.request == *request
    }
}

/// One rollout's calls.
pub(super) struct Calls {
    /// By the pod's UID.
    latest: HashMap<String, Call>,
    wake: Arc<Notify>,
}

impl Calls {
    pub fn new(wake: Arc<Notify>) -> Self {
        Self { latest: HashMap::new(), wake }
    }

    /// Starts the calls that `writes` need. None is queued, because its turn might be withdrawn while it waits:
    /// a later plan asks again. Returns false if one got no permit, since nothing may wake the loop for that.
    pub fn send(&mut self, client: &Client, call_permits: &CallPermits, writes: &[Write]) -> bool {
        self.latest.retain(|_, call| {
            call.answer.get().is_none_or(|(at, _)| at.elapsed() < REMEMBERED_FOR)
        });
        let mut wanted = Vec::new();
        for write in writes {
            let Some((pod, request)) = Request::of(write) else { continue };
            let latest = self.latest.get(&pod.meta.uid);
            if latest.is_none_or(|call| !call.is_running() && !call.serves(&request)) {
                wanted.push((latest.map(|call| call.began), pod, request, write.refusal_key()));
            }
        }
        // Pods that never answer must not keep the others from being called.
        wanted.sort_by_key(|(last_called, ..)| *last_called);

        let running = self.latest.values().filter(|call| call.is_running()).count();
        let mut had_permits = true;
        for (_, pod, request, refusal_key) in
            wanted.into_iter().take(MOST_FOR_A_ROLLOUT.saturating_sub(running))
        {
            let Some(permit) = call_permits.open(&pod.meta.uid) else {
                had_permits = false;
                continue;
            };
            let answer = self.spawn(client.clone(), permit, pod.clone(), request.clone());
            let call =
                Call { request, refusal_key, began: Instant::now(), answer, is_settled: false };
            self.latest.insert(pod.meta.uid.clone(), call);
        }
        had_permits
    }

    /// The call runs to its end even if the rollout does not, so that the next one cannot overtake it.
    fn spawn(
        &self,
        client: Client,
        permit: CallPermit,
        pod: Arc<Pod>,
        request: Request,
    ) -> Arc<OnceLock<(Instant, Answer)>> {
        let answer = Arc::new(OnceLock::new());
        let (slot, wake) = (answer.clone(), self.wake.clone());
        tokio::spawn(async move {
            let answer = request.send(&client, &pod).await;
            drop(permit);
            slot.get_or_init(|| (Instant::now(), answer));
            wake.notify_one();
        });
        answer
    }

    /// `None` while the write has to wait for its pod. One that calls no pod is good to go.
    pub fn answer(&self, write: &Write) -> Option<Answer> {
        let Some((pod, request)) = Request::of(write) else { return Some(Ok(())) };
        let call = self.latest.get(&pod.meta.uid).filter(|call| call.serves(&request))?;
        call.answer.get().map(|it| it.1.clone())
    }

    /// The next plan that has this write calls the pod again.
    pub fn settle(&mut self, write: &Write) {
        if let Some((pod, _)) = Request::of(write)
            && let Some(call) = self.latest.get_mut(&pod.meta.uid)
        {
            call.is_settled = true;
        }
    }

    pub fn awaits_hook(&self, refusal_key: &str) -> bool {
        self.latest.values().any(|call| {
            matches!(call.request, Request::Hook { .. })
                && !call.is_settled
                && call.refusal_key.as_deref() == Some(refusal_key)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client() -> Client {
        Client::new(axum::Router::new(), "default")
    }

    /// The pods have no IP, so each call fails as soon as it runs.
    fn hooks(pods: std::ops::Range<usize>) -> Vec<Write> {
        let hook = |uid: usize| {
            let mut pod = Pod::default();
            pod.meta.uid = uid.to_string();
            let hook = PodWrite::Hook {
                call: PodCall::sending(80, "/", Default::default(), String::new()),
                passed: Turn::default(),
            };
            Write::Pod(pod.into(), hook.into())
        };
        pods.map(hook).collect()
    }

    #[tokio::test]
    async fn rollouts_share_a_bounded_number_of_calls_and_one_for_each_pod() {
        let call_permits = CallPermits::default();
        let send = |pods| Calls::new(Arc::default()).send(&client(), &call_permits, &hooks(pods));
        assert!(send(0..100));
        assert_eq!(call_permits.0.lock().len(), MOST_FOR_A_ROLLOUT);
        assert!(!send(0..1));
        assert!((MOST_FOR_A_ROLLOUT..MOST_IN_ALL).all(|pod| send(pod..pod + 1)));
        assert!(!send(MOST_IN_ALL..MOST_IN_ALL + 1));
    }

    #[tokio::test]
    async fn pods_that_keep_failing_leave_room_for_the_others() {
        let (call_permits, writes) = (CallPermits::default(), hooks(0..MOST_FOR_A_ROLLOUT + 1));
        let mut calls = Calls::new(Arc::default());
        for _ in 0..2 {
            calls.send(&client(), &call_permits, &writes);
            while calls.latest.values().any(Call::is_running) {
                calls.wake.notified().await;
            }
            writes.iter().for_each(|write| calls.settle(write));
        }
        assert_eq!(calls.latest.len(), writes.len());
    }
}

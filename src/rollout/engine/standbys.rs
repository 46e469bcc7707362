//! Some applications keep only their leader Ready. Under `leader`, a plan takes the others for Ready too, so that they
//! go within the budget and leave room for the leader.

use std::sync::Arc;

use jiff::SignedDuration;

use crate::view::{Clock, Gate, Pod, health};

const OVERLAP: SignedDuration = SignedDuration::from_secs(35);

/// No probe speaks for its unready containers, so they have to have stayed up.
pub fn may_be_standby(pod: &Pod, clock: &Clock) -> bool {
    let has_stayed_up = |since| clock.elapsed(since, health::UNPROBED_PROOF);
    (pod.is_standby || !pod.healthy)
        && pod.is_live()
        && pod.trouble().is_none()
        && pod
            .long_running_containers()
            .all(|it| it.state.ready || it.state.running_since.is_some_and(has_stayed_up))
        && (pod.is_standby || pod.long_running_containers().any(|it| !it.state.ready))
        && health::old_containers_gone(pod, clock)
}

fn serving(pods: &[Arc<Pod>]) -> impl Iterator<Item = &Arc<Pod>> {
    pods.iter().filter(|it| it.is_live() && it.healthy && !it.is_standby)
}

pub fn count_serving(pods: &[Arc<Pod>]) -> usize {
    serving(pods).count()
}

/// For longer than an old leader's probe takes to fail.
pub fn serve_together(pods: &[Arc<Pod>], clock: &Clock) -> bool {
    let has_lasted = |pod: &&Arc<Pod>| {
        pod.open_turn().is_none() && pod.ready_since.is_some_and(|at| clock.elapsed(at, OVERLAP))
    };
    count_serving(pods) > 1 && serving(pods).filter(has_lasted).count() > 1
}

/// While no pod serves, none stands by for another, unless a turn has just had the leader step down.
pub fn take_for_ready(pods: &mut [Arc<Pod>], fits: impl Fn(&Pod) -> bool, clock: &Clock) {
    if count_serving(pods) == 0 && pods.iter().all(|it| it.open_turn().is_none()) {
        return;
    }
    for pod in pods.iter_mut().filter(|it| may_be_standby(it, clock) && fits(it)) {
        let pod = Arc::make_mut(pod);
        (pod.is_standby, pod.healthy, pod.ready) = (true, true, pod.gate != Gate::Closed);
        pod.ready_since = pod.containers.iter().filter_map(|it| it.state.running_since).max();
        pod.containers.iter_mut().for_each(|it| it.state.ready = true);
    }
}

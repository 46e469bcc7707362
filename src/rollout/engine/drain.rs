//! Takes a pod out of its Services, and gives their clients time to notice.

use std::ops::ControlFlow::{Break, Continue};

use super::input::Input;
use crate::{
    rollout::write::{Next, PodWrite},
    view::{Gate, Pod},
};

/// Continues once the pod has been out of service for long enough, or cannot be drained.
pub fn drain(input: &Input, pod: &Pod) -> Next {
    let Some(wait) = input.spec.drain.wait().filter(|_| pod.gate != Gate::Absent) else {
        return Continue(());
    };
    if pod.gate != Gate::Closed {
        return Break(Some(PodWrite::close_gate()));
    }
    let is_over = !pod.healthy || pod.seen_unready.is_some_and(|at| input.clock.elapsed(at, wait));
    if is_over { Continue(()) } else { Break(None) }
}

//! The hold outside a policy's windows.

use super::{input::Input, member::Member};
use crate::api::{Hold, Opening, Promotion, WindowState, opening};

fn has_begun(member: &Member) -> bool {
    member.in_turn() && member.is_granted_target()
}

/// With how many pods at the front of the line may finish their turns. A release with no turn left to start completes.
pub(super) fn hold(input: &Input) -> Option<(Hold, usize)> {
    let is_promoted = input.steering.promoted.get(&input.stage.name) == Some(&Promotion::Full);
    if input.spec.windows.is_empty() || input.goal.passes_holds() || is_promoted {
        return None;
    }
    let old = || input.kept().filter(|it| it.is_old() && it.obstacle().is_none());
    // As for any hold, it is not lifted by scaling its pods away.
    if old().all(has_begun) && input.stage.window != Some(WindowState::Held) {
        return None;
    }
    let opening = opening(input.spec.windows, input.clock.now)?;
    let (Opening::OpenUntil(until) | Opening::ClosedUntil(until)) = opening;
    input.clock.reached(until);
    let is_closed = matches!(opening, Opening::ClosedUntil(_));
    is_closed.then(|| (Hold::Window { opens: until }, old().filter(|it| has_begun(it)).count()))
}

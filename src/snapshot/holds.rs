//! The holds that a workload is under, and what follows from having any.

use super::context::WorkloadContext;
use crate::{
    api::{DrivenBy, Hold, Mode, OnFailure, WindowState, is_default},
    strategy,
    view::OwnStrategy,
};

impl WorkloadContext {
    /// Those of its policy, whether or not they keep a pod back now.
    pub fn holds(&self) -> impl Iterator<Item = Hold> {
        self.policy.iter().flat_map(|policy| {
            let more = [
                self.is_manual().then_some(Hold::Manual),
                self.is_paused_by_hand().then_some(Hold::PausedByHand),
                policy
                    .spec
                    .workload_order
                    .as_ref()
                    .filter(|_| !self.rolls_whole())
                    .map(|_| Hold::Order),
            ];
            policy.spec.rollout_spec().holds().chain(more.into_iter().flatten())
        })
    }

    fn has_topology_or_hooks(&self) -> bool {
        self.has_leader()
            || self
                .policy
                .as_ref()
                .is_some_and(|it| it.spec.topology.is_some() || !is_default(&it.spec.hooks))
    }

    /// The user has asked for something that Kubernetes would not keep to while it replaces pods.
    pub fn steers_replacements(&self, is_rollback: bool) -> bool {
        let on_failure = self.policy.as_ref().map(|it| it.spec.on_failure);
        self.holds_or_orders(is_rollback)
            || (on_failure == Some(OnFailure::Rollback)
                && self.workload.strategy != OwnStrategy::Recreate)
    }

    /// The user has a say in which pod gets the release when.
    pub fn holds_or_orders(&self, is_rollback: bool) -> bool {
        let Some(policy) = &self.policy else { return false };
        // Kubernetes would scale both versions of a paused Deployment, so a rollout is not handed over then.
        if self.workload.paused && self.stored_driven_by() == DrivenBy::Pitstop {
            return true;
        }
        match self.workload.strategy {
            OwnStrategy::OnDelete => true,
            OwnStrategy::Recreate => self.holds().any(|hold| match hold {
                Hold::Manual | Hold::PausedByHand => true,
                Hold::Order => false,
                Hold::Steps => !is_rollback && self.has_steps_left(),
                Hold::Windows => {
                    !is_rollback
                        && self.stage().is_none_or(|it| it.window != Some(WindowState::Passed))
                }
                _ => !is_rollback,
            }),
            OwnStrategy::Rolling { .. } => {
                self.holds().next().is_some()
                    || policy.spec.update_strategy.orders()
                    || self.has_topology_or_hooks()
            }
        }
    }

    pub fn holds_in_an_outage(&self) -> bool {
        let Some(policy) = &self.policy else { return false };
        let asks = self.holds().next().is_some()
            || policy.spec.mode == Mode::InPlaceOnly
            || policy.defect.is_some()
            || (self.has_topology_or_hooks() && !self.rolls_whole())
            || self.aborted().is_some();
        // Under `OnDelete` the controller rolls nothing out by itself.
        asks && self.workload.strategy != OwnStrategy::OnDelete
    }

    /// By `pitstop pause`. Unlike the policy's own holds, that stops a rollback too.
    pub fn is_paused_by_hand(&self) -> bool {
        let Some(steering) = self.policy.as_ref().map(|it| &it.steering) else { return false };
        !steering.paused.is_empty() && self.rollout_name().is_some_and(|it| steering.is_paused(&it))
    }

    pub fn has_steps_left(&self) -> bool {
        let Some(policy) = self.policy.as_ref().filter(|it| !it.spec.effective_steps().is_empty())
        else {
            return false;
        };
        self.stage().is_none_or(|stage| {
            let stage =
                strategy::stage_under(stage, policy.spec.effective_steps(), &policy.steering);
            (stage.passed as usize) < stage.steps.len()
        })
    }
}

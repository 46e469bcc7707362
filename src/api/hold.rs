//! Everything that keeps a pod from its turn because the user has asked for that.

use std::fmt;

use jiff::Timestamp;

use super::{Awaited, amount::Amount, policy::RolloutSpec};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    Paused,
    PausedByHand,
    /// Before it is known which step the rollout is in.
    Steps,
    Soak {
        step: u32,
        until: Timestamp,
    },
    Approval(u32),
    Analysis(u32),
    Aborted,
    /// Before it is known whether one is open.
    Windows,
    Window {
        opens: Timestamp,
    },
    NoCanary(u32),
    Partition(Amount),
    Selector,
    Manual,
    DeploymentPaused,
    Whole,
    Order,
    OwnPartition(u32),
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => f.write_str("the policy is paused"),
            Self::PausedByHand => f.write_str("this release is paused until `pitstop resume`"),
            Self::Steps => f.write_str("the policy has steps"),
            Self::Soak { step, until } => write!(f, "step {step} soaks until {until:.0}"),
            Self::Approval(step) => {
                write!(f, "step {step} waits for approval by `pitstop promote`")
            }
            Self::Analysis(step) => write!(f, "step {step} waits for its analysis"),
            Self::Windows => f.write_str("the policy has windows"),
            Self::Window { opens } => write!(f, "the next window opens at {opens:.0}"),
            Self::Aborted => f.write_str("the release is aborted"),
            Self::NoCanary(step) => {
                write!(f, "step {step} has lost its pods; scale up, or promote it")
            }
            Self::Partition(amount) => write!(f, "the policy's partition is {amount}"),
            Self::Selector => f.write_str("the policy's selector does not match"),
            Self::Manual => f.write_str("the trigger is Manual"),
            Self::DeploymentPaused => f.write_str("the Deployment is paused"),
            Self::Whole => {
                f.write_str("the policy asks for a hold, and a workload that does not roll pod by pod is held whole")
            }
            Self::Order => f.write_str("the policy has a workloadOrder"),
            Self::OwnPartition(count) => write!(f, "the StatefulSet's own partition is {count}"),
        }
    }
}

impl Hold {
    /// It says how many pods may go, and not which.
    pub fn counts_pods(self) -> bool {
        match self {
            Self::Partition(_) | Self::OwnPartition(_) | Self::Steps | Self::Soak { .. } => true,
            Self::Approval(_) | Self::Analysis(_) | Self::NoCanary(_) => true,
            Self::Paused | Self::PausedByHand | Self::DeploymentPaused | Self::Aborted => false,
            Self::Selector | Self::Manual | Self::Whole | Self::Order => false,
            Self::Windows | Self::Window { .. } => false,
        }
    }

    pub fn awaits(self) -> Option<Awaited> {
        match self {
            Self::Approval(_) => Some(Awaited::Approval),
            Self::Analysis(_) => Some(Awaited::Data),
            Self::Soak { .. } => Some(Awaited::Soak),
            Self::Window { .. } => Some(Awaited::Window),
            _ => None,
        }
    }
}

impl RolloutSpec<'_> {
    /// The holds that the spec itself asks for.
    pub fn holds(self) -> impl Iterator<Item = Hold> {
        let holds = [
            self.strategy.paused.then_some(Hold::Paused),
            self.strategy.partition.filter(|it| !it.is_zero()).map(Hold::Partition),
            self.strategy.selector.as_ref().map(|_| Hold::Selector),
            self.steps.first().map(|_| Hold::Steps),
            self.windows.first().map(|_| Hold::Windows),
        ];
        holds.into_iter().flatten()
    }
}

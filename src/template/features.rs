use crate::api::Rights;

/// What the cluster can do to a running pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Features {
    pub restarts_sidecars: bool,
    pub resizes: bool,
    pub lowers_memory_limits: bool,
    pub rights: Rights,
}

impl Features {
    /// `minor` is the oldest 1.x among the API server and the kubelets.
    pub fn of(minor: u32, serves_resize: bool) -> Self {
        Self {
            restarts_sidecars: minor >= 32,
            resizes: serves_resize && minor >= 33,
            lowers_memory_limits: minor >= 34,
            rights: Rights::ALL,
        }
    }
}

impl Default for Features {
    fn default() -> Self {
        Self::of(u32::MAX, true)
    }
}

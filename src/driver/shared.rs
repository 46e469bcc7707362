//! What all of the driver's loops share.

use std::sync::Arc;

use kube::Client;

use super::{
    calls::CallPermits,
    confirm::{Assumptions, Confirmation},
    events::Recorder,
    lease::Lease,
    permits::WritePermits,
    questions::ProviderPermits,
};
use crate::cluster::{Cache, LiveReader};

pub(super) struct Driver {
    pub client: Client,
    pub reader: LiveReader,
    pub cache: Arc<Cache>,
    pub lease: Arc<Lease>,
    pub recorder: Recorder,
    pub call_permits: CallPermits,
    pub write_permits: WritePermits,
    pub provider_permits: ProviderPermits,
}

impl Driver {
    /// Whether the writes that rest on `assumed` may go out. If not, a newer plan is due at once or with the next event.
    pub async fn confirm(&self, assumed: Assumptions<'_>) -> kube::Result<bool> {
        if assumed.is_empty() {
            return Ok(true);
        }
        let (leads, confirmation) =
            tokio::try_join!(self.lease.is_held(), assumed.confirm(&self.reader))?;
        let Confirmation::Behind(newer) = confirmation else { return Ok(leads) };
        newer.into_iter().for_each(|object| self.cache.refresh(object));
        Ok(false)
    }
}

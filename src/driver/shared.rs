//! What all of the driver's loops share.

use std::sync::Arc;

use kube::Client;
use tokio::sync::watch;

use super::{
    calls::CallPermits, events::Recorder, permits::WritePermits, questions::ProviderPermits,
};
use crate::cluster::Cache;

pub(super) struct Driver {
    pub client: Client,
    pub cache: Arc<Cache>,
    pub leads: watch::Receiver<bool>,
    pub recorder: Recorder,
    pub call_permits: CallPermits,
    pub write_permits: WritePermits,
    pub provider_permits: ProviderPermits,
}

use serde::Deserialize;

use super::{
    WorkloadKey,
    meta::{Meta, WireMeta},
};
use crate::api::LedgerSpec;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WireLedger")]
pub struct Ledger {
    pub meta: Meta,
    pub spec: LedgerSpec,
    /// Its workload was deleted with `--cascade=orphan`.
    pub is_orphan: bool,
}

impl Ledger {
    pub fn workload(&self) -> Option<WorkloadKey> {
        WorkloadKey::new(&self.meta.namespace, &self.spec.workload.kind, &self.spec.workload.name)
    }
}

#[derive(Deserialize)]
struct WireLedger {
    metadata: WireMeta,
    spec: LedgerSpec,
}

impl From<WireLedger> for Ledger {
    fn from(wire: WireLedger) -> Self {
        Self { is_orphan: !wire.metadata.has_owner(), meta: wire.metadata.into(), spec: wire.spec }
    }
}

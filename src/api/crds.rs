//! Generates the chart's CRDs from the types.

use kube::CustomResourceExt;

use super::{UpgradePolicy, ledger::UpgradeLedger, sidecar::SidecarUpgrade};

#[test]
fn the_charts_crds_match_the_types() {
    for mut crd in [UpgradePolicy::crd(), UpgradeLedger::crd(), SidecarUpgrade::crd()] {
        // Uninstalling must not delete the user's policies.
        crd.metadata.annotations = Some([("helm.sh/resource-policy".into(), "keep".into())].into());
        let generated = format!(
            "# Generated from src/api by: UPDATE_CRDS=1 cargo test --lib crds\n{}",
            serde_saphyr::to_string(&crd).unwrap()
        );
        let root = env!("CARGO_MANIFEST_DIR");
        let path = format!("{root}/charts/pitstop/templates/crd-{}.yaml", crd.spec.names.plural);
        if std::env::var_os("UPDATE_CRDS").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        let committed = std::fs::read_to_string(&path).unwrap();
        assert!(committed == generated, "{path} is stale; its first line says how to update it");
    }
}

//! Generates the chart's CRDs, and the docs' tables of their fields, from the types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{
    ClusterPolicyStatus, UpgradePolicy, field_tables, ledger::UpgradeLedger,
    sidecar::SidecarUpgrade,
};

const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";

/// An UpgradePolicy's, with a selector of namespaces for its target.
fn cluster_policy() -> CustomResourceDefinition {
    let mut crd = json!(UpgradePolicy::crd());
    let names = json!({"kind": "ClusterUpgradePolicy", "plural": "clusterupgradepolicies", "singular": "clusterupgradepolicy"});
    json_patch::merge(
        &mut crd,
        &json!({"metadata": {"name": "clusterupgradepolicies.pitstop.dev"}, "spec": {"scope": "Cluster", "names": names}}),
    );
    let column = |name, kind, path| json!({"name": name, "type": kind, "jsonPath": path});
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = json!([
        column("Namespaces", "integer", ".status.namespaces"),
        column("Age", "date", ".metadata.creationTimestamp"),
        column("Message", "string", ".status.message"),
    ]);
    let schema = crd.pointer_mut(SCHEMA).unwrap();
    let mut namespaces = schema["properties"]["spec"]["properties"]["workloadSelector"].clone();
    namespaces["description"] = "Among the enabled namespaces. All of them by default.".into();
    let workloads = json!({"description": "The Deployments, StatefulSets and DaemonSets with these labels, each on its own budget. All of them by default."});
    let spec = json!({"description": "Which workloads it covers, and how their pods are upgraded.", "properties": {"targetRef": null, "namespaceSelector": namespaces, "workloadSelector": workloads}});
    let description = "A default for many namespaces, which any UpgradePolicy overrides. Pitstop keeps a copy of it in each, named cluster-NAME.";
    json_patch::merge(
        schema,
        &json!({"title": "ClusterUpgradePolicy", "description": description, "properties": {"spec": spec}}),
    );
    let mut status = json!(schemars::schema_for!(ClusterPolicyStatus));
    json_patch::merge(&mut status, &json!({"$schema": null, "title": null}));
    schema["properties"]["status"] = status;
    serde_json::from_value(crd).unwrap()
}

/// The API server refuses a null where there is an enum, even one that lists null. It drops a null that is not nullable.
fn drop_nulls_of_enums(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls_of_enums),
        Value::Object(fields) => {
            if let Some(Value::Array(values)) = fields.get_mut("enum") {
                values.retain(|it| !it.is_null());
                fields.remove("nullable");
            }
            fields.values_mut().for_each(drop_nulls_of_enums);
        }
        _ => {}
    }
}

fn unexplained(path: &str, schema: &Value) -> Vec<String> {
    let fields = schema["properties"].as_object().into_iter().flatten();
    let own = fields.flat_map(|(name, field)| {
        let path = format!("{path}.{name}");
        let is_silent = field["description"].as_str().is_none_or(str::is_empty);
        is_silent.then(|| path.clone()).into_iter().chain(unexplained(&path, field))
    });
    let entries = ["items", "additionalProperties"].into_iter().filter_map(|it| schema.get(it));
    own.chain(entries.flat_map(|it| unexplained(path, it))).collect()
}

#[test]
fn kubectl_explain_has_words_for_every_field_of_the_crds() {
    let crds =
        [UpgradePolicy::crd(), cluster_policy(), UpgradeLedger::crd(), SidecarUpgrade::crd()];
    let silent = crds
        .map(|crd| unexplained(&crd.spec.names.kind, json!(crd).pointer(SCHEMA).unwrap()))
        .concat();
    assert!(silent.is_empty(), "{}", silent.join(" "));
}

#[test]
fn the_charts_crds_match_the_types() {
    for crd in [UpgradePolicy::crd(), cluster_policy(), UpgradeLedger::crd(), SidecarUpgrade::crd()]
    {
        let mut crd = json!(crd);
        drop_nulls_of_enums(&mut crd);
        let mut crd: CustomResourceDefinition = serde_json::from_value(crd).unwrap();
        // Uninstalling must not delete the user's policies.
        crd.metadata.annotations = Some([("helm.sh/resource-policy".into(), "keep".into())].into());
        let generated = format!(
            "# Generated from src/api by: UPDATE_CRDS=1 cargo test --lib crds\n{}",
            serde_saphyr::to_string(&crd).unwrap()
        );
        assert_generated(
            &format!("charts/pitstop/templates/crd-{}.yaml", crd.spec.names.plural),
            &generated,
        );
    }
}

#[test]
fn the_tables_of_fields_match_the_crds() {
    let schemas = [UpgradePolicy::crd(), cluster_policy(), SidecarUpgrade::crd()]
        .map(|crd| json!(crd).pointer(SCHEMA).unwrap().clone());
    assert_generated("docs/reference/fields.md", &field_tables::page(&schemas));
}

fn assert_generated(path: &str, generated: &str) {
    let path = format!("{}/{path}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UPDATE_CRDS").is_some() {
        std::fs::write(&path, generated).unwrap();
    }
    let committed = std::fs::read_to_string(&path).unwrap();
    assert!(committed == generated, "{path} is stale; its first line says how to update it");
}

//! Warns of a template's edit that a SidecarUpgrade overrides.

use serde_json::{Value, json};

use crate::{
    api::SidecarContainer,
    snapshot::WorkloadContext,
    template::{Quantity, Template, variables},
};

/// Checks the step from `old` to the workload's template.
pub fn check_claims(context: &WorkloadContext, old: &Template) -> Vec<String> {
    let workload = &context.workload;
    let mut warnings = Vec::new();
    for upgrade in &context.sidecars {
        let selector = &upgrade.spec.selector;
        if workload.opts_out() || selector.is_empty() || !selector.matches(&workload.pod_labels) {
            continue;
        }
        for claim in &upgrade.spec.containers {
            let fields = overridden(claim, old, &workload.template);
            if !fields.is_empty() {
                warnings.push(format!(
                    "SidecarUpgrade {:?} claims the {} of container {:?}, so that part of this change reaches no pod; make it there instead",
                    upgrade.meta.name,
                    fields.join(" and "),
                    claim.name,
                ));
            }
        }
    }
    warnings
}

/// The fields that the template changes to something else than the claim has.
fn overridden(claim: &SidecarContainer, old: &Template, new: &Template) -> Vec<&'static str> {
    let name = &*claim.name;
    let Some(after) = new.container(name).map(|it| it.json) else { return Vec::new() };
    let before = old.container(name).map_or(&Value::Null, |it| it.json);
    let is_lost = |field: &str, claimed: Value| {
        !claimed.is_null() && before[field] != after[field] && after[field] != claimed
    };
    let resources = claim.amounts().any(|(key, claimed)| {
        let [before, after] = [old, new].map(|it| Quantity::from_json(it.resource(name, key)?));
        before != after && after != Quantity::from_json(&claimed)
    });
    let sides = [before, after].map(variables);
    let env = claim.env.iter().any(|claimed| {
        let [before, after] = sides.each_ref().map(|it| it.get(&*claimed.name).copied());
        before != after && after != Some(&json!(claimed))
    });
    let fields = [
        ("image", is_lost("image", json!(claim.image))),
        ("resources", resources),
        ("env", env),
        ("args", is_lost("args", json!(claim.args))),
    ];
    fields.into_iter().filter(|(_, is_lost)| *is_lost).map(|(field, _)| field).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::{Object, Resource, Snapshot};

    fn warnings(label: &str, edit: Value) -> Vec<String> {
        let template = |edit: &Value| {
            let mut proxy =
                json!({"name": "proxy", "image": "proxy:1", "resources": {"limits": {"cpu": "1"}}});
            json_patch::merge(&mut proxy, edit);
            json!({"metadata": {"labels": {"mesh": label}}, "spec": {"containers": [proxy]}})
        };
        let workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"template": template(&edit)}});
        let workload = object(&workload).into_workload().unwrap();
        let claim =
            json!({"name": "proxy", "image": "proxy:2", "resources": {"limits": {"cpu": "2"}}});
        let spec = json!({"selector": {"matchLabels": {"mesh": "on"}}, "containers": [claim]});
        let upgrade = json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": "SidecarUpgrade", "metadata": {"name": "mesh"}, "spec": spec});
        let mut context = Snapshot::default().context_for(workload);
        context.sidecars = Vec::from_iter(object(&upgrade).into_sidecar());
        check_claims(&context, &Template::new(template(&json!({}))))
    }

    fn object(json: &Value) -> Object {
        let resource =
            Resource::of(json["apiVersion"].as_str().unwrap(), json["kind"].as_str().unwrap());
        Object::read(resource.unwrap(), json).unwrap()
    }

    #[test]
    fn only_an_edit_that_a_claim_overrides_is_warned_of() {
        let edit = json!({"image": "proxy:3", "resources": {"limits": {"cpu": "3"}}});
        let [warning] = &warnings("on", edit.clone())[..] else { panic!("expected one warning") };
        assert!(warning.starts_with(
            "SidecarUpgrade \"mesh\" claims the image and resources of container \"proxy\""
        ));
        let quiet = [
            warnings("off", edit),
            warnings("on", json!({"image": "proxy:2", "resources": {"limits": {"cpu": "2000m"}}})),
            warnings("on", json!({"args": ["-v"], "resources": {"limits": {"memory": "1Gi"}}})),
        ];
        assert_eq!(quiet.concat(), [""; 0]);
    }
}

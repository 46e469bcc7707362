//! Renders an edit as a JSON patch for the object under review.

use json_patch::{AddOperation, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use serde_json::{Value, json};

use super::{Action, Patch};
use crate::{api::marks, change::Entries, rollout::PodEdit, workload::Pod};

pub(super) fn render(patch: &Patch, action: &Action) -> json_patch::Patch {
    let mut operations = Operations::default();
    match (patch, action) {
        (Patch::SetSize(size), _) => operations.set(&["spec", "replicas"], Some((*size).into())),
        (Patch::Pod(edit), Action::CreatePod(pod) | Action::UpdatePod { new: pod, .. }) => {
            operations.edit(pod, edit)
        }
        (Patch::Pod(_), _) => {}
    }
    json_patch::Patch(operations.0)
}

#[derive(Default)]
struct Operations(Vec<PatchOperation>);

impl Operations {
    /// A patch that does not apply fails the request, so a key is added before it is removed.
    fn set(&mut self, tokens: &[&str], value: Option<Value>) {
        let path = PointerBuf::from_tokens(tokens.iter().copied());
        let removal =
            value.is_none().then(|| PatchOperation::Remove(RemoveOperation { path: path.clone() }));
        self.0.push(PatchOperation::Add(AddOperation { path, value: value.unwrap_or("".into()) }));
        self.0.extend(removal);
    }

    fn entries(&mut self, map: &str, exists: bool, entries: &Entries) {
        if !exists && !entries.is_empty() {
            self.set(&["metadata", map], Some(json!({})));
        }
        for (key, value) in entries {
            self.set(&["metadata", map, key], value.as_deref().map(Into::into));
        }
    }

    fn in_container(&mut self, pod: &Pod, name: &str, field: &[&str], value: Option<Value>) {
        if let Some(container) = pod.container(name) {
            self.set(
                &[&["spec", container.role.list(), &container.index.to_string()], field].concat(),
                value,
            );
        }
    }

    fn edit(&mut self, pod: &Pod, edit: &PodEdit) {
        self.entries("labels", !pod.meta.labels.is_empty(), &edit.labels);
        self.entries("annotations", pod.has_annotations, &edit.all_annotations());
        for (name, image) in &edit.images {
            self.in_container(pod, name, &["image"], Some(image.as_str().into()));
        }
        for resource in &edit.resources {
            let (name, key) = (&resource.container, resource.key);
            if pod.container(name).is_some_and(|container| container.resources.get(key).is_some()) {
                self.in_container(
                    pod,
                    name,
                    &["resources", key.bound(), key.resource()],
                    resource.amount.clone(),
                );
            }
        }
        let gate = json!({"conditionType": marks::GATE});
        match (edit.add_gate, pod.has_readiness_gates) {
            (false, _) => {}
            (true, false) => self.set(&["spec", "readinessGates"], Some(json!([gate]))),
            (true, true) => self.set(&["spec", "readinessGates", "-"], Some(gate)),
        }
    }
}

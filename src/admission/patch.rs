//! Renders an edit as a JSON patch for the object under review.

use json_patch::{
    AddOperation, PatchOperation, RemoveOperation, ReplaceOperation, jsonptr::PointerBuf,
};
use serde_json::{Value, json};

use super::{request::Action, verdict::Patch};
use crate::{
    api::{Position, marks},
    change::Entries,
    inject::Addition,
    rollout::{PartitionEdit, PodEdit, ResourceEdit, SettingEdit},
    view::{Container, Custom, Pod},
};

pub fn render(patch: &Patch, action: &Action) -> json_patch::Patch {
    let mut operations = Operations::default();
    match (patch, action) {
        (Patch::SetSize(size), _) => operations.set(&["spec", "replicas"], Some((*size).into())),
        (Patch::SteeringLog(log), _) => {
            let text = log.first().map(|_| json!(log).to_string().into());
            operations.set(&["metadata", "annotations", marks::STEERED], text)
        }
        (Patch::Pod(edit), Action::CreatePod(pod) | Action::UpdatePod { new: pod, .. }) => {
            operations.edit(pod, edit)
        }
        (Patch::Restored { manifest, pod, edit }, _) => {
            for path in [
                &["metadata", "labels"][..],
                &["metadata", "annotations"],
                &["metadata", "finalizers"],
                &["spec"],
            ] {
                let value = path.iter().fold(manifest, |value, key| &value[key]);
                operations.set(path, (!value.is_null()).then(|| value.clone()));
            }
            operations.edit(pod, edit)
        }
        (Patch::Partition(edit), Action::WriteWorkload { new, .. }) => {
            new.custom.iter().for_each(|custom| operations.partition(custom, edit));
        }
        (Patch::Pod(_) | Patch::Partition(_), _) => {}
    }
    json_patch::Patch(operations.0)
}

#[derive(Default)]
struct Operations(Vec<PatchOperation>);

impl Operations {
    fn set(&mut self, tokens: &[&str], value: Option<Value>) {
        self.set_at(PointerBuf::from_tokens(tokens.iter().copied()), value);
    }

    /// A patch that does not apply fails the request, so a key is added before it is removed.
    fn set_at(&mut self, path: PointerBuf, value: Option<Value>) {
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

    fn partition(&mut self, custom: &Custom, edit: &PartitionEdit) {
        let path = custom.rolling_path();
        if edit.partition.as_ref() != custom.partition() {
            for depth in custom.partition_depth + 1..=path.len() {
                self.set(&path[..depth], Some(json!({})));
            }
            self.set(&[path, &["partition"]].concat(), edit.partition.as_ref().map(|it| json!(it)));
        }
        let hold = edit.hold.as_ref().and_then(|hold| serde_json::to_string(hold).ok());
        self.entries(
            "annotations",
            custom.has_annotations,
            &[(marks::PARTITION_HOLD.into(), hold)].into(),
        );
    }

    fn in_container(&mut self, container: &Container, field: &[&str], value: Option<Value>) {
        self.set_at(pointer(container, field), value);
    }

    fn resources(&mut self, container: &Container, edits: &[ResourceEdit]) {
        let edits = || edits.iter().filter(|edit| edit.container == container.name);
        if container.has_bounds == [false; 2] && edits().next().is_some() {
            self.in_container(container, &["resources"], Some(json!({})));
        }
        for (bound, exists) in ["requests", "limits"].into_iter().zip(container.has_bounds) {
            for (index, edit) in edits().filter(|edit| edit.key.bound() == bound).enumerate() {
                if index == 0 && !exists {
                    self.in_container(container, &["resources", bound], Some(json!({})));
                }
                let field = ["resources", bound, edit.key.resource()];
                self.in_container(container, &field, edit.amount.clone());
            }
        }
    }

    fn settings(&mut self, container: &Container, edits: &[&SettingEdit]) {
        let mut has_env = container.settings.has_env();
        for edit in edits {
            match edit {
                SettingEdit::Command { command, .. } => {
                    self.in_container(container, &["command"], Some(json!(command)))
                }
                SettingEdit::Args { args, .. } => {
                    self.in_container(container, &["args"], Some(json!(args)))
                }
                SettingEdit::Env { name, variable, .. } => {
                    if !std::mem::replace(&mut has_env, true) {
                        self.in_container(container, &["env"], Some(json!([])));
                    }
                    let value = variable.clone();
                    match container.settings.position(name) {
                        Some(index) => {
                            let path = pointer(container, &["env", &index.to_string()]);
                            self.0.push(PatchOperation::Replace(ReplaceOperation { path, value }));
                        }
                        None => self.in_container(container, &["env", "-"], Some(value)),
                    }
                }
            }
        }
    }

    fn edit(&mut self, pod: &Pod, edit: &PodEdit) {
        for (path, value) in &edit.fields {
            path.parse().into_iter().for_each(|path| self.set_at(path, Some(value.clone())));
        }
        self.entries("labels", !pod.meta.labels.is_empty(), &edit.labels);
        self.entries("annotations", pod.has_annotations, &edit.all_annotations());
        let mut settings = edit.last_settings();
        for container in &pod.containers {
            if let Some(image) = edit.images.get(&*container.name) {
                self.in_container(container, &["image"], Some(image.as_str().into()));
            }
            self.resources(container, &edit.resources);
            self.settings(container, &settings.remove(&*container.name).unwrap_or_default());
        }
        for Addition { list, position, starts_list, entry } in &edit.additions {
            match (starts_list, position) {
                (true, _) => self.set(&["spec", list], Some(json!([entry]))),
                (false, Position::First) => self.set(&["spec", list, "0"], Some(entry.clone())),
                (false, Position::Last) => self.set(&["spec", list, "-"], Some(entry.clone())),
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

fn pointer(Container { role, index, .. }: &Container, field: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens([&["spec", role.list(), &index.to_string()], field].concat())
}

use serde_json::Value;

use crate::{
    api::Violation,
    rollout::{PartitionEdit, PodEdit},
    view::Pod,
};

#[derive(Debug, Default)]
pub struct Verdict {
    pub denial: Option<Denial>,
    pub patch: Option<Patch>,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct Denial {
    pub message: String,
    pub causes: Vec<Violation>,
}

#[derive(Debug)]
pub enum Patch {
    Pod(Box<PodEdit>),
    /// A new pod becomes `manifest`, which reads as `pod`, and then takes the edit.
    Restored {
        manifest: Value,
        pod: Box<Pod>,
        edit: Box<PodEdit>,
    },
    SetSize(usize),
    SteeringLog(Vec<crate::api::Logged>),
    Partition(Box<PartitionEdit>),
}

impl Verdict {
    pub fn allow() -> Self {
        Self::default()
    }

    pub fn warn(warning: String) -> Self {
        Self { warnings: vec![warning], ..Self::default() }
    }

    pub(super) fn deny(message: String) -> Self {
        Self { denial: Some(Denial { message, causes: Vec::new() }), ..Self::default() }
    }

    pub(super) fn edit(edit: PodEdit) -> Self {
        Self {
            patch: (edit != PodEdit::default()).then(|| Patch::Pod(edit.into())),
            ..Self::default()
        }
    }
}

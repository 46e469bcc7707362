//! The bodies and options of writes. Each body names only the fields that it changes, so nothing that a newer
//! Kubernetes has added is lost.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::api::{DeleteParams, PatchParams, PostParams, Preconditions};
use serde_json::{Value, json};

use crate::{
    api::{LedgerSpec, marks},
    rollout::{PartitionEdit, PodEdit, ResourceEdit, SetGate},
    snapshot::Resource,
    view::{DisruptionBudget, Ledger, Meta, Pod, Revision, Turn, Workload},
};

pub fn params() -> PatchParams {
    PatchParams { field_manager: Some(marks::FIELD_MANAGER.into()), ..PatchParams::default() }
}

pub fn post() -> PostParams {
    PostParams { field_manager: Some(marks::FIELD_MANAGER.into()), dry_run: false }
}

pub fn if_unchanged(meta: &Meta) -> DeleteParams {
    let preconditions = Preconditions {
        uid: Some(meta.uid.clone()),
        resource_version: Some(meta.version.to_string()),
    };
    DeleteParams::default().preconditions(preconditions)
}

pub fn unchanged(pod: &Pod) -> Value {
    json!({"metadata": {"resourceVersion": pod.meta.version.to_string()}})
}

/// A strategic merge on the status, which leaves the kubelet's conditions alone.
pub fn conditions(pod: &Pod, turn: Option<&Turn>, gate: Option<SetGate>, now: Timestamp) -> Value {
    let condition = |kind: &str, holds: bool, reason: &str, message: String| {
        let status = if holds { "True" } else { "False" };
        json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": format!("{now:.0}")})
    };
    let turn = turn.map(|turn| {
        condition(
            marks::TURN,
            turn.open,
            if turn.open { "Granted" } else { "Ended" },
            json!(turn).to_string(),
        )
    });
    // In the kubelet's own words, so that it finds nothing to put right.
    let unready = gate.filter(|it| *it == SetGate::CloseUnready).map(|_| {
        let why = format!(
            "the status of pod readiness gate {:?} is not \"True\", but False",
            marks::GATE
        );
        condition("Ready", false, "ReadinessGatesNotReady", why)
    });
    let gate = gate.map(|it| it == SetGate::Open).map(|open| {
        condition(marks::GATE, open, if open { "InService" } else { "Upgrading" }, String::new())
    });
    let mut body = unchanged(pod);
    body["status"]["conditions"] = turn.into_iter().chain(gate).chain(unready).collect();
    body
}

/// A strategic merge, without the edit's resources.
pub fn edit(pod: &Pod, edit: &PodEdit) -> Value {
    let mut body = unchanged(pod);
    body["metadata"]["labels"] = json!(edit.labels);
    body["metadata"]["annotations"] = json!(edit.all_annotations());
    if let Some((old, new)) = pod.meta.owner.as_ref().zip(edit.owner.as_ref()) {
        body["metadata"]["ownerReferences"] = json!([
            {"$patch": "delete", "uid": old.uid},
            {"apiVersion": "apps/v1", "kind": new.kind, "name": new.name, "uid": new.uid, "controller": true, "blockOwnerDeletion": true},
        ]);
    }
    for (name, image) in &edit.images {
        if let Some(container) = container_entry(&mut body, pod, name) {
            container["image"] = image.as_str().into();
        }
    }
    body
}

pub fn resize(pod: &Pod, edits: &[ResourceEdit]) -> Value {
    let mut body = unchanged(pod);
    for ResourceEdit { container, key, amount } in edits {
        if let Some(container) = container_entry(&mut body, pod, container) {
            container["resources"][key.bound()][key.resource()] = json!(amount);
        }
    }
    body
}

/// A strategic merge puts the entries that it names in its own order, so all are named, in the pod's.
fn container_entry<'a>(body: &'a mut Value, pod: &Pod, name: &str) -> Option<&'a mut Value> {
    let container = pod.container(name)?;
    let list = &mut body["spec"][container.role.list()];
    if list.is_null() {
        let siblings =
            pod.containers.iter().filter(|other| other.role.list() == container.role.list());
        *list = siblings.map(|sibling| json!({"name": sibling.name})).collect();
    }
    list.get_mut(container.index)
}

/// A JSON patch. For a set that is to be closed it tests only the generation, because the status changes all the time.
pub fn scale(workload: &Workload, set: &Revision, size: usize, open: bool) -> Value {
    let add = |map: &str, key: &str, value: String| json!({"op": "add", "path": json_patch::jsonptr::PointerBuf::from_tokens(["metadata", map, key]), "value": value});
    let surge = if workload.replicas == 0 { 0 } else { workload.max_surge() };
    let generation = set.meta.generation + i64::from(set.set.is_some_and(|it| it.size != size));
    let (field, known) = match open {
        true => ("/metadata/resourceVersion", json!(set.meta.version.to_string())),
        false => ("/metadata/generation", json!(set.meta.generation)),
    };
    json!([
        {"op": "test", "path": "/metadata/uid", "value": set.meta.uid},
        {"op": "test", "path": field, "value": known},
        {"op": "add", "path": "/spec/replicas", "value": size},
        add("annotations", marks::DESIRED_REPLICAS, workload.replicas.to_string()),
        add("annotations", marks::MAX_REPLICAS, (workload.replicas + surge).to_string()),
        add("labels", marks::OPEN, if open { generation.to_string() } else { "false".into() }),
    ])
}

pub fn partition(workload: &Workload, edit: &PartitionEdit) -> Value {
    let hold = edit.hold.as_ref().and_then(|hold| serde_json::to_string(hold).ok());
    let version = workload.meta.version.to_string();
    let mut body = json!({"metadata": {"resourceVersion": version, "annotations": {marks::PARTITION_HOLD: hold}}});
    if let Some(custom) =
        workload.custom.as_ref().filter(|it| it.partition() != edit.partition.as_ref())
    {
        let block = custom.rolling_path().iter().fold(&mut body, |at, key| &mut at[key]);
        block["partition"] = json!(edit.partition);
    }
    body
}

pub fn progress(workload: &Workload, failure: Option<&str>, now: Timestamp) -> Value {
    // That reason is the one failure that kubectl, Helm, Flux and Argo CD all know.
    let (status, reason, message) = match failure {
        Some(why) => {
            ("False", "ProgressDeadlineExceeded", format!("{}, because {why}.", marks::TAKEN_BACK))
        }
        None => (
            "True",
            "ReplicaSetUpdated",
            "Pitstop paces this rollout, as its UpgradePolicy asks.".into(),
        ),
    };
    json!({
        "metadata": {"resourceVersion": workload.meta.version.to_string()},
        "status": {"conditions": [{
            "type": "Progressing",
            "status": status,
            "reason": reason,
            "message": message,
            "lastUpdateTime": format!("{now:.0}"),
        }]},
    })
}

/// The budget's controller works `disruptionsAllowed` out again by itself when a reservation goes.
pub fn reserve(
    budget: &DisruptionBudget,
    taken: u32,
    entries: &BTreeMap<String, Option<Timestamp>>,
) -> Value {
    let entries: BTreeMap<_, _> =
        entries.iter().map(|(pod, at)| (pod, at.map(|at| format!("{at:.0}")))).collect();
    json!({
        "metadata": {"resourceVersion": budget.meta.version.to_string()},
        "status": {"disruptionsAllowed": budget.allowed.unwrap_or(0).saturating_sub(taken), "disruptedPods": entries},
    })
}

pub fn ledger(workload: &Workload, stored: Option<&Ledger>, spec: &LedgerSpec) -> Value {
    let (api_version, kind, _) = Resource::Ledgers.names();

    json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {
            "name": workload.meta.uid,
            "resourceVersion": stored.map(|ledger| ledger.meta.version.to_string()),
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": workload.kind.name(), "name": workload.meta.name, "uid": workload.meta.uid}],
        },
        "spec": spec,
    })
}

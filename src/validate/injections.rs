//! What a SidecarUpgrade would add to the new pods of each workload that is known.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    inject::Host,
    snapshot::Snapshot,
    template::Role,
    view::{Sidecar, WorkloadKey},
};

/// A dry run notices nothing that these lack, and the kubelet would keep the whole pod waiting.
const UNCHECKED: [&str; 6] =
    ["persistentVolumeClaim", "ephemeral", "csi", "nfs", "image", "hostPath"];
const MOST_WARNINGS: usize = 5;

#[derive(Serialize)]
pub struct Injection {
    kind: &'static str,
    pub namespace: String,
    name: String,
    /// By the list of the pod's spec that gains them.
    adds: BTreeMap<&'static str, Vec<Value>>,
    /// Why the pods would be left as they are.
    clash: Option<String>,
}

pub fn injections(upgrade: &Sidecar, snapshot: &Snapshot) -> Vec<Injection> {
    if !upgrade.injects() || upgrade.defect.is_some() {
        return Vec::new();
    }
    let mut all = Vec::new();
    for workload in snapshot.selected_by(upgrade) {
        let (template, WorkloadKey { namespace, kind, name }) =
            (&workload.template, workload.key());
        let mut due = upgrade.injected(
            &upgrade.spec.containers,
            &snapshot.sidecars(&namespace),
            &workload.pod_labels,
            true,
        );
        due.retain(|it| template.container(&it.name).is_none_or(|own| own.role == Role::Init));
        if due.is_empty() {
            continue;
        }
        let mut host = Host::new(&template.json()["spec"]);
        let (clash, mut adds) = (host.take(&due).err(), BTreeMap::<_, Vec<_>>::new());
        for addition in host.additions {
            adds.entry(addition.list).or_default().push(addition.entry);
        }
        all.push(Injection { kind: kind.name(), namespace, name, adds, clash });
    }
    all
}

pub(super) fn warnings(upgrade: &Sidecar, snapshot: &Snapshot) -> Vec<String> {
    let unchecked = upgrade.spec.volumes.iter().filter_map(|volume| {
        let json = json!(volume);
        let source = UNCHECKED.into_iter().find(|it| !json[it].is_null())?;
        Some(format!("a pod cannot start unless the {source} of volume {:?} can be mounted, and Pitstop cannot check that", volume.name))
    });
    // The command line lists them all.
    let known = if snapshot.server.is_some() { injections(upgrade, snapshot) } else { Vec::new() };
    let clashes = known.into_iter().filter(|it| it.clash.is_some()).map(|it| it.to_string());
    unchecked
        .take(MOST_WARNINGS)
        .chain(clashes.take(MOST_WARNINGS))
        .chain(snapshot.stopped_autoscaler(upgrade))
        .collect()
}

impl fmt::Display for Injection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { kind, namespace, name, adds, clash } = self;
        write!(f, "new pods of {kind} {namespace}/{name} ")?;
        if let Some(why) = clash {
            return write!(f, "are not injected, because {why}");
        }
        let words = [
            ("initContainers", "native sidecar"),
            ("containers", "container"),
            ("volumes", "volume"),
            ("imagePullSecrets", "pull secret"),
        ];
        let added = words.into_iter().flat_map(|(list, word)| {
            adds.get(list).into_iter().flatten().map(move |it| format!("{word} {}", it["name"]))
        });
        write!(f, "get {}", Vec::from_iter(added).join(", "))
    }
}

//! The names of labels, annotations and conditions. They are stored, so they never change.

/// Namespace label: opts the namespace in.
pub const ENABLED: &str = "pitstop.dev/enabled";
/// Pod label: opts the pod out.
pub const IGNORE: &str = "pitstop.dev/ignore";
/// Pod label: `false` keeps a SidecarUpgrade from adding containers to the pod.
pub const INJECT: &str = "pitstop.dev/inject";
/// Pod annotation: by container, the definition that was injected, or why none was.
pub const INJECTED: &str = "pitstop.dev/injected";
/// Workload annotation: lets one template through `InPlaceOnly`.
pub const ALLOW_RECREATE: &str = "pitstop.dev/allow-recreate";

/// Workload or pod annotation: a SidecarUpgrade may restart its containers, though an operator controls it.
pub const ALLOW: &str = "pitstop.dev/allow";

/// Policy or SidecarUpgrade annotation: the revisions that start no further pod.
pub const PAUSE: &str = "pitstop.dev/pause";
/// Policy or SidecarUpgrade annotation: entries of `REVISION:STEP` or `REVISION:full`.
pub const PROMOTE: &str = "pitstop.dev/promote";
/// Policy or SidecarUpgrade annotation: the revisions that are to be taken back.
pub const ABORT: &str = "pitstop.dev/abort";
/// Policy or SidecarUpgrade annotation: the revisions that start afresh, under a new name.
pub const RETRY: &str = "pitstop.dev/retry";
/// Policy or SidecarUpgrade annotation: who has set those four, as JSON. Only the webhook writes it.
pub const STEERED: &str = "pitstop.dev/steered";
/// Pod label: the pod only pulls images.
pub const PULLER: &str = "pitstop.dev/puller";
/// Puller annotation: the rollout that it pulls for, as `Kind/name`.
pub const PULLS_FOR: &str = "pitstop.dev/pulls-for";
pub const PULLER_PREFIX: &str = "pitstop-pull-";

/// Readiness gate and pod condition: False takes the pod out of service.
pub const GATE: &str = "pitstop.dev/ready";
/// Pod label: the pod has the readiness gate, so Pitstop must watch it wherever it is.
pub const GATED: &str = "pitstop.dev/gated";
/// Pod condition: the pod's copy of its grant.
pub const TURN: &str = "pitstop.dev/turn";
/// Pod label: the pod's spec has left the revision that its controller knows it by.
pub const IN_FLIGHT: &str = "pitstop.dev/in-flight";
/// Pod label: its ReplicaSet created it in mid-rollout.
pub const ADDED: &str = "pitstop.dev/added";
/// Annotation on a Deployment and its sets, or label on another workload's pods: its hold outlasts an outage.
pub const HELD: &str = "pitstop.dev/held";
/// Pod annotation: the record of the latest in-place change.
pub const RECORD: &str = "pitstop.dev/upgrade";
/// Pod annotation prefix: the current value of a reloadable setting.
pub const RELOAD_PREFIX: &str = "reload.pitstop.dev/";
/// Pod annotation or ReplicaSet label, written only to wake a controller that has backed off.
pub const NUDGE: &str = "pitstop.dev/nudge";
/// ReplicaSet label: the generation at which its controller may create and delete pods in mid-rollout.
pub const OPEN: &str = "pitstop.dev/open";
/// Custom workload annotation: Pitstop has the partition, and this is what to give back.
pub const PARTITION_HOLD: &str = "pitstop.dev/partition";
/// Put before the name of the webhook configuration that is to be called first. They are called in the order of their names.
pub const FIRST_PREFIX: &str = "00-";
pub const FIELD_MANAGER: &str = "pitstop";
/// The field manager of a dry run whose pod Pitstop's webhook is to hand back, and the field of the cause that has it.
pub const ECHO: &str = "pitstop-echo";
/// A value of `controller-revision-hash` that names no revision.
pub const NO_REVISION: &str = "pitstop-in-flight";

pub const REVISION_HASH: &str = "controller-revision-hash";
pub const TEMPLATE_HASH: &str = "pod-template-hash";
pub const TEMPLATE_GENERATION: &str = "pod-template-generation";
pub const SET_REVISION: &str = "deployment.kubernetes.io/revision";
pub const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
pub const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
pub const SIDECAR_SET_HASH: &str = "kruise.io/sidecarset-hash";
pub const SIDECAR_SET_HASH_WITHOUT_IMAGE: &str = "kruise.io/sidecarset-hash-without-image";

/// Scheduling gate and pod annotation: the pod's copies are yet to be written, and what they hold.
pub const COPIES: &str = "pitstop.dev/copies";
/// ConfigMap label: `pod` on a pod's copy, and `version` on content that is kept for a workload.
pub const COPY: &str = "pitstop.dev/copy";
/// Of the names of both.
pub const COPY_PREFIX: &str = "pitstop-copy-";
/// Of the annotations from which the containers of pods from earlier releases read their values.
pub const VALUE_PREFIX: &str = "value.pitstop.dev/";
/// Of the ephemeral containers in which init containers run again.
pub const RERUN_PREFIX: &str = "pitstop-rerun-";

/// In bytes. It is what the API server allows all of an object's annotations together.
pub const LONGEST_ANNOTATION: usize = 256 << 10;

/// How the message of a Deployment's `Progressing` condition begins, once an aborted release has left its pods.
pub const TAKEN_BACK: &str = "Pitstop has taken this release back";

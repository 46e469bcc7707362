//! The API server: preconditions, admission and storage.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::{
    Guard,
    invariants::describe,
    kubelet::container,
    replica::{DRIVER, Planned, Step},
    world::{NAMESPACE, World},
};
use crate::{
    admission::{Action, Denial, Hook, Patch, Request},
    api::{Creation, Preview, marks},
    change::Images,
    change::runs::Run,
    rollout::{Nudge, PULLER_CONTAINER, PodEdit, PodWrite, ResourceEdit, SetGate, Write},
    snapshot::{Object, RefusalKind, Resource},
    template::Quantity,
    view::{
        DisruptionBudget, Gate, Ledger, Meta, Owner, Pod, PodCall, Rerun, Revision, Sidecar, Turn,
        Way, Workload,
    },
};

pub enum Failure {
    Denied(String),
    /// Anything else, which a client tries again at once.
    Transient,
}

impl World {
    /// Returns the action as mutated. It may be reviewed twice, and may be admitted and still not stored.
    pub fn admit(&mut self, user: &str, action: Action) -> Result<Action, Failure> {
        let mut request =
            Request { user: user.into(), dry_run: false, action, review: Default::default() };
        if self.lacks(Guard::ClosedSets) && user.ends_with("replicaset-controller") {
            return Ok(request.action);
        }
        let is_policy =
            matches!(request.action, Action::WritePolicy { .. } | Action::WriteSidecar { .. });
        if self.staging.is_down || (!is_policy && !self.stored.is_enabled(NAMESPACE)) {
            return Ok(request.action);
        }
        let is_new_pod = matches!(request.action, Action::CreatePod(_));
        let first = if is_new_pod { Hook::MutateFirst } else { Hook::Mutate };
        self.mutate(first, &mut request)?;
        if is_new_pod && !request.meta().labels.contains_key(marks::GATED) {
            self.mutate(Hook::Mutate, &mut request)?;
        }
        let verdict = self.review(Hook::Validate, &request);
        self.heed(verdict.warnings, verdict.denial)?;
        if self.is_eventful && self.rng.u8(..20) == 0 {
            Err(Failure::Transient)
        } else {
            Ok(request.action)
        }
    }

    fn mutate(&mut self, hook: Hook, request: &mut Request) -> Result<(), Failure> {
        if let Action::CreatePod(pod) = &request.action
            && let Some(spec) = self.staging.specs.get(&pod.meta.uid)
        {
            request.review = json!({"request": {"object": spec}}).to_string().into();
        }
        if !self.staging.is_scripted && self.rng.u8(..10) == 0 {
            self.review(hook, request);
        }
        let verdict = self.review(hook, request);
        verdict.patch.iter().for_each(|patch| self.patch_spec(patch, &request.action));
        match (verdict.patch, &mut request.action) {
            (Some(Patch::Pod(edit)), Action::CreatePod(pod)) => {
                apply_edit(Arc::make_mut(pod), &edit);
                resize(Arc::make_mut(pod), &edit.resources);
            }
            (Some(Patch::Restored { pod: restored, edit, .. }), Action::CreatePod(pod)) => {
                let pod = Arc::make_mut(pod);
                (pod.containers, pod.meta.labels) = (restored.containers, restored.meta.labels);
                apply_edit(pod, &edit);
            }
            (Some(Patch::Pod(edit)), Action::UpdatePod { new: pod, .. }) => {
                apply_edit(Arc::make_mut(pod), &edit);
            }
            (Some(Patch::SteeringLog(log)), Action::WritePolicy { new, .. }) => {
                Arc::make_mut(new).steering.log = log
            }
            (Some(Patch::SteeringLog(log)), Action::WriteSidecar { new, .. }) => {
                Arc::make_mut(new).steering.log = log
            }
            (Some(Patch::SetSize(size)), Action::WriteReplicaSet { new, .. }) => {
                Arc::make_mut(new).set.as_mut().unwrap().size = size;
            }
            _ => {}
        }
        if let Action::CreatePod(pod) = &mut request.action {
            self.follow_spec(Arc::make_mut(pod));
        }
        self.heed(verdict.warnings, verdict.denial)
    }

    fn heed(&mut self, warnings: Vec<String>, denial: Option<Denial>) -> Result<(), Failure> {
        self.staging.warnings.extend(warnings);
        let Some(Denial { message, .. }) = denial else { return Ok(()) };
        self.staging.denials.insert(message.clone());
        Err(Failure::Denied(message))
    }

    /// Someone else's admission, for a pod as Pitstop would have it.
    fn admit_elsewhere(&mut self, pod: &Pod) -> Option<()> {
        let Some(message) = self.staging.refuses.and_then(|rule| rule(pod)) else {
            return Some(());
        };
        self.note(format_args!("{} is refused: {message}", pod.meta.name));
        self.staging.refusal =
            Some((self.staging.refusal_kind.unwrap_or(RefusalKind::Denied), message.into()));
        None
    }

    /// It has the pod's ServiceAccount and pull secrets, and its containers' pull policy.
    fn admit_puller(
        &mut self,
        puller: &mut Pod,
        pod: &Pod,
        images: &Images,
        secrets: &[String],
    ) -> Option<()> {
        self.admit_elsewhere(puller)?;
        let Some(spec) = self.staging.specs.get(&pod.meta.uid) else { return Some(()) };
        let containers = images.iter().zip(&puller.containers).map(|((name, image), own)| {
            let policy = self.container_spec(pod, name).map(|it| &it["imagePullPolicy"]);
            json!({"name": &*own.name, "image": image, "imagePullPolicy": policy})
        });
        let mut own = json!({"serviceAccountName": spec["spec"]["serviceAccountName"], "containers": Vec::from_iter(containers)});
        let secrets = Vec::from_iter(
            pod.pull_secrets.iter().chain(secrets).map(|name| json!({"name": name})),
        );
        if !secrets.is_empty() {
            own["imagePullSecrets"] = secrets.into();
        }
        self.staging.specs.insert(puller.meta.uid.clone(), json!({"spec": own}));
        self.admit_new(puller).map_err(|why| self.refuse(why)).ok()
    }

    fn refuse(&mut self, message: String) {
        self.note(format_args!("Pitstop is refused: {message}"));
        self.staging.refusal = Some((RefusalKind::Denied, message));
    }

    pub fn set(&self, name: &str) -> Option<Arc<Revision>> {
        self.stored.get(Resource::ReplicaSets, NAMESPACE, name).cloned()?.into_revision()
    }

    pub fn budget(&self) -> Option<Arc<DisruptionBudget>> {
        self.stored.get(Resource::Budgets, NAMESPACE, "web").cloned()?.into_budget()
    }

    pub fn upgrade(&self) -> Option<Arc<Sidecar>> {
        self.stored.sidecars(NAMESPACE).pop()
    }

    pub fn terminate(&mut self, mut pod: Arc<Pod>) -> Object {
        Arc::make_mut(&mut pod).meta.terminating = true;
        self.put(Object::Pod(pod))
    }

    /// Returns the stored object, or `None` if the write failed.
    pub fn apply(&mut self, replica: usize, planned: &Planned) -> Option<Object> {
        let name = match &planned.step {
            Step::Write(Write::Ledger { workload, .. }) => &workload.meta.uid,
            Step::Write(Write::DropLedger(ledger)) => &ledger.meta.name,
            _ => "",
        };
        let ledger = match self.stored.get(Resource::Ledgers, NAMESPACE, name) {
            Some(Object::Ledger(ledger)) => Some(ledger.clone()),
            _ => None,
        };
        let version = |ledger: &Option<Arc<Ledger>>| ledger.as_ref().map(|it| it.meta.version);
        let is_unguarded = self.lacks(Guard::LedgerCompareAndSwap);
        let ledger_is =
            |stored: &Option<Arc<Ledger>>| version(&ledger) == version(stored) || is_unguarded;
        let write = match &planned.step {
            Step::Write(write) => write,
            Step::Status(status) => {
                let seen = planned.upgrade.as_ref()?.meta.version;
                let mut stored = self.upgrade().filter(|it| it.meta.version == seen)?;
                if self.is_checked() {
                    self.note_status(&stored.status, status, planned);
                }
                Arc::make_mut(&mut stored).status = *status.clone();
                self.note(format_args!(
                    "{replica}: fleet {:?} {}",
                    status.turns, status.progress.message
                ));
                return Some(self.put(Object::Sidecar(stored)));
            }
        };
        match write {
            Write::Ledger { workload, stored, spec, nudge, .. } => {
                let touched = match nudge {
                    Some(Nudge::Pod(name)) => self.pod(name).map(Object::Pod),
                    Some(Nudge::ReplicaSet(name)) => self.set(name).map(Object::Revision),
                    None => None,
                };
                touched.map(|object| self.put(object));
                ledger_is(stored).then_some(())?;
                let turns: Vec<_> = spec
                    .grants
                    .turns
                    .values()
                    .map(|it| (&it.pod, it.serial, &it.revision))
                    .collect();
                let stand_ins =
                    Vec::from_iter(spec.sets.stand_ins.values().map(|it| (&it.pod, it.duty)));
                let seen =
                    planned.seen.pods.iter().filter(|it| it.is_live()).map(|it| &it.meta.name);
                self.note(format_args!(
                    "{replica}: ledger {:?} {:?} -> {:?} {turns:?} {:?} stand-ins {stand_ins:?} of {:?} saw {:?}",
                    spec.driven_by, spec.versions.completed, spec.versions.target, spec.versions.slots,
                    spec.sets.stand_ins_wanted.map(|it| it.pods), Vec::from_iter(seen)
                ));
                if self.checks(&workload.meta) {
                    self.note_ledger(ledger.as_deref(), spec, planned);
                }
                let meta =
                    ledger.map_or_else(|| self.new_meta(&workload.meta.uid), |it| it.meta.clone());
                Some(self.put(Object::Ledger(
                    Ledger { meta, spec: *spec.clone(), is_orphan: false }.into(),
                )))
            }
            Write::DropLedger(stored) => {
                self.erase(Object::Ledger(
                    ledger.clone().filter(|_| ledger_is(&Some(stored.clone())))?,
                ));
                None
            }
            Write::Scale { workload, set, size, open } => {
                let mut stored = self
                    .set(&set.meta.name)
                    .filter(|it| it.meta.generation == set.meta.generation)
                    .filter(|it| !open || it.meta.version == set.meta.version)?;
                let revision = Arc::make_mut(&mut stored);

                let counts = revision.set.as_mut()?;
                revision.meta.generation += i64::from(counts.size != *size);
                (counts.size, counts.desired_replicas) = (*size, Some(workload.replicas));
                let mark =
                    if *open { revision.meta.generation.to_string() } else { "false".into() };
                revision.meta.labels.insert(marks::OPEN.into(), mark.into());
                self.note(format_args!(
                    "{replica}: scale {} to {size}, open={open}",
                    set.meta.name
                ));
                Some(self.put(Object::Revision(stored)))
            }
            Write::Held(object, held) => {
                let mut stored =
                    self.stored.get(object.resource(), NAMESPACE, &object.meta().name)?.clone();
                match &mut stored {
                    Object::Workload(it) => Arc::make_mut(it).is_held = *held,
                    Object::Revision(it) => Arc::make_mut(it).is_held = *held,
                    pod if *held => {
                        drop(pod.meta_mut().labels.insert(marks::HELD.into(), "true".into()))
                    }
                    pod => drop(pod.meta_mut().labels.remove(marks::HELD)),
                }
                Some(self.put(stored))
            }
            Write::Preview { ledger, old, target, .. } => {
                let stored = self.stored.get(Resource::Ledgers, NAMESPACE, &ledger.meta.name);
                let mut stored = stored.cloned()?.into_ledger()?;
                let preview = self.preview(&old.1, target);
                self.note(format_args!("{replica}: previews {} beside {}", target.id, old.0));
                Arc::make_mut(&mut stored).spec.findings.previews.insert(old.0.clone(), preview);
                Some(self.put(Object::Ledger(stored)))
            }
            Write::CreateSet(seen) => {
                let view =
                    self.stored.rollout(&seen.key()).filter(|_| !self.staging.refuses_sets)?;
                let is_due = view.context.workload.meta.generation == seen.meta.generation
                    && view.context.target().is_none();
                let set = Revision {
                    number: 0,
                    set: Some(Default::default()),
                    ..self.new_revision(&view)
                };
                self.note(format_args!("{replica}: creates {}", set.meta.name));
                is_due.then(|| self.put(Object::Revision(set.into())))
            }
            Write::ReportProgress(seen) | Write::ReportFailure(seen, _) => {
                let is_marked_failed = matches!(write, Write::ReportFailure(..));
                let stored = self
                    .stored
                    .workload(&seen.key())
                    .filter(|it| it.meta.version == seen.meta.version)?;
                let mut marked = Workload { is_marked_failed, ..Workload::clone(stored) };
                let is_tracked = self.staging.progressed_sets.is_some();
                if is_tracked {
                    (marked.has_progressed, marked.last_progress) = (false, Some(self.now));
                }
                (stored.is_marked_failed != is_marked_failed || is_tracked)
                    .then(|| self.put(Object::Workload(marked.into())))
            }
            Write::Partition(..) => None,
            Write::Keep { workload, source, name, digest } => {
                let Meta { name: own, uid, .. } = workload.meta.clone();
                self.keep(
                    Owner { kind: workload.kind.name().into(), name: own, uid },
                    source,
                    name,
                    digest,
                )
            }
            Write::DropKept(meta) => {
                self.config_map(&meta.name).filter(|it| it.meta.version == meta.version)?;
                self.delete_own(&meta.name);
                None
            }
            Write::Reserve { budget, taken, entries } => {
                let mut stored =
                    self.budget().filter(|it| it.meta.version == budget.meta.version)?;
                let budget = Arc::make_mut(&mut stored);
                budget.allowed = Some(budget.allowed? - taken);
                let new =
                    entries.keys().filter(|pod| *taken > 0 || !budget.disrupted.contains_key(*pod));
                self.books.reserved.extend(new.map(|pod| (pod.clone(), self.now)));
                budget.disrupted.retain(|pod, _| !entries.contains_key(pod));
                budget
                    .disrupted
                    .extend(entries.iter().filter_map(|(pod, at)| Some((pod.clone(), (*at)?))));
                self.note(format_args!("{replica}: reserves {:?}", budget.disrupted.keys()));
                Some(self.put(Object::Budget(stored)))
            }
            Write::Pull { pod, name, rollout, images, secrets } => {
                let containers = images
                    .values()
                    .enumerate()
                    .map(|(index, image)| container(&format!("{PULLER_CONTAINER}{index}"), image))
                    .collect();
                let (meta, pulls_for) = (self.new_meta(name), Some(rollout.clone().into()));
                let mut puller = Pod {
                    meta,
                    containers,
                    pulls_for,
                    node: pod.node.clone(),
                    scheduled: true,
                    ..Pod::default()
                };
                self.pod(name).is_none().then_some(())?;
                self.admit_puller(&mut puller, pod, images, secrets)?;
                Some(self.put(Object::Pod(puller.into())))
            }
            Write::Pod(puller, _) if puller.pulls_for.is_some() => {
                self.erase(Object::Pod(
                    self.pod(&puller.meta.name)
                        .filter(|it| it.meta.version == puller.meta.version)?,
                ));
                None
            }
            Write::Pod(pod, write) => {
                for copy in write.edit().iter().flat_map(|it| &it.copy_writes) {
                    let written = self.write_copy(pod, copy)?;
                    self.refresh(replica, written);
                    // The driver may die between two writes.
                    (!self.is_eventful || self.rng.u8(..10) > 0).then_some(())?;
                }
                let is_unchanged = |it: &Arc<Pod>| {
                    it.meta.version == pod.meta.version || self.lacks(Guard::PodPrecondition)
                };
                let stored = self.pod(&pod.meta.name).filter(is_unchanged)?;
                let written = self.write_pod(
                    stored.clone(),
                    write,
                    self.now + self.replicas[replica].watcher.clocks.error,
                )?;
                self.note(format_args!("{replica}: {}", describe(&written)));
                self.check_groups(planned, &stored, &written);
                if self.checks(&pod.meta) {
                    self.check_own_write(planned, &stored, &written);
                }
                Some(self.put(Object::Pod(written)))
            }
        }
    }

    /// By its path, or by its program.
    pub fn answers(&self, pod: &Pod, call: &PodCall) -> bool {
        let name = match &call.way {
            Way::Exec { command, .. } => &command[0],
            Way::Http { request, .. } => &request.path,
        };
        self.staging.answers.contains(&(pod.meta.uid.clone(), name.clone()))
    }

    fn write_pod(&mut self, old: Arc<Pod>, write: &PodWrite, at: Timestamp) -> Option<Arc<Pod>> {
        let mut pod = Pod::clone(&old);
        let stamped = |turn: &Turn| Box::new(Turn { at, ..turn.clone() });
        match write {
            PodWrite::Mark { turn, gate, dry_run } => {
                if let Some(edit) = dry_run {
                    let mut tried = pod.clone();
                    apply_edit(&mut tried, edit);
                    self.admit_elsewhere(&tried)?;
                }
                pod.turn = turn.as_ref().map(stamped).or(pod.turn);
                pod.gate = gate.map_or(pod.gate, |it| {
                    if it == SetGate::Open { Gate::Open } else { Gate::Closed }
                });
                if *gate == Some(SetGate::CloseUnready) {
                    (pod.ready, pod.ready_since) = (false, Some(self.now));
                }
            }
            PodWrite::Act { started, .. } => pod.turn = Some(stamped(started)),
            PodWrite::Hook { passed, call } if self.staging.is_scripted => {
                if !self.answers(&pod, call) {
                    self.staging.refusal = Some((RefusalKind::Denied, "status 404".into()));
                    return None;
                }
                pod.turn = Some(stamped(passed));
            }
            PodWrite::Hook { passed, .. } => {
                pod.turn = Some(stamped(passed)).filter(|_| self.rng.bool()).or(pod.turn)
            }
            PodWrite::Replace { successor: Some(template), .. } => {
                let Preview { new, message, .. } = self.dry_run(template.json());
                if matches!(new, Creation::Refused | Creation::Unavailable) {
                    self.refuse(message);
                    return None;
                }
                pod.meta.terminating = true;
            }
            PodWrite::Replace { .. } | PodWrite::Delete => pod.meta.terminating = true,
            PodWrite::Stop => pod.has_deadline = true,
            PodWrite::ReloadConfig { call, begun, failed } => {
                let answers = self.answers(&pod, call);
                if answers {
                    self.reload(&pod);
                }
                let edit = if answers { begun.clone() } else { *failed.clone() };
                return self.write_pod(old, &PodWrite::Edit(edit), at);
            }
            PodWrite::Edit(edit) => {
                apply_edit(&mut pod, edit);
                self.admit_elsewhere(&pod)?;
                let Action::UpdatePod { mut new, .. } =
                    self.admit(DRIVER, Action::UpdatePod { old, new: pod.into() }).ok()?
                else {
                    unreachable!()
                };
                self.annotate(Arc::make_mut(&mut new), &edit.all_annotations());
                return Some(new);
            }
            PodWrite::Rerun(Run { name, init, image }) => {
                let mut twin = pod.container(init).unwrap().clone();
                twin.image = image.as_ref().map_or(twin.image, Into::into);
                pod.reruns = pod
                    .reruns
                    .iter()
                    .cloned()
                    .chain([Rerun { name: name.into(), ..Rerun::default() }])
                    .collect();
                self.admit_elsewhere(&pod)?;
                twin.state = Default::default();
                self.staging.reruns.insert((pod.meta.uid.clone(), name.clone()), twin);
            }
            PodWrite::Resize(edits) => {
                resize(&mut pod, edits);
                self.admit_elsewhere(&pod)?;
                if let Some(spec) = self.resized_spec(&pod, edits) {
                    self.admit_resize(&pod, &spec).map_err(|why| self.refuse(why)).ok()?;
                    self.staging.specs.insert(pod.meta.uid.clone(), spec);
                }
            }
            PodWrite::Reload(..) => unimplemented!("the model's pods take no reload"),
        }
        Some(pod.into())
    }
}

fn resize(pod: &mut Pod, edits: &[ResourceEdit]) {
    for ResourceEdit { container, key, amount } in edits {
        let container = pod.containers.iter_mut().find(|it| it.name == *container).unwrap();
        *Arc::make_mut(&mut container.resources).entry(*key) =
            amount.as_ref().and_then(Quantity::from_json);
        pod.spec_observed = false;
    }
}

fn apply_edit(pod: &mut Pod, edit: &PodEdit) {
    for (key, value) in &edit.labels {
        match value {
            Some(value) => pod.meta.labels.insert(key.into(), value.into()),
            None => pod.meta.labels.remove(&**key),
        };
    }
    for container in &mut pod.containers {
        if let Some(image) = edit.images.get(&*container.name) {
            container.image = image.into();
            pod.spec_observed = false;
        }
    }
    pod.record = edit.record.clone().map(Box::new).or(pod.record.take());
    pod.copies = edit.copies.clone().map(Box::new).or(pod.copies.take());
    pod.meta.owner = edit.owner.clone().map(Arc::new).or(pod.meta.owner.take());
    if edit.add_gate {
        assert!(edit.labels.contains_key(marks::GATED));
        pod.gate = Gate::Unset;
    }
}

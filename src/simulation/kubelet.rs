//! The kubelet, one small step at a time, so that a pod's status trails its spec.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{
    invariants::describe,
    registry::repository,
    staging::Conduct,
    user::{CRASHING, MISSPELT},
    world::World,
};
use crate::{
    snapshot::Object,
    strategy::PodPhase,
    template::{Role, plain_image},
    view::{Container, ContainerState, Gate, Pod},
};

pub fn container(name: &str, image: &str) -> Container {
    Container {
        name: name.into(),
        image: image.into(),
        has_readiness_probe: true,
        ..Container::default()
    }
}

/// Why a container cannot start: the kubelet's reason, and its message.
type Obstacle = (&'static str, String);

const BACK_OFF: &str = "CrashLoopBackOff";

impl World {
    pub fn run_kubelet(&mut self) {
        self.freeze_configs();
        self.collect_copies();
        // Really the work of any replica.
        for puller in self.pullers().into_iter().map(Object::Pod) {
            if self.stored.workload_behind(&puller).is_some_and(|key| !self.stored.is_managed(&key))
            {
                self.erase(puller);
            }
        }
        if !self.staging.is_scripted {
            let mut ledgers = self.stored.earlier_ledgers(&self.key);
            ledgers.retain(|ledger| !self.stored.awaits_successor(&self.key, ledger));
            ledgers.into_iter().for_each(|ledger| self.erase(Object::Ledger(ledger)));
        }
        for mut puller in self
            .pullers()
            .into_iter()
            .filter(|it| it.containers[0].state == ContainerState::default())
        {
            if self.is_on_dead_node(&puller) {
                continue;
            }
            let seen = puller.clone();
            for Container { name, image, state, .. } in &mut Arc::make_mut(&mut puller).containers {
                let is_missing =
                    image == MISSPELT || (self.staging.lacks_digests && image.contains('@'));
                let pulled = if is_missing {
                    Err(format!("{image}: not found"))
                } else {
                    self.pull(&seen, name, image)
                };
                match pulled {
                    Ok(digest) => state.image_id = Some(self.image_id(image, &digest)),
                    Err(why) => {
                        (state.trouble, state.detail) =
                            (Some("ErrImagePull".into()), Some(why.into()))
                    }
                }
            }
            self.put(Object::Pod(puller));
        }
        for stored in self.pods() {
            if self.by_chance() || self.is_on_dead_node(&stored) {
                continue;
            }
            if stored.meta.terminating || stored.has_deadline {
                let since =
                    *self.staging.terminating.entry(stored.meta.uid.clone()).or_insert(self.now);
                if !self.staging.lingering.contains(&stored.meta.name)
                    && self.now >= since + self.staging.termination
                {
                    self.erase(Object::Pod(stored));
                    self.freeze_configs();
                }
            } else if stored.awaits_copies {
                self.give_copies(stored);
            } else if let Some(pod) = self.advance_rerun(&stored) {
                self.put(Object::Pod(pod.into()));
            } else if stored.scheduled && self.needs_sync(&stored) {
                let mut pod = Arc::unwrap_or_clone(stored);
                self.sync(&mut pod);
                if self.staging.is_scripted {
                    self.note(format_args!("kubelet: {}", describe(&pod)));
                }
                self.put(Object::Pod(pod.into()));
            }
        }
    }

    fn advance_rerun(&mut self, pod: &Pod) -> Option<Pod> {
        let index = pod.reruns.iter().position(|it| it.exit.is_none())?;
        let mut run = pod.reruns[index].clone();
        let mut twin = self.staging.reruns[&(pod.meta.uid.clone(), run.name.to_string())].clone();
        if run.started.is_none() {
            run.trouble = match self.conduct(pod, &twin) {
                Conduct::CannotPull => Some("ImagePullBackOff".into()),
                _ => self.lack(pod, &twin).map(|(reason, _)| reason.into()),
            };
            if run.trouble.is_none() {
                self.pull(pod, &twin.name, &twin.image).unwrap();
                self.note_start(pod, &twin);
                run.started = Some(self.now);
            }
        }
        if run.started.is_some() {
            twin.state.running_since = run.started;
            run.exit = match self.conduct(pod, &twin) {
                Conduct::Serves => Some((0, self.now)),
                Conduct::Crashes => Some((3, self.now)),
                _ => None,
            };
        }
        (run != pod.reruns[index]).then(|| {
            let mut pod = pod.clone();
            pod.reruns[index] = run;
            pod
        })
    }

    fn sync(&mut self, pod: &mut Pod) {
        let unsettled = pod.containers.iter().position(|it| !self.has_settled(pod, it));
        if pod.gate == Gate::Unset {
            // Really the work of any replica.
            pod.gate = Gate::Open;
        } else if !pod.spec_observed {
            pod.spec_observed = true;
        } else if let Some(index) = unsettled {
            let (container, before) = (&pod.containers[index], &pod.containers[index].state);
            let state = self.advance(pod, container);
            if let Some(back_off) = &mut self.staging.back_off {
                if state.id != before.id && before.id.is_some() {
                    back_off.note_restart(pod, container, &container.image, self.now);
                } else if state.running_since.is_none() && before.running_since.is_some() {
                    back_off.note_stop(pod, container, self.now);
                }
            }
            if state.running_since.is_some() && container.role != Role::Init {
                pod.phase = PodPhase::Running;
            }
            pod.containers[index].state = state;
        }
        for index in 0..pod.containers.len() {
            pod.containers[index].state.initializing = waits_for_init(pod, &pod.containers[index]);
        }
        pod.healthy = pod.containers.iter().all(|container| container.state.ready);
        if pod.ready != self.should_be_ready(pod) {
            (pod.ready, pod.ready_since) = (!pod.ready, Some(self.now));
        }
    }

    /// The container's next state.
    fn advance(&mut self, pod: &Pod, container: &Container) -> ContainerState {
        let (state, conduct) = (&container.state, self.conduct(pod, container));
        let stopped = ContainerState { running_since: None, ready: false, ..state.clone() };
        if state.image != container.image && state.running_since.is_some() && self.by_chance() {
            stopped
        } else if is_due_to_start(container, conduct) {
            match self.obstacle(pod, container) {
                Some((reason, why)) => ContainerState {
                    trouble: Some(reason.into()),
                    detail: Some(why.into()),
                    ..stopped
                },
                None => self.start(pod, container),
            }
        } else if restarts_for_its_resize(container) {
            self.start(pod, container)
        } else if let Some(trouble) = conduct.trouble() {
            ContainerState { trouble: Some(trouble.into()), ..stopped }
        } else if container.role == Role::Init && conduct == Conduct::Serves {
            ContainerState { ready: true, ..stopped }
        } else {
            let resources = Some(container.resources.clone());
            ContainerState { ready: conduct == Conduct::Serves, resources, ..state.clone() }
        }
    }

    fn image_id(&self, image: &str, digest: &str) -> arcstr::ArcStr {
        let prefix =
            self.staging.image_id_prefix.map_or(format!("{}@", repository(image)), Into::into);
        arcstr::format!("{prefix}{digest}")
    }

    fn start(&mut self, pod: &Pod, container: &Container) -> ContainerState {
        let Container { name, image, state, resources, .. } = container;
        let digest = self.pull(pod, name, image).unwrap();
        self.note_start(pod, container);
        ContainerState {
            restarts: state.restarts + u32::from(state.id.is_some()),
            id: Some(self.next_version().to_string().into()),
            image: image.clone(),
            image_id: Some(self.image_id(image, &digest)),
            running_since: Some(self.now),
            resources: Some(resources.clone()),
            ..ContainerState::default()
        }
    }

    pub fn waits_in_back_off(&self, pod: &Pod, container: &Container) -> bool {
        let end = self.staging.back_off.as_ref().and_then(|it| it.end(pod, container, self.now));
        end.is_some_and(|end| self.now < end)
    }

    fn obstacle(&self, pod: &Pod, container: &Container) -> Option<Obstacle> {
        if self.waits_in_back_off(pod, container) {
            return Some((
                BACK_OFF,
                format!("back-off restarting failed container={}", container.name),
            ));
        }
        self.lack(pod, container)
    }

    /// Its image or its configuration.
    fn lack(&self, pod: &Pod, Container { name, image, .. }: &Container) -> Option<Obstacle> {
        let image = self.resolve(pod, name, image).err().map(|why| ("ErrImagePull", why));
        image.or_else(|| Some(("CreateContainerConfigError", self.read_configs(pod, name).err()?)))
    }

    /// Counts the tries of the containers that have been crashing up to now, before anything can change that.
    pub fn note_crash_loops(&mut self) {
        let Some(mut back_off) = self.staging.back_off.take() else { return };
        for pod in self.pods() {
            let stopped = pod
                .containers
                .iter()
                .filter(|it| it.state.trouble.is_some() && it.state.image == it.image);
            for container in stopped.filter(|it| self.conduct(&pod, it) == Conduct::Crashes) {
                back_off.note_crash_loop(&pod, container, self.now);
            }
        }
        self.staging.back_off = Some(back_off);
    }

    /// The container exits, and the next one has yet to become ready.
    pub fn crash_container(&mut self, pod: &str, container: &str) {
        self.note(format_args!("{container} of {pod} exits"));
        let pod = Arc::unwrap_or_clone(self.pod(pod).unwrap());
        self.stop_containers(pod, |it| it.name == container);
    }

    pub fn restart_sandbox(&mut self, pod: &str) {
        self.note(format_args!("the sandbox of {pod} restarts"));
        let mut pod = Arc::unwrap_or_clone(self.pod(pod).unwrap());
        for run in pod.reruns.iter_mut().filter(|it| it.started.is_some()) {
            run.exit.get_or_insert((137, self.now));
        }
        self.stop_containers(pod, |_| true);
    }

    fn stop_containers(&mut self, mut pod: Pod, stops: impl Fn(&Container) -> bool) {
        let before = pod.clone();
        for container in pod.containers.iter_mut().filter(|it| stops(it)) {
            if let Some(back_off) = &mut self.staging.back_off {
                back_off.note_stop(&before, container, self.now);
            }
            (container.state.running_since, container.state.ready) = (None, false);
        }
        (pod.healthy, pod.ready, pod.ready_since) = (false, false, Some(self.now));
        self.put(Object::Pod(pod.into()));
        self.disturb();
    }

    /// When the next slow container is through with its start, or the next back-off ends.
    pub fn next_start(&self) -> Option<Timestamp> {
        let mut ends = Vec::new();
        for pod in self.pods() {
            let reruns = pod.reruns.iter().filter(|it| it.exit.is_none()).map(|run| {
                let twin = &self.staging.reruns[&(pod.meta.uid.clone(), run.name.to_string())];
                let state = ContainerState { running_since: run.started, ..Default::default() };
                Container { state, ..twin.clone() }
            });
            for container in
                pod.containers.iter().chain(&Vec::from_iter(reruns)).filter(|it| !it.state.ready)
            {
                ends.push(match (self.conduct(&pod, container), container.state.running_since) {
                    (Conduct::Takes(seconds), Some(since)) => {
                        Some(since + SignedDuration::from_secs(seconds))
                    }
                    (conduct, None) if is_due_to_start(container, conduct) => {
                        let back_off = self.staging.back_off.as_ref();
                        back_off
                            .and_then(|it| it.end(&pod, container, self.now))
                            .filter(|end| *end > self.now)
                    }
                    _ => None,
                });
            }
        }
        ends.into_iter().flatten().min()
    }

    fn conduct(&self, pod: &Pod, container: &Container) -> Conduct {
        if [CRASHING, MISSPELT].contains(&&*plain_image(&container.image)) {
            return Conduct::Crashes;
        }
        let has_run_for = |seconds| {
            container
                .state
                .running_since
                .is_some_and(|at| self.now.duration_since(at).as_secs() >= seconds)
        };
        let by_container = || self.staging.conduct.as_ref().map(|rule| rule(pod, container));
        match self.conduct_by_start(pod, container).or_else(by_container).unwrap_or(Conduct::Serves)
        {
            Conduct::Takes(seconds) if has_run_for(seconds) => Conduct::Serves,
            conduct => conduct,
        }
    }

    /// By what it has started with, or would start with if it is not running.
    fn conduct_by_start(&self, pod: &Pod, container: &Container) -> Option<Conduct> {
        let rule = self.staging.program.as_ref();
        if rule.is_none() && self.staging.configs.stored.is_empty() {
            return None;
        }
        let start = match container.state.running_since {
            Some(_) => self.last_start(pod, &container.name)?,
            None => &self.start_now(pod, container)?,
        };
        if start.config.values().any(|value| value.starts_with(CRASHING)) {
            return Some(Conduct::Crashes);
        }
        rule.map(|rule| rule(start)).filter(|it| *it != Conduct::Serves)
    }

    fn has_settled(&self, pod: &Pod, container: &Container) -> bool {
        let state = &container.state;
        if (container.role == Role::Init && state.ready)
            || waits_for_init(pod, container)
            || self.staging.syncs_fail
        {
            return true;
        }
        let conduct = self.conduct(pod, container);
        if is_due_to_start(container, conduct) {
            let shown = state.trouble.as_deref();
            return shown.is_some() && self.obstacle(pod, container).map(|(it, _)| it) == shown;
        }
        match conduct {
            Conduct::Serves => {
                state.ready && state.resources.as_ref() == Some(&container.resources)
            }
            Conduct::KeepsStarting | Conduct::Takes(_) => {
                !state.ready && state.resources.as_ref() == Some(&container.resources)
            }
            Conduct::Crashes | Conduct::CannotPull => state.trouble.is_some(),
        }
    }

    fn needs_sync(&self, pod: &Pod) -> bool {
        !pod.containers.iter().all(|container| self.has_settled(pod, container))
            || !pod.spec_observed
            || pod.gate == Gate::Unset
            || !pod.healthy && pod.containers.iter().all(|container| container.state.ready)
            || pod.ready != self.should_be_ready(pod)
    }

    /// The sync that has reported a new image works Ready out again only once it has stopped the old container.
    fn should_be_ready(&self, pod: &Pod) -> bool {
        let is_stopping = pod.spec_observed
            && !self.staging.syncs_fail
            && pod.containers.iter().any(runs_an_old_image);
        pod.healthy && matches!(pod.gate, Gate::Open | Gate::Absent) && (pod.ready || !is_stopping)
    }
}

fn runs_an_old_image(Container { image, state, .. }: &Container) -> bool {
    state.running_since.is_some() && state.image != *image
}

/// One that keeps crashing counts as settled, though a real kubelet would go on trying.
fn is_due_to_start(Container { image, state, .. }: &Container, conduct: Conduct) -> bool {
    let keeps_failing = state.trouble.is_some() && conduct.trouble().is_some();
    state.image != *image || (state.running_since.is_none() && !keeps_failing)
}

fn waits_for_init(pod: &Pod, container: &Container) -> bool {
    let mut earlier = pod.containers.iter().take_while(|it| it.name != container.name);
    earlier.any(|it| it.role == Role::Init && !it.state.ready)
}

fn restarts_for_its_resize(Container { outline, resources, state, .. }: &Container) -> bool {
    state.running_since.is_some()
        && state.resources.as_ref() != Some(resources)
        && outline.as_ref().is_some_and(|it| it.contains("RestartContainer"))
}

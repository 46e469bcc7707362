//! Takes a run's measures after every step, and finds what is wrong whatever Kubernetes alone does.

use std::{collections::BTreeSet, mem};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::Run;
use crate::{
    api::{Phase, Progress, Reason},
    simulation::{
        invariants::describe,
        scenarios::differential::{
            outcome::{Contents, Course, Outcome, Started},
            story::Config,
            version::{CONFIG, Version, is_bad},
        },
        script::{Clock, PodState, Script, Start, Subject},
    },
    snapshot::Object,
    template::{Amounts, plain_image},
    view::Container,
};

/// A pod's UID, a container's name and the text of its image.
type Instance = (String, String, String);

fn instance(pod: &PodState, container: &Container) -> Instance {
    (pod.uid().into(), container.name.to_string(), container.image.to_string())
}

#[derive(Default)]
pub struct Watch {
    pub course: Course,
    /// When a pod last changed. Pullers do not count.
    pub last_change: Timestamp,
    pods: Vec<String>,
    /// How much of the world's log it has taken in, in this course.
    pub writes: Option<usize>,
    starts: usize,
    /// While a release that was stopped must stay out: how many pods still had its image.
    pub stopped: Option<usize>,
    pub is_aborted_by_hand: bool,
    /// Those that were stopped, which an undo does not start again.
    failed: Vec<Version>,
    /// The last that the status has called complete, unless the policy has been deleted since.
    pub last_complete: Option<Version>,
    /// The UIDs of the pods that were down when a release came.
    were_down: BTreeSet<String>,
    /// The applied template has been rolled out in full, whatever has become of its pods since.
    was_rolled_out: bool,
    /// The containers that have stopped by themselves. Their next start as they are is the kubelet's own doing.
    exited: BTreeSet<Instance>,
}

impl Run<'_> {
    pub(super) fn pass(&mut self, seconds: i64) {
        self.pass_until(seconds, |_| false);
    }

    pub(super) fn pass_until(&mut self, seconds: i64, holds: impl Fn(&Script) -> bool) {
        let mut clock = Clock::new(&self.script, SignedDuration::from_secs(seconds));
        self.observe();
        while !holds(&self.script) && self.script.tick(&mut clock) {
            self.observe();
        }
    }

    pub(super) fn status(&self) -> Option<Progress> {
        self.script.policy_status("web").map(|it| it.progress)
    }

    pub(super) fn note_release(&mut self) {
        (self.watch.stopped, self.watch.is_aborted_by_hand) = (None, false);
        self.watch.was_rolled_out = false;
        self.script.all_pods().iter().for_each(|pod| self.note_exits(pod.name()));
        self.note_applied();
    }

    pub(super) fn note_exits(&mut self, name: &str) {
        for pod in self.script.all_pods().iter().filter(|pod| pod.name() == name) {
            let stopped = pod.containers.iter().filter(|it| !it.state.ready);
            self.watch.exited.extend(stopped.map(|it| instance(pod, it)));
        }
    }

    /// From now on its containers may start, if Kubernetes could create its pods.
    pub(super) fn note_applied(&mut self) {
        let rules = &self.script.world.staging.creation;
        if !rules.banned.contains(&self.version().image) {
            let Contents { app, files: [init, _], .. } = self.contents_of(self.version());
            self.watch.course.asked_for.extend(init.into_iter().chain([app]));
        }
    }

    fn observe(&mut self) {
        let log = &self.script.world.staging.log;
        let seen = self.watch.writes.replace(log.len());
        let written = &log[seen.unwrap_or(log.len())..];
        self.watch.course.writes += written.len();
        let is_pod = |(object, _): &(Object, bool)| matches!(object, Object::Pod(pod) if pod.pulls_for.is_none());
        let has_pod = written.iter().any(is_pod);
        if has_pod {
            // A nudge changes nothing but the version.
            let pods =
                Vec::from_iter(self.script.world.pods().iter().map(|it| describe(it).to_string()));
            if mem::replace(&mut self.watch.pods, pods) != self.watch.pods {
                self.watch.last_change = self.script.now();
            }
        }
        if seen.is_none()
            || has_pod
            || written.iter().any(|(it, _)| matches!(it, Object::Policy(_)))
        {
            self.measure();
        }
    }

    fn measure(&mut self) {
        let starts = self.script.all_starts();
        let mut new = Vec::from_iter(&starts[self.watch.starts..]);
        if self.has_policy {
            let pods = self.script.all_pods();
            new.retain(|start| {
                let pod = pods.iter().find(|it| it.uid() == start.uid);
                pod.is_none_or(|it| {
                    !self.watch.exited.remove(&instance(it, it.of(&start.container)))
                })
            });
        }
        let started = Vec::from_iter(new.into_iter().map(|it| self.started(it)));
        self.watch.starts = starts.len();
        let (pods, status) = (self.script.all_pods(), self.status());
        let is_complete = status.as_ref().is_some_and(|it| it.phase == Some(Phase::Complete));
        if is_complete && !self.watch.was_rolled_out {
            self.watch.was_rolled_out = self.script.is_rolled_out();
        }
        let fault = self.fault_in_passing(&pods, status.as_ref());
        if is_complete {
            self.watch.last_complete = Some(self.version().clone());
        }
        let hurt = Vec::from_iter(pods.iter().filter(|pod| self.is_hurt(pod)));
        let newly_hurt = hurt.iter().filter(|it| !self.watch.were_down.contains(it.uid())).count();
        let serving = self.serving(&pods);

        let course = &mut self.watch.course;
        course.started.extend(started);
        course.fewest_serving = course.fewest_serving.min(serving);
        course.hurt = course.hurt.max(hurt.len());
        course.newly_hurt = course.newly_hurt.max(newly_hurt);
        course.has_abort |= status.is_some_and(|it| it.reason.is_some());
        course.faults.extend(fault.filter(|_| course.faults.is_empty()));
    }

    pub(super) fn note_pods_that_are_down(&mut self) {
        let down = self.script.all_pods().into_iter().filter(|pod| !pod.is_up());
        self.watch.were_down.extend(down.map(|pod| pod.uid().to_owned()));
    }

    /// Kubernetes may happen to keep a pod that is down when a release comes, and which then recovers. Pitstop need not.
    pub(super) fn serving(&self, pods: &[PodState]) -> usize {
        let counts = |pod: &PodState| self.has_policy || !self.watch.were_down.contains(pod.uid());
        pods.iter().filter(|pod| pod.is_up() && counts(pod)).count()
    }

    /// Kubernetes gives each ReplicaSet with a pod a part of the added ones, unless that is rounded away.
    pub(super) fn note_growth(&mut self) {
        if self.has_policy || self.setup.subject != Subject::Deployment {
            return;
        }
        let config = &self.version().config;
        let runs =
            |version: &&Version| self.script.all_pods().iter().any(|it| it.tag() == version.image);
        let versions = self
            .versions
            .iter()
            .filter(runs)
            .map(|it| Version { config: config.clone(), ..it.clone() });
        for Contents { app, files: [init, _], .. } in
            Vec::from_iter(versions.map(|it| self.contents_of(&it)))
        {
            self.watch.course.started.extend(init.into_iter().chain([app]));
        }
    }

    /// It has been given a bad version.
    fn is_hurt(&self, pod: &PodState) -> bool {
        let has_bad_config = self.version().config.as_deref().is_some_and(is_bad);
        pod.containers
            .iter()
            .any(|it| is_bad(&it.image) || (has_bad_config && it.state.trouble.is_some()))
    }

    /// How many pods have the applied image, if the last completed version has another.
    fn on_new_image(&self, pods: &[PodState]) -> usize {
        let image = &self.version().image;
        pods.iter().filter(|pod| pod.tag() == image && *image != self.completed.0.image).count()
    }

    fn fault_in_passing(&self, pods: &[PodState], status: Option<&Progress>) -> Option<String> {
        let version = self.version();
        let is_complete = status.is_some_and(|it| it.phase == Some(Phase::Complete));
        if let Some(pod) = pods.iter().find(|pod| is_complete && pod.tag() != version.image) {
            return Some(format!("it says Complete while a pod has {}", pod.tag()));
        }
        if is_complete
            && !self.is_approved
            && self.watch.last_complete.as_ref().is_some_and(|it| it != version)
            && self.watch.stopped.is_none()
        {
            return Some("it says Complete with no approval".into());
        }
        if self
            .watch
            .stopped
            .is_some_and(|left| self.on_new_image(pods) > left && !self.watch.course.is_disturbed)
        {
            return Some("a stopped release reaches another pod".into());
        }
        let backs_off = |pod: &&PodState| {
            let app = pod.of("app");
            app.state.image != app.image
                && app.state.trouble.as_deref() == Some("CrashLoopBackOff")
                && self.script.world.waits_in_back_off(pod, app)
        };
        let waiting = pods.iter().filter(|pod| !is_bad(pod.tag())).find(backs_off)?;
        Some(format!("a pod waits in crash back-off to go back to {}", waiting.tag()))
    }

    fn fault_at_rest(&self, status: Option<&Progress>, pods: &[Contents]) -> Option<String> {
        let (status, course) = (status?, &self.watch.course);
        if self.watch.stopped.is_some() && status.reason.is_none() {
            return Some(format!("a stopped release is no longer stopped: {:?}", status.phase));
        }
        let is_sound = self.version().is_plain() && !course.is_disturbed && !self.is_hindered();
        if status.reason.is_some()
            && self.watch.stopped.is_none()
            && is_sound
            && !self.watch.is_aborted_by_hand
            && !self
                .watch
                .failed
                .contains(&Version { restarted_at: None, ..self.version().clone() })
        {
            return Some(format!("a good release is taken back: {}", status.message));
        }
        let wanted =
            self.contents_of(self.watch.last_complete.as_ref().unwrap_or(&self.completed.0));
        let is_back =
            |pod: &&Contents| pod.by_tag() == wanted.by_tag() || self.completed.1.contains(pod);
        let left =
            pods.iter().find(|pod| status.reason == Some(Reason::RolledBack) && !is_back(pod))?;
        Some(format!("it says RolledBack, and a pod has {}", left.difference(&wanted)))
    }

    /// Something outside the release can make a pod of it fail.
    fn is_hindered(&self) -> bool {
        let has_one_way =
            self.versions.iter().filter_map(|it| it.migration.as_deref()).any(super::is_one_way);
        has_one_way || self.is_database_away.get()
    }

    pub(super) fn outcome(&mut self, title: String) -> Outcome {
        self.measure();
        let (status, is_finished) = (self.status(), self.script.is_rolled_out());
        let live = self.script.all_pods();
        let pods = Vec::from_iter(live.iter().filter_map(|pod| self.contents(pod)));
        let fault = self.fault_at_rest(status.as_ref(), &pods);
        let mut course = mem::take(&mut self.watch.course);
        course.faults.extend(fault);
        self.script.note(format_args!(
            "AT REST after {title}: finished={is_finished} fewest={} hurt={} started={:?}",
            course.fewest_serving, course.hurt, course.started
        ));

        let is_stopped = status.as_ref().is_some_and(|it| it.reason.is_some());
        self.watch.stopped = is_stopped.then(|| self.on_new_image(&live));
        let is_completed_again = self.completed.0 == *self.version();
        let completed_pods = if is_completed_again { self.completed.1.clone() } else { Vec::new() };
        if is_stopped {
            self.watch.failed.push(Version { restarted_at: None, ..self.version().clone() });
        } else if is_finished {
            self.completed = (self.version().clone(), pods.clone());
        }
        let images = |pod: &PodState| {
            pod.containers.iter().map(|it| plain_image(&it.image).into()).collect()
        };
        let mut states = Vec::from_iter(live.iter().map(|pod| (images(pod), pod.is_up())));
        states.sort();
        Outcome {
            title,
            course,
            has_hold: self.setup.steps.is_some(),
            is_finished,
            was_rolled_out: is_finished || self.watch.was_rolled_out,
            has_exceeded_deadline: self.script.has_exceeded_deadline(),
            status,
            pods,
            serving: self.serving(&live),
            states,
            new_pod: self.contents_of(self.version()),
            completed_pods,
        }
    }

    fn started(&self, start: &Start) -> Started {
        let values = start.env.iter().map(|(_, value)| value).chain(&start.argv).cloned().collect();
        let config = self.config_of_new_pod(start).or(start.config.get(CONFIG)).cloned();
        Started { is_init: start.container != "app", digest: start.digest.clone(), config, values }
    }

    /// A pod counts as having the value that an immutable ConfigMap had at its creation. Whether it really has depends
    /// on its node's other pods, with a policy or without.
    fn config_of_new_pod(&self, start: &Start) -> Option<&String> {
        self.setup.config.filter(|it| *it == Config::ImmutableMap)?;
        let manifest = self.script.world.staging.specs[&start.uid].to_string();
        // A pod's own copy is never immutable.
        manifest.contains(&format!("{{\"name\":{CONFIG:?}}}")).then_some(())?;
        let mut log = self.script.world.staging.log.iter().map(|(object, _)| object.meta());
        let created = log.find(|it| it.uid == start.uid)?.created?;
        self.configs.iter().rfind(|(written, _)| *written <= created).map(|(_, value)| value)
    }

    fn contents(&self, pod: &PodState) -> Option<Contents> {
        let start = self.script.world.last_start(pod, "app")?;
        let files = [&start.files, &self.script.files(pod, "app")];
        Some(Contents {
            app: self.started(start),
            limits: start.resources.limits,
            files: files.map(|files| files.get("migrate").map(|run| self.started(run))),
        })
    }

    /// Those of a new pod.
    fn contents_of(&self, version: &Version) -> Contents {
        let started = |is_init, image: &str, values| Started {
            is_init,
            digest: self.script.digest(image),
            config: version.config.clone(),
            values,
        };
        let values = [version.level.to_string()].into_iter().chain(version.args.clone()).collect();
        let init = version.migration.as_ref().map(|image| started(true, image, Vec::new()));
        Contents {
            app: started(false, &version.image, values),
            limits: Amounts::deserialize(version.limits()).unwrap(),
            files: [init.clone(), init],
        }
    }
}

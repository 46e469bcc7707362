//! Plays a story's events, with its policy or with none.

mod observe;

use std::{cell::Cell, rc::Rc};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    outcome::{Contents, Course, Outcome},
    story::{Chapter, Config, Hindrance, Release, Rule, Sequel, Setup, Story, Trouble},
    version::{CONFIG, Version, chapter_of, conduct, is_one_way},
};
use crate::{
    api::{Phase, Rights},
    simulation::script::{Conduct, ConfigKind, PodState, Script},
};

/// Longer than any timer of Pitstop's or of Kubernetes'.
const QUIET: SignedDuration = SignedDuration::from_mins(13);
/// Longer than any soak.
const USERS_DELAY: SignedDuration = SignedDuration::from_secs(60);
const LONGEST: SignedDuration = SignedDuration::from_hours(3);

pub struct Run<'a> {
    script: Script,
    setup: &'a Setup,
    has_policy: bool,
    /// Every one that has been applied.
    versions: Vec<Version>,
    /// Each value of the configuration, and when it was written.
    configs: Vec<(Timestamp, String)>,
    pull_secret: String,
    is_database_away: Rc<Cell<bool>>,
    /// The last version that was rolled out in full, and its pods then.
    completed: (Version, Vec<Contents>),
    is_approved: bool,
    watch: observe::Watch,
    outcomes: Vec<Outcome>,
}

impl<'a> Run<'a> {
    pub fn through(story: &'a Story, has_policy: bool, verbose: bool) -> Vec<Outcome> {
        let mut run = Self::new(&story.setup, has_policy, verbose);
        for (number, chapter) in (1..).zip(&story.chapters) {
            run.play(chapter, number);
        }
        run.outcomes
    }

    fn new(setup: &'a Setup, has_policy: bool, verbose: bool) -> Self {
        let (mut script, first) =
            (Script::empty_with_log(setup.subject, verbose), Version::first(setup));
        if setup.rules.contains(&Rule::Rerun) {
            script.grant(Rights::ALL);
        }
        script.back_off();
        script.track_progress();
        script.containers(conduct);
        let mut run = Self {
            script,
            setup,
            has_policy,
            versions: vec![first.clone()],
            configs: Vec::new(),
            pull_secret: "secret-0".into(),
            is_database_away: Rc::default(),
            completed: (first.clone(), Vec::new()),
            is_approved: true,
            watch: observe::Watch::default(),
            outcomes: Vec::new(),
        };
        run.add_database();
        run.renew_pull_secret(0);
        run.write_config(&first);

        let mut spec = json!({"replicas": setup.replicas, "template": first.template(setup)});
        if let Some((unavailable, surge)) = setup.budget {
            spec["strategy"] =
                json!({"rollingUpdate": {"maxUnavailable": unavailable, "maxSurge": surge}});
        }
        if has_policy && !setup.has_older_pods {
            run.script.apply(run.script.policy(setup.policy()));
        }
        run.script.deploy(spec);
        if has_policy {
            run.script.govern(setup.policy());
        }
        run.rest("the start".into(), false);
        run
    }

    fn add_database(&mut self) {
        let (is_away, schema) = (self.is_database_away.clone(), Cell::new(0));
        if !self.setup.has_init {
            return;
        }
        self.script.programs(move |start| {
            if start.container != "migrate" {
                return Conduct::Serves;
            }
            if is_away.get() || chapter_of(&start.image) < schema.get() {
                return Conduct::Crashes;
            }
            if is_one_way(&start.image) {
                schema.set(chapter_of(&start.image));
            }
            Conduct::Serves
        });
    }

    fn version(&self) -> &Version {
        self.versions.last().unwrap()
    }

    fn size(&self) -> usize {
        self.script.workload()["spec"]["replicas"].as_u64().unwrap() as usize
    }

    fn play(&mut self, chapter: &Chapter, number: usize) {
        let next = match chapter.release {
            Release::Undo => self.previous(),
            // A release mends what was bad in the one before.
            _ => self.versions.iter().rfind(|it| !it.is_bad()).unwrap().after(chapter, number),
        };
        self.script.note(format_args!("CHAPTER {number}: {chapter}"));
        if let Some(hindrance) = chapter.hindrance {
            self.hinder(hindrance, &next, number);
        }
        self.note_pods_that_are_down();
        if chapter.trouble == Some(Trouble::EveryPodIsUnready) {
            self.script.containers(|pod, it| match conduct(pod, it) {
                Conduct::Takes(_) => Conduct::KeepsStarting,
                other => other,
            });
            self.pass(2);
        }
        let starts = self.script.all_starts().len();
        self.release(next);
        if let Some(trouble) = chapter.trouble {
            if trouble != Trouble::EveryPodIsUnready {
                self.pass_until(60, |it| it.all_starts().len() > starts);
            }
            // Whatever begins at once has begun, and no container has had the time to become ready.
            self.pass(1);
            self.cause(trouble);
        }
        self.rest(format!("{number}: {chapter}"), chapter.aborts);

        if let Some(sequel) = chapter.sequel {
            self.follow(sequel, number);
            self.rest(format!("{sequel:?} after {number}: {chapter}"), false);
        }
        let lacks_policy = matches!(chapter.trouble, Some(Trouble::PolicyIsDeletedAfter(_)));
        if lacks_policy && self.has_policy {
            self.script.apply(self.script.policy(self.setup.policy()));
        }
        if chapter.hindrance.is_some() || lacks_policy {
            self.end_hindrances();
            self.rest(format!("the end of {number}: {chapter}"), false);
        }
    }

    fn previous(&self) -> Version {
        self.versions[self.versions.len() - 2].clone()
    }

    /// In Helm's order: the configuration, then the workload.
    fn release(&mut self, version: Version) {
        self.write_config(&version);
        self.script.edit(json!({"template": version.template(self.setup)}));
        self.is_approved = !self.setup.needs_approval();
        self.versions.push(version);
        self.note_release();
    }

    fn write_config(&mut self, version: &Version) {
        let Some((kind, value)) = self.setup.config.zip(version.config.as_ref()) else { return };
        if self.configs.last().is_some_and(|(_, last)| last == value) {
            return;
        }
        match kind {
            Config::Map => self.script.config_map(CONFIG, value),
            Config::ImmutableMap => self.script.immutable(ConfigKind::ConfigMap, CONFIG, value),
            Config::Secret => self.script.secret(CONFIG, value),
        }
        self.configs.push((self.script.now(), value.clone()));
    }

    fn renew_pull_secret(&mut self, number: usize) {
        self.pull_secret = format!("secret-{number}");
        self.script.require_pull_secret(&self.pull_secret);
        self.create_accounts();
    }

    fn create_accounts(&mut self) {
        for account in ["default", "account-1", "account-2", "account-3"] {
            self.script.service_account(account, &[&self.pull_secret]);
        }
    }

    fn move_tag(&mut self) {
        let old = self.script.push(&self.version().image.clone());
        self.script.expire(&old);
    }

    fn hinder(&mut self, hindrance: Hindrance, next: &Version, number: usize) {
        let (old, size) = (self.version().clone(), self.size());
        match hindrance {
            Hindrance::OldImageIsBanned => self.script.ban(&old.image),
            Hindrance::NewImageIsBanned => self.script.ban(&next.image),
            Hindrance::BothImagesAreBanned => {
                [&old, next].iter().for_each(|it| self.script.ban(&it.image))
            }
            Hindrance::ServiceAccountIsGone => self.script.delete_service_account(&old.account),
            Hindrance::PodQuotaIsFull => self.script.quota(Some(size)),
            Hindrance::CpuQuotaIsTight => {
                self.script.cpu_quota(Some(&format!("{}m", size * old.cpu + next.cpu)))
            }
            Hindrance::TagMoves => self.move_tag(),
            Hindrance::PullSecretExpires => self.renew_pull_secret(number),
            Hindrance::DatabaseIsAway => self.is_database_away.set(true),
        }
        if matches!(hindrance, Hindrance::OldImageIsBanned | Hindrance::ServiceAccountIsGone) {
            self.disturb(Script::delete_pod);
            self.pass(2);
        }
    }

    fn end_hindrances(&mut self) {
        self.versions.iter().for_each(|it| self.script.lift_ban(&it.image));
        self.create_accounts();
        self.script.quota(None);
        self.script.cpu_quota(None);
        self.is_database_away.set(false);
        // The pods that were held back start now.
        self.watch.course.is_disturbed = true;
        self.note_applied();
    }

    /// One that serves and that no rollout is busy with.
    fn bystander(&self) -> Option<PodState> {
        self.script.pods().into_iter().find(|pod| pod.is_up() && !pod.has_turn())
    }

    fn disturb(&mut self, act: impl FnOnce(&mut Script, &str)) {
        self.watch.course.is_disturbed = true;
        // Where every pod that serves is in its turn, Kubernetes alone still has one to lose.
        let serving = || self.script.pods().into_iter().find(PodState::is_up);
        if let Some(pod) = self.bystander().or_else(serving) {
            act(&mut self.script, pod.name());
            self.note_exits(pod.name());
        }
    }

    fn cause(&mut self, trouble: Trouble) {
        match trouble {
            Trouble::EveryPodIsUnready => self.recover_every_pod(),
            Trouble::APodFlaps => {
                self.disturb(|script, name| {
                    let uid = script.world.pod(name).unwrap().meta.uid.clone();
                    script.containers(move |pod, it| {
                        if pod.meta.uid == uid { Conduct::KeepsStarting } else { conduct(pod, it) }
                    });
                });
                self.pass(20);
                self.script.containers(conduct);
            }
            Trouble::APodIsDeleted => self.disturb(Script::delete_pod),
            Trouble::AContainerExits => self.disturb(Script::crash_once),
            Trouble::ASandboxRestarts => self.restart_sandbox_in_turn(),
            Trouble::ScaleUp => {
                self.watch.course.is_disturbed = true;
                self.note_growth();
                self.script.scale(self.size() + 2);
            }
            Trouble::ScaleDown => self.script.scale(1.max(self.size() - 1)),
            Trouble::EmptySetsAreDeleted => drop(self.script.delete_empty_replica_sets()),
            Trouble::UndoAfter(seconds) => {
                self.pass(seconds);
                self.note_pods_that_are_down();
                self.release(self.previous());
            }
            Trouble::PolicyIsDeletedAfter(seconds) => {
                self.pass(seconds);
                if self.has_policy {
                    self.script.delete_policy();
                    self.watch.last_complete = None;
                }
            }
        }
    }

    fn restart_sandbox_in_turn(&mut self) {
        let is_rerunning = |pod: &PodState| {
            pod.has_turn() && pod.reruns.last().is_some_and(|it| it.exit.is_none())
        };
        let Some(pod) = self.script.pods().into_iter().find(is_rerunning) else {
            return self.disturb(Script::restart_sandbox);
        };
        self.pass_until(5, |it| !it.pods().iter().any(is_rerunning));
        self.watch.course.is_disturbed = true;
        if self.script.world.pod(pod.name()).is_some() {
            self.script.restart_sandbox(pod.name());
            self.note_exits(pod.name());
        }
    }

    /// None has served, with a policy or without. Kubernetes may have changed every pod meanwhile, so the rest of
    /// the rollout is measured against the workload's budget.
    fn recover_every_pod(&mut self) {
        self.pass(20);
        self.script.containers(conduct);
        self.pass(4);
        let serving = self.serving(&self.script.all_pods());
        let budget = self.script.max_unavailable().max(usize::from(!self.version().is_plain()));
        let course = &mut self.watch.course;
        course.is_disturbed = true;
        course.fewest_serving = serving.min(self.script.world.wanted().saturating_sub(budget));
    }

    fn follow(&mut self, sequel: Sequel, number: usize) {
        self.script.note(format_args!("SEQUEL: {sequel:?}"));
        match sequel {
            Sequel::EmptySetsAreDeleted => drop(self.script.delete_empty_replica_sets()),
            Sequel::RolloutRestart => {
                let stopped = self.watch.stopped.take();
                self.release(Version { restarted_at: Some(number), ..self.version().clone() });
                self.watch.stopped = stopped;
            }
            Sequel::Retry if self.watch.stopped.take().is_some() => {
                self.watch.course.has_abort = true;
                self.script.retry();
            }
            Sequel::Retry => {}
            Sequel::APodIsDeleted => self.disturb(Script::delete_pod),
            Sequel::ASandboxRestarts => self.disturb(Script::restart_sandbox),
            Sequel::AContainerExits => {
                if self.setup.pulls_always {
                    self.move_tag();
                    self.note_applied();
                }
                self.disturb(Script::crash_once);
            }
        }
    }

    /// Waits until nothing more happens to any pod. The user promotes each step that waits, or aborts at the first.
    fn rest(&mut self, title: String, aborts: bool) {
        let began = self.script.now();
        self.watch.last_change = began;
        loop {
            let quiet = self.script.now().duration_since(self.watch.last_change);
            let status = self.status();
            let phase = status.as_ref().and_then(|it| it.phase);
            let is_over = self.script.is_rolled_out()
                && status.as_ref().is_none_or(|_| phase == Some(Phase::Complete));
            if quiet >= QUIET || (is_over && quiet.as_secs() >= 20) {
                break;
            }
            if self.script.now().duration_since(began) > LONGEST {
                self.watch
                    .course
                    .faults
                    .push(format!("it never comes to rest: {:?}", status.map(|it| it.message)));
                break;
            }
            let waiting = status.filter(|it| {
                let has_failed_by_chance =
                    self.version().is_plain() && it.message.contains("promote it");
                (phase == Some(Phase::Held) || has_failed_by_chance)
                    && it.step.is_some()
                    && quiet >= USERS_DELAY
            });
            if let Some(status) = waiting {
                if aborts && status.can_abort {
                    self.script.abort();
                    self.watch.is_aborted_by_hand = true;
                } else {
                    self.script.promote();
                    self.is_approved = true;
                }
                self.watch.last_change = self.script.now();
                self.pass(20);
            } else {
                self.pass(quiet.min(QUIET - quiet).as_secs().max(25));
            }
        }
        let outcome = self.outcome(title);
        self.outcomes.push(outcome);
        self.watch.course = Course { fewest_serving: usize::MAX, ..Course::default() };
        self.watch.writes = None;
        self.note_applied();
    }
}

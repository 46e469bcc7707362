//! What a seed stands for: a workload, a policy, and three releases with what happens around each.

use std::fmt;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::simulation::script::{CHECKSUM, Subject, and};

/// From this seed on, the policy has the configuration versioned.
pub const VERSIONED: u64 = 1_000_000;

#[derive(Debug)]
pub struct Story {
    pub setup: Setup,
    pub chapters: Vec<Chapter>,
}

#[derive(Debug)]
pub struct Setup {
    pub subject: Subject,
    pub replicas: usize,
    /// A Deployment's `maxUnavailable` and `maxSurge`, if not the defaults.
    pub budget: Option<(usize, usize)>,
    pub config: Option<Config>,
    /// An init container migrates a database, and writes files that the app reads.
    pub has_init: bool,
    pub pulls_always: bool,
    pub rules: Vec<Rule>,
    pub steps: Option<Steps>,
    pub rolls_back: bool,
    /// The pods are older than the policy, so its rules have not prepared them.
    pub has_older_pods: bool,
    pub is_versioned: bool,
}

/// Where the containers' configuration is. The template has a checksum of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Config {
    Map,
    ImmutableMap,
    Secret,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    RestartForChecksum,
    RestartForValue,
    Rerun,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Steps {
    Canary,
    Soak,
    LastIsApproved,
}

#[derive(Clone, Copy, Debug)]
pub struct Chapter {
    pub hindrance: Option<Hindrance>,
    pub release: Release,
    /// The release has new configuration too.
    pub with_config: bool,
    /// And a new init container.
    pub with_migration: bool,
    pub trouble: Option<Trouble>,
    /// Where a step waits for approval, the user aborts.
    pub aborts: bool,
    pub sequel: Option<Sequel>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    Good,
    Slow,
    Crashing,
    NeverReady,
    Misspelt,
    /// It crashes on what another version has left in the pod.
    OnlyInNewPods,
    /// With new arguments, so that it cannot go in place.
    GoodWithArgs,
    NewConfig,
    CrashingConfig,
    NewValue,
    LowerLimit,
    LowerRequest,
    CrashingMigration,
    /// The migration works, the app crashes, and every earlier migration refuses the new schema.
    OneWayMigration,
    /// Of the template and the configuration, as `helm rollback` does.
    Undo,
}

/// It begins just before the release. What can end does so once all has come to rest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hindrance {
    /// And a pod is deleted.
    OldImageIsBanned,
    NewImageIsBanned,
    BothImagesAreBanned,
    /// And a pod is deleted. The release names another.
    ServiceAccountIsGone,
    PodQuotaIsFull,
    /// The release requests less cpu, and there is room for one more pod only at that.
    CpuQuotaIsTight,
    /// The running tag is pushed again, and its old digest expires.
    TagMoves,
    PullSecretExpires,
    /// Every migration fails.
    DatabaseIsAway,
}

/// The first comes just before the release. The others come once a pod has it, so that both runs are as far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    EveryPodIsUnready,
    APodFlaps,
    APodIsDeleted,
    AContainerExits,
    /// That of a pod between its rerun and its restart, if there is one.
    ASandboxRestarts,
    ScaleUp,
    ScaleDown,
    EmptySetsAreDeleted,
    UndoAfter(i64),
    /// It is applied again once all has come to rest.
    PolicyIsDeletedAfter(i64),
}

/// What follows once all has come to rest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sequel {
    EmptySetsAreDeleted,
    RolloutRestart,
    Retry,
    APodIsDeleted,
    ASandboxRestarts,
    /// Under `imagePullPolicy: Always`, its tag has moved and its digest has expired.
    AContainerExits,
}

/// One of them, so many times in a hundred.
fn maybe<T: Copy>(rng: &mut Rng, percent: u8, among: &[T]) -> Option<T> {
    rng.choice(among).copied().filter(|_| rng.u8(..100) < percent)
}

impl Story {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut setup = Setup::new(&mut rng);
        if seed >= VERSIONED {
            (setup.is_versioned, setup.config) = (true, setup.config.or(Some(Config::Map)));
        }
        let chapters = (0..3).map(|index| Chapter::new(&mut rng, &setup, index > 0)).collect();
        Self { setup, chapters }
    }
}

impl Setup {
    fn new(rng: &mut Rng) -> Self {
        use {Config::*, Rule::*, Steps::*, Subject::*};
        let subject =
            rng.choice([Deployment, Deployment, Deployment, StatefulSet, DaemonSet]).unwrap();
        let budget = maybe(rng, 50, &[(0, 1), (0, 2), (1, 0), (1, 1), (2, 1)]);
        let (config, has_init) =
            (maybe(rng, 60, &[Map, Map, Secret, ImmutableMap]), rng.u8(..3) == 0);
        let (has_rules, has_holds) = (rng.u8(..3) > 0, rng.bool());
        let rules =
            [(RestartForChecksum, config.is_some()), (RestartForValue, true), (Rerun, has_init)];
        let rules = rules.into_iter().filter(|(_, fits)| has_rules && *fits && rng.u8(..4) > 0);
        Self {
            rules: rules.map(|(rule, _)| rule).collect(),
            subject,
            replicas: rng.choice([1, 2, 2, 3, 3, 4, 4, 5, 6]).unwrap(),
            budget: budget.filter(|_| subject == Deployment),
            config,
            has_init,
            pulls_always: rng.u8(..5) == 0,
            steps: maybe(rng, 60, &[Canary, Canary, Soak, LastIsApproved]).filter(|_| has_holds),
            rolls_back: has_holds && rng.u8(..5) < 3,
            has_older_pods: rng.u8(..4) == 0,
            is_versioned: false,
        }
    }

    pub fn needs_approval(&self) -> bool {
        self.steps.is_some_and(|steps| steps != Steps::Soak)
    }

    pub fn policy(&self) -> Value {
        let rules = self.rules.iter().map(|rule| match rule {
            Rule::RestartForChecksum => {
                json!({"field": "metadata.annotations", "names": [CHECKSUM], "treatAs": "Restart"})
            }
            Rule::RestartForValue => {
                json!({"containers": ["app"], "field": "env", "names": ["LEVEL"], "treatAs": "Restart"})
            }
            Rule::Rerun => json!({"initContainers": ["migrate"], "treatAs": "Rerun"}),
        });
        let steps = self.steps.map(|steps| match steps {
            Steps::Canary => json!([{"upgrade": 1, "approval": true}]),
            Steps::Soak => json!([{"upgrade": "50%", "soak": "30s"}]),
            Steps::LastIsApproved => {
                json!([{"upgrade": 1, "soak": "30s"}, {"upgrade": "100%", "approval": true}])
            }
        });
        let holds = json!({"steps": steps, "onFailure": self.rolls_back.then_some("Rollback")});
        and(
            json!({"changeRules": Vec::from_iter(rules), "config": {"versioned": self.is_versioned}}),
            holds,
        )
    }
}

impl Chapter {
    fn new(rng: &mut Rng, setup: &Setup, may_undo: bool) -> Self {
        use Release::*;
        let mut releases = vec![Good, Good, Slow, Crashing, Crashing, NeverReady, Misspelt];
        releases.extend([OnlyInNewPods, GoodWithArgs, NewValue, LowerLimit, LowerRequest]);
        match setup.config {
            // Which pods get an immutable one's new value depends on their nodes, so it must not decide their health.
            Some(Config::ImmutableMap) => releases.extend([NewConfig; 3]),
            Some(_) => {
                releases.extend([NewConfig, NewConfig, NewConfig, CrashingConfig, CrashingConfig])
            }
            None => {}
        }
        if setup.has_init {
            releases.extend([CrashingMigration, OneWayMigration]);
        }
        let release =
            if may_undo && rng.u8(..4) == 0 { Undo } else { rng.choice(releases).unwrap() };

        use Hindrance::*;
        let mut hindrances = vec![OldImageIsBanned, PodQuotaIsFull];
        if release != Undo {
            hindrances.extend([
                NewImageIsBanned,
                BothImagesAreBanned,
                ServiceAccountIsGone,
                CpuQuotaIsTight,
            ]);
        }
        if setup.pulls_always {
            hindrances.extend([TagMoves; 4]);
        } else {
            // Under `Always`, a container that exits would stay down for good, release or no release.
            hindrances.push(PullSecretExpires);
        }
        if setup.has_init {
            hindrances.extend([DatabaseIsAway; 2]);
        }

        let seconds = rng.i64(0..25);
        let troubles = {
            use Trouble::*;
            [
                EveryPodIsUnready,
                APodFlaps,
                APodIsDeleted,
                AContainerExits,
                ASandboxRestarts,
                ScaleUp,
                ScaleDown,
                EmptySetsAreDeleted,
                UndoAfter(seconds),
                PolicyIsDeletedAfter(seconds),
            ]
        };
        let sequels = {
            use Sequel::*;
            [
                EmptySetsAreDeleted,
                RolloutRestart,
                Retry,
                APodIsDeleted,
                ASandboxRestarts,
                AContainerExits,
            ]
        };
        Self {
            hindrance: maybe(rng, 30, &hindrances),
            release,
            with_config: release != Undo && setup.config.is_some() && rng.u8(..3) == 0,
            with_migration: release != Undo && setup.has_init && rng.bool(),
            // Whether the node that goes has had its turn depends on the order, which is free.
            trouble: maybe(rng, 55, &troubles)
                .filter(|it| *it != Trouble::ScaleDown || setup.subject != Subject::DaemonSet),
            aborts: setup.needs_approval() && rng.u8(..3) == 0,
            sequel: maybe(rng, 40, &sequels),
        }
    }
}

/// The words for what is there, with nothing for what is not.
fn list(
    f: &mut fmt::Formatter,
    parts: &[Option<&dyn fmt::Debug>],
    flags: &[(bool, &str)],
) -> fmt::Result {
    let parts = parts.iter().flatten().map(|it| format!("{it:?}"));
    let flags = flags.iter().filter(|(holds, _)| *holds).map(|(_, name)| name.to_string());
    write!(f, "{}", Vec::from_iter(parts.chain(flags)).join(" "))
}

fn shown<T: fmt::Debug>(part: &Option<T>) -> Option<&dyn fmt::Debug> {
    part.as_ref().map(|it| it as _)
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { subject, replicas, budget, config, rules, steps, .. } = self;
        let flags = [
            (self.rolls_back, "Rollback"),
            (self.has_init, "init"),
            (self.pulls_always, "Always"),
            (self.has_older_pods, "older-pods"),
            (self.is_versioned, "versioned"),
        ];
        list(
            f,
            &[
                Some(subject),
                Some(replicas),
                shown(budget),
                shown(config),
                Some(rules),
                shown(steps),
            ],
            &flags,
        )
    }
}

impl fmt::Display for Chapter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let flags = [
            (self.with_config, "+config"),
            (self.with_migration, "+migration"),
            (self.aborts, "abort"),
        ];
        list(f, &[Some(&self.release), shown(&self.hindrance), shown(&self.trouble)], &flags)
    }
}

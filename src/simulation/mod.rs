//! Runs the real `plan` and `review` against a model of the cluster, with everything that can be late or lost
//! being so at random. A replica that has lost the Lease goes on until it finds out.
//!
//! `SEEDS=1234 cargo test --lib the_invariants -- --nocapture` replays one seed, and `SEEDS=7,100..200` runs several.

mod actions;
mod api;
mod back_off;
mod clocks;
mod configuration;
mod controllers;
mod copies;
mod creation;
mod invariants;
mod kubelet;
mod nodes;
mod registry;
mod replica;
mod reviewer;
mod scenarios;
mod script;
mod specs;
mod staging;
mod user;
mod world;

use std::{
    collections::BTreeMap,
    ops::Range,
    panic::catch_unwind,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use jiff::SignedDuration;

use self::{invariants::Check, user::Feature, world::World};

const DEFAULT_SEEDS: Range<u64> = 0..1500;
/// From this seed on, releases are aborted and retried too.
const WITH_ABORTS: u64 = 1_000_000_000;
/// From this seed on, each run has one more feature, and every other round of those has aborts.
const WITH_FEATURES: u64 = 2_000_000_000;
/// From this seed on, the configuration is versioned.
const WITH_CONFIG: u64 = 3_000_000_000;
const EVENTFUL: SignedDuration = SignedDuration::from_secs(40);
const LONGEST: SignedDuration = SignedDuration::from_mins(10);

/// A guard that a run goes without, to show that the invariants notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Guard {
    LedgerCompareAndSwap,
    PodPrecondition,
    LiveReads,
    ClosedSets,
    Confirmation,
    ListOnElection,
}

/// How often each check had something to judge.
type Evaluated = BTreeMap<Check, u64>;

fn run(seed: u64, without: Option<Guard>, verbose: bool) -> Result<Evaluated, String> {
    let mut world = World::new(seed, without, verbose);
    world.books.has_aborts = seed >= WITH_ABORTS && (seed < WITH_FEATURES || seed / 6 % 2 == 1);
    world.set_up();
    world.step_while(World::unrest)?;
    if world.books.feature == Feature::Injection {
        world.inject_proxy()?;
    }
    world.is_eventful = true;
    world.begin();
    let calm_from = world.now + EVENTFUL + world.lag * 2;
    while world.now < calm_from {
        if world.rng.u16(..1000) < 15 && world.is_due() {
            world.meddle();
        }
        world.step()?;
    }
    world.make_peace();
    // The holds have just been lifted, so much happens now.
    let calm_from = world.now + world.controllers_lag() * 2;
    world.step_while(|world| if world.now < calm_from { world.unrest() } else { None })?;
    world.calm_down();
    world.step_while(World::stranded_turn)?;
    world.revive_nodes();
    world.step_while(World::unrest)?;
    Ok(world.books.evaluated)
}

impl World {
    fn step(&mut self) -> Result<(), String> {
        self.act(true);
        self.broken.take().map_or(Ok(()), Err)
    }

    /// A run with long lags lasts longer, and has not many more events.
    fn is_due(&mut self) -> bool {
        self.rng.f64() < EVENTFUL.div_duration_f64(EVENTFUL + self.lag)
    }

    fn step_without_controllers(&mut self) {
        (0..4).for_each(|_| self.act(false));
    }

    fn act(&mut self, has_controllers: bool) {
        self.now += SignedDuration::from_millis(self.rng.i64(0..100));
        self.deliver_overdue();
        let replica = self.any_replica();
        match self.rng.u8(..100) {
            0 if self.is_eventful && self.is_due() => match self.rng.u8(..3) {
                0 => self.crash(replica),
                1 => self.elect(),
                _ => self.freeze(replica),
            },
            1 if self.is_eventful && self.is_due() => self.stall(replica),
            0..25 => self.deliver_some(replica),
            25..55 => {
                let driver = self.any_driver();
                self.send_write(driver)
            }
            55..75 if has_controllers => self.run_controllers(),
            _ => self.run_kubelet(),
        }
    }

    fn step_while(&mut self, unrest: impl Fn(&Self) -> Option<String>) -> Result<(), String> {
        let deadline = self.now + LONGEST;
        while let Some(unrest) = unrest(self) {
            if self.now > deadline {
                return Err(format!("never came to rest: {unrest}"));
            }
            (0..20).try_for_each(|_| self.step())?;
            self.retry_in_peace();
        }
        Ok(())
    }
}

#[derive(Default)]
struct Search {
    /// What broke, by seed.
    failures: BTreeMap<u64, String>,
    evaluated: Evaluated,
}

/// On as many threads as there are cores. Each goes on for as long as `run` returns true.
fn for_each_seed(seeds: &[u64], run: impl Fn(u64) -> bool + Sync) {
    let next = AtomicUsize::new(0);
    let work =
        || while seeds.get(next.fetch_add(1, Ordering::Relaxed)).is_some_and(|it| run(*it)) {};
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
}

/// From a list such as `7,100..200` in that environment variable.
fn seeds_in(variable: &str) -> Option<Vec<u64>> {
    let range = |text: &str| match text.split_once("..") {
        Some((start, end)) => start.parse().unwrap()..end.parse().unwrap(),
        None => text.parse().unwrap()..text.parse::<u64>().unwrap() + 1,
    };
    Some(std::env::var(variable).ok()?.split(',').flat_map(range).collect())
}

/// Runs the seeds until `most` have failed.
fn search(seeds: &[u64], without: Option<Guard>, most: usize) -> Search {
    let found = Mutex::new(Search::default());
    for_each_seed(seeds, |seed| {
        let outcome = catch_unwind(|| run(seed, without, seeds.len() == 1));
        let outcome = outcome.unwrap_or_else(|_| Err("it panicked".into()));
        let Search { failures, evaluated } = &mut *found.lock().unwrap();
        match outcome {
            Ok(counts) => counts
                .into_iter()
                .for_each(|(check, count)| *evaluated.entry(check).or_default() += count),
            Err(broken) => drop(failures.insert(seed, broken)),
        }
        failures.len() < most
    });
    found.into_inner().unwrap()
}

#[test]
fn the_invariants_hold_for_every_seed() {
    let asked = seeds_in("SEEDS");
    let all = || {
        Vec::from_iter(
            DEFAULT_SEEDS
                .chain(WITH_ABORTS..WITH_ABORTS + 300)
                .chain(WITH_FEATURES..WITH_FEATURES + 300)
                .chain(WITH_CONFIG..WITH_CONFIG + 100),
        )
    };
    let seeds = asked.clone().unwrap_or_else(all);
    let Search { failures, evaluated } = search(&seeds, None, 20);
    println!("evaluated: {evaluated:#?}");
    assert!(
        failures.is_empty(),
        "{failures:#?}\nreplay one with: SEEDS=N cargo test --lib simulation::the_invariants -- --nocapture"
    );
    if asked.is_none() {
        let biting = evaluated.values().filter(|count| **count >= 5).count();
        assert_eq!(biting, Check::COUNT, "some check has next to nothing to judge");
    }
}

/// Races that no script stages.
#[test]
fn rare_races_keep_the_invariants() {
    for (seed, race) in [
        (821, "a late watch shows a slot's earlier pod, whose successor is on the target"),
        (6223, "a hold has room for only one of the next two pods, as a set may be creating one"),
        (6502, "a native rollout has made a pod that the next release could keep"),
        (7365, "a pod in flight is Ready again unseen as Kubernetes is to take over"),
        (8437, "a pod that was left in flight is not the last completed version"),
        (8444, "the target's set creates a pod unseen as it is shrunk"),
        (17386, "a stand-in is deleted as Kubernetes takes over"),
        (18816, "a Deployment's status is behind its sets' as a grant is used"),
        (20095, "only its set knows of a stand-in that crashes, as a sidecar's turn begins"),
        (21947, "a broken pod overtakes, and has a neighbour in its domain"),
        (21988, "a Deployment is made anew around a set that has grown for a move"),
        (22955, "a turn gets a new target after its stand-in is lost unseen"),
        (24143, "pods are on nodes that the leader has yet to see"),
        (24211, "the controller is refused before the first ledger is written"),
        (28936, "a workload is made anew twice, and a review's cache lacks the second ledger"),
        (1000003680, "a former leader's late write opens a set"),
        (1000008091, "a scale-up comes as a stand-in arrives"),
        (2000000415, "a Recreate Deployment's controller has not seen its own last ReplicaSet"),
        (2000001020, "an aborted version's set is open to shrink, and loses a pod"),
        (2000002405, "a pod is about to start as its copies are due, and gets a new target"),
        (2000002635, "a Recreate Deployment with no pod is left to Kubernetes"),
        (2000002747, "a pod is about to start as an abort would write its copies back"),
        (2000003532, "a pod that serves in mid-change gets a new target after others are lost"),
        (2000004298, "pods are lost unseen between a grant and its use"),
        (2000005157, "a template comes and goes unseen in a native rollout"),
        (2000005200, "a pod in flight is drained on a node that has been deleted"),
        (2000006784, "a patch that was to restart a container for a new limit is undone"),
        (2000006796, "a workload is made anew while pods need its stand-ins to restart"),
        (2000006815, "an abort comes between a patch and its container's start"),
        (2000007525, "an abort takes a native Recreate over as it creates its pod"),
        (
            3000000157,
            "a turn goes on after its copies were restored, which its pod's mark does not say",
        ),
        (3000000163, "a SidecarUpgrade takes a pod whose copies were written in a withdrawn turn"),
        (3000000786, "a release comes before the first version is kept, and an old pod is lost"),
    ] {
        assert_eq!(run(seed, None, false).map(drop), Ok(()), "seed {seed}: {race}");
    }
}

#[test]
fn each_removed_guard_is_caught_and_its_seed_replays() {
    // Two are missed in only one run of thousands, so their search starts near one.
    for (guard, first) in [
        (Guard::LedgerCompareAndSwap, 3360),
        (Guard::PodPrecondition, 0),
        (Guard::LiveReads, 0),
        (Guard::ClosedSets, 0),
        (Guard::Confirmation, 0),
        (Guard::ListOnElection, 1080),
    ] {
        let (seed, broken) = search(&Vec::from_iter(first..first + 10_000), Some(guard), 1)
            .failures
            .pop_first()
            .unwrap_or_else(|| panic!("{guard:?} was not missed"));
        println!("without {guard:?}, seed {seed}: {broken}");
        assert_eq!(run(seed, Some(guard), false), Err(broken));
        assert_eq!(run(seed, None, false).err(), None);
    }
}

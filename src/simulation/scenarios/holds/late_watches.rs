//! One watch is late, and the others overtake it.

use serde_json::json;

use super::{canary, is_upgraded, split};
use crate::{
    simulation::script::{PodState, Script, Subject},
    snapshot::Resource,
};

for_every_subject![
    a_canary_outlasts_scaling,
    a_canary_outlasts_a_recreated_workload,
    a_release_goes_in_place_within_its_budget,
    no_turn_starts_under_a_pause_that_the_watch_has_not_shown,
    a_loss_counts_once_its_controller_has_seen_it,
    a_disruption_budget_counts_before_the_watch_shows_it
];

/// A canary among four pods, for each watch that may be the late one.
fn canaries(subject: Subject) -> impl Iterator<Item = Script> {
    with_each_watch_late(subject, move || canary(subject, 4))
}

fn with_each_watch_late(
    subject: Subject,
    start: impl Fn() -> Script,
) -> impl Iterator<Item = Script> {
    let kind = subject.kind();
    let watches = [
        Resource::Pods,
        Resource::Workloads(kind),
        Resource::revisions_of(kind),
        Resource::Ledgers,
    ];
    let cases = watches.into_iter().flat_map(|resource| ["4s", "40s"].map(|lag| (resource, lag)));
    cases.map(move |(resource, lag)| {
        println!("{resource:?} are {lag} late");
        let mut script = start();
        script.lag(resource, lag);
        script
    })
}

fn a_release_goes_in_place_within_its_budget(subject: Subject) {
    for mut script in with_each_watch_late(subject, || Script::start(subject, json!({}))) {
        script.set_image("v2");
        script.wait("10m");
        script.finishes_in_place_on("v2", 1);
    }
}

fn no_turn_starts_under_a_pause_that_the_watch_has_not_shown(subject: Subject) {
    let late = if subject == Subject::Sidecar { Resource::Sidecars } else { Resource::Policies };
    let hooked = json!({"hooks": {"afterReady": {"condition": "example.com/done"}}, "updateStrategy": {"maxUnavailable": 1}});
    let mut script = Script::start(subject, hooked);
    script.set_image("v2");
    let first = script.pod_where("the first turn", |pod| pod.tag() == "v2" && pod.is_up());
    script.wait("20s");
    script.lag(late, "1m");
    script.steer(json!({"paused": true}));
    script.wait("1s");
    script.set_condition(first.name(), "example.com/done", true);
    script.wait("3m");
    assert_eq!(script.history().order_of(PodState::has_turn), [first.name()]);
}

fn a_disruption_budget_counts_before_the_watch_shows_it(subject: Subject) {
    let mut script = Script::start(subject, json!({"updateStrategy": {"maxUnavailable": 3}}));
    script.lag(Resource::Budgets, "1m");
    script.protect(json!({"maxUnavailable": 1}));
    script.set_image("v2");
    script.wait("5m");
    script.finishes_in_place_on("v2", 1);
}

fn a_loss_counts_once_its_controller_has_seen_it(subject: Subject) {
    let policy = json!({"updateStrategy": {"maxUnavailable": 1}, "prePull": {"enabled": false}});
    let mut script = Script::start(subject, policy);
    script.steer(json!({"paused": true}));

    script.set_image("v2");
    script.stays_held(&["v1"; 3]);
    script.lag(Resource::Pods, "1m");
    let node = script.pods()[0].node().to_owned();
    script.kill_node(&node);
    script.wait("1s");
    script.steer(json!({"paused": false}));
    script.wait("50s");
    assert_eq!(script.history().most_down(), 1);
}

fn a_canary_outlasts_scaling(subject: Subject) {
    for mut script in canaries(subject) {
        for replicas in [1, 4] {
            script.scale(replicas);
            script.wait("1m");
        }
        script.stays_held(&split(4, 1));
        assert_eq!(script.history().most(is_upgraded), 1);
    }
}

fn a_canary_outlasts_a_recreated_workload(subject: Subject) {
    for mut script in canaries(subject) {
        script.orphan();
        script.apply(script.workload());
        script.stays_held(&split(4, 1));
        let history = script.history();
        history.assert_in_place();
        assert_eq!(history.order_of(PodState::has_turn).len(), 1);
    }
}

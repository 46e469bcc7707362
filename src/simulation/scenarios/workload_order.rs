//! Groups of workloads that go one after another.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    api::{
        Phase::{Blocked, Held},
        Reason, marks,
    },
    simulation::script::{Conduct, Script, Subject, and},
    snapshot::Resource,
};

for_every_kind![
    no_two_groups_are_down_at_once_however_the_templates_arrive,
    a_bad_release_stops_in_the_first_group_and_its_fix_goes_through,
    a_retry_of_the_first_group_leaves_the_later_ones_untouched,
    a_held_group_keeps_its_place_while_its_workload_is_created_again,
];

const WORKLOADS: [(&str, &str); 4] = [("a", "1"), ("b", "2"), ("b2", "2"), ("c", "3")];

fn start(subject: Subject, more: Value) -> Script {
    let mut script = Script::empty(subject);
    for (name, zone) in WORKLOADS {
        script.turn_to(subject.kind(), name);
        script.apply(and(
            script.manifest(json!({"replicas": 2})),
            json!({"metadata": {"labels": {"zone": zone}}}),
        ));
        script.rolled_out();
    }
    let spec = json!({"targetRef": null, "workloadSelector": {}, "workloadOrder": {"label": "zone"}, "updateStrategy": {"maxUnavailable": 1}});
    script.apply(script.upgrade_policy(and(spec, more)));
    script.wait("1m");
    script
}

fn release(script: &mut Script, names: &[&str], fields: &Value) {
    for name in names {
        script.turn_to(script.subject.kind(), name).edit_app(fields.clone());
    }
}

/// The groups in the order in which they were down, each time.
#[track_caller]
fn watch(script: &mut Script, time: &str, order: &mut Vec<&'static str>) {
    script.wait_at_most(time, |script| {
        let pods = script.all_pods();
        let up = |name| {
            pods.iter().filter(|pod| pod.meta.label("app") == Some(name) && pod.is_up()).count()
        };
        let down = BTreeSet::from_iter(
            WORKLOADS.iter().filter(|(name, _)| up(*name) < 2).map(|(_, zone)| *zone),
        );
        assert!(down.len() <= 1, "{down:?} are down at once");
        order.extend(down);
        order.dedup();
        false
    });
}

fn tags(script: &Script) -> Vec<String> {
    script.all_pods().iter().map(|pod| pod.tag().to_owned()).collect()
}

fn no_two_groups_are_down_at_once_however_the_templates_arrive(subject: Subject) {
    for change in [json!({"image": "v2"}), json!({"image": "v2", "tty": true})] {
        for gap in [0, 2, 4, 5, 6, 7, 9] {
            let (mut script, mut order) = (start(subject, json!({})), Vec::new());
            script.lag(Resource::Workloads(subject.kind()), if gap % 2 == 0 { "0s" } else { "1s" });
            release(&mut script, &["c", "b2"], &change);
            watch(&mut script, &format!("{gap}s"), &mut order);
            release(&mut script, &["b", "a"], &change);
            watch(&mut script, "10m", &mut order);
            assert_eq!(tags(&script), ["v2"; 8], "after {gap} s");
            assert!(gap > 4 || order == ["1", "2", "3"], "{order:?} after {gap} s");
        }
    }
}

fn a_bad_release_stops_in_the_first_group_and_its_fix_goes_through(subject: Subject) {
    for (broken, more) in
        [("a", json!({})), ("c", json!({})), ("a", json!({"onFailure": "Rollback"}))]
    {
        let (mut script, mut order) = (start(subject, more), Vec::new());
        release(&mut script, &[broken], &json!({"image": "crash"}));
        watch(&mut script, "1m", &mut order);
        release(&mut script, &["c", "b2", "b", "a"], &json!({"image": "crash"}));
        watch(&mut script, "3m", &mut order);
        assert!(order.len() == 1 && tags(&script).iter().filter(|it| *it == "crash").count() <= 1);

        release(&mut script, &["a", "b", "b2", "c"], &json!({"image": "v2"}));
        watch(&mut script, "10m", &mut order);
        assert_eq!(tags(&script), ["v2"; 8]);
    }
}

#[test]
fn a_later_group_is_held_while_an_earlier_one_waits_for_approval_and_its_rollback_is_not() {
    let mut script =
        start(Subject::StatefulSet, json!({"steps": [{"upgrade": 1, "approval": true}]}));
    release(&mut script, &["c"], &json!({"image": "v2"}));
    script.wait("1m");
    release(&mut script, &["a", "b"], &json!({"image": "v2"}));
    script.wait("10m");
    let waiting = script.policy_status("c").unwrap().workloads.remove(1).progress;
    assert!(
        waiting.phase == Some(Held) && waiting.message.contains("StatefulSet \"a\" goes first"),
        "{waiting:?}"
    );
    release(&mut script, &["c"], &json!({"image": "v1"}));
    script.wait("1m");
    assert_eq!(tags(&script), ["v1", "v2", "v1", "v1", "v1", "v1", "v1", "v1"]);
}

fn crash_on_v1(script: &mut Script, pods: &'static [&str]) {
    script.containers(move |pod, container| {
        if pods.contains(&&*pod.meta.name) && container.image == "v1" {
            Conduct::Crashes
        } else {
            Conduct::Serves
        }
    });
}

#[test]
fn a_fix_reaches_groups_that_each_have_a_broken_pod() {
    let mut script = start(Subject::StatefulSet, json!({"updateStrategy": {"maxUnavailable": 2}}));
    crash_on_v1(&mut script, &["a-0", "c-0"]);
    script.wait("1m");
    release(&mut script, &["a", "b", "b2", "c"], &json!({"image": "v2"}));
    script.wait("10m");
    assert_eq!(tags(&script), ["v2"; 8]);
}

#[test]
fn a_rollback_of_every_group_mends_a_later_ones_broken_pod_first() {
    let mut script =
        start(Subject::StatefulSet, json!({"steps": [{"upgrade": 1, "approval": true}]}));
    for (name, image) in [("a", "v2"), ("a", "v1"), ("c", "crash"), ("a", "v2")] {
        release(&mut script, &[name], &json!({"image": image}));
        script.wait("2m");
    }
    release(&mut script, &["a", "c"], &json!({"image": "v1"}));
    script.wait("10m");
    assert_eq!(tags(&script), ["v1"; 8]);
}

#[test]
fn a_broken_pod_lets_no_held_release_into_a_later_group_and_blocks_the_earlier_one() {
    let mut script =
        start(Subject::StatefulSet, json!({"steps": [{"upgrade": 1, "approval": true}]}));
    release(&mut script, &["a", "c"], &json!({"image": "v2"}));
    script.wait("2m");
    crash_on_v1(&mut script, &["c-0"]);
    script.wait("5m");
    assert_eq!(tags(&script), ["v1", "v2", "v1", "v1", "v1", "v1", "v1", "v1"]);

    release(&mut script, &["a", "c"], &json!({"image": "v1"}));
    script.wait("2m");
    let waiting = script.policy_status("c").unwrap().workloads.remove(0).progress;
    assert!(
        waiting.phase == Some(Blocked)
            && waiting.message.contains("every pod of StatefulSet \"c\""),
        "{waiting:?}"
    );
}

fn a_retry_of_the_first_group_leaves_the_later_ones_untouched(subject: Subject) {
    let mut script =
        start(subject, json!({"onFailure": "Rollback", "prePull": {"enabled": false}}));
    release(&mut script, &["c", "b", "a"], &json!({"image": "crash"}));
    script.wait("1m");
    let first = |script: &Script| script.policy_status("c").unwrap().workloads.remove(0).progress;
    let failed = first(&script);
    assert_eq!(failed.reason, Some(Reason::RolledBack));

    script.turn_to(subject.kind(), "c").annotate_policy(marks::RETRY, failed.revision.clone());
    script.wait_at_most("5m", |script| {
        let (own, later): (Vec<_>, Vec<_>) =
            script.ledgers().into_iter().partition(|it| it.workload.name == "a");
        assert!(own[0].order.in_line.is_some(), "the first group has left the line");
        assert!(later.iter().all(|it| it.grants.turns.is_empty()), "a later group has a turn");
        false
    });
    let again = first(&script);
    assert!(again.reason == failed.reason && again.revision != failed.revision, "{again:?}");
}

fn a_held_group_keeps_its_place_while_its_workload_is_created_again(subject: Subject) {
    let mut script = start(subject, json!({"steps": [{"upgrade": 1, "approval": true}]}));
    let upgraded = |script: &Script| tags(script).iter().filter(|it| *it == "v2").count();
    release(&mut script, &["c", "a"], &json!({"image": "v2"}));
    script.wait("2m");
    script.orphan();
    script.wait("1m");
    script.apply(script.workload());
    script.wait("2m");
    assert_eq!(upgraded(&script), 1);

    script.orphan();
    script.pods().iter().for_each(|pod| script.delete_pod(pod.name()));
    script.until("the first group's canary to go", |it| upgraded(it) == 0);
    script.until("the last group's canary", |it| upgraded(it) == 1);
}

//! The checks of a step.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::aborts::taken_back;
use crate::{
    api::{
        CheckVerdict,
        Phase::{Blocked, Held},
        Reason,
    },
    simulation::script::{
        Actor, Script,
        Subject::{self, StatefulSet},
        and,
    },
    snapshot::Finding::{self, Nothing, Number, Status},
};

for_every_subject![
    a_good_canary_is_promoted_with_nobodys_help,
    more_failures_than_the_limit_take_it_back_across_leaders,
    what_is_inconclusive_neither_passes_nor_fails,
    a_check_that_stays_inconclusive_blocks_and_goes_on_asking,
    a_step_that_covers_every_pod_is_judged_too,
];

fn policy(more: Value) -> Value {
    let query = r#"errors{ns="$namespace",pod=~"$upgraded"}[$window] / errors{pod=~"$baseline"}"#;
    let checks = json!([{"name": "errors", "provider": "prometheus", "query": query, "max": 0.01}]);
    let analysis = json!({"interval": "30s", "failureLimit": 2, "checks": checks});
    let base = json!({"steps": [{"upgrade": 1, "soak": "2m"}], "analysis": analysis, "onFailure": "Rollback"});
    and(and(base, json!({"updateStrategy": {"maxUnavailable": 1}})), more)
}

fn release(subject: Subject, more: Value, finding: Finding) -> Script {
    let mut script = Script::start(subject, policy(more));
    script.provide(move |_| finding.clone());
    script.set_image("v2");
    script
}

fn a_good_canary_is_promoted_with_nobodys_help(subject: Subject) {
    let mut script = release(subject, json!({}), Number(0.001));
    let progress = script.status_where("a result", |it| !it.checks.is_empty());
    assert_eq!(
        (progress.checks[0].verdict, progress.checks[0].value),
        (CheckVerdict::Passed, Some(0.001))
    );
    let names = |tag| {
        BTreeSet::from_iter(
            script.pods().iter().filter(|it| it.tag() == tag).map(|it| it.name().to_owned()),
        )
    };
    let [upgraded, baseline] = ["v2", "v1"].map(|tag| Vec::from_iter(names(tag)).join("|"));
    let expected =
        format!(r#"errors{{ns="shop",pod=~"{upgraded}"}}[30s] / errors{{pod=~"{baseline}"}}"#);
    assert_eq!(script.asked()[0].check.query, Some(expected));

    script.finishes_in_place_on("v2", 1);
    let windows = Vec::from_iter(script.asked().iter().map(|it| it.facts.window_seconds));
    assert_eq!(windows, [30, 60, 90]);
}

fn a_step_that_covers_every_pod_is_judged_too(subject: Subject) {
    let steps = json!({"steps": [{"upgrade": "100%", "soak": "2m"}]});
    let mut bad = release(subject, steps.clone(), Number(0.5));
    taken_back(&mut bad, "check \"errors\" failed 3 times");
    let mut good = release(subject, steps, Number(0.001));
    good.finishes_in_place_on("v2", 1);
    assert_eq!(good.asked().len(), 3);
}

fn more_failures_than_the_limit_take_it_back_across_leaders(subject: Subject) {
    let mut script = release(subject, json!({}), Number(0.5));
    for failures in 1..=2 {
        script.status_where("a failure", |it| {
            it.checks.first().is_some_and(|it| it.failures == failures)
        });
        script.wait("1s");
        script.change_leader();
    }
    let progress = taken_back(&mut script, "check \"errors\" failed 3 times: 0.5 is above 0.01");
    assert_eq!(
        (progress.checks[0].value, script.history().order_of(|it| it.tag() == "v2").len()),
        (Some(0.5), 1)
    );
    script.wait("1h");
    assert_eq!(script.asked().len(), 3);

    script.provide(|_| Number(0.0));
    script.retry();
    script.finishes_in_place_on("v2", 1);
}

fn what_is_inconclusive_neither_passes_nor_fails(subject: Subject) {
    let patient = json!({"analysis": {"inconclusiveAfter": "1h"}});
    let mut script = release(subject, patient, Nothing("the query gave no data".into()));
    for (finding, words) in [
        (None, "no data"),
        (Some(Number(f64::NAN)), "NaN"),
        (Some(Status(503)), "503"),
        (Some(Status(307)), "307"),
    ] {
        finding.into_iter().for_each(|finding| script.provide(move |_| finding.clone()));
        let message = script.stays_held(&["v1", "v1", "v2"]).message;
        assert!(
            message.contains("waits for its analysis; check \"errors\" is inconclusive")
                && message.contains(words),
            "{message}"
        );
    }
    script.provide(|_| Number(0.0));
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn by_default_a_failed_analysis_blocks_until_the_user_decides() {
    let mut script = release(StatefulSet, json!({"onFailure": null}), Number(f64::INFINITY));
    assert_eq!(script.says(Blocked, "inf is above 0.01").reason, Some(Reason::AnalysisFailed));
    script.provide(|_| Number(0.0));
    script.delete_pod("web-2");
    script.wait("1h");
    assert_eq!(
        (script.phase(Blocked).step, script.tags()),
        (Some(1), ["v1", "v1", "v2"].map(String::from).into())
    );
    script.promote();
    script.finishes_on("v2");
}

#[test]
fn each_step_needs_a_pass_of_its_own_from_every_check_even_with_no_soak() {
    let checks = ["smoke", "load"].map(|name| json!({"name": name, "provider": name}));
    let more = json!({"steps": [{"upgrade": 1}, {"upgrade": 2}], "analysis": {"checks": checks}});
    let mut script = Script::start(StatefulSet, policy(more));
    script.provide(|it| {
        if (it.facts.step, &*it.check.name) == (2, "load") { Status(502) } else { Status(204) }
    });
    script.set_image("v2");
    assert!(script.stays_held(&["v1", "v2", "v2"]).message.contains("check \"load\""));
}

#[test]
fn it_goes_on_during_an_approval_and_a_failure_within_the_limit_passes_no_step() {
    let mut script =
        release(StatefulSet, json!({"steps": [{"upgrade": 1, "approval": true}]}), Number(0.0));
    script.stays_held(&["v1", "v1", "v2"]);
    script.provide(|_| Number(1.0));
    taken_back(&mut script, "failed 3 times");

    let mut script =
        Script::start(StatefulSet, policy(json!({"steps": [{"upgrade": 1, "soak": "70s"}]})));
    let values = [0.0, 1.0, 1.0, 0.0];
    script.provide(move |it| Number(values[it.facts.window_seconds as usize / 30 - 1]));
    script.set_image("v2");
    script.says(Held, "waits for its analysis; check \"errors\" has failed");
    script.finishes_in_place_on("v2", 1);
    assert_eq!(script.asked().len(), 4);
}

#[test]
fn a_pass_from_before_an_outage_ends_no_step() {
    let mut script = release(StatefulSet, json!({"analysis": {"failureLimit": 0}}), Number(0.0));
    script.status_where("a pass", |it| !it.checks.is_empty());
    script.provide(|_| Number(1.0));
    script.without(Actor::Driver, |it| it.wait("10m"));
    taken_back(&mut script, "1 is above");
    assert_eq!(script.history().order_of(|it| it.has_turn()).len(), 1);
}

fn a_check_that_stays_inconclusive_blocks_and_goes_on_asking(subject: Subject) {
    let mut script = release(subject, json!({}), Nothing("the query gave no data".into()));
    script.stays_held(&["v1", "v1", "v2"]);
    script.change_leader();
    let progress = script.says(Blocked, "has been inconclusive for 15m: the query gave no data");
    assert_eq!(progress.reason, None);
    script.provide(|_| Number(0.0));
    script.finishes_in_place_on("v2", 1);
}

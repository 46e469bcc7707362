//! A release that has stopped stays so, and no step is skipped.

use std::sync::Arc;

use serde_json::{Value, json};

use super::aborts::taken_back;
use crate::{
    admission::Action,
    api::{
        Phase::{Blocked, Complete, Held},
        Reason, marks,
    },
    simulation::script::{
        Actor, Conduct, PodState, Script,
        Subject::{self, Deployment, Sidecar, StatefulSet},
        and, app_with,
    },
    snapshot::{Finding::Number, Object},
    template::RESTARTED_AT,
    view::Revision,
};

for_every_kind![
    an_abort_outlasts_its_revision,
    an_abort_outlasts_a_new_hash,
    a_pause_and_a_promotion_outlast_the_revision,
    the_way_back_outlasts_a_clean_up,
    a_restart_does_not_try_a_failed_release_again,
    a_restart_lifts_no_pause_and_forgets_no_failure,
    a_failed_restart_stops_neither_the_undo_nor_the_next_restart,
    an_abort_outlasts_the_workload,
    an_undone_failure_outlasts_the_workload,
    an_abort_that_was_stored_without_a_digest_lasts,
    a_lone_unprobed_pod_is_taken_back_with_no_history,
];
for_every_subject![
    a_failed_release_that_is_applied_again_waits_for_a_retry,
    a_failed_analysis_stays_failed_when_it_is_applied_again,
    a_last_step_over_every_pod_soaks_and_waits_for_approval,
    a_last_step_over_every_pod_can_be_aborted_or_undone,
    checks_with_no_steps_judge_a_first_pod,
];

const FAILED: &str = "no pod restarts for this or gets it";

impl Script {
    fn revision_on(&self, tag: &str) -> Option<Arc<Revision>> {
        let revisions = self.world.rollout().context.revisions;
        revisions.into_iter().find(|it| it.template.image("app") == Some(tag))
    }

    /// As a clean-up job does. Returns whether admission let it.
    fn clean_up_revision(&mut self, tag: &str) -> bool {
        let revision = self.revision_on(tag).unwrap();
        let delete = Action::DeleteReplicaSet(revision.clone());
        let is_admitted = revision.set.is_none() || self.world.admit("clean-up", delete).is_ok();
        if is_admitted {
            self.world.erase(Object::Revision(revision));
        }
        is_admitted
    }

    fn mark_restart(&mut self, at: &str) -> Vec<String> {
        self.edit(json!({"template": {"metadata": {"annotations": {RESTARTED_AT: at}}}})).warnings
    }

    /// As a program does that knows neither of these fields.
    fn drop_digests(&mut self) {
        let mut ledger = self.world.rollout().context.ledger.unwrap();
        let stage = Arc::make_mut(&mut ledger).spec.versions.stage.as_mut().unwrap();
        (stage.digest, stage.failed_releases) = Default::default();
        self.world.put(Object::Ledger(ledger));
    }
}

fn canary() -> Value {
    json!({"steps": [{"upgrade": 1, "approval": true}]})
}

fn analysis() -> Value {
    let checks = json!([{"name": "errors", "provider": "prometheus", "query": "e", "max": 0.01}]);
    json!({"analysis": {"checks": checks}})
}

/// v2 would work, and no step would hold it, so nothing but the stored abort keeps it out.
fn aborted(subject: Subject) -> Script {
    let mut script = Script::start(subject, canary());
    script.set_image("v2");
    script.stays_held(&["v1", "v1", "v2"]);
    script.abort();
    taken_back(&mut script, "by hand");
    script.amend(json!({"steps": null}));
    script.annotate_policy(marks::ABORT, None);
    script.wait("1m");
    script.forget();
    script
}

/// Also for a pod that is lost meanwhile.
#[track_caller]
fn assert_stays_taken_back(script: &mut Script) {
    script.wait("10m");
    assert!(script.history().order_of(PodState::has_turn).is_empty());
    assert!(script.history().created().is_empty());
    let pod = script.pods().remove(0);
    script.delete_pod(pod.name());
    script.wait("10m");
    script.running(&["v1"; 3]);
    taken_back(script, "`pitstop retry`");
    assert!(script.history().states().all(|pod| pod.tag() == "v1"));
}

fn an_abort_outlasts_its_revision(subject: Subject) {
    let mut script = aborted(subject);
    for _ in 0..2 {
        script.without(Actor::Controllers, |script| {
            assert!(script.clean_up_revision("v2"));
            script.wait("1m");
        });
        script.until("the revision to be back", |it| it.revision_on("v2").is_some());
    }
    assert_stays_taken_back(&mut script);
    script.retry();
    script.finishes_on("v2");
}

fn an_abort_outlasts_a_new_hash(subject: Subject) {
    let mut script = aborted(subject);
    let mut renamed = Revision::clone(&script.revision_on("v2").unwrap());
    assert!(script.clean_up_revision("v2"));
    (renamed.id, renamed.meta.name) = ("collided".into(), "web-collided".into());
    script.world.put(Object::Revision(renamed.into()));
    assert_stays_taken_back(&mut script);
    // A replica that knows no digest goes by this.
    assert_eq!(script.ledgers()[0].versions.stage.as_ref().unwrap().target, "collided");
}

fn a_pause_and_a_promotion_outlast_the_revision(subject: Subject) {
    let steps = json!([{"upgrade": 1, "approval": true}, {"upgrade": 2, "approval": true}]);
    let mut script = Script::start(subject, json!({"steps": steps}));
    script.set_image("v2");
    script.pause();
    script.promote();
    // A new stage would otherwise get the name that the annotations have.
    script.edit(json!({"minReadySeconds": 1}));
    script.stays_held(&["v1"; 3]);
    script.without(Actor::Controllers, |script| {
        assert!(script.clean_up_revision("v2"));
        script.wait("1m");
    });
    script.stays_held(&["v1"; 3]);
    script.resume();
    assert_eq!(script.stays_held(&["v1", "v2", "v2"]).step, Some(2));
}

fn the_way_back_outlasts_a_clean_up(subject: Subject) {
    let mut script =
        Script::start(subject, json!({"steps": [{"upgrade": "100%", "approval": true}]}));
    script.set_image("v2");
    script.stays_held(&["v2"; 3]);
    assert_eq!(script.clean_up_revision("v1"), subject != Deployment);
    script.wait("1m");
    script.abort();
    taken_back(&mut script, "by hand");
    script.history().assert_in_place();
    script.wait("1m");
    script.forget();
    assert_stays_taken_back(&mut script);

    script.set_image("v3");
    script.promote();
    script.finishes_on("v3");
    script.wait("1s");
    assert!(subject != Deployment || script.clean_up_revision("v1"));
}

#[test]
fn with_the_last_completed_replica_set_lost_an_abort_stops_the_release() {
    let mut script =
        Script::start(Deployment, json!({"steps": [{"upgrade": "100%", "approval": true}]}));
    script.set_image("v2");
    script.stays_held(&["v2"; 3]);
    script.in_an_outage(|script| assert!(script.clean_up_revision("v1")));
    script.abort();
    assert_eq!(script.says(Blocked, "no completed version").reason, Some(Reason::Aborted));
    script.undo();
    script.finishes_in_place_on("v1", 1);
}

fn a_restart_does_not_try_a_failed_release_again(subject: Subject) {
    let mut script = aborted(subject);
    for at in ["noon", "midnight"] {
        let warnings = script.mark_restart(at);
        let parts = [FAILED, "aborted by hand", "`pitstop retry ", "--to-revision=1`"];
        let says_all = |it: &String| parts.iter().all(|part| it.contains(part));
        assert!(matches!(&warnings[..], [only] if says_all(only)), "{warnings:?}");
        assert_stays_taken_back(&mut script);
        assert_eq!(script.is_marked_failed(), subject == Deployment);
        script.forget();
    }
    script.retry();
    script.finishes_on("v2");
}

fn a_restart_lifts_no_pause_and_forgets_no_failure(subject: Subject) {
    type Stop = fn(&mut Script);
    let pause: Stop = |it| it.pause();
    let fail_check: Stop = |it| it.provide(|_| Number(1.0));
    let crash: Stop = |it| {
        let canary = it.pod_where("the canary", |pod| pod.tag() == "v2");
        it.count_restart(canary.name());
    };
    for (stop, phase, words) in
        [(pause, Held, "paused"), (fail_check, Blocked, "failed"), (crash, Blocked, "restarted")]
    {
        let mut script = Script::start(subject, and(canary(), analysis()));
        script.provide(|_| Number(0.0));
        script.set_image("v2");
        script.stays_held(&["v1", "v1", "v2"]);
        stop(&mut script);
        script.says(phase, words);
        script.wait("1s");
        script.forget();
        let warnings = script.mark_restart("noon");
        assert_eq!(warnings.iter().any(|it| it.contains(FAILED)), phase == Blocked);
        script.wait("10m");
        script.says(phase, words);
        assert!(script.history().created().is_empty(), "{words}");
    }
}

fn a_failed_restart_stops_neither_the_undo_nor_the_next_restart(subject: Subject) {
    let mut script = Script::start(subject, canary());
    script.mark_restart("noon");
    script.says(Held, "approval");
    script.abort();
    taken_back(&mut script, "by hand");
    script.undo().assert_no_warning_of(FAILED);
    script.finishes_on("v1");

    script.forget();
    assert!(!script.mark_restart("midnight").concat().contains(FAILED));
    script.says(Held, "approval");
    script.promote();
    script.finishes_on("v1");
    assert_eq!(script.history().created().len(), 3);
}

fn an_abort_outlasts_the_workload(subject: Subject) {
    let mut script = aborted(subject);
    script.orphan();
    script.wait("1m");
    script.apply(script.workload()).assert_warns(FAILED);
    assert_stays_taken_back(&mut script);
    script.retry();
    script.finishes_on("v2");
}

fn an_undone_failure_outlasts_the_workload(subject: Subject) {
    let mut script = aborted(subject);
    script.undo();
    script.finishes_on("v1");
    script.wait("1m");
    script.orphan();
    script.wait("1m");
    script.set_image("v2").assert_warns(FAILED);
    assert_stays_taken_back(&mut script);
}

fn an_abort_that_was_stored_without_a_digest_lasts(subject: Subject) {
    let events: [fn(&mut Script); 3] =
        [|_| {}, |it| drop(it.mark_restart("noon")), |it| assert!(it.clean_up_revision("v2"))];
    for event in events {
        let mut script = aborted(subject);
        script.without(Actor::Controllers, |script| {
            script.drop_digests();
            event(script);
            script.wait("1m");
        });
        assert_stays_taken_back(&mut script);
        script.set_image("v3");
        script.finishes_on("v3");
    }
}

fn a_failed_release_that_is_applied_again_waits_for_a_retry(subject: Subject) {
    let mut script = aborted(subject);
    script.undo().assert_no_warning_of(FAILED);
    assert_eq!(script.phase(Complete).reason, None);
    script.set_image("crash");
    script.abort();
    taken_back(&mut script, "");
    script.wait("1m");
    script.forget();

    script.set_image("v2").assert_warns(FAILED).assert_warns("`pitstop retry ");
    assert_stays_taken_back(&mut script);
    script.retry();
    for tag in ["v2", "v1", "v2"] {
        script.set_image(tag).assert_no_warning_of(FAILED);
        script.finishes_on(tag);
    }
    script.set_image("crash").assert_warns(FAILED);
}

fn a_failed_analysis_stays_failed_when_it_is_applied_again(subject: Subject) {
    let mut script = Script::start(subject, and(canary(), analysis()));
    script.provide(|_| Number(1.0));
    script.set_image("v2");
    script.says(Blocked, "check \"errors\" failed");
    script.undo();
    script.finishes_on("v1");

    script.provide(|_| Number(0.0));
    script.set_image("v2").assert_warns(FAILED);
    script.wait("10m");
    assert_eq!(script.phase(Blocked).reason, Some(Reason::AnalysisFailed));
    assert_eq!(script.tags(), ["v1"; 3]);
    script.retry();
    script.stays_held(&["v1", "v1", "v2"]);
}

/// Each has a last step that covers its pods, and has come to it.
fn at_last_step(subject: Subject, step: Value) -> impl Iterator<Item = (Script, usize)> {
    let cases = [(3, json!("100%"), 1), (1, json!(1), 1), (1, json!("50%"), 0), (2, json!(5), 0)];
    cases.into_iter().map(move |(replicas, upgrade, max_unavailable)| {
        let steps = json!([{"upgrade": 1}, and(step.clone(), json!({"upgrade": upgrade}))]);
        let mut policy = json!({"steps": steps});
        if max_unavailable > 0 {
            policy["updateStrategy"] = json!({"maxUnavailable": max_unavailable});
        }
        let mut script = Script::start_with(subject, json!({"replicas": replicas}), policy);
        script.set_image("v2");
        assert_eq!(script.stays_held(&vec!["v2"; replicas]).step, Some(2));
        (script, replicas)
    })
}

fn a_last_step_over_every_pod_soaks_and_waits_for_approval(subject: Subject) {
    for (mut script, replicas) in at_last_step(subject, json!({"soak": "15m", "approval": true})) {
        script.says(Held, "step 2 soaks until");
        let message = script.stays_held(&vec!["v2"; replicas]).message;
        assert!(message.contains("step 2 waits for approval"), "{message}");
        script.scale(replicas + 1);
        script.wait("20m");
        script.says(Held, "step 2 waits for approval");
        script.promote();
        script.finishes_on("v2");
    }
}

fn a_last_step_over_every_pod_can_be_aborted_or_undone(subject: Subject) {
    for (mut script, _) in at_last_step(subject, json!({"approval": true})) {
        script.abort();
        taken_back(&mut script, "by hand");
    }
    for (mut script, _) in at_last_step(subject, json!({"approval": true})) {
        script.undo();
        script.finishes_on("v1");
    }
}

#[test]
fn a_lone_recreate_pod_waits_for_approval_and_stays_taken_back() {
    let lone = json!({"replicas": 1, "strategy": {"type": "Recreate"}, "revisionHistoryLimit": 0});
    let mut script = Script::start_prepared(Deployment, lone, canary());
    script.set_image("v2");
    script.stays_held(&["v2"]);
    script.abort();
    taken_back(&mut script, "by hand");
    script.wait("1m");
    assert!(script.clean_up_revision("v2"));
    script.mark_restart("noon");
    script.wait("10m");
    taken_back(&mut script, "by hand");
    script.history().assert_in_place();
    script.set_image("v3");
    script.promote();
    script.finishes_on("v3");
}

fn checks_with_no_steps_judge_a_first_pod(subject: Subject) {
    let policy = and(analysis(), json!({"onFailure": "Rollback"}));
    let mut script = Script::start(subject, json!({}));
    script.amend(policy).assert_no_warning_of("never runs");
    script.provide(|_| Number(1.0));
    script.set_image("v2");
    taken_back(&mut script, "check \"errors\" failed");
    assert_eq!(script.history().order_of(|pod| pod.tag() == "v2").len(), 1);

    script.provide(|_| Number(0.0));
    script.set_image("v3");
    script.finishes_in_place_on("v3", 1);
    assert!(script.asked().iter().map(|it| it.facts.upgraded.len()).eq([1, 1]));

    if subject != Sidecar {
        script.amend(json!({"onFailure": null}));
        script.provide(|_| Number(1.0));
        script.edit_app(json!({"image": "v4", "tty": true}));
        script.says(Blocked, "check \"errors\" failed");
        assert_eq!(script.tags(), ["v3", "v3", "v4"]);
    }
}

fn a_lone_unprobed_pod_is_taken_back_with_no_history(subject: Subject) {
    let mut specs = vec![json!({})];
    specs.extend((subject == Deployment).then(|| json!({"strategy": {"type": "Recreate"}})));
    for spec in specs {
        let unprobed = app_with(json!({"readinessProbe": null}));
        let spec = and(and(spec, unprobed), json!({"replicas": 1, "revisionHistoryLimit": 0}));
        let policy = json!({"onFailure": "Rollback", "updateStrategy": {"maxUnavailable": 1}});
        let mut script = Script::start_prepared(subject, spec, policy);
        script.set_image("v2");
        script.pod_where("v2 to be up", |pod| pod.tag() == "v2" && pod.is_up());
        script.wait("6s");
        script
            .containers(|_, it| if it.image == "v2" { Conduct::Crashes } else { Conduct::Serves });
        taken_back(&mut script, "is failing");
        script.running(&["v1"]);
        script.history().assert_in_place();
    }
}

/// The first release changes only the image, and the second nearly every byte.
#[test]
fn a_huge_template_fits_the_ledger_and_can_go_back() {
    let huge = |tag: &str, letter: &str| json!({"image": tag, "args": [letter.repeat(800 << 10)]});
    let spec = and(app_with(huge("v1", "a")), json!({"replicas": 1, "revisionHistoryLimit": 0}));
    let mut script = Script::start_with(StatefulSet, spec, canary());
    let waits_for_approval = |script: &mut Script| {
        assert!(script.says(Held, "approval").message.len() < 1000);
        assert!(json!(script.ledgers()).to_string().len() < 1 << 20);
    };
    script.edit_app(huge("v2", "a"));
    waits_for_approval(&mut script);
    script.abort();
    taken_back(&mut script, "by hand");
    script.history().assert_in_place();

    script.edit_app(huge("v3", "b"));
    waits_for_approval(&mut script);
    script.promote();
    script.finishes_on("v3");
}

//! `leader` and `beforeDrain`.

use std::{cell::RefCell, rc::Rc};

use serde_json::{Value, json};

use crate::{
    api::{
        Phase::{Blocked, Complete, Held, Upgrading},
        Rights,
    },
    simulation::script::{
        Conduct, PodState, Script,
        Subject::{self, Deployment, StatefulSet},
        and, one_down,
    },
    snapshot::Purpose,
    view::Outcome,
};

for_every_subject![
    the_leader_goes_last_and_alone_and_hands_over_once_while_it_serves,
    a_leader_that_moves_in_mid_rollout_still_goes_last,
    a_refused_hand_over_keeps_the_leader_in_service_and_is_tried_ever_more_rarely,
    a_rollout_finishes_where_only_the_leader_is_ready,
];
for_every_kind![replaced_pods_go_in_the_same_order];

/// What the pods do.
#[derive(Default)]
struct Database {
    leader: String,
    successor: String,
    /// How a hand-over ends. With none, it goes on running.
    hand_over: Option<Outcome>,
    is_silent: bool,
    /// The pods that run this image give no answer.
    silent_image: &'static str,
}

type Shared = Rc<RefCell<Database>>;

fn policy() -> Value {
    let hooks = json!({"beforeDrain": {"exec": {"command": ["step-down"]}, "timeout": "1m"}});
    one_down(json!({"leader": {"httpGet": {"port": "app", "path": "/leader"}}, "hooks": hooks}))
}

/// The pod that would go first leads, and hands over to the second.
fn start(subject: Subject, spec: Value) -> (Script, Shared, Vec<String>) {
    let mut script = Script::empty(subject);
    script.grant(Rights::ALL);
    script.deploy(json!({}));
    script.govern(and(policy(), spec));
    let names = Vec::from_iter(script.pods().iter().rev().map(|it| it.name().to_owned()));
    let (leader, successor) = (names[0].clone(), names[1].clone());
    let shared = Shared::new(
        Database { leader, successor, hand_over: Some(Outcome::Yes), ..Database::default() }.into(),
    );
    let database = shared.clone();
    script.reply(move |ask| {
        let mut database = database.borrow_mut();
        match ask.purpose {
            Purpose::Leader
                if database.is_silent || ask.pod.containers[0].image == database.silent_image =>
            {
                Some(Outcome::Unknown("exit code 127".into()))
            }
            Purpose::Leader if ask.pod.meta.name == database.leader => Some(Outcome::Yes),
            Purpose::Leader => Some(Outcome::No("status 503".into())),
            Purpose::Action(_) => {
                if database.hand_over == Some(Outcome::Yes) {
                    database.leader = database.successor.clone();
                }
                database.hand_over.clone()
            }
        }
    });
    (script, shared, names)
}

fn acted_on(script: &Script) -> Vec<&str> {
    script.actions().iter().map(|it| &*it.0).collect()
}

fn last_to_stop(script: &Script) -> String {
    let container = script.subject.container();
    script.history().order_of(|pod| pod.of(container).image == "v2").pop().unwrap()
}

fn the_leader_goes_last_and_alone_and_hands_over_once_while_it_serves(subject: Subject) {
    let (mut script, database, names) =
        start(subject, json!({"updateStrategy": {"maxUnavailable": 3}}));
    database.borrow_mut().hand_over = None;
    script.set_image("v2");
    let status = script.says(Upgrading, "is running");
    assert!(status.message.contains("the leader is pod") && status.updated == 2, "{status:?}");
    script.wait("30s");
    assert!(script.pods().iter().all(PodState::is_up));
    database.borrow_mut().hand_over = Some(Outcome::Yes);
    script.finishes_in_place_on("v2", 2);
    assert_eq!((acted_on(&script), last_to_stop(&script)), (vec![&*names[0]], names[0].clone()));
}

fn a_leader_that_moves_in_mid_rollout_still_goes_last(subject: Subject) {
    let (mut script, database, names) = start(subject, json!({"drain": {"seconds": 5}}));
    script.set_image("v2");
    let drained = script.pod_where("a drain", PodState::is_gated).name().to_owned();
    (database.borrow_mut().leader, database.borrow_mut().successor) =
        (drained.clone(), names[0].clone());
    script.finishes_in_place_on("v2", 1);
    assert_eq!((acted_on(&script), last_to_stop(&script)), (vec![&*drained], drained.clone()));
}

fn a_refused_hand_over_keeps_the_leader_in_service_and_is_tried_ever_more_rarely(subject: Subject) {
    let (mut script, database, _) = start(subject, json!({}));
    database.borrow_mut().hand_over = Some(Outcome::No("exit code 3".into()));
    script.set_image("v2");
    script.says(Blocked, "the pod stays in service, and the hook has failed (exit code 3)");
    script.wait("2m");
    let waits = Vec::from_iter(
        script.actions().windows(2).map(|it| it[1].1.duration_since(it[0].1).as_secs()),
    );
    assert_eq!(waits, [5, 10, 20, 40, 80]);
    assert!(script.pods().iter().all(PodState::is_up));
    database.borrow_mut().hand_over = Some(Outcome::Yes);
    script.finishes_in_place_on("v2", 1);
}

fn a_rollout_finishes_where_only_the_leader_is_ready(subject: Subject) {
    let (mut script, database, names) = start(subject, json!({}));
    let shared = database.clone();
    script.containers(move |pod, container| {
        match container.name == "app" && pod.meta.name != shared.borrow().leader {
            true => Conduct::KeepsStarting,
            false => Conduct::Serves,
        }
    });
    script.wait("1m");
    script.forget();
    script.set_image("v2");
    script.pods_where("the last patch", |pods| {
        pods.iter().all(|it| it.of(subject.container()).image == "v2")
    });
    script.status_where("the end", |it| {
        it.phase == Some(Complete) && it.updated == 3 && it.ready == 1
    });
    script.history().assert_in_place();
    assert_eq!((acted_on(&script), last_to_stop(&script)), (vec![&*names[0]], names[0].clone()));
    assert_eq!(script.history().most(PodState::has_turn), 1);
    assert!(script.phases().iter().all(|it| it.0 != Blocked), "{:?}", script.phases());
}

fn replaced_pods_go_in_the_same_order(subject: Subject) {
    let (mut script, database, names) = start(subject, json!({}));
    if subject == StatefulSet {
        script.edit(json!({"updateStrategy": {"rollingUpdate": {"partition": 0}}}));
    }
    database.borrow_mut().hand_over = None;
    script.edit_app(json!({"image": "v2", "workingDir": "/new"}));
    script.says(Upgrading, "is running");
    let upgraded = script.pod_where("a new pod", |pod| pod.tag() == "v2");
    (database.borrow_mut().successor, database.borrow_mut().hand_over) =
        (upgraded.name().into(), Some(Outcome::Yes));
    script.finishes_on("v2");
    assert_eq!(
        (acted_on(&script), script.history().deleted().pop()),
        (vec![&*names[0]], Some(names[0].clone()))
    );
}

#[test]
fn no_pod_goes_while_none_is_known_to_lead() {
    for (is_silent, why) in
        [(true, "does not say: exit code 127"), (false, "no pod says that it does (status 503)")]
    {
        let (mut script, database, names) = start(StatefulSet, json!({}));
        (database.borrow_mut().is_silent, database.borrow_mut().leader) =
            (is_silent, String::new());
        script.set_image("v2");
        script.says(Upgrading, why);
        script.says(Blocked, why);
        assert_eq!(script.history().most(PodState::has_turn), 0);
        (database.borrow_mut().is_silent, database.borrow_mut().leader) = (false, names[0].clone());
        script.finishes_in_place_on("v2", 1);
    }
}

#[test]
fn a_release_that_leaves_no_leader_can_be_undone() {
    let (mut script, database, _) =
        start(StatefulSet, json!({"steps": [{"upgrade": 1, "approval": true}]}));
    script.set_image("v2");
    script.says(Held, "the leader is pod \"web-2\"");
    assert_eq!(script.planned().line.order.last().unwrap().reasons(), "leader");
    database.borrow_mut().leader.clear();
    script.undo();
    script.finishes_in_place_on("v1", 1);
}

#[test]
fn a_new_leader_of_pitstops_does_not_start_a_running_action_again() {
    for has_taken_effect in [true, false] {
        let (mut script, database, names) = start(StatefulSet, json!({}));
        database.borrow_mut().hand_over = None;
        script.set_image("v2");
        script.says(Upgrading, "is running");
        script.change_leader();
        script.wait("50s");
        assert_eq!(script.actions().len(), 1);
        database.borrow_mut().hand_over = Some(Outcome::Yes);
        if has_taken_effect {
            database.borrow_mut().leader = names[1].clone();
        }
        script.finishes_in_place_on("v2", 1);
        assert_eq!(script.actions().len(), if has_taken_effect { 1 } else { 2 });
    }
}

#[test]
fn an_action_that_has_succeeded_is_not_repeated_while_its_pod_still_leads() {
    let (mut script, database, names) = start(StatefulSet, json!({}));
    database.borrow_mut().successor = names[0].clone();
    script.set_image("v2");
    script.says(Upgrading, "has succeeded, and no other pod leads yet");
    script.pause();
    script.wait("1m");
    script.resume();
    script.wait("1m");
    script.says(Blocked, "has succeeded, and no other pod leads yet");
    assert!(script.actions().len() == 1 && script.pods().iter().all(PodState::is_up));
    database.borrow_mut().leader = names[1].clone();
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn with_no_leader_the_action_runs_once_on_each_pod_that_stops() {
    let (mut script, _, names) = start(StatefulSet, json!({"leader": null}));
    script.edit(json!({"template": {"metadata": {"labels": {"version": "2"}}}}));
    script.finishes_in_place_on("v1", 0);
    script.set_image("v2");
    script.finishes_in_place_on("v2", 1);
    assert_eq!(acted_on(&script), names);
}

#[test]
fn a_command_needs_the_charts_value() {
    let mut script = Script::empty(StatefulSet);
    script
        .try_apply(script.policy(policy()))
        .assert_refused("spec.hooks.beforeDrain.exec: needs the chart's value rights.exec");
}

#[test]
fn a_release_that_breaks_the_check_can_be_undone() {
    let (mut script, database, _) = start(StatefulSet, json!({}));
    database.borrow_mut().silent_image = "v2";
    script.set_image("v2");
    script.running(&["v1", "v1", "v2"]);
    script.wait("1s");
    script.undo();
    script.finishes_in_place_on("v1", 1);
}

#[test]
fn pods_that_have_served_together_are_no_standbys_when_they_fall_ill() {
    let (mut script, _, names) = start(StatefulSet, json!({"hooks": null}));
    script.wait("1m");
    let leader = names[0].clone();
    script.containers(move |pod, it| match pod.meta.name != leader || it.image == "v2" {
        true => Conduct::KeepsStarting,
        false => Conduct::Serves,
    });
    script.wait("1m");
    script.set_image("v2");
    script.wait("10m");
    assert!(script.pods().iter().any(|it| it.name() == names[0] && it.is_up()));
}

#[test]
fn a_deployment_that_would_need_a_stand_in_has_its_pods_replaced() {
    let (mut script, ..) = start(Deployment, json!({"updateStrategy": null}));
    script.set_image("v2").assert_warns("a stand-in could come to lead");
}

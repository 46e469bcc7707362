//! What is remembered of each release.

use serde_json::json;

use super::aborts::taken_back;
use crate::{
    api::{Command, Outcome::*, Release, ReleaseMethod::*},
    simulation::script::{
        Conduct, Script,
        Subject::{self, Deployment, Sidecar},
    },
};

for_every_subject![each_release_has_its_images_method_outcome_and_time_down];

fn releases(script: &Script) -> Vec<Release> {
    match script.subject {
        Sidecar => script.sidecar_status().unwrap().history,
        _ => script.ledgers().remove(0).versions.history,
    }
}

fn each_release_has_its_images_method_outcome_and_time_down(subject: Subject) {
    let mut script = Script::start(subject, json!({"onFailure": "Rollback"}));
    assert_eq!(releases(&script), []);
    script.containers(|_, it| if it.image == "v3" { Conduct::Takes(20) } else { Conduct::Serves });
    script.set_image("crash");
    taken_back(&mut script, "");
    script.set_image("typo");
    script.wait("1m");
    script.set_image("v3");
    script.finishes_on("v3");
    script.wait("1h");

    let all = releases(&script);
    let said = all.iter().map(|it| (&*it.images[subject.container()], it.outcome, it.method));
    let expected = [("crash", RolledBack), ("typo", Superseded), ("v3", Complete)];
    assert_eq!(
        Vec::from_iter(said),
        expected.map(|(image, outcome)| (image, outcome, Some(InPlace)))
    );
    assert!(
        all[0].message.contains("CrashLoopBackOff")
            && all.iter().all(|it| it.ended > Some(it.started))
    );
    assert_eq!(all[2].changed, [format!("spec.containers[{}].image", subject.container())]);
    assert_eq!((all[1].longest_down_seconds, all[2].longest_down_seconds), (None, Some(21)));
}

#[test]
fn only_the_last_ten_are_kept_and_native_rollouts_count() {
    let mut script = Script::start(Deployment, json!({}));
    for number in 2..14 {
        let tag = format!("v{number}");
        script.edit_app(json!({"image": tag, "workingDir": format!("/{number}")}));
        script.finishes_on(&tag);
    }
    script.wait("1m");
    let all = releases(&script);
    assert_eq!((all.len(), &*all[0].images["app"]), (10, "v4"));
    assert!(all.iter().all(|it| (it.method, it.outcome) == (Some(Replaced), Complete)));
    assert!(all[9].replaced_because.as_ref().is_some_and(|it| it.contains("workingDir")));
}

#[test]
fn a_release_has_the_number_that_an_undo_takes_and_the_users_who_steered_it() {
    let mut script =
        Script::start(Deployment, json!({"steps": [{"upgrade": 1, "approval": true}]}));
    for tag in ["v2", "v3", "v2"] {
        script.set_image(tag);
        script.says(crate::api::Phase::Held, "approval");
        script.promote();
        script.finishes_on(tag);
        script.wait("1m");
    }
    let all = releases(&script);
    assert_eq!(Vec::from_iter(all.iter().map(|it| it.number)), [Some(4), Some(3), Some(4)]);
    for release in all {
        assert!(
            matches!(&release.steered[..], [it] if it.command == Command::Promoted && !it.by.is_empty()),
            "{release:?}"
        );
    }
}

#[test]
fn only_a_person_aborts_a_release() {
    let stopped = |message: &str| {
        Release { outcome: Aborted, message: message.into(), ..Release::default() }
            .into_shown()
            .outcome
    };
    assert_eq!([stopped(crate::api::BY_HAND), stopped("a check has failed")], [Aborted, Failed]);
}

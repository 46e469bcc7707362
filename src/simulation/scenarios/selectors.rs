//! One policy over many workloads.

use serde_json::{Value, json};

use crate::{
    api::{Phase::Complete, PolicyStatus},
    simulation::script::{PodState, Script, Subject::Deployment, and, app_with},
    view::Kind,
};

fn apply_tiered(script: &mut Script, name: &str, replicas: usize, tag: &str, metadata: Value) {
    let spec = and(app_with(json!({"image": tag})), json!({"replicas": replicas}));
    let metadata = and(metadata, json!({"labels": {"tier": "web"}}));
    let manifest = script.turn_to(Kind::Deployment, name).manifest(spec);
    script.apply(and(manifest, json!({"metadata": metadata})));
}

fn selecting(name: &str, spec: Value) -> Value {
    let spec = and(json!({"workloadSelector": {"matchLabels": {"tier": "web"}}}), spec);
    json!({"apiVersion": "pitstop.dev/v1alpha1", "kind": "UpgradePolicy", "metadata": {"name": name}, "spec": spec})
}

#[track_caller]
fn status_saying(script: &mut Script, policy: &str, text: &str) -> PolicyStatus {
    script.until(text, |it| {
        it.policy_status(policy).is_some_and(|it| it.progress.message.contains(text))
    });
    script.policy_status(policy).unwrap()
}

#[test]
fn fifty_deployments_upgrade_at_once_and_a_broken_one_holds_up_no_other() {
    let mut script = Script::empty(Deployment);
    let names: Vec<_> = (0..50).map(|index| format!("app-{index:02}")).collect();
    names.iter().for_each(|name| apply_tiered(&mut script, name, 1, "v1", json!({})));
    // The hook keeps every turn open until all have been seen at once.
    let hooks = json!({"afterReady": {"condition": "example.com/never"}});
    let spec = json!({"updateStrategy": {"maxUnavailable": 1}, "drain": {"seconds": 0}, "prePull": {"enabled": false}});
    script.apply(selecting("web", and(spec.clone(), json!({"hooks": hooks}))));
    let count = |script: &Script, holds: fn(&PodState) -> bool| {
        script.all_pods().iter().filter(|pod| holds(pod)).count()
    };
    script.until("fifty pods", |it| count(it, PodState::is_up) == 50);
    status_saying(&mut script, "web", "50 of 50 workloads are Complete");
    let uids =
        |script: &Script| Vec::from_iter(script.all_pods().iter().map(|pod| pod.uid().to_owned()));
    let before = uids(&script);

    for name in &names {
        apply_tiered(
            &mut script,
            name,
            1,
            if name == "app-07" { "crash" } else { "v2" },
            json!({}),
        );
    }
    script.until("fifty turns", |it| count(it, PodState::has_turn) == 50);
    script.apply(selecting("web", spec));
    script.wait("1m");
    let status =
        status_saying(&mut script, "web", "1 of 50 workloads are Blocked; Deployment \"app-07\"");
    assert_eq!(
        status.workloads.iter().filter(|it| it.progress.phase == Some(Complete)).count(),
        49
    );
    assert_eq!(uids(&script), before);
}

#[test]
fn a_target_wins_over_selectors_and_the_older_selector_over_the_newer() {
    let mut script = Script::empty(Deployment);
    let owner = json!([{"apiVersion": "v1", "kind": "ServiceAccount", "name": "default", "controller": true}]);
    apply_tiered(&mut script, "owned", 0, "v1", json!({"ownerReferences": owner}));
    for name in ["shop", "web"] {
        apply_tiered(&mut script, name, 0, "v1", json!({}));
    }
    script.apply(selecting("first", json!({"updateStrategy": {"maxUnavailable": 2}})));
    let second = selecting("second", json!({"updateStrategy": {"maxUnavailable": 3}}));
    script.apply(second).assert_warns("could match UpgradePolicy \"first\" too");
    script.govern(json!({}));

    status_saying(
        &mut script,
        "second",
        "\"shop\" is governed by UpgradePolicy \"first\", which selects it too",
    );
    let entries = status_saying(
        &mut script,
        "first",
        "\"shop\" is also selected by UpgradePolicy \"second\"",
    )
    .workloads;
    assert_eq!(
        entries[1].overlap.as_deref(),
        Some("governed by UpgradePolicy \"web\", which names it")
    );
    assert_eq!((entries.len(), entries[0].max_unavailable), (2, 2));
}

//! What holds alike for Deployments, StatefulSets and DaemonSets.

use serde_json::json;

use crate::{
    api::Phase::{Blocked, Held},
    simulation::script::{PodState, Script, Subject, and, app_with, one_down},
    snapshot::Resource,
};

for_every_subject![
    priority_orders_the_pods_and_a_partition_holds_them,
    a_drain_comes_before_every_restart
];
for_every_kind![
    the_version_label_and_the_image_go_in_place,
    undo_goes_in_place_after_and_during_a_rollout_and_past_a_partition,
    a_crashing_image_stops_at_the_budget_though_a_pod_is_deleted,
    pods_added_mid_rollout_start_on_the_old_version,
    deleting_the_policy_lets_kubernetes_finish,
    unlabelling_the_namespace_lets_kubernetes_finish,
    three_versions_at_once_finish_with_no_revision_history,
];

fn priority_orders_the_pods_and_a_partition_holds_them(subject: Subject) {
    let mut script = Script::start(subject, json!({"updateStrategy": {"partition": 2}}));
    let order = script.rank_pods();

    script.set_image("v2");
    let status = script.stays_held(&["v1", "v1", "v2"]);
    assert!(status.message.contains("partition is 2"), "{status:?}");
    assert_eq!((status.pods, status.updated), (3, 1));
    assert!(subject == Subject::Sidecar || !script.is_rolled_out());
    assert_eq!(script.history().order_of(PodState::has_turn), order[..1]);

    script.steer(json!({"partition": 0}));
    let history = script.finishes_in_place_on("v2", 1);
    assert_eq!(history.order_of(|pod| pod.tag() == "v2"), order);
}

/// A client that follows the Ready condition then loses no request.
fn a_drain_comes_before_every_restart(subject: Subject) {
    let mut script = Script::start(subject, json!({"drain": {"seconds": 30}}));
    script.set_image("v2");
    let history = script.finishes_in_place_on("v2", 1);
    for after in history.current() {
        let patched =
            history.states().find(|it| it.uid() == after.uid() && it.tag() == "v2").unwrap();
        let restarted = after.of(subject.container()).state.running_since.unwrap();
        assert!(
            !patched.ready
                && restarted.duration_since(patched.ready_since.unwrap()).as_secs() >= 30
        );
    }
}

fn the_version_label_and_the_image_go_in_place(subject: Subject) {
    const VERSION: &str = "app.kubernetes.io/version";
    let chart = |tag| {
        and(
            app_with(json!({"image": tag})),
            json!({"template": {"metadata": {"labels": {VERSION: tag}}}}),
        )
    };
    let mut script = Script::start_with(subject, chart("v1"), json!({}));
    script.edit(chart("v2"));
    for pod in script.rolled_out() {
        assert!(
            pod.tag() == "v2" && pod.is_up() && pod.meta.label(VERSION) == Some("v2"),
            "{pod:?}"
        );
    }
    script.finishes_in_place_on("v2", 1).assert_restarts("app", 1);
}

fn undo_goes_in_place_after_and_during_a_rollout_and_past_a_partition(subject: Subject) {
    let mut script = Script::start(subject, json!({}));
    script.set_image("v2");
    script.finishes_on("v2");
    script.undo();
    script.finishes_on("v1");

    script.steer(json!({"partition": 1}));
    script.set_image("v3");
    script.pod_where("a pod on v3", |pod| pod.tag() == "v3");
    script.undo();
    script.finishes_on("v1");

    script.steer(json!({"partition": 2}));
    script.set_image("v2");
    script.phase(Held);
    script.undo();
    script.finishes_in_place_on("v1", 1);
}

fn a_crashing_image_stops_at_the_budget_though_a_pod_is_deleted(subject: Subject) {
    let mut script = Script::start(subject, one_down(json!({})));
    script.set_image("crash");
    let hurt = script.pod_where("a pod on the bad image", |pod| pod.tag() == "crash");
    script.says(Blocked, hurt.name());
    script.wait("1m");
    assert_eq!(script.history().most_down(), 1);

    let healthy = script.pod_where("a healthy pod", |pod| pod.tag() == "v1");
    script.delete_pod(healthy.name());
    script.pods_where("the deleted pod's successor", |pods| {
        pods.iter().filter(|pod| pod.is_up()).count() == 2
    });
    let history = script.history();
    assert_eq!(history.order_of(|pod| pod.tag() == "crash"), [hurt.name()]);
    assert_eq!((history.created().len(), history.deleted().len()), (1, 1));

    script.delete_pod(hurt.name());
    script.pod_where("a successor on its predecessor's version", |pod| pod.tag() == "crash");
    script.says(Blocked, "is failing");
    assert_eq!(script.tags(), ["crash", "v1", "v1"]);

    script.undo();
    script.finishes_on("v1");
    assert_eq!(script.history().created().len(), 2);
}

fn pods_added_mid_rollout_start_on_the_old_version(subject: Subject) {
    let mut script = Script::start_with(
        subject,
        json!({"replicas": 2}),
        json!({"updateStrategy": {"partition": 1}}),
    );
    script.set_image("v2");
    script.phase(Held);

    script.scale(3);
    script.running(&["v1", "v2", "v2"]);
    let history = script.history();
    let added = history.created();
    assert_eq!((added.len(), history.deleted().len()), (1, 0));
    assert_eq!(history.states().find(|pod| pod.name() == added[0]).unwrap().tag(), "v1");

    script.phase(Held);
    script.scale(2);
    script.pods_where("the scale-down", |pods| pods.len() == 2);
    script.steer(json!({"partition": 0}));
    script.finishes_on("v2");
    let history = script.history();
    assert_eq!((history.created().len(), history.deleted().len()), (1, 1));
}

/// Stops with one pod upgraded and the next drained, and expects Kubernetes to finish after `let_go`.
fn assert_kubernetes_finishes(subject: Subject, let_go: fn(&mut Script)) {
    let mut script = Script::start(subject, json!({"updateStrategy": {"partition": 2}}));
    script.set_image("v2");
    script.phase(Held);
    let upgraded = script.pod_where("the upgraded pod", |pod| pod.tag() == "v2");
    script.apply(script.policy(json!({"drain": {"seconds": 3600}})));
    script.pod_where("a drained pod", |pod| pod.is_gated() && !pod.ready);

    let_go(&mut script);
    script.rolled_out();
    let pods = script.running(&["v2"; 3]);
    assert!(pods.iter().any(|pod| pod.uid() == upgraded.uid() && pod.restarts("app") == 1));
    assert!(!pods.iter().any(|pod| pod.has_turn() || pod.is_in_flight()));
    script.until("the ledger to go", |it| it.ledgers().is_empty());
}

fn deleting_the_policy_lets_kubernetes_finish(subject: Subject) {
    assert_kubernetes_finishes(subject, |script| script.delete(Resource::Policies, "web"));
}

fn unlabelling_the_namespace_lets_kubernetes_finish(subject: Subject) {
    assert_kubernetes_finishes(subject, |script| script.enable(false));
}

fn three_versions_at_once_finish_with_no_revision_history(subject: Subject) {
    let mut script = Script::start_with(
        subject,
        json!({"revisionHistoryLimit": 0}),
        json!({"updateStrategy": {"partition": 1}}),
    );
    script.set_image("v2");
    script.phase(Held);
    let canary = script.pod_where("a pod on v2", |pod| pod.tag() == "v2");
    script.label_pod(canary.name(), "canary", "true");
    script.steer(json!({"paused": true}));
    script.set_image("v3");
    script.says(Held, "paused");
    script.steer(
        json!({"paused": false, "partition": 0, "selector": {"matchLabels": {"canary": "true"}}}),
    );
    script.running(&["v1", "v2", "v3"]);
    script.says(Held, "selector");

    script.steer(json!({"selector": null}));
    script.finishes_in_place_on("v3", 1);
}

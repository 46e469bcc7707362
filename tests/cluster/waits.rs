//! The waits that a turn leaves out lose no request.

use serde_json::json;

use crate::lab::{
    Kind::{Deployment, StatefulSet},
    Lab, Pod, and, app_with, image,
};

cluster_tests![
    a_pre_stop_sleep_is_the_drain_and_the_gate_opens_during_it,
    pods_that_start_at_once_are_replaced_if_that_is_faster,
];

async fn a_pre_stop_sleep_is_the_drain_and_the_gate_opens_during_it() {
    let sleeping = app_with(json!({"lifecycle": {"preStop": {"sleep": {"seconds": 6}}}}));
    let spec = json!({"replicas": 2, "template": {"spec": {"terminationGracePeriodSeconds": 30}}});
    let lab = Lab::start_with(StatefulSet, and(sleeping, spec), json!({"drain": null})).await;
    lab.start_client().await;

    lab.set_image("v2").await;
    let history = lab.finishes_in_place_on("v2", 1).await;
    assert_eq!(lab.answers().await, [image("v1"), image("v2")]);
    let is_stopping = |pod: &&Pod| pod.tag() == "v2" && pod.restarts("app") == 0;
    let opened = Vec::from_iter(history.states().filter(is_stopping).filter(|pod| !pod.is_gated()));
    assert!(
        opened.iter().all(|pod| pod.condition("Ready") == Some(false)),
        "{}",
        history.timeline()
    );
    let tells_generation =
        history.states().any(|pod| pod.0["status"]["observedGeneration"].is_u64());
    assert_eq!(!opened.is_empty(), tells_generation, "{}", history.timeline());
}

async fn pods_that_start_at_once_are_replaced_if_that_is_faster() {
    let policy = json!({"mode": "InPlaceIfFaster", "drain": {"seconds": 300}, "steps": [{"upgrade": 1, "approval": true}]});
    let lab = Lab::start(StatefulSet, policy).await;
    lab.set_image("v2").await;
    lab.phase("Held").await;
    lab.running(&["v1", "v1", "v2"]).await;
    assert_eq!(lab.history().await.deleted(), ["web-2"]);
    lab.pitstop("promote web").await;
    lab.finishes_on("v2").await;

    let lab =
        Lab::start(Deployment, json!({"mode": "InPlaceIfFaster", "drain": {"seconds": 300}})).await;
    lab.set_image("v2").await;
    lab.finishes_on("v2").await;
    let history = lab.history().await;
    assert_eq!((history.deleted().len(), history.states().any(Pod::has_turn)), (3, false));
}

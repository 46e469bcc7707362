//! Another webhook puts a mirror in front of each image.

use serde_json::{Value, json};

use crate::lab::{Kind::Deployment, Lab, image, run, webhook};

cluster_tests![
    on_host_a_mirror_on_every_write_costs_one_restart,
    on_host_a_mirror_on_create_alone_is_lost_with_a_warning,
];

const MIRROR: &str = "localhost:5000/";

fn through_the_mirror(pod: &Value) -> Value {
    let image = pod["spec"]["containers"][0]["image"].as_str().unwrap();
    let mirrored = format!("{MIRROR}{}", image.trim_start_matches(MIRROR));
    json!([{"op": "replace", "path": "/spec/containers/0/image", "value": mirrored}])
}

async fn mirrored(operations: &[&str]) -> Lab {
    for tag in ["v1", "v2"] {
        let copy = format!(
            "copy --quiet --src-tls-verify=false --dest-tls-verify=false docker://{MIRROR}app:{tag} docker://{MIRROR}{}",
            image(tag)
        );
        run("skopeo", &copy, "").await.assert_success();
    }
    let lab = Lab::empty(Deployment).await;
    webhook::on(operations, &lab, through_the_mirror).await;
    lab.deploy(json!({"replicas": 2})).await;
    lab.govern(json!({"updateStrategy": {"paused": true}})).await;
    lab.set_image("v2").await;
    lab.phase("Held").await;
    lab
}

async fn assert_upgraded_once_to(lab: &Lab, image: String) {
    lab.steer(json!({"paused": false})).await;
    lab.rolled_out().await;
    lab.phase("Complete").await;
    let history = lab.history().await;
    history.assert_in_place();
    history.assert_restarts("app", 1);
    for pod in history.current() {
        assert_eq!(pod.spec_of("app")["image"], image);
    }
}

async fn on_host_a_mirror_on_every_write_costs_one_restart() {
    let lab = mirrored(&["CREATE", "UPDATE"]).await;
    assert_upgraded_once_to(&lab, format!("{MIRROR}{}", image("v2"))).await;
}

async fn on_host_a_mirror_on_create_alone_is_lost_with_a_warning() {
    let lab = mirrored(&["CREATE"]).await;
    let plan = lab.pitstop("plan").await.stdout;
    assert!(plan.contains("as from a mirror; that is lost"), "{plan}");
    assert_upgraded_once_to(&lab, image("v2")).await;
}

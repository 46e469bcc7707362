//! `beforeStop` and `afterReady`. The example application answers 404 until a file of that name exists.

use serde_json::{Value, json};

use crate::lab::{Kind, Lab, and, app_with};

cluster_tests![before_stop_waits_for_a_router_behind_a_balancer_that_ignores_ready,];

fn with_port(replicas: u32) -> Value {
    and(
        app_with(json!({"ports": [{"name": "admin", "containerPort": 8080}]})),
        json!({"replicas": replicas}),
    )
}

fn file(name: &str, timeout: &str) -> Value {
    json!({"httpGet": {"port": "admin", "path": format!("/{name}")}, "timeout": timeout})
}

async fn before_stop_waits_for_a_router_behind_a_balancer_that_ignores_ready() {
    const BALANCER: &str = "target-health.elbv2.k8s.aws/web";
    let lab = Lab::empty(Kind::StatefulSet).await;
    let gates = json!({"template": {"spec": {"readinessGates": [{"conditionType": BALANCER}]}}});
    lab.apply(lab.kind.manifest(and(with_port(1), gates))).await;
    lab.pod_where("the pod", |_| true).await;
    lab.set_condition("web-0", BALANCER, true).await;
    lab.rolled_out().await;
    lab.govern(json!({"hooks": {"beforeStop": file("drained", "2s")}})).await;

    lab.set_image("v2").await;
    lab.says("Blocked", "hook of pod \"web-0\" timed out after 2s, waiting for a 2xx from /drained at port \"admin\" (status 404)").await;
    lab.pod_where("the pod to be back in service", |pod| !pod.is_gated() && pod.tag() == "v1")
        .await;
    lab.exec("web-0", "touch /www/drained").await;
    lab.finishes_in_place_on("v2", 1).await;
}

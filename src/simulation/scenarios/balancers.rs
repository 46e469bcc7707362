//! Cloud load balancers that go on sending to a pod which is not Ready.

use serde_json::{Value, json};

use crate::{
    simulation::script::{Script, Subject, and, app_with},
    snapshot::Resource,
};

const NLB_TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-type";
const NLB_TARGETS: &str = "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type";
const ALB_TARGETS: &str = "alb.ingress.kubernetes.io/target-type";
const NEG: &str = "cloud.google.com/neg";

pub fn service(annotations: Value) -> Value {
    let metadata = json!({"name": "front", "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": {"app": "web"}}})
}

fn of_class(class: &str) -> Value {
    and(service(json!({})), json!({"spec": {"loadBalancerClass": class}}))
}

fn ingress(class: Option<&str>, annotations: Value) -> Value {
    let rules = json!([{"http": {"paths": [{"backend": {"service": {"name": "front"}}}]}}]);
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress",
        "metadata": {"name": "edge", "annotations": annotations},
        "spec": {"ingressClassName": class, "rules": rules},
    })
}

fn behind(subject: Subject, routes: &[Value], policy: Value) -> Script {
    let mut script = Script::start(subject, policy);
    routes.iter().for_each(|route| drop(script.apply(route.clone())));
    script
}

#[test]
fn pods_that_a_balancer_sends_straight_to_roll_natively() {
    let groups = r#"{"network_endpoint_groups": {"80": "k8s1-front"}, "zones": ["a"]}"#;
    let action =
        r#"{"type": "forward", "forwardConfig": {"targetGroups": [{"serviceName": "front"}]}}"#;
    let forwards = json!({ALB_TARGETS: "ip", "alb.ingress.kubernetes.io/actions.split": action});
    let cases = [
        vec![service(json!({NLB_TYPE: "external", NLB_TARGETS: "ip"}))],
        vec![service(json!({NLB_TYPE: "nlb-ip"}))],
        vec![of_class("eks.amazonaws.com/nlb")],
        vec![service(json!({})), ingress(Some("alb"), json!({ALB_TARGETS: "ip"}))],
        vec![service(json!({ALB_TARGETS: "ip"})), ingress(Some("alb"), json!({}))],
        vec![service(json!({})), and(ingress(None, forwards), json!({"spec": {"rules": []}}))],
        vec![service(json!({NEG: r#"{"exposed_ports": {"80": {}}}"#}))],
        vec![service(json!({"cloud.google.com/neg-status": groups}))],
        vec![service(json!({NEG: r#"{"ingress": true}"#})), ingress(None, json!({}))],
    ];
    for routes in cases {
        let mut script = behind(Subject::StatefulSet, &routes, json!({}));
        script.set_image("v2").assert_warns("ignores Ready (Service \"front\"");
        script.finishes_on("v2");
        assert_eq!(script.history().created().len(), 3, "{routes:?}");
    }
}

#[test]
fn pods_behind_anything_else_go_in_place_unwarned() {
    let (for_ingress, nodes) =
        (r#"{"ingress": true}"#, r#"{"network_endpoint_groups": {"0": "k8s2"}}"#);
    let elsewhere = json!({"spec": {"selector": {"app": "other"}}});
    let cases = [
        vec![service(json!({NLB_TYPE: "external", NLB_TARGETS: "instance"}))],
        vec![and(service(json!({NLB_TYPE: "nlb-ip"})), elsewhere)],
        vec![and(service(json!({NLB_TYPE: "nlb-ip"})), json!({"spec": {"selector": null}}))],
        vec![service(json!({ALB_TARGETS: "instance"})), ingress(None, json!({ALB_TARGETS: "ip"}))],
        // GKE annotates every Service so.
        vec![service(json!({NEG: for_ingress}))],
        vec![service(json!({NEG: for_ingress})), ingress(Some("nginx"), json!({}))],
        vec![service(json!({"cloud.google.com/neg-status": nodes}))],
    ];
    for routes in cases {
        let mut script = behind(Subject::StatefulSet, &routes, json!({}));
        script.set_image("v2").assert_no_warning_of("load balancer");
        script.finishes_in_place_on("v2", 1);
    }
}

#[test]
fn a_balancer_whose_mode_is_its_controllers_default_has_them_roll_natively() {
    let cases = [
        vec![of_class("service.k8s.aws/nlb")],
        vec![service(json!({})), ingress(Some("alb"), json!({}))],
    ];
    for routes in cases {
        let mut script = behind(Subject::Deployment, &routes, json!({}));
        script.set_image("v2").assert_warns("unless it is given the target type instance");
        script.finishes_on("v2");
        assert_eq!(script.history().deleted().len(), 3, "{routes:?}");
    }
}

#[test]
fn a_service_for_one_ordinal_counts() {
    let selector = json!({"spec": {"selector": {"leader": "yes"}}});
    let routes = [and(service(json!({NLB_TYPE: "nlb-ip"})), selector)];
    let mut script = behind(Subject::StatefulSet, &routes, json!({}));
    script.label_pod("web-0", "leader", "yes");
    script.set_image("v2").assert_warns("cannot be drained");
}

#[test]
fn a_service_for_the_old_version_counts() {
    let version = |it: &str| json!({"template": {"metadata": {"labels": {"version": it}}}});
    let mut script = Script::start_with(Subject::StatefulSet, version("1"), json!({}));
    let selector = json!({"spec": {"selector": {"version": "1"}}});
    script.apply(and(service(json!({NLB_TYPE: "nlb-ip"})), selector));
    script
        .edit(and(version("2"), app_with(json!({"image": "v2"}))))
        .assert_warns("cannot be drained");
}

#[test]
fn every_gate_of_the_aws_controllers_counts() {
    for prefix in ["elbv2.k8s.aws", "alb.ingress.k8s.aws", "eks.amazonaws.com"] {
        let gates = json!([{"conditionType": format!("target-health.{prefix}/web")}]);
        let spec = json!({"template": {"spec": {"readinessGates": gates}}});
        let mut script = Script::start_with(Subject::Deployment, spec, json!({}));
        script.set_image("v2").assert_warns("cannot be drained");
    }
}

#[test]
fn a_hook_lets_them_go_in_place() {
    let hooks = json!({"hooks": {"beforeStop": {"condition": "example.com/drained"}}});
    let routes = [service(json!({NLB_TYPE: "nlb-ip"})), ingress(Some("alb"), json!({}))];
    let mut script = behind(Subject::StatefulSet, &routes, hooks);
    script.set_image("v2").assert_no_warning_of("load balancer");
    for name in ["web-2", "web-1", "web-0"] {
        script.pod_where("the drain", |pod| pod.name() == name && pod.is_gated());
        script.wait("2s");
        script.set_condition(name, "example.com/drained", true);
    }
    script.finishes_in_place_on("v2", 1);
}

#[test]
fn a_sidecar_waits_until_the_balancer_is_gone() {
    let mut script = behind(Subject::Sidecar, &[service(json!({NLB_TYPE: "nlb-ip"}))], json!({}));
    script.set_image("v2");
    script.status_where("the pods to be left", |it| it.message.contains("Service \"front\""));
    assert_eq!(script.tags(), ["v1"; 3]);
    script.delete(Resource::Services, "front");
    script.running(&["v2"; 3]);
    script.history().assert_in_place();
}

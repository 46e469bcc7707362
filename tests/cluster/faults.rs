//! Faults in mid-rollout, on the native cluster. `scripts/faults` runs them one after another.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};

use crate::{
    canary::Owner,
    disruptive::{KINDS, an_asked_for_hold_outlasts_an_outage, assert_released_by},
    lab::{
        Kind, Lab, Pod, SYSTEM, and, app_with, container, image, late_watches::Proxy, meshed, run,
        system::*,
    },
    leaders::{hand_over, hook_starts, led_by},
    notices::on_host_notices_outlast_a_killed_leader_and_a_receiver_that_is_down,
    rollbacks::while_reapplying,
};

cluster_tests![
    the_leader_is_killed_at_each_step,
    the_leader_is_killed_with_no_hold,
    a_crashing_release_is_taken_back_across_leaders_and_an_outage,
    a_follower_is_stopped_and_then_answers_reviews,
    the_leader_is_stopped_past_its_lease_and_then_wakes,
    every_watch_is_half_a_minute_late,
    the_api_server_restarts,
    with_no_hold_an_outage_rolls_on_natively,
    a_canary_outlasts_an_outage,
    a_hook_that_is_owed_outlasts_an_outage,
    holds_and_budgets_are_kept_with_every_core_busy,
    holds_and_budgets_are_kept_with_pitstop_throttled,
    the_uninstall_hook_works_once_everything_else_is_gone,
    the_outage_hold_works_after_a_reinstall,
    a_hung_server_delays_only_what_has_opted_in,
    upgrading_pitstop_fails_no_admission,
    controllers_that_share_one_user_are_held_too,
    replicas_that_start_together_agree_on_one_ca,
    release_works_with_the_server_dead_and_a_pod_in_flight,
    the_documented_kubectl_commands_release_everything,
    a_hand_back_leaves_no_pod_waiting_for_copies_and_names_those_that_have_them,
    the_api_server_can_be_the_only_caller,
    a_blanked_ca_bundle_is_repaired_and_mounted_certificates_work,
    on_host_a_command_is_not_started_again_when_pitstop_is_killed,
    on_host_notices_outlast_a_killed_leader_and_a_receiver_that_is_down,
];

const LATE: Duration = Duration::from_secs(30);
const SERVERS: &str = "pods -l app.kubernetes.io/component=server";

/// With no stand-in, so that it is a pod of the workload's own that meets the fault.
fn one_at_a_time(policy: Value) -> Value {
    and(policy, json!({"updateStrategy": {"maxUnavailable": 1}}))
}

/// Rollouts of each kind that wait, with their first pod upgraded and in service, until `go_on`.
async fn halfway() -> Vec<Lab> {
    join_all(KINDS.map(async |kind| {
        let lab = Lab::start(
            kind,
            one_at_a_time(json!({"hooks": {"afterReady": {"condition": "example.com/never"}}})),
        )
        .await;
        lab.set_image("v2").await;
        lab.says("Upgrading", "afterReady").await;
        lab
    }))
    .await
}

/// Rollouts of each kind that a partition holds after their first pod.
async fn canaries() -> Vec<Lab> {
    join_all(KINDS.map(async |kind| {
        let lab =
            Lab::start(kind, one_at_a_time(json!({"updateStrategy": {"partition": 2}}))).await;
        lab.set_image("v2").await;
        lab.running(&["v1", "v1", "v2"]).await;
        lab.phase("Held").await;
        lab
    }))
    .await
}

/// A controller that was refused may be backing off, until something changes.
async fn wake_controller(lab: &Lab) {
    lab.kubectl("annotate pods,replicasets --all example.com/touched=yes").await;
}

async fn await_refusals_with_no_server(canaries: impl IntoIterator<Item = &Lab>) {
    // The deployment controller has no event for a set that it could not resize.
    let refused_resizes = async || counted("rejection", "held-replicasets").await;
    let before = refused_resizes().await;
    join_all(canaries.into_iter().map(async |lab| {
        wake_controller(lab).await;
        lab.until("the controller to be refused", async || match lab.kind {
            Kind::Deployment => refused_resizes().await > before,
            _ => lab.events("FailedDelete").await.iter().any(|it| it.contains("held-pods")),
        })
        .await;
    }))
    .await;
}

async fn promote(canaries: &[Lab]) {
    join_all(canaries.iter().map(|lab| lab.steer(json!({"partition": 0})))).await;
}

async fn go_on(labs: &[Lab]) {
    join_all(labs.iter().map(|lab| lab.amend(json!({"hooks": null})))).await;
}

async fn assert_finished_in_place(labs: &[Lab]) {
    for history in join_all(labs.iter().map(|lab| lab.finishes_in_place_on("v2", 1))).await {
        history.assert_restarts("app", 1);
    }
}

/// While calls fail open, Kubernetes may replace a pod by itself. Pitstop keeps to the budget all the same.
async fn assert_finished(labs: &[Lab]) {
    join_all(labs.iter().map(async |lab| {
        lab.finishes_on("v2").await;
        let history = lab.history().await;
        let (replaced, down) = (history.deleted().len(), history.most_down());
        println!("{:?}: {replaced} replaced, at most {down} down", lab.kind);
        assert!(replaced > 0 || down <= 1, "{}", history.timeline());
        let is_stopped = |pod: &&Pod| pod.is_live_member() && pod.has_turn() && !pod.is_up();
        assert!(history.moments().all(|pods| pods.into_iter().filter(is_stopped).count() <= 1));
    }))
    .await;
}

/// Sends the signal from the node, as the kernel or an operator would.
async fn signal(pod: &str, signal: &str) {
    let found = kubectl(&format!(
        "get pod {pod} -o jsonpath={{.spec.nodeName}},{{.status.containerStatuses[0].containerID}}"
    ))
    .await;
    let (node, id) = found.split_once(",containerd://").unwrap();
    let socket = format!("{}/{node}/containerd.sock", std::env::var("CLUSTER_STATE").unwrap());
    run(
        "ctr",
        &format!("--address {socket} --namespace k8s.io task kill --signal {signal} {id}"),
        "",
    )
    .await
    .assert_success();
}

async fn holder() -> String {
    kubectl("get lease pitstop -o jsonpath={.spec.holderIdentity}").await
}

pub async fn kill_leader(lab: &Lab) {
    let leader = holder().await;
    signal(&leader, "SIGKILL").await;
    kubectl(&format!("delete pod {leader} --force")).await;
    lab.until("another leader", async || holder().await != leader).await;
    kubectl("rollout status deployment/pitstop --timeout={patience}").await;
}

async fn the_leader_is_killed_at_each_step() {
    // The old container ignores its signal, which keeps the pod in flight.
    let slow = app_with(json!({"command": ["httpd", "-f", "-p", "8080", "-h", "/www"]}));
    let slow = and(slow, json!({"template": {"spec": {"terminationGracePeriodSeconds": 5}}}));
    let hooks = json!({"beforeStop": {"condition": "example.com/go"}, "afterReady": {"condition": "example.com/never"}});
    let policy = one_at_a_time(json!({"hooks": hooks, "steps": [{"upgrade": 1}]}));
    let labs =
        join_all(KINDS.map(|kind| Lab::start_with(kind, slow.clone(), policy.clone()))).await;
    join_all(labs.iter().map(|lab| lab.set_image("v2"))).await;
    kill_leader(&labs[0]).await;

    let drained = join_all(labs.iter().map(|lab| lab.pod_where("the drain", Pod::is_gated))).await;
    kill_leader(&labs[0]).await;

    join_all(
        labs.iter()
            .zip(&drained)
            .map(|(lab, pod)| lab.set_condition(pod.name(), "example.com/go", true)),
    )
    .await;
    join_all(labs.iter().map(|lab| lab.pod_where("the patch", |pod| pod.tag() == "v2"))).await;
    kill_leader(&labs[0]).await;

    join_all(labs.iter().map(|lab| lab.says("Upgrading", "afterReady"))).await;
    kill_leader(&labs[0]).await;
    go_on(&labs).await;
    assert_finished_in_place(&labs).await;
}

async fn a_crashing_release_is_taken_back_across_leaders_and_an_outage() {
    let values = installed_values().await;
    // The hook keeps each pod's turn open on its way back.
    let rollout = one_at_a_time(
        json!({"onFailure": "Rollback", "hooks": {"afterReady": {"condition": "example.com/back"}}}),
    );
    let subjects = KINDS
        .map(|kind| (Owner::Policy, kind))
        .into_iter()
        .chain([(Owner::SidecarUpgrade, Kind::Deployment)]);
    let labs = join_all(subjects.map(async |(owner, kind)| {
        let lab = Lab::empty(kind).await;
        lab.deploy(json!({"template": meshed(&lab)})).await;
        match owner {
            Owner::Policy => lab.govern(rollout.clone()).await,
            Owner::SidecarUpgrade => lab.upgrade_proxy("v1", json!({}), rollout.clone()).await,
        }
        owner.says(&lab, "Complete", "").await;
        lab.forget().await;
        (owner, lab)
    }))
    .await;
    let release = async || {
        for (owner, lab) in &labs {
            let mut template = meshed(lab);
            template["spec"]["containers"][0] = container("app", "crash");
            match owner {
                Owner::Policy => lab.apply(lab.kind.manifest(json!({"template": template}))).await,
                Owner::SidecarUpgrade => {
                    lab.upgrade_proxy("crash", json!({}), rollout.clone()).await
                }
            }
        }
    };
    let all_say = async |text| {
        join_all(labs.iter().map(|(owner, lab)| owner.says(lab, "Blocked", text))).await
    };
    release().await;
    while_reapplying(&release, async {
        all_say("taking the release back").await;
        kill_leader(&labs[0].1).await;
        for (_, lab) in &labs {
            let pod =
                lab.pod_where("the pod to be back", |pod| pod.has_turn() && pod.is_up()).await;
            lab.set_condition(pod.name(), "example.com/back", true).await;
        }
        all_say("the release was taken back").await;
    })
    .await;

    kill_server(&labs[0].1).await;
    let (policies, _) = labs.split_at(KINDS.len());
    await_refusals_with_no_server(policies.iter().map(|(_, lab)| lab)).await;
    install(&values).await;
    all_say("the release was taken back").await;
    for (owner, lab) in &labs {
        let (history, has_it) = (lab.history().await, |pod: &Pod| {
            pod.spec_of(owner.container())["image"] == image("crash")
        });
        history.assert_in_place();
        assert_eq!(
            (history.order_of(has_it).len(), history.most_down()),
            (1, 1),
            "{}",
            history.timeline()
        );
        assert!(history.current().iter().all(|pod| pod.is_up() && !has_it(pod)));
    }
}

async fn the_leader_is_killed_with_no_hold() {
    let labs = halfway().await;
    tokio::join!(go_on(&labs), kill_leader(&labs[0]));
    assert_finished(&labs).await;
}

/// The replica misses the end of the first pod's turn and the whole of the second's, and wakes as the third begins.
async fn assert_unharmed_by_stopping(is_leader: bool) {
    let (labs, leader) = (halfway().await, holder().await);
    let servers = kubectl(&format!("get {SERVERS} -o jsonpath={{.items[*].metadata.name}}")).await;
    let stopped = servers.split(' ').find(|it| (*it == leader) == is_leader).unwrap();
    signal(stopped, "SIGSTOP").await;
    let fault = tokio::time::sleep(LATE);
    kubectl(&format!("wait pod/{stopped} --for=condition=Ready=false --timeout={{patience}}"))
        .await;
    labs[0].until("the other to lead", async || holder().await != stopped).await;
    labs[0]
        .until("the API server to call only the other", async || {
            let pods = join_all((0..20).map(|_| labs[0].rehearse_pod())).await;
            pods.iter().all(|pod| pod["spec"]["readinessGates"].is_array())
        })
        .await;
    join_all(labs.iter().map(async |lab| {
        let first = lab.pod_where("the first pod", Pod::has_turn).await;
        lab.set_condition(first.name(), "example.com/never", true).await;
        lab.pod_where("the second", |pod| pod.has_turn() && pod.uid() != first.uid()).await;
    }))
    .await;
    fault.await;
    signal(stopped, "SIGCONT").await;
    go_on(&labs).await;
    assert_finished_in_place(&labs).await;
    let restarts = "-o jsonpath={.status.containerStatuses[0].restartCount}";
    assert_eq!(kubectl(&format!("get pod {stopped} {restarts}")).await, "0");
    kubectl("rollout status deployment/pitstop --timeout={patience}").await;
}

async fn a_follower_is_stopped_and_then_answers_reviews() {
    assert_unharmed_by_stopping(false).await;
}

async fn the_leader_is_stopped_past_its_lease_and_then_wakes() {
    assert_unharmed_by_stopping(true).await;
}

/// With no hold, so that nothing but the reviews keeps Kubernetes from replacing the pods.
async fn every_watch_is_half_a_minute_late() {
    let proxy = Proxy::install().await;
    let labs = join_all(KINDS.map(|kind| Lab::start(kind, json!({})))).await;
    proxy.delay_by(LATE);
    join_all(labs.iter().map(async |lab| {
        lab.set_image("v2").await;
        for count in 1..=3 {
            let upgraded = |pods: &[Pod]| pods.iter().filter(|it| it.tag() == "v2").count();
            lab.pods_where("one more upgraded pod", |pods| upgraded(pods) >= count).await;
        }
    }))
    .await;
    assert_finished_in_place(&labs).await;
    proxy.remove().await;
}

async fn restart(arguments: &str) {
    run("scripts/cluster", &format!("restart {arguments}"), "").await.assert_success();
}

/// The node controller's watches can take so long to come back after the API server that it finds every node silent,
/// and marks all pods unready. This keeps it from that, and leaves it with fresh watches.
async fn with_nodes_trusted(fault: impl Future<Output = ()>) {
    restart("kube-controller-manager --node-monitor-grace-period=24h").await;
    fault.await;
    restart("kube-controller-manager").await;
}

async fn the_api_server_restarts() {
    with_nodes_trusted(async {
        let labs = halfway().await;
        restart("kube-apiserver").await;
        labs[0].enable(true).await;
        go_on(&labs).await;
        assert_finished(&labs).await;
    })
    .await;
}

async fn with_no_hold_an_outage_rolls_on_natively() {
    let (values, labs) = (installed_values().await, halfway().await);
    // A hook would outlast the outage. In its place, a probe that fails uses up the budget.
    let upgraded = join_all(labs.iter().map(async |lab| {
        let upgraded = lab.pod_where("the upgraded pod", |pod| pod.tag() == "v2").await;
        lab.exec(upgraded.name(), "rm /www/index.html").await;
        lab.pod_where("it to fail", |pod| pod.uid() == upgraded.uid() && !pod.is_up()).await;
        lab.amend(json!({"hooks": null})).await;
        let objects = async || lab.kubectl("get deployments,replicasets,pods -o json").await.stdout;
        lab.until("the marks to go", async || !objects().await.contains("pitstop.dev/held")).await;
        upgraded
    }))
    .await;
    kill_server(&labs[0]).await;
    join_all(labs.iter().zip(upgraded).map(async |(lab, upgraded)| {
        lab.exec(upgraded.name(), "echo back > /www/index.html").await;
        wake_controller(lab).await;
        lab.rolled_out().await;
        let pods = lab.running(&["v2", "v2", "v2"]).await;
        assert!(pods.iter().any(|pod| pod.uid() == upgraded.uid()), "{:?}", lab.kind);
    }))
    .await;
    install(&values).await;
    assert_finished(&labs).await;
}

async fn a_hook_that_is_owed_outlasts_an_outage() {
    let (values, labs) = (installed_values().await, halfway().await);
    kill_server(&labs[0]).await;
    await_refusals_with_no_server(&labs).await;
    install(&values).await;
    go_on(&labs).await;
    assert_finished_in_place(&labs).await;
}

/// Under `strain`, each kind gets to a canary and to a hook that is owed, and no further.
async fn assert_kept_under(
    strain: impl AsyncFnOnce(&Lab),
    worst: impl AsyncFnOnce(&[Lab]),
    relief: impl AsyncFnOnce(&Lab),
) {
    let hook = json!({"hooks": {"afterReady": {"condition": "example.com/never"}}});
    let policies = [json!({"updateStrategy": {"partition": 2}}), hook].map(one_at_a_time);
    let starts =
        policies.iter().flat_map(|policy| KINDS.map(|kind| Lab::start(kind, policy.clone())));
    let (labs, aside) = tokio::join!(join_all(starts), Lab::empty(Kind::Deployment));
    let (canaries, hooked) = labs.split_at(KINDS.len());
    let before = counted("fail_open", "pitstop.dev").await;
    strain(&aside).await;
    join_all(labs.iter().map(|lab| lab.set_image("v2"))).await;
    join_all(canaries.iter().map(|lab| lab.phase("Held"))).await;
    join_all(hooked.iter().map(|lab| lab.says("Upgrading", "afterReady"))).await;
    println!("{} calls failed open", counted("fail_open", "pitstop.dev").await - before);
    worst(&labs).await;
    relief(&aside).await;
    for lab in &labs {
        let history = lab.history().await;
        assert_eq!(history.order_of(|pod| pod.tag() == "v2").len(), 1, "{}", history.timeline());
    }
    tokio::join!(promote(canaries), go_on(hooked));
    assert_finished_in_place(&labs).await;
}

async fn holds_and_budgets_are_kept_with_every_core_busy() {
    let spin = async |lab: &Lab| {
        let app = json!({"name": "app", "image": "demo.local/app:v1", "command": ["sh", "-c", "while :; do :; done"], "resources": {"requests": {"cpu": "200m"}}});
        let spec = json!({"activeDeadlineSeconds": 600, "terminationGracePeriodSeconds": 0, "containers": [app]});
        for number in 0..2 * std::thread::available_parallelism().unwrap().get() {
            let metadata = json!({"name": format!("busy-{number}")});
            lab.apply(
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
            )
            .await;
        }
        lab.kubectl("wait pods --all --for=condition=Ready --timeout={patience}").await;
    };
    let wake = async |labs: &[Lab]| drop(join_all(labs.iter().map(wake_controller)).await);
    assert_kept_under(spin, wake, async |lab| drop(lab.kubectl("delete pods --all").await)).await;
}

async fn limit_cpu(amount: &str) {
    let cpu = json!({"cpu": amount});
    let container =
        json!({"name": "pitstop", "resources": {"requests": {"cpu": "10m"}, "limits": cpu}});
    let patch = json!({"spec": {"containers": [container]}});
    for pod in kubectl(&format!("get {SERVERS} -o name")).await.lines() {
        kubectl(&format!("patch {pod} --subresource=resize -p {patch}")).await;
        let applied =
            format!("jsonpath={{.status.containerStatuses[0].resources.limits.cpu}}={amount}");
        kubectl(&format!("wait {pod} --for={applied} --timeout={{patience}}")).await;
    }
}

async fn holds_and_budgets_are_kept_with_pitstop_throttled() {
    let until_calls_time_out = async |labs: &[Lab]| {
        limit_cpu("10m").await;
        let timed_out = async || {
            (
                counted("fail_open", "\"hold.pitstop").await,
                counted("fail_open", "\"replicasets.pitstop").await,
            )
        };
        let before = timed_out().await;
        labs[0]
            .until("the controllers' calls to time out", async || {
                let touch = format!(
                    "annotate pods,replicasets --all --overwrite example.com/at={}",
                    fastrand::u32(..)
                );
                let crowd = join_all((0..20).map(|_| labs[0].rehearse_pod()));
                tokio::join!(crowd, join_all(labs.iter().map(|lab| lab.try_kubectl(&touch))));
                let now = timed_out().await;
                now.0 > before.0 && now.1 > before.1
            })
            .await;
    };
    let relief = async |lab: &Lab| {
        limit_cpu("2").await;
        kubectl("rollout restart deployment/pitstop").await;
        kubectl("rollout status deployment/pitstop --timeout={patience}").await;
        lab.enable(true).await;
    };
    assert_kept_under(async |_| limit_cpu("200m").await, until_calls_time_out, relief).await;
}

/// As Argo CD before 3.3 does it.
async fn the_uninstall_hook_works_once_everything_else_is_gone() {
    let hooks =
        run("helm", &format!("get hooks pitstop -n {SYSTEM}"), "").await.assert_success().stdout;
    assert_eq!(
        hooks.matches("argocd.argoproj.io/hook: PostDelete").count(),
        hooks.matches("# Source").count()
    );
    assert_released_by(async {
        let uninstall = format!("uninstall pitstop -n {SYSTEM} --wait --no-hooks");
        run("helm", &uninstall, "").await.assert_success();
        run("kubectl", "create -f -", &hooks).await.assert_success();
        kubectl("wait job/pitstop-release --for=condition=Complete --timeout={patience}").await;
        run("kubectl", "delete -f -", &hooks).await.assert_success();
    })
    .await;
}

async fn a_canary_outlasts_an_outage() {
    let (values, labs) = (installed_values().await, canaries().await);
    kill_server(&labs[0]).await;
    await_refusals_with_no_server(&labs).await;
    install(&values).await;
    promote(&labs).await;
    assert_finished_in_place(&labs).await;
}

async fn the_outage_hold_works_after_a_reinstall() {
    let values = installed_values().await;
    run("helm", &format!("uninstall pitstop -n {SYSTEM} --wait"), "").await.assert_success();
    install(&values).await;
    an_asked_for_hold_outlasts_an_outage().await;
}

/// One of the API server's own counters.
async fn counted(outcome: &str, webhook: &str) -> usize {
    let metrics = kubectl("get --raw /metrics").await;
    let name = format!("apiserver_admission_webhook_{outcome}_count");
    let series = metrics.lines().filter(|it| it.starts_with(&name) && it.contains(webhook));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
}

async fn a_hung_server_delays_only_what_has_opted_in() {
    let (lab, other) = tokio::join!(Lab::empty(Kind::Deployment), Lab::disabled(Kind::Deployment));
    let (labs, failed_open) = (canaries().await, async || counted("fail_open", "new-pods").await);
    let servers = kubectl(&format!("get {SERVERS} -o jsonpath={{.items[*].metadata.name}}")).await;
    join_all(servers.split(' ').map(|pod| signal(pod, "SIGSTOP"))).await;
    let before = failed_open().await;
    other.rehearse_pod().await;
    let metadata = json!({"name": "cni", "labels": {"pitstop.dev/ignore": "true"}});
    lab.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container("app", "v1")]}})).await;
    let own = r#"{"spec":{"securityContext":{"runAsNonRoot":true,"seccompProfile":{"type":"RuntimeDefault"}},"containers":[{"name":"own","image":"own","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}]}}"#;
    kubectl(&format!("run own --image=own --dry-run=server --overrides={own}")).await;
    assert_eq!(failed_open().await, before, "one of those called Pitstop");

    assert!(lab.rehearse_pod().await["spec"]["readinessGates"].is_null());
    assert_eq!(failed_open().await, before + 1);
    await_refusals_with_no_server(&labs).await;
    join_all(servers.split(' ').map(|pod| signal(pod, "SIGCONT"))).await;
    kubectl("rollout status deployment/pitstop --timeout={patience}").await;
    lab.enable(true).await;
    promote(&labs).await;
    assert_finished_in_place(&labs).await;
}

async fn upgrading_pitstop_fails_no_admission() {
    let (values, labs) = (installed_values().await, halfway().await);
    let newer =
        and(values.parse().unwrap(), json!({"podLabels": {"run": labs[0].namespace}})).to_string();
    while_admitting(&labs[0], async {
        go_on(&labs).await;
        install(&newer).await;
    })
    .await;
    assert_finished_in_place(&labs).await;
}

async fn controllers_that_share_one_user_are_held_too() {
    let labs = halfway().await;
    restart("kube-controller-manager --use-service-account-credentials=false").await;
    go_on(&labs).await;
    assert_finished_in_place(&labs).await;
    join_all(labs.iter().map(async |lab| {
        lab.kubectl("delete {web}").await;
        lab.pods_where("the garbage collector", <[Pod]>::is_empty).await;
    }))
    .await;
    restart("kube-controller-manager").await;
}

async fn replicas_that_start_together_agree_on_one_ca() {
    let (values, lab) = (installed_values().await, Lab::empty(Kind::Deployment).await);
    kill_server(&lab).await;
    kubectl("delete secret pitstop-tls").await;
    install(&values).await;
    let folder = tempfile::tempdir().unwrap();
    let ca = folder.path().join("ca.crt");
    let bundle = run("kubectl", "get mutatingwebhookconfiguration pitstop -o json", "")
        .await
        .stdout
        .parse::<Value>()
        .unwrap()["webhooks"][0]["clientConfig"]["caBundle"]
        .take();
    std::fs::write(
        &ca,
        base64::Engine::decode(&base64::prelude::BASE64_STANDARD, bundle.as_str().unwrap())
            .unwrap(),
    )
    .unwrap();
    for ip in
        kubectl(&format!("get {SERVERS} -o jsonpath={{.items[*].status.podIP}}")).await.split(' ')
    {
        let host = format!("pitstop.{SYSTEM}.svc:10250");
        let call = format!(
            "-sS --noproxy * --cacert {} --resolve {host}:{ip} https://{host}/",
            ca.display()
        );
        run("curl", &call, "").await.assert_success();
    }
}

async fn the_documented_kubectl_commands_release_everything() {
    let (_, section) = include_str!("../../docs/reference/operating.md")
        .split_once("### With kubectl alone")
        .unwrap();
    let script = section.split("```").nth(1).unwrap().trim_start_matches("sh");
    assert_released_by(async {
        run("sh", "-e", script).await.assert_success();
    })
    .await;
}

async fn release_works_with_the_server_dead_and_a_pod_in_flight() {
    let values = installed_values().await;
    // The old container ignores its signal, which keeps the pod in flight.
    let mut spec =
        crate::lab::app_with(json!({"command": ["httpd", "-f", "-p", "8080", "-h", "/www"]}));
    spec["template"]["spec"]["terminationGracePeriodSeconds"] = 25.into();
    // Beside a stand-in, Kubernetes would delete that pod itself, as a surplus.
    let policy = json!({"updateStrategy": {"maxUnavailable": 1}});
    let lab = Lab::start_with(Kind::Deployment, spec, policy).await;
    lab.set_image("v2").await;
    let in_flight = lab.pod_where("a pod in flight", Pod::is_in_flight).await;
    kill_server(&lab).await;
    lab.kubectl("rollout undo {web}").await;

    let released =
        run(env!("CARGO_BIN_EXE_pitstop"), &format!("hand-back --yes -n {SYSTEM} -o json"), "")
            .await
            .assert_success();
    assert_eq!(released.stdout.parse::<Value>().unwrap()["podsDeleted"], 1);
    assert!(lab.running(&["v1", "v1", "v1"]).await.iter().all(|pod| pod.uid() != in_flight.uid()));
    lab.rolled_out().await;
    install(&values).await;
}

async fn a_hand_back_leaves_no_pod_waiting_for_copies_and_names_those_that_have_them() {
    let (values, lab) = (installed_values().await, Lab::empty(Kind::Deployment).await);
    crate::versions::start(&lab, "v1", json!({})).await;
    // As if Pitstop had died just after it admitted the pod.
    let mut waiting = lab.pods().await.remove(0).0;
    kill_server(&lab).await;
    let (labels, spec) = (json!({"pitstop.dev/gated": "true"}), waiting["spec"].take());
    let spec = crate::lab::and(
        spec,
        json!({"nodeName": null, "schedulingGates": [{"name": "pitstop.dev/copies"}]}),
    );
    lab.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "waiting", "labels": labels}, "spec": spec})).await;

    let released = run(env!("CARGO_BIN_EXE_pitstop"), &format!("hand-back --yes -n {SYSTEM}"), "")
        .await
        .assert_success();
    let restart = format!("kubectl -n {} rollout restart deployment/web", lab.namespace);
    assert!(released.stdout.contains(&restart), "{released:?}");
    assert_eq!(
        (lab.find("v1", "Pod", "waiting").await, lab.events("ConfigUnfollowed").await.len()),
        (None, 1)
    );
    lab.kubectl("rollout restart {web}").await;
    assert!(
        lab.rolled_out()
            .await
            .iter()
            .all(|pod| !pod.0["spec"].to_string().contains("pitstop-copy"))
    );
    install(&values).await;
}

async fn the_api_server_can_be_the_only_caller() {
    let (values, lab) = (installed_values().await, Lab::empty(Kind::Deployment).await);
    let identity = rcgen::generate_simple_self_signed(["api-server".into()]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: String| {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    };
    let user = json!({"client-certificate": file("crt", identity.cert.pem()), "client-key": file("key", identity.signing_key.serialize_pem())});
    let users = json!({"apiVersion": "v1", "kind": "Config", "users": [{"name": format!("pitstop.{SYSTEM}.svc"), "user": user}]});
    let webhooks = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": file("users", users.to_string())});
    let plugins = ["Mutating", "Validating"]
        .map(|it| json!({"name": format!("{it}AdmissionWebhook"), "configuration": webhooks}));
    let admission = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins});
    with_nodes_trusted(async {
        restart(&format!(
            "kube-apiserver --admission-control-config-file={}",
            file("admission", admission.to_string())
        ))
        .await;

        let policy = json!({"enabled": true, "apiServer": [{"ipBlock": {"cidr": "10.96.0.0/28"}}]});
        let narrowed = json!({"clientCA": identity.cert.pem(), "networkPolicy": policy});
        install(&and(values.parse().unwrap(), narrowed).to_string()).await;
        lab.apply(lab.kind.policy(json!({}))).await;
        let ip = kubectl("get service pitstop -o jsonpath={.spec.clusterIP}").await;
        run("curl", &format!("-sSk --noproxy * https://{ip}/"), "")
            .await
            .assert_refused("certificate required");

        install(&values).await;
        restart("kube-apiserver").await;
    })
    .await;
}

async fn a_blanked_ca_bundle_is_repaired_and_mounted_certificates_work() {
    let values = installed_values().await;
    let lab = Lab::empty(Kind::Deployment).await;
    let bundle = async || {
        kubectl("get mutatingwebhookconfiguration pitstop -o jsonpath={.webhooks[0].clientConfig.caBundle}").await
    };
    install(&values).await;
    let own = kubectl(r"get secret pitstop-tls -o jsonpath={.data.ca\.crt}").await;
    let render = format!("template pitstop charts/pitstop -n {SYSTEM} --no-hooks -f -");
    let rendered = run("helm", &render, &values).await.assert_success().stdout;
    while_admitting(&lab, async {
        for _ in 0..2 {
            run("kubectl", &format!("-n {SYSTEM} apply -f -"), &rendered).await.assert_success();
        }
    })
    .await;
    kubectl(r#"patch mutatingwebhookconfiguration pitstop --type=json -p [{"op":"remove","path":"/webhooks/0/clientConfig/caBundle"}]"#).await;
    lab.until("the repair", async || bundle().await == own).await;

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().display();
    run("certs/generate", &format!("{SYSTEM} {path}"), "").await.assert_success();
    kubectl(&format!("create secret tls mine --cert {path}/tls.crt --key {path}/tls.key")).await;
    let ca = std::fs::read_to_string(folder.path().join("ca.crt")).unwrap();
    let certificates =
        json!({"certificates": {"source": "Secret", "secretName": "mine", "caBundle": ca}});
    install(&crate::lab::and(values.parse().unwrap(), certificates).to_string()).await;
    assert_ne!(bundle().await, own);
    lab.apply(lab.kind.policy(json!({}))).await;

    install(&values).await;
    kubectl("delete secret mine").await;
}

async fn on_host_a_command_is_not_started_again_when_pitstop_is_killed() {
    let lab = led_by(Kind::StatefulSet, 2, json!({})).await;
    lab.set_image("v2").await;
    hook_starts(&lab, "web-2").await;
    kill_leader(&lab).await;
    lab.says("Upgrading", "the beforeDrain hook of pod \"web-2\" is running").await;
    hand_over(&lab, "web-2", "web-0").await;
    lab.finishes_in_place_on("v2", 1).await.assert_restarts("app", 1);
}
